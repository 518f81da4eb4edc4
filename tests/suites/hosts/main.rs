//! Spans in programs that behave as C hosts do: they read `errno`, load and unload libraries, exit
//! from signal handlers and rearrange their descriptors.

#[cfg(target_os = "linux")]
mod consoles;
#[cfg(target_os = "linux")]
mod copies;
#[cfg(target_os = "linux")]
mod errno;
#[cfg(target_os = "linux")]
mod forced_exit;
#[cfg(target_os = "linux")]
mod plugin;
#[cfg(target_os = "linux")]
mod python;
#[cfg(target_os = "linux")]
mod support;
#[cfg(target_os = "linux")]
mod unloading;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    gpu_timed_tests::main()
}

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("These tests run on Linux only.");
}
