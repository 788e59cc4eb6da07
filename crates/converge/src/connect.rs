//! Logging a task in to its cluster, and what the cluster model may ask of the task.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use pvbook_cluster::{Caller, Limits, Session, TaskState, Unknowns};
use pvbook_pve::{Connection, NodeName};
use pvbook_remote::{Pool, Target};

use crate::{Error, Json, Map, Observer, Progress, Pve, Result};

impl Observer {
    /// The cluster that the host's `pve_*` variables, or the environment, name.
    pub fn pve(&self) -> Result<Pve<'_>> {
        self.pve_with(&Map::new())
    }

    /// As [`Observer::pve`], where `overrides` replace variables of the same names; null hides one. The first call
    /// in a task decides the cluster, also for its steps.
    pub fn pve_with(&self, overrides: &Map) -> Result<Pve<'_>> {
        Ok(Pve::new(self, self.session_with(overrides)?))
    }

    pub(crate) fn session(&self) -> Result<Rc<Session>> {
        self.session_with(&Map::new())
    }

    fn session_with(&self, overrides: &Map) -> Result<Rc<Session>> {
        if let Some(session) = self.session.borrow().clone() {
            return Ok(session);
        }
        let connection = match &self.run_state.settings.simulation {
            Some(simulation) => {
                // A rehearsal needs none of the real connection, so a `pve_url` that cannot be read is no error.
                let urls = Connection::urls_in(&|name| self.var(name).ok().flatten());
                self.run_state.check_simulated(urls.unwrap_or_default())?;
                simulation.connection.clone()
            }
            None => self.connection(overrides)?,
        };
        let session = self.log_in(connection)?;
        *self.session.borrow_mut() = Some(session.clone());
        Ok(session)
    }

    pub(crate) fn log_in(&self, connection: Connection) -> Result<Rc<Session>> {
        let (client, cluster) = self.run_state.connect(&connection)?;
        let limits = Limits::read(self, self.least_task_seconds.get())?;
        Ok(Rc::new(Session {
            connection,
            client,
            cluster,
            limits,
        }))
    }

    fn connection(&self, overrides: &Map) -> Result<Connection> {
        let failure = RefCell::new(None);
        let connection = Connection::from_lookup(&|name| match overrides.get(name) {
            Some(value) => Some(value.clone()).filter(|value| !value.is_null()),
            None => self.var(name).unwrap_or_else(|error| {
                failure.borrow_mut().get_or_insert(error);
                None
            }),
        });
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        let connection = connection.map_err(|error| Error::invalid(error.to_string()))?;
        self.secret(connection.credentials.secret().expose());
        Ok(connection)
    }
}

impl Caller for Observer {
    fn state(&self) -> &TaskState {
        &self.state
    }

    fn host(&self) -> Option<&str> {
        Observer::host(self)
    }

    fn var(&self, name: &str) -> Result<Option<Json>> {
        Observer::var(self, name)
    }

    fn var_of_every_host(&self, name: &str) -> Vec<Json> {
        self.task.context.var_of_every_host(name)
    }

    fn node_target(&self, node: &str) -> Result<Option<Target>> {
        self.task.context.node_target(node)
    }

    fn choose_node(&self, guest: &str, fitting: &[NodeName], best: NodeName) -> NodeName {
        match &self.run_state.settings.guard {
            Some(guard) => {
                guard.choose_node(self.task.context.origin().as_ref(), guest, fitting, best)
            }
            None => best,
        }
    }

    fn shells(&self) -> &Pool {
        &self.run_state.pool
    }

    fn unknowns(&self) -> &RefCell<Unknowns> {
        &self.run_state.unknowns
    }

    fn is_simulated(&self) -> bool {
        self.run_state.settings.simulation.is_some()
    }

    fn simulated_path(&self, node: &str, path: &str) -> Option<PathBuf> {
        let simulation = self.run_state.settings.simulation.as_ref()?;
        Some((simulation.node_path)(node, path))
    }

    fn scaled(&self, duration: Duration) -> Duration {
        self.run_state.scaled(duration)
    }

    fn pause(&self, duration: Duration) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(self.run_state.pause(duration))
    }

    fn progress(&self, progress: Progress) {
        Observer::progress(self, progress);
    }
}
