//! Places inside an object, and changes at them.

use serde_json::{Value, json};

use crate::model::json::text;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Key(String),
    /// The item of a list that has this `name`.
    Named(String),
    Index(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(pub Vec<Step>);

/// A new value, or `None` to remove the key.
pub type Change = (Path, Option<Value>);

impl Path {
    /// From keys joined by dots. A number is a list's index.
    pub fn dotted(text: &str) -> Self {
        Self(
            text.split('.')
                .filter(|key| !key.is_empty())
                .map(|key| {
                    key.parse()
                        .map_or_else(|_| Step::Key(key.to_owned()), Step::Index)
                })
                .collect(),
        )
    }

    pub fn then(&self, step: Step) -> Self {
        Self([&self.0[..], &[step]].concat())
    }

    pub fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    pub fn join(&self, dotted: &str) -> Self {
        Self([&self.0[..], &Self::dotted(dotted).0].concat())
    }

    pub fn append(&self, rest: &Self) -> Self {
        Self([&self.0[..], &rest.0].concat())
    }

    /// The first `length` steps.
    pub fn prefix(&self, length: usize) -> Self {
        Self(self.0[..length].to_vec())
    }

    pub fn starts_with(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    /// Empty unless the last step is a key.
    pub fn last_key(&self) -> &str {
        match self.0.last() {
            Some(Step::Key(key)) => key,
            _ => "",
        }
    }

    /// The first place on the way that holds a value of another shape than the path needs.
    pub fn clash(&self, root: &Value) -> Option<Self> {
        let clashes = |depth: &usize| match (self.prefix(*depth).of(root), &self.0[*depth]) {
            (Value::Null, _) | (Value::Object(_), Step::Key(_)) => false,
            (Value::Array(_), step) => matches!(step, Step::Key(_)),
            _ => true,
        };
        (0..self.0.len())
            .find(clashes)
            .map(|depth| self.prefix(depth))
    }

    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(1)].to_vec())
    }

    /// The same place, with each item of a list given by its position.
    pub fn by_position(&self, root: &Value) -> Self {
        let step = |(depth, step): (usize, &Step)| {
            step.index(self.prefix(depth).of(root))
                .map_or(step.clone(), Step::Index)
        };
        Self(self.0.iter().enumerate().map(step).collect())
    }

    /// Null where there is nothing.
    pub fn of<'a>(&self, root: &'a Value) -> &'a Value {
        self.find(root).unwrap_or(&Value::Null)
    }

    pub fn find<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Key(key) => value.get(key),
            _ => value.get(step.index(value)?),
        })
    }

    /// As a JSON pointer into `root`. A named item that is missing would come last in its list.
    pub fn pointer(&self, root: &Value) -> String {
        let step = |(depth, step): (usize, &Step)| match step {
            Step::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
            _ => step
                .index(Self(self.0[..depth].to_vec()).of(root))
                .map_or("/-".to_owned(), |index| format!("/{index}")),
        };
        self.0.iter().enumerate().map(step).collect()
    }

    /// Creates what leads to the place. Removing also drops the mapping that it leaves empty.
    pub fn apply(&self, root: &mut Value, value: Option<Value>) {
        match (value, self.0.last()) {
            (Some(value), _) => *self.make(root) = value,
            (None, Some(Step::Key(key))) if self.find(root).is_some() => {
                let parent = self.parent();
                let map = parent
                    .make(root)
                    .as_object_mut()
                    .expect("the key was found in it");
                map.shift_remove(key);
                if map.is_empty()
                    && matches!(parent.0.last(), Some(Step::Key(key)) if key != "resources" && key != "hard")
                {
                    parent.apply(root, None);
                }
            }
            (None, _) => {}
        }
    }

    fn make<'a>(&self, root: &'a mut Value) -> &'a mut Value {
        self.0.iter().fold(root, |value, step| {
            if let Step::Key(key) = step {
                if !value.is_object() {
                    *value = json!({});
                }
                return &mut value[key];
            }
            let index = step.index(value);
            if !value.is_array() {
                *value = json!([]);
            }
            let items = value.as_array_mut().expect("it was made one");
            if index.is_none() {
                items.push(if let Step::Named(name) = step {
                    json!({"name": name})
                } else {
                    Value::Null
                });
            }
            let index = index.unwrap_or(items.len() - 1);
            &mut items[index]
        })
    }
}

impl Step {
    fn index(&self, list: &Value) -> Option<usize> {
        let items = list.as_array()?;
        match self {
            Self::Named(name) => items
                .iter()
                .position(|item| text(&item["name"]).as_deref() == Some(name)),
            Self::Index(index) => (*index < items.len()).then_some(*index),
            Self::Key(_) => None,
        }
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let step = |step: &Step| match step {
            Step::Key(text) | Step::Named(text) => text.clone(),
            Step::Index(index) => index.to_string(),
        };
        out.write_str(&self.0.iter().map(step).collect::<Vec<_>>().join("."))
    }
}

/// Calls `visit` for `value` and everything in it, and goes no deeper where that gives false.
pub fn walk<'a>(value: &'a Value, visit: &mut impl FnMut(&Path, &'a Value) -> bool) {
    fn descend<'a>(
        path: &mut Path,
        value: &'a Value,
        visit: &mut impl FnMut(&Path, &'a Value) -> bool,
    ) {
        if !visit(path, value) {
            return;
        }
        let keys = value.as_object().into_iter().flatten();
        let items = value.as_array().into_iter().flatten().enumerate();
        let keys = keys.map(|(key, inner)| (Step::Key(key.clone()), inner));
        for (step, inner) in keys.chain(items.map(|(index, inner)| (Step::Index(index), inner))) {
            path.0.push(step);
            descend(path, inner, visit);
            path.0.pop();
        }
    }
    descend(&mut Path::default(), value, visit);
}
