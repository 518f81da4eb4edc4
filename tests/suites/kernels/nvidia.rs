//! Checks against NVIDIA's own headers, libraries and `nsys`. None of them needs a GPU.

use std::{
    collections::BTreeMap,
    env,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_timed::span;
use gpu_timed_tests::{Driver, Gpu, Outcome, Rows, Scenario, apply, case};

use crate::support::traced;

#[path = "../../../runtime/src/driver/cupti/layout.rs"]
mod layout;
#[path = "../../cupti/src/ids.rs"]
mod stand_in_ids;

fn variable(name: &str) -> PathBuf {
    env::var_os(name).unwrap_or_else(|| panic!("set {name}, as .ci/run does")).into()
}

/// A release of CUPTI, with CUDA's headers beside its own.
struct Release(PathBuf);

impl Release {
    fn all() -> Vec<Self> {
        let releases = Vec::from_iter(env::split_paths(&variable("NVIDIA_CUPTI_DIRS")).map(Self));
        assert!(releases.len() >= 2, "one for CUDA 12, and one for 13");
        releases
    }

    fn library(&self) -> PathBuf {
        let mut files =
            ["lib/libcupti.so.13", "lib/libcupti.so.12"].iter().map(|it| self.0.join(it));
        files.find(|file| file.exists()).expect("a libcupti")
    }

    fn header(&self, name: &str) -> String {
        fs::read_to_string(self.0.join("include").join(name)).expect(name)
    }

    fn version(&self) -> String {
        let header = self.header("cupti_version.h");
        let version =
            header.lines().find_map(|line| line.strip_prefix("#define CUPTI_API_VERSION"));
        version.expect("the version").trim().to_owned()
    }

    /// The struct that this release uses for a kind of record, such as `CUpti_ActivityKernel9`.
    fn newest(&self, stem: &str) -> String {
        let header = self.header("cupti_activity.h");
        let lead = format!("}} CUpti_Activity{stem}");
        let numbers = header
            .lines()
            .filter_map(|line| line.strip_prefix(&lead)?.strip_suffix(';')?.parse::<u32>().ok());
        format!("CUpti_Activity{stem}{}", numbers.max().expect(stem))
    }

    /// The structs of the parameters of each simulated call, and of the memory calls' other variants.
    /// Their header as a whole needs NVIDIA's own types.
    fn parameters(&self) -> String {
        let header = self.header("generated_cuda_meta.h");
        let structs = header
            .split("typedef struct ")
            .filter_map(|text| text.split_inclusive("_params;").next());
        let simulated = simulated_calls();
        let wanted = structs.filter(|it| {
            let is_for_memory = it.starts_with("cuMemAlloc") || it.starts_with("cuMemFree");
            it.split_once("_params_st").is_some_and(|(name, _)| simulated.contains_key(name))
                || is_for_memory && !it.contains("_v1")
        });
        wanted.map(|text| format!("typedef struct {text}\n")).collect()
    }

    /// Compiles `source` against the headers and the library, and gives the program.
    fn compile(&self, source: &str, folder: &Path) -> Command {
        let mut text =
            "#include <cstddef>\n#include <cupti_activity.h>\n#include <cupti_driver_cbid.h>\n"
                .to_owned();
        for stem in ["Kernel", "Memcpy", "MemcpyPtoP", "Memset"] {
            writeln!(text, "using {stem} = {};", self.newest(stem)).unwrap();
        }
        fs::write(folder.join("check.cpp"), text + &self.parameters() + source).unwrap();
        let mut compiler = Command::new("g++");
        compiler.current_dir(folder).args(["-w", "check.cpp", "-o", "check", "-I"]);
        output_of(compiler.arg(self.0.join("include")).arg(self.library()));
        let mut program = Command::new(folder.join("check"));
        // CUPTI 13 needs the driver's library, though no device.
        let folders = [self.0.join("lib"), variable("NVIDIA_DRIVER_DIR")];
        program.env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap());
        program
    }
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The size of each parameter of each call, as the simulator's source declares them. Callbacks get
/// them as a C struct.
fn simulated_calls() -> BTreeMap<String, Vec<usize>> {
    let size = |declaration: &str| match declaration.split_once(": ")?.1.trim() {
        "u8" => Some(1),
        "i32" | "u32" => Some(4),
        _ => Some(8),
    };
    let mut calls = BTreeMap::new();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/simulator/src")).unwrap() {
        let source = fs::read_to_string(file.unwrap().path()).unwrap();
        let entry_points = source.split_once("\nentry_points! {").unwrap_or_default().1;
        for function in entry_points.split("\n    fn cu").skip(1) {
            let (name, rest) = function.split_once('(').unwrap();
            let sizes = rest.split_once(')').unwrap().0.split(',').filter_map(size);
            calls.insert(format!("cu{name}"), sizes.collect());
        }
    }
    calls
}

#[apply(case)]
#[ignore = "needs NVIDIA's CUPTI and g++"]
fn the_stand_in_lays_out_each_calls_parameters_as_nvidias_headers_do() {
    let calls = simulated_calls();
    assert_eq!(calls.len(), stand_in_ids::DRIVER_CALLS.len());
    for release in Release::all() {
        let structs = release.parameters();
        let (mut source, mut checked) = ("int main() {}\n".to_owned(), 0);
        for (call, sizes) in &calls {
            // A call without parameters has no struct, and nor has one that is newer than the release.
            if !structs.contains(&format!("struct {call}_params_st")) {
                continue;
            }
            // The binding compiles only if the number of fields is right.
            let fields = Vec::from_iter((0..sizes.len()).map(|at| format!("field{at}")));
            writeln!(source, "void check({call}_params it) {{ auto [{}] = it;", fields.join(", "))
                .unwrap();
            for (field, size) in fields.iter().zip(sizes) {
                writeln!(source, "static_assert(sizeof {field} == {size});").unwrap();
            }
            source += "}\n";
            checked += 1;
        }
        release.compile(&source, tempfile::tempdir().unwrap().path());
        assert!(checked + 3 >= calls.len(), "{checked} of {}", calls.len());
    }
}

/// Each of the runtime's numbers, with what the headers call it.
fn numbers() -> Vec<(String, usize)> {
    use layout::*;
    let mut numbers: Vec<(String, usize)> = Vec::new();
    let mut constant =
        |name: &str, value: u32| numbers.push((format!("CUPTI_{name}"), value as usize));
    constant("CB_DOMAIN_DRIVER_API", DOMAIN_DRIVER);
    constant("CB_DOMAIN_RESOURCE", DOMAIN_RESOURCE);
    constant("CBID_RESOURCE_CONTEXT_DESTROY_STARTING", CONTEXT_DESTROYED);
    constant("CBID_RESOURCE_GRAPHNODE_CREATED", NODE_CREATED);
    constant("CBID_RESOURCE_GRAPHNODE_CLONED", NODE_CLONED);
    constant("CB_DOMAIN_STATE", DOMAIN_STATE);
    constant("CBID_STATE_FATAL_ERROR", FATAL_ERROR);
    constant("DRIVER_TRACE_CBID_cuLaunchKernel", LAUNCH_KERNEL);
    constant("ERROR_NOT_INITIALIZED", NOT_INITIALIZED as u32);
    constant("ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER", PER_THREAD_BUFFERS);
    constant("API_ENTER", SITE_ENTRY);
    constant("ACTIVITY_FLAG_FLUSH_FORCED", FLUSH_FORCED);
    constant("ACTIVITY_MEMORY_KIND_PAGEABLE", PAGEABLE.into());
    let directions = [TO_DEVICE[0], TO_DEVICE[1], TO_HOST[0], TO_HOST[1], HOST_TO_HOST];
    for (name, code) in ["HTOD", "HTOA", "DTOH", "ATOH", "HTOH"].iter().zip(directions) {
        constant(&format!("ACTIVITY_MEMCPY_KIND_{name}"), code.into());
    }
    let records = [
        ("Kernel", "CONCURRENT_KERNEL", KERNEL),
        ("Memcpy", "MEMCPY", COPY),
        ("MemcpyPtoP", "MEMCPY2", PEER_COPY),
        ("Memset", "MEMSET", FILL),
    ];
    records.iter().for_each(|(_, kind, it)| constant(&format!("ACTIVITY_KIND_{kind}"), it.kind));

    numbers.push(("CU_MEM_LOCATION_TYPE_DEVICE".to_owned(), LOCATION_DEVICE as usize));

    let mut field = |of: &str, name: &str, bytes: usize, offset: usize| {
        numbers.push((format!("offsetof({of}, {name})"), offset));
        numbers.push((format!("sizeof({of}::{name})"), bytes));
    };
    for (record, _, it) in records {
        field(record, "kind", 4, RECORD_KIND);
        field(record, "start", 8, RECORD_START);
        field(record, "end", 8, RECORD_END);
        field(record, "deviceId", 4, it.device);
        field(record, "contextId", 4, it.context);
        field(record, "streamId", 4, it.stream);
        field(record, "correlationId", 4, it.correlation);
        field(record, "graphNodeId", 8, it.node);
        match record {
            "Kernel" => field(record, "name", 8, KERNEL_NAME),
            _ => field(record, "bytes", 8, TRANSFER_BYTES),
        }
    }
    field("Memcpy", "copyKind", 1, COPY_DIRECTION);
    field("Memcpy", "srcKind", 1, COPY_KINDS);
    field("Memcpy", "dstKind", 1, COPY_KINDS + 1);
    for (index, axis) in ["X", "Y", "Z"].iter().enumerate() {
        field("Kernel", &format!("grid{axis}"), 4, KERNEL_GRID + 4 * index);
        field("Kernel", &format!("block{axis}"), 4, KERNEL_BLOCK + 4 * index);
    }
    field("Memcpy", "copyCount", 8, COPY_COUNT);
    field("CUpti_StateData", "notification.result", 4, STATE_RESULT);
    field("CUpti_StateData", "notification.message", 8, STATE_MESSAGE);
    field("CUpti_CallbackData", "callbackSite", 4, CALL_SITE);
    field("CUpti_CallbackData", "functionParams", 8, CALL_PARAMETERS);
    field("CUpti_CallbackData", "functionReturnValue", 8, CALL_RESULT);
    field("CUpti_CallbackData", "context", 8, CALL_CONTEXT);
    field("CUpti_CallbackData", "correlationId", 4, CALL_CORRELATION);
    field("CUpti_ResourceData", "context", 8, RESOURCE_CONTEXT);
    field("CUpti_ResourceData", "resourceDescriptor", 8, RESOURCE_DESCRIPTOR);
    field("CUpti_GraphData", "node", 8, GRAPH_NODE);
    field("CUpti_GraphData", "originalNode", 8, GRAPH_ORIGINAL_NODE);
    for call in ["_v2", "Async", "Async_ptsz", "FromPoolAsync", "FromPoolAsync_ptsz"] {
        field(&format!("cuMemAlloc{call}_params"), "dptr", 8, ALLOC_ADDRESS);
        field(&format!("cuMemAlloc{call}_params"), "bytesize", 8, ALLOC_BYTES);
    }
    for variant in ["", "_ptsz"] {
        field(&format!("cuMemAllocAsync{variant}_params"), "hStream", 8, POOLED_STREAM);
        field(&format!("cuMemAllocFromPoolAsync{variant}_params"), "pool", 8, FROM_POOL_POOL);
        field(&format!("cuMemAllocFromPoolAsync{variant}_params"), "hStream", 8, FROM_POOL_STREAM);
    }
    for (call, first) in [("Create", "handle"), ("Map", "ptr"), ("Unmap", "ptr")] {
        field(&format!("cuMem{call}_params"), first, 8, ALLOC_ADDRESS);
        field(&format!("cuMem{call}_params"), "size", 8, ALLOC_BYTES);
    }
    field("cuMemCreate_params", "prop", 8, CREATE_PROPERTIES);
    field("CUmemAllocationProp", "location.type", 4, PROPERTIES_LOCATION);
    field("CUmemAllocationProp", "location.id", 4, PROPERTIES_LOCATION + 4);
    field("cuMemMap_params", "handle", 8, MAP_HANDLE);
    field("cuMemUnmap_params", "ptr", 8, FREE_ADDRESS);
    field("cuMemRelease_params", "handle", 8, FREE_ADDRESS);
    field("cuMemAllocPitch_v2_params", "dptr", 8, ALLOC_ADDRESS);
    field("cuMemAllocPitch_v2_params", "pPitch", 8, PITCH_PITCH);
    field("cuMemAllocPitch_v2_params", "WidthInBytes", 8, PITCH_WIDTH);
    field("cuMemAllocPitch_v2_params", "Height", 8, PITCH_HEIGHT);
    for call in ["_v2", "Async", "Async_ptsz"] {
        field(&format!("cuMemFree{call}_params"), "dptr", 8, FREE_ADDRESS);
    }
    numbers
}

#[apply(case)]
#[ignore = "needs NVIDIA's CUPTI and g++"]
fn our_offsets_and_ids_are_those_of_nvidias_headers_and_libraries() {
    let mut source = String::new();
    for (expression, value) in numbers() {
        writeln!(source, "static_assert({expression} == {value});").unwrap();
    }
    source += "#include <cstdio>\nint main() { const char *name;\n\
               for (int id = 0; id < 4096; id++)\n\
               if (!cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name)) printf(\"%d %s\\n\", id, name); }";
    for release in Release::all() {
        let folder = tempfile::tempdir().unwrap();
        assert!(release.version().parse::<u32>().unwrap() >= layout::VERSION_WITH_COPY_COUNT);
        let listing = output_of(&mut release.compile(&source, folder.path()));
        let calls = listing.lines().filter_map(|line| line.split_once(' '));
        let names: BTreeMap<u32, &str> =
            calls.map(|(id, name)| (id.parse().unwrap(), name)).collect();
        for (id, name) in stand_in_ids::DRIVER_CALLS {
            let is_newer = names.keys().all(|known| known < id);
            assert!(is_newer || names[id] == name.to_str().unwrap(), "{name:?}");
        }
        assert!(names.keys().all(|&id| id < layout::MOST_DRIVER_CALLS));
        println!(
            "    CUPTI {}: {} numbers and {} ids agree",
            release.version(),
            numbers().len(),
            stand_in_ids::DRIVER_CALLS.len()
        );
    }
}

#[apply(case)]
#[ignore = "needs NVIDIA's CUPTI and g++"]
fn nvidias_library_reads_the_stand_ins_records() {
    let program = || {
        let _span = span!("all");
        let [gpu, second] = [0, 1].map(Gpu::on_device);
        second.spin_shaped_us(7, [2, 3, 4], [5, 6, 7]);
        let buffer = gpu.stream.clone_htod(&[0_u8; 25_000]).unwrap();
        let mut copy = gpu.stream.alloc_zeros::<u8>(45_000).unwrap();
        gpu.stream.memcpy_dtod(&buffer, &mut copy).unwrap();
        gpu.stream.clone_dtoh(&copy).unwrap();
        gpu.read_back_pinned(50_000);
        second.stream.clone_dtod(&buffer).unwrap();
    };
    for release in Release::all() {
        let scenario = traced(program).set(gpu_timed_tests::Setting::Devices(2));
        let outcome = scenario
            .env("CUPTI_STAND_IN", format!("version={},dump=records", release.version()))
            .run();
        let mut reader = release.compile(include_str!("read_records.cpp"), &outcome.dir);
        let listing = output_of(reader.arg(outcome.dir.join("records")));
        let mut lines = Vec::from_iter(listing.lines());
        lines.sort_unstable();
        let expected = [
            "copy 1 of 25000 bytes from kind 1 to 3 on device 0 for 2500 ns",
            "copy 2 of 45000 bytes from kind 3 to 1 on device 0 for 3300 ns",
            "copy 2 of 50000 bytes from kind 3 to 2 on device 0 for 3500 ns",
            "copy 8 of 25000 bytes from kind 3 to 3 on device 0 for 1555 ns",
            "fill of 45000 bytes on device 0 for 1550 ns",
            "kernel of 2x3x4 blocks of 5x6x7 on device 1 for 7000 ns",
            "peer copy of 25000 bytes on device 1 for 2500 ns",
        ];
        assert_eq!(lines, expected);
        assert_eq!(outcome.row("all").launched.unwrap().d2d_bytes, 50_000);
    }
}

#[apply(case)]
#[ignore = "needs NVIDIA's CUPTI and its driver's library"]
fn nvidias_library_without_a_gpu_gives_a_note_and_no_crash() {
    for release in Release::all() {
        for (driver, text) in [
            (Driver::Absent, "no driver found"),
            (Driver::Folder(variable("NVIDIA_DRIVER_DIR")), "CUDA did not start"),
        ] {
            let scenario = traced(|| drop(span!("host"))).driver(driver);
            let report = scenario.env("GPU_TIMED_CUPTI", release.library()).run().report();
            assert_eq!(report.row("host").calls, 1);
            assert!(report.notes_of("kernels_unavailable")[0].contains(text), "{:?}", report.notes);
        }
    }
}

#[apply(case)]
#[ignore = "needs NVIDIA's nsys"]
fn nsys_lists_every_span_with_its_count() {
    let program = Scenario::program_command(crate::nvtx::program);
    let mut profile = Command::new(variable("NVIDIA_NSYS"));
    profile.args(["profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-o", "profile"]);
    profile.arg(program.get_program());
    profile.envs(program.get_envs().map(|(name, value)| (name, value.unwrap())));
    let outcome = Scenario::command(profile).driver(Driver::Absent).run();

    let mut stats = Command::new(variable("NVIDIA_NSYS"));
    stats.args(["stats", "-q", "-r", "nvtx_sum", "-f", "csv", "profile.nsys-rep"]);
    let table = output_of(stats.current_dir(&outcome.dir));
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    for row in csv::Reader::from_reader(table.trim().as_bytes()).deserialize() {
        let row: BTreeMap<String, String> = row.unwrap();
        let name = row["Range"].strip_prefix("gpu-timed:").expect("the domain");
        *counts.entry(name.to_owned()).or_default() += row["Instances"].parse::<u64>().unwrap();
    }
    assert_eq!(counts, crate::nvtx::expected_counts());
}

/// Runs a span under a tool that passes our tables on to the real one, and prints its answer.
fn nvtx_tool_accepts_us(mut launcher: Command, real_tool: &Path, folders: &[PathBuf]) -> Outcome {
    const RELAY: &str = "#include <cstdio>\n#include <cstdlib>\n#include <dlfcn.h>\n\
        extern \"C\" int InitializeInjectionNvtx2(void *tables) {\n\
        void *real = dlsym(dlopen(getenv(\"REAL_TOOL\"), RTLD_NOW), \"InitializeInjectionNvtx2\");\n\
        int answer = ((int (*)(void *))real)(tables);\n\
        printf(\"accepted: %d\\n\", answer != 0); fflush(stdout); return answer; }";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("relay.cpp"), RELAY).unwrap();
    let arguments = ["-shared", "-fPIC", "relay.cpp", "-o", "relay.so", "-ldl"];
    output_of(Command::new("g++").current_dir(&folder).args(arguments));

    let program = Scenario::program_command(crate::nvtx::program);
    // `ncu` sets the variable itself, so `env` sets it again.
    launcher.arg(format!("NVTX_INJECTION64_PATH={}", folder.path().join("relay.so").display()));
    launcher.arg(program.get_program()).env("REAL_TOOL", real_tool);
    launcher.envs(program.get_envs().map(|(name, value)| (name, value.unwrap())));
    let folders = [folders, &[variable("NVIDIA_DRIVER_DIR")]].concat();
    launcher.env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap());
    let outcome = Scenario::command(launcher).driver(Driver::Absent).run();
    assert!(outcome.stdout.contains("accepted: 1"), "{}", real_tool.display());
    assert_eq!(outcome.row("step").calls, 6);
    outcome
}

#[apply(case)]
#[ignore = "needs NVIDIA's CUPTI and g++"]
fn cupti_accepts_our_nvtx_client() {
    for release in Release::all() {
        nvtx_tool_accepts_us(Command::new("env"), &release.library(), &[release.0.join("lib")]);
    }
}

#[apply(case)]
#[ignore = "needs NVIDIA's ncu and g++"]
fn ncu_accepts_our_nvtx_client_and_the_kernels_mode_stands_back() {
    let mut ncu = Command::new(variable("NVIDIA_NCU"));
    ncu.args(["--nvtx", "env", "GPU_TIMED_KERNELS=1"]);
    let report = nvtx_tool_accepts_us(ncu, Path::new("libcuda-injection.so"), &[]).report();
    assert!(report.notes_of("kernels_unavailable")[0].contains("another profiler"));
}
