//! Who may ask what of the admin port, and how often.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use parking_lot::Mutex;

use super::Admin;
use super::answer::refusal;
use crate::policy::Throttle;

/// Names the app that a command means, since another may have the usual port.
pub(crate) const APP_HEADER: &str = "kollector-app";
const REQUESTS_PER_SECOND: u32 = 50;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";
const SAFE_HEADERS: [(&str, &str); 4] = [
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Area {
    Probe,
    Metrics,
    Api,
    /// Its files, which hold no data.
    Console,
}

impl Area {
    fn of(path: &str) -> Self {
        match path {
            "/healthz" | "/readyz" => Self::Probe,
            "/metrics" => Self::Metrics,
            _ if path.starts_with("/api/") => Self::Api,
            _ => Self::Console,
        }
    }
}

/// Apart, since metrics need no token and must not use up the API's share.
pub(super) struct Limits {
    metrics: Mutex<Throttle>,
    api: Mutex<Throttle>,
}

impl Default for Limits {
    fn default() -> Self {
        let throttle = || Throttle::new(REQUESTS_PER_SECOND, Duration::from_secs(1)).into();
        Self { metrics: throttle(), api: throttle() }
    }
}

/// A page can point a name of its own at loopback, but it cannot own an address or `localhost`.
fn is_own_host(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

fn is_from_another_origin(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).map(HeaderValue::as_bytes);
    let is_foreign = |origin: &HeaderValue| {
        origin.as_bytes().strip_prefix(b"http://").is_none_or(|origin| Some(origin) != host)
    };
    headers.get(ORIGIN).is_some_and(is_foreign)
        || headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

impl Admin {
    fn judge(&self, area: Area, headers: &HeaderMap) -> Result<(), (StatusCode, String)> {
        let (config, is_loopback) = (self.app.config(), self.address.ip().is_loopback());
        let given = headers.get(AUTHORIZATION).and_then(|it| it.as_bytes().split_at_checked(7));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        let token = config.admin_token.as_ref();
        let has_token = token.zip(given).is_some_and(|(token, (_, given))| token.is(given));
        let is_foreign = headers.get(HOST).is_some_and(|host| !is_own_host(host))
            || (area != Area::Console && is_from_another_origin(headers));
        let forbid = |why: &str| Err((StatusCode::FORBIDDEN, why.to_owned()));
        match (area, token) {
            _ if has_token => {}
            (Area::Api, Some(_)) => {
                let why = "this needs the `admin.token` that the copy runs with; commands take it from KOLLECTOR_TOKEN, or else from the file";
                return Err((StatusCode::UNAUTHORIZED, why.into()));
            }
            (Area::Console, Some(_)) => {}
            (Area::Api | Area::Console, None) if !is_loopback => {
                return forbid("off loopback, the API and the console need an `admin.token`");
            }
            _ if is_loopback && is_foreign => {
                return forbid(
                    "without the token, a request must be for localhost or an IP address, and from no other page",
                );
            }
            _ => {}
        }
        let throttle = match area {
            Area::Metrics => &self.limits.metrics,
            Area::Api => &self.limits.api,
            Area::Probe | Area::Console => return Ok(()),
        };
        if headers.get(APP_HEADER).is_some_and(|app| *app != config.app) {
            let why = format!(
                "this port belongs to the app `{}`; name another with --admin, or restart that copy if it is renamed",
                config.app
            );
            return Err((StatusCode::MISDIRECTED_REQUEST, why));
        }
        throttle.lock().admit(Instant::now()).map(drop).ok_or_else(|| {
            let why = format!("there are more than {REQUESTS_PER_SECOND} requests a second");
            (StatusCode::TOO_MANY_REQUESTS, why)
        })
    }
}

pub(super) async fn guard(
    State(admin): State<Arc<Admin>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match admin.judge(Area::of(request.uri().path()), request.headers()) {
        Ok(()) => next.run(request).await,
        Err((status, why)) => refusal(status, why),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    for (name, value) in SAFE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
