//! One connection, and one exchange on it.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::coop::unconstrained;

use crate::handler::service::too_long;
use crate::model::{Failure, with_causes};

/// A connection that has been silent this long is pinged, and gets as long again to answer.
const PING_AFTER: Duration = Duration::from_secs(10);

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

type Body = Full<Bytes>;
type Driver = http1::Connection<TokioIo<Box<dyn Socket>>, Body>;
pub(super) type Request = hyper::Request<Body>;

pub(super) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Result<Vec<u8>, Failure>,
}

async fn read(response: hyper::Response<Incoming>, limit: usize) -> Response {
    let (head, mut frames) = response.into_parts();
    let body = async {
        let mut body = Vec::new();
        while let Some(frame) = frames.frame().await {
            let frame = frame.map_err(|error| Failure::unavailable(with_causes(&error)))?;
            body.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if body.len() > limit {
                return Err(too_long());
            }
        }
        Ok(body)
    };
    Response { status: head.status, headers: head.headers, body: body.await }
}

/// Driven by the call that uses it. A task of its own would cost two hand-overs for each request.
pub(super) struct Http1 {
    sender: http1::SendRequest<Body>,
    /// `None` once it has closed.
    driver: Option<Pin<Box<Driver>>>,
    pub opened: Instant,
}

impl Http1 {
    pub async fn over(socket: Box<dyn Socket>) -> hyper::Result<Self> {
        let (sender, driver) = http1::handshake(TokioIo::new(socket)).await?;
        Ok(Self { sender, driver: Some(Box::pin(driver)), opened: Instant::now() })
    }

    /// Tokio's budget must not stop it halfway, since what it feeds is polled without a waker.
    fn drive(&mut self, context: &mut Context<'_>) {
        self.driver.take_if(|driver| unconstrained(driver).poll_unpin(context).is_ready());
    }

    /// Also finds out whether the server has closed it meanwhile.
    pub fn is_ready(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    pub async fn exchange(&mut self, request: Request, limit: usize) -> hyper::Result<Response> {
        let head = self.sender.send_request(request);
        let mut response = pin!(unconstrained(async { Ok(read(head.await?, limit).await) }));
        std::future::poll_fn(|context| {
            self.drive(context);
            // Only the driver can advance the response, and waking ourselves would be a wasted poll.
            let waker = if self.driver.is_some() { Waker::noop() } else { context.waker() };
            response.as_mut().poll(&mut Context::from_waker(waker))
        })
        .await
    }
}

/// Shared by all calls. It closes when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Http2 {
    sender: http2::SendRequest<Body>,
    pub opened: Instant,
}

impl Http2 {
    pub async fn over(socket: Box<dyn Socket>) -> hyper::Result<Self> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_AFTER);
        let (sender, driver) = builder.handshake(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(Self { sender, opened: Instant::now() })
    }

    pub fn is_ready(&self) -> bool {
        !self.sender.is_closed()
    }

    pub async fn exchange(&mut self, request: Request, limit: usize) -> hyper::Result<Response> {
        Ok(read(self.sender.send_request(request).await?, limit).await)
    }
}
