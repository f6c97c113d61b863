//! The boot and what waits for it: a lower CPU request changes the probe with it, or does not go through.

use crate::model::settings::DEFAULT_BOOT_BUDGET;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value as Json;

use super::decision::Situation;
use super::slot::Home;
use crate::manifest::path::Change;
use crate::manifest::pod::{BootProbe, STARTUP_PROBE, rollout};
use crate::model::advice::Advice;
use crate::model::bound::{Bound, Cause};
use crate::model::json::{amount, text, word};
use crate::model::measured::PROBE_MARGIN;
use crate::model::resources::{Field, Resource};
use crate::model::time::{self, MINUTE, readable_duration};
use crate::model::units::Value;
use crate::sizing::quota::Pods;

const DEFAULT_PROGRESS_DEADLINE: f64 = 10.0 * MINUTE;
/// What the default boot budget calls for.
const UNMEASURED_PROBE_SECONDS: f64 = PROBE_MARGIN * DEFAULT_BOOT_BUDGET;
/// Flux's, for a HelmRelease.
const DEFAULT_RELEASE_TIMEOUT: f64 = 5.0 * MINUTE;

/// The probe that can kill a boot.
#[derive(Clone, Copy)]
pub enum Probe {
    Absent,
    Seen(BootProbe),
    /// Its chart has no value for it.
    Fixed(BootProbe),
    /// It is in a chart, in an operator, or in a manifest that is not at hand.
    Unseen,
}

impl Probe {
    pub fn of(home: &Home, around: &Json) -> Self {
        // A chart may have further settings, or probes that its values do not show.
        let startup = &around[STARTUP_PROBE];
        let is_whole = startup["enabled"] != false
            && startup["periodSeconds"].is_number()
            && startup["failureThreshold"].is_number();
        match (home, BootProbe::of(around)) {
            (Home::Template, None) => Self::Absent,
            (Home::Template, Some(probe)) => Self::Seen(probe),
            (Home::Helm(_), Some(probe)) if is_whole => Self::Seen(probe),
            _ => Self::Unseen,
        }
    }
}

/// Seconds on busy nodes, before the change and after it.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct BusyTimes {
    pub boot_seconds: [f64; 2],
    pub rollout_seconds: [f64; 2],
}

/// How many boots, one after another, a rollout takes.
pub fn waves(object: &Json, advice: &Advice) -> f64 {
    let measured = Pods::measured(&advice.kind, advice.replicas, advice.max_surge);
    let pods = rollout(object, Some(advice.replicas)).unwrap_or(measured);
    f64::from(
        pods.replicas
            .div_ceil((pods.surge + pods.unavailable).max(1))
            .max(1),
    )
}

fn must_fit(work: f64, seconds: f64, what: &str) -> Bound {
    let reason = format!("on a busy node a boot of {work:.1} CPU-seconds must fit {what}");
    Cause::Boot.hold(
        Field::CpuRequest,
        Value::at_least(Resource::Cpu, work / seconds.max(1.0)),
        reason,
    )
}

/// For a probe that will not be changed.
pub fn probe_bound(situation: &Situation, keep_probes: bool) -> Option<Bound> {
    let advice = situation.advice;
    let Some(work) = advice.measured().boot_work() else {
        return unmeasured_boot_bound(situation, keep_probes);
    };
    match &situation.probe {
        Probe::Seen(probe) | Probe::Fixed(probe)
            if keep_probes || matches!(situation.probe, Probe::Fixed(_)) =>
        {
            let why = if keep_probes {
                "--keep-probes"
            } else {
                "no value of its chart widens it"
            };
            let what = format!(
                "the {} that its {} allows ({why})",
                readable_duration(probe.budget()),
                probe.key
            );
            Some(must_fit(work, probe.budget() / PROBE_MARGIN, &what))
        }
        Probe::Unseen if advice.probes.is_none_or(|probes| probes.can_kill) => {
            let startup = advice.startup?;
            let slowest = startup.slowest_seconds.or(startup.seconds)?;
            let what = format!(
                "the {} of its slowest boot so far, since its probes are not in these files",
                readable_duration(slowest)
            );
            Some(must_fit(work, slowest, &what))
        }
        _ => None,
    }
}

fn has_unmeasured_boot(advice: &Advice) -> bool {
    advice.steady.is_some() && !advice.one_phase && advice.measured().boot_work().is_none()
}

/// With no boot measured, all that is known is that today's request fits today's probe. So the probe widens in
/// proportion, and only so far: otherwise each quiet week would halve the request again.
fn unmeasured_boot_bound(situation: &Situation, keep_probes: bool) -> Option<Bound> {
    let advice = Some(situation.advice).filter(|advice| has_unmeasured_boot(advice))?;
    match &situation.probe {
        Probe::Absent => None,
        Probe::Unseen if advice.probes.is_some_and(|probes| !probes.can_kill) => None,
        Probe::Seen(probe) if !keep_probes => {
            let share = probe.budget() / UNMEASURED_PROBE_SECONDS;
            let least = Value::at_least(
                Resource::Cpu,
                share * situation.today()[Field::CpuRequest].figure()?,
            );
            let reason = format!(
                "no boot was measured, and its probe is not widened past {}",
                readable_duration(UNMEASURED_PROBE_SECONDS)
            );
            Some(Cause::Boot.hold(Field::CpuRequest, least, reason))
        }
        _ => Some(Cause::Boot.no_lowering(
            Field::CpuRequest,
            "no boot was measured, and its probes stay as they are",
        )),
    }
}

/// A Deployment must make progress within its deadline, and a release finish within its timeout.
pub fn deadline_bound(object: &Json, advice: &Advice) -> Option<Bound> {
    let (work, spec) = (advice.measured().boot_work()?, &object["spec"]);
    let (seconds, boots, what) = match word(&object["kind"]) {
        "Deployment" | "Rollout" => {
            let deadline = amount(&spec["progressDeadlineSeconds"]).ok().flatten();
            (
                deadline.unwrap_or(DEFAULT_PROGRESS_DEADLINE),
                1.0,
                "its progress deadline",
            )
        }
        "HelmRelease" if spec["upgrade"]["disableWait"] != true => {
            let timeout = text(&spec["upgrade"]["timeout"]).or(text(&spec["timeout"]));
            let timeout = timeout.and_then(|timeout| time::parse_duration(&timeout).ok());
            (
                timeout.unwrap_or(DEFAULT_RELEASE_TIMEOUT),
                waves(object, advice),
                "a whole rollout into its release's timeout",
            )
        }
        _ => return None,
    };
    Some(must_fit(
        work,
        seconds / boots / PROBE_MARGIN,
        &format!("{what} of {}", readable_duration(seconds)),
    ))
}

/// The change to a container that lets its boot through with a lower request, and a line that says so.
pub fn widened_probe(
    situation: &Situation,
    container: &Json,
    [from, to]: [Option<f64>; 2],
) -> Option<(Change, String)> {
    let (Probe::Seen(probe), true) = (&situation.probe, to < from) else {
        return None;
    };
    let in_proportion =
        || has_unmeasured_boot(situation.advice).then_some((probe.budget() * from? / to?).ceil());
    let needed = situation
        .advice
        .measured()
        .probe_seconds(to)
        .or_else(in_proportion)
        .filter(|needed| *needed > probe.budget())?;
    let (had, needs) = (readable_duration(probe.budget()), readable_duration(needed));
    let line = if probe.key == STARTUP_PROBE {
        format!("startupProbe widened from {had} to allow {needs}")
    } else {
        format!("startupProbe added to allow {needs}, where the livenessProbe allows {had}")
    };
    Some((probe.widened(container, needed), line))
}

/// `None` when the request that it boots with stays.
pub fn busy_times(advice: &Advice, requests: [Option<f64>; 2], waves: f64) -> Option<BusyTimes> {
    let [from, to] = requests.map(|request| advice.measured().busy_boot_seconds(request));
    let boot_seconds = [from?, to?];
    (from != to).then(|| BusyTimes {
        boot_seconds,
        rollout_seconds: boot_seconds.map(|seconds| waves * seconds),
    })
}
