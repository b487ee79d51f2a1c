//! Takes connections and reads requests, within fixed bounds.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::guard::Guard;
use crate::reply::Reply;
use crate::route::{CaseRoute, Route};
use crate::worker_pool::WorkerPool;

const CONNECTIONS: usize = 100;
const HEAD_BYTES: usize = 32 << 10;
const BODY_BYTES: usize = 16 << 10;
/// For a request to arrive, and so also for a connection to lie idle.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// Work has separate pools of workers, so that neither pictures nor a slow analysis hold up the room screen.
pub(crate) struct Dispatcher {
    pub guard: Guard,
    pub quick: WorkerPool,
    pub pictures: WorkerPool,
    pub analyses: WorkerPool,
}

impl Dispatcher {
    pub async fn accept(self, listener: TcpListener) -> Infallible {
        let dispatcher = Arc::new(self);
        let permits = Arc::new(Semaphore::new(CONNECTIONS));
        loop {
            let permit = permits.clone().acquire_owned().await;
            let Ok((stream, _)) = listener.accept().await else {
                // Out of file handles, most likely, until some connection ends.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            stream.set_nodelay(true).ok();
            let dispatcher = dispatcher.clone();
            tokio::spawn(async move {
                let answer = |request| async {
                    Ok::<_, Infallible>(
                        dispatcher.answer(request).await.unwrap_or_else(|refusal| refusal).into_response(),
                    )
                };
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(HEAD_BYTES);
                http.serve_connection(TokioIo::new(stream), service_fn(answer)).await.ok();
                drop(permit);
            });
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Reply> {
        let Some(path) = self.guard.check(&request)? else {
            return Ok(Reply::redirect(format!("/{}/", self.guard.token())));
        };
        let route = Route::of(request.method(), path, request.uri().query().unwrap_or_default())?;
        let too_large = || Reply::error(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may have {BODY_BYTES} bytes"));
        if request.body().size_hint().lower() > BODY_BYTES as u64 {
            return Err(too_large());
        }
        let body = timeout(READ_TIMEOUT, Limited::new(request.into_body(), BODY_BYTES).collect()).await;
        let body = body.map_err(|_| Reply::error(StatusCode::REQUEST_TIMEOUT, "the body did not arrive"))?;
        let pool = match route {
            Route::Case {
                wanted: CaseRoute::Tile { .. } | CaseRoute::Square { .. } | CaseRoute::Section(..), ..
            } => &self.pictures,
            Route::Case {
                wanted: CaseRoute::Evidence | CaseRoute::Dropped | CaseRoute::Answer | CaseRoute::Diagnosis,
                ..
            } => &self.analyses,
            _ => &self.quick,
        };
        pool.submit(route, body.map_err(|_| too_large())?.to_bytes()).await
    }
}
