//! Rules in CEL: ValidatingAdmissionPolicy, and Kyverno's two forms of it.

use std::borrow::Cow;
use std::sync::LazyLock;

use kube_cel::KubeCelExt;
use kube_cel::cel::{self, ExecutionError};
use regex::Regex;
use serde_json::{Value, json};

use super::probe::{self, KINDS};
use super::{Context, Judged, Reach, is_about_resources, mentions_resources, names};
use crate::model::json::{list, pairs, word};
use crate::model::policy::Demands;
use crate::policy::inventory::Source;

/// The API server's own limits are far lower; the parser recurses, so depth is bounded too.
const MAX_EXPRESSION_BYTES: usize = 20_000;
const MAX_NESTING: usize = 48;

pub struct Program<'a> {
    pub variables: &'a [Value],
    pub conditions: &'a [Value],
    pub validations: &'a [Value],
    pub params: &'a Value,
    /// Whether a failed look-up rejects the pod.
    pub fails_closed: bool,
}

fn parse(item: &Value) -> Result<cel::parser::Expression, String> {
    let text = word(&item["expression"]);
    let depths = text.bytes().scan(0usize, |depth, byte| {
        *depth = if b"([{".contains(&byte) {
            *depth + 1
        } else {
            depth.saturating_sub(usize::from(b")]}".contains(&byte)))
        };
        Some(*depth)
    });
    if text.len() > MAX_EXPRESSION_BYTES || depths.max() > Some(MAX_NESTING) {
        return Err("an expression is too long or too deeply nested".to_owned());
    }
    // The parser panics on some malformed text.
    let parsed = std::panic::catch_unwind(|| {
        cel::parser::Parser::default()
            .enable_optional_syntax(true)
            .parse(&with_optional_indexes(text))
            .ok()
    });
    parsed
        .ok()
        .flatten()
        .ok_or_else(|| "an expression is not valid CEL".to_owned())
}

/// Spells `a.?b.c` as `a[?'b'][?'c']`. They mean the same, but the evaluator gets the first wrong for a missing key.
fn with_optional_indexes(text: &str) -> Cow<'_, str> {
    static STRING_OR_CHAIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(\.\?\w+(?:\s*\.\??\w+\(?)*)"#)
            .expect("the pattern is valid")
    });
    STRING_OR_CHAIN.replace_all(text, |found: &regex::Captures| match found.get(1) {
        None => found[0].to_owned(),
        Some(chain) => {
            let step = |step: &str| {
                if step.ends_with('(') {
                    format!(".{step}")
                } else {
                    format!("[?'{}']", step.trim().trim_start_matches('?'))
                }
            };
            chain.as_str().split('.').skip(1).map(step).collect()
        }
    })
}

fn matters(item: &Value, telling_variables: &[String]) -> bool {
    let text = word(&item["expression"]);
    mentions_resources(text) || telling_variables.iter().any(|name| text.contains(name))
}

impl Program<'_> {
    /// The variables that are about resources, by themselves or through earlier ones, as expressions name them.
    fn telling_variables(&self) -> Vec<String> {
        self.variables
            .iter()
            .fold(Vec::new(), |mut telling, variable| {
                if matters(variable, &telling) {
                    telling.push(format!("variables.{}", word(&variable["name"])));
                }
                telling
            })
    }

    /// `None` when no validation is about resources.
    pub fn demands(&self, kind: &str) -> Option<Result<Demands, String>> {
        let telling = self.telling_variables();
        let relevant = |items: &[Value]| {
            items
                .iter()
                .filter(|item| matters(item, &telling))
                .cloned()
                .collect::<Vec<_>>()
        };
        let validations =
            Some(relevant(self.validations)).filter(|validations| !validations.is_empty())?;
        // The parser's recursion needs more stack than a worker thread has.
        let probe = || self.probe(kind, &relevant(self.conditions), &validations);
        let judged = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .stack_size(256 << 20)
                .spawn_scoped(scope, probe)
                .ok()?
                .join()
                .ok()
        });
        Some(judged.unwrap_or_else(|| Err("the CEL evaluator failed on it".to_owned())))
    }

    fn probe(
        &self,
        kind: &str,
        conditions: &[Value],
        validations: &[Value],
    ) -> Result<Demands, String> {
        let expressions = |items: &[Value]| items.iter().map(parse).collect::<Result<Vec<_>, _>>();
        let text = json!([
            self.variables,
            validations
                .iter()
                .map(|item| &item["expression"])
                .collect::<Vec<_>>(),
            self.params
        ])
        .to_string();
        let (variables, conditions, validations) = (
            expressions(self.variables)?,
            expressions(conditions)?,
            expressions(validations)?,
        );
        let root = cel::Context::default().with_all();
        let admits = |object: &Value| {
            let mut scope = root.new_inner_scope();
            let request = json!({"operation": "CREATE", "namespace": "probe", "name": "probe", "kind": {"kind": kind}, "userInfo": {"username": "probe", "groups": []}});
            let namespace = json!({"metadata": {"name": "probe", "labels": {}, "annotations": {}}});
            for (name, value) in [
                ("object", object),
                ("oldObject", &Value::Null),
                ("params", self.params),
                ("request", &request),
                ("namespaceObject", &namespace),
            ] {
                scope.add_variable_from_value(name, convert(value));
            }
            let mut bound = std::collections::HashMap::<String, cel::Value>::new();
            for (variable, expression) in self.variables.iter().zip(&variables) {
                scope.add_variable_from_value("variables", bound.clone());
                // Variables are lazy: one that fails matters only to an expression that uses it, and fails there.
                match scope.resolve(expression) {
                    Ok(value) => drop(bound.insert(word(&variable["name"]).to_owned(), value)),
                    Err(error) if matters(variable, &[]) => drop(self.failed(error)?),
                    Err(_) => {}
                }
            }
            scope.add_variable_from_value("variables", bound);
            let holds = |expression| {
                scope
                    .resolve(expression)
                    .map(|value| value == cel::Value::Bool(true))
            };
            for condition in &conditions {
                match holds(condition) {
                    Ok(true) => {}
                    Ok(false) => return Ok(true),
                    Err(error) => return self.failed(error),
                }
            }
            validations.iter().try_fold(true, |so_far, validation| {
                Ok(holds(validation).or_else(|error| self.failed(error))? && so_far)
            })
        };
        probe::demands(kind, &text, &admits)
    }

    /// A missing key is an outcome that the API server would have too. Any other error is the evaluator's limit.
    fn failed(&self, error: ExecutionError) -> probe::Verdict {
        match error {
            // A conversion such as string() reports a missing key in its argument as a missing argument.
            ExecutionError::NoSuchKey(_) | ExecutionError::MissingArgumentOrTarget => {
                Ok(!self.fails_closed)
            }
            other => Err(format!("its CEL cannot be evaluated ({other})")),
        }
    }
}

/// Whole numbers are `int`, as in the API server.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (key.clone(), convert(value)))
            .collect::<std::collections::HashMap<_, _>>()
            .into(),
    }
}

/// The kind to probe with, if `matchConstraints` covers the creation of any workload.
fn matched_kind(constraints: &Value) -> Option<&'static str> {
    let has = |rule: &Value, key: &str, wanted: &str| {
        names(&rule[key])
            .iter()
            .any(|name| [wanted, "*", "*/*"].contains(&name.as_str()))
    };
    let is_matched = |plural: &str| {
        list(&constraints["resourceRules"])
            .iter()
            .any(|rule| has(rule, "resources", plural) && has(rule, "operations", "CREATE"))
    };
    KINDS
        .iter()
        .find(|known| is_matched(known.1))
        .map(|known| known.0)
}

fn program<'a>(spec: &'a Value, params: &'a Value) -> Program<'a> {
    Program {
        variables: list(&spec["variables"]),
        conditions: list(&spec["matchConditions"]),
        validations: list(&spec["validations"]),
        params,
        fails_closed: spec["failurePolicy"] != "Ignore",
    }
}

pub fn judge_kyverno(source: &Source, context: &Context) -> Option<Judged> {
    let spec = &source.value["spec"];
    let (actions, constraints) = (names(&spec["validationActions"]), &spec["matchConstraints"]);
    Some(Judged {
        path: "spec.validations".to_owned(),
        reach: Reach::default().select(&constraints["namespaceSelector"], context),
        enforced: (actions.is_empty() || actions.iter().any(|action| action == "Deny"))
            && spec["evaluation"]["admission"]["enabled"] != false,
        demands: program(spec, &Value::Null).demands(matched_kind(constraints)?)?,
    })
}

/// A ValidatingAdmissionPolicy, once for each of its bindings and parameters. Without a binding it does nothing.
pub fn judge_bound(source: &Source, context: &Context) -> Vec<Judged> {
    let spec = &source.value["spec"];
    let Some(kind) = matched_kind(&spec["matchConstraints"]).filter(|_| is_about_resources(spec))
    else {
        return Vec::new();
    };
    let all = context
        .of_kind("ValidatingAdmissionPolicyBinding")
        .iter()
        .map(|binding| &binding.value["spec"]);
    let mut bindings: Vec<&Value> = all
        .filter(|binding| binding["policyName"] == *source.name)
        .collect();
    bindings.dedup();
    bindings.resize(bindings.len().max(1), &Value::Null);
    let mut judged = Vec::new();
    for binding in bindings {
        let reach = [&spec["matchConstraints"], &binding["matchResources"]]
            .iter()
            .fold(Reach::default(), |reach, matching| {
                reach.select(&matching["namespaceSelector"], context)
            });
        let enforced = names(&binding["validationActions"])
            .iter()
            .any(|action| action == "Deny");
        let rule = |reach, demands| Judged {
            path: "spec.validations".to_owned(),
            reach,
            enforced,
            demands,
        };
        let (wanted, param_kind) = (&binding["paramRef"], word(&spec["paramKind"]["kind"]));
        if param_kind.is_empty() {
            judged.extend(
                program(spec, &Value::Null)
                    .demands(kind)
                    .map(|demands| rule(reach, demands)),
            );
            continue;
        }
        let is_wanted = |params: &&&Source| {
            let is_selected = wanted["name"].as_str().map_or(
                binding.is_null()
                    || super::selects(
                        &wanted["selector"],
                        &pairs(&params.value["metadata"]["labels"]),
                    ),
                |name| params.name == name,
            );
            is_selected
                && wanted["namespace"].as_str().is_none_or(|namespace| {
                    params
                        .namespace
                        .as_deref()
                        .is_none_or(|own| own == namespace)
                })
        };
        let found: Vec<&&Source> = context
            .of_kind(param_kind)
            .iter()
            .filter(is_wanted)
            .collect();
        if found.is_empty() {
            judged.push(rule(
                reach.clone(),
                Err(format!("it takes its bounds from a {param_kind}, and none that it is bound to was found")),
            ));
        }
        for params in found {
            // With no namespace in the reference, each namespace has its own parameters.
            let own = params
                .namespace
                .clone()
                .filter(|_| wanted["namespace"].is_null() && !binding.is_null());
            let reach = Reach {
                only: own.map_or(reach.only.clone(), |own| vec![own]),
                ..reach.clone()
            };
            judged.extend(
                program(spec, &params.value)
                    .demands(kind)
                    .map(|demands| rule(reach, demands)),
            );
        }
    }
    judged
}
