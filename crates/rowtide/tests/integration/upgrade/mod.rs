//! A released binary runs and stops. This one goes on in the same folder, with the same flags and no new copy.

mod canal;
mod cascades;
mod messages;
mod releases;
mod shop;
mod stored;
mod stores;

use crate::support::Scene;
use testkit::Rowtide;

/// A working folder, and the two binaries that run in it.
struct Upgrade {
    scene: Scene,
    released: Rowtide,
}

/// One command line, for each of the two binaries.
struct Both {
    old: Rowtide,
    new: Rowtide,
}

/// An upgrade from each release, each in a folder of its own.
fn upgrades() -> impl Iterator<Item = Upgrade> {
    releases::binaries().iter().map(|binary| {
        let scene = Scene::new();
        Upgrade { released: Rowtide::new(binary, &scene.path("")), scene }
    })
}

impl Upgrade {
    fn sync(&self, from: &str, to: &str, flags: &[&str]) -> Both {
        Both { old: self.released.between(from, to).with(flags), new: self.scene.rowtide.between(from, to).with(flags) }
    }
}

/// How the last line of a sync's log begins to count its changes. A copy or a repeat would add to them.
fn written(changes: usize) -> String {
    format!(": {changes} changes written")
}
