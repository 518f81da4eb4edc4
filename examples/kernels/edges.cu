// Edge detection on a square image, one thread for each pixel. quickstart/cpu.rs does the same.

__device__ int pixel_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

// Discs on a grid, which drift with the frame.
extern "C" __global__ void draw(float* out, int side, int frame) {
    const int i = pixel_index();
    if (i >= side * side) return;
    const int x = (i % side + frame) % 128 - 64, y = i / side % 128 - 64;
    out[i] = x * x + y * y < 40 * 40 ? 1.0f : 0.0f;
}

// Weighs each pixel and its two neighbours along (dx, dy). The border repeats.
extern "C" __global__ void filter(float* out, const float* in, int side, int dx, int dy,
                                  float before, float middle, float after) {
    const int i = pixel_index();
    if (i >= side * side) return;
    const int x = i % side, y = i / side;
    const int previous = max(y - dy, 0) * side + max(x - dx, 0);
    const int next = min(y + dy, side - 1) * side + min(x + dx, side - 1);
    out[i] = before * in[previous] + middle * in[i] + after * in[next];
}

// 1 where the gradient is longer than `least`.
extern "C" __global__ void threshold(unsigned char* out, const float* across, const float* down,
                                     int side, float least) {
    const int i = pixel_index();
    if (i >= side * side) return;
    out[i] = across[i] * across[i] + down[i] * down[i] > least * least;
}
