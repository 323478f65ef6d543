//! The guard's store, over any database that has tables and transactions.
//!
//! This layer owns rowtide's records, the steps by which a table is created, adopted or altered, and the sweep.
//! A connector brings its DDL and its way of writing rows, as a [`SqlStore`] and a [`SqlSession`].

mod adoption;
mod receipts;
mod records;
mod schemas;
mod shards;
mod spool;
mod whole;

pub use adoption::{Hazard, Remedy, TargetColumn, TargetTable};

pub use records::all as table_records;

use super::health::StoreHealth;
use super::merge::{Merging, ShardMark};
use super::metadata::{MetadataStore, Presence, TableRecord};
use super::names::check_name;
use crate::api::{GroupReceipts, Sink, TargetContext, TargetOptions, WriterProgress};
use crate::util::text::join;
use rowtide_core::guard::{Folded, Guard, Meta, MetaKey, Store, Transactional, Written};
use rowtide_core::{Error, Fault, Index, Receipts, Result, Schema, TableName, Version};
use std::collections::HashMap;
use std::sync::Arc;

/// A row of a small result, with each value as text. `None` is NULL.
pub type SqlRow = Vec<Option<String>>;

/// An index that a target's table has.
#[derive(Default, PartialEq)]
pub struct HeldIndex {
    /// The names of its columns.
    pub columns: Vec<String>,
    /// As in [`Index`].
    pub is_fulltext: bool,
}

/// What a session is wanted for, which decides the locks that it needs.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// It changes nothing.
    Read,
    /// It removes rows, in statements that are each safe alone.
    Write,
    /// It may alter this table, and no other process may do so meanwhile.
    Alter(&'a TableName),
}

/// One writer's way to a SQL database, in which `_rowtide_tables`, `_rowtide_tombstones` and `_rowtide_progress` exist.
///
/// A call that finds one of those or a synced table missing fails with `Fault::Lost`.
pub trait SqlStore: Send + 'static {
    /// No synced table's name may begin with one of these.
    const RESERVED_PREFIXES: &'static [&'static str];

    /// Runs `work` on a connection. All that it has changed is committed when this returns.
    fn session<T>(&mut self, access: Access<'_>, work: impl FnOnce(&mut dyn SqlSession) -> Result<T>) -> Result<T>;

    /// Applies each entry whose version is above that of its key's row and tombstone, in one transaction.
    ///
    /// That transaction also checks that each table's schema and floor still hold. `records` has one for each table.
    fn write(&mut self, records: &[&TableRecord], tables: &[Folded<'_>]) -> Result<Written>;

    /// As [`Transactional::begin`]. Until the end, `write` and each session that alters nothing are part of it.
    fn begin(&mut self) -> Result<()>;

    /// Commits that transaction, or takes it back.
    fn end(&mut self, commits: bool) -> Result<()>;

    /// As [`MetadataStore::raise_progress`]. It also keeps `_rowtide_status` up to date.
    fn raise_progress(&mut self, progress: &WriterProgress, at_least: u64) -> Result<bool>;

    /// Whether the database that is open is no longer the one that its name leads to.
    fn is_replaced(&self) -> bool {
        false
    }
}

/// A connection, with the SQL that differs between databases.
pub trait SqlSession {
    /// Runs one statement of standard SQL, and gives its rows, if it has any.
    fn query(&mut self, statement: &str) -> Result<Vec<SqlRow>>;

    /// The name of a table or a column, quoted for a statement.
    fn quoted(&self, name: &str) -> String;

    /// Text as a literal. In standard SQL, only the quote is special.
    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// Whether DDL is undone with the rest of a session that fails.
    ///
    /// If not, `_rowtide_tables` has the column `pending`, and `migrate` leaves a trace for `has_migrated`.
    fn has_transactional_ddl(&self) -> bool;

    /// The type for text of any length.
    fn long_text(&self) -> &'static str {
        "LONGTEXT"
    }

    /// What follows the columns of a table of ours, so that its text compares exactly.
    fn table_options(&self) -> &'static str {
        ""
    }

    /// What makes an INSERT replace these columns in a row that has its key.
    fn on_conflict(&self, key: &str, columns: &[&str]) -> String {
        format!(
            "ON CONFLICT ({key}) DO UPDATE SET {}",
            join(columns.iter().map(|name| format!("{name} = excluded.{name}")), ", ")
        )
    }

    /// Bytes as a literal.
    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!("x'{}'", hex::encode(bytes))
    }

    /// The name that the table's record holds as [`TableRecord::name`]. No two records have the same.
    fn stored_name(&self, schema: &Schema) -> String {
        schema.name.table.clone()
    }

    /// The table that a record's rows are written to, as a statement names it.
    fn written_table(&self, record: &TableRecord) -> String {
        self.quoted(&record.written_name())
    }

    /// The condition that finds the table's record, or that of another which has its place.
    fn record_condition(&self, table: &TableName) -> String {
        format!("name = {}", self.literal(&table.table))
    }

    /// Whether the name is taken, by whoever.
    fn has_table(&mut self, stored_name: &str) -> Result<bool>;

    /// Whether the place of this table is taken, by whoever.
    fn is_taken(&mut self, schema: &Schema) -> Result<bool> {
        self.has_table(&self.stored_name(schema))
    }

    /// What has become of each record's table.
    fn presence(&mut self, records: &[TableRecord]) -> Result<Vec<Presence>>;

    /// Creates the table, or alters it from the schema `old`. It touches no record.
    fn migrate(&mut self, record: &TableRecord, old: Option<&Schema>, new: &Schema) -> Result<()>;

    /// Creates the record's [draft](TableRecord::draft) under the schema `new`. False if the user has given the table
    /// what a draft would lose or bypass: columns, triggers or foreign keys.
    fn create_draft(&mut self, record: &TableRecord, old: &Schema, new: &Schema) -> Result<bool>;

    /// Gives the draft this name, in place of the table that has it, in one step.
    fn publish_draft(&mut self, record: &TableRecord, table: &TableName) -> Result<()>;

    /// Whether a `migrate` to this schema took effect before its writer died.
    fn has_migrated(&mut self, record: &TableRecord, schema: &Schema) -> Result<bool>;

    /// The indexes that the table has.
    fn indexes(&mut self, schema: &Schema) -> Result<Vec<HeldIndex>>;

    /// Adds indexes, each under its own name, or else under that from [`index_name`](super::names::index_name).
    fn add_indexes(&mut self, schema: &Schema, indexes: &[&Index]) -> Result<()>;

    /// The user's own table of this name, judged against the schema.
    fn describe(&mut self, schema: &Schema) -> Result<TargetTable>;

    /// How the user can make that change to their table: a statement, if there is one.
    fn advise(&self, schema: &Schema, remedy: Remedy<'_>) -> String;
}

/// As [`sink`](super::sink), but with `--whole-transactions` it takes only the first of the `writers`.
pub fn sink<S: SqlStore>(
    mut writers: impl Iterator<Item = SqlAdapter<S>>,
    metadata: SqlAdapter<S>,
    context: &TargetContext<'_>,
) -> Sink {
    if !context.options.whole_transactions {
        return super::sink(writers, metadata, context);
    }
    let whole = |adapter| Box::new(whole::WholeWriter::new(Guard::new(Merging::new(adapter), context.feed))) as _;
    Sink { writers: Vec::from_iter(writers.next().map(whole)), health: Box::new(StoreHealth::new(metadata, context)) }
}

/// Where there is no database, or none of our tables, there is nothing.
pub fn unless_missing<T: Default>(outcome: Result<T>) -> Result<T> {
    outcome.or_else(|error| if error.fault == Fault::Lost { Ok(T::default()) } else { Err(error) })
}

/// Makes a [`Store`] and a [`MetadataStore`] of a [`SqlStore`].
pub struct SqlAdapter<S> {
    /// The connector's part.
    pub store: S,
    adopts: bool,
    /// For tables that are new to the target.
    version_column: String,
    /// Each table's record as last read, without its schema.
    known: HashMap<MetaKey, TableRecord>,
    has_receipts_table: bool,
    has_shards_table: bool,
}

impl<S: SqlStore> SqlAdapter<S> {
    /// It connects to nothing yet.
    pub fn new(store: S, options: &TargetOptions) -> Self {
        Self {
            store,
            adopts: options.adopt,
            version_column: options.version_column.clone(),
            known: HashMap::new(),
            has_receipts_table: false,
            has_shards_table: false,
        }
    }

    /// Why versions could not be enforced in the user's own table of this name.
    pub fn adoption_problems(&mut self, schema: &Schema) -> Result<Vec<Error>> {
        self.store.session(Access::Read, |session| adoption::problems(session, schema, &self.version_column))
    }

    /// Each table that rowtide has created or adopted, or is creating.
    pub fn own_tables(&mut self) -> Result<Vec<TableName>> {
        Ok(self.own_records()?.into_iter().map(|record| record.source).collect())
    }

    /// The records of those tables.
    pub fn own_records(&mut self) -> Result<Vec<TableRecord>> {
        let mut all = self.store.session(Access::Read, records::all)?;
        all.retain(|record| record.pending.is_some() || record.definition.is_some());
        Ok(all)
    }

    /// The schema under which readers see the table. `None` if they see an older one, or none.
    pub fn shown_schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>> {
        let key = MetaKey::whole(table);
        Ok(self.meta(&key)?.filter(|_| !self.known[&key].is_draft).map(|meta| meta.schema))
    }

    /// The record of a table whose schema has been asked for.
    pub fn record(&self, table: &TableName) -> Option<&TableRecord> {
        self.known.get(&MetaKey::whole(table))
    }

    fn raise_table(&mut self, to: &Meta, is_small: bool) -> Result<Meta> {
        let key = to.key();
        let table = &key.table;
        check_name(table, S::RESERVED_PREFIXES)?;
        let (record, meta) = self.store.session(Access::Alter(table), |session| {
            let mut record = match schemas::recover(session, table)? {
                Some(record) => record,
                None => schemas::register(session, &to.schema, &self.version_column, self.adopts)?,
            };
            record.creates_with_indexes = is_small;
            schemas::raise(session, &mut record, to).map(|meta| (record, meta))
        })?;
        self.remember(key, record);
        Ok(meta)
    }

    fn remember(&mut self, key: MetaKey, record: TableRecord) {
        self.known.insert(key, TableRecord { definition: None, ..record });
    }
}

impl<S: SqlStore> Store for SqlAdapter<S> {
    const IS_FENCED: bool = true;

    fn meta(&mut self, key: &MetaKey) -> Result<Option<Meta>> {
        let table = &key.table;
        let found = self.store.session(Access::Read, |session| records::find(session, table))?;
        // While it is being altered, the guard must go through `raise`, and so wait for the lock.
        let Some(record) = found.filter(|record| record.pending.is_none()) else { return Ok(None) };
        let meta = record.meta();
        self.remember(key.clone(), record);
        meta
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        self.raise_table(to, false)
    }

    fn raise_small(&mut self, to: &Meta) -> Result<Meta> {
        self.raise_table(to, true)
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        let records: Option<Vec<_>> = tables.iter().map(|table| self.known.get(&table.meta.key())).collect();
        records.map_or(Ok(Written::Outdated), |records| self.store.write(&records, tables))
    }

    fn remove_below(&mut self, key: &MetaKey, floor: Version) -> Result<()> {
        let table = &key.table;
        self.store.session(Access::Write, |session| {
            let record = records::find(session, table)?;
            let record = record.ok_or_else(|| Error::lost(format!("the target has lost {table}")))?;
            let name = session.written_table(&record);
            let version = session.quoted(&record.version_column);
            session.query(&format!("DELETE FROM {name} WHERE {version} < {floor}"))?;
            records::remove_tombstones(session, &record, &format!("AND version < {floor}"))
        })
    }

    fn add_indexes(&mut self, meta: &Meta, indexes: &[Index]) -> Result<()> {
        let table = &meta.schema.name;
        if indexes.is_empty() || self.known[&meta.key()].is_adopted {
            return Ok(());
        }
        self.store.session(Access::Alter(table), |session| schemas::add_indexes(session, &meta.schema, indexes))
    }
}

impl<S: SqlStore> Transactional for SqlAdapter<S> {
    fn begin(&mut self) -> Result<()> {
        self.store.begin()
    }

    fn commit(&mut self) -> Result<()> {
        self.store.end(true)
    }

    fn roll_back(&mut self) {
        let _ = self.store.end(false);
    }
}

impl<S: SqlStore> MetadataStore for SqlAdapter<S> {
    fn records(&mut self) -> Result<Vec<(TableRecord, Presence)>> {
        self.store.session(Access::Read, |session| {
            let all = records::all(session)?;
            let presence = session.presence(&all)?;
            Ok(all.into_iter().zip(presence).collect())
        })
    }

    fn shards(&mut self, table: &TableRecord) -> Result<HashMap<String, ShardMark>> {
        self.store.session(Access::Read, |session| shards::marks(session, table.id, ""))
    }

    fn forget(&mut self, table: &TableRecord, spared: &str) -> Result<()> {
        self.store.session(Access::Alter(&table.source), |session| {
            match session.presence(std::slice::from_ref(table))?[..] {
                [Presence::Missing] => records::forget(session, table, spared),
                _ => Ok(()),
            }
        })
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        if self.store.is_replaced() { Ok(Vec::new()) } else { self.store.session(Access::Read, records::writers) }
    }

    fn raise_progress(&mut self, progress: &WriterProgress, at_least: u64) -> Result<bool> {
        Ok(!self.store.is_replaced() && self.store.raise_progress(progress, at_least)?)
    }

    fn merge_receipts(&mut self, new: &GroupReceipts) -> Result<Receipts> {
        let all = self.store.session(Access::Alter(&TableName::new("", receipts::TABLE)), |session| {
            if !self.has_receipts_table {
                receipts::create(session)?;
            }
            receipts::merge(session, new)
        })?;
        self.has_receipts_table = true;
        Ok(all)
    }

    /// A commit is in view at once.
    fn make_visible(&mut self) -> Result<()> {
        Ok(())
    }
}
