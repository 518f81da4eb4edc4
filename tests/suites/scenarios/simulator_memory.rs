//! The simulator's rules for where a device's memory goes, and when it comes back.

use std::{ptr::null_mut, thread};

use cudarc::driver::{
    result,
    sys::{self, CUmemPool_attribute as Attribute, CUpointer_attribute as Pointer},
};
use gpu_timed_tests::{
    Gpu, Graph, MIB, Mapped, Pool, Pooled, Scenario, Setting, apply, case,
    simulator::{DeviceMemory, device_memory},
};

use crate::simulator::code;

fn in_use_mib(gpu: &Gpu) -> u64 {
    let (free, total) = gpu.context().mem_get_info().unwrap();
    (total - free) as u64 / MIB
}

/// The value of an attribute of four bytes, or the error's code.
fn pointer(attribute: Pointer, address: u64) -> Result<u32, u32> {
    let mut value: u32 = u32::MAX;
    // SAFETY: the attributes that these tests ask for have that size.
    let asked = unsafe { sys::cuPointerGetAttribute((&raw mut value).cast(), attribute, address) };
    if asked.result().is_ok() { Ok(value) } else { Err(asked as u32) }
}

fn device_of(address: u64) -> Result<u32, u32> {
    pointer(Pointer::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
}

fn is_on_the_host(address: u64) -> bool {
    pointer(Pointer::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) == Ok(1)
}

#[apply(case)]
fn a_pool_keeps_marks_and_whole_chunks() {
    // SAFETY: the default pool is always alive, and its attributes are `u64`s.
    let program = || unsafe {
        let gpu = Gpu::new();
        let mut pool = null_mut();
        sys::cuDeviceGetMemPool(&mut pool, 0).result().unwrap();
        let mib = |attribute| {
            let mut bytes = 0u64;
            sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast()).result().unwrap();
            bytes / MIB
        };
        let (high, reserved) = (
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
        );
        let set_high = |mut to: u64| sys::cuMemPoolSetAttribute(pool, high, (&raw mut to).cast());

        let _kept = gpu.alloc_mib(10);
        drop(gpu.alloc_mib(100));
        sys::cuMemPoolTrimTo(pool, 0).result().unwrap();
        assert_eq!((mib(high), mib(reserved)), (110, 128));
        assert_eq!((set_high(5) as u32, set_high(0) as u32), (1, 0));
        gpu.synchronize();
        assert_eq!((mib(high), mib(reserved)), (10, 32));
    };
    Scenario::new(program).run();
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn the_parts_add_up_to_the_drivers_figure_and_a_context_takes_its_own_away() {
    let program = || {
        let gpu = Gpu::new();
        let _held = (gpu.alloc_mib(100), Mapped::mib(0, 64));
        let second = Gpu::in_created_context();
        // SAFETY: nothing reads the memory, which goes with its context.
        unsafe { result::malloc_sync(3 * MIB as usize) }.unwrap();
        let mut parts = DeviceMemory {
            pool_used: 100 * MIB,
            pool_spare: 28 * MIB,
            direct: 3 * MIB,
            direct_padding: MIB,
            mapped: 64 * MIB,
            graphs: 0,
            contexts: 2 * 526 * MIB,
            foreign: 7 * MIB,
        };
        assert_eq!((device_memory(0), in_use_mib(&gpu)), (parts, 1_255));
        drop(second);
        (parts.direct, parts.direct_padding, parts.contexts) = (0, 0, 526 * MIB);
        assert_eq!((device_memory(0), in_use_mib(&gpu)), (parts, 725));
    };
    Scenario::new(program).set(Setting::ForeignBytes(7 * MIB)).run();
}

#[apply(case)]
fn created_memory_comes_back_when_its_handle_and_its_mapping_are_both_gone() {
    let program = || {
        let gpu = Gpu::new();
        let before = in_use_mib(&gpu);
        for [first, second] in
            [[Mapped::unmap, Mapped::release_handle], [Mapped::release_handle, Mapped::unmap]]
        {
            let mut memory = Mapped::mib(0, 2_048);
            assert_eq!((in_use_mib(&gpu) - before, device_of(memory.address)), (2_048, Ok(0)));
            first(&mut memory);
            assert_eq!(in_use_mib(&gpu) - before, 2_048);
            second(&mut memory);
            assert_eq!(in_use_mib(&gpu), before);
        }
        assert_eq!([1 << 20, 3].map(|mib| code(Mapped::try_mib(Some(0), mib))), [2, 1]);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn a_graphs_memory_is_taken_at_its_launch_and_kept_until_a_trim() {
    let program = || {
        let gpu = Gpu::new();
        let before = in_use_mib(&gpu);
        let taken_mib = || {
            let mut bytes: u64 = 0;
            let reserved = sys::CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT;
            // SAFETY: the attribute is a `u64`.
            unsafe { sys::cuDeviceGetGraphMemAttribute(0, reserved, (&raw mut bytes).cast()) };
            assert_eq!(in_use_mib(&gpu) - before, bytes / MIB);
            bytes / MIB
        };
        let mut kept = None;
        let graph = Graph::capture(&gpu, || {
            // The second takes the place of the first.
            drop((Pooled::mib(&gpu, 4_096), gpu.spin_us(1)));
            drop(Pooled::mib(&gpu, 1_024));
            kept = Some(Pooled::mib(&gpu, 64));
        });
        let address = kept.as_ref().unwrap().address;
        assert_eq!((taken_mib(), device_of(address)), (0, Err(1)));
        let hold = gpu.hold();
        graph.launch(&gpu);
        Graph::trim_memory(&gpu);
        assert_eq!((taken_mib(), device_of(address)), (4_096, Ok(0)));
        drop((hold, graph));
        gpu.synchronize();
        assert_eq!(taken_mib(), 4_096);
        Graph::trim_memory(&gpu);
        assert_eq!(taken_mib(), 64);
        drop(kept);
        Graph::trim_memory(&gpu);
        assert_eq!(taken_mib(), 0);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn an_allocation_is_on_its_streams_or_its_pools_device_whatever_context_is_current() {
    let program = || {
        let (second, first) = (Gpu::on_device(1), Gpu::on_device(0));
        let without_context =
            thread::scope(|scope| scope.spawn(|| Pooled::mib(&second, 1)).join().unwrap());
        let in_another_context = Pooled::mib(&second, 2);
        let from_its_pool = Pool::new(Some(1)).alloc_mib(&first, 4);
        for memory in [&without_context, &in_another_context, &from_its_pool] {
            assert_eq!((device_of(memory.address), is_on_the_host(memory.address)), (Ok(1), false));
        }
        assert_eq!([0, 1].map(|device| device_memory(device).pool_used / MIB), [0, 7]);
    };
    Scenario::new(program).set(Setting::Devices(2)).run();
}

#[apply(case)]
fn the_hosts_memory_is_no_devices() {
    let program = || {
        let gpu = Gpu::new();
        let before = device_memory(0);
        let (pooled, mapped) =
            (Pool::new(None).alloc_mib(&gpu, 64), Mapped::try_mib(None, 64).unwrap());
        assert!(is_on_the_host(pooled.address) && is_on_the_host(mapped.address));
        assert_eq!(device_memory(0), before);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn an_allocation_takes_the_address_just_freed_unless_told_not_to() {
    for reuse in [true, false] {
        let program = |reuse: bool| {
            let gpu = Gpu::new();
            let [first, second] = [(); 2].map(|()| Pooled::mib(&gpu, 1).address);
            assert_eq!(first == second, reuse);
        };
        Scenario::with(reuse, program).set(Setting::ReuseHandles(reuse)).run();
    }
}
