//! A server's address, and a TCP connection to it.

use rowtide_core::{Error, Result};
use std::fmt;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

/// How long a server may take to accept a connection.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// One server of a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A DNS name, or an IP address without brackets.
    pub name: String,
    /// The TCP port.
    pub port: u16,
}

impl Host {
    /// Whether the name means another server on each machine.
    pub fn is_loopback(&self) -> bool {
        self.name == "localhost" || self.name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

/// A connection that notices a dead peer, and sends without delay.
pub fn connect(host: &Host) -> Result<TcpStream> {
    open_socket(host).map_err(|error| {
        Error::retry(format!("cannot reach {host}: {error}")).fix("check that the server runs, and its host and port")
    })
}

fn open_socket(host: &Host) -> std::io::Result<TcpStream> {
    let mut outcome = Err(std::io::ErrorKind::NotFound.into());
    for address in (host.name.as_str(), host.port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let tcp = outcome?;
    tcp.set_nodelay(true)?;
    // A long statement is silent, so only the network can tell it from a dead host.
    let keepalive = socket2::TcpKeepalive::new().with_time(CONNECT_TIMEOUT).with_interval(CONNECT_TIMEOUT / 2);
    socket2::SockRef::from(&tcp).set_tcp_keepalive(&keepalive)?;
    Ok(tcp)
}
