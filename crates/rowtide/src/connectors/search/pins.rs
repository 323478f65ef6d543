//! Names and mappings that indices in the field have.

use super::client::Client;
use super::documents::{age_label, field_name, id_of};
use super::indices::{index_name, mapping, write_alias};
use super::url::SearchUrl;
use super::{PhysicalLayout, Search};
use crate::store::cas::Kind;
use rowtide_core::{Cell, ColumnType, Key, Schema, TableName, Version};
use serde_json::json;

fn search() -> Search {
    let url = SearchUrl::new("es?prefix=p_", false).unwrap();
    Search { client: Client::new(&url).unwrap(), prefix: url.prefix, rejects: Default::default() }
}

#[test]
fn names_of_indices_and_records() {
    let search = search();
    let schema = Schema { generation: Version(77), revision: 2, ..Schema::default() };
    assert_eq!(search.alias_of(&TableName::new("shop", "Order Lines#1")), "p_order_lines_1");
    assert_eq!(Search { prefix: String::new(), ..self::search() }.alias_of(&TableName::new("shop", "_a")), "t_a");
    assert_eq!(write_alias(&index_name("p_a", &schema)), "p_a-rowtide-77-2-write");
    assert_eq!(age_label(&schema), "77.2");
    assert_eq!(search.record_path(Kind::Table, "p_a"), "p_rowtide-books/_doc/table%3Ap_a");
    assert_eq!(search.record_path(Kind::Writer, "1f"), "p_rowtide-books/_doc/mark%3A1f");
}

#[test]
fn names_of_fields_and_documents() {
    assert_eq!(["a.b%", "_id", "_rowtide", "_mine"].map(field_name), ["a%2Eb%25", "%5Fid", "%5Frowtide", "_mine"]);
    assert_eq!(id_of(&Key::from_iter([Cell::Text(b"")])), "rowtide:hex:0300000000");
    assert_eq!(
        id_of(&Key::from_iter([Cell::Text(&[b'x'; 513])])),
        "rowtide:sha256:59ae15a4abb488fc33e89cb20f0ec30edc8f2c13e8c947d52edafd70d8deb429"
    );
}

#[test]
fn labels_of_mappings() {
    let kinds = ["bigint unsigned", "int", "decimal(5,2)", "date", "datetime(3)", "time", "blob", "json"];
    let labels = kinds.map(|kind| mapping(&ColumnType::parse(kind).unwrap(), true)["meta"]["rowtide"].take());
    assert_eq!(labels, ["unsigned", "long", "double", "date", "datetime3", "keyword", "binary", "text"]);
}

#[test]
fn the_layout_in_a_record() {
    let forms = json!({"a": "labels", "b": "json_elements", "c": "elements", "d": "boolean", "e": "point"});
    let plain = json!({"index": "a-rowtide-1-1", "embedded": ["doc"]});
    for stored in [plain, json!({"index": "a-rowtide-1-1", "embedded": [], "forms": forms})] {
        assert_eq!(json!(serde_json::from_value::<PhysicalLayout>(stored.clone()).unwrap()), stored);
    }
}
