//! A server's address, and a TCP connection to it.

use rowtide_core::{Error, Result};
use rustls::{ClientConnection, Stream};
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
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

/// A server reads a statement whole before it runs it, so one that takes no byte for this long is gone.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection that may turn to TLS after its first bytes, as those of databases do.
pub struct Socket {
    tcp: TcpStream,
    tls: Option<ClientConnection>,
    /// How long a read waits, once that has been set.
    timeout: Option<Duration>,
}

impl Socket {
    /// It begins without TLS.
    pub fn new(tcp: TcpStream) -> Self {
        let _ = tcp.set_write_timeout(Some(WRITE_TIMEOUT));
        Self { tcp, tls: None, timeout: None }
    }

    /// Does the handshake. All that follows is encrypted.
    pub fn start_tls(&mut self, mut tls: ClientConnection) -> io::Result<()> {
        while tls.is_handshaking() {
            tls.complete_io(&mut self.tcp)?;
        }
        self.tls = Some(tls);
        Ok(())
    }

    /// Sets how long reads wait. With zero they do not, and nor do writes.
    pub fn wait_at_most(&mut self, timeout: Duration) -> io::Result<()> {
        if self.timeout.replace(timeout) != Some(timeout) {
            self.tcp.set_nonblocking(timeout.is_zero())?;
            self.tcp.set_read_timeout(Some(timeout).filter(|timeout| !timeout.is_zero()))?;
        }
        Ok(())
    }

    /// Writes all of the bytes.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.tcp.write_all(bytes) };
        let mut stream = Stream::new(tls, &mut self.tcp);
        stream.write_all(bytes).and_then(|()| stream.flush())
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.tcp).read(buffer),
            None => self.tcp.read(buffer),
        }
    }
}

/// Turns a socket's error into one that asks for a retry.
pub fn dropped(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => Error::retry("the server closed the connection"),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::retry("the server has stopped answering"),
        _ => Error::retry(format!("the connection failed: {error}")),
    }
}
