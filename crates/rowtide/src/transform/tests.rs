//! Renames, masks and exclusions, from the rules to the rows.

use super::{TableTransform, Transformer, Transforms};
use crate::api::{Filter, TransformRules};
use rowtide_core::capture::{Capture, GapPolicy, Options, Progress};
use rowtide_core::{
    Batch, Cell, Clock, Column, ColumnType, Key, KeyPart, Op, Origin, Schema, Span, TableName, Version,
};
use std::sync::Arc;

const KEY: &str = "0123456789abcdef";
/// From `printf 1.5 | openssl dgst -sha256 -hmac 0123456789abcdef`.
const MASK_OF_1_5: &[u8] = b"b958a464661673f4121286aa5d8ccdf3af401064a819106b052046ba85d4f5e5";

fn name(table: &str) -> TableName {
    TableName::new("shop", table)
}

/// A table of decimals, with the key `id`.
fn schema(table: &str) -> Schema {
    let column = |(id, name): (u32, &str)| Column {
        id,
        name: name.into(),
        kind: ColumnType::Decimal { precision: 9, scale: 2 },
        fill: None,
        traits: Default::default(),
    };
    let columns = (1..).zip(["bonus", "id", "salary"]).map(column).collect();
    Schema { name: name(table), columns, key: vec![KeyPart { column: 1, prefix: None }], ..Schema::default() }
}

/// Each rule is a flag's name, a space and its value.
fn rules(texts: &[&str]) -> TransformRules {
    let of = |flag: &str| texts.iter().filter_map(|text| Some(text.strip_prefix(flag)?.to_owned())).collect();
    TransformRules {
        rename_table: of("rename-table "),
        rename_column: of("rename-column "),
        exclude_columns: of("exclude-columns "),
        mask_columns: of("mask-columns "),
        ..TransformRules::default()
    }
}

fn transforms(texts: &[&str]) -> Transforms {
    Transforms::new(rules(texts), Some(KEY)).unwrap()
}

fn column_names(schema: &Schema) -> Vec<&str> {
    schema.columns.iter().map(|column| column.name.as_str()).collect()
}

/// One insert into the table.
fn batch(table: &str, salary: Cell<'_>) -> Batch {
    let mut batch = Batch { origins: vec![Origin::default()], ..Batch::default() };
    let row = Span::append(&mut batch.bytes, &Key::from_iter([Cell::Text(b"9.00"), Cell::Text(b"7.00"), salary]).0);
    batch.push(&Arc::new(schema(table)), Version(1), Op::Insert, None, Some(row));
    batch
}

#[test]
fn a_literal_rename_wins_over_one_for_all_tables() {
    let transforms = transforms(&["rename-table {database}_{table}", "rename-table staff=people"]);
    assert_eq!(transforms.name_of(&name("staff")), name("people"));
    assert_eq!(transforms.name_of(&name("orders")), name("shop_orders"));
}

#[test]
fn two_tables_cannot_get_one_name() {
    let transforms = transforms(&["rename-table staff=orders"]);
    let transformer = Transformer::new(&transforms);
    transformer.apply(&mut batch("staff", Cell::Null)).unwrap();
    let error = transformer.apply(&mut batch("orders", Cell::Null)).unwrap_err();
    assert_eq!(error.cause, "shop.staff and shop.orders would both land in the target's table orders");
}

#[test]
fn columns_are_left_out_masked_and_renamed_in_any_letter_case() {
    let transforms =
        transforms(&["exclude-columns STAFF.Bonus", "mask-columns staff.*s*", "rename-column staff.salary=pay"]);
    let masked = Cell::Text(MASK_OF_1_5);
    for (salary, expected) in [(Cell::Text(b"1.50"), masked), (Cell::Text(b"1.5000"), masked), (Cell::Null, Cell::Null)]
    {
        let mut batch = batch("staff", salary);
        Transformer::new(&transforms).apply(&mut batch).unwrap();
        assert_eq!(column_names(&batch.schemas[0]), ["id", "pay"]);
        assert!(batch.schemas[0].is_key(0));
        assert_eq!(Key(batch.bytes), Key::from_iter([Cell::Text(b"7.00"), expected]));
    }
}

#[test]
fn ddl_is_dropped_only_for_tables_that_are_transformed() {
    let transforms = transforms(&["exclude-columns staff.salary"]);
    let passes = |table: &str| {
        let mut batch = batch(table, Cell::Null);
        batch.changes[0].op = Op::Ddl;
        Transformer::new(&transforms).apply(&mut batch).unwrap();
        !batch.changes.is_empty()
    };
    assert_eq!(["staff", "orders"].map(passes), [false, true]);
}

#[test]
fn rules_that_cannot_hold_are_refused() {
    for (rule, expected) in [
        ("exclude-columns salary", "names no table and column"),
        ("rename-column staff.salary=", "gives no name"),
        ("rename-table {schema}", "gives no valid name"),
        ("mask-columns *.id", "id is part of the key"),
        ("mask-columns staff.salery", "has no such column"),
        ("rename-column staff.salary=bonus", "once it is shaped"),
    ] {
        let made =
            Transforms::new(rules(&[rule]), Some(KEY)).and_then(|all| TableTransform::new(&all, &schema("staff")));
        let error = made.err().unwrap_or_else(|| panic!("{rule} was accepted"));
        assert!(error.cause.contains(expected), "{rule}: {error}");
    }
}

#[test]
fn a_column_stays_hidden_when_it_is_renamed_in_the_source() {
    let mut renamed = schema("staff");
    renamed.columns[2].name = "pay".into();
    renamed.remember_names(&schema("staff"), true);
    let transform = TableTransform::new(&transforms(&["exclude-columns staff.salary"]), &renamed).unwrap();
    assert_eq!(column_names(&transform.schema), ["bonus", "id"]);
    assert!(transforms(&["mask-columns staff.pay"]).masks_anew(&schema("staff"), &renamed));
    assert!(!transforms(&["mask-columns staff.salary"]).masks_anew(&schema("staff"), &renamed));
}

#[test]
fn a_column_is_uncovered_only_if_no_rule_hides_it_now() {
    let earlier = rules(&["exclude-columns staff.bonus", "mask-columns staff.salary"]);
    let now = transforms(&["mask-columns *.bonus", "rename-column staff.salary=pay"]);
    assert_eq!(now.uncovered_since(&earlier, &[&schema("staff"), &schema("orders")]), ["shop.staff.salary"]);
}

#[test]
fn another_key_changes_only_the_tables_that_are_masked() {
    let texts = ["mask-columns staff.salary", "exclude-columns orders.bonus"];
    let earlier = Transforms::new(rules(&texts), Some("another key of 16 bytes")).unwrap();
    let tables = ["staff", "orders"].map(name);
    assert_eq!(transforms(&texts).changed_since(earlier.rules(), tables.iter()), [name("staff")].into());
}

/// A capture that has last seen the table `staff`.
fn capture() -> Capture {
    let options = Options {
        max_jobs: 0,
        max_chunk_rows: 1,
        copy_rate: None,
        gaps: GapPolicy::Stop,
        foreign_format: false,
        row_keys: true,
        once: false,
    };
    let mut capture = Capture::new(
        Progress::default(),
        Clock::start(std::time::Duration::from_secs(2), Version(0)),
        options,
        Default::default(),
        None,
    );
    capture.set_previous_schema(&name("staff"), Arc::new(schema("staff")));
    capture
}

#[test]
fn a_table_cannot_be_renamed_out_of_its_rule() {
    let moves = [(&name("staff"), &name("spare")), (&name("spare"), &name("people"))];
    let error = transforms(&["mask-columns staff.salary"])
        .note_renames(&mut capture(), &Filter::default(), &moves)
        .unwrap_err();
    assert_eq!(
        error.cause,
        "shop.staff was renamed to shop.people, and --mask-columns staff.salary does not hold there"
    );

    let mut capture = capture();
    transforms(&["mask-columns *.salary"]).note_renames(&mut capture, &Filter::default(), &moves).unwrap();
    assert_eq!(capture.last_schema(&name("people")).unwrap().name, name("people"));
}

#[test]
fn a_table_keeps_its_rules_while_it_is_outside_the_selection() {
    let transforms = transforms(&["mask-columns staff.salary"]);
    let filter = Filter::new(Default::default(), Some("shop".into()));
    let outside = TableName::new("archive", "old");
    let mut capture = capture();
    transforms.note_renames(&mut capture, &filter, &[(&name("staff"), &outside)]).unwrap();
    assert!(transforms.note_renames(&mut capture, &filter, &[(&outside, &name("people"))]).is_err());
    transforms.note_renames(&mut capture, &filter, &[(&outside, &name("staff"))]).unwrap();
}
