//! The controller's counters, served with its health.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;
use http_body_util::Full;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::runtime::reflector::Store;
use tokio::net::TcpListener;

use super::decide::decide;
use super::pod::Pod;

#[derive(Default)]
pub struct Counters {
    pub shrunk: AtomicU64,
    pub grown: AtomicU64,
    pub conflicts: AtomicU64,
    pub refusals: AtomicU64,
    pub errors: AtomicU64,
}

fn answer(path: &str, counters: &Counters, stores: &[Store<Pod>]) -> (StatusCode, String) {
    use futures::FutureExt;
    let results = [
        ("shrunk", &counters.shrunk),
        ("grown", &counters.grown),
        ("conflict", &counters.conflicts),
        ("refused", &counters.refusals),
    ];
    match path {
        "/healthz" => (StatusCode::OK, "ok\n".to_owned()),
        "/readyz"
            if stores
                .iter()
                .all(|store| store.wait_until_ready().now_or_never().is_some()) =>
        {
            (StatusCode::OK, "ok\n".to_owned())
        }
        "/readyz" => (
            StatusCode::SERVICE_UNAVAILABLE,
            "pods are not listed yet\n".to_owned(),
        ),
        "/metrics" => {
            let resizes: String = results
                .iter()
                .map(|(result, count)| {
                    format!(
                        "bootfit_controller_resizes_total{{result=\"{result}\"}} {}\n",
                        count.load(Relaxed)
                    )
                })
                .collect();
            let text = format!(
                "# HELP bootfit_controller_resizes_total Resize requests, by result.\n# TYPE bootfit_controller_resizes_total counter\n{resizes}\
                 # HELP bootfit_controller_errors_total Failed calls and lost watches.\n# TYPE bootfit_controller_errors_total counter\nbootfit_controller_errors_total {}\n\
                 # HELP bootfit_controller_pods Pods being watched.\n# TYPE bootfit_controller_pods gauge\nbootfit_controller_pods {}\n\
                 # HELP bootfit_controller_pods_overdue Pods that keep their startup size past their time.\n# TYPE bootfit_controller_pods_overdue gauge\nbootfit_controller_pods_overdue {}\n",
                counters.errors.load(Relaxed),
                stores.iter().map(Store::len).sum::<usize>(),
                stores
                    .iter()
                    .flat_map(Store::state)
                    .filter(|pod| decide(pod, chrono::Utc::now().timestamp() as f64).is_overdue())
                    .count()
            );
            (StatusCode::OK, text)
        }
        _ => (
            StatusCode::NOT_FOUND,
            "try /healthz, /readyz or /metrics\n".to_owned(),
        ),
    }
}

pub async fn serve(listener: TcpListener, counters: Arc<Counters>, stores: Arc<[Store<Pod>]>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            continue;
        };
        let (counters, stores) = (counters.clone(), stores.clone());
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            let (status, text) = answer(request.uri().path(), &counters, &stores);
            let reply = http::Response::builder()
                .status(status)
                .header("content-type", "text/plain; version=0.0.4")
                .body(Full::new(bytes::Bytes::from(text)));
            async { Ok::<_, Infallible>(reply.expect("the status and header are valid")) }
        });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}
