//! The `${VARIABLES}` that Flux fills in after a build.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::path::{self, Path, Step};
use super::workspace::{Place, Workspace};
use crate::model::json::{text, word};

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$?\$\{([_a-zA-Z]\w*)(?::?[=-]([^}]*))?\}").expect("the pattern is valid")
});

#[derive(Debug, Default)]
pub struct Variables {
    pub known: HashMap<String, Variable>,
    /// Some come from a Secret, or from a ConfigMap that is not in the tree.
    pub are_partial: bool,
}

#[derive(Debug)]
pub struct Variable {
    pub text: String,
    /// Where to change it, if that changes one value and nothing else.
    pub place: Option<Place>,
}

/// The name of each variable that `value` refers to, as often as it does.
pub fn references(value: &Value) -> Vec<String> {
    REFERENCE
        .captures_iter(&value.to_string())
        .map(|found| found[1].to_owned())
        .collect()
}

impl Variables {
    /// What is not known stays as it is written.
    pub fn fill_text(&self, workspace: &Workspace, written: &str) -> String {
        let fill = |found: &Captures| match (self.known.get(&found[1]), found.get(2)) {
            _ if found[0].starts_with("$$") => found[0][1..].to_owned(),
            (
                Some(Variable {
                    place: Some(place), ..
                }),
                _,
            ) => text(workspace.get(place)).unwrap_or_default(),
            (Some(variable), _) => variable.text.clone(),
            (None, Some(default)) if !self.are_partial => default.as_str().to_owned(),
            (None, _) => found[0].to_owned(),
        };
        REFERENCE.replace_all(written, fill).into_owned()
    }

    pub fn fill(&self, workspace: &Workspace, value: &Value) -> Value {
        match value {
            Value::String(written) if written.contains("${") => {
                // Flux fills in the text, and parses it afterwards.
                let filled = self.fill_text(workspace, written);
                let scalar = serde_json::from_str(&filled).ok();
                scalar
                    .filter(|own: &Value| own.is_number() || own.is_boolean())
                    .unwrap_or(filled.into())
            }
            Value::Array(items) => items
                .iter()
                .map(|item| self.fill(workspace, item))
                .collect(),
            Value::Object(map) => {
                let entry = |(key, inner): (&String, _)| {
                    (self.fill_text(workspace, key), self.fill(workspace, inner))
                };
                map.iter().map(entry).collect()
            }
            other => other.clone(),
        }
    }

    /// A path into the filled value, as it is spelled in `written`.
    pub fn spelled(&self, workspace: &Workspace, path: &Path, written: &Value) -> Path {
        let mut spelled = Path::default();
        for step in &path.0 {
            let mut found = step.clone();
            path::walk(spelled.of(written), &mut |inner, value| {
                match (step, &inner.0[..]) {
                    (Step::Key(key), [Step::Key(own)])
                        if self.fill_text(workspace, own) == *key =>
                    {
                        found = Step::Key(own.clone());
                    }
                    (Step::Named(name), [_])
                        if self.fill_text(workspace, word(&value["name"])) == *name =>
                    {
                        found = Step::Named(word(&value["name"]).to_owned());
                    }
                    _ => {}
                }
                inner.0.is_empty()
            });
            spelled.0.push(found);
        }
        spelled
    }

    /// Where to change a value that is one variable and nothing more.
    pub fn place_of(&self, written: &str) -> Option<&Place> {
        let found = REFERENCE
            .captures(written)
            .filter(|found| &found[0] == written)?;
        self.known.get(&found[1])?.place.as_ref()
    }
}
