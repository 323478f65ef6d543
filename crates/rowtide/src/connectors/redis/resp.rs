//! One connection that speaks RESP2, with any number of commands in flight.

use rowtide_core::{Error, Result};
use rowtide_net::{Host, Socket, SslMode, TlsOptions, dropped};
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_LINE: u64 = 64 << 10;
const MAX_DEPTH: u8 = 8;

/// What the server has answered.
#[derive(Debug, Default)]
pub enum Reply {
    #[default]
    Nil,
    Number(i64),
    Bytes(Vec<u8>),
    List(Vec<Reply>),
    Refusal(String),
}

impl Reply {
    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn text(&self) -> Option<String> {
        self.bytes().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { self.text()?.parse().ok() }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Nil past the end.
    pub fn item(&self, place: usize) -> &Self {
        self.items().get(place).unwrap_or(&Self::Nil)
    }
}

/// Commands as they are sent.
#[derive(Default)]
pub struct Commands {
    bytes: Vec<u8>,
    count: usize,
}

impl Commands {
    /// Exactly that many words must follow.
    pub fn begin(&mut self, words: usize) {
        self.count += 1;
        self.header(b'*', words);
    }

    pub fn word(&mut self, word: &[u8]) {
        self.header(b'$', word.len());
        self.bytes.extend_from_slice(word);
        self.bytes.extend_from_slice(b"\r\n");
    }

    pub fn push(&mut self, words: &[&[u8]]) {
        self.begin(words.len());
        words.iter().for_each(|word| self.word(word));
    }

    fn header(&mut self, kind: u8, size: usize) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(itoa::Buffer::new().format(size).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }
}

/// After an error it must not be used again.
pub struct Connection(BufReader<Socket>);

impl Connection {
    pub fn open(host: &Host, tls: &TlsOptions) -> Result<Self> {
        let mut socket = Socket::new(rowtide_net::connect(host)?);
        socket.wait_at_most(TIMEOUT).map_err(dropped)?;
        if tls.mode != SslMode::Disabled {
            socket.start_tls(tls.client(&host.name)?).map_err(|error| match error.to_string() {
                cause if cause.contains("certificate") => Error::setup(format!("{host}: {cause}"))
                    .fix("name the authority that signed the server's certificate, with ?ssl-ca=FILE"),
                _ => dropped(error).context(host).fix("check that this port has TLS"),
            })?;
        }
        Ok(Self(BufReader::with_capacity(64 << 10, socket)))
    }

    pub fn send(&mut self, commands: &Commands) -> Result<()> {
        self.0.get_mut().send(&commands.bytes).map_err(dropped)
    }

    /// One reply for each command that was sent.
    pub fn receive(&mut self, commands: &Commands) -> Result<Vec<Reply>> {
        (0..commands.count).map(|_| self.reply(0)).collect()
    }

    pub fn ask(&mut self, words: &[&[u8]]) -> Result<Reply> {
        let mut commands = Commands::default();
        commands.push(words);
        self.send(&commands).and_then(|()| self.reply(0))
    }

    fn reply(&mut self, depth: u8) -> Result<Reply> {
        let foreign = || Error::setup("it does not answer as Redis would").fix("check the URL's host, port and scheme");
        let cut_short = || dropped(std::io::ErrorKind::UnexpectedEof.into());
        let mut line = Vec::new();
        self.0.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).map_err(dropped)?;
        let (kind, rest) = line.strip_suffix(b"\r\n").and_then(<[u8]>::split_first).ok_or_else(cut_short)?;
        let text = String::from_utf8_lossy(rest);
        Ok(match (kind, text.parse::<i64>()) {
            (b'+', _) => Reply::Bytes(rest.to_vec()),
            (b'-', _) => Reply::Refusal(text.into_owned()),
            (b':', Ok(number)) => Reply::Number(number),
            (b'$' | b'*', Ok(..0)) => Reply::Nil,
            (b'$', Ok(size)) => {
                let mut bytes = Vec::with_capacity(size.min(1 << 20) as usize + 2);
                self.0.by_ref().take(size as u64 + 2).read_to_end(&mut bytes).map_err(dropped)?;
                if bytes.len() as u64 != size as u64 + 2 {
                    return Err(cut_short());
                }
                bytes.truncate(size as usize);
                Reply::Bytes(bytes)
            }
            (b'*', Ok(count)) if depth < MAX_DEPTH => {
                Reply::List((0..count).map(|_| self.reply(depth + 1)).collect::<Result<_>>()?)
            }
            _ => return Err(foreign()),
        })
    }
}
