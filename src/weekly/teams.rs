//! Which team owns a workload.

use std::collections::{BTreeMap, HashMap};

use super::{Member, WorkloadKey};
use crate::model::exclusion::Exclusion;
use crate::model::shard::Shard;
use crate::source::Labelled;

/// For what nothing gives to a team.
const NO_TEAM: &str = "unowned";

pub struct Teams<'a> {
    mapping: &'a BTreeMap<String, Vec<Exclusion>>,
    labelled: Labelled,
    /// From its newest pod that has the label.
    by_workload: HashMap<WorkloadKey, (f64, String)>,
}

impl<'a> Teams<'a> {
    pub fn new(mapping: &'a BTreeMap<String, Vec<Exclusion>>, labelled: Labelled) -> Self {
        Self {
            mapping,
            labelled,
            by_workload: HashMap::new(),
        }
    }

    pub fn note_pods(&mut self, shard: &Shard) {
        let namespace = &shard.namespace;
        let Some(pods) = self
            .labelled
            .get(&(namespace.cluster.clone(), namespace.name.clone()))
        else {
            return;
        };
        for workload in &shard.workloads {
            let labelled = workload
                .pods
                .iter()
                .filter_map(|pod| Some((pod.created, pods.get(&pod.name)?.clone())));
            let newest = labelled.max_by(|a, b| a.0.total_cmp(&b.0));
            self.by_workload
                .extend(newest.map(|team| (super::key(namespace, &workload.owner), team)));
        }
    }

    /// Whatever names the workload itself comes before what names its namespace, and the mapping before a label.
    fn of(&self, member: &Member) -> Option<&str> {
        let (namespace, owner) = (member.namespace, &member.profile.owner);
        let mapped = |by_workload: bool| {
            let covers = |own: &Exclusion| {
                own.workload.is_some() == by_workload && own.covers(&namespace.name, &owner.name)
            };
            self.mapping
                .iter()
                .find(|(_, owned)| owned.iter().any(covers))
                .map(|(team, _)| team)
        };
        let team = mapped(true)
            .or_else(|| self.by_workload.get(&member.key()).map(|own| &own.1))
            .or_else(|| mapped(false))
            .or_else(|| {
                self.labelled
                    .get(&(namespace.cluster.clone(), namespace.name.clone()))?
                    .get("")
            });
        team.map(String::as_str)
    }

    /// Empty where no teams are known.
    pub fn divide<'m>(&self, members: &[&'m Member<'m>]) -> BTreeMap<&str, Vec<&'m Member<'m>>> {
        let mut teams: BTreeMap<&str, Vec<&Member>> = BTreeMap::new();
        for member in members
            .iter()
            .filter(|_| !self.mapping.is_empty() || !self.labelled.is_empty())
        {
            teams
                .entry(self.of(member).unwrap_or(NO_TEAM))
                .or_default()
                .push(member);
        }
        teams
    }
}
