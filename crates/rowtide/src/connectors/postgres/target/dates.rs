//! MySQL's dates that PostgreSQL lacks. Targets hold these forms, so they must not change.
//!
//! All zeros become `-infinity`. Any other date that is in no calendar, such as `2020-02-30` or one in the year 0,
//! becomes the day that lies `year * 416 + month * 32 + day` days after `10000-01-01`.

use jiff::ToSpan;
use jiff::civil::{Date, date};

/// The calendar repeats after this many days.
const DAYS_IN_400_YEARS: i32 = 146_097;
/// It stands for 10000-01-01, which our calendar lacks.
const START: Date = date(2000, 1, 1);
const ZEROS: &str = "0000-00-00";

fn parts(day: &str) -> Option<[i32; 3]> {
    let mut numbers = day.split('-').map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

/// What stands for a date, or a date and time. `None` if it stands for itself.
pub(super) fn encode(text: &str) -> Option<String> {
    let (day, time) = text.split_at_checked(ZEROS.len())?;
    let [year, month, day] = parts(day)?;
    if year > 0 && Date::new(year as i16, month as i8, day as i8).is_ok() {
        return None;
    } else if text.bytes().all(|byte| !matches!(byte, b'1'..=b'9')) {
        return Some("-infinity".into());
    }
    let days = year * 416 + month * 32 + day;
    let like = START.checked_add((days % DAYS_IN_400_YEARS).days()).ok()?;
    let year = i32::from(like.year()) + 8000 + days / DAYS_IN_400_YEARS * 400;
    Some(format!("{year}-{:02}-{:02}{time}", like.month(), like.day()))
}

/// MySQL's text for what the target holds. It lacks the zeros at the end of a fraction.
pub(super) fn decode(text: &str, has_time: bool) -> Option<String> {
    if text == "-infinity" {
        return Some(format!("{ZEROS}{}", if has_time { " 00:00:00" } else { "" }));
    }
    let text = text.strip_suffix("+00").unwrap_or(text);
    let (day, time) = text.split_at(text.find(' ').unwrap_or(text.len()));
    let [year @ (10_000..), month, day] = parts(day)? else { return Some(text.into()) };
    let like = Date::new((2000 + year % 400) as i16, month as i8, day as i8).ok()?;
    let days = i64::from((like - START).get_days()) + i64::from((year - 10_000) / 400) * i64::from(DAYS_IN_400_YEARS);
    Some(format!("{:04}-{:02}-{:02}{time}", days / 416, days % 416 / 32, days % 32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_that_is_in_no_calendar_comes_back() {
        assert_eq!(encode("2024-02-29"), None);
        for (ours, held) in [
            ("0000-00-00 00:00:00", "-infinity"),
            ("0000-00-00 00:00:01", "10000-01-01 00:00:01"),
            ("0000-01-01", "10000-02-03"),
            ("2020-02-30", "12300-12-23"),
        ] {
            assert_eq!((encode(ours).unwrap(), decode(held, ours.len() > 10).unwrap()), (held.into(), ours.into()));
        }
    }
}
