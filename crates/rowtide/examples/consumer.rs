//! A consumer for any store that has versions, here a map in memory. It reads messages from standard input,
//! in any order and any number of times, and at the end prints the rows that it holds.

use serde_json::Value;
use std::collections::HashMap;
use std::error::Error;

#[derive(Default)]
struct Table {
    /// Nothing below this version may stay.
    floor: u64,
    /// For each key, the version and the row. A deleted row stays as null: its tombstone.
    rows: HashMap<String, (u64, Value)>,
}

impl Table {
    fn write(&mut self, key: String, version: u64, row: Value) {
        if version >= self.floor && self.rows.get(&key).is_none_or(|(held, _)| version > *held) {
            self.rows.insert(key, (version, row));
        }
    }

    fn sweep(&mut self, version: u64) {
        self.floor = self.floor.max(version);
        self.rows.retain(|_, (held, _)| *held >= version);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut tables = HashMap::<String, Table>::new();
    for line in std::io::stdin().lines() {
        let mut message: Value = serde_json::from_str(&line?)?;
        // Markers and heartbeats have no version.
        let Some(version) = message["version"].as_str() else { continue };
        let version = version.parse()?;
        let table = tables.entry(format!("{}.{}", message["database"], message["table"])).or_default();
        match message["op"].as_str() {
            Some("truncate" | "sweep") => table.sweep(version),
            Some("schema") => {}
            _ => table.write(message["key"].to_string(), version, message["after"].take()),
        }
    }
    let rows = tables.values().flat_map(|table| table.rows.values());
    rows.filter(|(_, row)| !row.is_null()).for_each(|(_, row)| println!("{row}"));
    Ok(())
}
