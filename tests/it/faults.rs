//! Servers that misbehave, and the ways to be let in.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::support::proxy::{Action, Proxy, Request, reply};
use crate::support::servers::{Data, RECORDING, Server, free_port, wait_until};
use crate::support::*;

const SECRET: &str = "s3cret-value";

fn against(proxy: &Proxy, arguments: &str) -> Ran {
    bootfit(&format!(
        "analyze -o json {RECORDING} --prometheus {} {arguments}",
        proxy.url
    ))
}

#[test]
fn each_kind_of_wrong_server_gives_one_message() {
    bootfit(&format!(
        "analyze --prometheus http://127.0.0.1:{}",
        free_port()
    ))
    .fails(3, "cannot connect");
    bootfit("analyze --prometheus prometheus.example.com").fails(3, "no scheme");
    bootfit("analyze").fails(3, "--prometheus URL");
    for (status, body, words) in [
        (200, "<!DOCTYPE html><title>Sign in</title>", "HTML page"),
        (200, "OK", "not the Prometheus API"),
        (
            200,
            r#"{"status":"success","data":[]}"#,
            "has no container_cpu_usage_seconds_total",
        ),
        (
            200,
            r#"{"status":"success","data":[],"warnings":["store 2 is down"]}"#,
            "partial response (store 2 is down)",
        ),
        (
            200,
            r#"{"status":"success","data":[],"isPartial":true}"#,
            "partial response",
        ),
        (401, "no", "401 Unauthorized"),
        (404, "no", "path prefix"),
        (422, r#"{"status":"error","error":"it broke"}"#, "it broke"),
        (500, "it broke", "it broke"),
    ] {
        against(&Proxy::start(None, move |_| reply(status, body)), "").fails(3, words);
    }
    against(&Proxy::start(None, |_| Action::Hang), "--timeout 1s").fails(3, "no answer within 1 s");
    against(&Proxy::start(None, |_| Action::Trickle), "--timeout 1s").fails(3, "within 1 s");
}

#[test]
fn a_token_from_a_pipe_is_sent_every_time_and_never_logged() {
    let proxy = Proxy::start(None, |request| {
        let echo = request.header("authorization").unwrap_or("");
        reply(if request.number < 3 { 503 } else { 403 }, echo)
    });
    let folder = tempfile::tempdir().unwrap();
    let log = shell(
        &folder,
        &format!(
            "env -i {BINARY} analyze -v --prometheus {} --token-file <(echo {SECRET}) 2>&1 || true",
            proxy.url
        ),
    );
    assert!(log.contains("503") && !log.contains(SECRET), "{log}");
    let bearer = format!("Bearer {SECRET}");
    let requests = proxy.requests();
    let sent: Vec<_> = requests
        .iter()
        .map(|request| request.header("authorization"))
        .collect();
    assert_eq!(sent, [Some(bearer.as_str()); 3]);
}

#[test]
fn credentials_are_sent_but_never_printed() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("token"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    let basic = "Basic bWU6czNjcmV0LXZhbHVl";
    let bearer = format!("Bearer {SECRET}");
    let header = format!("X-Api-Key: {SECRET}");
    for (variable, arguments, user, name, expected) in [
        (
            ("BOOTFIT_TOKEN", SECRET),
            "",
            "",
            "authorization",
            bearer.as_str(),
        ),
        (
            ("BOOTFIT_TOKEN", "loses-to-the-flag"),
            "--token-file token",
            "",
            "authorization",
            &bearer,
        ),
        (
            ("BOOTFIT_PASSWORD", SECRET),
            "--username me",
            "",
            "authorization",
            basic,
        ),
        (
            ("BOOTFIT_TENANT", "team"),
            "",
            "me:s3cret-value@",
            "authorization",
            basic,
        ),
        (("BOOTFIT_HEADER", &header), "", "", "x-api-key", SECRET),
    ] {
        let echo = Proxy::start(None, move |request| {
            reply(
                403,
                &format!("denied: {}", request.header(name).unwrap_or("")),
            )
        });
        let url = echo.url.replace("://", &format!("://{user}"));
        let ran = finish(
            command(
                folder.path(),
                &format!("analyze --prometheus {url} {arguments}"),
            )
            .env(variable.0, variable.1),
        );
        ran.fails(3, "403");
        assert_eq!(echo.requests()[0].header(name), Some(expected));
        assert_eq!(
            echo.requests()[0].header("x-scope-orgid").is_some(),
            variable.0 == "BOOTFIT_TENANT"
        );
        let help =
            finish(command(folder.path(), "analyze --help").env(variable.0, variable.1)).ok();
        assert!(
            [&ran.stderr, &help]
                .iter()
                .all(|text| !text.contains(SECRET) && !text.contains(&basic[6..])),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn a_redirect_to_another_host_is_not_followed() {
    let other = Proxy::start(None, |_| reply(200, ""));
    let location = format!("Location: {}/login?state={SECRET}\r\n", other.url);
    let ran = against(
        &Proxy::start(None, move |_| {
            Action::Reply(307, location.clone(), Vec::new())
        }),
        "-H X-Api-Key:key",
    );
    ran.fails(3, &format!("redirects to {}/login:", other.url));
    assert!(other.requests().is_empty());
}

#[test]
fn retry_after_is_honoured() {
    let proxy = Proxy::start(None, |request| {
        if request.number == 1 {
            Action::Reply(429, "Retry-After: 2\r\n".into(), Vec::new())
        } else {
            reply(401, "")
        }
    });
    let began = Instant::now();
    against(&proxy, "").fails(3, "401");
    assert!(began.elapsed() >= Duration::from_secs(2) && proxy.requests().len() == 2);
}

#[test]
fn requests_go_through_a_proxy() {
    let (proxy, port) = (Proxy::start(None, |_| reply(401, "")), free_port());
    bootfit(&format!(
        "analyze --prometheus http://127.0.0.1:{port}/prefix/ --proxy {}",
        proxy.url
    ))
    .fails(3, "401");
    assert!(
        proxy.requests()[0]
            .path()
            .starts_with(&format!("http://127.0.0.1:{port}/prefix/api/v1/"))
    );
}

#[test]
fn aws_requests_are_signed_with_static_keys() {
    let (folder, proxy) = (
        tempfile::tempdir().unwrap(),
        Proxy::start(None, |_| reply(403, "")),
    );
    let mut analyze = command(
        folder.path(),
        &format!(
            "analyze --aws-region eu-west-1 --prometheus {}/workspaces/ws-1",
            proxy.url
        ),
    );
    finish(
        analyze
            .env("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
            .env("AWS_SECRET_ACCESS_KEY", SECRET),
    )
    .fails(3, "403");
    let request = &proxy.requests()[0];
    let signature = request.header("authorization").unwrap();
    assert!(
        signature.starts_with("AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/")
            && signature.contains("/eu-west-1/aps/aws4_request"),
        "{signature}"
    );
    assert_eq!(
        request.header("x-amz-content-sha256"),
        Some("e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855")
    );
}

#[test]
#[ignore = "needs openssl"]
fn a_google_key_is_exchanged_for_a_token() {
    let folder = tempfile::tempdir().unwrap();
    let tokens = Proxy::start(None, |_| {
        reply(200, r#"{"access_token":"from-google","expires_in":3600}"#)
    });
    let key = serde_json::json!({
        "type": "service_account", "project_id": "test", "client_email": "reader@test.example", "token_uri": tokens.url,
        "private_key": shell(&folder, "openssl genpkey -algorithm RSA"),
    });
    std::fs::write(folder.path().join("key.json"), key.to_string()).unwrap();
    let proxy = Proxy::start(None, |_| reply(403, ""));
    finish(
        command(
            folder.path(),
            &format!("analyze --google-auth --prometheus {}", proxy.url),
        )
        .env("GOOGLE_APPLICATION_CREDENTIALS", "key.json"),
    )
    .fails(3, "403");
    assert_eq!(
        proxy.requests()[0].header("authorization"),
        Some("Bearer from-google")
    );
}

#[test]
#[ignore = "needs Prometheus, openssl and the recording"]
fn a_private_ca_a_client_certificate_and_a_path_prefix() {
    let data = Data::recording(60);
    shell(
        data.path(),
        r#"
        new="openssl req -x509 -newkey rsa:2048 -nodes -days 2"
        $new -subj /CN=ca -keyout ca.key -out ca.pem
        for name in server client; do
          $new -subj /CN=$name -keyout $name.key -out $name.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        done
        echo 'tls_server_config: {cert_file: server.pem, key_file: server.key, client_ca_file: ca.pem, client_auth_type: RequireAndVerifyClientCert}' >web.yaml"#,
    );
    let server = Server::prometheus(
        &data,
        &["--web.config.file=web.yaml", "--web.route-prefix=/prom"],
    );
    let run = |flags: &str| {
        bootfit_in(
            data.path(),
            &format!(
                "analyze -o json {RECORDING} --prometheus https://127.0.0.1:{}/prom/ {flags}",
                server.port
            ),
        )
    };
    run("").fails(3, "--ca-file");
    assert_eq!(run("--ca-file ca.pem").status, 3);
    assert_eq!(
        items(
            &run("--ca-file ca.pem --client-cert client.pem --client-key client.key --compress")
                .json()["containers"]
        )
        .len(),
        18
    );
}

#[test]
#[ignore = "needs Prometheus, openssl and the recording"]
fn a_self_signed_certificate_is_trusted_for_its_own_address_only() {
    let data = Data::recording(60);
    shell(
        data.path(),
        r#"
        for name in server other; do
          openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=$name -keyout $name.key -out $name.pem -addext subjectAltName=IP:127.0.0.1
        done
        echo 'tls_server_config: {cert_file: server.pem, key_file: server.key}' >web.yaml"#,
    );
    let server = Server::prometheus(&data, &["--web.config.file=web.yaml"]);
    let run = |host: &str, file: &str| {
        let url = format!("https://{host}:{}", server.port);
        bootfit_in(
            data.path(),
            &format!("analyze {RECORDING} --prometheus {url} --ca-file {file}"),
        )
    };
    assert!(run("127.0.0.1", "server.pem").ok().contains("checkout"));
    run("127.0.0.1", "other.pem").fails(3, "certificate");
    run("localhost", "server.pem").fails(3, "certificate");
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn faults_change_nothing() {
    let data = Data::recording(15);
    let server = Server::prometheus(&data, &[]);
    let faults: [fn(&Request) -> Action; 7] = [
        |request| {
            if request.number % 7 == 0 {
                Action::Reply(429, "Retry-After: 0\r\n".into(), Vec::new())
            } else {
                Action::Pass
            }
        },
        |request| {
            if request.number % 7 == 0 {
                reply(503, "busy")
            } else {
                Action::Pass
            }
        },
        |request| {
            if request.number % 7 == 0 {
                Action::Cut
            } else {
                Action::Pass
            }
        },
        |request| {
            if request.number % 7 == 0 {
                Action::Drop
            } else {
                Action::Pass
            }
        },
        |request| {
            if request.text().contains("pod=~") && request.body.len() > 900 {
                reply(413, "too large")
            } else {
                Action::Pass
            }
        },
        |request| {
            if request.text().contains("__name__=~") {
                reply(400, "=~ is not supported on the metric name")
            } else {
                Action::Pass
            }
        },
        |request| {
            if request.path().contains("/namespace/values") || request.path().contains("/labels") {
                reply(501, "")
            } else {
                Action::Pass
            }
        },
    ];
    for protocol in ["remote", "promql"] {
        let arguments = format!("analyze --end 1798906672 --read {protocol}");
        let expected = server.json(&arguments);
        for (index, fault) in faults.into_iter().enumerate() {
            let proxy = Proxy::start(Some(server.port), fault);
            assert!(
                bootfit(&format!("{arguments} -o json --prometheus {}", proxy.url)).json()
                    == expected,
                "fault {index} by {protocol}"
            );
        }
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn remote_read_that_cannot_be_trusted_falls_back() {
    let data = Data::recording(15);
    let server = Server::prometheus(&data, &[]);
    let expected = bootfit("analyze --sample -o json").json();
    // One series with one chunk of encoding 4.
    let payload = [0x0a, 4, 0x12, 2, 0x18, 4];
    let unknown = [&[6][..], &crc32c::crc32c(&payload).to_be_bytes(), &payload].concat();
    let streamed = |body: &[u8]| {
        Action::Reply(
            200,
            "Content-Type: application/x-streamed-protobuf\r\n".into(),
            body.to_vec(),
        )
    };

    let probed = AtomicBool::new(false);
    let later = Proxy::start(Some(server.port), move |request| {
        if request.path() == "/api/v1/read" && probed.swap(true, Ordering::Relaxed) {
            streamed(&unknown)
        } else {
            Action::Pass
        }
    });
    let ran = against(&later, "");
    assert!(ran.stderr.contains("encoding 4"), "{}", ran.stderr);
    assert_eq!(ran.json(), expected);

    let empty = Proxy::start(Some(server.port), move |request| {
        if request.path() == "/api/v1/read" {
            streamed(&[])
        } else {
            Action::Pass
        }
    });
    assert_eq!(against(&empty, "").json(), expected);
    against(&empty, "--read remote").fails(3, "use --read promql");
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn external_labels_do_not_disturb_remote_read() {
    let data = Data::recording(15);
    std::fs::write(
        data.path().join("config.yaml"),
        "global: {external_labels: {cluster: east, prometheus_replica: a}}",
    )
    .unwrap();
    let server = Server::prometheus(&data, &["--config.file=config.yaml"]);
    assert_eq!(
        server.json(&format!("analyze {RECORDING} --read remote")),
        bootfit("analyze --sample -o json").json()
    );
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn a_server_that_dies_mid_run_or_an_interrupt_leaves_earlier_files_alone() {
    let data = Data::recording(15);
    let server = Server::prometheus(&data, &[]);
    let folder = tempfile::tempdir().unwrap();
    bootfit_in(&folder, "analyze --sample --out out").ok();
    bootfit_in(&folder, "snapshot out/saved --sample").ok();
    let fingerprint = || shell(&folder, "find . -type f | sort | xargs sha256sum");
    let before = fingerprint();
    let is_late = |request: &Request| request.text().contains("container_memory_rss");

    let dying = Proxy::start(Some(server.port), move |request| {
        if is_late(request) {
            Action::Drop
        } else {
            Action::Pass
        }
    });
    bootfit_in(
        &folder,
        &format!(
            "analyze --out out {RECORDING} --read promql --prometheus {}",
            dying.url
        ),
    )
    .fails(3, "cannot connect");
    assert_eq!(fingerprint(), before);

    let stuck = Proxy::start(Some(server.port), move |request| {
        if is_late(request) {
            Action::Hang
        } else {
            Action::Pass
        }
    });
    let mut child = command(
        folder.path(),
        &format!(
            "snapshot out/saved {RECORDING} --read promql --prometheus {}",
            stuck.url
        ),
    )
    .spawn()
    .unwrap();
    wait_until("the snapshot is half written", || {
        stuck.requests().iter().any(is_late)
    });
    shell(&folder, &format!("kill -INT {}", child.id()));
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(fingerprint(), before);
}
