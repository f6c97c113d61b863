//! The markup that every page shares.

use base64::Engine;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use crate::model::advice::Advice;
use crate::report::document::{Block, Document};

const STYLE: &str = include_str!("page.css");
const STYLE_WITHOUT_SCRIPT: &str = include_str!("no-script.css");
pub const SCRIPT: &str = include_str!("page.js");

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

pub fn namespace_route(advice: &Advice) -> String {
    route(advice.cluster.as_deref(), &[&advice.namespace])
}

pub fn container_route(advice: &Advice) -> String {
    route(
        advice.cluster.as_deref(),
        &[
            &advice.namespace,
            advice.kind.as_str(),
            &advice.workload,
            &advice.container,
        ],
    )
}

pub fn namespace_link(cluster: Option<&str>, namespace: &str) -> Markup {
    html! { a href={ "#" (route(cluster, &[namespace])) } { @if let Some(cluster) = cluster { (cluster) ":" } (namespace) } }
}

pub fn charts(svgs: &[String], description: &str) -> Markup {
    html! { div.charts { @for svg in svgs { figure role="img" aria-label=(description) { (PreEscaped(svg)) } } } }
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

/// The policy lets the page load nothing, and run no script but its own.
pub fn head(title: &str) -> Markup {
    let script_hash = base64::prelude::BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content={ "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-" (script_hash) "'" };
            link rel="icon" href="data:,";
            title { (title) }
            style { (PreEscaped(STYLE)) }
            noscript { style { (PreEscaped(STYLE_WITHOUT_SCRIPT)) } }
        }
    }
}

/// A page of a document and a few charts, with nothing to click.
pub fn plain_page(title: &str, svgs: &[String], document: &Document) -> String {
    let body =
        html! { h1 { (title) } (blocks(document)) (charts(svgs, "A chart of the figures above")) };
    html! { (DOCTYPE) html lang="en" { (head(title)) body { (body) } } }.into_string()
}
