//! Times and sizes as the toolkit prints them.

use crate::report::render::units;

/// More places say nothing of an `f64`, and the formatter has a limit.
const MOST_PLACES: usize = 17;

/// With that many decimal places, or else three significant digits.
pub(super) fn number(value: f64, places: Option<usize>) -> String {
    match places {
        Some(places) => format!("{value:.*}", places.min(MOST_PLACES)),
        None => units::number(value),
    }
}

/// Unlike a report's times, one call's share of a block can be a fraction of a nanosecond.
pub(super) fn time(ns: f64, places: Option<usize>) -> String {
    let (unit, size) = units::time_unit(ns);
    format!("{} {unit}", number(ns / size, places))
}

pub(super) fn gib(bytes: u64) -> String {
    format!("{:.3} GiB", bytes as f64 / f64::from(1 << 30))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_takes_the_unit_that_fits() {
        let shown = [0.0, 0.25, 999.6, 2e6, 9e10].map(|ns| time(ns, None));
        assert_eq!(shown, ["0 ns", "0.250 ns", "1.00 µs", "2.00 ms", "90.0 s"]);
        assert_eq!([0, 4].map(|places| time(1234.5, Some(places))), ["1 µs", "1.2345 µs"]);
        assert!(time(1.0, Some(usize::MAX)).len() < 30);
    }
}
