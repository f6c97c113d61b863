//! Finding secrets on the command line before it is parsed, since a usage error quotes what was typed.

use crate::console::conceal;
use crate::source::prometheus::credentials::{SCHEMES, conceal_header};

const SECRET_FLAGS: [&str; 4] = ["--token", "--password", "--header", "-H"];
/// A `--token-file` that does not exist and is this long is more likely the token itself.
const SHORTEST_TOKEN: usize = 16;

/// Each of these flags, with its value and the words between that and the next flag.
fn values<'a>(arguments: &'a [String], flags: &[&'a str]) -> Vec<(&'a str, Vec<&'a str>)> {
    let mut found = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        for flag in flags {
            let attached = match argument.strip_prefix(flag) {
                Some("") => None,
                Some(rest) if rest.starts_with('=') || *flag == "-H" => Some(rest.trim_prefix('=')),
                _ => continue,
            };
            let mut later = arguments[index + 1..].iter().map(String::as_str);
            let value = attached.or_else(|| later.next());
            let others = later.take_while(|word| !word.starts_with('-'));
            found.push((*flag, value.into_iter().chain(others).collect()));
        }
    }
    found
}

/// The values of the flags that take secrets, and the secret parts of anything shaped like a URL.
pub fn conceal_typed(arguments: &[String]) {
    for (flag, words) in values(arguments, &SECRET_FLAGS) {
        // Without quotes, `Authorization: Bearer X` is three words.
        let leads_on = |word: &&&str| {
            let last = word.rsplit([' ', ':']).next().unwrap_or_default();
            last.is_empty() || SCHEMES.contains(&last.to_lowercase().as_str())
        };
        let length = words.iter().take_while(leads_on).count() + 1;
        let value = words[..length.min(words.len())].join(" ");
        match value.split_once(':') {
            _ if flag == "--password" => conceal(&value),
            Some((name, value)) if flag != "--token" => conceal_header(name, value),
            _ => conceal_header("authorization", &value),
        }
    }
    for (_, words) in values(arguments, &["--token-file"]) {
        let is_token = |word: &&str| word.len() >= SHORTEST_TOKEN && !word.contains('/');
        if let Some(word) = words.first().copied().filter(is_token)
            && !std::path::Path::new(word).exists()
        {
            conceal(word);
        }
    }
    for argument in arguments {
        let address = argument
            .split_once("://")
            .map_or(argument.as_str(), |(_, rest)| rest);
        if let Some((login, _)) = address.rsplit_once('@') {
            let is_url = argument.contains("://");
            match login.split_once(':') {
                Some((_, password)) => conceal(password),
                None if is_url => conceal(login),
                None => {}
            }
        }
        if let Some((_, query)) = address.split_once('?') {
            query
                .split('&')
                .filter_map(|pair| pair.split_once('='))
                .for_each(|(_, value)| conceal(value));
        }
    }
}

/// For a command line that does not parse: any word after a secret may be the rest of it.
pub fn conceal_strays(arguments: &[String]) {
    for (_, words) in values(arguments, &SECRET_FLAGS) {
        words.iter().skip(1).for_each(|word| conceal(word));
    }
}
