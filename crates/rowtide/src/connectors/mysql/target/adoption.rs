//! How a table that the user has made in MySQL measures up, and the statements that would mend it.

use super::Place;
use super::{TargetServer, tables, types};
use crate::store::sql::{Hazard, Remedy, TargetColumn, TargetTable};
use rowtide_core::{Collation, ColumnType, Result, Schema};
use rowtide_mysql::{Connection, Record, ddl, sql};
use std::collections::BTreeSet;

const VERSION_TYPE: &str = "BIGINT NOT NULL DEFAULT 0";
/// The columns that name the database and the table, in most views of `information_schema`.
const OWN: [&str; 2] = ["TABLE_SCHEMA", "TABLE_NAME"];

/// Reads the catalog about one table, and gathers what speaks against adopting it.
struct Examination<'a> {
    connection: &'a mut Connection,
    target: &'a TargetServer,
    schema: &'a Schema,
    hazards: Vec<Hazard>,
}

pub(super) fn describe(connection: &mut Connection, target: &TargetServer, schema: &Schema) -> Result<TargetTable> {
    let mut examination = Examination { connection, target, schema, hazards: Vec::new() };
    let columns = examination.columns()?;
    let primary_key = examination.keys()?;
    examination.surroundings()?;
    let ours = schema.key.iter().map(|part| (schema.columns[part.column].name.to_lowercase(), part.prefix));
    Ok(TargetTable {
        columns,
        has_key: !primary_key.is_empty(),
        has_same_key: primary_key == ours.collect(),
        hazards: examination.hazards,
        show: sql::name,
    })
}

fn qualified(target: &TargetServer, schema: &Schema) -> String {
    sql::table(&target.stored_name(&Place::of(schema)))
}

/// The statement that carries a remedy out.
pub(super) fn advise(target: &TargetServer, schema: &Schema, remedy: Remedy<'_>) -> String {
    let table = qualified(target, schema);
    let column = |place: usize| {
        let column = &types::columns(schema, &target.dialect)[place];
        format!("{} {}", sql::name(&column.name), sql::column_type(&column.kind))
    };
    let change = match remedy {
        Remedy::AddColumn(place) => format!("ADD COLUMN {}", column(place)),
        Remedy::AllowNull(place) | Remedy::Retype(place) => format!("MODIFY {}", column(place)),
        Remedy::AddVersion(name) => format!("ADD COLUMN {} {VERSION_TYPE}", sql::name(name)),
        Remedy::RetypeVersion(name) => format!("MODIFY {} {VERSION_TYPE}", sql::name(name)),
        Remedy::ResetVersions(name) => return format!("UPDATE {table} SET {} = 0;", sql::name(name)),
        Remedy::MakeOptional(theirs) => format!("MODIFY {} {} NULL", sql::name(&theirs.name), theirs.declared),
        Remedy::SetKey { has_another } => {
            let drop = if has_another { "DROP PRIMARY KEY, " } else { "" };
            format!("{drop}ADD PRIMARY KEY ({})", tables::parts(schema, &schema.key))
        }
    };
    format!("ALTER TABLE {table} {change};")
}

/// Why a column of the type `held` will not do for values of the type `ours`. `held` is `None` if the column is
/// generated, or its type is unknown.
fn misfit(ours: &ColumnType, held: Option<&ColumnType>, is_key: bool, is_nullable: bool) -> Option<&'static str> {
    let is_exact = |collation: &Collation| ["0900_bin", "nopad_bin"].iter().any(|end| collation.name().ends_with(end));
    match held {
        Some(held) if is_key && held.collation() != ours.collation() && !held.collation().is_some_and(is_exact) => {
            Some("may take two keys for one")
        }
        // A delete first locks its key with a row of NULLs, and a geometry has no value to put in their place.
        Some(held)
            if ours.widening_to(held).is_some_and(|gain| gain.is_empty())
                && (is_nullable || !matches!(held, ColumnType::Geometry(_))) =>
        {
            None
        }
        _ => Some("would not hold every value as it is"),
    }
}

impl Examination<'_> {
    fn refuse(&mut self, cause: String, fix: String) {
        self.hazards.push(Hazard { cause, fix });
    }

    /// Notes a hazard that this clause of an `ALTER TABLE` would remove.
    fn alter(&mut self, cause: String, change: &str) {
        self.refuse(cause, format!("ALTER TABLE {} {change};", qualified(self.target, self.schema)));
    }

    /// The rows of a view that are about this table, by the two columns that name its database and itself.
    fn catalog(&mut self, select: &str, [database_column, table_column]: [&str; 2]) -> Result<Vec<Record>> {
        let name = self.target.stored_name(&Place::of(self.schema));
        let database = sql::string(&name.database);
        let table = sql::string(&name.table);
        self.connection.query(format!("{select} WHERE {database_column} = {database} AND {table_column} = {table}"))
    }

    fn columns(&mut self) -> Result<Vec<TargetColumn>> {
        let select = "SELECT COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE, COLUMN_DEFAULT, EXTRA, \
            GENERATION_EXPRESSION FROM information_schema.COLUMNS";
        let rows = self.catalog(select, OWN)?;
        let dialect = &self.target.dialect;
        let ours = types::columns(self.schema, dialect);
        let column = |row: &Record| {
            let name = row.text(0);
            let held = ddl::parse_catalog_type(&row.text(1), Collation::new(&row.text(2)), dialect);
            let held = held.filter(|_| row.text(6).is_empty());
            let is_nullable = row.text(3) == "YES";
            let place = ours.iter().position(|column| column.name.to_lowercase() == name.to_lowercase());
            TargetColumn {
                declared: row.text(1),
                is_nullable,
                needs_value: !is_nullable && row.bytes(4).is_none() && row.text(5).is_empty(),
                holds_versions: matches!(held, Some(ColumnType::Int { bytes: 8, .. })),
                misfit: place
                    .and_then(|place| misfit(&ours[place].kind, held.as_ref(), self.schema.is_key(place), is_nullable)),
                name,
            }
        };
        Ok(rows.iter().map(column).collect())
    }

    /// Returns the columns of the primary key, each with the length of its prefix. Any other unique key is a hazard.
    fn keys(&mut self) -> Result<BTreeSet<(String, Option<u32>)>> {
        let parts = self.connection.query(format!("SHOW INDEX FROM {}", qualified(self.target, self.schema)))?;
        let unique = parts.iter().filter(|part| part.text(1) == "0");
        let (primary, others): (Vec<_>, Vec<_>) = unique.partition(|part| part.text(2) == "PRIMARY");
        for index in others.iter().map(|part| sql::name(&part.text(2))).collect::<BTreeSet<_>>() {
            self.alter(
                format!("rows that arrive out of order could clash in its unique key {index}"),
                &format!("DROP INDEX {index}"),
            );
        }
        Ok(primary.iter().map(|part| (part.text(4).to_lowercase(), part.number(7))).collect())
    }

    /// Notes the hazards in the table's engine, foreign keys, checks and triggers.
    fn surroundings(&mut self) -> Result<()> {
        let engines = self.catalog("SELECT ENGINE FROM information_schema.TABLES", OWN)?;
        if engines.iter().any(|table| table.text(0) != "InnoDB") {
            self.alter("it is no InnoDB table".into(), "ENGINE = InnoDB");
        }
        let references = "SELECT DISTINCT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, REFERENCED_TABLE_NAME \
            FROM information_schema.KEY_COLUMN_USAGE";
        let mut keys = self.catalog(references, OWN)?;
        keys.extend(self.catalog(references, ["REFERENCED_TABLE_SCHEMA", "REFERENCED_TABLE_NAME"])?);
        for key in keys.iter().filter(|key| key.bytes(3).is_some()).collect::<BTreeSet<_>>() {
            let table = format!("{}.{}", sql::name(&key.text(0)), sql::name(&key.text(1)));
            let name = sql::name(&key.text(2));
            self.refuse(
                format!("rows that arrive out of order would break the foreign key {name}"),
                format!("ALTER TABLE {table} DROP FOREIGN KEY {name};"),
            );
        }
        let constraints = "SELECT CONSTRAINT_NAME, CONSTRAINT_TYPE FROM information_schema.TABLE_CONSTRAINTS";
        for check in self.catalog(constraints, OWN)?.iter().filter(|constraint| constraint.text(1) == "CHECK") {
            let name = sql::name(&check.text(0));
            self.alter(
                format!("its check {name} could keep a delete from locking its key"),
                &format!("DROP CONSTRAINT {name}"),
            );
        }
        let triggers = "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS";
        for trigger in self.catalog(triggers, ["EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE"])? {
            let name = sql::name(&trigger.text(0));
            self.refuse(
                format!("its trigger {name} would also fire for writes that lose"),
                format!(
                    "DROP TRIGGER {}.{name};",
                    sql::name(&self.target.stored_name(&Place::of(self.schema)).database)
                ),
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_fits_if_it_holds_every_value_as_it_is() {
        let kind = |declared: &str| ColumnType::parse(declared).unwrap();
        let fits = |ours: &str, held: &str| misfit(&kind(ours), Some(&kind(held)), false, true).is_none();
        assert!(fits("int unsigned", "bigint"));
        assert!(!fits("int", "bigint unsigned"));
        assert!(fits("decimal(5,2)", "decimal(9,2)"));
        assert!(!fits("decimal(5,2)", "decimal(9,3)"), "it would add a zero");
        assert!(misfit(&kind("int"), None, false, true).is_some(), "a generated column");
        assert!(fits("point", "point"));
        assert!(
            misfit(&kind("point"), Some(&kind("point")), false, false).is_some(),
            "a delete could not lock its key"
        );
    }

    #[test]
    fn a_key_needs_its_own_collation_or_an_exact_one() {
        let varchar = |name: &str| ColumnType::VarChar { length: 10, collation: Collation::new(name).unwrap() };
        let as_key = |held: &str| misfit(&varchar("utf8mb4_bin"), Some(&varchar(held)), true, false);
        assert_eq!(as_key("utf8mb4_bin"), None);
        assert_eq!(as_key("utf8mb4_0900_bin"), None);
        assert_eq!(as_key("utf8mb4_general_ci"), Some("may take two keys for one"));
    }
}
