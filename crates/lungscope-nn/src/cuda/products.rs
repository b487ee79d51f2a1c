//! Convolutions by cuDNN, and matrix products by cuBLASLt. Sums are f32, and f32 is never rounded to TF32.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use cudarc::cublaslt::sys::cublasLtEpilogue_t::{CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU_BIAS};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{
    CUBLASLT_MATMUL_DESC_BIAS_POINTER, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_MATMUL_DESC_TRANSA,
};
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::{
    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
};
use cudarc::cublaslt::sys::cudaDataType::{self, CUDA_R_16F, CUDA_R_32F};
use cudarc::cublaslt::sys::{cublasComputeType_t, cublasLtHandle_t, cublasLtMatrixLayout_t};
use cudarc::cudnn::sys::cudnnActivationMode_t::{CUDNN_ACTIVATION_IDENTITY, CUDNN_ACTIVATION_RELU};
use cudarc::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use cudarc::cudnn::sys::cudnnDataType_t::{CUDNN_DATA_FLOAT, CUDNN_DATA_HALF};
use cudarc::cudnn::sys::cudnnMathType_t::{CUDNN_FMA_MATH, CUDNN_TENSOR_OP_MATH};
use cudarc::cudnn::sys::cudnnNanPropagation_t::CUDNN_NOT_PROPAGATE_NAN;
use cudarc::cudnn::sys::cudnnTensorFormat_t::CUDNN_TENSOR_NHWC;
use cudarc::cudnn::sys::{cudnnConvolutionFwdAlgo_t, cudnnHandle_t};
use cudarc::driver::sys::{CUdeviceptr, CUstream};

use super::gpu::Holdings;
use super::libraries::{self, Fault, call, make};
use super::plan::{Convolution, Product, Role};
use crate::Precision;

/// The one algorithm that cuDNN documents for NHWC in both precisions, with or without a ReLU.
const ALGORITHM: cudnnConvolutionFwdAlgo_t =
    cudnnConvolutionFwdAlgo_t::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
/// `CUBLAS_OP_T`.
const TRANSPOSE: i32 = 1;
/// What NVIDIA recommends for cuBLASLt on its largest GPUs.
const LEAST_WORKSPACE_BYTES: usize = 32 << 20;

/// Puts one step on its stream.
pub type Launch = Box<dyn Fn(Workspace) -> Result<(), Fault>>;

/// Memory that the libraries may use during a step.
#[derive(Clone, Copy)]
pub struct Workspace {
    pub start: CUdeviceptr,
    pub bytes: usize,
}

/// Where a step's operands and its result are on the GPU. Zero stands for an absent operand.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub reads: [CUdeviceptr; 4],
    pub result: CUdeviceptr,
}

impl Addresses {
    /// The input, the weights, the biases, the shortcut and the result; and the shortcut's share in the result.
    fn of_layer(self) -> ([*mut c_void; 5], f32) {
        let Self { reads: [input, weights, biases, shortcut], result } = self;
        // Both libraries want some shortcut, and do not read one whose share is zero.
        let (shortcut, share) = if shortcut == 0 { (result, 0.0) } else { (shortcut, 1.0) };
        ([input, weights, biases, shortcut, result].map(|address| address as *mut c_void), share)
    }
}

/// Describes layers to the libraries, for batches of one size on one stream.
pub struct Products {
    stream: CUstream,
    cudnn: cudnnHandle_t,
    cublas: cublasLtHandle_t,
    is_half: bool,
    batch: usize,
    /// Enough for every launch so far.
    pub workspace_bytes: usize,
}

fn untyped<T>(value: &T) -> *const c_void {
    ptr::from_ref(value).cast()
}

impl Products {
    /// # Safety
    /// The `stream` must be `held`. Neither the result nor a launch from it may be used once `held` is dropped,
    /// and a launch must be given a workspace of `held` memory.
    pub unsafe fn new(
        held: &mut Holdings,
        stream: CUstream,
        precision: Precision,
        batch: usize,
    ) -> Result<Self, Fault> {
        // SAFETY: each handle is kept with the function that destroys it.
        unsafe {
            let cudnn = held.keep(make!(cudnnCreate())?, libraries::cudnnDestroy);
            call!(cudnnSetStream(cudnn, stream.cast()))?;
            let cublas = held.keep(make!(cublasLtCreate())?, libraries::cublasLtDestroy);
            let is_half = precision == Precision::F16;
            Ok(Self { stream, cudnn, cublas, is_half, batch, workspace_bytes: LEAST_WORKSPACE_BYTES })
        }
    }

    /// # Safety
    /// As [`Self::new`], and the addresses must be of `held` memory with room for the batch.
    pub unsafe fn convolution(
        &mut self,
        held: &mut Holdings,
        layer: Convolution,
        at: Addresses,
    ) -> Result<Launch, Fault> {
        let Convolution { window, relu, .. } = layer;
        let cudnn = self.cudnn;
        let batch = self.batch as i32;
        let [sides, widths, size] = [layer.sides, layer.widths, window.size].map(|pair| pair.map(|size| size as i32));
        let [top, left] = window.padding.map(|padding| padding as i32);
        let stride = window.stride as i32;
        let (number, maths) =
            if self.is_half { (CUDNN_DATA_HALF, CUDNN_TENSOR_OP_MATH) } else { (CUDNN_DATA_FLOAT, CUDNN_FMA_MATH) };
        let ([input, weights, biases, shortcut, result], share) = at.of_layer();
        // SAFETY: each descriptor is kept with the function that destroys it, and describes memory that is there.
        unsafe {
            let mut tensor = |count, width, side| {
                let made = held.keep(make!(cudnnCreateTensorDescriptor())?, libraries::cudnnDestroyTensorDescriptor);
                call!(cudnnSetTensor4dDescriptor(made, CUDNN_TENSOR_NHWC, number, count, width, side, side))
                    .map(|()| made)
            };
            let x = tensor(batch, widths[0], sides[0])?;
            let y = tensor(batch, widths[1], sides[1])?;
            let b = tensor(1, widths[1], 1)?;
            let w = held.keep(make!(cudnnCreateFilterDescriptor())?, libraries::cudnnDestroyFilterDescriptor);
            call!(cudnnSetFilter4dDescriptor(w, number, CUDNN_TENSOR_NHWC, widths[1], widths[0], size[0], size[1]))?;
            let how =
                held.keep(make!(cudnnCreateConvolutionDescriptor())?, libraries::cudnnDestroyConvolutionDescriptor);
            let mode = CUDNN_CROSS_CORRELATION;
            let sums = CUDNN_DATA_FLOAT;
            call!(cudnnSetConvolution2dDescriptor(how, top, left, stride, stride, 1, 1, mode, sums))?;
            call!(cudnnSetConvolutionMathType(how, maths))?;
            let then =
                held.keep(make!(cudnnCreateActivationDescriptor())?, libraries::cudnnDestroyActivationDescriptor);
            let activation = if relu { CUDNN_ACTIVATION_RELU } else { CUDNN_ACTIVATION_IDENTITY };
            call!(cudnnSetActivationDescriptor(then, activation, CUDNN_NOT_PROPAGATE_NAN, 0.0))?;
            let mut needed = 0;
            call!(cudnnGetConvolutionForwardWorkspaceSize(cudnn, x, w, how, y, ALGORITHM, &mut needed))?;
            self.workspace_bytes = self.workspace_bytes.max(needed);
            Ok(Box::new(move |Workspace { start, bytes }| {
                let one = untyped(&1.0_f32);
                let share = untyped(&share);
                let start = start as *mut c_void;
                call!(cudnnConvolutionBiasActivationForward(
                    cudnn, one, x, input, w, weights, how, ALGORITHM, start, bytes, share, y, shortcut, b, biases,
                    then, y, result
                ))
            }))
        }
    }

    /// cuBLASLt's matrices lie column by column, so it sees each of ours transposed, and multiplies them the other way.
    ///
    /// # Safety
    /// As [`Self::convolution`].
    pub unsafe fn product(&self, held: &mut Holdings, product: Product, at: Addresses) -> Result<Launch, Fault> {
        let Product { rows, depth, columns, role } = product;
        let &Self { cublas, stream, batch, .. } = self;
        let number = if self.is_half { CUDA_R_16F } else { CUDA_R_32F };
        let (count, rows, scale, result_number) = match role {
            Role::Dense { .. } => (1, batch * rows, 1.0, number),
            Role::Scores { heads, scale } => (batch * heads, rows, scale, CUDA_R_32F),
            Role::Mixture { heads } => (batch * heads, rows, 1.0, number),
        };
        let ([input, weights, biases, shortcut, result], share) = at.of_layer();
        // SAFETY: as for a convolution, and each attribute has the size that `cublasLt.h` states.
        unsafe {
            let how = make!(cublasLtMatmulDescCreate(cublasComputeType_t::CUBLAS_COMPUTE_32F, CUDA_R_32F))?;
            held.keep(how, libraries::cublasLtMatmulDescDestroy);
            if let Role::Dense { relu } = role {
                let then = if relu { CUBLASLT_EPILOGUE_RELU_BIAS } else { CUBLASLT_EPILOGUE_BIAS };
                call!(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_EPILOGUE, untyped(&then), 4))?;
                call!(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, untyped(&biases), 8))?;
            }
            let w = if let Role::Mixture { .. } = role {
                matrices(held, number, count, depth, columns)?
            } else {
                call!(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_TRANSA, untyped(&TRANSPOSE), 4))?;
                matrices(held, number, count, columns, depth)?
            };
            let x = matrices(held, number, count, rows, depth)?;
            let y = matrices(held, result_number, count, rows, columns)?;
            Ok(Box::new(move |Workspace { start, bytes }| {
                let scale = untyped(&scale);
                let share = untyped(&share);
                let start = start as *mut c_void;
                // Given no algorithm, it chooses one.
                let any = ptr::null();
                let stream = stream.cast();
                call!(cublasLtMatmul(
                    cublas, how, scale, weights, w, input, x, share, shortcut, y, result, y, any, start, bytes, stream
                ))
            }))
        }
    }
}

/// Some `count` of matrices, one after another, each of some `rows` of some `width`.
fn matrices(
    held: &mut Holdings,
    number: cudaDataType,
    count: usize,
    rows: usize,
    width: usize,
) -> Result<cublasLtMatrixLayout_t, Fault> {
    let count = count as i32;
    let stride = (rows * width) as i64;
    // SAFETY: the layout is kept with the function that destroys it, and each attribute has its stated size.
    unsafe {
        let made = make!(cublasLtMatrixLayoutCreate(number, width as u64, rows as u64, width as i64))?;
        held.keep(made, libraries::cublasLtMatrixLayoutDestroy);
        if count > 1 {
            call!(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, untyped(&count), 4))?;
            let attribute = CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET;
            call!(cublasLtMatrixLayoutSetAttribute(made, attribute, untyped(&stride), 8))?;
        }
        Ok(made)
    }
}
