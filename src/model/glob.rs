//! Names with wildcards.

/// `*` stands for any text and `?` for one character.
pub fn matches(pattern: &str, value: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(value)
}
