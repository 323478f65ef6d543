#![no_main]

use rowtide_core::Batch;
use rowtide_core::message::{Decoder, Encoder};

fn rewritten(line: &[u8]) -> Option<Vec<u8>> {
    let (mut batch, mut out) = (Batch::default(), Vec::new());
    Decoder::default().decode(line, &mut batch, |_| true).ok()?;
    Encoder::default().encode(&batch, &mut out).ok().map(|()| out)
}

// Whatever we accept, we write in a form that reads back as itself.
libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    if let Some(ours) = rewritten(line) {
        assert_eq!(rewritten(&ours), Some(ours));
    }
});
