//! How much of a container's advice is safe to write, given what its manifest says.

use super::Options;
use crate::manifest::pod::{BootProbe, JvmOptions};
use crate::model::advice::Advice;
use crate::model::finding::{Finding, FindingId, Severity, word};
use crate::model::quantity::{self, MI};
use crate::model::resources::{Field, Resource, Resources};
use crate::model::time::readable_duration;
use crate::policy::constraints::Constraints;
use crate::recommend::{admissible, cpu, hpa, jvm};

/// By [`Resource`]: a change must also be this large to be worth a rollout.
const SMALLEST_CHANGE: [f64; 2] = [0.01, 16.0 * MI];

pub struct Situation<'a> {
    pub advice: &'a Advice,
    pub wanted: Resources,
    pub written: Resources,
    pub jvm: Option<JvmOptions>,
    pub probe: Option<BootProbe>,
    /// Why a CPU limit cannot be taken out of this place.
    pub removal_obstacle: Option<&'a str>,
    /// Requests that must stay, and why.
    pub frozen: Vec<(Resource, String)>,
}

#[derive(Default)]
pub struct Decision {
    pub to: Resources,
    /// Advice that was not followed, and why.
    pub held: Vec<String>,
}

impl Situation<'_> {
    /// What a pod gets for a field: the manifest's value, or the default that stands in for it.
    pub fn effective(&self, resources: &Resources, field: Field) -> Option<f64> {
        resources[field]
            .or(resources[field.resource().limit()].filter(|_| !field.is_limit()))
            .or(self.advice.current[field])
    }

    /// For an autoscaler in the tree, which the metrics may not have shown.
    pub fn keep_reachable(&mut self, resource: Resource, percent: f64, requests: f64) {
        let least = Some(hpa::least_limit(
            resource,
            percent,
            requests,
            self.effective(&self.written, resource.limit()),
        ));
        let was_guaranteed = self.wanted.is_guaranteed();
        if self.wanted[resource.limit()].is_some_and(|limit| Some(limit) < least) {
            self.wanted[resource.limit()] = least;
            self.wanted[resource.request()] = if was_guaranteed {
                least
            } else {
                self.wanted[resource.request()]
            };
        }
    }

    pub fn decide(
        &self,
        options: &Options,
        constraints: &Constraints,
        policy_is_whole: bool,
    ) -> Decision {
        let mut decision = Decision {
            to: self.written,
            ..Decision::default()
        };
        for field in Field::ALL {
            let (value, reason) = self.value(field, options, constraints, policy_is_whole);
            decision.to[field] = value;
            if let Some(reason) = reason.filter(|_| value != self.wanted[field]) {
                decision.held.push(format!(
                    "{} {} instead of {}: {reason}",
                    field.title(),
                    field.readable(value.or(self.effective(&self.written, field))),
                    field.readable(self.wanted[field])
                ));
            }
        }
        self.reconcile(&mut decision.to, constraints);
        if !self.is_worth_it(&decision.to, options.threshold) {
            decision.to = self.written;
        }
        decision
    }

    fn value(
        &self,
        field: Field,
        options: &Options,
        constraints: &Constraints,
        policy_is_whole: bool,
    ) -> (Option<f64>, Option<String>) {
        let (advice, written, now) = (
            self.advice,
            self.written[field],
            self.effective(&self.written, field),
        );
        let stay = |reason: &str| (written, Some(reason.to_owned()));
        let doubt = (advice.confidence < options.min_confidence).then(|| {
            format!(
                "confidence is {} (see --min-confidence)",
                word(&advice.confidence)
            )
        });
        let (mut wanted, mut note) = (self.wanted[field], None);
        if field == Field::CpuLimit && wanted.is_none() && written.is_some() {
            note = match constraints.cpu_limit_reasons.first() {
                Some(reason) => Some(reason.clone()),
                None if !options.remove_cpu_limits && !policy_is_whole => Some(
                    "metrics cannot show admission rules (pass --live or --remove-cpu-limits)"
                        .to_owned(),
                ),
                None => doubt.clone().or(self.removal_obstacle.map(str::to_owned)),
            };
            if note.is_none() {
                return (None, None);
            }
            let raised = cpu::forced_limit(advice, options.settings.of(advice)).0;
            wanted = raised
                .filter(|raised| {
                    advice
                        .current
                        .cpu_limit_cores
                        .is_some_and(|current| *raised > current)
                        && Some(*raised) > written
                })
                .or(written);
        }
        // A limit that the advice only keeps is no evidence against a manifest that has moved on.
        let Some(wanted) = wanted.filter(|wanted| {
            !(field.is_limit()
                && written.is_some()
                && Some(*wanted) == advice.current[field]
                && Some(*wanted) != self.wanted[field.resource().request()])
        }) else {
            return (written, note);
        };
        let is_raise = now.map_or(!field.is_limit(), |now| wanted > now);
        // Only advice with an image comes from pods. cAdvisor rounds their limits down to whole pages.
        let measured = advice.current[field].filter(|_| advice.image.is_some());
        let was_raised_since = written
            .zip(measured)
            .is_some_and(|(written, had)| written > 1.01 * had);
        let frozen = self.frozen.iter().find(|(resource, _)| {
            *resource == field.resource() && (!field.is_limit() || self.written.is_guaranteed())
        });
        match (frozen, &doubt) {
            _ if Some(wanted) == written => (written, note),
            (Some((_, reason)), _) => stay(reason),
            _ if field.resource() == Resource::Memory
                && is_raise
                && advice.has(FindingId::MemoryLeak)
                && !options.feed_leaks =>
            {
                stay("it leaks, and more memory only delays the kill (see --feed-leaks)")
            }
            _ if is_raise && advice.awaiting_quota.contains(&field) => {
                stay("it fits the quota only once the namespace's reductions have rolled out")
            }
            (_, Some(_)) if Some(wanted) == now => (written, None),
            (_, Some(doubt)) if !is_raise => stay(doubt),
            _ if !is_raise && was_raised_since => stay(
                "the manifest asks for more than the measured pods had, so the advice is older than it",
            ),
            _ if field == Field::MemoryLimit && !is_raise => self.within_heap(wanted, now),
            _ => (Some(wanted), note),
        }
    }

    /// A JVM's limit comes down only as far as its heap allows.
    fn within_heap(&self, wanted: f64, now: Option<f64>) -> (Option<f64>, Option<String>) {
        let Some(options) = self.jvm else {
            return (Some(wanted), None);
        };
        let floor = match options.max_heap.filter(|_| !options.is_partial) {
            Some(heap) => Some(jvm::limit_for_heap(self.advice, heap)),
            None if options.is_partial || now.is_none() => None,
            None => jvm::enough_heap(self.advice, 1.2)
                .map(|heap| heap.max(options.initial_heap.unwrap_or(0.0)))
                .map(|heap| {
                    Resource::Memory
                        .round_up(heap / options.max_share.unwrap_or(jvm::DEFAULT_HEAP_SHARE))
                        .max(jvm::limit_for_heap(self.advice, heap))
                }),
        };
        match floor {
            Some(floor) if floor <= wanted => (Some(wanted), None),
            Some(floor) if now.is_none_or(|now| floor < now) => {
                (Some(floor), Some("the JVM's heap, and what lives outside it, need that much".to_owned()))
            }
            Some(_) => (
                self.written.memory_limit_bytes,
                Some("the JVM's heap, and what lives outside it, need all of it".to_owned()),
            ),
            None => (
                self.written.memory_limit_bytes,
                Some("it is a JVM whose heap follows the limit, and nothing shows what heap is enough".to_owned()),
            ),
        }
    }

    /// Restores what holding some fields back may have broken.
    fn reconcile(&self, to: &mut Resources, constraints: &Constraints) {
        if *to == self.written {
            return;
        }
        let stays_guaranteed = self.wanted.is_guaranteed()
            && Resources::from_fn(|field| self.effective(&self.written, field)).is_guaranteed();
        for resource in Resource::ALL {
            let (request, limit) = (resource.request(), resource.limit());
            // A missing request defaults to the limit, and would move with it.
            if to[limit] != self.written[limit] {
                to[request] = to[request].or(self.effective(&self.written, request));
            }
            if to[limit].is_some_and(|limit| Some(limit) < to[request])
                && to[limit] < self.written[limit]
            {
                to[limit] = to[request];
            }
            if stays_guaranteed && to[request].is_some() {
                let both = crate::model::stats::max_known([to[request], to[limit]]);
                (to[request], to[limit]) = (both, both);
            }
        }
        let mut fitted = Advice {
            current: self.written,
            recommended: Some(*to),
            ..Advice::default()
        };
        admissible::fit(&mut fitted, constraints, stays_guaranteed);
        *to = fitted.outcome();
    }

    fn is_worth_it(&self, to: &Resources, threshold: f64) -> bool {
        let was_killed =
            self.advice.has(FindingId::StartupOom) || self.advice.has(FindingId::SteadyOom);
        Field::ALL
            .into_iter()
            .filter(|field| to[*field] != self.written[*field])
            .any(
                |field| match (self.effective(&self.written, field), to[field]) {
                    (Some(old), Some(new)) => {
                        differs(field.resource(), old, new, threshold)
                            || (was_killed && field == Field::MemoryLimit && new > old)
                    }
                    _ => true,
                },
            )
    }

    /// What the change calls for in the rest of the manifest. `boot` is what the container starts with.
    pub fn check(&self, boot: &Resources) -> Vec<Finding> {
        let mut findings = Vec::new();
        let work = self
            .advice
            .startup
            .and_then(|startup| startup.cpu_seconds)
            .filter(|_| !self.advice.one_phase);
        if let (Some(probe), Some(work), Some(request)) =
            (&self.probe, work, boot.cpu_request_cores)
        {
            let seconds = work / request;
            let message = format!(
                "On a full node the boot gets only its request: {work:.1} CPU-seconds ÷ {} is {}, and the {} allows {}. {}",
                quantity::cpu(request),
                readable_duration(seconds),
                probe.key,
                readable_duration(probe.budget()),
                probe.remedy(seconds)
            );
            findings.extend(
                (seconds > probe.budget())
                    .then(|| FindingId::StartupProbeTight.with(Severity::Warning, message)),
            );
        }
        let Some(options) = self.jvm else {
            return findings;
        };
        if let (Some(old), None, false) = (
            self.written.cpu_limit_cores,
            boot.cpu_limit_cores,
            options.sets_processor_count,
        ) {
            findings.push(jvm::needs_processor_count(old));
        }
        if let Some(limit) = boot.memory_limit_bytes.filter(|_| !options.is_partial) {
            match options
                .max_heap
                .or(options.max_share.map(|share| share * limit))
            {
                Some(heap) => findings.extend(jvm::heap_exceeds_limit(self.advice, heap, limit)),
                None => findings.push(jvm::heap_is_implicit(limit)),
            }
        }
        findings
    }
}

/// Whether a change passes the threshold. At zero, any does.
pub fn differs(resource: Resource, old: f64, new: f64, threshold: f64) -> bool {
    let smallest = if threshold > 0.0 {
        SMALLEST_CHANGE[resource as usize]
    } else {
        0.0
    };
    new != old && (new - old).abs() + 1e-9 >= (threshold * old).max(smallest)
}
