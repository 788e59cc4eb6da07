//! The flags that say what to load, under ansible-playbook's names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Failure;
use crate::config::Settings;
use crate::playbook::{self, Loader, Strategy};
use crate::vault;

#[derive(clap::Args)]
pub struct InventoryFlags {
    /// An inventory file, directory or program, or a list of hosts with a comma in it
    #[arg(short, long, alias = "inventory-file", value_name = "SOURCE")]
    inventory: Vec<PathBuf>,
}

impl InventoryFlags {
    pub fn sources(&self, settings: &Settings) -> Vec<PathBuf> {
        let system = Path::new("/etc/ansible/hosts");
        match (&self.inventory[..], &settings.inventory[..]) {
            ([], []) if system.exists() => vec![system.into()],
            ([], sources) | (sources, _) => sources.to_vec(),
        }
    }
}

/// What it takes to read a playbook.
#[derive(clap::Args)]
pub struct LoadFlags {
    /// Variables that outrank all others: key=value, YAML or JSON, or @FILE
    #[arg(short, long, value_name = "VARS")]
    extra_vars: Vec<String>,
    /// A directory of your own modules
    #[arg(short = 'M', long, value_name = "DIR", value_delimiter = ':')]
    module_path: Vec<PathBuf>,
    /// Let the installed Ansible run the modules, filters and lookups that pvbook lacks
    #[arg(long)]
    ansible_fallback: bool,
    #[command(flatten)]
    vault: vault::Passwords,
}

impl LoadFlags {
    /// Reads the vault passwords and the extra variables.
    pub fn options(&self, settings: &Settings) -> Result<playbook::Options, Failure> {
        unlock_vault(&self.vault, settings)?;
        let extra_vars = playbook::extra_vars(&self.extra_vars).map_err(super::load::rendered)?;
        if self.ansible_fallback || settings.ansible_fallback {
            pvbook_ansible::enable();
        }
        Ok(playbook::Options {
            modules: super::modules().collect(),
            roles_path: settings.roles_path.clone(),
            library: [&self.module_path[..], &settings.library].concat(),
            collections_path: settings.collections_path.clone(),
            default_strategy: settings
                .strategy
                .as_deref()
                .map(Strategy::named)
                .transpose()?,
            extra_vars: Arc::new(extra_vars),
            ..playbook::Options::default()
        })
    }
}

pub fn unlock_vault(passwords: &vault::Passwords, settings: &Settings) -> Result<(), Failure> {
    let mut configured = settings.vault_sources();
    if settings.ask_vault_pass {
        configured.push("prompt".to_owned());
    }
    Ok(vault::unlock(passwords, &configured)?)
}

#[derive(clap::Args)]
pub struct TagFlags {
    /// Run only the tasks with one of these tags
    #[arg(short, long, value_delimiter = ',')]
    tags: Vec<String>,
    /// Leave out the tasks with one of these tags
    #[arg(long, value_name = "TAGS", value_delimiter = ',')]
    skip_tags: Vec<String>,
}

impl TagFlags {
    /// As in Ansible, the flags add to the settings.
    pub fn loader(&self, options: playbook::Options, settings: &Settings) -> Loader {
        let (tags, skip_tags) = self.chosen(settings);
        Loader::new(playbook::Options {
            tags,
            skip_tags,
            ..options
        })
    }

    pub fn chosen(&self, settings: &Settings) -> (Vec<String>, Vec<String>) {
        let both = |a: &[String], b: &[String]| {
            a.iter().chain(b).map(|tag| tag.trim().to_owned()).collect()
        };
        (
            both(&settings.tags, &self.tags),
            both(&settings.skip_tags, &self.skip_tags),
        )
    }
}
