//! `--sim`: a simulator in this process, in place of every way out.

use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use pvbook_pve::Connection;
use pvbook_sim::{Cluster, Fault, Handle, Layout, Options, Simulator, Version};

use super::Failure;
use super::load::rendered;
use crate::inventory::Reach;
use crate::{report, source, yaml};

const TIME_SCALE: f64 = 0.1;

/// Each of the others implies `--sim`, so that forgetting it cannot turn a rehearsal into the real thing.
#[derive(clap::Args)]
#[command(next_help_heading = "Simulator")]
pub struct SimFlags {
    /// Use a simulated cluster, and reach nothing real; each flag below implies it
    #[arg(long)]
    sim: bool,
    /// Keep the simulated cluster in this file from one run to the next
    #[arg(long, value_name = "FILE")]
    sim_state: Option<PathBuf>,
    /// Multiply simulated durations by X [default: 0.1]
    #[arg(long, value_name = "X", value_parser = time_scale)]
    sim_time_scale: Option<f64>,
    /// Start from this cluster file, such as one from `pvbook sim capture`
    #[arg(long, value_name = "FILE")]
    sim_cluster: Option<PathBuf>,
    /// The Proxmox VE version to simulate
    #[arg(long, value_name = "VERSION")]
    sim_pve_version: Option<Version>,
    /// Inject a fault, such as 596,method=POST,path=/clone,nth=2
    #[arg(long, value_name = "RULE")]
    sim_fault: Vec<Fault>,
    /// The seed of the simulator's random choices
    #[arg(long, value_name = "N")]
    sim_seed: Option<u64>,
}

pub fn time_scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.0..=1000.0).contains(scale))
        .ok_or("expected a number from 0 to 1000")
}

pub fn cluster(file: Option<&Path>) -> Result<Cluster, Failure> {
    let Some(file) = file else {
        return Ok(Cluster::default());
    };
    let text = source::read(file).map_err(rendered)?;
    Cluster::parse(text.text()).map_err(|problem| match yaml::parse(&text) {
        // Our own reader says more of a tab or a stray fence.
        Err(error) => rendered(error),
        Ok(_) => format!("cannot use the cluster file {}: {problem}", file.display()).into(),
    })
}

pub struct Simulation {
    handle: Rc<Handle>,
    connection: Connection,
    time_scale: f64,
}

impl SimFlags {
    pub fn wanted(&self) -> bool {
        let Self {
            sim,
            sim_state,
            sim_time_scale,
            sim_cluster,
            sim_pve_version,
            sim_fault,
            sim_seed,
        } = self;
        let files = sim_state.is_some() || sim_cluster.is_some();
        let tuning = sim_time_scale.is_some() || sim_pve_version.is_some() || sim_seed.is_some();
        *sim || files || tuning || !sim_fault.is_empty()
    }

    pub fn start(&self) -> Result<Option<Simulation>, Failure> {
        if !self.wanted() {
            return Ok(None);
        }
        if let Some((state, file)) = self.sim_state.as_ref().zip(self.sim_cluster.as_ref())
            && state.exists()
        {
            let state = state.display();
            let file = file.display();
            report::warn(&format!(
                "the simulator goes on from {state}; delete it to start again from {file}"
            ));
        }
        let time_scale = self.sim_time_scale.unwrap_or(TIME_SCALE);
        let defaults = Options::default();
        let handle = Simulator::start(Options {
            cluster: cluster(self.sim_cluster.as_deref())?,
            version: self.sim_pve_version,
            time_scale,
            seed: self.sim_seed.unwrap_or(defaults.seed),
            layout: Layout::PerNode,
            state_file: self.sim_state.clone(),
            faults: self.sim_fault.clone(),
            record: false,
            ..defaults
        })?;
        let connection = Connection::pinned(&[handle.url()], handle.token(), handle.fingerprint())?;
        Ok(Some(Simulation {
            handle: Rc::new(handle),
            connection,
            time_scale,
        }))
    }
}

impl Simulation {
    pub fn reach(&self) -> Reach {
        Reach::Simulated(self.connection.clone())
    }

    pub fn for_executor(&self) -> pvbook_converge::Simulation {
        let handle = Rc::downgrade(&self.handle);
        let node_path = move |node: &str, path: &str| {
            // Nothing can be read or made below /dev/null, which suits a node that does not exist.
            let root = handle.upgrade().and_then(|handle| handle.node_root(node));
            let mut file = root.unwrap_or_else(|| "/dev/null".into());
            file.extend(
                Path::new(path)
                    .components()
                    .filter(|part| matches!(part, Component::Normal(_))),
            );
            file
        };
        let connection = self.connection.clone();
        let time_scale = self.time_scale;
        pvbook_converge::Simulation {
            connection,
            time_scale,
            node_path: Box::new(node_path),
        }
    }

    /// Saves the state file.
    pub fn stop(self) -> Result<(), Failure> {
        Ok(Rc::into_inner(self.handle)
            .ok_or("the simulator is still in use")?
            .stop()?)
    }
}
