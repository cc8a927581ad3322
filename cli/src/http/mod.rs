//! `--http`: a read-only page, `/status.json`, `/metrics` and `/healthz`.

mod access;
mod coordinator;
mod job;
mod metrics;

use std::net::{TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
pub(crate) use job::Monitor;
use tokio::sync::Semaphore;

use self::access::Access;
use self::metrics::Metrics;
use crate::failure::{Usage, tell};

/// The job needs its descriptors more than the page does.
const CONNECTIONS_MAX: usize = 32;
const REQUEST_BYTES_MAX: usize = 16 << 10;
/// How long a connection may take over its one request.
const PATIENCE: Duration = Duration::from_secs(5);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; frame-ancestors 'none'";

/// What a page is about. No call may block.
pub(crate) trait Subject: Send + Sync + 'static {
    /// The script that draws it.
    const SCRIPT: &'static str;

    fn status(&self) -> serde_json::Value;

    fn measure(&self, metrics: &mut Metrics) -> prometheus::Result<()>;

    /// Whether it has all that it needs.
    fn is_healthy(&self) -> bool {
        true
    }

    /// Is called each second.
    fn sample(&self) {}
}

/// Serves `subject` until the process ends. A port alone is on loopback.
pub(crate) fn serve(address: &str, subject: Arc<impl Subject>) -> anyhow::Result<()> {
    let port = address.trim_start_matches(':').parse::<u16>();
    let place = port.map_or(address.to_owned(), |port| format!("127.0.0.1:{port}"));
    let failure = || format!("cannot listen at {place}");
    let wanted = place.to_socket_addrs().with_context(failure)?.next().with_context(failure)?;
    let access = Arc::new(Access::at(wanted.ip()).map_err(Usage)?);
    let listener = TcpListener::bind(wanted).with_context(failure)?;
    let address = listener.local_addr()?;
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let sampled = subject.clone();
    runtime.spawn(async move {
        loop {
            sampled.sample();
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    });
    let accept = move || runtime.block_on(accept(listener, access, subject));
    thread::Builder::new().name("tidemill-http".to_owned()).spawn(accept)?;
    tell(&format!("note: the status page is at http://{address}/"));
    Ok(())
}

async fn accept(
    listener: tokio::net::TcpListener,
    access: Arc<Access>,
    subject: Arc<impl Subject>,
) {
    let room = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            continue;
        };
        let (access, subject) = (access.clone(), subject.clone());
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, !>(answer(&request, &access, &*subject)))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).keep_alive(false).max_buf_size(REQUEST_BYTES_MAX);
        let connection = http.serve_connection(TokioIo::new(socket), service);
        tokio::spawn(
            async move { drop((tokio::time::timeout(PATIENCE, connection).await, place)) },
        );
    }
}

fn answer<S: Subject>(
    request: &Request<Incoming>,
    access: &Access,
    subject: &S,
) -> Response<String> {
    const TEXT: &str = "text/plain; charset=utf-8";
    let (ok, path) = (StatusCode::OK, request.uri().path());
    let refusal = access.refusal(request.headers(), path == "/healthz");
    let (status, kind, body) = match (refusal, path) {
        (Some((status, why)), _) => (status, TEXT, format!("{why}\n")),
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "this page is read-only\n".to_owned())
        }
        (_, "/") => (ok, "text/html; charset=utf-8", include_str!("page/index.html").to_owned()),
        (_, "/style.css") => (ok, "text/css", include_str!("page/style.css").to_owned()),
        (_, "/page.js") => (
            ok,
            "text/javascript; charset=utf-8",
            [include_str!("page/common.js"), S::SCRIPT].concat(),
        ),
        (_, "/status.json") => (ok, "application/json", subject.status().to_string()),
        (_, "/metrics") => match Metrics::of(subject) {
            Ok(text) => (ok, prometheus::TEXT_FORMAT, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string()),
        },
        (_, "/healthz") if subject.is_healthy() => (ok, TEXT, "ok\n".to_owned()),
        (_, "/healthz") => (StatusCode::SERVICE_UNAVAILABLE, TEXT, "waiting\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, TEXT, "there is no such page\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let challenge = (status == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, "Basic realm=\"tidemill\""));
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let headers = headers.into_iter().chain(challenge);
    response.headers_mut().extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}
