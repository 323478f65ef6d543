//! A JSON Lines file as the target: its masks, the ids of its masked columns, and its state.

use crate::support::{Folder, released, state_of};

const STATE: &str = ".rowtide/changes_jsonl-shaped_jsonl-049b83534fba/state.json";

#[test]
fn shaped_messages_are_as_released() {
    let folder = Folder::new();
    folder.shaped_sync("shaped.jsonl").once();
    assert_eq!(folder.read("shaped.jsonl"), released("fixtures/shaped.jsonl"));
}

#[test]
fn a_new_state_is_as_released_but_for_its_id() {
    let folder = Folder::new();
    folder.shaped_sync("shaped.jsonl").once();
    let written = folder.read(STATE);
    let id = state_of(&written)["id"].to_string();

    let sealed = released("states/lines_to_file.json");
    let (_, content) = sealed.strip_suffix('}').unwrap().split_once(r#""state":"#).unwrap();
    let content = content.replace(&state_of(&sealed)["id"].to_string(), &id);
    let checksum = crc32fast::hash(content.as_bytes());
    assert_eq!(written, format!(r#"{{"format":1,"crc32":{checksum},"state":{content}}}"#));
}

#[test]
fn a_released_file_is_appended_to() {
    let folder = Folder::new();
    let state = released("states/lines_to_file.json");
    folder.append(STATE, &state);
    folder.append("shaped.jsonl", &released("fixtures/shaped.jsonl"));
    folder.append("changes.jsonl", &released("fixtures/later.jsonl"));

    folder.shaped_sync("shaped.jsonl").once().expect(0, &["done: 2 changes"]);
    assert_eq!(folder.read("shaped.jsonl").lines().count(), folder.read("changes.jsonl").lines().count());
    assert_eq!(state_of(&folder.read(STATE))["id"], state_of(&state)["id"]);
}
