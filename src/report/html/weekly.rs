//! The weekly report's part of the page.

use anyhow::Result;
use maud::{Markup, html};

use super::parts::{blocks, charts, namespace_link, route, sortable};
use crate::model::finding::word;
use crate::report::chart::bars::Bars;
use crate::report::weekly::{COLUMNS, Cells, LINES_SHOWN};
use crate::weekly::{NamespaceReport, Pick, Report, TeamReport, Verdict};

fn verdict(verdict: Verdict) -> Markup {
    html! { span.flag.good[verdict == Verdict::Healthy].critical[verdict >= Verdict::OverRequested] { (word(&verdict)) } }
}

fn row(name: &Markup, own: Verdict, cells: &Cells) -> Markup {
    html! {
        tr {
            td { (name) }
            td data-sort=[cells[1].1] { (verdict(own)) }
            @for (text, order) in &cells[2..] { td data-sort=(order.unwrap_or(-1.0)) { (text) } }
        }
    }
}

fn drawn(chart: Option<Bars>, description: &str) -> Result<Markup> {
    let svgs = chart.map(|chart| chart.panel_svgs()).transpose()?;
    Ok(charts(&svgs.unwrap_or_default(), description))
}

/// Within the folder of the fleet's page.
pub fn team_file(team: &str, extension: &str) -> String {
    format!("teams/{}.{extension}", crate::files::safe_name(&[team]))
}

fn teams(teams: &[TeamReport], are_linked: bool) -> Markup {
    let rows = html! {
        @for TeamReport { team, standing } in teams {
            @let name = html! { a href=[are_linked.then(|| team_file(team, "html"))] { (team) } };
            (row(&name, standing.figures.verdict, &standing.cells(String::new(), None)))
        }
    };
    html! { @if !teams.is_empty() { h2 { "Teams" } (sortable("teams", &[&["Team"], &COLUMNS[1..]].concat(), rows)) } }
}

/// Without the script, it leads to the workload's namespace.
fn workload_link(pick: &Pick) -> Markup {
    let [namespace, workload] = [1, 3].map(|depth| {
        route(
            pick.cluster.as_deref(),
            &[&pick.namespace, pick.kind.as_str(), &pick.workload][..depth],
        )
    });
    html! { a href={ "#" (namespace) } data-href={ "#" (workload) } { (pick.path()) } }
}

/// `has_team_pages` says that those lie beside this one.
pub fn overview(report: &Report, threshold: f64, has_team_pages: bool) -> Result<Markup> {
    let rows = html! {
        @for own in &report.namespaces {
            (row(&namespace_link(own.cluster.as_deref(), &own.namespace), own.standing.figures.verdict, &own.cells()))
        }
    };
    Ok(html! {
        (blocks(&report.digest("In all", LINES_SHOWN)))
        (drawn(report.total.trend_chart("In all", threshold), "Requests over usage, window by window")?)
        (teams(&report.teams, has_team_pages))
        h2 { "Namespaces" }
        (sortable("namespaces", &COLUMNS, rows))
        @if let Some(legend) = report.legend() { p.muted { (legend) } }
        (drawn(Some(report.chart(threshold)), "Requests over usage, by namespace")?)
        @for (title, column, picks) in report.lists() {
            h2 { (title) }
            div.scroll { table {
                thead { tr { th { "Workload" } th { (column) } th { "Advice" } } }
                tbody { @for (pick, figure) in picks {
                    tr { td { (workload_link(pick)) } td.long { (figure) } td.long { @for line in pick.advice() { div { (line) } } } }
                } }
            } }
        }
    })
}

/// What heads each namespace's view, by its route.
pub fn notes(report: &Report, threshold: f64) -> Result<Vec<(String, Markup)>> {
    let note = |own: &NamespaceReport| {
        let markup = html! {
            h2 { (own.name()) " " (verdict(own.standing.figures.verdict)) }
            ul { @for sentence in own.sentences(report.currency.as_deref()) { li { (sentence) } } }
            (drawn(own.standing.trend_chart(&own.name(), threshold), "Requests over usage, window by window")?)
        };
        Ok((route(own.cluster.as_deref(), &[&own.namespace]), markup))
    };
    report.namespaces.iter().map(note).collect()
}
