//! An HTTP server that costs as little as it can, since it shares the cores with its clients.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use memchr::memmem;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::data::order_id;
use crate::tally::Tally;
use crate::{Result, is_among};

#[derive(Default)]
struct Order {
    has_failed: AtomicBool,
    is_accepted: AtomicBool,
}

/// The length of the first request, and where its body starts, once it is whole.
fn whole_request(bytes: &[u8]) -> Option<(usize, usize)> {
    let body = memmem::find(bytes, b"\r\n\r\n")? + 4;
    let mut lines = bytes[..body].split(|byte| *byte == b'\n');
    let length = lines.find_map(|line| {
        let (name, value) = line.split_at_checked(15)?;
        name.eq_ignore_ascii_case(b"content-length:").then(|| str::from_utf8(value).ok())?
    });
    let end = body + length?.trim().parse::<usize>().ok()?;
    (bytes.len() >= end).then_some((end, body))
}

async fn converse(
    mut socket: TcpStream,
    (wait, failing): (Duration, u64),
    tally: &Tally,
    orders: &[Order],
) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(2048);
    while socket.read_buf(&mut bytes).await? > 0 {
        let Some((end, body)) = whole_request(&bytes) else { continue };
        let id = order_id(&bytes[body..end]).ok_or(io::ErrorKind::InvalidData)?;
        let order = orders.get(id as usize).ok_or(io::ErrorKind::InvalidData)?;
        let fails = is_among(failing, id) && !order.has_failed.swap(true, Ordering::Relaxed);
        bytes.drain(..end);
        tokio::time::sleep(wait).await;
        if fails {
            socket.write_all(b"HTTP/1.1 500 Not now\r\ncontent-length: 0\r\n\r\n").await?;
            continue;
        }
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await?;
        // Where calls fail, a client may repeat the others of their batch.
        let is_repeat = order.is_accepted.swap(true, Ordering::Relaxed) && failing > 0;
        tally.add(u64::from(!is_repeat), 0);
    }
    Ok(())
}

/// Prints its port, then answers that many requests.
pub async fn serve(records: u64, wait_ms: u64, failing: u64) -> Result<Value> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let (listener, tally) = (socket.listen(4096)?, Tally::new(records));
    let orders: &[Order] = Vec::from_iter((0..records).map(|_| Order::default())).leak();
    println!("{}", listener.local_addr()?.port());
    while !tally.is_complete() {
        if let Ok(accepted) =
            tokio::time::timeout(Duration::from_millis(100), listener.accept()).await
        {
            tokio::spawn(converse(
                accepted?.0,
                (Duration::from_millis(wait_ms), failing),
                tally,
                orders,
            ));
        }
    }
    let mut result = tally.result();
    result["distinct"] =
        json!(orders.iter().filter(|it| it.is_accepted.load(Ordering::Relaxed)).count());
    Ok(result)
}
