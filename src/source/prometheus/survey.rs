//! What a server has to offer, for `doctor`.

use anyhow::Result;
use serde_json::Value;

use super::Options;
use super::layout::Layout;
use super::query::{self, Read};
use crate::console::without_secrets;
use crate::model::survey::Survey;
use crate::model::time::{DAY, Window};
use crate::source::Selection;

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
        let layout =
            match Layout::discover(&client, selection, window, options.cluster_label.as_deref())
                .await
            {
                Ok(layout) => layout,
                Err(error) => {
                    return Ok(Survey {
                        problem: Some(without_secrets(&format!("{error:#}"))),
                        ..survey
                    });
                }
            };
        survey.describe(&layout, &client);
        // Servers answer this from their index, so it is right to the nearest block or day.
        for days in 1..=(window.seconds() / DAY).ceil().min(90.0) as u32 {
            let day = Window::ending(layout.window.end - f64::from(days - 1) * DAY, DAY);
            let reads: Vec<Read> = layout
                .places
                .iter()
                .take(20)
                .map(|place| place.cadvisor.read(&query::CPU_RATE, &[], day))
                .collect();
            for read in reads {
                if !client.labels(None, &read).await?.is_empty() {
                    survey.days_with_data = Some(survey.days_with_data.unwrap_or(0) + 1);
                    break;
                }
            }
        }
        Ok(survey)
    })
}

impl Survey {
    fn note_names(&mut self, names: &std::collections::BTreeSet<String>) {
        let used = [
            &query::CONTAINER_DETAIL,
            &query::POD_DETAIL,
            &query::OWNERSHIP,
            &query::NAMESPACE_STATE,
            &query::NODE_SIZE,
            &query::JVM_DETAIL,
            &query::JVM_COROOT,
        ];
        self.metrics = used
            .iter()
            .flat_map(|query| &query.names)
            .filter(|name| names.contains(*name))
            .cloned()
            .collect();
    }

    fn describe(&mut self, layout: &Layout, client: &super::Client) {
        self.note_names(&layout.names);
        self.window = layout.window;
        self.remote_read = client.uses_remote_read();
        self.spacing_seconds = Some(crate::model::stats::rounded(layout.spacing, 1));
        self.namespaces = layout.places.len();
        self.clusters = layout
            .places
            .iter()
            .filter_map(|place| place.cluster.clone())
            .collect();
        self.container_ids = layout.cadvisor_labels.contains("id");
        self.exported_labels = layout.state_labels.contains("exported_namespace");
    }
}

impl super::Prometheus {
    /// What is known without asking the server more.
    pub fn survey(&self) -> Survey {
        let mut survey = Survey::default();
        survey.describe(&self.layout, &self.client);
        survey
    }
}
