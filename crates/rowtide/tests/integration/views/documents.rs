//! `--embed`.

use super::{Db, NewTarget, Rows, await_ok, from_each_source, into_each_target, same_rows};
use crate::support::{MYSQL, SEARCH, Scene, counts, numbers};
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use testkit::{Rowtide, Target};

pub const EMBEDS: [&str; 8] = [
    "--tables",
    "orders",
    "--embed",
    "orders.customer=customers",
    "--embed",
    "orders.lines=items",
    "--embed",
    "orders.lines.product=products(id=product_id)",
];

pub fn shop(source: &Db, orders: u32) {
    let rows = |count: u32, row: &dyn Fn(u32) -> String| {
        Vec::from_iter((1..=count).map(|id| format!("({})", row(id)))).join(",")
    };
    source.run(&format!(
        "CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(20));
         CREATE TABLE products (id INT PRIMARY KEY, price DECIMAL(8, 2));
         CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT, total INT,
             FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE SET NULL ON UPDATE CASCADE);
         CREATE TABLE items (id INT PRIMARY KEY, order_id INT, product_id INT, count INT,
             FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE,
             FOREIGN KEY (product_id) REFERENCES products (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO customers VALUES {}; INSERT INTO products VALUES {}; INSERT INTO orders VALUES {}; INSERT INTO items VALUES {}",
        rows(30, &|id| format!("{id}, 'c\"{id}'")),
        rows(30, &|id| format!("{id}, {id}.5")),
        rows(orders, &|id| format!("{id}, {}, 0", id % 30 + 1)),
        rows(orders * 2, &|id| format!("{id}, {}, {}, 1", id * 7 % orders + 1, id % 30 + 1)),
    ));
}

pub fn shop_write(orders: u32) -> impl Fn(&mut Rng) -> String + Send + Sync {
    move |random| {
        let [few, other] = [0; 2].map(|_| random.u32(1..36));
        let [order, next] = [0; 2].map(|_| random.u32(1..orders + 20));
        let item = random.u32(1..orders * 2 + 50);
        match random.u8(..40) {
            0 => format!("DELETE FROM customers WHERE id = {few}"),
            1 => format!("DELETE FROM products WHERE id = {few}"),
            2 => format!("UPDATE customers SET id = {other} WHERE id = {few}"),
            3 => format!("UPDATE products SET id = {other} WHERE id = {few}"),
            4..=6 => format!("INSERT INTO customers VALUES ({few}, 'new')"),
            7..=9 => format!("INSERT INTO products VALUES ({few}, 1)"),
            10 | 11 => format!("UPDATE customers SET name = 'n{item}' WHERE id = {few}"),
            12 | 13 => format!("UPDATE products SET price = price + 0.25 WHERE id = {few}"),
            14 => format!("DELETE FROM orders WHERE id = {order}"),
            15 | 16 => format!("UPDATE orders SET id = {next} WHERE id = {order}"),
            17..=19 => format!("INSERT INTO orders VALUES ({order}, {few}, 1)"),
            20..=23 => format!("UPDATE orders SET customer_id = {few}, total = total + 1 WHERE id = {order}"),
            24 | 25 => format!("DELETE FROM items WHERE id = {item}"),
            26..=33 => format!("INSERT INTO items VALUES ({item}, {order}, {few}, 2)"),
            34..=36 => format!("UPDATE items SET order_id = {order} WHERE id = {item}"),
            _ => format!("UPDATE items SET product_id = {few}, count = count + 1 WHERE id = {item}"),
        }
    }
}

/// The documents, laid out as the join has them. An array must be in the order of its keys.
fn flattened(documents: Rows) -> Rows {
    let text = |value: &Value| value.as_str().map(str::to_owned).or(value.as_number().map(ToString::to_string));
    let mut rows = Vec::new();
    for document in documents {
        let [customer, lines] =
            [2, 3].map(|place| serde_json::from_str::<Value>(document[place].as_deref().unwrap_or("null")).unwrap());
        let lines = lines.as_array().unwrap();
        assert!(lines.is_sorted_by_key(|line| line["id"].as_i64()), "{lines:?}");
        for line in if lines.is_empty() { &[Value::Null][..] } else { lines } {
            let nested = [
                &customer["id"],
                &customer["name"],
                &line["id"],
                &line["count"],
                &line["product"]["id"],
                &line["product"]["price"],
            ];
            rows.push(document[..2].iter().cloned().chain(nested.map(text)).collect());
        }
    }
    rows
}

/// `roots` and `lines` are the conditions on orders and items.
pub fn compare_with_join(source: &Db, target: &Target, [roots, lines]: [&str; 2]) -> Result<(), String> {
    let wanted = source.rows(&format!(
        "SELECT o.id, o.total, c.id, c.name, i.id, i.count, p.id, p.price FROM orders o LEFT JOIN customers c ON c.id = o.customer_id
         LEFT JOIN items i ON i.order_id = o.id AND {lines} LEFT JOIN products p ON p.id = i.product_id WHERE {roots}"
    ));
    same_rows(wanted, flattened(target.texts("orders", &["id", "total", "customer", lines_column(target)])?))
}

/// `lines` is a reserved word in MySQL.
fn lines_column(target: &Target) -> &'static str {
    if matches!(target, Target::MySql(_)) { "`lines`" } else { "lines" }
}

pub const ALL: [&str; 2] = ["TRUE"; 2];

fn run_through_kills(source: &Db, target: &Target, sync: &Rowtide, conditions: [&str; 2]) {
    let sync = sync.with(&EMBEDS).with(&["--chunk-rows", "30", "--audit-every", "1s"]);
    let load = source.load(shop_write(600));
    let running = sync.with(&["--verbose"]).spawn();
    running.await_log_times("orders: chunk ", 5);
    running.kill();
    let running = sync.spawn();
    running.await_log("following");
    load.wait_for_more(600);
    running.kill();
    load.wait_for_more(100);
    let running = sync.spawn();
    load.wait_for_more(600);
    drop(load);
    await_ok(&[&running], || compare_with_join(source, target, conditions));
    sync.verb(&["verify"]).run().ok();
    running.stop();
}

fn documents_equal_the_join_after_cascades_and_kills(source: Db, new_target: NewTarget) {
    let scene = Scene::new();
    shop(&source, 600);
    let target = new_target(&scene);
    run_through_kills(&source, &target, &source.sync(&scene, &target.url()), ALL);
    assert!(target.texts("customers", &["id"]).unwrap_or_default().is_empty());
}

fn filters_apply_to_roots_and_to_embedded_rows(source: Db) {
    let scene = Scene::new();
    shop(&source, 600);
    let target = scene.sqlite();
    let sync = source.sync(&scene, &target.url()).with(&[
        "--where",
        "orders: customer_id < 20",
        "--where",
        "items: count <> 2",
    ]);
    run_through_kills(&source, &target, &sync, ["customer_id < 20", "count <> 2"]);
}

fn a_document_leaves_though_its_row_changes_again_outside_the_filter(source: Db) {
    let scene = Scene::new();
    let rows = Vec::from_iter((1..=300).map(|id| format!("({id}, 1, 0)"))).join(",");
    source.run(&format!(
        "CREATE TABLE customers (id INT PRIMARY KEY); INSERT INTO customers VALUES (1);
         CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT, step INT); INSERT INTO orders VALUES {rows}"
    ));
    let target = scene.sqlite();
    let rules =
        ["--tables", "orders", "--embed", "orders.customer=customers(id=customer_id)", "--where", "orders: step = 0"];
    let running = source.sync(&scene, &target.url()).with(&rules).spawn();
    let await_count = |count| {
        let ids = || target.texts("orders", &["id"]);
        await_ok(&[&running], || ids().and_then(|ids| (ids.len() == count).then_some(()).ok_or(format!("{ids:?}"))))
    };
    await_count(300);
    for (id, step) in (1..=300).flat_map(|id| [(id, 1), (id, 2)]) {
        source.run(&format!("UPDATE orders SET step = {step} WHERE id = {id}"));
    }
    await_count(0);
}

fn a_run_with_once_leaves_nothing_behind_and_copies_nothing_again(source: Db) {
    let scene = Scene::new();
    shop(&source, 200);
    let target = scene.sqlite();
    let sync = source.sync(&scene, &target.url()).with(&EMBEDS);
    sync.once();
    for _ in 0..4 {
        let load = source.load(shop_write(200));
        load.wait_for_more(150);
        drop(load);
        let log = sync.once().log;
        assert!(!log.contains("copying"), "{log}");
        compare_with_join(&source, &target, ALL).unwrap();
    }
}

fn hidden_columns_of_embedded_tables_show_nowhere(source: Db) {
    let scene = Scene::new();
    shop(&source, 3);
    source.run("UPDATE customers SET name = 'secret'");
    let hiding =
        ["--mask-columns", "customers.name", "--mask-key", "0123456789abcdef", "--exclude-columns", "products.price"];
    let sync = source.sync(&scene, "out.jsonl").with(&EMBEDS).with(&hiding).with(&["--rename-column", "items.count=n"]);
    sync.once();
    source.run("UPDATE customers SET name = 'secret too'");
    sync.once();
    let last = scene.messages("out.jsonl").pop().unwrap();
    assert_eq!(last["after"]["customer"].as_str().unwrap().len(), r#"{"id":1,"name":""}"#.len() + 64);
    assert!(last["after"]["lines"].as_str().unwrap().contains(r#""n":1,"product":{"id":"#));
    assert!(!scene.file_has("out.jsonl", "secret") && !scene.file_has("out.jsonl", "price"));
    source.sync(&scene, "out.jsonl").with(&EMBEDS).run().expect(2, &["customers.name", "would now send that"]);
}

fn ddl_on_an_embedded_table_reaches_every_document(source: Db) {
    let scene = Scene::new();
    shop(&source, 20);
    let target = scene.sqlite();
    let running = source.sync(&scene, &target.url()).with(&EMBEDS).spawn();
    await_ok(&[&running], || compare_with_join(&source, &target, ALL));
    source.run("ALTER TABLE customers ADD tier INT DEFAULT 3; ALTER TABLE orders ADD note INT DEFAULT 4");
    let count = "SELECT COUNT(*) FROM orders WHERE customer ->> 'tier' = 3 AND note = 4";
    await_ok(&[&running], || {
        target.number(count).and_then(|count| (count == 20).then_some(()).ok_or(count.to_string()))
    });
    source.run("TRUNCATE items");
    await_ok(&[&running], || compare_with_join(&source, &target, ALL));
    source.run("ALTER TABLE items RENAME TO away");
    running.await_log("there is no table");
    source.run("INSERT INTO away VALUES (1, 1, 1, 1); UPDATE orders SET total = 9; ALTER TABLE away RENAME TO items");
    await_ok(&[&running], || compare_with_join(&source, &target, ALL));
}

fn a_parent_of_many_documents_reaches_all_through_a_kill(source: Db) {
    let scene = Scene::new();
    shop(&source, 26_000);
    source.run("UPDATE orders SET customer_id = 1 WHERE id > 10");
    let target = scene.sqlite();
    let sync = source.sync(&scene, &target.url()).with(&EMBEDS[..4]);
    sync.once();
    source.run("UPDATE customers SET name = 'renamed'");
    let renamed = || target.number("SELECT COUNT(*) FROM orders WHERE customer ->> 'name' = 'renamed'").unwrap();
    let running = sync.spawn();
    testkit::wait_until("some documents are renamed", || renamed() > 2000);
    running.kill();
    assert!(!sync.once().log.contains("copying"));
    assert_eq!(renamed(), 26_000);
}

fn joins_go_by_the_collation_and_a_table_may_embed_itself(source: Db) {
    let scene = Scene::new();
    let text = if source.is_postgres() { "citext" } else { "VARCHAR(9) COLLATE utf8mb4_unicode_ci" };
    source.run(&format!(
        "{} CREATE TABLE teams (code {text} PRIMARY KEY, size INT); CREATE TABLE staff (id INT PRIMARY KEY, team {text}, boss_id INT);
         INSERT INTO teams VALUES ('team5', 1); INSERT INTO staff VALUES (1, 'TEAM5', NULL), (2, 'none', 1)",
        if source.is_postgres() { "CREATE EXTENSION citext;" } else { "" }
    ));
    let target = scene.sqlite();
    let sync = source.sync(&scene, &target.url()).with(&[
        "--embed",
        "staff.in_team=teams(code=team)",
        "--embed",
        "staff.boss=staff(id=boss_id)",
    ]);
    sync.once();
    source.run("UPDATE teams SET size = 2; UPDATE staff SET team = 'Team5' WHERE id = 1");
    sync.once();
    let rows = target.texts("staff", &["in_team", "boss"]).unwrap();
    assert_eq!(
        json!(rows),
        json!([[r#"{"code":"team5","size":2}"#, null], [null, r#"{"id":1,"team":"Team5","boss_id":null}"#]])
    );
    assert_eq!(target.number("SELECT size FROM teams"), Ok(2));
}

fn a_document_that_embeds_itself_is_sent_once(source: Db) {
    let scene = Scene::new();
    source.run("CREATE TABLE staff (id INT PRIMARY KEY, boss_id INT, n INT); INSERT INTO staff VALUES (1, 1, 0), (2, 1, 0), (3, 2, 0)");
    let sync = source.sync(&scene, "out.jsonl").with(&[
        "--embed",
        "staff.boss=staff(id=boss_id)",
        "--embed",
        "staff.reports=staff(boss_id=id)",
    ]);
    sync.once();
    let copied = scene.lines("out.jsonl").len();
    source.run("UPDATE staff SET n = 1 WHERE id = 1");
    sync.once();
    let sent = BTreeSet::from_iter(scene.messages("out.jsonl").iter().skip(copied).map(|it| it["key"]["id"].as_i64()));
    assert_eq!(sent, [Some(1), Some(2)].into());
}

/// Each time, the child has moved while no document was built.
fn old_join_values_stay_true_while_the_rule_rests(source: Db) {
    let scene = Scene::new();
    source.run(
        "CREATE TABLE o (id INT PRIMARY KEY); CREATE TABLE x (id INT PRIMARY KEY); CREATE TABLE i (id INT PRIMARY KEY, o_id INT, n INT);
         INSERT INTO o VALUES (1), (2); INSERT INTO i VALUES (1, 1, 1), (2, 1, 1), (3, 1, 2)",
    );
    let target = scene.sqlite();
    let plain = source.sync(&scene, &target.url());
    let sync = plain.with(&["--embed", "o.l=i(o_id=id)", "--embed", "o.x=x(id=id)"]);
    let delete = |id: u8| {
        sync.once();
        source.run(&format!("DELETE FROM i WHERE id = {id}"));
        sync.once();
        assert_eq!(target.number("SELECT json_array_length(l) FROM o WHERE id = 2"), Ok(0), "after {id}");
    };
    sync.once();
    source.run("UPDATE i SET o_id = 2 WHERE id = 1");
    plain.once();
    delete(1);
    let running = sync.spawn();
    running.await_log("following");
    source.run("ALTER TABLE x RENAME TO away");
    running.await_log("there is no table");
    source.run("UPDATE i SET o_id = 2 WHERE id = 2");
    testkit::wait_until("it has moved", || target.number("SELECT o_id FROM i WHERE id = 2") == Ok(2));
    source.run("ALTER TABLE away RENAME TO x");
    testkit::wait_until("it is back", || target.number("SELECT json_array_length(l) FROM o WHERE id = 2") == Ok(1));
    running.stop();
    delete(2);
    source.run("ALTER TABLE i DROP o_id; ALTER TABLE i RENAME COLUMN n TO o_id");
    delete(3);
}

#[test]
fn a_format_without_sweeps_gets_every_delete_of_a_bulk_change() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "o", 51_000);
    numbers(&source, "c", 1);
    let sync = scene.capture(&source, "out.jsonl").with(&[
        "--format",
        "debezium",
        "--embed",
        "o.c=c(id=v)",
        "--where",
        "o: v = 0",
    ]);
    sync.once();
    let copied = scene.lines("out.jsonl").len();
    source.run("UPDATE o SET v = 1");
    sync.once();
    assert_eq!(scene.changes_past("out.jsonl", copied), counts([("o d", 51_000)]));
}

fn bad_embeds_are_refused_by_check_and_at_the_start(source: Db) {
    let scene = Scene::new();
    shop(&source, 1);
    source.run(
        "CREATE TABLE trips (id INT PRIMARY KEY, a INT, b INT, d DATE, at TIMESTAMP NULL, FOREIGN KEY (a) REFERENCES customers (id), FOREIGN KEY (b) REFERENCES customers (id))",
    );
    for (rules, cause) in [
        (&["trips.who=customers"][..], "it is ambiguous, since 2 foreign keys"),
        (&["trips.who=customers"], "trips.who=customers(id=b)"),
        (&["orders.p=products"], "no foreign key joins"),
        (&["orders.c=clients"], "there is no table"),
        (&["orders.c=customers(id=client)"], "has no column client"),
        (&["orders.c=customers(name=total)"], "join columns of one kind"),
        (&["orders.total=customers"], "has a column total already"),
        (&["ordres.c=customers"], "matches nothing"),
        (&["orders.c=customers", "customers.o=orders"], "cycle"),
        (&["ord*.c=customers", "customers.o=orders"], "cycle"),
        (&["trips.t=trips(d=at)"], "join columns of one kind"),
    ] {
        let sync = rules.iter().fold(source.sync(&scene, "sqlite:a.db"), |sync, rule| sync.with(&["--embed", rule]));
        for verb in ["check", "sync"] {
            sync.verb(&[verb]).run().expect(2, &[cause]);
        }
    }
}

from_each_source!(
    filters_apply_to_roots_and_to_embedded_rows,
    a_document_leaves_though_its_row_changes_again_outside_the_filter,
    a_run_with_once_leaves_nothing_behind_and_copies_nothing_again,
    hidden_columns_of_embedded_tables_show_nowhere,
    ddl_on_an_embedded_table_reaches_every_document,
    a_parent_of_many_documents_reaches_all_through_a_kill,
    joins_go_by_the_collation_and_a_table_may_embed_itself,
    a_document_that_embeds_itself_is_sent_once,
    old_join_values_stay_true_while_the_rule_rests,
    bad_embeds_are_refused_by_check_and_at_the_start,
);
into_each_target!(documents_equal_the_join_after_cascades_and_kills);

#[test]
fn a_line_leaves_the_document_that_it_was_in_between_two_cascades() {
    let scene = Scene::new();
    let source = Db::mysql();
    shop(&source, 5);
    let others = Vec::from_iter((100..5000).map(|id| format!("({id}, NULL, 30, 1)"))).join(",");
    source.run(&format!("DELETE FROM items WHERE id > 1; INSERT INTO items VALUES {others}"));
    let target = scene.sqlite();
    let running = source.sync(&scene, &target.url()).with(&EMBEDS).with(&["--chunk-rows", "10"]).spawn();
    await_ok(&[&running], || compare_with_join(&source, &target, ALL));
    // The order's lines wait to be read behind those of the product, and its document does not.
    source.run("UPDATE products SET id = 31 WHERE id = 30; UPDATE orders SET id = 9 WHERE id = 3");
    await_ok(&[&running], || compare_with_join(&source, &target, ALL));
    source.run("DELETE FROM products WHERE id = 2");
    await_ok(&[&running], || compare_with_join(&source, &target, ALL));
}

#[test]
fn partial_row_images_keep_documents_right() {
    let scene = Scene::new();
    let server = testkit::SqlServer::start(crate::support::mysql_product(), &["--binlog-row-image=MINIMAL"]);
    let source = Db::MySql(server.database());
    shop(&source, 600);
    let target = scene.sqlite();
    let sync = source.sync(&scene, &target.url()).with(&["--where", "orders: customer_id < 20"]);
    run_through_kills(&source, &target, &sync, ["customer_id < 20", "TRUE"]);
}

#[test]
fn embedded_fields_can_be_searched_in_an_index() {
    let scene = Scene::new();
    let source = Db::mysql();
    shop(&source, 30);
    let target = SEARCH.target();
    // Through messages, which must carry the fields' types.
    source.sync(&scene, "out.jsonl").with(&EMBEDS).once();
    scene.apply(&scene.lines("out.jsonl"), &target);
    let count = |query: Value| {
        SEARCH.ask("POST", &format!("{}orders/_count", target.name()), &json!({"query": query}))["count"].clone()
    };
    assert_eq!(count(json!({"range": {"lines.product.price": {"gt": 4, "lt": 10}}})), 6);
    assert_eq!(count(json!({"term": {"customer.name.keyword": "c\"7"}})), 1);
}
