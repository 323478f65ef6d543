//! The default name of a state, and the digest of the flags that it holds.

use crate::support::{Folder, state_of};

#[test]
fn the_default_folder_is_named_after_both_ends() {
    for (target, name) in [
        ("sqlite:shop.db", "changes_jsonl-shop_db-c4f8a5a2805c"),
        ("sqlite:./shop.db", "changes_jsonl-shop_db-c4f8a5a2805c"),
        ("sqlite:data/shop.db", "changes_jsonl-shop_db-73cc97f1ba6b"),
        ("a name that is longer than its label.jsonl", "changes_jsonl-a_name_that_is_longer_th-1831a6c87db4"),
    ] {
        let folder = Folder::new();
        std::fs::create_dir(folder.path("data")).unwrap();
        folder.rowtide.between("changes.jsonl", target).once();
        let states = std::fs::read_dir(folder.path(".rowtide")).unwrap();
        assert_eq!(Vec::from_iter(states.map(|state| state.unwrap().file_name())), [name]);
    }
}

/// The flags that need MySQL or Kafka are in the integration tests, under `upgrade`.
#[test]
fn the_digest_under_each_flag() {
    for (flags, digest) in [
        ("", "ee93d4240b20"),
        ("--format rowtide --partition-by key --on-schema-change follow --writers 2 --accept-gap", "ee93d4240b20"),
        ("--format debezium", "6b0697ab6ba4"),
        ("--format canal", "0e3126225541"),
        ("--format debezium --format-option schemas=true --format-option name=shop", "c01b45c48474"),
        (r#"--field region=eu --field note="é\"#, "cc742889c138"),
        ("--ignore-cascades", "c1c0c5f3627e"),
    ] {
        let folder = Folder::new();
        let sync = folder.rowtide.between("changes.jsonl", "-").with(&["--state", "state"]);
        sync.with(&Vec::from_iter(flags.split_whitespace())).once();
        let state = state_of(&folder.read("state/state.json"));
        assert_eq!(state["manner"], digest, "{flags}");
        assert_eq!(state["destination"], "-");
    }
}
