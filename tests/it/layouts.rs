//! The editor, over generated layouts of one manifest.

use bootfit::manifest::yaml;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::tree::{documents, merged};

/// Writes a value, taking each choice of style from a list of dice.
struct Writer<'a> {
    dice: std::iter::Cycle<std::slice::Iter<'a, u8>>,
    step: usize,
    comments: usize,
}

impl Writer<'_> {
    fn roll(&mut self, sides: u8) -> u8 {
        self.dice.next().unwrap() % sides
    }

    fn scalar(&mut self, text: &str) -> String {
        match self.roll(3) {
            0 => format!("'{text}'"),
            1 if text.parse::<f64>().is_err() => text.to_owned(),
            _ => format!("\"{text}\""),
        }
    }

    fn line_end(&mut self) -> String {
        self.comments += 1;
        match self.roll(8) {
            0 => format!("  # é note {}:\n", self.comments),
            1 => format!("\n# cpu: note {}:\n", self.comments),
            2 => "\n\n".to_owned(),
            3 => " \n".to_owned(),
            _ => "\n".to_owned(),
        }
    }

    fn flow(&mut self, value: &Value, indent: usize) -> String {
        let (parts, [open, close]): (Vec<String>, _) = match value {
            Value::Object(map) => (
                map.iter()
                    .map(|(key, inner)| format!("{key}: {}", self.flow(inner, indent + 1)))
                    .collect(),
                ['{', '}'],
            ),
            Value::Array(items) => (
                items
                    .iter()
                    .map(|inner| self.flow(inner, indent + 1))
                    .collect(),
                ['[', ']'],
            ),
            scalar => return self.scalar(scalar.as_str().unwrap()),
        };
        let pad = " ".repeat(indent + 1);
        match self.roll(3) {
            0 => format!("{open}{}{close}", parts.join(", ")),
            1 => format!("{open} {} {close}", parts.join(" , ")),
            _ => format!(
                "{open}\n{}{pad}{close}",
                parts
                    .iter()
                    .map(|part| format!("{pad} {part},{}", self.line_end()))
                    .collect::<String>()
            ),
        }
    }

    /// What follows a key's colon.
    fn value(&mut self, value: &Value, indent: usize) -> String {
        match value {
            Value::Object(map) if !map.is_empty() && self.roll(6) > 0 => {
                self.line_end() + &self.block(value, indent + self.step)
            }
            Value::Array(items) if self.roll(8) > 0 => {
                let indent = indent + usize::from(self.roll(2)) * self.step;
                let item = |item| {
                    format!(
                        "{}- {}",
                        " ".repeat(indent),
                        self.block(item, indent + 2).trim_start()
                    )
                };
                "\n".to_owned() + &items.iter().map(item).collect::<String>()
            }
            _ => format!(" {}{}", self.flow(value, indent), self.line_end()),
        }
    }

    fn block(&mut self, value: &Value, indent: usize) -> String {
        let mut entries: Vec<_> = value.as_object().unwrap().iter().collect();
        let turn = usize::from(self.roll(entries.len() as u8));
        entries.rotate_left(turn);
        entries
            .into_iter()
            .map(|(key, inner)| {
                format!("{}{key}:{}", " ".repeat(indent), self.value(inner, indent))
            })
            .collect()
    }
}

fn manifest(values: [Option<&str>; 4]) -> Value {
    let [cpu, cpu_limit, memory, memory_limit] = values;
    let sections = json!({"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": cpu_limit, "memory": memory_limit}});
    let mut block = merged(json!({}), sections);
    block
        .as_object_mut()
        .unwrap()
        .retain(|_, section| *section != json!({}));
    let other = json!({"name": "other", "resources": {"requests": {"cpu": "7m", "memory": "7Mi"}}});
    json!({"kind": "Pod", "spec": {"containers": [{"name": "app", "resources": block, "image": "app"}, other], "hostname": "kept"}})
}

fn values(
    cpu: &'static str,
    memory: &'static str,
) -> impl Strategy<Value = [Option<&'static str>; 4]> {
    any::<[bool; 4]>().prop_map(move |has| {
        std::array::from_fn(|index| has[index].then_some(if index < 2 { cpu } else { memory }))
    })
}

proptest! {
    #![proptest_config(crate::support::seeded(1500))]

    #[test]
    fn nothing_else_changes_and_a_second_run_changes_nothing(
        old in values("1", "1Gi"), new in values("25m", "40Mi"), dice in any::<[u64; 8]>().prop_map(|words| words.map(u64::to_le_bytes).concat()),
        step in 1usize..5, crlf: bool, last_newline: bool,
    ) {
        let body = Writer { dice: dice.iter().cycle(), step, comments: 0 }.block(&manifest(old), 0);
        let mut before = format!("# head\nfirst: document\n---\n{body}");
        before.truncate(if last_newline { before.len() } else { before.trim_end().len() });
        let before = before.replace('\n', if crlf { "\r\n" } else { "\n" });
        let desired = [&json!({"first": "document"}), &manifest(new)];
        let edit = |text: &str| yaml::rewrite(text, &yaml::parse(text).unwrap(), &desired);

        let after = edit(&before).map_err(|refusal| TestCaseError::fail(format!("{refusal}:\n{before}")))?;
        prop_assert!(documents(&after).iter().eq(desired), "{}", after);
        prop_assert_eq!(edit(&after), Ok(after.clone()));
        prop_assert_eq!(after.matches("\r\n").count(), if crlf { after.matches('\n').count() } else { 0 });
        let comments = |text: &str| text.lines().filter_map(|line| Some(line.split_once('#')?.1.to_owned())).collect::<Vec<_>>();
        prop_assert_eq!(comments(&after), comments(&before), "{}\nbecame\n{}", before, after);
        // Every line that names no part of the block is still there, in order.
        let is_other = |line: &&str| line.trim_start().starts_with(|first: char| first.is_alphabetic() || first == '-') && !["resources", "requests", "limits", "cpu", "memory", "#"].iter().any(|key| line.contains(key));
        prop_assert!(after.lines().filter(is_other).eq(before.lines().filter(is_other)), "{}\nbecame\n{}", before, after);
    }
}
