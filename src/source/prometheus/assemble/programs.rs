//! Where an owner is not one workload: one that runs several programs, and Jobs that run one under many names.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::owners::PodEntry;
use crate::model::inventory::Owner;
use crate::model::kind::WorkloadKind;
use crate::model::resources::INJECTED;
use crate::model::runtime::Image;

type Grouped = BTreeMap<Owner, Vec<PodEntry>>;

pub fn regroup(workloads: Grouped) -> Grouped {
    let mut regrouped = Grouped::new();
    for (owner, pods) in join_runs(workloads).into_iter().flat_map(split) {
        regrouped.entry(owner).or_default().extend(pods);
    }
    regrouped
}

/// What a pod runs: its first container and that one's image, without a version. Empty if cAdvisor never saw it.
fn program(pod: &PodEntry) -> (&str, &str) {
    let mut own = pod
        .images
        .iter()
        .filter(|(name, _)| !INJECTED.contains(&name.as_str()));
    own.next()
        .map_or_default(|(name, image)| (name.as_str(), Image::parse(image).name()))
}

/// A name without the UUIDs, hashes, dates and counters that make it unique.
fn stem(name: &str) -> String {
    static UUID: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("-?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{1,12}").expect("the pattern is valid")
    });
    let is_unique = |part: &str| {
        let digits = part.bytes().filter(u8::is_ascii_digit).count();
        let is_generated = part.len() == 5
            && part
                .bytes()
                .all(|byte| b"bcdfghjklmnpqrstvwxz2456789".contains(&byte));
        digits == part.len() || is_generated || (part.len() >= 6 && digits >= 2)
    };
    UUID.replace_all(name, "")
        .split('-')
        .filter(|part| !is_unique(part))
        .collect::<Vec<_>>()
        .join("-")
}

/// Jobs with no owner whose names differ only in what makes them unique, and which run the same program.
fn join_runs(workloads: Grouped) -> Vec<(Owner, Vec<PodEntry>)> {
    let (mut kept, mut runs) = (
        Vec::new(),
        BTreeMap::<Owner, Vec<(Owner, Vec<PodEntry>)>>::new(),
    );
    for (owner, pods) in workloads {
        let is_one_run = matches!(
            owner.kind,
            WorkloadKind::Job | WorkloadKind::Workflow | WorkloadKind::TaskRun
        );
        match stem(&owner.name) {
            name if is_one_run && !name.is_empty() && name != owner.name => {
                runs.entry(Owner {
                    kind: owner.kind.clone(),
                    name,
                    guessed: true,
                })
                .or_default()
                .push((owner, pods));
            }
            _ => kept.push((owner, pods)),
        }
    }
    for (shared, all) in runs {
        match all.len() {
            1 => kept.extend(all),
            _ => kept.push((shared, all.into_iter().flat_map(|(_, pods)| pods).collect())),
        }
    }
    kept
}

/// The name of the Deployment that a pod's name shows, also where a virtual cluster has added to it.
fn deployment(pod: &str) -> &str {
    static HASHES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("-[4-9bcdf]{8,10}-[a-z0-9]{5}(-|$)").expect("the pattern is valid")
    });
    HASHES.find(pod).map_or("", |hashes| &pod[..hashes.start()])
}

/// Kubernetes' own controllers stamp out one template. Any other owner may hold several programs.
fn split((owner, pods): (Owner, Vec<PodEntry>)) -> Vec<(Owner, Vec<PodEntry>)> {
    let may_differ = matches!(owner.kind, WorkloadKind::Other(_) | WorkloadKind::Workflow)
        || (owner.guessed && owner.kind == WorkloadKind::Job);
    let signature = |pod: &PodEntry| {
        let (container, image) = program(pod);
        [deployment(&pod.key.name), image, container].map(str::to_owned)
    };
    if !may_differ {
        return vec![(owner, pods)];
    }
    let (seen, unseen): (Vec<PodEntry>, Vec<PodEntry>) =
        pods.into_iter().partition(|pod| !pod.images.is_empty());
    let mut programs: BTreeMap<[String; 3], Vec<PodEntry>> = BTreeMap::new();
    seen.into_iter()
        .for_each(|pod| programs.entry(signature(&pod)).or_default().push(pod));
    for pod in unseen {
        let like = programs
            .keys()
            .find(|own| own[0] == deployment(&pod.key.name))
            .cloned();
        programs
            .entry(like.unwrap_or_else(|| signature(&pod)))
            .or_default()
            .push(pod);
    }
    let signatures: Vec<[String; 3]> = programs.keys().cloned().collect();
    let named = |(signature, pods): ([String; 3], Vec<PodEntry>)| {
        // Only as many parts as it takes to tell it from the others.
        let differs = |length: &usize| {
            signatures
                .iter()
                .filter(|other| other[..*length] == signature[..*length])
                .count()
                == 1
        };
        let parts = &signature[..(0..=3).find(differs).unwrap_or(3)];
        let name = [&owner.name]
            .into_iter()
            .chain(parts)
            .filter(|part| !part.is_empty())
            .cloned()
            .collect::<Vec<_>>()
            .join("-");
        (
            Owner {
                name,
                ..owner.clone()
            },
            pods,
        )
    };
    programs.into_iter().map(named).collect()
}
