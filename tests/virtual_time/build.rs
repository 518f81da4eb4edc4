//! Configures the runtime's source as its own manifest and build script would.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(recording)");
    println!("cargo::rustc-check-cfg=cfg(feature, values(any()))");
    println!("cargo::rustc-cfg=recording");
    println!("cargo::rustc-cfg=feature=\"_output\"");
}
