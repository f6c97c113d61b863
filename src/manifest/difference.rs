//! Where two sets of rendered objects differ.

use std::collections::BTreeMap;

use serde_json::Value;

use super::path::{Path, Step};
use crate::model::json::{amount, text, word};

/// A kind, a namespace and a name.
pub type Identity = [String; 3];

pub struct Difference {
    pub object: Identity,
    /// Empty where only one side has the object.
    pub path: Path,
}

pub fn identity(object: &Value) -> Identity {
    let metadata = &object["metadata"];
    [&object["kind"], &metadata["namespace"], &metadata["name"]].map(|part| word(part).to_owned())
}

impl std::fmt::Display for Difference {
    /// Never with the values, which may be a Secret's.
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [kind, _, name] = &self.object;
        if self.path.0.is_empty() {
            write!(out, "whether {kind} {name} exists")
        } else {
            write!(out, "{} of {kind} {name}", self.path)
        }
    }
}

pub fn between(a: &[Value], b: &[Value]) -> Vec<Difference> {
    let mut pairs: BTreeMap<Identity, [&Value; 2]> = BTreeMap::new();
    for (side, objects) in [a, b].into_iter().enumerate() {
        for object in objects {
            pairs.entry(identity(object)).or_insert([&Value::Null; 2])[side] = object;
        }
    }
    let of_pair = |(object, [a, b]): (Identity, [&Value; 2])| {
        let paths = if a.is_null() || b.is_null() {
            vec![Path::default()]
        } else {
            places(a, b)
        };
        paths.into_iter().map(move |path| Difference {
            object: object.clone(),
            path,
        })
    };
    pairs.into_iter().flat_map(of_pair).collect()
}

/// The places where two values differ in meaning.
pub fn places(a: &Value, b: &Value) -> Vec<Path> {
    let mut found = Vec::new();
    compare(&Path::default(), Some(a), Some(b), &mut found);
    found
}

fn compare(path: &Path, a: Option<&Value>, b: Option<&Value>, found: &mut Vec<Path>) {
    if a == b {
        return;
    }
    let [left, right] = [a, b].map(|side| side.unwrap_or(&Value::Null));
    let is_mapping = |value: &Value| value.is_object() || value.is_null();
    if ["requests", "limits"].contains(&path.parent().last_key()) {
        // Kubernetes reads a null quantity as zero, which is not the same as none.
        if a.is_none() || b.is_none() || !is_same_quantity(left, right) {
            found.push(path.clone());
        }
    } else if is_mapping(left) && is_mapping(right) {
        let keys = [left, right]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|map| map.keys());
        for key in indexmap::IndexSet::<&String>::from_iter(keys) {
            compare(&path.key(key), left.get(key), right.get(key), found);
        }
    } else if let (Some(left), Some(right)) = (left.as_array(), right.as_array())
        && left.len() == right.len()
    {
        for (index, (left, right)) in left.iter().zip(right).enumerate() {
            compare(
                &path.then(Step::Index(index)),
                Some(left),
                Some(right),
                found,
            );
        }
    } else if text(left).is_none() || text(left) != text(right) {
        found.push(path.clone());
    }
}

pub fn is_same_quantity(a: &Value, b: &Value) -> bool {
    a == b || matches!((amount(a), amount(b)), (Ok(Some(a)), Ok(Some(b))) if a == b)
}
