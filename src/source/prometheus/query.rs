//! The queries in `queries/`, and reads made of them by adding a scope.

use std::sync::LazyLock;

use regex::Regex;

use super::series::{Sample, Timeline};
use crate::model::time::Window;

macro_rules! queries {
    ($($name:ident = $file:literal,)*) => {
        $(pub static $name: LazyLock<Query> =
            LazyLock::new(|| Query::parse(include_str!(concat!("../../../queries/", $file, ".promql"))));)*
    };
}

queries! {
    CHILD_KILLS = "child-kills",
    CONTAINER_DETAIL = "container-detail",
    CONTAINER_END = "container-end",
    CONTAINER_LIMITS = "container-limits",
    CPU_RATE = "cpu-rate",
    CPU_RESETS = "cpu-resets",
    JVM_COROOT = "jvm-coroot",
    JVM_DETAIL = "jvm-detail",
    JVM_PEAK = "jvm-peak",
    MEMORY_PEAK = "memory-peak",
    MEMORY_SAMPLE = "memory-sample",
    NAMESPACE_STATE = "namespace-state",
    NEWEST_SAMPLE = "newest-sample",
    NODE_SIZE = "node-size",
    OWNERSHIP = "ownership",
    POD_CONTAINERS = "pod-containers",
    POD_DETAIL = "pod-detail",
    RESOURCES = "resources",
    RESTARTS = "restarts",
}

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
    pub fn equal(label: &str, value: &str) -> Self {
        Self {
            label: label.to_owned(),
            operator: Operator::Equal,
            value: value.to_owned(),
        }
    }

    /// A plain alternation, which servers turn into index look-ups.
    pub fn one_of(label: &str, values: &[String]) -> Self {
        match values {
            [only] => Self::equal(label, only),
            _ => Self {
                label: label.to_owned(),
                operator: Operator::Matches,
                value: alternation(values),
            },
        }
    }
}

fn alternation(values: &[String]) -> String {
    values
        .iter()
        .map(|value| regex::escape(value).replace(r"\-", "-"))
        .collect::<Vec<_>>()
        .join("|")
}

/// One selector, perhaps inside functions.
#[derive(Debug)]
pub struct Query {
    /// Outermost first.
    pub functions: Vec<String>,
    pub names: Vec<String>,
    pub matchers: Vec<Matcher>,
}

impl Query {
    fn parse(file: &str) -> Self {
        static PART: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"([a-z_]+)(\(|\{|=~|!=|=)(?:"([^"]*)")?"#).expect("the pattern is valid")
        });
        let mut query = Self {
            functions: Vec::new(),
            names: Vec::new(),
            matchers: Vec::new(),
        };
        for part in file
            .lines()
            .filter(|line| !line.starts_with('#'))
            .flat_map(|line| PART.captures_iter(line))
        {
            let (word, value) = (
                part[1].to_owned(),
                part.get(3).map_or_default(|value| value.as_str()),
            );
            match &part[2] {
                "(" => query.functions.push(word),
                "{" => query.names.push(word),
                _ if word == "__name__" => query.names.extend(value.split('|').map(str::to_owned)),
                "!=" => query.matchers.push(Matcher {
                    operator: Operator::NotEqual,
                    ..Matcher::equal(&word, value)
                }),
                "=~" => query.matchers.push(Matcher {
                    operator: Operator::Matches,
                    ..Matcher::equal(&word, value)
                }),
                _ => query.matchers.push(Matcher::equal(&word, value)),
            }
        }
        query
    }

    pub fn around(&self, selector: String) -> String {
        self.functions
            .iter()
            .rev()
            .fold(selector, |inner, function| format!("{function}({inner})"))
    }

    /// What the server's function would give for these samples.
    fn evaluate(&self, samples: &[Sample]) -> Option<f64> {
        let (first, last) = (samples.first()?, samples.last()?);
        match self.functions.last()?.as_str() {
            "deriv" => (last.0 > first.0).then(|| (last.1 - first.1) / (last.0 - first.0)),
            "resets" => Some(
                samples
                    .windows(2)
                    .filter(|pair| pair[1].1 < pair[0].1)
                    .count() as f64,
            ),
            "max_over_time" => {
                Some(samples.iter().fold(
                    first.1,
                    |max, sample| if sample.1 > max { sample.1 } else { max },
                ))
            }
            "last_over_time" => Some(last.1),
            other => unreachable!("no query in queries/ rolls up with {other}"),
        }
    }
}

/// A query's function over `range` seconds, at each multiple of a step.
#[derive(Clone, Copy, Debug)]
pub struct Rollup {
    pub query: &'static Query,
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
            Some((time, self.query.evaluate(&samples[from..to])?))
        };
        steps.filter_map(point).collect()
    }
}

/// How an exporter's series name their pod.
#[derive(Clone, Debug, PartialEq)]
pub enum PodLabel {
    Named(&'static str),
    /// coroot's `container_id="/k8s/NAMESPACE/POD/CONTAINER"`.
    Path {
        namespace: String,
    },
}

#[derive(Clone, Debug)]
pub struct Read {
    pub names: Vec<String>,
    pub scope: Vec<Matcher>,
    pub pod_label: PodLabel,
    /// Empty for all pods.
    pub pods: Vec<String>,
    pub window: Window,
}

impl Read {
    pub fn matchers(&self) -> Vec<Matcher> {
        let pods = match &self.pod_label {
            PodLabel::Named(_) if self.pods.is_empty() => None,
            PodLabel::Named(label) => Some(Matcher::one_of(label, &self.pods)),
            PodLabel::Path { namespace } => {
                let pods = if self.pods.is_empty() {
                    ".+".to_owned()
                } else {
                    alternation(&self.pods)
                };
                let pattern = format!("/k8s/{}/({pods})/.+", regex::escape(namespace));
                Some(Matcher {
                    operator: Operator::Matches,
                    ..Matcher::equal("container_id", &pattern)
                })
            }
        };
        [Matcher::one_of("__name__", &self.names)]
            .into_iter()
            .chain(self.scope.clone())
            .chain(pods)
            .collect()
    }

    pub fn selector(&self) -> String {
        let matcher = |matcher: &Matcher| {
            let operator = ["=", "!=", "=~"][matcher.operator as usize];
            // A JSON string is also a PromQL string.
            format!(
                "{}{operator}{}",
                matcher.label,
                serde_json::Value::from(matcher.value.as_str())
            )
        };
        format!(
            "{{{}}}",
            self.matchers()
                .iter()
                .map(matcher)
                .collect::<Vec<_>>()
                .join(",")
        )
    }

    /// Without the metrics whose names end in any of these.
    pub fn without(mut self, endings: &[&str]) -> Self {
        self.names
            .retain(|name| !endings.iter().any(|ending| name.ends_with(ending)));
        self
    }

    pub fn by_name(&self) -> Vec<Self> {
        self.names
            .iter()
            .map(|name| Self {
                names: vec![name.clone()],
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
        } else if self.names.len() > 1 {
            self.by_name()
        } else if self.window.seconds() >= 2.0 * shortest {
            self.window
                .halves()
                .map(|window| Self {
                    window,
                    ..self.clone()
                })
                .to_vec()
        } else {
            Vec::new()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_is_added_to_the_file_and_stays_text() {
        let read = Read {
            names: CPU_RATE.names.clone(),
            scope: [
                &CPU_RATE.matchers[..],
                &[Matcher::equal("namespace", r#"a"} or up{b=""#)],
            ]
            .concat(),
            pod_label: PodLabel::Named("pod"),
            pods: vec!["web-0".into(), "etcd.node".into()],
            window: Window::default(),
        };
        assert_eq!(
            CPU_RATE.around(read.selector()),
            r#"deriv({__name__="container_cpu_usage_seconds_total",container!="",container!="POD",namespace="a\"} or up{b=\"",pod=~"web-0|etcd\\.node"})"#
        );
    }
}
