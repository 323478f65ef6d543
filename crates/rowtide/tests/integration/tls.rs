//! TLS to the source.

use crate::support::{MARIADB, Scene, mysql_product, numbers};
use testkit::SqlServer;

#[test]
fn each_ssl_mode_checks_what_it_promises() {
    let scene = Scene::new();
    testkit::make_certificates(&scene.path(""));
    let files = [("ca", "ca.pem"), ("cert", "server.pem"), ("key", "server.key")]
        .map(|(option, file)| format!("--ssl-{option}={}", scene.path(file).display()));
    let server = SqlServer::start(mysql_product(), &files.each_ref().map(String::as_str));
    let source = server.database();
    numbers(&source, "t", 3);
    let run = |host: &str, options: &str| {
        let url = format!("{}?{options}", source.url_at(&format!("{host}:{}", server.port)));
        scene.rowtide.between(&url, "-").spawn_once().wait()
    };
    // With no TLS and nothing cached, the password goes under the server's public key.
    run("127.0.0.1", "ssl-mode=DISABLED").ok();
    source.run("ALTER USER reader REQUIRE SSL");
    run("127.0.0.1", "ssl-mode=DISABLED").expect(2, &["Access denied"]);
    run("127.0.0.1", "").ok();
    run("127.0.0.1", "ssl-mode=required").ok();
    run("127.0.0.1", "ssl-mode=VERIFY_CA&ssl-ca=ca.pem").ok();
    run("127.0.0.1", "ssl-ca=other.pem").expect(2, &["TLS failed", "ssl-ca"]);
    run("127.0.0.1", "ssl-mode=VERIFY_CA").expect(2, &["TLS failed"]);
    run("127.0.0.1", "ssl-mode=VERIFY_IDENTITY&ssl-ca=ca.pem").expect(2, &["TLS failed"]);
    run("localhost", "ssl-mode=VERIFY_IDENTITY&ssl-ca=ca.pem").ok();
    run("localhost", "ssl-ca=missing.pem").expect(2, &["missing.pem"]);
    source.run("ALTER USER reader REQUIRE X509");
    run("localhost", "").expect(2, &["Access denied"]);
    assert_eq!(run("localhost", "ssl-cert=client.pem&ssl-key=client.key").ok().output.lines().count(), 5);
}

#[test]
fn required_never_falls_back_to_plain_text() {
    let scene = Scene::new();
    let source = MARIADB.database();
    scene.rowtide.between(&(source.url() + "?ssl-mode=REQUIRED"), "-").run().expect(2, &["does not offer TLS"]);
}

#[test]
fn a_version_1_certificate_does_where_none_is_checked() {
    let scene = Scene::new();
    testkit::make_certificates(&scene.path(""));
    let files = [("cert", "v1.pem"), ("key", "server.key")]
        .map(|(option, file)| format!("--ssl-{option}={}", scene.path(file).display()));
    let server = SqlServer::start(mysql_product(), &files.each_ref().map(String::as_str));
    let source = server.database();
    numbers(&source, "t", 3);
    let run = |options: &str| scene.rowtide.between(&format!("{}?{options}", source.url()), "-").spawn_once().wait();
    run("").ok();
    run("ssl-mode=REQUIRED").ok();
    run("ssl-ca=v1.pem").expect(2, &["TLS failed", "UnsupportedCertVersion"]);
}
