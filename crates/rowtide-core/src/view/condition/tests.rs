use super::*;
use crate::fixtures::{row, schema};

fn parse(text: &str) -> Result<Condition> {
    let table = schema(&[
        "1 id int",
        "2 price decimal(8,2)",
        "3 at datetime(3)",
        "4 name text collate utf8mb4_bin",
        "5 doc json",
    ]);
    Condition::parse(&[text.into()], &table).map(Option::unwrap)
}

#[test]
fn numbers_and_dates_are_compared_by_value_with_three_truths() {
    let cells = row("7 '-0.50 '2024-05-01 NULL NULL");
    for (text, holds) in [
        ("id = 7.0 AND 007 = id AND id = '7' AND id > -8 AND 8 > id", true),
        ("price BETWEEN -.5 AND -0.499 AND price < id", true),
        ("price IN (1, -0.5, 3) AND id NOT IN (1, 2)", true),
        ("id NOT IN (1, NULL)", false),
        ("NOT (name = 'a')", false),
        ("name = 'a' OR id", true),
        ("(name = 'a') IS NOT TRUE AND doc IS NULL", true),
        ("at = '2024-05-01 00:00' AND at < '2024-05-01T00:00:00.000001'", true),
    ] {
        assert_eq!(parse(text).unwrap().holds(Row(&cells), &mut Vec::new()), Some(holds), "{text}");
    }
    assert_eq!(parse("price > 0").unwrap().holds(Row(&row("7")), &mut Vec::new()), None);
}

#[test]
fn all_but_a_plain_function_of_the_row_is_refused() {
    for (text, cause) in [
        ("at > NOW()", "NOW is a function"),
        ("id IN (SELECT 1)", "subquery"),
        ("id = @x", "no column @x"),
        ("id % 2 = 0", "operator %"),
        ("id = 1; DROP TABLE t", "no valid condition"),
        ("name = 5", "compared with a number"),
        ("id = 'five'", "compared with text"),
        ("at > '1/2/2024'", "compared with '1/2/2024'"),
        ("at > '2024-02-30'", "compared with '2024-02-30'"),
        ("doc = 'a'", "has the type json"),
        ("1 = 1", "names no column"),
        (&"id = 1 OR ".repeat(400), "more than 1000"),
        (&format!("{}id = 1{}", "(".repeat(200), ")".repeat(200)), "recursion limit"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.cause.contains(cause), "{text}: {error}");
    }
}
