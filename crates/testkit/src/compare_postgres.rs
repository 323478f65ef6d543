//! The comparisons that have PostgreSQL on a side. The server reads both sides' values into one type and prints them,
//! so a value is equal only if it could be had back whole.

use crate::compare::{Column, NamedRow, Source, same};
use crate::{PgClient, PgDatabase, Target};
use rowtide_net::Record;
use rowtide_postgres::sql;
use rusqlite::types::ValueRef;
use sha2::{Digest, Sha256};
use std::collections::{BTreeSet, HashMap};

type Outcome<T> = Result<T, String>;

fn query(client: &mut PgClient, sql: impl AsRef<[u8]>) -> Outcome<Vec<Record>> {
    client.0.query(sql).map_err(|error| error.cause)
}

/// The name and the type of each column. A type that users have made has no name here.
fn columns(client: &mut PgClient, table: &str) -> Outcome<Vec<[String; 3]>> {
    let rows = query(
        client,
        format!(
            "SELECT attname, format_type(atttypid, atttypmod), CASE WHEN atttypid < 12000 THEN format_type(atttypid, atttypmod) \
         ELSE format_type(nullif(typbasetype, 0), typtypmod) END FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
         WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            sql::text(table)
        ),
    )?;
    Ok(rows.iter().map(|row| [0, 1, 2].map(|index| row.text(index))).collect())
}

/// Has the server print rows of expressions.
fn printed(client: &mut PgClient, rows: Vec<Vec<String>>) -> Outcome<Vec<Vec<Option<String>>>> {
    let values =
        |rows: &[Vec<String>]| format!("VALUES {};", sql::list(rows.iter().map(|row| format!("({})", row.join(",")))));
    Ok(query(client, String::from_iter(rows.chunks(500).map(values)))?.iter().map(Record::texts).collect())
}

fn selected(client: &mut PgClient, list: &str, table: &str) -> Outcome<Vec<Vec<Option<String>>>> {
    let only = if client.value(&format!("SELECT relkind FROM pg_class WHERE oid = to_regclass({})", sql::text(table)))
        == "p"
    {
        ""
    } else {
        "ONLY"
    };
    Ok(query(client, format!("SELECT {list} FROM {only} {table}"))?.iter().map(Record::texts).collect())
}

fn same_columns(table: &str, wanted: impl Iterator<Item = String>, found: impl Iterator<Item = String>) -> Outcome<()> {
    let plain = |name: &String| !["_version", "_row", "_rowtide"].contains(&name.as_str());
    same(&format!("the columns of {table}"), wanted.filter(plain).collect(), found.filter(plain).collect())
}

impl Source for PgDatabase<'_> {
    /// Each is as a statement names it.
    fn synced_tables(&self) -> Outcome<Vec<String>> {
        let all = "SELECT oid::regclass FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p') AND NOT relispartition \
            AND relpersistence <> 't' AND relname !~ '^_' ORDER BY 1";
        Ok(query(&mut self.try_client()?, all)?.iter().map(|row| row.text(0)).collect())
    }

    fn compare_table(&self, target: &Target<'_>, table: &str) -> Outcome<usize> {
        let client = &mut self.try_client()?;
        let ours = columns(client, table)?;
        let names = sql::list(ours.iter().map(|[name, ..]| sql::name(name)));
        let mut wanted = selected(client, &names, table)?;
        let mut found = if let Target::Postgres(target) = target {
            let theirs = columns(&mut target.try_client()?, table)?;
            let is_custom = |name: &String| {
                ours.iter().any(|[ours, _, kind]| {
                    ours == name && (kind.is_empty() || kind.contains("public.") || kind.starts_with("reg"))
                })
            };
            let typed = |[name, _, kind]: &[String; 3]| {
                if is_custom(name) || name.starts_with('_') { name.clone() } else { format!("{name} {kind}") }
            };
            same_columns(table, ours.iter().map(typed), theirs.iter().map(typed))?;
            selected(&mut target.try_client()?, &names, table)?
        } else {
            let bare =
                client.value(&format!("SELECT relname FROM pg_class WHERE oid = to_regclass({})", sql::text(table)));
            let is_binary = |name: &str| ours.iter().any(|[ours, _, kind]| ours == name && kind == "bytea");
            let (held, rows) = named_rows(target, &bare, is_binary)?;
            // A store without columns shows only those that have a value.
            let known = ours
                .iter()
                .map(|[name, ..]| name.clone())
                .filter(|_| matches!(target, Target::Search(..) | Target::HBase(..) | Target::Redis(..)));
            same_columns(
                table,
                ours.iter().map(|[name, ..]| name.clone()),
                BTreeSet::from_iter(held.into_iter().chain(known)).into_iter(),
            )?;
            let literal = |row: &NamedRow, [name, kind, _]: &[String; 3]| match row.get(name) {
                None => format!("NULL::{kind}"),
                Some(bytes) if is_binary(name) => format!("'\\x{}'::{kind}", hex::encode(bytes)),
                Some(text) => format!("{}::{kind}", sql::text(&String::from_utf8_lossy(text))),
            };
            printed(client, rows.iter().map(|row| ours.iter().map(|column| literal(row, column)).collect()).collect())?
        };
        for (cell, [.., kind]) in wanted.iter_mut().chain(&mut found).flat_map(|row| row.iter_mut().zip(&ours)) {
            let is_json = kind.starts_with("json");
            match (target, cell.as_deref()) {
                (Target::Search(..), Some("null")) if is_json => *cell = None,
                (Target::Sqlite(_) | Target::MySql(_), Some("-0"))
                    if ["real", "double precision"].contains(&kind.as_str()) =>
                {
                    *cell = Some("0".into())
                }
                _ => {}
            }
        }
        let count = wanted.len();
        same(&format!("the rows of {table}"), wanted, found).map(|()| count)
    }
}

/// The names of the table's columns, and its rows.
fn named_rows(
    target: &Target<'_>,
    table: &str,
    is_binary: impl Fn(&str) -> bool,
) -> Outcome<(Vec<String>, Vec<NamedRow>)> {
    let named = |names: &[String], values: Vec<Option<Vec<u8>>>| {
        names.iter().cloned().zip(values).filter_map(|(name, value)| Some((name, value?))).collect()
    };
    match target {
        Target::Postgres(_) => unreachable!("its values need no reading"),
        Target::MySql(database) => {
            let mut client = database.plain_client();
            let table = rowtide_mysql::sql::name(table);
            let mut ask = |sql: String| client.0.query(sql).map_err(|error| error.cause);
            let names = Vec::from_iter(ask(format!("SHOW COLUMNS FROM {table}"))?.iter().map(|row| row.text(0)));
            let rows = ask(format!("SELECT * FROM {table}"))?.into_iter().map(|row| named(&names, row.0)).collect();
            Ok((names, rows))
        }
        Target::Sqlite(path) => {
            let bytes = |value: ValueRef<'_>| match value {
                ValueRef::Null => None,
                ValueRef::Integer(number) => Some(number.to_string().into_bytes()),
                ValueRef::Real(number) => Some(format!("{number:?}").into_bytes()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(bytes.to_vec()),
            };
            let read = |connection: rusqlite::Connection| {
                let mut select = connection.prepare(&format!("SELECT * FROM {}", sql::name(table)))?;
                let names = Vec::from_iter(select.column_names().map(String::from));
                let row = |row: &rusqlite::Row<'_>| {
                    Ok(named(&names, (0..names.len()).map(|index| bytes(row.get_ref_unwrap(index))).collect()))
                };
                let rows = select.query_map([], row)?.collect::<Result<_, _>>()?;
                Ok((names, rows))
            };
            Target::sqlite(path).and_then(read).map_err(|error| error.to_string())
        }
        _ => target.rows_by_name(table, is_binary).map(|(names, rows)| {
            (names.unwrap_or_else(|| rows.iter().flat_map(HashMap::keys).cloned().collect()), rows)
        }),
    }
}

/// A name that PostgreSQL cannot have ends in a hash, as the docs say.
fn held_name(name: &str, is_column: bool) -> String {
    let is_reserved = is_column && ["xmin", "xmax", "cmin", "cmax", "ctid", "tableoid"].contains(&name);
    match name.len() > 63 || is_reserved {
        true => format!("{}_{}", &name[..name.floor_char_boundary(50)], hex::encode(&Sha256::digest(name)[..6])),
        false => name.into(),
    }
}

/// The expression that the docs give for a date of MySQL.
fn held_date(text: &str) -> String {
    let [year, month, day] = [0..4, 5..7, 8..10].map(|digits| text[digits].parse::<i32>().expect("a date"));
    let time = format!("interval '{}'", text.get(11..).unwrap_or("0"));
    format!(
        "CASE WHEN {year} + {month} + {day} = 0 AND {time} = '0' THEN timestamp '-infinity' \
         WHEN {year} > 0 AND {month} > 0 AND extract(day FROM make_date(greatest({year}, 1), greatest({month}, 1), 1) + {day} - 1) = {day} \
         THEN make_date(greatest({year}, 1), greatest({month}, 1), 1) + {day} - 1 + {time} \
         ELSE date '10000-01-01' + {year} * 416 + {month} * 32 + {day} + {time} END"
    )
}

/// `rows` are as [`Column::printed`] gives them.
pub(crate) fn from_mysql(target: &PgDatabase<'_>, table: &str, ours: &[Column], rows: &[Record]) -> Outcome<usize> {
    let client = &mut target.try_client()?;
    let held = sql::name(&held_name(table, false));
    let theirs = columns(client, &held)?;
    same_columns(
        table,
        ours.iter().map(|column| held_name(&column.name, true)),
        theirs.iter().map(|[name, ..]| name.clone()),
    )?;
    let kind = |column: &Column| match (column.printed(false).0, column.data_type.as_str()) {
        (_, "date" | "datetime" | "timestamp") => "timestamp",
        (_, "time") => "interval",
        (_, "json") => "jsonb",
        (_, "inet4") => "inet",
        ('i', _) | (_, "decimal") => "numeric",
        ('f', _) => "float8",
        ('b', _) => "bytea",
        _ => "text",
    };
    let literal = |(column, value): (&Column, Option<String>)| match (kind(column), value) {
        (kind, None) => format!("NULL::{kind}"),
        ("timestamp", Some(text)) => held_date(&text),
        ("bytea", Some(digits)) => format!("'\\x{digits}'::bytea"),
        (kind, Some(text)) => {
            let text = text.replace('\u{FDD0}', "\u{FDD0}\u{FDD0}").replace('\0', "\u{FDD0}0");
            let zeros =
                |piece: &str| if kind == "jsonb" { piece.replace("\\u0000", "\u{FDD0}0") } else { piece.into() };
            format!("{}::{kind}", sql::text(&Vec::from_iter(text.split("\\\\").map(zeros)).join("\\\\")))
        }
    };
    let wanted = printed(client, rows.iter().map(|row| ours.iter().zip(row.texts()).map(literal).collect()).collect())?;
    let expression = |column: &Column| {
        let name = held_name(&column.name, true);
        let held = theirs.iter().find(|[theirs, ..]| *theirs == name).map_or("", |[_, kind, _]| kind);
        match (sql::name(&name), held) {
            (name, "boolean") => format!("{name}::int::numeric"),
            (name, _) if held.starts_with("bit(") => {
                format!("({name}::bigint + 2::numeric ^ 64)::numeric(21) % (2::numeric ^ 64)::numeric(21)")
            }
            // A key whose bytes have no exact text ends in those.
            (name, "text") => format!("regexp_replace({name}, '(?<!\u{FDD0})\u{FDD0}x[0-9a-f]+$', '')"),
            (name, _) => format!("{name}::{}", kind(column)),
        }
    };
    let found = selected(client, &sql::list(ours.iter().map(expression)), &held)?;
    same(&format!("the rows of {table}"), wanted, found).map(|()| rows.len())
}
