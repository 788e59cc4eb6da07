//! The `pvbook` binary. `docs/architecture.md` maps the code.

mod approval;
mod cli;
mod config;
mod galaxy;
mod inventory;
mod paths;
mod playbook;
mod report;
mod run;
mod schedule;
mod secrets;
mod signals;
mod source;
mod template;
mod vars;
mod vault;
mod yaml;

fn main() -> std::process::ExitCode {
    cli::main()
}
