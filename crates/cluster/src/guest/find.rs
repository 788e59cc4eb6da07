//! Finding the guest that a task means, on whichever node it is now.

use pvbook_pve::{NodeName, Vmid};
use tokio::time::Instant;

use crate::{Error, ErrorKind, Result, Scope, closest};
use crate::{Guest, GuestKind, Pve, Selector};

#[derive(Debug, Clone)]
pub enum Found {
    /// By VMID, this is whatever holds the id: the caller checks its kind and name.
    Guest(Box<Guest>),
    Absent,
    /// The id is taken by a guest that this login may not see.
    Hidden(Vmid),
    /// No guest has the name, but this one is being made and has none yet.
    Unnamed(Box<Guest>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Config,
    Status,
}

impl Pve<'_> {
    /// Looks by VMID if there is one, else by name. Templates are found only by VMID.
    pub async fn find(&self, selector: &Selector) -> Result<Found> {
        self.find_reading(selector, Reading::Config).await
    }

    /// As [`Pve::find`], in one request that gives the power state instead of the config.
    pub async fn find_by_status(&self, selector: &Selector) -> Result<Found> {
        self.find_reading(selector, Reading::Status).await
    }

    async fn find_reading(&self, selector: &Selector, reading: Reading) -> Result<Found> {
        let found = self.seek(selector, reading).await;
        let (vmid, name) = match &found {
            Ok(Found::Guest(guest)) => (Some(guest.vmid), Some(guest.name())),
            _ => (selector.vmid, selector.name.as_deref()),
        };
        if let Some(vmid) = vmid {
            self.task.touches(Scope::whole_guest(vmid));
        }
        if name.is_some() {
            let scope = Scope::guest_name(name);
            self.depends_on(&scope, selector);
            self.task.touches(vec![scope]);
        }
        found
    }

    async fn seek(&self, selector: &Selector, reading: Reading) -> Result<Found> {
        match (selector.vmid, &selector.name) {
            (Some(vmid), _) => self.locate(vmid, reading).await,
            (None, Some(name)) => match self.search(selector.kind, name, reading, None).await {
                Ok(found @ Found::Guest(_)) => Ok(found),
                stale if self.task.is_forecast => stale,
                _ => {
                    self.search(selector.kind, name, reading, Some(self.task.since.get()))
                        .await
                }
            },
            (None, None) => Err(Error::invalid("the task names no guest")
                .help("give `vmid` or `name`, or run it on an inventory host that is the guest")),
        }
    }

    /// The guest with this id, of whatever kind.
    pub async fn guest(&self, vmid: Vmid) -> Result<Found> {
        self.locate(vmid, Reading::Config).await
    }

    /// Live and cluster-wide, and true to guests that the login may not see.
    pub(super) async fn is_free(&self, vmid: Vmid) -> Result<bool> {
        match self
            .query("/cluster/nextid", &[("vmid", &vmid.to_string())])
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.pve().is_some_and(pvbook_pve::Error::is_vmid_taken) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn locate(&self, vmid: Vmid, reading: Reading) -> Result<Found> {
        self.depends_on(&Scope::config(vmid), &format_args!("guest {vmid}"));
        if let Some(foreseen) = self.foreseen_guest(vmid) {
            return Ok(foreseen.map_or(Found::Absent, |guest| Found::Guest(Box::new(guest))));
        }
        self.index(None).await?;
        let place = || self.cluster().directory.borrow().place(vmid);
        let mut unseen = 0;
        // A guest that is migrating or being placed can slip away between the index and the read.
        for _ in 0..8 {
            let Some(here) = place() else {
                if self.task.is_preflight || self.is_free(vmid).await? {
                    return Ok(Found::Absent);
                }
                unseen += 1;
                if unseen > 2 {
                    return Ok(Found::Hidden(vmid));
                }
                self.index(Some(Instant::now())).await?;
                continue;
            };
            let error = match self
                .read_guest(Guest::new(here.kind, vmid, here.node.clone()), reading)
                .await
            {
                Ok(guest) => return Ok(Found::Guest(Box::new(guest))),
                Err(error) => error,
            };
            let missing = error.pve().is_some_and(pvbook_pve::Error::is_missing_guest);
            if !missing && error.kind() != ErrorKind::Unreachable && !error.is_forbidden() {
                return Err(error);
            }
            // Its node may be down while HA has already started it on another.
            if self.index(Some(Instant::now())).await.is_err()
                || (!missing && place().is_some_and(|now| now.node == here.node))
            {
                return Err(error.context(format_args!("cannot read {} {vmid}", here.kind.noun())));
            }
        }
        Err(Error::failed(format!(
            "guest {vmid} is never on the node that the cluster lists it on"
        )))
    }

    async fn read_guest(&self, guest: Guest, reading: Reading) -> Result<Guest> {
        let guest = match reading {
            Reading::Config => {
                let reply = self.get(&guest.path("/pending")).await?;
                guest.read_config(&reply)?
            }
            Reading::Status => {
                let reply = self.status_reply(&guest).await?;
                guest.read_status(&reply)?
            }
        };
        self.cluster().directory.borrow_mut().saw(&guest);
        Ok(guest)
    }

    /// The ids that may bear `name`, by an index no older than `not_before`.
    pub(super) async fn candidates(
        &self,
        kind: GuestKind,
        name: &str,
        not_before: Option<Instant>,
    ) -> Result<Vec<Vmid>> {
        self.depends_on(
            &Scope::guest_name(Some(name)),
            &format_args!("which guest is named `{name}`"),
        );
        self.index(not_before).await?;
        self.learn_names(kind, not_before).await?;
        let directory = self.cluster().directory.borrow();
        let mut ids = directory.named(name);
        ids.extend(self.foreseen_named(name));
        let unnamed = directory.unnamed(kind).into_iter();
        ids.extend(
            unnamed
                .filter(|(_, place)| place.lagging_name.as_deref() == Some(name))
                .map(|(vmid, _)| vmid),
        );
        ids.extend(
            self.cluster()
                .creating
                .borrow()
                .iter()
                .filter(|(_, own)| *own == name)
                .map(|(vmid, _)| *vmid),
        );
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    pub(super) async fn search(
        &self,
        kind: GuestKind,
        name: &str,
        reading: Reading,
        not_before: Option<Instant>,
    ) -> Result<Found> {
        let mut matches = Vec::new();
        for vmid in self.candidates(kind, name, not_before).await? {
            match self.locate(vmid, reading).await? {
                Found::Guest(guest)
                    if guest.kind == kind && guest.name() == name && !guest.is_template() =>
                {
                    matches.push(*guest);
                }
                Found::Guest(guest) if is_unnamed(&guest) && matches.is_empty() => {
                    return Ok(Found::Unnamed(guest));
                }
                _ => {}
            }
        }
        if matches.len() > 1 {
            matches = self.without_duplicates(matches).await?;
        }
        if matches.len() > 1 {
            let list = matches
                .iter()
                .map(|guest| format!("{} on {}", guest.vmid, guest.node))
                .collect::<Vec<_>>();
            return Err(Error::failed(format!(
                "{} guests are named `{name}`: {}",
                list.len(),
                list.join(", ")
            ))
            .help("say which one is meant with `vmid` or `pve_vmid`"));
        }
        match matches.pop() {
            Some(guest) => Ok(Found::Guest(Box::new(guest))),
            None => self.absent_unless_unnamed(kind, name).await,
        }
    }

    /// Of several guests of one name, sets aside those that overlapping runs have made and will take back.
    async fn without_duplicates(&self, matches: Vec<Guest>) -> Result<Vec<Guest>> {
        let (mut confirmed, mut unconfirmed) = (Vec::new(), Vec::new());
        let made_by_this_task = self.task.history.borrow().allocated;
        for guest in matches {
            let guest = self.configured(guest).await?;
            if !guest.may_be_duplicate() {
                confirmed.push(guest);
            } else if Some(guest.vmid) == made_by_this_task {
                return Ok(vec![guest]);
            } else {
                unconfirmed.push(guest);
            }
        }
        // Among unconfirmed guests the lowest id keeps the name.
        unconfirmed.truncate(1);
        Ok(if confirmed.is_empty() {
            unconfirmed
        } else {
            confirmed
        })
    }

    /// "Absent" holds only once every guest of the kind is known to have another name.
    async fn absent_unless_unnamed(&self, kind: GuestKind, name: &str) -> Result<Found> {
        let unnamed = self.cluster().directory.borrow().unnamed(kind);
        for (vmid, place) in unnamed {
            let ours = self.cluster().creating.borrow().contains_key(&vmid);
            if ours || (place.lagging_name.is_some() && place.lock.is_none()) {
                continue;
            }
            match self.guest(vmid).await {
                Ok(Found::Guest(guest)) if is_unnamed(&guest) => return Ok(Found::Unnamed(guest)),
                Ok(Found::Guest(guest)) if guest.name() == name && !guest.is_template() => {
                    return Ok(Found::Guest(guest));
                }
                Ok(_) => {}
                Err(error) => {
                    return Err(error
                        .context(format_args!(
                            "cannot tell whether `{name}` exists, as guest {vmid} may be it"
                        ))
                        .help(format!(
                            "give `vmid` or `pve_vmid`, or run again when {} is back",
                            place.node
                        )));
                }
            }
        }
        for guest in self.nameless(kind) {
            // What this run is restoring is known by the name that it will have.
            let ours = self.cluster().creating.borrow().contains_key(&guest.vmid);
            if !ours
                && self.is_being_restored(&guest).await?
                && let Found::Guest(guest) = self.guest(guest.vmid).await?
            {
                if guest.name().is_empty() {
                    return Ok(Found::Unnamed(guest));
                }
                if guest.name() == name && !guest.is_template() {
                    return Ok(Found::Guest(guest));
                }
            }
        }
        Ok(Found::Absent)
    }

    /// The guests that the index knows to have no name, each with only its id and node.
    pub fn nameless(&self, kind: GuestKind) -> Vec<Guest> {
        let directory = self.cluster().directory.borrow();
        let mut guests = Vec::new();
        for vmid in directory.named("") {
            if let Some(place) = directory.place(vmid).filter(|place| place.kind == kind) {
                guests.push(Guest::new(kind, vmid, place.node));
            }
        }
        guests
    }

    /// While PVE restores a VM from a file, its config is only `memory: 128`, with no name and no lock (qemu-server,
    /// `restore_vma_archive`). Only the task shows what is going on.
    pub async fn is_being_restored(&self, guest: &Guest) -> Result<bool> {
        if guest.kind != GuestKind::Vm || !guest.name().is_empty() {
            return Ok(false);
        }
        if !self
            .nodes()
            .await?
            .iter()
            .any(|node| node.name == guest.node && node.online)
        {
            return Ok(false);
        }
        Ok(self
            .running_tasks(&guest.node, Some(guest.vmid))
            .await?
            .iter()
            .any(|kind| kind == "qmrestore"))
    }

    /// Every guest of this kind that bears `name`, templates included, from reads that the run shares.
    /// Guests on a node that is down are left out.
    pub async fn all_named(&self, kind: GuestKind, name: &str) -> Result<Vec<Guest>> {
        let mut guests = Vec::new();
        for not_before in [None, Some(self.task.since.get())] {
            for vmid in self.candidates(kind, name, not_before).await? {
                match self.source(vmid).await {
                    Ok(guest) => guests
                        .extend(guest.filter(|guest| guest.kind == kind && guest.name() == name)),
                    Err(error) if error.kind() == ErrorKind::Unreachable => {}
                    Err(error) => return Err(error),
                }
            }
            if !guests.is_empty() || self.task.is_preflight {
                break;
            }
        }
        Ok(guests)
    }

    /// A guest that is only copied from. An unlocked template is read once for the whole run.
    pub async fn source(&self, vmid: Vmid) -> Result<Option<Guest>> {
        self.depends_on(&Scope::config(vmid), &format_args!("guest {vmid}"));
        self.index(None).await?;
        let place = self
            .cluster()
            .directory
            .borrow()
            .place(vmid)
            .filter(|_| self.foreseen_guest(vmid).is_none());
        if let Some(place) = place {
            let guest = Guest::new(place.kind, vmid, place.node);
            match self
                .shared(&guest.path("/pending"), &[])
                .await
                .and_then(|reply| guest.read_config(&reply))
            {
                Ok(guest) if guest.is_template() && guest.lock().is_none() => {
                    return Ok(Some(guest));
                }
                Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
                _ => {}
            }
        }
        Ok(if let Found::Guest(guest) = self.guest(vmid).await? {
            Some(*guest)
        } else {
            None
        })
    }

    /// The node of the guest that `selector` names, from the index alone, if it is there and not being made.
    pub async fn whereabouts(&self, selector: &Selector) -> Result<Option<NodeName>> {
        let ids = match (selector.vmid, &selector.name) {
            (Some(vmid), _) => self.index(None).await.map(|()| vec![vmid])?,
            (None, Some(name)) => self.candidates(selector.kind, name, None).await?,
            (None, None) => Vec::new(),
        };
        let [vmid] = ids[..] else { return Ok(None) };
        if let Some(foreseen) = self.foreseen_guest(vmid) {
            return Ok(foreseen.map(|guest| guest.node));
        }
        let place = self.cluster().directory.borrow().place(vmid);
        Ok(place
            .filter(|place| place.lock.as_deref() != Some("clone"))
            .map(|place| place.node))
    }

    /// The known guest name that `typed` most likely misspells.
    pub fn similar_name(&self, typed: &str) -> Option<String> {
        let directory = self.cluster().directory.borrow();
        closest(typed, directory.names().filter(|name| *name != typed)).map(str::to_owned)
    }
}

pub(super) fn is_unnamed(guest: &Guest) -> bool {
    guest.name().is_empty() && matches!(guest.lock(), Some("clone" | "create"))
}
