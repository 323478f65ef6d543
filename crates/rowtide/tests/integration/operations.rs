//! `check`, `status`, `tail`, secrets and `--listen`.

use crate::support::{MYSQL, Scene, address_of, numbers};
use serde_json::Value;
use testkit::{SqlServer, free_port, http, wait_until};

crate::on_both!(check_lists_every_problem_and_changes_nothing, tail_shows_what_changed);

fn check_lists_every_problem_and_changes_nothing(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database_alone();
    let target = server.extra_database();
    numbers(&source, "t", 1);
    source.run("CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE); CREATE VIEW seen AS SELECT 1");
    let check = scene.rowtide.verb(&["check"]);
    let url = target.root_url() + "_new";
    for to in [&url, "sqlite:new.db", "new.jsonl"] {
        let checked = check.between(&source.url(), to).run();
        checked.expect(0, &["ready to sync 2 tables", "views are not synced", ".seen"]);
    }
    assert_eq!(std::fs::read_dir(scene.path("")).unwrap().count(), 0);
    assert_eq!(source.value(&format!("SHOW DATABASES LIKE '{}_new'", target.name)), "");

    source
        .run("CREATE TABLE bag (_version INT); SET GLOBAL binlog_format = 'MIXED', GLOBAL binlog_expire_logs_seconds = 36000");
    target.run("CREATE TABLE t (mine INT)");
    let checked = check
        .between(&source.url(), &target.url())
        .with(&[
            "--exclude-columns",
            "t.nothing",
            "--dead-letter",
            "no/folder.jsonl",
            "--state",
            &(target.url() + "_state"),
        ])
        .run();
    let theirs =
        check.between(&source.url().replace("secret", "wrong"), &format!("nsq://127.0.0.1:{}/t", free_port())).run();
    let own = check.between(&source.url(), &target.root_url()).run();
    source.run("SET GLOBAL binlog_format = 'ROW', GLOBAL binlog_expire_logs_seconds = DEFAULT");
    checked.expect(
        2,
        &[
            "binlog_format = 'ROW'",
            "bag has a column named _version",
            "only 10.0 hours",
            "GRANT SELECT, INSERT",
            "no such column",
            "the state's database",
            "cannot write no/folder.jsonl",
        ],
    );
    theirs.expect(2, &["Access denied", "cannot ask nsqd"]);
    own.expect(2, &["a table t that rowtide did not create"]);
}

fn tail_shows_what_changed(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    source.run("CREATE TABLE t (name TEXT, id INT PRIMARY KEY, n INT); INSERT INTO t VALUES ('before', 1, 1); CREATE TABLE bag (v INT)");
    let tail = scene.rowtide.verb(&["tail", &source.url()]);
    let plain = tail.spawn();
    let coloured = tail.with_variable("CLICOLOR_FORCE", "1").spawn();
    [&plain, &coloured].iter().for_each(|tail| tail.await_log("following"));
    source.run("INSERT INTO bag VALUES (1); INSERT INTO t VALUES (CONCAT('a', CHAR(27), REPEAT('b', 99)), 2, NULL); UPDATE t SET n = 5 WHERE id = 1; DELETE FROM t WHERE id = 2");
    wait_until("the delete shows", || plain.output().contains("delete") && coloured.output().contains("delete"));
    let lines: Vec<_> = plain.stop().output.lines().map(|line| line[13..].replace(&source.name, "db")).collect();
    assert_eq!(
        lines,
        [
            "insert db.bag  v=1",
            &format!(r#"insert db.t  id=2  name="a\u{{1b}}{}…"#, "b".repeat(31)),
            "update db.t  id=1  n: 1 → 5",
            "delete db.t  id=2"
        ]
    );
    assert!(coloured.stop().output.contains("\x1b[32minsert"));
    assert!(!scene.path(".rowtide").exists());
}

#[test]
fn status_tells_of_a_sync_that_runs_has_stopped_or_has_failed() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3000);
    for target in scene.targets(&MYSQL) {
        let sync = scene.sync(&source, &target);
        let status =
            || serde_json::from_str::<Value>(&sync.verb(&["status", "--json"]).run().output).unwrap_or_default();
        sync.verb(&["status"]).run().expect(2, &["no sync has kept its state"]);
        let slow = sync.with(&["--copy-rate", "20"]).spawn();
        wait_until("it copies", || status()["phase"] == "copying" && status()["copies"][0]["rows"].as_u64() > Some(0));
        wait_until("it is not complete", || {
            target.number("SELECT COUNT(*) - COUNT(complete_through) FROM _rowtide_status") == Ok(1)
        });
        slow.kill();
        assert_eq!([&status()["phase"], &status()["running"]], [&Value::from("stopped"), &false.into()]);

        let running = sync.spawn();
        source.run("UPDATE t SET v = v + 1 WHERE id = 3000");
        let committed = source.value("SELECT UTC_TIMESTAMP(3)");
        let value = source.value("SELECT v FROM t WHERE id = 3000");
        wait_until("it is complete", || {
            target.number(&format!("SELECT COUNT(*) FROM _rowtide_status WHERE complete_through >= '{committed}'"))
                == Ok(1)
        });
        assert_eq!(target.number(&format!("SELECT COUNT(*) FROM t WHERE v = {value} OR id < 3000")), Ok(3000));
        wait_until("it streams", || {
            status()["phase"] == "streaming"
                && status()["position"].as_str().is_some_and(|position| position.starts_with("binlog."))
        });
        running.stop();
        sync.with(&["--exclude-columns", "t.id"]).run().expect(2, &[]);
        let text = scene.rowtide.verb(&["status"]).run().ok().output;
        assert!(
            text.contains("phase       failed") && text.contains("part of the key") && text.contains("binlog."),
            "{text}"
        );
    }
}

#[test]
fn secrets_come_from_variables_and_files() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    let user = format!("u{}", source.name);
    let password = "hunter2%40@&/?${X} ";
    source.run(format!("CREATE USER {user} IDENTIFIED BY '{password}'; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"));
    let url = |login: &str| source.url().replace("reader:hunter2-secret", login);
    std::fs::write(scene.path("pipeline.toml"), format!("from = '{}'\nto = '-'", url("${NAME}:${PASSWORD}"))).unwrap();
    let configured = scene.rowtide.with(&["--config", "pipeline.toml"]).with_variable("NAME", &user);
    configured.run().expect(2, &["pipeline.toml, line 1", "PASSWORD is not set"]);
    configured.with_variable("PASSWORD", password).once();
    scene.rowtide.between("${FROM}", "-").with_variable("FROM", &source.url()).once();
    std::fs::write(scene.path("password"), format!("\u{feff}{password}\r\n  \r\n")).unwrap();
    let log = scene
        .rowtide
        .between(&(url(&user) + "?password-file=password"), "-")
        .with(&["--log-format", "json"])
        .once()
        .log;
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["level"] == "info")
            && log.contains("done: "),
        "{log}"
    );
}

#[test]
fn metrics_and_health_follow_the_sync() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 5);
    scene.capture(&source, "all.jsonl").once();
    source.run("UPDATE t SET v = 1 WHERE id < 4; DELETE FROM t WHERE id = 4");
    scene.capture(&source, "all.jsonl").once();
    for target in scene.targets(&MYSQL) {
        let lines = scene.lines("all.jsonl");
        scene.apply(&lines[7..], &target);
        scene.write_lines("late.jsonl", &lines[..7]);
        let sync = scene.rowtide.between("late.jsonl", &target.url()).with(&["--listen", "0"]).spawn();
        let address = address_of(&sync);
        let get = |path: &str| http("GET", &format!("{address}{path}"), &[]).unwrap();
        assert!(address.starts_with("http://127.0.0.1:"));
        wait_until("it has written", || get("metrics").1.contains("rowtide_changes_written_total 5\n"));
        let metrics = get("metrics").1;
        assert!(
            metrics.contains("rowtide_stale_writes_total 4\n")
                && metrics.contains("rowtide_phase{phase=\"streaming\"} 1"),
            "{metrics}"
        );
        assert_eq!(
            [get("healthz").0, get("readyz").0, get("other").0, http("POST", &address, &[]).unwrap().0],
            [200, 200, 404, 405]
        );
    }
    let proxy = testkit::Proxy::to(MYSQL.port);
    let sync = scene.rowtide.between(&source.url_at(&proxy.address), "-").with(&["--listen", "0"]).spawn();
    sync.await_log("copied");
    drop(proxy);
    wait_until("it is not ready", || http("GET", &(address_of(&sync) + "readyz"), &[]).unwrap().0 == 503);
    let (_, status) = http("GET", &(address_of(&sync) + "status.json"), &[]).unwrap();
    assert!(status.contains("trying again") && !status.contains("hunter2"), "{status}");
}

#[test]
fn the_state_alone_will_do_for_a_resync_and_tables_that_were_left_are_listed() {
    let scene = Scene::new();
    let source = MYSQL.database();
    ["a", "b"].iter().for_each(|table| numbers(&source, table, 3));
    let sync = scene.sync(&source, &scene.sqlite());
    sync.once();
    scene.rowtide.verb(&["resync", "a"]).run().expect(0, &["when you start it"]);
    sync.with(&["--tables", "a"]).once().expect(0, &[".a again", ".b, which this sync does not keep up to date"]);
}
