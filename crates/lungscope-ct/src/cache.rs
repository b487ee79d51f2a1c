//! Decoded slices, kept so that nearby crops and scrolling decode nothing twice.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use crate::slice::Slice;

/// A thousand slices of 512 by 512 pixels.
const MAX_BYTES: usize = 512 << 20;

/// The oldest slice leaves first.
#[derive(Default)]
pub(crate) struct Cache(Mutex<CachedSlices>);

#[derive(Default)]
struct CachedSlices {
    slices: HashMap<usize, Arc<Slice>>,
    order: VecDeque<usize>,
    bytes: usize,
}

impl Cache {
    pub fn get(&self, index: usize) -> Option<Arc<Slice>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).slices.get(&index).cloned()
    }

    /// Forgets slices that came from a stream which proved to be damaged.
    pub fn clear(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = CachedSlices::default();
    }

    pub fn insert(&self, index: usize, slice: Slice) -> Arc<Slice> {
        let slice = Arc::new(slice);
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if cached.slices.insert(index, slice.clone()).is_none() {
            cached.order.push_back(index);
            cached.bytes += slice.memory();
        }
        while cached.bytes > MAX_BYTES
            && let Some(oldest) = cached.order.pop_front()
        {
            cached.bytes -= cached.slices.remove(&oldest).map_or(0, |slice| slice.memory());
        }
        slice
    }
}
