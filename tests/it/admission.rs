//! The admission model against the real API server, on generated policies and pods.

use bootfit::manifest::pod::Template;
use bootfit::model::finding::word;
use bootfit::policy::admission::admit;
use bootfit::policy::inventory::{Inventory, Source};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, namespace};
use crate::support::servers::wait_until;
use crate::support::tree::merged;

const POLICIES: usize = 200;
const PODS_EACH: usize = 5;
/// Few values, so that cases often sit exactly on a bound.
const CPU: [&str; 6] = ["50m", "100m", "0.25", "500m", "1", "3"];
const MEMORY: [&str; 6] = ["32Mi", "64Mi", "200M", "256Mi", "1Gi", "3Gi"];

/// Each key with the given chance, in rising order of value as the API server demands.
fn rising(keys: &'static [&'static str], chance: f64) -> impl Strategy<Value = Value> {
    let ranks = || {
        (
            prop::collection::vec(0..CPU.len(), keys.len()),
            prop::collection::vec(prop::bool::weighted(chance), keys.len()),
        )
    };
    [ranks(), ranks()].prop_map(move |resources| {
        let mut value = json!({});
        for ((name, scale), (mut ranks, given)) in [("cpu", CPU), ("memory", MEMORY)]
            .into_iter()
            .zip(resources)
        {
            ranks.sort();
            (0..keys.len())
                .filter(|index| given[*index])
                .for_each(|index| value[keys[index]][name] = scale[ranks[index]].into());
        }
        value
    })
}

fn limit_range() -> impl Strategy<Value = Value> {
    let ratio = prop::option::weighted(0.2, (prop::sample::select(&["cpu", "memory"][..]), 1..5u8));
    (prop_oneof![4 => rising(&["min", "defaultRequest", "default", "max"], 0.3), 1 => Just(json!({}))], rising(&["min", "max"], 0.1), ratio).prop_map(|(mut container, pod, ratio): (Value, Value, Option<(&str, u8)>)| {
        // The API server refuses a ratio that a minimum and a maximum together rule out.
        if let Some((name, ratio)) = ratio.filter(|(name, _)| container["min"][name].is_null()) {
            container["maxLimitRequestRatio"][name] = ratio.into();
        }
        json!({"kind": "LimitRange", "spec": {"limits": [merged(container, json!({"type": "Container"})), merged(pod, json!({"type": "Pod"}))]}})
    })
}

fn quota() -> impl Strategy<Value = Value> {
    let class = |operator| json!({"scopeName": "PriorityClass", "operator": operator, "values": ["system-cluster-critical"]});
    let named = ["Terminating", "NotTerminating", "NotBestEffort"]
        .map(|name| json!({"scopeName": name, "operator": "Exists"}));
    let scope = prop::option::weighted(
        0.4,
        prop::sample::select([&named[..], &[class("In"), class("NotIn")]].concat()),
    );
    let keys = [
        "cpu",
        "requests.cpu",
        "limits.cpu",
        "memory",
        "requests.memory",
        "limits.memory",
    ];
    (prop::sample::subsequence(keys.to_vec(), 0..3), 4..6usize, 0..4usize, scope).prop_map(|(keys, hard, used, scope)| {
        let amounts = |rank: usize| keys.iter().map(|key| (*key, if key.ends_with("cpu") { CPU[rank] } else { MEMORY[rank] })).collect::<Value>();
        let selector = scope.map(|scope| json!({"matchExpressions": [scope]}));
        json!({"kind": "ResourceQuota", "spec": {"hard": amounts(hard), "scopeSelector": selector}, "status": {"used": amounts(used)}})
    })
}

fn pod() -> impl Strategy<Value = Value> {
    let equal = rising(&["limits"], 1.0);
    let block = || prop_oneof![4 => rising(&["requests", "limits"], 0.7), 1 => Just(json!({}))];
    let blocks = prop_oneof![4 => prop::collection::vec(block(), 1..4), 1 => prop::collection::vec(equal, 1..3), 1 => Just(vec![json!({})])];
    (blocks, any::<[bool; 2]>(), 0..3usize, any::<[bool; 2]>()).prop_map(|(blocks, sidecars, inits, [has_deadline, is_critical])| {
        let mut containers: Vec<Value> = blocks.into_iter().enumerate().map(|(index, block)| json!({"name": format!("c{index}"), "image": "i", "resources": block})).collect();
        let mut inits: Vec<Value> = containers.drain(..inits.min(containers.len() - 1)).collect();
        inits.iter_mut().zip(sidecars).for_each(|(init, is_sidecar)| init["restartPolicy"] = is_sidecar.then_some("Always").into());
        json!({"kind": "Pod", "spec": {
            "containers": containers, "initContainers": inits,
            "activeDeadlineSeconds": has_deadline.then_some(60), "priorityClassName": is_critical.then_some("system-cluster-critical"),
        }})
    })
}

#[test]
#[ignore = "needs kube-apiserver"]
fn the_model_agrees_on_admission_defaults_and_qos() {
    let cluster = Cluster::start();
    let mut runner = proptest::test_runner::TestRunner::new(crate::support::seeded(1));
    let cases = prop::collection::vec(
        (
            limit_range(),
            quota(),
            prop::collection::vec(pod(), PODS_EACH),
        ),
        POLICIES,
    );
    let placed = |object: &Value, index: usize| {
        merged(
            object.clone(),
            json!({"apiVersion": "v1", "metadata": {"name": "case", "namespace": format!("n{index}")}}),
        )
    };
    let mut cases = cases.new_tree(&mut runner).unwrap().current();
    // Admission reads from caches that fill in order: once this last case is enforced, all are.
    let last = [
        json!({"kind": "LimitRange", "spec": {"limits": [{"type": "Container", "default": {"cpu": "7"}}]}}),
        json!({"kind": "ResourceQuota", "spec": {"hard": {"cpu": "1"}}}),
    ];
    let bare = json!({"kind": "Pod", "spec": {"containers": [{"name": "c", "image": "i"}]}});
    cases.push((last[0].clone(), last[1].clone(), Vec::new()));
    for (index, (range, quota, _)) in cases.iter().enumerate() {
        [
            namespace(&format!("n{index}")),
            placed(range, index),
            placed(quota, index),
        ]
        .iter()
        .for_each(|object| drop(cluster.create(object)));
    }
    wait_until("the last policy is enforced", || {
        cluster
            .admit(&placed(&bare, POLICIES))
            .is_err_and(|reason| reason.contains("requested: cpu=7"))
    });

    let mut outcomes = std::collections::BTreeMap::<String, usize>::new();
    for (index, (range, quota, pods)) in cases.iter().enumerate() {
        let objects = [placed(range, index), placed(quota, index)];
        let policy = Inventory::of(&objects.each_ref().map(Source::live), &[], false)
            .policy(&format!("n{index}"));
        for pod in pods {
            let shape = |pod: &Value| Template::of(pod).unwrap().shape().unwrap();
            let (real, modelled) = (
                cluster.admit(&placed(pod, index)),
                admit(&policy, &shape(pod)),
            );
            assert_eq!(
                modelled
                    .as_ref()
                    .ok()
                    .map(|pod| (pod.containers.clone(), word(&pod.qos()))),
                real.as_ref().ok().map(|pod| (
                    shape(pod).containers,
                    pod["status"]["qosClass"].as_str().unwrap().to_owned()
                )),
                "{range}\n{quota}\n{pod}\n{:?} against {:?}",
                modelled.as_ref().err(),
                real.as_ref().err()
            );
            *outcomes
                .entry(modelled.map_or_else(|rejection| rejection.by, |pod| word(&pod.qos())))
                .or_default() += 1;
        }
    }
    println!("{outcomes:?}");
    assert!(
        outcomes.len() == 6 && outcomes.values().all(|count| *count >= 5),
        "too few of some outcome: {outcomes:?}"
    );
}
