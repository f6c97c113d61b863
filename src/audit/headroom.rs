//! Whether steady pods and booting pods fit a quota together.

use std::collections::HashMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::finding::{AuditFinding, Pointer};
use crate::manifest::pod::{Template, rollout};
use crate::model::advice::{Advice, by_workload};
use crate::model::finding::{FindingId, Severity};
use crate::model::kind::WorkloadKind;
use crate::model::policy::Quota;
use crate::model::resources::{Field, Resources};
use crate::policy::admission::{self, PodShape};
use crate::policy::inventory::{Content, Inventory, Source};
use crate::sizing::quota::{Ledger, Pods};

/// A workload, as a quota sees it.
struct Footprint {
    /// The index of its object among the files'.
    origin: Option<usize>,
    kind: WorkloadKind,
    name: String,
    pods: Pods,
    steady: PodShape,
    booting: PodShape,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Headroom {
    #[serde(skip)]
    pub origin: Option<usize>,
    pub quota: String,
    pub kind: WorkloadKind,
    pub workload: String,
    /// The key of the quota that leaves least room.
    pub field: Field,
    pub hard: f64,
    /// The namespace's use at the height of this workload's rollout.
    pub rollout_peak: f64,
    /// The namespace's use if all its pods boot at once.
    pub cold_start_peak: f64,
    pub max_surge: u32,
    /// `null` when even a rollout with no surge does not fit.
    pub largest_safe_max_surge: Option<u32>,
}

/// One row for each workload that a quota covers and charges, tightest first.
pub fn rows(
    inventory: &Inventory,
    sources: &[Source],
    from_files: usize,
    advised: &[Advice],
) -> Vec<Headroom> {
    let mut by_namespace = footprints(sources, from_files, advised);
    let mut rows = Vec::new();
    for entry in &inventory.entries {
        let (Content::Quota(quota), Some(footprints)) =
            (&entry.content, by_namespace.get_mut(&entry.namespace))
        else {
            continue;
        };
        let policy = inventory.policy(entry.namespace.as_deref().unwrap_or_default());
        for pod in footprints
            .iter_mut()
            .flat_map(|footprint| [&mut footprint.steady, &mut footprint.booting])
        {
            *pod = admission::with_defaults(&policy, pod);
        }
        rows.extend(assess(&entry.object(), quota, footprints));
    }
    rows.sort_by(|a, b| (b.rollout_peak / b.hard).total_cmp(&(a.rollout_peak / a.hard)));
    rows
}

fn assess(object: &str, quota: &Quota, footprints: &[Footprint]) -> Vec<Headroom> {
    let workloads: Vec<_> = footprints
        .iter()
        .map(|own| (own.pods, &own.steady))
        .collect();
    let with_cold_start = |ledger: Ledger| {
        let mut cold = ledger.clone();
        footprints
            .iter()
            .enumerate()
            .for_each(|(index, own)| cold.charge(index, &own.booting));
        (ledger, cold.at_rest())
    };
    let ledgers: Vec<(Ledger, f64)> = Ledger::of(quota, &workloads)
        .into_iter()
        .rev()
        .map(with_cold_start)
        .collect();
    let tightest = |(index, footprint): (usize, &Footprint)| {
        let row = |(ledger, cold_start_peak): &(Ledger, f64)| {
            let (rollout_peak, largest_safe_max_surge) =
                ledger.rollout(index, &footprint.booting)?;
            Some(Headroom {
                origin: footprint.origin,
                quota: object.to_owned(),
                kind: footprint.kind.clone(),
                workload: footprint.name.clone(),
                field: ledger.field,
                hard: ledger.hard(),
                rollout_peak,
                cold_start_peak: *cold_start_peak,
                max_surge: footprint.pods.surge,
                largest_safe_max_surge,
            })
        };
        ledgers
            .iter()
            .filter_map(row)
            .min_by_key(|row| (row.cold_start_peak <= row.hard, row.largest_safe_max_surge))
    };
    footprints
        .iter()
        .enumerate()
        .filter(|(_, own)| own.pods.replicas > 0)
        .filter_map(tightest)
        .collect()
}

/// By namespace. From manifests where there are any, otherwise from metrics, which know the replicas better.
fn footprints(
    sources: &[Source],
    from_files: usize,
    advised: &[Advice],
) -> HashMap<Option<String>, Vec<Footprint>> {
    let mut measured: HashMap<(&WorkloadKind, &str), Vec<&Advice>> = HashMap::new();
    for advice in advised {
        measured
            .entry((&advice.kind, &advice.workload))
            .or_default()
            .push(advice);
    }
    let mut found: IndexMap<(Option<String>, WorkloadKind, String), Footprint> = IndexMap::new();
    for (index, source) in sources.iter().enumerate() {
        let kind = WorkloadKind::from(source.kind());
        let is_there = |advice: &&&Advice| {
            source
                .namespace
                .as_ref()
                .is_none_or(|own| *own == advice.namespace)
        };
        let advice = measured
            .get(&(&kind, source.name.as_str()))
            .and_then(|all| all.iter().find(is_there))
            .copied();
        if let Some(footprint) = of_manifest(source, &kind, advice) {
            let namespace = source
                .namespace
                .clone()
                .or(advice.map(|advice| advice.namespace.clone()));
            let origin = (index < from_files).then_some(index);
            let key = (namespace, footprint.kind.clone(), source.name.clone());
            found.entry(key).or_insert(Footprint {
                origin,
                ..footprint
            });
        }
    }
    for containers in by_workload(advised.iter().filter(|advice| advice.replicas > 0)) {
        let Advice {
            namespace,
            kind,
            workload,
            replicas,
            max_surge,
            ..
        } = containers[0];
        let shape = |resources: fn(&Advice) -> Resources| {
            PodShape::measured(
                kind,
                containers
                    .iter()
                    .map(|advice| (advice.role, resources(advice))),
            )
        };
        found
            .entry((Some(namespace.clone()), kind.clone(), workload.clone()))
            .or_insert_with(|| Footprint {
                origin: None,
                kind: kind.clone(),
                name: workload.clone(),
                pods: Pods::measured(kind, *replicas, *max_surge),
                steady: shape(Advice::held),
                booting: shape(|advice| advice.current),
            });
    }
    let mut by_namespace: HashMap<_, Vec<Footprint>> = HashMap::new();
    for ((namespace, ..), footprint) in found {
        by_namespace.entry(namespace).or_default().push(footprint);
    }
    by_namespace
}

fn of_manifest(
    source: &Source,
    kind: &WorkloadKind,
    measured: Option<&Advice>,
) -> Option<Footprint> {
    let pods = rollout(&source.value, measured.map(|advice| advice.replicas))?;
    let template = Template::of(&source.value)?;
    let booting = template.shape().ok()?;
    let mut steady = booting.clone();
    for (container, own) in template.containers().iter().zip(&mut steady.containers) {
        own.1 = template.settled(&container.name, own.1);
    }
    Some(Footprint {
        origin: None,
        kind: kind.clone(),
        name: source.name.clone(),
        pods,
        steady,
        booting,
    })
}

/// For each rollout that does not fit, and once for each quota that a cold start does not.
pub fn findings(rows: &[Headroom]) -> Vec<AuditFinding> {
    let mut findings = Vec::new();
    let mut cold = std::collections::HashSet::new();
    for row in rows {
        let (show, key) = (
            |value| row.field.resource().readable(value),
            row.field.key(),
        );
        let finding = |object, message, step: String| {
            AuditFinding::new(
                FindingId::QuotaRolloutHeadroom,
                Severity::Warning,
                object,
                message,
                step,
            )
        };
        if row.largest_safe_max_surge < Some(row.max_surge) {
            let message = format!(
                "A rollout of {} with maxSurge {} takes {key} to {}, and {} allows {}.",
                row.workload,
                row.max_surge,
                show(row.rollout_peak),
                row.quota,
                show(row.hard)
            );
            let step = match row.largest_safe_max_surge {
                Some(0) => format!(
                    "The largest safe maxSurge is 0, with maxUnavailable 1 or more; or raise {key}."
                ),
                Some(surge) => format!("The largest safe maxSurge is {surge}; or raise {key}."),
                None => format!(
                    "No maxSurge is safe: raise {key}, or lower requests with bootfit patch."
                ),
            };
            findings.push(AuditFinding {
                origin: row
                    .origin
                    .map(|origin| (origin, Pointer::dotted("spec.strategy"))),
                ..finding(format!("{} {}", row.kind, row.workload), message, step)
            });
        }
        if row.cold_start_peak > row.hard && cold.insert(&row.quota) {
            let message = format!(
                "A cold start, with every pod booting at once, needs {} of {key}, and {} allows {}.",
                show(row.cold_start_peak),
                row.quota,
                show(row.hard)
            );
            findings.push(finding(
                row.quota.clone(),
                message,
                format!("Raise {key}, or accept that pods start in waves."),
            ));
        }
    }
    findings
}
