// Kernels whose effect is known exactly, on a GPU and on the simulator.

__device__ unsigned long long global_time() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

// Runs for `ns` nanoseconds.
extern "C" __global__ void spin(unsigned long long ns) {
    const unsigned long long start = global_time();
    while (global_time() - start < ns) {
    }
}

// Writes to an address that is never mapped, which leaves the context with error 700.
extern "C" __global__ void fault() {
    asm volatile("st.global.u32 [%0], 0;" : : "l"(8ull) : "memory");
}
