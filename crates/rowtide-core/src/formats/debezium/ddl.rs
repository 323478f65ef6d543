//! Encodes DDL statements as Debezium's schema change messages.

use super::schemas::{self, field, plain};
use super::{Debezium, Part, Template};
use crate::formats::{VERSION_FIELD, bare_type, jdbc_code, now_micros};
use crate::{Batch, Change, Column, ColumnType, DdlKind, Result, Schema};
use serde_json::{Value, json};
use std::io::Write;

/// The message's key and value. `None` for a TRUNCATE, which is not a schema change.
pub(super) fn message(
    format: &mut Debezium,
    batch: &Batch,
    change: &Change,
    template: &Template,
) -> Result<Option<[Vec<u8>; 2]>> {
    let schema = &batch.schemas[change.schema];
    let origin = &batch.origins[change.origin];
    let Some(ddl) = &origin.ddl else { return Ok(None) };
    let kind = match ddl.kind {
        DdlKind::Create => "CREATE",
        DdlKind::Alter | DdlKind::Rename => "ALTER",
        DdlKind::Drop => "DROP",
        DdlKind::Truncate => return Ok(None),
    };
    let database = json!(schema.name.database);
    let table_change = json!({"type": kind, "id": format!("\"{}\".\"{}\"", schema.name.database, schema.name.table), "table": table(schema)});
    let mut value = b"{\"source\":".to_vec();
    template.write_source(&mut value, change, origin);
    let now_ms = now_micros() / 1000;
    let text = json!(ddl.text);
    let version = change.version;
    let _ = write!(
        value,
        r#","ts_ms":{now_ms},"databaseName":{database},"schemaName":null,"ddl":{text},"tableChanges":[{table_change}],"{VERSION_FIELD}":"{version}""#
    );
    format.fields.write(&mut value, origin);
    value.push(b'}');
    let key = format!("{{\"databaseName\":{database}}}").into_bytes();
    let ours = format.fields.clone();
    let key = Part {
        name: "io.debezium.connector.mysql.SchemaChangeKey",
        fields: &|| plain("databaseName:string"),
        json: key,
    };
    let fields = &|| [value_fields(), schemas::ours(&ours)].concat();
    let value = Part { name: "io.debezium.connector.mysql.SchemaChangeValue", fields, json: value };
    format.framed(&schema.name, change.op, [key, value]).map(Some)
}

/// Describes the table after the statement. It is null if the table is gone, or its schema is not known yet.
fn table(schema: &Schema) -> Value {
    let column = |(position, column): (u32, &Column)| {
        let name: String = bare_type(&column.kind).chars().take_while(char::is_ascii_alphabetic).collect();
        let name = name.to_uppercase()
            + if matches!(column.kind, ColumnType::Int { unsigned: true, .. }) { " UNSIGNED" } else { "" };
        let (length, scale) = match column.kind {
            ColumnType::Decimal { precision, scale } => (Some(precision.into()), Some(scale)),
            ColumnType::Char { length, .. }
            | ColumnType::VarChar { length, .. }
            | ColumnType::Binary(length)
            | ColumnType::VarBinary(length) => (Some(length), None),
            _ => (None, None),
        };
        json!({
            "name": column.name, "jdbcType": jdbc_code(&column.kind), "typeName": name, "typeExpression": name, "length": length, "scale": scale,
            "charsetName": column.kind.collation().map(|collation| collation.charset()), "position": position,
            "optional": !column.traits.required, "autoIncremented": column.traits.auto_increment, "generated": column.traits.auto_increment,
        })
    };
    if schema.columns.is_empty() {
        return Value::Null;
    }
    json!({
        "defaultCharsetName": schema.traits.collation.as_ref().map(|collation| collation.charset()),
        "primaryKeyColumnNames": schema.key_columns().map(|column| &column.name).collect::<Vec<_>>(),
        "columns": (1..).zip(&schema.columns).map(column).collect::<Vec<_>>(),
    })
}

fn value_fields() -> Vec<Value> {
    let list = |name: &str, items: Value| field(name, "array", false, json!({"items": items}));
    let record = |fields: Vec<Value>| json!({"type": "struct", "fields": fields, "optional": false});
    let column = "name:string jdbcType:int32 typeName:string typeExpression:string? charsetName:string? length:int32? scale:int32? \
        position:int32 optional:boolean? autoIncremented:boolean? generated:boolean?";
    let lists = vec![
        list("primaryKeyColumnNames", json!({"type": "string", "optional": false})),
        list("columns", record(plain(column))),
    ];
    let table =
        field("table", "struct", true, json!({"fields": ([plain("defaultCharsetName:string?"), lists].concat())}));
    let changes = list("tableChanges", record([plain("type:string id:string"), vec![table]].concat()));
    [
        vec![schemas::source(false)],
        plain("ts_ms:int64 databaseName:string? schemaName:string? ddl:string?"),
        vec![changes],
    ]
    .concat()
}
