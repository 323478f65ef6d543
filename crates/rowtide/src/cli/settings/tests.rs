//! Which flags go together, and what follows from them.

use super::Settings;
use super::flags::CommandLine;
use crate::api::Purpose;
use crate::pipeline::Pipeline;
use clap::Parser;
use rowtide_core::Result;
use rowtide_core::capture::GapPolicy;

/// The pipeline of `rowtide sync` with these flags.
pub(super) fn pipeline(flags: &str) -> Result<Pipeline> {
    let arguments = ["rowtide", "sync"].into_iter().chain(flags.split_whitespace());
    let flags = CommandLine::parse_from(arguments).command.flags().unwrap().clone();
    Ok(Settings::new(flags, Purpose::Sync)?.pipeline)
}

#[test]
fn flags_that_do_not_go_together_are_refused() {
    for (flags, expected) in [
        ("--to -", "--from: this flag is missing"),
        ("--from mysql://u@db --to -", "--from names no database"),
        ("--from a.jsonl --to ./a.jsonl", "--from and --to are the same"),
        ("--from - --to - --no-snapshot", "are for a database as the source"),
        ("--from canal://c/example --to - --on-schema-change stop", "are for a database as the source"),
        ("--from - --to elasticsearch://es --adopt", "are for a table in"),
        ("--from - --to a.jsonl --version-column v", "are for a table in"),
        ("--from - --to sqlite:a.db --format canal", "this target takes rows"),
        ("--from - --to sqlite:a.db --field a=b", "this target takes rows"),
        ("--from - --to nsq://a/shop --partition-by table", "is for a kafka:// target"),
        ("--from - --to - --dead-letter sqlite:a.db", "is no file or queue"),
        ("--from - --to a.jsonl --dead-letter a.jsonl", "the source or the target itself"),
        ("--from - --to - --mask-columns a.b --mask-key short", "needs a secret key"),
    ] {
        let error = pipeline(flags).err().unwrap_or_else(|| panic!("{flags} was accepted"));
        assert!(error.cause.contains(expected), "{flags}: {error}");
    }
}

#[test]
fn a_gap_gets_a_snapshot_only_where_that_would_mend_it() {
    let gaps = |flags: &str| pipeline(&format!("--to - {flags}")).unwrap().source_options.gaps;
    assert_eq!(gaps("--from mysql://u@db/shop --accept-gap"), GapPolicy::Snapshot);
    assert_eq!(gaps("--from mysql://u@db/shop --no-snapshot"), GapPolicy::Stop);
    assert_eq!(gaps("--from mysql://u@db/shop --format debezium"), GapPolicy::Stop);
    assert_eq!(gaps("--from canal://c/example --accept-gap"), GapPolicy::Accept);
}

#[test]
fn a_state_is_kept_unasked_only_if_both_ends_last() {
    let has_state = |flags: &str| pipeline(flags).unwrap().state.is_some();
    assert!(has_state("--from a.jsonl --to sqlite:a.db"));
    assert!(!has_state("--from - --to sqlite:a.db"));
    assert!(!has_state("--from mysql://u@db/shop --to -"));
    assert!(has_state("--from mysql://u@db/shop --to - --state folder"));
}
