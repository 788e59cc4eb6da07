//! The simulator from outside: start and stop it, look at it, and make things happen to it.

mod journal;
mod mutate;
mod shell;
mod start;
mod view;

use std::ops::Deref;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread::JoinHandle;

use tokio::sync::mpsc::UnboundedSender;

pub(crate) use journal::Journal;
pub use journal::{Request, When};
pub use start::{Options, Simulator};
pub use view::{State, TaskRecord};

use crate::runtime::{Boxed, Sim};
use crate::world::Files;
use crate::{Error, Version, state_file};

enum Command {
    Run(Box<dyn FnOnce(Rc<Sim>) -> Boxed<()> + Send>),
    Quit,
}

/// Inspects and changes a running simulator, from any thread. Every call blocks until it is done.
///
/// # Panics
///
/// Every method panics once the simulator has stopped: any answer would be made up.
#[derive(Clone)]
pub struct Control {
    commands: UnboundedSender<Command>,
}

impl Control {
    fn try_run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Rc<Sim>) -> Boxed<T> + Send + 'static,
    ) -> Option<T> {
        let (sender, receiver) = mpsc::channel();
        let command = Command::Run(Box::new(move |sim| {
            Box::pin(async move {
                let _ = sender.send(work(sim).await);
            })
        }));
        self.commands.send(command).ok()?;
        receiver.recv().ok()
    }

    fn run<T: Send + 'static>(&self, work: impl FnOnce(Rc<Sim>) -> Boxed<T> + Send + 'static) -> T {
        self.try_run(work)
            .unwrap_or_else(|| panic!("the simulator has stopped"))
    }

    /// Runs `work` on the simulator's thread, and lets whatever it woke take a turn before returning.
    fn ask<T: Send + 'static>(&self, work: impl FnOnce(&Rc<Sim>) -> T + Send + 'static) -> T {
        self.run(|sim| {
            Box::pin(async move {
                let answer = work(&sim);
                tokio::task::yield_now().await;
                answer
            })
        })
    }
}

/// How to reach a simulator.
struct Address {
    urls: Vec<String>,
    fingerprints: Vec<String>,
    ca_pem: String,
    token: String,
    version: Version,
    nodes: Vec<String>,
    files: Files,
}

/// A running simulator. Dropping it stops the simulator without saving its state.
pub struct Handle {
    control: Control,
    address: Address,
    state_file: Option<PathBuf>,
    thread: Option<JoinHandle<()>>,
    _scratch: Option<tempfile::TempDir>,
}

impl Handle {
    /// The first node's URL, such as `https://127.0.0.1:8006`.
    pub fn url(&self) -> &str {
        self.address.urls.first().map_or("", String::as_str)
    }

    /// The URL of each node that listens, in the cluster file's order.
    pub fn urls(&self) -> Vec<String> {
        self.address.urls.clone()
    }

    /// `USER@REALM!NAME=SECRET` for the cluster file's `login`.
    pub fn token(&self) -> &str {
        &self.address.token
    }

    /// The SHA-256 fingerprint of the certificate at [`Self::url`].
    pub fn fingerprint(&self) -> &str {
        self.address.fingerprints.first().map_or("", String::as_str)
    }

    /// The fingerprint for each of [`Self::urls`]. As in a real cluster, they differ.
    pub fn fingerprints(&self) -> Vec<String> {
        self.address.fingerprints.clone()
    }

    /// The CA that signed every node's certificate.
    pub fn ca_pem(&self) -> &str {
        &self.address.ca_pem
    }

    pub fn version(&self) -> Version {
        self.address.version
    }

    /// What to put before a path on that node to reach it on this machine.
    pub fn node_root(&self, node: &str) -> Option<PathBuf> {
        self.address
            .nodes
            .iter()
            .any(|name| name == node)
            .then(|| self.address.files.node_root(node))
    }

    /// Lets running tasks finish at once, writes the state file if there is one, and stops.
    pub fn stop(mut self) -> Result<(), Error> {
        let Some(path) = self.state_file.take() else {
            return Ok(());
        };
        let saved = self.control.try_run(move |sim| {
            Box::pin(async move {
                sim.hurry();
                tokio::task::yield_now().await;
                sim.idle().await;
                state_file::save(&path, &sim.world(), &sim.files)
            })
        });
        saved.unwrap_or_else(|| {
            Err(Error::Invalid(
                "the simulator crashed, so its state was not saved".into(),
            ))
        })
    }
}

impl Deref for Handle {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.control.commands.send(Command::Quit);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
