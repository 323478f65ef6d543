#![no_main]

libfuzzer_sys::fuzz_target!(|document: &[u8]| {
    let mut text = Vec::new();
    let _ = rowtide_mysql::values::write_json(&mut text, document);
    assert!(text.len() <= 32 * document.len() + 1024);
});
