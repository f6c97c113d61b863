//! Where a store's data ends.

use anyhow::Result;

use super::layout::Scope;
use super::queries;
use crate::console::warn;
use crate::model::time::{HOUR, MINUTE, Window, timestamp};
use crate::source::prometheus::http::client::Client;
use crate::source::prometheus::wire::selector::{Query, Read};

/// Under the five-minute look-back, so that no sample falls between steps.
const STEP: f64 = 4.0 * MINUTE;
/// An exporter that has been silent for this long has stopped, and is not merely between scrapes.
const SILENT_SECONDS: f64 = 150.0;

#[derive(Clone, Debug)]
pub struct Ends {
    /// cAdvisor's newest sample, and a namespace that has samples about then.
    usage: Option<(f64, String)>,
    /// kube-state-metrics' newest sample.
    state: Option<f64>,
}

pub async fn find(client: &Client, scope: &Scope, window: Window) -> Result<Ends> {
    let (usage, state) = tokio::try_join!(
        newest(client, scope, &queries::CPU, window),
        newest(client, scope, scope.state_exporter(), window)
    )?;
    Ok(Ends {
        usage,
        state: state.map(|(time, _)| time),
    })
}

/// Looks at the last moment first, then further and further back.
async fn newest(
    client: &Client,
    scope: &Scope,
    query: &Query,
    window: Window,
) -> Result<Option<(f64, String)>> {
    let expression = |selector: String| format!("max by (namespace) (timestamp({selector}))");
    let (mut slice, mut step) = (Window::new(window.end.floor(), window.end.floor()), 1.0);
    while slice.end > window.start {
        let found = client
            .evaluate(expression, scope.read(&[query], slice), step)
            .await?;
        let mut each: Vec<(&str, f64)> = found
            .iter()
            .filter_map(|series| Some((series.labels.get("namespace"), series.samples.last()?.1)))
            .collect();
        each.sort_by(|a, b| a.0.cmp(b.0));
        if let Some(newest) = each.iter().map(|own| own.1).reduce(f64::max) {
            let live = each.iter().find(|own| own.1 >= newest - MINUTE);
            return Ok(live
                .filter(|_| newest >= window.start)
                .map(|own| (newest, own.0.to_owned())));
        }
        let length = (4.0 * slice.seconds()).clamp(30.0 * MINUTE, 10_000.0 * STEP);
        (slice, step) = (
            Window::new((slice.start - length).max(window.start), slice.start),
            STEP,
        );
    }
    Ok(None)
}

impl Ends {
    /// The window less an empty end; `None` when it has no usage at all.
    pub fn trim(&self, asked: Window) -> Option<Window> {
        let usage = self.usage.as_ref()?.0;
        let (newest, whose) = match self.state {
            // Without object state, running workloads would look gone.
            Some(state) if (SILENT_SECONDS..HOUR).contains(&(usage - state)) => {
                (state, " of kube-state-metrics")
            }
            // A store whose only pods are jobs has usage only while one runs.
            Some(state) => (state.max(usage), ""),
            None => (usage, ""),
        };
        if asked.end - newest <= SILENT_SECONDS {
            return Some(asked);
        }
        warn(&format!(
            "the newest sample{whose} is from {}; the window ends there",
            timestamp(newest)
        ));
        Some(Window::new(asked.start, newest.ceil()))
    }

    /// When to look at objects.
    pub fn state_end(&self, window: Window) -> f64 {
        self.state
            .filter(|state| window.end - state > SILENT_SECONDS)
            .map_or(window.end, f64::ceil)
    }

    /// A small read that has CPU samples.
    pub fn recent_read(&self, scope: &Scope) -> Option<Read> {
        let (time, namespace) = self.usage.clone()?;
        Some(scope.of_namespaces(
            &queries::CPU,
            vec![namespace],
            Window::ending(time.ceil(), 5.0 * MINUTE),
        ))
    }
}
