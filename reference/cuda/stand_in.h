// A stand-in for an NVIDIA GPU, for test_cuda.py. It shows that our calls mean what we think NVIDIA's documentation
// says. It cannot show what a GPU does, or how fast.
//
// STAND_IN_CARDS       the GPUs' models, with commas between
// STAND_IN_CAPABILITY  their compute capability, such as 90
// STAND_IN_VERSION     the driver's version of CUDA, such as 13000
// STAND_IN_BATCH       the largest batch that there is memory for
// STAND_IN_FAULT       "bias" to leave out biases, or how many batches run before the GPU fails
#include <cuda.h>
#include <immintrin.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

// A broken rule ends the process, so that no test can pass over it.
#define REQUIRE(rule) \
    if (!(rule)) fprintf(stderr, "stand-in: %s breaks %s\n", __func__, #rule), abort()

// What every convolution asks for: more than the least that a lane has.
const size_t WORKSPACE_BYTES = 33 << 20;

inline const char* setting(const char* name, const char* usual) { return getenv(name) ? getenv(name) : usual; }

// Work runs only when its stream is waited for, so a missing wait or a buffer reused too soon shows.
void enqueue(CUstream stream, std::function<void()> work);

// Whether the bytes lie in one allocation of the GPU that this thread has entered.
bool on_gpu(const void* start, size_t bytes);
