//! Finds CUPTI's library.

use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
};

use libloading::Library;

use crate::driver::device;

/// By major version, newest first: its name, and on Windows the start of its first release's name.
const NAMES: [(u32, &str, &str); 3] = [
    (13, "libcupti.so.13", "cupti64_2025.3"),
    (12, "libcupti.so.12", "cupti64_2022.4"),
    (11, "libcupti.so.11.8", "cupti64_2022.3"),
];
/// The oldest compute capability that CUPTI 13 serves.
const TURING: (u32, u32) = (7, 5);
const ROOT_VARIABLES: [&str; 5] =
    ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX", "VIRTUAL_ENV"];
const USUAL_ROOTS: [&str; 2] = ["/usr/local/cuda", "/opt/cuda"];
const TOOLKIT_FOLDERS: [&str; 4] = ["lib64", "lib", "extras/CUPTI/lib64", "extras/CUPTI/lib/x64"];
/// Where `pip` puts NVIDIA's packages, under `lib/python3.N`.
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];
const PIP_FOLDERS: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];

/// Opens `file`, or else the first CUPTI of the newest major version that suits the driver and the GPUs.
/// Minor versions are not compared, since CUDA lets them differ. It is never unloaded.
pub(super) fn open(
    file: Option<&Path>,
    driver_major: u32,
) -> Result<(&'static Library, PathBuf), String> {
    // SAFETY: CUPTI's initialisers have no preconditions, and the user vouches for a named file.
    let load = |path: &Path| unsafe { Library::new(path) }.map(|it| &*Box::leak(Box::new(it)));
    if let Some(file) = file {
        // The loader would take a bare name for a library on its path.
        let path = if file.is_file() { Path::new(".").join(file) } else { file.to_owned() };
        return load(&path).map(|library| (library, file.to_owned())).map_err(|error| {
            format!("GPU_TIMED_CUPTI cannot be loaded: {}", error.source().unwrap_or(&error))
        });
    }
    let is_old = |index: u32| device::compute_capability(index).is_ok_and(|it| it < TURING);
    let (newest, cause) = match (0..device::count().unwrap_or(0)).any(is_old) {
        true => (driver_major.min(12), ", which a GPU from before Turing needs,"),
        false => (driver_major, ""),
    };
    let found = candidates(newest).into_iter().find_map(|it| Some((load(&it).ok()?, it)));
    found.ok_or(format!(
        "no CUPTI library for CUDA {newest} or older{cause} was found. It comes with the CUDA toolkit; \
         GPU_TIMED_CUPTI can name its file"
    ))
}

fn candidates(newest: u32) -> Vec<PathBuf> {
    let (folders, names) = (folders(), NAMES.iter().filter(|(major, ..)| *major <= newest));
    if cfg!(windows) {
        let files = Vec::from_iter(folders.iter().flat_map(|folder| entries(folder, "cupti64_")));
        let of = |major: u32| files.iter().filter(move |it| major_on_windows(it) == Some(major));
        return names.flat_map(|(major, ..)| of(*major)).cloned().collect();
    }
    // The empty folder leaves the search to the loader.
    let folders = || std::iter::once(Path::new("")).chain(folders.iter().map(PathBuf::as_path));
    names.flat_map(|(_, name, _)| folders().map(move |folder| folder.join(name))).collect()
}

fn major_on_windows(file: &Path) -> Option<u32> {
    let name = file.file_name()?.to_str()?;
    NAMES.iter().find(|(.., first)| name >= *first).map(|(major, ..)| *major)
}

fn folders() -> Vec<PathBuf> {
    let named = ROOT_VARIABLES.iter().filter_map(env::var_os).filter(|root| !root.is_empty());
    // Older toolkits stay beside the newest, and on Windows each has a variable.
    let versioned = env::vars_os().filter(|it| it.0.to_string_lossy().starts_with("CUDA_PATH_V"));
    let others = versioned.map(|it| it.1.into()).chain(entries(Path::new("/usr/local"), "cuda-"));
    let usual = USUAL_ROOTS.map(PathBuf::from);
    let mut folders: Vec<PathBuf> = Vec::new();
    for root in named.map(PathBuf::from).chain(usual).chain(python_roots()).chain(others) {
        folders.extend(TOOLKIT_FOLDERS.map(|folder| root.join(folder)));
        for python in entries(&root.join("lib"), "python3") {
            for packages in PACKAGE_FOLDERS {
                folders.extend(PIP_FOLDERS.map(|folder| python.join(packages).join(folder)));
            }
        }
    }
    folders
}

/// Where the `python` on the path has its packages. It is not run to ask.
fn python_roots() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    let mut pythons = folders.flat_map(|folder| ["python3", "python"].map(|it| folder.join(it)));
    let Some(python) = pythons.find(|python| python.is_file()) else { return Vec::new() };
    // In a virtual environment it is a link, and packages can be beside it or beside its target.
    let ends = [Some(python.clone()), python.canonicalize().ok()].into_iter().flatten();
    let of_user = env::var_os("HOME").map(|home| Path::new(&home).join(".local"));
    let own = ends.filter_map(|python| Some(python.parent()?.parent()?.to_owned()));
    own.chain(of_user).chain([PathBuf::from("/usr/local")]).collect()
}

/// The entries of `folder` whose names start with `prefix`, last in the alphabet first.
fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let matching = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_windows_librarys_year_gives_its_major_version() {
        let major = |year: &str| major_on_windows(Path::new(&format!("x/cupti64_{year}.dll")));
        let years = ["2022.2.1", "2022.3.0", "2022.4.1", "2025.2.1", "2025.3.0", "2026.1.0"];
        assert_eq!(years.map(major), [None, Some(11), Some(12), Some(12), Some(13), Some(13)]);
    }
}
