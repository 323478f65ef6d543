//! Writes rows in one transaction of three round trips.
//!
//! Looking for a tombstone and then writing would let a delete slip in between. So every key, deleted
//! ones too, is first upserted, which locks it. Only then are tombstones written and read, and the rows
//! that they cover removed.

use super::{Target, types};
use rowtide_core::guard::{Entry, Folded, Written};
use rowtide_core::{Cell, Column, ColumnType, Error, Result, Row, Schema, VERSION_COLUMN, Version};
use rowtide_mysql::{Connection, Record, sql};
use std::collections::HashMap;

/// SQL is sent once it passes this size.
const PACKET_BYTES: usize = 2 << 20;
/// With more keys in one condition, the server may give up on the index.
const KEYS_PER_STATEMENT: usize = 1000;
/// Only a lax session may store an ENUM's invalid value, which the source has.
const LAX: &str = "SET sql_mode = REPLACE(@@sql_mode, 'STRICT_ALL_TABLES', '');";
const STRICT: &str = "SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES');";

pub(super) fn write(
    connection: &mut Connection,
    target: &Target,
    ids: &[u32],
    tables: &[Folded<'_>],
) -> Result<Written> {
    if !fence(connection, ids, tables)? {
        return connection.execute("ROLLBACK").map(|()| Written::Outdated);
    }
    let mut script = Script { connection, max_packet: target.max_packet, sql: Vec::new(), results: Vec::new() };
    let tables: Vec<_> = ids.iter().zip(tables).map(|(id, table)| Table::new(*id, table, target)).collect();
    for table in &tables {
        table.upsert(&mut script)?;
    }
    for table in &tables {
        table.bury(&mut script)?;
        table.find_tombstones(&mut script)?;
    }
    script.send()?;
    let tombstone =
        |record: &Record| Some(((record.number(0)?, record.bytes(1)?.to_vec()), Version(record.number(2)?)));
    let tombstones: HashMap<(u32, Vec<u8>), Version> = script.results.iter().filter_map(tombstone).collect();
    for table in &tables {
        let is_covered = |entry: &Entry<'_>| {
            !tombstones.is_empty() && tombstones.get(&(table.id, entry.tombstone_key())) > Some(&entry.version)
        };
        table.remove(&mut script, |entry| entry.row.is_none() || is_covered(entry))?;
    }
    script.sql.extend(b"COMMIT");
    script.send().map(|()| Written::Done)
}

/// Share-locks each table's registration, so that no floor or schema moves before we commit.
fn fence(connection: &mut Connection, ids: &[u32], tables: &[Folded<'_>]) -> Result<bool> {
    let held = connection.query(format!(
        "START TRANSACTION; SELECT CONCAT_WS(' ', id, generation, revision, floor, pending IS NULL) FROM _rowtide_tables \
         WHERE id IN ({}) LOCK IN SHARE MODE",
        sql::list(ids.iter().map(u32::to_string))
    ))?;
    let held: std::collections::HashSet<_> = held.iter().map(|record| record.text(0)).collect();
    Ok(ids.iter().zip(tables).all(|(id, Folded { meta, .. })| {
        held.contains(&format!("{id} {} {} {} 1", meta.schema.generation, meta.schema.revision, meta.floor))
    }))
}

/// Statements that travel together.
struct Script<'a> {
    connection: &'a mut Connection,
    max_packet: usize,
    sql: Vec<u8>,
    results: Vec<Record>,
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
        }
        Ok(())
    }
}

struct Table<'a> {
    id: u32,
    name: String,
    schema: &'a Schema,
    held: Vec<Column>,
    entries: &'a [Entry<'a>],
}

impl<'a> Table<'a> {
    fn new(id: u32, Folded { meta, entries, .. }: &'a Folded<'a>, target: &Target) -> Self {
        let schema = &*meta.schema;
        Self { id, name: sql::name(&schema.name.table), schema, held: types::columns(schema, &target.dialect), entries }
    }

    fn upsert(&self, script: &mut Script<'_>) -> Result<()> {
        let names: Vec<_> =
            self.held.iter().map(|column| sql::name(&column.name)).chain([VERSION_COLUMN.to_owned()]).collect();
        // The key is assigned too, or 'a' would stay where the source has 'A'. The version must come last.
        let newer =
            |name: &String| format!("{name}=IF(VALUES({VERSION_COLUMN})>{VERSION_COLUMN},VALUES({name}),{name})");
        let head = format!("INSERT INTO {} ({}) VALUES ", self.name, names.join(","));
        let tail = format!(" ON DUPLICATE KEY UPDATE {}", sql::list(names.iter().map(newer)));
        let lax = self.has_invalid_label();
        script.sql.extend(if lax { LAX } else { "" }.bytes());
        let mut open = false;
        for entry in self.entries {
            // A large row goes alone, so that only its own size can be too much for the server.
            let is_large = entry.row.as_ref().is_some_and(|row| row.len() > PACKET_BYTES.min(script.max_packet / 16));
            if is_large || script.is_full() {
                script.sql.extend(if std::mem::take(&mut open) { tail.as_str() } else { "" }.bytes());
                script.send()?;
            }
            script.sql.extend(if std::mem::replace(&mut open, true) { "," } else { &head }.bytes());
            self.write_row(&mut script.sql, entry);
            if script.sql.len() + tail.len() + STRICT.len() >= script.max_packet {
                return Err(self.too_large(entry, script));
            }
        }
        script.sql.extend(tail.bytes());
        script.end_statement()?;
        script.sql.extend(if lax { STRICT } else { "" }.bytes());
        Ok(())
    }

    fn write_row(&self, out: &mut Vec<u8>, entry: &Entry<'_>) {
        let key_only = |place: usize| {
            self.schema
                .key
                .iter()
                .position(|part| part.column == place)
                .map_or(Cell::Null, |part| entry.key.cells().cell(part))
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
        let (name, size, limit) = (&self.schema.name, script.sql.len(), script.max_packet);
        Error::stop(format!(
            "the row {:?} of {name} takes {size} bytes, and the target's max_allowed_packet is {limit}",
            entry.key
        ))
        .fix("SET GLOBAL max_allowed_packet = 1073741824; on the target, and run again")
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

    fn bury(&self, script: &mut Script<'_>) -> Result<()> {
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

    fn find_tombstones(&self, script: &mut Script<'_>) -> Result<()> {
        self.in_groups(
            script,
            |entry| entry.row.is_some(),
            |out, group| {
                let oldest = group.iter().map(|entry| entry.version).min().unwrap_or_default();
                let select = "SELECT table_id, row_key, version FROM _rowtide_tombstones";
                out.extend(
                    format!("{select} WHERE table_id = {} AND version > {oldest} AND row_key IN (", self.id).bytes(),
                );
                sql::write_list(out, group, |out, entry| {
                    out.extend(format!("x'{}'", hex::encode(entry.tombstone_key())).bytes())
                });
                out.push(b')');
            },
        )
    }

    /// No two changes share a version, so a row that has one of these is the very one that we just wrote.
    fn remove(&self, script: &mut Script<'_>, pick: impl Fn(&Entry<'_>) -> bool) -> Result<()> {
        let key_columns: Vec<_> = self.schema.key.iter().map(|part| &self.held[part.column]).collect();
        self.in_groups(script, pick, |out, group| {
            out.extend(format!("DELETE FROM {} WHERE ", self.name).bytes());
            sql::write_key_match(out, &key_columns, group.iter().map(|entry| &entry.key), |out, place, cell| {
                types::write_cell(out, cell, &self.schema.columns[self.schema.key[place].column], key_columns[place]);
            });
            out.extend(
                format!(
                    " AND {VERSION_COLUMN} IN ({})",
                    sql::list(group.iter().map(|entry| entry.version.to_string()))
                )
                .bytes(),
            );
        })
    }
}
