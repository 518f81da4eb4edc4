//! Finds CUPTI's library.

use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
};

use libloading::Library;

/// By major version, newest first.
const NAMES: [(u32, &str); 3] =
    [(13, "libcupti.so.13"), (12, "libcupti.so.12"), (11, "libcupti.so.11.8")];
const ROOT_VARIABLES: [&str; 5] =
    ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX", "VIRTUAL_ENV"];
const USUAL_ROOTS: [&str; 2] = ["/usr/local/cuda", "/opt/cuda"];
const TOOLKIT_FOLDERS: [&str; 3] = ["lib64", "lib", "extras/CUPTI/lib64"];
/// Where `pip` puts NVIDIA's packages, under `lib/python3.N`.
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];
const PIP_FOLDERS: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];

/// Opens `file`, or else the first CUPTI of the newest major version that this driver can serve.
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
    let found = candidates(driver_major).into_iter().find_map(|it| Some((load(&it).ok()?, it)));
    found.ok_or(format!(
        "no CUPTI library for CUDA {driver_major} or older was found. It comes with the CUDA toolkit; \
         GPU_TIMED_CUPTI can name its file"
    ))
}

fn candidates(driver_major: u32) -> Vec<PathBuf> {
    let folders = folders();
    if cfg!(windows) {
        // These are named by year, such as `cupti64_2025.3.1.dll`.
        return folders.iter().flat_map(|folder| entries(folder, "cupti64_")).collect();
    }
    let names = NAMES.iter().filter(|(major, _)| *major <= driver_major);
    // The empty folder leaves the search to the loader.
    let folders = || std::iter::once(Path::new("")).chain(folders.iter().map(PathBuf::as_path));
    names.flat_map(|(_, name)| folders().map(move |folder| folder.join(name))).collect()
}

fn folders() -> Vec<PathBuf> {
    let named = ROOT_VARIABLES.iter().filter_map(env::var_os).filter(|root| !root.is_empty());
    let mut folders: Vec<PathBuf> = Vec::new();
    for root in named.map(PathBuf::from).chain(USUAL_ROOTS.map(PathBuf::from)).chain(python_roots())
    {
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
