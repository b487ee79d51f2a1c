//! A few threads with a short queue. What does not fit in the queue is refused, so work never piles up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::Scope;

use hyper::StatusCode;
use hyper::body::Bytes;
use tokio::sync::oneshot;

use crate::reply::Reply;
use crate::route::{AppState, Route};

pub(crate) struct Size {
    /// The requests that are worked on at once.
    pub workers: usize,
    /// The threads that each of them may use.
    pub threads: usize,
    /// The requests that may wait.
    pub queue: usize,
}

/// A request's route and body, and where to send its reply.
type Task = (Route, Bytes, oneshot::Sender<Reply>);

pub(crate) struct WorkerPool(SyncSender<Task>);

impl WorkerPool {
    pub fn open<'scope>(scope: &'scope Scope<'scope, '_>, state: &'scope AppState, size: Size) -> Self {
        let (sender, queue) = sync_channel::<Task>(size.queue);
        let queue = Arc::new(Mutex::new(queue));
        for queue in vec![queue; size.workers] {
            scope.spawn(move || {
                enter_new_rayon_pool(size.threads);
                let next = || queue.lock().ok()?.recv().ok();
                // A page that has moved on no longer wants what it asked for.
                for (route, body, client) in std::iter::from_fn(next).filter(|(.., client)| !client.is_closed()) {
                    if let Ok(reply) = catch_unwind(AssertUnwindSafe(|| state.answer(route, &body))) {
                        client.send(reply.unwrap_or_else(|refusal| refusal)).ok();
                    }
                }
            });
        }
        Self(sender)
    }

    pub async fn submit(&self, route: Route, body: Bytes) -> Result<Reply, Reply> {
        let (client, reply) = oneshot::channel();
        let busy = |_| Reply::error(StatusCode::SERVICE_UNAVAILABLE, "the server is busy. Ask again in a moment");
        self.0.try_send((route, body, client)).map_err(busy)?;
        reply.await.map_err(|_| Reply::error(StatusCode::INTERNAL_SERVER_ERROR, "this is a fault in lungscope"))
    }
}

/// Makes this thread the first of a rayon pool of its own, so that its work never waits behind another's.
pub(crate) fn enter_new_rayon_pool(threads: usize) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build();
    std::mem::forget(pool.expect("threads can be started"));
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    #[test]
    fn a_full_queue_refuses_at_once() {
        let (sender, _queue) = sync_channel(2);
        let pool = WorkerPool(sender);
        let submit = || pin!(pool.submit(Route::Room, Bytes::new())).poll(&mut Context::from_waker(Waker::noop()));
        assert!(submit().is_pending() && submit().is_pending());
        let Poll::Ready(Err(refusal)) = submit() else { panic!("a third request was let in") };
        assert_eq!(refusal.into_response().status(), StatusCode::SERVICE_UNAVAILABLE);
    }
}
