//! `--help` and the shell completions.

use std::process::Command;
use testkit::java::output_of;

fn rowtide(arguments: &[&str]) -> String {
    output_of(Command::new(env!("CARGO_BIN_EXE_rowtide")).args(arguments))
}

#[test]
fn the_help_of_each_command_has_examples() {
    for command in ["sync", "check", "verify", "status", "resync", "forget", "tail", "completions"] {
        let help = rowtide(&[command, "--help"]);
        let (_, examples) = help.split_once("Examples:").unwrap();
        assert!(examples.contains(&format!("rowtide {command}")), "{help}");
    }
}

#[test]
fn bash_completes_a_flag() {
    let script = rowtide(&["completions", "bash"]);
    let asked = format!(
        "{script}\nCOMP_WORDS=(rowtide verify --rep); COMP_CWORD=2; _rowtide rowtide --rep verify; echo $COMPREPLY"
    );
    assert_eq!(output_of(Command::new("bash").args(["-c", &asked])), "--repair\n");
}
