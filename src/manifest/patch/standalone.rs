//! Advice as kustomize patches that stand alone, for manifests that bootfit cannot see.

use super::boot;
use std::collections::HashMap;
use std::path::Path as FilePath;

use serde_json::{Value, json};

use super::decision::Situation;
use super::locate::is_injected;
use super::{Options, Outcome, Plan, Skipped};
use super::{exemption, room};
use crate::manifest::path::{Path, Step};
use crate::manifest::workspace::{Edit, Location};
use crate::manifest::yaml::{self, Style};
use crate::model::advice::{Advice, by_workload};
use crate::model::bound::Cause;
use crate::model::inventory::Status;
use crate::model::json::{pod_template, resources_block};
use crate::model::kind::WorkloadKind;
use crate::model::resources::Role;

fn api_version(kind: &WorkloadKind) -> Option<&'static str> {
    use WorkloadKind::*;
    match kind {
        Deployment | StatefulSet | DaemonSet | ReplicaSet => Some("apps/v1"),
        CronJob | Job => Some("batch/v1"),
        Pod => Some("v1"),
        _ => None,
    }
}

fn situation(advice: &Advice) -> Situation<'_> {
    let reason = "its autoscaler's target must change with it: patch its own files instead";
    let pins = advice
        .hpa
        .iter()
        .map(|retune| Cause::Autoscaler.pin(retune.resource.request(), reason));
    Situation {
        bounds: pins.collect(),
        ..Situation::unseen(advice)
    }
}

pub fn plan(
    folder: &FilePath,
    style: Style,
    advised: &[Advice],
    options: &Options,
    policy_of: &dyn Fn(&str) -> crate::model::policy::Policy,
) -> Plan {
    let (mut plan, mut init_counts) = (Plan::default(), HashMap::<_, usize>::new());
    for advice in advised
        .iter()
        .filter(|advice| advice.role != Role::App && !is_injected(advice))
    {
        *init_counts.entry(advice.workload_key()).or_default() += 1;
    }
    let mut rooms = room::rooms(advised, policy_of);
    for siblings in by_workload(
        advised
            .iter()
            .filter(|advice| advice.status != Status::Deleted),
    ) {
        let (first, mut containers) = (siblings[0], siblings.clone());
        containers.retain(|advice| super::is_patchable(advice, options, &mut plan));
        if let Some(reason) = exemption::by_vpa(options, first, []) {
            plan.skipped.extend(
                containers
                    .iter()
                    .map(|advice| Skipped::new(advice, &reason, None, false)),
            );
            continue;
        }
        let Some(api_version) = api_version(&first.kind) else {
            let reason = "kustomize would replace a custom resource's whole container list: patch its own files instead";
            plan.skipped.extend(
                containers
                    .iter()
                    .map(|advice| Skipped::new(advice, reason, None, false)),
            );
            continue;
        };
        let room = rooms
            .get_mut(&room::place(first))
            .expect("each namespace has one");
        let rules = room.rules(&siblings, None, options);
        let mut situations: Vec<Situation> = containers.iter().copied().map(situation).collect();
        let decisions = room.decide(&siblings, situations.iter_mut().collect(), options, &rules);
        let path = folder.join(format!(
            "{}.yaml",
            crate::files::safe_name(
                &first
                    .cluster
                    .iter()
                    .chain([
                        &first.namespace,
                        &first.kind.as_str().to_lowercase(),
                        &first.workload
                    ])
                    .map(String::as_str)
                    .collect::<Vec<_>>()
            )
        ));
        let mut patch = json!({"apiVersion": api_version, "kind": first.kind, "metadata": {"name": first.workload, "namespace": first.namespace}});
        let mut outcomes = Vec::new();
        for (advice, decision) in containers.into_iter().zip(decisions) {
            // Unchanged containers go in too: this file replaces last week's, which may be what set them.
            let obstacle = if is_injected(advice) {
                Some("it is injected into the pod, so no template holds it")
            } else {
                (advice.role != Role::App && init_counts[&advice.workload_key()] > 1).then_some(
                    "a patch could reorder its init containers: patch its own files instead",
                )
            };
            if let Some(reason) = obstacle {
                plan.skipped.push(Skipped::new(advice, reason, None, false));
                continue;
            }
            let mut block = resources_block(&decision.to);
            if decision.to.cpu_limit_cores.is_none() {
                block["limits"]["cpu"] = Value::Null;
            }
            let list = if advice.role == Role::App {
                "spec.containers"
            } else {
                "spec.initContainers"
            };
            Path::dotted(&pod_template(first.kind.as_str()).join("."))
                .join(list)
                .then(Step::Named(advice.container.clone()))
                .key("resources")
                .apply(&mut patch, Some(block));
            let location = Location {
                file: path.display().to_string(),
                line: 1,
            };
            let outcome = outcomes.push_mut(Outcome {
                to: decision.to,
                held: decision.held,
                on_busy_nodes: boot::busy_times(
                    advice,
                    [advice.current, decision.to].map(|own| own.cpu_request_cores),
                    boot::waves(&Value::Null, advice),
                ),
                ..Outcome::new(advice, location, advice.current)
            });
            outcome.note_effect(advice.current, decision.to);
        }
        let edit = outcomes
            .iter()
            .any(Outcome::changes_something)
            .then(|| Edit::new_file(path, yaml::document(&patch, style)))
            .flatten();
        outcomes
            .iter_mut()
            .filter(|_| edit.is_none())
            .for_each(|outcome| outcome.to = outcome.from);
        plan.edits.extend(edit);
        plan.record(outcomes);
    }
    plan
}
