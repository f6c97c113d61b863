//! `capacity`: packing, node loss and drains, on simulated clusters.

use bootfit::capacity::packing::{Item, Layout, Room, Sizes, pack};
use bootfit::model::inventory::Workload;
use bootfit::model::node::Node;
use bootfit::model::survey::Survey;
use bootfit::source::snapshot::Writer;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::scenario::*;
use crate::support::servers::{Data, Server};
use crate::support::*;

const NODE: Room = Room([100, 100, 6]);
const HOUR: f64 = 3600.0;

fn item() -> impl Strategy<Value = Item> {
    (1..70i64, 1..70i64, prop::option::weighted(0.3, 0..2usize)).prop_map(|(cpu, memory, apart)| {
        Item {
            size: Room([cpu, memory, 1]),
            apart,
        }
    })
}

fn packed(items: &[Item]) -> Layout {
    pack(
        items,
        Sizes {
            largest: NODE,
            nodes: &[],
        },
    )
}

fn can_share(items: &[Item], chosen: impl Iterator<Item = usize> + Clone, node: Room) -> bool {
    let groups = Vec::from_iter(chosen.clone().filter_map(|index| items[index].apart));
    let is_apart = groups.len() == std::collections::HashSet::<&usize>::from_iter(&groups).len();
    is_apart
        && (0..3).all(|kind| {
            chosen
                .clone()
                .map(|index| items[index].size.0[kind])
                .sum::<i64>()
                <= node.0[kind]
        })
}

/// By trying every subset for the first item's node.
fn optimum(items: &[Item]) -> usize {
    let mut fewest = vec![0; 1 << items.len()];
    for set in 1..fewest.len() {
        let fits = |part: &usize| {
            part & set == *part
                && can_share(
                    items,
                    (0..items.len()).filter(|index| part >> index & 1 == 1),
                    NODE,
                )
        };
        fewest[set] = 1
            + (1..=set)
                .filter(fits)
                .map(|part| fewest[set ^ part])
                .min()
                .unwrap();
    }
    fewest[fewest.len() - 1]
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_small_packing_is_the_best_and_more_demand_never_needs_fewer_nodes(items in prop::collection::vec(item(), 1..9), more in item(), growth in 0..30i64) {
        let nodes = packed(&items).sizes.len();
        prop_assert_eq!(nodes, optimum(&items));
        let mut larger = items.clone();
        larger[0].size.0[1] += growth;
        prop_assert!(packed(&larger).sizes.len() >= nodes && packed(&[items, vec![more]].concat()).sizes.len() >= nodes);
    }

    #[test]
    fn no_node_is_overfilled_and_every_pod_has_one(items in prop::collection::vec(item(), 1..150), small in 0..20usize) {
        let nodes = [vec![NODE; 3], vec![Room([50, 60, 4]); small]].concat();
        let layout = pack(&items, Sizes { largest: NODE, nodes: &nodes });
        let mut placed = layout.items.concat();
        placed.sort_unstable();
        prop_assert_eq!(placed, Vec::from_iter(0..items.len()));
        for (node, own) in layout.items.iter().enumerate() {
            prop_assert!(can_share(&items, own.iter().copied(), *nodes.get(node).unwrap_or(&NODE)));
        }
    }
}

/// `replicas` pods that boot for a minute on one core with `boot_mi`, and then use `cores` and 500Mi.
fn service(name: &str, values: &str, replicas: usize, cores: f64, boot_mi: f64) -> Scenario {
    let life = run(0.0, &[(60.0, 1.0, boot_mi), (HOUR, cores, 500.0)]);
    Scenario {
        name: name.into(),
        ..scenario(values, vec![life; replicas])
    }
}

/// Pods go round nodes of 15.9 cores and 60Gi in three zones. `adjust` has the last word.
fn cluster(
    count: usize,
    scenarios: &[Scenario],
    adjust: impl FnOnce(&mut [Node], &mut [Workload]),
) -> tempfile::TempDir {
    let node = |number: usize| Node {
        name: format!("node-{number}"),
        size: resources("15900m - 60Gi -"),
        labels: [(
            "topology_kubernetes_io_zone".to_owned(),
            (number % 3).to_string(),
        )]
        .into(),
        ..Node::default()
    };
    let (mut nodes, mut shard) = (
        Vec::from_iter((0..count).map(node)),
        shard(scenarios, Default::default()),
    );
    for (number, pod) in shard
        .workloads
        .iter_mut()
        .flat_map(|workload| &mut workload.pods)
        .enumerate()
    {
        pod.node = Some(nodes[number % count].name.clone());
    }
    adjust(&mut nodes, &mut shard.workloads);
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::new(
        std::fs::File::create(folder.path().join("data")).unwrap(),
        Survey {
            window: shard.window,
            ..Survey::default()
        },
    );
    writer.add(shard).unwrap();
    writer.add_nodes(nodes);
    writer.finish().unwrap();
    folder
}

fn planned(folder: &tempfile::TempDir, flags: &str) -> Value {
    bootfit_in(folder, &format!("capacity --from data -o json {flags}")).json()
}

fn counts(pool: &Value) -> [u64; 3] {
    ["nodes", "nodes_needed_today", "nodes_needed"].map(|key| pool[key].as_u64().unwrap())
}

#[test]
fn ten_nodes_of_oversized_pods_come_down_to_three_where_the_advice_is_followed() {
    let folder = cluster(
        10,
        &[service("web", "4 - 1Gi 2Gi", 30, 0.5, 500.0)],
        |_, _| {},
    );
    // 30 pods and a surge of 8: three on a node today, and 19 cores with the advice.
    let pool = &planned(&folder, "")["pools"][0];
    assert_eq!(
        (counts(pool), &pool["binds"], &pool["monthly_saving"]),
        ([10, 14, 3], &json!("cpu"), &Value::Null)
    );
    assert_eq!(
        planned(&folder, "--node-hour 0.5")["pools"][0]["monthly_saving"],
        7.0 * 0.5 * 730.0
    );
    assert_eq!(
        counts(&planned(&folder, "--exclude test/web")["pools"][0]),
        [10, 14, 14]
    );
    // Ten boots of 60 CPU-seconds go to two nodes, each with 15.9 cores less 5 in use.
    assert_between(
        &planned(&folder, ""),
        "node_loss.recovery_seconds",
        55.0,
        75.0,
    );
}

#[test]
fn the_pod_limit_daemon_sets_peaks_and_replicas_that_run_apart_each_bind() {
    let small = |replicas| service("web", "100m - 600Mi 1Gi", replicas, 0.1, 500.0);
    let pool = |folder| planned(&folder, "")["pools"][0].take();
    // 40 pods and a surge of 10, at 10 a node.
    let limited = pool(cluster(8, &[small(40)], |nodes, _| {
        nodes.iter_mut().for_each(|node| node.max_pods = Some(10))
    }));
    assert_eq!(
        (counts(&limited)[2], &limited["binds"]),
        (6, &json!("pods"))
    );
    let apart = pool(cluster(8, &[small(5)], |_, _| {}));
    assert_eq!(
        (
            counts(&apart)[2],
            &apart["binds"],
            &apart["nodes_needed_sharing"]
        ),
        (6, &json!("spread"), &json!(2))
    );
    // The agent leaves 1.9 cores of each node.
    let agent = Scenario {
        kind: "DaemonSet",
        ..service("agent", "14 - 600Mi 1Gi", 2, 14.0, 500.0)
    };
    assert_eq!(
        counts(&pool(cluster(2, &[agent, small(32)], |_, _| {})))[1],
        4
    );
    let after_a_peak = |is_scaled| {
        counts(&pool(cluster(
            2,
            &[service("web", "4 - 1Gi 2Gi", 12, 4.0, 500.0)],
            |_, workloads| {
                workloads[0].is_scaled = is_scaled;
                workloads[0].pods[3..]
                    .iter_mut()
                    .for_each(|pod| pod.active.end -= 1800.0);
            },
        )))[1]
    };
    assert_eq!([false, true].map(after_a_peak), [3, 6]);
}

#[test]
fn pools_come_from_labels_or_sizes_and_pods_stay_in_theirs() {
    let folder = cluster(
        6,
        &[service("web", "4 - 1Gi 2Gi", 12, 0.5, 500.0)],
        |nodes, _| {
            nodes[0].size = resources("8 - 30Gi -");
            for (node, team) in nodes[1..3].iter_mut().zip(["a", "b"]) {
                node.labels.extend([
                    ("karpenter_sh_nodepool".into(), "spot".into()),
                    ("example_com_team".into(), team.into()),
                ]);
            }
        },
    );
    let pools = |flags| {
        Vec::from_iter(
            items(&planned(&folder, flags)["pools"])
                .iter()
                .map(|pool| format!("{} {}", pool["nodes"], pool["name"].as_str().unwrap())),
        )
    };
    assert_eq!(
        pools(""),
        ["3 15.9 cores, 60Gi", "1 8 cores, 30Gi", "2 spot"]
    );
    assert_eq!(pools("--pool-label example.com/team")[2..], ["1 a", "1 b"]);
    bootfit_in(
        &folder,
        "capacity --from data --pool-label example.com/taem",
    )
    .fails(2, "did you mean example_com_team");
}

#[test]
fn boot_peaks_that_pass_a_nodes_memory_are_named_with_a_cure() {
    let result = planned(
        &cluster(
            3,
            &[service("heavy", "1 - 8Gi 16Gi", 24, 0.5, 12_000.0)],
            |_, _| {},
        ),
        "",
    );
    let risk = &result["node_loss"]["at_risk"][0];
    assert_eq!(
        (&risk["workload"], &risk["danger"], &risk["cure"]),
        (&json!("heavy"), &json!("memory"), &json!("two-phases")),
        "{result:#}"
    );
    assert!(result["pools"][0]["zone_loss"]["recovery_seconds"].is_number());
}

#[test]
fn a_budget_sets_the_pace_of_a_drain_or_blocks_it() {
    let pool = |allowed| {
        planned(
            &cluster(
                2,
                &[service("web", "1 - 1Gi 2Gi", 8, 0.5, 500.0)],
                |_, workloads| workloads[0].disruptions_allowed = allowed,
            ),
            "",
        )["pools"][0]
            .take()
    };
    let [free, one_by_one] =
        [None, Some(1)].map(|allowed| number(&pool(allowed), "replace_all_seconds").unwrap());
    assert_eq!(one_by_one, 4.0 * free);
    let blocked = pool(Some(0));
    assert_eq!(
        (
            &blocked["replace_all_seconds"],
            &blocked["blocks_drain"][0]["workload"]
        ),
        (&Value::Null, &json!("web"))
    );
}

#[test]
fn the_sample_has_its_node_and_a_snapshot_of_a_part_has_none() {
    let folder = tempfile::tempdir().unwrap();
    let result = bootfit_in(&folder, "capacity --sample -o json --out page").json();
    assert!(
        counts(&result["pools"][0])[0] == 1
            && number(&result, "node_loss.recovery_seconds") > Some(10.0)
            && folder.path().join("page/charts/recovery-0.svg").exists()
    );
    bootfit_in(&folder, "snapshot part --sample -n shop").ok();
    bootfit_in(&folder, "capacity --from part").fails(3, "without --namespace");
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn labels_pod_limits_and_budgets_are_read_and_missing_nodes_are_named() {
    let copies = |series: relabel::Series| {
        let like = |name: &str, labels: &[(&str, &str)], value: f64| {
            let own = relabel::Series {
                name: name.into(),
                samples: series
                    .samples
                    .iter()
                    .map(|sample| (sample.0, value))
                    .collect(),
                ..series.clone()
            };
            labels
                .iter()
                .fold(own.without(&["resource", "unit"]), |own, (label, value)| {
                    own.with(label, value)
                })
        };
        let budget = [
            ("namespace", "shop"),
            ("poddisruptionbudget", "checkout-pdb"),
        ];
        let is_the_one =
            series.name == "kube_node_status_allocatable" && series.labels["resource"] == "cpu";
        let added = [
            like(
                "kube_node_labels",
                &[("label_eks_amazonaws_com_nodegroup", "general")],
                1.0,
            ),
            like(
                "kube_poddisruptionbudget_status_expected_pods",
                &budget,
                1.0,
            ),
            like(
                "kube_poddisruptionbudget_status_desired_healthy",
                &budget,
                1.0,
            ),
        ];
        let is_the_limit = series
            .labels
            .get("resource")
            .is_some_and(|name| name == "pods")
            && series.name.starts_with("kube_node");
        let own = if is_the_limit {
            like(&series.name, &[("resource", "pods")], 5.0)
        } else {
            series.clone()
        };
        Vec::from_iter(added.into_iter().filter(|_| is_the_one).chain([own]))
    };
    let capacity = |data: Data| {
        let server = Server::prometheus(&data, &[]);
        bootfit(&format!(
            "capacity --prometheus {} --end 1798906672 --window 41m -o json",
            server.url()
        ))
    };
    let pool = capacity(relabel::store(copies)).json()["pools"][0].take();
    assert_eq!(
        [
            &pool["name"],
            &pool["binds"],
            &pool["blocks_drain"][0]["workload"]
        ],
        [&json!("general"), &json!("pods"), &json!("checkout")],
        "{pool:#}"
    );
    capacity(relabel::store(|series| series.unless_named(&["kube_node"])))
        .fails(3, "kube_node_status_allocatable");
}
