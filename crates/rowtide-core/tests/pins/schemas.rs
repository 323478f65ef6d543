//! Column types and schemas, as messages and targets hold them.

use rowtide_core::message::{schema_from_json, schema_to_json};
use rowtide_core::{Cell, Collation, ColumnType, KeyPart, TableName, Version};

/// Without the closing brace, since `schema` messages add their indexes.
const SCHEMA: &str = concat!(
    r#"{"generation":"3863096119500210179","revision":2,"key":[["topic",20],"n"],"#,
    r#""columns":[[1,"topic","varchar(40) collate utf8mb4_0900_ai_ci"],[2,"n","int"],[5,"stars","decimal(2,1)","1.5"]],"#,
    r#""renamed":{"stars":["score"]}"#
);

#[test]
fn each_type_has_one_spelling() {
    use ColumnType::*;
    let collation = || Collation::new("utf8_bin").unwrap();
    let labels = || vec!["a,b".to_owned(), r"it's\".to_owned()];
    let int = |bytes, unsigned| Int { bytes, unsigned, boolean: false };
    for (kind, text) in [
        (Int { bytes: 1, unsigned: false, boolean: true }, "tinyint(1)"),
        (int(1, false), "tinyint"),
        (int(2, true), "smallint unsigned"),
        (int(3, false), "mediumint"),
        (int(4, false), "int"),
        (int(8, true), "bigint unsigned"),
        (Decimal { precision: 10, scale: 0 }, "decimal(10,0)"),
        (Float, "float"),
        (Double, "double"),
        (Bit(1), "bit(1)"),
        (Year, "year"),
        (Date, "date"),
        (Time(0), "time"),
        (Time(1), "time(1)"),
        (DateTime(0), "datetime"),
        (DateTime(6), "datetime(6)"),
        (Timestamp(0), "timestamp"),
        (Timestamp(3), "timestamp(3)"),
        (Char { length: 1, collation: collation() }, "char(1) collate utf8mb3_bin"),
        (VarChar { length: 80, collation: collation() }, "varchar(80) collate utf8mb3_bin"),
        (Text { size: 1, collation: collation() }, "tinytext collate utf8mb3_bin"),
        (Text { size: 2, collation: collation() }, "text collate utf8mb3_bin"),
        (Text { size: 3, collation: collation() }, "mediumtext collate utf8mb3_bin"),
        (Text { size: 4, collation: collation() }, "longtext collate utf8mb3_bin"),
        (Binary(16), "binary(16)"),
        (VarBinary(9), "varbinary(9)"),
        (Blob { size: 1 }, "tinyblob"),
        (Blob { size: 2 }, "blob"),
        (Blob { size: 3 }, "mediumblob"),
        (Blob { size: 4 }, "longblob"),
        (Enum { labels: labels(), collation: collation() }, r"enum('a,b','it''s\') collate utf8mb3_bin"),
        (Set { labels: labels(), collation: collation() }, r"set('a,b','it''s\') collate utf8mb3_bin"),
        (Json, "json"),
        (Geometry("geometry"), "geometry"),
        (Geometry("geometrycollection"), "geometrycollection"),
        (Vector(3), "vector(3)"),
        (Uuid, "uuid"),
        (Inet4, "inet4"),
        (Inet6, "inet6"),
    ] {
        assert_eq!(kind.to_string(), text);
        assert_eq!(ColumnType::parse(text), Some(kind));
    }
}

#[test]
fn a_stored_schema_is_read_and_written_alike() {
    let with_indexes = format!(r#"{SCHEMA},"indexes":[["stars",["topic",4]]]}}"#);
    let schema = schema_from_json(TableName::new("store", "notes"), &with_indexes).unwrap();
    let part = |column, prefix| KeyPart { column, prefix };
    assert_eq!(schema.age(), (Version(3_863_096_119_500_210_179), 2));
    assert_eq!(schema.key, [part(0, Some(20)), part(1, None)]);
    assert_eq!(schema.indexes[0].parts, [part(2, None), part(0, Some(4))]);

    let stars = &schema.columns[2];
    assert_eq!(stars.id, 5);
    assert_eq!(stars.fill_cell(), Cell::Text(b"1.5"));
    assert_eq!(Vec::from_iter(stars.names()), ["stars", "score"]);

    assert_eq!(schema_to_json(&schema, true), with_indexes);
    assert_eq!(schema_to_json(&schema, false), format!("{SCHEMA}}}"));
}
