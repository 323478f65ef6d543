//! Fuzzes the printer of binary JSON, whose output must stay in proportion to its input.

#![no_main]

libfuzzer_sys::fuzz_target!(|document: &[u8]| {
    let mut text = Vec::new();
    let _ = rowtide_mysql::values::write_json(&mut text, document);
    assert!(text.len() <= 32 * document.len() + 1024);
});
