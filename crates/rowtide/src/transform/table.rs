//! What becomes of one schema, and of its rows.

use super::embedded::Embedding;
use super::rules::{Action, Transforms};
use crate::util::text::likely_word;
use hmac::{Hmac, Mac};
use rowtide_core::{Cell, Collation, Column, ColumnType, Error, Index, Key, KeyPart, Result, Row, RowWriter, Schema};
use rowtide_core::{MAX_SOURCE_LENGTH, SOURCE_COLUMN};
use sha2::Sha256;
use std::sync::Arc;

/// A mask is an HMAC-SHA-256 in hexadecimal.
const MASK_DIGITS: usize = 64;

/// What happens to the values of one column.
enum Treatment {
    Keep,
    Exclude,
    Mask {
        key: Box<Hmac<Sha256>>,
        /// Whether its text may gain zeros when the column is widened. They are not hashed, so the mask stays.
        has_fraction: bool,
    },
    Embed(Embedding),
}

/// The transforms as they apply to one schema.
pub struct TableTransform {
    /// The schema that the target sees.
    pub schema: Arc<Schema>,
    /// One for each of the source's columns.
    treatments: Vec<Treatment>,
    /// For a shard: the cell that goes in front of each row.
    source_cell: Vec<u8>,
    keeps_cells: bool,
}

impl Treatment {
    /// The treatment of the column at `place`. Fails if a rule would hide part of the key.
    fn choose(transforms: &Transforms, source: &Schema, place: usize) -> Result<Self> {
        let table = &source.name;
        let column = &source.columns[place];
        let hiding_rule =
            transforms.hiding_rule(table, column).filter(|_| !(source.has_row_key() && source.is_key(place)));
        if let Some(rule) = hiding_rule.filter(|_| source.is_key(place)) {
            return Err(Error::setup(format!("{}: {} is part of the key of {table}", rule.text, column.name))
                .fix("leave the key as it is: rows are known by it, in the target and in the state"));
        }
        if let Some(rule) = hiding_rule.filter(|rule| !rule.names(&column.name)) {
            log::info!("{} also holds for {table}.{}, which is or may be that column renamed", rule.text, column.name);
        }
        let has_fraction = matches!(
            column.kind,
            ColumnType::Decimal { .. } | ColumnType::Time(_) | ColumnType::DateTime(_) | ColumnType::Timestamp(_)
        );
        Ok(match (hiding_rule.map(|rule| &rule.action), &transforms.key) {
            (None, _) if let Some(number) = place.checked_sub(source.own_columns().len()) => {
                Self::Embed(Embedding::new(transforms, &source.embeds()[number])?)
            }
            (None, _) => Self::Keep,
            (Some(Action::Mask), Some(key)) => Self::Mask { key: Box::new(key.clone()), has_fraction },
            _ => Self::Exclude,
        })
    }

    /// Appends the cell as the target is to see it, or nothing if it is excluded. NULL is never masked.
    fn write(&self, cell: Cell<'_>, out: &mut Vec<u8>) {
        match (self, cell) {
            (Self::Exclude, _) => {}
            (Self::Keep, _) | (_, Cell::Null | Cell::Absent) => out.push_cell(cell),
            (Self::Embed(embedding), _) => embedding.write(Row(cell.identity()), out),
            (Self::Mask { key, has_fraction }, _) => {
                let mut value = cell.identity();
                while let (true, [rest @ .., b'0' | b'.']) = (*has_fraction && value.contains(&b'.'), value) {
                    value = rest;
                }
                let mut digits = [0; MASK_DIGITS];
                let _ = hex::encode_to_slice(key.clone().chain_update(value).finalize().into_bytes(), &mut digits);
                out.push_cell(Cell::Text(&digits));
            }
        }
    }

    /// The column as the target is to see it, apart from its name.
    fn column(&self, source: &Column) -> Column {
        if let Self::Embed(embedding) = self {
            let mut column = source.clone();
            column.traits.fields = embedding.columns().to_vec();
            return column;
        }
        let Self::Mask { key, .. } = self else { return source.clone() };
        // Under another key it is another column, so a target notices a writer that has the wrong one.
        let tag = key.clone().chain_update(b"\xffid").finalize().into_bytes();
        let id = source.id | (u32::from_be_bytes([tag[0], tag[1], tag[2], tag[3]]) | 1 << 31) & !Column::ID_BITS;
        let fill = source.fill.as_ref().map(|_| {
            let mut cell = Vec::new();
            self.write(source.fill_cell(), &mut cell);
            Key(cell)
        });
        let collation = Collation::new("ascii_bin").unwrap_or(Collation::binary());
        let kind = match source.kind {
            ColumnType::Postgres(_) => ColumnType::postgres(&format!("character({MASK_DIGITS})")),
            _ => ColumnType::Char { length: MASK_DIGITS as u32, collation },
        };
        let mut column = Column { id, fill, kind, ..source.clone() };
        column.traits.labels.clear();
        column
    }
}

/// Fails if a rule names a column that the table never had. It may be about to let that through under another name.
fn check_literal_rules(transforms: &Transforms, source: &Schema) -> Result<()> {
    let names = || source.columns.iter().flat_map(Column::names).chain(&source.traits.dropped_names);
    let Some(idle) =
        transforms.rules_about(&source.name).find(|rule| rule.is_literal && !names().any(|name| rule.names(name)))
    else {
        return Ok(());
    };
    let mut error = Error::setup(format!("{}: {} has no such column", idle.text, source.name));
    let typed = idle.text.rsplit('.').next().unwrap_or_default();
    let likely = likely_word(typed, source.columns.iter().map(|column| column.name.as_str()));
    error.fixes.extend(likely.map(|likely| format!("did you mean {likely}?")));
    Err(error.fix("if it was renamed, name the new one too. Put a * behind the name of a column that may be missing"))
}

impl TableTransform {
    /// Fails if a rule would hide part of the key, has lost its column, or gives two columns one name.
    pub fn new(transforms: &Transforms, source: &Schema) -> Result<Self> {
        let mut transform = Self::of_rows(transforms, source)?;
        let table = &source.name;
        let schema = Arc::make_mut(&mut transform.schema);
        schema.traits.qualified |= transforms.is_qualified(table);
        let Some(name) = transforms.source_of(table).filter(|_| !source.columns.is_empty()) else {
            return Ok(transform);
        };
        if schema.position(SOURCE_COLUMN).is_some() {
            return Err(Error::setup(format!(
                "{table} has a column named {SOURCE_COLUMN}, which --merge needs itself"
            ))
            .fix("give it another name with --rename-column"));
        }
        if name.chars().count() > MAX_SOURCE_LENGTH {
            return Err(Error::setup(format!("the shard's name {name} has more than {MAX_SOURCE_LENGTH} characters"))
                .fix("give a shorter --source-name"));
        }
        transform.source_cell.push_cell(Cell::Text(name.as_bytes()));
        *schema = std::mem::take(schema).into_shard(name);
        Ok(transform)
    }

    /// The same for its columns alone, which is all that applies to a table that is embedded.
    pub(super) fn of_rows(transforms: &Transforms, source: &Schema) -> Result<Self> {
        let table = &source.name;
        let mut treatments = Vec::new();
        let mut schema = Schema { name: transforms.name_of(table), columns: Vec::new(), ..source.clone() };
        schema.traits.view = None;
        // Where each of the source's columns is in the new schema, unless it is excluded.
        let mut places = Vec::new();
        for (place, column) in source.columns.iter().enumerate() {
            let treatment = Treatment::choose(transforms, source, place)?;
            places.push((!matches!(treatment, Treatment::Exclude)).then_some(schema.columns.len()));
            if places[place].is_some() {
                let renamed = transforms.rules_about(table).find_map(|rule| match &rule.action {
                    Action::Rename(name) if rule.names(&column.name) => Some(name),
                    _ => None,
                });
                schema
                    .columns
                    .push(Column { name: renamed.unwrap_or(&column.name).clone(), ..treatment.column(column) });
            }
            treatments.push(treatment);
        }
        let part = |part: &KeyPart| {
            let prefix = part.prefix.filter(|_| matches!(treatments[part.column], Treatment::Keep));
            Some(KeyPart { column: places[part.column]?, prefix })
        };
        schema.key = source.key.iter().filter_map(part).collect();
        // Masks are no words.
        let has_words =
            |index: &&Index| index.parts.iter().all(|part| matches!(treatments[part.column], Treatment::Keep));
        let indexes = source.indexes.iter().filter(|index| !index.is_fulltext || has_words(index));
        schema.indexes = indexes.filter_map(|index| index.moved(part)).collect();
        // One that only carries a statement has no columns.
        if !source.columns.is_empty() {
            check_literal_rules(transforms, source)?;
            schema.validate().map_err(|error| {
                Error::setup(format!("once it is shaped, {}", error.cause)).fix("mend --rename-column")
            })?;
        }
        let keeps_cells = treatments.iter().all(|treatment| matches!(treatment, Treatment::Keep));
        Ok(Self { schema: Arc::new(schema), treatments, keeps_cells, source_cell: Vec::new() })
    }

    /// Whether rows pass as they are, so that only names change.
    pub fn keeps_rows(&self) -> bool {
        self.source_cell.is_empty() && self.keeps_cells
    }

    /// A row's key as the target has it.
    pub fn key(&self, source: &Key) -> Key {
        Key([&self.source_cell[..], &source.0].concat())
    }

    /// The source's key for one of the target's. `None` if that is of another shard.
    pub fn source_key(&self, key: &Key) -> Option<Key> {
        key.0.strip_prefix(&self.source_cell[..]).map(|cells| Key(cells.to_vec()))
    }

    /// Appends the row as the target is to see it.
    pub fn write_row(&self, row: Row<'_>, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.source_cell);
        if self.keeps_cells {
            return out.extend_from_slice(row.0);
        }
        self.treatments.iter().zip(row).for_each(|(treatment, cell)| treatment.write(cell, out));
    }
}
