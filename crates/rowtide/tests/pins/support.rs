//! The released files, and a folder in which to run rowtide on them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use testkit::Rowtide;

/// The flags under which `shop.sql`, `shaped.jsonl` and their states were made from `changes.jsonl`.
const SHAPING: [[&str; 2]; 7] = [
    ["--tables", "shop.*"],
    ["--exclude", "log_*"],
    ["--rename-table", "tags=labels"],
    ["--rename-column", "customers.name=full_name"],
    ["--exclude-columns", "customers.password"],
    ["--mask-columns", "customers.email,customers.balance,customers.city*"],
    ["--mask-key", "a key of sixteen bytes or more"],
];

/// The text of a file in `states/` or `fixtures/`.
pub fn released(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/pins").join(path)).unwrap()
}

/// A working folder that holds the released `changes.jsonl`.
pub struct Folder {
    root: tempfile::TempDir,
    pub rowtide: Rowtide,
}

impl Folder {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = Self { rowtide: Rowtide::new(env!("CARGO_BIN_EXE_rowtide"), root.path()), root };
        folder.append("changes.jsonl", &released("fixtures/changes.jsonl"));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Makes the file and its folders if they are missing.
    pub fn append(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The sync from `changes.jsonl` with every kind of shaping.
    pub fn shaped_sync(&self, target: &str) -> Rowtide {
        self.rowtide.between("changes.jsonl", target).with(SHAPING.as_flattened())
    }
}

/// What a `state.json` holds within its envelope.
pub fn state_of(text: &str) -> serde_json::Value {
    serde_json::from_str::<serde_json::Value>(text).unwrap()["state"].take()
}
