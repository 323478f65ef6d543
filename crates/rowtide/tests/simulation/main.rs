//! Drives the production capture loop, clock, window, message format and guard through seeded faults.
//!
//! `SEEDS=n` runs more seeds, and `SEED=n` one.

mod example;
mod index;
mod process;
mod related;
mod source;
mod store;
mod world;

fn for_each_seed(count: u64, run: impl Fn(u64) -> Result<(), String>) {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    for seed in number("SEED").map_or(0..number("SEEDS").unwrap_or(count), |seed| seed..seed + 1) {
        if let Err(fault) = run(seed) {
            panic!("seed {seed}: {fault}");
        }
    }
}

#[test]
fn the_target_always_ends_equal() {
    for_each_seed(2000, |seed| world::World::new(seed).run());
}

#[test]
fn cascades_and_tables_without_a_key_end_equal() {
    for_each_seed(700, |seed| related::World::new(seed).run());
}

#[test]
fn rare_orders_of_reads_and_crashes_end_equal() {
    for seed in [4864, 5122, 5293, 5424, 6298, 8146, 8708] {
        assert_eq!(related::World::new(seed).run(), Ok(()), "seed {seed}");
    }
}
