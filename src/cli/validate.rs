//! `pvbook validate`: every error that can be found without contacting anything.

use std::path::PathBuf;

use super::flags::{InventoryFlags, LoadFlags};
use super::{Exit, Failure, block_on, load};
use crate::inventory::{Inventory, Reach};
use crate::playbook::{self, Loader, Playbook};
use crate::report;
use crate::source::Diagnostic;

#[derive(clap::Args)]
pub struct Args {
    /// The playbooks to check
    #[arg(required = true, value_name = "PLAYBOOK")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    inventory: InventoryFlags,
    #[command(flatten)]
    load: LoadFlags,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let settings = super::settings()?;
    let loader = Loader::new(playbook::Options { strict: true, ..args.load.options(&settings)? });
    let (playbooks, mut errors) = load::playbooks(&loader, &args.paths);
    let sources = args.inventory.sources(&settings);
    let inventory = block_on(async { Ok(load::inventory(&sources, Reach::Offline).await) })?;
    errors.extend(inventory.and_then(|inventory| check_variable_files(inventory, &playbooks)).err());
    load::refuse(&errors)?;
    report::source_warnings();
    args.paths.iter().for_each(|path| report::out(&format!("{}: ok", path.display())));
    Ok(Exit::Done)
}

fn check_variable_files(mut inventory: Inventory, playbooks: &[Playbook]) -> Result<(), Diagnostic> {
    let mut hosts = inventory.hosts();
    hosts.push(inventory.localhost());
    inventory.check_vars(&hosts)?;
    playbooks.iter().flat_map(|playbook| &playbook.plays).try_for_each(|play| {
        inventory.set_playbook_dir(&play.dir)?;
        inventory.check_vars(&hosts)
    })
}
