//! Encodes transactions' markers and heartbeats as Debezium does.

use super::schemas::{field, plain};
use super::{Debezium, Part};
use crate::formats::marker_address;
use crate::{Marker, MarkerKind, Result, TableName};
use serde_json::{Value, json};

fn transaction_fields() -> Vec<Value> {
    let counts = plain("data_collection:string event_count:int64");
    let items =
        json!({"type": "struct", "fields": counts, "optional": false, "name": "event.collection", "version": 1});
    let collections = field("data_collections", "array", true, json!({"items": items}));
    [plain("status:string id:string event_count:int64?"), vec![collections], plain("ts_ms:int64")].concat()
}

impl Debezium {
    /// The key and the value.
    pub(in crate::formats) fn marker(&mut self, marker: &Marker) -> Result<[Vec<u8>; 2]> {
        let (op, table) = marker_address(marker);
        let part = |name, fields, json: Value| Part { name, fields, json: json.to_string().into_bytes() };
        let id = marker.origin.transaction_id();
        let time = marker.origin.time_ms;
        let (status, counts) = match &marker.kind {
            MarkerKind::Begin => ("BEGIN", None),
            MarkerKind::Commit(counts) => ("END", Some(counts)),
            MarkerKind::Heartbeat => {
                let key = json!({"serverName": self.options.name});
                let parts = [
                    part("io.debezium.connector.common.ServerNameKey", &|| plain("serverName:string"), key),
                    part("io.debezium.connector.common.Heartbeat", &|| plain("ts_ms:int64"), json!({"ts_ms": time})),
                ];
                return self.framed(&table, op, parts);
            }
        };
        let collection =
            |(table, count): &(TableName, u64)| json!({"data_collection": table.to_string(), "event_count": count});
        let value = json!({
            "status": status, "id": id, "ts_ms": time,
            "event_count": counts.map(|counts| counts.iter().map(|(_, count)| count).sum::<u64>()),
            "data_collections": counts.map(|counts| Value::from_iter(counts.iter().map(collection))),
        });
        let parts = [
            part("io.debezium.connector.common.TransactionMetadataKey", &|| plain("id:string"), json!({"id": id})),
            part("io.debezium.connector.common.TransactionMetadataValue", &transaction_fields, value),
        ];
        self.framed(&table, op, parts)
    }
}
