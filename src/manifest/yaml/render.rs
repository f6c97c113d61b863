//! New text, written in the manner of the text around it.

use serde_json::Value;

use super::tree::Quote;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Style {
    #[default]
    #[value(name = "yaml")]
    Block,
    Kyaml,
}

#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// For strings that do not need quotes.
    pub quote: Quote,
    /// JSON's keys.
    pub quoted_keys: bool,
    pub trailing_comma: bool,
    /// One level of indentation.
    pub unit: usize,
}

/// A whole new document.
pub fn document(value: &Value, style: Style) -> String {
    let manner = Manner {
        quote: Quote::None,
        quoted_keys: false,
        trailing_comma: true,
        unit: 2,
    };
    match style {
        Style::Block => manner.block(value).join("\n") + "\n",
        Style::Kyaml => format!(
            "---\n{}\n",
            Manner {
                quote: Quote::Double,
                ..manner
            }
            .spread(value, "", "\n")
        ),
    }
}

/// Whether YAML 1.1, which Kubernetes reads, takes this for a string without quotes.
fn is_safe_bare(text: &str) -> bool {
    let is_word = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
        .contains(&text.to_lowercase().as_str());
    let is_quantity = text.ends_with(['m', 'i', 'k', 'M', 'G', 'T']);
    let starts_well = text.starts_with(|first: char| {
        first.is_ascii_alphabetic() || first == '/' || (first.is_ascii_digit() && is_quantity)
    });
    starts_well
        && !is_word
        && !text.ends_with(' ')
        && text
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || " _./=-".contains(letter))
}

impl Manner {
    pub fn scalar(self, value: &Value) -> String {
        match (value.as_str(), self.quote) {
            (Some(text), Quote::Single) if !text.contains(char::is_control) => {
                format!("'{}'", text.replace('\'', "''"))
            }
            (Some(text), Quote::None) if is_safe_bare(text) => text.to_owned(),
            _ => value.to_string(),
        }
    }

    pub fn key(self, key: &str) -> String {
        Self {
            quote: if self.quoted_keys {
                Quote::Double
            } else {
                Quote::None
            },
            ..self
        }
        .scalar(&key.into())
    }

    /// One member of a block mapping or sequence, as lines.
    pub fn member(self, key: Option<&str>, value: &Value) -> Vec<String> {
        let lines = self.block(value);
        match key.map(|key| self.key(key)) {
            Some(key) if !has_members(value) => vec![format!("{key}: {}", lines[0])],
            Some(key) => [format!("{key}:")]
                .into_iter()
                .chain(lines.iter().map(|line| " ".repeat(self.unit) + line))
                .collect(),
            None => lines
                .iter()
                .enumerate()
                .map(|(index, line)| format!("{}{line}", if index == 0 { "- " } else { "  " }))
                .collect(),
        }
    }

    pub fn block(self, value: &Value) -> Vec<String> {
        if has_members(value) {
            members(value)
                .flat_map(|(key, value)| self.member(key, value))
                .collect()
        } else {
            vec![self.scalar(value)]
        }
    }

    pub fn label(self, key: Option<&str>) -> String {
        key.map_or_default(|key| self.key(key) + ": ")
    }

    /// In brackets, on one line.
    pub fn inline(self, value: &Value) -> String {
        let inner = || {
            members(value)
                .map(|(key, value)| self.label(key) + &self.inline(value))
                .collect::<Vec<_>>()
                .join(", ")
        };
        match value {
            Value::Object(_) => format!("{{{}}}", inner()),
            Value::Array(_) => format!("[{}]", inner()),
            _ => self.scalar(value),
        }
    }

    /// In brackets, a member a line. KYAML cuddles the mappings of a list.
    pub fn spread(self, value: &Value, indent: &str, newline: &str) -> String {
        if !has_members(value) {
            return self.scalar(value);
        }
        if let Some(items) = value
            .as_array()
            .filter(|items| self.trailing_comma && items.iter().all(Value::is_object))
        {
            return format!(
                "[{}]",
                items
                    .iter()
                    .map(|item| self.spread(item, indent, newline))
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        let deeper = format!(
            "{indent}{}",
            if indent.contains('\t') {
                "\t".to_owned()
            } else {
                " ".repeat(self.unit)
            }
        );
        let lines: Vec<String> = members(value)
            .map(|(key, value)| {
                format!(
                    "{newline}{deeper}{}{}",
                    self.label(key),
                    self.spread(value, &deeper, newline)
                )
            })
            .collect();
        let (open, close) = if value.is_object() {
            ('{', '}')
        } else {
            ('[', ']')
        };
        format!(
            "{open}{}{}{newline}{indent}{close}",
            lines.join(","),
            if self.trailing_comma { "," } else { "" }
        )
    }
}

pub fn members(value: &Value) -> impl Iterator<Item = (Option<&str>, &Value)> {
    let keyed = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (Some(key.as_str()), value));
    keyed.chain(
        value
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| (None, item)),
    )
}

pub fn has_members(value: &Value) -> bool {
    members(value).next().is_some()
}
