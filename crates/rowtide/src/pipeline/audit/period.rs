//! The value of `--audit-every`.

use std::time::Duration;

/// How often the audit goes over each table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AuditEvery {
    /// There is no audit.
    Off,
    /// Each table is due this long after its last pass.
    Period(Duration),
}

impl AuditEvery {
    /// Reads `off`, or a whole number with a unit.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim().to_lowercase();
        let period = |(unit, seconds): (&str, u64)| {
            let count = text.strip_suffix(unit)?.trim_end().parse::<u32>().ok().filter(|count| *count > 0)?;
            Some(Self::Period(Duration::from_secs(u64::from(count) * seconds)))
        };
        let found = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)].into_iter().find_map(period);
        found.or((text == "off").then_some(Self::Off)).ok_or("write `off`, or a time such as 5s, 10m or 24h")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_has_a_unit_and_is_not_zero() {
        for (text, seconds) in [("5s", 5), (" 10 M", 600), ("24h", 86_400), ("7d", 604_800)] {
            assert_eq!(AuditEvery::parse(text), Ok(AuditEvery::Period(Duration::from_secs(seconds))));
        }
        assert_eq!(AuditEvery::parse("Off"), Ok(AuditEvery::Off));
        assert!(["", "5", "0s", "-1h", "5ms", "1.5h"].iter().all(|text| AuditEvery::parse(text).is_err()));
    }
}
