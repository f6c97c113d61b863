//! Runs the cases in `cases.txt`, whose first lines say how to read them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::state::State;
use super::store::Store;
use super::{Context, owners, shard};
use crate::model::finding::word;
use crate::model::inventory::{Container, Life, Readiness};
use crate::model::quantity;
use crate::model::resources::{Field, Resources};
use crate::model::shard::Shard;
use crate::model::time::Window;
use crate::source::prometheus::wire::series::Series;

const SCRAPE: f64 = 30.0;
const WINDOW: Window = Window {
    start: 0.0,
    end: 600.0,
};

/// `name label=value… from TIME: VALUE…`
fn series(line: &str) -> Series {
    let (head, values) = line.split_once(": ").unwrap();
    let (head, from) = head.split_once(" from ").unwrap();
    let mut words = head.split_whitespace();
    let mut labels = BTreeMap::from([
        ("__name__", words.next().unwrap()),
        ("namespace", "shop"),
        ("pod", "web-0"),
        ("container", "app"),
    ]);
    labels.extend(words.map(|pair| pair.split_once('=').unwrap()));
    let values = values.split_whitespace().flat_map(|run| {
        let (run, count) = run.split_once('x').unwrap_or((run, "1"));
        let (first, step) = run.split_once('+').unwrap_or((run, "0"));
        let number = |text| quantity::parse(text).ok();
        (0..count.parse().unwrap())
            .map(move |index: u32| Some(number(first)? + number(step)? * f64::from(index)))
    });
    let times = (0..).map(|index| from.parse::<f64>().unwrap() + SCRAPE * f64::from(index));
    Series {
        labels: labels
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .collect(),
        samples: times
            .zip(values)
            .filter_map(|(time, value)| Some((time, value?)))
            .collect(),
    }
}

fn assembled(all: Vec<Series>) -> Shard {
    let names: BTreeSet<String> = all
        .iter()
        .map(|series| series.labels.name().to_owned())
        .collect();
    let listed = |wanted: fn(&str) -> bool| -> Vec<_> {
        all.iter()
            .map(|series| series.labels.clone())
            .filter(|labels| wanted(labels.name()))
            .collect()
    };
    let workloads = owners::group(
        "shop",
        &listed(|name| name == "container_cpu_usage_seconds_total"),
        &listed(|name| {
            name.ends_with("_owner") || name.ends_with("_reason") || name.ends_with("_info")
        }),
    );
    let state = State::of(all.clone(), &names);
    let mut store = Store::default();
    store.add_raw(all);
    let context = Context {
        cluster: None,
        namespace: "shop",
        window: WINDOW,
        step: 67.0,
        spacing: SCRAPE,
        names: &names,
        has_probes: names.contains("prober_probe_total"),
        nodes: &BTreeMap::new(),
        largest_node: Resources::default(),
    };
    shard(&context, &workloads, &store, &state).unwrap()
}

fn describe_life(life: &Life, shard: &Shard) -> String {
    let column = |name| shard.rows.column(name).unwrap();
    let rows = column("life")
        .u32()
        .unwrap()
        .iter()
        .zip(column("seconds").f64().unwrap().iter())
        .zip(column("cpu").f32().unwrap().iter());
    let work: f64 = rows
        .filter(|((id, _), _)| *id == Some(life.id))
        .filter_map(|((_, seconds), cpu)| Some(seconds? * f64::from(cpu?)))
        .sum();
    let parts = [
        life.start.map(|start| {
            format!(
                "start {start}{}",
                if life.start_estimated { "~" } else { "" }
            )
        }),
        match life.readiness {
            Readiness::Within(ready) => Some(format!("ready {}..{}", ready.start, ready.end)),
            Readiness::Never => Some("never ready".to_owned()),
            Readiness::Unknown => None,
        },
        life.exit.map(|exit| {
            format!(
                "{} {}{}",
                word(&exit.reason),
                exit.time,
                exit.code.map_or_default(|code| format!(" code {code}"))
            )
        }),
        Some(format!("{:.1} CPU-s", work.abs())),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe_container(container: &Container) -> String {
    let specs = container
        .specs
        .iter()
        .filter(|spec| spec.1 != Resources::default())
        .map(|(time, spec)| {
            format!(
                "from {time} {}",
                Field::ALL
                    .map(|field| field.readable(spec[field]))
                    .join("/")
            )
        });
    let notes = [
        container.kills_hidden.then(|| "kills hidden".to_owned()),
        container
            .killed_earlier
            .then(|| "killed earlier".to_owned()),
        container.runtime.map(|runtime| word(&runtime)),
        container.probes.map(|probes| {
            format!(
                "probe {}",
                if probes.have_failed {
                    "failed"
                } else if probes.can_kill {
                    "passes"
                } else {
                    "absent"
                }
            )
        }),
        container
            .left_in_pod
            .map(|bytes| format!("{} left in pod", quantity::memory(bytes))),
    ];
    [container.name.clone()]
        .into_iter()
        .chain(specs)
        .chain(notes.into_iter().flatten())
        .collect::<Vec<_>>()
        .join(", ")
}

fn describe(shard: &Shard) -> String {
    let mut text = String::new();
    for workload in &shard.workloads {
        for pod in &workload.pods {
            let evicted = if pod.evicted { ", evicted" } else { "" };
            writeln!(
                text,
                "{} {}: {} {}..{}{evicted}",
                workload.owner.kind,
                workload.owner.name,
                pod.name,
                pod.active.start,
                pod.active.end
            )
            .unwrap();
            for container in &pod.containers {
                writeln!(text, "  {}", describe_container(container)).unwrap();
                container
                    .lives
                    .iter()
                    .for_each(|life| writeln!(text, "    {}", describe_life(life, shard)).unwrap());
            }
        }
    }
    text
}

#[test]
fn series_become_the_pods_and_lives_that_each_case_shows() {
    let (mut cases, mut wrong) = (0, Vec::new());
    for case in include_str!("cases.txt").split("\n== ").skip(1) {
        let (given, expected) = case.split_once("\n=>\n").unwrap();
        let (title, lines) = given.split_once('\n').unwrap();
        let found = describe(&assembled(lines.lines().map(series).collect()));
        cases += 1;
        wrong.extend((found.trim() != expected.trim()).then(|| format!("{title}\n{found}")));
    }
    assert!(cases > 10 && wrong.is_empty(), "{}", wrong.join("\n"));
}
