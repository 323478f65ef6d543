//! Drives the production capture loop, clock, window, message format and guard through seeded faults.
//!
//! `SEEDS=n` runs more seeds, and `SEED=n` one.

mod example;
mod process;
mod source;
mod store;
mod world;

#[test]
fn the_target_always_ends_equal() {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(2000), |seed| seed..seed + 1);
    for seed in seeds {
        if let Err(fault) = world::World::new(seed).run() {
            panic!("seed {seed}: {fault}");
        }
    }
}
