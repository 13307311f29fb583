//! `/metrics` for Prometheus. Nothing is measured until it is asked for, and it needs no link.

mod page;
mod text;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::ingress::{Port, plain, server};
use crate::queries::Queries;
use crate::{RunArgs, machine};
use page::Readings;
use skerry_io::lock;

/// Each holds a page in memory. More wait their turn.
const MAX_SCRAPERS: usize = 8;
/// For a whole connection, which carries one scrape. Prometheus gives up after as long.
const SCRAPE_WITHIN: Duration = Duration::from_secs(10);
const FORMAT: HeaderValue = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");

/// Never ends. It does nothing on an agent without `--metrics-listen`.
pub(crate) fn serve(args: &RunArgs, queries: Queries) -> impl Future<Output = ()> + use<> {
    let address = args.metrics_listen;
    async move {
        let Some(address) = address else { return std::future::pending().await };
        let port = Port { what: "metrics", flag: "--metrics-listen", address, most: MAX_SCRAPERS };
        port.serve(|stream, _| attend(queries.clone(), stream)).await;
    }
}

async fn attend(queries: Queries, stream: TcpStream) {
    let service = service_fn(|request| ready(Ok::<_, Infallible>(answer(&queries, &request))));
    let scrape = server().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    // A failed scrape concerns only its scraper.
    let _ = timeout(SCRAPE_WITHIN, scrape).await;
}

fn answer(queries: &Queries, request: &Request<Incoming>) -> Response<Full<Bytes>> {
    if request.uri().path() != "/metrics" {
        return plain(StatusCode::NOT_FOUND, "the metrics are at /metrics\n");
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let mut response = plain(StatusCode::OK, read(queries).page());
    response.headers_mut().insert(CONTENT_TYPE, FORMAT);
    response
}

fn read(queries: &Queries) -> Readings {
    let Queries { roster, board, health, .. } = queries;
    let mut usage = BTreeMap::new();
    for (&pod, seats) in lock(roster).iter() {
        let running = seats.iter().filter_map(|it| Some((it.logs.name.clone(), it.usage()?)));
        usage.insert(pod, running.collect());
    }
    Readings {
        is_linked: health.report().trouble.is_none(),
        totals: health.totals(),
        snapshot: board.snapshot(),
        usage,
        outboxes: queries.post.figures(),
        vitals: board.vitals(),
        memory: machine::memory(),
    }
}
