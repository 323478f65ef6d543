//! What is particular to PostgreSQL as a target. The conformance suite and the cases have the rest.

use super::checks::remedies;
use super::{database, new_target, numbers, sync};
use crate::support::{MYSQL, POSTGRES, Scene};
use testkit::{PgDatabase, Target};

fn types(target: &PgDatabase, table: &str) -> String {
    target.value(&format!(
        "SELECT string_agg(format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0"
    ))
}

#[test]
fn mysqls_types_become_the_native_ones_in_a_database_that_is_made() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let long = "l".repeat(63);
    source.run(format!(
        "CREATE TABLE t (id INT UNSIGNED PRIMARY KEY, yes BOOL, big BIGINT UNSIGNED, d DECIMAL(9, 2), f FLOAT, flag BIT(1), day DATE, span TIME,
         dt DATETIME(3), ts TIMESTAMP NULL, name VARCHAR(9), j JSON, raw BLOB, xmin INT, {long}a INT, {long}b INT, KEY (name), KEY (raw(5)));
         SET sql_mode = ''; INSERT INTO t (id, day, name, j, xmin, {long}b) VALUES (1, '0000-00-00', 'a\\0', '[\"\\\\u0000\", 1e300]', 7, 8)"
    ));
    let place = PgDatabase { server: &POSTGRES, name: format!("made_{}", source.name) };
    let sync = scene.rowtide.between(&source.url(), &place.url());
    sync.verb(&["check"]).run().ok();
    sync.once().expect(0, &["gets no index on raw"]);
    sync.verb(&["verify"]).run().ok();
    assert_eq!(
        types(&place, "t"),
        "bigint, smallint, numeric(20,0), numeric(9,2), real, boolean, date, interval, timestamp(3) without time zone, \
         timestamp(0) with time zone, text, jsonb, bytea, integer, integer, integer, bigint"
    );
    assert_eq!(place.value("SELECT day || name FROM t"), "-infinitya\u{FDD0}0");
    assert_eq!(
        place.value("SELECT string_agg(indexname, ' ' ORDER BY indexname) FROM pg_indexes WHERE tablename = 't'"),
        "t_name_idx t_pkey"
    );
    Target::Postgres(place).assert_equals(&source);
}

#[test]
fn a_type_that_the_target_has_is_used_and_a_row_that_it_refuses_is_a_dead_letter() {
    let scene = Scene::new();
    let enums = "CREATE TYPE mood AS ENUM ('sad');";
    let source = database(&format!(
        "{enums} CREATE TYPE other AS ENUM ('x'); CREATE TABLE t (id int PRIMARY KEY, m mood[], o other); INSERT INTO t VALUES (1, '{{sad}}', 'x')"
    ));
    let target = database(enums);
    let sync = scene.rowtide.between(&source.url(), &target.url());
    sync.once();
    assert_eq!(types(&target, "t"), "integer, mood[], text, bigint");
    source.run("ALTER TYPE mood ADD VALUE 'new'; INSERT INTO t SELECT i, CASE WHEN i = 5 THEN '{new}'::mood[] END FROM generate_series(2, 9) i");
    sync.spawn_once().wait().expect(1, &["rejects the row 5 of public.t", "--dead-letter"]);
    sync.with(&["--dead-letter", "dead.jsonl"]).once();
    assert_eq!(target.value("SELECT count(*) FROM t"), "8");
    target.run("ALTER TYPE mood ADD VALUE 'new'");
    let target = Target::Postgres(target);
    scene.apply(&scene.lines("dead.jsonl"), &target);
    target.assert_equals(&source);
}

#[test]
fn a_table_that_is_built_anew_keeps_its_grants_and_indexes_and_one_that_is_dropped_comes_back() {
    let scene = Scene::new();
    let source = database(&format!("CREATE SCHEMA s; {} {}", numbers("s.t", 300), numbers("viewed", 3)));
    let target = new_target();
    let Target::Postgres(place) = &target else { unreachable!() };
    let sync = sync(&scene, &source, &target);
    sync.once();
    target.run("GRANT SELECT ON s.t TO PUBLIC; CREATE INDEX ON s.t (v); CREATE VIEW seen AS SELECT id FROM viewed");
    source.run("ALTER TABLE s.t ALTER v TYPE text; ALTER TABLE viewed ALTER v TYPE text");
    sync.once().expect(0, &["viewed has columns, triggers"]);
    target.assert_equals(&source);
    assert_eq!(place.value("SELECT has_table_privilege('public', 's.t', 'SELECT')"), "t");
    assert_eq!(
        place.value("SELECT string_agg(indexname, ' ' ORDER BY indexname) FROM pg_indexes WHERE schemaname = 's'"),
        "t_pkey t_v_idx"
    );
    target.run("DROP SCHEMA s CASCADE");
    sync.once().expect(0, &["the target has lost the table"]);
    target.assert_equals(&source);
}

#[test]
fn an_index_is_made_later_if_the_disk_fails_at_it() {
    let scene = Scene::new();
    let source = database(&format!("{} CREATE INDEX ON t (v); ANALYZE t", numbers("t", 12_000)));
    let target = POSTGRES.database();
    target.admin().run(
        "CREATE FUNCTION fail() RETURNS event_trigger LANGUAGE plpgsql AS
           'BEGIN IF current_query() LIKE ''%CREATE INDEX ON %'' THEN RAISE io_error; END IF; END';
         CREATE EVENT TRIGGER failing ON ddl_command_start WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION fail()",
    );
    let sync = scene.rowtide.between(&source.url(), &target.url());
    sync.spawn_once().wait().expect(1, &["io_error"]);
    target.admin().run("DROP EVENT TRIGGER failing");
    sync.once();
    assert_eq!(target.value("SELECT count(*) FROM pg_indexes WHERE indexname = 't_v_idx'"), "1");
    Target::Postgres(target).assert_equals(&source);
}

#[test]
fn an_adopted_table_is_mended_by_the_statements_that_check_gives() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (Id INT PRIMARY KEY, name VARCHAR(9) NOT NULL, email VARCHAR(9), price DECIMAL(5, 2), absent INT); INSERT INTO t VALUES (1, 'one', NULL, 1.5, 1), (2, 'two', NULL, 2, 2)");
    let target = new_target();
    target.run(
        "CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name varchar(9) NOT NULL, email text NOT NULL UNIQUE, price real, mine int NOT NULL DEFAULT 5, needed int NOT NULL);
         CREATE TABLE child (id bigint REFERENCES t); CREATE TRIGGER noisy BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
         INSERT INTO t OVERRIDING SYSTEM VALUE VALUES (1, 'old', 'a', 0, 6, 0), (9, 'stray', 'b', 0, 5, 0)",
    );
    scene.sync(&source, &target).run().expect(2, &["did not create"]);
    scene
        .sync(&source, &target)
        .with(&["--adopt", "--rename-table", "t=T"])
        .run()
        .expect(2, &["differs in letter case"]);
    let sync = scene.sync(&source, &target).with(&["--adopt"]);
    let problems = [
        "unique key",
        "foreign key",
        "trigger",
        "takes no value",
        "source's NULL",
        "\"price\" would not hold",
        "lacks the column",
        "no value for its",
        "no version column",
    ];
    target.run(&remedies(&sync.verb(&["check"]).run().expect(2, &problems).log, &["ALTER TABLE"]));
    sync.once().expect(0, &["adopting"]);
    assert_eq!(target.number("SELECT sum(id * 100 + mine) FROM t"), Ok(311));
    source.run("DELETE FROM t WHERE id = 2; ALTER TABLE t ADD more INT DEFAULT 1000; INSERT INTO t VALUES (3, 'three', 'c', 3, 3, 2000)");
    sync.once();
    source.run("ALTER TABLE t MODIFY absent VARCHAR(9)");
    sync.once();
    assert_eq!(target.number("SELECT sum(id * 100 + mine + more + absent::int) FROM t"), Ok(3415));
    sync.verb(&["verify"]).run().ok();
}

#[test]
fn a_writer_that_is_frozen_in_a_transaction_holds_up_no_other() {
    let scene = Scene::new();
    let source = database(&numbers("t", 3));
    scene.rowtide.between(&source.url(), "all.jsonl").once();
    let lines = scene.lines("all.jsonl");
    let target = new_target();
    let Target::Postgres(place) = &target else { unreachable!() };
    scene.apply(&lines[..2], &target);
    let mut blocker = place.client();
    blocker.run("BEGIN; SELECT * FROM t FOR UPDATE");
    let frozen =
        scene.rowtide.between("-", &target.url()).reading(&scene.write_lines("rows.jsonl", &lines[1..3])).spawn();
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    testkit::wait_until("it writes", || target.number(waiting) == Ok(1));
    frozen.signal("STOP");
    blocker.run("COMMIT");
    scene.apply(&lines, &target);
    frozen.signal("CONT");
    frozen.wait().ok();
    target.assert_equals(&source);
}

#[test]
fn an_adopted_column_grows_with_the_source_and_cuts_no_value() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (k VARCHAR(5) PRIMARY KEY, v VARCHAR(5), n INT, yes BOOL, twice INT); INSERT INTO t VALUES ('abcde', 'keep', 1, 1, 2)");
    let target = new_target();
    target.run(
        "CREATE DOMAIN code AS varchar(5); CREATE TABLE t (k code PRIMARY KEY, v varchar(5), n int GENERATED BY DEFAULT AS IDENTITY,
         yes boolean, twice int GENERATED ALWAYS AS (2) STORED); INSERT INTO t (k, yes) VALUES ('x', true)",
    );
    source.run("ALTER TABLE t MODIFY n INT NOT NULL");
    let sync = scene.sync(&source, &target).with(&["--adopt"]);
    target.run(&remedies(&sync.verb(&["check"]).run().expect(2, &[]).log, &["ALTER TABLE"]));
    sync.once();
    source.run("ALTER TABLE t MODIFY k VARCHAR(20), MODIFY v VARCHAR(20); INSERT INTO t VALUES ('abcdefgh', 'abcde   ', 2, 2, 3)");
    sync.once();
    target.assert_equals(&source);
    source.run("ALTER TABLE t MODIFY n SMALLINT NOT NULL");
    sync.once();
    target.assert_equals(&source);
}

#[test]
fn a_rebuild_loses_nothing_that_the_user_has_given_the_table() {
    let scene = Scene::new();
    let source = database(&format!("{} {}", numbers("t", 3), numbers("noted", 3)));
    let target = new_target();
    let Target::Postgres(place) = &target else { unreachable!() };
    let sync = sync(&scene, &source, &target);
    sync.once();
    target.run("COMMENT ON TABLE noted IS 'mine'; CREATE INDEX early ON t (v)");
    source.run("ALTER TABLE noted ALTER v TYPE text; ALTER TABLE t ALTER v TYPE text");
    let mut blocker = source.client();
    blocker.run("BEGIN; LOCK t");
    let running = sync.spawn();
    testkit::wait_until("the draft is made", || {
        place.value("SELECT count(*) FROM pg_tables WHERE tablename ~ '^_rowtide_next'") == "1"
    });
    target.run("CREATE INDEX late ON t (id, v); ALTER TABLE t ADD note text DEFAULT 'precious'");
    blocker.run("COMMIT");
    running.await_log("while it was being built anew");
    running.stop();
    assert_eq!(place.value("SELECT max(note) FROM t"), "precious");
    target.run("ALTER TABLE t DROP note");
    sync.once();
    target.assert_equals(&source);
    assert_eq!(place.value("SELECT obj_description('noted'::regclass)"), "mine");
    assert_eq!(
        place.value("SELECT string_agg(indexname, ' ' ORDER BY indexname) FROM pg_indexes WHERE tablename = 't'"),
        "early late t_pkey"
    );
}

#[test]
fn check_finds_a_schema_that_the_role_could_not_make() {
    let scene = Scene::new();
    let source = database(&format!("CREATE SCHEMA s; {}", numbers("s.t", 3)));
    let place = POSTGRES.database();
    place.admin().run(format!("REVOKE CREATE ON DATABASE {} FROM owner", place.name));
    let sync = scene.rowtide.between(&source.url(), &place.url());
    place.admin().run(remedies(&sync.verb(&["check"]).run().expect(2, &["schema \"s\""]).log, &["CREATE SCHEMA"]));
    sync.once();
    Target::Postgres(place).assert_equals(&source);
}
