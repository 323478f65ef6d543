//! One connection to an nsqd.

use super::NsqUrl;
use crate::queue::too_large;
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode};
use rustls::{ClientConnection, Stream};
use serde_json::{Value, json};
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_FRAME_BYTES: usize = 1 << 30;
const READ_BYTES: usize = 256 << 10;

/// What nsqd sends, apart from heartbeats and errors.
pub(super) enum Frame {
    Response(Vec<u8>),
    Message { id: [u8; 16], body: Vec<u8> },
}

/// A connection that speaks NSQ's TCP protocol.
pub(super) struct Wire {
    tcp: TcpStream,
    tls: Option<ClientConnection>,
    received: Vec<u8>,
    /// The part of `received` that has come, and has not been returned as frames.
    unread: Range<usize>,
    /// Commands that `flush` sends.
    pub outgoing: Vec<u8>,
    pub last_heard: Instant,
}

fn dropped(error: io::Error) -> Error {
    Error::retry(format!("the connection to nsqd failed: {error}"))
}

impl Wire {
    /// Connects, sends `identify` with `IDENTIFY`, and sets up TLS and the login. Also returns the server's settings.
    pub fn open(url: &NsqUrl, host: &Host, mut identify: Value) -> Result<(Self, Value)> {
        let tcp = rowtide_net::connect(host)?;
        tcp.set_write_timeout(Some(TIMEOUT)).map_err(dropped)?;
        let wants_tls = url.tls.mode > SslMode::Disabled;
        let mut wire = Self {
            tcp,
            tls: None,
            received: Vec::new(),
            unread: 0..0,
            outgoing: b"  V2".to_vec(),
            last_heard: Instant::now(),
        };
        identify["feature_negotiation"] = json!(true);
        identify["tls_v1"] = json!(wants_tls);
        identify["user_agent"] = json!("rowtide");
        wire.command("IDENTIFY", &[identify.to_string().as_bytes()]);
        let settings: Value = serde_json::from_slice(&wire.response()?).unwrap_or_default();
        if wants_tls {
            if settings["tls_v1"] != true {
                return Err(
                    Error::setup(format!("{host} does not offer TLS")).fix("start nsqd with --tls-cert and --tls-key")
                );
            }
            let mut tls = url.tls.client(&host.name)?;
            let failed = |error: io::Error| match error.kind() {
                ErrorKind::InvalidData => Error::setup(format!("{host}: TLS failed: {error}"))
                    .fix("name the certificate's authority with ?ssl-ca=FILE"),
                _ => dropped(error),
            };
            tls.complete_io(&mut wire.tcp).map_err(failed)?;
            wire.tls = Some(tls);
            wire.response()?;
        }
        if settings["auth_required"] == true {
            let secret = if url.password.is_empty() { url.user.as_deref().unwrap_or_default() } else { &url.password };
            wire.command("AUTH", &[secret.as_bytes()]);
            wire.response()?;
        }
        Ok((wire, settings))
    }

    /// Queues a command with the body that these pieces make up.
    pub fn command(&mut self, line: &str, body: &[&[u8]]) {
        self.outgoing.extend(line.bytes().chain([b'\n']));
        if !body.is_empty() {
            self.outgoing.extend((body.iter().map(|piece| piece.len()).sum::<usize>() as u32).to_be_bytes());
            body.iter().for_each(|piece| self.outgoing.extend_from_slice(piece));
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut self.outgoing);
        let written = match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.tcp).write_all(&bytes),
            None => self.tcp.write_all(&bytes),
        };
        written.map_err(dropped)
    }

    /// Sends what is queued, and waits for the next response.
    pub fn response(&mut self) -> Result<Vec<u8>> {
        // nsqd hangs up on what it refuses, but says why first.
        let sent = self.flush();
        self.last_heard = Instant::now();
        loop {
            if let Some(Frame::Response(text)) = self.frame(TIMEOUT)? {
                return sent.map(|()| text);
            }
        }
    }

    /// The next frame, or `None` if none is whole after `wait`. Heartbeats are answered here.
    pub fn frame(&mut self, wait: Duration) -> Result<Option<Frame>> {
        let mut has_waited = false;
        loop {
            let unread = &self.received[self.unread.clone()];
            let size = unread.first_chunk().map(|size| u32::from_be_bytes(*size) as usize);
            if size.is_some_and(|size| !(4..=MAX_FRAME_BYTES).contains(&size)) {
                return Err(Error::setup("what answers there is not an nsqd")
                    .fix("name its TCP port, which is 4150 by default"));
            }
            let Some(frame) = size.and_then(|size| unread.get(4..4 + size)) else {
                if std::mem::replace(&mut has_waited, true) || !self.fill(wait)? {
                    return Ok(None);
                }
                continue;
            };
            self.unread.start += 4 + frame.len();
            match (frame[3], &frame[4..]) {
                (0, b"_heartbeat_") => {
                    self.command("NOP", &[]);
                    self.flush()?;
                }
                (0, text) => return Ok(Some(Frame::Response(text.to_vec()))),
                (2, message) if let Some((id, body)) = message.get(10..).and_then(<[u8]>::split_first_chunk) => {
                    return Ok(Some(Frame::Message { id: *id, body: body.to_vec() }));
                }
                (_, text) => refusal(&String::from_utf8_lossy(text))?,
            }
        }
    }

    /// Reads once from the socket. False if nothing came.
    fn fill(&mut self, wait: Duration) -> Result<bool> {
        let length = self.unread.len();
        if self.unread.start > 0 {
            self.received.copy_within(self.unread.clone(), 0);
        }
        self.tcp.set_read_timeout(Some(wait.max(Duration::from_micros(100)))).map_err(dropped)?;
        self.received.resize(length + READ_BYTES, 0);
        let count = match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.tcp).read(&mut self.received[length..]),
            None => self.tcp.read(&mut self.received[length..]),
        };
        self.unread = 0..length + count.as_ref().unwrap_or(&0);
        match count {
            Ok(0) => return Err(Error::retry("nsqd has closed the connection")),
            Ok(_) => self.last_heard = Instant::now(),
            Err(error)
                if self.last_heard.elapsed() < TIMEOUT
                    && matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => {
            }
            Err(error) => return Err(dropped(error)),
        }
        Ok(self.unread.end > length)
    }
}

/// Turns an error frame into an error, unless it is harmless.
fn refusal(text: &str) -> Result<()> {
    let cause = format!("nsqd: {text}");
    match text.split(' ').next().unwrap_or_default() {
        // The message had timed out, and comes again.
        "E_FIN_FAILED" | "E_TOUCH_FAILED" | "E_REQ_FAILED" => Ok(()),
        _ if text.contains("too big") => {
            Err(too_large(cause, "start nsqd with a larger --max-msg-size and --max-body-size"))
        }
        // That is also the answer while its auth server is down.
        "E_AUTH_FAILED" => Err(Error::retry(cause).fix("check the secret in the URL, and nsqd's auth server")),
        "E_PUB_FAILED" | "E_MPUB_FAILED" | "E_SUB_FAILED" => Err(Error::retry(cause)),
        _ => {
            Err(Error::setup(cause)
                .fix("check the URL: a secret goes in place of the password, and TLS needs ?ssl-mode="))
        }
    }
}
