//! The namespace report, and the pages.

use serde_json::Value;

use crate::support::scenario::*;
use crate::support::servers::{Data, FLEET_END, Server};
use crate::support::*;

fn namespace<'a>(report: &'a Value, name: &str) -> &'a Value {
    items(&report["namespaces"])
        .iter()
        .find(|row| row["namespace"] == name)
        .unwrap()
}

fn summary(row: &Value) -> String {
    items(&row["summary"])
        .iter()
        .map(|sentence| sentence.as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn shop_is_over_requested_with_throttled_boots() {
    let report = bootfit("report --sample -o json").json();
    let shop = namespace(&report, "shop");
    assert_eq!(
        (
            shop["verdict"].as_str(),
            &shop["previous"],
            &shop["monthly_saving"]
        ),
        (Some("troubled"), &Value::Null, &Value::Null)
    );
    assert_eq!(shop["ratio_verdict"], "over-requested");
    assert!(number(shop, "young_throttled_ratio") > number(shop, "old_throttled_ratio"));
    assert_eq!(shop["throttled_boots"][0], "checkout");
    assert!(
        ["catalog", "api-gateway"]
            .iter()
            .all(|name| items(&shop["over_requested_by"]).contains(&(*name).into()))
    );
    assert!(
        number(shop, "advised_memory_ratio") < Some(1.5)
            && number(shop, "memory_excess.sized_for_boot") > Some(500.0 * MI)
    );
    assert_eq!(report["restart_most"][0]["workload"], "search");
    assert_eq!(
        ["3", "10", "over-requested", "at-risk", "troubled"]
            .map(|limit| bootfit(&format!("report --sample --fail-on {limit}")).status),
        [1, 0, 1, 0, 1]
    );
}

#[test]
fn a_partly_covered_window_before_is_shown_as_such() {
    let report = bootfit("report --sample --window 30m -o json").json();
    let shop = namespace(&report, "shop");
    assert_between(shop, "previous.coverage", 0.25, 0.4);
    assert_between(shop, "previous.memory_ratio", 2.0, 5.0);
    assert!(
        summary(shop).contains("no trend, since only 3"),
        "{}",
        summary(shop)
    );
}

#[test]
fn no_usage_or_no_requests_gets_words() {
    for (spec, cores, verdict) in [
        ("- - - -", 0.1, "no-requests"),
        ("1 - 100Mi -", 0.0, "no-usage"),
    ] {
        let folder = saved(shard(
            &[scenario(spec, [run(0.0, &[(3600.0, cores, 100.0)])])],
            Default::default(),
        ));
        let row = &bootfit_in(&folder, "report --from data -o json").json()["namespaces"][0];
        assert!(
            row["verdict"] == verdict
                && row["cpu_ratio"].is_null()
                && summary(row).contains("so there is no ratio"),
            "{row}"
        );
        for format in ["table", "csv", "openmetrics"] {
            let text = bootfit_in(&folder, &format!("report --from data -o {format}")).ok();
            assert!(!text.contains("inf") && !text.contains("NaN"), "{text}");
        }
    }
}

#[test]
fn history_and_prices() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str| bootfit_in(&folder, arguments);
    run("snapshot first --sample --window 10m --end 1798904872").ok();
    std::fs::write(
        folder.path().join("second.json"),
        run("report --sample --window 10m --end 1798905472 -o json").ok(),
    )
    .unwrap();
    std::fs::write(
        folder.path().join("bootfit.toml"),
        "[report.prices]\ncore_hour = 1\ngib_hour = 0\ncurrency = 'EUR'",
    )
    .unwrap();
    let report = run("report --sample --window 10m -o json --history first second.json").json();
    let ends: Vec<_> = items(&namespace(&report, "shop")["history"])
        .iter()
        .map(|figures| number(figures, "window.end").unwrap() - 1_798_904_872.0)
        .collect();
    assert_eq!(ends, [0.0, 600.0, 1200.0]);
    let best = &report["free_most"][0];
    assert_between(
        best,
        "monthly_saving",
        729.9 * number(best, "freed_cpu_cores").unwrap(),
        730.1 * number(best, "freed_cpu_cores").unwrap(),
    );
    run("report --sample --history bootfit.toml").fails(3, "not a whole bootfit snapshot");
}

#[test]
fn a_namespaces_name_stays_text_in_every_format() {
    let mut odd = shard(
        &[scenario("1 - 1Gi 1Gi", [run(0.0, &[(3600.0, 0.1, 100.0)])])],
        Default::default(),
    );
    odd.namespace.name = "=cmd\"<img>\n|".into();
    let folder = saved(odd);
    for (format, spelling) in [
        ("csv", "'=cmd"),
        ("openmetrics", r#"namespace="=cmd\"<img>\n|""#),
        ("markdown", "&lt;img"),
        ("html", "&lt;img&gt;"),
    ] {
        let text = bootfit_in(&folder, &format!("report --from data -o {format}")).ok();
        assert!(
            text.contains(spelling) && (!spelling.contains('&') || !text.contains("<img>")),
            "{format}"
        );
    }
}

#[test]
#[ignore = "needs Prometheus and numpy"]
fn both_weeks_ratios_are_within_5_percent_of_promql() {
    let data = Data::fleet("--seed 108 --workloads 40 --days 14");
    let server = Server::prometheus(&data, &[]);
    let report = server.json(&format!("report --end {FLEET_END}"));
    let used = [
        r#"rate(container_cpu_usage_seconds_total{container!=""}[2m])"#,
        r#"container_memory_working_set_bytes{container!=""}"#,
    ];
    let mut worst = 0.0f64;
    for (week, path) in [(0, ""), (1, "previous.")] {
        for (resource, used) in ["cpu", "memory"].into_iter().zip(used) {
            let summed =
                |series: &str| format!("sum_over_time(sum by (namespace) ({series})[7d:2m])");
            let query = format!(
                "{} / {}",
                summed(&format!(
                    "kube_pod_container_resource_requests{{resource=\"{resource}\"}}"
                )),
                summed(used)
            );
            let direct = server.query(&query, FLEET_END - week * 7 * 86400);
            assert_eq!(
                items(&direct["data"]["result"]).len(),
                items(&report["namespaces"]).len()
            );
            for row in items(&direct["data"]["result"]) {
                let ours = number(
                    namespace(&report, row["metric"]["namespace"].as_str().unwrap()),
                    &format!("{path}{resource}_ratio"),
                )
                .unwrap();
                worst = worst.max(
                    (ours / row["value"][1].as_str().unwrap().parse::<f64>().unwrap() - 1.0).abs(),
                );
            }
        }
    }
    println!("the largest difference is {:.2}%", 100.0 * worst);
    assert!(worst <= 0.05);
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_ingests_the_gauges() {
    let folder = tempfile::tempdir().unwrap();
    bootfit_in(&folder, "report --sample --out .").ok();
    shell(&folder, "promtool check metrics <report.om");
    assert!(shell(&folder, "cat report.om").ends_with("# EOF\n"));
}

#[test]
#[ignore = "needs Chromium and Node.js"]
fn a_browser_sorts_searches_and_drills_down() {
    for command in ["analyze", "report"] {
        let folder = tempfile::tempdir().unwrap();
        bootfit_in(&folder, &format!("{command} --sample --out .")).ok();
        shell(
            &folder,
            &format!(
                "node {} index.html",
                repository("tests/browser/drive.js").display()
            ),
        );
    }
}

#[test]
fn the_sample_is_described_as_it_is() {
    let report = bootfit("report --sample -o json").json();
    assert_eq!(
        [
            &report["total"]["verdict"],
            &namespace(&report, "batch")["verdict"]
        ],
        ["troubled"; 2]
    );
    assert!(summary(namespace(&report, "data")).contains("notifier: it leaks memory"));
    assert_between(&report, "total.cpu_ratio", 3.0, 7.0);
    assert_between(&report, "nodes.needed_with_advice", 2.0, 2.0);
    assert!(bootfit("report --sample -n shop -o json").json()["nodes"].is_null());

    let quiet = bootfit("report --sample --window 10m --end 1798905700 -n batch").ok();
    assert!(
        quiet.contains("No request or limit was seen to change") && !quiet.contains("worked"),
        "{quiet}"
    );
    let killed = bootfit("report --sample --window 15m --end 1798905400 -o json").json();
    assert!(!summary(namespace(&killed, "shop")).contains("improved"));
    let table = bootfit("analyze --sample -n shop").ok();
    assert!(
        table.contains("50m→") && table.contains("template 300m"),
        "{table}"
    );
}

#[test]
fn a_figure_summed_over_replicas_says_so() {
    let replicas = (0..3).map(|pod| run(f64::from(pod), &[(7200.0, 0.1, 100.0)]));
    let text = bootfit_in(
        saved(shard(
            &[scenario("1 - 1Gi 1Gi", replicas)],
            Default::default(),
        )),
        "explain test/app --from data",
    )
    .ok();
    let line = |name: &str| {
        text.lines()
            .find(|line| line.starts_with(name))
            .unwrap()
            .to_owned()
    };
    assert!(
        line("Length").ends_with("120min") && line("Summed over replicas").ends_with("6h"),
        "{text}"
    );
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn a_harmful_change_is_named_first() {
    let data = Data::after_change();
    let server = Server::prometheus(&data, &[]);
    let report = server.json("report --end 1799087969 --window 23m");
    let harmed = Vec::from_iter(
        items(&report["troubles"])
            .iter()
            .take(2)
            .map(|own| format!("{} {}", own["workload"], own["what"][0])),
    );
    assert_eq!(
        harmed,
        ["lookup", "orders"].map(|name| format!(r#""{name}" "a change made it worse""#))
    );
}

#[test]
fn out_replaces_and_removes_only_its_own_files() {
    let folder = tempfile::tempdir().unwrap();
    let (run, path) = (
        |flags: &str| bootfit_in(&folder, &format!("{flags} --sample --out site")),
        |name: &str| folder.path().join("site").join(name),
    );
    let (stale, mine) = (
        path("charts/data_Deployment_notifier_app_window.svg"),
        path("charts/mine_is_named_like_theirs_window.svg"),
    );
    run("analyze").ok();
    run("report").ok();
    std::fs::write(&mine, "mine").unwrap();
    run("report -n shop").ok();
    assert!(!stale.exists() && mine.exists() && path("advice.json").exists());

    let page = std::fs::read(path("index.html")).unwrap();
    std::fs::write(path("report.md"), "my notes").unwrap();
    run("report").fails(3, "report.md is not as bootfit wrote it");
    assert!(std::fs::read(path("index.html")).unwrap() == page && !stale.exists());
    assert_eq!(
        std::fs::read_to_string(path("report.md")).unwrap(),
        "my notes"
    );

    // As the first release left it.
    std::fs::remove_file(path(".bootfit-files.json")).unwrap();
    std::fs::rename(&mine, path("charts/logo.svg")).unwrap();
    std::fs::write(&stale, "<svg/>").unwrap();
    std::fs::write(
        path("index.html"),
        "<title>bootfit namespace report</title><style>",
    )
    .unwrap();
    run("report -n shop").ok();
    assert!(!stale.exists() && path("charts/logo.svg").exists());
}

#[test]
fn a_folder_keeps_its_history_and_another_fleets_total_is_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let lengths = |flags: &str| {
        let report = bootfit_in(
            &folder,
            &format!("report --sample --window 5m --out . --keep-history -o json {flags}"),
        )
        .json();
        [&report["total"], namespace(&report, "shop")].map(|own| items(&own["history"]).len())
    };
    assert_eq!(
        [
            lengths("--end 1798905000"),
            lengths("--end 1798905900"),
            lengths("-n shop")
        ],
        [[1, 1], [3, 3], [1, 5]]
    );
}
