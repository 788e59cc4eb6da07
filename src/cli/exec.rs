//! `pvbook exec`: one module, with no playbook.

use pvbook_converge::Mode;

use super::session::{Job, SessionFlags};
use super::{Exit, Failure, load};
use crate::playbook::Loader;
use crate::run;

#[derive(clap::Args)]
pub struct Args {
    /// The module; `pvbook doc` lists them
    module: String,
    /// Its arguments. Put -- before a command that has flags of its own
    #[arg(value_name = "KEY=VALUE")]
    arguments: Vec<String>,
    /// Change nothing, and report what would change
    #[arg(short = 'C', long)]
    check: bool,
    /// Show old and new values
    #[arg(short = 'D', long)]
    diff: bool,
    #[command(flatten)]
    session: SessionFlags,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let settings = args.session.settings()?;
    let reading = args.session.load.options(&settings)?;
    let options = run::Options {
        mode: if args.check { Mode::Check } else { Mode::Apply },
        diff: args.diff,
        extra_vars: reading.extra_vars.clone(),
        ..run::Options::default()
    };
    // The play runs on `all` and `--limit` selects the hosts. `all` leaves out the implicit localhost, so that is named.
    let hosts = match args.session.limit.as_deref() {
        None => "localhost",
        Some(pattern) if pattern.contains('@') => "all",
        Some(pattern) => pattern,
    };
    let loader = Loader::new(reading);
    let playbook = loader
        .ad_hoc(&args.module, &args.arguments, hosts)
        .map_err(|errors| load::refusal(&errors))?;
    let job = Job {
        title: args.module.clone(),
        playbooks: vec![playbook],
        loader,
        options,
        show_results: true,
        approval: None,
    };
    Ok(Exit::of(&args.session.run(job, &settings)?))
}
