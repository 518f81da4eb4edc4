//! A run that can be found and repeated: a folder, a log, a seed, and checkpoints that survive.

mod ending;
mod file_name;
mod log;
mod seed;

use std::{
    fmt::Display,
    fs::{self, File},
    io,
    path::Path,
};

use super::machine_info;
use crate::{
    atomic_file,
    report::render::{escape::printable, units},
    run_folder::RunFolder,
};

/// A folder of its own for one run of a program, with `run.log`, a seed and, at exit, `report.json`.
///
/// The run lasts until the process exits, whether or not this value does. Clones are the same run.
///
/// ```
/// use std::io::Write;
/// # let scratch = tempfile::tempdir()?;
/// # std::env::set_current_dir(&scratch)?;
///
/// let run = gpu_timed::Run::start("runs")?;
/// println!("results are in {}; repeat with GPU_TIMED_SEED={}", run.dir().display(), run.seed());
/// run.param("learning_rate", 3e-4);
/// run.log(format!("loss {:.4}", 0.25));
/// run.save("checkpoints/last.ckpt", |file| file.write_all(b"weights"))?;
/// run.copy("checkpoints/last.ckpt", "best.ckpt")?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Run {
    folder: RunFolder,
    seed: u64,
}

impl Run {
    /// Makes `parent/<UTC time>-<pid>-<random>` and any missing parents, and logs the arguments, the
    /// machine and the seed. The seed is `GPU_TIMED_SEED`, or else comes by chance.
    ///
    /// It starts CUDA, as [`machine_info`] does.
    pub fn start(parent: impl AsRef<Path>) -> io::Result<Self> {
        Self::start_with_seed(parent, None)
    }

    /// As [`start`](Self::start), with a seed that wins over `GPU_TIMED_SEED`. It takes an `Option`
    /// too, such as a `--seed` flag that may be absent.
    pub fn start_with_seed(
        parent: impl AsRef<Path>,
        seed: impl Into<Option<u64>>,
    ) -> io::Result<Self> {
        let parent = parent.as_ref();
        let failed =
            |error| explained(&format!("cannot start a run in {}", parent.display()), error);
        let folder = RunFolder::create(parent).map_err(failed)?;
        let (machine, (seed, origin)) = (machine_info(), seed::choose(seed.into()));
        log::begin(folder.path(), &machine, seed, &origin).map_err(failed)?;
        ending::arrange(&folder, machine);
        Ok(Self { folder, seed })
    }

    /// The run's folder, as an absolute path.
    #[must_use]
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// The run's seed. Nothing is seeded for you: give each generator a [`seed_for`](Self::seed_for).
    #[must_use]
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// A seed for one purpose, so that one generator's draws do not shift another's. It depends only
    /// on the run's seed and on `purpose`, and is the same on every machine and in every release.
    ///
    /// ```
    /// # let runs = tempfile::tempdir()?;
    /// let run = gpu_timed::Run::start_with_seed(&runs, 42)?;
    /// assert_eq!(run.seed_for("curand"), 0xdea9_d973_8106_feaf);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[must_use]
    pub fn seed_for(&self, purpose: &str) -> u64 {
        seed::derive(self.seed, purpose)
    }

    /// Adds a line to `run.log` at once, after the time. If that fails, it goes to stderr with the
    /// reason.
    pub fn log(&self, text: impl Display) {
        log::entry(self.dir(), &text.to_string());
    }

    /// Logs a parameter, as `param name = value`.
    pub fn param(&self, name: &str, value: impl Display) {
        self.log(format_args!("param {name} = {value}"));
    }

    /// Has `write` fill a file beside `name`, syncs it and renames it, so that an error, a panic or a
    /// kill leaves the old file whole. The file is unbuffered: flush any `BufWriter` around it.
    ///
    /// `name` may have folders, which are made. One that leaves the run's folder, or names the log or
    /// the report, is refused.
    pub fn save(
        &self,
        name: impl AsRef<Path>,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let (saved, shown) = (self.replace(name.as_ref(), write), shown(name.as_ref()));
        self.logged(&format!("saved {shown}"), &format!("cannot save {shown}"), saved)
    }

    /// Copies a file, as safely as [`save`](Self::save) writes one. `from` is in the run's folder,
    /// unless it is absolute.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        let copied = File::open(self.dir().join(from))
            .and_then(|mut source| self.replace(to, |file| io::copy(&mut source, file).map(drop)));
        let both = format!("{} to {}", shown(from), shown(to));
        self.logged(&format!("copied {both}"), &format!("cannot copy {both}"), copied)
    }

    /// Writes the file, and says how large it is and what it replaced.
    fn replace(
        &self,
        name: &Path,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<String> {
        let path = file_name::resolve(self.dir(), name)?;
        let (old, mut bytes) = (fs::metadata(&path), 0);
        atomic_file::write(&path, |file| {
            write(file)?;
            file.metadata().map(|new| bytes = new.len())
        })?;
        let replaced = old.map(|old| {
            let when = old.modified().map(|time| format!(" written at {}", log::timestamp(time)));
            format!(", replacing {}{}", units::bytes(old.len()), when.unwrap_or_default())
        });
        Ok(format!("({}){}", units::bytes(bytes), replaced.unwrap_or_default()))
    }

    fn logged(&self, done: &str, failed: &str, outcome: io::Result<String>) -> io::Result<()> {
        outcome
            .map(|details| self.log(format_args!("{done} {details}")))
            .map_err(|error| explained(failed, error))
            .inspect_err(|error| self.log(error))
    }
}

fn shown(name: &Path) -> String {
    printable(&name.to_string_lossy())
}

/// Keeps the error's kind, for the program, and adds what was being done, for its user.
fn explained(failure: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{failure}: {error}"))
}
