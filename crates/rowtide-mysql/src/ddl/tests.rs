//! Follows ALTER TABLE statements from their text to the schema and the fills that result.

use super::{Followed, Session, Statement, follow, mode};
use crate::fixtures::{dialect, shown, table};

const STRICT: u64 = mode::STRICT;
const LAX: u64 = 0;

fn alter_in(sql_mode: u64, zone: &str, elements: &str, clauses: &str) -> Option<Followed> {
    let dialect = dialect(false);
    let session = Session { sql_mode, time_zone: Some(zone), ..Session::plain(&dialect, "shop") };
    let statement = Statement::parse(&format!("ALTER TABLE t {clauses}"), &session);
    let Statement::Alter { alterations: Some(alterations), .. } = statement else {
        panic!("not understood: {clauses}")
    };
    follow(&table(&format!("id INT PRIMARY KEY, {elements}")), &alterations, &session)
}

fn alter(elements: &str, clauses: &str) -> Option<Followed> {
    alter_in(STRICT, "+02:00", elements, clauses)
}

#[test]
fn columns_keep_their_ids_through_renames_and_moves() {
    for (clauses, expected) in [
        ("ADD c INT FIRST, DROP a", "4:c 1:id 3:b"),
        ("CHANGE a b INT, CHANGE b a INT", "1:id 2:b 3:a"),
        ("RENAME COLUMN A TO x, ADD c INT AFTER x", "1:id 2:x 4:c 3:b"),
        ("MODIFY id BIGINT AFTER b", "2:a 3:b 1:id"),
        ("DROP b, ADD b INT", "1:id 2:a 4:b"),
        ("ADD COLUMN IF NOT EXISTS a TEXT, DROP COLUMN IF EXISTS z", "1:id 2:a 3:b"),
    ] {
        let Followed { schema, rewritten, .. } = alter("a INT, b INT", clauses).unwrap();
        let columns: Vec<_> = schema.columns.iter().map(|column| format!("{}:{}", column.id, column.name)).collect();
        assert_eq!(columns.join(" "), expected, "{clauses}");
        assert_eq!(schema.key_columns().map(|column| column.id).collect::<Vec<_>>(), [1], "{clauses}");
        assert_eq!(rewritten, None, "{clauses}");
    }
}

#[test]
fn a_missing_column_or_key_leaves_the_schema_to_the_catalog() {
    for clauses in ["DROP z", "ADD c INT AFTER z", "DROP PRIMARY KEY", "DROP id", "ADD b VARCHAR(20000)"] {
        assert!(alter("a INT", clauses).is_none(), "{clauses}");
    }
}

#[test]
fn rows_count_as_rewritten_if_a_value_or_the_key_may_change() {
    for (sql_mode, clauses, rewritten) in [
        (STRICT, "MODIFY a BIGINT, ADD INDEX (a), ENGINE=InnoDB", false),
        (STRICT, "MODIFY a SMALLINT", true),
        (STRICT, "MODIFY a INT NOT NULL", false),
        (LAX, "MODIFY a INT NOT NULL", true),
        (STRICT, "MODIFY id INT AUTO_INCREMENT", true),
        (STRICT, "DROP PRIMARY KEY, ADD PRIMARY KEY (id)", false),
        (STRICT, "DROP PRIMARY KEY, ADD PRIMARY KEY (id, a)", true),
        (STRICT, "DROP PARTITION p0, p1", true),
    ] {
        assert_eq!(alter_in(sql_mode, "+00:00", "a INT", clauses).unwrap().rewritten.is_some(), rewritten, "{clauses}");
    }
}

#[test]
fn a_new_default_charset_applies_only_to_new_columns() {
    let schema = alter("a TEXT", "ADD b TEXT, DEFAULT CHARSET latin1").unwrap().schema;
    assert_eq!(schema.columns[1].kind.to_string(), "text collate utf8mb4_bin");
    assert_eq!(schema.columns[2].kind.to_string(), "text collate latin1_swedish_ci");
}

#[test]
fn timestamps_may_shift_only_when_copied_in_a_zone_whose_clocks_go_back() {
    for (zone, clauses, shifted) in [
        ("Europe/Berlin", "MODIFY id BIGINT", true),
        ("Europe/Berlin", "ADD b INT, ALGORITHM=COPY", true),
        ("Europe/Berlin", "ADD b INT", false),
        ("+01:00", "MODIFY id BIGINT", false),
    ] {
        let followed = alter_in(STRICT, zone, "at TIMESTAMP", clauses).unwrap();
        assert_eq!(followed.side_effect.is_some(), shifted, "{zone} {clauses}");
    }
}

#[test]
fn impossible_dates_may_be_zeroed_only_when_a_lax_session_copies_the_table() {
    for (sql_mode, clauses, zeroed) in
        [(LAX, "MODIFY id BIGINT", true), (STRICT, "MODIFY id BIGINT", false), (LAX, "ADD b INT", false)]
    {
        let followed = alter_in(sql_mode, "+00:00", "born DATE", clauses).unwrap();
        assert_eq!(followed.side_effect.is_some(), zeroed, "{clauses}");
    }
}

#[test]
fn existing_rows_take_the_default_as_the_column_would_print_it() {
    for (definition, fill) in [
        ("INT", None),
        ("INT NOT NULL", Some("0")),
        ("INT DEFAULT '-007'", Some("-7")),
        ("BOOLEAN DEFAULT TRUE", Some("1")),
        ("BIT(4) DEFAULT b'101'", Some("5")),
        ("DECIMAL(5,2) DEFAULT .5", Some("0.50")),
        ("FLOAT DEFAULT 0.1", Some("0.10000000149011612")),
        ("CHAR(5) DEFAULT 'a' 'b '", Some("ab")),
        ("BINARY(3) DEFAULT 0xA", Some("0x0a0000")),
        ("TEXT DEFAULT (_utf8mb4'a b')", Some("a b")),
        ("ENUM('x', 'y') NOT NULL", Some("x")),
        ("SET('x', 'y') DEFAULT 'y,x'", Some("x,y")),
        ("DATETIME(2) DEFAULT '2020-01-02'", Some("2020-01-02 00:00:00.00")),
        ("TIMESTAMP DEFAULT '2020-01-01 01:00:00'", Some("2019-12-31 23:00:00")),
    ] {
        let followed = alter("a INT", &format!("ADD b {definition}")).unwrap();
        assert_eq!(followed.schema.columns[2].fill.as_ref().map(|fill| shown(fill.cells())).as_deref(), fill);
        assert_eq!(followed.rewritten, None, "{definition}");
    }
}

#[test]
fn a_default_that_the_server_must_work_out_needs_a_snapshot() {
    for definition in [
        "DATETIME DEFAULT CURRENT_TIMESTAMP",
        "DATETIME DEFAULT '2021-00-10'",
        "DATE DEFAULT '2021-02-31'",
        "TIMESTAMP DEFAULT '2040-01-01'",
        "INT DEFAULT (1 + 1)",
        "INT AS (a + 1)",
        "DECIMAL(5,2) DEFAULT 1.005",
        "YEAR DEFAULT 20",
        "TINYINT DEFAULT (300)",
        "CHAR(2) DEFAULT ('abcd')",
        r"TEXT DEFAULT ('a\\b')",
        "VARCHAR(5) DEFAULT _utf8mb4'é'",
        "VARCHAR(5) DEFAULT _latin1'a'",
        "SET('', 'x') DEFAULT ',x'",
        "VARCHAR(5) CHARSET latin1 DEFAULT 'é'",
    ] {
        assert!(
            alter("a INT", &format!("ADD b {definition}"))
                .unwrap()
                .rewritten
                .is_some_and(|cause| cause.ends_with("column b")),
            "{definition}"
        );
    }
}
