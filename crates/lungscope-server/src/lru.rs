//! A small cache of things that are slow to open.

use std::sync::{Arc, Mutex};

use lungscope::Result;

use crate::lock;

/// Keeps the values that were used last, each under a key.
pub(crate) struct LruCache<T> {
    capacity: usize,
    /// The most recently used last.
    entries: Mutex<Vec<(String, Arc<T>)>>,
}

impl<T> LruCache<T> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::default() }
    }

    /// No lock is held while a value is made, so a slow one delays no other request.
    pub fn get_or_make(&self, key: &str, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        if let Some(value) = mark_used(&mut lock(&self.entries), key) {
            return Ok(value);
        }
        let made = Arc::new(make()?);
        let mut entries = lock(&self.entries);
        // Another thread may have made it meanwhile.
        if let Some(value) = mark_used(&mut entries, key) {
            return Ok(value);
        }
        if entries.len() == self.capacity {
            entries.remove(0);
        }
        entries.push((key.into(), made.clone()));
        Ok(made)
    }

    /// Drops every value whose key starts with `prefix`.
    pub fn forget(&self, prefix: &str) {
        lock(&self.entries).retain(|(key, _)| !key.starts_with(prefix));
    }
}

/// Gives the value under `key`, and moves it to the end.
fn mark_used<T>(entries: &mut [(String, Arc<T>)], key: &str) -> Option<Arc<T>> {
    let index = entries.iter().position(|(candidate, _)| candidate == key)?;
    let value = entries[index].1.clone();
    entries[index..].rotate_left(1);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_that_was_used_longest_ago_is_dropped() {
        let cache = LruCache::new(2);
        let get = |key, made| *cache.get_or_make(key, || Ok(made)).unwrap();
        assert_eq!([get("a", 1), get("b", 2), get("a", 3), get("c", 4)], [1, 2, 1, 4]);
        assert_eq!([get("a", 5), get("b", 6)], [1, 6]);
    }
}
