//! Reads PostgreSQL's dates, times and intervals as microseconds. Their years reach far past those of `jiff`.

use jiff::civil::{Date, date};

const SECOND: i128 = 1_000_000;
pub(super) const DAY: i128 = 86_400 * SECOND;
/// Debezium takes a month for a twelfth of 365.25 days.
const MONTH: i128 = DAY * 1461 / 48;
/// The calendar repeats after this many days.
const DAYS_IN_400_YEARS: i128 = 146_097;

/// `[+-]hours[:minutes[:seconds[.fraction]]]`
pub(super) fn of_day(text: &str) -> Option<i128> {
    let unsigned = text.trim_start_matches(['+', '-']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let parts =
        whole.split(':').zip([3600, 60, 1]).map(|(part, unit)| Some(i128::from(part.parse::<u64>().ok()?) * unit));
    let micros = parts.sum::<Option<i128>>()? * SECOND + format!("{fraction:0<6.6}").parse::<i128>().ok()?;
    Some(if text.starts_with('-') { -micros } else { micros })
}

/// The year, in which 1 BC is 0, the month and the day as `MM-DD`, and the time of day without its zone.
fn split(text: &str) -> Option<(i32, &str, &str)> {
    let plain = text.trim_end_matches(" BC").trim_end_matches("+00");
    let (day, time) = plain.split_once(' ').unwrap_or((plain, "0"));
    let (year, rest) = day.split_once('-')?;
    let year = year.parse::<i32>().ok()?;
    Some((if text.ends_with("BC") { 1 - year } else { year }, rest, time))
}

pub(super) fn since_1970(text: &str) -> Option<i128> {
    let (year, rest, time) = split(text)?;
    let (month, day) = rest.split_once('-')?;
    let like = Date::new(year.rem_euclid(400) as i16, month.parse().ok()?, day.parse().ok()?).ok()?;
    let days = i128::from((like - date(1970, 1, 1)).get_days()) + i128::from(year.div_euclid(400)) * DAYS_IN_400_YEARS;
    Some(days * DAY + of_day(time)?)
}

/// Like `1 year -2 mons +3 days 04:05:06.7`.
pub(super) fn of_interval(text: &str) -> Option<i128> {
    let words = Vec::from_iter(text.split(' '));
    let part = |pair: &[&str]| match pair {
        [count, unit] => {
            let (_, micros) =
                [("y", 12 * MONTH), ("m", MONTH), ("d", DAY)].into_iter().find(|(name, _)| unit.starts_with(name))?;
            Some(i128::from(count.parse::<i32>().ok()?) * micros)
        }
        _ => of_day(pair[0]),
    };
    words.chunks(2).map(part).sum()
}

/// The time in UTC, with no more digits than it needs.
pub(super) fn zoned_time(text: &str) -> Option<String> {
    let (time, zone) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let micros = (of_day(time)? - of_day(zone).unwrap_or(0)).rem_euclid(DAY);
    let seconds = micros / SECOND;
    let fraction = format!(".{:06}", micros % SECOND);
    Some(format!(
        "{:02}:{:02}:{:02}{}Z",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        fraction.trim_end_matches('0').trim_end_matches('.')
    ))
}

/// ISO 8601, with this many digits in the fraction.
pub(super) fn zoned_timestamp(text: &str, digits: usize) -> Option<String> {
    let (year, rest, time) = split(text)?;
    let (whole, fraction) = time.split_once('.').unwrap_or((time, ""));
    let year = if (0..=9999).contains(&year) { format!("{year:04}") } else { format!("{year:+05}") };
    Some(format!("{year}-{rest}T{whole}{}{fraction:0<digits$}Z", if digits > 0 { "." } else { "" }))
}
