//! Kyverno's patterns, as far as they concern resources. Whatever else a pattern asks is taken to hold.

use serde_json::Value;

use super::is_about_resources;
use crate::model::glob;
use crate::model::json::{list, text};
use crate::model::quantity;

pub fn matches(pattern: &Value, subject: &Value) -> bool {
    check(pattern, subject, &[], false).unwrap_or(true)
}

/// `None` when a conditional anchor says that the pattern does not apply. `above` are the subject's ancestors.
fn check(pattern: &Value, subject: &Value, above: &[&Value], in_resources: bool) -> Option<bool> {
    let above = [above, &[subject]].concat();
    match pattern {
        Value::Array(items) => Some(items.first().is_none_or(|item| {
            list(subject)
                .iter()
                .all(|each| check(item, each, &above, in_resources).unwrap_or(true))
        })),
        Value::Object(map) => {
            let mut holds = true;
            for (written, inner) in map {
                let (anchor, key) = written
                    .strip_suffix(')')
                    .and_then(|key| key.split_once('('))
                    .map_or((None, written.as_str()), |(anchor, key)| {
                        (Some(anchor), key)
                    });
                let inside = in_resources || key == "resources";
                if !inside && !is_about_resources(inner) {
                    continue;
                }
                let value = subject.get(key);
                let passes = || {
                    value.map_or(Some(*inner == Value::Null), |value| {
                        check(inner, value, &above, inside)
                    })
                };
                holds &= match anchor {
                    Some("X") => value.is_none(),
                    Some("=" | "+") => value.is_none() || passes()?,
                    Some("" | "<") => passes().filter(|passes| *passes)?,
                    _ => passes()?,
                };
            }
            Some(holds)
        }
        _ => Some(
            text(pattern)
                .zip(text(subject))
                .is_some_and(|(pattern, value)| alternatives(&resolve(&pattern, &above), &value))
                || pattern == "*",
        ),
    }
}

/// Replaces a reference such as `$(./../../requests/memory)`, which starts from the value being checked.
fn resolve(pattern: &str, above: &[&Value]) -> String {
    let Some((operator, reference)) = pattern
        .strip_suffix(')')
        .and_then(|pattern| pattern.split_once("$("))
    else {
        return pattern.to_owned();
    };
    let steps = || reference.split('/').filter(|step| *step != ".");
    let from = above
        .len()
        .checked_sub(1 + steps().filter(|step| *step == "..").count())
        .map(|index| above[index]);
    let target = from.and_then(|from| {
        steps()
            .filter(|step| *step != "..")
            .try_fold(from, |value, key| value.get(key))
    });
    format!("{operator}{}", target.and_then(text).unwrap_or_default())
}

fn alternatives(pattern: &str, value: &str) -> bool {
    pattern.split('|').any(|alternative| {
        alternative
            .split('&')
            .all(|term| compare(term.trim(), value))
    })
}

fn compare(term: &str, value: &str) -> bool {
    let order = |bound: &str| {
        quantity::parse(value)
            .ok()?
            .partial_cmp(&quantity::parse(bound).ok()?)
    };
    let within = |low, high| {
        order(low)
            .zip(order(high))
            .map(|(low, high)| low.is_ge() && high.is_le())
    };
    let operator = [">=", "<=", ">", "<", "!"]
        .into_iter()
        .find(|operator| term.starts_with(operator))
        .unwrap_or("");
    match (operator, term[operator.len()..].trim()) {
        ("!", rest) => !compare(rest, value),
        ("", _) => {
            let outside = term
                .split_once("!-")
                .and_then(|(low, high)| within(low, high))
                .map(|inside| !inside);
            let inside = term
                .split_once('-')
                .and_then(|(low, high)| within(low, high));
            outside
                .or(inside)
                .or(order(term).map(|order| order.is_eq()))
                .unwrap_or_else(|| glob::matches(term, value))
        }
        (operator, bound) => order(bound).is_some_and(|order| {
            if order.is_eq() {
                operator.ends_with('=')
            } else {
                order.is_gt() == operator.starts_with('>')
            }
        }),
    }
}
