//! Which `libcuda` a child process finds.

use std::{
    env, fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use cudarc::driver::result;
use libloading::Library;

const NAMES: [&str; 2] = ["libcuda.so", "libcuda.so.1"];
const SIMULATOR: &str = "libcuda_simulator.so";
const CUPTI_STAND_IN: &str = "libcupti_stand_in.so";
const CUPTI_NAMES: [&str; 2] = ["libcupti.so.13", "libcupti.so.11.8"];
const SIMULATED_DEVICE: &str = "CUDA simulator";
const NEWER_THAN_11_8: [&str; 4] =
    ["cuCtxGetId", "cuStreamGetId", "cuCtxCreate_v4", "cuEventElapsedTime_v2"];

/// The value of `SCENARIO_DRIVER`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Best,
    Simulator,
    /// Having no GPU is an error, and tests that need none are left out.
    Gpu,
}

impl Wanted {
    pub fn from_environment() -> Self {
        match env::var("SCENARIO_DRIVER").unwrap_or_default().as_str() {
            "" => Self::Best,
            "simulator" => Self::Simulator,
            "gpu" => Self::Gpu,
            other => panic!("SCENARIO_DRIVER is {other:?}, and can be `gpu` or `simulator`"),
        }
    }
}

/// Whether `SCENARIO_FAULTS=1` allows a faulting or endless kernel on a real GPU.
pub(crate) fn may_fault_the_gpu() -> bool {
    env::var("SCENARIO_FAULTS").as_deref() == Ok("1")
}

/// A driver to run on.
#[derive(Clone, Debug, PartialEq)]
pub enum Driver {
    /// The machine's own.
    Installed,
    Simulator,
    /// The simulator, with the version and only the symbols of CUDA 11.8.
    Simulator11_8,
    /// None, even on a machine that has one.
    Absent,
    /// The `libcuda.so.1` or `libcuda.so` in this folder.
    Folder(PathBuf),
}

impl Driver {
    /// The machine's own if it has a GPU, and else the simulator. `SCENARIO_DRIVER` overrides that.
    pub fn best() -> Self {
        match Wanted::from_environment() {
            Wanted::Simulator => Self::Simulator,
            Wanted::Best if installed_gpu().is_err() => Self::Simulator,
            Wanted::Best => Self::Installed,
            Wanted::Gpu => match installed_gpu() {
                Ok(_) => Self::Installed,
                Err(reason) => panic!("SCENARIO_DRIVER=gpu, but {reason}"),
            },
        }
    }

    /// What to call the source of a figure.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Installed if installed_gpu() == Ok(SIMULATED_DEVICE) => "simulator, as a GPU",
            Self::Installed => "GPU",
            Self::Simulator | Self::Simulator11_8 => "simulator",
            Self::Absent | Self::Folder(_) => "no GPU",
        }
    }

    pub fn is_simulator(&self) -> bool {
        matches!(self, Self::Simulator | Self::Simulator11_8)
    }

    /// Puts this driver in the empty `folder`, and that first on `command`'s library path.
    pub fn install(&self, folder: &Path, command: &mut Command) -> io::Result<()> {
        let library = match self {
            Self::Installed => return Ok(()),
            Self::Absent if !is_installed() => return Ok(()),
            Self::Absent => {
                // The loader gives up at a file that is no library, and looks no further.
                fs::write(folder.join("empty"), "")?;
                folder.join("empty")
            }
            Self::Simulator => built(SIMULATOR)?,
            Self::Simulator11_8 => {
                fs::write(folder.join(SIMULATOR), without(&NEWER_THAN_11_8, &built(SIMULATOR)?)?)?;
                folder.join(SIMULATOR)
            }
            Self::Folder(source) => {
                let found =
                    NAMES.iter().rev().find_map(|name| source.join(name).canonicalize().ok());
                found.ok_or_else(|| io::Error::other(format!("no libcuda in {source:?}")))?
            }
        };
        NAMES.iter().try_for_each(|name| symlink(&library, folder.join(name)))?;
        if self.is_simulator() {
            let stand_in = cupti_stand_in()?;
            CUPTI_NAMES.iter().try_for_each(|name| symlink(&stand_in, folder.join(name)))?;
        }
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let inherited = env::split_paths(&inherited).filter(|path| path != Path::new(""));
        let path = env::join_paths([folder.to_owned()].into_iter().chain(inherited));
        command.env("LD_LIBRARY_PATH", path.map_err(io::Error::other)?);
        Ok(())
    }
}

/// The name of the machine's first GPU, or why there is none.
pub fn installed_gpu() -> Result<&'static str, &'static str> {
    fn ask() -> Result<String, String> {
        if !is_installed() {
            return Err("no CUDA driver is installed (looked for libcuda.so.1)".to_owned());
        }
        if crate::simulator::is_present() {
            return Err("the driver on the library path is the simulator".to_owned());
        }
        // The code alone, since naming it takes a working driver.
        result::init()
            .and_then(|()| result::device::get(0))
            .and_then(result::device::get_name)
            .map_err(|error| format!("the driver finds no GPU (code {})", error.0 as u32))
    }
    static GPU: LazyLock<Result<String, String>> = LazyLock::new(ask);
    GPU.as_deref().map_err(String::as_str)
}

fn is_installed() -> bool {
    // SAFETY: loading the driver starts nothing. It is kept, since it may not survive unloading.
    NAMES.iter().any(|name| unsafe { Library::new(*name) }.map(std::mem::forget).is_ok())
}

/// The library that stands in for CUPTI on the simulator, and for a tool that takes NVTX ranges.
pub fn cupti_stand_in() -> io::Result<PathBuf> {
    built(CUPTI_STAND_IN)
}

/// An annotated library with its own copy of the runtime. Its source is in `tests/plugin`.
pub fn annotated_plugin() -> io::Result<PathBuf> {
    built("libannotated_plugin.so")
}

/// Cargo builds these libraries as dependencies of this package, so they lie in `deps`.
fn built(library: &str) -> io::Result<PathBuf> {
    let executable = env::current_exe()?;
    let mut places = executable.ancestors().take(3).map(|dir| dir.join("deps").join(library));
    let missing = || io::Error::other(format!("no deps/{library} near {executable:?}"));
    places.find(|place| place.exists()).ok_or_else(missing)
}

/// The library's bytes, with these symbols misspelled so that `dlsym` cannot find them.
fn without(symbols: &[&str], library: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = fs::read(library)?;
    for symbol in symbols {
        let name = format!("{symbol}\0");
        for start in memchr::memmem::find_iter(&bytes, &name).collect::<Vec<usize>>() {
            bytes[start] = b'x';
        }
    }
    Ok(bytes)
}
