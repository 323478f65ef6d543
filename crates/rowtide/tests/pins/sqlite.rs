//! SQLite as the target: rowtide's own tables, tombstones, masks and the names of indexes.

use crate::support::{Folder, released, state_of};
use rusqlite::Connection;
use rusqlite::types::Value;

const STATE: &str = ".rowtide/changes_jsonl-shop_db-c4f8a5a2805c/state.json";
const COLUMNS: &str = r#"SELECT t.name, t.wr, c.name, c.type, c."notnull", c.dflt_value, c.pk
    FROM pragma_table_list t, pragma_table_info(t.name) c WHERE t.name NOT LIKE 'sqlite%' ORDER BY 1, 3"#;
const INDEXES: &str = "SELECT i.tbl_name, i.name, c.name
    FROM sqlite_master i, pragma_index_info(i.name) c WHERE i.type = 'index' ORDER BY 1, 2, c.seqno";
const TOMBSTONES: &str = "SELECT table_id, hex(row_key), version FROM _rowtide_tombstones ORDER BY 1, 2";
const CUSTOMERS: &str = "SELECT id, full_name, email, balance, city, _version FROM customers ORDER BY id";

fn rows(database: &Connection, select: &str) -> Vec<Vec<Value>> {
    let mut select = database.prepare(select).unwrap();
    let width = select.column_count();
    let rows = select.query_map([], |row| (0..width).map(|place| row.get(place)).collect()).unwrap();
    rows.map(Result::unwrap).collect()
}

fn open(folder: &Folder) -> Connection {
    Connection::open(folder.path("shop.db")).unwrap()
}

/// A folder as the released binary left it.
fn released_folder() -> Folder {
    let folder = Folder::new();
    open(&folder).execute_batch(&released("fixtures/shop.sql")).unwrap();
    folder.append(STATE, &released("states/lines.json"));
    folder
}

/// The query must have rows in `before`, and the same ones in `after`.
#[track_caller]
fn assert_same(before: &Folder, after: &Folder, select: &str) {
    let expected = rows(&open(before), select);
    assert!(!expected.is_empty(), "{select}");
    assert_eq!(rows(&open(after), select), expected, "{select}");
}

#[test]
fn a_new_target_is_as_released() {
    let folder = Folder::new();
    folder.shaped_sync("sqlite:shop.db").once();
    let released = released_folder();
    for select in [
        COLUMNS,
        INDEXES,
        TOMBSTONES,
        CUSTOMERS,
        "SELECT label, n, uses, _version FROM labels",
        "SELECT * FROM _rowtide_tables ORDER BY id",
        "SELECT version, source, reached_ms FROM _rowtide_progress",
    ] {
        assert_same(&released, &folder, select);
    }
}

#[test]
fn a_released_target_goes_on_from_its_state() {
    let folder = released_folder();
    folder.append("changes.jsonl", &released("fixtures/later.jsonl"));
    folder.shaped_sync("sqlite:shop.db").once().expect(0, &["done: 2 changes"]);

    let before = released_folder();
    assert_eq!(state_of(&folder.read(STATE))["id"], state_of(&before.read(STATE))["id"]);
    let untouched = "SELECT id, email, _version FROM customers WHERE id IN (1, 4) ORDER BY id";
    for select in [INDEXES, TOMBSTONES, untouched, "SELECT state_id FROM _rowtide_progress"] {
        assert_same(&before, &folder, select);
    }
    // The new row has the first one's address, and so must have its mask.
    let namesakes =
        "SELECT id, visits FROM customers WHERE email = (SELECT email FROM customers WHERE id = 1) ORDER BY id";
    assert_eq!(rows(&open(&folder), namesakes), [[1.into(), Value::Null], [5.into(), 1.into()]]);
}

#[test]
fn released_tombstones_keep_late_writes_out() {
    let folder = released_folder();
    let changes = folder.read("changes.jsonl");
    let writes = changes.split_inclusive('\n').filter(|line| !line.contains(r#""op":"delete""#));
    std::fs::write(folder.path("changes.jsonl"), String::from_iter(writes)).unwrap();
    folder.shaped_sync("sqlite:shop.db").once().expect(0, &["done: 8 changes"]);

    let before = released_folder();
    for select in [CUSTOMERS, "SELECT label, n FROM labels"] {
        assert_same(&before, &folder, select);
    }
}
