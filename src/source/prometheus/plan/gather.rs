//! Joining the raw samples that pods need into few reads.

use std::collections::HashMap;

use anyhow::Result;

use super::layout::Scope;
use crate::model::time::Window;
use crate::source::prometheus::assemble::store::Store;
use crate::source::prometheus::http::client::Client;
use crate::source::prometheus::wire::selector::{Query, Read};
use crate::source::prometheus::wire::series::{Labels, PodKey, Sample, Series, Timeline, tidy};

/// Keeps a query under VictoriaMetrics's 16 KiB.
pub const PODS_PER_READ: usize = 200;

/// Raw samples to read, by what is asked and where.
#[derive(Default)]
pub struct Wants<'a>(Vec<Kind<'a>>);

struct Kind<'a> {
    scope: &'a Scope,
    queries: Vec<&'static Query>,
    wanted: Vec<(&'a PodKey, Window)>,
}

/// Pods that share a read, each with the times that it asked for.
#[derive(Default)]
struct Shared<'a> {
    pods: HashMap<&'a PodKey, Vec<Window>>,
    hull: Window,
}

impl<'a> Wants<'a> {
    /// The queries must have the same matchers.
    pub fn add(
        &mut self,
        scope: impl Into<Option<&'a Scope>>,
        queries: &[&'static Query],
        pod: &'a PodKey,
        window: Window,
    ) {
        let Some(scope) = scope.into().filter(|_| window.seconds() > 0.0) else {
            return;
        };
        let is_same = |kind: &Kind| {
            kind.queries
                .iter()
                .map(|query| std::ptr::from_ref(*query))
                .eq(queries.iter().map(|query| std::ptr::from_ref(*query)))
                && kind.scope == scope
        };
        let index = self.0.iter().position(is_same).unwrap_or_else(|| {
            self.0.push(Kind {
                scope,
                queries: queries.to_vec(),
                wanted: Vec::new(),
            });
            self.0.len() - 1
        });
        self.0[index].wanted.push((pod, window));
    }

    /// `request_seconds` is what a request costs, in seconds of one series' samples. Each pod gets only what it
    /// asked for, so its advice does not depend on its company.
    pub async fn read(
        self,
        client: &Client,
        request_seconds: f64,
        store: &mut Store,
    ) -> Result<()> {
        let (mut reads, mut shares): (Vec<Read>, Vec<Shared>) = Default::default();
        for Kind {
            scope,
            queries,
            wanted,
        } in self.0
        {
            let names = scope.read(&queries, Window::default()).names.len();
            for shared in join(wanted, request_seconds / names.max(1) as f64) {
                reads.push(scope.of_pods(
                    &queries,
                    shared.pods.keys().copied().cloned().collect(),
                    shared.hull,
                ));
                shares.push(shared);
            }
        }
        let keep = |index: usize, labels: &Labels, samples: &[Sample]| {
            let windows = shares[index].pods.get(&labels.pod())?;
            let mut samples: Vec<Sample> = windows
                .iter()
                .flat_map(|window| samples.inside(*window))
                .copied()
                .collect();
            tidy(&mut samples);
            (!samples.is_empty()).then(|| Series {
                labels: labels.clone(),
                samples,
            })
        };
        store.add_raw(client.raw_parts(&reads, &keep).await?);
        Ok(())
    }
}

/// A want joins the read before it while the needless samples that this brings cost less than a request.
fn join(mut wanted: Vec<(&PodKey, Window)>, request_seconds: f64) -> Vec<Shared<'_>> {
    wanted.sort_by(|a, b| {
        a.1.start
            .total_cmp(&b.1.start)
            .then(a.1.end.total_cmp(&b.1.end))
    });
    let mut all: Vec<Shared> = Vec::new();
    for (pod, window) in wanted {
        let is_cheap = |shared: &&mut Shared| {
            let (pods, hull) = (shared.pods.len() as f64, shared.hull.hull(window));
            let newcomer = if shared.pods.contains_key(pod) {
                0.0
            } else {
                hull.seconds()
            };
            let added = pods * (hull.seconds() - shared.hull.seconds()) + newcomer;
            shared.pods.len() < PODS_PER_READ && added - window.seconds() <= request_seconds
        };
        let shared = match all.last_mut().filter(is_cheap) {
            Some(shared) => shared,
            None => all.push_mut(Shared {
                hull: window,
                ..Shared::default()
            }),
        };
        shared.hull = shared.hull.hull(window);
        shared.pods.entry(pod).or_default().push(window);
    }
    all
}
