//! Reads that are gentle and whole: few at once, retried, split when too large, by the best protocol.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use http::Method;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::api::{self, Matrix};
use super::connection::{Connection, Request};
use super::failure::Failure;
use super::query::{Query, Read, Rollup};
use super::remote_read::{self, Decoder};
use super::series::{Labels, Sample, Series, Timeline};
use crate::model::time::{HOUR, MINUTE, Window};

/// With the back-off, about 25 seconds.
const ATTEMPTS: u32 = 9;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(100);
const READS_PER_REMOTE_REQUEST: usize = 64;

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

#[derive(Default)]
pub struct RolledUp {
    /// Each with the index of its rollup.
    pub points: Vec<(usize, Series)>,
    pub raw: Option<Vec<Series>>,
}

pub struct Client {
    connection: Connection,
    protocol: Protocol,
    permits: Semaphore,
    remote_read: AtomicBool,
    /// Managed services take one exact metric name in a selector.
    one_name_at_a_time: AtomicBool,
    last_success: Mutex<Option<Instant>>,
    created: Instant,
}

impl Client {
    pub fn new(connection: Connection, protocol: Protocol, connections: usize) -> Self {
        Self {
            connection,
            protocol,
            permits: Semaphore::new(connections),
            remote_read: AtomicBool::new(false),
            one_name_at_a_time: AtomicBool::new(false),
            last_success: Mutex::new(None),
            created: Instant::now(),
        }
    }

    pub fn name(&self) -> &str {
        &self.connection.name
    }

    pub fn uses_remote_read(&self) -> bool {
        self.remote_read.load(Relaxed)
    }

    /// Turns remote read on if it finds data for `probe`, which PromQL is known to have.
    pub async fn choose_protocol(&self, probe: &Read) -> Result<()> {
        if self.protocol == Protocol::Promql {
            return Ok(());
        }
        let attempts = if self.protocol == Protocol::Remote {
            ATTEMPTS
        } else {
            3
        };
        let refusal = match self
            .remote(std::slice::from_ref(probe), attempts, &|_, series| {
                series.samples.first().copied()
            })
            .await
        {
            Ok(found) if found.is_empty() => "it returned no samples".to_owned(),
            Ok(_) => {
                self.remote_read.store(true, Relaxed);
                return Ok(());
            }
            Err(failure @ Failure::UnknownEncoding(_)) => {
                crate::console::warn(&format!("{failure}; reading with PromQL"));
                return Ok(());
            }
            Err(failure) => failure.to_string(),
        };
        anyhow::ensure!(
            self.protocol == Protocol::Auto,
            "{} has no streamed remote read ({refusal}); use --read promql",
            self.name()
        );
        Ok(())
    }

    /// An endpoint that servers may lack.
    pub async fn optional<T: DeserializeOwned + Default>(&self, endpoint: &str) -> Option<T> {
        api::answer(&self.connection, &api::request(Method::GET, endpoint, &[]))
            .await
            .ok()
    }

    pub async fn metric_names(&self, window: Window) -> Result<BTreeSet<String>> {
        self.json(Method::GET, "label/__name__/values", &bounds(window))
            .await
            .map_err(|failure| self.explain(failure))
    }

    /// The values of a label, or with `None` the names of all labels.
    pub async fn labels(&self, label: Option<&str>, read: &Read) -> Result<BTreeSet<String>> {
        if read.names.is_empty() {
            return Ok(BTreeSet::new());
        }
        let endpoint = label.map_or("labels".to_owned(), |label| format!("label/{label}/values"));
        match self.json(Method::GET, &endpoint, &matching(read)).await {
            Ok(found) => Ok(found),
            Err(Failure::Absent(_) | Failure::Refused(_) | Failure::TooLarge(_)) => {
                let sets = self.label_sets(read.clone()).await?;
                let pairs = sets
                    .iter()
                    .flat_map(Labels::iter)
                    .filter(|(name, _)| label.is_none_or(|label| label == *name));
                Ok(pairs
                    .map(|(name, value)| if label.is_some() { value } else { name }.to_owned())
                    .collect())
            }
            Err(failure) => Err(self.explain(failure)),
        }
    }

    pub async fn label_sets(&self, read: Read) -> Result<Vec<Labels>> {
        self.splitting(read, HOUR, |read| async move {
            self.json(Method::POST, "series", &matching(&read)).await
        })
        .await
    }

    /// Raw samples. A series may come in several pieces.
    pub async fn raw(&self, mut reads: Vec<Read>) -> Result<Vec<Series>> {
        reads.retain(|read| !read.names.is_empty());
        let batch = |reads: Vec<Read>| async move {
            let trim = |index: usize, series: &Series| {
                let samples = series.samples.inside(reads.get(index)?.window);
                (!samples.is_empty()).then(|| Series {
                    labels: series.labels.clone(),
                    samples: samples.to_vec(),
                })
            };
            if let Some(found) = self.remote_if_possible(&reads, &trim).await? {
                return Ok(found);
            }
            let each = reads.iter().map(|read| {
                self.splitting(read.clone(), MINUTE / 4.0, |read| self.raw_by_promql(read))
            });
            anyhow::Ok(try_join_all(each).await?.into_iter().flatten().collect())
        };
        let batches = reads
            .chunks(READS_PER_REMOTE_REQUEST)
            .map(<[Read]>::to_vec)
            .map(batch);
        Ok(try_join_all(batches).await?.into_iter().flatten().collect())
    }

    async fn raw_by_promql(&self, read: Read) -> Result<Vec<Series>, Failure> {
        // A second more, because ranges leave out their start from Prometheus 3 on.
        let query = format!(
            "{}[{}s]",
            read.selector(),
            read.window.seconds().ceil() + 1.0
        );
        let parameters = [
            ("query", query),
            ("time", format!("{:.3}", read.window.end)),
        ];
        let mut found = self
            .json::<Matrix>(Method::POST, "query", &parameters)
            .await?
            .into_series();
        found.iter_mut().for_each(|series| {
            series
                .samples
                .retain(|sample| read.window.contains(sample.0))
        });
        Ok(found)
    }

    /// Rollups of the same series at each multiple of `step` in `grid`. Remote read brings the raw samples
    /// of the read's whole window anyway, so it also gives those that `keep` picks from each series.
    pub async fn rollups(
        &self,
        read: Read,
        rollups: &[Rollup],
        (grid, step): (Window, f64),
        keep: &(impl Fn(&[Sample]) -> Vec<Sample> + Sync),
    ) -> Result<RolledUp> {
        let reduce = |_, Series { labels, samples }: &Series| {
            let series = |samples| Series {
                labels: labels.clone(),
                samples,
            };
            let points = rollups
                .iter()
                .map(|rollup| series(rollup.apply(samples, grid, step)));
            Some((
                points.enumerate().collect::<Vec<_>>(),
                series(keep(samples.inside(read.window))),
            ))
        };
        if read.names.is_empty() {
            return Ok(RolledUp::default());
        } else if let Some(found) = self
            .remote_if_possible(std::slice::from_ref(&read), &reduce)
            .await?
        {
            let (points, raw): (Vec<_>, Vec<_>) = found.into_iter().unzip();
            return Ok(RolledUp {
                points: points.into_iter().flatten().collect(),
                raw: Some(raw),
            });
        }
        let read = Read {
            window: grid,
            ..read
        };
        let each = rollups
            .iter()
            .map(|rollup| self.evaluate(rollup.query, Some(rollup.range), read.clone(), step));
        let found = try_join_all(each.collect::<Vec<_>>())
            .await?
            .into_iter()
            .enumerate();
        Ok(RolledUp {
            points: found
                .flat_map(|(index, found)| found.into_iter().map(move |series| (index, series)))
                .collect(),
            raw: None,
        })
    }

    /// Has the server evaluate a query at each multiple of `step`.
    pub async fn evaluate(
        &self,
        query: &Query,
        range: Option<f64>,
        read: Read,
        step: f64,
    ) -> Result<Vec<Series>> {
        self.splitting(read, step, |read| async move {
            let grid = Window::new(
                (read.window.start / step).ceil() * step,
                (read.window.end / step).floor() * step,
            );
            if grid.start > grid.end {
                return Ok(Vec::new());
            }
            let text = query.around(
                read.selector() + &range.map_or_default(|range| format!("[{}s]", range.ceil())),
            );
            let parameters = [
                &bounds(grid)[..],
                &[("query", text), ("step", step.to_string())],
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
            if read.names.len() != 1
                && (read.names.is_empty() || self.one_name_at_a_time.load(Relaxed))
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
                _ if self.has_gone_silent() => Vec::new(),
                Failure::Refused(cause) if read.names.len() > 1 => {
                    self.one_name_at_a_time
                        .fetch_or(cause.contains("name"), Relaxed);
                    read.by_name()
                }
                Failure::Refused(_) | Failure::TooLarge(_) => read.split(shortest),
                _ => Vec::new(),
            };
            if parts.is_empty() {
                return Err(self.explain(failure));
            }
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
        let request = api::request(method, endpoint, parameters);
        self.retrying(ATTEMPTS, || api::answer(&self.connection, &request))
            .await
    }

    /// `None` when these reads must go through PromQL, which can be split.
    async fn remote_if_possible<T>(
        &self,
        reads: &[Read],
        keep: &(impl Fn(usize, &Series) -> Option<T> + Sync),
    ) -> Result<Option<Vec<T>>> {
        if !self.uses_remote_read() {
            return Ok(None);
        }
        match self.remote(reads, ATTEMPTS, keep).await {
            Ok(found) => Ok(Some(found)),
            Err(failure) if self.has_gone_silent() || matches!(failure, Failure::Fatal(_)) => {
                Err(self.explain(failure))
            }
            Err(Failure::TooLarge(_) | Failure::Refused(_)) => Ok(None),
            Err(failure) => {
                if self.remote_read.swap(false, Relaxed) {
                    crate::console::warn(&format!("{failure}; reading the rest with PromQL"));
                }
                Ok(None)
            }
        }
    }

    async fn remote<T>(
        &self,
        reads: &[Read],
        attempts: u32,
        keep: &(impl Fn(usize, &Series) -> Option<T> + Sync),
    ) -> Result<Vec<T>, Failure> {
        let request = Request {
            method: Method::POST,
            path: "/api/v1/read".to_owned(),
            headers: &[
                ("content-type", "application/x-protobuf"),
                ("content-encoding", "snappy"),
                ("x-prometheus-remote-read-version", "0.1.0"),
            ],
            body: remote_read::request_body(reads)
                .map_err(|error| Failure::Fatal(error.to_string()))?
                .into(),
        };
        self.retrying(attempts, || async {
            let mut reply = self.connection.send(&request).await?;
            let streamed = reply
                .content_type
                .starts_with(remote_read::STREAMED_CONTENT_TYPE);
            let (mut decoder, mut found) = (Decoder::new(reads), Vec::new());
            let mut emit = |index: usize, series: &Series| found.extend(keep(index, series));
            while let Some(bytes) = reply.next().await? {
                if !streamed && !bytes.is_empty() {
                    return Err(Failure::Absent(
                        "its remote read does not stream".to_owned(),
                    ));
                }
                decoder.feed(&bytes, &mut emit)?;
            }
            decoder.finish(&mut emit).map(|()| found)
        })
        .await
    }

    /// Keeps its connection's permit while it waits, so that backing off lightens the load.
    async fn retrying<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        attempts: u32,
        attempt: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let _permit = self.permits.acquire().await;
        let mut tries = 0;
        loop {
            tries += 1;
            let failure = match attempt().await {
                Ok(answer) => {
                    *self.last_success.lock().expect("no holder panics") = Some(Instant::now());
                    return Ok(answer);
                }
                Err(failure) => failure,
            };
            let Failure::Transient { retry_after, .. } = failure else {
                return Err(failure);
            };
            // A server that has never answered is more likely a wrong URL than a busy one.
            let attempts = if self.last_success().is_some() || retry_after.is_some() {
                attempts
            } else {
                4
            };
            let pause = retry_after
                .unwrap_or_default()
                .max(Duration::from_millis(50 << tries));
            if tries >= attempts || pause > LONGEST_RETRY_AFTER || self.has_gone_silent() {
                return Err(failure);
            }
            tokio::time::sleep(pause).await;
        }
    }

    fn last_success(&self) -> Option<Instant> {
        *self.last_success.lock().expect("no holder panics")
    }

    /// Nothing has worked for longer than one timeout and a half, so a second timeout ends the run.
    fn has_gone_silent(&self) -> bool {
        self.last_success().unwrap_or(self.created).elapsed() > self.connection.timeout.mul_f64(1.5)
    }

    fn explain(&self, failure: Failure) -> anyhow::Error {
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
