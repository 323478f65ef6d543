//! Fuzzes the message decoder. Whatever it accepts must be written in a form that reads back as itself.

#![no_main]

use rowtide_core::Batch;
use rowtide_core::message::{Decoder, Encoder};

fn rewritten(line: &[u8]) -> Option<Vec<u8>> {
    let mut batch = Batch::default();
    let mut out = Vec::new();
    Decoder::default().decode(line, &mut batch, |_| true).ok()?;
    Encoder::default().encode(&batch, &mut out).ok().map(|()| out)
}

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    if let Some(ours) = rewritten(line) {
        assert_eq!(rewritten(&ours), Some(ours));
    }
});
