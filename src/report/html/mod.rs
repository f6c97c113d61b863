//! One self-contained page: the fleet, its namespaces, and each workload.
//!
//! Details wait in `<template>`s and charts stay compressed until they are opened, so that
//! thousands of containers still load quickly.

pub mod weekly;

use crate::model::resources::Field;
use std::io::Write;

use anyhow::Result;
use base64::Engine;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::advice::{FIELDS, advised_change, flags, legend, request_notes, total_change};
use super::document::{Block, Document};
use super::{explain, or_dash};
use crate::model::advice::{Advice, request_totals};
use crate::model::finding::{Severity, count, word};
use crate::model::profile::Start;
use crate::model::resources::Resource;
use crate::model::time::{Window, readable_duration};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const STARTS_LISTED: usize = 20;
/// Rows laid out before "show all" is pressed.
const ROWS_SHOWN: usize = 200;

/// A container, and its part of the page.
pub struct Entry<'a> {
    advice: &'a Advice,
    details: Markup,
}

pub struct Page<'a> {
    pub title: &'a str,
    pub window: Window,
    /// Worst first.
    pub entries: Vec<Entry<'a>>,
    /// Above the containers on the fleet's view. `None` gives a table of namespace totals.
    pub overview: Option<Markup>,
    /// Above the containers on a namespace's view, by its [`route`].
    pub namespace_notes: Vec<(String, Markup)>,
}

/// The address of a view, after the `#`.
pub fn route(cluster: Option<&str>, parts: &[&str]) -> String {
    const KEPT: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    cluster
        .iter()
        .chain(parts)
        .map(|part| format!("/{}", percent_encoding::utf8_percent_encode(part, KEPT)))
        .collect()
}

fn namespace_route(advice: &Advice) -> String {
    route(advice.cluster.as_deref(), &[&advice.namespace])
}

pub fn workload_route(advice: &Advice) -> String {
    route(
        advice.cluster.as_deref(),
        &[&advice.namespace, advice.kind.as_str(), &advice.workload],
    )
}

impl<'a> Entry<'a> {
    pub fn new(advice: &'a Advice, starts: &[Start], svgs: &[String]) -> Result<Self> {
        let charts = svgs
            .iter()
            .map(|svg| {
                chart(
                    svg,
                    &format!("CPU, memory and throttling of {}", advice.path()),
                )
            })
            .collect::<Result<Vec<_>>>()?;
        let details = html! {
            template data-workload=(workload_route(advice)) {
                article {
                    h2 { (advice.path()) " " small { (advice.kind) ", " (word(&advice.status)) } }
                    (blocks(&explain::verdict(advice)))
                    div.charts { @for chart in charts { (chart) } }
                    (blocks(&explain::arithmetic(advice)))
                    (blocks(&explain::evidence(advice)))
                    (blocks(&explain::starts(&starts[starts.len().saturating_sub(STARTS_LISTED)..])))
                    @if starts.len() > STARTS_LISTED { p { "The latest " (STARTS_LISTED) " starts; bootfit explain lists them all." } }
                }
            }
        };
        Ok(Self { advice, details })
    }
}

/// A chart that the page unpacks when it is shown.
pub fn chart(svg: &str, description: &str) -> Result<Markup> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(2));
    packed.write_all(svg.as_bytes())?;
    Ok(
        html! { figure role="img" aria-label=(description) data-chart=(base64::prelude::BASE64_STANDARD.encode(packed.finish()?)) {} },
    )
}

pub fn blocks(document: &Document) -> Markup {
    html! {
        @for block in &document.0 {
            @match block {
                Block::Heading(text) => h2 { (text) },
                Block::Text(text) => p { (text) },
                Block::List(items) => ul { @for item in items { li { (item) } } },
                Block::Code { text, .. } => div.code { button.copy type="button" { "Copy" } pre { (text) } },
                Block::Table(rows) => div.scroll { table.plain {
                    thead { tr { @for title in &rows[0] { th { (title) } } } }
                    tbody { @for row in &rows[1..] { tr { @for cell in row { td.long[cell.len() > 40] { (cell) } } } } }
                } },
            }
        }
    }
}

/// A table whose headers sort it. A cell's `data-sort` number, if it has one, stands for its text.
pub fn sortable(id: &str, titles: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll { table.sortable id=(id) {
            thead { tr { @for title in titles { th { button type="button" { (title) } } } } }
            tbody { (rows) }
        } }
    }
}

pub fn namespace_link(cluster: Option<&str>, namespace: &str) -> Markup {
    html! { a href={ "#" (route(cluster, &[namespace])) } { @if let Some(cluster) = cluster { (cluster) ":" } (namespace) } }
}

/// The policy lets the page load nothing, and run no script but its own.
fn head(title: &str) -> Markup {
    let script_hash = base64::prelude::BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content={ "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-" (script_hash) "'" };
            link rel="icon" href="data:,";
            title { (title) }
            style { (PreEscaped(STYLE)) }
        }
    }
}

/// A page of a few charts and a document, with nothing to click.
pub fn plain_page(title: &str, svgs: &[String], document: &Document) -> String {
    let charts = html! { div.charts { @for svg in svgs { figure { (PreEscaped(svg)) } } } };
    html! { (DOCTYPE) html lang="en" { (head(title)) body { h1 { (title) } (blocks(document))
    (charts) } } }
    .into_string()
}

impl Page<'_> {
    pub fn render(&self) -> String {
        let all = || self.entries.iter().map(|entry| entry.advice);
        let serious = all()
            .filter(|advice| advice.severity() > Some(Severity::Info))
            .count();
        html! {
            (DOCTYPE)
            html lang="en" {
                (head(self.title))
                body {
                    header {
                        h1 { a href="#" { (self.title) } }
                        p.muted { (readable_duration(self.window.seconds())) ", " (self.window) }
                        nav #trail aria-label="Where you are" {}
                    }
                    section #fleet {
                        div.cards {
                            @for resource in Resource::ALL {
                                div { span.muted { "Requests for " (resource.title()) ", with the advice" } strong { (total_change(resource, request_totals(all(), resource))) } }
                            }
                            div { span.muted { "Need attention" } strong { (serious) " of " (count(self.entries.len(), "container")) } }
                        }
                        @for line in legend(all()) { p.muted { (line) } }
                        @match &self.overview { Some(overview) => (overview), None => (self.namespace_totals()) }
                    }
                    section #details {}
                    section #list {
                        h2 { "Containers" }
                        input #search type="search" placeholder="Search names and findings" aria-label="Search names and findings";
                        (self.containers())
                        p { span.muted #tally {} " " button #more type="button" hidden { "Show all" } }
                    }
                    @for (route, notes) in &self.namespace_notes { template data-namespace=(route) { (notes) } }
                    @for entry in &self.entries { (entry.details) }
                    script { (PreEscaped(SCRIPT)) }
                }
            }
        }
        .into_string()
    }

    fn namespace_totals(&self) -> Markup {
        let mut namespaces: indexmap::IndexMap<(Option<&str>, &str), Vec<&Advice>> =
            indexmap::IndexMap::new();
        for Entry { advice, .. } in &self.entries {
            namespaces
                .entry((advice.cluster.as_deref(), &advice.namespace))
                .or_default()
                .push(advice);
        }
        let rows = html! {
            @for ((cluster, namespace), containers) in &namespaces {
                @let serious = containers.iter().filter(|advice| advice.severity() > Some(Severity::Info)).count();
                tr {
                    td { (namespace_link(*cluster, namespace)) }
                    td data-sort=(containers.len()) { (containers.len()) }
                    td data-sort=(serious) { (serious) }
                    @for resource in Resource::ALL {
                        @let sums = request_totals(containers.iter().copied(), resource);
                        td data-sort=(sums.0 - sums.1) { (total_change(resource, sums)) }
                    }
                }
            }
        };
        html! { h2 { "Namespaces" } (sortable("namespaces", &["Namespace", "Containers", "Need attention", "CPU requests", "Memory requests"], rows)) }
    }

    fn containers(&self) -> Markup {
        let rows = html! {
            @for (index, Entry { advice, .. }) in self.entries.iter().enumerate() {
                @let boot = advice.startup.and_then(|startup| startup.seconds);
                tr data-namespace=(namespace_route(advice)) hidden[index >= ROWS_SHOWN] {
                    td { a href={ "#" (workload_route(advice)) } { (advice.path()) } }
                    td data-sort=(boot.unwrap_or(-1.0)) { (or_dash(boot, readable_duration)) }
                    @for field in FIELDS { td data-sort=(advice.outcome()[field].unwrap_or(-1.0)) { (advised_change(advice, field)) @if field == Field::CpuRequest { @for note in request_notes(advice) { div.muted { (note) } } } } }
                    td data-sort=(advice.confidence as u8) { (word(&advice.confidence)) }
                    td.long data-sort=(advice.severity().map_or(0, |severity| severity as u8 + 1)) {
                        @for flag in flags(advice) {
                            @let is_critical = advice.findings.iter().any(|finding| finding.severity == Severity::Critical && word(&finding.id) == flag);
                            span.flag.critical[is_critical] { (flag) } " "
                        }
                    }
                }
            }
        };
        let titles = [
            "Container",
            "Boot",
            "CPU request",
            "CPU limit",
            "Memory request",
            "Memory limit",
            "Confidence",
            "Findings",
        ];
        html! { div #rows data-shown=(ROWS_SHOWN) { (sortable("containers", &titles, rows)) } }
    }
}
