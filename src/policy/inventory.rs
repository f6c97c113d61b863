//! Every quota, LimitRange and admission rule that is known, from files, a cluster or metrics.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use super::engines::{self, Judged, Reach};
use crate::model::json::{amount, list, text, word};
use crate::model::policy::{Bounds, Demands, LimitRange, Policy, Quota, Rule, Scope};
use crate::model::resources::{Resource, Resources};

/// A Kubernetes object of any kind.
pub struct Source<'a> {
    pub name: String,
    pub namespace: Option<String>,
    pub value: Cow<'a, Value>,
}

/// What a cluster has.
#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Value>,
    /// Resources that RBAC did not let us list, as `plural.group`.
    pub forbidden: Vec<String>,
}

impl Listing {
    pub fn inventory(&self) -> Inventory {
        let sources: Vec<Source> = self.objects.iter().map(Source::live).collect();
        Inventory {
            incomplete: !self.forbidden.is_empty(),
            ..Inventory::of(&sources, &[], false)
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Quota(Quota),
    LimitRange(LimitRange),
    Rule(Demands),
    /// With the reason.
    NotUnderstood(String),
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// The index of its source among the files' objects; `None` if it is known only from a cluster or metrics.
    pub origin: Option<usize>,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The keys down to the rule inside its object, joined by dots.
    pub path: String,
    pub reach: Reach,
    /// It rejects pods, as against only reporting them.
    pub enforced: bool,
    pub content: Content,
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub entries: Vec<Entry>,
    /// Something could not be listed.
    pub incomplete: bool,
}

impl<'a> Source<'a> {
    pub fn live(value: &'a Value) -> Self {
        Self {
            name: word(&value["metadata"]["name"]).to_owned(),
            namespace: text(&value["metadata"]["namespace"]),
            value: Cow::Borrowed(value),
        }
    }

    pub fn kind(&self) -> &str {
        word(&self.value["kind"])
    }
}

impl Entry {
    /// `LimitRange shop/defaults`.
    pub fn object(&self) -> String {
        format!(
            "{} {}{}",
            self.kind,
            self.namespace
                .as_ref()
                .map_or_default(|namespace| format!("{namespace}/")),
            self.name
        )
    }

    /// An object whose file names no namespace could be applied to any.
    pub fn reaches(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace) && self.reach.includes(namespace)
    }

    fn is_same_object(&self, other: &Self) -> bool {
        (&self.kind, &self.name) == (&other.kind, &other.name)
            && self
                .namespace
                .as_ref()
                .is_none_or(|own| Some(own) == other.namespace.as_ref())
    }

    fn plain(kind: &str, name: &str, namespace: Option<String>, content: Content) -> Self {
        Self {
            origin: None,
            kind: kind.to_owned(),
            name: name.to_owned(),
            namespace,
            path: String::new(),
            reach: Reach::default(),
            enforced: true,
            content,
        }
    }
}

impl Inventory {
    /// `others` can supply the bindings and parameters that `sources` refer to.
    pub fn of(sources: &[Source], others: &[Source], from_files: bool) -> Self {
        let context = engines::Context::new(sources.iter().chain(others));
        let mut judged: HashMap<String, Vec<Judged>> = HashMap::new();
        let mut entries = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let entry = |content| Entry {
                origin: from_files.then_some(index),
                ..Entry::plain(
                    source.kind(),
                    &source.name,
                    source.namespace.clone(),
                    content,
                )
            };
            let unreadable = |error: anyhow::Error| Content::NotUnderstood(format!("{error:#}"));
            match (word(&source.value["apiVersion"]), source.kind()) {
                ("v1", "ResourceQuota") => {
                    entries.push(entry(quota(source).map_or_else(unreadable, Content::Quota)))
                }
                ("v1", "LimitRange") => entries.push(entry(
                    limit_range(source).map_or_else(unreadable, Content::LimitRange),
                )),
                (_, "ClusterResourceQuota")
                    if source.value["spec"]["quota"]["hard"]
                        .get("limits.cpu")
                        .is_some() =>
                {
                    let reason =
                        "it counts limits.cpu, in namespaces that its selector is not followed to"
                            .to_owned();
                    entries.push(Entry {
                        namespace: None,
                        ..entry(Content::NotUnderstood(reason))
                    })
                }
                _ if engines::handles(source) => {
                    // Probing takes a few hundred evaluations, and a tree often repeats a policy.
                    let key = format!(
                        "{}{}{}",
                        source.kind(),
                        source.value["spec"],
                        if source.kind() == "ValidatingAdmissionPolicy" {
                            &source.name
                        } else {
                            ""
                        }
                    );
                    for Judged {
                        path,
                        reach,
                        enforced,
                        demands,
                    } in judged
                        .entry(key)
                        .or_insert_with(|| engines::judge(source, &context))
                        .clone()
                    {
                        let namespace = source.namespace.clone().filter(|_| {
                            source.kind() == "Policy" || source.kind().starts_with("Namespaced")
                        });
                        entries.push(Entry {
                            path,
                            reach,
                            enforced,
                            namespace,
                            ..entry(demands.map_or_else(Content::NotUnderstood, Content::Rule))
                        });
                    }
                }
                _ => {}
            }
        }
        Self {
            entries,
            incomplete: false,
        }
    }

    pub fn from_metrics(namespace: &str, policy: &Policy) -> Self {
        let entry = |kind, name: &str, content| {
            Entry::plain(kind, name, Some(namespace.to_owned()), content)
        };
        let quotas = policy
            .quotas
            .iter()
            .map(|quota| entry("ResourceQuota", &quota.name, Content::Quota(quota.clone())));
        let ranges = policy.limit_ranges.iter().map(|range| {
            entry(
                "LimitRange",
                &range.name,
                Content::LimitRange(range.clone()),
            )
        });
        Self {
            entries: quotas.chain(ranges).collect(),
            incomplete: false,
        }
    }

    /// Adds the objects that are not here yet. A known quota takes only the other's usage.
    pub fn add(&mut self, other: Self) {
        let known = self.entries.len();
        self.incomplete |= other.incomplete;
        for entry in other.entries {
            match (
                self.entries[..known]
                    .iter_mut()
                    .find(|own| own.is_same_object(&entry))
                    .map(|own| &mut own.content),
                &entry.content,
            ) {
                (Some(Content::Quota(own)), Content::Quota(live))
                    if own.used == Resources::default() =>
                {
                    own.used = live.used
                }
                (Some(_), _) => {}
                (None, _) => self.entries.push(entry),
            }
        }
    }

    /// All that is enforced in a namespace.
    pub fn policy(&self, namespace: &str) -> Policy {
        let mut policy = Policy {
            incomplete: self.incomplete,
            ..Policy::default()
        };
        for entry in self
            .entries
            .iter()
            .filter(|entry| entry.enforced && entry.reaches(namespace))
        {
            match &entry.content {
                Content::Quota(quota) => policy.quotas.push(quota.clone()),
                Content::LimitRange(range) => policy.limit_ranges.push(range.clone()),
                Content::Rule(demands) => policy.rules.push(Rule {
                    object: entry.object(),
                    demands: demands.clone(),
                }),
                Content::NotUnderstood(_) => policy.incomplete = true,
            }
        }
        policy
    }

    /// Adds what is known here to a policy from metrics. Both hold: a file may not be applied yet.
    pub fn extend_policy(&self, namespace: &str, policy: &mut Policy, is_live: bool) {
        let known = self.policy(namespace);
        policy.incomplete = known.incomplete || (policy.incomplete && !is_live);
        policy.rules.extend(known.rules);
        for quota in known.quotas {
            match policy
                .quotas
                .iter_mut()
                .find(|own| own.name == quota.name && own.hard == quota.hard)
            {
                Some(own) => own.scopes = quota.scopes,
                None => policy.quotas.push(quota),
            }
        }
        let completed = |range: &LimitRange| {
            (
                range.name.clone(),
                range
                    .bounds
                    .iter()
                    .map(|bounds| bounds.completed())
                    .collect::<Vec<_>>(),
            )
        };
        let seen: Vec<_> = policy.limit_ranges.iter().map(completed).collect();
        policy.limit_ranges.extend(
            known
                .limit_ranges
                .into_iter()
                .filter(|range| !seen.contains(&completed(range))),
        );
    }
}

fn quota(source: &Source) -> Result<Quota> {
    let spec = &source.value["spec"];
    let mut quota = Quota {
        name: source.name.clone(),
        ..Quota::default()
    };
    for (values, found) in [
        (&spec["hard"], &mut quota.hard),
        (&source.value["status"]["used"], &mut quota.used),
    ] {
        for (field, value) in values
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((Quota::field(key)?, value)))
        {
            found[field] = crate::model::stats::min(amount(value)?.into_iter().chain(found[field]));
        }
    }
    let named = list(&spec["scopes"]).iter().map(|name| Scope {
        name: word(name).to_owned(),
        operator: "Exists".to_owned(),
        values: Vec::new(),
    });
    let selected = list(&spec["scopeSelector"]["matchExpressions"])
        .iter()
        .map(|term| Scope {
            name: word(&term["scopeName"]).to_owned(),
            operator: word(&term["operator"]).to_owned(),
            values: list(&term["values"]).iter().filter_map(text).collect(),
        });
    Ok(Quota {
        scopes: named.chain(selected).collect(),
        ..quota
    })
}

fn limit_range(source: &Source) -> Result<LimitRange> {
    let mut range = LimitRange {
        name: source.name.clone(),
        bounds: Vec::new(),
    };
    for item in list(&source.value["spec"]["limits"])
        .iter()
        .filter(|item| item["type"] == "Container" || item["type"] == "Pod")
    {
        for resource in Resource::ALL {
            let empty = Bounds::new(resource, item["type"] == "Pod");
            let mut bounds = empty;
            for (key, values) in item.as_object().into_iter().flatten() {
                if let Some(constraint) = bounds.constraint(key) {
                    *constraint = amount(&values[resource.name()])?;
                }
            }
            range.bounds.extend((bounds != empty).then_some(bounds));
        }
    }
    Ok(range)
}
