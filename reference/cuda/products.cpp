// The few calls of cuDNN and cuBLASLt that need a GPU. All others go to NVIDIA's real libraries, which this is linked
// to: they build and check the descriptors, and work out the size of a convolution's output.
#include <cublasLt.h>
#include <cudnn.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "stand_in.h"

using Floats = std::vector<float>;

// Numbers on the GPU.
struct Numbers {
    void* start;
    size_t count;
    bool is_half;

    Numbers(const void* start, size_t count, bool is_half) : start((void*)start), count(count), is_half(is_half) {
        REQUIRE(on_gpu(start, bytes()) && (size_t)start % 256 == 0 && count < 1ul << 31);
    }
    size_t bytes() const { return count * (is_half ? 2 : 4); }
    bool apart_from(Numbers other) const {
        return (char*)start + bytes() <= other.start || (char*)other.start + other.bytes() <= start;
    }
    float operator[](size_t at) const { return is_half ? _cvtsh_ss(((uint16_t*)start)[at]) : ((float*)start)[at]; }
    void set(size_t at, float x) const {
        is_half ? void(((uint16_t*)start)[at] = _cvtss_sh(x, 0)) : void(((float*)start)[at] = x);
    }

    // Tensor cores need a multiple of eight.
    void copy(size_t at, size_t length, float* to) const {
        REQUIRE(length % 8 == 0);
        if (!is_half)
            memcpy(to, (float*)start + at, 4 * length);
        else
            for (size_t i = 0; i < length; i += 8)
                _mm256_storeu_ps(to + i, _mm256_cvtph_ps(*(__m128i_u*)((uint16_t*)start + at + i)));
    }
};

static float dot(const float* a, const float* b, size_t length) {
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(32)
    for (size_t at = 0; at < length; at++) sum += a[at] * b[at];
    return sum;
}

static float bias_share() { return strcmp(setting("STAND_IN_FAULT", ""), "bias") ? 1 : 0; }

struct cudnnContext {
    CUstream stream;
};
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return *handle = new cudnnContext{}, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return delete handle, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    return handle->stream = stream, CUDNN_STATUS_SUCCESS;
}

struct Tensor {
    cudnnDataType_t type;
    int n, c, h, w, n_stride, c_stride, h_stride, w_stride;

    Tensor(cudnnTensorDescriptor_t made) {
        REQUIRE(!cudnnGetTensor4dDescriptor(made, &type, &n, &c, &h, &w, &n_stride, &c_stride, &h_stride, &w_stride));
    }
    size_t place(size_t image, int y, int x, int channel) const {
        return image * n_stride + y * h_stride + x * w_stride + channel * c_stride;
    }
    Numbers at(const void* start) const {
        return {start, place(n - 1, h - 1, w - 1, c - 1) + 1, type == CUDNN_DATA_HALF};
    }
};

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t,
                                                      cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
                                                      cudnnConvolutionFwdAlgo_t, size_t* bytes) {
    return *bytes = Tensor(x).n > atoi(setting("STAND_IN_BATCH", "2")) ? 1ul << 40 : WORKSPACE_BYTES,
           CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionBiasActivationForward(
    cudnnHandle_t handle, const void* alpha1, cudnnTensorDescriptor_t x_is, const void* x_at,
    cudnnFilterDescriptor_t w_is, const void* w_at, cudnnConvolutionDescriptor_t how,
    cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t workspace_bytes, const void* alpha2,
    cudnnTensorDescriptor_t z_is, const void* z_at, cudnnTensorDescriptor_t b_is, const void* b_at,
    cudnnActivationDescriptor_t then, cudnnTensorDescriptor_t y_is, void* y_at) {
    Tensor in(x_is), out(y_is), bias(b_is), shortcut(z_is);
    int k, c, r, s, top, left, down, across, dilation[2], size[4];
    cudnnDataType_t type, sums;
    cudnnTensorFormat_t format;
    cudnnConvolutionMode_t mode;
    cudnnMathType_t maths;
    cudnnActivationMode_t activation;
    cudnnNanPropagation_t nan;
    double ceiling;
    REQUIRE(!cudnnGetFilter4dDescriptor(w_is, &type, &format, &k, &c, &r, &s) &&
            !cudnnGetConvolutionMathType(how, &maths));
    REQUIRE(!cudnnGetConvolution2dDescriptor(how, &top, &left, &down, &across, dilation, dilation + 1, &mode, &sums));
    REQUIRE(!cudnnGetActivationDescriptor(then, &activation, &nan, &ceiling));
    REQUIRE(!cudnnGetConvolution2dForwardOutputDim(how, x_is, w_is, size, size + 1, size + 2, size + 3));
    REQUIRE(size[0] == out.n && size[1] == out.c && size[2] == out.h && size[3] == out.w && c == in.c);
    REQUIRE(!memcmp(&shortcut, &out, sizeof out) && bias.n == 1 && bias.c == k && bias.h * bias.w == 1 &&
            bias.c_stride == 1);
    REQUIRE(in.type == type && out.type == type && bias.type == type && sums == CUDNN_DATA_FLOAT);
    REQUIRE(format == CUDNN_TENSOR_NHWC && in.c_stride == 1 && out.c_stride == 1 && c % 8 == 0 && k % 8 == 0);
    REQUIRE(mode == CUDNN_CROSS_CORRELATION && dilation[0] * dilation[1] == 1 && nan == CUDNN_NOT_PROPAGATE_NAN);
    REQUIRE(activation == CUDNN_ACTIVATION_RELU || activation == CUDNN_ACTIVATION_IDENTITY);
    REQUIRE(algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM && workspace_bytes >= WORKSPACE_BYTES &&
            on_gpu(workspace, workspace_bytes));
    // Any other setting lets cuDNN round f32 to TF32.
    REQUIRE(type == CUDNN_DATA_HALF || maths == CUDNN_FMA_MATH);
    size_t depth = r * s * c;
    Numbers x = in.at(x_at), y = out.at(y_at), z = out.at(z_at), b = bias.at(b_at),
            w(w_at, k * depth, type == CUDNN_DATA_HALF);
    REQUIRE(y.apart_from(x) && (z_at == y_at || y.apart_from(z)));
    float scale = *(float*)alpha1, share = *(float*)alpha2, biases = bias_share();
    enqueue(handle->stream, [=] {
        const int pixels = out.n * out.h * out.w, together = 32;
        Floats filter(depth);
        for (int first = 0; first < pixels; first += together) {
            Floats windows(std::min(together, pixels - first) * depth);
            auto each = [&](auto visit) {
                for (int at = first; at < std::min(first + together, pixels); at++) {
                    visit(at / out.w / out.h, at / out.w % out.h, at % out.w, &windows[(at - first) * depth]);
                }
            };
            each([&](int image, int line, int column, float* window) {
                for (int tap = 0; tap < r * s; tap++) {
                    int from_y = line * down - top + tap / s, from_x = column * across - left + tap % s;
                    if (from_y >= 0 && from_y < in.h && from_x >= 0 && from_x < in.w)
                        x.copy(in.place(image, from_y, from_x, 0), c, window + tap * c);
                }
            });
            for (int channel = 0; channel < k; channel++) {
                w.copy(channel * depth, depth, filter.data());
                each([&](int image, int line, int column, float* window) {
                    size_t at = out.place(image, line, column, channel);
                    float sum =
                        scale * dot(window, filter.data(), depth) + (share ? share * z[at] : 0) + biases * b[channel];
                    y.set(at, activation == CUDNN_ACTIVATION_RELU && !(sum > 0) ? 0 : sum);
                });
            }
        }
    });
    return CUDNN_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
    return *handle = (cublasLtHandle_t) new char, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return delete (char*)handle, CUBLAS_STATUS_SUCCESS; }

template <class T>
T get(cublasLtMatrixLayout_t made, cublasLtMatrixLayoutAttribute_t attribute) {
    T value;
    REQUIRE(!cublasLtMatrixLayoutGetAttribute(made, attribute, &value, sizeof value, nullptr));
    return value;
}

template <class T>
T get(cublasLtMatmulDesc_t made, cublasLtMatmulDescAttributes_t attribute) {
    T value;
    REQUIRE(!cublasLtMatmulDescGetAttribute(made, attribute, &value, sizeof value, nullptr));
    return value;
}

struct Matrices {
    size_t rows, columns, leading, stride;
    int count, type;

    Matrices(cublasLtMatrixLayout_t made)
        : rows(get<size_t>(made, CUBLASLT_MATRIX_LAYOUT_ROWS)),
          columns(get<size_t>(made, CUBLASLT_MATRIX_LAYOUT_COLS)),
          leading(get<size_t>(made, CUBLASLT_MATRIX_LAYOUT_LD)),
          stride(get<size_t>(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)),
          count(get<int>(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)),
          type(get<int>(made, CUBLASLT_MATRIX_LAYOUT_TYPE)) {
        REQUIRE(get<int>(made, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL && leading >= rows &&
                leading % 8 == 0 && stride % 8 == 0);
    }
    size_t place(int matrix, size_t row, size_t column) const { return matrix * stride + column * leading + row; }
    Numbers at(const void* start) const {
        return {start, place(count - 1, rows - 1, columns - 1) + 1, type == CUDA_R_16F};
    }
};

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t how, const void* alpha, const void* a_at,
                              cublasLtMatrixLayout_t a_is, const void* b_at, cublasLtMatrixLayout_t b_is,
                              const void* beta, const void* c_at, cublasLtMatrixLayout_t c_is, void* d_at,
                              cublasLtMatrixLayout_t d_is, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    Matrices left(a_is), right(b_is), shortcut(c_is), out(d_is);
    bool transposed = get<int>(how, CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T;
    int epilogue = get<int>(how, CUBLASLT_MATMUL_DESC_EPILOGUE);
    bool has_bias = epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_RELU_BIAS;
    size_t depth = right.rows;
    REQUIRE(get<int>(how, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) == CUBLAS_COMPUTE_32F &&
            get<int>(how, CUBLASLT_MATMUL_DESC_SCALE_TYPE) == CUDA_R_32F);
    REQUIRE(get<int>(how, CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_N &&
            (has_bias || epilogue == CUBLASLT_EPILOGUE_DEFAULT));
    REQUIRE((transposed ? left.rows : left.columns) == depth && (transposed ? left.columns : left.rows) == out.rows &&
            right.columns == out.columns);
    REQUIRE(left.count == out.count && right.count == out.count && !memcmp(&shortcut, &out, sizeof out));
    REQUIRE(left.type == right.type && (out.type == left.type || (out.type == CUDA_R_32F && !has_bias)));
    REQUIRE(!algorithm && on_gpu(workspace, workspace_bytes) && (size_t)workspace % 256 == 0);
    Numbers a = left.at(a_at), b = right.at(b_at), c = out.at(c_at), d = out.at(d_at);
    Numbers bias = has_bias ? Numbers(get<void*>(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER), out.rows, d.is_half) : d;
    REQUIRE(d.apart_from(a) && d.apart_from(b) && (c_at == d_at || d.apart_from(c)));
    float scale = *(float*)alpha, share = *(float*)beta, biases = has_bias * bias_share();
    enqueue(stream, [=] {
        Floats line(depth), columns(depth * out.columns);
        for (int matrix = 0; matrix < out.count; matrix++) {
            for (size_t column = 0; column < out.columns; column++)
                b.copy(right.place(matrix, 0, column), depth, &columns[column * depth]);
            for (size_t row = 0; row < out.rows; row++) {
                if (transposed)
                    a.copy(left.place(matrix, 0, row), depth, line.data());
                else
                    for (size_t at = 0; at < depth; at++) line[at] = a[left.place(matrix, row, at)];
                for (size_t column = 0; column < out.columns; column++) {
                    size_t at = out.place(matrix, row, column);
                    float sum = scale * dot(line.data(), &columns[column * depth], depth) +
                                (share ? share * c[at] : 0) + (biases ? bias[row] : 0);
                    d.set(at, epilogue == CUBLASLT_EPILOGUE_RELU_BIAS && !(sum > 0) ? 0 : sum);
                }
            }
        }
    });
    return CUBLAS_STATUS_SUCCESS;
}
