//! Fuzzes the parser of pgoutput and the decoder of its rows. Each message follows its length, in two bytes.
//!
//! Each description of a table stands for what the catalog shows, so rows also meet the shapes before and after theirs.

#![no_main]

use rowtide_core::formats::{Debezium, DebeziumOptions, Decimals, Fields, Format};
use rowtide_core::message::Encoder;
use rowtide_core::{Batch, ColumnType, Op, Origin, Version};
use rowtide_postgres::catalog::{Attribute, Table};
use rowtide_postgres::pgoutput::{LoggedColumn, Message, Relation, RowChange, parse};
use rowtide_postgres::{RowDecoder, Transition};
use std::sync::Arc;

const TYPES: [(u32, &str); 16] = [
    (16, "boolean"),
    (17, "bytea"),
    (23, "integer"),
    (600, "point"),
    (700, "real"),
    (790, "money"),
    (1007, "integer[]"),
    (1082, "date"),
    (1083, "time without time zone"),
    (1114, "timestamp without time zone"),
    (1184, "timestamp with time zone"),
    (1186, "interval"),
    (1266, "time with time zone"),
    (1562, "bit varying"),
    (1700, "numeric"),
    (3904, "public.hstore"),
];

/// A column keeps its number if `earlier` has its name.
fn table_of(relation: &Relation, earlier: &Table) -> Table {
    let mut last_number = earlier.last_number;
    let attribute = |LoggedColumn { name, type_oid, modifier, .. }: &LoggedColumn| Attribute {
        number: earlier.columns.iter().find(|column| column.name == *name).map(|column| column.number).unwrap_or_else(
            || {
                last_number += 1;
                last_number
            },
        ),
        name: name.clone(),
        type_oid: *type_oid,
        modifier: *modifier,
        kind: ColumnType::postgres(TYPES.iter().find(|(oid, _)| oid == type_oid).map_or("text", |(_, name)| name)),
        xmin: 0,
        is_required: type_oid % 2 == 0,
        expression: 0,
        is_unlogged: false,
        fill: None,
        labels: Vec::new(),
        collation: Default::default(),
        marks: Default::default(),
    };
    let mut columns = Vec::from_iter(relation.columns.iter().map(attribute));
    columns.sort_by_key(|column| column.number);
    columns.dedup_by_key(|column| column.number);
    Table {
        key: columns.iter().take(1).map(|column| column.number).collect(),
        columns,
        last_number,
        ..Table::default()
    }
}

fn decode(change: &RowChange<'_>, relation: &Relation, [base, latest]: &[Table; 2]) -> Option<()> {
    let schema = Arc::new(latest.schema());
    let mut batch = Batch { origins: vec![Origin::default()], ..Batch::default() };
    let images = RowDecoder::new(relation, base, latest, latest)?.decode(change, &mut batch.bytes).ok()?;
    batch.push(&schema, Version(1), Op::Update, images.before, images.after);
    let decimals = Decimals::Precise;
    let options = DebeziumOptions {
        name: String::new(),
        schemas: false,
        decimals,
        tombstones: false,
        truncates: false,
        table_in_key: false,
        unsigned_as_decimal: false,
    };
    let formats = [Format::Rowtide(Encoder::default()), Format::Debezium(Debezium::new(options, Fields::default()))];
    formats.into_iter().try_for_each(|mut format| format.lines(&batch, &mut std::io::sink()).ok())
}

fn run(mut input: &[u8]) -> Option<()> {
    let mut tables: [Table; 2] = Default::default();
    let mut relations = Vec::new();
    loop {
        let length = u16::from_be_bytes(input.split_off(..2)?.try_into().ok()?);
        let data = [&b"w"[..], &[0; 24], input.split_off(..length.into())?].concat();
        let _ = parse(&data[25..]);
        match parse(&data).ok()? {
            // The server numbers no more columns than this.
            Message::Relation(relation) if usize::from(tables[1].last_number) + relation.columns.len() <= 1600 => {
                tables = [tables[1].clone(), table_of(&relation, &tables[1])];
                Transition::between(&tables[0], &tables[1]);
                relations.insert(0, relation);
            }
            Message::Row(change) => {
                relations.iter().take(2).for_each(|relation| _ = decode(&change, relation, &tables))
            }
            _ => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    run(input);
});
