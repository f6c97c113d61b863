//! The containers that were found in the tree and are still left alone.

use std::borrow::Cow;

use serde_json::Value;

use super::index::Index;
use super::slot::Slot;
use super::two_phase::is_turned_off;
use super::{IGNORE_ANNOTATION, Options};
use crate::manifest::kustomize::{self, selector};
use crate::manifest::pod::Template;
use crate::manifest::workspace::Workspace;
use crate::model::advice::Advice;
use crate::model::json::{pairs, text, word};

/// Why a container is left alone, if it is.
pub fn of(
    workspace: &Workspace,
    index: &Index,
    options: &Options,
    advice: &Advice,
    slot: &Slot,
) -> Option<String> {
    let object = &index.objects[slot.object];
    let value = object.value(workspace);
    let template = Template::of(&value).map_or(&Value::Null, |template| template.metadata());
    let (around, declared) = (
        slot.surroundings(&value),
        slot.declared.map(|declared| &index.objects[declared]),
    );
    let annotations = [
        &value["metadata"]["annotations"],
        &around["podAnnotations"],
        &template["annotations"],
    ];
    let of_release =
        declared.and_then(|declared| declared.annotations.get(IGNORE_ANNOTATION).cloned());
    let mut opt_outs = annotations
        .into_iter()
        .filter_map(|own| text(&own[IGNORE_ANNOTATION]))
        .chain(of_release);
    if opt_outs.any(|value| !value.eq_ignore_ascii_case("false")) {
        return Some(format!("it is opted out, by {IGNORE_ANNOTATION}"));
    }
    if let Some(wanted) = &options.steps.selector {
        let mut labels = declared.map_or_default(|declared| declared.labels.clone());
        labels.extend(
            [&around["podLabels"], &template["labels"]]
                .into_iter()
                .flat_map(pairs),
        );
        labels.extend(
            kustomize::pod_labels(workspace, object)
                .into_iter()
                .chain(object.labels.clone()),
        );
        if !selector::selects(wanted, |key| labels.get(key).map(String::as_str)) {
            return Some("its labels do not match --selector".to_owned());
        }
    }
    let in_tree = index
        .scalers(advice, slot.object)
        .into_iter()
        .map(|scaler| index.objects[scaler].value(workspace));
    by_vpa(options, advice, in_tree)
}

/// Names the active VPA, in the tree or in the cluster, that sets a container's resources.
pub fn by_vpa<'a>(
    options: &'a Options,
    advice: &Advice,
    in_tree: impl IntoIterator<Item = Cow<'a, Value>>,
) -> Option<String> {
    let targets_it = |vpa: &&Value| {
        let target = &vpa["spec"]["targetRef"];
        vpa["metadata"]["namespace"] == *advice.namespace
            && target["kind"] == advice.kind.as_str()
            && target["name"] == *advice.workload
    };
    let live = options
        .live_autoscalers
        .iter()
        .filter(targets_it)
        .map(Cow::Borrowed);
    let vpa = in_tree
        .into_iter()
        .chain(live)
        .find(|scaler| controls(scaler, &advice.container))?;
    Some(format!(
        "it is left to VerticalPodAutoscaler {}, which sets its resources",
        word(&vpa["metadata"]["name"])
    ))
}

/// A VPA with no mode is active.
fn controls(scaler: &Value, container: &str) -> bool {
    scaler["kind"] == "VerticalPodAutoscaler"
        && scaler["spec"]["updatePolicy"]["updateMode"] != "Off"
        && !is_turned_off(scaler, container)
}
