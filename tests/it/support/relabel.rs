//! The real recording as series that a test can change before Prometheus serves them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::servers::Data;
use super::{shared, shell};

pub const START: f64 = 1_798_904_270.0;

#[derive(Clone)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub samples: Vec<(f64, f64)>,
}

impl Series {
    pub fn is_state(&self) -> bool {
        self.name.starts_with("kube_")
    }

    pub fn with(mut self, label: &str, value: &str) -> Self {
        self.labels.insert(label.into(), value.into());
        self
    }

    pub fn without(mut self, labels: &[&str]) -> Self {
        self.labels
            .retain(|label, _| !labels.contains(&label.as_str()));
        self
    }

    pub fn unless_named(self, parts: &[&str]) -> Option<Self> {
        (!parts.iter().any(|part| self.name.contains(part))).then_some(self)
    }

    /// As a scrape every `seconds` would store it. Without `own_times`, values lag their timestamps.
    pub fn scraped(mut self, seconds: f64, offset: f64, own_times: bool) -> Self {
        let (first, last) = (self.samples[0].0, self.samples[self.samples.len() - 1].0);
        let scrapes = (0..2460 / seconds as u32)
            .map(|index| START + offset + f64::from(index) * seconds)
            .filter(|time| (first..last + 10.0).contains(time));
        let latest = |time: f64| {
            self.samples
                .iter()
                .rev()
                .find(|sample| sample.0 <= time && time - sample.0 < 35.0)
                .map(|sample| (if own_times { sample.0 } else { time }, sample.1))
        };
        self.samples = scrapes.filter_map(latest).collect();
        self
    }
}

static RECORDED: LazyLock<Vec<Series>> = LazyLock::new(|| {
    let wanted = "^(prober_|container_(cpu_(usage|cfs_periods|cfs_throttled_periods)|memory_(working|rss|max|cache|total)|oom|start|spec_(cpu_quota|cpu_period|memory_limit))|\
        kube_(pod_(owner|start_time|completion|status_(ready_time|phase|reason)|(init_)?container_(info|resource|state|status_(last|ready|restarts|terminated_reason)))|\
        replicaset_owner|job_owner|resourcequota|limitrange|horizontalpodautoscaler_(info|spec_target)|node_status_allocatable|\
        deployment_(spec_(replicas|strategy)|status_condition)|daemonset_status_desired|statefulset_replicas|cronjob_info))";
    let text = shell(
        shared("recording"),
        &format!("zstd -dc metrics-15s.om.zst | grep -E '{wanted}'"),
    );
    let mut samples: BTreeMap<&str, Vec<(f64, f64)>> = BTreeMap::new();
    for line in text.lines() {
        let [time, value, series] = line.rsplitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        samples
            .entry(series)
            .or_default()
            .push((time.parse().unwrap(), value.parse().unwrap()));
    }
    let series = |(series, samples): (&str, _)| {
        let (name, labels) = series.trim_end_matches("\"}").split_once('{').unwrap();
        let labels = labels
            .split("\",")
            .filter_map(|pair| pair.split_once("=\""))
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        Series {
            name: name.into(),
            labels,
            samples,
        }
    };
    samples.into_iter().map(series).collect()
});

pub fn store<I: IntoIterator<Item = Series>>(change: impl Fn(Series) -> I) -> Data {
    // Series that lose the label which told them apart become one.
    let mut merged: BTreeMap<String, BTreeMap<i64, f64>> = BTreeMap::new();
    for Series {
        name,
        labels,
        samples,
    } in RECORDED.iter().cloned().flat_map(change)
    {
        let labels: Vec<String> = labels
            .iter()
            .map(|(key, value)| format!("{key}=\"{value}\""))
            .collect();
        merged
            .entry(format!("{name}{{{}}}", labels.join(",")))
            .or_default()
            .extend(
                samples
                    .iter()
                    .map(|(time, value)| ((time * 1000.0).round() as i64, *value)),
            );
    }
    let lines = merged.iter().flat_map(|(series, samples)| {
        samples
            .iter()
            .map(move |(time, value)| format!("{series} {value} {}\n", *time as f64 / 1000.0))
    });
    Data::open_metrics(&lines.collect::<String>())
}
