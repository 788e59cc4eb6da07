//! The run's open shells, bounded so that any number of hosts fits the descriptor limit.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Notify, Semaphore};

use crate::session::Session;
use crate::target::{DEFAULT_TIMEOUT, Login};
use crate::{Error, HostKey, Output, Script, Target, login};

/// sshd starts to drop connections when ten have not yet logged in.
const LOGINS_AT_ONCE: usize = 8;

#[derive(Default)]
struct State {
    idle: Vec<(Arc<Login>, Session)>,
    /// Every shell that holds descriptors: opening, busy, idle or ending.
    open: usize,
    ending: usize,
    /// By address and port, the permits for logins that are under way.
    login_limits: HashMap<(String, Option<u16>), Arc<Semaphore>>,
    askpass: Option<tempfile::TempPath>,
    /// A host's name for each running script that may change something.
    writing: Vec<String>,
    /// The process is about to end, and such scripts are to go on without it.
    leaving: bool,
    /// By inventory name, so that one host's keys never let another pass.
    learnt_keys: HashMap<String, Vec<HostKey>>,
}

struct Shared {
    state: Mutex<State>,
    freed: Notify,
    capacity: usize,
}

/// Runs scripts, keeping a shell open for each target. Clones share the shells.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

/// The right to hold one open shell. Dropping it ends the shell, and with it any script that is still running.
struct Lease {
    pool: Pool,
    session: Option<Session>,
    /// The shell has been returned to the idle list, where it still counts as open.
    parked: bool,
    /// The host's name, while a script that may change something runs.
    writing: Option<String>,
}

impl Lease {
    fn new(pool: &Pool, session: Option<Session>) -> Self {
        Self {
            pool: pool.clone(),
            session,
            parked: false,
            writing: None,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(host) = &self.writing {
            let mut state = self.pool.state();
            if let Some(index) = state.writing.iter().position(|other| other == host) {
                state.writing.swap_remove(index);
            }
            if state.leaving
                && let Some(session) = &mut self.session
            {
                session.detach();
            }
        }
        if let Some(session) = self.session.take() {
            self.pool.retire(session);
        } else if !self.parked {
            self.pool.state().open -= 1;
        }
        self.pool.0.freed.notify_waiters();
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self::new()
    }
}

impl Pool {
    pub fn new() -> Self {
        // A shell costs three pipes and a process handle. A third is left for files and the API.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity = (descriptors / 6).clamp(4, 512) as usize;
        Self(Arc::new(Shared {
            state: Mutex::default(),
            freed: Notify::new(),
            capacity,
        }))
    }

    /// Runs `script` to its end. Dropping the future stops it, except after [`Pool::leave_running`].
    pub async fn run(&self, target: &Target, script: &Script) -> Result<Output, Error> {
        if !script.read_only {
            return match self.run_once(target, script).await {
                Err(Error::OutcomeUnknown { .. }) if script.ends_the_link => Ok(Output::default()),
                other => other,
            };
        }
        let mut result = self.run_once(target, script).await;
        if matches!(result, Err(Error::OutcomeUnknown { .. })) {
            self.reset(target).await;
            result = self.run_once(target, script).await;
        }
        match result {
            Err(Error::OutcomeUnknown { host, reason }) => Err(Error::Unreachable { host, reason }),
            other => other,
        }
    }

    /// From now on, logins to this inventory host accept these host keys and no other. With none, `known_hosts`
    /// decides again.
    pub fn learn_host_keys(&self, target: &Target, keys: Vec<HostKey>) {
        self.state()
            .learnt_keys
            .insert(target.name().to_owned(), keys);
    }

    /// The target with the host keys that were learnt for it.
    pub fn with_learnt_host_keys(&self, target: &Target) -> Target {
        match self.state().learnt_keys.get(target.name()) {
            Some(keys) => target.with_ssh(|ssh| ssh.learnt_keys.clone_from(keys)),
            None => target.clone(),
        }
    }

    /// Closes the idle shells on the target's machine, so that the next script logs in afresh.
    pub async fn reset(&self, target: &Target) {
        self.end_idle(&|login| login.same_machine(&target.login))
            .await;
    }

    /// From now on, a script that may change something is left to finish when its future is dropped: a half-run
    /// `apt` is worse than a finished one. Returns the hosts that are running such a script.
    pub fn leave_running(&self) -> Vec<String> {
        let mut state = self.state();
        state.leaving = true;
        let mut hosts = state.writing.clone();
        hosts.sort();
        hosts.dedup();
        hosts
    }

    /// Closes every idle shell, and waits until stopped scripts have been told so.
    pub async fn close(&self) {
        self.end_idle(&|_| true).await;
    }

    async fn run_once(&self, target: &Target, script: &Script) -> Result<Output, Error> {
        let mut lease = self.lease(&target.login).await;
        let time_limit = target
            .login
            .ssh()
            .map_or(DEFAULT_TIMEOUT, |ssh| ssh.timeout);
        if let Some(session) = &mut lease.session
            && !session.is_alive(time_limit).await
        {
            session.abandon();
            lease.session = None;
        }
        let session = match &mut lease.session {
            Some(session) => session,
            empty => {
                let login = self
                    .with_learnt_host_keys(target)
                    .login
                    .with_timeout(script.connect_timeout);
                empty.insert(self.log_in(&login).await?)
            }
        };
        if script.changes_accounts {
            self.reset(target).await;
        }
        if !script.read_only {
            self.state().writing.push(target.name().to_owned());
            lease.writing = Some(target.name().to_owned());
        }
        let result = session.run(target, script).await;
        if let Some(session) = lease.session.take_if(|session| session.is_reusable()) {
            self.state().idle.push((target.login.clone(), session));
            lease.parked = true;
        }
        result
    }

    /// Takes an idle shell of this login, or else waits for room to open one.
    async fn lease(&self, login: &Arc<Login>) -> Lease {
        loop {
            let freed = self.0.freed.notified();
            let evicted = {
                let mut state = self.state();
                if let Some(index) = state.idle.iter().position(|(other, _)| other == login) {
                    let session = Some(state.idle.swap_remove(index).1);
                    return Lease::new(self, session);
                }
                if state.open < self.0.capacity {
                    state.open += 1;
                    return Lease::new(self, None);
                }
                // Close a random idle shell. Hosts take turns, so the least recently used one is the next to be needed.
                if state.idle.is_empty() {
                    None
                } else {
                    let index = fastrand::usize(..state.idle.len());
                    let (_, session) = state.idle.swap_remove(index);
                    Some(session)
                }
            };
            if let Some(mut session) = evicted {
                let lease = Lease::new(self, None);
                session.end().await;
                return lease;
            }
            freed.await;
        }
    }

    async fn log_in(&self, login: &Login) -> Result<Session, Error> {
        let Some(ssh) = login.ssh() else {
            return login::open(login, None).await;
        };
        let askpass = ssh.password.as_ref().map(|_| self.askpass()).transpose()?;
        let login_limit = self
            .state()
            .login_limits
            .entry((ssh.address.clone(), ssh.port))
            .or_insert_with(|| Arc::new(Semaphore::new(LOGINS_AT_ONCE)))
            .clone();
        let _permit = login_limit.acquire().await;
        let mut failures = 0;
        loop {
            let result = login::open(login, askpass.as_deref()).await;
            let Err(Error::Unreachable { reason, .. }) = &result else {
                return result;
            };
            let allowed = match reason {
                // Trying a wrong password again can lock the account.
                _ if reason.contains("Permission denied") || reason.contains("Host key") => 0,
                // A busy sshd or jump host hangs up before its greeting.
                _ if reason.contains("kex_exchange_identification") => ssh.retries.max(3),
                _ => ssh.retries,
            };
            if failures >= allowed {
                return result;
            }
            tokio::time::sleep(Duration::from_millis(
                fastrand::u64(150..300) << failures.min(6),
            ))
            .await;
            failures += 1;
        }
    }

    fn askpass(&self) -> Result<PathBuf, Error> {
        let mut state = self.state();
        if let Some(path) = &state.askpass {
            return Ok(path.to_path_buf());
        }
        let write = || {
            let mode = PermissionsExt::from_mode(0o700);
            let mut file = tempfile::Builder::new()
                .prefix("pvbook-askpass-")
                .permissions(mode)
                .tempfile()?;
            file.write_all(login::ASKPASS.as_bytes())?;
            Ok(file.into_temp_path())
        };
        let path = write().map_err(|source| Error::LocalFile {
            action: "write",
            path: std::env::temp_dir(),
            source,
        })?;
        Ok(state.askpass.insert(path).to_path_buf())
    }

    async fn end_idle(&self, chosen: &dyn Fn(&Login) -> bool) {
        let sessions: Vec<_> = self
            .state()
            .idle
            .extract_if(.., |(login, _)| chosen(login))
            .collect();
        for (_, session) in sessions {
            self.retire(session);
        }
        loop {
            let freed = self.0.freed.notified();
            if self.state().ending == 0 {
                return;
            }
            freed.await;
        }
    }

    fn retire(&self, mut session: Session) {
        session.hang_up();
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            self.state().open -= 1;
            return;
        };
        self.state().ending += 1;
        let pool = self.clone();
        runtime.spawn(async move {
            session.end().await;
            drop(session);
            let mut state = pool.state();
            state.open -= 1;
            state.ending -= 1;
            pool.0.freed.notify_waiters();
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
