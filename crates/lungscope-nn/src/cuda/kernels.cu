// The glue between convolutions and matrix products. It needs no header, as NVRTC has none.
//
// PRECISION is f16 or f32: how numbers are stored. Arithmetic is f32. A tensor is rows (pixels or tokens) of a `width`
// that is its channels padded with zeros to whole groups of eight.

typedef float f32;
struct f16 { unsigned short bits; };
typedef PRECISION Number;

// What every kernel is given, as `Arguments` in worker.rs has it.
struct Arguments {
    const void* in[4];
    void* out;
    unsigned threads;
    int n[11];
    float f[6];
};

#ifdef __CUDACC_RTC__
__device__ inline float widen(f16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
__device__ inline void narrow(float x, f16& y) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); }
#else
inline float widen(f16 x) { return _cvtsh_ss(x.bits); }
inline void narrow(float x, f16& y) { y.bits = _cvtss_sh(x, 0); }
#endif
__device__ inline float widen(f32 x) { return x; }
__device__ inline void narrow(float x, f32& y) { y = x; }

#define JOIN(name, precision) name##_##precision
#define NAME(name, precision) JOIN(name, precision)
// Thread `i` runs the body. Threads that work as a warp come in multiples of 32, so a warp is never split.
#define KERNEL(name) \
    __device__ inline void name(const Arguments& a, unsigned i); \
    extern "C" __global__ void NAME(name, PRECISION)(Arguments a) { \
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x; \
        if (i < a.threads) name(a, i); \
    } \
    __device__ inline void name(const Arguments& a, unsigned i)
#define EACH(c) _Pragma("unroll") for (int c = 0; c < 8; c++)

struct alignas(16) Stored { Number v[8]; };
struct Group { float v[8]; };

__device__ inline float get(const void* from, size_t at) { return widen(((const Number*)from)[at]); }
__device__ inline void put(void* to, size_t at, float x) { narrow(x, ((Number*)to)[at]); }

__device__ inline Group load(const void* from, size_t at) {
    Stored stored = ((const Stored*)from)[at];
    Group x;
    EACH(c) x.v[c] = widen(stored.v[c]);
    return x;
}

__device__ inline void store(void* to, size_t at, Group x, bool relu = false) {
    Stored stored;
    EACH(c) narrow(relu && x.v[c] < 0 ? 0.0f : x.v[c], stored.v[c]);
    ((Stored*)to)[at] = stored;
}

__device__ inline void add(Group& sum, Group x) { EACH(c) sum.v[c] += x.v[c]; }
__device__ inline Group over(Group x, int count) { EACH(c) x.v[c] /= count; return x; }

__device__ inline float across_warp(float x, bool highest) {
    for (int step = 16; step > 0; step /= 2) {
        float other = __shfl_xor_sync(0xffffffffu, x, step);
        x = highest ? fmaxf(x, other) : x + other;
    }
    return x;
}

// A thread a pixel: bytes to normalised colours.
KERNEL(pixels) {
    Group x = {};
    for (int c = 0; c < 3; c++) x.v[c] = (((const unsigned char*)a.in[0])[3 * (size_t)i + c] - a.f[c]) / a.f[3 + c];
    store(a.out, i, x);
}

// A thread a group: x * gains + biases + shortcut, each of the three only if it is given.
KERNEL(affine) {
    unsigned group = i % a.n[0];
    Group x = load(a.in[0], i);
    if (a.in[1]) { Group gains = load(a.in[1], group); EACH(c) x.v[c] *= gains.v[c]; }
    if (a.in[2]) add(x, load(a.in[2], group));
    if (a.in[3]) add(x, load(a.in[3], i));
    store(a.out, i, x, a.n[1]);
}

// As `Reduction` in lower.rs.
enum Reduction { HIGHEST, MEAN_WITH_PADDING, MEAN_INSIDE, MEAN_OF_SHARE, DEPTHWISE };

// A thread a group: pooling and depthwise convolution.
KERNEL(window) {
    int reduction = a.n[0], groups = a.n[1], side = a.n[2], outputs = a.n[3], height = a.n[4], width = a.n[5];
    int group = i % groups, column = i / groups % outputs, line = i / groups / outputs % outputs;
    size_t tile = i / groups / outputs / outputs;
    int top = line * a.n[6] - a.n[7], left = column * a.n[6] - a.n[8], inside = 0;
    if (reduction == MEAN_OF_SHARE) {
        top = line * side / outputs, height = ((line + 1) * side + outputs - 1) / outputs - top;
        left = column * side / outputs, width = ((column + 1) * side + outputs - 1) / outputs - left;
    }
    Group result = {};
    for (int y = max(top, 0); y < min(top + height, side); y++) {
        for (int x = max(left, 0); x < min(left + width, side); x++, inside++) {
            Group pixel = load(a.in[0], ((tile * side + y) * side + x) * groups + group);
            if (reduction == DEPTHWISE) {
                Group tap = load(a.in[1], ((y - top) * width + x - left) * groups + group);
                EACH(c) pixel.v[c] *= tap.v[c];
            }
            if (reduction != HIGHEST) add(result, pixel);
            else EACH(c) result.v[c] = inside ? fmaxf(result.v[c], pixel.v[c]) : pixel.v[c];
        }
    }
    if (reduction == MEAN_WITH_PADDING) result = over(result, height * width);
    if (reduction == MEAN_INSIDE || reduction == MEAN_OF_SHARE) result = over(result, inside);
    store(a.out, i, result, a.n[9]);
}

// A thread a number: one part of a concatenation. The last part's span takes in the padding.
KERNEL(place) {
    unsigned channels = a.n[0], width = a.n[1], start = a.n[2], span = a.n[3], joined = a.n[4], c = i % span;
    size_t row = i / span;
    put(a.out, row * joined + start + c, c < channels ? get(a.in[0], row * width + c) : 0);
}

// A thread a group: the learnt tokens, then each patch plus its position.
KERNEL(tokens) {
    unsigned groups = a.n[0], count = a.n[1], extra = a.n[2], group = i % groups, token = i / groups % count;
    if (token < extra) return store(a.out, i, load(a.in[1], token * groups + group));
    Group x = load(a.in[0], ((size_t)(i / groups / count) * (count - extra) + token - extra) * groups + group);
    add(x, load(a.in[2], (token - extra) * groups + group));
    store(a.out, i, x);
}

// A thread a group.
KERNEL(token_mean) {
    int groups = a.n[0], count = a.n[1], start = a.n[2], end = a.n[3];
    Group sum = {};
    for (int token = start; token < end; token++) {
        add(sum, load(a.in[0], ((size_t)(i / groups) * count + token) * groups + i % groups));
    }
    store(a.out, i, over(sum, end - start));
}

// A warp a token.
KERNEL(layer_norm) {
    int channels = a.n[0], width = a.n[1], lane = i % 32;
    size_t row = (size_t)(i / 32) * width;
    float sum = 0, squares = 0;
    for (int c = lane; c < channels; c += 32) sum += get(a.in[0], row + c);
    float mean = across_warp(sum, false) / channels;
    for (int c = lane; c < channels; c += 32) { float x = get(a.in[0], row + c) - mean; squares += x * x; }
    float factor = 1 / sqrtf(across_warp(squares, false) / channels + a.f[0]);
    for (int c = lane; c < width; c += 32) {
        put(a.out, row + c, (get(a.in[0], row + c) - mean) * factor * get(a.in[1], c) + get(a.in[2], c));
    }
}

// A thread a group.
KERNEL(gelu) {
    Group x = load(a.in[0], i);
    EACH(c) x.v[c] *= 0.5f + 0.5f * erff(x.v[c] * 0.70710678f);
    store(a.out, i, x);
}

// A thread a number.
KERNEL(swiglu) {
    unsigned channels = a.n[0], width = a.n[1], c = i % width;
    if (c >= channels) return put(a.out, i, 0);
    size_t at = (size_t)(i / width) * a.n[2] + c;
    float gate = get(a.in[0], at);
    put(a.out, i, gate / (1 + expf(-gate)) * get(a.in[0], at + channels));
}

// A thread a number: the queries, keys or values as one padded matrix for each head.
KERNEL(split_heads) {
    unsigned heads = a.n[0], size = a.n[1], padded = a.n[2], rows = a.n[3], tokens = a.n[4], width = a.n[5];
    unsigned c = i % padded, token = i / padded % rows, head = i / padded / rows % heads;
    size_t tile = i / padded / rows / heads, at = (tile * tokens + token) * width + a.n[6] + head * size + c;
    put(a.out, i, c < size && token < tokens ? get(a.in[0], at) : 0);
}

// A thread a number: the heads side by side again.
KERNEL(join_heads) {
    unsigned heads = a.n[0], size = a.n[1], padded = a.n[2], rows = a.n[3], width = a.n[4];
    unsigned c = i % width, token = i / width % rows;
    size_t tile = i / width / rows, at = ((tile * heads + c / size) * rows + token) * padded + c % size;
    put(a.out, i, c < heads * size ? get(a.in[0], at) : 0);
}

// A warp a query. Its scores are f32.
KERNEL(softmax) {
    int keys = a.n[0], width = a.n[1], lane = i % 32;
    size_t row = (size_t)(i / 32) * width;
    const float* scores = (const float*)a.in[0] + row;
    float highest = scores[0], sum = 0;
    for (int key = lane; key < keys; key += 32) highest = fmaxf(highest, scores[key]);
    highest = across_warp(highest, true);
    for (int key = lane; key < keys; key += 32) sum += expf(scores[key] - highest);
    sum = across_warp(sum, false);
    for (int key = lane; key < width; key += 32) {
        put(a.out, row + key, key < keys ? expf(scores[key] - highest) / sum : 0);
    }
}

// A thread a feature, in f32 and without padding.
KERNEL(features) {
    ((float*)a.out)[i] = get(a.in[0], (size_t)(i / a.n[0]) * a.n[1] + i % a.n[0]);
}

// A thread a group: raises a flag if a number is not within a bound.
KERNEL(watch) {
    Group x = load(a.in[0], i);
    EACH(c) if (!(fabsf(x.v[c]) < a.f[0])) *(unsigned*)a.out = 1;
}
