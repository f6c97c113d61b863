//! The smallest changes to a document's text that give it a new meaning.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::Value;

use super::Refusal;
use super::render::{Manner, has_members};
use super::tree::{Document, Kind, Member, Node, Quote, measure};

/// The most nodes that are copied out to free a value from an anchor: a `resources` block, not a container.
const MAX_COPIED: usize = 20;

pub type Splice = (Range<usize>, String);

struct Splicer<'a> {
    text: &'a str,
    /// Where each line but the first begins.
    lines: &'a [usize],
    newline: &'a str,
    document: &'a Document,
    /// Anchors whose value has changed, with the new one if they are still there.
    moved: HashMap<usize, Option<Value>>,
    splices: Vec<Splice>,
}

/// What becomes of a collection's members.
struct Fate<'a> {
    /// For each member, its old and new value; `None` if it goes.
    kept: Vec<Option<(&'a Value, &'a Value)>>,
    added: Vec<(Option<&'a str>, &'a Value)>,
}

pub fn reconcile(
    text: &str,
    lines: &[usize],
    newline: &str,
    document: &Document,
    desired: &Value,
) -> Result<Vec<Splice>, Refusal> {
    if document.value == *desired {
        return Ok(Vec::new());
    }
    let mut splicer = Splicer {
        text,
        lines,
        newline,
        document,
        moved: HashMap::new(),
        splices: Vec::new(),
    };
    let quote = if document.is_flow() {
        Quote::Double
    } else {
        Quote::None
    };
    let manner = Manner {
        quote,
        // JSON stays JSON: kustomize reads a patch that starts with `[` as nothing else.
        quoted_keys: document.is_flow()
            && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok(),
        trailing_comma: false,
        unit: splicer.indent_unit(&document.root).unwrap_or(2),
    };
    splicer.node(
        None,
        &document.root,
        (&document.value, desired),
        document.is_flow(),
        manner,
    )?;
    Ok(splicer
        .splices
        .iter()
        .map(|splice| splicer.keeping_comments(splice))
        .collect())
}

fn key(member: &Member) -> Option<&str> {
    member.key.as_ref().map(|key| key.0.as_str())
}

impl<'a> Splicer<'a> {
    fn line_start(&self, at: usize) -> usize {
        self.lines[..self.lines.partition_point(|start| *start <= at)]
            .last()
            .copied()
            .unwrap_or(0)
    }

    fn line_end(&self, at: usize) -> usize {
        let end = self
            .lines
            .get(self.lines.partition_point(|start| *start <= at))
            .map_or(self.text.len(), |next| next - 1);
        at + self.text[at..end].trim_end_matches('\r').len()
    }

    fn before(&self, at: usize) -> &'a str {
        &self.text[self.line_start(at)..at]
    }

    fn indent_at(&self, at: usize) -> &'a str {
        let line = &self.text[self.line_start(at)..];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    /// Where a member's text begins: at its key, at its dash, or in brackets at its value.
    fn start(&self, member: &Member, flow: bool) -> usize {
        let is_dash = |at: &usize| {
            self.text[at + 1..].starts_with(char::is_whitespace)
                && self.before(*at).trim_matches([' ', '-']).is_empty()
        };
        let dash = || {
            self.text[..member.node.span.start]
                .rmatch_indices('-')
                .map(|found| found.0)
                .find(is_dash)
                .filter(|_| !flow)
        };
        member
            .key
            .as_ref()
            .map(|key| key.1.start)
            .or_else(dash)
            .unwrap_or(member.node.span.start)
    }

    fn indent_unit(&self, root: &Node) -> Option<usize> {
        let first_key = |node: &Node| match &node.kind {
            Kind::Collection { members, .. } => members
                .first()?
                .key
                .as_ref()
                .map(|key| key.1.start)
                .filter(|at| self.before(*at).trim().is_empty()),
            _ => None,
        };
        let Kind::Collection { members, .. } = &root.kind else {
            return None;
        };
        members.iter().find_map(|member| {
            self.before(first_key(&member.node)?)
                .len()
                .checked_sub(self.before(first_key(root)?).len())
                .filter(|unit| *unit > 0)
        })
    }

    fn refuse(&self, at: usize, reason: &str) -> Refusal {
        Refusal {
            line: self.text[..at].matches('\n').count() + 1,
            reason: reason.to_owned(),
        }
    }

    fn copyable(&self, at: usize, value: &Value) -> Result<(), Refusal> {
        let reason = "it is shared through an anchor that is too large to copy out: give this container a resources block of its own";
        if measure(value).0 <= MAX_COPIED {
            Ok(())
        } else {
            Err(self.refuse(at, reason))
        }
    }

    fn node(
        &mut self,
        member: Option<&'a Member>,
        node: &'a Node,
        (old, new): (&'a Value, &'a Value),
        in_flow: bool,
        manner: Manner,
    ) -> Result<(), Refusal> {
        if old == new && self.moved.is_empty() {
            return Ok(());
        }
        match &node.kind {
            Kind::Alias(anchor) => {
                if self.moved.get(anchor).map_or(Some(old), Option::as_ref) != Some(new) {
                    self.copyable(node.span.start, new)?;
                    self.replace(member, node, new, in_flow, manner)?;
                }
                return Ok(());
            }
            Kind::Collection { flow, members } => match self.fate(members, old, new) {
                Some(fate) => self.collection(members, fate, *flow, manner)?,
                None if old == new => {}
                None => {
                    self.retire(node);
                    return self.replace(member, node, new, in_flow, manner);
                }
            },
            _ if old == new => {}
            Kind::Scalar(Quote::Literal) => self.literal(node, old, new)?,
            Kind::Scalar(Quote::Folded) => {
                return Err(self.refuse(
                    node.span.start,
                    "it is in a folded block (>): change that to a literal block (|)",
                ));
            }
            Kind::Scalar(quote) if !has_members(new) => {
                let quote = if old.is_string() || *quote != Quote::None {
                    *quote
                } else {
                    manner.quote
                };
                self.splices
                    .push((node.span.clone(), Manner { quote, ..manner }.scalar(new)));
            }
            _ => {
                self.retire(node);
                return self.replace(member, node, new, in_flow, manner);
            }
        }
        if node.anchor != 0 && old != new {
            self.moved.insert(node.anchor, Some(new.clone()));
        }
        Ok(())
    }

    /// Notes that the anchors in a node are gone.
    fn retire(&mut self, node: &Node) {
        if node.anchor != 0 {
            self.moved.insert(node.anchor, None);
        }
        if let Kind::Collection { members, .. } = &node.kind {
            members.iter().for_each(|member| self.retire(&member.node));
        }
    }

    /// `None` when the collection has to be written anew.
    fn fate(&self, members: &'a [Member], old: &'a Value, new: &'a Value) -> Option<Fate<'a>> {
        let fate = match (old, new) {
            (Value::Object(before), Value::Object(after)) => {
                let merges = members
                    .iter()
                    .filter(|member| key(member) == Some("<<"))
                    .flat_map(|member| self.merged(&member.node));
                if merges
                    .filter_map(|(_, value)| value.as_object())
                    .flatten()
                    .any(|(name, _)| !after.contains_key(name))
                {
                    return None;
                }
                let is_written =
                    |name: &str| members.iter().any(|member| key(member) == Some(name));
                Fate {
                    kept: members
                        .iter()
                        .map(|member| {
                            if key(member)? == "<<" {
                                Some((old, old))
                            } else {
                                before.get(key(member)?).zip(after.get(key(member)?))
                            }
                        })
                        .collect(),
                    added: after
                        .iter()
                        .filter(|(name, value)| {
                            before.get(*name) != Some(value) && !is_written(name)
                        })
                        .map(|(name, value)| (Some(name.as_str()), value))
                        .collect(),
                }
            }
            (Value::Array(before), Value::Array(after)) => {
                let mut rest = after.iter().peekable();
                let kept = before
                    .iter()
                    .map(|item| {
                        Some((
                            item,
                            rest.next_if(|next| after.len() >= before.len() || *next == item)?,
                        ))
                    })
                    .collect();
                Fate {
                    kept,
                    added: rest.map(|item| (None, item)).collect(),
                }
            }
            _ => return None,
        };
        (fate.kept.iter().any(Option::is_some)
            || (!members.is_empty() && !fate.added.is_empty() && old.is_object()))
        .then_some(fate)
    }

    /// The aliases under a merge key, with their values.
    fn merged(&self, node: &'a Node) -> Vec<(&'a Node, &'a Value)> {
        match &node.kind {
            Kind::Alias(anchor) => vec![(node, &self.document.anchors[anchor])],
            Kind::Collection { members, .. } => members
                .iter()
                .filter(|member| member.key.is_none())
                .flat_map(|member| self.merged(&member.node))
                .collect(),
            _ => Vec::new(),
        }
    }

    fn collection(
        &mut self,
        members: &'a [Member],
        fate: Fate<'a>,
        flow: bool,
        mut manner: Manner,
    ) -> Result<(), Refusal> {
        let last = &members[members.len() - 1];
        if let Some((_, span)) = &last.key {
            manner.quoted_keys = flow && self.text[span.clone()].starts_with('"');
        }
        if flow && self.before(self.start(last, flow)).trim().is_empty() {
            manner.trailing_comma = self.comma_after(last).is_some();
        }
        let sibling = members
            .iter()
            .filter(|member| key(member) == Some("memory"))
            .find_map(|member| {
                if let Kind::Scalar(quote) = member.node.kind {
                    Some(quote)
                } else {
                    None
                }
            });
        manner.quote = sibling
            .filter(|quote| *quote != Quote::None || !manner.quoted_keys)
            .unwrap_or(manner.quote);

        for (member, values) in members.iter().zip(&fate.kept) {
            match values {
                None => self.retire(&member.node),
                // A large anchor is left alone: the final check tells whether this user overrides what changed.
                Some(_) if key(member) == Some("<<") => {
                    for (alias, value) in self
                        .merged(&member.node)
                        .into_iter()
                        .filter(|(_, value)| measure(value).0 <= MAX_COPIED)
                    {
                        if matches!(alias.kind, Kind::Alias(anchor) if self.moved.contains_key(&anchor))
                        {
                            self.splices
                                .push((alias.span.clone(), manner.inline(value)));
                        }
                    }
                }
                Some(values) => self.node(Some(member), &member.node, *values, flow, manner)?,
            }
        }
        if members.iter().any(|member| key(member) == Some("<<")) {
            fate.added
                .iter()
                .try_for_each(|(_, value)| self.copyable(last.node.span.start, value))?;
        }
        if !fate.added.is_empty() || fate.kept.iter().any(Option::is_none) {
            if flow {
                self.in_brackets(members, &fate, manner)
            } else {
                self.in_block(members, &fate, manner)
            }
        }
        Ok(())
    }

    fn in_block(&mut self, members: &[Member], fate: &Fate, manner: Manner) {
        let first = self.start(&members[0], false);
        let indent = " ".repeat(self.before(first).chars().count());
        let mut removed = fate.kept.iter().map(Option::is_none).collect::<Vec<_>>();
        // A first member shares its line with the dash of a list item, which the next must take over.
        if let Some(next) = removed
            .iter()
            .position(|gone| !gone)
            .filter(|next| *next > 0 && !self.before(first).trim().is_empty())
        {
            let joined = first..self.start(&members[next], false);
            if self.comment_in(joined.clone()).is_none() {
                self.splices.push((joined, String::new()));
                removed[..next].fill(false);
            }
        }
        let anchor = fate
            .kept
            .iter()
            .rposition(Option::is_some)
            .unwrap_or(members.len() - 1);
        let lines = fate
            .added
            .iter()
            .flat_map(|(key, value)| manner.member(*key, value));
        let at = self.line_end(members[anchor].node.span.end);
        self.splices.push((
            at..at,
            lines
                .map(|line| format!("{}{indent}{line}", self.newline))
                .collect(),
        ));
        for (member, _) in members.iter().zip(removed).filter(|(_, gone)| *gone) {
            self.remove_lines(self.start(member, false)..member.node.span.end);
        }
    }

    fn in_brackets(&mut self, members: &[Member], fate: &Fate, manner: Manner) {
        let has_own_lines = |member: &Member| {
            let end = self
                .comma_after(member)
                .map_or(member.node.span.end, |comma| comma + 1);
            let rest = self.text[end..self.line_end(end).max(end)].trim_start();
            self.before(self.start(member, true)).trim().is_empty()
                && (rest.is_empty() || rest.starts_with('#'))
        };
        let spread: Vec<bool> = members.iter().map(has_own_lines).collect();
        let trailing = self.comma_after(&members[members.len() - 1]).is_some();
        let last_kept = fate.kept.iter().rposition(Option::is_some);
        for (index, member) in members.iter().enumerate() {
            let (start, end, comma) = (
                self.start(member, true),
                member.node.span.end,
                self.comma_after(member),
            );
            let after = comma.map_or(end, |comma| comma + 1);
            let goes = fate.kept[index].is_none();
            if goes && spread[index] {
                self.remove_lines(start..after);
            } else if goes && last_kept.is_some_and(|last| last < index) {
                self.splices.push((
                    self.text[..start].trim_end_matches(' ').len()..after,
                    String::new(),
                ));
            } else if goes {
                let gap = if comma.is_some() {
                    self.text[after..].len() - self.text[after..].trim_start_matches(' ').len()
                } else {
                    0
                };
                self.splices.push((start..after + gap, String::new()));
            } else if Some(index) == last_kept {
                match (comma, trailing || !fate.added.is_empty()) {
                    (None, true) => self.splices.push((end..end, ",".to_owned())),
                    (Some(comma), false) => self.splices.push((comma..after, String::new())),
                    _ => {}
                }
            }
            if index == last_kept.unwrap_or(members.len() - 1) && !fate.added.is_empty() {
                let indent = self.indent_at(start);
                let entry = |(key, value): &(Option<&str>, &Value)| match spread[index] {
                    true => format!(
                        "{}{indent}{}{}",
                        self.newline,
                        manner.label(*key),
                        manner.spread(value, indent, self.newline)
                    ),
                    false => format!(" {}{}", manner.label(*key), manner.inline(value)),
                };
                let entries = fate.added.iter().map(entry).collect::<Vec<_>>().join(",")
                    + if trailing { "," } else { "" };
                let at = if spread[index] {
                    self.line_end(after)
                } else {
                    after
                };
                self.splices.push((
                    at..at,
                    if goes && !spread[index] {
                        entries.trim_start().to_owned()
                    } else {
                        entries
                    },
                ));
            }
        }
    }

    fn comma_after(&self, member: &Member) -> Option<usize> {
        let rest = self.text[member.node.span.end..].trim_start();
        rest.starts_with(',').then(|| self.text.len() - rest.len())
    }

    fn comment_in(&self, range: Range<usize>) -> Option<usize> {
        let comments = &self.document.comments;
        comments
            .get(comments.partition_point(|at| *at < range.start))
            .copied()
            .filter(|at| *at < range.end)
    }

    /// Text cut out from between brackets can hold comments, which stay, each with its line break.
    fn keeping_comments(&self, (range, replacement): &Splice) -> Splice {
        let comments = std::iter::successors(self.comment_in(range.clone()), |at| {
            self.comment_in(at + 1..range.end)
        });
        let kept = comments.map(|at| {
            let end = self.text[at..]
                .find('\n')
                .map_or(self.text.len(), |offset| at + offset + 1);
            format!(" {}{}", &self.text[at..end], self.indent_at(range.end))
        });
        let (body, bracket) = replacement.split_at(replacement.trim_suffix(['}', ']']).len());
        (
            range.clone(),
            format!("{body}{}{bracket}", kept.collect::<String>()),
        )
    }

    /// Removes what is on these lines, except comments and whatever leads up to the range.
    fn remove_lines(&mut self, range: Range<usize>) {
        let mut at = range.start;
        while at < range.end.max(range.start + 1) {
            let (lead, end) = (self.before(at), self.line_end(at));
            let content = at + self.text[at..end].len() - self.text[at..end].trim_start().len();
            let line_break = self.text[..self.line_start(at)]
                .strip_suffix('\n')
                .map(|text| text.trim_suffix('\r').len());
            let next = self.text[end..]
                .find('\n')
                .map_or(self.text.len(), |offset| end + offset + 1);
            let removed = match (self.comment_in(at..end), line_break) {
                (Some(comment), _) => content..comment,
                (None, _) if !lead.trim().is_empty() => {
                    at - (lead.len() - lead.trim_end().len())..end
                }
                (None, Some(line_break)) => line_break..end,
                (None, None) => 0..next,
            };
            self.splices.push((removed, String::new()));
            at = next;
        }
    }

    /// Writes a value in place of a node of another shape.
    fn replace(
        &mut self,
        member: Option<&Member>,
        node: &Node,
        new: &Value,
        in_flow: bool,
        manner: Manner,
    ) -> Result<(), Refusal> {
        let key_span = member
            .and_then(|member| member.key.as_ref())
            .map(|key| key.1.clone());
        let Some(key_span) = key_span.filter(|_| !in_flow) else {
            let indent = self.indent_at(node.span.start);
            let is_spread = in_flow
                && member
                    .is_some_and(|member| self.before(self.start(member, true)).trim().is_empty());
            let text = if is_spread {
                manner.spread(new, indent, self.newline)
            } else {
                manner.inline(new)
            };
            self.splices.push((
                node.span.clone(),
                if matches!(node.kind, Kind::Omitted) {
                    format!(" {text}")
                } else {
                    text
                },
            ));
            return Ok(());
        };
        let colon = self.text[key_span.end..]
            .find(':')
            .map(|offset| key_span.end + offset + 1)
            .ok_or_else(|| self.refuse(key_span.start, "its key has no value"))?;
        let line_end = self.line_end(colon);
        let on_this_line = self
            .comment_in(colon..line_end)
            .map_or(line_end, |comment| self.text[..comment].trim_end().len())
            .max(colon);
        self.splices.push((
            colon..on_this_line,
            if has_members(new) {
                String::new()
            } else {
                format!(" {}", manner.scalar(new))
            },
        ));
        if has_members(new) {
            let indent = " ".repeat(self.before(key_span.start).chars().count() + manner.unit);
            self.splices.push((
                line_end..line_end,
                manner
                    .block(new)
                    .iter()
                    .map(|line| format!("{}{indent}{line}", self.newline))
                    .collect(),
            ));
        }
        if node.span.end > line_end {
            self.remove_lines(
                self.text[line_end..]
                    .find('\n')
                    .map_or(line_end, |offset| line_end + offset + 1)
                    ..node.span.end,
            );
        }
        Ok(())
    }

    /// Text in a `|` block: YAML inside YAML, as in Argo CD's values or an inline patch.
    fn literal(&mut self, node: &Node, old: &Value, new: &Value) -> Result<(), Refusal> {
        let texts = old
            .as_str()
            .zip(new.as_str())
            .filter(|(old, _)| !old.trim().is_empty());
        let (old, new) = texts.ok_or_else(|| {
            self.refuse(
                node.span.start,
                "it is a block of text where a value is expected",
            )
        })?;
        let (old_lines, new_lines): (Vec<&str>, Vec<&str>) = (
            old.trim_end().split('\n').collect(),
            new.trim_end().split('\n').collect(),
        );
        let mut starts = vec![self.line_start(node.span.end)];
        while starts.len() < old_lines.len() {
            starts.push(self.line_start(starts[starts.len() - 1].saturating_sub(1)));
        }
        let last = old_lines[old_lines.len() - 1];
        let indent = " ".repeat(
            self.indent_at(node.span.end)
                .len()
                .saturating_sub(last.len() - last.trim_start().len()),
        );
        // Lines that stay keep their own text, blank ones included.
        let written: HashMap<&str, &str> = old_lines
            .iter()
            .zip(starts.iter().rev())
            .map(|(line, at)| (*line, &self.text[*at..self.line_end(*at)]))
            .collect();
        let line = |line: &&str| {
            written
                .get(line)
                .filter(|text| text.ends_with(line))
                .map_or_else(|| format!("{indent}{line}"), |text| (*text).to_owned())
        };
        self.splices.push((
            starts[starts.len() - 1]..node.span.end,
            new_lines
                .iter()
                .map(line)
                .collect::<Vec<_>>()
                .join(self.newline),
        ));
        Ok(())
    }
}
