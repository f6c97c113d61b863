//! The server's URL as people paste it.

use anyhow::{Context, Result, bail, ensure};
use url::Url;

/// Paths that get copied along with the address: API endpoints and query pages.
const PASTED_PATHS: [&str; 6] = [
    "/api/v1/query_range",
    "/api/v1/query",
    "/api/v1",
    "/graph",
    "/query",
    "/vmui",
];

pub const LOCAL_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

/// The API's base URL. Errors never repeat the text, which may hold a password.
pub fn parse(text: &str) -> Result<Url> {
    let text = text.trim();
    let local = LOCAL_HOSTS.iter().any(|host| {
        text.strip_prefix(host)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
    });
    let mut url = match text.contains("://") {
        true => Url::parse(text),
        false if local => Url::parse(&format!("http://{text}")),
        false => bail!("the Prometheus URL has no scheme: start it with http:// or https://"),
    }
    .context(
        "the Prometheus URL is not valid: write it like https://prometheus.example.com:9090",
    )?;
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "the Prometheus URL must start with http:// or https://"
    );

    let path = url.path().trim_end_matches('/');
    let path = PASTED_PATHS
        .iter()
        .find_map(|pasted| path.strip_suffix(pasted))
        .unwrap_or(path)
        .to_owned();
    url.set_path(&path);
    url.set_fragment(None);
    if url
        .query_pairs()
        .any(|(key, _)| key.starts_with("g0.") || key == "query")
    {
        url.set_query(None);
    }
    Ok(url)
}

/// Without the user, password and query string.
pub fn printable(url: &Url) -> String {
    format!(
        "{}{}",
        url.origin().ascii_serialization(),
        url.path().trim_end_matches('/')
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_forms_mean_the_same_server() {
        for text in [
            "http://localhost:9090/prom",
            "localhost:9090/prom/",
            " HTTP://LOCALHOST:9090/prom// ",
            "http://localhost:9090/prom/api/v1/",
            "http://localhost:9090/prom/graph?g0.expr=up#x",
            "http://me:secret@localhost:9090/prom?token=secret",
        ] {
            assert_eq!(
                printable(&parse(text).unwrap()),
                "http://localhost:9090/prom",
                "{text}"
            );
        }
    }

    #[test]
    fn errors_do_not_repeat_a_password() {
        for text in [
            "me:secret@prom.example.com",
            "http://me:secret@",
            "ftp://me:secret@prom.example.com",
        ] {
            assert!(
                !format!("{:#}", parse(text).unwrap_err()).contains("secret"),
                "{text}"
            );
        }
    }
}
