//! The flags of `pvbook run` that describe a playbook and run nothing. The layout is ansible-playbook's.

use std::rc::Rc;

use serde_json::Value;

use super::session::{Job, SessionFlags};
use super::simulation::Simulation;
use super::{Exit, Failure, block_on, load};
use crate::config::Settings;
use crate::inventory::{HostScope, Inventory, Reach};
use crate::playbook::{self, Play};
use crate::report;
use crate::source::{self, Diagnostic};
use crate::template::{self, Scope, Templar, Vars};

#[derive(clap::Args)]
#[group(conflicts_with_all = ["output", "junit", "timeline", "start_at_task"])]
pub struct ListFlags {
    /// List each play's hosts, and run nothing
    #[arg(long)]
    list_hosts: bool,
    /// List each play's tasks, and run nothing
    #[arg(long)]
    list_tasks: bool,
    /// List each play's tags, and run nothing
    #[arg(long)]
    list_tags: bool,
    /// Load the playbooks, and run nothing
    #[arg(long)]
    syntax_check: bool,
}

impl ListFlags {
    pub fn wanted(&self) -> bool {
        self.lists() || self.syntax_check
    }

    fn lists(&self) -> bool {
        self.list_hosts || self.list_tasks || self.list_tags
    }

    pub fn show(
        &self,
        job: &Job,
        session: &SessionFlags,
        settings: &Settings,
    ) -> Result<Exit, Failure> {
        let simulation = if self.list_hosts {
            session.sim.start()?
        } else {
            None
        };
        let real = if self.list_hosts {
            Reach::Real
        } else {
            Reach::Offline
        };
        let reach = simulation.as_ref().map_or(real, Simulation::reach);
        let sources = session.inventory.sources(settings);
        let templar = Templar::new(simulation.is_some());
        let listing = block_on(async {
            let inventory = load::inventory(&sources, reach).await;
            let listing =
                inventory.and_then(|inventory| self.listing(job, inventory, session, &templar));
            listing.map_err(load::rendered)
        })?;
        report::out(&listing.join("\n"));
        Ok(Exit::Done)
    }

    fn listing(
        &self,
        job: &Job,
        mut inventory: Inventory,
        session: &SessionFlags,
        templar: &Templar,
    ) -> Result<Vec<String>, Diagnostic> {
        if let Some(limit) = &session.limit
            && self.list_hosts
        {
            inventory.set_limit(limit)?;
        }
        let mut lines = Vec::new();
        for playbook in &job.playbooks {
            lines.push(format!("\nplaybook: {}", playbook.path.display()));
            if !self.lists() {
                continue;
            }
            for (play, number) in playbook.plays.iter().zip(1..) {
                let tags = play.context.tags.join(",");
                lines.push(format!(
                    "\n  play #{number} ({}): {}\tTAGS: [{tags}]",
                    play.hosts.comma_separated(),
                    play.title()
                ));
                if self.list_hosts {
                    let pattern = pattern(play, &job.options.extra_vars, &inventory, templar)?;
                    let hosts =
                        source::pointing_at(play.hosts.span(), || inventory.select(&pattern))?;
                    lines.push(format!(
                        "    pattern: ['{pattern}']\n    hosts ({}):",
                        hosts.len()
                    ));
                    lines.extend(
                        hosts
                            .iter()
                            .map(|&host| format!("      {}", inventory.name(host))),
                    );
                }
                if self.list_tasks {
                    lines.push("    tasks:".into());
                    lines.extend(
                        playbook::list_tasks(play)
                            .iter()
                            .map(|task| format!("      {task}")),
                    );
                }
                if self.list_tags {
                    lines.extend(
                        playbook::list_tags(play)
                            .iter()
                            .map(|tags| format!("      {tags}")),
                    );
                }
            }
        }
        Ok(lines)
    }
}

fn pattern(
    play: &Play,
    extra_vars: &Vars,
    inventory: &Inventory,
    templar: &Templar,
) -> Result<String, Diagnostic> {
    let mut vars = Vars::clone(&play.vars);
    vars.extend(extra_vars.clone());
    let (inventory, host) = (Rc::new(inventory.clone()), inventory.localhost());
    let scope: Rc<dyn Scope> = Rc::new(HostScope {
        inventory,
        host,
        extra_vars: Rc::new(vars),
    });
    let hosts = templar.render(&play.hosts, &scope)?;
    Ok(match template::to_json(&hosts) {
        Value::Array(patterns) => patterns
            .iter()
            .map(|one| template::to_text(&template::from_json(one)))
            .collect::<Vec<_>>()
            .join(","),
        _ => template::to_text(&hosts),
    })
}
