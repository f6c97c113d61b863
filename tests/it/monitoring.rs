//! The shipped rules, alerts and dashboard.

use serde_json::{Value, json};

use crate::support::servers::{Data, Server};
use crate::support::tree::documents;
use crate::support::*;

fn read(path: &str) -> Vec<Value> {
    documents(&std::fs::read_to_string(repository(path)).unwrap())
}

#[test]
fn the_prometheus_rule_holds_the_rules() {
    assert_eq!(
        read("deploy/monitoring/prometheus-rule.yaml")[0]["spec"],
        read("queries/rules.yaml")[0]
    );
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn every_rule_and_panel_finds_series_in_a_real_cluster() {
    let (data, rules) = (Data::recording(15), read("queries/rules.yaml"));
    let rules = items(&rules[0]["groups"][0]["rules"]);
    let (server, folder) = (Server::prometheus(&data, &[]), tempfile::tempdir().unwrap());
    // A backfill cannot read its own results, so the rules that build on others take a second round.
    let backfill = |server: &Server, is_derived: bool| {
        let own = rules.iter().filter(|rule| {
            rule["record"].is_string() && rule["expr"].to_string().contains("bootfit") == is_derived
        });
        std::fs::write(
            folder.path().join("rules.json"),
            json!({"groups": [{"name": "all", "rules": Vec::from_iter(own)}]}).to_string(),
        )
        .unwrap();
        shell(
            &folder,
            &format!(
                "promtool tsdb create-blocks-from rules --start 1798904212 --end 1798906672 --url {} --output-dir blocks rules.json",
                server.url()
            ),
        );
        let recorded = Data::recording(15);
        shell(
            &folder,
            &format!("cp -r blocks/* {}/data", recorded.path().display()),
        );
        recorded
    };
    let first = backfill(&server, false);
    let second = backfill(&Server::prometheus(&first, &[]), true);
    let server = Server::prometheus(&second, &[]);
    let dashboard = read("deploy/monitoring/grafana-dashboard.json");
    for own in items(&dashboard[0]["panels"])
        .iter()
        .map(|panel| &panel["targets"][0])
        .chain(rules)
    {
        // No namespace need pass an alert's threshold.
        let query = own["expr"].as_str().unwrap().replace("$namespace", ".+");
        let query = if own["alert"].is_string() {
            query.replace(" > ", " > bool ").replace(" < ", " < bool ")
        } else {
            query
        };
        let answer = server.query(&format!("last_over_time(({query})[40m:1m])"), 1_798_906_672);
        assert!(
            !items(&answer["data"]["result"]).is_empty(),
            "{query}: {answer}"
        );
    }
}

#[test]
#[ignore = "needs promtool"]
fn the_controllers_alerts_fire_when_it_is_down_or_behind() {
    let folder = tempfile::tempdir().unwrap();
    let firing = |alert: &str, minutes: u32, count: usize| json!({"expr": format!("count(ALERTS{{alertname='{alert}',alertstate='firing'}}) or vector(0)"), "eval_time": format!("{minutes}m"), "exp_samples": [{"labels": "{}", "value": count}]});
    let series = [
        ("bootfit_controller_pods", "3x40 stale"),
        ("bootfit_controller_pods_overdue", "0x5 1x35 stale"),
    ];
    let test = json!({
        "input_series": series.map(|(series, values)| json!({"series": series, "values": values})),
        "interval": "1m",
        "promql_expr_test": [
            firing("BootfitPodsKeepStartupSize", 15, 0), firing("BootfitPodsKeepStartupSize", 30, 1),
            firing("BootfitControllerDown", 45, 0), firing("BootfitControllerDown", 55, 1),
        ],
    });
    let write = |name: &str, content: &Value| {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap()
    };
    write(
        "rules.json",
        &read("deploy/monitoring/controller.yaml")[1]["spec"],
    );
    write(
        "test.json",
        &json!({"rule_files": ["rules.json"], "tests": [test]}),
    );
    assert!(shell(&folder, "promtool test rules test.json").contains("SUCCESS"));
}
