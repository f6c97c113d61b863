//! From the two sides of a change to its verdict. Each check gives a verdict of its own, and the worst counts.

use super::chance::{episodes, of_as_many};
use super::history::Step;
use super::side::{Event, Evidence, Side};
use crate::model::change::Verdict::{self, Better, Fine, NotFixed, TooEarly, Worse};
use crate::model::change::{Change, Period, is_lowered};
use crate::model::finding::count;
use crate::model::inventory::Workload;
use crate::model::measured::{PROBE_MARGIN, STEADY_THROTTLED};
use crate::model::resources::Field::{self, CpuLimit, CpuRequest, MemoryLimit, MemoryRequest};
use crate::model::stats;
use crate::model::time::{DAY, MINUTE, readable_duration, timestamp};

/// Below these probabilities, more trouble is not chance: where a limit came down, and where none did.
const UNLIKELY: [f64; 2] = [0.01, 0.001];
/// A few pods of many may fail for reasons of their own.
const WIDESPREAD: f64 = 0.25;
/// Trouble is over once this many more episodes were due and none came.
const EPISODES_DUE: f64 = 3.0;
const SHORTEST_WAIT: f64 = 10.0 * MINUTE;
/// A boot's time has changed when it moved by this factor, and by this many seconds.
const NOTICEABLE: (f64, f64) = (2.0, 30.0);
const MORE_REPLICAS: f64 = 1.5;
/// Half an hour a day.
const AT_THE_LIMIT: f64 = 0.02;

type Finding = Option<(Verdict, String)>;

struct Case<'a> {
    step: &'a Step,
    before: &'a Side<'a>,
    after: &'a Side<'a>,
    workload: &'a Workload,
    evidence: &'a Evidence<'a>,
}

pub fn judge(
    step: &Step,
    before: &Side,
    after: &Side,
    workload: &Workload,
    evidence: &Evidence,
) -> Change {
    let case = Case {
        step,
        before,
        after,
        workload,
        evidence,
    };
    let checks = [
        case.coming_up(),
        case.scheduling(),
        case.stuck_rollout(),
        case.events("OOM kill", |side| &side.kills, Some(MemoryLimit)),
        case.events("eviction", |side| &side.evictions, Some(MemoryRequest)),
        case.events("other exit", |side| &side.exits, None),
        case.boot_time(),
        case.throttling(),
        case.time_at_the_limit(),
        case.replicas(),
    ];
    let mut findings = Vec::from_iter(checks.into_iter().flatten());
    let is_open = findings.iter().all(|finding| finding.0 > NotFixed);
    let ask_again = Some(step.last_time + case.wait())
        .filter(|time| is_open && (*time > evidence.end || after.is_booting) && step.in_force);
    let ask_again = ask_again.map(|time| time.max(evidence.end + MINUTE).ceil());
    if let Some(time) = ask_again {
        findings.push((
            TooEarly,
            format!(
                "it has run for {}: ask again at {}",
                readable_duration(after.period.seconds),
                timestamp(time)
            ),
        ));
    } else if is_open && after.period.seconds < case.wait() && !step.in_force {
        findings.push((
            TooEarly,
            format!(
                "it was replaced after {}",
                readable_duration(after.period.seconds)
            ),
        ));
    }
    findings.sort_by_key(|finding| finding.0);
    let gravest = findings
        .iter()
        .map(|finding| finding.0)
        .find(|verdict| *verdict != Fine);
    let mut reasons = Vec::from_iter(findings.into_iter().map(|finding| finding.1));
    if reasons.is_empty() {
        reasons.push(format!(
            "no trouble in {}",
            readable_duration(after.period.seconds)
        ));
    }
    let mut cause_is_open = case.image_changed_too();
    if let (true, Some(image)) = (
        cause_is_open,
        after.images.difference(&before.images).next(),
    ) {
        reasons.push(format!(
            "the image changed too, to {image}, so the cause is open"
        ));
    }
    if gravest == Some(Worse)
        && !case.could_cause_deaths()
        && after.period.pods_never_scheduled == 0
        && case.replicas().is_none()
    {
        reasons.push("these values are not known to cause that, so the cause is open".to_owned());
        cause_is_open = true;
    }
    if after.period.oom_kills.is_none() {
        reasons.push(
            "no series gives the reasons for exits, so OOM kills count as other exits".to_owned(),
        );
    }
    Change {
        time: step.time.round(),
        last_time: step.last_time.round(),
        from: step.from,
        to: step.to,
        in_place: step.in_place,
        in_force: step.in_force,
        verdict: gravest.unwrap_or(Fine),
        reasons,
        cause_is_open,
        ask_again,
        before: before.period.clone(),
        after: after.period.clone(),
        targets_before: Vec::new(),
    }
}

/// The seconds that containers ran, up to this age.
fn exposure(side: &Side, oldest: f64) -> f64 {
    side.ages
        .iter()
        .map(|ages| (ages.end.min(oldest) - ages.start).max(0.0))
        .sum()
}

impl Case<'_> {
    fn lowers(&self, field: Field) -> bool {
        is_lowered(field, self.step.from, self.step.to)
    }

    /// A higher request harms no pod that has a node, and a CPU request brings no OOM kill.
    fn could_cause_deaths(&self) -> bool {
        let moves_a_limit = [CpuLimit, MemoryLimit]
            .into_iter()
            .any(|field| self.step.from[field] != self.step.to[field]);
        let are_kills = self.after.kills.len() > self.after.exits.len();
        moves_a_limit || self.lowers(MemoryRequest) || (self.lowers(CpuRequest) && !are_kills)
    }

    /// An image that ran with the old values too is cleared, and so is one that came after the first trouble.
    fn image_changed_too(&self) -> bool {
        let (before, after) = (self.before, self.after);
        let first_trouble = stats::min(
            [&after.kills, &after.exits, &after.evictions]
                .into_iter()
                .flatten()
                .map(|event| event.time),
        );
        let runs = self.evidence.subject.runs.iter().filter(|run| {
            run.life.began() <= first_trouble.unwrap_or(self.step.time + SHORTEST_WAIT)
        });
        let mut new = runs
            .filter(|run| run.life.began() >= self.step.time)
            .filter_map(|run| run.life.image.as_deref());
        !before.images.is_empty()
            && new.any(|image| after.images.contains(image) && !before.images.contains(image))
    }

    /// How long the new values must run before silence means anything.
    fn wait(&self) -> f64 {
        let before = self.before;
        let troubles = episodes(before.kills.iter().map(|event| event.time)) as f64;
        // What was lowered must meet the day's peak, and old trouble must have had time to come back.
        let for_load = if Field::ALL.into_iter().any(|field| self.lowers(field)) {
            before.period.seconds
        } else {
            0.0
        };
        let for_trouble = if troubles > 0.0 && !before.ended_looping {
            EPISODES_DUE * before.period.seconds / troubles
        } else {
            0.0
        };
        for_load.max(for_trouble).clamp(SHORTEST_WAIT, DAY)
    }

    /// Whether a number of failed pods afterwards is more than the share before, and than chance.
    fn is_epidemic(&self, [earlier, later]: [usize; 2]) -> bool {
        let pods = [self.before, self.after].map(|side| side.period.pods as f64);
        (earlier == 0 && later as f64 >= WIDESPREAD * pods[1])
            || of_as_many([(earlier, pods[0]), (later, pods[1])]) < UNLIKELY[0]
    }

    fn failed_before(&self) -> bool {
        self.before.ended_looping || self.before.period.pods_that_did_not_come_up > 0
    }

    fn coming_up(&self) -> Finding {
        let failed = [self.before, self.after].map(|side| side.period.pods_that_did_not_come_up);
        let probes = if self.after.period.probes_failed == Some(true) {
            ", and a startup or liveness probe fails"
        } else {
            ""
        };
        let what = format!(
            "{} of {} did not come up{probes}",
            failed[1],
            count(self.after.period.pods, "new pod")
        );
        Some(match failed[1] {
            0 if self.before.ended_looping
                && !self.after.ended_looping
                && !self.after.is_booting =>
            {
                (Better, "it comes up, and did not before".to_owned())
            }
            0 => return None,
            _ if self.before.ended_looping => (NotFixed, format!("{what}, as before")),
            _ if self.is_epidemic(failed)
                && (self.could_cause_deaths() || self.after.ended_looping) =>
            {
                (Worse, what)
            }
            _ if failed[0] > 0 => (NotFixed, format!("{what}, as {} did not before", failed[0])),
            _ => (Fine, format!("{what}, which may be chance")),
        })
    }

    fn scheduling(&self) -> Finding {
        let waiting = [self.before, self.after].map(|side| side.period.pods_never_scheduled);
        let what = format!(
            "{} of {} found no node",
            waiting[1],
            count(self.after.period.pods, "new pod")
        );
        Some(match waiting {
            [0, 0] => return None,
            [earlier, 0] => (
                Better,
                format!("its pods find nodes, where {earlier} did not before"),
            ),
            _ if self.is_epidemic(waiting) => (Worse, what),
            [0, _] => (Fine, format!("{what}, which may be chance")),
            _ => (NotFixed, format!("{what}, as before")),
        })
    }

    fn stuck_rollout(&self) -> Finding {
        let (before, after) = (&self.before.period, &self.after.period);
        let is_its_doing = after.pods_that_did_not_come_up + after.pods_never_scheduled > 0
            || (self.after.is_booting && !self.after.has_dying_sibling);
        let verdict = if self.failed_before() || before.pods_never_scheduled > 0 {
            NotFixed
        } else {
            Worse
        };
        (self.workload.stuck && self.step.in_force && is_its_doing)
            .then(|| (verdict, "its rollout is stuck".to_owned()))
    }

    /// Lowering `guard` causes such events directly, so then one is proof where there was none before.
    fn events(
        &self,
        noun: &str,
        of: for<'s> fn(&'s Side<'s>) -> &'s Vec<Event>,
        guard: Option<Field>,
    ) -> Finding {
        let (earlier, later) = (of(self.before), of(self.after));
        let times = |side: &Side| readable_duration(side.period.seconds);
        let what = format!(
            "{} in {}, against {} in {} before",
            count(later.len(), noun),
            times(self.after),
            earlier.len(),
            times(self.before)
        );
        // Some trouble comes with age, as a leak's does, so only the ages that both sides have reached are alike.
        let oldest = [self.before, self.after]
            .map(|side| stats::max(side.ages.iter().map(|ages| ages.end)).unwrap_or(0.0));
        let oldest = oldest[0].min(oldest[1]) + 1.0;
        let alike = |events: &[Event], side| {
            (
                episodes(
                    events
                        .iter()
                        .filter(|own| own.age <= oldest)
                        .map(|own| own.time),
                ),
                exposure(side, oldest),
            )
        };
        let sides = [alike(earlier, self.before), alike(later, self.after)];
        // Containers that keep dying stay young, and would be held against only the first minutes of the old ones.
        let at_any_age = [
            (
                episodes(earlier.iter().map(|own| own.time)),
                exposure(self.before, f64::MAX),
            ),
            sides[1],
        ];
        let unlikely = UNLIKELY[usize::from(!self.lowers(MemoryLimit) && !self.lowers(CpuLimit))];
        let is_rise =
            of_as_many(sides) < unlikely || (sides[1].0 > 1 && of_as_many(at_any_age) < unlikely);
        let was_trouble = episodes(earlier.iter().map(|own| own.time))
            >= if guard.is_some() { 1 } else { 3 }
            || (self.before.ended_looping && !earlier.is_empty());
        let due = sides[0].0 as f64 * sides[1].1 / sides[0].1.max(1.0);
        Some(match later.len() {
            0 if was_trouble
                && (due >= EPISODES_DUE || self.before.ended_looping)
                && !self.after.is_booting =>
            {
                (Better, what)
            }
            0 if was_trouble => (Fine, what),
            0 => return None,
            _ if self.before.ended_looping => (NotFixed, what),
            _ if is_rise
                || (earlier.is_empty() && guard.is_some_and(|field| self.lowers(field))) =>
            {
                (Worse, what)
            }
            _ if was_trouble => (NotFixed, what),
            _ if self.after.period.pods_that_did_not_come_up > 0 => (Fine, what),
            _ => (Fine, format!("{what}, which may be chance")),
        })
    }

    fn boot_time(&self) -> Finding {
        let later = self.after.period.boot_seconds?;
        let budget = PROBE_MARGIN * self.evidence.subject.sizing.boot_budget;
        let slowest = stats::max_known(self.before.boots.iter().map(|start| start.seconds));
        let what = |earlier: f64| {
            let noun = if self.evidence.subject.one_phase {
                "run"
            } else {
                "boot"
            };
            format!(
                "a {noun} takes {}, against {} before",
                readable_duration(later),
                readable_duration(earlier)
            )
        };
        let (earlier, slowest) = self.before.period.boot_seconds.zip(slowest)?;
        let is_slower = later >= (NOTICEABLE.0 * earlier).max(slowest + NOTICEABLE.1);
        let is_throttled = stats::median(
            self.after
                .boots
                .iter()
                .filter_map(|start| start.throttled_ratio),
        ) >= Some(STEADY_THROTTLED);
        // A lower request slows a boot on a busy node by design, up to its budget.
        if is_slower
            && ((self.lowers(CpuLimit) && is_throttled)
                || (self.lowers(CpuRequest) && later > budget))
        {
            return Some((Worse, what(earlier)));
        }
        let is_raised = [CpuLimit, CpuRequest]
            .into_iter()
            .any(|field| is_lowered(field, self.step.to, self.step.from));
        let is_faster = is_raised
            && later <= earlier / NOTICEABLE.0.sqrt()
            && earlier - later >= NOTICEABLE.1 / 3.0;
        (is_faster || is_slower).then(|| (if is_faster { Better } else { Fine }, what(earlier)))
    }

    fn throttling(&self) -> Finding {
        let later = self
            .after
            .period
            .throttled_ratio
            .filter(|_| self.after.steady_seconds >= SHORTEST_WAIT / 2.0)?;
        let earlier = self.before.period.throttled_ratio?;
        let what = format!(
            "throttled in {:.0}% of periods in steady state, against {:.0}% before",
            100.0 * later,
            100.0 * earlier
        );
        let is_more = later >= (2.0 * earlier).min(earlier + 0.25);
        Some(
            match [earlier, later].map(|ratio| ratio >= STEADY_THROTTLED) {
                [false, false] => return None,
                [true, false] => (Better, what),
                [_, true] if is_more && self.lowers(CpuLimit) => (Worse, what),
                [true, true] => (NotFixed, what),
                [false, true] => (Fine, format!("{what}, which its limit does not explain")),
            },
        )
    }

    /// Throttling at the day's peak is lost in the ratio of a whole day.
    fn time_at_the_limit(&self) -> Finding {
        let [earlier, later] = [self.before, self.after]
            .map(|side| side.seconds_at_cpu_limit / side.steady_seconds.max(1.0));
        let is_new = later >= AT_THE_LIMIT.max(4.0 * earlier)
            && self.after.seconds_at_cpu_limit >= 3.0 * SHORTEST_WAIT;
        (is_new && self.lowers(CpuLimit)).then(|| {
            (
                Worse,
                format!(
                    "it runs at its CPU limit for {:.0}% of the time, against {:.0}% before",
                    100.0 * later,
                    100.0 * earlier
                ),
            )
        })
    }

    fn replicas(&self) -> Finding {
        let is_affected = self
            .workload
            .hpa_targets
            .iter()
            .any(|target| self.lowers(target.resource.request()));
        let figures = |Period {
                           replicas,
                           cpu_used_cores,
                           ..
                       }: &Period| replicas.zip(*cpu_used_cores);
        let ((earlier, earlier_load), (later, later_load)) =
            figures(&self.before.period).zip(figures(&self.after.period))?;
        // More load would have brought more replicas anyway.
        let expected = earlier * stats::ratio(later_load, earlier_load)?.max(1.0);
        let is_more = later >= (MORE_REPLICAS * expected).max(expected + 1.0)
            && self.after.period.seconds >= SHORTEST_WAIT;
        (is_affected && is_more).then(|| (Worse, format!("its autoscaler runs {later:.1} replicas, against {expected:.1} for the same load before")))
    }
}
