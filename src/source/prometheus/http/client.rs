//! Reads that are gentle and whole: split when too large, in a form that this server takes, by the best protocol.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use http::Method;
use serde::de::DeserializeOwned;

use super::abilities::Abilities;
use super::connection::Connection;
use super::retry::{ATTEMPTS, Pace};
use crate::model::time::{HOUR, MINUTE, Window};
use crate::source::prometheus::wire::api::{self, Matrix};
use crate::source::prometheus::wire::failure::Failure;
use crate::source::prometheus::wire::selector::{Function, Read, Rollup};
use crate::source::prometheus::wire::series::{Labels, Sample, Series, Timeline};

const READS_PER_REMOTE_REQUEST: usize = 64;
/// Keeps a query under VictoriaMetrics's 16 KiB.
const SELECTORS_PER_QUERY: usize = 48;
/// What Azure lists at a time.
pub const SHORT_LISTING_SECONDS: f64 = 12.0 * HOUR;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    serde::Deserialize,
    schemars::JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// Remote read where it works, otherwise PromQL
    #[default]
    Auto,
    /// Streamed remote read
    Remote,
    /// The query API only
    Promql,
}

/// The times at which a scan looks: each multiple of `step` in `window`.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub window: Window,
    pub step: f64,
}

#[derive(Default)]
pub struct RolledUp {
    /// Each with the index of its rollup.
    pub points: Vec<(usize, Series)>,
    pub raw: Option<Vec<Series>>,
}

pub struct Client {
    pub(super) connection: Connection,
    pub(super) protocol: Protocol,
    pub pace: Pace,
    pub can: Abilities,
    /// What ends each remote-read request.
    pub(super) last_query: OnceLock<Read>,
}

impl Client {
    pub fn new(connection: Connection, protocol: Protocol, connections: usize) -> Self {
        Self {
            pace: Pace::new(connections, connection.timeout),
            connection,
            protocol,
            can: Abilities::default(),
            last_query: OnceLock::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.connection.name
    }

    /// An endpoint that servers may lack.
    pub async fn optional<T: DeserializeOwned + Default>(&self, endpoint: &str) -> Option<T> {
        self.once(Method::GET, endpoint, &[], true).await.ok()
    }

    /// The first request of a run, which shows whether the server takes further parameters.
    pub async fn metric_names(&self, window: Window) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for slice in self.slices(window) {
            let (endpoint, parameters) = ("label/__name__/values", bounds(slice));
            let mut found: Result<Vec<String>, _> =
                self.json(Method::GET, endpoint, &parameters).await;
            if let (Err(Failure::Refused(cause)), false) = (&found, self.can.strict.is_set()) {
                self.can.strict.set(&format!(
                    "sending only Prometheus's own parameters: {cause}"
                ));
                found = self.json(Method::GET, endpoint, &parameters).await;
            }
            names.extend(found.map_err(|failure| self.explain(failure))?);
        }
        Ok(names)
    }

    /// The parts in which to list a window.
    fn slices(&self, window: Window) -> Vec<Window> {
        if !self.can.short_listings.is_set() {
            return vec![window];
        }
        // Less two seconds, since the ends are rounded outward.
        let count = (window.seconds() / (SHORT_LISTING_SECONDS - 2.0))
            .ceil()
            .max(1.0);
        let at = |index: usize| window.start + window.seconds() * index as f64 / count;
        (0..count as usize)
            .map(|index| Window::new(at(index), at(index + 1)))
            .collect()
    }

    /// The values of a label, or with `None` the names of all labels.
    pub async fn labels(&self, label: Option<&str>, read: &Read) -> Result<BTreeSet<String>> {
        let endpoint = label.map_or("labels".to_owned(), |label| format!("label/{label}/values"));
        let one = async |read: Read| match self.json(Method::GET, &endpoint, &matching(&read)).await
        {
            Ok(found) => Ok(found),
            Err(Failure::Absent(_) | Failure::Refused(_) | Failure::TooLarge(_)) => {
                let sets = self.label_sets(read).await?;
                let pairs = sets
                    .iter()
                    .flat_map(Labels::iter)
                    .filter(|(name, _)| label.is_none_or(|label| label == *name));
                Ok(pairs
                    .map(|(name, value)| if label.is_some() { value } else { name }.to_owned())
                    .collect())
            }
            Err(failure) => Err(self.explain(failure)),
        };
        let slices = self.slices(read.window).into_iter();
        let found: Vec<BTreeSet<String>> = try_join_all(
            slices
                .flat_map(|slice| read.during(slice).by_name())
                .map(&one),
        )
        .await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// A series may be listed more than once.
    pub async fn label_sets(&self, read: Read) -> Result<Vec<Labels>> {
        let list = |read: Read| async move {
            let method = if self.can.strict.is_set() {
                Method::GET
            } else {
                Method::POST
            };
            let listed = self.json(method, "series", &matching(&read)).await;
            if let (Err(Failure::Refused(cause)), 1, 2..) =
                (&listed, read.names.len(), read.namespaces.len())
            {
                self.can
                    .one_namespace_at_a_time
                    .set(&format!("listing one namespace at a time: {cause}"));
            }
            listed
        };
        let reads = if self.can.one_namespace_at_a_time.is_set() && !read.namespaces.is_empty() {
            read.by_namespace(1)
        } else {
            vec![read]
        };
        let slices = reads.iter().flat_map(|read| {
            self.slices(read.window)
                .into_iter()
                .map(|slice| read.during(slice))
        });
        let each: Vec<_> = slices
            .map(|read| self.splitting(read, HOUR, list))
            .collect();
        Ok(try_join_all(each).await?.into_iter().flatten().collect())
    }

    /// Raw samples. A series may come in several pieces.
    pub async fn raw(&self, read: Read) -> Result<Vec<Series>> {
        self.raw_parts(&[read], &|_, series, samples| {
            Some(Series {
                labels: series.clone(),
                samples: samples.to_vec(),
            })
        })
        .await
    }

    /// What `keep` makes of each series, given the index of its read, its labels and its samples.
    pub async fn raw_parts<T>(
        &self,
        reads: &[Read],
        keep: &(impl Fn(usize, &Labels, &[Sample]) -> Option<T> + Sync),
    ) -> Result<Vec<T>> {
        let indexes: Vec<usize> = (0..reads.len())
            .filter(|index| !reads[*index].names.is_empty())
            .collect();
        let trim = &|index: usize, series: &Series| {
            let samples = series.samples.inside(reads[index].window);
            samples
                .first()
                .and_then(|_| keep(index, &series.labels, samples))
        };
        let by_promql = |index: usize| {
            self.splitting(reads[index].clone(), MINUTE / 4.0, move |read| async move {
                // A second more, because ranges leave out their start from Prometheus 3 on.
                let query = format!(
                    "{}[{}s]",
                    read.selector(),
                    read.window.seconds().ceil() + 1.0
                );
                Ok(self
                    .instant(query, read.window.end)
                    .await?
                    .iter()
                    .filter_map(|series| trim(index, series))
                    .collect())
            })
        };
        let batch = |indexes: Vec<usize>| async move {
            let own: Vec<Read> = indexes.iter().map(|index| reads[*index].clone()).collect();
            match self
                .remote_if_possible(&own, &|position, series| trim(indexes[position], series))
                .await?
            {
                Some(found) => anyhow::Ok(found),
                None => Ok(try_join_all(indexes.into_iter().map(by_promql))
                    .await?
                    .into_iter()
                    .flatten()
                    .collect()),
            }
        };
        let batches: Vec<_> = indexes
            .chunks(READS_PER_REMOTE_REQUEST)
            .map(<[_]>::to_vec)
            .map(batch)
            .collect();
        Ok(try_join_all(batches).await?.into_iter().flatten().collect())
    }

    /// The highest sample of each series in each read's window, stamped at the window's start. Each read names one
    /// pod of its own. The windows may be far apart, and still share a request.
    pub async fn highest(&self, reads: &[Read]) -> Result<Vec<Series>> {
        let highest = |index: usize, labels: &Labels, samples: &[Sample]| {
            Some(Series {
                labels: labels.clone(),
                samples: vec![(reads[index].window.start, Function::Max.evaluate(samples)?)],
            })
        };
        if self.can.remote_read.is_set() || reads.len() < 4 {
            return self.raw_parts(reads, &highest).await;
        }
        // One name at a time, since the function drops it.
        let mut singles: Vec<Read> = reads.iter().flat_map(Read::by_name).collect();
        singles.sort_by_key(|read| read.names[0]);
        let mut found = Vec::new();
        let groups = singles
            .chunk_by(|a, b| a.names == b.names)
            .flat_map(|same| same.chunks(SELECTORS_PER_QUERY));
        let asked: Vec<_> = groups.map(|group| self.highest_by_promql(group)).collect();
        for answer in futures::future::join_all(asked).await {
            match answer {
                Ok(part) => found.extend(part),
                Err(Failure::Refused(_) | Failure::TooLarge(_)) => {
                    return self.raw_parts(reads, &highest).await;
                }
                Err(failure) => return Err(self.explain(failure)),
            }
        }
        Ok(found)
    }

    async fn highest_by_promql(&self, reads: &[Read]) -> Result<Vec<Series>, Failure> {
        let time = reads
            .iter()
            .map(|read| read.window.end.ceil())
            .fold(0.0, f64::max)
            + 1.0;
        let operand = |read: &Read| {
            format!(
                "{}({}[{}s] offset {}s)",
                Function::Max.name(),
                read.selector(),
                read.window.seconds().ceil(),
                time - read.window.end.ceil()
            )
        };
        let found = self
            .instant(
                reads.iter().map(operand).collect::<Vec<_>>().join(" or "),
                time,
            )
            .await?;
        let restore = |series: Series| {
            let read = reads
                .iter()
                .find(|read| read.pods == [series.labels.pod()])?;
            let labels = series
                .labels
                .iter()
                .filter(|(name, _)| *name != "__name__")
                .chain([("__name__", read.names[0])])
                .collect();
            Some(Series {
                labels,
                samples: vec![(read.window.start, series.samples.first()?.1)],
            })
        };
        Ok(found.into_iter().filter_map(restore).collect())
    }

    async fn instant(&self, query: String, time: f64) -> Result<Vec<Series>, Failure> {
        let parameters = [("query", query), ("time", format!("{time:.3}"))];
        Ok(self
            .json::<Matrix>(Method::POST, "query", &parameters)
            .await?
            .into_series())
    }

    /// Rollups of the same series. Remote read brings the raw samples of the read's whole window anyway, so it also
    /// gives those that `keep` picks from each series.
    pub async fn rollups(
        &self,
        read: Read,
        rollups: &[Rollup],
        grid: Grid,
        keep: &(impl Fn(&[Sample]) -> Vec<Sample> + Sync),
    ) -> Result<RolledUp> {
        let reduce = |_, Series { labels, samples }: &Series| {
            let series = |samples| Series {
                labels: labels.clone(),
                samples,
            };
            let points = rollups
                .iter()
                .map(|rollup| series(rollup.apply(samples, grid.window, grid.step)));
            Some((
                points.enumerate().collect::<Vec<_>>(),
                series(keep(samples.inside(read.window))),
            ))
        };
        if read.names.is_empty() {
            return Ok(RolledUp::default());
        }
        let Some(found) = self
            .remote_if_possible(std::slice::from_ref(&read), &reduce)
            .await?
        else {
            return self.rollups_by_promql(read, rollups, grid).await;
        };
        let (points, raw): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        Ok(RolledUp {
            points: points.into_iter().flatten().collect(),
            raw: Some(raw),
        })
    }

    pub async fn rollups_by_promql(
        &self,
        read: Read,
        rollups: &[Rollup],
        grid: Grid,
    ) -> Result<RolledUp> {
        let one = |&Rollup { function, range }: &Rollup| {
            let expression = move |selector: String| {
                format!("{}({selector}[{}s])", function.name(), range.ceil())
            };
            self.evaluate(expression, read.during(grid.window), grid.step)
        };
        let found = try_join_all(rollups.iter().map(one).collect::<Vec<_>>())
            .await?
            .into_iter()
            .enumerate();
        let points =
            found.flat_map(|(index, found)| found.into_iter().map(move |series| (index, series)));
        Ok(RolledUp {
            points: points.collect(),
            raw: None,
        })
    }

    /// Has the server evaluate an expression of the read's selector at each multiple of `step`.
    pub async fn evaluate(
        &self,
        expression: impl Fn(String) -> String,
        read: Read,
        step: f64,
    ) -> Result<Vec<Series>> {
        let expression = &expression;
        self.splitting(read, step, |read| async move {
            let grid = Window::new(
                (read.window.start / step).ceil() * step,
                (read.window.end / step).floor() * step,
            );
            if grid.start > grid.end {
                return Ok(Vec::new());
            }
            let parameters = [
                &bounds(grid)[..],
                &[
                    ("query", expression(read.selector())),
                    ("step", step.to_string()),
                ],
            ]
            .concat();
            Ok(self
                .json::<Matrix>(Method::POST, "query_range", &parameters)
                .await?
                .into_series())
        })
        .await
    }

    /// Goes depth first, so that a read which no size can save fails after a few requests.
    async fn splitting<T, F>(
        &self,
        read: Read,
        shortest: f64,
        attempt: impl Fn(Read) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<Vec<T>, Failure>>,
    {
        let (mut pending, mut found) = (vec![read], Vec::new());
        while let Some(read) = pending.pop() {
            if read.names.is_empty()
                || (read.names.len() > 1 && self.can.one_name_at_a_time.is_set())
            {
                pending.extend(read.by_name());
                continue;
            }
            let failure = match attempt(read.clone()).await {
                Ok(part) => {
                    found.extend(part);
                    continue;
                }
                Err(failure) => failure,
            };
            let parts = match &failure {
                _ if self.pace.has_gone_silent() => Vec::new(),
                Failure::Refused(cause) if read.names.len() > 1 => {
                    if cause.to_lowercase().contains("name") {
                        self.can
                            .one_name_at_a_time
                            .set(&format!("asking for one metric at a time: {cause}"));
                    }
                    read.by_name()
                }
                Failure::Refused(_) | Failure::TooLarge(_) => read.split(shortest),
                _ => Vec::new(),
            };
            if parts.is_empty() {
                return Err(self.explain(failure));
            }
            tracing::debug!("splitting a read in {}: {failure}", parts.len());
            pending.extend(parts.into_iter().rev());
        }
        Ok(found)
    }

    async fn json<T: DeserializeOwned + Default>(
        &self,
        method: Method,
        endpoint: &str,
        parameters: &[(&str, String)],
    ) -> Result<T, Failure> {
        let attempt = || {
            self.once(
                method.clone(),
                endpoint,
                parameters,
                self.can.strict.is_set(),
            )
        };
        self.pace.retrying(ATTEMPTS, attempt).await
    }

    async fn once<T: DeserializeOwned + Default>(
        &self,
        method: Method,
        endpoint: &str,
        parameters: &[(&str, String)],
        strict: bool,
    ) -> Result<T, Failure> {
        let began = Instant::now();
        let body = self
            .connection
            .send(&api::request(method, endpoint, parameters, strict))
            .await?
            .bytes()
            .await?;
        let asked = || {
            parameters
                .iter()
                .map(|(name, value)| format!(" {name}={value}"))
                .collect::<String>()
        };
        tracing::debug!(
            "{endpoint}: {} bytes in {:.0?} for{}",
            body.len(),
            began.elapsed(),
            asked()
        );
        api::answer(&body)
    }

    pub(super) fn explain(&self, failure: Failure) -> anyhow::Error {
        let advice = match failure {
            Failure::TooLarge(_) | Failure::Refused(_) => {
                "; smaller reads did not help, so check the server's limits and log"
            }
            _ => "",
        };
        anyhow!("cannot read from {}: {failure}{advice}", self.name())
    }
}

fn bounds(window: Window) -> [(&'static str, String); 2] {
    [
        ("start", window.start.floor().to_string()),
        ("end", window.end.ceil().to_string()),
    ]
}

fn matching(read: &Read) -> Vec<(&'static str, String)> {
    [&bounds(read.window)[..], &[("match[]", read.selector())]].concat()
}
