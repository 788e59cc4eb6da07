//! GETs from the API, repeated through faults. They show the cluster as it really is, so only a resource's `fetch` and
//! the guest index use them.

use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::{Class, NodeName, Request};
use tokio::time::Instant;

use crate::Backoff;
use crate::Pve;
use crate::{Error, ErrorKind, Json, Progress, Result, Scope, raw};

impl Pve<'_> {
    /// A GET of `path`, which may carry no query. A plan or a preflight check may have the answer already.
    pub(crate) async fn get(&self, path: &str) -> Result<Json> {
        if let Some(answer) = self.answer_at_hand(path) {
            return Ok(answer);
        }
        self.forget_answer(path);
        let answer = self.send_read(&Request::get(path)).await?;
        if self.task.is_preflight {
            self.keep_answer(path, &answer, None);
        } else if self.task.is_plan {
            self.keep_answer(path, &answer, Some(self.task.id));
        }
        self.task.round_reads.keep(path, &answer);
        Ok(answer)
    }

    /// The answer for `path` that this round, or else a plan or a preflight check, has had already.
    pub(crate) fn answer_at_hand(&self, path: &str) -> Option<Json> {
        if let Some(answer) = self.task.round_reads.get(path) {
            return Some(answer);
        }
        let answer = self.recent_answer(path)?;
        self.task.round_reads.keep(path, &answer);
        Some(answer)
    }

    /// A GET with a query.
    pub(crate) async fn query(&self, path: &str, params: &[(&str, &str)]) -> Result<Json> {
        self.send_read(&get(path, params)).await
    }

    /// A GET of something that rarely changes, fetched once for the whole run.
    pub(crate) async fn shared(&self, path: &str, params: &[(&str, &str)]) -> Result<Rc<Json>> {
        self.shared_since(None, path, params).await
    }

    /// As [`Pve::shared`], but no older than this observation. Hosts that ask together still share one request.
    pub(crate) async fn shared_now(&self, path: &str, params: &[(&str, &str)]) -> Result<Rc<Json>> {
        self.shared_since(
            (!self.task.is_preflight).then(|| self.task.since.get()),
            path,
            params,
        )
        .await
    }

    /// As [`Pve::shared`], but no older than `age`.
    pub(crate) async fn shared_within(
        &self,
        age: Duration,
        path: &str,
        params: &[(&str, &str)],
    ) -> Result<Rc<Json>> {
        self.shared_since(
            Instant::now().checked_sub(self.caller.scaled(age)),
            path,
            params,
        )
        .await
    }

    /// Picks something out of a shared read, and before giving up looks once more at a fresh one.
    pub(crate) async fn pick<T>(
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

    pub(crate) async fn shared_since(
        &self,
        not_before: Option<Instant>,
        path: &str,
        params: &[(&str, &str)],
    ) -> Result<Rc<Json>> {
        let request = get(path, params);
        self.cached(not_before, &request, raw::shown_by(&request))
            .await
    }

    /// As [`Pve::shared_since`], for the lists that the guest index is built from. The index follows the run's own
    /// writes, so they do not make it read the lists again.
    pub(crate) async fn shared_for_index(
        &self,
        not_before: Option<Instant>,
        path: &str,
    ) -> Result<Rc<Json>> {
        self.cached(not_before, &Request::get(path), Vec::new())
            .await
    }

    async fn cached(
        &self,
        not_before: Option<Instant>,
        request: &Request,
        scopes: Vec<Scope>,
    ) -> Result<Rc<Json>> {
        let key = format!("{} {:?} {}", request.path, request.params, self.identity());
        let slot = self.cluster().cache.borrow_mut().slot(key, scopes);
        let fetch = async { self.send_read(request).await.map(Rc::new) };
        slot.get(not_before, Box::pin(fetch)).await
    }

    /// Sends a request that changes nothing, again and again until it is answered or the deadline passes.
    pub(crate) async fn send_read(&self, request: &Request) -> Result<Json> {
        let mut backoff = Backoff::default();
        let patience = self.session.limits.retry / if self.task.is_preflight { 9 } else { 1 };
        loop {
            let error = match self.session.client.send(request).await {
                Ok(answer) => {
                    if backoff.has_begun() {
                        self.caller.progress(Progress::Working {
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
            self.caller.progress(Progress::Waiting {
                what: format!("an answer from PVE ({})", error.text()),
                limit: None,
            });
            self.caller.pause(backoff.next_delay()).await?;
        }
    }

    /// The error for a request to a node that the cluster has shown as offline for a while. Such a node is not
    /// worth the full deadline, once for each of its guests.
    pub async fn given_up_node(&self, path: &str, error: &pvbook_pve::Error) -> Option<Error> {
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
        if !self.task.is_preflight && since.elapsed() < self.session.limits.retry / 9 {
            return None;
        }
        let offline = Error::from(error.clone()).context(format_args!("node {node} is offline"));
        Some(offline.help("run again when the node is back; its guests are left as they are"))
    }
}

fn get(path: &str, params: &[(&str, &str)]) -> Request {
    let mut request = Request::get(path);
    for (key, value) in params {
        request = request.param(*key, *value);
    }
    request
}

/// The error at the deadline for requests that were never answered.
pub fn unanswered(error: Error, backoff: &Backoff) -> Error {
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
