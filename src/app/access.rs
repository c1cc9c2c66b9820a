//! The settings of the admin port.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use sha2::{Digest, Sha256};

use crate::config::{Setting, Table, Value};

pub(crate) const USUAL_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);
const SHORTEST_TOKEN: usize = 16;

#[derive(Clone)]
pub(crate) struct Token(pub String);

impl Token {
    /// By hashes, so that the time taken tells nothing.
    pub fn is(&self, given: &[u8]) -> bool {
        Sha256::digest(&self.0) == Sha256::digest(given)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("[redacted]")
    }
}

impl Setting for Token {
    fn read(value: &Value<'_>) -> Option<Self> {
        let is_sound =
            |it: &str| it.len() >= SHORTEST_TOKEN && it.bytes().all(|b| b.is_ascii_graphic());
        value.parse(
            "at least 16 characters of ASCII, without spaces",
            "\"${KOLLECTOR_TOKEN}\", set from `openssl rand -hex 16`",
            |text| is_sound(text).then(|| Self(text.to_owned())),
        )
    }
}

pub(super) fn read_admin(root: &mut Table<'_>) -> (Option<SocketAddr>, Option<Token>) {
    let Some(mut admin) = root.table("admin") else { return (None, None) };
    let resolve = |text: &str| text.to_socket_addrs().ok()?.next();
    let listen = admin.value("listen");
    let listen =
        listen.and_then(|it| it.parse("an address and a port", "\"127.0.0.1:9464\"", resolve));
    (listen, admin.get("token"))
}
