//! Real servers on loopback, stopped when dropped.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use super::{bootfit, repository, shared, shell};

pub const RECORDING: &str = "--end 1798906672 --window 41m";
pub const FLEET_END: u64 = 1_798_904_055;

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(
            began.elapsed() < Duration::from_secs(120),
            "timed out waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The whole reply, head included; empty if there is none. `line` is the method and the path.
pub fn request(port: u16, line: &str, content_type: &str, body: &str) -> String {
    let mut reply = String::new();
    let head = format!(
        "{line} HTTP/1.0\r\nHost: localhost\r\nContent-Type: {content_type}\r\nContent-Length: {}",
        body.len()
    );
    if let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) {
        let _ = stream
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
            .and_then(|()| stream.read_to_string(&mut reply));
    }
    reply
}

pub fn get(port: u16, path: &str) -> String {
    request(port, &format!("GET {path}"), "text/plain", "")
}

pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| {
            panic!(
                "cannot start {:?} ({error}): .ci/run installs it",
                command.get_program()
            )
        }))
    }

    /// Asks it to stop, and gives its exit status.
    pub fn terminate(mut self) -> Option<i32> {
        shell(".", &format!("kill -TERM {}", self.0.id()));
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Prometheus blocks in `data`, inside a folder of their own.
pub struct Data(pub TempDir);

impl Data {
    pub fn recording(scrape: u32) -> Self {
        Self::unpacked("recording", scrape)
    }

    /// A cluster before and after advice that broke two of its workloads.
    pub fn after_change() -> Self {
        Self::unpacked("recording-after-change", 30)
    }

    fn unpacked(name: &str, scrape: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let archive = shared(&format!("{name}/tsdb-{scrape}s.tar.zst"));
        shell(
            &folder,
            &format!(
                "tar --zstd -xf {} && mv tsdb-{scrape}s data",
                archive.display()
            ),
        );
        Self(folder)
    }

    pub fn fleet(options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        shell(
            &folder,
            &format!(
                "python3 {} --end {FLEET_END} --out . {options}",
                repository("bench/fleet.py").display()
            ),
        );
        Self(folder)
    }

    /// From sample lines with timestamps.
    pub fn open_metrics(samples: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("samples"), format!("{samples}# EOF\n")).unwrap();
        shell(
            &folder,
            "promtool tsdb create-blocks-from openmetrics samples data",
        );
        Self(folder)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn truth(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.path().join("truth.json")).unwrap()).unwrap()
    }
}

pub struct Server {
    pub port: u16,
    _process: Process,
}

fn newer(program: &str) -> String {
    format!(
        "{}/usr/bin/{program}",
        std::env::var("NEWER_SERVERS")
            .expect("NEWER_SERVERS names the folder that tests/lab/newer-servers filled")
    )
}

impl Server {
    pub fn prometheus(data: &Data, flags: &[&str]) -> Self {
        Self::start("prometheus", data, flags)
    }

    pub fn prometheus_3(data: &Data) -> Self {
        Self::start(&newer("prometheus"), data, &[])
    }

    fn start(program: &str, data: &Data, flags: &[&str]) -> Self {
        let port = free_port();
        let mut command = Command::new(program);
        command.current_dir(data.path()).args([
            "--storage.tsdb.path=data",
            "--storage.tsdb.max-block-duration=2h",
            "--storage.tsdb.retention.time=100y",
        ]);
        command.args(
            flags
                .iter()
                .all(|flag| !flag.starts_with("--config.file"))
                .then_some("--config.file=/dev/null"),
        );
        let process = Process::start(
            command
                .arg(format!("--web.listen-address=127.0.0.1:{port}"))
                .args(flags),
        );
        // A TLS port answers plain HTTP with 400, and its callers wait for readiness through retries.
        wait_until("Prometheus is ready", || {
            [" 200 ", " 400 ", " 302 ", " 404 "]
                .iter()
                .any(|status| get(port, "/-/ready").contains(status))
        });
        Self {
            port,
            _process: process,
        }
    }

    pub fn victoria_metrics(data: &Data) -> Self {
        let port = free_port();
        let mut command = Command::new(newer("victoria-metrics"));
        let process = Process::start(command.current_dir(data.path()).args([
            "-storageDataPath=vm",
            "-retentionPeriod=100y",
            &format!("-httpListenAddr=127.0.0.1:{port}"),
        ]));
        wait_until("VictoriaMetrics is ready", || {
            get(port, "/health").contains(" 200 ")
        });
        shell(
            data.path(),
            &format!(
                "{} prometheus -s --disable-progress-bar --prom-snapshot data --vm-addr http://127.0.0.1:{port}",
                newer("vmctl")
            ),
        );
        // Imported rows become searchable a moment after the flush.
        wait_until("the import is searchable", || {
            get(port, "/internal/force_flush");
            get(port, "/metrics")
                .lines()
                .filter(|line| line.starts_with("vm_pending_rows"))
                .all(|line| line.ends_with(" 0"))
        });
        Self {
            port,
            _process: process,
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn json(&self, arguments: &str) -> Value {
        bootfit(&format!("{arguments} -o json --prometheus {}", self.url())).json()
    }

    pub fn query(&self, promql: &str, time: u64) -> Value {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("query", promql)
            .append_pair("time", &time.to_string())
            .finish();
        let reply = get(self.port, &format!("/api/v1/query?{form}"));
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}
