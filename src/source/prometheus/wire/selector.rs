//! Queries, and the reads made of them by adding a scope.

use std::collections::BTreeSet;

use super::series::{PodKey, Sample, Timeline};
use crate::model::time::Window;

/// In the order of the remote-read protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Equal,
    NotEqual,
    Matches,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Matcher {
    pub label: String,
    pub operator: Operator,
    pub value: String,
}

impl Matcher {
    pub fn new(label: &str, operator: Operator, value: &str) -> Self {
        Self {
            label: label.to_owned(),
            operator,
            value: value.to_owned(),
        }
    }

    /// A plain alternation, which servers turn into index look-ups. `None` for no values.
    pub fn one_of<'a>(label: &str, values: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let values = BTreeSet::from_iter(values);
        Some(match values.len() {
            ..=1 => Self::new(label, Operator::Equal, values.first()?),
            _ => Self::new(label, Operator::Matches, &alternation(values)),
        })
    }
}

fn alternation<'a>(values: impl IntoIterator<Item = &'a str>) -> String {
    let escaped = values
        .into_iter()
        .map(|value| regex::escape(value).replace(r"\-", "-"));
    escaped.collect::<Vec<_>>().join("|")
}

pub fn selector(matchers: &[Matcher]) -> String {
    // A JSON string is also a PromQL string.
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let written = |matcher: &Matcher| {
        let is_plain = matcher
            .label
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let label = if is_plain {
            matcher.label.clone()
        } else {
            quoted(&matcher.label)
        };
        let operator = match matcher.operator {
            Operator::Equal => "=",
            Operator::NotEqual => "!=",
            Operator::Matches => "=~",
        };
        format!("{label}{operator}{}", quoted(&matcher.value))
    };
    format!(
        "{{{}}}",
        matchers.iter().map(written).collect::<Vec<_>>().join(",")
    )
}

/// Which series to read.
#[derive(Debug, PartialEq)]
pub struct Query {
    pub names: &'static [&'static str],
    pub matchers: &'static [(&'static str, Operator, &'static str)],
}

impl Query {
    pub fn matchers(&self) -> impl Iterator<Item = Matcher> {
        self.matchers
            .iter()
            .map(|(label, operator, value)| Matcher::new(label, *operator, value))
    }
}

/// What a server makes of the samples in a range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Deriv,
    Rate,
    Resets,
    Max,
    Last,
}

impl Function {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deriv => "deriv",
            Self::Rate => "rate",
            Self::Resets => "resets",
            Self::Max => "max_over_time",
            Self::Last => "last_over_time",
        }
    }

    /// What the server's function would give, but for `rate`'s guess at the range's edges.
    pub fn evaluate(self, samples: &[Sample]) -> Option<f64> {
        let (first, last) = (samples.first()?, samples.last()?);
        let falls = || {
            samples
                .array_windows()
                .filter(|[before, after]| after.1 < before.1)
        };
        match self {
            Self::Deriv => least_squares_slope(samples),
            Self::Rate => {
                let lost: f64 = falls().map(|[before, _]| before.1).sum();
                (last.0 > first.0).then(|| (last.1 + lost - first.1) / (last.0 - first.0))
            }
            Self::Resets => Some(falls().count() as f64),
            Self::Max => {
                Some(samples.iter().fold(
                    first.1,
                    |max, sample| if sample.1 > max { sample.1 } else { max },
                ))
            }
            Self::Last => Some(last.1),
        }
    }
}

fn least_squares_slope(samples: &[Sample]) -> Option<f64> {
    let (first, count) = (samples.first()?, samples.len() as f64);
    let (mut x, mut y, mut xx, mut xy) = (0.0, 0.0, 0.0, 0.0);
    for sample in samples {
        let (time, value) = (sample.0 - first.0, sample.1 - first.1);
        (x, y, xx, xy) = (x + time, y + value, xx + time * time, xy + time * value);
    }
    (samples.len() > 1).then(|| (xy - x * y / count) / (xx - x * x / count))
}

/// A function over `range` seconds, at each multiple of a step.
#[derive(Clone, Copy, Debug)]
pub struct Rollup {
    pub function: Function,
    pub range: f64,
}

impl Rollup {
    /// Computes from raw samples the points that the server would return for `grid`.
    pub fn apply(&self, samples: &[Sample], grid: Window, step: f64) -> Vec<Sample> {
        let Some(span) = samples.span() else {
            return Vec::new();
        };
        let steps = (span.start.max(grid.start) / step).ceil() as i64
            ..=((span.end + self.range).min(grid.end) / step) as i64;
        let (mut from, mut to) = (0, 0);
        let point = |index: i64| {
            let time = index as f64 * step;
            to += samples[to..]
                .iter()
                .take_while(|sample| sample.0 <= time)
                .count();
            from += samples[from..to]
                .iter()
                .take_while(|sample| sample.0 < time - self.range)
                .count();
            Some((time, self.function.evaluate(&samples[from..to])?))
        };
        steps.filter_map(point).collect()
    }
}

/// How an exporter's series name their pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Naming {
    Labels {
        namespace: &'static str,
        pod: &'static str,
    },
    /// coroot's `container_id="/k8s/NAMESPACE/POD/CONTAINER"`.
    Path,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub names: Vec<&'static str>,
    pub scope: Vec<Matcher>,
    pub naming: Naming,
    /// Where no pods are named. Empty for all.
    pub namespaces: Vec<String>,
    /// Empty for all. A pod with the name of one and the namespace of another comes too.
    pub pods: Vec<PodKey>,
    pub window: Window,
}

impl Read {
    pub fn matchers(&self) -> Vec<Matcher> {
        let namespaces = self
            .pods
            .iter()
            .map(|pod| pod.namespace.as_str())
            .chain(self.namespaces.iter().map(String::as_str));
        let pods = self.pods.iter().map(|pod| pod.name.as_str());
        let place = match self.naming {
            Naming::Labels { namespace, pod } => [
                Matcher::one_of(namespace, namespaces),
                Matcher::one_of(pod, pods),
            ],
            Naming::Path => {
                let [namespaces, pods] =
                    [BTreeSet::from_iter(namespaces), BTreeSet::from_iter(pods)].map(alternation);
                [
                    Some(Matcher::new(
                        "container_id",
                        Operator::Matches,
                        &format!("/k8s/({namespaces})/({pods})/.+"),
                    )),
                    None,
                ]
            }
        };
        let name = Matcher::one_of("__name__", self.names.iter().copied());
        name.into_iter()
            .chain(self.scope.clone())
            .chain(place.into_iter().flatten())
            .collect()
    }

    pub fn selector(&self) -> String {
        selector(&self.matchers())
    }

    pub fn during(&self, window: Window) -> Self {
        Self {
            window,
            ..self.clone()
        }
    }

    pub fn by_name(&self) -> Vec<Self> {
        self.names
            .iter()
            .map(|name| Self {
                names: vec![name],
                ..self.clone()
            })
            .collect()
    }

    pub fn by_namespace(&self, size: usize) -> Vec<Self> {
        self.namespaces
            .chunks(size)
            .map(|part| Self {
                namespaces: part.to_vec(),
                ..self.clone()
            })
            .collect()
    }

    /// Smaller reads that cover the same; none when it is as small as it gets.
    pub fn split(&self, shortest: f64) -> Vec<Self> {
        if self.pods.len() > 1 {
            let halves = self.pods.chunks(self.pods.len().div_ceil(2));
            halves
                .map(|pods| Self {
                    pods: pods.to_vec(),
                    ..self.clone()
                })
                .collect()
        } else if self.namespaces.len() > 1 {
            self.by_namespace(self.namespaces.len().div_ceil(2))
        } else if self.names.len() > 1 {
            self.by_name()
        } else if self.window.seconds() >= 2.0 * shortest {
            self.window
                .halves()
                .map(|window| self.during(window))
                .into()
        } else {
            Vec::new()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_the_data_stay_text() {
        let pod = |name: &str| PodKey::new(r#"a"} or up{b=""#, name);
        let read = Read {
            names: vec!["up"],
            scope: vec![Matcher::new("k8s.cluster.name", Operator::Equal, "west")],
            naming: Naming::Labels {
                namespace: "namespace",
                pod: "pod",
            },
            namespaces: Vec::new(),
            pods: vec![pod("web-0"), pod("etcd.node")],
            window: Window::default(),
        };
        assert_eq!(
            read.selector(),
            r#"{__name__="up","k8s.cluster.name"="west",namespace="a\"} or up{b=\"",pod=~"etcd\\.node|web-0"}"#
        );
    }

    #[test]
    fn deriv_is_a_least_squares_slope() {
        // The end points alone would give 3 ÷ 30.
        let slope = Function::Deriv.evaluate(&[(0.0, 0.0), (10.0, 0.0), (20.0, 0.0), (30.0, 3.0)]);
        assert_eq!(slope, Some(0.09));
    }
}
