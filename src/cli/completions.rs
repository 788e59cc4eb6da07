//! `pvbook completions`: shell completions and man pages, made from the command definitions.

use std::path::PathBuf;

use clap::CommandFactory;
use clap::builder::PossibleValuesParser;
use clap_complete::Shell;

use super::{Cli, Exit, Failure};
use crate::report;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// The shell to print a completion script for
    shell: Option<Shell>,
    /// Write pvbook.1 and a man page per command into DIR
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    if let Some(shell) = args.shell {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut with_module_names(), "pvbook", &mut script);
        report::out_verbatim(&script);
    }
    if let Some(directory) = &args.man {
        std::fs::create_dir_all(directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
            .map_err(|error| {
                format!(
                    "cannot write man pages into {}: {error}",
                    directory.display()
                )
            })?;
    }
    Ok(Exit::Done)
}

/// Only for completing: the parser itself also takes aliases and the user's own modules.
fn with_module_names() -> clap::Command {
    let names = || PossibleValuesParser::new(super::modules().map(|spec| spec.name));
    Cli::command().mut_subcommands(|command| {
        command.mut_args(|arg| {
            if arg.get_id() == "module" {
                arg.value_parser(names())
            } else {
                arg
            }
        })
    })
}
