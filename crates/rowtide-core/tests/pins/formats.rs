//! Debezium's and Canal's formats, which other people's consumers read.

use crate::messages::{assert_same_lines, lines, record_keys, released_batch};
use jiff::tz::{self, TimeZone};
use rowtide_core::formats::{Canal, Debezium, DebeziumOptions, Decimals, Fields, Format};
use rowtide_core::{Batch, Ddl, DdlKind, Op};
use std::sync::Arc;

/// The last member with each of these names holds the time of writing.
const DEBEZIUM_CLOCKS: &[&str] = &["ts_ms", "ts_us", "ts_ns"];
const CANAL_CLOCKS: &[&str] = &["ts"];

fn debezium(schemas: bool, decimals: Decimals, truncates: bool) -> Format {
    let options = DebeziumOptions {
        name: "rowtide".into(),
        schemas,
        decimals,
        tombstones: true,
        truncates,
        table_in_key: false,
        unsigned_as_decimal: false,
    };
    Format::Debezium(Debezium::new(options, Fields::default()))
}

fn canal() -> Format {
    Format::Canal(Canal::new(TimeZone::fixed(tz::offset(8)), Fields::default(), true))
}

/// The ALTER of the released messages, as a capture passes it on.
fn statement() -> Batch {
    let mut batch = released_batch();
    batch.changes = vec![batch.changes[8]];
    batch.changes[0].op = Op::Ddl;
    let text = "ALTER TABLE notes RENAME COLUMN body TO text, ADD stars DECIMAL(2,1) DEFAULT 1.5".into();
    batch.origins[batch.changes[0].origin].ddl = Some(Arc::new(Ddl { kind: DdlKind::Alter, text }));
    batch
}

fn without_clocks(text: &str, clocks: &[&str]) -> String {
    let strip = |line: String, clock: &&str| {
        let member = format!("\"{clock}\":");
        let (before, after) = line.rsplit_once(&member).unwrap();
        [before, &member, after.trim_start_matches(|character: char| character.is_ascii_digit())].concat()
    };
    text.split_inclusive('\n').map(|line| clocks.iter().fold(line.to_owned(), strip)).collect()
}

#[track_caller]
fn assert_writes(format: Format, batch: &Batch, clocks: &[&str], released: &str) {
    let released = released.replace("rowtide-0.1.0", concat!("rowtide-", env!("CARGO_PKG_VERSION")));
    assert_same_lines(&without_clocks(&lines(format, batch), clocks), &without_clocks(&released, clocks));
}

#[test]
fn debezium_rows() {
    let released = include_str!("fixtures/debezium.jsonl");
    assert_writes(debezium(false, Decimals::Text, true), &released_batch(), DEBEZIUM_CLOCKS, released);
}

#[test]
fn debezium_rows_with_their_schemas() {
    let released = include_str!("fixtures/debezium_schemas.jsonl");
    assert_writes(debezium(true, Decimals::Precise, false), &released_batch(), DEBEZIUM_CLOCKS, released);
}

#[test]
fn debezium_statements() {
    let released = include_str!("fixtures/debezium_statement.jsonl");
    assert_writes(debezium(true, Decimals::Text, false), &statement(), &["ts_ms"], released);
}

#[test]
fn debezium_keys() {
    let format = || debezium(false, Decimals::Text, false);
    assert_eq!(
        record_keys(format(), &released_batch()),
        [r#"{"id":1}"#, r#"{"id":18446744073709551615}"#, r#"{"topic":"a","n":1}"#, r#"{"topic":"a","n":2}"#]
    );
    assert_eq!(record_keys(format(), &statement()), [r#"{"databaseName":"store"}"#]);
}

#[test]
fn canal_rows() {
    assert_writes(canal(), &released_batch(), CANAL_CLOCKS, include_str!("fixtures/canal.jsonl"));
}

#[test]
fn canal_statements() {
    assert_writes(canal(), &statement(), CANAL_CLOCKS, include_str!("fixtures/canal_statement.jsonl"));
}

#[test]
fn canal_keys() {
    assert_eq!(
        record_keys(canal(), &released_batch()),
        [
            r#"{"database":"store","table":"kinds","key":{"id":"1"}}"#,
            r#"{"database":"store","table":"kinds","key":{"id":"18446744073709551615"}}"#,
            r#"{"database":"store","table":"notes","key":{"topic":"a","n":"1"}}"#,
            r#"{"database":"store","table":"notes","key":{"topic":"a","n":"2"}}"#,
            r#"{"database":"store","table":"notes"}"#,
        ]
    );
}
