//! The bits of a version. A new one must be above every one that a target already holds.

use rowtide_core::{Clock, Version};
use std::time::Duration;

#[test]
fn seconds_lie_above_a_counter_of_31_bits() {
    assert_eq!(Version::start_of(1_798_894_309), Version(3_863_096_113_057_759_232));
    assert_eq!(Version(3_863_096_115_205_242_879).seconds(), 1_798_894_309);
    assert_eq!(Version(3_863_096_115_205_242_880).seconds(), 1_798_894_310);
}

#[test]
fn a_run_begins_at_the_share_of_the_second_that_has_passed() {
    let (first, _) = Clock::start(Duration::from_millis(1_798_894_309_500), Version::ZERO).stamp();
    assert_eq!(first, Version(3_863_096_114_057_759_233));
}

#[test]
fn a_version_is_written_in_decimal_and_has_63_bits() {
    let highest = Version::parse("9223372036854775807").unwrap();
    assert_eq!(highest.to_string(), "9223372036854775807");
    assert_eq!(serde_json::to_string(&highest).unwrap(), "9223372036854775807");
    assert_eq!(Version::parse("9223372036854775808"), None);
}
