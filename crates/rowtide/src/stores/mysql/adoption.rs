//! Whether the guard can hold in a table that the user has made.

use super::{TargetServer, types};
use crate::stores::books::{check_version_column, highest_foreign_version, may_be_null};
use rowtide_core::{Collation, ColumnType, Error, Result, Schema};
use rowtide_mysql::{Connection, Record, ddl, sql};
use std::collections::BTreeSet;

struct Examination<'a> {
    connection: &'a mut Connection,
    target: &'a TargetServer,
    schema: &'a Schema,
    /// As SQL, with its database.
    table: String,
    problems: Vec<Error>,
}

pub(super) fn problems(connection: &mut Connection, target: &TargetServer, schema: &Schema) -> Result<Vec<Error>> {
    let table = format!("{}.{}", sql::name(&target.database), sql::name(&schema.name.table));
    let problems = check_version_column(schema, &target.version_column).err().into_iter().collect();
    let mut examination = Examination { connection, target, schema, table, problems };
    examination.columns()?;
    examination.keys()?;
    examination.surroundings()?;
    Ok(examination.problems)
}

impl Examination<'_> {
    fn refuse(&mut self, cause: &str, fix: String) {
        self.problems
            .push(Error::setup(format!("the target's {} cannot be adopted: {cause}", self.schema.name.table)).fix(fix));
    }

    fn alter(&mut self, cause: &str, change: String) {
        self.refuse(cause, format!("ALTER TABLE {} {change};", self.table));
    }

    /// `columns` are those of the view that name the database and the table.
    fn catalog(&mut self, select: &str, columns: (&str, &str)) -> Result<Vec<Record>> {
        let (database, table) = (sql::string(&self.target.database), sql::string(&self.schema.name.table));
        self.connection.query(format!("{select} WHERE {} = {database} AND {} = {table}", columns.0, columns.1))
    }

    fn columns(&mut self) -> Result<()> {
        let select = "SELECT COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE, COLUMN_DEFAULT, EXTRA, GENERATION_EXPRESSION \
            FROM information_schema.COLUMNS";
        let (mut theirs, TargetServer { dialect, version_column, .. }) =
            (self.catalog(select, ("TABLE_SCHEMA", "TABLE_NAME"))?, self.target);
        let mut take = |name: &str| {
            let record =
                theirs.remove(theirs.iter().position(|record| record.text(0).to_lowercase() == name.to_lowercase())?);
            let kind = ddl::parse_catalog_type(&record.text(1), Collation::new(&record.text(2)), dialect)
                .filter(|_| record.text(6).is_empty());
            Some((kind, record.text(3) == "YES"))
        };
        for (place, ours) in types::columns(self.schema, dialect).iter().enumerate() {
            let (name, kind, is_key) = (sql::name(&ours.name), &ours.kind, self.schema.is_key(place));
            let tells_apart = |held: &ColumnType| {
                held.collation() == kind.collation()
                    || held
                        .collation()
                        .is_some_and(|exact| exact.name().ends_with("0900_bin") || exact.name().ends_with("nopad_bin"))
            };
            match take(&ours.name) {
                None => self.alter(&format!("it lacks the column {name}"), format!("ADD COLUMN {name} {kind}")),
                Some((Some(held), _)) if is_key && !tells_apart(&held) => {
                    self.alter(&format!("its {name} may take two keys for one"), format!("MODIFY {name} {kind}"))
                }
                Some((_, false)) if may_be_null(self.schema, ours) => {
                    self.alter(&format!("its {name} would not take the source's NULL"), format!("MODIFY {name} {kind}"))
                }
                // A delete first locks its key with a row of NULLs, and a geometry has no value to put in their place.
                Some((Some(held), is_nullable))
                    if kind.widening_to(&held).is_some_and(|gain| gain.is_empty())
                        && (is_nullable || !matches!(held, ColumnType::Geometry(_))) => {}
                Some(_) => self
                    .alter(&format!("its {name} would not hold every value as it is"), format!("MODIFY {name} {kind}")),
            }
        }
        let version = sql::name(version_column);
        match take(version_column) {
            None => self.alter(
                &format!("it has no version column {version}; name another with --version-column"),
                format!("ADD COLUMN {version} BIGINT NOT NULL DEFAULT 0"),
            ),
            Some((Some(ColumnType::Int { bytes: 8, .. }), false)) => {
                let too_high = format!(
                    "SELECT 1 FROM {} WHERE {version} > {} LIMIT 1",
                    self.table,
                    highest_foreign_version(self.schema)
                );
                if !self.connection.query(too_high)?.is_empty() {
                    self.refuse(
                        "it has versions that ours would lose to",
                        format!("UPDATE {} SET {version} = 0;", self.table),
                    );
                }
            }
            Some(_) => self.alter(
                &format!("its {version} cannot hold versions"),
                format!("MODIFY {version} BIGINT NOT NULL DEFAULT 0"),
            ),
        }
        let is_required =
            |record: &&Record| record.text(3) == "NO" && record.bytes(4).is_none() && record.text(5).is_empty();
        for record in theirs.iter().filter(is_required) {
            let name = sql::name(&record.text(0));
            self.alter(
                &format!("the source has no value for its {name}"),
                format!("MODIFY {name} {} NULL", record.text(1)),
            );
        }
        Ok(())
    }

    fn keys(&mut self) -> Result<()> {
        let parts = self.connection.query(format!("SHOW INDEX FROM {}", self.table))?;
        let unique = parts.iter().filter(|part| part.text(1) == "0");
        let (primary, others): (Vec<_>, Vec<_>) = unique.partition(|part| part.text(2) == "PRIMARY");
        let theirs: BTreeSet<_> =
            primary.iter().map(|part| (part.text(4).to_lowercase(), part.number::<u32>(7))).collect();
        let ours =
            self.schema.key.iter().map(|part| (self.schema.columns[part.column].name.to_lowercase(), part.prefix));
        if theirs != ours.collect() {
            let change = format!(
                "{}ADD PRIMARY KEY ({})",
                if theirs.is_empty() { "" } else { "DROP PRIMARY KEY, " },
                super::tables::parts(self.schema, &self.schema.key)
            );
            self.alter("its primary key is not the source's", change);
        }
        for index in others.iter().map(|part| sql::name(&part.text(2))).collect::<BTreeSet<_>>() {
            self.alter(
                &format!("rows that arrive out of order could clash in its unique key {index}"),
                format!("DROP INDEX {index}"),
            );
        }
        Ok(())
    }

    fn surroundings(&mut self) -> Result<()> {
        const OWN: (&str, &str) = ("TABLE_SCHEMA", "TABLE_NAME");
        if self
            .catalog("SELECT ENGINE FROM information_schema.TABLES", OWN)?
            .iter()
            .any(|table| table.text(0) != "InnoDB")
        {
            self.alter("it is no InnoDB table", "ENGINE = InnoDB".into());
        }
        let references = "SELECT DISTINCT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, REFERENCED_TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE";
        let keys = [
            self.catalog(references, OWN)?,
            self.catalog(references, ("REFERENCED_TABLE_SCHEMA", "REFERENCED_TABLE_NAME"))?,
        ]
        .concat();
        for key in keys.iter().filter(|key| key.bytes(3).is_some()).collect::<BTreeSet<_>>() {
            let [database, table, name] = [0, 1, 2].map(|place| sql::name(&key.text(place)));
            self.refuse(
                &format!("rows that arrive out of order would break the foreign key {name}"),
                format!("ALTER TABLE {database}.{table} DROP FOREIGN KEY {name};"),
            );
        }
        for check in
            self.catalog("SELECT CONSTRAINT_NAME, CONSTRAINT_TYPE FROM information_schema.TABLE_CONSTRAINTS", OWN)?
        {
            if check.text(1) == "CHECK" {
                let name = sql::name(&check.text(0));
                self.alter(
                    &format!("its check {name} could keep a delete from locking its key"),
                    format!("DROP CONSTRAINT {name}"),
                );
            }
        }
        for trigger in self.catalog(
            "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS",
            ("EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE"),
        )? {
            let name = sql::name(&trigger.text(0));
            self.refuse(
                &format!("its trigger {name} would also fire for writes that lose"),
                format!("DROP TRIGGER {}.{name};", sql::name(&self.target.database)),
            );
        }
        Ok(())
    }
}
