//! The command line: one file per command, and all the wiring between the other parts.

mod api;
mod apply;
mod capture;
mod completions;
mod connection;
mod doc;
mod doctor;
mod exec;
mod exit;
mod flags;
mod galaxy;
mod graph;
mod hosts;
mod init;
mod inventory;
mod list;
mod load;
mod ls;
mod migration_report;
mod plan;
mod review;
mod run;
mod saved_flags;
mod serve;
mod session;
mod simulation;
mod usage;
mod validate;
mod vault;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use exit::{Exit, Failure};

use crate::report;

/// Agentless, Ansible-style automation for Proxmox VE
#[derive(Parser)]
#[command(name = "pvbook", version, max_term_width = 110, after_help = usage::START, after_long_help = usage::more())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run playbooks
    Run(run::Args),
    /// Show what a run would change, and change nothing
    Plan(plan::Args),
    /// Run a saved plan, and nothing that it did not show
    Apply(apply::Args),
    /// Run one module: on localhost, or with -l on inventory hosts
    Exec(exec::Args),
    /// List the cluster's guests, with their addresses, fleets and templates
    Ls(ls::Args),
    /// Check playbooks and inventories offline, and report every error at once
    Validate(validate::Args),
    /// Draw the order of a playbook's tasks
    Graph(graph::Args),
    /// Show the inventory's hosts, groups and variables
    Inventory(inventory::Args),
    /// List the modules, or describe one
    Doc(doc::Args),
    /// Check that a cluster is ready: certificate, login, quorum, privileges, snippets, SSH
    Doctor(doctor::Args),
    /// Encrypt, decrypt, view, edit or rekey secrets in Ansible Vault's format
    Vault(vault::Args),
    /// Install roles and collections from Galaxy, git and archives
    #[command(subcommand)]
    Galaxy(galaxy::Command),
    /// Start a new project
    Init(init::Args),
    /// The simulated cluster
    #[command(subcommand)]
    Sim(SimCommand),
    /// Print a shell's completion script, or the man page
    Completions(completions::Args),
}

#[derive(Subcommand)]
enum SimCommand {
    /// Serve a simulated cluster over HTTPS, and print its URL, token and fingerprint
    Serve(serve::Args),
    /// Read a real cluster into a cluster file, without its secrets
    Capture(capture::Args),
}

pub fn main() -> ExitCode {
    hide_environment_secrets();
    report::terminal::flush_on_panic();
    let outcome = match Cli::try_parse() {
        Ok(cli) => dispatch(cli.command),
        Err(error) => Ok(usage::print(error)),
    };
    exit::conclude(outcome)
}

fn dispatch(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Apply(args) => apply::run(&args),
        Command::Exec(args) => exec::run(&args),
        Command::Ls(args) => ls::run(&args),
        Command::Validate(args) => validate::run(&args),
        Command::Graph(args) => graph::run(&args),
        Command::Inventory(args) => inventory::run(&args),
        Command::Doc(args) => doc::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Galaxy(command) => galaxy::run(&command),
        Command::Init(args) => init::run(&args),
        Command::Vault(args) => vault::run(&args),
        Command::Sim(SimCommand::Serve(args)) => serve::run(&args),
        Command::Sim(SimCommand::Capture(args)) => capture::run(&args),
        Command::Completions(args) => completions::run(&args),
    }
}

fn hide_environment_secrets() {
    let values = ["PVE_PASSWORD", "PROXMOX_PASSWORD", "PROXMOX_TOKEN_SECRET"].map(std::env::var);
    for secret in values.iter().flatten() {
        crate::secrets::register(secret);
    }
    // Errors name the token by the part before its secret.
    if let Ok(token) = std::env::var("PVE_TOKEN") {
        crate::secrets::register(token.rsplit('=').next().unwrap_or(&token));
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
    let settings = crate::config::Settings::load().map_err(load::rendered)?;
    if let Some(on) = settings.color {
        report::set_color(on);
    }
    report::source_warnings();
    Ok(settings)
}

/// The built-in modules, with those that the engine runs itself.
fn modules() -> impl Iterator<Item = &'static pvbook_converge::Spec> {
    pvbook_modules::all().chain(crate::run::builtin_specs::all())
}
