//! Kyverno's ClusterPolicy and Policy.

use serde_json::{Value, json};

use super::cel::Program;
use super::probe::{self, KINDS, Verdict};
use super::{Context, Judged, Reach, conditions, is_about_resources, names, pattern};
use crate::model::json::{list, word};
use crate::model::policy::Demands;
use crate::policy::inventory::Source;

pub fn judge(source: &Source, context: &Context) -> Vec<Judged> {
    let spec = &source.value["spec"];
    let is_enforce = |action: &Value| word(action).eq_ignore_ascii_case("enforce");
    let rule = |(index, rule): (usize, &Value)| {
        let validate = &rule["validate"];
        let action = Some(&validate["failureAction"])
            .filter(|own| own.is_string())
            .unwrap_or(&spec["validationFailureAction"]);
        let mut reach = reach(rule, context);
        let overrides = list(&validate["failureActionOverrides"])
            .iter()
            .chain(list(&spec["validationFailureActionOverrides"]));
        let opposed: Vec<&Value> = overrides
            .filter(|other| is_enforce(&other["action"]) != is_enforce(action))
            .collect();
        let namespaces = opposed.iter().flat_map(|other| names(&other["namespaces"]));
        if is_enforce(action) {
            reach.except.extend(namespaces)
        } else if reach.only.is_empty() {
            reach.only.extend(namespaces)
        }
        let enforced = (is_enforce(action) || !opposed.is_empty() || validate.is_null())
            && spec["admission"] != false;
        Some(Judged {
            path: format!("spec.rules.{index}"),
            reach,
            enforced,
            demands: demands(rule, spec["failurePolicy"] != "Ignore")?,
        })
    };
    list(&spec["rules"])
        .iter()
        .enumerate()
        .filter_map(rule)
        .collect()
}

/// The `resources` filters of a `match` or `exclude` block.
fn filters(block: &Value) -> Vec<&Value> {
    list(&block["any"])
        .iter()
        .chain(list(&block["all"]))
        .chain([block])
        .filter(|filter| filter["resources"].is_object())
        .collect()
}

fn reach(rule: &Value, context: &Context) -> Reach {
    let matched = filters(&rule["match"]);
    let mut reach = Reach::default();
    if matched
        .iter()
        .all(|filter| !list(&filter["resources"]["namespaces"]).is_empty())
    {
        reach.only = matched
            .iter()
            .flat_map(|filter| names(&filter["resources"]["namespaces"]))
            .collect();
    }
    // An exclusion that also names users or labels leaves the namespace covered for other pods.
    let only_has = |value: &Value, keys: &[&str]| {
        value
            .as_object()
            .is_some_and(|map| map.keys().all(|key| keys.contains(&key.as_str())))
    };
    let whole = filters(&rule["exclude"]).into_iter().filter(|filter| {
        only_has(filter, &["resources"]) && only_has(&filter["resources"], &["namespaces", "kinds"])
    });
    reach.except = whole
        .filter(|_| list(&rule["exclude"]["all"]).len() <= 1)
        .flat_map(|filter| names(&filter["resources"]["namespaces"]))
        .collect();
    match matched[..] {
        [only] => reach.select(&only["resources"]["namespaceSelector"], context),
        _ => reach,
    }
}

/// `None` for a rule about other things.
fn demands(rule: &Value, fails_closed: bool) -> Option<Result<Demands, String>> {
    let (validate, generate) = (&rule["validate"], &rule["generate"]);
    if generate["kind"] == "LimitRange"
        || (generate["kind"] == "ResourceQuota" && is_about_resources(generate))
    {
        return Some(Err(format!(
            "it generates a {} in each namespace: audit those with --live",
            word(&generate["kind"])
        )));
    }
    let kinds: Vec<String> = filters(&rule["match"])
        .iter()
        .flat_map(|filter| names(&filter["resources"]["kinds"]))
        .collect();
    let kind = KINDS.iter().map(|known| known.0).find(|kind| {
        kinds
            .iter()
            .any(|matched| matched == "*" || matched.rsplit('/').next() == Some(kind))
    })?;
    if is_about_resources(&rule["mutate"]) {
        return Some(Err(
            "it changes pods, and what it would set is not evaluated".to_owned(),
        ));
    }
    if let Some(cel) = validate.get("cel") {
        let program = Program {
            variables: list(&cel["variables"]),
            conditions: list(&rule["celPreconditions"]),
            validations: list(&cel["expressions"]),
            params: &Value::Null,
            fails_closed,
        };
        return program.demands(kind);
    }
    let logic = json!([
        without_message(validate),
        rule["context"],
        rule["preconditions"]
    ]);
    (validate.is_object() && is_about_resources(&logic)).then(|| {
        probe::demands(kind, &logic.to_string(), &|object| {
            let variables = conditions::with_context(
                json!({"request": {"object": object, "operation": "CREATE", "namespace": "probe"}}),
                &rule["context"],
            );
            let verdict = variables.and_then(|variables| {
                Ok(!applies(&rule["preconditions"], &variables)?
                    || admits(validate, object, &variables)?)
            });
            verdict.or_else(|error| {
                if error == conditions::MISSING {
                    Ok(!fails_closed)
                } else {
                    Err(error)
                }
            })
        })
    })
}

fn without_message(validate: &Value) -> Value {
    validate
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "message")
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// Preconditions about anything but resources are taken to hold.
fn applies(preconditions: &Value, variables: &Value) -> Verdict {
    if is_about_resources(preconditions) {
        conditions::hold(preconditions, variables)
    } else {
        Ok(true)
    }
}

/// Judges a `validate` block, or one entry of its `foreach`.
fn admits(block: &Value, subject: &Value, variables: &Value) -> Verdict {
    if let Some(deny) = block.get("deny") {
        return Ok(!conditions::hold(&deny["conditions"], variables)?);
    }
    if let Some(loops) = block["foreach"].as_array() {
        for each in loops.iter().filter(|each| is_about_resources(each)) {
            let found =
                conditions::search(word(&each["list"]).trim_matches(['{', '}', ' ']), variables)?;
            for element in list(&found).iter().filter(|element| !element.is_null()) {
                let mut variables = variables.clone();
                variables["element"] = element.clone();
                let variables = conditions::with_context(variables, &each["context"])?;
                if applies(&each["preconditions"], &variables)?
                    && !admits(each, element, &variables)?
                {
                    return Ok(false);
                }
            }
        }
        return Ok(true);
    }
    let patterns: Vec<&Value> = list(&block["anyPattern"])
        .iter()
        .chain(block.get("pattern"))
        .collect();
    if patterns.is_empty() {
        return Err("it has no pattern, deny, foreach or cel".to_owned());
    }
    patterns.into_iter().try_fold(false, |any, pattern| {
        Ok(any || pattern::matches(&conditions::substitute(pattern, variables)?, subject))
    })
}
