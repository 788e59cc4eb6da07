//! What `run`, `plan` and `exec` share: from flags to a finished run.

use std::path::PathBuf;
use std::rc::Rc;

use pvbook_converge::{Executor, Guard, Mode};

use super::connection::ConnectionFlags;
use super::flags::{InventoryFlags, LoadFlags};
use super::review::review;
use super::simulation::{SimFlags, Simulation};
use super::{Failure, block_on, load};
use crate::approval::Approval;
use crate::config::Settings;
use crate::inventory::Reach;
use crate::playbook::{Loader, Playbook};
use crate::report::{self, Event, Format, Recap, Retry, Sink};
use crate::run;
use crate::signals::Signals;
use crate::template::Vars;

const NO_INVENTORY: &str =
    "there is no inventory: pass one with -i, or run in the directory of ansible.cfg";

#[derive(clap::Args)]
pub struct SessionFlags {
    #[command(flatten)]
    pub inventory: InventoryFlags,
    /// Only the hosts that match this pattern, or those listed in @FILE
    #[arg(short, long, value_name = "PATTERN")]
    pub limit: Option<String>,
    /// How many hosts work at once [default: 5]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    forks: Option<u32>,
    #[command(flatten)]
    pub load: LoadFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    pub sim: SimFlags,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
struct OutputFlags {
    /// Show results, and log; -vv and -vvv log more
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// The form of standard output; auto adds a live view on a terminal
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    /// Also show private files, passwords and text made from Vault values. `no_log` still hides a task
    #[arg(long)]
    show_private: bool,
    /// Write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write an HTML chart of every host's tasks and waits
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
}

/// What a command asks to have run.
pub struct Job {
    pub title: String,
    pub playbooks: Vec<Playbook>,
    pub loader: Loader,
    /// The command's own options. The flags and settings fill in the rest.
    pub options: run::Options,
    pub show_results: bool,
    pub approval: Option<Rc<dyn Approval>>,
}

impl SessionFlags {
    pub fn settings(&self) -> Result<Settings, Failure> {
        let mut settings = super::settings()?;
        settings.verbosity = settings.verbosity.max(self.output.verbose);
        report::log::start(settings.verbosity);
        if self.output.show_private {
            crate::secrets::show_private();
        }
        if let Some(file) = &settings.file {
            tracing::info!("settings from {}", file.display());
        }
        Ok(settings)
    }

    pub fn run(&self, job: Job, settings: &Settings) -> Result<Recap, Failure> {
        // Before the signals are caught, so that Ctrl-C at a password prompt ends the program.
        let fallback_vars = self.connection.variables(settings)?;
        let mut simulation = None;
        let recap = block_on(async {
            let signals = Signals::listen()?;
            simulation = self.sim.start()?;
            self.play(job, settings, fallback_vars, simulation.as_ref(), signals)
                .await
        });
        if let Some(simulation) = simulation {
            simulation.stop()?;
        }
        recap
    }

    async fn play(
        &self,
        job: Job,
        settings: &Settings,
        fallback_vars: Vars,
        simulation: Option<&Simulation>,
        mut signals: Signals,
    ) -> Result<Recap, Failure> {
        let reporting = self.reporting(&job, settings);
        let sources = self.inventory.sources(settings);
        let reach = simulation.map_or(Reach::Real, Simulation::reach);
        let options = run::Options {
            diff: job.options.diff || settings.diff,
            forks: self
                .forks
                .map(|forks| forks as usize)
                .or(settings.forks)
                .unwrap_or(job.options.forks),
            verbosity: settings.verbosity,
            limit: self.limit.clone(),
            fallback_vars,
            force_handlers: job.options.force_handlers || settings.force_handlers,
            any_errors_fatal: settings.any_errors_fatal,
            gathering: settings.gathering,
            task_timeout: settings.task_timeout,
            no_log: settings.no_log,
            simulated: simulation.is_some(),
            inventory_sources: sources.clone(),
            config_file: settings.file.clone(),
            reload: Some(reloader(sources.clone(), reach.clone())),
            ..job.options
        };
        let loaded = tokio::select! {
            inventory = load::inventory(&sources, reach) => Some(inventory),
            _ = signals.next() => None,
        };
        let inventory = match loaded {
            Some(Ok(inventory)) => inventory,
            Some(Err(problem)) if signals.after_child_failed().await.is_none() => {
                return Err(load::rendered(problem));
            }
            _ => {
                let recap = Recap {
                    interrupted: true,
                    ..Recap::default()
                };
                Sink::start(reporting)?.finish(&recap);
                return Ok(recap);
            }
        };
        let loader = Rc::new(job.loader);
        let new_executor = |live_progress| {
            Executor::new(pvbook_converge::Settings {
                simulation: simulation.map(Simulation::for_executor),
                live_progress,
                guard: job
                    .approval
                    .clone()
                    .map(|approval| approval as Rc<dyn Guard>),
            })
        };
        let sink = Sink::start(reporting)?;
        if let Some(approval) = job.approval.as_ref().filter(|one| one.needs_review()) {
            sink.emit(Event::Checking {
                hosts: inventory.hosts().len(),
            });
            let services = run::Services {
                inventory: inventory.clone(),
                loader: loader.clone(),
                executor: new_executor(false),
                sink: sink.clone(),
            };
            let reviewed = review(approval, &job.playbooks, services, &options, &mut signals);
            if let Some(recap) = Box::pin(reviewed).await? {
                sink.finish(&recap);
                return Ok(recap);
            }
        }
        let executor = new_executor(sink.is_live());
        let services = run::Services {
            inventory,
            loader,
            executor: executor.clone(),
            sink: sink.clone(),
        };
        let is_plan = options.mode == Mode::Plan;
        let mut recap = run::play_all(&job.playbooks, services, options, &mut signals).await;
        tokio::select! {
            biased;
            warnings = executor.give_back_leases() => {
                for warning in warnings {
                    sink.emit(Event::Warning(warning));
                }
            }
            _ = signals.next() => {}
        }
        if is_plan && !recap.interrupted {
            recap.clusters = executor.clusters_used().await;
        }
        if sources.is_empty() && recap.hosts.is_empty() && !recap.refused && !recap.interrupted {
            sink.emit(Event::Warning(NO_INVENTORY.into()));
        }
        sink.finish(&recap);
        executor.close().await;
        Ok(recap)
    }

    fn reporting(&self, job: &Job, settings: &Settings) -> report::Options {
        report::Options {
            format: self.output.output,
            verbosity: settings.verbosity,
            plan: job.options.mode == Mode::Plan,
            show_results: job.show_results,
            hide_ok: settings.hide_ok,
            hide_skipped: settings.hide_skipped,
            junit: self.output.junit.clone(),
            timeline: self.output.timeline.clone(),
            title: job.title.clone(),
            retry: Retry::of_this_process(self.limit.as_deref()),
            listener: job.approval.clone().map(|approval| {
                Box::new(move |event: &Event| approval.note_event(event)) as Box<_>
            }),
            silent: false,
        }
    }
}

fn reloader(sources: Vec<PathBuf>, reach: Reach) -> run::Reload {
    Rc::new(move || {
        let sources = sources.clone();
        let reach = reach.clone();
        Box::pin(async move { load::inventory(&sources, reach).await })
    })
}
