//! One self-contained page: the fleet, its namespaces, and each container.

mod entry;
mod parts;
pub mod weekly;

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use self::entry::Entry;
pub use self::parts::plain_page;
use self::parts::{
    SCRIPT, container_route, head, namespace_link, namespace_route, route, sortable,
};
use super::advice::{FIELDS, advised_change, flags, legend, request_notes, total_change};
use super::{explain, or_dash};
use crate::model::advice::{Advice, request_totals};
use crate::model::finding::{Severity, count, word};
use crate::model::resources::{Field, Resource};
use crate::model::time::{Window, readable_duration};
use crate::sizing::rank::worth;

/// Rows laid out before "show all" is pressed.
const ROWS_SHOWN: usize = 200;
/// The worst containers can be read without the script.
const OPEN_CONTAINERS: usize = 30;

pub struct Page<'a> {
    pub title: &'a str,
    pub window: Window,
    /// Worst first.
    pub entries: Vec<&'a Entry<'a>>,
    /// Above the containers on the fleet's view. `None` gives a table of namespace totals.
    pub overview: Option<Markup>,
    /// Above the containers on a namespace's view, by its route.
    pub namespace_notes: Vec<(String, Markup)>,
}

fn needs_attention(advice: &&Advice) -> bool {
    advice.severity() > Some(Severity::Info)
}

/// What the advice frees of a request over all replicas, or of a limit in each.
fn freed(advice: &Advice, field: Field) -> f64 {
    let pods = if field.is_limit() {
        1.0
    } else {
        f64::from(advice.replicas)
    };
    pods * (advice.held()[field].unwrap_or(0.0) - advice.held_with_advice()[field].unwrap_or(0.0))
}

fn row(index: usize, advice: &Advice) -> Markup {
    let boot = advice.startup.and_then(|startup| startup.seconds);
    let (address, is_open) = (
        format!("#{}", container_route(advice)),
        index < OPEN_CONTAINERS,
    );
    let words = Vec::from_iter(
        advice
            .findings
            .iter()
            .flat_map(|finding| [word(&finding.id), word(&finding.severity)]),
    );
    let [cores, bytes] = Resource::ALL.map(|resource| freed(advice, resource.request()));
    let is_critical = |flag: &str| {
        advice
            .findings
            .iter()
            .any(|finding| finding.severity == Severity::Critical && word(&finding.id) == flag)
    };
    html! {
        tr data-namespace=(namespace_route(advice)) data-words=(words.join(" ")) hidden[index >= ROWS_SHOWN] {
            td {
                a href=[is_open.then_some(&address)] data-href=[(!is_open).then_some(&address)] { (advice.path()) }
                @if let Some(role) = explain::role(advice) { " " small.muted { (role) } }
            }
            td.long data-sort=(advice.severity().map_or(0, |severity| severity as u8 + 1)) {
                @for flag in flags(advice) { span.flag.critical[is_critical(&flag)] { (flag) } " " }
            }
            td data-sort=(advice.replicas) { (advice.replicas) }
            td data-sort=(boot.unwrap_or(-1.0)) { (or_dash(boot, readable_duration)) }
            @for field in FIELDS {
                td data-sort=(freed(advice, field) as f32) {
                    (advised_change(advice, field))
                    @if field == Field::CpuRequest { @for note in request_notes(advice) { div.muted { (note) } } }
                }
            }
            td data-sort=(worth(cores, bytes) as f32) {
                (Resource::Cpu.readable_total(cores)) "\n" (Resource::Memory.readable_total(bytes))
            }
            td data-sort=(advice.confidence as u8) { (word(&advice.confidence)) }
        }
    }
}

impl Page<'_> {
    fn advised(&self) -> impl Iterator<Item = &Advice> + Clone {
        self.entries.iter().map(|entry| entry.advice)
    }

    fn by_namespace(&self) -> IndexMap<(Option<&str>, &str), Vec<&Advice>> {
        let mut namespaces: IndexMap<_, Vec<&Advice>> = IndexMap::new();
        for advice in self.advised() {
            namespaces
                .entry((advice.cluster.as_deref(), &*advice.namespace))
                .or_default()
                .push(advice);
        }
        namespaces
    }

    pub fn render(&self) -> Result<String> {
        let views = self
            .entries
            .iter()
            .enumerate()
            .map(|(index, entry)| entry.view(index < OPEN_CONTAINERS));
        let views = views.collect::<Result<Vec<_>>>()?;
        let page = html! {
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
                        (self.cards())
                        @match &self.overview { Some(overview) => (overview), None => (self.namespace_totals()) }
                    }
                    (self.namespace_views())
                    section #list { (self.containers()) }
                    @for view in views { (view) }
                    script { (PreEscaped(SCRIPT)) }
                }
            }
        };
        Ok(page.into_string())
    }

    fn cards(&self) -> Markup {
        let serious = self.advised().filter(needs_attention).count();
        html! {
            div.cards {
                @for resource in Resource::ALL {
                    div {
                        span.muted { "Requests for " (resource.title()) ", with the advice" }
                        strong { (total_change(resource, request_totals(self.advised(), resource))) }
                    }
                }
                div { span.muted { "Need attention" } strong { (serious) " of " (count(self.entries.len(), "container")) } }
            }
        }
    }

    fn namespace_views(&self) -> Markup {
        let notes: HashMap<&String, &Markup> = self
            .namespace_notes
            .iter()
            .map(|(route, notes)| (route, notes))
            .collect();
        html! {
            @for ((cluster, namespace), containers) in self.by_namespace() {
                @let route = route(cluster, &[namespace]);
                section.view.namespace id=(route) {
                    @if let Some(notes) = notes.get(&route) { (notes) } @else {
                        h2 { (namespace_link(cluster, namespace)) }
                        @for resource in Resource::ALL {
                            p { "Requests for " (resource.title()) ": " (total_change(resource, request_totals(containers.iter().copied(), resource))) }
                        }
                    }
                }
            }
        }
    }

    fn namespace_totals(&self) -> Markup {
        let rows = html! {
            @for ((cluster, namespace), containers) in self.by_namespace() {
                @let serious = containers.iter().copied().filter(needs_attention).count();
                tr {
                    td { (namespace_link(cluster, namespace)) }
                    td data-sort=(containers.len()) { (containers.len()) }
                    td data-sort=(serious) { (serious) }
                    @for resource in Resource::ALL {
                        @let sums = request_totals(containers.iter().copied(), resource);
                        td data-sort=(sums.0 - sums.1) { (total_change(resource, sums)) }
                    }
                }
            }
        };
        let titles = [
            "Namespace",
            "Containers",
            "Need attention",
            "CPU requests",
            "Memory requests",
        ];
        html! { h2 { "Namespaces" } (sortable("namespaces", &titles, rows)) }
    }

    fn containers(&self) -> Markup {
        let rows =
            html! { @for (index, advice) in self.advised().enumerate() { (row(index, advice)) } };
        let titles = [
            "Container",
            "Findings",
            "Pods",
            "Boot",
            "CPU request",
            "CPU limit",
            "Memory request",
            "Memory limit",
            "Frees",
            "Confidence",
        ];
        html! {
            h2 { "Containers" }
            input #search type="search" placeholder="Search names, findings and severities" aria-label="Search names, findings and severities";
            div #rows data-shown=(ROWS_SHOWN) { (sortable("containers", &titles, rows)) }
            p { span.muted #tally {} " " button #more type="button" hidden { "Show all" } }
            p.muted { "Values are for one pod. Frees is for all its pods, and a request sorts by that." }
            @for line in legend(self.advised()) { p.muted { (line) } }
        }
    }
}
