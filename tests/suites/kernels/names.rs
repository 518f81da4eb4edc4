//! Kernels with the long, deep names of a template library.

use cudarc::{driver::LaunchConfig, nvrtc::Ptx};
use gpu_timed_tests::{Scenario, apply, case};

use crate::support::start;

fn listed(mangled: Vec<String>) -> Vec<String> {
    report_of(mangled).kernels.unwrap().into_iter().map(|kernel| kernel.name).collect()
}

/// The report of a program that launches each of these kernels.
fn report_of(mangled: Vec<String>) -> gpu_timed::Report {
    let program = |names: Vec<String>| {
        let gpu = start();
        let entries: String =
            names.iter().map(|it| format!(".entry {it}() {{ ret; }}\n")).collect();
        let ptx = format!(".version 7.0\n.target sm_50\n.address_size 64\n{entries}");
        let module = gpu.context().load_module(Ptx::from_src(ptx)).unwrap();
        let _span = gpu_timed::span!("launches", stream = gpu.stream);
        for name in names {
            let (function, config) = (module.load_function(&name), LaunchConfig::for_num_elems(1));
            // SAFETY: the kernel takes nothing and does nothing.
            unsafe { gpu.stream.launch_builder(&function.unwrap()).launch(config) }.unwrap();
        }
        // The records are read on this thread, whose stack is small.
        let reader = std::thread::Builder::new().stack_size(1 << 20).spawn(gpu_timed::snapshot);
        reader.unwrap().join().unwrap();
    };
    let scenario = Scenario::with(mangled, program).simulated().env("GPU_TIMED_KERNELS", "1");
    scenario.run().report()
}

/// `void gemm<cute::Tile<cute::Tile<…<float>…> > >()`
fn nested(depth: usize) -> String {
    format!("_Z4gemmI{}f{}Evv", "N4cute4TileI".repeat(depth), "EE".repeat(depth))
}

#[apply(case)]
fn deep_templates_are_demangled_and_endless_ones_overflow_no_stack() {
    for depth in [12, 60] {
        let expected =
            format!("voidgemm<{}float{}>()", "cute::Tile<".repeat(depth), ">".repeat(depth));
        assert_eq!(listed(vec![nested(depth)])[0].replace(' ', ""), expected);
    }
    assert!(listed(vec![nested(5_000)])[0].starts_with("_Z4gemm"));
}

#[apply(case)]
fn names_that_differ_only_after_they_are_cut_stay_distinct() {
    let long = |last: &str| format!("_Z4gemmI3000{}{last}Evv", "x".repeat(3_000));
    let names = listed(["f", "d", "i"].map(long).to_vec());
    assert_eq!(names.len(), 3, "{names:?}");
    assert!(names.iter().all(|name| name.starts_with("void gemm<xxx") && name.len() < 2_100));
}

#[apply(case)]
fn only_mangled_names_are_demangled() {
    let mut names =
        listed(["_Z4gemmIfLi128EEvPKT_", "f", "_Znonsense"].map(str::to_owned).to_vec());
    names.sort();
    assert_eq!(names, ["_Znonsense", "f", "void gemm<float, 128>(float const*)"]);
}

#[apply(case)]
fn the_collectives_of_known_libraries_are_communication() {
    for (name, communicates) in [
        ("_Z40ncclDevKernel_AllReduce_Sum_bf16_RING_LLPv", true),
        ("_ZN4vllm26cross_device_reduce_1stageIfLi2EEEvPv", true),
        ("_ZN7deep_ep9intranode8dispatchILi8EEEvPv", true),
        ("nvshmemi_barrier_kernel", true),
        ("_ZN4vllm15rms_norm_kernelIfEEvPv", false),
    ] {
        let gpu = report_of(vec![name.to_owned()]).gpus.remove(0);
        assert_eq!([gpu.communication_ns > 0, gpu.compute_ns == 0], [communicates; 2], "{name}");
    }
}
