//! Finding Prometheus through a real API server.

use crate::support::servers::{Data, RECORDING};
use crate::support::*;

#[test]
#[ignore = "needs root, kube-apiserver, Prometheus and the recording"]
fn with_no_url_prometheus_is_read_through_the_service_proxy() {
    let data = Data::recording(15);
    let script = repository("tests/lab/discovery");
    shell(
        data.path(),
        &format!(
            "{} {BINARY} analyze -o json {RECORDING} >found.json 2> >(tee said >&2)",
            script.display()
        ),
    );
    assert_eq!(
        shell(data.path(), "cat found.json"),
        bootfit("analyze --sample -o json").ok()
    );
    assert!(
        shell(data.path(), "cat said").contains("reading from Service default/prometheus:9090")
    );
}
