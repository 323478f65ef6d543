//! rowtide's own messages, and their keys in Kafka.

use rowtide_core::formats::Format;
use rowtide_core::message::{Decoder, Encoder, peek};
use rowtide_core::{Batch, Cell, Op, Version};

/// A capture of MySQL with every op, most types, an ALTER and a partial row image.
const MESSAGES: &str = include_str!("fixtures/messages.jsonl");

pub fn released_batch() -> Batch {
    let mut decoder = Decoder::default();
    let mut batch = Batch::default();
    for line in MESSAGES.lines() {
        decoder.decode(line.as_bytes(), &mut batch, |_| true).unwrap();
    }
    batch
}

pub fn lines(mut format: Format, batch: &Batch) -> String {
    let mut text = Vec::new();
    format.lines(batch, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// Without repeats in a row. A key decides the partition, and what a topic's compaction keeps.
pub fn record_keys(mut format: Format, batch: &Batch) -> Vec<String> {
    let mut keys = Vec::new();
    let outcome = format.records(batch, &mut |record| {
        keys.push(String::from_utf8(record.key.to_vec()).unwrap());
        Ok(())
    });
    outcome.unwrap();
    keys.dedup();
    keys
}

/// Line by line, so that a failure shows the one that differs.
#[track_caller]
pub fn assert_same_lines(written: &str, released: &str) {
    for (written, released) in written.split('\n').zip(released.split('\n')) {
        assert_eq!(written, released);
    }
    assert_eq!(written.len(), released.len());
}

#[test]
fn messages_are_written_as_they_were_read() {
    assert_same_lines(&lines(Format::Rowtide(Encoder::default()), &released_batch()), MESSAGES);
}

#[test]
fn messages_keep_their_meaning() {
    use Op::*;
    let batch = released_batch();
    let ops = Vec::from_iter(batch.changes.iter().map(|change| change.op));
    assert_eq!(
        ops,
        [Schema, Schema, Read, Read, Sweep, Sweep, Insert, Update, Schema, Delete, Insert, Delete, Truncate]
    );

    let full_row = &batch.changes[3];
    assert_eq!(full_row.version, Version(3_863_096_119_500_210_184));
    let cell = |name| batch.keyed_row(full_row).unwrap().cell(batch.schemas[full_row.schema].position(name).unwrap());
    assert_eq!(cell("id"), Cell::Number(b"18446744073709551615"));
    assert_eq!(cell("price"), Cell::Text(b"-12.5000"));
    assert_eq!(cell("essay"), Cell::Text(b"a \"b\"\n\\"));
    assert_eq!(cell("bytes"), Cell::Bytes(b"\x00\xfe\x27"));
    assert_eq!(cell("inexact"), Cell::Inexact { stored: b"\xa3\xc0", text: b"?" });

    let partial_row = batch.keyed_row(&batch.changes[11]).unwrap();
    assert_eq!(Vec::from_iter(partial_row), [Cell::Text(b"a"), Cell::Number(b"2"), Cell::Absent, Cell::Absent]);
}

/// That is how a new state finds the highest version in a file that it appends to.
#[test]
fn a_version_is_found_at_the_start_of_a_line() {
    for (line, change) in MESSAGES.lines().zip(released_batch().changes) {
        assert_eq!(peek(line.as_bytes()), Some((change.version, change.op == Op::Schema)));
    }
}

#[test]
fn a_record_key_names_the_row_or_the_op() {
    assert_eq!(
        record_keys(Format::Rowtide(Encoder::default()), &released_batch()),
        [
            r#"{"database":"store","table":"kinds","key":"schema"}"#,
            r#"{"database":"store","table":"notes","key":"schema"}"#,
            r#"{"database":"store","table":"kinds","key":{"id":1}}"#,
            r#"{"database":"store","table":"kinds","key":{"id":18446744073709551615}}"#,
            r#"{"database":"store","table":"kinds","key":"sweep"}"#,
            r#"{"database":"store","table":"notes","key":"sweep"}"#,
            r#"{"database":"store","table":"notes","key":{"topic":"a","n":1}}"#,
            r#"{"database":"store","table":"notes","key":"schema"}"#,
            r#"{"database":"store","table":"notes","key":{"topic":"a","n":1}}"#,
            r#"{"database":"store","table":"notes","key":{"topic":"a","n":2}}"#,
            r#"{"database":"store","table":"notes","key":"truncate"}"#,
        ]
    );
}
