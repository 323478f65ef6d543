//! What rowtide asks of a source, and that it never harms the application.

use super::{database, new_target, numbers, sync};
use crate::support::{POSTGRES, Scene, postgres_version};
use testkit::{PgServer, wait_until};

const PUBLISHED: &str = "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables";

/// The statements that the log offers as remedies, which begin with one of these words.
pub fn remedies(log: &str, verbs: &[&str]) -> String {
    let lines = log.lines().map(|line| line.trim().trim_start_matches("fix: "));
    let statements = lines.filter(|line| verbs.iter().any(|verb| line.starts_with(verb)));
    statements.filter_map(|line| Some(format!("{};\n", line.rsplit_once(';')?.0))).collect()
}

#[test]
fn check_gives_the_statement_that_mends_each_problem_and_changes_nothing() {
    let scene = Scene::new();
    let source = database(&format!(
        "{} CREATE TABLE bag (v int); CREATE TABLE coded (code text NOT NULL UNIQUE); CREATE UNLOGGED TABLE brief (id int PRIMARY KEY);
         CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE); CREATE TABLE mute (id int PRIMARY KEY); ALTER TABLE mute REPLICA IDENTITY NOTHING;
         CREATE TABLE named (id int PRIMARY KEY, code int UNIQUE); CREATE VIEW seen AS SELECT 1",
        numbers("t", 3)
    ));
    let role = &source.name;
    source.admin().run(format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'hunter2-secret'; CREATE TABLE guarded (id int PRIMARY KEY); INSERT INTO guarded VALUES (1);
         ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    ));
    let target = new_target();
    let sync = scene
        .rowtide
        .between(&source.url().replace("owner:", &format!("{role}:")), &target.url())
        .with(&["--key", "named=code"]);
    let first = [
        "REPLICATION;",
        "GRANT CREATE ON DATABASE",
        "OWNER TO",
        r#""bag" REPLICA IDENTITY FULL;"#,
        r#"USING INDEX "coded_code_key";"#,
        r#""brief" SET LOGGED;"#,
        r#""deferred" REPLICA IDENTITY FULL;"#,
        r#""mute" REPLICA IDENTITY DEFAULT;"#,
        "does not show when the --key of public.named changes",
        "views are not synced",
        "max_slot_wal_keep_size",
    ];
    for expected in [&first[..], &["OWNER TO", "BYPASSRLS"]] {
        let log = sync.verb(&["check"]).run().expect(2, expected).log;
        source.admin().run(remedies(&log, &["ALTER TABLE", "ALTER ROLE", "GRANT"]));
    }
    sync.verb(&["check"]).run().expect(0, &["ready to sync 8 tables"]);
    assert_eq!((source.slots().len(), source.value("SELECT count(*) FROM pg_publication")), (0, "0".into()));
    assert_eq!(std::fs::read_dir(scene.path("")).unwrap().count(), 0);
    sync.once();
    assert_eq!(target.number("SELECT (SELECT count(*) FROM t) + count(*) FROM guarded"), Ok(4));
}

#[test]
fn a_table_that_cannot_be_published_is_left_alone_until_it_is_mended() {
    let scene = Scene::new();
    let source = database(&format!("{} CREATE TABLE bag (v int); INSERT INTO bag VALUES (1)", numbers("t", 3)));
    let target = scene.sqlite();
    sync(&scene, &source, &target).spawn_once().wait().expect(2, &["public.bag has no replica identity"]);
    assert_eq!(target.compare_table(&source, "t"), Ok(3));
    let running = sync(&scene, &source, &target).spawn();
    running.await_log("not synced");
    source.run("UPDATE bag SET v = 2; CREATE TABLE later (v int); INSERT INTO later VALUES (1)");
    running.await_log("public.later has no replica identity");
    source.run("DELETE FROM later; ALTER TABLE bag REPLICA IDENTITY FULL; ALTER TABLE later ADD PRIMARY KEY (v); INSERT INTO later VALUES (5)");
    target.await_equal(&source, &running);

    source.run("ALTER TABLE t DROP CONSTRAINT t_pkey");
    wait_until("it leaves the publication", || source.value(PUBLISHED) == "bag later");
    source.run("UPDATE t SET v = 7; DELETE FROM t WHERE id = 1; ALTER TABLE t ADD PRIMARY KEY (id)");
    target.await_equal(&source, &running);
    running.stop();
}

#[test]
fn a_row_that_was_written_before_its_table_was_published_is_copied() {
    let scene = Scene::new();
    let source = database(&(numbers("t", 1) + &numbers("u", 1)));
    let target = scene.sqlite();
    sync(&scene, &source, &target).with(&["--tables", "t"]).once();
    let mut writer = source.client();
    writer.run("BEGIN; INSERT INTO u VALUES (2, 2)");
    let running = sync(&scene, &source, &target).spawn();
    running.await_log("waiting for transaction");
    source.run("UPDATE t SET v = 1");
    wait_until("the other table goes on", || target.compare_table(&source, "t").is_ok());
    writer.run("COMMIT");
    target.await_equal(&source, &running);
}

#[test]
fn a_publication_of_the_users_is_used_as_it_is() {
    let scene = Scene::new();
    let source = database(&format!(
        "{} {} CREATE PUBLICATION \"Mine\" FOR TABLE t WITH (publish = 'insert')",
        numbers("t", 3),
        numbers("u", 3)
    ));
    let target = scene.sqlite();
    let sync = scene.rowtide.between(&format!("{}?publication=Mine&slot={}", source.url(), source.name), &target.url());
    let log = sync.verb(&["check"]).run().expect(2, &["leaves some kinds of change out", "lacks public.u"]).log;
    source.run(remedies(&log, &["ALTER PUBLICATION"]));
    sync.once();
    source.run("UPDATE u SET v = 1; TRUNCATE t");
    sync.with(&["--tables", "*"]).once();
    target.assert_equals(&source);
    if POSTGRES.version >= 15 {
        source.run("ALTER PUBLICATION \"Mine\" SET TABLE t WHERE (id > 1), u");
        sync.verb(&["check"]).run().expect(2, &["only some rows or columns of public.t"]);
    }
    assert_eq!(source.slots(), [source.name.as_str()]);
    sync.verb(&["forget"]).run().ok();
    assert_eq!((source.slots().len(), source.value(PUBLISHED)), (0, "t u".into()));
}

#[test]
fn a_partitioned_table_needs_15_and_a_primary_key() {
    let scene = Scene::new();
    let source = database("CREATE TABLE p (id int) PARTITION BY RANGE (id); ALTER TABLE p REPLICA IDENTITY FULL");
    let cause = if POSTGRES.version < 15 { "before PostgreSQL 15" } else { "updates of its next partition would fail" };
    scene.rowtide.between(&source.url(), "-").run().expect(2, &[cause]);
    scene
        .rowtide
        .between(&source.url(), &source.url().replace("127.0.0.1", "localhost"))
        .run()
        .expect(2, &["the same database"]);
}

#[test]
fn a_server_that_lacks_the_log_or_would_wait_for_us_is_refused() {
    let scene = Scene::new();
    let server = PgServer::start(
        postgres_version(),
        &["wal_level=replica", "synchronous_standby_names=*", "synchronous_commit=local", "max_replication_slots=0"],
    );
    let source = server.database();
    source.run(numbers("t", 1));
    let problems = ["SET wal_level = logical", "would wait for rowtide", "max_replication_slots"];
    scene.rowtide.between(&source.url(), "-").run().expect(2, &problems);
    scene.rowtide.between(&source.url().replace("hunter2-", "hunter2"), "-").run().expect(2, &["user and password"]);
    scene.rowtide.between(&(source.url() + "_typo"), "-").run().expect(2, &["does not exist"]);
    scene.rowtide.between(&(source.url() + "?sslmode=require"), "-").run().expect(2, &["does not offer TLS"]);
}

#[test]
fn each_sslmode_checks_what_it_promises_and_each_way_to_log_in_works() {
    let scene = Scene::new();
    testkit::make_certificates(&scene.path(""));
    let server = PgServer::start(postgres_version(), &[]);
    let source = server.database();
    source.run(numbers("t", 3));
    let mut admin = source.admin();
    // The server must own its key, so it writes these files itself.
    for (file, name) in [("server.pem", "server.crt"), ("server.key", "server.key"), ("ca.pem", "ca.crt")] {
        let text = std::fs::read_to_string(scene.path(file)).unwrap();
        admin.run(format!(
            "COPY (SELECT unnest(string_to_array('{text}', E'\\n'))) TO PROGRAM 'umask 077; cat > {name}'"
        ));
    }
    ["ssl = on", "ssl_ca_file = 'ca.crt'"].iter().for_each(|setting| admin.run(format!("ALTER SYSTEM SET {setting}")));
    let allow = |rule: &str| {
        std::fs::write(
            server.data().join("pg_hba.conf"),
            format!("host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 {rule}\n"),
        )
        .unwrap();
        server.restart();
    };
    let run = |host: &str, options: &str| {
        let url = format!("{}?{options}", source.url_at(&format!("{host}:{}", server.port)));
        scene.rowtide.between(&url, "-").spawn_once().wait()
    };
    allow("scram-sha-256");
    run("127.0.0.1", "sslmode=disable").expect(2, &["pg_hba.conf"]);
    assert_eq!(run("127.0.0.1", "").ok().output.lines().count(), 5);
    run("127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.pem").ok();
    run("127.0.0.1", "sslmode=require&sslrootcert=other.pem").expect(2, &["TLS failed", "sslrootcert"]);
    run("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem").expect(2, &["TLS failed"]);
    run("localhost", "sslmode=verify-full&sslrootcert=ca.pem").ok();
    source.admin().run("SET password_encryption = md5; ALTER ROLE owner PASSWORD 'hunter2-secret'");
    allow("md5");
    run("localhost", "sslmode=require").ok();
    allow("password clientcert=verify-ca");
    run("localhost", "").expect(2, &["certificate"]);
    run("localhost", "sslcert=client.pem&sslkey=client.key").ok();
}

#[test]
fn a_database_in_another_encoding_loses_no_byte() {
    for (encoding, value, shown) in
        [("LATIN1", r"E'\351'", "\"é\""), ("SQL_ASCII", r"E'\377'", r#"{"base64":"/w==","text":"�"}"#)]
    {
        let scene = Scene::new();
        let source = POSTGRES.database_with(&format!("ENCODING '{encoding}'"));
        source.run(format!("CREATE TABLE t (k text PRIMARY KEY, n int); INSERT INTO t VALUES ({value}, 1), ('a', 1)"));
        let target = new_target();
        let syncs = [scene.rowtide.between(&source.url(), "all.jsonl"), sync(&scene, &source, &target)];
        syncs.iter().for_each(|sync| drop(sync.with(&["--chunk-rows", "1"]).once()));
        source.run("UPDATE t SET n = 2");
        syncs.iter().for_each(|sync| drop(sync.once()));
        assert!([1, 2].iter().all(|n| scene.file_has("all.jsonl", &format!(r#""after":{{"k":{shown},"n":{n}}}"#))));
        syncs[1].verb(&["verify"]).run().expect(0, &["compared 2 rows"]);
    }
}

#[test]
fn a_table_that_is_locked_holds_up_no_other() {
    let scene = Scene::new();
    let source = database(&numbers("t", 1));
    let target = scene.sqlite();
    let running = sync(&scene, &source, &target).spawn();
    target.await_equal(&source, &running);
    let mut migration = source.client();
    migration.run(format!(
        "BEGIN; {} {} COMMIT; BEGIN; LOCK locked IN SHARE UPDATE EXCLUSIVE MODE",
        numbers("locked", 2),
        numbers("free", 2)
    ));
    wait_until("the other new table arrives", || target.compare_table(&source, "free").is_ok());
    migration.run("UPDATE locked SET v = 1; COMMIT");
    target.await_equal(&source, &running);
}
