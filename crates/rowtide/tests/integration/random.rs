//! Seeded schemas, values and DDL, with the server as the oracle. `SEED=n` tries another.

use crate::on_both;
use crate::support::{Scene, shuffled};
use fastrand::Rng;
use serde_json::value::RawValue;
use std::collections::{BTreeMap, HashMap};
use testkit::{Database, SqlServer};

fn seeded() -> Rng {
    Rng::with_seed(std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap()))
}

fn digits(random: &mut Rng, count: usize) -> String {
    (0..count).map(|_| if random.u8(..3) == 0 { '0' } else { random.digit(10) }).collect()
}

fn bytes(random: &mut Rng, most: usize) -> String {
    format!(
        "X'{}'",
        hex::encode(
            (0..random.usize(..=most)).map(|_| if random.u8(..4) == 0 { 0 } else { random.u8(..) }).collect::<Vec<_>>()
        )
    )
}

fn text(random: &mut Rng) -> String {
    let letters: Vec<_> = "ab '\"\\\n\0é€ßЖ中表😀".chars().collect();
    format!(
        "_utf8mb4 X'{}'",
        hex::encode((0..random.usize(..12)).map(|_| *random.choice(&letters).unwrap()).collect::<String>())
    )
}

fn double(random: &mut Rng) -> String {
    let any = Some(f64::from_bits(random.u64(..))).filter(|value| value.is_finite() && random.bool());
    format!("{:e}", any.unwrap_or_else(|| f64::from(random.i32(-99999..99999)) * 10_f64.powi(random.i32(-20..20))))
}

fn json(random: &mut Rng, depth: u32) -> String {
    let items = |random: &mut Rng, item: &dyn Fn(&mut Rng) -> String| {
        (0..random.u8(..4)).map(|_| item(random)).collect::<Vec<_>>().join(", ")
    };
    match random.u8(if depth == 0 { 0..2 } else { u8::from(depth > 2) * 2..8 }) {
        0 => format!("JSON_ARRAY({})", items(random, &|random| json(random, depth + 1))),
        1 => format!(
            "JSON_OBJECT({})",
            items(random, &|random| format!("{}, {}", text(random), json(random, depth + 1)))
        ),
        2 => text(random),
        3 => double(random),
        4 => (random.i64(..) >> random.u32(..64)).to_string(),
        5 => format!("{}.{}", random.i16(..), digits(random, 3)),
        _ => (*random.choice(&["TRUE", "FALSE", "NULL"]).unwrap()).to_owned(),
    }
}

type Values = Box<dyn Fn(&mut Rng) -> String>;

/// A type, and values for it. The session is lax, so the server makes any of them fit.
fn column(random: &mut Rng) -> (String, Values) {
    let size = random.usize(1..=64);
    let fraction = random.usize(..=6);
    let charset = *random.choice(&["utf8mb4", "utf8mb3", "latin1", "gbk", "sjis", "utf16", "utf32", "cp1251"]).unwrap();
    let pick = |random: &mut Rng, names: &[&str]| (*random.choice(names).unwrap()).to_owned();
    let clock = |random: &mut Rng, hours: u32| {
        format!("{}:{}:{}.{}", random.u32(..hours), random.u8(..60), random.u8(..60), digits(random, 6))
    };
    let day = |random: &mut Rng| format!("{:04}-{}-{}", random.u32(1..9999), random.u8(..13), random.u8(..29));
    match random.u8(..15) {
        0 | 1 => {
            let name = pick(random, &["TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"])
                + &pick(random, &["", " UNSIGNED", " ZEROFILL"]);
            (name, Box::new(|random| (random.i128(..) >> random.u32(62..128)).to_string()))
        }
        2 | 3 => {
            let scale = random.usize(..=size.min(30));
            let value = move |random: &mut Rng| {
                let whole = random.usize(..=size - scale);
                format!(
                    "'{}0{}.{}'",
                    if random.bool() { "-" } else { "" },
                    digits(random, whole),
                    digits(random, scale)
                )
            };
            (format!("DECIMAL({size}, {scale})"), Box::new(value))
        }
        4 => (pick(random, &["FLOAT", "DOUBLE"]), Box::new(double)),
        5 => (format!("BIT({size})"), Box::new(move |random| (random.u64(..) >> (64 - size)).to_string())),
        6 => (
            pick(random, &["DATE", &format!("DATETIME({fraction})")]),
            Box::new(move |random| format!("'{} {}'", day(random), clock(random, 23))),
        ),
        7 => (
            format!("TIME({fraction})"),
            Box::new(move |random| format!("'{}{}'", if random.bool() { "-" } else { "" }, clock(random, 838))),
        ),
        8 => (
            format!("TIMESTAMP({fraction})"),
            Box::new(|random| format!("FROM_UNIXTIME({}.{})", random.u32(1..(1 << 31) - 2), digits(random, 6))),
        ),
        9 | 10 => {
            let name =
                pick(random, &["CHAR(12)", "CHAR(100)", "VARCHAR(12)", "VARCHAR(300)", "TINYTEXT", "TEXT", "LONGTEXT"]);
            (format!("{name} CHARACTER SET {charset}"), Box::new(text))
        }
        11 => (
            pick(random, &["BINARY(9)", "VARBINARY(9)", "VARBINARY(400)", "BLOB", "MEDIUMBLOB"]),
            Box::new(|random| bytes(random, 9)),
        ),
        12 => (
            pick(random, &["ENUM('a', 'b', 'c')", "SET('a', 'b', 'c')"]),
            Box::new(|random| random.u8(1..4).to_string()),
        ),
        13 => ("YEAR".into(), Box::new(|random| random.u32(1901..2156).to_string())),
        _ => ("JSON".into(), Box::new(|random| json(random, 0))),
    }
}

fn value(random: &mut Rng, values: &Values) -> String {
    if random.u8(..8) == 0 { "NULL".into() } else { values(random) }
}

/// Sends the rows once through the log and once through a copy. Both must give the same bytes, and right targets.
fn check_both_paths(source: &Database, create: &str, fill: &str) {
    let scene = Scene::new();
    source.run(create);
    scene.capture(source, "log.jsonl").once();
    source.run(format!("SET sql_mode = 'ALLOW_INVALID_DATES'; {fill}"));
    scene.capture(source, "log.jsonl").once();
    scene.capture(source, "copy.jsonl").once();
    let rows = |file: &str| -> BTreeMap<String, String> {
        let row = |line: &String| {
            let message: HashMap<&str, &RawValue> = serde_json::from_str(line).unwrap();
            (format!("{} {}", message["table"], message["key"]), message["after"].to_string())
        };
        scene.lines(file).iter().map(row).collect()
    };
    let logged = rows("log.jsonl");
    let copied = rows("copy.jsonl");
    assert_eq!(logged.len(), copied.len());
    logged.iter().zip(&copied).for_each(|(logged, copied)| assert_eq!(logged, copied));
    for target in scene.targets(source.server) {
        scene.apply(&scene.lines("log.jsonl"), &target);
        target.assert_equals(source);
    }
}

on_both!(
    random_schemas_and_values,
    every_character_set,
    random_ddl_and_writes_with_kills,
    random_sessions_defaults_and_widths,
    random_foreign_keys_and_tables_without_a_key
);

fn random_schemas_and_values(server: &SqlServer) {
    let mut random = seeded();
    let mut create = String::new();
    let mut fill = String::new();
    for table in 0..25 {
        let columns: Vec<_> = (0..random.u8(1..20)).map(|_| column(&mut random)).collect();
        let definitions: String =
            columns.iter().enumerate().map(|(index, (kind, _))| format!(", c{index} {kind} NULL")).collect();
        create += &format!("CREATE TABLE t{table} (id INT PRIMARY KEY{definitions});");
        let mut row = |id: u32| {
            format!(
                "({id}{})",
                columns.iter().map(|(_, values)| format!(", {}", value(&mut random, values))).collect::<String>()
            )
        };
        fill += &format!("INSERT INTO t{table} VALUES {};", (0..40).map(&mut row).collect::<Vec<_>>().join(", "));
    }
    check_both_paths(&server.database(), &create, &fill);
}

/// Each gets every single byte, random longer codes, and whatever it has of a spread of Unicode.
fn every_character_set(server: &SqlServer) {
    let source = server.database();
    let mut random = seeded();
    let charsets: Vec<_> = source.client().rows("SHOW CHARACTER SET").iter().map(|row| row.text(0)).collect();
    let columns: String =
        charsets.iter().map(|charset| format!(", c_{charset} TEXT CHARACTER SET {charset}")).collect();
    let row = |id: u32| {
        let code = match id {
            ..256 => vec![id as u8],
            256..500 => vec![random.u8(0x81..), random.u8(0x40..)],
            500..540 => vec![0x8f, random.u8(0xa1..), random.u8(0xa1..)],
            _ => vec![random.u8(0x81..0x95), random.u8(0x30..0x3a), random.u8(0x81..), random.u8(0x30..0x3a)],
        };
        let spread: String = (0..60).filter_map(|_| char::from_u32(random.u32(..0x11000) >> random.u32(..8))).collect();
        let value = |charset: &String| match id {
            // A lone surrogate has no UTF-8 for the server to compare with.
            _ if charset == "ucs2"
                && (0xd8..0xe0).contains(&code[0])
                    | code.get(1).is_some_and(|byte| code.len() > 2 && (0xd8..0xe0).contains(byte))
                    | code.get(2).is_some_and(|byte| (0xd8..0xe0).contains(byte)) =>
            {
                "NULL".into()
            }
            ..600 if charset != "utf32" && charset != "ascii" => format!("X'{}'", hex::encode(&code)),
            _ => format!("_utf8mb4 X'{}'", hex::encode(&spread)),
        };
        format!("({id}, {})", charsets.iter().map(value).collect::<Vec<_>>().join(", "))
    };
    let rows: Vec<_> = (0..640).map(row).collect();
    check_both_paths(
        &source,
        &format!("CREATE TABLE t (id INT PRIMARY KEY{columns})"),
        &format!("INSERT INTO t VALUES {}", rows.join(", ")),
    );
}

/// Any statement may fail, as it would for a careless user.
fn random_statement(random: &mut Rng, source: &Database) -> String {
    let [table, other] = [(); 2].map(|()| format!("t{}", random.u8(..3)));
    let [name, new_name] = [(); 2].map(|()| format!("c{}", random.u8(..6)));
    let id = random.u8(..40);
    let (kind, values) = column(random);
    let place = *random.choice(&["", " FIRST", " AFTER id"]).unwrap();
    let plain = *random
        .choice(&["INT", "BIGINT", "VARCHAR(20)", "VARCHAR(90)", "TEXT", "DECIMAL(12, 2)", "DECIMAL(16, 4)"])
        .unwrap();
    match random.u8(..60) {
        0..4 => format!(
            "ALTER TABLE {table} ADD {name} {kind} NULL{place}; UPDATE {table} SET {name} = {} WHERE id < {id}",
            values(random)
        ),
        4..8 => format!("ALTER TABLE {table} ADD {name} {plain} DEFAULT {id}{place}"),
        8..11 => format!("ALTER TABLE {table} DROP {name}"),
        11..13 => format!("ALTER TABLE {table} RENAME COLUMN {name} TO {new_name}"),
        13..17 => format!("ALTER TABLE {table} CHANGE {name} {new_name} {plain}{place}"),
        17 => format!(
            "ALTER TABLE {table} DROP PRIMARY KEY, ADD PRIMARY KEY ({})",
            if random.bool() { "id" } else { "id, part" }
        ),
        18 => {
            format!("ALTER TABLE {table} CONVERT TO CHARACTER SET {}", if random.bool() { "latin1" } else { "utf8mb4" })
        }
        19 => format!("TRUNCATE {table}"),
        20 => format!("RENAME TABLE {table} TO parked, {other} TO {table}, parked TO {other}"),
        21 => format!("DROP TABLE {table}; CREATE TABLE {table} LIKE {}.model", source.name),
        22 => format!("CREATE INDEX i{id} ON {table} ({name})"),
        23..30 => format!("DELETE FROM {table} WHERE id = {id}"),
        30..42 => format!("UPDATE {table} SET {name} = {} WHERE id % 7 = {id} % 7", random.u8(..)),
        42..45 => format!("UPDATE {table} SET id = {} WHERE id = {id}", random.u8(..40)),
        _ => format!("REPLACE INTO {table} (id) VALUES ({id}), ({id} + 1), ({id} + 2)"),
    }
}

fn random_ddl_and_writes_with_kills(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    let mut random = seeded();
    source.run("CREATE TABLE model (id INT PRIMARY KEY, part INT NOT NULL DEFAULT 0, c0 INT); CREATE TABLE t0 LIKE model; CREATE TABLE t1 LIKE model; CREATE TABLE t2 LIKE model");
    let targets = scene.targets(server);
    let mut client = source.client();
    let urls = targets.iter().map(|target| target.url()).chain(["all.jsonl".into()]);
    let syncs: Vec<_> = urls.map(|to| scene.rowtide.between(&source.url(), &to).with(&["--chunk-rows", "7"])).collect();
    for round in 0..6 {
        let running: Vec<_> = syncs.iter().map(|sync| sync.spawn()).collect();
        for _ in 0..120 {
            let _ = client.0.execute(random_statement(&mut random, &source) + "; DO SLEEP(0.01)");
        }
        running.into_iter().for_each(|sync| drop(sync.kill()));
        if round % 2 == 1 {
            syncs
                .iter()
                .map(|sync| sync.spawn_once())
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|sync| drop(sync.wait().ok()));
            targets.iter().for_each(|target| target.assert_equals(&source));
        }
    }
    for target in scene.targets(server) {
        shuffled(scene.lines("all.jsonl"), 5).chunks(300).for_each(|lines| scene.apply(lines, &target));
        target.assert_equals(&source);
    }
}

/// Each table has a `code` of one random type, which others may refer to. Some have no key.
fn random_foreign_keys_and_tables_without_a_key(server: &SqlServer) {
    const TABLES: usize = 12;
    let scene = Scene::new();
    let source = server.database();
    let mut random = seeded();
    let mut client = source.client();
    client.run("SET sql_mode = ''");
    let can_be_key = |(kind, _): &(String, Values)| !["TEXT", "BLOB", "JSON"].iter().any(|name| kind.contains(name));
    let mut kinds: Vec<(String, Vec<String>)> = Vec::new();
    let mut parents = Vec::new();
    for table in 0..TABLES {
        let (kind, values) = std::iter::repeat_with(|| column(&mut random)).find(can_be_key).unwrap();
        let texts = ["'a'", "'A'", "'a '", "'á'", "'b'", "'B'", "'ss'", "'ß'"].map(str::to_owned);
        let codes = if kind.contains("CHAR(") { texts.into() } else { (0..8).map(|_| values(&mut random)).collect() };
        let parent = random.usize(table.saturating_sub(3)..=table);
        kinds.push((kind, codes));
        parents.push(parent);
        let key = *random
            .choice(&["PRIMARY KEY (id)", "PRIMARY KEY (id)", "PRIMARY KEY (id)", "PRIMARY KEY (up, id)", "KEY (id)"])
            .unwrap();
        let actions = ["CASCADE", "CASCADE", "SET NULL"];
        let [on_delete, on_update] = [(); 2].map(|()| actions[random.usize(..if key.contains("up") { 2 } else { 3 })]);
        client.run(format!(
            "CREATE TABLE t{table} (id INT, code {} NULL UNIQUE, up {} {}, other {} NULL, {key},
             FOREIGN KEY (up) REFERENCES t{parent} (code) ON DELETE {on_delete} ON UPDATE {on_update})",
            kinds[table].0,
            kinds[parent].0,
            if key.contains("up") { "NOT NULL" } else { "NULL" },
            column(&mut random).0
        ));
    }
    let mut write = |count: usize, deletes: bool| {
        for _ in 0..count {
            let table = random.usize(..TABLES);
            let [code, up] = [table, parents[table]].map(|table| random.choice(&kinds[table].1).unwrap());
            let id = random.u8(..12);
            let _ = client.0.execute(match random.u8(if deletes { 0..40 } else { 17..40 }) {
                0 => format!(
                    "ALTER TABLE t{table} {}",
                    random
                        .choice(&["ADD extra INT DEFAULT 1 FIRST", "DROP extra", "RENAME COLUMN other TO another"])
                        .unwrap()
                ),
                1..6 => format!("DELETE FROM t{table} WHERE id = {id} LIMIT 1"),
                6..11 => format!("UPDATE t{table} SET code = {code} WHERE id = {id}"),
                11..15 => format!("UPDATE t{table} SET up = {up} WHERE id = {id}"),
                15..17 => format!("REPLACE INTO t{table} (id, code, up) VALUES ({id}, {code}, {up})"),
                17..24 => format!("INSERT INTO t{table} (id, up) VALUES ({id}, {up})"),
                24..30 => format!("INSERT INTO t{table} (id, code) VALUES ({id}, {code})"),
                _ => format!("INSERT INTO t{table} (id, code, up) VALUES ({id}, {code}, {up})"),
            });
        }
    };
    write(600, false);
    let targets = scene.targets(server);
    let urls = targets.iter().map(|target| target.url()).chain(["all.jsonl".into()]);
    let syncs: Vec<_> = urls.map(|to| scene.rowtide.between(&source.url(), &to).with(&["--chunk-rows", "5"])).collect();
    for _ in 0..3 {
        let running: Vec<_> = syncs.iter().map(|sync| sync.spawn()).collect();
        running.iter().for_each(|sync| sync.await_log("following"));
        write(500, true);
        running.into_iter().for_each(|sync| drop(sync.kill()));
        let runs: Vec<_> = syncs.iter().map(|sync| sync.spawn_once()).collect();
        runs.into_iter().for_each(|sync| drop(sync.wait().ok()));
        targets.iter().for_each(|target| target.assert_equals(&source));
    }
    let from_file = scene.sqlite();
    scene.apply(&shuffled(scene.lines("all.jsonl"), 5), &from_file);
    from_file.assert_equals(&source);
}

fn random_session(random: &mut Rng) -> String {
    let modes = [
        "STRICT_TRANS_TABLES",
        "NO_BACKSLASH_ESCAPES",
        "ALLOW_INVALID_DATES",
        "NO_ZERO_DATE",
        "NO_ZERO_IN_DATE",
        "ANSI_QUOTES",
        "REAL_AS_FLOAT",
        "PAD_CHAR_TO_FULL_LENGTH",
    ];
    let modes: Vec<_> = modes.into_iter().filter(|_| random.u8(..3) == 0).collect();
    let names = *random.choice(&["utf8mb4", "utf8mb4", "utf8mb3", "latin1", "gbk", "binary"]).unwrap();
    let connection = *random.choice(&[names, names, names, names, "latin1", "utf16"]).unwrap();
    format!("SET NAMES {names}; SET sql_mode = '{}', character_set_connection = {connection}", modes.join(","))
}

/// A type with a default that it may or may not take, in any of the forms that a default can have.
fn random_defaulted_column(random: &mut Rng) -> String {
    let texts = ["''", "'a'", "'a '", "'é'", "'😀'", r"'a\\b'", "'it''s'", "'abcdefghijkl'", "12", "0x41", "TRUE"];
    let numbers = ["0", "-1", "300", "1.5", "'7'", "1e2", "0.1", "b'11'", "+3", "'1.25'", "99999999999"];
    let dates =
        ["'2021-02-31'", "'2021-00-10'", "'2020-01-02'", "0", "'2020-01-02 03:04:05.678'", "20200102", "'25:61:00'"];
    let (kinds, literals): (&[&str], &[&str]) = match random.u8(..8) {
        0..3 => (
            &[
                "CHAR(3)",
                "VARCHAR(9)",
                "VARCHAR(9) CHARSET latin1",
                "VARCHAR(9) CHARSET utf8mb3",
                "TEXT",
                "BINARY(4)",
                "VARBINARY(9)",
                "BLOB",
                "VARCHAR(20000)",
            ],
            &texts,
        ),
        3..6 => (&["TINYINT", "INT UNSIGNED", "DECIMAL(4, 1)", "FLOAT", "REAL UNSIGNED", "BIT(2)", "YEAR"], &numbers),
        6 => (&["DATE", "DATETIME", "DATETIME(2)", "TIME", "TIMESTAMP NULL"], &dates),
        _ => (&["ENUM('a', '', 'é')", "SET('', 'a', 'é')", "SET('a', 'b')"], &["''", "'a'", "',a'", "'A'", "2", "'é'"]),
    };
    let literal = *random.choice(literals).unwrap();
    let introducer =
        if literal.starts_with('\'') { *random.choice(&["", "", "", "_utf8mb4", "N", "_latin1"]).unwrap() } else { "" };
    let default =
        if random.u8(..4) == 0 { format!("({introducer}{literal})") } else { format!("{introducer}{literal}") };
    format!("{} DEFAULT {default}", random.choice(kinds).unwrap())
}

/// Each table gets one ALTER, since the snapshot that follows from one would hide another's wrong fill.
fn random_sessions_defaults_and_widths(server: &SqlServer) {
    const TABLES: usize = 120;
    let scene = Scene::new();
    let source = server.database();
    let mut random = seeded();
    let mut client = source.client();
    for table in 0..TABLES {
        // Some rows come within a few bytes of the server's limit.
        let filler = if random.u8(..6) == 0 { 65_523 - random.u32(..30) } else { 9 };
        client.run(format!(
            "SET sql_mode = 'ALLOW_INVALID_DATES';
             CREATE TABLE t{table} (id INT PRIMARY KEY, d DATE, filler VARCHAR({filler}) CHARSET latin1);
             INSERT INTO t{table} VALUES (1, '{}', 'a')",
            random.choice(&["2021-02-31", "2021-00-10", "2021-02-03", "2021-02-03"]).unwrap()
        ));
    }
    let capture = scene.capture(&source, "all.jsonl");
    capture.once();
    let mut altered = 0;
    for table in 0..TABLES {
        let change = match random.u8(..10) {
            0 => "MODIFY id BIGINT".into(),
            1 => "ADD c INT, ALGORITHM = COPY".into(),
            _ => format!("ADD c {}", random_defaulted_column(&mut random)),
        };
        client.run(random_session(&mut random));
        altered += usize::from(client.0.execute(format!("ALTER TABLE t{table} {change}")).is_ok());
    }
    assert!(altered > TABLES / 3, "{altered}");
    capture.once();
    for target in scene.targets(server) {
        scene.apply(&scene.lines("all.jsonl"), &target);
        target.assert_equals(&source);
    }
}
