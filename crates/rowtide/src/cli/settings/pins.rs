//! Names that users have stored. One that changes moves them to another state or consumer group.

use crate::connectors;
use crate::pipeline::Pipeline;
use crate::queue::default_group;
use sha2::{Digest, Sha256};

fn settings(flags: &str) -> Pipeline {
    super::tests::pipeline(flags).unwrap()
}

fn identity(url: &str) -> String {
    connectors::parse(url).unwrap().identity()
}

fn group(flags: &str) -> String {
    let pipeline = settings(&format!("--from nsq://broker/shop {flags}"));
    default_group(&*pipeline.target, &pipeline.source_options)
}

fn digest(flags: &str) -> String {
    settings(&format!("--from mysql://u@db/shop --to out.jsonl {flags}")).settings_digest
}

fn state(flags: &str) -> String {
    settings(flags).state.unwrap().to_string()
}

#[test]
fn identities_of_urls() {
    for (url, expected) in [
        ("MariaDB://u:p@DB,other/shop?ssl-mode=disabled", "mysql://db:3306/shop"),
        ("mysql://u@[::1]:7", "mysql://[::1]:7/"),
        ("sqlite:./a/../shop.db", "sqlite:a/../shop.db"),
        ("sqlite:///var/shop.db", "sqlite:/var/shop.db"),
        ("./changes.JSONL", "changes.JSONL"),
        ("-", "-"),
        ("opensearch+https://u:p@a,b?prefix=Shop_", "elasticsearch://a:9200?prefix=shop_"),
        ("elasticsearch://a:1", "elasticsearch://a:1"),
        ("hbase://a,b?salt=4", "hbase://a:9090/default"),
        ("hbase://a/one?namespace=two", "hbase://a:9090/two"),
        ("nsq://a,b/shop?channel=c", "nsq://a:4150/shop"),
        ("canal://u:p@a,b/example?timezone=UTC", "canal://a:11111/example"),
        #[cfg(feature = "kafka")]
        ("kafka://u:p@a,b/{database}.{table}?group=g", "kafka://a:9092/{database}.{table}"),
        #[cfg(feature = "rabbitmq")]
        ("amqps://u:p@a,b/host?queue=q", "amqp://a:5671/host?queue=q"),
        #[cfg(feature = "rabbitmq")]
        ("amqp://a?queue=q&exchange=x", "amqp://a:5672/?exchange=x"),
    ] {
        assert_eq!(identity(url), expected);
    }
}

#[test]
fn default_groups_for_other_machines() {
    let transformed = "--to hbase://gateway/ns --tables a,b --exclude c --rename-table a=x --rename-column a.b=c \
        --exclude-columns a.d --mask-columns a.e --mask-key 0123456789abcdef";
    let groups =
        ["--to mysql://u@db/copy", "--to elasticsearch://es?prefix=p_", "--to nsq://other/t", transformed].map(group);
    assert_eq!(
        groups,
        ["rowtide-copy-56230e73face", "rowtide-p_-2b455a893eae", "rowtide-t-8083412577ed", "rowtide-ns-5e97e6d66fcc"]
    );
}

#[test]
fn default_groups_for_this_machine() {
    let machine = gethostname::gethostname().display().to_string();
    let folder = std::env::current_dir().unwrap().display().to_string();
    let rules = r#"{"exclude_columns":[],"key_check":"","mask_columns":[],"rename_column":[],"rename_table":[]}"#;
    for (target, label, place, identity) in [
        ("mysql://u@localhost/copy", "copy", machine.clone(), "mysql://localhost:3306/copy"),
        ("hbase://127.0.0.1", "default", machine.clone(), "hbase://127.0.0.1:9090/default"),
        ("sqlite:shop.db", "shop_db", format!("{machine} {folder}/shop.db"), ""),
        ("/var/out.jsonl", "out_jsonl", format!("{machine} /var/out.jsonl"), ""),
        ("-", "_", format!("{machine} {folder}"), "-"),
    ] {
        let hash = Sha256::digest(format!(r#"["{place}","{identity}",[],[],{rules}]"#));
        assert_eq!(group(&format!("--to {target}")), format!("rowtide-{label}-{}", hex::encode(&hash[..6])));
    }
}

#[test]
fn digests_of_the_settings() {
    let digests = [
        "",
        "--format debezium --format-option schemas=true --format-option name=a\"é",
        "--format canal --field a=b --on-schema-change stop",
        "--no-snapshot",
        "--ignore-cascades",
    ];
    assert_eq!(digests.map(digest), ["ee93d4240b20", "e5d381e76a68", "11c6dbb6deda", "2970678dd370", "c1c0c5f3627e"]);
}

#[cfg(feature = "kafka")]
#[test]
fn digests_of_partitioning() {
    let digest =
        |by: &str| settings(&format!("--from mysql://u@db/shop --to kafka://b/t --partition-by {by}")).settings_digest;
    assert_eq!(["table", "none"].map(digest), ["e892f752329a", "0254e89e58e4"]);
}

#[test]
fn default_names_of_states() {
    let states = [
        "--from mysql://u:p@db,standby/shop --to sqlite:shop.db",
        "--from canal://c/example --to elasticsearch://es --state mysql://u@db/rowtide",
    ];
    assert_eq!(
        states.map(state),
        [".rowtide/shop-shop_db-7a1e66d7a1e6", "mysql://db:3306/rowtide?name=example-9200-c8e45775b970"]
    );
}
