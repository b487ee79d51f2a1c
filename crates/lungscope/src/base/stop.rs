//! Stops a job from outside, as on Ctrl-C.
//!
//! Every long step reports progress, so that is where a job is stopped, by unwinding. Returning an error would not do: a
//! job would take it for the failure of one case, and go on to publish the others.
//! Unwinding drops each draft, so no half file is left.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::context::{Context, Progress};

struct Stopped;

struct Stoppable<'a> {
    progress: &'a dyn Progress,
    stop: &'a AtomicBool,
}

impl Stoppable<'_> {
    fn check(&self) {
        if self.stop.load(Ordering::Relaxed) {
            // Unlike a panic, this prints nothing.
            resume_unwind(Box::new(Stopped));
        }
    }
}

impl Progress for Stoppable<'_> {
    fn begin(&self, stage: &str, total: u64) {
        self.check();
        self.progress.begin(stage, total);
    }

    fn advance(&self, units: u64) {
        self.check();
        self.progress.advance(units);
    }

    fn report(&self, status: &str) {
        self.progress.report(status);
    }

    fn end(&self) {
        self.progress.end();
    }

    fn note(&self, message: &str) {
        self.progress.note(message);
    }

    fn answer_so_far(&self, so_far: &lungscope_report::ReadProgress) {
        self.progress.answer_so_far(so_far);
    }
}

impl Context<'_> {
    /// Runs `job`, but gives nothing, within a tile or a training step, once `stop` is set. What it had finished
    /// stays in the cache.
    pub fn until<T>(&self, stop: &AtomicBool, job: impl FnOnce(&Context) -> T) -> Option<T> {
        let context = Context { progress: &Stoppable { progress: self.progress, stop }, ..self.clone() };
        match catch_unwind(AssertUnwindSafe(|| job(&context))) {
            Ok(result) => Some(result),
            Err(cause) if cause.is::<Stopped>() => {
                self.progress.end();
                None
            }
            Err(panic) => resume_unwind(panic),
        }
    }
}
