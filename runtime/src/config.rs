//! The environment variables, parsed once.

mod rank;

use std::{
    env, ffi::OsString, fmt::Display, path::PathBuf, str::FromStr, sync::OnceLock, time::Duration,
};

use wildmatch::WildMatchPattern;

use crate::report::render::{Format, screen::Screen};

pub(crate) type Glob = WildMatchPattern<'*', '\0'>;

#[derive(Debug, PartialEq)]
pub(crate) struct Config {
    pub enabled: bool,
    pub outputs: Vec<Output>,
    /// Whether an output needs calls to be kept one by one.
    pub keeps_timeline: bool,
    pub memory: MemoryMode,
    pub kernels: Kernels,
    /// The names of more kernels that are collectives.
    pub communication: Vec<Glob>,
    /// The file of CUPTI's library.
    pub cupti: Option<PathBuf>,
    pub every: u64,
    /// The share of the wall time that spans may cost. 1 stands for `off`.
    pub budget: Option<f64>,
    pub filter: Filter,
    pub interval: Option<Interval>,
    pub screen: Screen,
    pub rank: Option<u32>,
    /// One for each bad value.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Output {
    Stderr,
    Stdout,
    /// A path whose placeholders are not yet filled in.
    File(String, Format),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interval {
    Fixed(Duration),
    /// Short at first and then longer, so that a killed program loses little of any run.
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kernels {
    Off,
    On,
    /// It subscribes, and traces only when asked to.
    Standby,
    Periodic {
        length: Duration,
        period: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MemoryMode {
    Pool,
    Device,
    Off,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Filter {
    include: Vec<Glob>,
    exclude: Vec<Glob>,
}

impl Filter {
    pub fn admits(&self, name: &str) -> bool {
        let any = |globs: &[Glob]| globs.iter().any(|glob| glob.matches(name));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }
}

/// `.trace.json` comes before `.json`, in which it ends.
const ENDINGS: [(&str, Format); 7] = [
    (".trace.json", Format::Trace),
    (".json", Format::Json),
    (".txt", Format::Text),
    (".md", Format::Markdown),
    (".csv", Format::Csv),
    (".html", Format::Html),
    (".prom", Format::Prometheus),
];

#[inline]
pub(crate) fn config() -> &'static Config {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    CONFIG.get_or_init(|| Config::parse(&|name| env::var_os(name)))
}

impl Config {
    fn parse(lookup: &dyn Fn(&str) -> Option<OsString>) -> Self {
        let mut reader = Reader { lookup, warnings: Vec::new() };
        let enabled = reader.value("GPU_TIMED", "1 or 0", parse_switch).unwrap_or(true);
        let outputs = reader.outputs();
        let every = |text: &str| text.parse().ok().filter(|&every: &u64| every > 0);
        Self {
            enabled,
            keeps_timeline: outputs.iter().any(|it| matches!(it, Output::File(_, Format::Trace))),
            outputs,
            memory: reader
                .value("GPU_TIMED_MEMORY", "pool, device or off", parse_memory)
                .unwrap_or(MemoryMode::Pool),
            kernels: reader
                .value(
                    "GPU_TIMED_KERNELS",
                    "1, 0, standby, or a part of a period such as 2s/1m",
                    parse_kernels,
                )
                .unwrap_or(Kernels::Off),
            communication: reader
                .value("GPU_TIMED_COMMUNICATION", "globs in UTF-8", |text| {
                    Some(items(text).map(Glob::new).collect())
                })
                .unwrap_or_default(),
            cupti: reader.value("GPU_TIMED_CUPTI", "a path in UTF-8", |path| Some(path.into())),
            every: reader.value("GPU_TIMED_EVERY", "a whole number from 1", every).unwrap_or(1),
            budget: reader.value("GPU_TIMED_BUDGET", "a share such as 1%, or off", parse_budget),
            filter: reader
                .value("GPU_TIMED_FILTER", "globs such as app::*,-*::load", parse_filter)
                .unwrap_or_default(),
            interval: reader.value(
                "GPU_TIMED_INTERVAL",
                "a time such as 30s, or auto",
                parse_interval,
            ),
            screen: Screen {
                sort: reader.or_default("GPU_TIMED_SORT"),
                top: reader.or_default("GPU_TIMED_TOP"),
                lines: None,
            },
            rank: rank::find(lookup),
            warnings: reader.warnings,
        }
    }
}

struct Reader<'a> {
    lookup: &'a dyn Fn(&str) -> Option<OsString>,
    warnings: Vec<String>,
}

impl Reader<'_> {
    /// `None` for a variable that is unset, blank or bad.
    fn value<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let raw = (self.lookup)(name)?;
        let text = raw.to_str().map(str::trim);
        if text == Some("") {
            return None;
        }
        let value = text.and_then(parse);
        if value.is_none() {
            self.warnings.push(format!("ignoring {raw:?} in {name}: expected {expected}"));
        }
        value
    }

    /// For a type whose error says what is expected.
    fn or_default<T: Default + FromStr<Err: Display>>(&mut self, name: &str) -> T {
        let expected = "".parse::<T>().err().map(|it| it.to_string()).unwrap_or_default();
        self.value(name, &expected, |text| text.parse().ok()).unwrap_or_default()
    }

    /// A bad item costs only itself: the default takes its place.
    fn outputs(&mut self) -> Vec<Output> {
        const NAME: &str = "GPU_TIMED_OUTPUT";
        const EXPECTED: &str = "stderr, stdout, none, or a path that ends in .txt, .md, .csv, \
                                .json, .html, .prom or .trace.json";
        let list = self.value(NAME, EXPECTED, |text| items(text).next().map(|_| text.to_owned()));
        let (mut outputs, mut bad) = (Vec::new(), Vec::new());
        for item in items(list.as_deref().unwrap_or("stderr")) {
            let output = match item.to_lowercase().as_str() {
                "none" => continue,
                "stderr" => Output::Stderr,
                "stdout" => Output::Stdout,
                path => match ENDINGS.iter().find(|(ending, _)| path.ends_with(ending)) {
                    Some(&(_, format)) => Output::File(item.to_owned(), format),
                    None => {
                        bad.push(format!("{item:?}"));
                        Output::Stderr
                    }
                },
            };
            if !outputs.contains(&output) {
                outputs.push(output);
            }
        }
        if !bad.is_empty() {
            let bad = bad.join(" and ");
            self.warnings.push(format!("ignoring {bad} in {NAME}: expected {EXPECTED}"));
        }
        outputs
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn parse_switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Some(true),
        "0" | "off" | "false" | "no" => Some(false),
        _ => None,
    }
}

fn parse_kernels(text: &str) -> Option<Kernels> {
    let text = text.to_lowercase();
    let Some((length, period)) = text.split_once('/') else {
        let switch =
            parse_switch(&text).map(|is_on| if is_on { Kernels::On } else { Kernels::Off });
        return switch.or((text == "standby").then_some(Kernels::Standby));
    };
    let [length, period] = [length, period].map(|time| humantime::parse_duration(time.trim()).ok());
    let (length, period) =
        length.zip(period).filter(|(length, period)| !length.is_zero() && length <= period)?;
    Some(Kernels::Periodic { length, period })
}

fn parse_memory(text: &str) -> Option<MemoryMode> {
    match text.to_lowercase().as_str() {
        "pool" => Some(MemoryMode::Pool),
        "device" => Some(MemoryMode::Device),
        "off" => Some(MemoryMode::Off),
        _ => None,
    }
}

/// A bare `1` or `5` may mean per cent, and is refused.
fn parse_budget(text: &str) -> Option<f64> {
    let share = match text.strip_suffix('%') {
        Some(percent) => {
            percent.trim().parse().ok().filter(|&percent: &f64| percent <= 100.0)? / 100.0
        }
        None if text.eq_ignore_ascii_case("off") => 1.0,
        None => text.parse().ok().filter(|&share: &f64| share < 1.0)?,
    };
    (share > 0.0).then_some(share)
}

fn parse_interval(text: &str) -> Option<Interval> {
    match text.to_lowercase().as_str() {
        "auto" => Some(Interval::Auto),
        time => {
            humantime::parse_duration(time).ok().filter(|it| !it.is_zero()).map(Interval::Fixed)
        }
    }
}

fn parse_filter(text: &str) -> Option<Filter> {
    let mut filter = Filter::default();
    for item in items(text) {
        match item.strip_prefix('-').map(str::trim) {
            Some("") => return None,
            Some(glob) => filter.exclude.push(Glob::new(glob)),
            None => filter.include.push(Glob::new(item)),
        }
    }
    Some(filter)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(variables: &[(&str, &str)]) -> Config {
        Config::parse(&|name| variables.iter().find(|v| v.0 == name).map(|v| v.1.into()))
    }

    #[test]
    fn spaces_and_the_case_of_keywords_are_ignored() {
        let config = parse(&[
            ("GPU_TIMED", " No "),
            ("GPU_TIMED_OUTPUT", " STDOUT , Out/A.Trace.JSON,, b.json ,stdout,None"),
            ("GPU_TIMED_MEMORY", "Device"),
            ("GPU_TIMED_EVERY", " 8"),
            ("GPU_TIMED_INTERVAL", "1M 30S"),
        ]);
        let outputs = vec![
            Output::Stdout,
            Output::File("Out/A.Trace.JSON".into(), Format::Trace),
            Output::File("b.json".into(), Format::Json),
        ];
        assert_eq!((config.outputs, config.keeps_timeline), (outputs, true));
        assert_eq!((config.enabled, config.memory, config.every), (false, MemoryMode::Device, 8));
        assert_eq!(config.interval, Some(Interval::Fixed(Duration::from_secs(90))));
        assert_eq!(config.warnings, [""; 0]);
    }

    #[test]
    fn a_bad_value_gets_one_warning_and_the_default() {
        for (name, value) in [
            ("GPU_TIMED", "maybe"),
            ("GPU_TIMED_OUTPUT", "report.pdf"),
            ("GPU_TIMED_OUTPUT", ","),
            ("GPU_TIMED_MEMORY", "heap"),
            ("GPU_TIMED_KERNELS", "all"),
            ("GPU_TIMED_KERNELS", "1m/2s"),
            ("GPU_TIMED_KERNELS", "2/60"),
            ("GPU_TIMED_EVERY", "0"),
            ("GPU_TIMED_EVERY", "-3"),
            ("GPU_TIMED_BUDGET", "1"),
            ("GPU_TIMED_BUDGET", "0%"),
            ("GPU_TIMED_BUDGET", "0,5%"),
            ("GPU_TIMED_BUDGET", "NaN"),
            ("GPU_TIMED_FILTER", "a,-"),
            ("GPU_TIMED_INTERVAL", "30"),
            ("GPU_TIMED_INTERVAL", "0s"),
            ("GPU_TIMED_SORT", "speed"),
            ("GPU_TIMED_TOP", "0"),
        ] {
            let mut config = parse(&[(name, value)]);
            let warning = config.warnings.pop().unwrap();
            assert!(warning.contains(name) && warning.contains(value), "{warning}");
            assert_eq!(config, parse(&[]));
        }
    }

    #[test]
    fn a_bad_output_leaves_the_good_ones() {
        let config = parse(&[("GPU_TIMED_OUTPUT", "a.pdf,b.csv,c")]);
        assert_eq!(config.outputs, [Output::Stderr, Output::File("b.csv".into(), Format::Csv)]);
        assert_eq!(config.warnings.len(), 1);
    }
}
