//! kustomize's two kinds of patch: applying a strategic merge, and adding a change to either kind.

use serde_json::{Value, json};

use super::path::{Path, Step};
use crate::model::json::list;

/// kustomize moves a patch's items to the front, and the order of init containers is the order they run in.
/// So a patch that is about to name an item first names every one before it.
pub fn name_in_order(patch: &mut Value, built: &Value, path: &Path) {
    let Some(depth) = path
        .0
        .iter()
        .position(|step| matches!(step, Step::Named(_)))
    else {
        return;
    };
    let (items, item) = (
        Path(path.0[..depth].to_vec()),
        Path(path.0[..=depth].to_vec()),
    );
    let names = list(items.of(built)).iter().map(|item| &item["name"]);
    let Some(last) = names
        .clone()
        .position(|name| *name == item.of(built)["name"])
    else {
        return;
    };
    let mut own = list(items.of(patch)).to_vec();
    let unnamed: Vec<&Value> = names
        .take(last + 1)
        .filter(|name| own.iter().all(|item| item["name"] != **name))
        .collect();
    own.extend(unnamed.into_iter().map(|name| json!({"name": name})));
    items.apply(patch, Some(own.into()));
}

/// Changes the operation that sets the place, or adds one.
pub fn write_operation(patch: &mut Value, built: &Value, path: &Path, value: &Option<Value>) {
    let Some(operations) = patch.as_array_mut() else {
        return;
    };
    let prefix = |depth: usize| Path(path.0[..depth].to_vec());
    let pointers: Vec<String> = (0..=path.0.len())
        .map(|depth| prefix(depth).pointer(built))
        .collect();
    let sets = |operation: &Value| {
        pointers
            .iter()
            .position(|pointer| operation["path"] == **pointer)
            .filter(|_| operation["op"] != "test")
    };
    let setter = operations
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, operation)| Some((index, sets(operation)?)));
    match (
        setter.filter(|(index, _)| operations[*index].get("value").is_some()),
        value,
    ) {
        (Some((index, depth)), None) if depth == path.0.len() => drop(operations.remove(index)),
        (Some((index, depth)), _) => {
            Path(path.0[depth..].to_vec()).apply(&mut operations[index]["value"], value.clone())
        }
        (None, Some(value)) => {
            let depth = (1..path.0.len())
                .find(|depth| prefix(*depth).of(built).is_null())
                .unwrap_or(path.0.len());
            let mut content = Value::Null;
            Path(path.0[depth..].to_vec()).apply(&mut content, Some(value.clone()));
            operations.push(json!({"op": "add", "path": pointers[depth], "value": content}));
        }
        (None, None) => {}
    }
}

/// A strategic merge, as far as containers and their settings need it.
pub fn merge(value: &mut Value, patch: &Value, by_name: bool) {
    let is_named = |items: &[Value]| {
        by_name && !items.is_empty() && items.iter().all(|item| item.get("name").is_some())
    };
    match patch {
        Value::Object(changes) => {
            if !value.is_object()
                || changes
                    .get("$patch")
                    .is_some_and(|directive| directive == "replace")
            {
                *value = json!({});
            }
            for (key, change) in changes.iter().filter(|(key, _)| !key.starts_with('$')) {
                if change.is_null() || change["$patch"] == "delete" {
                    value
                        .as_object_mut()
                        .expect("it was made one")
                        .shift_remove(key);
                } else {
                    merge(&mut value[key], change, by_name);
                }
            }
        }
        Value::Array(changes) if is_named(changes) => {
            let mut rest = list(value).to_vec();
            // kustomize puts the patch's items first, which matters to a later patch by position.
            let mut items = Vec::new();
            for change in changes {
                let mut item = rest
                    .iter()
                    .position(|item| item["name"] == change["name"])
                    .map_or(Value::Null, |index| rest.remove(index));
                merge(&mut item, change, by_name);
                items.extend((change["$patch"] != "delete").then_some(item));
            }
            *value = items.into_iter().chain(rest).collect();
        }
        _ => *value = patch.clone(),
    }
}
