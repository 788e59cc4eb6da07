//! What went wrong, and what that says about the request's effect.

use std::fmt;
use std::time::Duration;

use crate::secret::MASK;
use crate::{Endpoint, Fingerprint, Request, Upid};

/// A value that cannot be used, with the reason and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// What a failure means for the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// Nothing happened; any request may be sent again.
    NotSent,
    /// Something else is in the way for now: look again, then try again.
    Busy,
    /// Trying again will not help.
    Rejected,
    /// It may have run, or may still run: repeat a read, but after a write look first.
    Unknown,
}

#[derive(Clone, Debug, thiserror::Error)]
pub struct Error(Box<Failure>);

#[derive(Clone, Debug)]
struct Failure {
    /// What was tried, such as `PUT /nodes/pve1/qemu/101/config`.
    attempt: String,
    text: String,
    cause: Cause,
}

#[derive(Clone, Debug)]
pub(crate) enum Cause {
    /// Refused here, before anything was sent.
    Local,
    Connect(Endpoint),
    Certificate {
        endpoint: Endpoint,
        seen: Fingerprint,
    },
    /// The link failed once the request was on its way.
    Lost(Endpoint),
    Status {
        code: u16,
        params: Vec<(String, String)>,
    },
    /// A success that cannot be read.
    Shape {
        after_write: bool,
    },
    /// The login that had to come first failed.
    Login(Error),
    Task {
        upid: Upid,
        log: Vec<String>,
    },
    /// The task's end was not seen.
    Unfinished(Upid),
}

const BUSY: [&str; 9] = [
    "VM is locked",
    "CT is locked",
    "can't lock file",
    "got lock request timeout",
    "locked command timed out",
    "file change by other user",
    "detected modified configuration",
    "got no worker upid",
    "trying to acquire lock",
];

/// The work was cut short at an unknown point: a killed worker, a slow storage, a restarting cluster service.
const CUT_SHORT: [&str; 3] = ["unexpected status", "got timeout", "ipcc_send_rec"];

/// These time-outs are the guest's answer and would only come again.
const GUEST_TIMEOUTS: [&str; 2] = ["powerdown failed", "start failed"];

impl Class {
    /// The class of a failure for which PVE gives this text, in a reply or at the end of a task's log.
    pub fn of_failure(text: &str) -> Self {
        let says = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
        if says(&BUSY) || tells_of_lost_quorum(|words| text.contains(words)) {
            Self::Busy
        } else if says(&CUT_SHORT) && !says(&GUEST_TIMEOUTS) {
            Self::Unknown
        } else {
            Self::Rejected
        }
    }
}

/// Without quorum `/etc/pve` is read-only, and most writes notice only when they open their file.
fn tells_of_lost_quorum(mentions: impl Fn(&str) -> bool) -> bool {
    mentions("no quorum") || (mentions("'/etc/pve/") && mentions("Permission denied"))
}

impl Error {
    pub(crate) fn new(attempt: impl fmt::Display, text: impl Into<String>, cause: Cause) -> Self {
        Self(Box::new(Failure {
            attempt: attempt.to_string(),
            text: text.into(),
            cause,
        }))
    }

    pub(crate) fn local(attempt: impl fmt::Display, reason: Invalid) -> Self {
        Self::new(attempt, reason.0, Cause::Local)
    }

    /// A reply to a read that is not shaped as expected. `what` is as in "the node list".
    pub fn unexpected(what: &str, detail: &str) -> Self {
        Self::new(
            format!("reading {what}"),
            detail,
            Cause::Shape { after_write: false },
        )
    }

    pub(crate) fn during_login(self, request: &Request) -> Self {
        Self::new(request, self.0.text.clone(), Cause::Login(self))
    }

    pub(crate) fn unfinished(upid: &Upid, waited: Duration, last_poll: Option<&Self>) -> Self {
        let seconds = waited.as_secs();
        let text = match last_poll {
            Some(error) => {
                format!("its end was not seen in {seconds} s, so it may still be running ({error})")
            }
            None => format!("it is still running after {seconds} s"),
        };
        Self::new(task_name(upid), text, Cause::Unfinished(upid.clone()))
    }

    pub(crate) fn task_failed(upid: &Upid, exit: &str, log: Vec<String>) -> Self {
        Self::new(
            task_name(upid),
            exit,
            Cause::Task {
                upid: upid.clone(),
                log,
            },
        )
    }

    /// PVE quotes a value that it refuses, and that value may be a secret.
    pub(crate) fn without<'a>(mut self, secrets: impl Iterator<Item = &'a str>) -> Self {
        for secret in secrets.filter(|secret| !secret.is_empty()) {
            // Masking a short secret inside words would garble the texts that decide the class.
            let (from, to) = if secret.len() < 8 {
                (format!("'{secret}'"), format!("'{MASK}'"))
            } else {
                (secret.into(), MASK.into())
            };
            self.0.text = self.0.text.replace(&from, &to);
            if let Cause::Status { params, .. } = &mut self.0.cause {
                for (_, text) in params {
                    *text = text.replace(&from, &to);
                }
            }
        }
        self
    }

    /// The one place where failures are classified, those of tasks included.
    pub fn class(&self) -> Class {
        match &self.0.cause {
            Cause::Connect(_) | Cause::Status { code: 595, .. } => Class::NotSent,
            Cause::Login(error) if error.class() != Class::Rejected => Class::NotSent,
            Cause::Lost(_) | Cause::Unfinished(_) | Cause::Shape { after_write: true } => {
                Class::Unknown
            }
            // PVE has no 408, 429 or 502 to 504, but a reverse proxy in front of it has.
            Cause::Status {
                code: 596..=599 | 408 | 502..=504,
                ..
            } => Class::Unknown,
            Cause::Status { code: 429, .. } => Class::Busy,
            Cause::Status { code: 500, .. } | Cause::Task { .. } if self.lacks_quorum() => {
                Class::Busy
            }
            Cause::Status { code: 500, .. } | Cause::Task { .. } => Class::of_failure(&self.0.text),
            _ => Class::Rejected,
        }
    }

    /// The HTTP status, if PVE answered.
    pub fn status(&self) -> Option<u16> {
        match &self.0.cause {
            Cause::Status { code, .. } => Some(*code),
            Cause::Login(error) => error.status(),
            _ => None,
        }
    }

    /// PVE's own words: the error message or the task's exit status. For a 400 see [`Self::parameters`].
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Each refused parameter of a 400, with PVE's text for it.
    pub fn parameters(&self) -> &[(String, String)] {
        if let Cause::Status { params, .. } = &self.0.cause {
            params
        } else {
            &[]
        }
    }

    /// Whether PVE's message, or its text for any parameter, holds these words.
    pub fn mentions(&self, words: &str) -> bool {
        self.0.text.contains(words)
            || self
                .parameters()
                .iter()
                .any(|(_, text)| text.contains(words))
    }

    /// The task that failed, or whose end was not seen.
    pub fn upid(&self) -> Option<&Upid> {
        match &self.0.cause {
            Cause::Task { upid, .. } | Cause::Unfinished(upid) => Some(upid),
            _ => None,
        }
    }

    /// The end of a failed task's log.
    pub fn log(&self) -> &[String] {
        if let Cause::Task { log, .. } = &self.0.cause {
            log
        } else {
            &[]
        }
    }

    /// The fingerprint of a certificate that was not trusted.
    pub fn untrusted_certificate(&self) -> Option<&Fingerprint> {
        match &self.0.cause {
            Cause::Certificate { seen, .. } => Some(seen),
            Cause::Login(error) => error.untrusted_certificate(),
            _ => None,
        }
    }

    /// The ACL path and the privileges that a 403 asks for.
    fn missing_privilege(&self) -> Option<(&str, &str)> {
        let (_, rest) = self.0.text.split_once("Permission check failed (")?;
        rest.split_once(')')?
            .0
            .split_once(", ")
            .filter(|(path, _)| path.starts_with('/'))
    }

    /// The guest is not on the node that was asked. It may be on another.
    pub fn is_missing_guest(&self) -> bool {
        (self.mentions("Configuration file '") && self.mentions(".conf' does not exist"))
            || self.mentions("unable to find configuration file for VM")
    }

    pub fn is_storage_lock_timeout(&self) -> bool {
        self.class() == Class::Busy
            && (self.mentions("/pve-storage-") || self.mentions("'storage-"))
    }

    /// A create, a clone or `/cluster/nextid` found the VMID in use.
    pub fn is_vmid_taken(&self) -> bool {
        self.mentions("config file already exists")
            || self.mentions("already exists on node")
            || (self.mentions("atomic file") && self.mentions("File exists"))
            || self
                .parameters()
                .iter()
                .any(|(key, text)| key == "vmid" && text.contains("already exists"))
    }

    /// The API, or the node behind it, could not be reached.
    pub fn is_unreachable(&self) -> bool {
        self.class() == Class::NotSent
    }

    /// The task was still running, or out of sight, when the wait ended.
    pub fn is_unfinished_task(&self) -> bool {
        matches!(self.0.cause, Cause::Unfinished(_))
    }

    pub fn lacks_quorum(&self) -> bool {
        tells_of_lost_quorum(|words| self.mentions(words))
    }

    /// Another URL of the cluster may do better.
    pub(crate) fn blames_endpoint(&self) -> bool {
        match &self.0.cause {
            Cause::Connect(_)
            | Cause::Lost(_)
            | Cause::Status {
                code: 595 | 502..=504,
                ..
            } => true,
            Cause::Login(error) => error.blames_endpoint(),
            _ => self.lacks_quorum(),
        }
    }

    pub(crate) fn is_connect_failure(&self) -> bool {
        match &self.0.cause {
            Cause::Login(error) => error.is_connect_failure(),
            cause => matches!(cause, Cause::Connect(_)),
        }
    }

    fn advice(&self, code: u16) -> Option<String> {
        Some(match code {
            300..=399 => "redirects are not followed: set pve_url to the address of the API itself".into(),
            401 => {
                "check pve_token (USER@REALM!NAME=SECRET), or pve_user with its realm and pve_password".into()
            }
            403 => {
                let (path, privilege) = self.missing_privilege()?;
                format!(
                    "grant {privilege} on {path}; a token with privilege separation needs it as well as its user"
                )
            }
            595 => "the node, or its pvedaemon, cannot be reached from the node that took the request".into(),
            _ => return None,
        })
    }
}

fn task_name(upid: &Upid) -> String {
    format!("task {} on {}", upid.kind(), upid.node())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Failure {
            attempt,
            text,
            cause,
        } = &*self.0;
        match cause {
            Cause::Local => write!(f, "{attempt}: {text}"),
            Cause::Connect(endpoint) => {
                write!(f, "cannot connect to {endpoint}: {text}")?;
                if endpoint.has_default_https_port() {
                    f.write_str(" (PVE listens on port 8006)")
                } else {
                    Ok(())
                }
            }
            Cause::Certificate { endpoint, seen } => write!(
                f,
                "the certificate of {endpoint} is not trusted: {text}\nits SHA-256 fingerprint is {seen}\n\
                 if `pvenode cert info` on the node shows the same, pin it: set pve_fingerprint or \
                 PVE_FINGERPRINT to that value, or pve_ca_file to a copy of /etc/pve/pve-root-ca.pem"
            ),
            Cause::Lost(endpoint) => write!(f, "{attempt}: no reply from {endpoint}: {text}"),
            Cause::Status { code, params } => {
                write!(f, "{attempt}: PVE answered {code} {text}")?;
                for (key, text) in params {
                    write!(f, "\n  {key}: {text}")?;
                }
                self.advice(*code)
                    .map_or(Ok(()), |advice| write!(f, "\n{advice}"))
            }
            Cause::Shape { .. } => write!(f, "{attempt}: unexpected reply: {text}"),
            Cause::Login(error) => write!(f, "cannot log in: {error}"),
            Cause::Task { upid, log } => {
                write!(f, "{attempt} failed: {text}\n{upid}")?;
                log.iter().try_for_each(|line| write!(f, "\n  | {line}"))
            }
            Cause::Unfinished(upid) => write!(f, "gave up waiting for {attempt}: {text}\n{upid}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(code: u16, text: &str) -> Error {
        Error::new(
            "GET /x",
            text,
            Cause::Status {
                code,
                params: Vec::new(),
            },
        )
    }

    #[test]
    fn a_text_has_the_same_class_in_a_reply_and_in_a_task() {
        let upid = "UPID:pve1:1:1:1:qmclone:9000:me@pve:".parse().unwrap();
        for (text, class) in [
            ("VM is locked (backup)", Class::Busy),
            (
                "can't lock file '/var/lock/qemu-server/lock-101.conf' - got timeout",
                Class::Busy,
            ),
            (
                "clone failed: cfs-lock 'storage-ceph' error: got lock request timeout",
                Class::Busy,
            ),
            (
                "checksum missmatch (file change by other user?)",
                Class::Busy,
            ),
            ("cluster not ready - no quorum?", Class::Busy),
            ("got no worker upid - start worker failed", Class::Busy),
            (
                "command '/usr/bin/qemu-img resize' failed: got timeout",
                Class::Unknown,
            ),
            ("unexpected status", Class::Unknown),
            ("VM quit/powerdown failed - got timeout", Class::Rejected),
            (
                "cfs-lock 'storage-ceph' error: rbd create 'vm-1-cloudinit' error: File exists",
                Class::Rejected,
            ),
            ("shrinking disks is not supported", Class::Rejected),
        ] {
            assert_eq!(answer(500, text).class(), class, "{text}");
            assert_eq!(
                Error::task_failed(&upid, text, Vec::new()).class(),
                class,
                "{text}"
            );
        }
    }

    #[test]
    fn only_a_595_or_a_failed_login_is_known_not_to_have_run() {
        assert_eq!(answer(595, "No route to host").class(), Class::NotSent);
        for code in [596, 597, 599, 502] {
            assert_eq!(answer(code, "").class(), Class::Unknown);
            assert_eq!(
                answer(code, "").during_login(&Request::post("/x")).class(),
                Class::NotSent
            );
        }
        assert_eq!(
            answer(401, "").during_login(&Request::post("/x")).class(),
            Class::Rejected
        );
    }

    #[test]
    fn a_403_names_the_privilege() {
        let error = answer(
            403,
            "Permission check failed (/vms/101, VM.GuestAgent.Audit)",
        );
        assert!(
            error
                .to_string()
                .contains("grant VM.GuestAgent.Audit on /vms/101")
        );
    }
}
