//! One container's edits against the solver's bounds. Only what gets worse is unsafe.

use super::Verdict::{self, Unknown, Unsafe, Wasteful};
use super::edits::{budget, earlier_target, heap, heap_options, kept_floors, lifted_floor};
use crate::manifest::patch::survey::{Said, Scaling};
use crate::manifest::workspace::Location;
use crate::model::advice::Advice;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::change::is_lowered;
use crate::model::measured::PROBE_MARGIN;
use crate::model::quantity::{MI, readable_memory};
use crate::model::resources::{Field, Resource};
use crate::model::settings::Sizing;
use crate::model::stats;
use crate::model::time::readable_duration;
use crate::model::units::Value;
use crate::sizing::rules::cpu_limit;
use crate::sizing::{hpa, stored};

/// A request is waste from this multiple of what is needed, and by `Resource` from this much more over all pods.
const WASTE: (f64, [f64; 2]) = (2.0, [0.25, 512.0 * MI]);
/// An autoscaler that scales at less than this share of today's load runs many more pods.
const EAGER: f64 = 2.0 / 3.0;
/// Code, stacks and the collector need the rest of the limit.
const LARGEST_HEAP_SHARE: f64 = 0.85;

pub struct Edit<'a> {
    pub base: &'a Said,
    pub head: &'a Said,
    pub advice: &'a Advice,
    pub sizing: &'a Sizing,
}

pub struct Remark {
    pub verdict: Verdict,
    pub location: Location,
    pub reason: String,
    pub nearest_safe: Option<(Field, Option<f64>)>,
}

fn remark(verdict: Verdict, location: &Location, reason: String) -> Remark {
    Remark {
        verdict,
        location: location.clone(),
        reason,
        nearest_safe: None,
    }
}

pub fn unmeasured(is_new: bool, location: &Location) -> Remark {
    let reason = if is_new {
        "it is new, so nothing was measured"
    } else {
        "no metrics match it, or they match several places"
    };
    remark(Unknown, location, reason.to_owned())
}

impl Edit<'_> {
    pub fn remarks(&self) -> Vec<Remark> {
        let mut remarks = Vec::new();
        for field in Field::ALL {
            remarks.extend(
                [self.too_low(field), self.too_high(field), self.waste(field)]
                    .into_iter()
                    .flatten(),
            );
        }
        remarks.extend(
            [
                self.probe(),
                self.lifted_floor(),
                self.smaller_heap(),
                self.larger_share(),
                self.fewer_replicas(),
                self.admission(),
            ]
            .into_iter()
            .flatten(),
        );
        remarks.extend(
            self.head
                .targets
                .iter()
                .filter_map(|target| self.autoscaler(target)),
        );
        remarks
    }

    fn lowers(&self, field: Field) -> bool {
        is_lowered(field, self.base.effective, self.head.effective)
    }

    fn at(&self, field: Field) -> &Location {
        &self.head.at.fields[field as usize]
    }

    /// The bounds that rest on a measurement or on a manifest, and not on the lack of one.
    fn floors(&self, field: Field) -> Vec<(Value, String)> {
        let (advice, measured) = (self.advice, self.advice.measured());
        let stored = stored::bounds(advice, advice.outcome(), false, self.sizing);
        let floor = |bound: &Bound| match (bound.cause, bound.demand) {
            (
                Cause::Kill | Cause::Distress | Cause::Harm | Cause::Leak,
                Demand::Floor(value) | Demand::Hold(value),
            ) => Some(value),
            (Cause::Harm, Demand::Target(value)) => Some(value),
            (Cause::Boot, _) if measured.boot_work().is_none() => None,
            (
                Cause::Runtime | Cause::Boot | Cause::Replica,
                Demand::Floor(value) | Demand::Hold(value),
            ) => value.amount().map(Value::At),
            _ => None,
        };
        let bounds = stored
            .iter()
            .chain(&self.head.bounds)
            .chain(kept_floors(self.base))
            .filter(|bound| bound.field == field);
        let mut floors =
            Vec::from_iter(bounds.filter_map(|bound| Some((floor(bound)?, bound.reason.clone()))));
        let steady = advice.steady.unwrap_or_default();
        let peak = stats::max_known([
            advice.startup.and_then(|startup| startup.memory_peak_bytes),
            steady.memory_max_bytes,
        ]);
        let is_boots = advice
            .startup
            .is_some_and(|startup| startup.memory_peak_bytes == peak);
        let need = match field {
            Field::CpuRequest => steady.cpu_p95_cores.map(|cores| (cores / 2.0, format!("on a busy node it would get under half of its steady p95 of {}", field.readable(Some(cores))))),
            Field::MemoryRequest => steady.memory_p95_bytes.map(|bytes| (bytes, format!("it uses {} in steady state, and pods above their request are evicted first", readable_memory(bytes)))),
            Field::CpuLimit => cpu_limit::for_steady_state(&measured).map(|(cores, _)| (cores / 2.0, format!("it would be throttled under its steady peak of {}", field.readable(Some(cores / 2.0))))),
            Field::MemoryLimit => advice.least_memory_limit_bytes.zip(peak).map(|(least, peak)| {
                let whose = if is_boots { "the boot's" } else { "the steady" };
                let how = if self.head.effective[field].is_some_and(|limit| limit < peak) { "is under" } else { "leaves too little room above" };
                (least, format!("that {how} {whose} peak of {}", readable_memory(peak)))
            }),
        };
        // Where the advice itself is lower, it knows better: of page cache, say.
        let advised = Value::of(
            field,
            advice.after_boot(advice.outcome().is_guaranteed())[field],
        );
        floors.extend(need.map(|(figure, reason)| {
            (
                Value::at_least(field.resource(), figure).min(advised),
                reason,
            )
        }));
        floors
    }

    fn too_low(&self, field: Field) -> Option<Remark> {
        let [was, is] = [self.base, self.head].map(|said| Value::of(field, said.effective[field]));
        let floors = self.floors(field);
        // A larger heap raises what is needed.
        let [needed, needs] = [self.base, self.head].map(|said| {
            let held = |bound: &Bound| match bound.demand {
                Demand::Hold(value @ Value::At(_))
                    if bound.field == field && bound.cause == Cause::Runtime =>
                {
                    Some((value, bound.reason.clone()))
                }
                _ => None,
            };
            said.bounds.iter().filter_map(held).max()
        });
        let needs_more = needs
            .as_ref()
            .filter(|own| own.0 > is && needed.is_none_or(|earlier| own.0 > earlier.0));
        let broken = floors.iter().filter(|own| own.0 > is);
        let highest = broken.clone().map(|own| own.0).max().unwrap_or(is);
        let (safe, reason, location) = match (
            broken.max_by_key(|own| (own.0.amount().is_some(), own.0)),
            needs_more,
        ) {
            (_, Some((value, reason)))
                if field == Field::MemoryLimit
                    && heap_options(self.base) != heap_options(self.head) =>
            {
                (*value, reason, &self.head.at.options)
            }
            (Some((_, reason)), _) if is < was => (highest.min(was), reason, self.at(field)),
            _ => return self.unproven(field),
        };
        let reason = format!(
            "the {} of {is} is too low: {reason}; the nearest safe value is {safe}",
            field.title()
        );
        Some(Remark {
            nearest_safe: Some((field, safe.figure())),
            ..remark(Unsafe, location, reason)
        })
    }

    /// A reduction that `patch` would hold back for lack of evidence.
    fn unproven(&self, field: Field) -> Option<Remark> {
        let (advice, is) = (self.advice, Value::of(field, self.head.effective[field]));
        let is_broken = |bound: &&Bound| {
            bound.field == field && matches!(bound.demand, Demand::Hold(value) if value > is)
        };
        let doubt = advice
            .bounds
            .iter()
            .chain(&self.head.bounds)
            .filter(is_broken)
            .find(|bound| matches!(bound.cause, Cause::Unknown | Cause::Boot | Cause::Runtime));
        let unmeasured = advice
            .recommended
            .is_none()
            .then_some("no usage was measured");
        let reason = doubt
            .map(|bound| &*bound.reason)
            .or(unmeasured)
            .filter(|_| self.lowers(field))?;
        Some(remark(
            Unknown,
            self.at(field),
            format!("the {} comes down, and {reason}", field.title()),
        ))
    }

    fn too_high(&self, field: Field) -> Option<Remark> {
        let [was, is] = [self.base, self.head].map(|said| Value::of(field, said.effective[field]));
        let of_nodes = self
            .advice
            .bounds
            .iter()
            .filter(|bound| bound.cause == Cause::Node);
        let ceilings = of_nodes
            .chain(
                self.base
                    .bounds
                    .iter()
                    .filter(|bound| bound.cause == Cause::Quota),
            )
            .filter(|bound| bound.field == field);
        let ceiling = |bound: &'_ Bound| match bound.demand {
            Demand::Ceiling(value) => Some((value.max(was), bound.reason.clone())),
            _ => None,
        };
        let (most, reason) = ceilings
            .filter_map(ceiling)
            .min()
            .filter(|(most, _)| is > *most && is.amount().is_some())?;
        let reason = format!(
            "the {} of {is} is too high: {reason}; the nearest safe value is {most}",
            field.title()
        );
        Some(Remark {
            nearest_safe: Some((field, most.figure())),
            ..remark(Unsafe, self.at(field), reason)
        })
    }

    fn waste(&self, field: Field) -> Option<Remark> {
        let (advice, resource) = (self.advice, field.resource());
        let (was, is) = (
            self.base.effective[field].unwrap_or(0.0),
            self.head.effective[field].filter(|_| !field.is_limit())?,
        );
        let at_boot = advice
            .two_phase
            .and_then(|size| size.at_boot(advice.outcome(), false)[field]);
        let floor = self
            .floors(field)
            .into_iter()
            .filter_map(|own| own.0.figure());
        let needed = floor
            .chain(at_boot)
            .fold(advice.recommended?[field]?, f64::max);
        let unused =
            f64::from(self.head.replicas.unwrap_or(advice.replicas)) * (is - was.max(needed));
        let reason = format!(
            "this reserves {} more that was never used: the advice is {} a pod",
            resource.readable_total(unused),
            resource.readable(needed)
        );
        (is > WASTE.0 * needed && unused >= WASTE.1[resource as usize])
            .then(|| remark(Wasteful, self.at(field), reason))
    }

    fn probe(&self) -> Option<Remark> {
        let measured = self.advice.measured();
        let boot = |said: &Said| {
            measured.busy_boot_seconds(Some(
                said.effective
                    .cpu_request_cores
                    .unwrap_or(Resource::Cpu.unit()),
            ))
        };
        let (was, is) = (budget(self.base), budget(self.head));
        let is_shorter = was.zip(is).is_some_and(|(was, is)| is < was);
        let location = if is_shorter {
            &self.head.at.probe
        } else {
            self.at(Field::CpuRequest)
        };
        let Some((earlier, later)) = boot(self.base).zip(boot(self.head)) else {
            return (is_shorter && !self.advice.one_phase).then(|| {
                remark(
                    Unknown,
                    location,
                    "its probe allows less, and no boot was measured".to_owned(),
                )
            });
        };
        let Some(allowed) = is else {
            let is_untried = later > earlier
                && Some(later) > self.advice.startup?.slowest_seconds
                && self.advice.probes.is_none_or(|probes| probes.can_kill);
            return is_untried.then(|| remark(Unknown, location, format!("on a busy node a boot would take {}, and its probes are not in these files", readable_duration(later))));
        };
        let is_worse = later > allowed && later / allowed > earlier / was.unwrap_or(f64::INFINITY);
        let [boot, allowed, needed] =
            [later, allowed, (PROBE_MARGIN * later).ceil()].map(readable_duration);
        let reason = format!(
            "on a busy node a boot would take {boot}, and miss its probe of {allowed}; the nearest safe probe allows {needed}"
        );
        is_worse.then(|| remark(Unsafe, location, reason))
    }

    fn smaller_heap(&self) -> Option<Remark> {
        let (was, is) = (heap(self.base), heap(self.head)?);
        if heap_options(self.base) == heap_options(self.head) || was.is_some_and(|was| is >= was) {
            return None;
        }
        let peak = self.advice.jvm.and_then(|jvm| {
            stats::max_known([jvm.startup.heap_peak_bytes, jvm.steady.heap_peak_bytes])
        });
        let whole = stats::max_known([
            self.advice.memory_high_water_bytes,
            self.advice
                .steady
                .and_then(|steady| steady.memory_max_bytes),
        ]);
        let (verdict, reason) = match peak {
            Some(peak) if peak > is => (
                Unsafe,
                format!("is under the {} that it has held", readable_memory(peak)),
            ),
            None if whole.is_none_or(|whole| whole > is) => (
                Unknown,
                "may be too small, and no series shows what the heap holds".to_owned(),
            ),
            _ => return None,
        };
        Some(remark(
            verdict,
            &self.head.at.options,
            format!("a heap of {} {reason}", readable_memory(is)),
        ))
    }

    fn larger_share(&self) -> Option<Remark> {
        let [was, is] = [self.base, self.head].map(|said| heap_options(said).1);
        let share = is.filter(|share| *share > LARGEST_HEAP_SHARE && is > was)?;
        let reason = format!(
            "a heap of {:.0}% of the limit leaves the JVM too little beside it; {:.0}% is the most that is safe",
            100.0 * share,
            100.0 * LARGEST_HEAP_SHARE
        );
        Some(remark(Unsafe, &self.head.at.options, reason))
    }

    fn lifted_floor(&self) -> Option<Remark> {
        let floor = lifted_floor(self.base, self.head)?;
        let reason = format!(
            "the {} may come down again to what once did harm: today {}",
            floor.field.title(),
            floor.reason
        );
        Some(remark(Unknown, self.at(floor.field), reason))
    }

    fn fewer_replicas(&self) -> Option<Remark> {
        let is = self
            .head
            .replicas
            .filter(|is| self.base.replicas.is_some_and(|was| *is < was))?;
        let each = self
            .advice
            .steady
            .and_then(|steady| steady.cpu_p95_cores)
            .filter(|_| is > 0);
        let Some(cores) = each.map(|cores| cores * f64::from(self.advice.replicas) / f64::from(is))
        else {
            return Some(remark(
                Unknown,
                &self.head.at.replicas,
                format!("nothing shows that {is} replicas can take the load"),
            ));
        };
        let field = [Field::CpuLimit, Field::CpuRequest]
            .into_iter()
            .find(|field| self.head.effective[*field].is_some_and(|own| cores > own))?;
        let reason = format!(
            "with {is} replicas each would need {} of CPU, which is above its {}",
            Resource::Cpu.readable(Resource::Cpu.round_up(cores)),
            field.title()
        );
        Some(remark(
            if field.is_limit() { Unsafe } else { Unknown },
            &self.head.at.replicas,
            reason,
        ))
    }

    fn admission(&self) -> Option<Remark> {
        let edited = Field::ALL
            .into_iter()
            .find(|field| self.base.written[*field] != self.head.written[*field])?;
        let rejection = self
            .head
            .rejection
            .as_ref()
            .filter(|_| self.base.rejection.is_none())?;
        Some(remark(
            Unsafe,
            self.at(edited),
            format!("its pods would be rejected: {rejection}"),
        ))
    }

    fn autoscaler(&self, target: &Scaling) -> Option<Remark> {
        let earlier = earlier_target(self.base, target)?;
        let (old, new) = earlier
            .requests
            .zip(target.requests)
            .filter(|(old, new)| *old > 0.0 && *new > 0.0)?;
        let (resource, same) = (
            target.resource,
            hpa::same_scaling_point(earlier.percent, old, new),
        );
        let location = if target.percent == earlier.percent {
            self.at(resource.request())
        } else {
            &target.location
        };
        // How far a pod can pass the scaling point.
        let reach = |said: &Said, percent: f64, requests: f64| {
            said.effective[resource.limit()].unwrap_or(f64::INFINITY) / (percent / 100.0 * requests)
        };
        let [was, is] = [
            reach(self.base, earlier.percent, old),
            reach(self.head, target.percent, new),
        ];
        let is_out_of_reach = resource == Resource::Cpu
            && target.percent
                > self
                    .sizing
                    .hpa_max_target
                    .max(100.0)
                    .max(earlier.percent)
                    .max(same);
        let reason =
            if is < 1.0 && is < was && (target.percent > same || self.lowers(resource.limit())) {
                format!(
                    "its pods would hit their {} before their autoscaler's target",
                    resource.limit().title()
                )
            } else if is_out_of_reach {
                format!(
                    "on a busy node its pods cannot reach a target of {}%",
                    target.percent
                )
            } else if target.percent < EAGER * same && new < old {
                format!(
                    "its autoscaler would run {:.1} times the pods for the same load",
                    same / target.percent
                )
            } else if target.percent < EAGER * same {
                return Some(remark(
                    Wasteful,
                    location,
                    format!(
                        "its autoscaler would run {:.1} times the pods for the same load",
                        same / target.percent
                    ),
                ));
            } else {
                return None;
            };
        Some(remark(
            Unsafe,
            location,
            format!("{reason}; a target of {same}% scales as today"),
        ))
    }
}
