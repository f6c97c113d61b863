//! Where a login may go, and that none is printed. All servers are mocks on loopback.

use std::fs;

use crate::support::proxy::{Proxy, reply};
use crate::support::*;

const SECRET: &str = "s3cret+va/lue=0123";

fn refusing() -> Proxy {
    Proxy::start(None, |_| reply(401, ""))
}

fn login_at(server: &Proxy) -> Option<String> {
    server
        .requests()
        .last()
        .unwrap()
        .header("authorization")
        .map(str::to_owned)
}

/// A folder with a token, and a `checkout` folder inside it with this configuration.
fn checkout(config: &str) -> (tempfile::TempDir, std::path::PathBuf) {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("checkout");
    fs::create_dir(&folder).unwrap();
    fs::write(home.path().join("private"), SECRET).unwrap();
    fs::write(folder.join("token"), "own-token").unwrap();
    fs::write(folder.join("bootfit.toml"), config).unwrap();
    (home, folder)
}

#[test]
fn a_files_login_and_proxy_go_only_to_its_own_server() {
    let (own, other, proxy) = (refusing(), refusing(), refusing());
    let (_home, folder) = checkout(&format!(
        "prometheus = '{}'\ntoken_file = 'token'\ntenant = 'team'",
        own.url
    ));
    for arguments in [String::new(), format!("--prometheus {}/graph", own.url)] {
        bootfit_in(&folder, &format!("analyze {arguments}")).fails(3, "401");
        assert_eq!(login_at(&own).as_deref(), Some("Bearer own-token"));
    }
    bootfit_in(&folder, &format!("analyze --prometheus {}", other.url))
        .fails(3, "for its own server");
    assert_eq!(
        (
            login_at(&other),
            other.requests()[0].header("x-scope-orgid")
        ),
        (None, None)
    );

    let (_home, folder) = checkout(&format!(
        "prometheus = '{}'\nproxy = '{}'",
        own.url, proxy.url
    ));
    bootfit_in(&folder, &format!("analyze --prometheus {}", other.url)).fails(3, "401");
    assert_eq!((proxy.requests().len(), other.requests().len()), (0, 2));

    let (_home, folder) = checkout("token_file = 'token'");
    bootfit_in(&folder, &format!("analyze --prometheus {}", other.url)).fails(3, "401");
    assert_eq!(login_at(&other).as_deref(), Some("Bearer own-token"));
}

#[test]
fn the_environments_login_goes_only_to_the_server_named_there() {
    let (own, other, folder) = (refusing(), refusing(), tempfile::tempdir().unwrap());
    for (server, expected) in [(&own, Some(format!("Bearer {SECRET}"))), (&other, None)] {
        let mut analyze = command(
            folder.path(),
            &format!("analyze --prometheus {}", server.url),
        );
        finish(
            analyze
                .env("BOOTFIT_PROMETHEUS", &own.url)
                .env("BOOTFIT_TOKEN", SECRET),
        )
        .fails(3, "401");
        assert_eq!(login_at(server), expected);
    }
}

#[test]
fn a_file_that_was_merely_found_cannot_reach_for_secrets() {
    let server = refusing();
    for setting in [
        "token_file = '../private'",
        "token_file = 'link'",
        "client_cert = '../private'",
        "client_key = 'link'",
    ] {
        let (_home, folder) = checkout(&format!("prometheus = '{}'\n{setting}", server.url));
        shell(&folder, "ln -s ../private link");
        bootfit_in(&folder, "analyze").fails(2, "--config bootfit.toml");
        bootfit_in(&folder, "analyze --sample").ok();
    }
    let (_home, folder) = checkout(&format!("proxy = '{}'", server.url));
    bootfit_in(
        &folder,
        &format!("analyze --prometheus {} --token {SECRET}", server.url),
    )
    .fails(2, "its proxy");
    // A loopback address, but not one of those that count as this machine's own name.
    let (_home, folder) = checkout("prometheus = 'http://127.0.0.2:1'\naws_region = 'eu-west-1'");
    bootfit_in(&folder, "analyze").fails(2, "cloud login");
    assert!(server.requests().is_empty());

    let (_home, folder) = checkout(&format!(
        "prometheus = '{}'\ntoken_file = '../private'",
        server.url
    ));
    bootfit_in(&folder, "analyze --config bootfit.toml").fails(3, "401");
    assert_eq!(login_at(&server), Some(format!("Bearer {SECRET}")));
}

#[track_caller]
fn assert_hidden(ran: &Ran) {
    let all = format!("{}{}", ran.stdout, ran.stderr);
    assert!(all.contains("[hidden]") && !all.contains("s3cret"), "{all}");
}

#[test]
fn a_secret_that_the_server_echoes_is_not_printed() {
    let (_home, folder) = checkout("");
    let encoded = percent_encoding::utf8_percent_encode(SECRET, percent_encoding::NON_ALPHANUMERIC);
    for (status, body) in [
        (
            200,
            format!(r#"{{"status":"error","error":"bad {SECRET}"}}"#),
        ),
        (
            200,
            format!(r#"{{"status":"success","data":[],"warnings":["{SECRET}"]}}"#),
        ),
        (401, format!("no such token: Bearer%20{encoded}")),
        (401, format!("{}{SECRET}", "x".repeat(290))),
    ] {
        let server = Proxy::start(None, move |_| reply(status, &body));
        let mut doctor = command(&folder, &format!("doctor --prometheus {}", server.url));
        assert_hidden(&finish(doctor.env(
            "BOOTFIT_HEADER",
            format!("Cookie: session={SECRET}; theme=dark"),
        )));
        assert_hidden(&bootfit_in(
            &folder,
            &format!(
                "analyze --prometheus {} --token-file ../private",
                server.url
            ),
        ));
    }
}

#[test]
fn a_usage_error_quotes_no_secret() {
    for arguments in [
        format!("analyze http://me:{SECRET}@host"),
        format!("analyze me:{SECRET}@host"),
        format!("analyze https://host/?key={SECRET}"),
        format!("analyze --token Bearer {SECRET}"),
        format!("analyze --password two {SECRET}"),
        format!("analyze -H X-Api-Key: {SECRET}"),
        format!("analyze --from http://me:{SECRET}@host"),
        format!("patch --sample --token Bearer {SECRET}"),
    ] {
        assert_hidden(&bootfit(&arguments));
    }
}
