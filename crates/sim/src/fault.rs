//! Fault rules: which requests go wrong, and how.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// What goes wrong. Seconds are simulated ones.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// `595`: the inner hop could not connect. The request did not run.
    NotConnected,
    /// `596`: the request ran, and the inner hop timed out.
    TimedOut,
    /// `596-unsent`: the same answer, but the request did not run.
    TimedOutUnsent,
    /// `596-late[=SECONDS]`: the same answer, and the request runs afterwards.
    TimedOutLate(f64),
    /// `597`: the request ran, and its answer was lost.
    BodyLost,
    /// `599`: `Too many redirections`, not run. A POST cannot get that text, so it runs and gets
    /// `Invalid server response`.
    StaleConnection,
    /// `drop`: the request ran, and the connection closed with no answer.
    Dropped,
    /// `drop-unsent`: the connection closed, and the request did not run.
    DroppedUnsent,
    /// `500[=TEXT]`: a handler error. The request did not run.
    Error(String),
    /// `slow[=SECONDS]`: the answer is held back.
    Slow(f64),
    /// `standard-phrase`: a reverse proxy replaces the reason phrase of a 403 or a 500 by the standard one.
    StandardPhrase,
    /// `no-worker`: 500 `got no worker upid`, after whatever the handler does before it forks.
    NoWorker,
    /// `task-fails[=TEXT]`: the task fails half-way, and cleans up as it would after any error.
    TaskFails(String),
    /// `task-fails-after[=TEXT]`: the task does all its work, then reports an error.
    TaskFailsAfter(String),
    /// `task-warns[=TEXT]`: the task ends with `WARNINGS: 1`.
    TaskWarns(String),
    /// `task-killed`: the worker dies half-way and cleans up nothing, so a clone leaves its lock.
    TaskKilled,
    /// `transient`: a seeded choice among 595, the three 596s, 597, 599, the drops and `no-worker`.
    Transient,
}

const EFFECTS: &str = "595, 596, 596-unsent, 596-late, 597, 599, drop, drop-unsent, 500, slow, no-worker, \
                       standard-phrase, task-fails, task-fails-after, task-warns, task-killed, transient";

impl Effect {
    /// The faults that a client should survive within one run.
    pub const TRANSIENT: [Self; 9] = [
        Self::NotConnected,
        Self::TimedOut,
        Self::TimedOutUnsent,
        Self::TimedOutLate(5.0),
        Self::BodyLost,
        Self::StaleConnection,
        Self::Dropped,
        Self::DroppedUnsent,
        Self::NoWorker,
    ];

    /// Whether this only happens to a request that starts a task.
    pub fn needs_task(&self) -> bool {
        use Effect::{NoWorker, TaskFails, TaskFailsAfter, TaskKilled, TaskWarns};
        matches!(
            self,
            NoWorker | TaskFails(_) | TaskFailsAfter(_) | TaskWarns(_) | TaskKilled
        )
    }

    fn parse(word: &str) -> Result<Self, String> {
        let (name, argument) = word
            .split_once('=')
            .map_or((word, None), |(name, rest)| (name, Some(rest)));
        let text = |default: &str| argument.unwrap_or(default).to_owned();
        let seconds = |default: f64| match argument.map(str::parse::<f64>) {
            None => Ok(default),
            Some(Ok(seconds)) if seconds >= 0.0 => Ok(seconds),
            Some(_) => Err(format!("'{name}' takes a number of seconds")),
        };
        let plain =
            |effect| argument.map_or(Ok(effect), |_| Err(format!("'{name}' takes no value")));
        match name {
            "595" => plain(Self::NotConnected),
            "596" => plain(Self::TimedOut),
            "596-unsent" => plain(Self::TimedOutUnsent),
            "596-late" => seconds(5.0).map(Self::TimedOutLate),
            "597" => plain(Self::BodyLost),
            "599" => plain(Self::StaleConnection),
            "drop" => plain(Self::Dropped),
            "drop-unsent" => plain(Self::DroppedUnsent),
            "500" => Ok(Self::Error(text("simulated permanent failure"))),
            "slow" => seconds(12.0).map(Self::Slow),
            "standard-phrase" => plain(Self::StandardPhrase),
            "no-worker" => plain(Self::NoWorker),
            "task-fails" => Ok(Self::TaskFails(text("simulated task failure"))),
            "task-fails-after" => Ok(Self::TaskFailsAfter(text("got timeout"))),
            "task-warns" => Ok(Self::TaskWarns(text("simulated warning"))),
            "task-killed" => plain(Self::TaskKilled),
            "transient" => plain(Self::Transient),
            _ => Err(format!("'{name}' is not one of {EFFECTS}")),
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotConnected => f.write_str("595"),
            Self::TimedOut => f.write_str("596"),
            Self::TimedOutUnsent => f.write_str("596-unsent"),
            Self::TimedOutLate(seconds) => write!(f, "596-late={seconds}"),
            Self::BodyLost => f.write_str("597"),
            Self::StaleConnection => f.write_str("599"),
            Self::Dropped => f.write_str("drop"),
            Self::DroppedUnsent => f.write_str("drop-unsent"),
            Self::Error(text) => write!(f, "500={text}"),
            Self::Slow(seconds) => write!(f, "slow={seconds}"),
            Self::StandardPhrase => f.write_str("standard-phrase"),
            Self::NoWorker => f.write_str("no-worker"),
            Self::TaskFails(text) => write!(f, "task-fails={text}"),
            Self::TaskFailsAfter(text) => write!(f, "task-fails-after={text}"),
            Self::TaskWarns(text) => write!(f, "task-warns={text}"),
            Self::TaskKilled => f.write_str("task-killed"),
            Self::Transient => f.write_str("transient"),
        }
    }
}

/// A rule, written `EFFECT[,method=M][,path=P][,nth=N][,times=N|always][,rate=R]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fault {
    pub effect: Effect,
    pub method: Option<String>,
    /// Text that the path must contain. `*` stands for anything, and a final `$` for the path's end.
    pub path: Option<String>,
    /// Start at this matching request, counting from 1 since the rule was added.
    pub nth: Option<u64>,
    /// How often it strikes: by default once, or without end if there is a `rate`.
    pub times: Option<u64>,
    /// The chance that a matching request is struck.
    pub rate: Option<f64>,
}

impl From<Effect> for Fault {
    fn from(effect: Effect) -> Self {
        Self {
            effect,
            method: None,
            path: None,
            nth: None,
            times: None,
            rate: None,
        }
    }
}

impl Fault {
    fn parse(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',').map(str::trim);
        let mut fault = Self::from(Effect::parse(parts.next().unwrap_or_default())?);
        for part in parts {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let count = || {
                value
                    .parse()
                    .ok()
                    .filter(|n| *n > 0)
                    .ok_or(format!("'{key}' counts from 1"))
            };
            match key {
                "method"
                    if ["GET", "POST", "PUT", "DELETE"]
                        .contains(&value.to_uppercase().as_str()) =>
                {
                    fault.method = Some(value.to_uppercase());
                }
                "method" => return Err("'method' is GET, POST, PUT or DELETE".into()),
                "path" => fault.path = Some(value.to_owned()),
                "nth" => fault.nth = Some(count()?),
                "times" if value == "always" => fault.times = Some(u64::MAX),
                "times" => fault.times = Some(count()?),
                "rate" => {
                    let rate = value.parse().ok().filter(|rate| (0.0..=1.0).contains(rate));
                    fault.rate = Some(rate.ok_or("'rate' is a number from 0 to 1")?);
                }
                _ => {
                    return Err(format!(
                        "'{key}' is not one of method, path, nth, times, rate"
                    ));
                }
            }
        }
        Ok(fault)
    }

    fn covers(&self, method: &str, path: &str) -> bool {
        let ended = format!("{path}$");
        let found = |pattern: &str| {
            pattern
                .split('*')
                .try_fold(ended.as_str(), |rest, piece| {
                    Some(rest.split_once(piece)?.1)
                })
                .is_some()
        };
        self.method.as_ref().is_none_or(|wanted| wanted == method)
            && self.path.as_deref().is_none_or(found)
    }

    fn limit(&self) -> u64 {
        self.times
            .unwrap_or(if self.rate.is_some() { u64::MAX } else { 1 })
    }
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text)
            .map_err(|problem| Error::Invalid(format!("bad fault rule '{text}': {problem}")))
    }
}

impl TryFrom<String> for Fault {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        let times = |n| {
            if n == u64::MAX {
                "times=always".to_owned()
            } else {
                format!("times={n}")
            }
        };
        let parts = [
            Some(fault.effect.to_string()),
            fault.method.map(|method| format!("method={method}")),
            fault.path.map(|path| format!("path={path}")),
            fault.nth.map(|nth| format!("nth={nth}")),
            fault.times.map(times),
            fault.rate.map(|rate| format!("rate={rate}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(",")
    }
}

struct Rule {
    fault: Fault,
    seen: u64,
    struck: u64,
}

/// A rule that has picked a request. It counts as used once [`Rules::strike`] takes it.
pub(crate) struct Pick {
    rule: u64,
    pub effect: Effect,
}

/// The rules in force. They have their own generator, so that a seed fixes which requests are struck.
pub(crate) struct Rules {
    rules: Vec<(u64, Rule)>,
    added: u64,
    random: fastrand::Rng,
}

impl Rules {
    pub fn new(seed: u64) -> Self {
        Self {
            rules: Vec::new(),
            added: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn add(&mut self, fault: Fault) {
        self.added += 1;
        self.rules.push((
            self.added,
            Rule {
                fault,
                seen: 0,
                struck: 0,
            },
        ));
    }

    pub fn clear(&mut self) {
        self.rules.clear();
    }

    /// Shows a request to every rule, and returns those that want it.
    pub fn pick(&mut self, method: &str, path: &str) -> Vec<Pick> {
        let mut picks = Vec::new();
        for (id, rule) in self
            .rules
            .iter_mut()
            .filter(|(_, rule)| rule.fault.covers(method, path))
        {
            rule.seen += 1;
            let fault = &rule.fault;
            let window = if fault.rate.is_some() {
                u64::MAX
            } else {
                fault.limit()
            };
            let due = fault
                .nth
                .is_none_or(|nth| rule.seen >= nth && rule.seen - nth < window);
            if due
                && rule.struck < fault.limit()
                && fault.rate.is_none_or(|rate| self.random.f64() < rate)
            {
                let effect = match &fault.effect {
                    Effect::Transient => self.random.choice(Effect::TRANSIENT),
                    effect => Some(effect.clone()),
                };
                picks.extend(effect.map(|effect| Pick { rule: *id, effect }));
            }
        }
        picks
    }

    /// Uses up the first pick that is for this stage (the wire, or the fork of a task) and still has a turn.
    pub fn strike(&mut self, picks: &[Pick], at_fork: bool) -> Option<Effect> {
        picks
            .iter()
            .filter(|pick| pick.effect.needs_task() == at_fork)
            .find_map(|pick| {
                let (_, rule) = self.rules.iter_mut().find(|(id, _)| *id == pick.rule)?;
                (rule.struck < rule.fault.limit()).then(|| {
                    rule.struck += 1;
                    pick.effect.clone()
                })
            })
    }
}
