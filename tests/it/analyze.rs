//! The command line, on the built-in sample.

use std::fs;

use crate::support::scenario::{Scenario, run, saved, scenario, shard};
use crate::support::*;

#[test]
fn the_table_fits_120_columns_with_the_worst_first() {
    let table = bootfit("analyze --sample").ok();
    assert!(table.lines().all(|line| line.chars().count() <= 120));
    assert!(
        table
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("data/notifier/app"),
        "{table}"
    );
    assert!(
        table.contains("Total requests of running pods: CPU 1.4 cores → "),
        "{table}"
    );

    let long = Scenario {
        name: "w".repeat(63),
        ..scenario(
            "1250m 12500m 10000Mi 10001Mi",
            [run(0.0, &[(600.0, 0.123, 8000.0)])],
        )
    };
    let table = bootfit_in(
        saved(shard(&[long], Default::default())),
        "analyze --from data",
    )
    .ok();
    assert!(
        table.lines().all(|line| line.chars().count() <= 120) && table.contains("10000Mi→8800Mi"),
        "{table}"
    );
}

#[test]
fn formats_carry_the_same_figures() {
    let json = bootfit("analyze --sample -o json").json();
    let yaml: serde_json::Value =
        serde_saphyr::from_str(&bootfit("analyze --sample -o yaml").ok()).unwrap();
    assert_same_advice(&json, &yaml, 0.0);
    let csv = bootfit("analyze --sample -o csv").ok();
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes())
            .deserialize()
            .map(Result::unwrap)
            .collect();
    assert_eq!(
        (
            rows.len(),
            &rows[0]["recommended_memory_limit_bytes"][..],
            &rows[0]["findings_id"][..]
        ),
        (18, "268435456", "memory-leak;steady-oom")
    );
    assert!(
        bootfit("analyze --sample -o markdown")
            .ok()
            .contains("| shop/api-gateway/nginx | 1s | 250m→10m | 1 | 512Mi→16Mi | 1Gi | low |")
    );
}

#[test]
fn explain_shows_every_start_and_the_arithmetic() {
    let text = bootfit("explain shop/search --sample").ok();
    assert_eq!(text.matches("oom-killed").count(), 7);
    assert!(text.contains("sampled peak 911Mi × 1.2 = 1094Mi"), "{text}");
    let checkout = bootfit("explain checkout -n shop --sample -o json").json();
    let message = container(&checkout, "checkout")["findings"][0]["message"]
        .as_str()
        .unwrap();
    assert!(
        message.contains("It takes 63s now, and would take about 1"),
        "{message}"
    );
    bootfit("explain shop/chekout --sample").fails(3, "did you mean checkout?");
    bootfit("explain checkout --sample").fails(2, "shop/checkout");
}

#[test]
fn fail_on_gates_by_severity() {
    assert_eq!(bootfit("analyze --sample --fail-on critical").status, 1);
    assert_eq!(
        bootfit("analyze --sample --fail-on critical -n shop").status,
        0
    );
    assert_eq!(
        bootfit("analyze --sample --fail-on warning -n shop").status,
        1
    );
    assert_eq!(bootfit("analyze --sample --fail-on loud").status, 2);
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = "\u{feff}namespaces = ['batch']\r\noutput = 'json'\r\n[overrides.'batch/queue-worker']\r\nmemory_request_floor = '100Mi'\r\n";
    fs::write(folder.path().join("bootfit.toml"), file).unwrap();
    let from_file = bootfit_in(&folder, "analyze --sample").json();
    assert_between(
        container(&from_file, "queue-worker"),
        "recommended.memory_request_bytes",
        100.0,
        100.0,
    );
    let namespace = |arguments| {
        let mut analyze = command(folder.path(), arguments);
        finish(
            analyze
                .env("BOOTFIT_NAMESPACE", "data")
                .env("BOOTFIT_FROM", "missing")
                .env("BOOTFIT_WINDOW", ""),
        )
        .json()["containers"][0]["namespace"]
            .clone()
    };
    assert_eq!(
        [
            namespace("analyze --sample"),
            namespace("analyze --sample -n shop")
        ],
        ["data", "shop"]
    );
    bootfit("analyze --sample --from x").fails(2, "only one of");
}

#[test]
fn out_writes_the_advice_charts_and_page() {
    let folder = tempfile::tempdir().unwrap();
    let printed = bootfit_in(&folder, "analyze --sample -n batch --out out --png -o json").ok();
    let read = |name: &str| fs::read(folder.path().join("out").join(name)).unwrap();
    assert_eq!(read("advice.json"), printed.as_bytes());
    assert_eq!(
        fs::read_dir(folder.path().join("out/charts"))
            .unwrap()
            .count(),
        3 * 2 * 2
    );
    assert!(read("charts/batch_Deployment_thumbnailer_worker_window.png").starts_with(b"\x89PNG"));
    assert!(
        String::from_utf8(read(
            "charts/batch_Deployment_thumbnailer_worker_starts.svg"
        ))
        .unwrap()
        .contains("end of startup")
    );
    let page = String::from_utf8(read("index.html")).unwrap();
    let addresses = page
        .replace(r#"xmlns="http://www.w3.org/2000/svg""#, "")
        .matches("://")
        .count();
    assert!(page.contains("batch/thumbnailer/worker") && addresses == 0);
}

#[test]
fn markup_formulas_and_paths_in_labels_stay_text() {
    let name = "=1+1<script>|../../x\u{1b}[2J";
    let folder = saved(shard(
        &[Scenario {
            name: name.into(),
            ..scenario("1 - 1Gi 2Gi", [run(0.0, &[(600.0, 0.1, 100.0)])])
        }],
        Default::default(),
    ));
    assert!(
        bootfit_in(&folder, "analyze --from data -o csv")
            .ok()
            .contains(",'=1+1<script>")
    );
    assert!(
        bootfit_in(&folder, "analyze --from data -o markdown")
            .ok()
            .contains(r"=1+1&lt;script>\|")
    );
    assert!(
        !bootfit_in(&folder, "analyze --from data --out out")
            .ok()
            .contains('\u{1b}')
    );
    assert!(
        !fs::read_to_string(folder.path().join("out/index.html"))
            .unwrap()
            .contains("1+1<script>")
    );
    let charts: Vec<_> = fs::read_dir(folder.path().join("out/charts"))
        .unwrap()
        .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
        .collect();
    assert!(charts.len() == 2 && charts.iter().all(|svg| svg.contains("&lt;script&gt;")));
}

#[test]
fn a_snapshot_gives_the_same_advice_and_can_be_cut() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes"), "mine").unwrap();
    bootfit_in(&folder, "snapshot notes --sample").fails(3, "is no snapshot");
    bootfit_in(&folder, "snapshot saved --sample -n shop").ok();
    bootfit_in(&folder, "snapshot saved --sample").ok();
    assert_eq!(
        bootfit_in(&folder, "analyze --from saved -o json").ok(),
        bootfit("analyze --sample -o json").ok()
    );
    // Twelve minutes in, search was still in its crash loop, under its first limit.
    let early = bootfit_in(&folder, "analyze --from saved -o json --end 1798904990").json();
    let search = container(&early, "search");
    assert!(search["steady"].is_null() && has_finding(search, "crash-loop"));
    assert_between(
        search,
        "recommended.memory_limit_bytes",
        768.0 * 2.0,
        768.0 * 2.0,
    );
    bootfit_in(&folder, "analyze --from saved --end 1700000000")
        .fails(3, "change --end or --window");
}

#[test]
fn a_snapshot_of_format_1_opens_whole() {
    let path = repository("tests/data/format-1.bootfit");
    let old = bootfit(&format!("analyze --from {} -o json", path.display())).json();
    // The sample is the same recording in today's format.
    let new = bootfit("analyze --sample -o json").json();
    assert_same_advice(&old, &new, 0.02);
    for name in ["checkout", "search", "notifier"] {
        let [old, new] = [&old, &new].map(|analysis| container(analysis, name));
        assert_eq!(
            (&old["starts"], &old["current"]),
            (&new["starts"], &new["current"])
        );
        assert!(old["probes"].is_null());
    }
}

#[test]
fn a_damaged_or_newer_snapshot_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let whole = fs::read(repository("sample-data/recording.bootfit")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for bytes in [
        &whole[..whole.len() / 2],
        &whole[..whole.len() - 30],
        &flipped,
        b"",
        b"{}",
    ] {
        fs::write(folder.path().join("bad"), bytes).unwrap();
        bootfit_in(&folder, "analyze --from bad").fails(3, "not a whole bootfit snapshot");
    }
    let mut newer = zip::ZipWriter::new(fs::File::create(folder.path().join("newer")).unwrap());
    newer
        .start_file("manifest.json", zip::write::SimpleFileOptions::default())
        .unwrap();
    std::io::Write::write_all(&mut newer, br#"{"bootfit_snapshot": 3}"#).unwrap();
    newer.finish().unwrap();
    bootfit_in(&folder, "analyze --from newer").fails(3, "upgrade bootfit");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = finish(command(&repository("."), "analyze --sample -o json").stdout(writer));
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
}
