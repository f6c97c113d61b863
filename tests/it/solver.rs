//! Properties of advice and of patches, over simulated containers and policies.

use bootfit::manifest::patch::{Options, standalone};
use bootfit::manifest::yaml::Style;
use bootfit::model::advice::Advice;
use bootfit::model::finding::FindingId;
use bootfit::model::inventory::{HpaTarget, Namespace, Owner};
use bootfit::model::json::{read_resources, resources_block};
use bootfit::model::policy::{Bounds, Demands, LimitRange, Policy, Quota, Rule};
use bootfit::model::profile::*;
use bootfit::model::resources::{Field, Resource, Resources, Role};
use bootfit::model::settings::{QosChoice, Settings};
use bootfit::model::units::Size;
use bootfit::policy::admission::{PodShape, admit};
use bootfit::sizing::{advise, solve::solve};
use proptest::option::{of, weighted};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::support::MI;
use crate::support::tree::{Tree, documents, merged};
use serde_json::json;

fn amount(resource: Resource) -> impl Strategy<Value = f64> {
    (1..60u32).prop_map(move |steps| match resource {
        Resource::Cpu => f64::from(steps * steps) / 1000.0,
        Resource::Memory => f64::from(steps * steps + 20) * MI,
    })
}

/// Guaranteed one time in three; otherwise either limit may be missing.
fn current() -> impl Strategy<Value = Resources> {
    let pair = |resource| (amount(resource), of(1..5u32));
    (pair(Resource::Cpu), pair(Resource::Memory), 0..3).prop_map(|(cpu, memory, class)| {
        Resources::from_fn(|field| {
            let (request, times) = [cpu, memory][field.resource() as usize];
            let times = if field.is_limit() && class > 0 {
                times?
            } else {
                1
            };
            Some(field.resource().round_up(request * f64::from(times)))
        })
    })
}

fn policy() -> impl Strategy<Value = Policy> {
    let ratio = || weighted(0.3, select(vec![1.0, 1.5, 4.0]));
    let range = move |resource| {
        let bounds = (
            weighted(0.3, amount(resource)),
            weighted(0.3, 4..40u32),
            ratio(),
        );
        weighted(0.4, bounds).prop_map(move |bounds| {
            let (min, times, max_ratio) = bounds?;
            let max = times.map(|times| f64::from(times) * min.unwrap_or(100.0 * resource.unit()));
            Some(Bounds {
                min,
                max,
                max_ratio,
                ..Bounds::new(resource, false)
            })
        })
    };
    let rule = weighted(0.4, (of(amount(Resource::Memory)), any::<bool>(), ratio()));
    let quota = weighted(0.4, (select(Field::ALL.to_vec()), 1..20u32));
    (range(Resource::Cpu), range(Resource::Memory), rule, quota).prop_map(
        |(cpu, memory, rule, quota)| Policy {
            limit_ranges: vec![LimitRange {
                name: "range".into(),
                bounds: cpu.into_iter().chain(memory).collect(),
            }],
            rules: Vec::from_iter(rule.map(|(most, needs_cpu_limit, max_memory_ratio)| Rule {
                object: "ClusterPolicy cap".into(),
                demands: Demands {
                    required: Vec::from_iter(needs_cpu_limit.then_some(Field::CpuLimit)),
                    max: Resources {
                        memory_limit_bytes: most,
                        ..Resources::default()
                    },
                    max_memory_ratio,
                    ..Demands::default()
                },
            })),
            quotas: Vec::from_iter(quota.map(|(counted, size)| Quota {
                name: "team".into(),
                hard: Resources::from_fn(|field| {
                    (field == counted).then(|| f64::from(size) * 1000.0 * field.resource().unit())
                }),
                ..Quota::default()
            })),
            incomplete: false,
        },
    )
}

fn workload() -> impl Strategy<Value = WorkloadProfile> {
    let usage = (
        amount(Resource::Cpu),
        amount(Resource::Memory),
        1..4u32,
        1..200u32,
    );
    let trouble = (
        prop::bool::weighted(0.2),
        prop::bool::weighted(0.3),
        prop::bool::weighted(0.8),
    );
    let scaling = weighted(0.3, (select(Resource::ALL.to_vec()), 30..95u32));
    (current(), usage, trouble, scaling, 1..5u32).prop_map(
        |(current, usage, trouble, scaling, replicas)| {
            let ((cores, bytes, spike, work), (killed, throttled, marked)) = (usage, trouble);
            let peak =
                (bytes * f64::from(spike)).min(current.memory_limit_bytes.unwrap_or(f64::MAX));
            let (bytes, work) = (bytes.min(peak), f64::from(work));
            let kill = Kill {
                time: 0.0,
                age_seconds: None,
                phase: Phase::Steady,
                memory_limit_bytes: current.memory_limit_bytes,
                child: false,
                memory_used_bytes: Some(peak),
                came_up: true,
            };
            let profile = Profile {
                name: "app".into(),
                current: Some(current),
                starts: vec![Start {
                    finished: true,
                    ..Start::default()
                }],
                startup: Some(Startup {
                    seconds: Some(work),
                    slowest_seconds: Some(work),
                    cpu_seconds: Some(work),
                    memory_peak_bytes: Some(peak),
                    throttled_ratio: current.cpu_limit_cores.map(|_| f64::from(throttled)),
                    ..Startup::default()
                }),
                steady: Some(Steady {
                    seconds: 1e6,
                    span_seconds: 1e6,
                    cpu_p95_cores: Some(cores),
                    cpu_peak_cores: Some(cores),
                    memory_p95_bytes: Some(bytes),
                    memory_max_bytes: Some(bytes),
                    ..Steady::default()
                }),
                kills: Vec::from_iter(killed.then_some(kill)),
                memory: MemoryEvidence {
                    startup_max: Some(peak),
                    high_water: marked.then_some(peak),
                    high_water_complete: marked,
                    ..MemoryEvidence::default()
                },
                status_known: true,
                ..Profile::default()
            };
            let target = |(resource, percent): (Resource, u32)| HpaTarget {
                name: "app".into(),
                resource,
                container: None,
                percent: percent.into(),
            };
            WorkloadProfile {
                owner: Owner {
                    kind: "Deployment".into(),
                    name: "app".into(),
                    guessed: false,
                },
                replicas,
                max_surge: 1,
                hpa_targets: Vec::from_iter(scaling.map(target)),
                containers: vec![profile],
                ..WorkloadProfile::default()
            }
        },
    )
}

fn is_admitted(policy: &Policy, resources: Resources) -> bool {
    let policy = Policy {
        quotas: Vec::new(),
        ..policy.clone()
    };
    admit(&policy, &PodShape::of([(Role::App, resources)])).is_ok()
}

#[track_caller]
fn assert_safe(advice: &Advice, to: Resources, policy: &Policy) {
    let (old, new) = (Size::from(advice.current), Size::from(to));
    let peak = advice.startup.unwrap().memory_peak_bytes.unwrap();
    if new[Field::MemoryLimit] < old[Field::MemoryLimit] {
        assert!(
            to.memory_limit_bytes.unwrap() >= peak,
            "{to:?} is under {peak}"
        );
    }
    assert!(
        is_admitted(policy, to) || !is_admitted(policy, advice.current),
        "{to:?} is refused"
    );
    for (quota, field) in policy
        .quotas
        .iter()
        .flat_map(|quota| Field::ALL.map(|field| (quota, field)))
    {
        if let (Some(hard), Some(value), true) =
            (quota.hard[field], to[field], new[field] > old[field])
        {
            assert!(
                f64::from(advice.replicas + 1) * value <= hard + 1e-6,
                "{to:?} overruns {quota:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn advice_and_patches_are_safe_admitted_and_truly_reported(
        workload in workload(),
        in_metrics in policy(),
        in_tree in policy(),
        qos in select(vec![QosChoice::Keep, QosChoice::Keep, QosChoice::Guaranteed, QosChoice::Burstable]),
        order in any::<u64>(),
    ) {
        let mut settings = Settings::default();
        settings.sizing.qos = qos;
        let namespace = Namespace { name: "shop".into(), policy: in_metrics.clone(), ..Namespace::default() };
        let advised = advise(&NamespaceProfile { namespace, workloads: vec![workload] }, &settings);
        let (advice, to) = (&advised[0], advised[0].recommended.unwrap());

        let mut shuffled = advice.bounds.clone();
        for index in 1..shuffled.len() {
            shuffled.swap(index, (order.rotate_left(5 * index as u32) % (index as u64 + 1)) as usize);
        }
        let solution = solve(advice.current.into(), &shuffled);
        prop_assert_eq!(&solution, &solve(advice.current.into(), &advice.bounds));
        prop_assert_eq!(solution.size, to.into());
        assert_safe(advice, to, &in_metrics);
        prop_assert!(is_admitted(&in_metrics, to) || advice.has(FindingId::AdviceConstrained));
        for field in Field::ALL.into_iter().filter(|field| to[*field] != advice.current[*field]) {
            let last = advice.arithmetic.iter().rfind(|step| step.field == field && !step.text.contains("quota only") && !step.text.starts_with("no startup"));
            prop_assert!(last.is_some_and(|step| step.text.contains(&field.readable(to[field]))), "{field:?}: {last:?} for {to:?}");
        }

        let stored: Advice = serde_json::from_str(&serde_json::to_string(advice).unwrap()).unwrap();
        prop_assert_eq!(&stored.bounds, &advice.bounds);
        let options = Options { remove_cpu_limits: order % 2 == 0, ..Options::new(&settings) };
        let stored = [stored];
        let plan = standalone::plan("none".as_ref(), Style::Block, &stored, &options, &|_| in_tree.clone());
        let written = plan.edits.first().map_or(advice.current, |edit| {
            read_resources(&documents(&edit.after)[0]["spec"]["template"]["spec"]["containers"][0]["resources"]).unwrap()
        });
        assert_safe(advice, written, &in_tree);
        for outcome in plan.changes.iter().chain(&plan.held_back) {
            prop_assert_eq!(outcome.to, written);
            for line in &outcome.held {
                let says = |field: Field| line.starts_with(&format!("{} {} instead", field.title(), field.readable(written[field])));
                prop_assert!(Field::ALL.into_iter().any(says), "{line} for {written:?}");
            }
        }
    }
}

/// The workload's manifests, with a probe of this many failures and a heap of this many Mi, where those are given.
fn manifests(workload: &WorkloadProfile, failures: Option<u32>, heap: Option<u32>) -> String {
    let app = json!({"name": "app", "image": "app", "resources": resources_block(&workload.containers[0].current.unwrap())});
    let key = if failures.is_some_and(|failures| failures % 2 == 0) {
        "startupProbe"
    } else {
        "livenessProbe"
    };
    let app = merged(
        app,
        json!({
            key: failures.map(|failures| json!({"tcpSocket": {"port": 80}, "failureThreshold": failures})),
            "env": heap.map(|heap| json!([{"name": "JAVA_TOOL_OPTIONS", "value": format!("-Xmx{heap}m")}])),
        }),
    );
    let spec = json!({"replicas": workload.replicas, "template": {"spec": {"containers": [app]}}});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": workload.owner.name}, "spec": spec});
    let scaler = |target: &HpaTarget| {
        let metric = json!({"type": "Resource", "resource": {"name": target.resource, "target": {"averageUtilization": target.percent}}});
        let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": workload.owner.name}, "metrics": [metric]});
        json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": workload.owner.name}, "spec": spec})
    };
    json!({"kind": "List", "items": Vec::from_iter([deployment].into_iter().chain(workload.hpa_targets.iter().map(scaler)))}).to_string()
}

proptest! {
    #![proptest_config(Config { max_shrink_iters: 0, ..crate::support::seeded(12) })]

    #[test]
    fn review_calls_no_change_by_patch_unsafe(
        workloads in prop::collection::vec((workload(), policy(), of(1..40u32), weighted(0.2, 20..2000u32)), 150),
        flags in select(vec!["", "--remove-cpu-limits", "--keep-probes --threshold 0", "--max-step 30", "--direction down", "--resource cpu", "--two-phase controller"]),
    ) {
        let (tree, mut advised) = (Tree::of([]), Vec::new());
        for (number, (mut workload, policy, failures, heap)) in workloads.into_iter().enumerate() {
            workload.owner.name = format!("app-{number}");
            for side in ["base", "head"] {
                tree.write(&format!("{side}/{number}.json"), &manifests(&workload, failures, heap));
            }
            let namespace = Namespace { name: format!("team-{number}"), policy, ..Namespace::default() };
            advised.push(json!(advise(&NamespaceProfile { namespace, workloads: vec![workload] }, &Settings::default())[0]));
        }
        tree.patch(&advised, &format!("tree/head --write --min-confidence low {flags}")).ok();
        let ran = tree.run("review tree/head --base tree/base --advice advice.json -o json");
        let result: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        prop_assert!(ran.status == 0 && result["changes"].as_array().unwrap().len() > 30, "{flags}: {:#}", result["changes"][0]);
    }
}
