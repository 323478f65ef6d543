use crate::{Row, Schema, Version};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Read,
    Insert,
    Update,
    Delete,
    Schema,
    Truncate,
    Sweep,
    /// A statement, for formats that pass those on. Its text is in the origin.
    #[serde(skip)]
    Ddl,
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Op::Read => "read",
            Op::Insert => "insert",
            Op::Update => "update",
            Op::Delete => "delete",
            Op::Schema => "schema",
            Op::Truncate => "truncate",
            Op::Sweep => "sweep",
            Op::Ddl => "ddl",
        }
    }

    pub fn is_table_level(self) -> bool {
        matches!(self, Op::Schema | Op::Truncate | Op::Sweep)
    }
}

/// Where in the source a change comes from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub time_ms: u64,
    pub server_id: u32,
    pub file: Arc<str>,
    /// Where the transaction begins.
    pub position: u64,
    pub gtid: Option<String>,
    /// The user's own fields, as a JSON object.
    #[serde(skip)]
    pub fields: Option<Box<RawValue>>,
    /// Where the event itself begins. Only other tools' formats have this and the next two.
    #[serde(skip)]
    pub event_position: Option<u64>,
    #[serde(skip)]
    pub thread: Option<u32>,
    #[serde(skip)]
    pub ddl: Option<Arc<Ddl>>,
}

#[derive(Debug)]
pub struct Ddl {
    pub kind: DdlKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DdlKind {
    Create,
    Alter,
    Drop,
    Rename,
    Truncate,
}

/// A row's place in a batch's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn row(self, bytes: &[u8]) -> Row<'_> {
        Row(&bytes[self.start..self.end])
    }

    /// The span of whatever `write` appends to `bytes`.
    #[inline]
    pub fn of<E>(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<Span, E> {
        let start = bytes.len();
        write(bytes)?;
        Ok(Span { start, end: bytes.len() })
    }

    pub fn append(bytes: &mut Vec<u8>, row: &[u8]) -> Span {
        bytes.extend_from_slice(row);
        Span { start: bytes.len() - row.len(), end: bytes.len() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub version: Version,
    pub op: Op,
    /// A place in `Batch::schemas`.
    pub schema: usize,
    /// A place in `Batch::origins`.
    pub origin: usize,
    pub before: Option<Span>,
    pub after: Option<Span>,
    /// The row's place in its event.
    pub row: u32,
    /// A delete that makes one update of the key with the insert after it.
    pub moves_key: bool,
}

/// The unit in which changes travel from a source to a sink.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    pub changes: Vec<Change>,
    pub schemas: Vec<Arc<Schema>>,
    pub origins: Vec<Origin>,
    /// Whether it holds a table-level change, and so must not overtake earlier batches.
    pub barrier: bool,
}

impl Batch {
    const FULL_BYTES: usize = 1 << 20;

    /// Roughly the memory that it holds.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.changes.len() * size_of::<Change>() + self.origins.len() * 2 * size_of::<Origin>()
    }

    pub fn is_full(&self) -> bool {
        self.size() >= Self::FULL_BYTES
    }

    /// Adds a change that comes from the last of `origins`.
    #[inline]
    pub fn push(&mut self, schema: &Arc<Schema>, version: Version, op: Op, before: Option<Span>, after: Option<Span>) {
        let schema = self.schemas.iter().rposition(|known| Arc::ptr_eq(known, schema)).unwrap_or_else(|| {
            self.schemas.push(schema.clone());
            self.schemas.len() - 1
        });
        self.barrier |= op.is_table_level();
        self.changes.push(Change {
            version,
            op,
            schema,
            origin: self.origins.len() - 1,
            before,
            after,
            row: 0,
            moves_key: false,
        });
    }

    /// Takes the last change out, as a batch of its own. It must have no rows.
    pub fn split_off_last(&mut self) -> Batch {
        let mut alone = Batch::default();
        if let Some(change) = self.changes.pop() {
            alone.origins.push(self.origins[change.origin].clone());
            alone.push(&self.schemas[change.schema], change.version, change.op, None, None);
        }
        alone
    }

    /// The image that holds the change's key.
    pub fn keyed_row(&self, change: &Change) -> Option<Row<'_>> {
        change.after.or(change.before).map(|span| span.row(&self.bytes))
    }
}
