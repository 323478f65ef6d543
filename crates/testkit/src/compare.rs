//! Compares targets with their source. The servers print every value themselves, so none of rowtide's
//! decoding is trusted here.

use crate::{ClickHouse, Client, Database, HBase, PgDatabase, Redis, Search, compare_postgres, eventually};
use rowtide_mysql::{Record, sql};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{PoisonError, RwLockReadGuard};

/// A store that a sync writes to, and that a test can read.
pub enum Target<'a> {
    /// With its file.
    Sqlite(PathBuf),
    /// A database in MySQL or MariaDB.
    MySql(Database<'a>),
    /// A database in PostgreSQL.
    Postgres(PgDatabase<'a>),
    /// With its prefix.
    Search(&'a Search, String, Calm<'a>),
    /// With its namespace.
    HBase(&'a HBase, String, Calm<'a>),
    /// With its database.
    ClickHouse(&'a ClickHouse, String, Calm<'a>),
    /// With its prefix.
    Redis(&'a Redis, String, Calm<'a>),
}

/// Keeps other tests from killing the server.
pub type Calm<'a> = Option<RwLockReadGuard<'a, ()>>;

fn new_name() -> String {
    format!("n{:08x}_", fastrand::u32(..))
}

macro_rules! targets {
    ($($server:ident)*) => {$(
        impl $server {
            /// For a test that has the server to itself, or holds another target on it.
            pub fn extra_target(&self) -> Target<'_> {
                Target::$server(self, new_name(), None)
            }

            /// A new name, on a server that nobody kills meanwhile.
            pub fn target(&self) -> Target<'_> {
                Target::$server(self, new_name(), Some(self.calm.read().unwrap_or_else(PoisonError::into_inner)))
            }
        }
    )*};
}

targets!(Search HBase ClickHouse Redis);

/// A row by its columns' names. A value that is missing is NULL.
pub(crate) type NamedRow = HashMap<String, Vec<u8>>;

fn column_of_field(field: &str) -> String {
    field.replace("%2E", ".").replace("%5F", "_").replace("%25", "%")
}

/// Also returns the names that the rows have, with the columns' unless the store has a list of its own.
fn named_rows(
    (mut names, rows): (Option<Vec<String>>, Vec<NamedRow>),
    columns: &[Column],
) -> (Vec<String>, Vec<Vec<String>>) {
    let names = names.take().unwrap_or_else(|| {
        let all = rows.iter().flat_map(HashMap::keys).chain(columns.iter().map(|column| &column.name));
        let all = all.map(String::as_str).filter(|name| *name != "_rowtide").chain(["_version"]);
        std::collections::BTreeSet::from_iter(all).into_iter().map(str::to_owned).collect()
    });
    let kinds: Vec<_> = columns.iter().map(|column| column.printed(false).0).collect();
    let cell = |row: &NamedRow, column: &Column, kind: char| match row.get(&column.name) {
        Some(bytes) if kind == 'b' => shown(kind, Some(hex::encode_upper(bytes).as_bytes())),
        held => shown(kind, held.map(Vec::as_slice)),
    };
    let rows =
        rows.iter().map(|row| columns.iter().zip(&kinds).map(|(column, kind)| cell(row, column, *kind)).collect());
    (names, rows.collect())
}

pub(crate) struct Column {
    pub name: String,
    pub data_type: String,
    charset: String,
    scale: usize,
}

impl Column {
    /// A letter for the kind of value, and an expression that prints it.
    pub fn printed(&self, as_stored: bool) -> (char, String) {
        let name = sql::name(&self.name);
        match self.data_type.as_str() {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" | "bit" => {
                ('i', format!("CAST({name} AS DECIMAL(20))"))
            }
            "float" | "double" => ('f', format!("CAST({name} AS DOUBLE)")),
            "decimal" => ('t', format!("{name} + 0")),
            "json" => (
                't',
                format!("REPLACE(CAST({name} AS CHAR), CHAR(10 USING utf8mb4), CONCAT(CHAR(92 USING utf8mb4), 'n'))"),
            ),
            "date" | "time" | "datetime" | "timestamp" | "uuid" | "inet4" | "inet6" => {
                ('t', format!("CAST({name} AS CHAR)"))
            }
            _ if ["", "binary"].contains(&self.charset.as_str()) || as_stored => {
                ('b', format!("HEX(CAST({name} AS BINARY))"))
            }
            _ => ('t', format!("CONVERT({name} USING utf8mb4)")),
        }
    }
}

fn shown(kind: char, value: Option<&[u8]>) -> String {
    match value.map(String::from_utf8_lossy) {
        None => "NULL".to_owned(),
        Some(text) if kind == 'f' => format!("f{:?}", text.parse::<f64>().expect("a float")),
        Some(text) => format!("{kind}{text:?}"),
    }
}

fn columns(client: &mut Client, table: &str) -> Vec<Column> {
    let select = "SELECT COLUMN_NAME, DATA_TYPE, CHARACTER_SET_NAME, NUMERIC_SCALE FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE()";
    let column = |record: Record| Column {
        name: record.text(0),
        data_type: record.text(1),
        charset: record.text(2),
        scale: record.number(3).unwrap_or(0),
    };
    client.rows(format!("{select} AND TABLE_NAME = {}", sql::string(table))).into_iter().map(column).collect()
}

fn mysql_rows(
    client: &mut Client,
    table: &str,
    columns: &[Column],
    as_stored: bool,
) -> Result<Vec<Vec<String>>, String> {
    let (kinds, expressions): (Vec<_>, Vec<_>) = columns.iter().map(|column| column.printed(as_stored)).unzip();
    let records = client
        .0
        .query(format!("SELECT {} FROM {}", expressions.join(", "), sql::name(table)))
        .map_err(|error| error.to_string())?;
    Ok(records
        .iter()
        .map(|record| kinds.iter().enumerate().map(|(index, kind)| shown(*kind, record.bytes(index))).collect())
        .collect())
}

fn sqlite_rows(connection: &Connection, table: &str, columns: &[Column]) -> rusqlite::Result<Vec<Vec<String>>> {
    let cell = |value: ValueRef<'_>, column: &Column| match value {
        ValueRef::Null => shown(' ', None),
        ValueRef::Integer(number) if column.data_type == "decimal" => shown('t', Some(number.to_string().as_bytes())),
        ValueRef::Real(number) if column.data_type == "decimal" => {
            let text = format!("{number:.*}", column.scale);
            let is_exact = text.parse::<f64>().is_ok_and(|read| (read - number).abs() <= number.abs() * f64::EPSILON);
            if is_exact { shown('t', Some(text.as_bytes())) } else { format!("f{number:?}") }
        }
        ValueRef::Integer(number) => shown('i', Some(number.to_string().as_bytes())),
        ValueRef::Real(number) => format!("f{number:?}"),
        // Only what SQLite's integers cannot hold may be text.
        ValueRef::Text(digits)
            if column.printed(false).0 == 'i' && String::from_utf8_lossy(digits).parse::<i64>().is_err() =>
        {
            shown('i', Some(digits))
        }
        ValueRef::Text(text) => shown('t', Some(text)),
        ValueRef::Blob(bytes) => shown('b', Some(hex::encode_upper(bytes).as_bytes())),
    };
    let names = sql::list(columns.iter().map(|column| sql::name(&column.name)));
    let mut select = connection.prepare(&format!("SELECT {names} FROM {}", sql::name(table)))?;
    select
        .query_map([], |row| {
            columns.iter().enumerate().map(|(index, column)| Ok(cell(row.get_ref(index)?, column))).collect()
        })?
        .collect()
}

pub(crate) fn same<T: Ord + std::fmt::Debug>(what: &str, mut wanted: Vec<T>, mut found: Vec<T>) -> Result<(), String> {
    wanted.sort();
    found.sort();
    if wanted == found {
        return Ok(());
    }
    let only = |these: &[T], others: &[T]| -> String {
        let lone = these.iter().filter(|item| others.binary_search(item).is_err());
        lone.take(3).map(|item| format!("\n    {:.2000}", format!("{item:?}"))).collect()
    };
    let counts = (wanted.len(), found.len());
    let source = only(&wanted, &found);
    let target = only(&found, &wanted);
    Err(format!("{what} differ, {counts:?}\n  only in the source:{source}\n  only in the target:{target}"))
}

impl Database<'_> {
    /// The names of its tables, without views and those that start with `_`.
    pub fn tables(&self) -> Vec<String> {
        let all = self.client().rows("SHOW FULL TABLES WHERE Table_type <> 'VIEW'");
        all.iter().map(|record| record.text(0)).filter(|name| !name.starts_with('_')).collect()
    }

    pub(crate) fn plain_client(&self) -> Client {
        let mut client = self.client();
        client.run("SET sql_mode = 'ALLOW_INVALID_DATES'");
        client
    }
}

/// A database that a target can be compared with.
pub trait Source {
    /// The names of the tables that a sync of all of it has.
    fn synced_tables(&self) -> Result<Vec<String>, String>;

    /// As [`Target::compare_table`].
    fn compare_table(&self, target: &Target<'_>, table: &str) -> Result<usize, String>;
}

impl Source for Database<'_> {
    fn synced_tables(&self) -> Result<Vec<String>, String> {
        Ok(self.tables())
    }

    fn compare_table(&self, target: &Target<'_>, table: &str) -> Result<usize, String> {
        target.compare_with_mysql(self, table)
    }
}

impl<S: Source> Source for &S {
    fn synced_tables(&self) -> Result<Vec<String>, String> {
        S::synced_tables(self)
    }

    fn compare_table(&self, target: &Target<'_>, table: &str) -> Result<usize, String> {
        S::compare_table(self, target, table)
    }
}

impl Target<'_> {
    /// What `--to` takes.
    pub fn url(&self) -> String {
        match self {
            Target::Sqlite(path) => format!("sqlite:{}", path.display()),
            Target::MySql(database) => database.root_url(),
            Target::Postgres(database) => database.url(),
            Target::Search(server, prefix, _) => server.url(prefix),
            Target::HBase(server, namespace, _) => server.url(namespace),
            Target::ClickHouse(server, database, _) => server.url(database),
            Target::Redis(server, prefix, _) => server.url(prefix),
        }
    }

    /// The server's port. `None` for a file.
    pub fn port(&self) -> Option<u16> {
        match self {
            Target::Sqlite(_) => None,
            Target::MySql(database) => Some(database.server.port),
            Target::Postgres(database) => Some(database.server.port),
            Target::Search(server, ..) => Some(server.port),
            Target::HBase(server, ..) => Some(server.port),
            Target::ClickHouse(server, ..) => Some(server.port),
            Target::Redis(server, ..) => Some(server.port),
        }
    }

    /// The prefix, the namespace, or ClickHouse's database.
    pub fn name(&self) -> &str {
        match self {
            Target::Search(_, name, _) | Target::HBase(_, name, _) => name,
            Target::ClickHouse(_, name, _) | Target::Redis(_, name, _) => name,
            Target::Sqlite(_) | Target::MySql(_) | Target::Postgres(_) => "",
        }
    }

    pub(crate) fn sqlite(path: &PathBuf) -> rusqlite::Result<Connection> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(*crate::PATIENCE).map(|()| connection)
    }

    /// Runs statements as the target's user would.
    pub fn run(&self, sql: &str) {
        match self {
            Target::Sqlite(path) => Self::sqlite(path).and_then(|connection| connection.execute_batch(sql)).expect(sql),
            Target::MySql(database) => database.run(sql),
            Target::Postgres(database) => database.client().run(sql),
            _ => panic!("it has no SQL"),
        }
    }

    /// The first value that a query returns.
    pub fn number(&self, sql: &str) -> Result<i64, String> {
        match self {
            Target::Sqlite(path) => Self::sqlite(path)
                .and_then(|connection| connection.query_row(sql, [], |row| row.get(0)))
                .map_err(|error| error.to_string()),
            Target::MySql(database) => {
                database.client().0.first(sql).map_err(|error| error.to_string())?.number(0).ok_or("no number".into())
            }
            Target::Postgres(database) => {
                database.try_client()?.0.first(sql).map_err(|error| error.cause)?.number(0).ok_or("no number".into())
            }
            _ => panic!("it has no SQL"),
        }
    }

    /// Waits until the sweep that ends a table's snapshot is applied, in a SQL target.
    ///
    /// The rows are equal before that, since a consumer holds the sweep back. A row that a test plants meanwhile, with
    /// a version below the snapshot's, is removed by the sweep.
    pub fn await_swept(&self, table: &str) {
        let swept =
            format!("SELECT COUNT(*) FROM _rowtide_tables WHERE source_table = '{table}' AND floor > generation");
        crate::wait_until("the snapshot is swept", || self.number(&swept) == Ok(1));
    }

    /// Two integer columns of each row.
    pub fn pairs(&self, table: &str, names: [&str; 2]) -> Result<Vec<[i64; 2]>, String> {
        let both = |row: &Vec<Option<String>>| Some([row[0].as_ref()?.parse().ok()?, row[1].as_ref()?.parse().ok()?]);
        Ok(self.texts(table, &names)?.iter().filter_map(both).collect())
    }

    /// These columns of each row, as text. `None` is NULL.
    pub fn texts(&self, table: &str, names: &[&str]) -> Result<Vec<Vec<Option<String>>>, String> {
        let select = format!("SELECT {} FROM {table}", names.join(", "));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let of_records = |records: rowtide_core::Result<Vec<rowtide_mysql::Record>>| {
            Ok(records.map_err(|error| error.cause)?.iter().map(|record| record.texts()).collect())
        };
        match self {
            Target::Sqlite(path) => {
                let casts = sql::list(names.iter().map(|name| format!("CAST({name} AS TEXT)")));
                let read = |connection: Connection| {
                    let mut select = connection.prepare(&format!("SELECT {casts} FROM {table}"))?;
                    select.query_map([], |row| (0..names.len()).map(|place| row.get(place)).collect())?.collect()
                };
                Self::sqlite(path).and_then(read).map_err(|error| error.to_string())
            }
            Target::MySql(database) => of_records(database.client().0.query(select)),
            Target::Postgres(database) => of_records(database.try_client()?.0.query(select)),
            _ => {
                let (_, rows) = self.rows_by_name(table, |_| false)?;
                Ok(rows.iter().map(|row| names.iter().map(|name| Some(text(row.get(*name)?))).collect()).collect())
            }
        }
    }

    /// For a store that is read whole: its list of the table's columns if it has one, and the rows.
    pub(crate) fn rows_by_name(
        &self,
        table: &str,
        is_binary: impl Fn(&str) -> bool,
    ) -> Result<(Option<Vec<String>>, Vec<NamedRow>), String> {
        let of_objects = |objects: Vec<crate::search::Fields>, column_of: fn(&str) -> String| {
            let value = |(field, json): (String, Box<serde_json::value::RawValue>)| {
                let name = column_of(&field);
                // Text that has no exact form comes with its bytes.
                let members = serde_json::from_str::<crate::search::Fields>(json.get()).ok();
                let text =
                    members.filter(|members| members.contains_key("base64")).and_then(|mut it| it.remove("text"));
                Search::value_of(&text.unwrap_or(json), is_binary(&name)).map(|value| (name, value))
            };
            (None, objects.into_iter().map(|fields| fields.into_iter().filter_map(value).collect()).collect())
        };
        Ok(match self {
            Target::Search(server, prefix, _) => {
                of_objects(server.documents(&format!("{prefix}{table}"))?, column_of_field)
            }
            Target::Redis(server, prefix, _) => of_objects(server.rows(prefix, table)?, str::to_owned),
            Target::HBase(server, namespace, _) => (None, server.rows(namespace, table)?),
            Target::ClickHouse(server, database, _) => {
                server.rows(database, table).map(|(names, rows)| (Some(names), rows))?
            }
            Target::Sqlite(_) | Target::MySql(_) | Target::Postgres(_) => unreachable!("it is asked in SQL"),
        })
    }

    /// The names of all the table's columns, and each row's values in these columns.
    fn read_table(
        &self,
        table: &str,
        columns: &[Column],
        as_stored: bool,
    ) -> Result<(Vec<String>, Vec<Vec<String>>), String> {
        match self {
            Target::Postgres(_) => unreachable!("its values are compared by the server"),
            Target::MySql(target) => {
                let mut client = target.plain_client();
                let names = self::columns(&mut client, table).into_iter().map(|column| column.name).collect();
                Ok((names, mysql_rows(&mut client, table, columns, as_stored)?))
            }
            Target::Search(..) | Target::HBase(..) | Target::ClickHouse(..) | Target::Redis(..) => {
                let is_binary = |name: &str| columns.iter().any(|it| it.name == name && it.printed(false).0 == 'b');
                Ok(named_rows(self.rows_by_name(table, is_binary)?, columns))
            }
            Target::Sqlite(path) => {
                let read = |connection: Connection| {
                    let names = connection
                        .prepare("SELECT name FROM pragma_table_info(?)")?
                        .query_map([table], |row| row.get(0))?
                        .collect::<Result<_, _>>()?;
                    Ok((names, sqlite_rows(&connection, table, columns)?))
                };
                Self::sqlite(path).and_then(read).map_err(|error| error.to_string())
            }
        }
    }

    /// Compares one table's columns and values with the source's. Returns how many rows were compared.
    pub fn compare_table(&self, source: &impl Source, table: &str) -> Result<usize, String> {
        source.compare_table(self, table)
    }

    fn compare_with_mysql(&self, source: &Database<'_>, table: &str) -> Result<usize, String> {
        let mut client = source.plain_client();
        let columns = columns(&mut client, table);
        if let Target::Postgres(target) = self {
            let printed = sql::list(columns.iter().map(|column| column.printed(false).1));
            let rows =
                client.0.query(format!("SELECT {printed} FROM {}", sql::name(table))).map_err(|error| error.cause)?;
            return compare_postgres::from_mysql(target, table, &columns, &rows);
        }
        // Only a server of the same product stores text as the source does.
        let as_stored = matches!(self, Target::MySql(target) if target.server.product == source.server.product);
        let (mut names, mut found) = self.read_table(table, &columns, as_stored)?;
        // A table without a key gets this one.
        names.retain(|name| name != "_row" || columns.iter().any(|column| column.name == *name));
        let mut wanted = mysql_rows(&mut client, table, &columns, as_stored)?;
        // Only MySQL has a negative zero.
        if !matches!(self, Target::MySql(target) if !target.server.is_mariadb()) {
            wanted
                .iter_mut()
                .chain(&mut found)
                .flatten()
                .filter(|cell| *cell == "f-0.0")
                .for_each(|cell| *cell = "f0.0".into());
        }
        let count = wanted.len();
        same(
            &format!("the columns of {table}"),
            columns.into_iter().map(|column| column.name).chain(["_version".into()]).collect(),
            names,
        )?;
        same(&format!("the rows of {table}"), wanted, found).map(|()| count)
    }

    /// Compares every table of the source. Returns how many rows were compared, or the first difference.
    pub fn compare(&self, source: &impl Source) -> Result<usize, String> {
        let counts = source.synced_tables()?.into_iter().map(|table| self.compare_table(source, &table));
        counts.sum::<Result<_, _>>().map_err(|difference| format!("{}: {difference}", self.url()))
    }

    /// Panics if the target differs from the source now.
    pub fn assert_equals(&self, source: &impl Source) {
        self.compare(source).unwrap_or_else(|difference| panic!("{difference}"));
    }

    /// Waits until the target equals the source. Panics if the sync ends first.
    pub fn await_equal(&self, source: &impl Source, sync: &crate::Running) {
        eventually(|| self.compare(source).map_err(|difference| format!("{difference}\n{}", sync.log_while_alive())));
    }
}
