//! Schemas, values and DDL that are made up from a seed. `SEED=n` runs one, and `SEEDS=n` the first so many.

use super::{database, new_target};
use crate::support::{MYSQL, POSTGRES, Scene, shuffled};
use fastrand::Rng;
use testkit::{PgClient, Target};

/// Each type, with some of its values. The first ones may be part of a key.
const TYPES: [(&str, &[&str]); 22] = [
    ("int", &["0", "-2147483648", "1", "2", "3", "4", "5", "6", "7"]),
    ("bigint", &["9223372036854775807", "-1", "1", "2", "3", "4"]),
    ("varchar(8)", &["", "a", "A", "a ", "it's", "\\N", "é😀", "\t\n", "1", "2"]),
    (
        "uuid",
        &[
            "00000000-0000-0000-0000-000000000000",
            "ffffffff-ffff-ffff-ffff-ffffffffffff",
            "10000000-0000-0000-0000-00000000000a",
        ],
    ),
    ("date", &["2026-02-28", "infinity", "0001-01-01 BC", "1970-01-01", "9999-12-31"]),
    ("mood", &["sad", "fine"]),
    ("numeric(9, 3)", &["0", "-1.5", "999999.999", "NaN", "2"]),
    ("bool", &["true", "false"]),
    ("text", &["", "null", "{\"a\": 1}", "LONG", "LONG", "1"]),
    ("bytea", &["", "\\x00ff5c27", "LONG"]),
    ("numeric", &["1.10", "1e-30", "NaN", "100000000000000000000000000000000000000"]),
    ("real", &["0.1", "NaN", "-Infinity", "3.4e38", "1e-45"]),
    ("float8", &["0.30000000000000004", "5e-324", "Infinity", "1e15"]),
    ("char(3)", &["", "a", "abc"]),
    ("timestamptz(3)", &["2026-03-29 02:30:00.001+01", "-infinity", "1883-01-01 00:00-07:52"]),
    ("timestamp", &["294276-12-31 23:59:59.999999", "2026-01-01 00:00:00.1"]),
    ("time", &["24:00:00", "00:00:00.000001"]),
    ("interval", &["1 mon -2 days 00:00:00.5", "-178000000 years", "0"]),
    ("json", &["{\"a\": 1,  \"a\": 2}", "null", " 1.0 "]),
    ("jsonb", &["{\"b\": [1.10, \"é\"], \"a\": null}", "null", "\"LONG\""]),
    ("int[]", &["{}", "{1,NULL}", "[0:1][1:1]={{1},{2}}"]),
    ("text[]", &["{\"NULL\",NULL,\"a,\\\"b\"}", "{LONG}"]),
];
const KEY_TYPES: usize = 8;
const NAMES: [&str; 6] = ["a", "b", "c", "d", "\"Mixed case\"", "\"select\""];
const TABLES: [&str; 3] = ["t0", "t1", "t2"];

struct Author {
    random: Rng,
    client: PgClient,
    /// The statements that have succeeded.
    script: Vec<String>,
}

impl Author {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())]
    }

    /// Many fail, as the table does not fit them just then.
    fn attempt(&mut self, statement: String) {
        // Text that does not compress is stored apart from its row.
        let long = String::from_iter(
            std::iter::repeat_with(|| self.random.alphanumeric()).take(if statement.contains("LONG") {
                3000
            } else {
                0
            }),
        );
        if self.client.0.execute(statement.replace("LONG", &long)).is_ok() {
            self.script.push(statement);
        }
    }

    fn literal(&mut self, kind: usize) -> String {
        format!("'{}'", self.pick(TYPES[kind].1).replace('\'', "''"))
    }

    fn value(&mut self, kind: usize) -> String {
        if self.random.u8(..8) == 0 { "NULL".into() } else { self.literal(kind) }
    }

    /// Each column that takes values, with the place of its type.
    fn columns(&mut self, table: &str) -> Vec<(String, usize)> {
        let kinds = Vec::from_iter(TYPES.iter().map(|(name, _)| format!("'{name}'"))).join(", ");
        let rows = self.client.rows(format!(
            "SELECT quote_ident(attname), array_position(ARRAY[{kinds}]::regtype[], atttypid::regtype) - 1 FROM pg_attribute \
             WHERE attrelid = to_regclass('{table}') AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"
        ));
        rows.iter().map(|row| (row.text(0), row.number(1).unwrap())).collect()
    }

    fn create(&mut self, table: &str) {
        let [first, second] = [(); 2].map(|()| TYPES[self.random.usize(..KEY_TYPES)].0);
        let others: String =
            NAMES[..self.random.usize(1..5)].iter().map(|name| format!(", {name} {}", self.pick(&TYPES).0)).collect();
        let columns = format!("{table} (k {first} NOT NULL, l {second} NOT NULL{others}");
        let statement = match self.random.u8(..6) {
            0 => format!("CREATE TABLE {columns}); ALTER TABLE {table} REPLICA IDENTITY FULL"),
            1 => format!(
                "CREATE TABLE {columns}, PRIMARY KEY (k, l) DEFERRABLE); ALTER TABLE {table} REPLICA IDENTITY FULL"
            ),
            2 if POSTGRES.version >= 15 => format!(
                "CREATE TABLE {columns}, PRIMARY KEY (k, l)) PARTITION BY HASH (k); {}",
                String::from_iter((0..2).map(|part| format!(
                    "CREATE TABLE p{} PARTITION OF {table} FOR VALUES WITH (MODULUS 2, REMAINDER {part});",
                    self.random.u32(..)
                )))
            ),
            _ => format!("CREATE TABLE {columns}, PRIMARY KEY (l, k))"),
        };
        self.attempt(format!("DROP TABLE IF EXISTS {table}; {statement}"));
        (0..25).for_each(|_| self.write(table, 0));
    }

    fn write(&mut self, table: &str, kind: u8) {
        let columns = self.columns(table);
        let (name, of_name) = columns[self.random.usize(..columns.len())].clone();
        let (key, of_key) = columns[self.random.usize(..2)].clone();
        let chosen = format!("{key} = {}", self.literal(of_key));
        let statement = match kind {
            0..4 => {
                let names = Vec::from_iter(columns.iter().map(|(name, _)| name.as_str())).join(", ");
                format!(
                    "INSERT INTO {table} ({names}) VALUES ({})",
                    Vec::from_iter(columns.iter().map(|(_, kind)| self.value(*kind))).join(", ")
                )
            }
            4..9 => format!("UPDATE {table} SET {name} = {} WHERE {chosen}", self.value(of_name)),
            _ => format!("DELETE FROM {table} WHERE {chosen} AND random() < 0.5"),
        };
        self.attempt(statement);
    }

    fn change_schema(&mut self, table: &str) {
        let [name, other] = [(); 2].map(|()| self.pick(&NAMES));
        let kind = self.random.usize(..TYPES.len());
        let declared = TYPES[kind].0;
        let value = self.value(kind);
        let partner = self.pick(&TABLES);
        let partition = self
            .client
            .value(&format!("SELECT min(inhrelid)::regclass FROM pg_inherits WHERE inhparent = '{table}'::regclass"));
        let statement = match self.random.u8(..22) {
            0..4 => format!("ALTER TABLE {table} ADD {name} {declared} DEFAULT {value}"),
            4 => format!("ALTER TABLE {table} ADD {name} float8 DEFAULT random()"),
            5 => format!("ALTER TABLE {table} ADD {name} bool GENERATED ALWAYS AS (k IS NULL) STORED"),
            6..9 => format!("ALTER TABLE {table} DROP {name}"),
            9 => format!("ALTER TABLE {table} DROP {name}, ADD {name} {declared}"),
            10..13 => format!("ALTER TABLE {table} RENAME {name} TO {other}"),
            13 => format!("ALTER TABLE {table} ALTER {name} TYPE text"),
            14 => format!("ALTER TABLE {table} ALTER {name} TYPE {declared} USING {value}::{declared}"),
            15 => format!("TRUNCATE {table}"),
            16 => format!("TRUNCATE {partition}"),
            17 => format!("VACUUM FULL {table}"),
            18 => format!("ALTER TABLE {table} REPLICA IDENTITY FULL"),
            19 => format!("ALTER TABLE {table} RENAME TO aside; ALTER TABLE {partner} RENAME TO {table}; ALTER TABLE aside RENAME TO {partner}"),
            20 => "ALTER TYPE mood RENAME VALUE 'sad' TO 'x'; ALTER TYPE mood RENAME VALUE 'fine' TO 'sad'; ALTER TYPE mood RENAME VALUE 'x' TO 'fine'".into(),
            _ => return self.create(table),
        };
        self.attempt(statement);
    }

    fn go_on(&mut self, steps: usize) {
        for _ in 0..steps {
            let table = self.pick(&TABLES);
            let kind = self.random.u8(..12);
            if kind < 10 { self.write(table, kind) } else { self.change_schema(table) }
        }
    }
}

fn run(seed: u64) {
    let scene = Scene::new();
    let source = database("CREATE TYPE mood AS ENUM ('sad', 'fine')");
    let mut author = Author { random: Rng::with_seed(seed), client: source.client(), script: Vec::new() };
    author.client.run("SELECT setseed(0.5)");
    TABLES.iter().for_each(|table| author.create(table));
    let live = new_target();
    let resumed = [new_target(), scene.sqlite(), Target::MySql(MYSQL.extra_database())];
    let sync = |to: String| scene.rowtide.between(&source.url(), &to).with(&["--chunk-rows", "7"]);
    let running = sync(live.url()).spawn();
    let check = |author: &Author, outcome: Result<usize, String>| {
        outcome.unwrap_or_else(|difference| panic!("{}\nSEED={seed}: {difference}", author.script.join(";\n")))
    };
    for _ in 0..5 {
        let runs =
            Vec::from_iter(resumed.iter().map(Target::url).chain(["all.jsonl".into()]).map(|to| sync(to).spawn_once()));
        runs.into_iter().for_each(|run| drop(run.wait().ok()));
        resumed.iter().for_each(|target| _ = check(&author, target.compare(&source)));
        author.go_on(60);
    }
    live.await_equal(&source, &running);
    sync(live.url()).verb(&["verify"]).run().ok();
    sync("all.jsonl".into()).once();
    let from_file = new_target();
    scene.apply(&shuffled(scene.lines("all.jsonl"), seed), &from_file);
    check(&author, from_file.compare(&source));
}

#[test]
fn made_up_schemas_values_and_ddl_arrive() {
    let number = |name: &str| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    number("SEED").map_or(0..number("SEEDS").unwrap_or(3), |seed| seed..seed + 1).for_each(run);
}
