//! Label sets and samples, however they were read.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, Visitor};

use crate::model::time::Window;

/// Unix seconds and a finite value.
pub type Sample = (f64, f64);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    pub labels: Labels,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodKey {
    pub namespace: String,
    pub name: String,
}

impl PodKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }
}

/// Names and values in one buffer: a read returns tens of thousands of label sets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels {
    text: String,
    ends: Vec<usize>,
}

impl Labels {
    fn with_room() -> Self {
        Self {
            text: String::with_capacity(640),
            ends: Vec::with_capacity(32),
        }
    }

    fn push(&mut self, part: &str) {
        self.text.push_str(part);
        self.ends.push(self.text.len());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut start = 0;
        self.ends.as_chunks::<2>().0.iter().map(move |ends| {
            let pair = (&self.text[start..ends[0]], &self.text[ends[0]..ends[1]]);
            start = ends[1];
            pair
        })
    }

    /// Empty when absent, as in PromQL.
    pub fn get(&self, name: &str) -> &str {
        self.iter()
            .find(|(key, _)| *key == name)
            .map_or_default(|(_, value)| value)
    }

    /// A label as the exporter wrote it: scraping renames it when it clashes with a target label.
    pub fn exported(&self, name: &str) -> &str {
        let renamed = self
            .iter()
            .find(|(key, _)| key.strip_prefix("exported_") == Some(name));
        renamed.map_or_else(|| self.get(name), |(_, value)| value)
    }

    pub fn name(&self) -> &str {
        self.get("__name__")
    }

    /// Some stores change the case of values.
    pub fn is(&self, name: &str, value: &str) -> bool {
        self.get(name).eq_ignore_ascii_case(value)
    }

    /// The namespace, pod and container that a series is about, however its exporter names them.
    pub fn subject(&self) -> [&str; 3] {
        // Each part, with the rank of the label that gave it.
        let mut parts = [(0u8, ""); 3];
        // A collector also gives these labels to what it scrapes, where they name the exporter.
        let open_telemetry = || {
            if self.name().starts_with("k8s_") {
                3
            } else {
                0
            }
        };
        for (name, value) in self.iter() {
            let (part, rank) = match name {
                "namespace" => (0, 1),
                "pod" => (1, 1),
                "container" => (2, 1),
                "exported_namespace" => (0, 2),
                "exported_pod" => (1, 2),
                "exported_container" => (2, 2),
                "k8s_namespace_name" => (0, open_telemetry()),
                "k8s_pod_name" => (1, open_telemetry()),
                "k8s_container_name" => (2, open_telemetry()),
                "container_id" if let Some(path) = value.strip_prefix("/k8s/") => {
                    let mut path = path.splitn(3, '/');
                    return [(); 3].map(|()| path.next().unwrap_or(""));
                }
                _ => continue,
            };
            parts[part] = parts[part].max((rank, value));
        }
        parts.map(|(_, value)| value)
    }

    pub fn pod(&self) -> PodKey {
        let [namespace, pod, _] = self.subject();
        PodKey::new(namespace, pod)
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let mut labels = Self::with_room();
        for (name, value) in pairs {
            labels.push(name);
            labels.push(value);
        }
        labels
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut labels = Self::with_room();
        input.deserialize_map(&mut labels)?;
        Ok(labels)
    }
}

impl<'de> Visitor<'de> for &mut Labels {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("labels")
    }

    fn visit_str<E>(self, part: &str) -> Result<(), E> {
        self.push(part);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while map.next_key_seed(&mut *self)?.is_some() {
            map.next_value_seed(&mut *self)?;
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Labels {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_str(self)
    }
}

/// Look-ups in samples that are in order of time.
pub trait Timeline {
    fn inside(&self, window: Window) -> &[Sample];
    /// The last value at or before `time`.
    fn value_at(&self, time: f64) -> Option<f64>;
    /// Linear between samples, level beyond them.
    fn interpolate(&self, time: f64) -> Option<f64>;
    fn span(&self) -> Option<Window>;
    /// The median time between samples.
    fn spacing(&self) -> Option<f64>;
    /// The first sample, and each that differs from the one before.
    fn changes(&self) -> impl Iterator<Item = Sample>;
}

impl Timeline for [Sample] {
    fn inside(&self, window: Window) -> &[Sample] {
        let from = &self[self.partition_point(|sample| sample.0 < window.start)..];
        &from[..from.partition_point(|sample| sample.0 <= window.end)]
    }

    fn value_at(&self, time: f64) -> Option<f64> {
        self[..self.partition_point(|sample| sample.0 <= time)]
            .last()
            .map(|sample| sample.1)
    }

    fn interpolate(&self, time: f64) -> Option<f64> {
        let (before, after) = self.split_at(self.partition_point(|sample| sample.0 <= time));
        match (before.last(), after.first()) {
            (Some(a), Some(b)) => Some(a.1 + (b.1 - a.1) * (time - a.0) / (b.0 - a.0)),
            (only, other) => only.or(other).map(|sample| sample.1),
        }
    }

    fn span(&self) -> Option<Window> {
        Some(Window::new(self.first()?.0, self.last()?.0))
    }

    fn spacing(&self) -> Option<f64> {
        crate::model::stats::median(self.windows(2).take(32).map(|pair| pair[1].0 - pair[0].0))
    }

    fn changes(&self) -> impl Iterator<Item = Sample> {
        self.chunk_by(|a, b| a.1 == b.1).map(|run| run[0])
    }
}

/// Puts samples in order of time, and drops the repeats that overlapping reads and chunks bring.
pub fn tidy(samples: &mut Vec<Sample>) {
    if !samples.is_sorted_by(|a, b| a.0 < b.0) {
        samples.sort_by(|a, b| a.0.total_cmp(&b.0));
        samples.dedup_by(|a, b| a.0 == b.0);
    }
}
