//! Writes rows in one transaction of three round trips.
//!
//! Looking for a tombstone and then writing would let a delete slip in between. So every key, deleted
//! ones too, is first upserted, which locks it. Only then are tombstones written and read, and the rows
//! that they cover removed.

use super::{AFTER_LOCKS, BEFORE_LOCKS, TargetServer, fit, types};
use crate::store::metadata::TableRecord;
use crate::util::text::join;
use rowtide_core::guard::{Entry, Folded, Written};
use rowtide_core::{Cell, Column, ColumnType, Error, KeyPart, Result, Row, Schema, Version};
use rowtide_mysql::{Connection, Outcome, Record, sql};
use std::collections::{HashMap, HashSet};

/// SQL is sent once it passes this size.
const PACKET_BYTES: usize = 2 << 20;
/// The server goes over a statement's values several times, which is faster while they fit the processor's cache.
const STATEMENT_BYTES: usize = 48 << 10;
/// With more keys in one condition, the server may give up on the index.
const KEYS_PER_STATEMENT: usize = 1000;
const SELECT_TOMBSTONES: &str = "SELECT table_id, row_key, version FROM _rowtide_tombstones";
/// Only a lax session may store an ENUM's invalid value, which the source has.
const LAX: &str = "SET sql_mode = REPLACE(@@sql_mode, 'STRICT_ALL_TABLES', '');";
const STRICT: &str = "SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES');";

/// Writes all tables in one transaction, or nothing if the schema or floor of any has moved. With `is_joined`, that
/// transaction is open already, and stays so. `with_tombstones` gathers the ids of the tables that are seen to have any.
pub(super) fn write(
    connection: &mut Connection,
    target: &TargetServer,
    records: &[&TableRecord],
    tables: &[Folded<'_>],
    is_joined: bool,
    with_tombstones: &mut HashSet<u32>,
) -> Result<Written> {
    let ids = Vec::from_iter(records.iter().map(|table| table.id));
    let Some(max_packet) = fence(connection, &ids, tables, is_joined)? else {
        return connection.execute(format!("ROLLBACK; {AFTER_LOCKS}")).map(|()| Written::Outdated);
    };
    let mut script = Script { connection, max_packet, sql: Vec::new(), results: Vec::new(), upserts: 0, changed: 0 };
    let tables: Vec<_> = records.iter().zip(tables).map(|(record, table)| Table::new(record, table, target)).collect();
    for table in &tables {
        table.upsert(&mut script)?;
    }
    for table in &tables {
        table.write_tombstones(&mut script)?;
        // Looking each key up costs a quarter of a snapshot's time, and most tables have no tombstone then.
        match with_tombstones.contains(&table.id) {
            true => table.find_tombstones(&mut script)?,
            false => table.find_any_tombstone(&mut script)?,
        }
    }
    script.send()?;
    let found = HashSet::<u32>::from_iter(script.results.iter().filter_map(|record| record.number(0)));
    for table in tables.iter().filter(|table| found.contains(&table.id) && with_tombstones.insert(table.id)) {
        table.find_tombstones(&mut script)?;
    }
    script.send()?;
    let tombstone =
        |record: &Record| Some(((record.number(0)?, record.bytes(1)?.to_vec()), Version(record.number(2)?)));
    let tombstones: HashMap<(u32, Vec<u8>), Version> = script.results.iter().filter_map(tombstone).collect();
    let entries = tables.iter().map(|table| table.entries.len() as u64).sum::<u64>();
    let mut stale = entries.saturating_sub(script.changed);
    for table in &tables {
        let is_covered = |entry: &Entry<'_>| {
            !tombstones.is_empty() && tombstones.get(&(table.id, entry.tombstone_key())) > Some(&entry.version)
        };
        stale += table.entries.iter().filter(|entry| is_covered(entry)).count() as u64;
        table.remove(&mut script, |entry| entry.row.is_none() || is_covered(entry))?;
    }
    if !is_joined {
        script.sql.extend(format!("COMMIT; {AFTER_LOCKS}").bytes());
    }
    script.send().map(|()| Written::Done { stale })
}

/// Begins the transaction and share-locks each table's record, so that no floor or schema moves before the commit.
/// `None` if one has moved already. Otherwise it gives `max_allowed_packet`, which a new connection may find raised.
fn fence(connection: &mut Connection, ids: &[u32], tables: &[Folded<'_>], is_joined: bool) -> Result<Option<usize>> {
    let begin = if is_joined { "" } else { "START TRANSACTION;" };
    let held = connection.query(format!(
        "{BEFORE_LOCKS}; SELECT @@max_allowed_packet; {begin} \
         SELECT CONCAT_WS(' ', id, generation, revision, floor, pending IS NULL) \
         FROM _rowtide_tables WHERE id IN ({}) LOCK IN SHARE MODE",
        sql::list(ids.iter().map(u32::to_string))
    ))?;
    let max_packet = held.first().and_then(|record| record.number(0)).unwrap_or(usize::MAX);
    let held: HashSet<_> = held.iter().skip(1).map(|record| record.text(0)).collect();
    let all_hold = ids.iter().zip(tables).all(|(id, Folded { meta, .. })| {
        held.contains(&format!("{id} {} {} {} 1", meta.schema.generation, meta.schema.revision, meta.floor))
    });
    Ok(all_hold.then_some(max_packet))
}

/// Statements that are sent together, to save round trips.
struct Script<'a> {
    connection: &'a mut Connection,
    max_packet: usize,
    /// What has not been sent yet.
    sql: Vec<u8>,
    /// The rows that all statements so far have returned.
    results: Vec<Record>,
    /// How many statements at the start of `sql` belong to upserts.
    upserts: usize,
    /// How many rows the upserts so far have changed.
    changed: u64,
}

/// The server counts an updated row twice, and says how many there were unless the statement has just one.
fn changed_rows(Outcome { affected, summary }: &Outcome) -> u64 {
    let updated = summary.split_once("Duplicates: ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    updated.map_or(1.min(*affected), |updated: u64| affected.saturating_sub(updated))
}

impl Script<'_> {
    fn is_full(&self) -> bool {
        self.sql.len() >= PACKET_BYTES.min(self.max_packet / 4)
    }

    fn end_statement(&mut self) -> Result<()> {
        self.sql.push(b';');
        if self.is_full() { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        if !self.sql.is_empty() {
            self.results.extend(self.connection.query(&self.sql)?);
            self.sql.clear();
            let upserts = self.connection.outcomes().iter().take(std::mem::take(&mut self.upserts));
            self.changed += upserts.map(changed_rows).sum::<u64>();
        }
        Ok(())
    }
}

/// One table's entries, with what its statements need.
struct Table<'a> {
    id: u32,
    name: String,
    /// The version column's name. Like `name`, it is quoted.
    version: String,
    is_adopted: bool,
    schema: &'a Schema,
    /// The columns as the target holds them.
    held: Vec<Column>,
    entries: &'a [Entry<'a>],
}

impl<'a> Table<'a> {
    fn new(record: &TableRecord, Folded { meta, entries, .. }: &'a Folded<'a>, target: &TargetServer) -> Self {
        let schema = &*meta.schema;
        Self {
            id: record.id,
            name: super::Place::written(record).to_string(),
            version: sql::name(&record.version_column),
            is_adopted: record.is_adopted,
            schema,
            held: types::columns(schema, &target.dialect),
            entries,
        }
    }

    /// Writes each entry unless its row has a higher version, which also locks its key.
    fn upsert(&self, script: &mut Script<'_>) -> Result<()> {
        let lax = self.has_invalid_label();
        script.sql.extend(if lax { LAX } else { "" }.bytes());
        script.upserts += usize::from(lax);
        // A delete locks its key with a row of NULLs, which the user's own columns may not take as they are.
        let is_apart = |entry: &&Entry<'_>| self.is_adopted && entry.row.is_none();
        self.insert(script, "INSERT", self.entries.iter().filter(|entry| !is_apart(entry)))?;
        self.insert(script, "INSERT IGNORE", self.entries.iter().filter(is_apart))?;
        script.sql.extend(if lax { STRICT } else { "" }.bytes());
        script.upserts += usize::from(lax);
        Ok(())
    }

    fn insert<'e>(
        &self,
        script: &mut Script<'_>,
        verb: &str,
        entries: impl Iterator<Item = &'e Entry<'e>>,
    ) -> Result<()> {
        let version = &self.version;
        let names: Vec<_> = self.held.iter().map(|column| sql::name(&column.name)).chain([version.clone()]).collect();
        // The key is assigned too, or 'a' would stay where the source has 'A'. The version must come last.
        let newer = |name: &String| format!("{name}=IF(VALUES({version})>{version},VALUES({name}),{name})");
        let head = format!("{verb} INTO {} ({}) VALUES ", self.name, names.join(","));
        let assignments = [self.key_check()].into_iter().chain(names.iter().map(newer));
        let tail = format!(" ON DUPLICATE KEY UPDATE {}", sql::list(assignments));
        // Where the rows of the statement that is open begin.
        let mut open = None;
        for entry in entries {
            // A large row goes alone, so that only its own size can be too much for the server.
            let is_large = entry.row.as_ref().is_some_and(|row| row.len() > PACKET_BYTES.min(script.max_packet / 16));
            let sends = is_large || script.is_full();
            if open.take_if(|start| sends || script.sql.len() - *start > STATEMENT_BYTES.max(tail.len() * 8)).is_some()
            {
                script.sql.extend(tail.bytes().chain(*b";"));
            }
            if sends {
                script.send()?;
            }
            script.upserts += usize::from(open.is_none());
            script.sql.extend(if open.is_some() { "," } else { &head }.bytes());
            open.get_or_insert(script.sql.len());
            self.check_key(entry)?;
            self.write_row(&mut script.sql, entry);
            if script.sql.len() + tail.len() + STRICT.len() >= script.max_packet {
                return Err(self.too_large(entry, script));
            }
        }
        script.sql.extend(if open.is_some() { tail.as_str() } else { "" }.bytes());
        if open.is_some() { script.end_statement() } else { Ok(()) }
    }

    /// An assignment that changes nothing, and overflows if the duplicate has another key. Someone has then added a
    /// unique index, and the upsert would overwrite a row that the source still has.
    fn key_check(&self) -> String {
        let is_same = |part: &KeyPart| {
            let name = sql::name(&self.held[part.column].name);
            match part.prefix {
                Some(length) => format!("LEFT({name},{length})=LEFT(VALUES({name}),{length})"),
                None => format!("{name}=VALUES({name})"),
            }
        };
        let version = &self.version;
        let same_key = join(self.schema.key.iter().map(is_same), " AND ");
        format!("{version}=IF({same_key},{version},VALUES({version})+{})", i64::MAX)
    }

    /// Fails for a key that the target holds only as its nearest text, which another key may share.
    fn check_key(&self, entry: &Entry<'_>) -> Result<()> {
        let is_lossy = |(part, cell): (&KeyPart, Cell<'_>)| {
            matches!(cell, Cell::Inexact { .. })
                && types::is_converted(&self.schema.columns[part.column], &self.held[part.column])
        };
        if !self.schema.key.iter().zip(entry.key.cells()).any(is_lossy) {
            return Ok(());
        }
        let cause = format!("the key {:?} has bytes that only its own character set tells from others", entry.key);
        Err(Error::stop(cause)
            .fix("use a target that has that character set, or change the key in the source")
            .of_one_table())
    }

    /// Appends one row of `VALUES`. A delete has only its key and its version.
    fn write_row(&self, out: &mut Vec<u8>, entry: &Entry<'_>) {
        let key_only = |place: usize| {
            self.schema
                .key
                .iter()
                .position(|part| part.column == place)
                .map_or_else(|| filler(&self.held[place]), |part| entry.key.cells().cell(part))
        };
        let mut cells = entry.row.as_deref().map(Row);
        out.push(b'(');
        for (place, (source, held)) in self.schema.columns.iter().zip(&self.held).enumerate() {
            types::write_cell(
                out,
                cells.as_mut().and_then(Iterator::next).unwrap_or_else(|| key_only(place)),
                source,
                held,
            );
            out.push(b',');
        }
        rowtide_mysql::values::write_integer(out, entry.version.0);
        out.push(b')');
    }

    /// Whether an entry may have the empty value that stands for an ENUM's invalid label.
    fn has_invalid_label(&self) -> bool {
        let may_be_invalid = |column: &Column| matches!(&column.kind, ColumnType::Enum { labels, .. } if !labels.contains(&String::new()));
        self.held.iter().enumerate().filter(|(_, column)| may_be_invalid(column)).any(|(place, _)| {
            let is_empty = |cell: Cell<'_>| cell == Cell::Text(b"");
            self.entries.iter().any(|entry| {
                entry.row.as_deref().map_or(entry.key.cells().any(is_empty), |row| is_empty(Row(row).cell(place)))
            })
        })
    }

    fn too_large(&self, entry: &Entry<'_>, script: &Script<'_>) -> Error {
        let name = &self.schema.name;
        let size = script.sql.len();
        let limit = script.max_packet;
        Error::stop(format!(
            "the row {:?} of {name} takes {size} bytes, and the target's max_allowed_packet is {limit}",
            entry.key
        ))
        .fix("SET GLOBAL max_allowed_packet = 1073741824; on the target")
        .of_one_table()
    }

    /// Writes a statement for each few of the entries that `pick` chooses.
    fn in_groups(
        &self,
        script: &mut Script<'_>,
        pick: impl Fn(&Entry<'_>) -> bool,
        write: impl Fn(&mut Vec<u8>, &[&Entry<'_>]),
    ) -> Result<()> {
        let picked: Vec<_> = self.entries.iter().filter(|entry| pick(entry)).collect();
        let longest_key = picked.iter().map(|entry| entry.key.0.len()).max().unwrap_or(0);
        let count = (script.max_packet / 8 / (longest_key + 64 * self.schema.key.len())).clamp(1, KEYS_PER_STATEMENT);
        picked.chunks(count).try_for_each(|group| {
            write(&mut script.sql, group);
            script.end_statement()
        })
    }

    /// Leaves a tombstone for each delete.
    fn write_tombstones(&self, script: &mut Script<'_>) -> Result<()> {
        self.in_groups(
            script,
            |entry| entry.row.is_none(),
            |out, group| {
                out.extend(b"INSERT INTO _rowtide_tombstones VALUES ");
                sql::write_list(out, group, |out, entry| {
                    out.extend(
                        format!("({},x'{}',{})", self.id, hex::encode(entry.tombstone_key()), entry.version).bytes(),
                    );
                });
                out.extend(b" ON DUPLICATE KEY UPDATE version = GREATEST(version, VALUES(version))");
            },
        )
    }

    fn find_any_tombstone(&self, script: &mut Script<'_>) -> Result<()> {
        script.sql.extend(format!("{SELECT_TOMBSTONES} WHERE table_id = {} LIMIT 1", self.id).bytes());
        script.end_statement()
    }

    /// Selects the tombstones that may be newer than the rows just written.
    fn find_tombstones(&self, script: &mut Script<'_>) -> Result<()> {
        self.in_groups(
            script,
            |entry| entry.row.is_some(),
            |out, group| {
                let oldest = group.iter().map(|entry| entry.version).min().unwrap_or_default();
                out.extend(
                    format!("{SELECT_TOMBSTONES} WHERE table_id = {} AND version > {oldest} AND row_key IN (", self.id)
                        .bytes(),
                );
                sql::write_list(out, group, |out, entry| {
                    out.extend(format!("x'{}'", hex::encode(entry.tombstone_key())).bytes())
                });
                out.push(b')');
            },
        )
    }

    /// Deletes the picked entries' rows. No two changes share a version, so a row that has one of theirs is the very
    /// one that we just wrote.
    fn remove(&self, script: &mut Script<'_>, pick: impl Fn(&Entry<'_>) -> bool) -> Result<()> {
        let key_columns: Vec<_> = self.schema.key.iter().map(|part| &self.held[part.column]).collect();
        self.in_groups(script, pick, |out, group| {
            out.extend(format!("DELETE FROM {} WHERE ", self.name).bytes());
            sql::write_key_match(out, &key_columns, group.iter().map(|entry| &entry.key), |out, place, cell| {
                types::write_cell(out, cell, &self.schema.columns[self.schema.key[place].column], key_columns[place]);
            });
            out.extend(
                format!(
                    " AND {} IN ({})",
                    self.version,
                    sql::list(group.iter().map(|entry| entry.version.to_string()))
                )
                .bytes(),
            );
        })
    }
}

/// What a column gets in the row with which a delete locks its key.
fn filler(column: &Column) -> Cell<'static> {
    if fit::is_document_id(column) { Cell::Number(b"1") } else { Cell::Null }
}
