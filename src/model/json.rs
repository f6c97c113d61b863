//! Reading Kubernetes objects that are held as JSON values.

use serde_json::Value;

use super::quantity;
use super::resources::{Field, Resources};

/// A scalar as text, quoted or not.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Empty unless it is a string.
pub fn word(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

/// Empty unless it is a list.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or_default(Vec::as_slice)
}

/// Labels, annotations and the like.
pub fn pairs(value: &Value) -> std::collections::BTreeMap<String, String> {
    value
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.clone(), text(value)?)))
        .collect()
}

pub fn amount(value: &Value) -> anyhow::Result<Option<f64>> {
    anyhow::ensure!(
        !value.is_object() && !value.is_array(),
        "a list or mapping stands where a quantity should"
    );
    text(value).map(|text| quantity::parse(&text)).transpose()
}

/// The values in a `resources` block.
pub fn read_resources(block: &Value) -> anyhow::Result<Resources> {
    let is_mapping = |value: &Value| value.is_object() || value.is_null();
    anyhow::ensure!(
        [block, &block["requests"], &block["limits"]]
            .into_iter()
            .all(is_mapping),
        "resources is not a mapping of requests and limits"
    );
    let mut resources = Resources::default();
    for field in Field::ALL {
        resources[field] = amount(&block[field.section()][field.resource().name()])?;
    }
    Ok(resources)
}

/// The path from an object of this kind to its pod's `metadata` and `spec`.
pub fn pod_template(kind: &str) -> &'static [&'static str] {
    match kind {
        "Pod" => &[],
        "CronJob" => &["spec", "jobTemplate", "spec", "template"],
        "ScaledJob" => &["spec", "jobTargetRef", "template"],
        _ => &["spec", "template"],
    }
}

/// The inverse of [`read_resources`].
pub fn resources_block(resources: &Resources) -> Value {
    let mut block = serde_json::json!({});
    for (field, value) in Field::ALL
        .into_iter()
        .filter_map(|field| Some((field, resources[field]?)))
    {
        block[field.section()][field.resource().name()] = field.resource().canonical(value).into();
    }
    block
}
