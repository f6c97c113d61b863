//! What a server has to offer, for `doctor`.

use anyhow::Result;
use serde_json::Value;

use super::batches::Lister;
use super::fetch::Fetch;
use super::layout::{A_SCRAPE, Layout};
use super::queries;
use crate::console::without_secrets;
use crate::model::survey::Survey;
use crate::model::time::{DAY, Window};
use crate::source::Selection;
use crate::source::prometheus::Options;
use crate::source::prometheus::http::client::Client;

const HIGH_WATER: &str = "container_memory_max_usage_bytes";
const NAMESPACES_TRIED: usize = 20;

pub fn survey(options: &Options, selection: &Selection, window: Window) -> Result<Survey> {
    crate::source::runtime()?.block_on(async {
        let client = options.connect().await?;
        let names = client.metric_names(window).await?;
        let build: Value = client
            .optional("status/buildinfo")
            .await
            .unwrap_or_default();
        let runtime: Value = client
            .optional("status/runtimeinfo")
            .await
            .unwrap_or_default();
        let mut survey = Survey {
            server: client.name().to_owned(),
            version: build["version"].as_str().map(without_secrets),
            retention: runtime["storageRetention"].as_str().map(without_secrets),
            window,
            ..Survey::default()
        };
        survey.note_names(&names);
        let layout = match trial(&client, options, selection, window).await {
            Ok(layout) => layout,
            Err(error) => {
                return Ok(Survey {
                    problem: Some(without_secrets(&format!("{error:#}"))),
                    ..survey
                });
            }
        };
        survey.describe(&layout, &client);
        let first = &layout.places[0];
        let some: Vec<String> = layout
            .places
            .iter()
            .take(NAMESPACES_TRIED)
            .map(|place| place.namespace.clone())
            .collect();
        let mut marks = first.cadvisor.of_namespaces(
            &queries::DETAIL,
            some,
            Window::ending(layout.window.end, A_SCRAPE),
        );
        marks.names.retain(|name| *name == HIGH_WATER);
        let marks = client.raw(marks).await?;
        // On cgroup v2, kernels before 5.19 export the mark as a constant zero.
        if !marks.is_empty()
            && marks
                .iter()
                .flat_map(|series| &series.samples)
                .all(|sample| sample.1 == 0.0)
        {
            survey.metrics.remove(HIGH_WATER);
        }
        // Servers answer this from their index, so it is right to the nearest block or day.
        for days in 1..=(window.seconds() / DAY).ceil().min(90.0) as u32 {
            let day = Window::ending(layout.window.end - f64::from(days - 1) * DAY, DAY);
            if !client
                .labels(None, &first.cluster.scope.read(&[&queries::CPU], day))
                .await?
                .is_empty()
            {
                survey.days_with_data = Some(survey.days_with_data.unwrap_or(0) + 1);
            }
        }
        Ok(survey)
    })
}

/// Reads one workload as `analyze` would, so that each kind of request is tried.
async fn trial(
    client: &Client,
    options: &Options,
    selection: &Selection,
    window: Window,
) -> Result<Layout> {
    let layout =
        Layout::discover(client, selection, window, options.cluster_label.as_deref()).await?;
    anyhow::ensure!(
        !layout.places.is_empty(),
        "its container series have no namespace label: check the scrape configuration"
    );
    let batches = Lister::new()
        .next(client, &layout, &[])
        .await?
        .unwrap_or_default();
    if let Some(mut part) = batches.into_iter().flatten().next() {
        part.workloads.truncate(1);
        Fetch::new(client, &layout, &[part], &[]).series().await?;
    }
    Ok(layout)
}

impl Survey {
    fn note_names(&mut self, names: &std::collections::BTreeSet<String>) {
        let used = queries::ALL.iter().flat_map(|(query, _)| query.names);
        self.metrics = used
            .filter(|name| names.contains(**name))
            .map(|name| (*name).to_owned())
            .collect();
    }

    fn describe(&mut self, layout: &Layout, client: &Client) {
        self.note_names(&layout.names);
        self.window = layout.window;
        self.remote_read = client.can.remote_read.is_set();
        self.spacing_seconds = Some(crate::model::stats::rounded(layout.spacing, 1));
        self.namespaces = layout.places.len();
        self.clusters = layout
            .places
            .iter()
            .filter_map(|place| place.cluster.name.clone())
            .collect();
        self.container_ids = layout.cadvisor_labels.contains("id");
        self.exported_labels = layout.state_labels.contains("exported_namespace");
    }
}

impl crate::source::prometheus::Prometheus {
    /// What is known without asking the server more.
    pub fn survey(&self) -> Survey {
        let mut survey = Survey::default();
        survey.describe(&self.layout, &self.client);
        survey
    }
}
