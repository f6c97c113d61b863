//! A real Prometheus behind stand-ins that refuse, clamp and rename as the managed services document.

use serde_json::Value;

use crate::support::proxy::{Action, Proxy, Request, reply};
use crate::support::servers::{Data, FLEET_END, Server};
use crate::support::*;

const HOUR: f64 = 3600.0;

type StandIn = fn(&Request, u16) -> Action;

fn has_name_regex(request: &Request) -> bool {
    request.text().contains("__name__=~")
}

fn is_listing(request: &Request) -> bool {
    request.endpoint() == "series" || request.endpoint().starts_with("label")
}

/// The request with its start moved up to `seconds` before its end.
fn clamped(request: &Request, seconds: f64) -> Request {
    let mut parameters = request.parameters();
    let [start, end] = ["start", "end"].map(|name| parameters[name].parse::<f64>().unwrap());
    parameters.insert("start".into(), start.max(end - seconds).to_string());
    request.with(&parameters)
}

fn passed_on(request: &Request, port: u16) -> Action {
    let (status, body) = request.send(port);
    Action::Reply(status, String::new(), body)
}

fn google(request: &Request, _: u16) -> Action {
    let known = [
        "query", "time", "start", "end", "step", "match[]", "timeout",
    ];
    let parameters = request.parameters();
    if request.endpoint() == "read" || request.endpoint().starts_with("status") {
        reply(404, "not found")
    } else if let Some(name) = parameters
        .keys()
        .find(|name| !known.contains(&name.as_str()))
    {
        reply(
            400,
            &format!("Unknown name \"{name}\": Cannot bind query parameter."),
        )
    } else if request.endpoint() == "series" && request.head.starts_with("POST") {
        reply(
            400,
            "Unknown name \"match[]\": Cannot bind query parameter.",
        )
    } else if has_name_regex(request) {
        reply(400, "=~ is an unsupported matchtype for the __name__ label")
    } else {
        Action::Pass
    }
}

fn azure(request: &Request, port: u16) -> Action {
    let endpoint = request.endpoint();
    let is_label_values = endpoint.starts_with("label/") && !endpoint.contains("__name__");
    if endpoint == "read" || endpoint.starts_with("status") || is_label_values {
        return reply(404, "not found");
    }
    if has_name_regex(request) {
        return reply(
            501,
            "Not implemented: Metric name only support equality(=) filter.",
        );
    }
    if endpoint == "series" && request.text().contains("=~") {
        return reply(400, "regular expression filters are not supported");
    }
    let (status, body) = if is_listing(request) {
        clamped(request, 12.0 * HOUR).send(port)
    } else {
        request.send(port)
    };
    let text = String::from_utf8(body).unwrap().to_lowercase();
    reply(status, &text.replace("resulttype", "resultType"))
}

/// Its limit on a query's range is 32 days. A day makes a short fleet meet it.
fn aws(request: &Request, _: u16) -> Action {
    let parameters = request.parameters();
    let time = |name: &str| parameters.get(name)?.parse::<f64>().ok();
    let seconds = time("end")
        .zip(time("start"))
        .map(|(end, start)| end - start);
    if request.endpoint() == "read" {
        reply(404, "not found")
    } else if request.endpoint() == "query_range" && seconds > Some(24.0 * HOUR) {
        reply(
            422,
            r#"{"status":"error","error":"the query time range exceeds the limit"}"#,
        )
    } else {
        Action::Pass
    }
}

/// With `-store.max-labels-query-length=24h`.
fn mimir(request: &Request, port: u16) -> Action {
    if is_listing(request) {
        passed_on(&clamped(request, 24.0 * HOUR), port)
    } else {
        Action::Pass
    }
}

#[test]
#[ignore = "needs Prometheus and numpy"]
fn each_managed_service_gives_the_advice_of_the_bare_server() {
    let data = Data::fleet("--workloads 16 --days 3 --seed 106 --high-water");
    let server = Server::prometheus(&data, &[]);
    let window = format!("--end {FLEET_END} --window 3d");
    let stand_ins: [(&str, StandIn, &str); 4] = [
        ("Google", google, "promql"),
        ("Azure", azure, "promql"),
        ("AWS", aws, "promql"),
        ("Mimir", mimir, "remote"),
    ];
    for (name, stand_in, protocol) in stand_ins {
        let port = server.port;
        let proxy = Proxy::start(Some(port), move |request| stand_in(request, port));
        let through = |command: &str| {
            bootfit(&format!(
                "{command} {window} -o json --prometheus {}",
                proxy.url
            ))
            .json()
        };
        let expected = server.json(&format!("analyze {window} --read {protocol}"));
        assert!(through("analyze") == expected, "{name}");
        let doctor = through("doctor");
        assert_eq!(doctor["remote_read"], protocol == "remote", "{name}");
        let bare = server.json(&format!("doctor {window}"));
        assert_eq!(doctor["signals"], bare["signals"], "{name}");
    }
}

#[test]
#[ignore = "needs Prometheus and numpy"]
fn doctor_fails_wherever_analyze_does() {
    let data = Data::fleet("--workloads 4 --days 1 --seed 107");
    let server = Server::prometheus(&data, &[]);
    for refused in [
        "query_range",
        "series",
        "deriv(",
        "max_over_time(",
        "kube_pod_container_resource_limits",
    ] {
        let proxy = Proxy::start(Some(server.port), move |request| {
            if request.text().contains(refused) {
                reply(403, "denied")
            } else {
                Action::Pass
            }
        });
        for command in ["analyze", "doctor"] {
            let source = format!("--end {FLEET_END} --read promql --prometheus {}", proxy.url);
            let ran = bootfit(&format!("{command} {source}"));
            assert!(
                ran.status == 3 && ran.stderr.contains("403"),
                "{refused}: {ran:?}"
            );
        }
    }
}

/// The frames of a remote-read answer: each a varint length, a checksum and a message.
fn frames(mut body: &[u8]) -> Vec<&[u8]> {
    let mut frames = Vec::new();
    while let Some(last) = body.iter().position(|byte| *byte < 0x80) {
        let digits = body[..=last].iter().rev();
        let length = digits.fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
        frames.push(body.split_off(..last + 1 + 4 + length).unwrap());
    }
    frames
}

#[test]
#[ignore = "needs Prometheus and numpy"]
fn a_remote_read_that_is_empty_or_stops_between_frames_changes_nothing() {
    let data = Data::fleet("--workloads 8 --days 1 --seed 108 --high-water");
    let server = Server::prometheus(&data, &[]);
    let analyze = format!("analyze --end {FLEET_END}");
    let expected = server.json(&analyze);
    for kept in [0.0, 0.5] {
        let port = server.port;
        let proxy = Proxy::start(Some(port), move |request| {
            if request.endpoint() != "read" || request.number % 3 != 0 {
                return Action::Pass;
            }
            let body = request.send(port).1;
            let frames = frames(&body);
            let header = "Content-Type: application/x-streamed-protobuf\r\n";
            let part = &frames[..(frames.len() as f64 * kept) as usize];
            Action::Reply(200, header.into(), part.concat())
        });
        let ran = bootfit(&format!("{analyze} -v -o json --prometheus {}", proxy.url));
        assert!(ran.stderr.contains("stopped early"), "{}", ran.stderr);
        assert_same_advice(&ran.json(), &expected, 0.02);
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn small_namespaces_share_requests_and_each_gets_the_advice_it_gets_alone() {
    const NAMESPACES: u64 = 120;
    let mut samples = String::new();
    for (name, first, rise) in [
        ("container_cpu_usage_seconds_total", 100, 1),
        ("container_memory_working_set_bytes", 100_000_000, 1000),
    ] {
        for index in 1..=NAMESPACES {
            let labels = format!(r#"namespace="n{index}",pod="web-0",container="app",id="a""#);
            // All but the first fall silent early.
            for minute in 0..if index == 1 { 180 } else { 170 } {
                let time = FLEET_END - 180 * 60 + minute * 60;
                let value = first + rise * index * minute;
                samples += &format!("{name}{{{labels}}} {value} {time}\n");
            }
        }
    }
    let data = Data::open_metrics(&samples);
    let server = Server::prometheus(&data, &[]);
    for protocol in ["remote", "promql"] {
        let proxy = Proxy::start(Some(server.port), |_| Action::Pass);
        let analyze = format!("analyze --end {FLEET_END} --window 3h --read {protocol}");
        let whole = bootfit(&format!("{analyze} -o json --prometheus {}", proxy.url)).json();
        assert!(
            proxy.requests().len() < NAMESPACES as usize / 2,
            "{}",
            proxy.requests().len()
        );
        let alone = server.json(&format!("{analyze} -n n77"));
        let is_it = |row: &&Value| row["namespace"] == "n77";
        assert_eq!(items(&whole["containers"]).len(), NAMESPACES as usize);
        assert_eq!(
            items(&whole["containers"]).iter().find(is_it),
            Some(&alone["containers"][0])
        );
        assert_eq!(whole["window"], alone["window"]);
    }
}
