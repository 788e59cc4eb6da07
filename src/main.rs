//! The `pvbook` binary. `docs/architecture.md` maps the code.

mod cli;
mod config;
mod inventory;
mod playbook;
mod report;
mod run;
mod schedule;
mod signals;
mod source;
mod template;
mod vars;
mod vault;
mod yaml;

fn main() -> std::process::ExitCode {
    cli::main()
}
