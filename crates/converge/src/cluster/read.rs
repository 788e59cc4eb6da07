//! Reads from the API, repeated through faults.

use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::{Class, NodeName, Request};
use tokio::time::Instant;

use super::Pve;
use crate::executor::Backoff;
use crate::{Error, ErrorKind, Json, Progress, Result};

/// A preflight check's read stands in for the task's own only this long.
const PREFLIGHT_READ_LIFETIME: Duration = Duration::from_secs(10);

impl Pve<'_> {
    /// A GET of `path`, which may carry no query.
    pub async fn get(&self, path: &str) -> Result<Json> {
        if let Some(foreseen) = self.fact(path) {
            return Ok(foreseen);
        }
        if self.observer.is_preflight {
            let known = self.cluster().preflight_reads.borrow().get(path).cloned();
            if let Some((_, answer)) = known {
                return Ok(answer);
            }
            let answer = self.send_read(&Request::get(path)).await?;
            self.cluster()
                .preflight_reads
                .borrow_mut()
                .insert(path.to_owned(), (Instant::now(), answer.clone()));
            return Ok(answer);
        }
        let preflight_reads = self.cluster().preflight_reads.borrow_mut().remove(path);
        match preflight_reads {
            Some((read, answer))
                if read.elapsed() < PREFLIGHT_READ_LIFETIME && !self.observer.confirming.get() =>
            {
                self.observer.from_preflight.set(true);
                Ok(answer)
            }
            _ => self.send_read(&Request::get(path)).await,
        }
    }

    /// A GET with a query. The forecast does not reach it.
    pub async fn query(&self, path: &str, params: &[(&str, &str)]) -> Result<Json> {
        self.send_read(&get(path, params)).await
    }

    /// A GET of something that rarely changes, fetched once for the whole run.
    pub async fn shared(&self, path: &str, params: &[(&str, &str)]) -> Result<Rc<Json>> {
        self.shared_since(None, path, params).await
    }

    /// As [`Pve::shared`], but no older than this observation. Hosts that ask together still share one request.
    pub async fn shared_now(&self, path: &str, params: &[(&str, &str)]) -> Result<Rc<Json>> {
        self.shared_since(
            (!self.observer.is_preflight).then(|| self.observer.since.get()),
            path,
            params,
        )
        .await
    }

    /// As [`Pve::shared`], but no older than `age`.
    pub async fn shared_within(
        &self,
        age: Duration,
        path: &str,
        params: &[(&str, &str)],
    ) -> Result<Rc<Json>> {
        self.shared_since(
            Instant::now().checked_sub(self.observer.run_state.scaled(age)),
            path,
            params,
        )
        .await
    }

    /// Picks something out of a shared read, and before giving up looks once more at a fresh one.
    pub async fn pick<T>(
        &self,
        path: &str,
        params: &[(&str, &str)],
        pick: impl Fn(&Json) -> Result<T>,
    ) -> Result<T> {
        match pick(&*self.shared(path, params).await?) {
            Ok(found) => Ok(found),
            Err(_) => pick(&*self.shared_now(path, params).await?),
        }
    }

    pub(super) async fn shared_since(
        &self,
        not_before: Option<Instant>,
        path: &str,
        params: &[(&str, &str)],
    ) -> Result<Rc<Json>> {
        if let Some(foreseen) = self.fact(path) {
            return Ok(Rc::new(foreseen));
        }
        let key = format!(
            "{path} {params:?} {}",
            self.session.connection.credentials.identity()
        );
        let slot = self
            .cluster()
            .shared
            .borrow_mut()
            .entry(key)
            .or_default()
            .clone();
        slot.get(
            not_before,
            Box::pin(async { self.send_read(&get(path, params)).await.map(Rc::new) }),
        )
        .await
    }

    /// Sends a request that changes nothing, again and again until it is answered or the deadline passes.
    pub(crate) async fn send_read(&self, request: &Request) -> Result<Json> {
        let mut backoff = Backoff::default();
        let patience = self.session.limits.retry / if self.observer.is_preflight { 9 } else { 1 };
        loop {
            let error = match self.session.client.send(request).await {
                Ok(answer) => {
                    if backoff.has_begun() {
                        self.observer.progress(Progress::Working {
                            what: "reading".into(),
                            percent: None,
                        });
                    }
                    return Ok(answer);
                }
                Err(error) if error.class() == Class::Rejected => return Err(error.into()),
                Err(error) => error,
            };
            if let Some(down) = self.given_up_node(&request.path, &error).await {
                return Err(down);
            }
            if backoff.elapsed() >= patience {
                return Err(unanswered(error.into(), &backoff));
            }
            tracing::info!("{error}; trying again");
            self.observer.progress(Progress::Waiting {
                what: format!("an answer from PVE ({})", error.text()),
                limit: None,
            });
            self.observer.run_state.pause(backoff.next_delay()).await?;
        }
    }

    /// The error for a request to a node that the cluster has shown as offline for a while. Such a node is not
    /// worth the full deadline, once for each of its guests.
    pub(crate) async fn given_up_node(
        &self,
        path: &str,
        error: &pvbook_pve::Error,
    ) -> Option<Error> {
        let node: NodeName = path
            .strip_prefix("/nodes/")?
            .split('/')
            .next()?
            .parse()
            .ok()?;
        if error.status() != Some(595) {
            return None;
        }
        let nodes = self.nodes_within(Duration::from_secs(2)).await.ok()?;
        let mut offline_since = self.cluster().offline_since.borrow_mut();
        if nodes
            .iter()
            .any(|listed| listed.name == node && listed.online)
        {
            offline_since.remove(&node);
            return None;
        }
        let since = offline_since
            .entry(node.clone())
            .or_insert_with(Instant::now);
        (self.observer.is_preflight || since.elapsed() >= self.session.limits.retry / 9).then(
            || {
                Error::from(error.clone())
                    .context(format_args!("node {node} is offline"))
                    .help("run again when the node is back; its guests are left as they are")
            },
        )
    }
}

fn get(path: &str, params: &[(&str, &str)]) -> Request {
    params
        .iter()
        .fold(Request::get(path), |request, (key, value)| {
            request.param(*key, *value)
        })
}

/// The error at the deadline for requests that were never answered.
pub(crate) fn unanswered(error: Error, backoff: &Backoff) -> Error {
    let kind = error.kind();
    error
        .context(format_args!(
            "gave up after {} tries in {:.0?}",
            backoff.tries() + 1,
            backoff.elapsed()
        ))
        .of_kind(if kind == ErrorKind::Unreachable {
            kind
        } else {
            ErrorKind::Failed
        })
        .help("a rerun continues from here; `pve_retry_timeout` sets how long to keep trying")
}
