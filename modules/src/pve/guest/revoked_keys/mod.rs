//! Making a key that was taken out of `sshkeys` stop working.
//!
//! cloud-init only ever adds keys to `authorized_keys` (cloud-init: ssh_util.py, `update_authorized_keys`). So the
//! marker notes each key that leaves `sshkeys`, until a look into the guest shows that it is gone from there too.

mod access;
mod files;
mod record;

use std::collections::BTreeSet;
use std::time::Duration;

use pvbook_converge::{
    Change, Diff, Error, ErrorKind, Guest, Observer, Plan, Pve, Report, Result, Wait,
};

use crate::pve::guest::cloud_init::restart::awaits_restart;
use crate::pve::guest::common::Description;
use access::{Access, Way};
use files::Holder;
pub(crate) use record::{note_change, note_inherited, revoked, warn_of_return};

const LABEL: &str = "remove the revoked SSH keys";
/// How long the command that the agent was given may take to show its effect.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// The variable with which the user says that keys are gone from a guest that pvbook cannot look into.
const REMOVED_BY_HAND: &str = "pve_removed_keys";
/// Takes sed's commands and then the files. `sed -i` renames a whole new file into place, with the old one's owner, mode
/// and SELinux context. It would replace a link, which cloud-init writes through, so it is given the link's target.
/// The `cd` keeps an account that swaps its directory for a link meanwhile from having the new file put elsewhere.
const DELETE_LINES: &str = r#"lines=$1; shift
for file; do
  real=$(readlink -f -- "$file") && cd -- "${real%/*}/" && sed -i -e "$lines" -- "./${real##*/}" || exit
done"#;

#[derive(Default)]
pub(crate) enum Revocation {
    #[default]
    NothingRevoked,
    /// The keys are in the guest, and this removes them or waits for their removal.
    Due(Box<Plan>),
    /// They are gone from the guest, and the marker has yet to say so.
    Finished { has_snapshots: bool },
    /// The guest cannot be examined or changed; this is the warning.
    Unfinished(String),
}

impl Revocation {
    pub async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
        description: &Description,
    ) -> Result<Self> {
        let revoked = revoked(guest, description);
        if revoked.is_empty() || guest.is_template() {
            return Ok(Self::NothingRevoked);
        }
        if observer.check_mode() && observer.done(LABEL).is_some() {
            return Self::finished(pve, guest).await;
        }
        // A key that a template merely lists is worth no warning, and no wait for SSH, until it is seen in the guest.
        let mut at_risk = record::taken_out(guest, description);
        let power = pve.power(guest).await?;
        if !power.running {
            let why = "which is stopped; a `vm_wait` after its start finishes the removal";
            return Ok(Self::unfinished(guest, &at_risk, why));
        }
        let has_current_data = !awaits_restart(guest, description, &power);
        let mut reasons = Vec::new();
        for (way, name) in [
            (Way::Agent, "through its guest agent"),
            (Way::Ssh, "over SSH"),
        ] {
            if way == Way::Ssh && at_risk.is_empty() {
                return Ok(Self::NothingRevoked);
            }
            let access = Access {
                observer,
                pve,
                guest,
                way,
            };
            let attempt = async {
                access.check().await?;
                let mut unwanted = revoked.clone();
                if has_current_data {
                    unwanted = &unwanted - &files::keys_from_snippets(&access).await?;
                }
                let holders = files::holders(&access, description, &unwanted).await?;
                if holders.is_empty() {
                    return Self::finished(pve, guest).await;
                }
                at_risk.extend(
                    holders
                        .iter()
                        .flat_map(|holder| &holder.keys)
                        .map(|key| record::fingerprint(key)),
                );
                Self::removal(&access, &holders).await
            };
            match attempt.await {
                Err(error)
                    if !matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Waiting) =>
                {
                    reasons.push(format!("{name} ({})", error.message()));
                }
                other => return other,
            }
        }
        if at_risk.is_subset(&removed_by_hand(observer)?) {
            return Self::finished(pve, guest).await;
        }
        // A plan cannot look into a guest that it has only foreseen to run, but the run may well get in.
        if guest.has_agent() || observer.target_host() == guest.name() {
            pve.answerable(guest)?;
        }
        let names: Vec<_> = at_risk.iter().map(|key| format!("key-{key}")).collect();
        let why = format!(
            "whose authorized_keys can be changed neither {}; if you have removed it yourself, \
             run once with `-e {REMOVED_BY_HAND}={}`",
            reasons.join(" nor "),
            names.join(",")
        );
        Ok(Self::unfinished(guest, &at_risk, &why))
    }

    async fn finished(pve: &Pve<'_>, guest: &Guest) -> Result<Self> {
        Ok(Self::Finished {
            has_snapshots: !pve.snapshot_names(guest).await?.is_empty(),
        })
    }

    fn unfinished(guest: &Guest, keys: &BTreeSet<String>, why: &str) -> Self {
        if keys.is_empty() {
            return Self::NothingRevoked;
        }
        let keys = count(keys.len());
        Self::Unfinished(format!(
            "{keys} taken out of `sshkeys` may still log in to {guest}, {why}"
        ))
    }

    async fn removal(access: &Access<'_>, holders: &[Holder]) -> Result<Self> {
        let guest = access.guest;
        if access.observer.done(LABEL).is_some() {
            let wait = Wait::new(format!("the revoked SSH keys to go from {guest}"))
                .at_most(COMMAND_TIMEOUT)
                .help("its disk may be full or read-only, or something in it puts the keys back");
            return Ok(Self::Due(Box::new(wait.into())));
        }
        let keys: BTreeSet<_> = holders.iter().flat_map(|holder| &holder.keys).collect();
        let deletions = Vec::from_iter(keys.iter().map(|key| format!("\\|{key}|d"))).join(";");
        let mut command =
            Vec::from(["sh", "-c", DELETE_LINES, "sh", &deletions].map(str::to_owned));
        command.extend(holders.iter().map(|holder| holder.path.clone()));
        // PVE passes a command to the agent whatever lock the VM has.
        let step = access
            .command(LABEL.to_owned(), &command)
            .await?
            .on_guest_despite_lock(guest.vmid);
        let diffs = holders.iter().map(|holder| {
            Diff::value(
                &holder.path,
                Some(format!(
                    "{} taken out of `sshkeys`",
                    count(holder.keys.len())
                )),
                None,
            )
        });
        let change = Change::new(Report::about(guest.subject()))
            .step(step)
            .diffs(diffs);
        Ok(Self::Due(Box::new(change.into())))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self, Self::Finished { .. })
    }

    /// The warning for keys that could not be removed.
    pub fn left_undone(&self) -> Option<String> {
        match self {
            Self::Unfinished(warning) => Some(warning.clone()),
            _ => None,
        }
    }

    /// The plan that must come first, if there is one. Otherwise brings the marker up to date.
    pub fn plan(self, guest: &Guest, description: &mut Description) -> Option<Plan> {
        match self {
            Self::Due(plan) => return Some(*plan),
            Self::Finished { has_snapshots } => {
                record::forget_revoked(guest, description, has_snapshots);
            }
            Self::NothingRevoked | Self::Unfinished(_) => {}
        }
        None
    }
}

/// The fingerprints that the user has copied from the warning. `key-` keeps one from being read as a number.
fn removed_by_hand(observer: &Observer) -> Result<BTreeSet<String>> {
    let Some(given) = observer.var(REMOVED_BY_HAND)? else {
        return Ok(BTreeSet::new());
    };
    let wrong = || {
        Error::invalid(format!(
            "`{REMOVED_BY_HAND}` takes the text that the warning gives, not {given}"
        ))
    };
    let names = given.as_str().ok_or_else(wrong)?.split(',');
    names
        .map(|name| {
            name.trim()
                .strip_prefix("key-")
                .map(str::to_owned)
                .ok_or_else(wrong)
        })
        .collect()
}

fn count(keys: usize) -> String {
    if keys == 1 {
        "a key".to_owned()
    } else {
        format!("{keys} keys")
    }
}
