//! The request log, and hooks that wait for a request.

use std::time::Duration;

use crate::Effect;

/// One request that reached the API.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Counts from 1 since the simulator started.
    pub number: u64,
    /// The TLS connection that it came on, counting from 1.
    pub connection: u64,
    /// The node that received it.
    pub entry: String,
    pub method: String,
    /// Decoded, and without `/api2/json`.
    pub path: String,
    /// The endpoint, such as `/nodes/{node}/qemu/{vmid}/config`, if it got that far and there is one.
    pub route: Option<&'static str>,
    /// From the body and the query string, decoded once.
    pub params: Vec<(String, String)>,
    /// Whether its handler has run.
    pub ran: bool,
    /// The task that it started.
    pub upid: Option<String>,
    pub fault: Option<Effect>,
    /// `None` until it is answered, and for a dropped connection.
    pub status: Option<u16>,
    pub reason: String,
    /// Real time since the simulator started.
    pub received: Duration,
    pub answered: Option<Duration>,
}

impl Request {
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// Whether it asks for a change. Logging in and pinging an agent are POSTs that do not.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && self.path != "/access/ticket" && !self.path.ends_with("/agent/ping")
    }
}

/// The moment at which a hook runs. The request waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// The request has arrived, and has not run.
    Before,
    /// It has run, and its answer has not been sent.
    After,
}

pub(super) type Hook = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Journal {
    recording: bool,
    count: u64,
    connections: u64,
    /// The connections that resumed no earlier TLS session.
    pub(super) full_handshakes: u64,
    pub(super) requests: Vec<Request>,
    pub(super) hooks: Vec<(u64, When, Hook)>,
}

impl Journal {
    pub fn new(recording: bool) -> Self {
        Self {
            recording,
            ..Self::default()
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn new_connection(&mut self, resumed: bool) -> u64 {
        self.full_handshakes += u64::from(!resumed);
        self.connections += 1;
        self.connections
    }

    /// Counts a request, and returns its number.
    pub fn open(&mut self, request: impl FnOnce() -> Request) -> u64 {
        self.count += 1;
        if self.recording {
            self.requests.push(Request {
                number: self.count,
                ..request()
            });
        }
        self.count
    }

    pub fn amend(&mut self, number: Option<u64>, change: impl FnOnce(&mut Request)) {
        number
            .and_then(|number| self.requests.get_mut(number as usize - 1))
            .map(change);
    }

    pub fn take_hooks(&mut self, number: u64, when: When) -> Vec<Hook> {
        self.hooks
            .extract_if(.., |hook| (hook.0, hook.1) == (number, when))
            .map(|(_, _, hook)| hook)
            .collect()
    }
}
