//! Teams, their pages, and the digests that are posted to loopback stand-ins for Slack and Teams.

use std::path::Path;
use std::time::Instant;

use serde_json::Value;

use crate::support::proxy::{Action, Proxy, reply};
use crate::support::scenario::*;
use crate::support::servers::Server;
use crate::support::*;

const SECRET: &str = "/services/T0/B0/s3cr3tT0kenOfTheHook";
const TEAMS: &str = "[report.teams]\n'Pay & go' = ['shop/pay*']\nstore = ['shop']";

fn with_hooks(folder: &Path, arguments: &str, hooks: &[(&str, &Proxy)]) -> Ran {
    let hooks = hooks.iter().map(|(name, hook)| {
        (
            format!("BOOTFIT_WEBHOOK{name}"),
            format!("{}{SECRET}\n", hook.url),
        )
    });
    let ran = finish(command(folder, arguments).envs(hooks));
    assert!(!format!("{ran:?}").contains("s3cr3t"), "{ran:?}");
    ran
}

fn bodies(hook: &Proxy) -> Vec<Value> {
    hook.requests()
        .iter()
        .map(|request| serde_json::from_slice(&request.body).unwrap())
        .collect()
}

#[test]
fn each_team_gets_its_own_page_and_digest() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("bootfit.toml"), TEAMS).unwrap();
    let [fleet, store] = [(); 2].map(|()| Proxy::start(None, |_| reply(200, "ok")));
    let run = |flags: &str| {
        with_hooks(
            folder.path(),
            &format!("report --sample {flags}"),
            &[("", &fleet), ("_STORE", &store)],
        )
    };
    run("").ok();
    let printed = run("--send --dry-run").ok();
    assert!(fleet.requests().is_empty() && store.requests().is_empty());

    let report = run("--send --out site -o json").json();
    assert_eq!(
        Vec::from_iter(items(&report["teams"]).iter().map(|own| &own["team"])),
        ["Pay & go", "store", "unowned"]
    );
    let sent = [bodies(&fleet), bodies(&store)].concat();
    assert_eq!(
        Vec::from_iter(
            serde_json::Deserializer::from_str(&printed)
                .into_iter::<Value>()
                .flatten()
        ),
        sent
    );
    let read = |name: &str| std::fs::read_to_string(folder.path().join("site").join(name)).unwrap();
    for text in [
        sent[1].to_string(),
        read("teams/store.html"),
        read("teams/store.md"),
    ] {
        assert!(
            text.contains("shop/search")
                && !text.contains("payments")
                && !text.contains("notifier"),
            "{text}"
        );
    }
    assert!(
        sent[0].to_string().contains("data/notifier")
            && read("index.html").contains("teams/store.html")
    );
    bootfit("report --sample --send").fails(2, "set BOOTFIT_WEBHOOK");
}

#[test]
fn a_rate_limit_is_waited_for_and_a_refusal_does_not_stop_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("bootfit.toml"), TEAMS).unwrap();
    let refusing = Proxy::start(None, |request| {
        reply(404, &format!("no_service at {}", request.path()))
    });
    let first_try = std::sync::OnceLock::new();
    let limited = Proxy::start(None, move |request| {
        match (
            request.number,
            first_try.get_or_init(Instant::now).elapsed().as_secs(),
        ) {
            (_, 0) => Action::Reply(429, "Retry-After: 1\r\n".into(), Vec::new()),
            (2, _) => reply(200, "Microsoft Teams endpoint returned HTTP error 429"),
            _ => reply(202, ""),
        }
    });
    let ran = with_hooks(
        folder.path(),
        "report --sample --send --out site",
        &[("", &refusing), ("_STORE", &limited), ("_NOBODY", &limited)],
    );
    assert!(
        ran.status == 3
            && [
                "no_service",
                "posted to BOOTFIT_WEBHOOK_STORE",
                "NOBODY names no team"
            ]
            .iter()
            .all(|words| ran.stderr.contains(words)),
        "{ran:?}"
    );
    assert_eq!(
        [refusing.requests().len(), limited.requests().len()],
        [1, 3]
    );
    assert!(folder.path().join("site/index.html").exists());
}

#[test]
fn awkward_names_stay_text_within_each_services_limits() {
    let killed = |number: usize| Scenario {
        name: format!(
            "<!channel> @here [a](https://example.com) {} {number}",
            "é".repeat(300)
        ),
        ..scenario(
            "1 - 1Gi 1Gi",
            [Run {
                exit: Some(bootfit::model::inventory::ExitReason::OomKilled),
                ..run(0.0, &[(3600.0, 0.1, 100.0)])
            }],
        )
    };
    let folder = saved(shard(
        &Vec::from_iter((0..60).map(killed)),
        Default::default(),
    ));
    let [slack, teams] = ["slack", "teams"].map(|service| {
        let hook = Proxy::start(None, |_| reply(200, "ok"));
        with_hooks(
            folder.path(),
            &format!("report --from data --send --message-format {service}"),
            &[("", &hook)],
        )
        .ok();
        let request = hook.requests().remove(0);
        let text = String::from_utf8(request.body.clone()).unwrap();
        assert!(
            request.header("content-type") == Some("application/json")
                && text.len() < 14_000
                && text.contains("more, which")
        );
        assert!(
            ["<!", "@here", "](", "https://example", "example.com"]
                .iter()
                .all(|active| !text.contains(active)),
            "{text}"
        );
        bodies(&hook).remove(0)
    });
    assert!(items(&slack["blocks"]).len() <= 50);
    for block in items(&slack["blocks"]) {
        let most = if block["type"] == "header" { 150 } else { 3000 };
        assert!(
            block["text"]["type"] == "plain_text"
                && (1..=most).contains(&block["text"]["text"].as_str().unwrap().chars().count())
        );
    }
    let card = &teams["attachments"][0];
    assert_eq!(
        card["contentType"],
        "application/vnd.microsoft.card.adaptive"
    );
    assert!(
        items(&card["content"]["body"])
            .iter()
            .all(|block| block["inlines"][0]["type"] == "TextRun")
    );
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn a_pods_label_names_its_team_before_its_namespaces() {
    let labelled = |series: relabel::Series| {
        let label = |key: &str| series.labels.get(key).map_or_default(String::as_str);
        let copy = |name: &str, team: &str| {
            relabel::Series {
                name: name.into(),
                ..series.clone()
            }
            .with("label_example_com_team", team)
        };
        let added = match (&*series.name, label("namespace")) {
            ("kube_pod_owner", "shop") if label("pod").starts_with("search") => {
                Some(copy("kube_pod_labels", "find"))
            }
            ("kube_pod_owner", "shop") if label("pod").starts_with("catalog") => {
                Some(copy("kube_namespace_labels", "store"))
            }
            _ => None,
        };
        Vec::from_iter(added.into_iter().chain([series]))
    };
    let data = relabel::store(labelled);
    let (server, folder) = (Server::prometheus(&data, &[]), tempfile::tempdir().unwrap());
    std::fs::write(
        folder.path().join("bootfit.toml"),
        "report.team_label = 'example.com/team'",
    )
    .unwrap();
    let report = bootfit_in(
        &folder,
        &format!(
            "report --prometheus {} --end 1798906672 --window 41m -o json",
            server.url()
        ),
    )
    .json();
    let kills = items(&report["teams"]).iter().map(|own| {
        (
            own["team"].as_str().unwrap(),
            number(own, "startup_oom_kills") > Some(0.0),
        )
    });
    assert_eq!(
        Vec::from_iter(kills),
        [("find", true), ("store", false), ("unowned", false)]
    );
}
