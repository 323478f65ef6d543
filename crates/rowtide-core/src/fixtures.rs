//! Short ways to write schemas and rows in unit tests.

use crate::{Cell, Column, ColumnType, Key, KeyPart, Schema, TableName, Version};

/// The first revision of `shop.orders`. Each column is written `id name type`, and the first is the key.
pub fn schema(columns: &[&str]) -> Schema {
    let column = |text: &&str| {
        let mut words = text.splitn(3, ' ');
        Column {
            id: words.next().unwrap().parse().unwrap(),
            name: words.next().unwrap().to_owned(),
            kind: ColumnType::parse(words.next().unwrap()).unwrap(),
            fill: None,
            traits: Default::default(),
        }
    };
    Schema {
        name: TableName::new("shop", "orders"),
        generation: Version(1),
        revision: 1,
        columns: columns.iter().map(column).collect(),
        key: vec![KeyPart { column: 0, prefix: None }],
        ..Schema::default()
    }
}

/// Packs words as cells. A word is `NULL`, text if it begins with `'`, and otherwise a number.
pub fn key(words: &str) -> Key {
    let cells = words.split(' ').map(|word| match word.strip_prefix('\'') {
        Some(text) => Cell::Text(text.as_bytes()),
        None if word == "NULL" => Cell::Null,
        None => Cell::Number(word.as_bytes()),
    });
    cells.collect()
}

/// A packed row, written as for [`key`].
pub fn row(words: &str) -> Vec<u8> {
    key(words).0
}
