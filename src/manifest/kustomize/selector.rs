//! The objects that a patch's `target` or a label selector picks.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::manifest::object::Object;
use crate::model::json::{text, word};

/// A patch's `target`.
pub struct Selector<'a> {
    /// For the group, kind, name, namespace and version.
    patterns: [Option<Pattern>; 5],
    target: &'a Value,
    /// A patch that names itself reaches an object by any name that it has had.
    is_own_identity: bool,
}

enum Pattern {
    Exact(String),
    Regex(Regex),
}

impl<'a> Selector<'a> {
    pub fn new(target: &'a Value, is_own_identity: bool) -> Self {
        let pattern = |key: &str| {
            let pattern = text(&target[key])
                .filter(|pattern| !pattern.is_empty())?
                .replace(r"\-", "-");
            let is_plain = pattern
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
            let regex = (!is_plain)
                .then(|| Regex::new(&format!("^(?:{pattern})$")).ok())
                .flatten();
            Some(regex.map_or(Pattern::Exact(pattern), Pattern::Regex))
        };
        Self {
            patterns: ["group", "kind", "name", "namespace", "version"].map(pattern),
            target,
            is_own_identity,
        }
    }

    pub fn matches(&self, object: &Object) -> bool {
        let fits = |index: usize, value: &str| match &self.patterns[index] {
            None => true,
            Some(Pattern::Exact(exact)) => exact == value,
            Some(Pattern::Regex(regex)) => regex.is_match(value),
        };
        let unset = object.original_namespace.is_none().then_some("default");
        fits(1, &object.kind)
            && (fits(2, &object.name)
                || fits(2, &object.original_name)
                || object.stages.iter().any(|stage| {
                    self.is_own_identity && stage.name.as_ref().is_some_and(|name| fits(2, name))
                }))
            && fits(4, object.api_version.rsplit('/').next().unwrap_or_default())
            && fits(
                0,
                object
                    .api_version
                    .split_once('/')
                    .map_or_default(|(group, _)| group),
            )
            && object
                .namespace
                .iter()
                .chain(&object.original_namespace)
                .map(String::as_str)
                .chain(unset)
                .any(|namespace| fits(3, namespace))
            && selects(word(&self.target["annotationSelector"]), |key| {
                object.annotations.get(key).map(String::as_str)
            })
            && selects(word(&self.target["labelSelector"]), |key| {
                object.labels.get(key).map(String::as_str)
            })
    }
}

static TERM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(!?)\s*([\w./-]+)(?:\s*(!=|==?)\s*([\w.-]*)|\s+(in|notin)\s*\(([^)]*)\))?")
        .expect("the pattern is valid")
});

/// Whether `selector` is terms with commas between them, and nothing else.
pub fn is_label_selector(selector: &str) -> bool {
    let between: Vec<&str> = TERM.split(selector).map(str::trim).collect();
    matches!(&between[..], ["", inner @ .., ""] if inner.iter().all(|gap| *gap == ","))
}

/// Evaluates a label selector such as `tier=web,env in (a,b),!canary`.
pub fn selects<'a>(selector: &str, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    TERM.captures_iter(selector).all(|term| {
        let (value, part) = (label(&term[2]), |index| {
            term.get(index).map(|part| part.as_str())
        });
        let negated = &term[1] == "!" || part(3) == Some("!=") || part(5) == Some("notin");
        negated
            != value.is_some_and(|value| {
                part(4)
                    .or(part(6))
                    .is_none_or(|wanted| wanted.split(',').any(|wanted| wanted.trim() == value))
            })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_of_every_form_are_read() {
        let label = |key: &str| (key == "env").then_some("prod");
        let cases = [
            ("env = prod", true),
            ("env in (test, prod)", true),
            ("env notin (prod),!canary", false),
            ("env,tier notin (web)", true),
            ("env in (test)", false),
        ];
        for (selector, expected) in cases {
            assert!(is_label_selector(selector), "{selector}");
            assert_eq!(selects(selector, label), expected, "{selector}");
        }
    }
}
