//! Aligned memory, and a pool that lends each thread its own.

use std::sync::{Mutex, PoisonError};

use memmap2::MmapMut;

use crate::Error;

const HUGE_PAGE: usize = 2 << 20;

/// Bytes that start as zeros, on a page boundary.
pub struct Buffer {
    pages: MmapMut,
    span: std::ops::Range<usize>,
}

impl Buffer {
    pub fn zeroed(bytes: usize) -> Self {
        let huge = bytes >= HUGE_PAGE / 4;
        let mapped = if huge { bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE } else { bytes.max(1) };
        let pages = MmapMut::map_anon(mapped).expect("out of memory");
        let start = if huge { pages.as_ptr().align_offset(HUGE_PAGE) } else { 0 };
        #[cfg(target_os = "linux")]
        if huge {
            // Huge pages fault in faster and spread evenly over the cache. A refusal costs only speed.
            pages.advise(memmap2::Advice::HugePage).ok();
        }
        Self { pages, span: start..start + bytes }
    }

    /// Takes stored bytes. Fails unless they fill it exactly.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<(), Error> {
        (bytes.len() == self.span.len()).then(|| self.bytes_mut().copy_from_slice(bytes)).ok_or(Error::Stale)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.pages[self.span.clone()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.pages[self.span.clone()]
    }

    pub fn floats(&self) -> &[f32] {
        bytemuck::cast_slice(self.bytes())
    }

    pub fn floats_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(self.bytes_mut())
    }
}

/// Workspaces kept between calls. There are never more than the threads that have called at once.
pub struct Pool<T>(Mutex<Vec<T>>);

impl<T> Pool<T> {
    pub fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn with<R>(&self, create: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        let idle = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = idle().pop();
        let mut workspace = taken.unwrap_or_else(create);
        let result = work(&mut workspace);
        idle().push(workspace);
        result
    }
}
