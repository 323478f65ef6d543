//! What is particular to Elasticsearch and OpenSearch.

use crate::support::{MYSQL, SEARCH, Scene, numbers};
use serde_json::{Value, json};
use std::io::{Read, Write};
use testkit::{Target, Tool, http};

fn count(target: &Target, table: &str, query: Value) -> u64 {
    SEARCH.ask("POST", &format!("{}{table}/_count", target.name()), &json!({"query": query}))["count"].as_u64().unwrap()
}

fn source_of(target: &Target, table: &str, id: &str) -> Value {
    SEARCH.ask("GET", &format!("{}{table}/_doc/{id}", target.name()), &Value::Null)["_source"].take()
}

#[test]
fn the_guide_leads_to_a_working_search() {
    let guide = include_str!("../../../../docs/search.md");
    let block = |language: &str| guide.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0;
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(block("sql"));
    scene.sync(&source, &target).once();
    let query: Value = serde_json::from_str(guide.split("-d '").nth(1).unwrap().split_once('\'').unwrap().0).unwrap();
    let found = SEARCH.ask("POST", &format!("{}products/_search", target.name()), &query);
    assert_eq!(found["hits"]["hits"].as_array().unwrap().iter().map(|hit| &hit["_id"]).collect::<Vec<_>>(), ["1"]);
}

#[test]
fn awkward_values_and_names_are_kept_and_can_be_searched() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        r#"SET sql_mode = ''; CREATE TABLE `Odd Name` (k VARCHAR(700) PRIMARY KEY, `a.b` BIGINT UNSIGNED, a DECIMAL(65, 5), _id DATETIME(3), `.x` DATE, `p..q%` JSON, _rowtide DOUBLE);
        INSERT INTO `Odd Name` VALUES ('plain key', 18446744073709551615, CONCAT(REPEAT('9', 60), '.12345'), '0000-00-00', '0000-00-00', '{"": [1, {"a": 1}, "x"]}', 1e300),
        ('', 5, 1.5, '2020-01-02 03:04:05.678', '1000-01-01', '7', -1), (REPEAT('é', 700), 6, 2.5, '9999-12-31', '2020-01-01', '{"a": {"b": "Needle"}}', 0)"#,
    );
    let sync = scene.sync(&source, &target);
    sync.once();
    let documents = SEARCH.documents(&format!("{}odd_name", target.name())).unwrap();
    let first = documents.iter().find(|fields| fields["k"].get() == r#""plain key""#).unwrap();
    assert_eq!(
        [first["a%2Eb"].get(), first["%5Fid"].get(), first["%5Frowtide"].get()],
        ["18446744073709551615", r#""0000-00-00 00:00:00.000""#, "1e300"]
    );
    assert_eq!(source_of(&target, "odd_name", "plain%20key")["a"], "9".repeat(60) + ".12345");
    for (query, expected) in [
        (json!({"match_all": {}}), 3),
        (json!({"match": {"k": "KEY"}}), 1),
        (json!({"match": {"p%2E%2Eq%25": "needle"}}), 1),
        (json!({"range": {"a": {"gt": 2}}}), 2),
        (json!({"range": {"a%2Eb": {"lte": 5}}}), 1),
        (json!({"range": {"%5Fid": {"gte": "2020-01-02 03:04:05", "lt": "2021-01-01"}}}), 1),
        (json!({"range": {"%2Ex": {"lt": "2000-01-01"}}}), 1),
    ] {
        assert_eq!(count(&target, "odd_name", query.clone()), expected, "{query}");
    }
    sync.verb(&["verify"]).run().ok();
}

#[test]
fn deletes_and_sweeps_outlast_a_restart() {
    let scene = Scene::new();
    let server = testkit::Search::start(SEARCH.tool);
    let target = server.target();
    let source = MYSQL.database();
    let older = crate::hbase::delete_and_truncate(&scene, &source, &target);
    server.restart();
    scene.apply(&older, &target);
    target.assert_equals(&source);
    let gone = server.ask("GET", &format!("{}deleted/_doc/1", target.name()), &Value::Null);
    assert_eq!(gone["_source"].as_object().unwrap().keys().collect::<Vec<_>>(), ["_rowtide"]);
    assert_eq!(server.ask("GET", &format!("{}deleted/_count", target.name()), &Value::Null)["count"], 1);
}

#[test]
fn a_template_is_respected_and_what_it_rejects_is_named() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    let mappings = json!({"dynamic": "strict", "properties": {"code": {"type": "integer"}, "attrs": {"properties": {"size": {"type": "long"}}}}});
    let template = json!({"index_patterns": [format!("{}t", target.name())], "template": {"settings": {"number_of_shards": 2}, "mappings": mappings}});
    SEARCH.ask("PUT", &format!("_index_template/{}", target.name()), &template);
    source.run(r#"CREATE TABLE t (id INT PRIMARY KEY, code TEXT, attrs JSON); INSERT INTO t VALUES (1, '10', '{"size": 3}'), (2, 'ten', NULL)"#);
    let sync = scene.sync(&source, &target);
    sync.spawn_once().wait().expect(1, &["rejects the row 2 of", "[code]", "--dead-letter"]);
    sync.with(&["--dead-letter", "dead.jsonl"]).once();
    assert_eq!(count(&target, "t", json!({"range": {"attrs.size": {"gt": 2}}})), 1);
    assert_eq!(
        scene.messages("dead.jsonl").iter().map(|message| &message["after"]["code"]).collect::<Vec<_>>(),
        ["ten"]
    );
    source.run("UPDATE t SET code = '11' WHERE id = 2");
    sync.once();
    // It has been overtaken, so it is no longer an error.
    scene.apply(&scene.lines("dead.jsonl"), &target);
    target.assert_equals(&source);
}

#[test]
fn a_new_type_moves_the_users_alias_too_and_a_lost_index_is_copied_again() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1500);
    let sync = scene.sync(&source, &target);
    let name = target.name();
    sync.once();
    SEARCH.ask(
        "POST",
        "_aliases",
        &json!({"actions": [{"add": {"index": format!("{name}t-rowtide-*"), "alias": format!("{name}mine")}}]}),
    );
    source.run("ALTER TABLE t MODIFY v TEXT; UPDATE t SET v = 'some words' WHERE id = 1");
    sync.once();
    assert_eq!(count(&target, "mine", json!({"match": {"v": "words"}})), 1);
    let indices = SEARCH.ask("GET", &format!("{name}t-rowtide-*/_alias"), &Value::Null);
    let [index] = &indices.as_object().unwrap().keys().collect::<Vec<_>>()[..] else { panic!("{indices}") };
    let running = sync.spawn();
    running.await_log("following");
    SEARCH.ask("DELETE", index, &Value::Null);
    source.run("DELETE FROM t WHERE id = 2");
    target.await_equal(&source, &running);
}

#[test]
fn an_index_of_the_users_is_left_alone() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    SEARCH.ask("PUT", &format!("{}t/_doc/9?refresh=true", target.name()), &json!({"mine": true}));
    scene.sync(&source, &target).run().expect(2, &["rowtide did not create", "--rename-table"]);
    scene.capture(&source, "t.jsonl").once();
    scene.rowtide.between("t.jsonl", &target.url()).run().expect(2, &["rowtide did not create"]);
    assert_eq!(count(&target, "t", json!({"match_all": {}})), 1);
    // These two have one alias, and different books.
    scene.sync(&source, &target).with(&["--rename-table", "a_t"]).once();
    scene
        .rowtide
        .between(&source.url(), &SEARCH.url(&format!("{}a_", target.name())))
        .spawn_once()
        .wait()
        .expect(1, &["set aside", "rowtide did not create"]);
}

/// The URL of a relay that passes each request on, unless `fault` answers it.
fn relay(
    target: &Target,
    mut fault: impl FnMut(&str, &str, &[u8]) -> Option<(u16, String)> + Send + 'static,
) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("elasticsearch://{}?prefix={}", listener.local_addr().unwrap(), target.name());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") && (&client).take(1).read_to_end(&mut head).unwrap_or(0) == 1 {}
            let head = String::from_utf8(head).unwrap();
            let mut body = Vec::new();
            let [method, path, ..] = head.split(' ').collect::<Vec<_>>()[..] else { continue };
            let length = head
                .split_once("content-length: ")
                .map_or(0, |(_, rest)| rest.lines().next().unwrap().parse().unwrap());
            (&client).take(length).read_to_end(&mut body).unwrap();
            let address = SEARCH.address(&path[1..]);
            let (status, text) =
                fault(method, &address, &body).unwrap_or_else(|| http(method, &address, &body).unwrap());
            let _ = write!(
                client,
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{text}",
                text.len()
            );
        }
    });
    url
}

#[test]
fn a_full_queue_is_waited_for() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    // The first bulks get a refusal of the whole, and of the one item.
    let item =
        r#"{"items":[{"index":{"status":429,"error":{"type":"rejected_execution_exception","reason":"full"}}}]}"#;
    let mut refusals = [(429, "{}"), (200, item), (503, "no JSON"), (200, item), (429, "{}")].into_iter();
    let url = relay(&target, move |_, address, _| {
        address.contains("_bulk").then(|| refusals.next())?.map(|(status, text)| (status, text.to_owned()))
    });
    numbers(&source, "t", 1);
    scene.rowtide.between(&source.url(), &url).once().expect(0, &["429", "trying again"]);
    target.assert_equals(&source);
}

#[test]
fn a_lost_page_of_a_scan_is_read_again() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    let mut has_lost = false;
    let url = relay(&target, move |method, address, body| {
        if method == "POST" && address.ends_with("_search/scroll") && !std::mem::replace(&mut has_lost, true) {
            http(method, address, body).unwrap();
        }
        None
    });
    numbers(&source, "t", 2500);
    let sync = scene.rowtide.between(&source.url(), &url);
    sync.once();
    source.run("TRUNCATE t");
    sync.once();
    target.assert_equals(&source);
}

#[test]
fn a_template_that_would_round_values_is_refused() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(5, 2)); INSERT INTO t VALUES (1, 19.90)");
    let settings = match SEARCH.tool {
        Tool::OpenSearch(version) if version >= "3.2" => json!({"index.derived_source.enabled": true}),
        _ => json!({}),
    };
    // The other servers get the older way to store less.
    let mappings = if settings == json!({}) { json!({"_source": {"enabled": false}}) } else { json!({}) };
    let template = json!({"index_patterns": [format!("{}t", target.name())], "template": {"settings": settings, "mappings": mappings}});
    SEARCH.ask("PUT", &format!("_index_template/{}", target.name()), &template);
    scene.sync(&source, &target).spawn_once().wait().expect(1, &["from storing whole documents"]);
}

#[test]
fn a_table_may_have_a_name_that_begins_those_of_data_streams() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    ["logs", "t"].iter().for_each(|table| numbers(&source, table, 3));
    let template = json!({"index_patterns": [format!("{}logs-*-*", target.name())], "data_stream": {}});
    SEARCH.ask("PUT", &format!("_index_template/{}", target.name()), &template);
    let sync = scene.sync(&source, &target);
    sync.once();
    target.assert_equals(&source);
    source.run("ALTER TABLE logs MODIFY v TEXT");
    sync.once();
    target.assert_equals(&source);
}

/// Has a template map these fields of the table `t`.
fn map_fields(target: &Target, types: &[(&str, &str)]) {
    let fields = serde_json::Map::from_iter(types.iter().map(|(name, kind)| (name.to_string(), json!({"type": kind}))));
    let mappings = json!({"dynamic": "strict", "properties": fields});
    let template = json!({"index_patterns": [format!("{}t", target.name())], "template": {"mappings": mappings}});
    SEARCH.ask("PUT", &format!("_index_template/{}", target.name()), &template);
}

fn near_berlin() -> Value {
    json!({"geo_distance": {"distance": "5km", "place": {"lat": 52.52, "lon": 13.4}}})
}

#[test]
fn a_template_makes_terms_of_lists_and_gets_booleans_and_points() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    map_fields(&target, &[("tags", "keyword"), ("sizes", "keyword"), ("yes", "boolean"), ("place", "geo_point")]);
    source.run(
        r#"CREATE TABLE t (id INT, yes BOOL, tags JSON, sizes SET('s', 'm'), place POINT, PRIMARY KEY (id, yes));
        INSERT INTO t VALUES (1, 2, '["red", "a, \\"b\\"", 7]', 's,m', ST_GeomFromText('POINT(52.5 13.4)', 4326)),
        (2, 0, '[{"a": "red"}]', '', POINT(13.4, 52.5)), (3, 1, NULL, 'm', NULL)"#,
    );
    let sync = scene.sync(&source, &target);
    sync.once();
    // The documents are written again, from what the index has.
    source.run("ALTER TABLE t ADD more INT DEFAULT 1");
    sync.once();
    let terms = [
        json!({"tags": "red"}),
        json!({"tags": "a, \"b\""}),
        json!({"tags": "7"}),
        json!({"sizes": "m"}),
        json!({"yes": true}),
    ];
    assert_eq!(terms.map(|term| count(&target, "t", json!({"term": term}))), [1, 1, 1, 2, 2]);
    assert_eq!(count(&target, "t", near_berlin()), 2);
    sync.verb(&["verify"]).run().ok();

    let path = format!("{}t/_doc/%5B3%2C1%5D", target.name());
    let mut held = SEARCH.ask("GET", &path, &Value::Null);
    held["_source"]["sizes"] = json!(["s"]);
    SEARCH.ask("PUT", &format!("{path}?version_type=external_gte&version={}", held["_version"]), &held["_source"]);
    assert!(sync.verb(&["verify"]).run().expect(1, &[]).output.contains("in sizes"));
}

#[test]
fn a_template_makes_terms_of_the_arrays_of_postgres() {
    let target = SEARCH.target();
    let scene = Scene::new();
    let source = crate::support::POSTGRES.database();
    map_fields(&target, &[("tags", "keyword"), ("sizes", "integer"), ("place", "geo_point")]);
    source.run(
        r#"CREATE TABLE t (id int PRIMARY KEY, tags text[], sizes jsonb, place point);
        INSERT INTO t VALUES (1, '{{red,NULL},{"a,b",c}}', '[38, 40]', '(13.4,52.5)'), (2, '{}', '[]', '(0,0)')"#,
    );
    let sync = scene.rowtide.between(&source.url(), &target.url());
    sync.once();
    let queries = [json!({"term": {"tags": "a,b"}}), json!({"range": {"sizes": {"gt": 39}}}), near_berlin()];
    assert_eq!(queries.map(|query| count(&target, "t", query)), [1, 1, 1]);
    sync.verb(&["verify"]).run().ok();
}
