//! Builds the Kafka Connect schemas that wrap keys and values, for consumers that ask for them.

use super::{DebeziumOptions, Decimals, TABLE_FIELD, postgres};
use crate::formats::{Fields, VERSION_FIELD};
use crate::{Column, ColumnType, Schema};
use serde_json::{Value, json};

/// Describes one field of a struct. `more` is an object with any further members.
pub(super) fn field(name: &str, kind: &str, optional: bool, mut more: Value) -> Value {
    more["field"] = json!(name);
    more["type"] = json!(kind);
    more["optional"] = json!(optional);
    more
}

/// Fields of simple types, written `name:type`, with a `?` behind those that are optional.
pub(super) fn plain(list: &str) -> Vec<Value> {
    let one = |(name, kind): (&str, &str)| field(name, kind.trim_end_matches('?'), kind.ends_with('?'), json!({}));
    list.split(' ').filter_map(|item| item.split_once(':')).map(one).collect()
}

pub(super) fn logical(name: &str) -> Value {
    json!({"name": format!("io.debezium.{name}"), "version": 1})
}

pub(super) fn with(mut described: Value, member: &str, value: Value) -> Value {
    described[member] = value;
    described
}

pub(super) fn enumeration(name: &str, labels: &[String]) -> Value {
    with(logical(name), "parameters", json!({"allowed": labels.join(",")}))
}

pub(super) fn precise_decimal(precision: Option<i32>, scale: i32) -> Value {
    let mut parameters = json!({"scale": scale.to_string()});
    precision.into_iter().for_each(|digits| parameters["connect.decimal.precision"] = digits.to_string().into());
    json!({"name": "org.apache.kafka.connect.data.Decimal", "version": 1, "parameters": parameters})
}

pub(super) fn point() -> Value {
    let fields = plain("x:double y:double wkb:bytes? srid:int32?");
    json!({"name": "io.debezium.data.geometry.Point", "version": 1, "doc": "Geometry (POINT)", "fields": fields})
}

fn column(column: &Column, options: &DebeziumOptions) -> Value {
    use ColumnType::*;
    let (kind, more) = match &column.kind {
        Int { bytes: 8, unsigned: true, .. } if options.unsigned_as_decimal => ("bytes", precise_decimal(None, 0)),
        Int { bytes: 1, .. } | Int { bytes: 2, unsigned: false, .. } => ("int16", json!({})),
        Int { bytes: 2 | 3, .. } | Int { bytes: 4, unsigned: false, .. } => ("int32", json!({})),
        Int { .. } => ("int64", json!({})),
        Decimal { precision, scale } if options.decimals == Decimals::Precise => {
            ("bytes", precise_decimal(Some((*precision).into()), (*scale).into()))
        }
        Decimal { .. } if options.decimals == Decimals::Double => ("double", json!({})),
        Float => ("float", json!({})),
        Double => ("double", json!({})),
        Bit(1) => ("boolean", json!({})),
        Bit(bits) => ("bytes", with(logical("data.Bits"), "parameters", json!({"length": bits.to_string()}))),
        Year => ("int32", logical("time.Year")),
        Date => ("int32", logical("time.Date")),
        Time(_) => ("int64", logical("time.MicroTime")),
        DateTime(..=3) => ("int64", logical("time.Timestamp")),
        DateTime(_) => ("int64", logical("time.MicroTimestamp")),
        Timestamp(_) => ("string", logical("time.ZonedTimestamp")),
        Binary(_) | VarBinary(_) | Blob { .. } => ("bytes", json!({})),
        Enum { labels, .. } => ("string", enumeration("data.Enum", labels)),
        Set { labels, .. } => ("string", enumeration("data.EnumSet", labels)),
        Json => ("string", logical("data.Json")),
        Geometry("point") => ("struct", point()),
        Geometry(_) => {
            let text = json!({"type": "string", "optional": false});
            let fields = [
                plain("wkb:bytes srid:int32?"),
                vec![field("extensions", "map", true, json!({"keys": text, "values": text}))],
            ]
            .concat();
            (
                "struct",
                json!({"name": "io.debezium.data.geometry.Geometry", "version": 2, "doc": "Geometry", "fields": fields}),
            )
        }
        Postgres(kind) => postgres::describe(kind, &column.traits.labels, options.decimals),
        Vector(_) => ("array", with(logical("data.FloatVector"), "items", json!({"type": "float", "optional": false}))),
        Decimal { .. } | Char { .. } | VarChar { .. } | Text { .. } | Uuid | Inet4 | Inet6 => ("string", json!({})),
    };
    field(&column.name, kind, !column.traits.required, more)
}

fn name_of(schema: &Schema, options: &DebeziumOptions, part: &str) -> String {
    format!("{}.{}.{part}", options.name, schema.name)
}

pub(super) fn key(schema: &Schema, options: &DebeziumOptions) -> Value {
    let columns = schema.key_columns().map(|key| with(column(key, options), "optional", false.into()));
    let table = options.table_in_key.then(|| field(TABLE_FIELD, "string", false, json!({})));
    let fields: Vec<_> = columns.chain(table).collect();
    json!({"type": "struct", "fields": fields, "optional": false, "name": name_of(schema, options, "Key")})
}

pub(super) fn source(is_postgres: bool) -> Value {
    let allowed =
        json!({"allowed": "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"});
    let snapshot = field(
        "snapshot",
        "string",
        true,
        with(with(logical("data.Enum"), "parameters", allowed), "default", "false".into()),
    );
    let (name, own) = match is_postgres {
        true => (
            "postgresql",
            "schema:string table:string txId:int64? lsn:int64? xmin:int64? origin:string? origin_lsn:int64?",
        ),
        false => (
            "mysql",
            "table:string? server_id:int64 gtid:string? file:string pos:int64 row:int32 thread:int64? query:string?",
        ),
    };
    let first = plain("version:string connector:string name:string ts_ms:int64");
    let fields =
        [first, vec![snapshot], plain("db:string sequence:string? ts_us:int64? ts_ns:int64?"), plain(own)].concat();
    field("source", "struct", false, with(logical(&format!("connector.{name}.Source")), "fields", fields.into()))
}

/// The fields that rowtide adds to a value: its version, and the user's own.
pub(super) fn ours(fields: &Fields) -> Vec<Value> {
    let own: Vec<_> = fields.0.keys().map(|name| field(name, "string", true, json!({}))).collect();
    let own = (!own.is_empty()).then(|| field("fields", "struct", true, json!({"fields": own})));
    [field(VERSION_FIELD, "string", true, json!({}))].into_iter().chain(own).collect()
}

pub(super) fn envelope(schema: &Schema, options: &DebeziumOptions, fields: &Fields) -> Value {
    let columns: Vec<_> = schema.columns.iter().map(|each| column(each, options)).collect();
    let image =
        |name: &str| field(name, "struct", true, json!({"fields": columns, "name": name_of(schema, options, "Value")}));
    let block = json!({"fields": plain("id:string total_order:int64 data_collection_order:int64"), "name": "event.block", "version": 1});
    let head = vec![
        image("before"),
        image("after"),
        source(schema.is_postgres()),
        field("transaction", "struct", true, block),
    ];
    let all = [head, plain("op:string ts_ms:int64? ts_us:int64? ts_ns:int64?"), ours(fields)].concat();
    json!({"type": "struct", "fields": all, "optional": false, "name": name_of(schema, options, "Envelope"), "version": 2})
}
