//! Fuzzes the DDL parser and `follow`.
//!
//! The first byte picks the dialect and the SQL mode. Then come statements about one table, with `;` and a line break
//! between them.

#![no_main]

use rowtide_core::Schema;
use rowtide_core::message::{schema_from_json, schema_to_json};
use rowtide_mysql::ddl::{Creation, Session, Statement, follow};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((dialect, text)) = rowtide_fuzz::dialect(input) else { return };
    let sql_mode = [1 << 22, 0, 1 << 2 | 1 << 20, 1 << 31][usize::from(input[0] >> 1 & 3)];
    let session =
        Session { dialect, database: "d", sql_mode, time_zone: Some("-09:30"), explicit_timestamp_defaults: true };
    let mut empty = Schema::default();
    empty.traits.collation = dialect.collation(255).cloned();
    let mut schema = empty.clone();
    for statement in String::from_utf8_lossy(text).split(";\n") {
        let followed = match Statement::parse(statement, &session) {
            Statement::Create { creation: Creation::Columns(elements), .. } => follow(&empty, &elements, &session),
            Statement::Alter { alterations: Some(alterations), .. } => follow(&schema, &alterations, &session),
            _ => None,
        };
        if let Some(followed) = followed.filter(|followed| followed.schema.validate().is_ok()) {
            schema = followed.schema;
            let _ = schema_from_json(schema.name.clone(), &schema_to_json(&schema, true));
        }
    }
});
