//! Names the phase that each rule assumes, and who pays for it.

use super::finding::{AuditFinding, Harm, Pointer};
use crate::model::advice::Advice;
use crate::model::finding::{FindingId, Severity};
use crate::model::policy::{Bounds, Demands};
use crate::model::profile::Phase;
use crate::model::quantity::{GI, readable_memory};
use crate::model::resources::{Field, Resource};
use crate::model::time::readable_duration;
use crate::policy::inventory::{Content, Entry, Inventory};

/// By [`Resource`]: a default request from here up is sized for a boot, not for an idle container.
const HIGH_DEFAULT_REQUEST: [f64; 2] = [0.5, GI];
/// Boots peak at up to about this multiple of their plateau.
const USUAL_MEMORY_SPIKE: f64 = 3.0;

struct Auditor<'a> {
    entry: &'a Entry,
    /// The containers in the namespaces that the entry reaches.
    containers: Vec<&'a Advice>,
    findings: &'a mut Vec<AuditFinding>,
}

pub fn findings(inventory: &Inventory, advised: &[Advice]) -> Vec<AuditFinding> {
    let mut findings = Vec::new();
    for entry in &inventory.entries {
        let containers = advised
            .iter()
            .filter(|advice| entry.reaches(&advice.namespace))
            .collect();
        let mut auditor = Auditor {
            entry,
            containers,
            findings: &mut findings,
        };
        match &entry.content {
            Content::Quota(quota) if quota.hard.cpu_limit_cores.is_some() => {
                let scopes: Vec<&str> = quota
                    .scopes
                    .iter()
                    .map(|scope| scope.name.as_str())
                    .collect();
                let whose = if scopes.is_empty() {
                    String::new()
                } else {
                    format!(" in its scope ({})", scopes.join(", "))
                };
                let pointer =
                    Pointer::Keys(["spec", "hard", "limits.cpu"].map(str::to_owned).into());
                auditor.forces_cpu_limit(
                    FindingId::QuotaCpuLimit,
                    pointer,
                    format!("counts limits.cpu, so every container{whose} must have a CPU limit"),
                    "Remove limits.cpu, and keep the quota on requests.cpu.",
                );
            }
            Content::Quota(_) => {}
            Content::LimitRange(range) => range
                .bounds
                .iter()
                .for_each(|bounds| auditor.bounds(bounds)),
            Content::Rule(demands) => auditor.rule(demands),
            Content::NotUnderstood(reason) => {
                let step = "Check by hand whether it requires or sets a CPU limit. Until then, bootfit removes none where it applies.";
                auditor.add(
                    FindingId::PolicyNotUnderstood,
                    None,
                    Pointer::dotted(&entry.path),
                    format!("was not judged: {reason}"),
                    step,
                    |_| None,
                );
            }
        }
    }
    findings.extend(ambiguous_defaults(inventory));
    findings
}

impl Auditor<'_> {
    fn add(
        &mut self,
        id: FindingId,
        assumes: Option<Phase>,
        pointer: Pointer,
        what: String,
        step: &str,
        effect: impl Fn(&Advice) -> Option<String>,
    ) {
        let Entry {
            enforced, origin, ..
        } = *self.entry;
        let hurts: Vec<Harm> = self
            .containers
            .iter()
            .filter(|_| enforced)
            .filter_map(|advice| {
                Some(Harm {
                    container: advice.path(),
                    effect: effect(advice)?,
                })
            })
            .collect();
        let severity = if enforced || assumes.is_none() {
            Severity::Warning
        } else {
            Severity::Info
        };
        let mode = if enforced {
            ""
        } else {
            " It only reports, and rejects nothing yet."
        };
        let harm = hurts.first().map(|worst| {
            let others = if hurts.len() > 1 {
                format!(" and {} more", hurts.len() - 1)
            } else {
                String::new()
            };
            format!(" It hurts {} ({}){others}.", worst.container, worst.effect)
        });
        let message = format!(
            "{} {what}.{mode}{}",
            self.entry.object(),
            harm.unwrap_or_default()
        );
        self.findings.push(AuditFinding {
            assumes,
            enforced,
            hurts,
            origin: origin.map(|origin| (origin, pointer)),
            ..AuditFinding::new(id, severity, self.entry.object(), message, step)
        });
    }

    fn forces_cpu_limit(&mut self, id: FindingId, pointer: Pointer, what: String, step: &str) {
        let lost = |advice: &Advice| {
            advice
                .startup
                .and_then(|startup| {
                    Some(startup.seconds? - advice.measured().boot_seconds_under(None)?)
                })
                .unwrap_or(0.0)
        };
        self.containers.sort_by(|a, b| lost(b).total_cmp(&lost(a)));
        self.add(id, Some(Phase::Steady), pointer, what, step, |advice| {
            let limit = Field::CpuLimit.readable(advice.current.cpu_limit_cores);
            let boot = advice
                .startup
                .filter(|_| advice.measured().boot_is_throttled())
                .and_then(|startup| {
                    let (now, free) = (
                        readable_duration(startup.seconds?),
                        readable_duration(advice.measured().boot_seconds_under(None)?),
                    );
                    Some(format!(
                        "boots in {now} under a limit of {limit}, against about {free} with none"
                    ))
                });
            boot.or_else(|| {
                advice
                    .measured()
                    .steady_is_throttled()
                    .then(|| format!("throttled in steady state by a limit of {limit}"))
            })
        });
    }

    /// What each replica reserves only because its limit may be no more than `ratio` times its request.
    fn ratio_cost(advice: &Advice, ratio: f64) -> Option<String> {
        let (plateau, peak) = (
            advice.steady?.memory_p95_bytes?,
            advice.startup?.memory_peak_bytes?,
        );
        (peak / plateau > ratio.max(1.25)).then(|| {
            format!(
                "peaks at {:.1} times its plateau, so it must reserve {} more than it runs in",
                peak / plateau,
                readable_memory(peak / ratio - plateau)
            )
        })
    }

    fn memory_ratio(&mut self, id: FindingId, pointer: Pointer, ratio: f64) {
        let is_felt = self
            .containers
            .iter()
            .any(|advice| Self::ratio_cost(advice, ratio).is_some());
        if is_felt || (self.containers.is_empty() && ratio < USUAL_MEMORY_SPIKE) {
            let what = format!(
                "allows a memory limit of only {ratio} times the request, and a boot can peak higher above its plateau"
            );
            self.add(
                id,
                Some(Phase::Steady),
                pointer,
                what,
                "Raise the ratio to the highest boot peak ÷ plateau, or remove it.",
                |advice| Self::ratio_cost(advice, ratio),
            );
            self.findings
                .last_mut()
                .filter(|_| !is_felt)
                .into_iter()
                .for_each(|finding| finding.severity = Severity::Info);
        }
    }

    fn bounds(&mut self, written: &Bounds) {
        let (bounds, resource) = (written.completed(), written.resource);
        let at = |keys| Pointer::Bound {
            per_pod: bounds.per_pod,
            keys,
            resource,
        };
        let show = |value| resource.readable(value);
        if resource == Resource::Cpu {
            if let Some(cores) = bounds.default_limit {
                let source = if written.default_limit.is_none() {
                    ", derived from max.cpu"
                } else {
                    ""
                };
                let what = format!(
                    "gives each container without a CPU limit one of {}{source}",
                    show(cores)
                );
                self.forces_cpu_limit(
                    FindingId::LimitrangeDefaultCpuLimit,
                    at(&["default", "max"]),
                    what,
                    "Remove default.cpu and max.cpu together, and keep defaultRequest.cpu.",
                );
            }
            if let Some(cores) = bounds.max {
                let what = format!(
                    "sets max.cpu to {} per {}, which requires a CPU limit",
                    show(cores),
                    if bounds.per_pod { "pod" } else { "container" }
                );
                self.forces_cpu_limit(
                    FindingId::LimitrangeMaxCpu,
                    at(&["max"]),
                    what,
                    "Remove max.cpu. Raising it is not enough: any maximum brings back a default limit.",
                );
            }
        }
        match (bounds.max_ratio, resource) {
            (Some(ratio), Resource::Cpu) => {
                let what = format!("requires a CPU limit of at most {ratio} times the request");
                self.forces_cpu_limit(
                    FindingId::LimitrangeCpuRatio,
                    at(&["maxLimitRequestRatio"]),
                    what,
                    "Remove maxLimitRequestRatio.cpu. Any ratio requires a limit.",
                );
            }
            (Some(ratio), Resource::Memory) => self.memory_ratio(
                FindingId::LimitrangeMemoryRatio,
                at(&["maxLimitRequestRatio"]),
                ratio,
            ),
            (None, _) => {}
        }
        if let Some(request) = bounds
            .default_request
            .filter(|request| *request >= HIGH_DEFAULT_REQUEST[resource as usize])
        {
            let field = resource.request();
            let what = format!(
                "makes each container without a {} reserve {} all day",
                field.title(),
                show(request)
            );
            let step = format!(
                "Run bootfit patch so that workloads state their own requests, then lower defaultRequest.{}.",
                resource.name()
            );
            self.add(
                FindingId::LimitrangeHighDefaultRequest,
                Some(Phase::Startup),
                at(&["defaultRequest", "default", "max"]),
                what,
                &step,
                |advice| {
                    let needed = advice.recommended?[field].filter(|needed| {
                        advice.current[field] == Some(request) && *needed < request / 2.0
                    })?;
                    Some(format!(
                        "reserves {} and needs {}",
                        show(request),
                        show(needed)
                    ))
                },
            );
        }
    }

    fn rule(&mut self, demands: &Demands) {
        let pointer = || Pointer::dotted(&self.entry.path);
        let (here, again, last) = (pointer(), pointer(), pointer());
        if demands.required.contains(&Field::CpuLimit) {
            let cap = demands
                .max
                .cpu_limit_cores
                .map_or_default(|cores| format!(" of at most {}", Resource::Cpu.readable(cores)));
            self.forces_cpu_limit(
                FindingId::AdmissionRequiresCpuLimit,
                here,
                format!("requires a CPU limit{cap}"),
                "Require both requests and a memory limit, but no CPU limit.",
            );
        }
        let equal: Vec<&str> = Resource::ALL
            .into_iter()
            .filter(|resource| demands.max_ratio(*resource) == Some(1.0))
            .map(Resource::title)
            .collect();
        if !equal.is_empty() {
            let what = format!(
                "requires request = limit for {}, so pods reserve their boot's peak all day",
                equal.join(" and ")
            );
            self.add(
                FindingId::AdmissionRequiresGuaranteed,
                Some(Phase::Startup),
                again,
                what,
                "Allow limits above requests, or size in two phases with patch --two-phase.",
                |advice| Self::ratio_cost(advice, 1.0),
            );
        }
        if let Some(ratio) = demands.max_memory_ratio.filter(|ratio| *ratio > 1.0) {
            self.memory_ratio(FindingId::AdmissionMemoryRatio, last, ratio);
        }
    }
}

/// Two LimitRanges in one namespace that default the same value differently: which wins is not defined.
fn ambiguous_defaults(inventory: &Inventory) -> Vec<AuditFinding> {
    let mut first: std::collections::HashMap<(&String, Field), (f64, &Entry)> = Default::default();
    let mut findings: Vec<AuditFinding> = Vec::new();
    for entry in &inventory.entries {
        let (Content::LimitRange(range), Some(namespace)) = (&entry.content, &entry.namespace)
        else {
            continue;
        };
        let defaults = range
            .bounds
            .iter()
            .map(|bounds| bounds.completed())
            .flat_map(|bounds| {
                [
                    (bounds.resource.limit(), bounds.default_limit),
                    (bounds.resource.request(), bounds.default_request),
                ]
            });
        let clashes = defaults.filter_map(|(field, value)| {
            let (earlier, other) = *first.entry((namespace, field)).or_insert((value?, entry));
            (Some(earlier) != value && other.name != entry.name).then(|| {
                format!(
                    "{} defaults the {} to {}, and {} to {}: either may win.",
                    entry.object(),
                    field.title(),
                    field.readable(value),
                    other.object(),
                    field.readable(Some(earlier))
                )
            })
        });
        let finding = |message| {
            AuditFinding::new(
                FindingId::LimitrangeAmbiguousDefault,
                Severity::Warning,
                entry.object(),
                message,
                "Keep the defaults in one LimitRange.",
            )
        };
        // All are gone through, since each notes a default for later entries.
        let clashes: Vec<String> = clashes.collect();
        findings.extend(clashes.into_iter().next().map(|message| {
            AuditFinding {
                origin: entry
                    .origin
                    .map(|origin| (origin, Pointer::dotted("spec.limits"))),
                ..finding(message)
            }
        }));
    }
    findings
}
