//! A client of Canal's TCP protocol. Only the fields that we use are declared.

use super::CanalUrl;
use prost::Message;
use rowtide_core::{Error, Fault, Result};
use sha1::{Digest, Sha1};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

const MAX_PACKET_BYTES: u64 = 1 << 30;
const TIMEOUT: Duration = Duration::from_secs(30);
/// Canal counts this in kilobytes or in entries, as it is set up.
const FETCH_SIZE: i32 = 1000;
const IDLE_TIMEOUT_MS: i32 = 24 * 3600 * 1000;

/// Values of `Packet::kind`.
mod packet {
    pub const AUTHENTICATION: i32 = 2;
    pub const ACK: i32 = 3;
    pub const SUBSCRIPTION: i32 = 4;
    pub const GET: i32 = 6;
    pub const CLIENT_ACK: i32 = 8;
    pub const ROLLBACK: i32 = 12;
}

/// Values of `Entry::kind`.
pub mod entry_type {
    pub const ROWS: i32 = 2;
    pub const TRANSACTION_END: i32 = 3;
}

/// The envelope of everything that is sent, in both directions.
#[derive(Message)]
struct Packet {
    #[prost(int32, tag = 3)]
    kind: i32,
    #[prost(bytes = "vec", tag = 5)]
    body: Vec<u8>,
}

/// The server's greeting, with the seed for the password's scramble.
#[derive(Message)]
struct Handshake {
    #[prost(bytes = "vec", tag = 2)]
    seed: Vec<u8>,
}

/// The client's answer to the greeting.
#[derive(Message)]
struct Authentication {
    #[prost(string, tag = 1)]
    user: String,
    #[prost(string, tag = 2)]
    token: String,
    #[prost(int32, tag = 3)]
    read_timeout: i32,
    #[prost(int32, tag = 4)]
    write_timeout: i32,
}

/// The server's answer to a request. A code above 0 is a refusal.
#[derive(Message)]
struct Ack {
    #[prost(int32, tag = 1)]
    code: i32,
    #[prost(string, tag = 2)]
    message: String,
}

/// A subscription, a fetch, an acknowledgement and a rollback all begin alike.
#[derive(Message)]
struct Request {
    #[prost(string, tag = 1)]
    destination: String,
    #[prost(string, tag = 2)]
    client_id: String,
    /// The size of a fetch, or a batch's id.
    #[prost(int64, tag = 3)]
    number: i64,
    #[prost(int64, optional, tag = 4)]
    timeout: Option<i64>,
    #[prost(int32, optional, tag = 5)]
    unit: Option<i32>,
}

/// One batch of entries, which is acknowledged as a whole.
#[derive(Message)]
pub struct Messages {
    /// Not above 0 if there are none.
    #[prost(int64, tag = 1)]
    pub batch_id: i64,
    #[prost(message, repeated, tag = 2)]
    pub entries: Vec<Entry>,
}

/// One event of the binlog. If its kind is `ROWS`, its value is a `RowChange`.
#[derive(Message)]
pub struct Entry {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(int32, tag = 2)]
    pub kind: i32,
    #[prost(bytes = "vec", tag = 3)]
    pub value: Vec<u8>,
}

/// Where and when an entry was logged, and for which table.
#[derive(Message)]
pub struct Header {
    #[prost(string, tag = 2)]
    pub file: String,
    #[prost(uint64, tag = 3)]
    pub offset: u64,
    #[prost(uint64, tag = 4)]
    pub server_id: u64,
    #[prost(uint64, tag = 6)]
    pub time_ms: u64,
    #[prost(string, tag = 8)]
    pub database: String,
    #[prost(string, tag = 9)]
    pub table: String,
    #[prost(string, tag = 13)]
    pub gtid: String,
}

/// The rows of one event, or with no rows, a statement.
#[derive(Message)]
pub struct RowChange {
    #[prost(int32, tag = 2)]
    kind: i32,
    #[prost(bool, tag = 10)]
    pub is_ddl: bool,
    #[prost(string, tag = 11)]
    pub sql: String,
    #[prost(message, repeated, tag = 12)]
    pub rows: Vec<RowData>,
    /// The session's default database.
    #[prost(string, tag = 14)]
    pub ddl_database: String,
}

impl RowChange {
    /// An insert, an update or a delete. The text that a server may log before its rows is of another kind.
    pub fn is_write(&self) -> bool {
        (1..=3).contains(&self.kind)
    }
}

/// One row. An insert has no `before`, and a delete no `after`.
#[derive(Message)]
pub struct RowData {
    #[prost(message, repeated, tag = 1)]
    pub before: Vec<Column>,
    #[prost(message, repeated, tag = 2)]
    pub after: Vec<Column>,
}

/// One value as text, with its column's name and type.
#[derive(Message)]
pub struct Column {
    #[prost(uint32, tag = 1)]
    pub index: u32,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(bool, tag = 4)]
    pub is_key: bool,
    #[prost(bool, tag = 6)]
    pub is_null: bool,
    #[prost(string, tag = 8)]
    pub value: String,
    #[prost(string, tag = 10)]
    pub mysql_type: String,
}

pub fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|error| {
        Error::setup(format!("what answers there is not a Canal server: {error}"))
            .fix("name its data port, 11111 by default")
    })
}

/// A connection that has logged in.
pub(super) struct Client {
    tcp: TcpStream,
    destination: String,
    client_id: String,
}

fn dropped(error: io::Error) -> Error {
    Error::retry(format!("the connection to Canal failed: {error}"))
}

impl Client {
    /// Subscribes, and has all that was never acknowledged sent again.
    pub fn open(url: &CanalUrl) -> Result<Self> {
        let mut client = Self::log_in(url)?;
        client.request(packet::SUBSCRIPTION, 0, None)?;
        client.receive().map_err(|error| error.fix("check the destination in the URL, and that its instance runs"))?;
        client.request(packet::ROLLBACK, 0, None).map(|()| client)
    }

    /// Connects without subscribing, which disturbs no other client.
    pub fn log_in(url: &CanalUrl) -> Result<Self> {
        rowtide_net::first_to_answer(&url.hosts, |host| Self::log_in_at(url, host))
    }

    fn log_in_at(url: &CanalUrl, host: &rowtide_net::Host) -> Result<Self> {
        let mut client = Self {
            tcp: rowtide_net::connect(host)?,
            destination: url.destination.clone(),
            client_id: url.client_id.to_string(),
        };
        client.tcp.set_read_timeout(Some(TIMEOUT)).map_err(dropped)?;
        client.tcp.set_write_timeout(Some(TIMEOUT)).map_err(dropped)?;
        let token = token(&url.password, &decode::<Handshake>(&client.receive()?)?.seed);
        let login = Authentication {
            user: url.user.clone(),
            token,
            read_timeout: IDLE_TIMEOUT_MS,
            write_timeout: IDLE_TIMEOUT_MS,
        };
        client.send(packet::AUTHENTICATION, &login)?;
        client.receive().map_err(|error| match error.code {
            Some(_) => error.into_fault(Fault::Setup).fix("check the user and the password in the URL"),
            None => error,
        })?;
        Ok(client)
    }

    pub fn fetch(&mut self, wait: Duration) -> Result<Messages> {
        self.request(packet::GET, FETCH_SIZE.into(), Some(wait))?;
        decode(&self.receive()?)
    }

    /// Batches must be acknowledged in their order.
    pub fn acknowledge(&mut self, batch_id: i64) -> Result<()> {
        self.request(packet::CLIENT_ACK, batch_id, None)
    }

    fn request(&mut self, kind: i32, number: i64, wait: Option<Duration>) -> Result<()> {
        const MILLISECONDS: i32 = 2;
        let (timeout, unit) = wait.map(|wait| (wait.as_millis() as i64, MILLISECONDS)).unzip();
        self.send(
            kind,
            &Request {
                destination: self.destination.clone(),
                client_id: self.client_id.clone(),
                number,
                timeout,
                unit,
            },
        )
    }

    fn send(&mut self, kind: i32, body: &impl Message) -> Result<()> {
        let packet = Packet { kind, body: body.encode_to_vec() }.encode_to_vec();
        self.tcp.write_all(&[&(packet.len() as u32).to_be_bytes()[..], &packet].concat()).map_err(dropped)
    }

    /// The next packet's body, unless it is a refusal.
    fn receive(&mut self) -> Result<Vec<u8>> {
        let mut length = [0; 4];
        let mut bytes = Vec::new();
        self.tcp.read_exact(&mut length).map_err(dropped)?;
        let length = u64::from(u32::from_be_bytes(length));
        if length > MAX_PACKET_BYTES
            || (&self.tcp).take(length).read_to_end(&mut bytes).map_err(dropped)? < length as usize
        {
            return Err(Error::retry("Canal's answer is cut short, or longer than 1 GiB"));
        }
        let Packet { kind, body } = decode(&bytes)?;
        match (kind == packet::ACK).then(|| decode::<Ack>(&body)).transpose()?.filter(|ack| ack.code > 0) {
            // The message is a Java stack trace.
            Some(Ack { code, message }) => Err(Error {
                code: Some(code as u32),
                ..Error::retry(format!("Canal refuses: {:.300}", message.lines().next().unwrap_or_default()))
            }),
            None => Ok(body),
        }
    }
}

/// MySQL's native password scramble, in hex.
fn token(password: &str, seed: &[u8]) -> String {
    let once = Sha1::digest(password);
    let salted = Sha1::digest([seed, &Sha1::digest(once)[..]].concat());
    hex::encode(once.iter().zip(salted).map(|(a, b)| a ^ b).collect::<Vec<_>>())
}
