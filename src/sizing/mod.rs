//! From profiles and policy to advice: the rules give bounds, and one solver chooses every value.

mod confidence;
mod draft;
pub mod explain;
mod facts;
mod findings;
pub mod hpa;
pub mod jvm;
pub mod least;
pub mod quota;
pub mod rank;

pub mod rules;
mod share;
pub mod solve;
pub mod stored;
pub mod two_phase;

use self::draft::{Draft, PodDraft};
use self::facts::PodFacts;
use crate::model::advice::{Advice, Step};
use crate::model::finding::{Finding, FindingId, Severity};
use crate::model::inventory::Status;
use crate::model::profile::NamespaceProfile;
use crate::model::settings::Settings;
use crate::policy::admission;

pub const AWAITING_QUOTA: &str =
    "it fits the quota only once the namespace's reductions have rolled out";

/// Advice for each container of the namespace.
pub fn advise(profile: &NamespaceProfile, settings: &Settings) -> Vec<Advice> {
    let namespace = &profile.namespace;
    let facts: Vec<PodFacts> = profile
        .workloads
        .iter()
        .map(|workload| PodFacts::new(namespace, workload, settings))
        .collect();
    let mut pods: Vec<PodDraft> = facts
        .iter()
        .map(|pod| PodDraft::new(pod, settings))
        .collect();
    let ledgers = share::ledgers(&pods, &namespace.policy);
    share::grant(&mut pods, &ledgers);
    two_phase::offer(&mut pods, &ledgers);

    // Room in the quotas has been judged already.
    let policy = namespace.policy.with_empty_quotas();
    let mut advised = Vec::new();
    for pod in &pods {
        // For the rules that no single container can be fitted to.
        let rejection = admission::admit(&policy, &pod.shape(Draft::outcome))
            .err()
            .map(|rejection| {
                let message = format!("A pod with this advice would be rejected: {rejection}.");
                FindingId::AdviceConstrained.with(Severity::Warning, message)
            });
        advised.extend(
            pod.containers
                .iter()
                .map(|draft| advice(pod, draft, rejection.clone())),
        );
    }
    advised
}

fn advice(pod: &PodDraft, draft: &Draft, rejection: Option<Finding>) -> Advice {
    let (facts, profile) = (draft.facts, draft.facts.profile);
    let (namespace, workload) = (pod.facts.namespace, pod.facts.workload);
    let request = draft.outcome().cpu_request_cores;
    let (confidence, confidence_reasons) = confidence::judge(draft);
    let (hpa, mut findings) = hpa::retune(pod, draft);
    findings.extend(findings::all(draft));
    findings.extend(explain::findings(draft.bounds(), draft.solution()));
    findings.extend(jvm::findings(&facts, draft.outcome()));
    findings.extend(rejection.filter(|_| draft.is_advised()));
    findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.id));
    Advice {
        cluster: namespace.cluster.clone(),
        namespace: namespace.name.clone(),
        kind: workload.owner.kind.clone(),
        workload: workload.owner.name.clone(),
        container: profile.name.clone(),
        role: profile.role,
        one_phase: profile.one_phase,
        image: profile.image.clone(),
        status: if profile.removed {
            Status::Deleted
        } else {
            workload.status
        },
        replicas: if profile.removed {
            0
        } else {
            workload.replicas
        },
        max_surge: workload.max_surge,
        starts: profile.starts.len(),
        restarts: profile.restarts,
        confidence,
        confidence_reasons,
        startup: profile.startup,
        steady: profile.steady,
        memory_high_water_bytes: profile.memory.high_water,
        current: facts.current(),
        resized: profile.resized,
        recommended: draft.is_advised().then(|| draft.outcome()),
        least_memory_limit_bytes: facts.least_limit().and_then(|(least, _)| least.figure()),
        busy_boot_seconds: facts.measured().busy_boot_seconds(request),
        startup_probe_seconds: facts.measured().probe_seconds(request),
        probes: profile.probes,
        runtime: facts.runtime,
        qos: profile.current.map(|_| pod.shape(Draft::outcome).qos()),
        bounds: draft.bounds().to_vec(),
        two_phase: draft.two_phase,
        awaiting_quota: draft.awaiting_quota.clone(),
        hpa,
        findings,
        arithmetic: arithmetic(draft),
        kills: profile.kills.clone(),
        leak: profile.leak,
        jvm: profile.jvm,
        releases: profile.releases.clone(),
        basis: profile.basis,
        harmful_change: rules::harm::to_undo(profile),
    }
}

fn arithmetic(draft: &Draft) -> Vec<Step> {
    let mut steps = explain::arithmetic(draft.facts.today(), draft.bounds(), draft.solution());
    steps.extend(draft.awaiting_quota.iter().map(|&field| Step {
        field,
        text: AWAITING_QUOTA.to_owned(),
    }));
    steps.extend(draft.no_room_to_boot.iter().map(|(quota, field)| Step {
        field: *field,
        text: format!("no startup size: a rollout with it would not fit ResourceQuota {quota}"),
    }));
    steps.sort_by_key(|step| step.field);
    steps
}
