use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::http::request::Parts;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// A request that a server has got.
#[derive(Clone, Debug)]
pub struct Hit {
    pub head: Parts,
    pub body: String,
    pub at: Instant,
    /// Counts the server's connections, from 0.
    pub connection: usize,
    /// How many requests it was answering, with this one.
    pub at_once: usize,
    pub status: u16,
}

impl Hit {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap())
    }
}

#[derive(Default)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    pub delay: Duration,
}

impl From<u16> for Answer {
    fn from(status: u16) -> Self {
        Self { status, ..Self::default() }
    }
}

/// A self-signed certificate for `localhost`, and its key.
pub fn certificate(folder: &Path) -> (PathBuf, PathBuf) {
    let arguments = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost \
                     -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem";
    let mut command = Command::new("openssl");
    assert!(
        command
            .args(arguments.split(' '))
            .current_dir(folder)
            .stderr(Stdio::null())
            .status()
            .unwrap()
            .success()
    );
    (folder.join("cert.pem"), folder.join("key.pem"))
}

pub enum Protocol {
    Http1,
    Http2,
    /// With the certificate in this folder, and offering HTTP/2 or not.
    Tls(PathBuf, bool),
}

struct Shared {
    hits: Mutex<Vec<Hit>>,
    /// Each request under way holds a clone.
    busy: Arc<()>,
    answer: Box<dyn Fn(&Hit) -> Answer + Send + Sync>,
}

/// An HTTP server on loopback.
pub struct Web {
    pub port: u16,
    shared: Arc<Shared>,
    _task: JoinSet<()>,
}

impl Web {
    pub async fn new<A: Into<Answer>>(answer: impl Fn(&Hit) -> A + Send + Sync + 'static) -> Self {
        Self::speaking(Protocol::Http1, answer).await
    }

    pub async fn speaking<A: Into<Answer>>(
        protocol: Protocol,
        answer: impl Fn(&Hit) -> A + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shared = Arc::new(Shared {
            hits: Mutex::default(),
            busy: Arc::default(),
            answer: Box::new(move |hit| answer(hit).into()),
        });
        let (port, state, mut task) =
            (listener.local_addr().unwrap().port(), shared.clone(), JoinSet::new());
        let (tls, is_http2) = match protocol {
            Protocol::Tls(folder, is_http2) => {
                let [cert, key] =
                    ["cert.pem", "key.pem"].map(|it| std::fs::read(folder.join(it)).unwrap());
                let mut builder = native_tls::TlsAcceptor::builder(
                    native_tls::Identity::from_pkcs8(&cert, &key).unwrap(),
                );
                let acceptor = builder
                    .accept_alpn(&[if is_http2 { "h2" } else { "http/1.1" }])
                    .build()
                    .unwrap();
                (Some(tokio_native_tls::TlsAcceptor::from(acceptor)), is_http2)
            }
            plain => (None, matches!(plain, Protocol::Http2)),
        };
        task.spawn(async move {
            let mut connections = JoinSet::new();
            for number in 0..usize::MAX {
                let (socket, state, tls) =
                    (listener.accept().await.unwrap().0, state.clone(), tls.clone());
                socket.set_nodelay(true).unwrap();
                connections.spawn(async move {
                    match tls {
                        Some(tls) => {
                            serve(tls.accept(socket).await.ok()?, is_http2, number, state).await
                        }
                        None => serve(socket, is_http2, number, state).await,
                    }
                });
            }
        });
        Self { port, shared, _task: task }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/orders", self.port)
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.shared.hits.lock().unwrap().clone()
    }

    pub fn hit_count(&self) -> usize {
        self.shared.hits.lock().unwrap().len()
    }

    /// The bodies that it has accepted.
    pub fn numbers(&self) -> Vec<usize> {
        let hits = self.shared.hits.lock().unwrap();
        hits.iter().filter(|hit| hit.status == 200).map(|hit| hit.body.parse().unwrap()).collect()
    }
}

async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    is_http2: bool,
    connection: usize,
    shared: Arc<Shared>,
) -> Option<()> {
    let service = hyper::service::service_fn(|request: hyper::Request<Incoming>| {
        let shared = shared.clone();
        async move {
            let (busy, (head, body)) = (shared.busy.clone(), request.into_parts());
            // A request that was cut short is never answered.
            let Ok(body) = body.collect().await else { return std::future::pending().await };
            let (body, at_once) =
                (super::text(Some(&body.to_bytes())), Arc::strong_count(&busy) - 1);
            let hit = Hit { head, body, at: Instant::now(), connection, at_once, status: 0 };
            let Answer { status, headers, body, delay } = (shared.answer)(&hit);
            shared.hits.lock().unwrap().push(Hit { status, ..hit });
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let response = headers
                .into_iter()
                .fold(hyper::Response::builder(), |it, (name, value)| it.header(name, value));
            Ok::<_, Infallible>(response.status(status).body(Full::new(Bytes::from(body))).unwrap())
        }
    });
    if is_http2 {
        http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(socket), service)
            .await
            .ok()
    } else {
        http1::Builder::new().serve_connection(TokioIo::new(socket), service).await.ok()
    }
}
