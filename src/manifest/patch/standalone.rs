//! Advice as kustomize patches that stand alone, for manifests that bootfit cannot see.

use std::collections::HashMap;
use std::path::Path as FilePath;

use serde_json::{Value, json};

use super::guard::Situation;
use super::locate::is_injected;
use super::{Options, Outcome, Plan, Skipped};
use crate::manifest::path::{Path, Step};
use crate::manifest::workspace::{Edit, Location};
use crate::manifest::yaml::{self, Style};
use crate::model::advice::{Advice, by_workload};
use crate::model::json::{pod_template, resources_block};
use crate::model::resources::Role;
use crate::policy::constraints::Constraints;

fn api_version(kind: &str) -> Option<&'static str> {
    match kind {
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" => Some("apps/v1"),
        "CronJob" | "Job" => Some("batch/v1"),
        "Pod" => Some("v1"),
        _ => None,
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
    for containers in by_workload(super::patchable(advised, options.settings, &mut plan)) {
        let first = containers[0];
        let Some(api_version) = api_version(&first.kind) else {
            let reason = "kustomize would replace a custom resource's whole container list: patch its own files instead";
            plan.skipped.extend(
                containers
                    .iter()
                    .map(|advice| Skipped::new(advice, reason, None, false)),
            );
            continue;
        };
        let policy = policy_of(&first.namespace);
        let path = folder.join(format!(
            "{}.yaml",
            crate::files::safe_name(
                &first
                    .cluster
                    .iter()
                    .chain([
                        &first.namespace,
                        &first.kind.to_lowercase(),
                        &first.workload
                    ])
                    .map(String::as_str)
                    .collect::<Vec<_>>()
            )
        ));
        let mut patch = json!({"apiVersion": api_version, "kind": first.kind, "metadata": {"name": first.workload, "namespace": first.namespace}});
        let mut outcomes = Vec::new();
        for advice in containers {
            let frozen = advice
                .hpa
                .iter()
                .map(|retune| {
                    (
                        retune.resource,
                        "its autoscaler's target must change with it: patch its own files instead"
                            .to_owned(),
                    )
                })
                .collect();
            let situation = Situation {
                advice,
                wanted: advice.outcome(),
                written: advice.current,
                jvm: None,
                probe: None,
                removal_obstacle: None,
                frozen,
            };
            let decision = situation.decide(
                options,
                &Constraints::of(&policy),
                options.policies_were_read && !policy.incomplete,
            );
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
            Path::dotted(&pod_template(&first.kind).join("."))
                .join(list)
                .then(Step::Named(advice.container.clone()))
                .key("resources")
                .apply(&mut patch, Some(block));
            let location = Location {
                file: path.display().to_string(),
                line: 1,
            };
            outcomes.push(Outcome {
                to: decision.to,
                held: decision.held,
                ..Outcome::new(advice, location, advice.current)
            });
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
