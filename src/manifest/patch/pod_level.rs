//! The patched pod as a whole: its pod-level resources, and its admission.

use serde_json::Value;

use crate::manifest::path::Change;
use crate::manifest::pod::Template;
use crate::model::policy::Policy;
use crate::model::resources::{Field, Resources};
use crate::policy::admission::{self, PodShape};

/// Raises pod-level resources to cover the containers, then puts the pod through admission.
pub fn check(
    policy: &Policy,
    template: &Template,
    object: &Value,
    changes: &mut Vec<Change>,
    pod_level: &mut Resources,
) -> Result<Vec<String>, String> {
    let Some(before) = template.shape().ok().filter(|_| !changes.is_empty()) else {
        return Ok(Vec::new());
    };
    let mut patched = object.clone();
    changes
        .iter()
        .for_each(|(path, value)| path.apply(&mut patched, value.clone()));
    let mut after = Template::of(&patched)
        .and_then(|template| template.shape().ok())
        .unwrap_or(before.clone());
    let containers = admission::with_defaults(
        &Policy::default(),
        &PodShape {
            pod_level: Resources::default(),
            ..after.clone()
        },
    );
    let mut notes = Vec::new();
    for field in Field::ALL {
        let request = after.pod_level[field.resource().request()]
            .or(containers.total(field.resource().request()));
        let largest_limit = containers
            .containers
            .iter()
            .map(|container| container.1[field]);
        let needed = if field.is_limit() {
            crate::model::stats::max_known(largest_limit.chain([request]))
        } else {
            containers.total(field)
        };
        if let Some(needed) = needed
            .map(|needed| field.resource().round_up(needed))
            .filter(|needed| after.pod_level[field].is_some_and(|whole| whole < *needed))
        {
            after.pod_level[field] = Some(needed);
            changes.push((
                template.path.join("spec.resources").join(&field.key()),
                Some(field.resource().canonical(needed).into()),
            ));
            notes.push(format!(
                "pod-level {} raised to {}, to cover its containers",
                field.title(),
                field.readable(Some(needed))
            ));
        }
    }
    *pod_level = after.pod_level;
    // Room in the quota has been judged already; a pod that is refused today is not made worse.
    let policy = policy.with_empty_quotas();
    match admission::admit(&policy, &after) {
        Err(rejection) if admission::admit(&policy, &before).is_ok() => {
            Err(format!("the patched pod would be rejected: {rejection}"))
        }
        _ => Ok(notes),
    }
}
