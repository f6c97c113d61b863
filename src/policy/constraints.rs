//! A policy read the other way round: which values one container may have.

use crate::model::policy::Policy;
use crate::model::resources::{Field, Resource};

/// A value, and the object that sets it.
pub type Setting = Option<(f64, String)>;

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    /// Each reason why a container ends up with a CPU limit, as a clause.
    pub cpu_limit_reasons: Vec<String>,
    pub forbids_cpu_limit: bool,
    min: [Setting; 4],
    max: [Setting; 4],
    max_ratio: [Setting; 2],
    default_limit: [Setting; 2],
}

impl Constraints {
    pub fn of(policy: &Policy) -> Self {
        let mut found = Self::default();
        for quota in policy
            .quotas
            .iter()
            .filter(|quota| quota.hard.cpu_limit_cores.is_some())
        {
            found
                .cpu_limit_reasons
                .push(format!("ResourceQuota {} counts limits.cpu", quota.name));
        }
        for range in &policy.limit_ranges {
            let object = format!("LimitRange {}", range.name);
            for bounds in range.bounds.iter().map(|bounds| bounds.completed()) {
                let fields = [bounds.resource.request(), bounds.resource.limit()];
                for field in fields {
                    found.limit(
                        field,
                        bounds.min.filter(|_| !bounds.per_pod),
                        bounds.max,
                        &object,
                    );
                }
                tighten(
                    &mut found.max_ratio[bounds.resource as usize],
                    bounds.max_ratio,
                    &object,
                    f64::lt,
                );
                tighten(
                    &mut found.default_limit[bounds.resource as usize],
                    bounds.default_limit,
                    &object,
                    f64::lt,
                );
                let reason = match (
                    bounds.resource,
                    bounds.default_limit,
                    bounds.max.or(bounds.max_ratio),
                ) {
                    (Resource::Cpu, Some(cores), _) => {
                        format!("{object} injects {}", Resource::Cpu.readable(cores))
                    }
                    (Resource::Cpu, None, Some(_)) => format!("{object} requires one"),
                    _ => continue,
                };
                found.cpu_limit_reasons.push(reason);
            }
        }
        for rule in &policy.rules {
            for field in Field::ALL {
                found.limit(
                    field,
                    rule.demands.min[field],
                    rule.demands.max[field],
                    &rule.object,
                );
            }
            for resource in Resource::ALL {
                tighten(
                    &mut found.max_ratio[resource as usize],
                    rule.demands.max_ratio(resource),
                    &rule.object,
                    f64::lt,
                );
            }
            if rule.demands.required.contains(&Field::CpuLimit) {
                found
                    .cpu_limit_reasons
                    .push(format!("{} requires one", rule.object));
            }
            found.forbids_cpu_limit |= rule.demands.forbids_cpu_limit;
        }
        found
    }

    fn limit(&mut self, field: Field, min: Option<f64>, max: Option<f64>, object: &str) {
        tighten(&mut self.min[field as usize], min, object, f64::gt);
        tighten(&mut self.max[field as usize], max, object, f64::lt);
    }

    pub fn min(&self, field: Field) -> &Setting {
        &self.min[field as usize]
    }

    pub fn max(&self, field: Field) -> &Setting {
        &self.max[field as usize]
    }

    pub fn max_ratio(&self, resource: Resource) -> &Setting {
        &self.max_ratio[resource as usize]
    }

    pub fn default_limit(&self, resource: Resource) -> &Setting {
        &self.default_limit[resource as usize]
    }

    pub fn forces_cpu_limit(&self) -> bool {
        !self.cpu_limit_reasons.is_empty()
    }
}

fn tighten(
    bound: &mut Setting,
    value: Option<f64>,
    object: &str,
    is_tighter: fn(&f64, &f64) -> bool,
) {
    if let Some(value) = value.filter(|value| {
        bound
            .as_ref()
            .is_none_or(|(held, _)| is_tighter(value, held))
    }) {
        *bound = Some((value, object.to_owned()));
    }
}
