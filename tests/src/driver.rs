//! Which `libcuda` a child process finds.

use std::{
    env, fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use libloading::Library;

const NAMES: [&str; 2] = ["libcuda.so", "libcuda.so.1"];
const SIMULATOR: &str = "libcuda_simulator.so";
const NEWER_THAN_11_8: [&str; 4] =
    ["cuCtxGetId", "cuStreamGetId", "cuCtxCreate_v4", "cuEventElapsedTime_v2"];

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
    /// The machine's own if it has a GPU, unless `SCENARIO_DRIVER=simulator`.
    pub fn best() -> Self {
        static HAS_GPU: LazyLock<bool> = LazyLock::new(|| {
            env::var("SCENARIO_DRIVER").as_deref() != Ok("simulator")
                && is_installed()
                && !crate::simulator::is_present()
                && cudarc::driver::CudaContext::device_count().is_ok_and(|count| count > 0)
        });
        if *HAS_GPU { Self::Installed } else { Self::Simulator }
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
            Self::Simulator => simulator()?,
            Self::Simulator11_8 => {
                fs::write(folder.join(SIMULATOR), without(&NEWER_THAN_11_8, &simulator()?)?)?;
                folder.join(SIMULATOR)
            }
            Self::Folder(source) => {
                let found =
                    NAMES.iter().rev().find_map(|name| source.join(name).canonicalize().ok());
                found.ok_or_else(|| io::Error::other(format!("no libcuda in {source:?}")))?
            }
        };
        NAMES.iter().try_for_each(|name| symlink(&library, folder.join(name)))?;
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let inherited = env::split_paths(&inherited).filter(|path| path != Path::new(""));
        let path = env::join_paths([folder.to_owned()].into_iter().chain(inherited));
        command.env("LD_LIBRARY_PATH", path.map_err(io::Error::other)?);
        Ok(())
    }
}

fn is_installed() -> bool {
    // SAFETY: loading the driver starts nothing. It is kept, since it may not survive unloading.
    NAMES.iter().any(|name| unsafe { Library::new(*name) }.map(std::mem::forget).is_ok())
}

/// Cargo builds the simulator as a dependency of this package, so it lies in `deps`.
fn simulator() -> io::Result<PathBuf> {
    let executable = env::current_exe()?;
    let mut places = executable.ancestors().take(3).map(|dir| dir.join("deps").join(SIMULATOR));
    let missing = || io::Error::other(format!("no deps/{SIMULATOR} near {executable:?}"));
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
