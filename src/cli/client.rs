//! Asking a running copy, through its admin port.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Done, Failed};
use crate::admin::{APP_HEADER, LONGEST_REQUEST};
use crate::app::{Config, USUAL_ADDRESS};
use crate::model::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 64 << 20;

pub(super) struct Client {
    address: String,
    /// Without a file, whichever app answers is meant.
    app: Option<String>,
    token: Option<String>,
}

pub(super) fn path_of(job: &str, rest: &str) -> String {
    format!("jobs/{}{rest}", utf8_percent_encode(job, NON_ALPHANUMERIC))
}

fn own_address(head: Option<&Config>) -> Result<String, Failed> {
    let address = head.and_then(|it| it.admin_listen).unwrap_or(USUAL_ADDRESS);
    let address = match address {
        _ if address.port() == 0 => {
            let why =
                "`admin.listen` has port 0; give --admin the address that the copy has logged";
            return Err(Failed::Usage(why.into()));
        }
        SocketAddr::V4(any) if any.ip().is_unspecified() => {
            (Ipv4Addr::LOCALHOST, any.port()).into()
        }
        SocketAddr::V6(any) if any.ip().is_unspecified() => {
            (Ipv6Addr::LOCALHOST, any.port()).into()
        }
        _ => address,
    };
    Ok(address.to_string())
}

impl Client {
    pub fn new(head: Option<Config>, address: Option<&str>) -> Result<Self, Failed> {
        let address =
            match address.map(|it| it.trim().trim_start_matches("http://").trim_end_matches('/')) {
                None => own_address(head.as_ref())?,
                Some(address)
                    if address.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok())
                        && !address.contains(['/', '@']) =>
                {
                    address.to_owned()
                }
                Some(_) => {
                    return Err(Failed::Usage(
                        "--admin must be a host and a port, like 127.0.0.1:9464".into(),
                    ));
                }
            };
        let (app, token) = head.map(|it| (it.app, it.admin_token.map(|token| token.0))).unzip();
        let token = std::env::var("KOLLECTOR_TOKEN").ok().or(token.flatten());
        Ok(Self { address, app, token })
    }

    async fn exchange(
        &self,
        socket: TcpStream,
        method: Method,
        path: &str,
    ) -> Result<(StatusCode, Bytes), Box<dyn std::error::Error + Send + Sync>> {
        let mut request = Request::builder().method(method).uri(format!("/api/{path}"));
        let bearer = self.token.as_ref().map(|token| format!("Bearer {token}"));
        // By its address, which a copy without a token insists on.
        let host = Some(socket.peer_addr()?.to_string());
        for (name, value) in
            [(HOST.as_str(), &host), (APP_HEADER, &self.app), (AUTHORIZATION.as_str(), &bearer)]
        {
            request = value.iter().fold(request, |request, value| request.header(name, value));
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request.body(String::new())?).await?.into_parts();
        Ok((head.status, Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes()))
    }

    pub async fn ask<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T, Failed> {
        let address = &self.address;
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        let socket = connected.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            Failed::Running(format!(
                "no copy answers at {address}: {error}; start one with `kollector run`, or name one with --admin"
            ))
        })?;
        let answer = timeout(LONGEST_REQUEST, self.exchange(socket, method, path)).await;
        let (status, body) = answer.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            Failed::Running(format!(
                "{address} has not answered, but may go on: {}",
                with_causes(&*error)
            ))
        })?;
        let foreign = || {
            Failed::Running(format!(
                "{address} answers {status}, and not as this release of Kollector does"
            ))
        };
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(|_| foreign());
        }
        let refusal: Value = serde_json::from_slice(&body).map_err(|_| foreign())?;
        let why = refusal["error"].as_str().ok_or_else(foreign)?.to_owned();
        match status.as_u16() {
            400 | 401 | 403 | 421 => Err(Failed::Usage(why)),
            _ => Err(Failed::Running(why)),
        }
    }

    pub async fn order(&self, method: Method, path: &str) -> Result<Done, Failed> {
        let json: Value = self.ask(method, path).await?;
        Ok(Done { text: json["message"].as_str().unwrap_or_default().to_owned(), json })
    }
}
