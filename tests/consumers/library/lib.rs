//! A library that leaves `enabled` to the application.

#![deny(warnings)]
#![forbid(unsafe_code)]

use gpu_timed::gpu_timed;

#[gpu_timed(label = announced("label"))]
pub fn double(x: u32) -> u32 {
    let _span = gpu_timed::span!("library block", label = announced("block label"));
    2 * x
}

fn announced(text: &str) -> &str {
    println!("evaluated {text}");
    text
}

/// In a module of its own, and so in an object file that nothing else pulls in.
pub mod unused {
    #[gpu_timed::gpu_timed]
    pub fn never_called() {}
}
