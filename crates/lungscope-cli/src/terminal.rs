//! Results to standard output; progress and messages to standard error.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write, stderr, stdout};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

/// How often a log, which cannot show a bar, gets a line.
const LOG_INTERVAL: Duration = Duration::from_secs(15);

pub struct Terminal {
    /// The current stage, and when it last wrote a line to the log.
    stage: Mutex<(ProgressBar, Instant)>,
    is_log: bool,
    some_case_failed: AtomicBool,
    results_were_lost: AtomicBool,
    /// Each ensemble member opens the slides again, and would repeat their notes.
    notes_shown: Mutex<HashSet<String>>,
}

impl Terminal {
    pub fn new() -> Self {
        let stage = Mutex::new((ProgressBar::hidden(), Instant::now()));
        Self {
            stage,
            is_log: !stderr().is_terminal(),
            some_case_failed: AtomicBool::new(false),
            results_were_lost: AtomicBool::new(false),
            notes_shown: Mutex::default(),
        }
    }

    /// Work goes on if this cannot be written, since the files are still wanted.
    pub fn result(&self, text: impl Display) {
        // A later line might fit, and would hide the gap before it.
        if !self.results_were_lost.load(Ordering::Relaxed) {
            let written = self.stage().0.suspend(|| writeln!(stdout(), "{text}"));
            self.check_written(written);
        }
    }

    /// Reports a failure to write to standard output. A reader that has gone, as `head` does, has had all it wanted.
    pub fn check_written(&self, written: io::Result<()>) {
        if let Err(error) = written
            && error.kind() != io::ErrorKind::BrokenPipe
            && !self.results_were_lost.swap(true, Ordering::Relaxed)
        {
            self.message(format_args!(
                "error: standard output: cannot be written: {error}. The results there are incomplete. \
                 Check the free space where it leads, and run the command again"
            ));
        }
    }

    /// Ends the output, and says whether all results reached it.
    pub fn finish(&self) -> bool {
        self.check_written(stdout().flush().and_then(|()| sync_standard_output()));
        !self.results_were_lost.load(Ordering::Relaxed)
    }

    pub fn message(&self, text: impl Display) {
        self.stage().0.suspend(|| writeln!(stderr(), "{text}").ok());
    }

    /// Reports a failed case, and remembers it for the exit status.
    pub fn failure(&self, error: &lungscope::Error) {
        self.some_case_failed.store(true, Ordering::Relaxed);
        self.message(format_args!("error: {error}"));
    }

    pub fn some_case_failed(&self) -> bool {
        self.some_case_failed.load(Ordering::Relaxed)
    }

    fn stage(&self) -> std::sync::MutexGuard<'_, (ProgressBar, Instant)> {
        self.stage.lock().expect("no thread panics while it prints")
    }
}

/// A network share may report a full disk or quota only when the file is synced.
fn sync_standard_output() -> io::Result<()> {
    #[cfg(unix)]
    if let Ok(file) = std::os::fd::AsFd::as_fd(&stdout()).try_clone_to_owned().map(std::fs::File::from)
        && let Err(error) = file.sync_data()
        // Pipes and terminals cannot be synced, and say so in other ways.
        && matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    {
        return Err(error);
    }
    Ok(())
}

impl lungscope::Progress for Terminal {
    fn begin(&self, stage: &str, total: u64) {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}%, {eta} left{msg}")
            .expect("a valid template");
        let bar = ProgressBar::new(total).with_style(style).with_prefix(stage.to_owned());
        bar.tick();
        *self.stage() = (bar, Instant::now());
    }

    fn advance(&self, units: u64) {
        let (bar, logged) = &mut *self.stage();
        bar.inc(units);
        if self.is_log && bar.length().is_some_and(|total| total > 0) && logged.elapsed() >= LOG_INTERVAL {
            *logged = Instant::now();
            let percent = 100 * bar.position() / bar.length().unwrap_or(0).max(1);
            writeln!(stderr(), "{}: {percent}%, {} left", bar.prefix(), HumanDuration(bar.eta())).ok();
        }
    }

    fn report(&self, status: &str) {
        let (bar, logged) = &mut *self.stage();
        bar.set_message(format!("; {status}"));
        if self.is_log {
            *logged = Instant::now();
            writeln!(stderr(), "{}: {status}, {} left", bar.prefix(), HumanDuration(bar.eta())).ok();
        }
    }

    fn end(&self) {
        self.stage().0.finish_and_clear();
    }

    fn note(&self, message: &str) {
        if self.notes_shown.lock().expect("no thread panics with the notes").insert(message.into()) {
            self.message(format_args!("note: {message}"));
        }
    }
}
