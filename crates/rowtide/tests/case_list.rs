//! No SQL case is left out of `cases/list.rs`, and so out of the integration tests.

use std::fs;

macro_rules! cases {
    (both: $($both:ident)*; mysql: $($mysql:ident)*; mariadb: $($mariadb:ident)*;) => {
        /// The cases under what their `-- needs:` line must say.
        const LISTS: [(Option<&str>, &[&str]); 3] = [
            (None, &[$(stringify!($both)),*]),
            (Some("mysql"), &[$(stringify!($mysql)),*]),
            (Some("mariadb"), &[$(stringify!($mariadb)),*]),
        ];
    };
}

include!("cases/list.rs");

#[test]
fn every_file_is_run_where_it_can_be() {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap();
    for path in folder.map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        if !["README", "list", "postgres"].contains(&name) {
            let text = fs::read_to_string(&path).unwrap();
            let needs = text.lines().find_map(|line| line.strip_prefix("-- needs: "));
            assert!(LISTS.iter().any(|(server, names)| *server == needs && names.contains(&name)), "{name}");
        }
    }
}

mod postgres {
    macro_rules! cases {
        ($($name:ident)*) => {
            const LISTED: &[&str] = &["list", $(stringify!($name)),*];
        };
    }

    include!("cases/postgres/list.rs");

    #[test]
    fn every_file_is_run() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/postgres")).unwrap();
        for path in folder.map(|entry| entry.unwrap().path()) {
            assert!(LISTED.contains(&path.file_stem().unwrap().to_str().unwrap()), "{path:?}");
        }
    }
}
