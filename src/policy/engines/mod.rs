//! Admission rules of each engine, reduced to what they demand of a container.

mod cel;
mod conditions;
mod gatekeeper;
mod kyverno;
mod pattern;
mod probe;

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::inventory::Source;
use crate::model::json::{list, pairs, text, word};
use crate::model::policy::Demands;

/// One rule of a policy object.
#[derive(Clone, Debug)]
pub struct Judged {
    /// The keys down to it, joined by dots.
    pub path: String,
    pub reach: Reach,
    pub enforced: bool,
    /// Or why it cannot be judged.
    pub demands: Result<Demands, String>,
}

/// The namespaces that a rule covers. A condition that cannot be checked is taken to hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reach {
    /// Patterns with `*`; empty for all.
    pub only: Vec<String>,
    pub except: Vec<String>,
}

/// The other objects that a policy can refer to.
pub struct Context<'a> {
    by_kind: HashMap<&'a str, Vec<&'a Source<'a>>>,
}

impl<'a> Context<'a> {
    pub fn new(sources: impl Iterator<Item = &'a Source<'a>>) -> Self {
        let mut by_kind: HashMap<&str, Vec<&Source>> = HashMap::new();
        sources.for_each(|source| by_kind.entry(source.kind()).or_default().push(source));
        Self { by_kind }
    }

    fn of_kind(&self, kind: &str) -> &[&'a Source<'a>] {
        self.by_kind.get(kind).map_or_default(Vec::as_slice)
    }
}

impl Reach {
    pub fn includes(&self, namespace: &str) -> bool {
        let any = |patterns: &[String]| {
            patterns
                .iter()
                .any(|pattern| crate::model::glob::matches(pattern, namespace))
        };
        (self.only.is_empty() || any(&self.only)) && !any(&self.except)
    }

    /// Narrows it by a `namespaceSelector`: through the name label, and through the labels of known Namespaces.
    fn select(mut self, selector: &Value, context: &Context) -> Self {
        const NAME: &str = "kubernetes.io/metadata.name";
        self.only.extend(text(&selector["matchLabels"][NAME]));
        for term in list(&selector["matchExpressions"])
            .iter()
            .filter(|term| term["key"] == NAME)
        {
            match word(&term["operator"]) {
                "In" => self.only.extend(names(&term["values"])),
                "NotIn" => self.except.extend(names(&term["values"])),
                _ => {}
            }
        }
        for namespace in context.of_kind("Namespace") {
            let mut labels = pairs(&namespace.value["metadata"]["labels"]);
            labels.insert(NAME.to_owned(), namespace.name.clone());
            self.except
                .extend((!selects(selector, &labels)).then(|| namespace.name.clone()));
        }
        self
    }
}

fn selects(selector: &Value, labels: &BTreeMap<String, String>) -> bool {
    let holds = |term: &Value| {
        let value = labels.get(word(&term["key"]));
        let is_listed = value.is_some_and(|value| names(&term["values"]).contains(value));
        match word(&term["operator"]) {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    pairs(&selector["matchLabels"])
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
        && list(&selector["matchExpressions"]).iter().all(holds)
}

fn names(value: &Value) -> Vec<String> {
    list(value).iter().filter_map(text).collect()
}

/// Whether a rule's logic could be about CPU or memory. Its messages do not count.
pub fn is_about_resources(rule: &Value) -> bool {
    match rule {
        Value::Object(map) => map
            .iter()
            .filter(|(key, _)| !key.starts_with("message") && *key != "name")
            .any(|(key, value)| mentions_resources(key) || is_about_resources(value)),
        Value::Array(items) => items.iter().any(is_about_resources),
        other => mentions_resources(word(other)),
    }
}

fn mentions_resources(text: &str) -> bool {
    ["limits", "requests", "qosClass"]
        .iter()
        .any(|part| text.contains(part))
}

fn group(source: &Source) -> String {
    word(&source.value["apiVersion"])
        .split('/')
        .next()
        .unwrap_or_default()
        .to_owned()
}

pub fn handles(source: &Source) -> bool {
    let (version, kind) = (word(&source.value["apiVersion"]), source.kind());
    version.starts_with("constraints.gatekeeper.sh")
        || version.starts_with("mutations.gatekeeper.sh")
        || (kind.ends_with("Policy")
            && (version.contains("kyverno.io") || version.starts_with("admissionregistration")))
}

/// Nothing for a policy that is about other things.
pub fn judge(source: &Source, context: &Context) -> Vec<Judged> {
    let judged = match (group(source).as_str(), source.kind()) {
        ("constraints.gatekeeper.sh", _) => Vec::from_iter(gatekeeper::judge(source, context)),
        ("kyverno.io", _) => kyverno::judge(source, context),
        (_, "ValidatingAdmissionPolicy") => cel::judge_bound(source, context),
        (_, "ValidatingPolicy" | "NamespacedValidatingPolicy") => {
            Vec::from_iter(cel::judge_kyverno(source, context))
        }
        _ => {
            let demands = Err("it changes pods, and what it would set is not evaluated".to_owned());
            Vec::from_iter(is_about_resources(&source.value["spec"]).then(|| Judged {
                path: "spec".to_owned(),
                reach: Reach::default(),
                enforced: true,
                demands,
            }))
        }
    };
    judged
        .into_iter()
        .filter(|rule| rule.demands != Ok(Demands::default()))
        .collect()
}
