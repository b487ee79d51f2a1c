//! The viewer's server: one embedded page, a JSON API and Deep Zoom tiles, for this machine alone.
//!
//! A [`Server`] holds a loopback port and a token. [`Server::run`] serves a [`Review`] on it, and keeps a [`Watch`]
//! going if there is one. Each request passes the `guard` in `connection`, becomes a `route`, and waits in a
//! `worker_pool` for a thread that makes its `reply`. `review` knows the results folder, and `watch` the scanner's.

mod connection;
mod guard;
mod lru;
mod reply;
mod review;
mod route;
mod watch;
mod worker_pool;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use lungscope::{Context, Diagnosis, Error, Result};

use connection::Dispatcher;
use guard::Guard;
pub use review::{Review, ReviewPaths};
use route::AppState;
pub use watch::{Room, Watch};
use worker_pool::WorkerPool;

/// Why this build has no page, or nothing.
const VIEWER_FAILURE: &str = env!("VIEWER_FAILURE");
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const QUEUE_INTERVAL: Duration = Duration::from_millis(100);

/// Fails, and says what to install, if this program was built without npm and so has no page.
pub fn check_page() -> Result<()> {
    if VIEWER_FAILURE.is_empty() {
        return Ok(());
    }
    let remedy = "Install Node.js 20 or later with npm, and then install lungscope again";
    Err(Error::Request(format!("this lungscope was built without its viewer ({VIEWER_FAILURE}). {remedy}")))
}

/// A port on the loopback interface, and the token that opens it.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    guard: Guard,
}

impl Server {
    /// Takes `port`, or with 0 any that is free.
    ///
    /// Fails if the port is taken.
    pub fn bind(port: u16) -> Result<Self> {
        let taken =
            |cause| Error::Request(format!("cannot listen on port {port}: {cause}. Give another --port, or none"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(taken)?;
        Ok(Self { address: listener.local_addr().map_err(taken)?, listener, guard: Guard::new()? })
    }

    /// The page's address, with the token. Everything else lies beneath it.
    pub fn address(&self) -> String {
        format!("http://{}/{}/", self.address, self.guard.token())
    }

    /// Serves until the process ends, with as many threads as rayon's current pool has. `done` hears of each slide
    /// that `watch` finishes.
    ///
    /// Fails only if it cannot start.
    pub fn run(
        self,
        review: &Review,
        watch: Option<&Watch>,
        context: &Context,
        done: impl Fn(Result<Diagnosis>) + Sync,
    ) -> Result<Infallible> {
        let cannot_start = |cause: std::io::Error| Error::Request(format!("the server cannot start: {cause}"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
        let _within = runtime.enter();
        self.listener.set_nonblocking(true).map_err(cannot_start)?;
        let listener = tokio::net::TcpListener::from_std(self.listener).map_err(cannot_start)?;
        let threads = rayon::current_num_threads();
        let state = &AppState { review, watch, context };
        thread::scope(|scope| {
            if let Some(watch) = watch {
                scope.spawn(move || {
                    worker_pool::enter_new_rayon_pool(1);
                    loop {
                        let start = Instant::now();
                        catch_unwind(AssertUnwindSafe(|| watch.look(review))).ok();
                        // A large folder on a slow share is asked less often.
                        thread::sleep(start.elapsed().clamp(LOOK_INTERVAL, 10 * LOOK_INTERVAL));
                    }
                });
                let done = &done;
                scope.spawn(move || {
                    worker_pool::enter_new_rayon_pool(threads);
                    loop {
                        match watch.diagnose_next(review, context) {
                            Some(result) => done(result),
                            None => thread::sleep(QUEUE_INTERVAL),
                        }
                    }
                });
            }
            let dispatcher = Dispatcher {
                guard: self.guard,
                quick: WorkerPool::open(scope, state, worker_pool::Size { workers: 2, threads: 1, queue: 32 }),
                pictures: WorkerPool::open(
                    scope,
                    state,
                    worker_pool::Size { workers: threads.min(8), threads: 1, queue: 64 },
                ),
                analyses: WorkerPool::open(scope, state, worker_pool::Size { workers: 2, threads, queue: 16 }),
            };
            Ok(runtime.block_on(dispatcher.accept(listener)))
        })
    }
}

/// Locks `mutex` even if a request panicked while holding it, since none leaves anything half done that the next needs.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
