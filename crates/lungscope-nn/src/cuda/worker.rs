//! One stream of one GPU, with the memory for one batch.
//!
//! A batch always has the same size, however few tiles it holds. The libraries choose their kernels by size, so a
//! tile's features would otherwise depend on its company.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{ptr, slice};

use cudarc::driver::sys::{CUdeviceptr, CUfunction, CUstream};

use super::gpu::Holdings;
use super::libraries::{Fault, call};
use super::plan::{GROUP, Operand, Plan, Work};
use super::products::{Addresses, Launch, Products, Workspace};
use crate::Precision;

const THREADS_IN_A_BLOCK: u32 = 256;
/// A quarter of the largest f16, which leaves room for tiles that excite a network more than the sample does.
const HALF_BOUND: f32 = 16_376.0;

/// A plan's constants on one GPU.
pub struct Resident {
    held: Holdings,
    start: CUdeviceptr,
    bytes: usize,
}

impl Resident {
    pub fn new(mut held: Holdings, plan: &Plan, constants: &[u8]) -> Result<Self, Fault> {
        Ok(Self { start: held.upload(&constants[..plan.constant_bytes])?, bytes: plan.constant_bytes, held })
    }
}

/// What every kernel is given, as `Arguments` in `kernels.cu` has it.
#[repr(C)]
#[derive(Clone, Copy)]
struct Arguments {
    reads: [CUdeviceptr; 4],
    result: CUdeviceptr,
    threads: u32,
    sizes: [i32; 11],
    factors: [f32; 6],
}

impl Arguments {
    fn new(Addresses { reads, result }: Addresses, threads: usize, sizes: &[isize], factors: &[f32]) -> Self {
        let sizes = std::array::from_fn(|place| sizes.get(place).map_or(0, |&size| size as i32));
        let factors = std::array::from_fn(|place| factors.get(place).copied().unwrap_or_default());
        Self { reads, result, threads: threads as u32, sizes, factors }
    }

    /// # Safety
    /// They must be those that the `kernel` expects, and the launch must not outlive their memory or the `stream`.
    unsafe fn launch(self, kernel: CUfunction, stream: CUstream) -> Launch {
        let blocks = self.threads.div_ceil(THREADS_IN_A_BLOCK);
        let threads = THREADS_IN_A_BLOCK;
        Box::new(move |_| {
            let mut parameters = [ptr::from_ref(&self).cast_mut().cast()];
            let parameters = parameters.as_mut_ptr();
            let extra = ptr::null_mut();
            // SAFETY: as the caller promises. The driver copies the parameters before it returns.
            unsafe { call!(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, extra)) }
        })
    }
}

pub struct Worker {
    pub batch: usize,
    stream: CUstream,
    /// Each step, and the launch that raises the flag if its result is near to overflowing.
    steps: Vec<(Launch, Option<Launch>)>,
    workspace: Workspace,
    flag: CUdeviceptr,
    /// Where the tiles go on the GPU, and the bytes of one.
    tiles: (CUdeviceptr, usize),
    /// Where the features come from, and how many a tile has.
    features: (CUdeviceptr, usize),
    /// Pinned memory for a batch's features.
    downloaded: *mut f32,
    held: Holdings,
    _constants: Arc<Resident>,
}

// SAFETY: it owns its stream, handles and memory, which one thread at a time may use, and `run` enters the GPU.
unsafe impl Send for Worker {}

impl Worker {
    /// Panics unless the `constants` have the size that the plan gives them.
    pub fn new(constants: &Arc<Resident>, plan: &Plan, batch: usize) -> Result<Self, Fault> {
        assert_eq!(constants.bytes, plan.constant_bytes, "the constants belong to another plan");
        let gpu = &constants.held.gpu;
        let precision = plan.precision;
        let mut held = Holdings::new(gpu)?;
        let stream = held.stream()?;
        let arena = held.memory(batch * plan.arena_bytes)?;
        let flag = held.memory(4)?;
        let result = |step: usize| arena + (batch * plan.offsets[step]) as CUdeviceptr;
        let address = |operand| match operand {
            Operand::Absent => 0,
            Operand::Result(step) => result(step),
            Operand::Constant(offset) => constants.start + offset as CUdeviceptr,
        };
        let mut steps = Vec::new();
        // SAFETY: the plan gives each operand the room that its step needs, and the worker holds all that a launch uses.
        let bytes = unsafe {
            let mut products = Products::new(&mut held, stream, precision, batch)?;
            let kernel = |name, at, threads, sizes: &[_], factors: &[_]| {
                Ok(Arguments::new(at, batch * threads, sizes, factors).launch(gpu.kernel(name, precision)?, stream))
            };
            for (number, step) in plan.steps.iter().enumerate() {
                let at = Addresses { reads: step.reads.map(address), result: result(number) };
                let launch = match &step.work {
                    Work::Upload => continue,
                    Work::Kernel { name, threads, sizes, factors } => kernel(name, at, *threads, sizes, factors),
                    Work::Convolution(layer) => products.convolution(&mut held, *layer, at),
                    Work::Product(product) => products.product(&mut held, *product, at),
                };
                let watch = (step.can_overflow && precision == Precision::F16).then(|| {
                    let at = Addresses { reads: [at.result; 4], result: flag };
                    kernel("watch", at, step.bytes / 2 / GROUP, &[], &[HALF_BOUND])
                });
                steps.push((launch?, watch.transpose()?));
            }
            products.workspace_bytes
        };
        Ok(Self {
            batch,
            stream,
            steps,
            workspace: Workspace { start: held.memory(bytes)?, bytes },
            flag,
            tiles: (result(0), plan.tile_bytes()),
            features: (result(plan.steps.len() - 1), plan.features()),
            downloaded: held.pinned(4 * batch * plan.features())?.cast(),
            held,
            _constants: constants.clone(),
        })
    }

    /// The features of each of the `tiles`, which may fill the batch.
    pub fn run(&mut self, tiles: &[&[u8]]) -> Result<slice::Chunks<'_, f32>, Fault> {
        // SAFETY: `finish` waits for the stream while the tiles are still borrowed.
        let enqueued = unsafe { self.enqueue(tiles, false) };
        self.finish(enqueued).map(|()| self.features(tiles.len()))
    }

    /// Those of the first few `tiles` of the last batch.
    pub fn features(&self, tiles: usize) -> slice::Chunks<'_, f32> {
        let count = self.features.1;
        // SAFETY: the memory holds a batch's features, and the stream is idle unless the worker is borrowed mutably.
        unsafe { &slice::from_raw_parts(self.downloaded, self.batch * count)[..tiles * count] }.chunks(count)
    }

    /// Runs a full batch of `tiles`, and tells whether some layer's output came near to the largest f16. An overflow
    /// need not show in the features, as cuDNN's ReLU turns NaN into zero.
    pub fn nearly_overflows(&mut self, tiles: &[&[u8]]) -> Result<bool, Fault> {
        let lowered = 0_u32;
        let mut raised = 0_u32;
        // SAFETY: the flag has four bytes, and the stream ends before the two numbers and the tiles do.
        self.finish(self.held.gpu.enter().and_then(|()| unsafe {
            call!(cuMemcpyHtoDAsync_v2(self.flag, (&raw const lowered).cast(), 4, self.stream))?;
            self.enqueue(tiles, true)?;
            call!(cuMemcpyDtoHAsync_v2((&raw mut raised).cast(), self.flag, 4, self.stream))
        }))?;
        Ok(raised != 0)
    }

    /// # Safety
    /// The GPU reads the `tiles` after this returns, so they must live until [`Self::finish`] has been called.
    unsafe fn enqueue(&self, tiles: &[&[u8]], watches: bool) -> Result<(), Fault> {
        let (first, bytes) = self.tiles;
        let (features, count) = self.features;
        assert!(tiles.len() <= self.batch && tiles.iter().all(|tile| tile.len() == bytes), "the tiles must fit");
        self.held.gpu.enter()?;
        for (address, tile) in (first..).step_by(bytes).zip(tiles) {
            // SAFETY: the tile fits its place, and the caller keeps it alive.
            unsafe { call!(cuMemcpyHtoDAsync_v2(address, tile.as_ptr().cast(), bytes, self.stream)) }?;
        }
        for (step, watch) in &self.steps {
            step(self.workspace)?;
            if watches && let Some(watch) = watch {
                watch(self.workspace)?;
            }
        }
        // SAFETY: both ends have room for a whole batch's features.
        unsafe { call!(cuMemcpyDtoHAsync_v2(self.downloaded.cast(), features, 4 * count * tiles.len(), self.stream)) }
    }

    /// Waits for the stream even if only a part of the work was `enqueued`, since that part still uses its memory.
    fn finish(&self, enqueued: Result<(), Fault>) -> Result<(), Fault> {
        // SAFETY: the worker holds the stream.
        enqueued.and(unsafe { call!(cuStreamSynchronize(self.stream)) })
    }
}
