//! Keeping a workload's autoscalers at the same scaling point, and within reach.

use std::collections::BTreeMap;

use serde_json::Value;

use super::autoscaler::Target;
use super::chart::can_change;
use super::decision::Situation;
use super::slot::Home;
use super::workload::{Item, Workload};
use crate::manifest::pod::Template;
use crate::manifest::transaction::Tree;
use crate::model::bound::{Bound, Cause};
use crate::model::json::read_resources;
use crate::model::resources::{Resource, Resources, Role};
use crate::sizing::{hpa, rules};

/// The utilisation targets of one workload.
pub struct Targets {
    pub in_tree: Vec<Target>,
    /// Resources whose target a chart sets, out of sight.
    unseen: Vec<Resource>,
    /// Those that a chart renders and no value changes.
    fixed: Vec<Target>,
}

impl Targets {
    pub fn all(&self) -> impl Iterator<Item = &Target> {
        self.in_tree.iter().chain(&self.fixed)
    }
}

impl Workload<'_> {
    pub fn targets(&self, tree: &Tree, values: &BTreeMap<usize, Value>) -> Targets {
        let of_scaler = |scaler: &usize| {
            Target::of_autoscaler(*scaler, &tree.object(*scaler).value(tree.workspace))
        };
        let (in_tree, fixed): (Vec<Target>, Vec<Target>) = self
            .scalers
            .iter()
            .flat_map(of_scaler)
            .partition(|target| can_change(tree, target.object, &target.path));
        let mut targets = Targets {
            in_tree,
            unseen: fixed.iter().map(|target| target.resource).collect(),
            fixed,
        };
        for (_, slot) in self
            .slots
            .iter()
            .filter(|(_, slot)| matches!(slot.home, Home::Helm(_)))
        {
            for found in Target::of_values(
                slot.object,
                &values[&slot.object],
                &slot.block,
                slot.below(),
            ) {
                match found {
                    Ok(target) => targets.in_tree.push(target),
                    Err(resource) => targets.unseen.push(resource),
                }
            }
        }
        targets
    }

    /// Targets in the tree stay within reach. A request whose target is elsewhere stays as it is.
    pub fn autoscaler_bounds(
        &self,
        targets: &Targets,
        situation: &Situation,
        pod_level: Resources,
    ) -> Vec<Bound> {
        let (advice, mut bounds) = (situation.advice, Vec::new());
        // A target goes with what the pods hold, until the manifest has moved on from them.
        let written = situation.effective(situation.written);
        let own = Resources::from_fn(|field| {
            if written[field] == advice.current[field] {
                advice.held()[field]
            } else {
                written[field]
            }
        });
        for target in &targets.in_tree {
            let container = target.container.as_deref();
            let divides_by_pod =
                container.is_none() && pod_level[target.resource.request()].is_some();
            if hpa::counts(container, &advice.container, advice.role) && !divides_by_pod {
                let pod = self
                    .siblings
                    .iter()
                    .map(|own| (own.container.as_str(), own.role, own.held()));
                let requests = hpa::requests(pod, container, target.resource);
                bounds.extend(rules::autoscaler::reachable(
                    target.resource,
                    target.percent,
                    requests,
                    own,
                    self.options.settings.of(advice),
                ));
            }
        }
        let scaled = advice.hpa.iter().map(|retune| retune.resource);
        let elsewhere =
            scaled.filter(|resource| !targets.in_tree.iter().any(|own| own.resource == *resource));
        for resource in elsewhere.chain(targets.unseen.iter().copied()) {
            let reason =
                "its autoscaler's target must change with it, and is not in the given paths";
            bounds.push(Cause::Autoscaler.pin(resource.request(), reason));
        }
        bounds
    }

    /// The target's new value, if the requests that it counts have changed. `pod_level` is before and after.
    pub fn retuned(
        &self,
        target: &Target,
        items: &[Item],
        template: Option<&Template>,
        pod_level: [Resources; 2],
    ) -> Option<f64> {
        let undone = items.iter().filter_map(|item| {
            item.situation
                .advice
                .harmful_change
                .as_ref()
                .filter(|_| item.decision.is_undoing)
        });
        if let Some(percent) = undone
            .filter_map(|change| change.target_before(target.resource, target.container.as_deref()))
            .next()
        {
            return Some(percent).filter(|percent| *percent != target.percent);
        }
        let field = target.resource.request();
        // A target for the whole pod divides by the pod-level request, where there is one.
        if let (Some(old), Some(new), None) =
            (pod_level[0][field], pod_level[1][field], &target.container)
        {
            return Some(hpa::same_scaling_point(target.percent, old, new))
                .filter(|percent| old != new && *percent != target.percent);
        }
        // Each container's role, and its request before and after.
        let mut requests: BTreeMap<String, (Role, Option<f64>, Option<f64>)> = BTreeMap::new();
        for advice in &self.siblings {
            let held = advice.held()[field];
            requests.insert(advice.container.clone(), (advice.role, held, held));
        }
        if let Some(template) = template {
            for container in template.containers() {
                let written = read_resources(&container.value["resources"]).unwrap_or_default();
                let written = template.settled(&container.name, written);
                if let Some(request) = written[field].or(written[target.resource.limit()]) {
                    requests.insert(
                        container.name,
                        (container.role, Some(request), Some(request)),
                    );
                }
            }
        }
        for Item {
            situation,
            decision,
            ..
        } in items
        {
            let advice = situation.advice;
            let [old, new] =
                [situation.written, decision.to].map(|own| situation.effective(own)[field]);
            // A target was set for what the pods hold, which is less if they are shrunk after their boot.
            let is_shrunk =
                new != old && old == advice.current[field] && advice.held()[field] < old;
            let old = if is_shrunk { advice.held()[field] } else { old };
            requests
                .entry(advice.container.clone())
                .and_modify(|own| (own.1, own.2) = (old, new));
        }
        let (mut old, mut new) = (0.0, 0.0);
        for (name, (role, before, after)) in requests {
            if hpa::counts(target.container.as_deref(), &name, role) {
                (old, new) = (old + before?, new + after?);
            }
        }
        (old != new && old > 0.0 && new > 0.0)
            .then(|| hpa::same_scaling_point(target.percent, old, new))
            .filter(|percent| *percent != target.percent)
    }
}
