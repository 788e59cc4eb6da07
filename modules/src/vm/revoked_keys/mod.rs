//! Making a key that was taken out of `sshkeys` stop working.
//!
//! cloud-init only ever adds keys to `authorized_keys` (cloud-init: ssh_util.py, `update_authorized_keys`). So the
//! marker notes each key that leaves `sshkeys`, until a look into the guest shows that it is gone from there too.

mod access;
mod files;
mod record;

use std::collections::BTreeSet;
use std::time::Duration;

use pvbook_converge::{Change, Diff, ErrorKind, Guest, Look, Plan, Pve, Report, Result, Wait};

use crate::guest::Description;
use access::{Access, Way};
pub(crate) use record::{note_change, note_inherited, revoked};

const LABEL: &str = "remove the revoked SSH keys";
/// How long the command that the agent was given may take to show its effect.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) enum Revocation {
    #[default]
    NothingRevoked,
    /// The keys are in the guest, and this removes them or waits for their removal.
    Due(Box<Plan>),
    /// They are gone from the guest, and the marker has yet to say so.
    Finished,
    /// The guest cannot be examined or changed; this is the warning.
    Unfinished(String),
}

impl Revocation {
    pub async fn observe(
        look: &Look,
        pve: &Pve<'_>,
        guest: &Guest,
        description: &Description,
    ) -> Result<Self> {
        let revoked = revoked(guest, description);
        if revoked.is_empty() || guest.is_template() {
            return Ok(Self::NothingRevoked);
        }
        if look.check_mode() && look.done(LABEL).is_some() {
            return Ok(Self::Finished);
        }
        let unfinished = |why: String| {
            Self::Unfinished(format!(
                "unfinished: {} taken out of `sshkeys` may still log in to {guest}, {why}",
                count(revoked.len())
            ))
        };
        if !pve.power(guest).await?.running {
            return Ok(unfinished(
                "which is stopped; a `vm_wait` after its start finishes the removal".into(),
            ));
        }
        let mut reasons = Vec::new();
        for (way, name) in [(Way::Agent, "through its guest agent"), (Way::Ssh, "over SSH")] {
            match Self::through(&Access { look, pve, guest, way }, description, &revoked).await {
                Err(error) if error.kind() != ErrorKind::Interrupted => {
                    reasons.push(format!("{name} ({})", error.message()));
                }
                other => return other,
            }
        }
        Ok(unfinished(format!("whose authorized_keys can be changed neither {}", reasons.join(" nor "))))
    }

    async fn through(
        access: &Access<'_>,
        description: &Description,
        revoked: &BTreeSet<String>,
    ) -> Result<Self> {
        let guest = access.guest;
        access.check().await?;
        let holders = files::holders(access, description, revoked).await?;
        if holders.is_empty() {
            return Ok(Self::Finished);
        }
        if access.look.done(LABEL).is_some() {
            let wait = Wait::new(format!("the revoked SSH keys to go from {guest}"))
                .at_most(COMMAND_TIMEOUT)
                .help("its disk may be full or read-only, or something in it puts the keys back");
            return Ok(Self::Due(Box::new(wait.into())));
        }
        // `sed -i` renames a whole new file into place, with the old one's owner, mode and SELinux context.
        let mut command = vec!["sed".to_owned(), "-i".to_owned()];
        for key in holders.iter().flat_map(|holder| &holder.keys).collect::<BTreeSet<_>>() {
            command.extend(["-e".to_owned(), format!("\\|{key}|d")]);
        }
        command.push("--".to_owned());
        command.extend(holders.iter().map(|holder| holder.path.clone()));
        let step =
            access.command(LABEL.to_owned(), &command).await?.on_guest(guest.vmid).predicts(guest.clone());
        let diffs = holders.iter().map(|holder| {
            Diff::value(
                &holder.path,
                Some(format!("{} taken out of `sshkeys`", count(holder.keys.len()))),
                None,
            )
        });
        let change = Change::new(Report::about(guest.subject())).step(step).diffs(diffs);
        Ok(Self::Due(Box::new(change.into())))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self, Self::Finished)
    }

    /// The plan that must come first, if there is one. Otherwise brings the marker or the warnings up to date.
    pub fn plan(
        self,
        guest: &Guest,
        description: &mut Description,
        warnings: &mut Vec<String>,
    ) -> Option<Plan> {
        match self {
            Self::NothingRevoked => {}
            Self::Due(plan) => return Some(*plan),
            Self::Finished => record::forget_revoked(guest, description),
            Self::Unfinished(warning) => warnings.push(warning),
        }
        None
    }
}

fn count(keys: usize) -> String {
    if keys == 1 { "a key".to_owned() } else { format!("{keys} keys") }
}
