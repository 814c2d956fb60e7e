//! Process-level helpers: output, signals and exit codes.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::error::ErrorKind as ClapKind;
use hushnet_base::{Error, ErrorKind};
use hushnet_runtime::runtime;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// Why a command ends early.
pub(crate) enum Failure {
    /// One line for standard error, and the exit code.
    Line(String, u8),
    /// Help or the version was asked for.
    Help(clap::Error),
}

impl Failure {
    /// A valid command that failed while it ran. The exit code is 1.
    pub fn run(cause: impl ToString) -> Self {
        Self::Line(cause.to_string(), 1)
    }

    /// Invalid arguments. The exit code is 2.
    pub fn usage(cause: impl ToString) -> Self {
        Self::Line(cause.to_string(), 2)
    }

    /// Returns an error that names the failed checks, if there are any.
    pub fn of_checks(failed: &[impl std::borrow::Borrow<str>]) -> Outcome {
        let line = || Self::run(format!("these checks failed: {}", failed.join(", ")));
        failed.is_empty().then_some(()).ok_or_else(line)
    }

    pub fn report(self) -> ExitCode {
        match self {
            Self::Line(line, code) => {
                drop(writeln!(io::stderr(), "error: {}", line.replace(char::is_control, " ")));
                code.into()
            }
            Self::Help(help) => {
                drop(help.print());
                (help.exit_code() as u8).into()
            }
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Line(line, _) => line.fmt(f),
            Self::Help(help) => help.fmt(f),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.kind() == ErrorKind::Invalid { Self::usage(error) } else { Self::run(error) }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::run(error)
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        if !error.use_stderr() || error.kind() == ClapKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            return Self::Help(error);
        }
        let text = error.to_string();
        let cause = text
            .lines()
            .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let cause: Vec<_> = cause.map(str::trim).filter(|line| !line.is_empty()).collect();
        Self::usage(cause.join(" ").trim_start_matches("error: ").replace(" tip:", ";"))
    }
}

/// Prints a line. Errors are ignored, so that a closed pipe does not stop a game.
pub(crate) fn say(line: impl Display) {
    drop(writeln!(io::stdout(), "{line}"));
}

/// Prints a warning to standard error.
pub(crate) fn warn(line: impl Display) {
    drop(writeln!(io::stderr(), "warning: {}", line.to_string().replace(char::is_control, " ")));
}

/// Prints a report as one JSON object, or as one line for each figure.
pub(crate) fn print_report(report: &impl Serialize, json: bool) {
    let report = serde_json::to_value(report).expect("a report is plain data");
    if json {
        return say(report);
    }
    for (name, value) in hushnet_loadtest::flatten(&report) {
        say(format_args!("{name:<30} {value}"));
    }
}

/// Whether both standard input and standard output are a terminal.
pub(crate) fn has_terminal() -> bool {
    io::stdout().is_terminal() && io::stdin().is_terminal()
}

/// Returns a token that is cancelled by Ctrl-C or SIGTERM.
pub(crate) fn interrupt() -> io::Result<CancellationToken> {
    let interrupted = CancellationToken::new();
    let _runtime = runtime().enter();
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()?];
    for mut signal in signals {
        let interrupted = interrupted.clone();
        tokio::spawn(async move { signal.recv().await.inspect(|()| interrupted.cancel()) });
    }
    Ok(interrupted)
}
