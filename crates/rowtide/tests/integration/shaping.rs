//! Other names, and columns that are left out or masked.

use crate::support::{MYSQL, Scene, numbers};
use serde_json::json;
use testkit::Rowtide;

const USERS: &str = "CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40), salary DECIMAL(8, 1), pin INT, note TEXT, KEY (email(5)), KEY (pin));
    INSERT INTO users VALUES (1, 'secret@example.com', 777.5, 4242424, 'first'), (2, NULL, NULL, NULL, NULL)";
/// `printf secret@example.com | openssl dgst -sha256 -hmac 0123456789abcdef`
const MASKED: &str = "fc3df9e3c41936daf68a7fe1e3d73a5a312371f8b4fc251fd170562b99d1db30";

fn hiding(sync: Rowtide) -> Rowtide {
    let rules =
        ["--mask-columns", "USERS.Email,user*.salary", "--exclude-columns", "users.pin", "--mask-key", "${KEY}", "-v"];
    sync.with(&rules).with_variable("KEY", "0123456789abcdef \n")
}

fn assert_no_trace(scene: &Scene) {
    let found = std::process::Command::new("grep")
        .args(["-rlE", r"secret@|4242424|777\.5|0123456789abcdef"])
        .arg(scene.path(""))
        .output()
        .unwrap();
    assert_eq!(found.status.code(), Some(1), "{}", String::from_utf8_lossy(&found.stdout));
}

#[test]
fn hidden_values_stay_hidden_through_schema_changes() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(USERS);
    let target = scene.sqlite();
    let names = ["--rename-table", "users=people", "--rename-column", "users.note=remark"];
    let syncs = [
        scene.sync(&source, &target),
        scene.capture(&source, "all.jsonl"),
        scene.capture(&source, "canal.jsonl").with(&["--format", "canal"]),
    ];
    let syncs = syncs.map(|sync| hiding(sync).with(&names));
    let mut logs = String::new();
    for change in [
        "DO 0",
        "ALTER TABLE users RENAME COLUMN email TO contact, MODIFY salary DECIMAL(9, 3), CHANGE pin code INT DEFAULT 4242424; UPDATE users SET note = 'second'",
        "CREATE TABLE _users_gho (id INT PRIMARY KEY, address VARCHAR(50), salary DECIMAL(9, 3), code INT, note TEXT); INSERT INTO _users_gho SELECT * FROM users;
         RENAME TABLE users TO _users_del, _users_gho TO users; UPDATE users SET note = 'third'",
    ] {
        source.run(change);
        logs.extend(syncs.iter().map(|sync| sync.once().log));
        syncs[0].verb(&["verify"]).run().ok();
    }
    std::fs::write(scene.path("logs"), logs).unwrap();
    assert_no_trace(&scene);
    let first = scene.messages("all.jsonl").into_iter().find(|message| message["op"] == "read").unwrap();
    assert_eq!(
        [&first["table"], &first["after"]["email"], &first["after"]["remark"], &first["after"]["pin"]],
        [&json!("people"), &json!(MASKED), &json!("first"), &json!(null)]
    );
    assert_eq!(
        target.number(&format!("SELECT COUNT(*) FROM people WHERE address = '{MASKED}' OR address IS NULL")),
        Ok(2)
    );
}

#[test]
fn a_rename_uncovers_nothing() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(USERS);
    let plain = scene.capture(&source, "all.jsonl");
    let hidden = hiding(scene.capture(&source, "hidden.jsonl"));
    [&plain, &hidden].iter().for_each(|sync| drop(sync.once()));
    source.run("ALTER TABLE users CHANGE email old VARCHAR(40), ADD email TEXT; UPDATE users SET note = 'x'");
    plain.once();
    let after =
        scene.lines("all.jsonl").into_iter().filter(|line| line.contains(r#""old":"secret"#)).collect::<Vec<_>>();
    let output =
        hiding(scene.rowtide.between("-", "-")).reading(&scene.write_lines("after.jsonl", &after)).run().ok().output;
    assert!(output.contains(MASKED) && !output.contains("secret@"), "{output}");

    source.run("ALTER TABLE users DROP pin, ADD n INT AUTO_INCREMENT UNIQUE");
    hidden.once();
    assert!(scene.file_has("hidden.jsonl", r#""n":2"#));
    source.run("RENAME TABLE users TO users_2025");
    hidden.spawn_once().wait().expect(1, &["was renamed to", "does not hold there", "add users_2025.old"]);
    assert!(!scene.file_has("hidden.jsonl", "secret@"));
}

#[test]
fn a_rename_uncovers_nothing_while_the_schema_is_unknown() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(USERS);
    let hidden = hiding(scene.capture(&source, "hidden.jsonl"));
    hidden.once();
    source.run(
        "CREATE TABLE _users_gho LIKE users; INSERT INTO _users_gho SELECT * FROM users;
         RENAME TABLE users TO _users_del, _users_gho TO users; RENAME TABLE users TO users_2025",
    );
    hidden.spawn_once().wait().expect(1, &["was renamed to", "does not hold there"]);
    assert_no_trace(&scene);
}

#[test]
fn the_backlog_stays_hidden_when_the_rules_follow_the_source() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(USERS);
    let hide = |columns: &str| scene.capture(&source, "out.jsonl").with(&["--exclude-columns", columns]);
    hide("users.pin,*.email,*.salary").once();
    source.run("UPDATE users SET note = 'x'; RENAME TABLE users TO people");
    hide("people.pin,*.email,*.salary").run().expect(2, &["has hidden", "users.pin"]);
    hide("users.pin,people.pin,*.email,*.salary").once();
    source.run("UPDATE people SET note = 'y'; ALTER TABLE people DROP pin");
    hide("*.email,*.salary").run().expect(2, &["has hidden", "people.pin"]);
    hide("people.pin,*.email,*.salary").once();
    hide("*.email,*.salary").once();
    assert_no_trace(&scene);
}

#[test]
fn a_renamed_column_stays_hidden_in_a_table_that_leaves_and_comes_back() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(USERS);
    numbers(&source, "other", 1);
    let sync = scene.capture(&source, "out.jsonl").with(&["--exclude-columns", "*.pin,*.email,*.salary"]);
    sync.once();
    source.run("ALTER TABLE users RENAME COLUMN email TO contact");
    sync.once();
    sync.with(&["--tables", "other"]).once();
    sync.once().expect(0, &["copied"]);
    source.run(
        "CREATE TABLE _users_gho LIKE users; INSERT INTO _users_gho SELECT * FROM users;
         RENAME TABLE users TO _users_del; RENAME TABLE _users_gho TO users",
    );
    sync.once().expect(0, &["copied"]);
    source.run("RENAME TABLE users TO legacy; CREATE TABLE users (user_id INT PRIMARY KEY, name TEXT); INSERT INTO users VALUES (1, 'plain')");
    sync.once();
    assert!(scene.file_has("out.jsonl", r#""name":"plain""#));
    assert_no_trace(&scene);
}

#[test]
fn new_rules_copy_their_tables_again_and_stop_a_reader_of_messages() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(USERS);
    numbers(&source, "other", 3);
    scene.capture(&source, "all.jsonl").once();
    for target in scene.targets(&MYSQL) {
        scene.sync(&source, &target).once();
        let log = hiding(scene.sync(&source, &target)).once().expect(0, &["users again: its shaping has changed"]).log;
        assert!(!log.contains("other again"), "{log}");
        assert_eq!(target.number(&format!("SELECT COUNT(*) FROM users WHERE email = '{MASKED}'")), Ok(1));
        assert!(target.number("SELECT COUNT(pin) FROM users").is_err());
        if let testkit::Target::Sqlite(path) = &target {
            assert!(!scene.file_has(path.to_str().unwrap(), "secret@"));
        }
        scene.sync(&source, &target).run().expect(2, &["has hidden", "users.email", "users.pin", "--uncover"]);
        scene.sync(&source, &target).with(&["--uncover"]).once();
        target.assert_equals(&source);
    }
    let apply = scene.rowtide.between("all.jsonl", &scene.sqlite().url());
    hiding(apply.clone()).once();
    hiding(apply.clone())
        .with_variable("KEY", "another key, as long")
        .spawn_once()
        .wait()
        .expect(2, &["filled with other columns", "drop the table"]);
}

#[test]
fn tables_of_several_databases_get_names_of_their_own() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let other = MYSQL.extra_database();
    numbers(&source, "t", 3);
    numbers(&source, "u", 1);
    numbers(&other, "t", 5);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target).with(&[
        "--tables",
        &format!("t,u,{}.t", other.name),
        "--rename-table",
        "{database}_{table},u=only",
    ]);
    sync.once();
    assert!(!sync.once().log.contains("copying"));
    assert_eq!(target.number(&format!("SELECT COUNT(*) FROM {}_t, {}_t, only", source.name, other.name)), Ok(15));
}

#[test]
fn rules_that_cannot_hold_are_refused() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(USERS);
    numbers(&source, "t", 1);
    let refuse =
        |flags: &[&str], texts: &[&str]| drop(scene.capture(&source, "out.jsonl").with(flags).run().expect(2, texts));
    refuse(&["--exclude-columns", "*.id"], &["part of the key of"]);
    refuse(&["--mask-columns", "users.id", "--mask-key", "hunter2-and-so-on"], &["part of the key of"]);
    refuse(&["--mask-columns", "users.email"], &["--mask-key-file"]);
    refuse(&["--exclude-columns", "users.emial"], &["no such column", "did you mean email?"]);
    refuse(&["--exclude-columns", "user.email"], &["matches nothing"]);
    refuse(&["--exclude-columns", "email"], &["TABLE.COLUMN"]);
    refuse(&["--rename-column", "users.note=email"], &["column email twice"]);
    refuse(&["--rename-table", "users=t"], &["would both land"]);
    refuse(&["--rename-table", "{schema}_x"], &["no valid name"]);
    assert!(!scene.path("out.jsonl").exists());
    scene.capture(&source, "all.jsonl").once();
    scene
        .rowtide
        .between("all.jsonl", "-")
        .with(&["--rename-table", "same"])
        .spawn_once()
        .wait()
        .expect(2, &["would both land"]);
}
