//! What matters most in a report: its top, and the message that is posted.

use serde_json::{Value, json};

use super::document::{Block, Document, at_most};
use crate::model::advice::workload_path;
use crate::model::finding::{count, word};
use crate::model::stats::rounded;
use crate::weekly::{LEADERS, Nodes, Pick, Report, Trouble};

/// Slack refuses a longer section, and Teams a message over 28 KB. Slack's own total is about half of that.
const MAX_SECTION_LETTERS: usize = 3000;
const MAX_MESSAGE_BYTES: usize = 12_000;
const MAX_LINE_LETTERS: usize = 400;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Service {
    Slack,
    Teams,
    Json,
}

fn nodes(nodes: &Nodes) -> String {
    format!(
        "With room to lose a node, today's requests need {}, and there are {}. With these changes they need {}, and with all the advice {}.",
        count(nodes.needed_today, "node"),
        nodes.today,
        nodes.needed_with_top_five,
        nodes.needed_with_advice
    )
}

impl Report {
    /// Namespaces whose ratios have crossed into a more urgent verdict.
    fn looser(&self) -> impl Iterator<Item = String> {
        self.namespaces.iter().filter_map(|own| {
            let (now, before) = (&own.standing.figures, own.standing.previous.as_ref()?);
            let (is, was) = now.ratio_verdict.zip(before.ratio_verdict)?;
            let [cpu, memory] = [
                (before.cpu_ratio, now.cpu_ratio),
                (before.memory_ratio, now.memory_ratio),
            ]
            .map(|(before, now)| {
                before.zip(now).map_or("-".to_owned(), |(before, now)| {
                    format!("{} → {}", rounded(before, 2), rounded(now, 2))
                })
            });
            let is_worse = is > was && now.has_enough_data() && before.has_enough_data();
            is_worse.then(|| {
                format!(
                    "{}: {}, and was {}. Its CPU ratio went {cpu}, and its memory ratio {memory}.",
                    own.name(),
                    word(&is),
                    word(&was)
                )
            })
        })
    }

    /// Each list has at most `most` lines.
    pub fn digest(&self, title: &str, most: usize) -> Document {
        let (mut document, currency) = (Document::default(), self.currency.as_deref());
        document.section(
            format!("{title}: {}", word(&self.total.figures.verdict)),
            self.total.sentences(currency),
        );
        let troubles = |got_worse: bool| {
            let line = |own: &Trouble| {
                format!(
                    "{}: {}.",
                    workload_path(own.cluster.as_deref(), &own.namespace, &own.workload),
                    own.what.join("; ")
                )
            };
            self.troubles
                .iter()
                .filter(move |own| (own.got_worse == Some(true)) == got_worse)
                .map(line)
        };
        document.section(
            "Got worse",
            at_most(most, troubles(true).chain(self.looser())),
        );
        document.section("In trouble", at_most(most, troubles(false)));
        let changes = self.changes.iter().map(|own| {
            format!(
                "{} ({}): {}; {}.",
                own.path(),
                own.change.summary(),
                word(&own.change.verdict),
                own.change.reasons.join("; ")
            )
        });
        let verdicts = self
            .changes
            .chunk_by(|a, b| a.change.verdict == b.change.verdict);
        let counts = Vec::from_iter(
            verdicts.map(|alike| format!("{} {}", alike.len(), word(&alike[0].change.verdict))),
        );
        let tally = match self.changes.len() {
            0 => "No request or limit was seen to change.".to_owned(),
            all => format!("{}: {}.", count(all, "change"), counts.join(", ")),
        };
        document.section(
            "What changes did",
            [tally].into_iter().chain(at_most(most, changes)),
        );
        let worth = |pick: &Pick| format!("{}: {}.", pick.path(), pick.freed_cell(currency));
        let five = self.free_most.iter().take(LEADERS).map(worth);
        document.section("Worth most", five.chain(self.nodes.as_ref().map(nodes)));
        document
    }

    /// The body to post: the fullest digest that fits.
    pub fn message(&self, team: Option<&str>, service: Service) -> Value {
        let title = format!(
            "bootfit, {}{}",
            team.map_or_default(|team| format!("{team}, ")),
            self.window
        );
        let mut most = super::weekly::LINES_SHOWN;
        loop {
            let sections = sections(self.digest(&title, most));
            let body = match service {
                Service::Slack => slack(&sections),
                Service::Teams => teams(&sections),
                Service::Json => {
                    let sections = Vec::from_iter(
                        sections
                            .iter()
                            .map(|(title, lines)| json!({"title": title, "lines": lines})),
                    );
                    json!({"schema": self.schema, "team": team, "window": self.window, "total": self.total.figures, "sections": sections})
                }
            };
            if most == 0 || body.to_string().len() <= MAX_MESSAGE_BYTES {
                return body;
            }
            most -= 1;
        }
    }
}

type Section = (String, Vec<String>);

/// A chat makes a link of anything like a host, and a mention of `@here`. A word joiner stops both, and does not show.
fn inert(text: &str) -> String {
    let letters = Vec::from_iter(
        text.chars()
            .filter(|letter| !letter.is_control())
            .take(MAX_LINE_LETTERS),
    );
    let mut inert = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let next = letters.get(index + 1).copied().unwrap_or(' ');
        let is_active = matches!((letter, next), ('@' | '<', _) | (':', '/') | (']', '('))
            || (*letter == '.' && next.is_alphabetic());
        inert.push(*letter);
        inert.extend(is_active.then_some('\u{2060}'));
    }
    inert
        + if letters.len() == MAX_LINE_LETTERS {
            "…"
        } else {
            ""
        }
}

fn sections(document: Document) -> Vec<Section> {
    let mut sections: Vec<Section> = Vec::new();
    for block in document.0 {
        match (block, sections.last_mut()) {
            (Block::Heading(title), _) => sections.push((inert(&title), Vec::new())),
            (Block::List(lines), Some(last)) => last.1.extend(lines.iter().map(|line| inert(line))),
            _ => {}
        }
    }
    sections
}

/// Block Kit, with plain text only.
fn slack(sections: &[Section]) -> Value {
    const MAX_HEADER_LETTERS: usize = 150;
    let block = |kind: &str, text: &str| json!({"type": kind, "text": {"type": "plain_text", "text": text, "emoji": false}});
    let mut blocks = Vec::new();
    for (title, lines) in sections {
        blocks.push(block(
            "header",
            &String::from_iter(title.chars().take(MAX_HEADER_LETTERS)),
        ));
        // A line is twice as long at most, once it is made inert.
        for part in lines.chunks(MAX_SECTION_LETTERS / (2 * MAX_LINE_LETTERS + 5)) {
            blocks.push(block(
                "section",
                &Vec::from_iter(part.iter().map(|line| format!("• {line}"))).join("\n"),
            ));
        }
    }
    // The notification's text is markup, so it has no names.
    json!({"text": "The bootfit report", "blocks": blocks, "unfurl_links": false})
}

/// An Adaptive Card. Unlike a `TextBlock`, a `TextRun` is not read as Markdown.
fn teams(sections: &[Section]) -> Value {
    let paragraph = |text: &str, weight: &str| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, "weight": weight}]});
    let mut body = Vec::new();
    for (title, lines) in sections {
        body.push(paragraph(title, "Bolder"));
        body.extend(lines.iter().map(|line| paragraph(line, "Default")));
    }
    let card = json!({"$schema": "http://adaptivecards.io/schemas/adaptive-card.json", "type": "AdaptiveCard", "version": "1.2", "body": body});
    json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card}]})
}
