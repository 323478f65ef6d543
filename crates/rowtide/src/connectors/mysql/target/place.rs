//! Where a table lies in the target: in the URL's database, or in one that the user has named for it.

use crate::api::SYSTEM_DATABASES;
use crate::store::metadata::TableRecord;
use crate::store::names::{OWN_PREFIX, check_name, reserved};
use crate::util::text::short_hash;
use rowtide_core::{Result, Schema, TableName, TableTraits};
use rowtide_mysql::sql;
use std::fmt;

/// The most characters in the name of a database or a table.
pub(super) const MAX_NAME_LENGTH: usize = 64;

/// It prints as a statement names the table.
pub(super) struct Place {
    /// `None` for the URL's.
    pub database: Option<String>,
    pub table: String,
}

impl Place {
    /// A table of the URL's database.
    pub fn at_home(table: &str) -> Self {
        Self { database: None, table: table.into() }
    }

    pub fn of(schema: &Schema) -> Self {
        match schema.qualified_name() {
            Some(name) => Self { database: Some(name.database), table: name.table },
            None => Self::at_home(&schema.name.table),
        }
    }

    /// The table that readers see.
    pub fn shown(record: &TableRecord) -> Self {
        let traits = TableTraits { qualified: record.is_qualified, ..TableTraits::default() };
        Self::of(&Schema { name: record.source.clone(), traits, ..Schema::default() })
    }

    /// The table that rows are written to.
    pub fn written(record: &TableRecord) -> Self {
        if record.is_draft { Self::at_home(&record.draft().table) } else { Self::shown(record) }
    }

    /// Fails if the server or rowtide keeps that database or that name for itself.
    pub fn check(&self, table: &TableName) -> Result<()> {
        let is_system = |database: &&String| SYSTEM_DATABASES.contains(&database.to_lowercase().as_str());
        self.database.as_ref().filter(is_system).map_or(Ok(()), |database| Err(reserved(table, database)))?;
        check_name(&TableName::new(&table.database, &self.table), &[OWN_PREFIX])
    }

    /// The SQL for its database's name.
    pub fn database_value(&self) -> String {
        self.database.as_deref().map_or("DATABASE()".into(), sql::string)
    }

    /// The condition that picks it from a view of `information_schema`.
    pub fn condition(&self) -> String {
        format!("TABLE_SCHEMA = {} AND TABLE_NAME = {}", self.database_value(), sql::string(&self.table))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.iter().try_for_each(|database| write!(f, "{}.", sql::name(database)))?;
        f.write_str(&sql::name(&self.table))
    }
}

/// The condition that picks these tables from a view of `information_schema`, and maybe others of their databases.
pub(super) fn any_of(places: &[Place]) -> String {
    let databases = std::collections::BTreeSet::from_iter(places.iter().map(Place::database_value));
    match places {
        [one] => one.condition(),
        _ if databases.len() <= 1 => {
            format!("TABLE_SCHEMA = {}", databases.first().map_or("DATABASE()", String::as_str))
        }
        _ => format!("TABLE_SCHEMA IN ({})", sql::list(databases)),
    }
}

/// The name in a table's record. With its database, a table's own may be too long for that.
pub(super) fn record_name(name: &str) -> String {
    if name.chars().count() <= MAX_NAME_LENGTH {
        return name.into();
    }
    let hash = short_hash(name);
    name.chars().take(MAX_NAME_LENGTH - hash.len()).chain(hash.chars()).collect()
}
