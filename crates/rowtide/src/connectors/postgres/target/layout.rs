//! A table's columns as the target has them, and the arrays in which many rows travel as one statement's parameters.

use super::{names, values};
use crate::store::metadata::TableRecord;
use rowtide_core::{Cell, Encoding, Error, PgType, Result, Schema, Version};
use rowtide_postgres::{Connection, sql};
use std::collections::HashMap;
use std::sync::Arc;

const BYTEA: u32 = 17;
const BIGINT: u32 = 20;
const TEXT: u32 = 25;

/// An array in the protocol's binary form.
pub(super) struct Array(Vec<u8>);

impl Array {
    const COUNT: std::ops::Range<usize> = 12..16;

    fn of(element: u32) -> Self {
        Self([1, 1, element, 0, 1].into_iter().flat_map(u32::to_be_bytes).collect())
    }

    pub fn of_bytes() -> Self {
        Self::of(BYTEA)
    }

    pub fn of_numbers(numbers: impl Iterator<Item = u64>) -> Self {
        let mut array = Self::of(BIGINT);
        numbers.for_each(|number| array.push(Some(&number.to_be_bytes())));
        array
    }

    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) {
        let count = self.0[Self::COUNT].try_into().map_or(0, u32::from_be_bytes) + 1;
        self.0[Self::COUNT].copy_from_slice(&count.to_be_bytes());
        self.0.extend(value.map_or(u32::MAX, |value| value.len() as u32).to_be_bytes());
        self.0.extend_from_slice(value.unwrap_or_default());
    }
}

/// Adds a statement whose parameters are these arrays.
pub(super) fn queue(connection: &mut Connection, statement: &str, arrays: &[Array]) {
    connection.queue(statement, &Vec::from_iter(arrays.iter().map(|array| &array.0[..])));
}

/// One column of the target.
pub(super) struct HeldColumn {
    /// Quoted.
    pub name: String,
    /// Its type without a length, since a cast would cut a value short.
    pub cast: String,
}

/// The target's table for one schema. All names are quoted.
pub(super) struct Layout {
    pub schema: Arc<Schema>,
    pub table: String,
    /// One for each column of the schema.
    pub columns: Vec<HeldColumn>,
    pub version: String,
}

impl Layout {
    pub fn read(connection: &mut Connection, record: &TableRecord, schema: &Arc<Schema>) -> Result<Self> {
        let table = record.written_name();
        let held = held_columns(connection, &table)?;
        let column = |name: &str| {
            find(&held, name)
                .map(|(name, kind)| HeldColumn { name: sql::name(name), cast: kind.cast.clone() })
                .ok_or_else(|| {
                    Error::stop(format!("its {} has no column {name}", schema.name.table))
                        .fix("if its schema has just changed, run again")
                        .fix("drop the table in the target, to have it copied again")
                        .of_one_table()
                })
        };
        let columns = schema.columns.iter().map(|ours| column(&ours.name)).collect::<Result<_>>()?;
        Ok(Self { schema: schema.clone(), table, columns, version: column(&record.version_column)?.name })
    }

    /// The places of the key's columns.
    pub fn key(&self) -> Vec<usize> {
        self.schema.key.iter().map(|part| part.column).collect()
    }

    pub fn names(&self, places: &[usize]) -> String {
        sql::list(places.iter().map(|place| &self.columns[*place].name))
    }

    fn is_binary(&self, place: usize) -> bool {
        self.schema.columns[place].kind.encoding() == Encoding::Bytes
    }

    /// The values of `u`, each in its column's type.
    pub fn casts(&self, places: &[usize]) -> String {
        sql::list(places.iter().map(|place| format!("u.c{place}::{}", self.columns[*place].cast)))
    }

    /// The table `u`, from one parameter for each of these columns and a last one of numbers, `u.v`.
    pub fn unnest(&self, places: &[usize]) -> String {
        let kinds = places.iter().map(|place| if self.is_binary(*place) { "bytea" } else { "text" }).chain(["bigint"]);
        let parameters = sql::list(kinds.zip(1..).map(|(kind, number)| format!("${number}::{kind}[]")));
        format!("unnest({parameters}) AS u({}, v)", sql::list(places.iter().map(|place| format!("c{place}"))))
    }

    /// The parameters for `unnest`. Each row has a cell for each of the places, and its number.
    pub fn arrays<'a>(
        &self,
        places: &[usize],
        rows: impl Iterator<Item = (impl Iterator<Item = Cell<'a>>, u64)>,
    ) -> Vec<Array> {
        let column = |place: &usize| {
            (
                Array::of(if self.is_binary(*place) { BYTEA } else { TEXT }),
                &self.schema.columns[*place].kind,
                self.schema.is_key(*place),
            )
        };
        let mut columns = Vec::from_iter(places.iter().map(column));
        let numbers = Array::of_numbers(rows.map(|(cells, number)| {
            for ((array, kind, is_key), cell) in columns.iter_mut().zip(cells) {
                array.push(values::encode(cell, kind, *is_key).as_deref());
            }
            number
        }));
        columns.into_iter().map(|(array, ..)| array).chain([numbers]).collect()
    }

    /// The condition that the table's row `t` has the key of `u`.
    pub fn has_key(&self) -> String {
        let key = self.key();
        format!(
            "({}) = ({})",
            sql::list(key.iter().map(|place| format!("t.{}", self.columns[*place].name))),
            self.casts(&key)
        )
    }
}

/// A column's type, with a domain as its base.
pub(super) struct HeldType {
    pub whole: PgType,
    /// As [`HeldColumn::cast`].
    cast: String,
}

/// The name and the type of each column of the table.
pub(super) fn held_columns(connection: &mut Connection, table: &str) -> Result<Vec<(String, HeldType)>> {
    let rows = connection.query(format!(
        "SELECT attname, format_type(base, greatest(atttypmod, typtypmod)), format_type(base, -1) \
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid, coalesce(nullif(typbasetype, 0), atttypid) AS base \
         WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped",
        sql::text(table)
    ))?;
    Ok(rows.iter().map(|row| (row.text(0), HeldType { whole: PgType::new(&row.text(1)), cast: row.text(2) })).collect())
}

/// The column that holds the source's of this name. In a table that the user has made, letter case may differ.
pub(super) fn find<'a, T>(held: &'a [(String, T)], name: &str) -> Option<&'a (String, T)> {
    let name = names::column(name);
    held.iter()
        .find(|held| held.0 == name)
        .or_else(|| held.iter().find(|held| held.0.to_lowercase() == name.to_lowercase()))
}

/// What one writer knows of the target's tables, by the ids of their records.
#[derive(Default)]
pub(super) struct Layouts {
    known: HashMap<u32, (Arc<Layout>, bool)>,
    /// For a table in which a plain COPY has met a key: its generation, and how many writes go without one.
    pub copy_pauses: HashMap<u32, CopyPause>,
}

#[derive(Default)]
pub(super) struct CopyPause {
    pub generation: Version,
    pub failures: u32,
    pub writes_left: u32,
}

impl Layouts {
    /// Call it while the record is known to hold.
    pub fn get(
        &mut self,
        connection: &mut Connection,
        record: &TableRecord,
        schema: &Arc<Schema>,
    ) -> Result<Arc<Layout>> {
        match self.known.get(&record.id) {
            Some((layout, is_draft)) if layout.schema.age() == schema.age() && *is_draft == record.is_draft => {
                Ok(layout.clone())
            }
            _ => {
                let layout = Arc::new(Layout::read(connection, record, schema)?);
                self.known.insert(record.id, (layout.clone(), record.is_draft));
                Ok(layout)
            }
        }
    }

    /// After an error: the user may have altered a table.
    pub fn doubt(&mut self) {
        self.known.clear();
    }
}
