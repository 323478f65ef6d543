//! Parses what a slot sends with the `pgoutput` plugin, in version 1 of its protocol: whole transactions, in the order
//! of their commits.

use crate::Lsn;
use crate::cursor::{Cursor, Malformed, Parsed};
use rowtide_core::TableName;

/// Milliseconds from 1970 to 2000, where the server's times begin.
const EPOCH_MS: i64 = 946_684_800_000;

/// One message of the stream.
#[derive(Debug)]
pub enum Message<'a> {
    /// A transaction begins.
    Begin {
        /// Where its commit is in the log.
        commit: Lsn,
        /// When it committed, in Unix milliseconds.
        time_ms: u64,
        /// The low half of its id.
        xid: u32,
    },
    /// It ends, and the log goes on at this place.
    Commit(Lsn),
    /// How the rows of a table are laid out from here on.
    Relation(Relation),
    /// A row has changed.
    Row(RowChange<'a>),
    /// The tables with these ids have been emptied.
    Truncate(Vec<u32>),
    /// The server has read the log this far.
    Keepalive {
        /// All transactions that commit before it have been sent.
        end: Lsn,
        /// Whether the server wants to hear from us at once.
        wants_reply: bool,
    },
    /// Something that means nothing to us, such as a type's name.
    Other,
}

/// A table as the log describes it. Its columns have no numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    /// The table's object id.
    pub oid: u32,
    /// Its name at that time.
    pub name: TableName,
    /// The columns that rows hold.
    pub columns: Vec<LoggedColumn>,
}

/// One column of a [`Relation`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedColumn {
    /// Whether it is part of the replica identity.
    pub is_identity: bool,
    /// Its name at that time.
    pub name: String,
    /// The object id of its type.
    pub type_oid: u32,
    /// The type's length or precision, or -1.
    pub modifier: i32,
}

/// An insert, an update or a delete.
#[derive(Clone, Copy, Debug)]
pub struct RowChange<'a> {
    /// The table's object id.
    pub oid: u32,
    /// Where the change is in the log.
    pub lsn: Lsn,
    /// Whether the row was not there before.
    pub is_insert: bool,
    /// The old row, or only its identity. An update that leaves that as it is may have none.
    pub old: Option<Tuple<'a>>,
    /// Whether `old` claims to be the whole row.
    pub is_old_whole: bool,
    /// `None` for a delete.
    pub new: Option<Tuple<'a>>,
}

/// The values of a row, which it iterates over. It has been checked to hold them all.
#[derive(Clone, Copy, Debug)]
pub struct Tuple<'a> {
    count: u16,
    bytes: Cursor<'a>,
}

/// One value of a [`Tuple`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// NULL, or in an identity, a column that is no part of it.
    Null,
    /// A large value that an update has not touched.
    Unchanged,
    /// The value as the server prints it.
    Text(&'a [u8]),
}

#[inline]
fn value<'a>(bytes: &mut Cursor<'a>) -> Parsed<Value<'a>> {
    match bytes.u8()? {
        b't' => bytes.field()?.map(Value::Text).ok_or(Malformed),
        b'n' => Ok(Value::Null),
        b'u' => Ok(Value::Unchanged),
        _ => Err(Malformed),
    }
}

impl<'a> Tuple<'a> {
    #[inline]
    fn parse(body: &mut Cursor<'a>) -> Parsed<Self> {
        let tuple = Self { count: body.u16()?, bytes: *body };
        (0..tuple.count).try_for_each(|_| value(body).map(drop)).map(|()| tuple)
    }
}

impl<'a> Iterator for Tuple<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        self.count = self.count.checked_sub(1)?;
        value(&mut self.bytes).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count.into(), Some(self.count.into()))
    }
}

impl ExactSizeIterator for Tuple<'_> {}

/// Parses one piece of the stream's data.
#[inline]
pub fn parse(data: &[u8]) -> Parsed<Message<'_>> {
    let mut body = Cursor(data);
    let kind = body.u8()?;
    let first = Lsn(body.u64()?);
    body.u64()?;
    match kind {
        b'k' => return Ok(Message::Keepalive { end: first, wants_reply: body.u8()? != 0 }),
        b'w' => body.u64()?,
        _ => return Err(Malformed),
    };
    parse_logical(first, body.0)
}

/// Parses what the plugin has written for the record at the place `first`.
#[inline]
pub(crate) fn parse_logical(first: Lsn, data: &[u8]) -> Parsed<Message<'_>> {
    let mut body = Cursor(data);
    Ok(match body.u8()? {
        tag @ (b'I' | b'U' | b'D') => Message::Row(row_change(tag, first, body)?),
        b'B' => Message::Begin {
            commit: Lsn(body.u64()?),
            time_ms: (body.u64()? as i64 / 1000 + EPOCH_MS).max(0) as u64,
            xid: body.u32()?,
        },
        b'C' => body.take(9).and_then(|_| body.u64()).map(|end| Message::Commit(Lsn(end)))?,
        b'R' => Message::Relation(relation(body)?),
        b'T' => {
            let count = body.u32()?;
            body.u8()?;
            Message::Truncate((0..count).map(|_| body.u32()).collect::<Parsed<_>>()?)
        }
        b'Y' | b'O' | b'M' => Message::Other,
        _ => return Err(Malformed),
    })
}

#[inline]
fn row_change(tag: u8, lsn: Lsn, mut body: Cursor<'_>) -> Parsed<RowChange<'_>> {
    let oid = body.u32()?;
    let kind = body.u8()?;
    let first = Some(Tuple::parse(&mut body)?);
    let (old, new) = match (tag, kind) {
        (b'I' | b'U', b'N') => (None, first),
        (b'D', b'K' | b'O') => (first, None),
        (b'U', b'K' | b'O') if body.u8()? == b'N' => (first, Some(Tuple::parse(&mut body)?)),
        _ => return Err(Malformed),
    };
    Ok(RowChange { oid, lsn, is_insert: tag == b'I', old, is_old_whole: kind == b'O', new })
}

fn relation(mut body: Cursor<'_>) -> Parsed<Relation> {
    let oid = body.u32()?;
    let name = TableName::new(body.text()?, body.text()?);
    body.u8()?;
    let count = body.u16()?;
    let column = |_| {
        Ok(LoggedColumn {
            is_identity: body.u8()? & 1 != 0,
            name: body.text()?,
            type_oid: body.u32()?,
            modifier: body.u32()?.cast_signed(),
        })
    };
    Ok(Relation { oid, name, columns: (0..count).map(column).collect::<Parsed<_>>()? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::update;

    #[test]
    fn an_update_has_its_values_and_none_that_is_cut_short_passes() {
        let data = update(Some("1 -"), "2 ~");
        let Ok(Message::Row(RowChange { old: Some(old), new: Some(new), .. })) = parse(&data) else { panic!() };
        assert_eq!(
            Vec::from_iter(old.chain(new)),
            [Value::Text(b"1"), Value::Null, Value::Text(b"2"), Value::Unchanged]
        );
        assert!((0..data.len()).all(|length| parse(&data[..length]).is_err()));
    }
}
