//! Works out a table's schema after DDL, and whether its rows stayed as they were.

use super::alter::{Alteration, KeyColumn};
use super::column::{Definition, Place};
use super::{Session, fill::fill, mode};
use crate::Dialect;
use crate::catalog::with_plain_labels;
use rowtide_core::{Column, ColumnType, KeyPart, Schema};

const MAX_COLUMNS: usize = 4096;
/// MariaDB's limit, which is just below MySQL's.
const MAX_VARCHAR_BYTES: u32 = 65_532;

/// What a statement has made of a table.
#[derive(Debug)]
pub struct Followed {
    /// The new schema. Columns that stay keep their ids, and the generation and revision are still the old ones.
    pub schema: Schema,
    /// Why a snapshot is needed: the key has changed, or rows may have in a way that the two schemas do not tell.
    pub rewritten: Option<String>,
    /// Why values may have changed in columns that the statement does not name. They keep their types, so the rows
    /// that a target holds can stay until a snapshot has corrected them.
    pub side_effect: Option<&'static str>,
}

/// A schema to which one statement's clauses are being applied.
struct SchemaEditor<'a> {
    old: &'a Schema,
    alterations: &'a [Alteration],
    session: &'a Session<'a>,
    new: Schema,
    rewritten: Option<String>,
    new_key: Option<Vec<KeyColumn>>,
}

/// Applies one statement's clauses to a schema. For CREATE TABLE, `old` has nothing but a name and a default collation.
///
/// `None` if the result is not certain, so that the catalog must be asked: a clause names a missing column, say, or a
/// unique index may stand in for the table's key.
pub fn follow(old: &Schema, alterations: &[Alteration], session: &Session<'_>) -> Option<Followed> {
    let changes_anything = alterations.iter().any(|alteration| !matches!(alteration, Alteration::CopyTable));
    if old.traits.row_end.is_some() && changes_anything || alterations.len() > 2 * MAX_COLUMNS {
        return None;
    }
    let mut editor = SchemaEditor { old, alterations, session, new: old.clone(), rewritten: None, new_key: None };
    alterations.iter().try_for_each(|alteration| editor.alter_table(alteration))?;
    // The server first changes the old columns, all under their old names, and then places and adds columns.
    alterations.iter().try_for_each(|alteration| editor.alter_old_column(alteration))?;
    alterations.iter().try_for_each(|alteration| editor.place_column(alteration))?;
    let mut followed = editor.finish()?;
    followed.schema.remember_names(old, true);
    Some(followed)
}

fn unknown_fill(column: &str) -> String {
    format!("only the server knows what its rows hold in the new column {column}")
}

/// Whether values are stored as before, for a type that is the same or wider.
fn grows_in_place(old: &ColumnType, new: &ColumnType, dialect: &Dialect) -> bool {
    use ColumnType::{Enum, Set, VarBinary, VarChar};
    match (old, new) {
        (VarChar { length: from, collation }, VarChar { length: to, collation: same }) if collation == same => {
            let is_short = |length: &u32| length * dialect.bytes_per_character(collation) < 256;
            is_short(from) == is_short(to)
        }
        (VarBinary(from), VarBinary(to)) => (*from < 256) == (*to < 256),
        (Enum { labels: from, .. }, Enum { labels: to, .. }) => {
            to.starts_with(from) && (from.len() < 256) == (to.len() < 256)
        }
        (Set { labels: from, .. }, Set { labels: to, .. }) => {
            to.starts_with(from) && from.len().div_ceil(8) == to.len().div_ceil(8)
        }
        _ => old == new,
    }
}

impl SchemaEditor<'_> {
    /// Applies what a clause does to the table as a whole.
    fn alter_table(&mut self, alteration: &Alteration) -> Option<()> {
        let dialect = self.session.dialect;
        match alteration {
            Alteration::DefaultCharset(charset_clause) => {
                self.new.traits.collation = Some(charset_clause.resolve(self.new.traits.collation.as_ref(), dialect)?);
            }
            Alteration::PrimaryKey(columns) if self.new_key.is_none() || !columns.is_empty() => {
                self.new_key = Some(columns.clone())
            }
            Alteration::ChangeRows => self.rewritten = Some("rows have come or gone with a partition".into()),
            // From here on, rows may share their key.
            Alteration::LoseIndex(name) if self.is_key_index(name) => return None,
            // MariaDB fills a column with the default that it has at the statement's end.
            Alteration::SetDefault(name) if self.adds_column(name) => self.rewritten = Some(unknown_fill(name)),
            // MariaDB keeps a long unique key in a hidden column.
            Alteration::AddUnique => self.new.traits.hidden_columns |= dialect.mariadb,
            Alteration::Add { column, .. } | Alteration::Change { column, .. } => {
                self.new.traits.hidden_columns |= dialect.mariadb && column.unique;
                if column.primary {
                    self.new_key = Some(vec![KeyColumn { name: column.name.clone(), prefix: None, descending: false }]);
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Whether this is the unique index that stands in for a primary key.
    fn is_key_index(&self, name: &str) -> bool {
        self.old.traits.key_index.as_ref().is_some_and(|key| key.to_lowercase() == name.to_lowercase())
    }

    fn adds_column(&self, name: &str) -> bool {
        self.alterations.iter().any(|alteration| match alteration {
            Alteration::Add { column, .. } => column.name.to_lowercase() == name.to_lowercase(),
            _ => false,
        })
    }

    /// The place in the new schema of the column that had this name.
    fn place_of_old(&self, name: &str) -> Option<usize> {
        let id = self.old.columns[self.old.position(name)?].id;
        self.new.columns.iter().position(|column| column.id == id)
    }

    fn alter_old_column(&mut self, alteration: &Alteration) -> Option<()> {
        let (Alteration::Drop { name, if_exists }
        | Alteration::Change { name, if_exists, .. }
        | Alteration::Rename { name, if_exists, .. }) = alteration
        else {
            return Some(());
        };
        let Some(place) = self.place_of_old(name) else { return if_exists.then_some(()) };
        match alteration {
            Alteration::Change { column: definition, .. } => {
                let earlier = &self.new.columns[place];
                let mut column = self.column(definition)?;
                column.succeed(earlier);
                if self.old.key_columns().any(|key| key.id == column.id) {
                    // Only a primary key makes its columns NOT NULL by itself.
                    (column.traits.required || self.old.traits.key_index.is_none()).then_some(())?;
                    column.traits.required = true;
                }
                if !self.keeps_values(earlier, &column, definition) {
                    self.rewritten = Some(format!("the values of its column {} may have changed", column.name));
                }
                self.new.columns[place] = column;
            }
            Alteration::Rename { to, .. } => self.new.columns[place].name.clone_from(to),
            _ => drop(self.new.columns.remove(place)),
        }
        Some(())
    }

    fn place_column(&mut self, alteration: &Alteration) -> Option<()> {
        let (column, place) = match alteration {
            Alteration::Add { column, if_missing: true }
                if self.old.position(&column.name).or(self.new.position(&column.name)).is_some() =>
            {
                return Some(());
            }
            Alteration::Add { column: definition, .. } => {
                let mut column = self.column(definition)?;
                let fill = fill(definition, &column, self.session);
                if fill.is_none() {
                    self.rewritten = Some(unknown_fill(&column.name));
                }
                self.new.traits.last_id += 1;
                column.id = self.new.traits.last_id;
                column.fill = fill.flatten();
                (column, definition.place.as_ref())
            }
            Alteration::Change { name, column: Definition { place: Some(place), .. }, .. } => {
                match self.place_of_old(name) {
                    Some(from) => (self.new.columns.remove(from), Some(place)),
                    None => return Some(()),
                }
            }
            _ => return Some(()),
        };
        let index = match place {
            None => self.new.columns.len(),
            Some(Place::First) => 0,
            Some(Place::After(name)) => self.new.position(name)? + 1,
        };
        self.new.columns.insert(index, column);
        Some(())
    }

    fn column(&self, definition: &Definition) -> Option<Column> {
        let kind = definition.kind(self.new.traits.collation.as_ref(), self.session.dialect)?;
        let bytes = match &kind {
            ColumnType::VarChar { length, collation } => {
                length.saturating_mul(self.session.dialect.bytes_per_character(collation))
            }
            ColumnType::VarBinary(length) => *length,
            _ => 0,
        };
        // A lax session makes a TEXT or a BLOB of a longer one, and logs the statement as it was typed.
        (bytes <= MAX_VARCHAR_BYTES).then_some(())?;
        Some(with_plain_labels(Column {
            id: 0,
            name: definition.name.clone(),
            kind,
            fill: None,
            traits: definition.traits.clone(),
        }))
    }

    /// Whether it is certain that no value changes when `old` is redefined as `new`.
    fn keeps_values(&self, old: &Column, new: &Column, definition: &Definition) -> bool {
        let session = self.session;
        let retyped = old.kind != new.kind;
        let is_timestamp = matches!(new.kind, ColumnType::Timestamp(_));
        let required =
            new.traits.required || (is_timestamp && !session.explicit_timestamp_defaults && !definition.explicit_null);
        // A strict session fails rather than change a value, except that NULL becomes the time.
        let may_coerce = !session.has_mode(mode::STRICT);
        let nulls_filled = required && !old.traits.required && (may_coerce || is_timestamp);
        let negatives_clamped = may_coerce && definition.is_unsigned() && !matches!(new.kind, ColumnType::Int { .. });
        let padded =
            retyped && matches!(old.kind, ColumnType::Char { .. }) && session.has_mode(mode::PAD_CHAR_TO_FULL_LENGTH);
        let computed = new.traits.generated
            || old.traits.generated
            || (new.traits.auto_increment && !old.traits.auto_increment)
            // An expression also sees what a type does not show, such as the width of a ZEROFILL.
            || self.old.columns.iter().any(|column| column.traits.generated);
        old.kind.widening_to(&new.kind).is_some()
            && old.traits.logged_as == new.traits.logged_as
            && !(nulls_filled || negatives_clamped || padded || computed || definition.rounds())
    }

    /// Whether the server may convert each row, and not alter the table in place.
    fn may_copy_table(&self) -> bool {
        let dialect = self.session.dialect;
        let is_retyped = |old: &Column| {
            self.new.columns.iter().any(|new| new.id == old.id && !grows_in_place(&old.kind, &new.kind, dialect))
        };
        self.old.traits.engine.is_some()
            || self.alterations.iter().any(|alteration| matches!(alteration, Alteration::CopyTable))
            || self.old.columns.iter().any(is_retyped)
    }

    /// What copying the table in this session may do to the columns that stay as they are.
    fn side_effect(&self) -> Option<&'static str> {
        let session = self.session;
        let has = |is: fn(&Column) -> bool| self.old.columns.iter().any(is);
        // MySQL copies a TIMESTAMP by way of local time, in which the two halves of a repeated hour are one.
        let zone_may_repeat = session.time_zone.is_some_and(|zone| match zone {
            "SYSTEM" => !session.dialect.system_is_utc,
            zone => !zone.starts_with(['+', '-']) && !zone.to_uppercase().ends_with("UTC"),
        });
        let shifts_times = zone_may_repeat && !session.dialect.mariadb;
        Some(match () {
            () if !self.may_copy_table() => return None,
            () if shifts_times && has(|column| matches!(column.kind, ColumnType::Timestamp(_))) => {
                "an ALTER TABLE may have moved TIMESTAMPs that lie in a repeated hour"
            }
            () if !session.has_mode(mode::STRICT)
                && has(|column| matches!(column.kind, ColumnType::Date | ColumnType::DateTime(_))) =>
            {
                "an ALTER TABLE in a session that is not strict may have zeroed impossible dates"
            }
            () if has(|column| column.traits.generated) => "an ALTER TABLE has computed its generated columns again",
            () => return None,
        })
    }

    fn finish(mut self) -> Option<Followed> {
        let moved = |part: &KeyPart| {
            let id = self.old.columns[part.column].id;
            Some(KeyPart { column: self.new.columns.iter().position(|column| column.id == id)?, ..*part })
        };
        let indexes = self.old.indexes.iter().filter_map(|index| index.moved(moved)).collect();
        self.new.key = match &self.new_key {
            None => self.old.key.iter().map(moved).collect::<Option<_>>()?,
            Some(columns) => {
                self.new.traits.key_index = None;
                self.new.traits.descending = (0..columns.len()).filter(|place| columns[*place].descending).collect();
                let part =
                    |key: &KeyColumn| Some(KeyPart { column: self.new.position(&key.name)?, prefix: key.prefix });
                columns.iter().map(part).collect::<Option<_>>()?
            }
        };
        self.new.indexes = indexes;
        self.new.key.iter().for_each(|part| self.new.columns[part.column].traits.required = true);
        // Without a primary key, only the catalog can say which unique key stands in.
        let adds_unique = |alteration: &Alteration| match alteration {
            Alteration::Add { column, .. } | Alteration::Change { column, .. } => column.unique,
            other => matches!(other, Alteration::AddUnique),
        };
        let may_have_key = !self.old.key.is_empty() || self.alterations.iter().any(adds_unique);
        if (self.new.key.is_empty() && may_have_key) || self.new.columns.len() > MAX_COLUMNS {
            return None;
        }
        let same_key = self.old.key_survives(&self.new, |old, new| old.id == new.id)
            && self.old.traits.descending == self.new.traits.descending;
        let key = || Vec::from_iter(self.new.key_columns().map(|column| column.name.as_str())).join(", ");
        let new_key = (!same_key).then(|| format!("its key has changed, and is now ({})", key()));
        Some(Followed { side_effect: self.side_effect(), rewritten: new_key.or(self.rewritten), schema: self.new })
    }
}
