//! The values that might reach a container, a probe or an autoscaler, each with a value that can be recognised.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::release::enclosing_list;
use super::render::Input;
use crate::manifest::path::{self, Path};
use crate::model::json::{amount, text};

/// Helm prints a number of a million or more with an exponent.
const FIRST_MARKER: usize = 910_000;
/// A mapping with one of these configures a container, so it may take `resources` without declaring them.
const SIGNS_OF_A_CONTAINER: [&str; 6] = [
    "image",
    "replicas",
    "replicaCount",
    "securityContext",
    "podAnnotations",
    "extraArgs",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// A number or a quantity.
    Scalar,
    /// A `resources` block that is passed on with whatever it holds.
    Block,
    Probe,
    /// A probe under `spec`, beside switches that turn it on.
    CustomProbe,
}

pub struct Marker {
    pub key: Path,
    pub form: Form,
    /// What shows in the output.
    pub text: String,
    /// The `resources` block that it is part of.
    pub block: Option<Path>,
}

/// Each is tried where the one before does not render.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Daring {
    Everything,
    /// No probes, and CPU limits stay.
    Resources,
    /// Only the keys that the values have.
    Declared,
}

pub struct Marked<'a> {
    pub input: Input,
    pub markers: Vec<Marker>,
    /// What the templates see today.
    values: &'a Value,
}

pub fn probe(failures: &Value) -> Value {
    json!({"tcpSocket": {"port": 1}, "periodSeconds": 1, "timeoutSeconds": 1, "failureThreshold": failures})
}

pub fn custom_probe(probe: Value) -> Value {
    json!({"enabled": true, "custom": true, "spec": probe})
}

/// It holds requests and limits, or nothing yet.
pub fn is_block(value: &Value) -> bool {
    let has_only_sections = |block: &serde_json::Map<String, Value>| {
        block.iter().all(|(key, own)| {
            key == "claims"
                || (["requests", "limits"].contains(&key.as_str())
                    && (own.is_object() || own.is_null()))
        })
    };
    value.is_null()
        || (value.as_object().is_some_and(has_only_sections)
            && value["requests"]["storage"].is_null())
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == json!({})
}

impl<'a> Marked<'a> {
    /// `objects` are what `input` renders today, and `mapped` the blocks that `bootfit.toml` names.
    pub fn new(
        input: &Input,
        values: &'a Value,
        objects: &[Value],
        mapped: &[Path],
        daring: Daring,
    ) -> Self {
        let mut marked = Self {
            input: input.clone(),
            markers: Vec::new(),
            values,
        };
        let figures = figures(objects);
        let (mut blocks, mut scalars) = (
            indexmap::IndexSet::<Path>::from_iter(mapped.iter().cloned()),
            Vec::new(),
        );
        path::walk(values, &mut |key, value| {
            let is_named_so = key.last_key().to_lowercase().ends_with("resources");
            if is_block(value)
                && (is_named_so || value["requests"].is_object() || value["limits"].is_object())
                && !key.0.is_empty()
            {
                blocks.insert(key.clone());
                return false;
            }
            let could_take_one = key.0.is_empty()
                || SIGNS_OF_A_CONTAINER
                    .iter()
                    .any(|sign| value.get(sign).is_some());
            if could_take_one && daring < Daring::Declared {
                blocks.insert(key.key("resources"));
            }
            if amount(value)
                .ok()
                .flatten()
                .is_some_and(|figure| figures.contains(&figure.to_bits()))
            {
                scalars.push(key.clone());
            }
            true
        });
        blocks.retain(|block| block.clash(values).is_none() && is_block(block.of(values)));
        for block in &blocks {
            marked.block(block, daring);
        }
        scalars.iter().for_each(|key| marked.scalar(key));
        if daring == Daring::Everything {
            let containers: indexmap::IndexSet<Path> = blocks.iter().map(Path::parent).collect();
            containers
                .iter()
                .for_each(|container| marked.probes(container));
        }
        marked
    }

    fn set(&mut self, key: &Path, value: Option<Value>) {
        if let Some(list) =
            enclosing_list(key).filter(|list| list.find(&self.input.values).is_none())
        {
            list.apply(&mut self.input.values, Some(list.of(self.values).clone()));
        }
        if let (None, Some(defaults)) = (&value, &mut self.input.defaults) {
            key.apply(defaults, None);
        }
        key.apply(&mut self.input.values, value);
    }

    /// A new marker, as a number or with a unit.
    fn next(&mut self, key: &Path, form: Form, block: Option<&Path>, unit: &str) -> Value {
        let number = FIRST_MARKER + self.markers.len();
        let text = format!("{number}{unit}");
        self.markers.push(Marker {
            key: key.clone(),
            form,
            text: text.clone(),
            block: block.cloned(),
        });
        if unit.is_empty() {
            number.into()
        } else {
            text.into()
        }
    }

    /// The CPU limit gets no marker and is taken out, which shows what would be left without it.
    fn block(&mut self, block: &Path, daring: Daring) {
        for (field, unit) in [
            ("requests.cpu", "m"),
            ("requests.memory", "Mi"),
            ("limits.memory", "Mi"),
        ] {
            let marker = self.next(&block.join(field), Form::Scalar, Some(block), unit);
            self.set(&block.join(field), Some(marker));
        }
        let marker = self.next(block, Form::Block, None, "Mi");
        self.set(&block.join("limits.ephemeral-storage"), Some(marker));
        if daring == Daring::Everything {
            self.set(&block.join("limits.cpu"), None);
        }
    }

    /// A value on its own, such as `cpuRequest` or `targetCPUUtilizationPercentage`.
    fn scalar(&mut self, key: &Path) {
        let name = Path(key.0.iter().rev().take(2).cloned().collect())
            .to_string()
            .to_lowercase();
        let is_number = text(key.of(self.values)).is_some_and(|own| own.parse::<u32>().is_ok());
        let unit = match () {
            () if is_number
                && [
                    "utili",
                    "target",
                    "percent",
                    "autoscal",
                    "hpa",
                    "value.metadata",
                ]
                .iter()
                .any(|word| name.contains(word)) =>
            {
                ""
            }
            () if name.contains("cpu") => "m",
            () if name.contains("mem") => "Mi",
            () => return,
        };
        let marker = self.next(key, Form::Scalar, None, unit);
        self.set(key, Some(marker));
    }

    fn probes(&mut self, container: &Path) {
        for (name, form) in [
            ("startupProbe", Form::Probe),
            ("customStartupProbe", Form::Probe),
            ("probes.startup", Form::CustomProbe),
        ] {
            let key = container.join(name);
            let today = key.of(self.values);
            let is_off = is_empty(today) || *today == json!({"enabled": false});
            // A chart with a list or a switch at `probes` has no use for a key under it.
            if key.key("spec").clash(self.values).is_some() {
                continue;
            }
            if is_off && (form == Form::CustomProbe || is_empty(today)) {
                let whole = probe(&self.next(&key, form, None, ""));
                self.set(
                    &key,
                    Some(if form == Form::Probe {
                        whole
                    } else {
                        custom_probe(whole)
                    }),
                );
                continue;
            }
            let thresholds =
                ["failureThreshold", "spec.failureThreshold"].map(|rest| key.join(rest));
            for key in &thresholds[..if form == Form::CustomProbe { 2 } else { 1 }] {
                if key.clash(self.values).is_none() {
                    let marker = self.next(key, Form::Scalar, None, "");
                    self.set(key, Some(marker));
                }
            }
        }
    }
}

/// The requests, limits and utilisation targets in rendered objects.
fn figures(objects: &[Value]) -> HashSet<u64> {
    let mut found = HashSet::new();
    for object in objects {
        let is_scaler =
            object["kind"] == "HorizontalPodAutoscaler" || object["kind"] == "ScaledObject";
        path::walk(&object["spec"], &mut |place, value| {
            if is_scaler || ["cpu", "memory"].contains(&place.last_key()) {
                found.extend(amount(value).ok().flatten().map(f64::to_bits));
            }
            true
        });
    }
    found
}
