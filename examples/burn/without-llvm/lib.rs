//! Takes the place of `cubecl-llvm`, whose build downloads LLVM. With its feature `cpp`,
//! `cubecl-cuda` compiles kernels through NVRTC and only names these items.

use cubecl_core::{ir::nvidia::SmArch, prelude::KernelDefinition};
use cubecl_runtime::{compiler::CompilationError, kernel::BufferIOAttr};

pub mod nvptx {
    pub mod ptx_version {
        pub type PtxVersion = crate::Version;
    }
}

pub mod shared {
    pub mod lowered_features {
        pub use crate::LlvmTarget as GpuTarget;

        pub fn restrict_features<Properties>(_: &mut Properties, _: GpuTarget) {}
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Version;

impl Version {
    pub fn for_driver(_: i32) -> Option<Self> {
        None
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub enum LlvmTarget {
    Nvptx,
}

#[derive(Default)]
pub struct PlironOptions {
    pub arch: Option<()>,
    pub sm_arch: Option<SmArch>,
    pub ptx_version: Option<Version>,
    pub grid_constants: bool,
}

#[derive(Debug)]
pub struct NvptxModule {
    pub ptx: Vec<std::ffi::c_char>,
    pub ir: String,
    pub shared_memory_size: usize,
    pub io: Vec<BufferIOAttr>,
}

#[non_exhaustive]
pub enum PlironArtifact {
    NvptxCode(NvptxModule),
}

#[derive(Clone, Debug)]
pub struct PlironCompiler {
    pub target: LlvmTarget,
}

impl PlironCompiler {
    pub fn lang_tag(&self) -> &'static str {
        "llvm"
    }

    pub fn compile(
        &mut self,
        _: KernelDefinition,
        _: &PlironOptions,
    ) -> Result<PlironArtifact, CompilationError> {
        panic!("this build has no LLVM: turn on cubecl's feature `cuda-cpp`")
    }
}
