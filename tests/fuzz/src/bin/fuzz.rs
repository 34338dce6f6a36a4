//! One binary for all parsers, since each would link the SDK again. `FOLDBOOK_PARSER` says which is meant.

#![no_main]

use foldbook_fuzz::Parsers;

thread_local! {
    static PARSER: String = std::env::var("FOLDBOOK_PARSER").expect("FOLDBOOK_PARSER names a parser");
    static PARSERS: Parsers = Parsers::default();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    PARSER.with(|parser| PARSERS.with(|parsers| parsers.feed(parser, input)));
});
