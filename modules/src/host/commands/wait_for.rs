use std::net::IpAddr;
use std::time::Duration;

use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, Wait};
use pvbook_remote::{Script, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::host::files::{Fields, Pattern, Probe, TextFile};

pub(super) static SPEC: Spec = Spec::host::<WaitFor>("wait_for")
    .read_only()
    .no_check_mode()
    .example("- wait_for:\n    port: 6443\n    timeout: 120\n")
    .returns(&[
        ("elapsed", "The seconds waited."),
        (
            "match_groups",
            "The groups of `search_regex`; also `match_groupdict`.",
        ),
    ]);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    #[default]
    Started,
    Present,
    Stopped,
    Absent,
    Drained,
}

/// Waits for a port or a file, as seen from the target. A port takes `bash` or `nc` there.
#[derive(Deserialize, JsonSchema)]
struct WaitFor {
    /// The host whose port to try, 127.0.0.1 by default.
    host: Option<String>,
    /// The TCP port.
    port: Option<std::num::NonZeroU16>,
    /// The file. With neither this nor `port`, the task just waits for `timeout`.
    path: Option<String>,
    /// Open or present (the default), closed or absent, or without connections.
    #[serde(default)]
    state: State,
    /// A regular expression that the file, or the port's greeting, must match.
    search_regex: Option<String>,
    /// The most seconds to wait, 300 by default.
    timeout: Option<u32>,
    /// Seconds to wait before the first look.
    #[serde(default)]
    delay: u32,
    /// Seconds between looks, 1 by default.
    sleep: Option<u32>,
    /// Seconds that one try to connect may take, 5 by default.
    connect_timeout: Option<u32>,
    /// For `drained`, addresses whose connections do not count.
    #[serde(default)]
    exclude_hosts: Vec<String>,
    /// For `drained`, the TCP states that count.
    active_connection_states: Option<Vec<String>>,
    /// The message on a timeout.
    msg: Option<String>,
}

/// In the order of Linux's numbers, from 1.
const TCP_STATES: [&str; 6] = [
    "ESTABLISHED",
    "SYN_SENT",
    "SYN_RECV",
    "FIN_WAIT1",
    "FIN_WAIT2",
    "TIME_WAIT",
];

/// A wait for `what` that looks again after `pause`. The module keeps its own deadline.
pub(super) fn poll_again(what: impl Into<String>, pause: Duration) -> Plan {
    Wait::new(what)
        .every(pause.max(Duration::from_millis(50)))
        .at_most(seconds(u32::MAX))
        .into()
}

pub(super) fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// An address and port as /proc/net/tcp has them: hexadecimal, in little-endian words.
fn endpoint(text: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = text.split_once(':')?;
    let mut bytes = hex::decode(address).ok()?;
    bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let address = v4
        .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
        .ok()?;
    Some((address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn address(text: &str) -> Result<IpAddr> {
    let text = if text == "localhost" {
        "127.0.0.1"
    } else {
        text
    };
    text.parse().map_err(|_| {
        Error::invalid(format!(
            "state=drained needs addresses, and `{text}` is not one"
        ))
    })
}

impl WaitFor {
    fn host(&self) -> &str {
        self.host.as_deref().unwrap_or("127.0.0.1")
    }

    fn port_script(&self, port: u16) -> String {
        let reads = self.search_regex.is_some();
        if self.state == State::Drained {
            return "pv_field there; cat /proc/net/tcp && { cat /proc/net/tcp6 2>/dev/null; true; }".into();
        }
        let host = quote(self.host());
        let limit = self.connect_timeout.unwrap_or(5).max(1);
        let (bash_read, nc) = if reads {
            (
                format!("; read -r -t {limit} -N 1 c <&3; printf %s \"$c\"; timeout 1 cat <&3"),
                format!(
                    "; sleep 1 | ${{t:+timeout {}}} nc -w {limit} {host} {port}",
                    limit.saturating_add(1)
                ),
            )
        } else {
            Default::default()
        };
        // macOS has bash and nc, and no `timeout`.
        format!(
            "t=$(command -v timeout)\n\
             if [ \"$t\" ] && command -v bash >/dev/null; then\n\
             timeout {} bash -c 'exec 3<>\"/dev/tcp/$1/$2\" || exit; printf %s \"$3there=\"{bash_read}' - {host} {port} \"$pv_mark\" 2>/dev/null\n\
             elif command -v nc >/dev/null; then\n\
             case $(nc -h 2>&1) in *-z*) z=-z e=;; *) z= e='-e true';; esac\n\
             if nc $z -w {limit} {host} {port} $e </dev/null; then pv_field there{nc}; fi 2>/dev/null\n\
             else echo 'waiting for a port needs nc, or bash and timeout, on the target' >&2; exit 1; fi; true",
            limit.saturating_add(u32::from(reads))
        )
    }

    fn is_drained(&self, table: &str) -> Result<bool> {
        let host = address(self.host())?;
        let excluded = self
            .exclude_hosts
            .iter()
            .map(|text| address(text))
            .collect::<Result<Vec<_>>>()?;
        let counts = |line: &str| {
            let mut columns = line.split_whitespace().skip(1);
            let (local, port) = endpoint(columns.next()?)?;
            let (peer, _) = endpoint(columns.next()?)?;
            let state = TCP_STATES.get(
                usize::from_str_radix(columns.next()?, 16)
                    .ok()?
                    .checked_sub(1)?,
            )?;
            let active = self
                .active_connection_states
                .as_ref()
                .is_none_or(|states| states.iter().any(|s| s == state));
            let ours =
                Some(port) == self.port.map(u16::from) && (host.is_unspecified() || host == local);
            Some(active && ours && !excluded.contains(&peer))
        };
        Ok(!table.lines().any(|line| counts(line) == Some(true)))
    }

    /// `None` while the wait goes on. Once it is over, the groups that `search_regex` matched, if any.
    fn outcome(&self, found: Option<&str>) -> Result<Option<(Vec<Json>, Map)>> {
        let no_groups = || Some((Vec::new(), Map::new()));
        let matched = match (found, &self.search_regex) {
            (None, _) => None,
            (Some(table), _) if self.state == State::Drained => {
                if self.is_drained(table)? {
                    no_groups()
                } else {
                    None
                }
            }
            (Some(text), Some(source)) => Pattern::multiline(source)?.groups(text)?,
            (Some(_), None) => no_groups(),
        };
        let waits_for_absence = matches!(self.state, State::Stopped | State::Absent);
        if !waits_for_absence {
            Ok(matched)
        } else if matched.is_none() {
            Ok(no_groups())
        } else {
            Ok(None)
        }
    }

    fn subject(&self) -> String {
        let place = self
            .port
            .map_or(self.path.clone().unwrap_or_default(), |port| {
                format!("{}:{port}", self.host())
            });
        match (self.state, self.port, &self.search_regex) {
            (State::Drained, ..) => format!("{place} to drain"),
            (State::Stopped | State::Absent, Some(_), _) => format!("{place} to stop."),
            (State::Stopped | State::Absent, None, _) => format!("{place} to be absent."),
            (_, _, Some(regex)) => format!("search string {regex} in {place}"),
            (_, Some(_), None) => place,
            (_, None, None) => format!("file {place}"),
        }
    }

    fn only_sleeps(&self) -> bool {
        self.port.is_none() && self.path.is_none()
    }

    fn limit(&self) -> Duration {
        seconds(self.timeout.unwrap_or(300))
    }

    fn first_look(&self) -> Duration {
        if self.only_sleeps() {
            seconds(self.delay) + self.limit()
        } else {
            seconds(self.delay)
        }
    }
}

impl Module for WaitFor {
    /// The time so far, and what the file or port holds if it is there, and the file's description.
    type Observed = (Duration, Option<String>, Map);

    fn check(&self) -> Result<()> {
        let mut states = self.active_connection_states.iter().flatten();
        let problem = if self.port.is_some() && self.path.is_some() {
            "port and path parameter can not both be passed to wait_for"
        } else if self.port.is_none() && matches!(self.state, State::Stopped | State::Drained) {
            "state=stopped and state=drained need a port"
        } else if self.state != State::Drained && !self.exclude_hosts.is_empty() {
            "exclude_hosts should only be with state=drained"
        } else if states.any(|state| !TCP_STATES.contains(&state.as_str())) {
            "active_connection_states are ESTABLISHED, SYN_SENT, SYN_RECV, FIN_WAIT1, FIN_WAIT2 and TIME_WAIT"
        } else if self.host().is_empty()
            || self.host().starts_with('-')
            || self.host().contains('/')
        {
            "host is not a host name or address"
        } else {
            return self.outcome(Some("")).map(drop);
        };
        Err(Error::invalid(problem))
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        observer.real_world("a wait on the target")?;
        let elapsed = observer.elapsed();
        if elapsed < self.first_look() || self.only_sleeps() {
            return Ok((elapsed, None, Map::new()));
        }
        if let Some(port) = self.port {
            let found = Fields::read(observer, Script::new(self.port_script(port.get())))
                .await?
                .text("there");
            return Ok((observer.elapsed(), found, Map::new()));
        }
        let probe = Probe::new(self.path.as_deref().unwrap_or_default()).follow(true);
        let probe = if self.search_regex.is_some() {
            probe.content()
        } else {
            probe
        };
        let file = probe.on(observer).await?;
        let content = file.content.as_deref().unwrap_or_default();
        let text = TextFile::read_for(content, self.search_regex.as_deref().as_slice()).text();
        let found = file.exists().then_some(text);
        Ok((observer.elapsed(), found, file.summary()))
    }

    fn plan(&self, (elapsed, found, summary): Self::Observed) -> Result<Plan> {
        if let Some(left) = self
            .first_look()
            .checked_sub(elapsed)
            .filter(|left| !left.is_zero())
        {
            return Ok(poll_again("the delay to pass", left));
        }
        let report = Report::new().with("elapsed", elapsed.as_secs());
        let outcome = if self.only_sleeps() {
            Some(Default::default())
        } else {
            self.outcome(found.as_deref())?
        };
        if let Some((groups, named)) = outcome {
            let state = ["started", "present", "stopped", "absent", "drained"][self.state as usize];
            let report = report
                .with("state", state)
                .with("port", self.port.map(u16::from))
                .with("path", self.path.clone());
            let report = report
                .with("search_regex", self.search_regex.clone())
                .with_all(summary);
            return Ok(report
                .with("match_groups", groups)
                .with("match_groupdict", named)
                .into());
        }
        Ok(match self.limit().checked_sub(elapsed) {
            Some(left) => poll_again(self.subject(), seconds(self.sleep.unwrap_or(1)).min(left)),
            None => report
                .fail(
                    self.msg
                        .clone()
                        .unwrap_or(format!("Timeout when waiting for {}", self.subject())),
                )
                .into(),
        })
    }
}
