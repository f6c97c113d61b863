//! Rewriting policies so that they no longer force a CPU limit, in an order that rejects no pod on the way.

use crate::manifest::transaction::Tree;
use std::collections::{HashMap, HashSet};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::manifest::object::{Object, Obstacle};
use crate::manifest::path::{Change, Path, Step};
use crate::manifest::pod::Template;
use crate::manifest::workspace::{Edit, Location, Workspace};
use crate::manifest::yaml::{self, Style};
use crate::model::json::{amount, list, text};
use crate::model::policy::Demands;
use crate::model::resources::{Field, Resource};
use crate::model::{quantity, stats};
use crate::policy::inventory::{Content, Entry, Inventory, Source};

/// The default CPU request written where one used to follow from a default limit.
const MODEST_REQUEST: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Admission,
    Quota,
    LimitRange,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// The diff has it.
    Edited,
    ByHand,
    /// It must wait for an earlier step.
    HeldBack,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fix {
    pub layer: Layer,
    pub object: String,
    #[serde(flatten)]
    pub location: Option<Location>,
    pub state: State,
    pub enforced: bool,
    pub reason: Option<String>,
    /// For a rule that cannot be edited: one for the same engine to put in its place.
    pub replacement: Option<String>,
}

/// Which step an entry belongs to, if it forces a CPU limit.
fn layer(entry: &Entry) -> Option<Layer> {
    match &entry.content {
        Content::Rule(demands) => demands
            .required
            .contains(&Field::CpuLimit)
            .then_some(Layer::Admission),
        Content::Quota(quota) => quota.hard.cpu_limit_cores.map(|_| Layer::Quota),
        Content::LimitRange(range) => {
            let forces = range.bounds.iter().any(|bounds| {
                bounds.resource == Resource::Cpu
                    && bounds
                        .max
                        .or(bounds.default_limit)
                        .or(bounds.max_ratio)
                        .is_some()
            });
            forces.then_some(Layer::LimitRange)
        }
        Content::NotUnderstood(_) => None,
    }
}

/// The inventory as it will be once every step is done.
pub fn fixed(inventory: &Inventory) -> Inventory {
    let mut fixed = inventory.clone();
    for entry in &mut fixed.entries {
        match &mut entry.content {
            Content::Rule(demands) => *demands = without_cpu_limit(demands),
            Content::Quota(quota) => {
                let limits = quota.hard.cpu_limit_cores.take();
                quota.hard.cpu_request_cores = quota.hard.cpu_request_cores.or(limits);
            }
            Content::LimitRange(range) => {
                let cpu = range
                    .bounds
                    .iter_mut()
                    .filter(|bounds| bounds.resource == Resource::Cpu);
                cpu.for_each(|bounds| {
                    (bounds.max, bounds.default_limit, bounds.max_ratio) = (None, None, None)
                });
            }
            Content::NotUnderstood(_) => {}
        }
    }
    fixed
}

fn without_cpu_limit(demands: &Demands) -> Demands {
    let mut demands = demands.clone();
    demands.required.retain(|field| *field != Field::CpuLimit);
    demands
}

pub fn plan(
    workspace: &mut Workspace,
    objects: &mut [Object],
    inventory: &Inventory,
) -> (Vec<Fix>, Vec<Edit>) {
    let mut steps: Vec<(Layer, &Entry)> = inventory
        .entries
        .iter()
        .filter_map(|entry| Some((layer(entry)?, entry)))
        .collect();
    steps.sort_by_key(|step| step.0);
    // By namespace, the least default CPU request: it must meet every minimum, and cannot fall under an autoscaler.
    let mut floors: HashMap<Option<String>, f64> = HashMap::new();
    let minimums = inventory.entries.iter().flat_map(|entry| {
        let bounds = if let Content::LimitRange(range) = &entry.content {
            &range.bounds[..]
        } else {
            &[]
        };
        let cpu = bounds
            .iter()
            .filter(|bounds| bounds.resource == Resource::Cpu);
        cpu.filter_map(|bounds| Some((entry.namespace.clone(), bounds.min?)))
    });
    for (namespace, floor) in minimums
        .chain(autoscaled_on_a_default(workspace, objects).map(|namespace| (namespace, f64::MAX)))
    {
        floors
            .entry(namespace)
            .and_modify(|least| *least = least.max(floor))
            .or_insert(floor);
    }
    let least_default = |entry: &Entry| {
        stats::max(
            [&entry.namespace, &None]
                .into_iter()
                .filter_map(|namespace| floors.get(namespace).copied()),
        )
        .unwrap_or(0.0)
    };
    let pass = |tree: &mut Tree| {
        let is_unknown =
            |entry: &&Entry| entry.enforced && matches!(entry.content, Content::NotUnderstood(_));
        let mut in_the_way: Vec<(Layer, &Entry)> = inventory
            .entries
            .iter()
            .filter(is_unknown)
            .map(|entry| (Layer::Admission, entry))
            .collect();
        let mut fixes = Vec::new();
        for &(layer, entry) in &steps {
            let blocker = in_the_way.iter().find(|(earlier, other)| {
                *earlier < layer
                    && entry
                        .namespace
                        .as_ref()
                        .is_none_or(|namespace| other.reaches(namespace))
            });

            let (state, reason) = match (blocker, entry.origin) {
                _ if inventory.incomplete && layer > Layer::Admission => (
                    State::HeldBack,
                    Some("some policies or files could not be read".to_owned()),
                ),
                (Some((_, other)), _) => (
                    State::HeldBack,
                    Some(format!(
                        "{} may still demand a CPU limit, and must change first",
                        other.object()
                    )),
                ),
                (None, None) => (
                    State::ByHand,
                    Some("it is in none of the given files".to_owned()),
                ),
                (None, Some(origin)) => {
                    match tree.attempt(|tree| edit(tree, origin, entry, least_default(entry))) {
                        Ok(()) => (State::Edited, None),
                        Err(obstacle) => (State::ByHand, Some(obstacle.reason)),
                    }
                }
            };
            if state != State::Edited {
                in_the_way.extend(entry.enforced.then_some((layer, entry)));
            }
            let location = entry.origin.map(|origin| {
                tree.object(origin)
                    .locate(tree.workspace, &Path::dotted(&entry.path))
            });
            let replacement =
                (state == State::ByHand && layer == Layer::Admission).then(|| replacement(entry));
            fixes.push(Fix {
                layer,
                object: entry.object(),
                location,
                state,
                enforced: entry.enforced,
                reason,
                replacement,
            });
        }
        fixes
    };
    Tree::new(workspace, objects, &[]).edit(pass, |_, _| Vec::new())
}

/// The namespaces of autoscaled workloads with a container that sets no CPU of its own.
fn autoscaled_on_a_default(
    workspace: &Workspace,
    objects: &[Object],
) -> impl Iterator<Item = Option<String>> {
    let scalers = objects.iter().filter(|object| {
        matches!(
            object.kind.as_str(),
            "HorizontalPodAutoscaler" | "ScaledObject"
        )
    });
    let targets: HashSet<String> = scalers
        .filter_map(|scaler| text(&scaler.value(workspace)["spec"]["scaleTargetRef"]["name"]))
        .collect();
    let has_no_cpu = move |object: &&Object| {
        let shape = || Template::of(&object.value(workspace))?.shape().ok();
        targets.contains(&object.original_name)
            && shape().is_some_and(|pod| {
                pod.containers
                    .iter()
                    .any(|(_, own)| own.cpu_request_cores.or(own.cpu_limit_cores).is_none())
            })
    };
    objects
        .iter()
        .filter(has_no_cpu)
        .map(|object| object.namespace.clone())
}

fn edit(tree: &mut Tree, origin: usize, entry: &Entry, least_default: f64) -> Result<(), Obstacle> {
    let value = tree.object(origin).value(tree.workspace).into_owned();
    let obstacle = |reason: String| {
        tree.object(origin)
            .obstacle(tree.workspace, &Path::default(), reason)
    };
    let changes = match &entry.content {
        Content::Quota(quota) => {
            let hard = Path::dotted("spec.hard");
            // Requests never exceed limits, so the same figure on requests refuses nothing that fits today.
            let on_requests = quota.hard.cpu_request_cores.is_none().then(|| {
                (
                    hard.key("requests.cpu"),
                    quota
                        .hard
                        .cpu_limit_cores
                        .map(|cores| quantity::cpu(cores).into()),
                )
            });
            on_requests
                .into_iter()
                .chain([(hard.key("limits.cpu"), None)])
                .collect()
        }
        Content::Rule(demands) => rule(&value, entry, demands).map_err(obstacle)?,
        _ => vec![(
            Path::dotted("spec.limits"),
            Some(limit_range(&value["spec"]["limits"], least_default)),
        )],
    };
    tree.change(origin, &changes)
}

fn limit_range(items: &Value, least_default: f64) -> Value {
    let fix = |item: &Value| {
        let (mut item, cpu) = (item.clone(), |key: &str| {
            amount(&item[key]["cpu"]).ok().flatten()
        });
        if let (true, None, Some(limit)) = (
            item["type"] == "Container",
            cpu("defaultRequest"),
            cpu("default").or(cpu("max")),
        ) {
            let request = MODEST_REQUEST.max(least_default).min(limit);
            Path::dotted("defaultRequest.cpu")
                .apply(&mut item, Some(quantity::cpu(request).into()));
        }
        ["default", "max", "maxLimitRequestRatio"]
            .into_iter()
            .for_each(|key| Path::dotted(key).key("cpu").apply(&mut item, None));
        item
    };
    list(items).iter().map(fix).collect()
}

/// The edit, if judging the edited rule shows that the CPU limit is all that it stops demanding.
fn rule(value: &Value, entry: &Entry, demands: &Demands) -> Result<Vec<Change>, String> {
    let at = Path::dotted(&entry.path);
    let mut part = at.of(value).clone();
    match entry.kind.as_str() {
        "K8sContainerLimits" => part["cpu"] = "-1".into(),
        "K8sRequiredResources" => {
            part["limits"] = list(&part["limits"])
                .iter()
                .filter(|name| *name != "cpu")
                .cloned()
                .collect()
        }
        "ClusterPolicy" | "Policy" => relax_patterns(&mut part["validate"]),
        _ => {}
    }
    let mut edited = value.clone();
    at.apply(&mut edited, Some(part.clone()));
    let judged = Inventory::of(
        &[Source {
            name: entry.name.clone(),
            namespace: None,
            value: std::borrow::Cow::Owned(edited),
        }],
        &[],
        false,
    );
    let uncapped = |mut demands: Demands| {
        (demands.max.cpu_limit_cores, demands.min.cpu_limit_cores) = (None, None);
        demands
    };
    let now = match judged
        .entries
        .into_iter()
        .find(|other| other.path == entry.path)
        .map(|other| other.content)
    {
        None => Some(Demands::default()),
        Some(Content::Rule(now)) => Some(uncapped(now)),
        Some(_) => None,
    };
    if part == *at.of(value) || now != Some(uncapped(without_cpu_limit(demands))) {
        return Err("its logic cannot be edited safely: replace it".to_owned());
    }
    Ok(vec![(at, Some(part))])
}

/// Drops `limits.cpu` from a Kyverno pattern; a bound on it stays, for containers that set one.
fn relax_patterns(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(relax_patterns),
        Value::Object(map) => {
            for key in ["limits", "=(limits)"] {
                let Some(limits) = map.get_mut(key).and_then(Value::as_object_mut) else {
                    continue;
                };
                let Some(bound) = limits.shift_remove("cpu") else {
                    continue;
                };
                if bound != "?*" && bound != "*" {
                    limits.insert("=(cpu)".to_owned(), bound);
                }
                if limits.keys().all(|key| key.starts_with("=(")) {
                    let optional = map.shift_remove(key).filter(|limits| *limits != json!({}));
                    map.extend(optional.map(|limits| ("=(limits)".to_owned(), limits)));
                }
            }
            map.values_mut().for_each(relax_patterns);
        }
        _ => {}
    }
}

/// A rule that demands both requests and a memory limit, in the entry's own engine.
fn replacement(entry: &Entry) -> String {
    const MESSAGE: &str = "Containers need CPU and memory requests and a memory limit.";
    let expression = "object.spec.containers.all(c, has(c.resources.requests) && has(c.resources.requests.cpu) && has(c.resources.requests.memory) && has(c.resources.limits) && has(c.resources.limits.memory))";
    let (action, rules) = (
        if entry.enforced { "Enforce" } else { "Audit" },
        json!({"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]}),
    );
    let mut in_cel = json!({"matchConstraints": rules, "validations": [{"expression": expression, "message": MESSAGE}]});
    let (only, except) = (&entry.reach.only, &entry.reach.except);
    let terms = [("In", only), ("NotIn", except)]
        .into_iter()
        .filter(|term| !term.1.is_empty());
    for (operator, values) in terms {
        let term =
            json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": values});
        Path::dotted("matchConstraints.namespaceSelector.matchExpressions")
            .then(Step::Index(usize::MAX))
            .apply(&mut in_cel, Some(term));
    }
    let some = |names: &Vec<String>| (!names.is_empty()).then(|| json!(names));
    let (version, kind, spec) = match entry.kind.as_str() {
        "ValidatingAdmissionPolicy" => (
            "admissionregistration.k8s.io/v1",
            entry.kind.as_str(),
            in_cel,
        ),
        "ValidatingPolicy" | "NamespacedValidatingPolicy" => {
            in_cel["validationActions"] = json!([if entry.enforced { "Deny" } else { "Audit" }]);
            ("policies.kyverno.io/v1", entry.kind.as_str(), in_cel)
        }
        "ClusterPolicy" | "Policy" => {
            let pattern = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "?*", "memory": "?*"}, "limits": {"memory": "?*"}}}]}});
            let mut rule = json!({"name": "requests-and-memory-limit", "match": {"resources": {"kinds": ["Pod"]}}, "validate": {"failureAction": action, "message": MESSAGE, "pattern": pattern}});
            Path::dotted("match.resources.namespaces").apply(&mut rule, some(only));
            Path::dotted("exclude.resources.namespaces").apply(&mut rule, some(except));
            (
                "kyverno.io/v1",
                entry.kind.as_str(),
                json!({"rules": [rule]}),
            )
        }
        _ => {
            let mut spec = json!({"enforcementAction": if entry.enforced { "deny" } else { "dryrun" }, "match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}, "parameters": {"requests": ["cpu", "memory"], "limits": ["memory"]}});
            Path::dotted("match.namespaces").apply(&mut spec, some(only));
            Path::dotted("match.excludedNamespaces").apply(&mut spec, some(except));
            (
                "constraints.gatekeeper.sh/v1beta1",
                "K8sRequiredResources",
                spec,
            )
        }
    };
    let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": entry.name}, "spec": spec});
    Path::dotted("metadata.namespace").apply(&mut object, entry.namespace.clone().map(Value::from));
    yaml::document(&object, Style::Block)
}
