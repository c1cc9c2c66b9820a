use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Every connection is closed as soon as it is used.
    Down,
    /// The next client to send these bytes is cut off, after the server has got them.
    LoseAnswerTo(&'static [u8]),
    /// The next client to send these bytes falls silent after them, and its server never learns more.
    FreezeAfter(&'static [u8]),
    /// The client that makes this many more writes gets no answer to the last.
    HangAfter(usize),
    /// What holds both of these is kept back, with all that follows it, while the fault lasts.
    #[allow(dead_code, reason = "only scripts/faults uses it")]
    Hold(&'static [u8], &'static [u8]),
}

/// Stands between a client and a server on loopback.
pub struct Proxy {
    pub address: String,
    fault: Arc<Mutex<Option<Fault>>>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, fault) = (listener.local_addr().unwrap().to_string(), Arc::default());
        let (server, shared, mut task) = (server.to_owned(), Arc::clone(&fault), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let Ok(server) = TcpStream::connect(&server).await else { continue };
                let fault = Arc::clone(&shared);
                [&client, &server].iter().for_each(|it| _ = it.set_nodelay(true));
                connections.spawn(async move {
                    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                        (client.into_split(), server.into_split());
                    let end = tokio::select! {
                        end = forward(&mut from_client, &mut to_server, &fault) => end,
                        _ = tokio::io::copy(&mut from_server, &mut to_client) => None,
                    };
                    if let Some(Fault::HangAfter(_)) = end {
                        _ = tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await;
                    } else if end.is_some() {
                        drop(to_client);
                        _ = tokio::io::copy(&mut from_server, &mut tokio::io::sink()).await;
                    }
                });
            }
        });
        Self { address, fault, _task: task }
    }

    pub fn set(&self, fault: Option<Fault>) {
        *self.fault.lock().unwrap() = fault;
    }

    pub fn is_armed(&self) -> bool {
        self.fault.lock().unwrap().is_some()
    }
}

/// Returns the fault that ends it and leaves one side open, if there is one.
async fn forward(
    mut client: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
    fault: &Mutex<Option<Fault>>,
) -> Option<Fault> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let len = client.read(&mut buffer).await.ok().filter(|len| *len > 0)?;
        if *fault.lock().unwrap() == Some(Fault::Down) {
            return None;
        }
        let find = |bytes: &[u8]| memchr::memmem::find(&buffer[..len], bytes);
        while matches!(*fault.lock().unwrap(), Some(Fault::Hold(one, other)) if find(one).and(find(other)).is_some())
        {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        let met = fault.lock().unwrap().take_if(|fault| match fault {
            Fault::LoseAnswerTo(bytes) | Fault::FreezeAfter(bytes) => find(bytes).is_some(),
            Fault::HangAfter(writes) => {
                *writes -= 1;
                *writes == 0
            }
            Fault::Down | Fault::Hold(..) => false,
        });
        let len = if let Some(Fault::FreezeAfter(bytes)) = met {
            find(bytes)? + bytes.len()
        } else {
            len
        };
        server.write_all(&buffer[..len]).await.ok()?;
        if met.is_some() {
            return met;
        }
    }
}
