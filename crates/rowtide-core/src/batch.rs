//! Changes, and the batches in which they travel between threads. This is plain data.

use crate::{Markers, Row, Schema, Version};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::sync::Arc;

/// What a change does. The first four apply to one row, and the others to a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    /// A snapshot found this row. It has only an `after` image.
    Read,
    /// The log shows a new row. It has only an `after` image.
    Insert,
    /// The log shows a change to a row that kept its key. A change of the key is a delete and an insert.
    Update,
    /// The row is gone. Its `before` image holds at least the key.
    Delete,
    /// The table is new, or its schema has changed.
    Schema,
    /// The source emptied the table, so the target removes its rows below this version.
    Truncate,
    /// A snapshot has ended, so the target removes the table's rows below this version. The version dates from the
    /// snapshot's start, and is lower than those just before it.
    Sweep,
    /// A DDL statement, for formats that pass those on. Its text is in [`Origin::ddl`].
    #[serde(skip)]
    Ddl,
    /// A transaction begins or ends. Only a [`Record`](crate::formats::Record) has this, and no batch.
    #[serde(skip)]
    Transaction,
    /// The same for a heartbeat.
    #[serde(skip)]
    Heartbeat,
}

impl Op {
    /// The text of a message's `op` field.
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
            Op::Transaction => "transaction",
            Op::Heartbeat => "heartbeat",
        }
    }

    /// Whether it changes a target's table as a whole. [`Op::Ddl`] does not, since stores ignore it.
    pub fn is_table_level(self) -> bool {
        matches!(self, Op::Schema | Op::Truncate | Op::Sweep)
    }
}

/// Where in the source a change comes from. It is serialized as a message's `source`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The commit time in Unix milliseconds. For a snapshot's row, it is the source's time when the row was emitted.
    pub time_ms: u64,
    /// The id of the server on which the transaction first ran.
    pub server_id: u32,
    /// The name of the log file, such as `binlog.000042`.
    pub file: Arc<str>,
    /// The byte offset in `file` at which the transaction begins.
    pub position: u64,
    /// The transaction's global id, or `None` if the log gives it none.
    pub gtid: Option<String>,
    /// In PostgreSQL: the database. `position` is the LSN of the commit there, and `file` is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<Arc<str>>,
    /// In PostgreSQL: the transaction's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xid: Option<u32>,
    /// The user's own fields that a decoded message came with, as a JSON object.
    #[serde(skip)]
    pub fields: Option<Box<RawValue>>,
    /// The byte offset at which the event itself begins. Only other tools' formats show it.
    #[serde(skip)]
    pub event_position: Option<u64>,
    /// In PostgreSQL: where the transaction before has ended. Only other tools' formats show it.
    #[serde(skip)]
    pub previous_commit: Option<u64>,
    /// The id of the source's connection that made the change. Only other tools' formats show it.
    #[serde(skip)]
    pub thread: Option<u32>,
    /// The statement of an [`Op::Ddl`] change.
    #[serde(skip)]
    pub ddl: Option<Arc<Ddl>>,
    /// Tells the log's transactions apart within a session, if they are to be marked. `None` for rows that were read.
    #[serde(skip)]
    pub transaction: Option<u64>,
}

/// A DDL statement that is passed on to consumers. Nothing in this crate parses it.
#[derive(Debug)]
pub struct Ddl {
    /// What the statement does to the change's table.
    pub kind: DdlKind,
    /// The SQL text, as consumers will see it.
    pub text: String,
}

/// The classes of statement that other tools' formats tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DdlKind {
    /// The statement creates the table.
    Create,
    /// The statement changes the table's definition.
    Alter,
    /// The statement drops the table.
    Drop,
    /// The statement gives the table another name.
    Rename,
    /// The statement removes all of the table's rows.
    Truncate,
}

/// Where one packed row lies in a buffer, usually [`Batch::bytes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The offset of the row's first byte.
    pub start: usize,
    /// The offset just past the row's last byte.
    pub end: usize,
}

impl Span {
    /// The row at this span. Panics if `bytes` is too short to be the buffer that the span was made for.
    pub fn row(self, bytes: &[u8]) -> Row<'_> {
        Row(&bytes[self.start..self.end])
    }

    /// The span of whatever `write` appends to `bytes`. After an error, what it had appended stays there.
    #[inline]
    pub fn of<E>(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<Span, E> {
        let start = bytes.len();
        write(bytes)?;
        Ok(Span { start, end: bytes.len() })
    }

    /// Copies a packed row to the end of `bytes`, and returns where it lies.
    pub fn append(bytes: &mut Vec<u8>, row: &[u8]) -> Span {
        bytes.extend_from_slice(row);
        Span { start: bytes.len() - row.len(), end: bytes.len() }
    }
}

/// One change to a row or a table. Its rows, schema and origin are kept in its [`Batch`].
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Of two changes to one key, a target keeps the one with the higher version.
    pub version: Version,
    /// What happened, which also decides which images are present.
    pub op: Op,
    /// An index into [`Batch::schemas`].
    pub schema: usize,
    /// An index into [`Batch::origins`].
    pub origin: usize,
    /// The row before the change. Columns that the log left out are [`Cell::Absent`](crate::Cell::Absent).
    pub before: Option<Span>,
    /// The row after the change, with every column.
    pub after: Option<Span>,
    /// The row's index in its log event, from 0.
    pub row: u32,
    /// Set on a delete that, together with the insert right after it, stands for an update of the key.
    pub moves_key: bool,
    /// Set on a large snapshot's rows, and on the schema change before them. Messages do not carry it.
    pub is_of_large_snapshot: bool,
}

/// How a batch ends, with regard to the source's transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// Between two transactions, or where nobody asks.
    #[default]
    Whole,
    /// Within a transaction. All of its changes are of that one.
    Open,
    /// Between two, but the target may have had later ones before a restart. So it must not show this yet.
    Held,
    /// It has no changes, and says that the batches that are [held](Self::Held) may be shown.
    Release,
}

/// The unit in which changes travel from a source to a target. It holds all that is needed to apply them.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The packed rows that the changes' spans point into. It may also hold rows that no change uses.
    pub bytes: Vec<u8>,
    /// The changes, in the order in which they were emitted.
    pub changes: Vec<Change>,
    /// The schemas that the changes use. A table appears more than once if its schema changed in between.
    pub schemas: Vec<Arc<Schema>>,
    /// The origins that the changes use. Neighbouring changes mostly share one.
    pub origins: Vec<Origin>,
    /// Whether it holds a table-level change, and so must not overtake earlier batches.
    pub barrier: bool,
    /// A batch may be sent for this alone, with no changes.
    pub ending: Ending,
    /// What goes with its changes into a file or a queue.
    pub markers: Markers,
}

impl Change {
    /// A change without a row, a schema or a version, for a message that stands for no change.
    pub fn blank(op: Op) -> Self {
        Self {
            version: Version::ZERO,
            op,
            schema: 0,
            origin: 0,
            before: None,
            after: None,
            row: 0,
            moves_key: false,
            is_of_large_snapshot: false,
        }
    }
}

impl Batch {
    const FULL_BYTES: usize = 1 << 20;

    /// Roughly how many bytes of memory it holds, not counting the shared schemas.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.changes.len() * size_of::<Change>() + self.origins.len() * 2 * size_of::<Origin>()
    }

    /// Whether it has reached about 1 MB and should be emitted. Nothing stops it from growing further.
    pub fn is_full(&self) -> bool {
        self.size() >= Self::FULL_BYTES
    }

    /// Adds a change that comes from the last of `origins`, which must not be empty.
    #[inline]
    pub fn push(&mut self, schema: &Arc<Schema>, version: Version, op: Op, before: Option<Span>, after: Option<Span>) {
        let schema = self.schemas.iter().rposition(|known| Arc::ptr_eq(known, schema)).unwrap_or_else(|| {
            self.schemas.push(schema.clone());
            self.schemas.len() - 1
        });
        self.barrier |= op.is_table_level();
        let origin = self.origins.len() - 1;
        self.changes.push(Change { version, schema, origin, before, after, ..Change::blank(op) });
    }

    /// Keeps only the schemas that are `wanted`, and their changes.
    pub fn retain_tables(&mut self, mut wanted: impl FnMut(&Schema) -> bool) {
        let mut places = Vec::new();
        let mut kept = 0;
        self.schemas.retain(|schema| {
            let is_wanted = wanted(schema);
            places.push(is_wanted.then_some(kept));
            kept += usize::from(is_wanted);
            is_wanted
        });
        self.changes.retain_mut(|change| places[change.schema].map(|place| change.schema = place).is_some());
    }

    /// Takes the changes from `at` on out, as a batch of their own.
    pub fn split_off(&mut self, at: usize) -> Batch {
        if at == 0 || at >= self.changes.len() {
            return if at == 0 { std::mem::take(self) } else { Batch::default() };
        }
        let changes = self.changes.split_off(at);
        let has_barrier = |changes: &[Change]| changes.iter().any(|change| change.op.is_table_level());
        self.barrier = has_barrier(&self.changes);
        let spans = changes.iter().flat_map(|change| [change.before, change.after]).flatten();
        let start = spans.map(|span| span.start).min().unwrap_or(self.bytes.len());
        let moved = |span: Span| Span { start: span.start - start, end: span.end - start };
        let first_origin = changes[0].origin;
        let change = |change: &Change| Change {
            before: change.before.map(moved),
            after: change.after.map(moved),
            origin: change.origin - first_origin,
            ..*change
        };
        Batch {
            bytes: self.bytes[start..].to_vec(),
            barrier: has_barrier(&changes),
            changes: changes.iter().map(change).collect(),
            schemas: self.schemas.clone(),
            origins: self.origins[first_origin..].to_vec(),
            ..Batch::default()
        }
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

    /// The image that holds the change's key: `after`, or else `before`. `None` if the change has no row.
    pub fn keyed_row(&self, change: &Change) -> Option<Row<'_>> {
        change.after.or(change.before).map(|span| span.row(&self.bytes))
    }
}
