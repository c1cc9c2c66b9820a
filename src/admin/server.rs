//! An HTTP server that bounds what its clients can cost.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, interval, timeout};

pub(crate) const LONGEST_REQUEST: Duration = Duration::from_secs(60);
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_HEAD: usize = 16 << 10;
/// The oldest makes way, so that idle connections cannot keep a probe out.
const MOST_CONNECTIONS: usize = 128;
/// Each connection carries one request, so this paces requests too.
const ACCEPT_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) async fn serve(listener: TcpListener, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    http.max_buf_size(LARGEST_HEAD).keep_alive(false).half_close(true);
    let (mut open, mut pace) = (VecDeque::<JoinHandle<_>>::new(), interval(ACCEPT_INTERVAL));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        pace.tick().await;
        let Ok((socket, _)) = listener.accept().await else { continue };
        open.retain(|connection| !connection.is_finished());
        if open.len() == MOST_CONNECTIONS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        let service = TowerToHyperService::new(routes.clone());
        let connection = http.serve_connection(TokioIo::new(socket), service);
        open.push_back(tokio::spawn(timeout(LONGEST_REQUEST, connection)));
    }
}
