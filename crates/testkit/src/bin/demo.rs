//! `cargo xtask demo`. An argument names another rowtide binary than the one beside this program.

use std::path::PathBuf;
use std::time::Instant;
use testkit::{Product, Rowtide, SqlServer, Target, eventually};

const SHOP: &str = "
    CREATE DATABASE shop; USE shop;
    CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(60) NOT NULL, city VARCHAR(40), joined DATE);
    CREATE TABLE products (sku VARCHAR(12) PRIMARY KEY, title VARCHAR(80), price DECIMAL(8, 2), stock INT, details JSON);
    CREATE TABLE orders (
        id BIGINT AUTO_INCREMENT PRIMARY KEY, customer_id INT, sku VARCHAR(12), status ENUM('new', 'paid', 'shipped'),
        total DECIMAL(10, 2), placed TIMESTAMP(3) DEFAULT CURRENT_TIMESTAMP(3), KEY (customer_id));
    INSERT INTO customers WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
        SELECT i, CONCAT('Customer ', i), ELT(1 + i % 4, 'Zürich', '杭州', 'Lagos', NULL), '2024-01-01' + INTERVAL i DAY FROM n;
    INSERT INTO products SELECT CONCAT('SKU-', id), CONCAT('Product ', id), id / 4, 1000, JSON_OBJECT('grams', id * 10)
        FROM customers WHERE id <= 100;
    INSERT INTO orders (customer_id, sku, status, total) SELECT c.id, p.sku, 'paid', p.price FROM customers c, products p";

fn shopping(random: &mut fastrand::Rng) -> String {
    let order = random.u32(1..50_000);
    let customer = random.u32(1..=500);
    let product = random.u32(1..=100);
    let write = match random.u8(..10) {
        0 => format!("DELETE FROM orders WHERE id = {order}"),
        1..5 => format!("UPDATE orders SET status = 'shipped' WHERE id = {order}"),
        _ => format!(
            "BEGIN; UPDATE products SET stock = stock - 1 WHERE sku = 'SKU-{product}';
             INSERT INTO orders (customer_id, sku, status, total) VALUES ({customer}, 'SKU-{product}', 'new', {product} / 4); COMMIT"
        ),
    };
    format!("{write}; DO SLEEP(0.002)")
}

fn main() {
    let beside = || std::env::current_exe().expect("our own path").with_file_name("rowtide");
    let program = std::env::args_os().nth(1).map_or_else(beside, PathBuf::from);
    let started = Instant::now();
    let product = Product::any().unwrap_or_else(|lack| panic!("{lack}"));
    let say = |text: &str| println!("[{:5.1} s] {text}", started.elapsed().as_secs_f64());

    say(&format!("Starting a private {product}, and loading a small shop."));
    let server = SqlServer::start(product, &[]);
    server.client().run(SHOP);
    let shop = server.database_named("shop");
    let folder = tempfile::tempdir().expect("a temporary folder");
    let target = Target::Sqlite(folder.path().join("shop.db"));
    let shoppers = shop.load(2, shopping);

    say(&format!(
        "Shoppers keep writing to it. Running:\n\n    rowtide sync --from mysql://reader:***@127.0.0.1:{}/shop --to sqlite:shop.db\n",
        server.port
    ));
    let sync = Rowtide::new(program, folder.path()).between(&shop.url(), "sqlite:shop.db");
    let first = sync.spawn();
    eventually(|| {
        target.number("SELECT 1 FROM orders WHERE id > 50000").map_err(|error| error + &first.log_while_alive())
    });
    shoppers.wait_for_more(1000);
    println!("{}", first.kill());

    say("Killed the sync with kill -9. The shoppers go on.");
    shoppers.wait_for_more(1000);
    say("Running the same command again.\n");
    let second = sync.spawn();
    shoppers.wait_for_more(1500);
    let writes = shoppers.done();
    drop(shoppers);
    target.await_equal(&shop, &second);
    println!("{}", second.stop().log);

    say(&format!("The shoppers have left, after {writes} transactions. Comparing every value:\n"));
    for table in shop.tables() {
        let rows = target.compare_table(&shop, &table).unwrap_or_else(|difference| panic!("{difference}"));
        println!("    {table:10} {rows:6} rows, equal in MySQL and in SQLite");
    }
    println!("\nBoth sides are equal.");
}
