// The driver, which runs kernels.cu compiled for the host.
#include <dlfcn.h>
#include <elf.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#include "stand_in.h"

using std::max;
using std::min;

// The 32 threads of a warp take turns, each running until its next shuffle.
thread_local struct {
    unsigned x;
} blockIdx, blockDim, threadIdx;
thread_local struct {
    ucontext_t scheduler, threads[32];
    std::vector<char> stacks = std::vector<char>(32 << 16);
    float shown[2][32];
    int shuffles[32], running;
    std::function<void()> body;
} warp;

float __shfl_xor_sync(unsigned mask, float x, int step) {
    REQUIRE(mask == 0xffffffff && warp.running == 32);
    int lane = threadIdx.x % 32, turn = warp.shuffles[lane]++ % 2;
    warp.shown[turn][lane] = x;
    swapcontext(&warp.threads[lane], &warp.scheduler);
    return warp.shown[turn][lane ^ step];
}

void run_warp(unsigned first) {
    for (int lane = 0; lane < 32; lane++) {
        getcontext(&warp.threads[lane]);
        warp.threads[lane].uc_stack = {&warp.stacks[lane << 16], 0, 1 << 16};
        warp.threads[lane].uc_link = &warp.scheduler;
        makecontext(&warp.threads[lane], [] { warp.body(), warp.running--; }, 0);
        warp.shuffles[lane] = 0;
    }
    for (warp.running = 32; warp.running;) {
        for (int lane = 0; lane < 32; lane++)
            threadIdx.x = first + lane, swapcontext(&warp.scheduler, &warp.threads[lane]);
        REQUIRE(warp.running % 32 == 0);
    }
}

#define __device__
#define __global__
namespace half {
#define PRECISION f16
#include "kernels.cu"
}  // namespace half
namespace single {
#undef PRECISION
#define PRECISION f32
#include "kernels.cu"
}  // namespace single
using half::Arguments;

struct CUctx_st {
    std::string model;
    std::atomic<int> batches;
};
struct CUstream_st {
    CUcontext gpu;
    std::vector<std::function<void()>> work;
};
struct CUmod_st {
    CUcontext gpu;
    std::string code;
};
struct CUfunc_st {
    CUcontext gpu;
    void (*run)(Arguments);
    bool shuffles;
};
struct Allocation {
    CUcontext gpu;
    size_t bytes;
    bool is_new;
};

static CUctx_st gpus[8];
static int gpu_count = -1;
static thread_local CUcontext current;
static std::mutex mutex;
// Pinned memory has no GPU.
static std::map<const char*, Allocation> allocations;
static std::atomic<int> batches;

static struct Report {
    ~Report() {
        for (int gpu = 0; gpu < gpu_count; gpu++)
            fprintf(stderr, "stand-in: card %d ran %d batches\n", gpu, +gpus[gpu].batches);
        if (gpu_count > 0) fprintf(stderr, "stand-in: %zu allocations left\n", allocations.size());
    }
} report;

bool on_gpu(const void* start, size_t bytes) {
    std::lock_guard lock(mutex);
    auto after = allocations.upper_bound((const char*)start);
    if (!current || after == allocations.begin()) return false;
    auto& [first, allocation] = *--after;
    return allocation.gpu == current && (const char*)start + bytes <= first + allocation.bytes;
}

void enqueue(CUstream stream, std::function<void()> work) {
    REQUIRE(stream && stream->gpu == current);
    stream->work.push_back(work);
}

static CUresult allocate(void** start, size_t bytes, CUcontext gpu) {
    REQUIRE(current && bytes > 0);
    if (bytes > 8ul << 30 || posix_memalign(start, 256, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    std::lock_guard lock(mutex);
    allocations[(char*)*start] = {gpu, bytes, gpu && bytes != WORKSPACE_BYTES};
    return CUDA_SUCCESS;
}

static CUresult release(void* start, CUcontext gpu) {
    std::lock_guard lock(mutex);
    REQUIRE(current && allocations.at((char*)start).gpu == gpu && allocations.erase((char*)start));
    return free(start), CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    std::stringstream models(setting("STAND_IN_CARDS", "Stand-in"));
    for (gpu_count = 0; std::getline(models, gpus[gpu_count].model, ',');) gpu_count++;
    return gpu_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult status, const char** name) {
    static const std::map<CUresult, const char*> names = {{CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
                                                          {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
                                                          {CUDA_ERROR_LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED"}};
    return *name = names.at(status), CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
    return *version = atoi(setting("STAND_IN_VERSION", "13000")), CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int* count) {
    REQUIRE(gpu_count > 0);
    return *count = gpu_count, CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice* gpu, int number) {
    REQUIRE(number < gpu_count);
    return *gpu = number, CUDA_SUCCESS;
}
CUresult cuDeviceGetName(char* name, int room, CUdevice gpu) {
    return snprintf(name, room, "%s", gpus[gpu].model.c_str()), CUDA_SUCCESS;
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return *bytes = 8ul << 30, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxSetFlags(CUdevice, unsigned flags) {
    REQUIRE(!(flags & ~CU_CTX_FLAGS_MASK));
    return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) { return *context = &gpus[gpu], CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuMemAlloc(CUdeviceptr* start, size_t bytes) { return allocate((void**)start, bytes, current); }
CUresult cuMemFree(CUdeviceptr start) { return release((void*)start, current); }
CUresult cuMemHostAlloc(void** start, size_t bytes, unsigned flags) {
    REQUIRE(flags == CU_MEMHOSTALLOC_PORTABLE);
    return allocate(start, bytes, nullptr);
}
CUresult cuMemFreeHost(void* start) { return release(start, nullptr); }
CUresult cuStreamCreate(CUstream* stream, unsigned) {
    REQUIRE(current);
    return *stream = new CUstream_st{current}, CUDA_SUCCESS;
}
CUresult cuStreamDestroy(CUstream stream) {
    REQUIRE(stream->work.empty());
    return delete stream, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    int capability = atoi(setting("STAND_IN_CAPABILITY", "90"));
    REQUIRE(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ||
            attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    return *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? capability / 10 : capability % 10,
           CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    REQUIRE(on_gpu((void*)to, bytes));
    return enqueue(stream, [=] { memcpy((void*)to, from, bytes); }), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    REQUIRE(on_gpu((void*)from, bytes));
    return enqueue(stream, [=] { memcpy(to, (void*)from, bytes); }), CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    {
        // New memory holds NaN in either precision. It is filled late, as much is given back unused.
        std::lock_guard lock(mutex);
        for (auto& [start, allocation] : allocations) {
            if (allocation.is_new) memset((void*)start, 0xff, allocation.bytes), allocation.is_new = false;
        }
    }
    auto work = std::move(stream->work);
    int limit = atoi(setting("STAND_IN_FAULT", "0"));
    if (work.size() > 1 && (stream->gpu->batches++, ++batches > limit) && limit) return CUDA_ERROR_LAUNCH_FAILED;
    for (auto& step : work) step();
    return CUDA_SUCCESS;
}

// The image is what the real NVRTC made. It cannot run here, but it must have each kernel that is asked for.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    auto header = (const Elf64_Ehdr*)image;
    REQUIRE(current && !memcmp(image, ELFMAG, SELFMAG) && header->e_machine == EM_CUDA);
    return *module = new CUmod_st{current, std::string((const char*)image, header->e_shoff)}, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    void* run = dlsym(dlopen("libcuda.so", RTLD_NOW | RTLD_NOLOAD), name);
    REQUIRE(run && module->gpu == current && module->code.find(std::string(".text.") + name) != std::string::npos);
    bool shuffles = strstr(name, "layer_norm") || strstr(name, "softmax");
    return *function = new CUfunc_st{current, (void (*)(Arguments))run, shuffles}, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream, void** parameters,
                        void** extra) {
    REQUIRE(kernel->gpu == current && blocks > 0 && threads <= 1024 && threads % 32 == 0);
    REQUIRE(blocks_y * blocks_z * threads_y * threads_z == 1 && !shared && !extra);
    Arguments arguments = *(Arguments*)parameters[0];
    for (auto operand : arguments.in) REQUIRE(!operand || (on_gpu(operand, 1) && (size_t)operand % 16 == 0));
    REQUIRE(on_gpu(arguments.out, 1) && (size_t)arguments.out % 16 == 0);
    enqueue(stream, [=] {
        warp.body = [=] { kernel->run(arguments); };
        blockDim.x = threads;
        // Backwards, so that a thread which writes past its own place spoils a finished one.
        for (blockIdx.x = blocks; blockIdx.x--;) {
            if (kernel->shuffles)
                for (unsigned first = 0; first < threads; first += 32) run_warp(first);
            else
                for (threadIdx.x = threads; threadIdx.x--;) kernel->run(arguments);
        }
    });
    return CUDA_SUCCESS;
}
