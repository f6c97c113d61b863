//! Arguments, configuration and one file per command: all the wiring.

mod advice;
mod analyze;
mod audit;
mod backtest;
mod base;
mod capacity;
mod config;
mod connection;
mod controller;
mod doctor;
mod explain;
mod folder;
mod history;
mod ledger;
mod overrides;
mod patch;
mod pipeline;
mod policies;
mod reference;
mod report;
mod review;
mod secrets;
mod send;
mod snapshot;
mod source;
mod verify;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::config::Config;
use crate::console::{self, warn};
use crate::model::advice::SCHEMA;
use crate::model::finding::Severity;
use crate::report::{Format, Output};

/// Sizes Kubernetes containers for both of their phases, startup and steady state, from the Prometheus you have
#[derive(Parser)]
#[command(
    name = "bootfit",
    version,
    max_term_width = 120,
    arg_required_else_help = true
)]
#[command(
    after_help = "Try it:\n  bootfit analyze --sample\n\nExit status: 0 done; 1 a gate tripped; 2 wrong usage; 3 could not do all of the job."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Configuration file [default: bootfit.toml, if there is one]
    #[arg(long, global = true, env = "BOOTFIT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Show each request with its size and time, and why it was split or tried again
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Profile each container's startup and steady state, and advise requests and limits
    #[command(after_help = "Example:\n  bootfit analyze --sample --out report")]
    Analyze(analyze::Analyze),
    /// Show one workload's every start, the evidence and the arithmetic
    #[command(after_help = "Example:\n  bootfit explain shop/checkout --sample")]
    Explain(explain::Explain),
    /// Save what was read, to analyse offline or keep beyond retention
    #[command(after_help = "Example:\n  bootfit snapshot shop.bootfit --sample -n shop")]
    Snapshot(snapshot::Snapshot),
    /// Show which series exist, what is lost without the others, and how to get them
    #[command(after_help = "Example:\n  bootfit doctor --sample")]
    Doctor(doctor::Doctor),
    /// Put advice into a GitOps tree, as a small diff
    #[command(
        after_help = "Example:\n  bootfit patch sample-data/manifests --sample --min-confidence low"
    )]
    Patch(patch::Patch),
    /// Hold a pull request's sizing edits against the measurements
    #[command(
        after_help = "Example:\n  bootfit review sample-data/manifests --base sample-data/manifests --sample"
    )]
    Review(review::Review),
    /// Judge each change of requests or limits by what happened after it
    #[command(after_help = "Example:\n  bootfit verify --sample")]
    Verify(verify::Verify),
    /// Count the nodes that the advice frees, and replay the loss of each
    #[command(after_help = "Example:\n  bootfit capacity --sample --out capacity")]
    Capacity(capacity::Capacity),
    /// Compare each namespace's requests with its usage, this window against the one before
    #[command(after_help = "Example:\n  bootfit report --sample -o markdown")]
    Report(report::Report),
    /// Find, and rewrite, the policies that assume one phase
    #[command(after_help = "Example:\n  bootfit audit sample-data/manifests --sample")]
    Audit(audit::Audit),
    /// Replay later history against advice made from earlier history
    #[command(after_help = "Example:\n  bootfit backtest --sample --out backtest")]
    Backtest(backtest::Backtest),
    /// Shrink opted-in pods in place once their startup is over
    #[command(after_help = "Example:\n  bootfit controller --dry-run -n shop")]
    Controller(controller::Controller),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  bootfit completions bash")]
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(after_help = "Example:\n  bootfit man")]
    Man,
    /// Print the JSON Schema of a command's output, or of bootfit.toml
    #[command(after_help = "Example:\n  bootfit schema analyze")]
    Schema { of: reference::Subject },
}

/// How a command ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Done = 0,
    GateTripped = 1,
    /// The result says which part could not be done.
    Partial = 3,
}

/// An error that exits with 2 instead of 3.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

struct Context {
    config: Config,
    /// The ids of the arguments that were typed, as against taken from the environment.
    typed: Vec<String>,
}

#[derive(Args)]
struct FormatArg {
    /// Output format [default: table]
    #[arg(
        short,
        long,
        env = "BOOTFIT_OUTPUT",
        value_name = "FORMAT",
        ignore_case = true
    )]
    output: Option<Format>,
}

#[derive(Args)]
struct Gate {
    /// Exit with 1 if any finding is at least this severe
    #[arg(
        long,
        env = "BOOTFIT_FAIL_ON",
        value_name = "SEVERITY",
        ignore_case = true
    )]
    fail_on: Option<Severity>,
}

impl FormatArg {
    fn format(&self, context: &Context) -> Format {
        self.output.or(context.config.output).unwrap_or_default()
    }

    fn print(&self, context: &Context, result: &impl Output) -> Result<()> {
        print(&result.render(self.format(context))?)
    }
}

impl Gate {
    fn judge(&self, context: &Context, worst: Option<Severity>) -> Outcome {
        match self.fail_on.or(context.config.fail_on) {
            Some(least) if worst >= Some(least) => Outcome::GateTripped,
            _ => Outcome::Done,
        }
    }
}

/// The common format that a command's own list of formats names.
fn common_format(chosen: Option<impl clap::ValueEnum>, context: &Context) -> Format {
    let same = chosen.and_then(|format| {
        clap::ValueEnum::from_str(format.to_possible_value()?.get_name(), false).ok()
    });
    same.or(context.config.output).unwrap_or_default()
}

/// A JSON file that bootfit wrote. `what` names it for the reader of an error.
fn read_result<T: serde::de::DeserializeOwned>(path: &std::path::Path, what: &str) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        schema: u32,
    }
    let text = crate::files::read_text(path)?;
    let wrong = |error: serde_json::Error| {
        anyhow::anyhow!("{} is not {what} ({error}): make it again", path.display())
    };
    let Versioned { schema } = serde_json::from_str(&text).map_err(wrong)?;
    anyhow::ensure!(
        schema <= SCHEMA,
        "{} has schema {schema}, and this bootfit reads up to {SCHEMA}: upgrade bootfit",
        path.display()
    );
    serde_json::from_str(&text).map_err(wrong)
}

/// A reader that has closed the pipe has seen enough.
fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::from(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

pub fn main() -> ExitCode {
    // CI systems set a variable to nothing where it has no value.
    let unless_empty = |argument: clap::Arg| match argument.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => argument.env(None),
        _ => argument,
    };
    let mut command = Cli::command()
        .mut_args(unless_empty)
        .mut_subcommands(|own| own.mut_args(unless_empty));
    if std::env::args_os()
        .next()
        .is_some_and(|name| name.to_string_lossy().ends_with("kubectl-bootfit"))
    {
        command = command.bin_name("kubectl bootfit");
    }
    let arguments: Vec<String> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    secrets::conceal_typed(&arguments);
    let matches = match command.try_get_matches() {
        Ok(matches) => matches,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            secrets::conceal_strays(&arguments);
            console::say(error.render().to_string().trim_end());
            return ExitCode::from(2);
        }
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if cli.verbose {
        console::show_requests();
    }
    let own = matches.subcommand().map_or(&matches, |(_, own)| own);
    let typed = own
        .ids()
        .map(ToString::to_string)
        .filter(|id| own.value_source(id) == Some(ValueSource::CommandLine))
        .collect();
    match run(cli, typed) {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) => {
            console::say(&format!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 3 })
        }
    }
}

fn run(
    Cli {
        command, config, ..
    }: Cli,
    typed: Vec<String>,
) -> Result<Outcome> {
    // The controller has a shutdown of its own.
    if !matches!(command, Command::Controller(_)) {
        ctrlc::set_handler(|| crate::files::abandon(130))?;
    }
    let command = match command {
        // It takes its configuration from the base.
        Command::Review(command) => return command.run(config.as_deref(), typed),
        other => other,
    };
    let context = &Context {
        config: Config::load(config.as_deref())?,
        typed,
    };
    match command {
        Command::Review(_) => unreachable!("it has run"),
        Command::Analyze(command) => command.run(context),
        Command::Explain(command) => command.run(context),
        Command::Snapshot(command) => command.run(context),
        Command::Doctor(command) => command.run(context),
        Command::Patch(command) => command.run(context),
        Command::Verify(command) => command.run(context),
        Command::Capacity(command) => command.run(context),
        Command::Report(command) => command.run(context),
        Command::Audit(command) => command.run(context),
        Command::Backtest(command) => command.run(context),
        Command::Controller(command) => command.run(context),
        Command::Completions { shell } => reference::completions(shell, Cli::command()),
        Command::Man => reference::man(Cli::command()),
        Command::Schema { of } => reference::schema(of),
    }
}
