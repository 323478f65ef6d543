//! Begins a session: TLS, the start-up message, and the password.

use super::wire::frame;
use super::{Connection, Login};
use crate::cursor::Malformed;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use rowtide_core::{Error, Result};
use rowtide_net::{CONNECT_TIMEOUT, Host, Socket, SslMode, connect, dropped};
use std::io::{self, ErrorKind, Read};

const PROTOCOL_3: u32 = 3 << 16;
const TLS_REQUEST: u32 = 1234 << 16 | 5679;

/// The socket, and whether it is encrypted.
pub(super) fn open_socket(host: &Host, login: &Login) -> Result<(Socket, bool)> {
    let mut socket = Socket::new(connect(host)?);
    if login.tls.mode == SslMode::Disabled {
        return Ok((socket, false));
    }
    let mut request = Vec::new();
    frame(&mut request, None, |out| out.extend(TLS_REQUEST.to_be_bytes()));
    // Exactly one byte is read, so that nothing which came in the clear is taken as encrypted.
    let mut answer = [0];
    socket.wait_at_most(CONNECT_TIMEOUT).and_then(|()| socket.send(&request)).map_err(dropped)?;
    socket.read_exact(&mut answer).map_err(dropped)?;
    match &answer {
        b"S" => socket.start_tls(login.tls.client(&host.name)?).map_err(tls_failure)?,
        b"N" if login.tls.mode < SslMode::Required => {}
        b"N" => {
            return Err(Error::setup("the server does not offer TLS").fix("turn it on there, or use ?sslmode=prefer"));
        }
        b"E" => return Err(Error::retry("the server cannot take a connection now")),
        _ => return Err(Error::setup(format!("{host} is no PostgreSQL server")).fix("check the URL's port")),
    }
    Ok((socket, &answer == b"S"))
}

fn tls_failure(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidData => Error::setup(format!("TLS failed: {error}"))
            .fix("name the authority that signed the server's certificate, with ?sslrootcert=FILE")
            .fix("use the host name in the certificate, or a weaker ?sslmode="),
        _ => dropped(error),
    }
}

fn scram_failure(error: io::Error) -> Error {
    Error::setup(format!("the server has failed to prove that it knows the password: {error}"))
        .fix("check that the URL names the right server")
}

impl Connection {
    /// Gives the server's encoding.
    pub(super) fn log_in(&mut self, login: &Login, is_encrypted: bool, replicates: bool) -> Result<String> {
        let mut parameters = vec!["user", &login.user, "database", &login.database, "application_name", "rowtide"];
        parameters.extend(["replication", "database"].into_iter().filter(|_| replicates));
        self.send_message(None, |out| {
            out.extend(PROTOCOL_3.to_be_bytes());
            parameters.into_iter().chain([""]).for_each(|text| out.extend(text.bytes().chain([0])));
        })?;
        self.authenticate(login, is_encrypted)?;
        let mut encoding = String::new();
        loop {
            match self.next_tag()? {
                b'E' => return Err(self.refusal()),
                b'Z' => return Ok(encoding),
                b'S' => {
                    let mut body = self.wire.body();
                    if body.text()? == "server_encoding" {
                        encoding = body.text()?;
                    }
                }
                _ => {}
            }
        }
    }

    fn authenticate(&mut self, login: &Login, is_encrypted: bool) -> Result<()> {
        let password = login.password.as_bytes();
        let mut scram: Option<ScramSha256> = None;
        loop {
            match self.next_tag()? {
                b'R' => {}
                b'E' => return Err(self.refusal()),
                _ => return Err(Malformed.into()),
            }
            let mut body = self.wire.body();
            let answer = match (body.u32()?, &mut scram) {
                (0, None) => return Ok(()),
                (3, _) if is_encrypted || login.tls.mode == SslMode::Disabled => [password, &[0]].concat(),
                (3, _) => {
                    return Err(Error::setup("the server asks for the password in the clear, and offers no TLS")
                        .fix("turn TLS on there, or use scram-sha-256 in pg_hba.conf")
                        .fix("if the network is safe, use ?sslmode=disable"));
                }
                (5, _) => format!("{}\0", md5_hash(login.user.as_bytes(), password, body.u32()?.to_be_bytes())).into(),
                (10, None) => {
                    let first = scram.insert(ScramSha256::new(password, ChannelBinding::unsupported())).message();
                    [SCRAM_SHA_256.as_bytes(), &[0], &(first.len() as u32).to_be_bytes(), first].concat()
                }
                (11, Some(exchange)) => {
                    exchange.update(body.0).map(|()| exchange.message().to_vec()).map_err(scram_failure)?
                }
                (12, Some(exchange)) => {
                    exchange.finish(body.0).map_err(scram_failure)?;
                    scram = None;
                    continue;
                }
                _ => {
                    return Err(Error::setup("the server asks for a way to log in that rowtide does not have")
                        .fix("use scram-sha-256, md5, password or cert for this role in pg_hba.conf"));
                }
            };
            self.send_message(Some(b'p'), |out| out.extend(answer))?;
        }
    }
}
