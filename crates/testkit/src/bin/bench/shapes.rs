//! Tables of other shapes than the usual one: to JSON Lines, and into MySQL.

use crate::measure::{Cost, measure, measure_logged, median};
use crate::{Bench, SERVER_OPTIONS, report};
use provision::Installation;
use std::process::Command;
use testkit::{Database, Product, Rowtide, SqlServer, Target, Tool};

const RUNS: usize = 5;
const LOAD_RUNS: usize = 3;
const ROWS_IN_A_TRANSACTION: u64 = 100;

struct Shape {
    name: &'static str,
    rows: u64,
    /// Beside `turn INT`, which is updated.
    columns: String,
    /// Their values, from the number `i`.
    values: String,
}

fn uuids() -> Shape {
    Shape {
        name: "random UUID keys with three indexes",
        rows: 500_000,
        columns: "id CHAR(36) PRIMARY KEY, owner CHAR(36), email VARCHAR(80), at DATETIME, note VARCHAR(200), \
            KEY (owner), KEY (email), KEY (at)"
            .into(),
        values: "BIN_TO_UUID(UNHEX(MD5(i))), BIN_TO_UUID(UNHEX(MD5(-(i % 50000)))), CONCAT(LEFT(SHA1(i), 12), '@example.com'), \
            '2026-01-01' + INTERVAL CRC32(i) % 30000000 SECOND, SHA2(i, 384)"
            .into(),
    }
}

fn others() -> [Shape; 3] {
    let kinds = [
        ("INT", "i * 7 % 1000"),
        ("VARCHAR(20)", "LEFT(MD5(i), 9)"),
        ("DECIMAL(9, 2)", "i / 7"),
        ("DATE", "'2026-03-01'"),
    ];
    let wide = || kinds.iter().cycle().take(198).enumerate();
    let item = "JSON_OBJECT('sku', MD5(i), 'price', i / 8, 'tags', JSON_ARRAY('red', 'wool'), 'gift', i % 2 = 0)";
    [
        Shape {
            name: "200 columns",
            rows: 100_000,
            columns: String::from_iter(wide().map(|(place, (kind, _))| format!("c{place} {kind}, "))) + "id INT PRIMARY KEY",
            values: String::from_iter(wide().map(|(_, (_, value))| format!("{value}, "))) + "i",
        },
        Shape {
            name: "JSON of 20 kB",
            rows: 8000,
            columns: "id INT PRIMARY KEY, document JSON".into(),
            values: format!("i, CONCAT('[', REPEAT(CONCAT({item}, ','), 200), '0]')"),
        },
        Shape {
            name: "GBK and latin1 text",
            rows: 400_000,
            columns: "id INT PRIMARY KEY, chinese VARCHAR(200) CHARSET gbk, french VARCHAR(300) CHARSET latin1".into(),
            values: "i, CONCAT(REPEAT('请把包裹放在前门，谢谢。', 8), i), CONCAT(REPEAT('Déposez le colis à côté de la fenêtre. ', 5), i)".into(),
        },
    ]
}

/// Fills the table, and then updates each row. The log of that is in a file of its own, where this says it begins.
fn fill(source: &Database<'_>, Shape { rows, columns, values, .. }: &Shape) -> String {
    let mut client = source.client();
    client.run(format!("CREATE TABLE t (turn INT, {columns}); FLUSH BINARY LOGS"));
    let start = source.server.log_end();
    for first in (0..*rows).step_by(ROWS_IN_A_TRANSACTION as usize) {
        let last = first + ROWS_IN_A_TRANSACTION - 1;
        let numbers = format!(
            "WITH RECURSIVE numbers(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM numbers WHERE i < {last})"
        );
        client.run(format!("INSERT INTO t {numbers} SELECT 0, {values} FROM numbers"));
    }
    client.run("UPDATE t SET turn = 1");
    start
}

fn beside(what: &str, count: u64, sync: &Rowtide, (name, tool): (&str, &mut Command)) {
    let ours = || {
        let (cost, log) = measure_logged(&mut sync.command());
        assert!(log.replace(',', "").contains(&format!("done: {count} changes")), "{log}");
        cost
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| (ours(), measure(tool))).unzip();
    let [ours, theirs] = [ours, theirs].map(|costs| median(&costs));
    let remark =
        format!("{:.2} times the rate of {name}, which takes {:.2} s", theirs.seconds / ours.seconds, theirs.seconds);
    report(what, count, ours, &remark);
}

pub(crate) fn to_lines(bench: &Bench) {
    let server = SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS);
    for shape in [uuids()].into_iter().chain(others()) {
        let source = server.extra_database();
        let start = fill(&source, &shape);
        let sync = bench.sync(&source, "-");
        let mut decode = server.tool("mysqlbinlog");
        decode.args(["--read-from-remote-server", "-v", "--base64-output=DECODE-ROWS"]).args(start.split(':').next());
        let log = sync.with(&["--start-at", &start]);
        beside(&format!("Log, {}", shape.name), shape.rows * 2, &log, ("`mysqlbinlog -v`", &mut decode));
        let mut dump = server.tool("mysqldump");
        dump.args(["--single-transaction", &source.name]);
        beside(&format!("Copy, {}", shape.name), shape.rows, &sync, ("`mysqldump`", &mut dump));
    }
}

/// With four threads each, and with the target's binlog on, as rowtide has it.
fn dump_and_load(bench: &Bench, source: &Database<'_>, target: &Database<'_>, rows: u64) -> Cost {
    let tools = Installation(Tool::MyDumper.install().expect("mydumper").join("usr"));
    let folder = tempfile::tempdir_in(&bench.folder).expect("a folder");
    let login = "-h 127.0.0.1 -u root -t 4";
    let script = format!(
        "{} {login} -P {} -B {} -o . --rows {} --no-locks && {} {login} -P {} -B {} -d . --enable-binlog",
        tools.program("mydumper").display(),
        source.server.port,
        source.name,
        rows / 16,
        tools.program("myloader").display(),
        target.server.port,
        target.name
    );
    let plugins = tools.0.join(format!("lib/{}-linux-gnu/libmariadb3/plugin", std::env::consts::ARCH));
    let mut command = Command::new("sh");
    command.args(["-c", &script]).current_dir(&folder);
    measure(command.env("LD_LIBRARY_PATH", tools.library_path()).env("MARIADB_PLUGIN_DIR", plugins))
}

pub(crate) fn into_mysql(bench: &Bench) {
    let server = SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS);
    let uuids = uuids();
    let random = server.extra_database();
    fill(&random, &uuids);
    for (name, source, rows) in
        [("the usual table", bench.source(), bench.workload.rows), (uuids.name, random, uuids.rows)]
    {
        let run = |is_ours: bool| {
            let server = SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS);
            let target = server.extra_database();
            let cost = match is_ours {
                true => measure(&mut bench.sync(&source, &(target.root_url() + "?ssl-mode=DISABLED")).command()),
                false => dump_and_load(bench, &source, &target, rows),
            };
            let table = &source.tables()[0];
            let indexes = |database: &Database<'_>| database.client().rows(format!("SHOW INDEX FROM {table}")).len();
            assert_eq!(indexes(&target), indexes(&source));
            assert_eq!(Target::MySql(target).number(&format!("SELECT COUNT(*) FROM {table}")), Ok(rows as i64));
            cost
        };
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..LOAD_RUNS).map(|_| (run(true), run(false))).unzip();
        let [ours, theirs] = [ours, theirs].map(|costs| median(&costs));
        let times = theirs.seconds / ours.seconds;
        let remark = format!("{times:.2} times the rate of mydumper and myloader, which take {:.2} s", theirs.seconds);
        report(&format!("Copy into MySQL, {name}"), rows, ours, &remark);
    }
}
