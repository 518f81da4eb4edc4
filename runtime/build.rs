//! Names the one feature combination that records, and notes the compiler's version for reports.

use std::{env, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(recording)");
    let has = |feature: &str| env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    if has("ENABLED") && !has("OFF") {
        println!("cargo::rustc-cfg=recording");
    }
    if let Some(version) = rustc_version() {
        println!("cargo::rustc-env=GPU_TIMED_RUSTC_VERSION={version}");
    }
}

fn rustc_version() -> Option<String> {
    let output = Command::new(env::var_os("RUSTC")?).arg("--version").output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.split_whitespace().nth(1)?.to_owned())
}
