//! Whether a VM's system is still the one that the task describes.

use pvbook_converge::{ErrorKind, Guest, GuestKind, Result};
use pvbook_pve::Vmid;

use super::Round;
use super::progress::Progress;
use crate::pve::guest::clone::{find_template, other_source};
use crate::pve::guest::common::{ClonedFrom, generation};

/// Why a rebuild is due. It reads as the rest of a sentence about the VM.
pub(super) enum Reason {
    Generation { had: String, wanted: String },
    AddedGeneration(String),
    OtherTemplate { had: ClonedFrom, wanted: String },
    RemadeTemplate(String),
    OtherSnapshot,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Generation { had, wanted } => {
                write!(f, "is of the `generation` {had}, not {wanted}")
            }
            Self::AddedGeneration(wanted) => {
                write!(f, "was made without the `generation` {wanted}")
            }
            Self::OtherTemplate { had, wanted } => {
                write!(f, "is a clone of {had}, not of the `template` {wanted}")
            }
            Self::RemadeTemplate(wanted) => {
                write!(f, "was cloned before the `template` {wanted} was remade")
            }
            Self::OtherSnapshot => f.write_str("was cloned with another `snapshot`"),
        }
    }
}

impl Round<'_> {
    pub(super) async fn reason(&self) -> Result<Option<Reason>> {
        let record = ClonedFrom::of(&self.description);
        match (
            generation::of(&self.description),
            self.task.generation.clone(),
        ) {
            (Some(had), Some(wanted)) if had != wanted => {
                return Ok(Some(Reason::Generation { had, wanted }));
            }
            (None, Some(wanted)) if record.is_some() => {
                return Ok(Some(Reason::AddedGeneration(wanted)));
            }
            _ => {}
        }
        match record {
            Some(had) => self.template_change(had).await,
            None => Ok(None),
        }
    }

    /// Whether the task still asks for what a rebuild set out to make. It or the VM may have been edited after an
    /// interruption.
    pub(super) async fn still_wants(&self, progress: &Progress) -> Result<bool> {
        Ok(self.task.generation == progress.generation
            && !self.has_disk_in_the_way(progress)?
            && self
                .template_change(progress.template.clone())
                .await?
                .is_none())
    }

    /// Whatever cannot be looked at counts as unchanged, if the task names it as the record does.
    async fn template_change(&self, had: ClonedFrom) -> Result<Option<Reason>> {
        let wanted = self.task.template.trim().to_owned();
        if self.task.snapshot != had.snapshot {
            return Ok(Some(Reason::OtherSnapshot));
        }
        let wanted_id = wanted.parse::<Vmid>().ok();
        let is_named_as_before = match wanted_id {
            Some(vmid) => vmid == had.vmid,
            None => had.name.as_ref() == Some(&wanted),
        };
        // The source itself is looked at first. A name may lead to a copy on each node, and a VM that has moved to
        // another node is no older for that.
        let is_unchanged = match self.look_up(&had.vmid.to_string()).await? {
            Lookup::Found(source) => {
                had.is(&source)? && (wanted_id == Some(source.vmid) || source.name() == wanted)
            }
            Lookup::OutOfReach if is_named_as_before => true,
            // It may only have been renamed.
            Lookup::OutOfReach if wanted_id.is_none() => {
                !matches!(self.look_up(&wanted).await?, Lookup::Found(_))
            }
            Lookup::OutOfReach | Lookup::Missing => false,
        };
        if is_unchanged {
            return Ok(None);
        }
        if !is_named_as_before {
            return Ok(Some(Reason::OtherTemplate { had, wanted }));
        }
        // An id that has gone to an ordinary VM is not the template remade.
        Ok(match self.look_up(&wanted).await? {
            Lookup::Found(successor) if successor.is_template() => {
                Some(Reason::RemadeTemplate(wanted))
            }
            _ => None,
        })
    }

    async fn look_up(&self, template: &str) -> Result<Lookup> {
        let (pve, snapshot) = (&self.search.pve, self.task.snapshot.as_deref());
        match find_template(pve, template, snapshot, &self.guest.node).await {
            Ok(found) => Ok(Lookup::Found(Box::new(found))),
            // A template that is locked, as for its backup, is no reason to hold up a VM that does not need it.
            Err(error) if error.wait().is_some() => self.look_up_locked(template).await,
            Err(error) if error.kind() == ErrorKind::Unreachable => Ok(Lookup::OutOfReach),
            Err(error) if error.kind() == ErrorKind::Setup => Ok(Lookup::Missing),
            Err(error) => Err(error),
        }
    }

    async fn look_up_locked(&self, template: &str) -> Result<Lookup> {
        let (Ok(vmid), None) = (template.parse::<Vmid>(), &self.task.snapshot) else {
            return Ok(Lookup::OutOfReach);
        };
        Ok(match self.search.pve.source(vmid).await? {
            Some(guest) if guest.kind == GuestKind::Vm && guest.is_template() => {
                Lookup::Found(Box::new(guest))
            }
            _ => Lookup::OutOfReach,
        })
    }

    /// For a VM with no record of its template, the warning that its disk is linked to another than the task's.
    pub(super) async fn unrecorded_difference(&self) -> Result<Option<String>> {
        if ClonedFrom::of(&self.description).is_some() {
            return Ok(None);
        }
        let (pve, guest, wanted) = (&self.search.pve, &self.guest, &self.task.template);
        let Some(base) = other_source(pve, guest, wanted).await? else {
            return Ok(None);
        };
        Ok(Some(format!(
            "{guest} is a clone of {base}, not of the `template` {wanted}; pvbook has no record of its template, \
             so only a change of `generation` rebuilds it"
        )))
    }
}

enum Lookup {
    Found(Box<Guest>),
    Missing,
    /// Its node is down, or it is still being made.
    OutOfReach,
}
