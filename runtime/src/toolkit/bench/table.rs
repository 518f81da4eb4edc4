//! Measurements side by side, for a terminal or in Markdown.

use std::fmt;

use super::{Measurement, Warning};
use crate::{
    report::render::{
        escape, markdown,
        sheet::{Column, Name, Sheet},
        terminal, units,
        words::OVER_PEAK,
    },
    toolkit::figures,
};

/// Measurements as rows of one table, with their warnings below. It serialises as a list.
///
/// ```
/// use gpu_timed::{Bench, bench::Table};
///
/// let fill = |bytes: usize| Bench::new(format!("fill {bytes}")).bytes(bytes).run(|| vec![1_u8; bytes]);
/// let table: Table = [1 << 10, 1 << 16].into_iter().map(fill).collect::<Result<_, _>>()?;
/// println!("{table}");
/// assert!(table.precision(1).to_markdown().contains("| `fill 1024`"));
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Table {
    rows: Vec<Measurement>,
    #[serde(skip)]
    places: Option<usize>,
    #[serde(skip)]
    pub(super) conclusion: Option<String>,
}

impl Table {
    /// Adds a row.
    pub fn push(&mut self, measurement: Measurement) {
        self.rows.push(measurement);
    }

    /// The rows.
    pub fn rows(&self) -> &[Measurement] {
        &self.rows
    }

    /// Shows that many decimal places, instead of three significant digits. `{:.2}` does the same.
    #[must_use]
    pub fn precision(self, places: usize) -> Self {
        Self { places: Some(places), ..self }
    }

    /// The table in GitHub's Markdown.
    #[must_use]
    pub fn to_markdown(&self) -> String {
        let table = markdown::table(&self.sheet(self.places));
        let bullet = |remark: String| format!("- {}\n", escape::markdown(&remark));
        let remarks: String = self.remarks().map(bullet).collect();
        format!("{}\n{remarks}", table.trim_start()).trim_end().to_owned() + "\n"
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let in_order = [Warning::BelowClockStep, Warning::HostBound, Warning::Noisy];
        let warnings = in_order.into_iter().filter_map(|warning| {
            let rows = self.rows.iter().filter(|row| row.warnings.contains(&warning));
            let names: Vec<String> = rows.map(|row| escape::printable(&row.name)).collect();
            (!names.is_empty()).then(|| format!("warning: {}: {warning}", names.join(", ")))
        });
        let is_over_peak = self.rows.iter().any(|row| row.share_of_peak() > Some(1.0));
        let over_peak = is_over_peak.then(|| OVER_PEAK.to_owned());
        self.conclusion.clone().into_iter().chain(warnings).chain(over_peak)
    }

    fn sheet(&self, places: Option<usize>) -> Sheet {
        let rows = &self.rows;
        let time = |heading: &str, ns: fn(&Measurement) -> f64| {
            Column::of(heading, rows, |row| Some(figures::time(ns(row), places)))
        };
        let rate = |heading: &str, rate: fn(&Measurement) -> Option<f64>, unit: f64| {
            Column::of(heading, rows, |row| Some(figures::number(rate(row)? / unit, places)))
        };
        let clock = |row: &Measurement| {
            let clock = row.device.map_or("host".to_owned(), |device| format!("GPU {device}"));
            Some(clock + if row.cold_cache { ", cold" } else { "" })
        };
        let samples = |row: &Measurement| {
            Some([row.samples as u64, row.calls_per_sample].map(units::count).join(" × "))
        };
        let columns = [
            Column::of("clock", rows, clock).map(Column::prose),
            time("median", |row| row.median_ns),
            time("mean", |row| row.mean_ns),
            time("min", |row| row.min_ns),
            time("IQR", |row| row.iqr_ns),
            rate("TFLOP/s", |row| row.flops_per_s, 1e12),
            rate("GB/s", |row| row.bytes_per_s, 1e9),
            Column::of("of peak", rows, |row| row.share_of_peak().map(units::percent)),
            Column::of("samples × calls", rows, samples).map(|column| column.spare(0)),
        ];
        Sheet {
            title: String::new(),
            subject: "benchmark",
            names: rows.iter().map(|row| Name::new(&row.name, None)).collect(),
            columns: columns.into_iter().flatten().collect(),
        }
    }
}

impl FromIterator<Measurement> for Table {
    fn from_iter<I: IntoIterator<Item = Measurement>>(rows: I) -> Self {
        Self { rows: rows.into_iter().collect(), ..Self::default() }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = terminal::table(self.sheet(f.precision().or(self.places)));
        text.extend(self.remarks().map(|remark| terminal::paragraph("• ", &remark)));
        f.write_str(text.trim_matches('\n'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Table {
        let gemm = Measurement {
            name: "gemm".into(),
            device: Some(0),
            cold_cache: true,
            samples: 10,
            calls_per_sample: 1,
            median_ns: 200_400.0,
            mean_ns: 201_000.0,
            min_ns: 200_000.0,
            iqr_ns: 512.0,
            flops_per_s: Some(10.5e12),
            bytes_per_s: None,
            peak_bytes_per_s: None,
            warnings: vec![],
        };
        let (name, warnings) = ("a|b".into(), vec![Warning::Noisy]);
        let host = Measurement {
            name,
            device: None,
            cold_cache: false,
            flops_per_s: None,
            warnings,
            ..gemm
        };
        Table::from_iter([gemm, host])
    }

    #[test]
    fn a_row_names_its_clock_and_a_figure_that_is_absent_is_a_dash() {
        let text = table().to_string();
        let lines: Vec<&str> = text.lines().collect();
        let expected = [
            "benchmark  clock        median    mean     min     IQR  TFLOP/s  samples × calls",
            "gemm       GPU 0, cold  200 µs  201 µs  200 µs  512 ns     10.5           10 × 1",
            "a|b        host         200 µs  201 µs  200 µs  512 ns        -           10 × 1",
        ];
        assert_eq!([lines[0], lines[2], lines[3]], expected);
        assert!(lines[4].starts_with("• warning: a|b: the interquartile range"), "{text}");
        assert!(format!("{:.2}", table()).contains("200.40 µs"));
        assert!(Table::default().to_string().starts_with("benchmark"));
    }

    #[test]
    fn markdown_takes_the_precision_and_escapes_names() {
        let text = table().precision(1).to_markdown();
        assert!(text.starts_with("| benchmark | clock | median |"), "{text}");
        assert!(text.contains("| `gemm` | GPU 0, cold | 200.4 µs | 201.0 µs |"), "{text}");
        assert!(
            text.contains("| a\\|b | host |") && text.contains("|\n\n- warning: a\\|b"),
            "{text}"
        );
    }

    #[test]
    fn json_reads_back() {
        let json = serde_json::to_value(table()).unwrap();
        assert_eq!(
            (&json[0]["median_ns"], &json[1]["warnings"][0]),
            (&200_400.0.into(), &"noisy".into())
        );
        assert_eq!(serde_json::from_value::<Table>(json).unwrap(), table());
    }
}
