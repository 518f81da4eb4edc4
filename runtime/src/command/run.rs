//! `gpu-timed run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, fs, io};

use tempfile::TempDir;

use super::{DEFAULT_RUNS, Failure, inputs, print, show::Look, tell};
use super::{marker::Ending, signals::Relay};
use crate::run_folder::{MARKER, PROCESS_REPORT, PROCESS_TRACE, RunFolder};

const OUTPUT: &str = "GPU_TIMED_OUTPUT";
const INTERVAL: &str = "GPU_TIMED_INTERVAL";
const KERNELS: &str = "GPU_TIMED_KERNELS";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Where to make the run's folder
    #[arg(long, value_name = "D", default_value = DEFAULT_RUNS)]
    dir: PathBuf,
    /// Also write each process's timeline, for Perfetto
    #[arg(long)]
    trace: bool,
    /// Also see each kernel, copy, wait and allocation, through NVIDIA's CUPTI
    #[arg(long)]
    kernels: bool,
    #[command(flatten)]
    look: Look,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { dir, look, .. } = &arguments;
    let folder = RunFolder::create(dir)
        .map_err(|error| Failure::at(dir, format!("cannot make a run folder: {error}")))?;
    let status = supervise(&folder, &arguments).inspect_err(|_| {
        // This leaves a folder that anything was written to.
        let _ = fs::remove_file(folder.path().join(MARKER));
        let _ = fs::remove_dir(folder.path());
    })?;

    // From here on nothing may hide the program's own status.
    let ending = ending_of(status);
    let noted = folder.append(&format!("ended {ending}\n"));
    let shown = dir.join(folder.path().file_name().unwrap_or_default());
    match inputs::load(std::slice::from_ref(&shown))
        .and_then(|it| print(&look.render_for_screen(&it, None)))
    {
        Ok(()) => tell(format!("the reports are in {}", shown.display())),
        Err(Failure(line)) if status.code().is_some() => tell(format!("warning: {line}")),
        Err(Failure(line)) => {
            tell(format!("warning: {line}. The program was ended before it wrote its first."))
        }
    }
    if let Err(error) = noted.and(folder.finish()) {
        tell(format!("warning: {}: cannot mark it finished: {error}", shown.display()));
    }
    Ok(exit_code(ending))
}

fn supervise(folder: &RunFolder, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let &Arguments { ref command, trace, kernels, .. } = arguments;
    let (target, _link) = spellable(folder.path())?;
    // Process ids repeat across hosts and containers, and ranks across jobs; `{id}` never does.
    let stem = format!("{target}{}{{host}}-{{pid}}-{{id}}", std::path::MAIN_SEPARATOR);
    let mut outputs = format!("{stem}{PROCESS_REPORT}");
    if trace {
        outputs += &format!(",{stem}{PROCESS_TRACE}");
    }
    if env::var_os(OUTPUT).is_some_and(|value| !value.is_empty()) {
        tell(format!("warning: `run` replaces {OUTPUT}; see its --format and --trace"));
    }

    let program = Path::new(&command[0]);
    let relay = Relay::start();
    let mut child = Command::new(program);
    child.args(&command[1..]).env(OUTPUT, outputs).envs(kernels.then_some((KERNELS, "1")));
    // A program that Ctrl-C or another signal ends writes nothing more.
    if env::var_os(INTERVAL).is_none_or(|value| value.to_string_lossy().trim().is_empty()) {
        child.env(INTERVAL, "auto");
    }
    let mut child =
        child.spawn().map_err(|error| Failure::at(program, format!("cannot be run: {error}")))?;
    relay.aim_at(child.id());
    // This keeps the run alive for `clean` while the program is, even if this process is killed.
    let _ = folder.append(&format!("pid {}\n", child.id()));
    child.wait().map_err(|error| Failure::at(program, error))
}

/// A name for `folder` that the variable's syntax leaves whole: its own, or else that of a link.
fn spellable(folder: &Path) -> Result<(String, Option<TempDir>), Failure> {
    let spell = |path: &Path| Some(path.to_str()?.to_owned()).filter(|it| !it.contains([',', '{']));
    if let Some(text) = spell(folder) {
        return Ok((text, None));
    }
    let cause = format!("{OUTPUT} cannot hold this path (a comma, a brace or not UTF-8)");
    let linked = tempfile::tempdir().ok().and_then(|holder| {
        let link = holder.path().join("run");
        make_link(folder, &link).ok()?;
        Some((spell(&link)?, Some(holder)))
    });
    let linked = linked.ok_or_else(|| Failure::at(folder, format!("{cause}; use --dir")))?;
    tell(format!("warning: {}: {cause}, so only this machine can report to it", folder.display()));
    Ok(linked)
}

fn make_link(folder: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(folder, link);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_dir(folder, link);
}

fn ending_of(status: ExitStatus) -> Ending {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return Ending::Signal(signal);
    }
    Ending::Status(status.code().unwrap_or(1))
}

fn exit_code(ending: Ending) -> ExitCode {
    let code = match ending {
        Ending::Status(code) => code,
        Ending::Signal(signal) => 128 + signal,
    };
    // Windows has statuses that an `ExitCode` cannot hold.
    u8::try_from(code).map_or_else(|_| std::process::exit(code), ExitCode::from)
}
