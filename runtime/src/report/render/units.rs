//! Figures for people: three significant digits, the unit that suits each, and a bounded width.

use crate::report::view::Value;

pub(crate) const LOWER_BOUND: char = '≥';
/// Stands for a figure that was not measured.
pub(crate) const ABSENT: &str = "-";

pub(crate) fn or_absent(figure: Option<String>) -> String {
    figure.unwrap_or_else(|| ABSENT.to_owned())
}

pub(crate) fn value(value: Value) -> String {
    match value {
        Value::Count(it) => count(it),
        Value::Time(ns) => time(ns),
        Value::Share(it) => percent(it),
        Value::RoughShare(it) if it > 0.0 && it < 0.005 => "<1%".to_owned(),
        Value::RoughShare(it) => format!("{:.0}%", it * 100.0),
        Value::PlusOrMinus(it) if it < 10.0 => format!("±{:.0}%", it * 100.0),
        Value::PlusOrMinus(_) => "±?".to_owned(),
        Value::Bytes(it) => bytes(it),
        Value::AtLeastBytes(it) => format!("{LOWER_BOUND}{}", bytes(it)),
        Value::Change(it) => signed_bytes(it),
        Value::Rate(it, unit) => number(it / unit),
    }
}

pub(crate) fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        ..0.001 | 999_999.5.. => format!("{value:.1e}"),
        ..0.9995 => format!("{value:.3}"),
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

/// A unit's name and size.
type Unit = (&'static str, f64);

const TIME_UNITS: [Unit; 6] =
    [("ns", 1.0), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("min", 60e9), ("h", 3600e9)];

/// The first unit in which the value rounds to less than 1,000, or else the last.
fn unit_for(value: f64, units: &[Unit]) -> Unit {
    *units.iter().find(|&&(_, size)| value / size < 999.5).unwrap_or(&units[units.len() - 1])
}

fn with_unit(value: u64, (unit, size): Unit) -> String {
    if size == 1.0 {
        format!("{value} {unit}")
    } else {
        format!("{} {unit}", number(value as f64 / size))
    }
}

pub(crate) fn time_unit(ns: f64) -> Unit {
    unit_for(ns, &TIME_UNITS)
}

pub(crate) fn time(ns: u64) -> String {
    with_unit(ns, time_unit(ns as f64))
}

pub(crate) fn bytes(bytes: u64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let sized: [Unit; 7] = std::array::from_fn(|at| (units[at], 1024_f64.powi(at as i32)));
    with_unit(bytes, unit_for(bytes as f64, &sized))
}

pub(crate) fn signed_bytes(change: i64) -> String {
    format!("{}{}", if change < 0 { "−" } else { "" }, bytes(change.unsigned_abs()))
}

pub(crate) fn count(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        1_000..1_000_000_000 => format!("{},{:03}", self::count(count / 1_000), count % 1_000),
        _ => format!("{:.2e}", count as f64),
    }
}

pub(crate) fn percent(fraction: f64) -> String {
    if fraction > 0.0 && fraction < 0.0005 {
        return "<0.1%".to_owned();
    }
    format!("{:.1}%", fraction * 100.0)
}

/// ` (3 times)`, or nothing for once.
pub(crate) fn times(how_often: u64) -> String {
    if how_often > 1 { format!(" ({} times)", count(how_often)) } else { String::new() }
}

/// `1 row`, `2 rows`, `2 launches`.
pub(crate) fn counted(how_many: impl TryInto<u64>, noun: &str) -> String {
    let how_many = how_many.try_into().unwrap_or(u64::MAX);
    let ending = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{} {noun}{}", count(how_many), if how_many == 1 { "" } else { ending })
}

/// `200 gaps of 1.50 µs`, or `None` for none.
pub(crate) fn of_mean_length(how_many: u64, noun: &str, total_ns: u64) -> Option<String> {
    Some(format!("{} of {}", counted(how_many, noun), time(total_ns.checked_div(how_many)?)))
}

/// Whole percentages that add up to 100: the parts that lose most by rounding down are rounded up.
pub(crate) fn percentages(parts: &[(&str, u64)]) -> Vec<String> {
    let hundredfold = Vec::from_iter(parts.iter().map(|&(_, part)| u128::from(part) * 100));
    let whole = (hundredfold.iter().sum::<u128>() / 100).max(1);
    let mut percents = Vec::from_iter(hundredfold.iter().map(|part| part / whole));
    let mut order = Vec::from_iter(0..parts.len());
    order.sort_by_key(|&at| std::cmp::Reverse(hundredfold[at] % whole));
    let missing = 100 - percents.iter().sum::<u128>();
    order.into_iter().take(missing as usize).for_each(|at| percents[at] += 1);
    percents.iter().map(|&it| if it == 0 { "<1%".to_owned() } else { format!("{it}%") }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_up_moves_to_the_next_unit() {
        let times = [0, 999, 1_000, 9_996, 999_499, 999_500, 1_234_567_890, 3_600_000_000_000];
        let expected =
            ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "999 µs", "1.00 ms", "1.23 s", "60.0 min"];
        assert_eq!(times.map(time), expected);
        assert_eq!([512, 1 << 20, 3 << 29].map(bytes), ["512 B", "1.00 MiB", "1.50 GiB"]);
        assert_eq!([999, 1_000, 12_045_006].map(count), ["999", "1,000", "12,045,006"]);
    }

    #[test]
    fn the_largest_figures_stay_narrow() {
        assert_eq!(
            [time, bytes, count].map(|unit| unit(u64::MAX)),
            ["5.1e6 h", "16.0 EiB", "1.84e19"]
        );
    }
}
