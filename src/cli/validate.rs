//! `pvbook validate`: every error that can be found without contacting anything.

use std::path::PathBuf;

use super::flags::{InventoryFlags, LoadFlags};
use super::{Exit, Failure, block_on, load, migration_report};
use crate::inventory::{Inventory, Reach};
use crate::playbook::{self, Action, Loader, Meta, Playbook};
use crate::report;
use crate::source::{self, Diagnostic};

#[derive(clap::Args)]
pub struct Args {
    /// The playbooks to check
    #[arg(required = true, value_name = "PLAYBOOK")]
    paths: Vec<PathBuf>,
    /// Say which tasks run natively, which need --ansible-fallback and which are refused
    #[arg(long)]
    report: bool,
    #[command(flatten)]
    inventory: InventoryFlags,
    #[command(flatten)]
    load: LoadFlags,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let settings = super::settings()?;
    if args.report {
        pvbook_ansible::enable();
    }
    let loader = Loader::new(playbook::Options {
        strict: true,
        surveys: args.report,
        ..args.load.options(&settings)?
    });
    let (playbooks, mut errors) = load::playbooks(&loader, &args.paths);
    let sources = args.inventory.sources(&settings);
    let inventory = block_on(async { Ok(load::inventory(&sources, Reach::Offline).await) })?;
    let checked = inventory.and_then(|inventory| {
        if !sources.is_empty() {
            check_patterns(&inventory, &playbooks)?;
        }
        check_variable_files(inventory, &playbooks)
    });
    if let Err(error) = checked {
        errors.push(error);
    }
    if args.report {
        migration_report::print(loader.survey());
    }
    load::refuse(&errors)?;
    report::source_warnings();
    if args.report {
        return Ok(Exit::Done);
    }
    for path in &args.paths {
        report::out(&format!("{}: ok", path.display()));
    }
    Ok(Exit::Done)
}

/// Warns of a `hosts` that matches nothing, up to the first play that may add hosts or groups.
fn check_patterns(inventory: &Inventory, playbooks: &[Playbook]) -> Result<(), Diagnostic> {
    for play in playbooks.iter().flat_map(|playbook| &playbook.plays) {
        if play.hosts.is_literal() {
            let pattern = play.hosts.comma_separated();
            source::pointing_at(play.hosts.span(), || inventory.select(&pattern))?;
        }
        let may_add = |action: &Action| match action {
            Action::Builtin(spec, _) => ["add_host", "group_by"].contains(&spec.name),
            other => matches!(
                other,
                Action::Include(_) | Action::Meta(Meta::RefreshInventory)
            ),
        };
        if load::tasks(play).iter().any(|task| may_add(&task.action)) {
            break;
        }
    }
    Ok(())
}

fn check_variable_files(
    mut inventory: Inventory,
    playbooks: &[Playbook],
) -> Result<(), Diagnostic> {
    let mut hosts = inventory.hosts();
    hosts.push(inventory.localhost());
    inventory.check_vars(&hosts)?;
    for play in playbooks.iter().flat_map(|playbook| &playbook.plays) {
        inventory.set_playbook_dir(&play.dir)?;
        inventory.check_vars(&hosts)?;
    }
    Ok(())
}
