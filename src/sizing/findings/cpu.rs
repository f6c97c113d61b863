//! Throttling, crowded nodes, and boots that an autoscaler takes for load.

use crate::model::bound::{Bound, Cause, Demand};
use crate::model::finding::Severity::{Info, Warning};
use crate::model::finding::{Finding, FindingId};
use crate::model::quantity;
use crate::model::resources::{Field, Resource};
use crate::model::time::readable_duration;
use crate::sizing::draft::Draft;
use crate::sizing::hpa;

/// The share of a boot spent waiting for a CPU that shows a crowded node.
const CROWDED: f64 = 0.2;
/// An autoscaler ignores a pod until it has been Ready for one sample of about this length.
const SEEN_BY_AUTOSCALER_SECONDS: f64 = 30.0;
/// An autoscaler acts at this multiple of its target.
const TOLERANCE: f64 = 1.1;

fn percent(ratio: Option<f64>) -> f64 {
    (ratio.unwrap_or(0.0) * 100.0).round()
}

pub fn boot_throttled(draft: &Draft) -> Option<Finding> {
    let measured = draft.facts.measured();
    let startup = measured.startup.filter(|_| measured.boot_is_throttled())?;
    let (limit, advised) = (
        measured.current.cpu_limit_cores,
        draft.outcome().cpu_limit_cores,
    );
    let times = startup.seconds.zip(measured.boot_seconds_under(advised));
    let outlook = times.map_or_default(|(now, then)| {
        let (now, then) = (readable_duration(now), readable_duration(then));
        match advised {
            _ if advised == limit => format!(" It takes {now} now, and the same with the advice, which keeps that limit."),
            Some(cores) => format!(" It takes {now} now, and would take about {then} with a limit of {}.", quantity::cpu(cores)),
            None => format!(" It takes {now} now, and would take about {then} with no limit, on a node with CPU to spare."),
        }
    });
    let message = format!(
        "The {} is throttled in {}% of periods by the CPU limit of {}.{outlook}",
        if measured.one_phase { "run" } else { "boot" },
        percent(startup.throttled_ratio),
        Field::CpuLimit.readable(limit)
    );
    Some(FindingId::StartupThrottled.with(Warning, message))
}

pub fn boot_crowded(draft: &Draft) -> Option<Finding> {
    let startup = draft.facts.profile.startup.filter(|startup| {
        startup.cpu_pressure_ratio >= Some(CROWDED)
            && startup.seconds >= Some(5.0)
            && startup.throttled_ratio < Some(0.1)
    })?;
    let message = format!(
        "The boot waited for a CPU {}% of the time with no limit holding it back: the node was crowded, and a boot there gets only its request. A startup request (patch --two-phase) would help.",
        percent(startup.cpu_pressure_ratio)
    );
    Some(FindingId::StartupCpuPressure.with(Warning, message))
}

pub fn steady_throttled(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    let steady = profile
        .steady
        .filter(|_| profile.measured().steady_is_throttled())?;
    let message = format!(
        "Steady state is throttled in {}% of periods by the CPU limit of {}.",
        percent(steady.throttled_ratio),
        Field::CpuLimit.readable(profile.held().cpu_limit_cores)
    );
    Some(FindingId::SteadyThrottled.with(Warning, message))
}

pub fn forced_cpu_limit(draft: &Draft) -> Option<Finding> {
    let forces =
        |bound: &&Bound| bound.demand == Demand::Required && bound.cause == Cause::Admission;
    let reason = &draft.bounds().iter().find(forces)?.reason;
    let message =
        format!("It must have a CPU limit: {reason}. bootfit audit shows how to lift that.");
    let severity = if draft.facts.measured().is_throttled() {
        Warning
    } else {
        Info
    };
    Some(FindingId::CpuLimitForced.with(severity, message))
}

pub fn boot_trips_autoscaler(draft: &Draft) -> Option<Finding> {
    let (profile, workload) = (draft.facts.profile, draft.facts.pod.workload);
    let target = workload.hpa_targets.iter().find(|target| {
        target.resource == Resource::Cpu
            && hpa::counts(target.container.as_deref(), &profile.name, profile.role)
    })?;
    let (startup, measured) = (profile.startup?, profile.measured());
    let after_ready = startup.seconds? - startup.ready_seconds.unwrap_or(0.0);
    let cores = measured.boot_work()? / startup.seconds?;
    let pod = workload
        .containers
        .iter()
        .filter(|own| !own.removed)
        .map(|own| (own.name.as_str(), own.role, own.held()));
    let point =
        target.percent / 100.0 * hpa::requests(pod, target.container.as_deref(), Resource::Cpu);
    let replicas = f64::from(workload.replicas.max(1));
    let booting = f64::from(workload.max_surge.max(1)).min(replicas);
    let message = format!(
        "Its boot goes on for {} after Ready, at {}. Boots alone then pass the {} a pod at which HorizontalPodAutoscaler {} scales, so a rollout adds pods, whose boots add more. Turn Ready later, or set a scaleUp stabilization window that outlasts the boot.",
        readable_duration(after_ready),
        quantity::cpu(Resource::Cpu.round_up(cores)),
        quantity::cpu(Resource::Cpu.round_up(point)),
        target.name
    );
    let trips = after_ready >= SEEN_BY_AUTOSCALER_SECONDS
        && point > 0.0
        && booting * cores / replicas > TOLERANCE * point;
    trips.then(|| FindingId::BootTripsHpa.with(Warning, message))
}
