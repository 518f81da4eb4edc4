//! Where reports are written.

use std::{
    env,
    hash::{BuildHasher, RandomState},
    io::BufWriter,
    path::{self, Path, PathBuf},
    sync::LazyLock,
};

use crate::{
    atomic_file,
    config::{Output, config},
    machine,
    os::{
        console::{self, Console},
        copies, signals,
    },
    report::{
        Report,
        render::{Format, formats, render},
    },
};

/// What `{id}` stands for.
pub(super) static ID: LazyLock<String> =
    LazyLock::new(|| format!("{:016x}", RandomState::new().hash_one(std::process::id())));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Everywhere,
    Files,
    /// For the rewrites at intervals: a file that fails is complained of once.
    FilesQuietly,
}

#[derive(Default)]
pub(super) struct Targets {
    consoles: Vec<Console>,
    files: Vec<File>,
    /// Each file's path, and the one that the user gave, which lacks the rank.
    pub names: Vec<PathBuf>,
}

struct File {
    path: PathBuf,
    format: Format,
    has_failed: bool,
    /// A run's folder that has been removed is not made again.
    is_of_run: bool,
}

impl Targets {
    pub fn from_config() -> Self {
        let mut targets = Self::default();
        for output in &config().outputs {
            match output {
                Output::Stderr => targets.consoles.push(Console::Stderr),
                Output::Stdout => targets.consoles.push(Console::Stdout),
                Output::File(pattern, format) => {
                    let (path, format) = (fill_in(&made_unique(pattern, *format)), *format);
                    targets.names.extend([path.clone(), fill_in(pattern)]);
                    targets.files.push(File { path, format, has_failed: false, is_of_run: false });
                }
            }
        }
        targets
    }

    #[cfg(feature = "run")]
    pub fn add_run_report(&mut self, path: PathBuf) {
        self.files.push(File { path, format: Format::Json, has_failed: false, is_of_run: true });
    }

    /// Whether a run's folder is still without its report.
    pub fn owes_run(&self) -> bool {
        self.files.iter().any(|file| file.is_of_run && !file.has_failed && !file.path.exists())
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.consoles.is_empty()
    }

    /// If a file cannot be written, the table goes to stderr instead, so that nothing is lost.
    pub fn write(&mut self, report: &Report, reach: Reach) {
        let mut consoles =
            if reach == Reach::Everywhere { self.consoles.clone() } else { Vec::new() };
        self.files.retain(|file| !file.is_of_run || file.path.parent().is_some_and(Path::exists));
        for file in &mut self.files {
            let fill = |draft: &mut _| {
                formats::write(report, file.format, &file.path, BufWriter::new(draft))
            };
            let save = || atomic_file::write(&file.path, fill);
            let Err(error) = signals::without_write_signals(save) else { continue };
            let has_failed_before = std::mem::replace(&mut file.has_failed, true);
            if reach != Reach::FilesQuietly || !has_failed_before {
                console::warn(&format!("cannot write {}: {error}", file.path.display()));
            }
            if reach == Reach::Everywhere && !consoles.contains(&Console::Stderr) {
                consoles.push(Console::Stderr);
            }
        }
        if !consoles.is_empty() {
            let table = render(report, Format::Screen(config().screen));
            consoles.iter().for_each(|console| console.write(&table));
        }
    }
}

/// Makes `report.json` into `report.rank3.json` in a job of several ranks, and into `report.2.json`
/// for the process's second copy of the runtime. `{pid}` is not enough, since it repeats across hosts.
fn made_unique(pattern: &str, format: Format) -> String {
    if pattern.contains("{id}") {
        return pattern.to_owned();
    }
    let rank = config().rank.filter(|_| !pattern.contains("{rank}"));
    let rank = rank.map(|rank| format!(".rank{rank}")).unwrap_or_default();
    let copy = copies::own().filter(|own| own.number > 1);
    let copy = copy.map(|own| format!(".{}", own.number)).unwrap_or_default();
    let dots_in_ending = if format == Format::Trace { 2 } else { 1 };
    let ending = pattern.rmatch_indices('.').nth(dots_in_ending - 1).map_or(0, |(at, _)| at);
    format!("{}{rank}{copy}{}", &pattern[..ending], &pattern[ending..])
}

fn fill_in(pattern: &str) -> PathBuf {
    let path = pattern
        .replace("{pid}", &std::process::id().to_string())
        .replace("{rank}", &config().rank.unwrap_or(0).to_string())
        .replace("{host}", &machine::host_name().replace(path::is_separator, "_"))
        .replace("{id}", &ID);
    let in_temporary = path.strip_prefix("{tmp}/").map(|rest| env::temp_dir().join(rest));
    let path = in_temporary.unwrap_or(path.into());
    path::absolute(&path).unwrap_or(path)
}
