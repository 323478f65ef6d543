//! Each folder imports only from lower levels, so there is no cycle, and no connector imports another.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::path::Path;

/// From the lowest to the highest. Folders of one level do not import each other.
const LEVELS: [&[&str]; 6] = [
    &["util"],
    &["api"],
    &["transform", "state"],
    &["capture", "store", "queue", "pipeline"],
    &["connectors"],
    &["cli"],
];

/// Names that only some folders may use.
const CONFINED: [(&[&str], &[&str]); 7] = [
    (&["Settings"], &["cli"]),
    (&["Flags"], &["cli"]),
    (&["process", "exit"], &["cli"]),
    (&["env", "args"], &["cli"]),
    (&["env", "args_os"], &["cli"]),
    (&["rowtide_mysql"], &["connectors/mysql", "connectors/canal"]),
    (&["rowtide_postgres"], &["connectors/postgres"]),
];

fn level(folder: &str) -> usize {
    LEVELS.iter().position(|level| level.contains(&folder)).unwrap_or_else(|| panic!("{folder} has no level"))
}

/// Adds every path in the tokens, also within macros, with `use` groups spelt out and `crate` and `super` resolved.
///
/// A path within this crate begins with `crate`. `module` is that of the tokens, and `prefix` that of a `use` group.
fn collect_paths(tokens: TokenStream, module: &[String], prefix: &[String], found: &mut Vec<Vec<String>>) {
    let tokens = Vec::from_iter(tokens);
    let mut path = Vec::new();
    for (place, token) in tokens.iter().enumerate() {
        let is_colon = |back: usize| place >= back && tokens[place - back].to_string() == ":";
        if !(is_colon(1) && is_colon(2)) && token.to_string() != ":" {
            found.push(std::mem::replace(&mut path, prefix.to_vec()));
        }
        match token {
            TokenTree::Ident(name) if name == "super" => {
                path = if path.is_empty() { module.to_vec() } else { path };
                path.pop();
            }
            TokenTree::Ident(name) => path.push(name.to_string()),
            TokenTree::Group(group) if is_colon(1) && is_colon(2) => {
                collect_paths(group.stream(), module, &std::mem::take(&mut path), found)
            }
            // The `super` of `pub(super)` imports nothing.
            TokenTree::Group(_) if place >= 1 && tokens[place - 1].to_string() == "pub" => {}
            TokenTree::Group(group) => {
                let is_module =
                    group.delimiter() == Delimiter::Brace && place >= 2 && tokens[place - 2].to_string() == "mod";
                let inner = module.iter().cloned().chain(is_module.then(|| tokens[place - 1].to_string()));
                collect_paths(group.stream(), &Vec::from_iter(inner), &[], found);
            }
            _ => {}
        }
    }
    found.push(path);
}

/// What is wrong with a file at this path below `src`.
fn violations(file: &str, text: &str) -> Vec<String> {
    let parts = file.trim_end_matches(".rs").split('/').filter(|part| *part != "mod");
    let module: Vec<_> = ["crate"].into_iter().chain(parts).map(str::to_owned).collect();
    let mut paths = Vec::new();
    collect_paths(text.parse().unwrap(), &module, &[], &mut paths);
    let is_confined = |path: &[&str]| {
        CONFINED.iter().any(|(name, folders)| {
            path.windows(name.len()).any(|part| part == *name) && !folders.iter().any(|own| file.starts_with(own))
        })
    };
    let is_wrong = |path: &Vec<String>| match (&Vec::from_iter(path.iter().map(String::as_str))[..], &module[1..]) {
        (path, _) if is_confined(path) => true,
        (["crate", "connectors", other, ..], [folder, own, ..]) if folder == "connectors" => other != own,
        (["crate", other, ..], [own, ..]) => other != own && level(other) >= level(own),
        _ => false,
    };
    paths.into_iter().filter(is_wrong).map(|path| format!("{file} uses {}", path.join("::"))).collect()
}

#[test]
fn every_import_keeps_to_the_levels() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for (path, text) in crate::sources(&root) {
        let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if !["lib.rs", "main.rs"].contains(&file) {
            level(file.split('/').next().unwrap());
            found.extend(violations(file, &text));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn each_way_to_break_the_levels_is_seen() {
    for (file, text, expected) in [
        ("api/a.rs", "use crate::pipeline::Pipeline;", "crate::pipeline::Pipeline"),
        ("store/mod.rs", "use crate::{api, queue::{self as q}};", "crate::queue::self"),
        ("store/sql/a.rs", "fn f() { log!(super::super::super::cli::x) }", "crate::cli::x"),
        ("connectors/nsq/wire.rs", "use crate::connectors::kafka;", "crate::connectors::kafka"),
        ("connectors/nsq/mod.rs", "mod tests { use super::super::kafka; }", "crate::connectors::kafka"),
        ("pipeline/run.rs", "fn f(settings: &Settings) {}", "Settings"),
        ("queue/a.rs", "fn f() { std::process::exit(1) }", "std::process::exit"),
        ("connectors/search/a.rs", "use rowtide_mysql::sql;", "rowtide_mysql::sql"),
    ] {
        assert!(violations(file, text).contains(&format!("{file} uses {expected}")), "{text}");
    }
    assert_eq!(
        violations("connectors/nsq/wire.rs", "use crate::{api, queue}; use super::http; pub(super) fn f() {}"),
        [""; 0]
    );
}
