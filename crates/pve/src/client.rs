//! A cluster's API, behind one or more URLs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Semaphore;

use crate::login::Login;
use crate::tasks::Watches;
use crate::tls::Verifier;
use crate::wire::{Progress, Wire};
use crate::{Class, Connection, Endpoint, Error, Fingerprint, Invalid, Request};

/// The pauses of [`Client::read`], in milliseconds.
const READ_PAUSES: [u64; 3] = [100, 400, 1500];

/// Clones share the login, the connections and the limits.
#[derive(Clone)]
pub struct Client(Rc<Shared>);

struct Shared {
    connection: Connection,
    verifier: Arc<Verifier>,
    wires: Vec<Wire>,
    /// Counts moves to the next URL; the one in use is this modulo their number.
    turn: Cell<usize>,
    login: Login,
    in_flight: RefCell<HashMap<String, Rc<Semaphore>>>,
    watches: Watches,
}

impl Client {
    /// Contacts nothing. It fails on a CA file that cannot be used.
    pub fn new(connection: &Connection) -> Result<Self, Error> {
        let unusable = |cause| Error::local("cannot set up the connection to PVE", cause);
        let verifier = Verifier::new(&connection.trust).map_err(unusable)?;
        let wires = connection
            .urls
            .iter()
            .map(|url| Wire::new(url, &verifier))
            .collect::<Result<_, _>>();
        Ok(Self(Rc::new(Shared {
            connection: connection.clone(),
            wires: wires.map_err(unusable)?,
            verifier,
            turn: Cell::new(0),
            login: Login::new(&connection.credentials),
            in_flight: RefCell::default(),
            watches: Watches::default(),
        })))
    }

    pub fn connection(&self) -> &Connection {
        &self.0.connection
    }

    /// The URL that the next request goes to.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.wire(self.0.turn.get()).map(|wire| &wire.endpoint)
    }

    /// The certificate of the last server that showed one, trusted or not.
    pub fn last_certificate(&self) -> Option<Fingerprint> {
        self.0.verifier.last_seen()
    }

    /// Makes one attempt and returns the reply's `data`. PVE runs the request at most once: it is sent again
    /// only to the next URL when no connection was made, and with a new ticket after a 401.
    pub async fn send(&self, request: &Request) -> Result<Value, Error> {
        let reply = self.send_if(request, &|| true, &|_, _| {}).await?;
        Ok(reply.unwrap_or_default())
    }

    /// As [`Self::send`], for a request that must not go out late. `may_send` is asked after the wait for the node's
    /// limit, and before each URL is tried. `None` means that it said no, so PVE has not got the request.
    ///
    /// `progress` is told the bytes sent and the total while an upload runs.
    pub async fn send_if(
        &self,
        request: &Request,
        may_send: &dyn Fn() -> bool,
        progress: &dyn Fn(u64, u64),
    ) -> Result<Option<Value>, Error> {
        request
            .check_path()
            .map_err(|cause| Error::local(request, cause))?;
        let limit = self.limit(request.node().unwrap_or_default());
        // An upload occupies no worker while it streams, and would starve the task polls for minutes.
        let _slot = if request.upload.is_none() {
            limit.acquire().await.ok()
        } else {
            None
        };
        let mut untried = self.0.wires.len();
        let mut turn = self.0.turn.get();
        while may_send() {
            let wire = self
                .wire(turn)
                .ok_or_else(|| Error::local(request, Invalid("no URL is given".into())))?;
            let error = match self.authenticated(wire, request, progress).await {
                Ok(data) => return Ok(Some(data)),
                Err(error) => error,
            };
            // Requests that fail together move on by one URL, not by one each.
            if error.blames_endpoint() && self.0.turn.get() == turn {
                self.0.turn.set(turn + 1);
            }
            (turn, untried) = (turn + 1, untried - 1);
            if untried == 0 || !error.is_connect_failure() {
                return Err(error.without(
                    request
                        .secrets()
                        .chain([self.connection().credentials.secret().expose()]),
                ));
            }
        }
        Ok(None)
    }

    /// A GET that rides out about two seconds of passing faults, for callers with no retry policy of their own.
    pub async fn read(&self, request: &Request) -> Result<Value, Error> {
        for pause in READ_PAUSES {
            match self.send(request).await {
                Err(error) if !request.is_write() && error.class() != Class::Rejected => {
                    tokio::time::sleep(Duration::from_millis(pause)).await;
                }
                result => return result,
            }
        }
        self.send(request).await
    }

    async fn authenticated(
        &self,
        wire: &Wire,
        request: &Request,
        progress: Progress<'_>,
    ) -> Result<Value, Error> {
        let login = &self.0.login;
        let headers = async || {
            login
                .headers(wire)
                .await
                .map_err(|error| error.during_login(request))
        };
        let used = headers().await?;
        match wire.exchange(request, used.clone(), progress).await {
            Err(error) if error.status() == Some(401) && login.refused(&used).await => {
                wire.exchange(request, headers().await?, progress).await
            }
            result => result,
        }
    }

    fn wire(&self, turn: usize) -> Option<&Wire> {
        self.0.wires.get(turn.checked_rem(self.0.wires.len())?)
    }

    fn limit(&self, node: &str) -> Rc<Semaphore> {
        let fresh = || Rc::new(Semaphore::new(self.0.connection.request_limit.max(1)));
        Rc::clone(
            self.0
                .in_flight
                .borrow_mut()
                .entry(node.to_owned())
                .or_insert_with(fresh),
        )
    }

    pub(crate) fn watches(&self) -> &Watches {
        &self.0.watches
    }
}
