//! What all stores record about their tables and their writers, and the rules for that.

use super::OWN_PREFIX;
use crate::now_ms;
use crate::settings::{Endpoint, Filter, Settings};
use crate::sink::{Health, TargetCheckpoint};
use rowtide_core::capture::GapPolicy;
use rowtide_core::capture::TargetStatus;
use rowtide_core::guard::Meta;
use rowtide_core::message::schema_from_json;
use rowtide_core::{Error, KeyPart, Result, Schema, TableName, VERSION_COLUMN, Version};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The number of the layout of rowtide's own tables.
pub const FORMAT: u32 = 1;
/// Between two looks for dropped tables: this long, or this many times as long as the last one took.
const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(10);
const ROLL_CALL_REST: u32 = 200;

/// A row of `_rowtide_tables`.
#[derive(Clone, Debug)]
pub struct TableRecord {
    pub id: u32,
    pub format: u32,
    pub source: TableName,
    /// `None` until the table has been created.
    pub definition: Option<String>,
    pub floor: Version,
    pub version_column: String,
    /// Whether the user has made the table.
    pub is_adopted: bool,
    /// Whether the table shows itself to be older than this record. Only MySQL's can.
    pub is_restored: bool,
}

pub fn check_format(format: u32) -> Result<()> {
    let cause = format!("the target has records in format {format}, and this rowtide reads format {FORMAT}");
    if format == FORMAT { Ok(()) } else { Err(Error::setup(cause).fix("upgrade rowtide")) }
}

impl TableRecord {
    /// For a store that has no such row.
    pub fn of(source: TableName, definition: Option<String>, floor: Version) -> Self {
        Self {
            id: 0,
            format: FORMAT,
            source,
            definition,
            floor,
            version_column: VERSION_COLUMN.into(),
            is_adopted: false,
            is_restored: false,
        }
    }

    pub fn schema(&self, json: &str) -> Result<Arc<Schema>> {
        check_format(self.format)?;
        schema_from_json(self.source.clone(), json).map(Arc::new).map_err(|error| damaged(&self.source, error))
    }

    pub fn meta(&self) -> Result<Option<Meta>> {
        self.definition.as_deref().map(|json| Ok(Meta { schema: self.schema(json)?, floor: self.floor })).transpose()
    }

    /// Refuses a second source table for the same target table.
    pub fn claim(self, table: &TableName) -> Result<Self> {
        if self.source == *table { Ok(self) } else { Err(collision(table, &self.source, &table.table)) }
    }
}

pub fn damaged(table: &TableName, error: Error) -> Error {
    error
        .context(format!("the target's record of {table} is damaged"))
        .fix("drop that table there, and rowtide copies it again")
}

pub fn collision(table: &TableName, other: &TableName, place: &str) -> Error {
    crate::shape::same_name(table, other, place)
        .fix(format!("leave one out with --exclude, and if {other} is no longer synced, drop its table in the target"))
}

pub fn not_ours(table: &TableName, place: &str) -> Error {
    Error::setup(format!("the target has a table {place} that rowtide did not create, so it is left alone"))
        .fix("drop or rename it there, fill another with --rename-table, or let rowtide take it over with --adopt")
        .fix(format!("leave it out with --exclude {}", table.table))
}

pub fn reserved(table: &TableName, name: &str) -> Error {
    Error::setup(format!("{table} cannot be synced: the target keeps the name {name} for itself"))
        .fix(format!("give it another with --rename-table, or leave it out with --exclude {}", table.table))
}

pub fn check_name(table: &TableName, prefixes: &[&str]) -> Result<()> {
    let prefix = prefixes.iter().find(|prefix| table.table.to_lowercase().starts_with(**prefix));
    prefix.map_or(Ok(()), |prefix| Err(reserved(table, &format!("{prefix}*"))))
}

pub fn check_version_column(schema: &Schema, name: &str) -> Result<()> {
    let cause = format!("{} has a column named {name}, which rowtide needs itself in the target", schema.name);
    schema.position(name).map_or(Ok(()), |_| Err(Error::setup(cause).fix("give it another name with --rename-column")))
}

/// Only a schema from the catalog tells, not one from a message.
pub fn may_be_null(schema: &Schema, column: &rowtide_core::Column) -> bool {
    schema.traits.collation.is_some() && !column.traits.required
}

/// What an adopted table's rows must not exceed, or they would outlast the first copy.
pub fn highest_foreign_version(schema: &Schema) -> Version {
    Some(schema.generation)
        .filter(|first| *first > Version::ZERO)
        .unwrap_or(Version::start_of((now_ms() / 1000) as u32 + 60))
}

/// The same for the same table and columns, so that an index is never made twice.
pub fn index_name(schema: &Schema, parts: &[KeyPart]) -> String {
    let columns: Vec<_> = parts.iter().map(|part| (schema.columns[part.column].id, part.prefix)).collect();
    format!(
        "{OWN_PREFIX}_{}",
        hex::encode(&Sha256::digest(format!("{}{}{columns:?}", schema.name, schema.generation))[..8])
    )
}

/// A row of `_rowtide_progress`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WriterProgress {
    pub state_id: String,
    pub checkpoint: u64,
    pub version: Version,
    pub reach: SourceTime,
}

/// How far a writer has come in the source's time.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceTime {
    /// Empty unless the writer reads MySQL itself.
    pub source: String,
    /// With a source, all that was committed by then is written. Without, it is only the time of the last change.
    pub time_ms: Option<u64>,
    /// By the writer's own clock.
    pub noted_ms: u64,
}

pub trait MetadataStore: Send {
    /// Each registered table, and whether the table itself is still there.
    fn records(&mut self) -> Result<Vec<(TableRecord, bool)>>;
    /// Removes the registration and the tombstones, and the mark of every state but `spared`.
    fn forget(&mut self, table: &TableRecord, spared: &str) -> Result<()>;
    fn writers(&mut self) -> Result<Vec<WriterProgress>>;
    /// Stores the mark durably, unless a successor has stored a later one. False if the state's last one, whose checkpoint was `at_least`, is gone.
    fn raise_progress(&mut self, mark: &WriterProgress, at_least: u64) -> Result<bool>;
    /// Has readers see all that was written.
    fn close(&mut self) -> Result<()>;
}

pub struct StoreHealth<B> {
    books: B,
    /// The last that was recorded.
    mark: WriterProgress,
    /// A capture finds out by itself which table is lost. Other sources must take the whole target for lost.
    for_capture: bool,
    /// A queue's consumer can mend nothing, so a lost table must stay on record until the user has dealt with it.
    may_forget: bool,
    /// When to look for dropped tables next, if this sync runs on and could bring them back.
    roll_call: Option<Instant>,
    /// Which tables are this sync's, unless they go by other names in the target.
    filter: Option<Filter>,
}

impl<B: MetadataStore + 'static> StoreHealth<B> {
    pub fn boxed(books: B, settings: &Settings) -> Box<dyn Health> {
        let for_capture = matches!(settings.from, Endpoint::MySql(_) | Endpoint::Canal(_));
        let may_forget = settings.gaps == GapPolicy::Accept || !matches!(settings.from, Endpoint::Queue(_));
        let source = if matches!(settings.from, Endpoint::MySql(_)) { settings.from.identity() } else { String::new() };
        let mark =
            WriterProgress { reach: SourceTime { source, ..SourceTime::default() }, ..WriterProgress::default() };
        let mends = !settings.once && matches!(settings.from, Endpoint::MySql(_) | Endpoint::Lines(_));
        let roll_call = mends.then(|| Instant::now() + ROLL_CALL_INTERVAL);
        let filter = settings.shape.is_empty().then(|| settings.filter.clone());
        Box::new(Self { books, mark, for_capture, may_forget, roll_call, filter })
    }
}

impl<B: MetadataStore> StoreHealth<B> {
    fn may_be_ours(&self, table: &TableRecord) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.admits(&table.source))
    }

    fn store(&mut self, mark: WriterProgress) -> Result<()> {
        if !self.books.raise_progress(&mark, self.mark.checkpoint)? {
            return Err(Error::lost("the target was deleted or restored"));
        }
        self.mark = mark;
        Ok(())
    }
}

impl<B: MetadataStore> Health for StoreHealth<B> {
    fn probe_status(&mut self, state_id: &str, receipt: &TargetCheckpoint) -> Result<TargetStatus> {
        let mut probe_status = TargetStatus { lists_all: true, ..TargetStatus::default() };
        for (table, exists) in self.books.records()? {
            // Copying it again unasked could race with a restore that is still filling it.
            if table.is_restored && self.may_be_ours(&table) {
                let cause = format!("the target's table {} was restored from before its last copy", table.source.table);
                return Err(Error::stop(cause).fix("once the restore has ended, drop that table there, and run again"));
            }
            if table.definition.is_some() && !exists {
                let loss = format!("the target has lost its table {}", table.source.table);
                if !self.may_forget {
                    return Err(crate::queues::missed(loss));
                }
                log::warn!("{loss}");
                self.books.forget(&table, if self.for_capture { state_id } else { "" })?;
            } else if let Some(Meta { schema, floor }) = table.meta()? {
                probe_status.highest = probe_status.highest.max(schema.generation).max(floor);
                probe_status.generations.insert(table.source, schema.generation);
            }
        }
        let writers = self.books.writers()?;
        probe_status.highest = writers.iter().map(|mark| mark.version).fold(probe_status.highest, Version::max);
        let checkpoint = writers.iter().find(|mark| mark.state_id == state_id).map_or(0, |mark| mark.checkpoint);
        probe_status.intact = checkpoint >= receipt.count;
        self.mark.checkpoint = if probe_status.intact { checkpoint } else { 0 };
        Ok(probe_status)
    }

    fn record(&mut self, state_id: &str, version: Version, source_time_ms: Option<u64>) -> Result<TargetCheckpoint> {
        let checkpoint = self.mark.checkpoint + 1;
        let reach = SourceTime { time_ms: source_time_ms, noted_ms: now_ms(), ..self.mark.reach.clone() };
        self.store(WriterProgress { state_id: state_id.to_owned(), checkpoint, version, reach })?;
        Ok(TargetCheckpoint { count: checkpoint, ..TargetCheckpoint::default() })
    }

    fn check(&mut self, source_time_ms: Option<u64>) -> Result<()> {
        let mut mark = self.mark.clone();
        // An idle reader of messages must not pass for one that lags, so its mark stays as it is.
        if !mark.reach.source.is_empty() {
            (mark.reach.time_ms, mark.reach.noted_ms) = (source_time_ms, now_ms());
        }
        if mark.state_id.is_empty() { Ok(()) } else { self.store(mark) }
    }

    fn lost_tables(&mut self) -> Result<Vec<TableName>> {
        let started = Instant::now();
        if self.roll_call.is_none_or(|due| started < due) {
            return Ok(Vec::new());
        }
        let tables = self.books.records()?;
        self.roll_call = Some(Instant::now() + ROLL_CALL_INTERVAL.max(started.elapsed() * ROLL_CALL_REST));
        let lost =
            tables.into_iter().filter(|(table, exists)| table.definition.is_some() && (!exists || table.is_restored));
        Ok(lost.map(|(table, _)| table).filter(|table| self.may_be_ours(table)).map(|table| table.source).collect())
    }

    fn close(&mut self, source_time_ms: Option<u64>) -> Result<()> {
        self.check(source_time_ms).and_then(|()| self.books.close())
    }
}
