//! The namespace report's part of the page.

use anyhow::Result;
use maud::{Markup, html};

use super::{chart, namespace_link, route, sortable};
use crate::model::finding::word;
use crate::report::chart::Chart;
use crate::report::weekly::COLUMNS;
use crate::weekly::{NamespaceReport, Report, Verdict};

fn verdict(verdict: Verdict) -> Markup {
    html! { span.flag.good[verdict == Verdict::Healthy].critical[verdict >= Verdict::OverRequested] { (word(&verdict)) } }
}

pub fn overview(report: &Report, threshold: f64) -> Result<Markup> {
    let rows = html! {
        @for namespace in &report.namespaces {
            @let cells = namespace.cells();
            tr {
                td { (namespace_link(namespace.cluster.as_deref(), &namespace.namespace)) }
                td data-sort=[cells[1].1] { (verdict(namespace.figures.verdict)) }
                @for (text, order) in &cells[2..] { td data-sort=(order.unwrap_or(-1.0)) { (text) } }
            }
        }
    };
    Ok(html! {
        h2 { "Namespaces" }
        (sortable("namespaces", &COLUMNS, rows))
        @if let Some(legend) = report.legend() { p.muted { (legend) } }
        (chart(&report.chart(threshold).svg()?, "Requests over usage for CPU and memory, by namespace")?)
        @for (title, column, picks) in report.lists() {
            h2 { (title) }
            div.scroll { table {
                thead { tr { th { "Workload" } th { (column) } th { "Advice" } } }
                tbody { @for (pick, figure) in picks { tr {
                    td { a href={ "#" (route(pick.cluster.as_deref(), &[&pick.namespace, pick.kind.as_str(), &pick.workload])) } { (pick.path()) } }
                    td { (figure) }
                    td.long { @for line in pick.advice() { div { (line) } } }
                } } }
            } }
        }
    })
}

/// What heads each namespace's view, by its route.
pub fn notes(report: &Report, threshold: f64) -> Result<Vec<(String, Markup)>> {
    let note = |namespace: &NamespaceReport| {
        let markup = html! {
            h2 { (namespace.name()) " " (verdict(namespace.figures.verdict)) }
            ul { @for sentence in namespace.sentences(report.currency.as_deref()) { li { (sentence) } } }
            @if let Some(trend) = namespace.trend_chart(threshold) { (chart(&trend.svg()?, "Requests over usage, window by window")?) }
        };
        Ok((
            route(namespace.cluster.as_deref(), &[&namespace.namespace]),
            markup,
        ))
    };
    report.namespaces.iter().map(note).collect()
}
