//! Reading by streamed remote read, where the server has it.

use std::time::Instant;

use anyhow::{Result, ensure};
use http::Method;

use super::client::{Client, Protocol};
use super::retry::ATTEMPTS;
use crate::console::warn;
use crate::source::prometheus::wire::api::Request;
use crate::source::prometheus::wire::failure::Failure;
use crate::source::prometheus::wire::remote_read::{self, Decoder};
use crate::source::prometheus::wire::selector::Read;
use crate::source::prometheus::wire::series::Series;

impl Client {
    /// Turns remote read on if it finds data for each of `probes`: small reads that PromQL has answered.
    pub async fn choose_protocol(&self, probes: &[Read]) -> Result<()> {
        let Some(first) = probes.first().filter(|_| self.protocol != Protocol::Promql) else {
            return Ok(());
        };
        let attempts = if self.protocol == Protocol::Remote {
            ATTEMPTS
        } else {
            3
        };
        let answered = |index: usize, series: &Series| series.samples.first().map(|_| index);
        let refusal = match self.remote(probes, attempts, &answered).await {
            Ok(found) if (0..probes.len()).all(|index| found.contains(&index)) => {
                self.last_query.get_or_init(|| first.clone());
                self.can.remote_read.set("reading by streamed remote read");
                return Ok(());
            }
            Ok(_) => "it returned no samples".to_owned(),
            Err(failure @ Failure::UnknownEncoding(_)) => {
                warn(&format!("{failure}; reading with PromQL"));
                return Ok(());
            }
            Err(failure) => failure.to_string(),
        };
        tracing::debug!("no remote read: {refusal}");
        ensure!(
            self.protocol == Protocol::Auto,
            "{} has no streamed remote read ({refusal}); use --read promql",
            self.name()
        );
        Ok(())
    }

    pub fn give_up_remote_read(&self, cause: &str) {
        if self.can.remote_read.clear() {
            warn(&format!("{cause}; reading the rest with PromQL"));
        }
    }

    /// `None` when these reads must go through PromQL, which can be split.
    pub(super) async fn remote_if_possible<T>(
        &self,
        reads: &[Read],
        keep: &(impl Fn(usize, &Series) -> Option<T> + Sync),
    ) -> Result<Option<Vec<T>>> {
        if !self.can.remote_read.is_set() {
            return Ok(None);
        }
        match self.remote(reads, ATTEMPTS, keep).await {
            Ok(found) => return Ok(Some(found)),
            Err(failure) if self.pace.has_gone_silent() || matches!(failure, Failure::Fatal(_)) => {
                return Err(self.explain(failure));
            }
            Err(failure @ (Failure::TooLarge(_) | Failure::Refused(_))) => {
                tracing::debug!("asking by PromQL instead: {failure}")
            }
            Err(failure) => self.give_up_remote_read(&failure.to_string()),
        }
        Ok(None)
    }

    /// The stream has no terminator, and answers its queries in order. So each request ends with a query that is
    /// known to have data, and an answer without it is not whole.
    async fn remote<T>(
        &self,
        reads: &[Read],
        attempts: u32,
        keep: &(impl Fn(usize, &Series) -> Option<T> + Sync),
    ) -> Result<Vec<T>, Failure> {
        let asked: Vec<Read> = reads.iter().chain(self.last_query.get()).cloned().collect();
        let request = Request {
            method: Method::POST,
            path: "/api/v1/read".to_owned(),
            headers: &[
                ("content-type", "application/x-protobuf"),
                ("content-encoding", "snappy"),
                ("x-prometheus-remote-read-version", "0.1.0"),
            ],
            body: remote_read::request_body(&asked)
                .map_err(|error| Failure::Fatal(error.to_string()))?
                .into(),
        };
        let attempt = || async {
            let began = Instant::now();
            let mut reply = self.connection.send(&request).await?;
            let is_streamed = reply
                .content_type
                .starts_with(remote_read::STREAMED_CONTENT_TYPE);
            let (mut decoder, mut found, mut is_whole) =
                (Decoder::new(&asked), Vec::new(), asked.len() == reads.len());
            let mut emit = |index: usize, series: &Series| {
                if index < reads.len() {
                    found.extend(keep(index, series))
                } else {
                    is_whole = true
                }
            };
            while let Some(bytes) = reply.next().await? {
                if !is_streamed && !bytes.is_empty() {
                    return Err(Failure::Absent(
                        "its remote read does not stream".to_owned(),
                    ));
                }
                decoder.feed(&bytes, &mut emit)?;
            }
            decoder.finish(&mut emit)?;
            tracing::debug!(
                "read: {} bytes in {:.0?} for {} selectors, from {}",
                reply.size,
                began.elapsed(),
                reads.len(),
                reads[0].selector()
            );
            if is_whole {
                Ok(found)
            } else {
                Err(Failure::transient("the remote-read stream stopped early"))
            }
        };
        self.pace.retrying(attempts, attempt).await
    }
}
