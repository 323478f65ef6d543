//! The live page, in a real browser.

use crate::support::{MYSQL, Scene, address_of, gentle_churn, numbers};
use testkit::http;

#[test]
fn the_page_shows_names_as_text_in_a_browser() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 100);
    numbers(&source, "`<script>`", 3);
    // Its copy must outlast the start of the browser, however busy the machine is.
    numbers(&source, r#"`z"><img src=x onerror=document.write(1)>`"#, 30_000);
    let sync = scene.sync(&source, &scene.sqlite()).with(&["--listen", "0", "--copy-rate", "100"]).spawn();
    let address = address_of(&sync);
    let _load = source.load(1, gentle_churn("t", 100));
    sync.await_log_times("copied", 2);
    assert!(http("GET", &format!("{address}metrics"), &[]).unwrap().1.contains(r#"table="z\"><img"#));
    let page = testkit::browse(&address, "<progress");
    let body = page.split_once("<header>").unwrap().1.split_once("</main>").unwrap().0;
    assert!(
        body.contains(".&lt;script&gt;</code>")
            && body.contains("&lt;img src=x")
            && !body.contains("<script")
            && !body.contains("<img"),
        "{body}"
    );
    assert!(body.contains(">copying<") && body.contains("<polyline points=") && body.contains("sqlite:"), "{body}");
}
