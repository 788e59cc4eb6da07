//! The command line: one file per command, and all the wiring between the other parts.

mod completions;
mod doc;
mod doctor;
mod exit;
mod hosts;
mod inventory;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use exit::{Exit, Failure};

use crate::report;

/// Agentless, Ansible-style automation for Proxmox VE
#[derive(Parser)]
#[command(name = "pvbook", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the inventory's hosts, groups and variables
    Inventory(inventory::Args),
    /// List the modules, or describe one
    Doc(doc::Args),
    /// Check that a cluster is ready: certificate, login, quorum, privileges, snippets, SSH
    Doctor(doctor::Args),
    /// Print a shell's completion script, or the man page
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::try_parse() {
        Ok(cli) => dispatch(cli.command),
        Err(usage) => {
            // Nothing is left to tell a reader that has gone.
            let _ = usage.print();
            Ok(if usage.use_stderr() { Exit::BadInput } else { Exit::Done })
        }
    };
    exit::conclude(outcome)
}

fn dispatch(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Inventory(args) => inventory::run(&args),
        Command::Doc(args) => doc::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Completions(args) => completions::run(&args),
    }
}

/// Runs a command's asynchronous part on the one thread that everything shares.
pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| format!("cannot start the runtime: {error}"))?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A prompt that nobody answered must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// Reads `ansible.cfg` and the environment, and warns of what cannot be honoured.
pub fn settings() -> Result<crate::config::Settings, Failure> {
    let settings = crate::config::Settings::load()?;
    settings.warnings.iter().for_each(|warning| report::warn(warning));
    Ok(settings)
}
