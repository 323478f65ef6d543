//! Reads what an upgrade must leave as it is: states, versions and indexes.

use crate::support::Scene;
use serde_json::Value;
use std::collections::BTreeMap;
use testkit::{Database, Target};

/// By each state's name, the parts of it that do not move on.
pub type States = BTreeMap<String, [Value; 5]>;

fn lasting_parts(document: &str) -> [Value; 5] {
    let document: Value = serde_json::from_str(document).unwrap();
    ["id", "destination", "manner", "selection", "shaping"].map(|name| document["state"].get(name).expect(name).clone())
}

/// The states under their default names in the working folder.
pub fn states_in_folder(scene: &Scene) -> States {
    let state = |folder: std::fs::DirEntry| {
        let document = std::fs::read_to_string(folder.path().join("state.json")).unwrap();
        (folder.file_name().display().to_string(), lasting_parts(&document))
    };
    std::fs::read_dir(scene.path(".rowtide")).unwrap().map(|folder| state(folder.unwrap())).collect()
}

pub fn states_in_database(database: &Database) -> States {
    let rows = database.client().rows("SELECT name, document FROM _rowtide_states");
    assert!(!rows.is_empty());
    rows.iter().map(|row| (row.text(0), lasting_parts(&row.text(1)))).collect()
}

/// Each row's id and version, in the order of the ids.
pub fn versions(target: &Target, table: &str) -> Vec<[i64; 2]> {
    let mut rows = match target {
        Target::Search(server, prefix, _) => {
            let documents = server.documents(&format!("{prefix}{table}")).unwrap();
            let row = |document: Value| {
                let version = document["_rowtide"]["version"].to_string();
                [document["id"].as_i64().unwrap(), version.trim_matches('"').parse().unwrap()]
            };
            documents.iter().map(|fields| row(serde_json::to_value(fields).unwrap())).collect()
        }
        _ => target.pairs(table, ["id", "_version"]).unwrap(),
    };
    rows.sort();
    rows
}

/// The names of the secondary indexes of `items` and `people`, or in a search server, of the indices that hold them.
/// HBase has neither, and no release has written to PostgreSQL.
pub fn indexes(target: &Target) -> Vec<String> {
    let mut names: Vec<String> = match target {
        Target::Sqlite(path) => {
            let database = rusqlite::Connection::open(path).unwrap();
            let select = "SELECT name FROM sqlite_master WHERE type = 'index' AND tbl_name IN ('items', 'people')";
            let mut select = database.prepare(select).unwrap();
            select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
        }
        Target::MySql(database) => {
            let select = "SELECT INDEX_NAME FROM information_schema.STATISTICS
                WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME IN ('items', 'people') AND INDEX_NAME <> 'PRIMARY'";
            database.client().rows(select).iter().map(|row| row.text(0)).collect()
        }
        Target::Search(server, prefix, _) => {
            let indices = server.ask("GET", &format!("{prefix}items*,{prefix}people*/_alias"), &Value::Null);
            indices.as_object().unwrap().keys().cloned().collect()
        }
        Target::HBase(..) | Target::Postgres(_) | Target::ClickHouse(..) | Target::Redis(..) => return Vec::new(),
    };
    assert_eq!(names.len(), 2, "each table has one: {names:?}");
    names.sort();
    names
}
