//! Messages for the user. All of them pass through here, and so through one filter for secrets.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{LazyLock, Mutex};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::uptime;
use tracing_subscriber::prelude::*;

use regex::{Regex, RegexBuilder};

const HIDDEN: &str = "[hidden]";
/// A shorter secret is hidden only as a whole word, or it would be found inside ordinary ones.
const DISTINCTIVE_LENGTH: usize = 8;
/// Servers often echo only the start of a token, so pieces of this length are hidden too.
const PIECE_LENGTH: usize = 12;

static SECRETS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Keeps a secret out of every later message.
pub fn conceal(secret: &str) {
    let secret = secret.trim();
    let mut secrets = SECRETS.lock().expect("no holder panics");
    if secret.len() > 2 && !secrets.contains(secret) {
        secrets.insert(secret.to_owned());
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&without_secrets(line)));
}

pub fn warn(text: &str) {
    say(&format!("warning: {text}"));
}

/// Labels come from anyone who can create a pod, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    let steers = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\t');
    text.replace(steers, "\u{fffd}")
}

/// For a message that is about to be cut short, or to become part of a result.
pub fn without_secrets(text: &str) -> String {
    hide(text, &SECRETS.lock().expect("no holder panics"))
}

fn hide(text: &str, secrets: &BTreeSet<String>) -> String {
    static URL_PASSWORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(://[^\s/:@]*:)\S*@").expect("the pattern is valid"));
    let text = URL_PASSWORD.replace_all(text, format!("${{1}}{HIDDEN}@"));
    if secrets.is_empty() {
        return text.into_owned();
    }
    let mut patterns: Vec<String> = secrets.iter().flat_map(|secret| patterns(secret)).collect();
    // The first alternative that matches wins, and one secret may begin with another.
    patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.len()));
    let any = RegexBuilder::new(&format!("(?:{})+", patterns.join("|")))
        .size_limit(usize::MAX)
        .build()
        .expect("every letter is escaped");
    any.replace_all(&text, HIDDEN).into_owned()
}

fn patterns(secret: &str) -> Vec<String> {
    let letters: Vec<String> = secret.chars().map(any_spelling).collect();
    if letters.len() < DISTINCTIVE_LENGTH {
        return vec![format!(
            r"(?:\b{{start-half}}|%[0-9a-fA-F]{{2}}){}\b{{end-half}}",
            letters.concat()
        )];
    }
    let pieces = letters
        .as_chunks::<PIECE_LENGTH>()
        .0
        .iter()
        .map(|piece| piece.concat());
    pieces.chain([letters.concat()]).collect()
}

/// A letter as it is, or as a URL, JSON or HTML escapes it.
fn any_spelling(letter: char) -> String {
    let (plain, code) = (letter.to_string(), u32::from(letter));
    let percent: String = plain
        .bytes()
        .map(|byte| format!("%(?:25)?{byte:02x}"))
        .collect();
    if letter.is_ascii_alphanumeric() {
        return format!("(?:{letter}|(?i:{percent}))");
    }
    let plain = if letter == ' ' {
        r"[ +]".to_owned()
    } else {
        regex::escape(&plain)
    };
    format!(r"(?i-u:{percent}|\\u{code:04x}|&#0*{code};|&#x0*{code:x};|&[a-z]+;|\\?(?u:{plain}))")
}

/// From now on, bootfit's own `tracing` events are shown, through the same filter as any message.
pub fn show_requests() {
    struct Lines;

    impl std::io::Write for Lines {
        fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
            say(String::from_utf8_lossy(event).trim_end());
            Ok(event.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), tracing::Level::DEBUG);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| Lines)
        .with_level(false)
        .with_target(false)
        .with_timer(uptime());
    tracing_subscriber::registry().with(lines).with(own).init();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_it_is_spelled() {
        let secrets = ["a+b/c=d eé-0123456789abcdefghij", "abc"]
            .map(str::to_owned)
            .into();
        for (text, expected) in [
            ("x a+b/c=d eé-0123456789abcdefghij y", "x [hidden] y"),
            ("a%2Bb%2fc%3Dd+e%C3%A9-0123456789abcdefghij", "[hidden]"),
            (r"a\u002bb\/c&#61;d%2520eé-0123456789abcdefghij", "[hidden]"),
            ("bad token a+b/c=d eé-0...", "bad token [hidden]..."),
            ("abc, but not abcd", "[hidden], but not abcd"),
            ("'https://me:p@ss@host/x'", "'https://me:[hidden]@host/x'"),
        ] {
            assert_eq!(hide(text, &secrets), expected);
        }
    }
}
