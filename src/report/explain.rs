//! One workload in full: every start, the evidence and the arithmetic.

use crate::model::resources::Role;
use crate::model::runtime::Runtime;
use schemars::JsonSchema;
use serde::Serialize;

use super::advice::FIELDS;
use super::document::Document;
use super::{Output, Records, or_dash, percent};
use crate::model::advice::Advice;
use crate::model::finding::{count, word};
use crate::model::profile::{Basis, JvmPhase, Start};
use crate::model::quantity::{cpu, readable_memory as memory};
use crate::model::time::{Window, readable_duration as duration, timestamp};

#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    pub schema: u32,
    pub window: Window,
    pub containers: Vec<Explained>,
}

#[derive(Serialize, JsonSchema)]
pub struct Explained {
    #[serde(flatten)]
    pub advice: Advice,
    pub each_start: Vec<Start>,
}

impl Output for Explanation {
    fn document(&self) -> Document {
        let mut document = Document::default();
        for Explained { advice, each_start } in &self.containers {
            document.heading(format!(
                "{} ({}, {})",
                advice.path(),
                advice.kind,
                word(&advice.status)
            ));
            for part in [
                verdict(advice),
                arithmetic(advice),
                evidence(advice),
                starts(each_start),
            ] {
                document.0.extend(part.0);
            }
        }
        document
    }

    fn records(&self) -> Records {
        let all = self.containers.iter().flat_map(|found| {
            found
                .each_start
                .iter()
                .map(|start| (&found.advice.container, start))
        });
        let with_container = |(container, start): (&String, &Start)| {
            let mut json = serde_json::json!(start);
            json["container"] = container.as_str().into();
            json
        };
        let columns = "container time pod node image seconds ready_seconds cpu_seconds cpu_peak_cores memory_peak_bytes throttled_ratio exit";
        Records::of(&all.map(with_container).collect::<Vec<_>>(), columns)
    }
}

/// `sidecar cache`.
pub fn title(advice: &Advice) -> String {
    format!(
        "{} {}",
        role(advice).unwrap_or("container"),
        advice.container
    )
}

/// `None` for an ordinary container.
pub fn role(advice: &Advice) -> Option<&'static str> {
    match advice.role {
        Role::App => None,
        Role::Init => Some("init container"),
        Role::Sidecar => Some("sidecar"),
    }
}

pub fn verdict(advice: &Advice) -> Document {
    let mut document = Document::default();
    let reasons = if advice.confidence_reasons.is_empty() {
        String::new()
    } else {
        format!(": {}", advice.confidence_reasons.join("; "))
    };
    let (replicas, starts) = (
        count(advice.replicas as usize, "replica"),
        count(advice.starts, "start"),
    );
    document.text(format!(
        "{replicas}, {starts}. Confidence is {}{reasons}.",
        word(&advice.confidence)
    ));
    document.list(advice.findings.iter().map(|finding| {
        format!(
            "{} ({}): {}",
            word(&finding.id),
            word(&finding.severity),
            finding.message
        )
    }));
    document
}

pub fn arithmetic(advice: &Advice) -> Document {
    let mut document = Document::default();
    let Some(advised) = advice.recommended else {
        document.text(
            "There is no advice: neither a steady state nor a whole run was measured, or bootfit.toml ignores it.",
        );
        return document;
    };
    let row = |field| {
        let steps: Vec<&str> = advice
            .arithmetic
            .iter()
            .filter(|step| step.field == field)
            .map(|step| step.text.as_str())
            .collect();
        [
            field.title(),
            field.readable(advice.current[field]),
            field.readable(advised[field]),
            steps.join("; "),
        ]
    };
    let today = if advice.resized.is_some() {
        "Template"
    } else {
        "Current"
    };
    document.table(["Value", today, "Advised", "Arithmetic"], FIELDS.map(row));
    if let Some(resized) = advice.resized {
        let moved = FIELDS
            .into_iter()
            .filter(|field| resized[*field] != advice.current[*field]);
        let values = Vec::from_iter(
            moved.map(|field| format!("a {} of {}", field.title(), field.readable(resized[field]))),
        );
        document.text(format!(
            "Its newest pod was resized in place to {}, which is what the totals count.",
            values.join(" and ")
        ));
    }
    match advice.basis {
        Basis::AllReleases => {}
        Basis::HeavierCurrentRelease => {
            document.text("The current release is heavier than earlier ones, so its figures count.")
        }
        Basis::LighterCurrentRelease => document
            .text("The current release has been lighter for a week, so earlier ones are left out."),
    }
    let boot = advice.busy_boot_seconds.zip(advice.startup_probe_seconds).map(|(boot, probe)| {
    format!("On a busy node the boot gets only its request and takes {}, so a startup probe must allow {probe}s.", duration(boot))
});
    let least = advice.least_memory_limit_bytes.map(|least| {
        format!(
            "The least memory limit is {}, for {}.",
            memory(least),
            Runtime::title(advice.runtime)
        )
    });
    document.list(boot.into_iter().chain(least));
    if let Some(size) = advice.two_phase {
        document.text(format!(
            "Two phases: boot with requests of {} and {} for {}, then shrink. Against holding those all day, that saves {} and {}.{}",
            cpu(size.cpu_request_cores), memory(size.memory_request_bytes as f64), duration(size.seconds),
            cpu(size.saved_cpu_cores), memory(size.saved_memory_bytes as f64),
            if size.awaiting_quota { " It fits the quota once the namespace's reductions have rolled out." } else { "" }
        ));
    }
    let probe = advice.probe_to_check().map_or_default(|seconds| {
    format!("# With these values, a startupProbe must allow {seconds}s: periodSeconds 10, failureThreshold {}.\n", (seconds / 10.0).ceil() + 1.0)
});
    document.text(format!("For {}:", title(advice)));
    document.code("yaml", advised.to_yaml() + &probe);
    document
}

pub fn evidence(advice: &Advice) -> Document {
    let (boot, steady) = (
        advice.startup.unwrap_or_default(),
        advice.steady.unwrap_or_default(),
    );
    let (boot_jvm, steady_jvm): (JvmPhase, JvmPhase) =
        advice.jvm.map_or_default(|jvm| (jvm.startup, jvm.steady));
    let row = |name: &str, startup: Option<f64>, steady: Option<f64>, show: fn(f64) -> String| {
        startup.or(steady).map(|_| {
            [
                name.to_owned(),
                or_dash(startup, show),
                or_dash(steady, show),
            ]
        })
    };
    let kills = |kills: Option<usize>| kills.map(|kills| kills as f64);
    let rows = [
        row(
            "Length",
            boot.seconds,
            advice.steady.map(|steady| steady.span_seconds),
            duration,
        ),
        row(
            "Summed over replicas",
            None,
            Some(steady.seconds).filter(|sum| *sum > 1.1 * steady.span_seconds),
            duration,
        ),
        row("Time to Ready", boot.ready_seconds, None, duration),
        row("CPU-seconds", boot.cpu_seconds, None, |work| {
            format!("{work:.1}")
        }),
        row("CPU p95", None, steady.cpu_p95_cores, cpu),
        row("CPU peak", boot.cpu_peak_cores, steady.cpu_peak_cores, cpu),
        row("Memory p95", None, steady.memory_p95_bytes, memory),
        row(
            "Memory peak",
            boot.memory_peak_bytes,
            steady.memory_max_bytes,
            memory,
        ),
        row(
            "Periods throttled",
            boot.throttled_ratio,
            steady.throttled_ratio,
            percent,
        ),
        row("Waiting for a CPU", boot.cpu_pressure_ratio, None, percent),
        row(
            "OOM kills",
            kills(boot.oom_kills),
            kills(steady.oom_kills),
            |kills| kills.to_string(),
        ),
        row(
            "Heap peak",
            boot_jvm.heap_peak_bytes,
            steady_jvm.heap_peak_bytes,
            memory,
        ),
        row(
            "Non-heap peak",
            boot_jvm.non_heap_peak_bytes,
            steady_jvm.non_heap_peak_bytes,
            memory,
        ),
        row(
            "Time in GC",
            boot_jvm.gc_ratio,
            steady_jvm.gc_ratio,
            |ratio| format!("{:.1}%", 100.0 * ratio),
        ),
    ];
    let mut document = Document::default();
    document.table(
        ["Measured", "Startup", "Steady state"],
        rows.into_iter().flatten(),
    );
    let releases = advice
        .releases
        .iter()
        .filter(|_| advice.releases.len() > 1)
        .map(|release| {
            let work = or_dash(release.cpu_seconds, |work| format!("{work:.1}"));
            [
                release.image.clone(),
                release.starts.to_string(),
                or_dash(release.seconds, duration),
                work,
                or_dash(release.memory_peak_bytes, memory),
            ]
        });
    document.table(
        ["Release", "Starts", "Boot", "CPU-s", "Memory peak"],
        releases,
    );
    document
}

pub fn starts(starts: &[Start]) -> Document {
    let row = |start: &Start| {
        [
            timestamp(start.time) + if start.estimated { "~" } else { "" },
            start.pod.clone(),
            or_dash(start.seconds, duration),
            or_dash(start.ready_seconds, duration),
            or_dash(start.cpu_seconds, |work| format!("{work:.1}")),
            or_dash(start.memory_peak_bytes, memory),
            or_dash(start.throttled_ratio, percent),
            start.exit.map_or_default(|reason| word(&reason)),
        ]
    };
    let mut document = Document::default();
    document.table(
        [
            "Start",
            "Pod",
            "Boot",
            "Ready",
            "CPU-s",
            "Memory peak",
            "Throttled",
            "Exit",
        ],
        starts.iter().map(row),
    );
    document
}
