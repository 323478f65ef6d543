//! Tables and messages for tests.

use crate::catalog::{Attribute, Table};
use crate::pgoutput::{LoggedColumn, Relation};
use rowtide_core::{ColumnType, TableName};

/// `columns` is like `1 id integer, 3 name text`. The first is the key.
pub fn table(columns: &str) -> Table {
    let column = |text: &str| {
        let [number, name, kind] = Vec::from_iter(text.splitn(3, ' '))[..] else { panic!("{text}") };
        Attribute {
            number: number.parse().unwrap(),
            name: name.into(),
            type_oid: kind.bytes().map(u32::from).sum(),
            modifier: -1,
            kind: ColumnType::postgres(kind),
            xmin: 1,
            collation: None,
            is_required: false,
            expression: 0,
            is_unlogged: false,
            fill: None,
            labels: Vec::new(),
            marks: Default::default(),
        }
    };
    let columns = Vec::from_iter(columns.split(", ").map(column));
    let last_number = columns.last().unwrap().number;
    Table { name: TableName::new("public", "t"), columns, last_number, key: vec![1], ..Table::default() }
}

pub fn relation(columns: &str) -> Relation {
    let Table { oid, name, columns, .. } = table(columns);
    let logged = |it: Attribute| LoggedColumn {
        is_identity: it.number == 1,
        name: it.name,
        type_oid: it.type_oid,
        modifier: it.modifier,
    };
    Relation { oid, name, columns: columns.into_iter().map(logged).collect() }
}

/// Values have spaces between them. `-` is NULL, and `~` is unchanged.
pub fn update(old: Option<&str>, new: &str) -> Vec<u8> {
    let mut data = [&b"w"[..], &[0; 24], b"U", &[0; 4]].concat();
    for (tag, values) in old.map(|old| (b'K', old)).into_iter().chain([(b'N', new)]) {
        data.extend([tag, 0, values.split(' ').count() as u8]);
        for value in values.split(' ') {
            match value {
                "-" => data.push(b'n'),
                "~" => data.push(b'u'),
                _ => data.extend([b"t\0\0\0", &[value.len() as u8][..], value.as_bytes()].concat()),
            }
        }
    }
    data
}
