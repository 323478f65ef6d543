//! The guard's store, over one that has no transactions and keeps each row under its columns' names.
//!
//! What is known of a table is one record, its *sheet*, which moves by compare-and-swap. A new schema goes on
//! the sheet first, and older rows are written again afterwards. Whoever writes rows reads the sheet again when
//! done, and starts over if it has moved. So each row is either seen by the rewriting, or mended by its writer.

use super::books::{FORMAT, MetadataStore, StoreHealth, TableRecord, WriterProgress, check_format, damaged};
use crate::settings::Settings;
use crate::sink::{Sink, Writer};
use rowtide_core::guard::{Entry, Folded, Guard, Meta, Migration, Store, Written};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Error, Fault, KeyPart, Result, Schema, TableName, Version};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Table,
    Writer,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Table { "table" } else { "mark" }
    }
}

pub(super) struct Record {
    pub text: String,
    /// What tells this saving from others, if the text does not.
    pub stamp: String,
}

/// A schema that rows may have, and how the store keeps them under it.
#[derive(Clone)]
pub(super) struct Layout<P> {
    pub schema: Arc<Schema>,
    pub physical: P,
}

#[derive(Clone)]
pub(super) struct TableMetadata<P> {
    pub floor: Version,
    pub current: Layout<P>,
    /// The oldest first.
    pub earlier: Vec<Layout<P>>,
}

impl<P> TableMetadata<P> {
    pub fn name(&self) -> &TableName {
        &self.current.schema.name
    }

    pub fn layouts(&self) -> impl DoubleEndedIterator<Item = &Layout<P>> {
        self.earlier.iter().chain([&self.current])
    }

    /// The layouts whose rows must be written again. Those of an older generation are left to its copy.
    pub fn outdated(&self) -> impl Iterator<Item = &Layout<P>> {
        let now = &self.current.schema;
        let is_outdated = move |old: &&Layout<P>| {
            old.schema.generation == now.generation && Migration::between(&old.schema, now).changes_rows()
        };
        self.earlier.iter().filter(is_outdated)
    }

    fn meta(&self) -> Meta {
        Meta { schema: self.current.schema.clone(), floor: self.floor }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredMetadata<P> {
    source: TableName,
    floor: Version,
    /// Each schema as in a message. The last is the current one.
    layouts: Vec<(String, P)>,
}

#[derive(Serialize, Deserialize)]
struct Numbered<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

fn to_text(content: impl Serialize) -> String {
    serde_json::json!(Numbered { format: FORMAT, content }).to_string()
}

fn from_text<T: DeserializeOwned>(text: &str) -> Result<T> {
    let damaged = |error: serde_json::Error| {
        Error::stop(format!("rowtide's own records in the target are damaged: {error}"))
            .fix("delete them with the synced tables, and have those copied again")
    };
    check_format(serde_json::from_str::<Numbered<()>>(text).map_err(damaged)?.format)?;
    serde_json::from_str(text).map_err(damaged)
}

/// Every call is idempotent. One that finds its table missing fails with `Fault::Lost`.
pub(super) trait CasStore: Send + 'static {
    type PhysicalLayout: Clone + Send + Sync + Serialize + DeserializeOwned;

    fn load(&mut self, kind: Kind, id: &str) -> Result<Option<Record>>;
    /// Replaces the record, or with no text, removes it. False if it is no longer `old`.
    fn swap(&mut self, kind: Kind, id: &str, old: Option<&Record>, text: Option<&str>) -> Result<bool>;
    fn list(&mut self, kind: Kind) -> Result<Vec<String>>;

    fn place_of(&self, table: &TableName) -> String;
    /// Whether each sheet's table is there.
    fn which_exist(&mut self, sheets: &[TableMetadata<Self::PhysicalLayout>]) -> Result<Vec<bool>>;
    /// Makes room for rows of this schema. It may never get onto the sheet.
    fn prepare(
        &mut self,
        held: Option<&TableMetadata<Self::PhysicalLayout>>,
        schema: &Schema,
    ) -> Result<Self::PhysicalLayout>;
    /// Applies each entry unless its key has a higher version, and counts those that it knows to have lost.
    fn put(&mut self, metadata: &TableMetadata<Self::PhysicalLayout>, entries: &[Entry<'_>]) -> Result<u64>;
    /// Brings the rows above the floor to the current layout, each under its own version.
    fn rewrite(&mut self, metadata: &TableMetadata<Self::PhysicalLayout>) -> Result<()>;
    fn remove_below_floor(&mut self, metadata: &TableMetadata<Self::PhysicalLayout>) -> Result<()>;
    /// Has readers see all that was written to these tables.
    fn show(&mut self, sheets: &[TableMetadata<Self::PhysicalLayout>]) -> Result<()>;
}

type Shared<S> = Arc<TableMetadata<<S as CasStore>::PhysicalLayout>>;

pub(super) struct CasAdapter<S: CasStore> {
    pub store: S,
    /// As last read, with the text that it was read from.
    known: HashMap<TableName, (String, Shared<S>)>,
}

pub(super) fn sink<S: CasStore>(settings: &Settings, store: impl Fn() -> S) -> Sink {
    let writer = |_| Box::new(Guard::new(CasAdapter::new(store()), settings.feed())) as Box<dyn Writer>;
    Sink {
        writers: (0..settings.writers).map(writer).collect(),
        health: StoreHealth::boxed(CasAdapter::new(store()), settings),
    }
}

fn parse<P: DeserializeOwned>(text: &str) -> Result<TableMetadata<P>> {
    let StoredMetadata { source, floor, layouts } = from_text::<StoredMetadata<P>>(text)?;
    let record = TableRecord::of(source.clone(), None, floor);
    let layout = |(json, physical): (String, P)| Ok(Layout { schema: record.schema(&json)?, physical });
    let mut earlier = layouts.into_iter().map(layout).collect::<Result<Vec<_>>>()?;
    let current = earlier.pop().ok_or_else(|| damaged(&source, Error::stop("it has no schema")))?;
    Ok(TableMetadata { floor, current, earlier })
}

fn print<P: Serialize>(metadata: &TableMetadata<P>) -> String {
    let layouts = metadata.layouts().map(|layout| (schema_to_json(&layout.schema, false), &layout.physical)).collect();
    to_text(StoredMetadata { source: metadata.name().clone(), floor: metadata.floor, layouts })
}

impl<S: CasStore> CasAdapter<S> {
    pub fn new(store: S) -> Self {
        Self { store, known: HashMap::new() }
    }

    fn read(&mut self, table: &TableName) -> Result<Option<(Record, Shared<S>)>> {
        let Some(record) = self.store.load(Kind::Table, &self.store.place_of(table))? else { return Ok(None) };
        if self.known.get(table).is_none_or(|(text, _)| *text != record.text) {
            let metadata: TableMetadata<S::PhysicalLayout> = parse(&record.text)?;
            TableRecord::of(metadata.name().clone(), None, metadata.floor).claim(table)?;
            self.known.insert(table.clone(), (record.text.clone(), Arc::new(metadata)));
        }
        Ok(Some((record, self.known[table].1.clone())))
    }

    pub fn metadata(&mut self, table: &TableName) -> Result<Shared<S>> {
        self.read(table)?
            .map(|(_, metadata)| metadata)
            .ok_or_else(|| Error::lost(format!("the target has lost {table}")))
    }

    pub fn all(&mut self) -> Result<Vec<TableMetadata<S::PhysicalLayout>>> {
        self.store.list(Kind::Table)?.iter().map(|text| parse(text)).collect()
    }

    /// Does the work again until the sheet has stood still throughout.
    fn settle(
        &mut self,
        table: &TableName,
        work: impl Fn(&mut S, &TableMetadata<S::PhysicalLayout>) -> Result<()>,
    ) -> Result<()> {
        let mut metadata = self.metadata(table)?;
        loop {
            let (outcome, now) = (work(&mut self.store, &metadata), self.metadata(table)?);
            if Arc::ptr_eq(&now, &metadata) {
                return outcome;
            }
            metadata = now;
        }
    }

    fn raised(
        &mut self,
        held: Option<&TableMetadata<S::PhysicalLayout>>,
        to: Meta,
    ) -> Result<TableMetadata<S::PhysicalLayout>> {
        let Meta { schema, mut floor } = to;
        if let Some(held) = held.filter(|held| held.current.schema.age() == schema.age()) {
            return Ok(TableMetadata { floor, ..held.clone() });
        }
        // All rows with the other key are older than the generation that has this one.
        if held.is_some_and(|held| Migration::between(&held.current.schema, &schema).empties) {
            floor = floor.max(schema.generation);
        }
        let mut earlier: Vec<_> = held.iter().flat_map(|held| held.layouts()).cloned().collect();
        let swept = earlier.iter().map(|old| old.schema.generation).filter(|generation| *generation <= floor).max();
        earlier.retain(|old| Some(old.schema.generation) >= swept);
        Ok(TableMetadata { floor, current: Layout { physical: self.store.prepare(held, &schema)?, schema }, earlier })
    }
}

impl<S: CasStore> Store for CasAdapter<S> {
    const IS_FENCED: bool = false;

    fn meta(&mut self, table: &TableName) -> Result<Option<Meta>> {
        Ok(self.read(table)?.map(|(_, metadata)| metadata.meta()))
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        let (table, place) = (&to.schema.name, self.store.place_of(&to.schema.name));
        loop {
            let (record, held) = self.read(table)?.unzip();
            let raised = held.as_ref().map_or(to.clone(), |held| held.meta().raised_to(to));
            if held
                .as_ref()
                .is_some_and(|held| (held.current.schema.age(), held.floor) == (raised.schema.age(), raised.floor))
            {
                return Ok(raised);
            }
            let text = match self.raised(held.as_deref(), raised) {
                // Another process has got further, and cleared away what was made here.
                Err(error)
                    if error.fault == Fault::Lost
                        && self.read(table)?.map(|(now, _)| now.text)
                            != record.as_ref().map(|then| then.text.clone()) =>
                {
                    continue;
                }
                raised => print(&raised?),
            };
            if self.store.swap(Kind::Table, &place, record.as_ref(), Some(&text))? && held.is_none() {
                self.settle(table, S::rewrite)?;
            }
        }
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        let mut stale = 0;
        for Folded { meta, entries, .. } in tables {
            let (table, is_current) =
                (&meta.schema.name, |metadata: &Shared<S>| metadata.current.schema.age() == meta.schema.age());
            let Some((_, metadata)) = self.known.get(table).filter(|(_, metadata)| is_current(metadata)) else {
                return Ok(Written::Outdated);
            };
            stale += match self.store.put(metadata, entries) {
                Err(error) if error.fault == Fault::Lost && !is_current(&self.metadata(table)?) => {
                    return Ok(Written::Outdated);
                }
                outcome => outcome?,
            };
        }
        Ok(Written::Done { stale })
    }

    fn remove_below(&mut self, table: &TableName, _: Version) -> Result<()> {
        self.settle(table, S::remove_below_floor)
    }

    fn complete(&mut self, meta: &Meta, _: &[Vec<KeyPart>]) -> Result<()> {
        self.settle(&meta.schema.name, |store, metadata| {
            store.rewrite(metadata)?;
            if metadata.floor > Version::ZERO { store.remove_below_floor(metadata) } else { Ok(()) }
        })
    }
}

impl<S: CasStore> MetadataStore for CasAdapter<S> {
    fn records(&mut self) -> Result<Vec<(TableRecord, bool)>> {
        let sheets = self.all()?;
        let mut found = Vec::new();
        for (metadata, exists) in sheets.iter().zip(self.store.which_exist(&sheets)?) {
            // Another process may have moved the rows since the list was made.
            let exists =
                exists || self.metadata(metadata.name())?.current.schema.age() != metadata.current.schema.age();
            let definition = schema_to_json(&metadata.current.schema, false);
            found.push((TableRecord::of(metadata.name().clone(), Some(definition), metadata.floor), exists));
        }
        Ok(found)
    }

    fn forget(&mut self, table: &TableRecord, spared: &str) -> Result<()> {
        let Some((record, metadata)) = self.read(&table.source)? else { return Ok(()) };
        if self.store.which_exist(std::slice::from_ref(&metadata))? == [true] {
            return Ok(());
        }
        for WriterProgress { state_id, .. } in self.writers()?.iter().filter(|mark| mark.state_id != spared) {
            while let Some(mark) = self.store.load(Kind::Writer, state_id)? {
                self.store.swap(Kind::Writer, state_id, Some(&mark), None)?;
            }
        }
        self.store.swap(Kind::Table, &self.store.place_of(&table.source), Some(&record), None).map(drop)
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        self.store.list(Kind::Writer)?.iter().map(|text| from_text(text)).collect()
    }

    fn raise_progress(&mut self, mark: &WriterProgress, at_least: u64) -> Result<bool> {
        loop {
            let record = self.store.load(Kind::Writer, &mark.state_id)?;
            let held: WriterProgress =
                record.as_ref().map_or(Ok(WriterProgress::default()), |record| from_text(&record.text))?;
            if held.checkpoint < at_least || held.checkpoint > mark.checkpoint {
                return Ok(held.checkpoint >= at_least);
            }
            let text = to_text(WriterProgress { version: mark.version.max(held.version), ..mark.clone() });
            if self.store.swap(Kind::Writer, &mark.state_id, record.as_ref(), Some(&text))? {
                return Ok(true);
            }
        }
    }

    fn close(&mut self) -> Result<()> {
        let sheets = self.all()?;
        self.store.show(&sheets)
    }
}

/// Sizes the pages of a scan, so that large rows come a few at a time.
pub(super) struct PageSize(pub usize);

impl PageSize {
    const MOST_ROWS: usize = 1000;
    const BYTES: usize = 4 << 20;

    pub fn new() -> Self {
        Self(4)
    }

    pub fn adapt(&mut self, rows: usize, bytes: usize) {
        self.0 = (Self::BYTES * rows / bytes.max(1)).clamp(1, Self::MOST_ROWS.min(self.0 * 4));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writers_record_keeps_its_stored_text() {
        let stored = r#"{"checkpoint":3,"format":1,"reach":{"noted_ms":9,"source":"s","time_ms":8},"state_id":"1f","version":7}"#;
        assert_eq!(to_text(from_text::<WriterProgress>(stored).unwrap()), stored);
    }

    #[test]
    fn a_tables_record_keeps_its_stored_text() {
        let kind = rowtide_core::ColumnType::parse("int").unwrap();
        let column = rowtide_core::Column { id: 1, name: "id".into(), kind, fill: None, traits: Default::default() };
        let schema = Schema {
            name: TableName::new("shop", "a"),
            generation: Version(5),
            revision: 1,
            columns: vec![column],
            key: vec![KeyPart { column: 0, prefix: None }],
            ..Schema::default()
        };
        let current = Layout { schema: Arc::new(schema), physical: 7 };
        let stored = r#"{"floor":6,"format":1,"layouts":[["{\"generation\":\"5\",\"revision\":1,\"key\":[\"id\"],\"columns\":[[1,\"id\",\"int\"]]}",7]],"source":{"database":"shop","table":"a"}}"#;
        assert_eq!(print(&TableMetadata { floor: Version(6), current, earlier: Vec::new() }), stored);
        assert_eq!(print(&parse::<u8>(stored).unwrap()), stored);
    }
}
