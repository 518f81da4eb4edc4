//! Runs one program in a child process, with a driver, a folder and a time limit of its own.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use serde::{Serialize, de::DeserializeOwned};
use tempfile::TempDir;

use crate::{Counters, Driver, Outcome, Setting, driver::may_fault_the_gpu, program, runner};

const CUPTI: &str = "GPU_TIMED_CUPTI";

/// A real GPU's times and free memory are only known while one scenario has it.
static HARDWARE: Mutex<()> = Mutex::new(());

/// A program and what it runs on. It starts in an empty folder, with none of the caller's
/// `GPU_TIMED*` variables, and with `GPU_TIMED_OUTPUT=stderr,report.json`.
#[must_use]
pub struct Scenario {
    command: Command,
    driver: Driver,
    settings: Vec<Setting>,
    limit: Duration,
    rank: Option<u32>,
}

impl Scenario {
    /// `program` is the body of the child's `main`. The test binary must use [`crate::main`].
    pub fn new(program: fn()) -> Self {
        Self::command(program::command(program))
    }

    /// As [`Scenario::new`], for a program that takes an argument.
    pub fn with<A: Serialize + DeserializeOwned>(argument: A, program: fn(A)) -> Self {
        Self::command(program::command_with(&argument, program))
    }

    /// Any other executable. What `command` already sets stays.
    pub fn command(mut command: Command) -> Self {
        let is_set =
            |command: &Command, name: &OsStr| command.get_envs().any(|(set, _)| set == name);
        if !is_set(&command, "GPU_TIMED_OUTPUT".as_ref()) {
            command.env("GPU_TIMED_OUTPUT", "stderr,report.json");
        }
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("GPU_TIMED") && !is_set(&command, &name) {
                command.env_remove(name);
            }
        }
        let limit = Duration::from_secs(120);
        Self { command, driver: Driver::best(), settings: Vec::new(), limit, rank: None }
    }

    /// The executable and variables of a program, for a launcher such as `mpirun` to start.
    pub fn program_command(program: fn()) -> Command {
        program::command(program)
    }

    pub fn driver(mut self, driver: Driver) -> Self {
        self.driver = driver;
        self
    }

    /// Runs on the simulator even where there is a GPU.
    pub fn simulated(self) -> Self {
        if self.driver.is_simulator() { self } else { self.driver(Driver::Simulator) }
    }

    /// Marks a program whose kernel faults or never ends. It runs on the simulator, unless
    /// `SCENARIO_FAULTS=1` allows that on the GPU.
    pub fn faults_the_gpu(self) -> Self {
        if may_fault_the_gpu() { self } else { self.simulated() }
    }

    /// Starts the simulator with this setting. It implies [`Scenario::simulated`].
    pub fn set(mut self, setting: Setting) -> Self {
        self.settings.push(setting);
        self.simulated()
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Runs it as one rank of a job. Its `report.json` is a link to the file that it then writes.
    pub fn rank(mut self, rank: u32) -> Self {
        self.rank = Some(rank);
        self.env("RANK", rank.to_string())
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Runs the program, and fails the test unless it exits with 0.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.run_to_status(0)
    }

    #[track_caller]
    pub fn run_to_status(self, code: i32) -> Outcome {
        let outcome = self.spawn().wait();
        assert_eq!(outcome.status.code(), Some(code), "the program ended with {}", outcome.status);
        outcome
    }

    pub fn spawn(mut self) -> Running {
        if self.driver == Driver::Installed {
            runner::note_use_of_gpu();
        } else {
            runner::needs_no_gpu();
        }
        let scratch = TempDir::with_prefix("gpu-timed-").expect("a scratch folder");
        let [driver, log, work] = ["driver", "log", "work"].map(|name| {
            fs::create_dir(scratch.path().join(name)).expect("a folder in the scratch folder");
            scratch.path().join(name)
        });
        if let Some(rank) = self.rank {
            symlink(format!("report.rank{rank}.json"), work.join("report.json")).expect("a link");
        }
        self.driver.install(&driver, &mut self.command).expect("the driver is put in place");
        if self.driver == Driver::Simulator11_8 {
            self.settings.insert(0, Setting::Version(11080));
        }
        let settings: Vec<String> = self.settings.iter().map(Setting::to_string).collect();
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(log.join(name)).expect(name));
        if self.command.get_current_dir().is_none() {
            self.command.current_dir(&work);
        }
        // A simulator that poses as the installed driver keeps the settings that it was given.
        if self.driver != Driver::Installed {
            self.command.env("CUDA_SIMULATOR", settings.join(","));
        }
        self.command.env("CUDA_SIMULATOR_LOG", &log);
        // The caller may have to say where the real driver's CUPTI is.
        let names_cupti =
            self.command.get_envs().any(|(name, file)| name == CUPTI && file.is_some());
        if let Some(file) = std::env::var_os(CUPTI)
            && self.driver == Driver::Installed
            && !names_cupti
        {
            self.command.env(CUPTI, file);
        }
        self.command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);

        let turn = (self.driver == Driver::Installed)
            .then(|| HARDWARE.lock().unwrap_or_else(PoisonError::into_inner));
        let started = Instant::now();
        let child = KillOnDrop(self.command.spawn().expect("the program starts"));
        let (driver, limit) = (self.driver, self.limit);
        Running { child, scratch, log, work, driver, started, limit, _turn: turn }
    }
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A scenario that has started.
pub struct Running {
    child: KillOnDrop,
    scratch: TempDir,
    log: PathBuf,
    work: PathBuf,
    driver: Driver,
    started: Instant,
    limit: Duration,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    /// The folder that the program started in.
    pub fn dir(&self) -> &Path {
        &self.work
    }

    fn read(&self, file: &str) -> Option<String> {
        fs::read(self.log.join(file)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Waits until `done` says so, given the program's folder, and fails the test at the limit.
    #[track_caller]
    pub fn wait_until(&mut self, mut done: impl FnMut(&Path) -> bool) {
        while !done(&self.work) {
            let ended = self.child.0.try_wait().expect("the program's state");
            assert!(ended.is_none() || done(&self.work), "it ended: {:?}", self.read("stderr"));
            self.nap();
        }
    }

    #[track_caller]
    fn nap(&self) {
        let elapsed = self.started.elapsed();
        assert!(elapsed < self.limit, "over {:?}; stderr: {:?}", self.limit, self.read("stderr"));
        thread::sleep((elapsed / 8).clamp(Duration::from_millis(2), Duration::from_millis(25)));
    }

    /// Ends the program with SIGKILL.
    #[track_caller]
    pub fn kill(mut self) -> Outcome {
        self.child.0.kill().expect("the program is killed");
        self.wait()
    }

    /// Waits for any end, and fails the test if a process did what CUDA leaves undefined.
    #[track_caller]
    pub fn wait(self) -> Outcome {
        let (outcome, violations) = self.wait_for_violations();
        assert!(violations.is_empty(), "{violations}");
        outcome
    }

    /// Waits for any end, and also returns the simulator's complaints.
    #[track_caller]
    pub fn wait_for_violations(mut self) -> (Outcome, String) {
        let status = loop {
            match self.child.0.try_wait().expect("the program's state") {
                Some(status) => break status,
                None => self.nap(),
            }
        };
        let violations = self.read("violations").unwrap_or_default();
        let outcome = Outcome {
            status,
            pid: self.pid(),
            elapsed: self.started.elapsed(),
            stdout: self.read("stdout").unwrap_or_default(),
            stderr: self.read("stderr").unwrap_or_default(),
            counters: self
                .read(&format!("counters-{}", self.pid()))
                .as_deref()
                .map(Counters::parse),
            driver: self.driver,
            dir: self.work,
            _scratch: self.scratch,
        };
        outcome.pass_on_figures();
        (outcome, violations)
    }
}
