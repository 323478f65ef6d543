//! Each refusal names its cause and its remedy. `expect` also checks that no password shows.

use crate::support::{MARIADB, MYSQL, Scene, counts, mysql_product, numbers};
use std::fs;
use testkit::{SqlServer, Target};

#[test]
fn bad_addresses_and_passwords() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let from = |url: &str| scene.rowtide.between(url, "sqlite:t.db").run();
    from(&source.url().replace("secret", "wr@ng/")).expect(2, &["Access denied", "check the user and the password"]);
    from(&source.url_at(&format!("127.0.0.1:{}", testkit::free_port())))
        .expect(2, &["cannot reach", "check that the server runs"]);
    from(&source.url().replace('@', "")).expect(2, &["names no user", "USER:PASSWORD@HOST"]);
    from("mysql://reader:hunter2/shop").expect(2, &["host or port"]);
    from(&source.url().replace("mysql:", "oracle:")).expect(2, &["no oracle://", "postgres://", "sqlite:PATH"]);
    from(&source.url().replace("mysql:", "postgres:")).expect(2, &["is no PostgreSQL server"]);
    from(&(source.url() + "?sslmode=disabled")).expect(2, &["did you mean ssl-mode?"]);
    from(&(source.url() + "?ssl-key=a@hunter2")).expect(2, &["write @ as %40"]);
    from(&(source.url() + "x")).expect(2, &["has no database", &format!("did you mean {}?", source.name)]);
    scene.rowtide.with(&[&source.url()]).run().expect(2, &["unexpected argument"]);
    scene.rowtide.with(&["--to", "-"]).run().expect(2, &["--from", "missing"]);
    assert!(!scene.path("t.db").exists());
}

#[test]
fn no_password_reaches_the_state_or_a_verbose_log() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    scene.capture(&source, "t.jsonl").with(&["-v"]).once();
    let found = std::process::Command::new("grep").args(["-r", "hunter2"]).arg(scene.path("")).output().unwrap();
    assert_eq!(found.status.code(), Some(1));
}

#[test]
fn a_server_with_its_binlog_off() {
    let scene = Scene::new();
    let server = SqlServer::start(mysql_product(), &["--skip-log-bin"]);
    scene.capture(&server.database(), "-").run().expect(2, &["binlog", "is off", "log_bin"]);
}

crate::on_both!(
    a_server_that_logs_statements,
    missing_grants,
    tables_that_have_our_columns,
    the_same_database_on_both_sides
);

fn a_server_that_logs_statements(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database_alone();
    let mut admin = server.client();
    admin.run("SET GLOBAL binlog_format = 'MIXED'");
    let refused = scene.capture(&source, "-").run();
    admin.run("SET GLOBAL binlog_format = 'ROW'");
    refused.expect(2, &["binlog_format=MIXED", "binlog_format = 'ROW'"]);
}

fn missing_grants(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    numbers(&source, "t", 3);
    let user = format!("u{}", source.name);
    let target = scene.sqlite();
    let sync = scene.rowtide.between(&source.url().replace("reader", &user), &target.url());
    let grant = |rights: &str| source.run(format!("GRANT {rights} TO {user}"));
    source.run(format!("CREATE USER {user} IDENTIFIED BY 'hunter2-secret'"));
    sync.run().expect(2, &[&format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'@'%'")]);
    grant("REPLICATION CLIENT ON *.*");
    sync.run().expect(2, &["GRANT SELECT ON"]);
    grant("SELECT (id) ON t");
    sync.run().expect(2, &["GRANT SELECT ON"]);
    grant(&format!("SELECT ON {}.*", source.name));
    sync.run().expect(2, &["GRANT REPLICATION SLAVE"]);
    grant("REPLICATION SLAVE ON *.*");
    sync.once();
    target.assert_equals(&source);
    let read_only = server.extra_database();
    scene
        .rowtide
        .between(&source.url(), &read_only.url())
        .run()
        .expect(2, &["GRANT SELECT, INSERT, UPDATE, DELETE, CREATE"]);
}

fn tables_that_have_our_columns(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    source.run("CREATE TABLE versioned (id INT PRIMARY KEY, _Version INT); CREATE TABLE bag (_row INT)");
    numbers(&source, "fine", 3);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target);
    let causes = [
        ".bag has no key, and a column named _row",
        ".versioned has a column named _version",
        "--exclude bag,versioned",
    ];
    sync.run().expect(2, &causes);
    sync.with(&["--exclude", "bag,versioned"]).once();
    assert_eq!(target.compare_table(&source, "fine"), Ok(3));
}

fn the_same_database_on_both_sides(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    numbers(&source, "t", 3);
    let alias = source.root_url().replace("127.0.0.1", "localhost");
    scene.rowtide.between(&source.url(), &alias).run().expect(2, &["the same database", "name another database"]);
    assert_eq!(source.client().rows("SHOW TABLES").len(), 1);
}

#[test]
fn a_target_table_that_is_not_ours() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    for target in scene.targets(&MYSQL) {
        if let Target::Sqlite(path) = &target {
            fs::write(path, "").unwrap();
        }
        target.run("CREATE TABLE t (id INT PRIMARY KEY, v INT, _version BIGINT); INSERT INTO t VALUES (99, 99, 0)");
        scene.sync(&source, &target).run().expect(2, &["rowtide did not create", "--exclude t"]);
        assert_eq!(target.number("SELECT SUM(id) FROM t"), Ok(99));
        target.run("DROP TABLE t");
        scene.sync(&source, &target).once();
        target.assert_equals(&source);
    }
}

#[test]
fn two_source_tables_with_one_name() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let other = MYSQL.extra_database();
    numbers(&source, "t", 3);
    numbers(&other, "t", 5);
    for target in scene.targets(&MYSQL) {
        scene
            .sync(&source, &target)
            .with(&["--tables", &format!("t,{}.t", other.name)])
            .run()
            .expect(2, &["would both land"]);
    }
}

#[test]
fn a_row_past_the_targets_packet_limit() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MARIADB.extra_database());
    source.run("CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB); INSERT INTO t VALUES (7, REPEAT('x', 17000000))");
    scene.sync(&source, &target).spawn_once().wait().expect(1, &["the row 7 of", "SET GLOBAL max_allowed_packet"]);
}

#[test]
fn damaged_state_and_a_second_process() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let sync = scene.capture(&source, "t.jsonl").with(&["--state", "state"]);
    let running = sync.spawn();
    running.await_log("copied");
    sync.run().expect(2, &["another rowtide process", "stop that one"]);
    running.stop();
    let file = scene.path("state/state.json");
    let good = fs::read_to_string(scene.path("state/state.json")).unwrap();
    for damaged in [String::new(), good[..good.len() / 2].to_owned(), good.replace("\"offset\":", "\"offset\":1")] {
        fs::write(&file, &damaged).unwrap();
        sync.run().expect(2, &["is damaged", "delete it"]);
        assert_eq!(fs::read_to_string(&file).unwrap(), damaged);
    }
    fs::write(&file, good.replace("\"format\":1", "\"format\":2")).unwrap();
    sync.run().expect(2, &["format 2", "upgrade rowtide"]);
}

#[test]
fn a_bad_message_line() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    scene.capture(&source, "t.jsonl").once();
    let lines = scene.lines("t.jsonl");
    let target = scene.sqlite();
    let apply = scene.rowtide.between("bad.jsonl", &target.url());
    for (bad, complaint) in [
        ("id,v".to_owned(), "not a rowtide message"),
        (lines[2][..60].to_owned(), "not a rowtide message"),
        (lines[2].replace("\"v\":1,\"version", "\"v\":9,\"version"), "upgrade rowtide"),
        (lines[2].replace("\"v\":0", "\"v\":\"0); DROP TABLE t\""), "its v is no int"),
        (lines[2].replace(",\"v\":0", ""), "lacks the column v"),
        (lines[2].replace("\"v\",\"int\"", "\"v\",\"int, x int\""), "not a column type"),
        (format!("{{\"fields\":{}", "[".repeat(1_000_000)), "not a rowtide message"),
    ] {
        scene.write_lines("bad.jsonl", &[&lines[..2], &[bad], &lines[2..]].concat());
        apply.spawn_once().wait().expect(1, &["bad.jsonl, line 3", complaint, "mend or remove that line"]);
        assert_eq!(target.number("SELECT COUNT(*) FROM t"), Ok(1));
    }
    scene.write_lines("bad.jsonl", &lines);
    apply.once();
    target.assert_equals(&source);
}

#[test]
fn another_tools_format_is_named_when_it_is_read() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    for (file, flags, name) in [
        ("a.jsonl", &["--format", "debezium"][..], "Debezium's format"),
        ("b.jsonl", &["--format", "debezium", "--format-option", "schemas=true"], "Debezium's format"),
        ("c.jsonl", &["--format", "canal"], "Canal's format"),
    ] {
        scene.capture(&source, file).with(flags).once();
        scene.rowtide.between(file, "-").spawn_once().wait().expect(1, &[name, "without --format"]);
    }
}

#[test]
fn a_flag_never_shows_what_the_config_file_holds_back() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b TEXT, c TEXT, d TEXT); CREATE TABLE u LIKE t; CREATE TABLE v LIKE t;
         INSERT INTO t (id) VALUES (1), (2), (3); UPDATE t SET a = 'secret', b = a, c = a, d = a;
         INSERT INTO u SELECT * FROM t; INSERT INTO v SELECT * FROM t",
    );
    let file = "where = 't: id > 1'\nexclude = 'u'\nexclude_columns = 't.a'\nmask_columns = 't.b'\nmask_key = '0123456789abcdef'";
    fs::write(scene.path("pipeline.toml"), file).unwrap();
    let flags = ["--where", "t: id < 3", "--exclude", "v", "--exclude-columns", "t.c", "--mask-columns", "t.d"];
    scene.capture(&source, "out.jsonl").with(&["--config", "pipeline.toml"]).with(&flags).once();
    assert_eq!(scene.changes_past("out.jsonl", 0), counts([("t read", 1)]));
    assert!(!scene.file_has("out.jsonl", "secret"));
}

#[test]
fn the_config_file_says_all_that_flags_can() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    numbers(&source, "left_out", 3);
    let run = |text: String| {
        fs::write(scene.path("pipeline.toml"), text).unwrap();
        scene.rowtide.with(&["--config", "pipeline.toml", "--to", "-"]).run()
    };
    let from = format!("from = \"{}\"", source.url());
    let saved_on_windows = format!(
        "\u{feff}{from}\r\n\r\nto = 'sqlite:overridden.db'\r\nOnce = true\r\nchunk_rows = 2\r\nexclude = [\"left_*\"]\r\n"
    );
    assert_eq!(run(saved_on_windows).ok().output.lines().count(), 5);
    run(format!("{from}\n\ntabels = [\"t\"]"))
        .expect(2, &["pipeline.toml, line 3", "no setting tabels", "did you mean tables?"]);
    run(format!("{from}\nreaders = 0")).expect(2, &["pipeline.toml, line 2", "readers"]);
    run(format!("{from}\nonce = 'yes'")).expect(2, &["line 2", "true or false"]);
    run(from.replace('"', "")).expect(2, &["pipeline.toml, line 1"]);
    run(format!("{from}\ntables = 'T'")).expect(2, &["no table T", "did you mean t?"]);
    run(format!("{from}\nexclude = 'Left_out'")).expect(2, &["letter case counts"]);
}

#[test]
fn a_table_that_no_copy_can_read() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 300);
    source.run("ALTER TABLE t ADD j TEXT; UPDATE t SET j = IF(id = 290, 'not JSON', '{}'); ALTER TABLE t ADD a INT AS (JSON_LENGTH(j)) VIRTUAL");
    scene
        .capture(&source, "t.jsonl")
        .with(&["--chunk-rows", "50"])
        .run()
        .expect(1, &["still cannot be read", "Invalid JSON", "--exclude t"]);
}
