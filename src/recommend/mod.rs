//! Pure functions from profiles and policy to advice, with the arithmetic.

pub mod admissible;
mod confidence;
pub mod cpu;
mod findings;
mod guaranteed;
pub mod hpa;
pub mod jvm;
mod memory;
pub mod quota;
mod regression;
mod two_phase;

use crate::model::advice::Advice;
use crate::model::finding::Severity;
use crate::model::inventory::{Namespace, Status};
use crate::model::profile::{Doubt, NamespaceProfile, Profile, WorkloadProfile};
use crate::model::resources::{Field, Resources};
use crate::model::settings::{Settings, Sizing};
use crate::policy::constraints::Constraints;

/// One container on its way to advice.
struct Case<'a> {
    profile: &'a Profile,
    sizing: &'a Sizing,
    advice: Advice,
}

/// The containers of one workload.
struct Group<'a> {
    workload: &'a WorkloadProfile,
    cases: Vec<Case<'a>>,
    guaranteed: bool,
}

impl Case<'_> {
    fn set(&mut self, field: Field, value: Option<f64>, reason: impl Into<String>) {
        self.advice.set(field, value, reason);
    }

    /// Rounds up, applies a floor, and ends the sum with its result.
    fn compute(&mut self, field: Field, value: f64, floor: f64, sum: String) {
        let resource = field.resource();
        let result = resource.round_up(value.max(floor));
        let floored = if value < floor {
            format!(", raised to the floor of {}", resource.readable(floor))
        } else {
            format!(" = {}", resource.readable(result))
        };
        self.set(field, Some(result), sum + &floored);
    }

    fn keep(&mut self, field: Field, reason: &str) {
        let current = self.advice.current[field];
        self.set(
            field,
            current,
            format!("kept at {}: {reason}", field.readable(current)),
        );
    }

    fn value(&self, field: Field) -> Option<f64> {
        self.advice.outcome()[field]
    }
}

/// Advice for each container, in the order of the profiles.
pub fn advise(profile: &NamespaceProfile, settings: &Settings) -> Vec<Advice> {
    let (namespace, policy) = (&profile.namespace, &profile.namespace.policy);
    let constraints = Constraints::of(policy);
    let mut groups = Vec::new();
    for workload in &profile.workloads {
        let case = |profile| Case::new(namespace, workload, profile, settings);
        let mut group = Group {
            workload,
            cases: workload.containers.iter().map(case).collect(),
            guaranteed: false,
        };
        for case in group
            .cases
            .iter_mut()
            .filter(|case| case.advice.recommended.is_some())
        {
            cpu::request(case);
            cpu::limit(case, &constraints, policy.incomplete);
            memory::request(case);
            memory::limit(case);
            case.hold_if_unproven();
        }
        guaranteed::apply(&mut group, &constraints);
        hpa::keep_reachable(&mut group);
        for case in &mut group.cases {
            admissible::fit(&mut case.advice, &constraints, group.guaranteed);
            admissible::fit_node(&mut case.advice, &namespace.largest_node, group.guaranteed);
        }
        groups.push(group);
    }
    quota::fit(&mut groups, policy);
    for group in &mut groups {
        group
            .cases
            .iter_mut()
            .for_each(|case| admissible::follow_requests(&mut case.advice, &constraints));
        admissible::check_pod(group, policy);
        group
            .cases
            .iter_mut()
            .for_each(|case| findings::describe(case, &constraints));
        hpa::retune(group);
        for case in &mut group.cases {
            regression::check(case);
            jvm::check(case);
            confidence::judge(case, group.workload);
        }
    }
    two_phase::offer(&mut groups, policy, &constraints);
    let mut all: Vec<Advice> = groups
        .into_iter()
        .flat_map(|group| group.cases)
        .map(|case| case.advice)
        .collect();
    for advice in &mut all {
        advice
            .findings
            .sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.id));
        advice.arithmetic.sort_by_key(|step| step.field);
    }
    all
}

impl<'a> Case<'a> {
    fn new(
        namespace: &Namespace,
        workload: &WorkloadProfile,
        profile: &'a Profile,
        settings: &'a Settings,
    ) -> Self {
        let sizing = settings.sizing(&namespace.name, &workload.owner.name, &profile.name);
        let current = profile.current.unwrap_or_default();
        let mut advice = Advice {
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
            startup: profile.startup,
            steady: profile.steady,
            memory_high_water_bytes: profile.memory.high_water,
            current,
            resized: profile.resized,
            kills: profile.kills.clone(),
            leak: profile.leak,
            jvm: profile.jvm,
            releases: profile.releases.clone(),
            basis: profile.basis,
            ..Advice::default()
        };
        let measured =
            profile.steady.is_some() || (profile.one_phase && profile.sampled_peak().is_some());
        let in_trouble = profile
            .kills
            .iter()
            .any(|kill| kill.memory_limit_bytes.is_some())
            || (profile.doubt == Some(Doubt::CrashLoop) && cpu::boot_is_throttled(&advice));
        advice.recommended = ((measured || in_trouble) && !sizing.ignore).then_some(current);
        Self {
            profile,
            sizing,
            advice,
        }
    }

    /// What a container uses before it is up is not what it needs.
    fn hold_if_unproven(&mut self) {
        let Some(doubt) = self.profile.doubt else {
            return;
        };
        for field in Field::ALL {
            let (current, advised) = (self.advice.current[field], self.value(field));
            if advised.is_some_and(|advised| {
                current.map_or(field.is_limit(), |current| advised < current)
            }) {
                self.keep(
                    field,
                    &format!("nothing is lowered while {}", doubt.reason()),
                );
            }
        }
    }
}

/// CPU and memory as one number to rank by. On common machines a core comes with 4Gi.
pub fn worth(cores: f64, bytes: f64) -> f64 {
    cores + bytes / (4.0 * crate::model::quantity::GI)
}

/// Findings first, then the most that following the advice would free or add.
pub fn worse_first(a: &Advice, b: &Advice) -> std::cmp::Ordering {
    let rank = |advice: &Advice| {
        let (current, advised): (Resources, Resources) = (advice.current, advice.outcome());
        let change =
            |field: Field| (advised[field].unwrap_or(0.0) - current[field].unwrap_or(0.0)).abs();
        let stake = f64::from(advice.replicas)
            * worth(change(Field::CpuRequest), change(Field::MemoryRequest));
        let trouble = advice
            .findings
            .iter()
            .filter(|finding| finding.severity > Severity::Info)
            .map(|finding| (finding.severity, std::cmp::Reverse(finding.id)))
            .max();
        (advice.status != Status::Deleted, trouble, stake)
    };
    rank(b)
        .partial_cmp(&rank(a))
        .expect("stakes are finite")
        .then_with(|| (a.workload_key(), &a.container).cmp(&(b.workload_key(), &b.container)))
}
