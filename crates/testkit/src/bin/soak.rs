//! `cargo xtask soak --minutes N --seed S`. `docs/guarantees.md` says what it does.

use std::time::Duration;
use testkit::soak::{self, ORIGINS, ROUTES, STORES};

fn main() {
    let mut minutes = 30;
    let mut seed = 1;
    for pair in std::env::args().skip(1).collect::<Vec<_>>().chunks(2) {
        match (pair[0].as_str(), pair.get(1).and_then(|value| value.parse().ok())) {
            ("--minutes", Some(value)) => minutes = value,
            ("--seed", Some(value)) => seed = value,
            _ => {
                eprintln!("usage: cargo xtask soak [--minutes N] [--seed S]");
                std::process::exit(2);
            }
        }
    }
    let pairs = ROUTES.iter().flat_map(|route| STORES.map(|store| (*route, store)));
    let mut paths: Vec<_> = pairs.flat_map(|(route, store)| ORIGINS.map(|origin| (origin, route, store))).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut paths);
    // A path needs a minute to tell anything.
    paths.truncate(minutes.max(1) as usize);
    let program = std::env::current_exe().expect("our own path").with_file_name("rowtide");
    let outcome = soak::run(&program, &paths, Duration::from_secs(minutes * 60), seed);
    println!("\n| Fault | Survived |\n|---|--:|");
    outcome.faults.iter().for_each(|(fault, count)| println!("| {fault} | {count} |"));
    println!("\n{} statements; no account went back in {} looks", outcome.statements, outcome.strict_looks);
}
