//! Text for people, written once and laid out for a terminal, as Markdown, or in a page.

use comfy_table::{ColumnConstraint, ContentArrangement, presets};

use crate::console::printable;

/// GitHub takes 65,536 characters, and a workflow may add a line of its own.
const MAX_PULL_REQUEST_BYTES: usize = 60_000;
const TERMINAL_COLUMNS: u16 = 120;
/// A column with no longer cell is never wrapped.
const NARROW_COLUMN: usize = 22;

#[derive(Debug)]
pub enum Block {
    Heading(String),
    Text(String),
    List(Vec<String>),
    /// The first row is the header. A cell may have several lines.
    Table(Vec<Vec<String>>),
    Code {
        language: &'static str,
        text: String,
    },
}

#[derive(Debug, Default)]
pub struct Document(pub Vec<Block>);

impl Document {
    pub fn heading(&mut self, text: impl Into<String>) {
        self.0.push(Block::Heading(text.into()));
    }

    pub fn text(&mut self, text: impl Into<String>) {
        self.0.push(Block::Text(text.into()));
    }

    pub fn code(&mut self, language: &'static str, text: impl Into<String>) {
        self.0.push(Block::Code {
            language,
            text: text.into(),
        });
    }

    /// Adds nothing when there are no items.
    pub fn list(&mut self, items: impl IntoIterator<Item = String>) {
        let items: Vec<String> = items.into_iter().collect();
        self.0
            .extend((!items.is_empty()).then_some(Block::List(items)));
    }

    /// A heading and a list, or nothing when there are no items.
    pub fn section(&mut self, heading: impl Into<String>, items: impl IntoIterator<Item = String>) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            self.heading(heading);
            self.list(items);
        }
    }

    /// Adds nothing when there are no rows.
    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<Vec<String>> = [header.map(str::to_owned)]
            .into_iter()
            .chain(rows)
            .map(Vec::from)
            .collect();
        self.0
            .extend((rows.len() > 1).then_some(Block::Table(rows)));
    }

    pub fn to_terminal(&self) -> String {
        let block = |block: &Block| match block {
            Block::Heading(text) => {
                wrap(text, "", "")
                    + "\n"
                    + &"─".repeat(text.chars().count().min(TERMINAL_COLUMNS.into()))
            }
            Block::Text(text) => wrap(text, "", ""),
            Block::List(items) => items
                .iter()
                .map(|item| wrap(item, "- ", "  "))
                .collect::<Vec<_>>()
                .join("\n"),
            Block::Table(rows) => terminal_table(rows),
            Block::Code { text, .. } => printable(&text.trim_end().replace("\r\n", "\n")),
        };
        let mut text = String::new();
        for (index, own) in self.0.iter().enumerate() {
            // A list belongs to the line that leads into it.
            let is_joined = matches!(
                (self.0.get(index.wrapping_sub(1)), own),
                (None | Some(Block::Heading(_)), _) | (Some(Block::Text(_)), Block::List(_))
            );
            text += &format!("{}{}\n", if is_joined { "" } else { "\n" }, block(own));
        }
        text
    }

    pub fn to_markdown(&self) -> String {
        let row = |cells: &Vec<String>| {
            format!(
                "| {} |",
                cells
                    .iter()
                    .map(|cell| escape(cell))
                    .collect::<Vec<_>>()
                    .join(" | ")
            )
        };
        let block = |block: &Block| match block {
            Block::Heading(text) => format!("### {}", escape(text)),
            Block::Text(text) => escape(text),
            Block::List(items) => items
                .iter()
                .map(|item| format!("- {}", escape(item)))
                .collect::<Vec<_>>()
                .join("\n"),
            Block::Table(rows) => {
                let rule = "|---".repeat(rows[0].len()) + "|";
                [row(&rows[0]), rule]
                    .into_iter()
                    .chain(rows[1..].iter().map(row))
                    .collect::<Vec<_>>()
                    .join("\n")
            }
            Block::Code { language, text } => {
                let longest_run = text
                    .split(|letter| letter != '`')
                    .map(str::len)
                    .max()
                    .unwrap_or(0);
                let fence = "`".repeat(longest_run.max(2) + 1);
                format!("{fence}{language}\n{}\n{fence}", text.trim_end())
            }
        };
        self.0.iter().map(block).collect::<Vec<_>>().join("\n\n") + "\n"
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in printable(text).chars() {
        match letter {
            '\n' => escaped.push_str(", "),
            '<' => escaped.push_str("&lt;"),
            '&' => escaped.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '@' => {
                escaped.extend(['\\', letter])
            }
            _ => escaped.push(letter),
        }
    }
    escaped
}

fn wrap(text: &str, first: &str, rest: &str) -> String {
    let options = textwrap::Options::new(TERMINAL_COLUMNS.into())
        .initial_indent(first)
        .subsequent_indent(rest);
    textwrap::fill(
        &printable(text),
        options.word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
}

fn terminal_table(rows: &[Vec<String>]) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(TERMINAL_COLUMNS + 2);
    table.set_header(rows[0].iter().map(|title| title.to_uppercase()));
    table.add_rows(
        rows[1..]
            .iter()
            .map(|row| row.iter().map(|cell| printable(cell))),
    );
    let widths = table.column_max_content_widths();
    let narrow: usize = widths
        .iter()
        .map(|width| usize::from(*width).min(NARROW_COLUMN) + 2)
        .sum();
    for (column, width) in table.column_iter_mut().zip(widths) {
        column.set_padding((0, 2));
        if usize::from(width) <= NARROW_COLUMN && narrow <= TERMINAL_COLUMNS.into() {
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    table.trim_fmt()
}

/// The first `most` lines, and how many are left out.
pub fn at_most(most: usize, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    let rest = lines.split_off(most.min(lines.len())).len();
    lines.extend((rest > 0).then(|| format!("and {rest} more, which -o json lists")));
    lines
}

/// The Markdown of the fullest document that fits. `with_at_most` makes one with so many entries in each list.
pub fn fitting_a_pull_request(mut most: usize, with_at_most: impl Fn(usize) -> Document) -> String {
    loop {
        let text = with_at_most(most).to_markdown();
        if most == 0 || text.len() <= MAX_PULL_REQUEST_BYTES {
            return text;
        }
        most = most * 3 / 4;
    }
}
