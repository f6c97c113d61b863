//! A document's meaning, and where each part of it stands in the text.

use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle, Span, StructureStyle};
use serde_json::{Map, Value};

use super::Refusal;

const MAX_DEPTH: usize = 128;
/// What the aliases of one file may stand for, as [`measure`] weighs it.
const MAX_ALIASED_WEIGHT: usize = 500_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quote {
    None,
    Single,
    Double,
    Literal,
    Folded,
}

#[derive(Debug)]
pub enum Kind {
    Scalar(Quote),
    /// The null of `key:`, which has no text.
    Omitted,
    Alias(usize),
    Collection {
        flow: bool,
        members: Vec<Member>,
    },
}

#[derive(Debug)]
pub struct Node {
    pub span: Range<usize>,
    /// Zero for none.
    pub anchor: usize,
    pub kind: Kind,
}

#[derive(Debug)]
pub struct Member {
    /// `None` in a sequence.
    pub key: Option<(String, Range<usize>)>,
    pub line: usize,
    pub node: Node,
}

#[derive(Debug)]
pub struct Document {
    /// With aliases and merge keys resolved.
    pub value: Value,
    pub(super) root: Node,
    pub(super) anchors: HashMap<usize, Value>,
    /// Where each comment begins.
    pub(super) comments: Vec<usize>,
    line: usize,
}

impl Document {
    pub fn is_flow(&self) -> bool {
        matches!(self.root.kind, Kind::Collection { flow: true, .. })
    }

    /// The line of what a JSON pointer names, or of as much of its path as is written out.
    pub fn line(&self, pointer: &str) -> usize {
        let (mut node, mut line) = (&self.root, self.line);
        for step in pointer
            .split('/')
            .skip(1)
            .map(|step| step.replace("~1", "/").replace("~0", "~"))
        {
            let Kind::Collection { members, .. } = &node.kind else {
                break;
            };
            let by_index = step
                .parse()
                .ok()
                .and_then(|index: usize| members.get(index))
                .filter(|member| member.key.is_none());
            let Some(member) = by_index.or_else(|| {
                members
                    .iter()
                    .find(|member| member.key.as_ref().is_some_and(|key| key.0 == step))
            }) else {
                break;
            };
            (node, line) = (&member.node, member.line);
        }
        line
    }
}

struct Reader<'a, I> {
    text: &'a str,
    events: I,
    anchors: HashMap<usize, Value>,
    comments: Vec<usize>,
    aliased_weight: usize,
}

/// Errors quote none of the text, which may be a Secret's.
pub fn parse(text: &str) -> Result<Vec<Document>, Refusal> {
    let events = Parser::new_from_str(text).map(|event| {
        event.map_err(|error| Refusal {
            line: error.marker().line(),
            reason: format!("it is not valid YAML ({})", error.info()),
        })
    });
    let mut reader = Reader {
        text,
        events,
        anchors: HashMap::new(),
        comments: Vec::new(),
        aliased_weight: 0,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(documents),
            (Event::DocumentStart { .. }, _) => {
                let (event, span) = reader.next()?;
                let (root, value) = reader.node(event, span, 0)?;
                reader.next()?;
                let (anchors, comments) = (
                    std::mem::take(&mut reader.anchors),
                    std::mem::take(&mut reader.comments),
                );
                documents.push(Document {
                    value,
                    root,
                    anchors,
                    comments,
                    line: span.start.line(),
                });
            }
            _ => {}
        }
    }
}

fn refuse<T>(span: Span, reason: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal {
        line: span.start.line(),
        reason: reason.into(),
    })
}

fn bytes(span: Span) -> Range<usize> {
    span.byte_range()
        .expect("a parser over a string knows byte offsets")
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), Refusal>>> Reader<'a, I> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Refusal> {
        loop {
            match self.events.next().unwrap_or_else(|| {
                Err(Refusal {
                    line: 1,
                    reason: "it ends too early".to_owned(),
                })
            })? {
                (Event::Comment { .. }, span) => self.comments.push(bytes(span).start),
                (Event::Anchor { .. }, _) => {}
                other => return Ok(other),
            }
        }
    }

    fn node(
        &mut self,
        event: Event<'a>,
        span: Span,
        depth: usize,
    ) -> Result<(Node, Value), Refusal> {
        if depth > MAX_DEPTH {
            return refuse(span, format!("it is nested more than {MAX_DEPTH} deep"));
        }
        let mut range = bytes(span);
        let (anchor, kind, value) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                let kind = match style {
                    ScalarStyle::Plain { implicit: true, .. } => Kind::Omitted,
                    ScalarStyle::Plain { .. } => Kind::Scalar(Quote::None),
                    ScalarStyle::SingleQuoted { .. } => Kind::Scalar(Quote::Single),
                    ScalarStyle::DoubleQuoted { .. } => Kind::Scalar(Quote::Double),
                    ScalarStyle::Literal { .. } => Kind::Scalar(Quote::Literal),
                    _ => Kind::Scalar(Quote::Folded),
                };
                if matches!(kind, Kind::Scalar(Quote::Literal | Quote::Folded)) {
                    range.end = self.text[..range.end].trim_end().len();
                }
                let value = match kind {
                    Kind::Omitted => Value::Null,
                    Kind::Scalar(Quote::None) => plain(&value),
                    _ => Value::String(value.into_owned()),
                };
                (anchor_id, kind, value)
            }
            Event::Alias { anchor_id, .. } => {
                let Some(value) = self.anchors.get(&anchor_id) else {
                    return refuse(span, "an alias refers to itself");
                };
                let (weight, nesting) = measure(value);
                self.aliased_weight += weight;
                if self.aliased_weight > MAX_ALIASED_WEIGHT || depth + nesting > MAX_DEPTH {
                    return refuse(
                        span,
                        "its aliases expand to far more than any real manifest",
                    );
                }
                (0, Kind::Alias(anchor_id), value.clone())
            }
            Event::SequenceStart {
                style, anchor_id, ..
            }
            | Event::MappingStart {
                style, anchor_id, ..
            } => {
                let flow = style == StructureStyle::Flow;
                let (members, value, close) =
                    self.members(matches!(event, Event::MappingStart { .. }), depth)?;
                range.end = if flow {
                    close
                } else {
                    members
                        .last()
                        .map_or(range.end, |member| member.node.span.end)
                };
                (anchor_id, Kind::Collection { flow, members }, value)
            }
            _ => return refuse(span, "it is not valid YAML"),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok((
            Node {
                span: range,
                anchor,
                kind,
            },
            value,
        ))
    }

    /// Also gives the end of the closing bracket.
    fn members(
        &mut self,
        is_map: bool,
        depth: usize,
    ) -> Result<(Vec<Member>, Value, usize), Refusal> {
        let (mut members, mut items, mut map, mut merged) =
            (Vec::new(), Vec::new(), Map::new(), Vec::new());
        let close = loop {
            let (mut event, mut span) = self.next()?;
            let (line, key_span) = (span.start.line(), span);
            let key = match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    break bytes(span).start + 1;
                }
                _ if !is_map => None,
                Event::Scalar { .. } | Event::Alias { .. } => {
                    let (node, name) = self.node(event, span, depth)?;
                    (event, span) = self.next()?;
                    Some((
                        if let Value::String(name) = name {
                            name
                        } else {
                            name.to_string()
                        },
                        node.span,
                    ))
                }
                _ => {
                    return refuse(
                        span,
                        "a key is itself a mapping or a list, as in a template",
                    );
                }
            };
            let (mut node, value) = self.node(event, span, depth + 1)?;
            match &key {
                None => items.push(value),
                Some((name, _)) if name == "<<" => {
                    merged.extend(if let Value::Array(maps) = value {
                        maps
                    } else {
                        vec![value]
                    })
                }
                Some((name, _)) if map.insert(name.clone(), value).is_some() => {
                    return refuse(
                        key_span,
                        format!("the key {name:?} appears twice: remove one"),
                    );
                }
                Some(_) => {}
            }
            if let (Kind::Omitted, Some((_, key))) = (&node.kind, &key) {
                let after = self.text[key.end..]
                    .trim_start_matches([' ', '\t'])
                    .strip_prefix(':')
                    .map_or(key.end, |rest| self.text.len() - rest.len());
                node.span = after..after;
            }
            members.push(Member { key, line, node });
        };
        for (name, value) in merged
            .into_iter()
            .filter_map(|value| {
                if let Value::Object(map) = value {
                    Some(map)
                } else {
                    None
                }
            })
            .flatten()
        {
            map.entry(name).or_insert(value);
        }
        Ok((
            members,
            if is_map {
                Value::Object(map)
            } else {
                Value::Array(items)
            },
            close,
        ))
    }
}

/// Only a number that prints back the same is one, so that no spelling is lost in a copy.
fn plain(text: &str) -> Value {
    match text {
        "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ if text.starts_with(|first: char| first.is_ascii_digit() || first == '-') => text
            .parse::<serde_json::Number>()
            .ok()
            .filter(|number| number.to_string() == text)
            .map_or_else(|| text.into(), Value::Number),
        _ => text.into(),
    }
}

/// A value's weight, as nodes plus one for each 64 bytes of text, and its depth.
pub(super) fn measure(value: &Value) -> (usize, usize) {
    let add = |(weight, depth): (usize, usize), (more, inner): (usize, usize)| {
        (weight + more, depth.max(inner + 1))
    };
    match value {
        Value::Array(items) => items.iter().map(measure).fold((1, 0), add),
        Value::Object(map) => map.values().map(measure).fold(
            (1 + map.keys().map(String::len).sum::<usize>() / 64, 0),
            add,
        ),
        Value::String(text) => (1 + text.len() / 64, 0),
        _ => (1, 0),
    }
}
