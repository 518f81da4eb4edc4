//! Modules and launches. No kernel executes: each takes the time that its name and size imply.

use std::ffi::{CStr, CString, c_char};

use crate::{
    call::entry_points,
    ffi::{In, Out},
    state::State,
    status::{
        FILE_NOT_FOUND, ILLEGAL_ADDRESS, INVALID_HANDLE, INVALID_PTX, INVALID_VALUE, NOT_FOUND,
        Status, UNSUPPORTED_PTX_VERSION, require,
    },
    stream::Work,
    table::Handle,
    thread::Thread,
    tool_interface::Operation,
};

const LAUNCH_NS: u64 = 2_000;
/// About what a kernel gets that moves 20 bytes a thread at 1 TB/s.
const THREADS_PER_NS: u64 = 50;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

/// `CUlaunchConfig`
#[derive(Clone, Copy)]
#[repr(C)]
struct LaunchConfig {
    /// Of the grid, and of a block.
    sides: [[u32; 3]; 2],
    shared_bytes: u32,
    stream: Handle,
    attributes: In<LaunchAttribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`
#[derive(Clone, Copy)]
#[repr(C)]
struct LaunchAttribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

pub struct Module {
    pub context: Handle,
    /// The names of its kernels. A binary image is not read, and has any name that is asked for.
    entries: Option<Vec<String>>,
}

#[derive(Clone, Copy)]
enum Behaviour {
    /// `spin(ns: u64)`, or any name that ends so
    Spin,
    /// `fault()`
    Fault,
    Modelled,
}

#[derive(Clone, Copy)]
pub struct Function {
    pub context: Handle,
    module: Handle,
    behaviour: Behaviour,
    /// Never freed, since a tool's records point to it.
    name: &'static CStr,
}

/// The words that follow each use of a PTX directive.
fn operands<'a>(ptx: &'a str, directive: &'a str) -> impl Iterator<Item = &'a str> {
    let words = || ptx.split(|c: char| c.is_whitespace() || c == '(').filter(|w| !w.is_empty());
    words().zip(words().skip(1)).filter(move |(word, _)| *word == directive).map(|(_, next)| next)
}

fn volume(sides: [u32; 3]) -> u64 {
    sides.map(u64::from).into_iter().fold(1, u64::saturating_mul)
}

impl State {
    fn launch(
        &mut self,
        thread: &Thread,
        function: Handle,
        sides: [[u32; 3]; 2],
        stream: Handle,
        arguments: In<In<u64>>,
        is_dependent: bool,
    ) -> Status {
        let function = *self.functions.get(function);
        let stream = self.resolve(thread, stream)?;
        require(self.streams.get(stream).context == function.context, INVALID_HANDLE)?;
        let [grid, block] = sides.map(volume);
        require(grid > 0 && (1..=1024).contains(&block), INVALID_VALUE)?;
        let work = match function.behaviour {
            Behaviour::Spin => {
                let asked_ns: u64 = arguments.get()?.get()?;
                Work::lasting(asked_ns.saturating_add(self.settings.device_costs.empty_kernel_ns))
            }
            Behaviour::Fault => Work { fault: Some(ILLEGAL_ADDRESS), ..Work::lasting(LAUNCH_NS) },
            Behaviour::Modelled => {
                let modelled_ns = LAUNCH_NS + grid.saturating_mul(block) / THREADS_PER_NS;
                Work::lasting(thread.work_ns.get().unwrap_or(modelled_ns))
            }
        };
        let [grid, block] = sides;
        let work = work.doing(Operation::Kernel { name: function.name, grid, block });
        self.submit(stream, Work { is_dependent, ..work }).map(drop)
    }

    fn load_module(&mut self, thread: &Thread, image: &str) -> Status<Handle> {
        let context = self.current(thread)?;
        self.clock.keep_busy(self.settings.load_ns);
        let cubin_or_fatbin = image.starts_with("\x7fELF") || image.starts_with("P\u{fffd}U");
        if cubin_or_fatbin {
            return Ok(self.modules.insert(Module { context, entries: None }));
        }
        let version = operands(image, ".version").next().and_then(|text| text.parse::<f32>().ok());
        // CUDA 11 reads PTX 7, and each major release one more.
        let newest_major = self.settings.version / 1000 - 4;
        require(version.ok_or(INVALID_PTX)? as i32 <= newest_major, UNSUPPORTED_PTX_VERSION)?;
        let entries = Some(operands(image, ".entry").map(str::to_owned).collect());
        Ok(self.modules.insert(Module { context, entries }))
    }
}

entry_points! {
    |state, thread|

    fn cuModuleLoadData(module: Out<Handle>, image: In<c_char>) {
        module.set(state.load_module(thread, &image.text()?)?)
    }

    fn cuModuleLoad(module: Out<Handle>, path: In<c_char>) {
        let image = std::fs::read(path.text()?).map_err(|_| FILE_NOT_FOUND)?;
        module.set(state.load_module(thread, &String::from_utf8_lossy(&image))?)
    }

    fn cuModuleUnload(module: Handle) {
        let context = state.modules.get(module).context;
        state.check_fault(context)?;
        state.modules.remove(module, false);
        state.functions.remove_where(false, |function| function.module == module);
        Ok(())
    }

    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: In<c_char>) {
        let name = name.text()?;
        let Module { context, entries } = state.modules.get(module);
        require(entries.as_ref().is_none_or(|entries| entries.contains(&name)), NOT_FOUND)?;
        let behaviour = match name.as_str() {
            name if name.ends_with("spin") => Behaviour::Spin,
            "fault" => Behaviour::Fault,
            _ => Behaviour::Modelled,
        };
        let name = Box::leak(CString::new(name).map_err(|_| INVALID_VALUE)?.into_boxed_c_str());
        function.set(state.functions.insert(Function { context: *context, module, behaviour, name }))
    }

    fn cuFuncSetAttribute(function: Handle, _attribute: i32, _value: i32) {
        let context = state.functions.get(function).context;
        state.check_fault(context)
    }

    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        _shared_bytes: u32,
        stream: Handle,
        arguments: In<In<u64>>,
        _extra: usize,
    ) {
        let sides = [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]];
        state.launch(thread, function, sides, stream, arguments, false)
    }

    fn cuLaunchKernelEx(
        config: In<LaunchConfig>,
        function: Handle,
        arguments: In<In<u64>>,
        _extra: usize,
    ) {
        let LaunchConfig { sides, stream, attributes, attribute_count, .. } = config.get()?;
        let is_dependent = attribute_count > 0
            && (attributes.slice(attribute_count as usize)?.iter())
                .any(|it| it.id == PROGRAMMATIC_STREAM_SERIALIZATION && it.value[0] != 0);
        state.launch(thread, function, sides, stream, arguments, is_dependent)
    }
}
