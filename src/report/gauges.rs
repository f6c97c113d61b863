//! The weekly report as OpenMetrics.

use crate::weekly::{NamespaceReport, Report};

impl Report {
    /// Gauges for a dashboard. An unknown figure has no sample.
    pub fn open_metrics(&self) -> String {
        type Samples = Vec<(&'static str, Option<f64>)>;
        let count = |kills: Option<usize>| kills.map(|kills| kills as f64);
        type Gauge<'a> = (&'a str, &'a str, &'a dyn Fn(&NamespaceReport) -> Samples);
        let gauges: [Gauge; 6] = [
            ("request_usage_ratio", "Requests over usage.", &|own| {
                vec![
                    (",resource=\"cpu\"", own.standing.figures.cpu_ratio),
                    (",resource=\"memory\"", own.standing.figures.memory_ratio),
                ]
            }),
            (
                "advised_request_usage_ratio",
                "The same with the advice.",
                &|own| {
                    vec![
                        (",resource=\"cpu\"", own.standing.advised_cpu_ratio),
                        (",resource=\"memory\"", own.standing.advised_memory_ratio),
                    ]
                },
            ),
            (
                "throttled_ratio",
                "Share of CFS periods throttled.",
                &|own| {
                    vec![
                        (",age=\"young\"", own.standing.figures.young_throttled_ratio),
                        (",age=\"old\"", own.standing.figures.old_throttled_ratio),
                    ]
                },
            ),
            ("oom_kills", "OOM kills in the window.", &|own| {
                vec![
                    (
                        ",phase=\"startup\"",
                        count(own.standing.figures.startup_oom_kills),
                    ),
                    (
                        ",phase=\"steady\"",
                        count(own.standing.figures.steady_oom_kills),
                    ),
                ]
            }),
            ("ready_seconds", "Typical time to Ready.", &|own| {
                vec![("", own.standing.figures.ready_seconds)]
            }),
            (
                "coverage_ratio",
                "Share of the window that has data.",
                &|own| vec![("", Some(own.standing.figures.coverage))],
            ),
        ];
        let quoted = |text: &str| {
            text.replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
        };
        let mut text = String::new();
        for (name, help, samples) in gauges {
            text += &format!(
                "# TYPE bootfit_namespace_{name} gauge\n# HELP bootfit_namespace_{name} {help}\n"
            );
            for own in &self.namespaces {
                let cluster = own
                    .cluster
                    .as_ref()
                    .map_or_default(|cluster| format!("cluster=\"{}\",", quoted(cluster)));
                for (labels, value) in samples(own)
                    .into_iter()
                    .filter_map(|(labels, value)| Some((labels, value?)))
                {
                    text += &format!(
                        "bootfit_namespace_{name}{{{cluster}namespace=\"{}\"{labels}}} {value}\n",
                        quoted(&own.namespace)
                    );
                }
            }
        }
        text + "# EOF\n"
    }
}
