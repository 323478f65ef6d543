//! Which transactions a query sees. The log shows a commit before queries do.

use crate::Malformed;
use std::str::FromStr;

/// What `pg_current_snapshot()` gives. It changes with each transaction that ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The first id that has not ended. The log has only the low 32 bits of an id.
    next: u32,
    running: Vec<u32>,
}

impl FromStr for Snapshot {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let mut ids = text.split([':', ',']).filter(|id| !id.is_empty()).skip(1);
        let id = |digits: &str| digits.parse::<u64>().map(|id| id as u32).map_err(|_| Malformed);
        Ok(Self { next: id(ids.next().ok_or(Malformed)?)?, running: ids.map(id).collect::<Result<_, _>>()? })
    }
}

impl Snapshot {
    /// Whether the transaction had ended.
    #[inline]
    pub fn sees(&self, xid: u32) -> bool {
        (xid.wrapping_sub(self.next) as i32) < 0 && !self.running.contains(&xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_is_seen_below_the_next_id_unless_it_runs_also_where_ids_wrap() {
        let snapshot: Snapshot = "4294967290:4294967301:4294967290,4294967299".parse().unwrap();
        let seen = [4_294_967_289, 4_294_967_290, 3, 4, 5, 6].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, false, true, false, false]);
    }
}
