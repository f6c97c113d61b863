//! The room that a namespace's quotas leave for the raises that `patch` writes.

use std::collections::HashMap;

use super::Options;
use super::decision::{Decision, Rules, Situation};
use crate::model::advice::{Advice, by_workload};
use crate::model::bound::Bound;
use crate::model::inventory::Status;
use crate::model::policy::Policy;
use crate::model::resources::Resources;
use crate::policy::admission::{self, PodShape};
use crate::policy::constraints::Constraints;
use crate::sizing::quota::{Ledger, Pods};

type Key<'a> = (Option<&'a str>, &'a str, &'a str, &'a str);

/// One namespace of one cluster. Changes roll out in any order, so no reduction makes room.
#[derive(Clone)]
pub struct Room<'a> {
    pub policy: Policy,
    accounts: HashMap<Key<'a>, usize>,
    ledgers: Vec<Ledger>,
}

/// By cluster and namespace.
pub type Rooms<'a> = HashMap<(Option<&'a str>, &'a str), Room<'a>>;

pub fn rooms<'a>(advised: &'a [Advice], policy_of: &dyn Fn(&str) -> Policy) -> Rooms<'a> {
    let workloads = by_workload(
        advised
            .iter()
            .filter(|advice| advice.status != Status::Deleted),
    );
    let namespaces = workloads.chunk_by(|a, b| place(a[0]) == place(b[0]));
    namespaces
        .map(|all| {
            (
                place(all[0][0]),
                Room::new(all, policy_of(&all[0][0].namespace)),
            )
        })
        .collect()
}

pub fn place(advice: &Advice) -> (Option<&str>, &str) {
    (advice.cluster.as_deref(), &advice.namespace)
}

fn shape(containers: &[&Advice], resources: impl Fn(&Advice) -> Resources) -> PodShape {
    PodShape::measured(
        &containers[0].kind,
        containers
            .iter()
            .map(|advice| (advice.role, resources(advice))),
    )
}

impl<'a> Room<'a> {
    fn new(workloads: &[Vec<&'a Advice>], policy: Policy) -> Self {
        let shapes: Vec<PodShape> = workloads
            .iter()
            .map(|own| shape(own, Advice::held))
            .collect();
        let pods = workloads
            .iter()
            .map(|own| Pods::measured(&own[0].kind, own[0].replicas, own[0].max_surge));
        let charged: Vec<(Pods, &PodShape)> = pods.zip(&shapes).collect();
        Self {
            accounts: workloads
                .iter()
                .enumerate()
                .map(|(index, own)| (own[0].workload_key(), index))
                .collect(),
            ledgers: policy
                .quotas
                .iter()
                .flat_map(|quota| Ledger::of(quota, &charged))
                .collect(),
            policy,
        }
    }

    /// What the policies demand of a workload. `manifest` is its pod, where the tree shows that.
    pub fn rules(
        &self,
        containers: &[&Advice],
        manifest: Option<PodShape>,
        options: &Options,
    ) -> Rules {
        let pod = manifest.map_or_else(
            || shape(containers, |advice| advice.current),
            |pod| admission::with_defaults(&self.policy, &pod),
        );
        let policy = admission::for_pod(&self.policy, &pod);
        Rules {
            constraints: Constraints::of(&policy),
            quotas: policy.quotas.into_iter().map(|quota| quota.name).collect(),
            are_whole: options.policies_were_read && !policy.incomplete,
        }
    }

    /// What the quotas leave for one container, with the others as they are written.
    pub fn ceilings(
        &self,
        siblings: &[&'a Advice],
        situations: &[&Situation],
        own: &Situation,
        manifest: Option<PodShape>,
        options: &Options,
    ) -> Vec<Bound> {
        let size = |advice: &Advice| {
            situations
                .iter()
                .find(|other| other.advice.container == advice.container)
                .map_or(advice.held(), |other| other.effective(other.written))
        };
        let (pod, quotas) = (
            shape(siblings, size),
            self.rules(siblings, manifest, options).quotas,
        );
        let ledgers = self
            .ledgers
            .iter()
            .filter(|ledger| quotas.contains(&ledger.quota));
        ledgers
            .flat_map(|ledger| {
                ledger.ceiling(
                    self.accounts[&siblings[0].workload_key()],
                    &pod,
                    own.today()[ledger.field],
                )
            })
            .collect()
    }

    /// Decides a workload's containers in turn, each within the room that the others have left.
    pub fn decide(
        &mut self,
        siblings: &[&'a Advice],
        situations: Vec<&mut Situation>,
        options: &Options,
        rules: &Rules,
    ) -> Vec<Decision> {
        let account = self.accounts[&siblings[0].workload_key()];
        let mut sizes: HashMap<&str, Resources> = situations
            .iter()
            .map(|own| (own.advice.container.as_str(), own.effective(own.written)))
            .collect();
        let pod = |sizes: &HashMap<&str, Resources>| {
            shape(siblings, |advice| {
                sizes
                    .get(advice.container.as_str())
                    .copied()
                    .unwrap_or(advice.held())
            })
        };
        let mut decisions = Vec::new();
        for situation in situations {
            let today = situation.today();
            for ledger in self
                .ledgers
                .iter()
                .filter(|ledger| rules.quotas.contains(&ledger.quota))
            {
                situation
                    .bounds
                    .extend(ledger.ceiling(account, &pod(&sizes), today[ledger.field]));
            }
            let decision = decisions.push_mut(situation.decide(options, rules));
            sizes.insert(
                &situation.advice.container,
                situation.effective(decision.to),
            );
        }
        for ledger in &mut self.ledgers {
            ledger.charge_at_least(account, &pod(&sizes));
        }
        decisions
    }
}
