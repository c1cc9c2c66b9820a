//! The console's files, which are part of the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("console/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("console/style.css")),
    ("/actions.js", SCRIPT, include_str!("console/actions.js")),
    ("/charts.js", SCRIPT, include_str!("console/charts.js")),
    ("/dom.js", SCRIPT, include_str!("console/dom.js")),
    ("/format.js", SCRIPT, include_str!("console/format.js")),
    ("/job.js", SCRIPT, include_str!("console/job.js")),
    ("/main.js", SCRIPT, include_str!("console/main.js")),
    ("/overview.js", SCRIPT, include_str!("console/overview.js")),
    ("/store.js", SCRIPT, include_str!("console/store.js")),
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(([(CONTENT_TYPE, kind)], text)))
    })
}
