//! Runs a job on threads of its own, while the caller's thread passes its progress on and watches for Ctrl-C.
//! No worker ever waits for the interpreter.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use lungscope::{Context, Progress};
use lungscope_cli::Machine;
use pyo3::prelude::*;

use crate::raise;

const INTERVAL: Duration = Duration::from_millis(100);

enum Event {
    Begin(String, u64),
    Advance(u64),
    Report(String),
    End,
    Note(String),
}

#[derive(Default)]
struct Events(Mutex<Vec<Event>>);

impl Events {
    fn list(&self) -> MutexGuard<'_, Vec<Event>> {
        self.0.lock().expect("no thread panics with the events")
    }

    fn pass_on(&self, listener: &Bound<PyAny>) -> PyResult<()> {
        let events = std::mem::take(&mut *self.list());
        events.into_iter().try_for_each(|event| {
            let answer = match event {
                Event::Begin(stage, total) => listener.call_method1("begin", (stage, total)),
                Event::Advance(units) => listener.call_method1("advance", (units,)),
                Event::Report(status) => listener.call_method1("report", (status,)),
                Event::End => listener.call_method0("end"),
                Event::Note(message) => listener.call_method1("note", (message,)),
            };
            answer.map(drop)
        })
    }
}

impl Progress for Events {
    fn begin(&self, stage: &str, total: u64) {
        self.list().push(Event::Begin(stage.into(), total));
    }

    fn advance(&self, units: u64) {
        let mut events = self.list();
        match events.last_mut() {
            Some(Event::Advance(sum)) => *sum += units,
            _ => events.push(Event::Advance(units)),
        }
    }

    fn report(&self, status: &str) {
        self.list().push(Event::Report(status.into()));
    }

    fn end(&self) {
        self.list().push(Event::End);
    }

    fn note(&self, message: &str) {
        self.list().push(Event::Note(message.into()));
    }
}

/// An exception from a signal handler or from `listener` stops the job, and is raised once its threads are idle.
pub fn run<T: Send>(
    machine: &Machine,
    listener: &Bound<PyAny>,
    job: impl FnOnce(&Context) -> lungscope::Result<T> + Send,
) -> PyResult<T> {
    let python = listener.py();
    let caller = thread::current();
    let events = Events::default();
    let stop = AtomicBool::new(false);
    let is_over = AtomicBool::new(false);
    // Not the global pool, whose threads a forked process would wait for in vain.
    let pool = machine.pool().map_err(raise)?;
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let result = pool.install(|| machine.run(&events, |context| context.until(&stop, job).transpose()));
            is_over.store(true, Ordering::Release);
            caller.unpark();
            result
        });
        let mut watched = Ok(());
        // A worker that has panicked is finished without being over.
        while watched.is_ok() && !is_over.load(Ordering::Acquire) && !worker.is_finished() {
            python.detach(|| thread::park_timeout(INTERVAL));
            watched = python.check_signals().and_then(|()| events.pass_on(listener));
        }
        stop.store(watched.is_err(), Ordering::Relaxed);
        let result = python.detach(|| worker.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        watched.and(events.pass_on(listener))?;
        Ok(result.map_err(raise)?.expect("only an exception stops a job"))
    })
}
