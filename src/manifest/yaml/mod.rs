//! YAML, KYAML and JSON: read as values, and changed by splicing the text.
//!
//! A caller says what each document should mean. The text changes only where the meaning differs,
//! and is parsed again to check that it now means exactly that.

mod render;
mod splice;
mod tree;

use serde_json::Value;

pub use self::render::{Style, document};
pub use self::tree::{Document, parse};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub line: usize,
    pub reason: String,
}

/// `desired` has a value for each of the documents, then any to append.
pub fn rewrite(text: &str, documents: &[Document], desired: &[&Value]) -> Result<String, Refusal> {
    let newline = if text
        .find('\n')
        .is_some_and(|end| text[..end].ends_with('\r'))
    {
        "\r\n"
    } else {
        "\n"
    };
    let lines: Vec<usize> = text.match_indices('\n').map(|(end, _)| end + 1).collect();
    let mut splices = Vec::new();
    for (document, value) in documents.iter().zip(desired) {
        splices.extend(splice::reconcile(text, &lines, newline, document, value)?);
    }
    splices.sort_by_key(|(range, _)| (range.start, range.end));
    let line = splices.first().map_or(1, |(range, _)| {
        text[..range.start].matches('\n').count() + 1
    });
    let unsafe_edit = || {
        Refusal {
        line,
        reason: "an edit here would change other values too, through an anchor or an unusual layout: make it by hand"
            .to_owned(),
    }
    };

    let (mut edited, mut copied) = (String::with_capacity(text.len() + 256), 0);
    for (range, replacement) in &splices {
        edited += text.get(copied..range.start).ok_or_else(unsafe_edit)?;
        edited += replacement;
        copied = range.end;
    }
    edited += &text[copied..];
    for value in &desired[documents.len()..] {
        let style = if documents.first().is_some_and(Document::is_flow) {
            Style::Kyaml
        } else {
            Style::Block
        };
        let separator = if edited.is_empty() || style == Style::Kyaml {
            ""
        } else {
            "---\n"
        };
        let break_first = if edited.is_empty() || edited.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        edited +=
            &format!("{break_first}{separator}{}", document(value, style)).replace('\n', newline);
    }
    let reread = parse(&edited).map_err(|_| unsafe_edit())?;
    if reread
        .iter()
        .map(|document| &document.value)
        .eq(desired.iter().copied())
    {
        Ok(edited)
    } else {
        Err(unsafe_edit())
    }
}

#[cfg(test)]
mod tests;
