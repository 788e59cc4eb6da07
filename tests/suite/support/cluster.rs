//! A simulator in the test's own process, which the binary reaches as it would a real cluster.

use std::ops::Deref;

use pvbook_sim::{Handle, Options, Simulator};

use super::Project;

/// Derefs to the simulator's handle: `state()`, `requests()`, `writes()`, `add_fault(..)` and so on.
/// When dropped, it checks every request that it got against PVE's published schema.
pub struct Sim(Handle);

impl Sim {
    /// The default cluster.
    pub fn start() -> Self {
        Self::with(Self::options())
    }

    /// The cluster that this cluster file describes.
    pub fn of(cluster: &str) -> Self {
        let cluster = pvbook_sim::Cluster::parse(&super::project::dedent(cluster)).unwrap();
        Self::with(Options {
            cluster,
            ..Self::options()
        })
    }

    /// Fast, with its storages as real directories; to adjust and pass to `with`.
    pub fn options() -> Options {
        Options {
            time_scale: 0.002,
            layout: pvbook_sim::Layout::Shared,
            ..Options::default()
        }
    }

    pub fn with(options: Options) -> Self {
        Self(Simulator::start(options).unwrap())
    }
}

impl Deref for Sim {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            crate::sim::assert_requests_fit_schema(self.version(), &self.requests());
        }
    }
}

impl Project {
    /// Points every command of the project at the simulator.
    pub fn against(self, sim: &Sim) -> Self {
        self.with_env("PVE_URL", sim.url())
            .with_env("PVE_TOKEN", sim.token())
            .with_env("PVE_FINGERPRINT", sim.fingerprint())
    }
}
