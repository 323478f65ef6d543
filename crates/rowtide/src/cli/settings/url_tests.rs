//! What each connector makes of its URLs, and which it refuses.

use crate::connectors::{parse, parse_state};
use rowtide_core::Fault;

/// Each URL must be refused as a mistake in the set-up, with a remedy and these words in the cause.
fn assert_refused(cases: &[(&str, &str)]) {
    for (url, expected) in cases {
        let error = parse(url).err().unwrap_or_else(|| panic!("{url} was accepted"));
        assert!(error.cause.contains(expected), "{url}: {error}");
        assert_eq!(error.fault, Fault::Setup, "{url}");
        assert!(!error.fixes.is_empty(), "{url}");
    }
}

#[test]
fn a_url_is_shown_with_its_default_ports_and_without_secrets() {
    for (url, shown) in [
        (" MariaDB://u:secret@a,b:7/shop/ ", "mysql://a:3306,b:7/shop"),
        ("sqlite://shop.db", "sqlite:shop.db"),
        ("opensearch://a?api-key=secret&prefix=P_", "elasticsearch://a:9200?prefix=p_"),
        ("hbase://a/copy?family=f&salt=256", "hbase://a:9090/copy"),
        ("nsq://u:secret@a/shop?http-port=9", "nsq://a:4150/shop"),
        ("canal://u:secret@a/example?timezone=+08:00", "canal://a:11111/example"),
        #[cfg(feature = "kafka")]
        ("kafka://a/{table}?sasl.password=secret", "kafka://a:9092/{table}"),
        #[cfg(feature = "rabbitmq")]
        ("amqps://u:secret@a?exchange=x", "amqp://a:5671/?exchange=x"),
    ] {
        assert_eq!(parse(url).unwrap().to_string(), shown);
    }
}

#[test]
fn what_no_connector_claims_is_refused() {
    assert_refused(&[("ftp://a/b.jsonl", "has no ftp://"), ("changes.json", "no URL and no .jsonl file")]);
    assert_eq!(parse("shop.db").err().unwrap().fixes, ["did you mean sqlite:shop.db?"]);
}

#[test]
fn faulty_urls_of_databases_are_refused() {
    assert_refused(&[
        ("mysql://db/shop", "names no user"),
        ("mysql://u@db/shop?ssl-cert=a.pem", "go together"),
        ("sqlite:", "needs a file"),
        ("sqlite::memory:", "needs a file"),
        ("elasticsearch://a/orders", "the URL names none"),
        ("elasticsearch://a?prefix=_p", "cannot begin an index's name"),
        ("elasticsearch://a?ssl-mode=preferred", "TLS as a choice"),
        ("hbase://u:p@a", "takes no user"),
        ("hbase://a/my-copy", "not valid"),
        ("hbase://a?salt=257", "more than 256 buckets"),
        ("canal://a", "names no destination"),
        ("canal://a/example?timezone=Mars", "no time zone Mars"),
        ("canal://a/example?client-id=0", "no number from 1"),
    ]);
}

#[test]
fn faulty_urls_of_brokers_are_refused() {
    assert_refused(&[
        ("nsq://a", "missing or not valid"),
        ("nsq://a/shop?channel=a b", "missing or not valid"),
        (&format!("nsq://a/{}", "t".repeat(65)), "missing or not valid"),
        ("nsq://a/shop?group=g", "no option group"),
        #[cfg(feature = "kafka")]
        ("kafka://a/{schema}", "no valid topic"),
        #[cfg(feature = "kafka")]
        ("kafka://a/shop?partitions=0", "no number from 1"),
        #[cfg(feature = "rabbitmq")]
        ("amqp://a/shop", "neither a queue nor an exchange"),
        #[cfg(feature = "rabbitmq")]
        (&format!("amqp://a?queue={}", "q".repeat(256)), "longer than 255 bytes"),
    ]);
}

#[test]
fn an_endpoint_refuses_a_role_that_it_cannot_have() {
    let as_target = |url: &str| parse(url).unwrap().into_target().err().unwrap().cause;
    assert_eq!(as_target("canal://a/example"), "Canal can only be a source");
    assert_eq!(as_target("mysql://u@db"), "--to names no database");
    let as_source = parse("sqlite:shop.db").unwrap().into_source();
    assert_eq!(as_source.err().unwrap().cause, "sqlite:shop.db can only be a target");
}

#[test]
fn a_state_needs_a_database_in_mysql() {
    let state = |url: &str| parse_state(url, Some("usual")).map_or_else(|error| error.cause, |state| state.to_string());
    assert_eq!(state("mysql://u@db/states"), "mysql://db:3306/states?name=usual");
    assert_eq!(state("mysql://u@db/states?name=mine"), "mysql://db:3306/states?name=mine");
    assert_eq!(state("mysql://u@db"), "it names no database");
    assert_eq!(state("nsq://a/shop"), "a state cannot be kept in nsq://");
}
