//! Calls to a Thrift gateway. So few are needed that their arguments are spelt out by field number.

use rowtide_core::{Error, Result};
use rowtide_net::Host;
use std::borrow::Cow;
use std::io::{BufReader, BufWriter};
use std::net::TcpStream;
use std::time::Duration;
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier,
    TMessageIdentifier, TMessageType, TOutputProtocol, TType,
};

const BUFFER_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(60);
const SCAN_TIMEOUT: Duration = Duration::from_secs(3600);
/// No answer that we ask for is nested deeper.
const MAX_DEPTH: u8 = 8;
/// The `code` of an error that the gateway itself has sent.
pub(super) const REFUSED: u32 = 1;

/// A Thrift value. Struct fields go by their numbers in HBase's `hbase.thrift`.
#[derive(Clone, Debug)]
pub(super) enum Value<'a> {
    /// A field that is not set, and is not sent.
    Nothing,
    Bool(bool),
    I32(i32),
    I64(i64),
    Bytes(Cow<'a, [u8]>),
    Struct(Vec<(i16, Value<'a>)>),
    List(Vec<Value<'a>>),
    /// Of bytes to bytes.
    Map(Vec<(Value<'a>, Value<'a>)>),
}

pub(super) fn bytes<T: AsRef<[u8]> + ?Sized>(bytes: &T) -> Value<'_> {
    Value::Bytes(Cow::Borrowed(bytes.as_ref()))
}

impl<'a> Value<'a> {
    /// A field that is not set reads as nothing, and that as empty, zero or false.
    pub fn field(&self, number: i16) -> &Value<'a> {
        let Value::Struct(fields) = self else { return &Value::Nothing };
        fields.iter().find(|(id, _)| *id == number).map_or(&Value::Nothing, |(_, value)| value)
    }

    pub fn bytes(&self) -> &[u8] {
        if let Value::Bytes(bytes) = self { bytes } else { &[] }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    pub fn number(&self) -> u64 {
        if let Value::I64(number) = self { *number as u64 } else { 0 }
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Value::Bool(true))
    }

    pub fn items(&self) -> &[Value<'a>] {
        if let Value::List(items) = self { items } else { &[] }
    }

    /// The text under this key of a map.
    pub fn entry(&self, name: &str) -> Option<String> {
        let Value::Map(entries) = self else { return None };
        entries.iter().find(|(key, _)| key.bytes() == name.as_bytes()).map(|(_, value)| value.text())
    }

    fn kind(&self) -> TType {
        match self {
            Value::Nothing => TType::Void,
            Value::Bool(_) => TType::Bool,
            Value::I32(_) => TType::I32,
            Value::I64(_) => TType::I64,
            Value::Bytes(_) => TType::String,
            Value::Struct(_) => TType::Struct,
            Value::List(_) => TType::List,
            Value::Map(_) => TType::Map,
        }
    }

    fn write(&self, out: &mut impl TOutputProtocol) -> thrift::Result<()> {
        match self {
            Value::Nothing => Ok(()),
            Value::Bool(value) => out.write_bool(*value),
            Value::I32(value) => out.write_i32(*value),
            Value::I64(value) => out.write_i64(*value),
            Value::Bytes(bytes) => out.write_bytes(bytes),
            Value::Struct(fields) => {
                for (id, value) in fields.iter().filter(|(_, value)| !matches!(value, Value::Nothing)) {
                    out.write_field_begin(&TFieldIdentifier { name: None, field_type: value.kind(), id: Some(*id) })?;
                    value.write(out)?;
                }
                out.write_field_stop()
            }
            Value::List(items) => {
                out.write_list_begin(&TListIdentifier::new(
                    items.first().map_or(TType::Struct, Value::kind),
                    items.len() as i32,
                ))?;
                items.iter().try_for_each(|item| item.write(out))
            }
            Value::Map(entries) => {
                out.write_map_begin(&TMapIdentifier::new(TType::String, TType::String, entries.len() as i32))?;
                entries.iter().try_for_each(|(key, value)| key.write(out).and_then(|()| value.write(out)))
            }
        }
    }
}

fn read(input: &mut impl TInputProtocol, kind: TType, depth: u8) -> thrift::Result<Value<'static>> {
    let depth = depth.checked_sub(1).ok_or("the answer is nested too deeply")?;
    Ok(match kind {
        TType::Bool => Value::Bool(input.read_bool()?),
        TType::I32 => Value::I32(input.read_i32()?),
        TType::I64 => Value::I64(input.read_i64()?),
        TType::String => Value::Bytes(input.read_bytes()?.into()),
        TType::Struct => {
            let mut fields = Vec::new();
            while let TFieldIdentifier { field_type, id: Some(id), .. } = input.read_field_begin()?
                && field_type != TType::Stop
            {
                fields.push((id, read(input, field_type, depth)?));
            }
            Value::Struct(fields)
        }
        TType::List => {
            let list = input.read_list_begin()?;
            Value::List((0..list.size).map(|_| read(input, list.element_type, depth)).collect::<Result<_, _>>()?)
        }
        TType::Map => {
            let entries = (0..input.read_map_begin()?.size)
                .map(|_| Ok((read(input, TType::String, depth)?, read(input, TType::String, depth)?)));
            Value::Map(entries.collect::<thrift::Result<_>>()?)
        }
        other => input.skip(other).map(|()| Value::Nothing)?,
    })
}

/// The two directions of a connection, and its socket for setting timeouts.
type Link = (TBinaryInputProtocol<BufReader<TcpStream>>, TBinaryOutputProtocol<BufWriter<TcpStream>>, TcpStream);

/// One connection, made when first needed and again after any error.
pub(super) struct Gateway {
    hosts: Vec<Host>,
    link: Option<Link>,
}

impl Gateway {
    /// It begins with any of the hosts, so that writers spread over them.
    pub fn new(mut hosts: Vec<Host>) -> Self {
        fastrand::shuffle(&mut hosts);
        Self { hosts, link: None }
    }

    fn connect(&self) -> Result<Link> {
        let tcp = rowtide_net::first_to_answer(&self.hosts, rowtide_net::connect)?;
        let twin = || tcp.try_clone().map_err(|error| Error::retry(error.to_string()));
        let input = TBinaryInputProtocol::new(BufReader::with_capacity(BUFFER_BYTES, twin()?), true);
        Ok((input, TBinaryOutputProtocol::new(BufWriter::with_capacity(BUFFER_BYTES, twin()?), true), tcp))
    }

    /// Calls a method and returns its result. `arguments` become the fields 1, 2 and so on.
    pub fn call<const N: usize>(&mut self, method: &str, arguments: [Value<'_>; N]) -> Result<Value<'static>> {
        let arguments = Value::Struct((1..).zip(arguments).collect());
        let exchange = |(mut input, mut output, tcp): Link, timeout: Duration| -> thrift::Result<_> {
            tcp.set_read_timeout(Some(timeout))?;
            tcp.set_write_timeout(Some(TIMEOUT))?;
            output.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
            arguments.write(&mut output)?;
            output.flush()?;
            let kind = input.read_message_begin()?.message_type;
            Ok((kind, read(&mut input, TType::Struct, MAX_DEPTH)?, (input, output, tcp)))
        };
        // The gateway hangs up on an idle connection, and a proxy may drop one in silence.
        let answer = match self.link.take().map(|link| exchange(link, TIMEOUT)) {
            Some(Ok(answer)) => Ok(answer),
            // A scan may go through a whole table before it finds a row.
            _ => exchange(self.connect()?, if method == "getScannerResults" { SCAN_TIMEOUT } else { TIMEOUT }),
        };
        let (kind, answer, link) = answer.map_err(|error| {
            self.hosts.rotate_left(1);
            Error::retry(format!("HBase's gateway does not answer: {error}"))
                .fix("check that the port is that of `hbase thrift2 start`, with its default transport and protocol")
        })?;
        let Value::Struct(mut fields) = answer else { return Ok(Value::Nothing) };
        let exception = match fields.pop() {
            returned @ (None | Some((0, _))) => {
                self.link = Some(link);
                return Ok(returned.map_or(Value::Nothing, |(_, value)| value));
            }
            Some((_, thrown)) if kind == TMessageType::Reply => thrown.field(1).text(),
            Some(last) => fields.iter().chain([&last]).map(|(_, value)| value.text()).collect(),
        };
        Err(Error { code: Some(REFUSED), ..explain(method, &exception) })
    }
}

/// Chooses the fault and the remedy from the text of the gateway's exception.
fn explain(method: &str, exception: &str) -> Error {
    let cause = format!("HBase, in {method}: {:.500}", exception.lines().next().unwrap_or_default());
    let has = |words: &[&str]| words.iter().any(|word| exception.contains(word));
    match () {
        () if has(&["Invalid method name"]) => {
            Error::setup(cause).fix("name the Thrift2 gateway: `hbase thrift2 start`")
        }
        () if has(&["AccessDenied", "Insufficient permissions"]) => {
            Error::setup(cause).fix("grant the gateway's user RWC on the namespace")
        }
        () if has(&["NoSuchColumnFamily"]) => Error::stop(cause)
            .fix("put the column family back, or drop the table to have it copied again")
            .of_one_table(),
        () if has(&["FailedSanityCheck"]) => Error::stop(cause)
            .fix("unset hbase.hregion.keyvalue.timestamp.slop.millisecs, or raise hbase.server.keyvalue.maxsize")
            .of_one_table(),
        () if has(&["Illegal character"]) => {
            Error::stop(cause).fix("give it another name with --rename-table").of_one_table()
        }
        () => Error::retry(cause),
    }
}
