//! Kyverno's `{{ JMESPath }}` variables and its conditions.

use jmespath::functions::{ArgumentType, CustomFunction, Signature};
use jmespath::{Rcvar, Runtime, Variable};
use serde_json::Value;

use super::probe::Verdict;
use crate::model::glob;
use crate::model::json::{amount, list, text, word};

/// The error for a variable with no value, which in Kyverno fails the rule.
pub const MISSING: &str = "a variable has no value";
const MAX_EXPRESSION_BYTES: usize = 1000;

thread_local! {
    static RUNTIME: Runtime = runtime();
}

/// JMESPath with Kyverno's arithmetic, which also takes quantities.
fn runtime() -> Runtime {
    let mut runtime = Runtime::new();
    runtime.register_builtin_functions();
    type Operation = fn(f64, f64) -> f64;
    let operations: [(&str, Operation); 4] = [
        ("add", |a, b| a + b),
        ("subtract", |a, b| a - b),
        ("multiply", |a, b| a * b),
        ("divide", |a, b| a / b),
    ];
    for (name, operation) in operations {
        let function = move |arguments: &[Rcvar], _: &mut jmespath::Context| {
            let number =
                |index: usize| amount(&serde_json::to_value(&arguments[index]).ok()?).ok()?;
            let result = number(0)
                .zip(number(1))
                .and_then(|(a, b)| serde_json::Number::from_f64(operation(a, b)));
            Ok(Rcvar::new(result.map_or(Variable::Null, Variable::Number)))
        };
        runtime.register_function(
            name,
            Box::new(CustomFunction::new(
                Signature::new(vec![ArgumentType::Any; 2], None),
                Box::new(function),
            )),
        );
    }
    runtime
}

pub fn search(expression: &str, variables: &Value) -> Result<Value, String> {
    if expression.len() > MAX_EXPRESSION_BYTES {
        return Err("a JMESPath expression is too long".to_owned());
    }
    let found = RUNTIME.with(|runtime| runtime.compile(expression)?.search(variables));
    found
        .map(|found| serde_json::to_value(&found).unwrap_or_default())
        .map_err(|error| format!("its JMESPath cannot be evaluated ({})", error.reason))
}

/// Adds a rule's `context` entries. Those that call the API or read a ConfigMap stay without a value.
pub fn with_context(mut variables: Value, context: &Value) -> Result<Value, String> {
    for entry in list(context)
        .iter()
        .filter(|entry| entry["variable"].is_object())
    {
        let variable = &entry["variable"];
        let value = substitute(&variable["value"], &variables)?;
        let value = match variable["jmesPath"].as_str() {
            Some(path) => search(path, if value.is_null() { &variables } else { &value })?,
            None => value,
        };
        variables[word(&entry["name"])] = if value.is_null() {
            variable["default"].clone()
        } else {
            value
        };
    }
    Ok(variables)
}

pub fn substitute(value: &Value, variables: &Value) -> Result<Value, String> {
    match value {
        Value::Array(items) => items
            .iter()
            .map(|item| substitute(item, variables))
            .collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| Ok((key.clone(), substitute(value, variables)?)))
            .collect(),
        Value::String(written) => {
            let mut written = written.clone();
            // Innermost first, and only as many times as were written: a value may hold braces too.
            for _ in 0..written.matches("{{").count() {
                let Some((start, end)) = written
                    .rfind("{{")
                    .and_then(|start| Some((start, start + written[start..].find("}}")? + 2)))
                else {
                    break;
                };
                let found = Some(search(written[start + 2..end - 2].trim(), variables)?)
                    .filter(|found| !found.is_null())
                    .ok_or(MISSING)?;
                if end - start == written.len() {
                    return Ok(found);
                }
                written.replace_range(
                    start..end,
                    &text(&found).unwrap_or_else(|| found.to_string()),
                );
            }
            Ok(written.into())
        }
        other => Ok(other.clone()),
    }
}

/// A list of conditions, or `any` and `all` lists.
pub fn hold(conditions: &Value, variables: &Value) -> Verdict {
    let one = |condition: &Value| {
        let [key, value] =
            [&condition["key"], &condition["value"]].map(|side| substitute(side, variables));
        compare(&key?, word(&condition["operator"]), &value?)
    };
    let all = list(conditions)
        .iter()
        .chain(list(&conditions["all"]))
        .try_fold(true, |so_far, condition| {
            Ok::<_, String>(so_far && one(condition)?)
        })?;
    let any = list(&conditions["any"]);
    Ok(all
        && any.iter().try_fold(any.is_empty(), |so_far, condition| {
            Ok::<_, String>(so_far || one(condition)?)
        })?)
}

fn compare(key: &Value, operator: &str, value: &Value) -> Verdict {
    let order = |a: &Value, b: &Value| amount(a).ok()??.partial_cmp(&amount(b).ok()??);
    let equal = |a: &Value, b: &Value| {
        order(a, b).map_or_else(
            || {
                a == b
                    || a.as_str()
                        .zip(b.as_str())
                        .is_some_and(|(a, b)| glob::matches(b, a))
            },
            |order| order.is_eq(),
        )
    };
    let each = |side: &Value| {
        if side.is_array() {
            list(side).to_vec()
        } else {
            vec![side.clone()]
        }
    };
    let listed: Vec<bool> = each(key)
        .iter()
        .map(|item| each(value).iter().any(|other| equal(item, other)))
        .collect();
    Ok(match operator.to_lowercase().as_str() {
        "equal" | "equals" => equal(key, value),
        "notequal" | "notequals" => !equal(key, value),
        "greaterthan" => order(key, value).is_some_and(|order| order.is_gt()),
        "greaterthanorequals" => order(key, value).is_some_and(|order| order.is_ge()),
        "lessthan" => order(key, value).is_some_and(|order| order.is_lt()),
        "lessthanorequals" => order(key, value).is_some_and(|order| order.is_le()),
        "anyin" => listed.contains(&true),
        "in" | "allin" => !listed.contains(&false),
        "notin" | "anynotin" => listed.contains(&false),
        "allnotin" => !listed.contains(&true),
        _ => return Err(format!("the operator {operator:?} is not evaluated")),
    })
}
