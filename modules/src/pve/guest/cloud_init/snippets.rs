//! Looking at the snippets that a VM's `cicustom` names, on its own node or on one that it is to move to.

use pvbook_cluster::volume::{self, Volume, Volumes};
use std::time::Duration;

use pvbook_converge::{Error, ErrorKind, Guest, Json, Observer, Pve, Result, Storage};
use pvbook_pve::{NodeName, VolumeId};

use super::delivery::{self, Obstacle};
use super::{content, inputs, vendor};
use crate::pve::guest::drive::Drive;

/// A storage listing is slow, so one serves the whole fleet for a while.
const LISTING_KEEPS: Duration = Duration::from_secs(60);

pub(crate) struct Snippet {
    volid: String,
    pub fingerprint: String,
    /// `None` if it can be seen neither over SSH nor in a listing.
    size: Option<u64>,
    /// `None` without SSH.
    pub content: Option<Vec<u8>>,
}

impl Snippet {
    /// Why the guest would not get all of the VM's data, with this snippet as its `part`.
    pub fn problems(&self, observer: &Observer, guest: &Guest, part: &str) -> Vec<Error> {
        let mut problems = Vec::new();
        let void = delivery::settings_in(guest, part);
        if !void.is_empty() {
            problems.push(delivery::voided(
                guest,
                &format!("`cicustom` {part}="),
                part,
                &void,
            ));
        }
        let Some(bytes) = &self.content else {
            return problems;
        };
        if part == "vendor" && delivery::is_linux_config_drive(guest) {
            if serde_json::from_slice::<Json>(bytes).is_err() {
                problems.push(Obstacle::ConfigDrive.error(guest));
            }
        } else if matches!(part, "user" | "vendor")
            && content::is_cloud_config_without_header(observer, bytes)
        {
            problems.push(Error::setup(self.lacks_header()));
        } else if part == "vendor" && inputs::snippet(guest, "user").is_none() {
            problems.extend(vendor::check(observer, guest, &self.volid, bytes));
        }
        problems
    }

    /// What may be wrong, with this snippet as the VM's `part`.
    pub fn warning(&self, observer: &Observer, guest: &Guest, part: &str) -> Option<String> {
        if self.size.is_none() {
            return Some(format!(
                "cannot see {}, so edits to it go unnoticed: that takes SSH to {}, or \
                 Datastore.Allocate on its storage",
                self.volid, guest.node
            ));
        }
        let bytes = self.content.as_deref().filter(|bytes| !bytes.is_empty())?;
        if part == "user"
            && let Some(config) = content::cloud_config(observer, bytes)
            && !["hostname", "fqdn", "preserve_hostname"]
                .iter()
                .any(|key| config.contains_key(*key))
            && inputs::snippet(guest, "meta").is_none()
        {
            return Some(format!(
                "{} replaces PVE's user data and sets no `hostname`, so the guest does not get \
                 the name of {guest}",
                self.volid
            ));
        }
        let needs_header =
            part == "user" || (part == "vendor" && !delivery::is_linux_config_drive(guest));
        let is_unknown = !content::has_header(bytes)
            && !content::is_for_another_program(bytes)
            && !content::is_cloud_config_without_header(observer, bytes);
        (needs_header && is_unknown).then(|| self.lacks_header())
    }

    fn lacks_header(&self) -> String {
        format!(
            "{} lacks a first line such as `#cloud-config`, so cloud-init will ignore it",
            self.volid
        )
    }

    /// A hash of the instance-id that it gives as meta data. One that gives none has cloud-init's fixed default.
    pub fn instance_id(&self, observer: &Observer) -> Option<String> {
        let meta = observer
            .parse_yaml(std::str::from_utf8(self.content.as_ref()?).ok()?)
            .ok()?;
        Some(inputs::short(&format!(
            "{} {}",
            meta["instance-id"], meta["uuid"]
        )))
    }
}

/// The snippet `volid` as the guest's node has it.
pub(crate) async fn examine(pve: &Pve<'_>, guest: &Guest, volid: &str) -> Result<Snippet> {
    find(pve, guest, volid).await?.ok_or_else(|| {
        let problem = format!(
            "{guest} uses the snippet {volid}, which is not on its node {}; unless the storage is shared, a copy \
             on another node does not count",
            guest.node
        );
        Error::failed(problem).help("run `snippet_upload` for this host first")
    })
}

/// Refuses to move a VM to a node where it could not start, or would boot with other data. PVE moves no snippet, and
/// reads one only at the VM's next start.
pub(crate) async fn check_copies_on(pve: &Pve<'_>, guest: &Guest, target: &NodeName) -> Result<()> {
    if Drive::cloud_init(guest)?.is_none() {
        return Ok(());
    }
    let mut moved = guest.clone();
    moved.node = target.clone();
    let mut problems = Vec::new();
    for volid in inputs::PARTS
        .into_iter()
        .filter_map(|part| inputs::snippet(guest, part))
    {
        let id = volid.split(':').next().unwrap_or_default();
        let is_shared = |storages: Vec<Storage>| storages.iter().any(|it| it.id == id && it.shared);
        if is_shared(pve.storages(&guest.node).await?) && is_shared(pve.storages(target).await?) {
            continue;
        }
        let problem = match (
            find(pve, guest, &volid).await?,
            find(pve, &moved, &volid).await?,
        ) {
            (Some(_), None) => {
                format!("{target} lacks the snippet {volid}, so {guest} could not start there")
            }
            (Some(here), Some(there)) if differ(&here, &there) => {
                format!(
                    "{target} has another version of the snippet {volid}, which {guest} would boot with"
                )
            }
            _ => continue,
        };
        problems
            .push(Error::setup(problem).help("run `snippet_upload` with `all_nodes: true` first"));
    }
    Error::all(problems)
}

fn differ(one: &Snippet, other: &Snippet) -> bool {
    match (&one.content, &other.content) {
        (Some(one), Some(other)) => one != other,
        _ => one
            .size
            .zip(other.size)
            .is_some_and(|(one, other)| one != other),
    }
}

/// As [`examine`]; `None` if the node lacks it.
pub(crate) async fn find(pve: &Pve<'_>, guest: &Guest, volid: &str) -> Result<Option<Snippet>> {
    let volume: VolumeId = volid.parse()?;
    let filename = volume
        .name()
        .strip_prefix("snippets/")
        .filter(|name| !name.contains('/'));
    let filename = filename.ok_or_else(|| {
        Error::failed(format!(
            "{guest}'s `cicustom` names {volid}, which is no snippet"
        ))
    })?;
    let found = |fingerprint, size, content| {
        Some(Snippet {
            volid: volid.to_owned(),
            fingerprint,
            size,
            content,
        })
    };
    let unseen = || Ok(found(inputs::of_unseen(volid), None, None));
    let storage = match pve
        .storage(&guest.node, volume.storage(), Some("snippets"))
        .await
    {
        Err(error)
            if error.pve().is_none()
                && !pve
                    .may(&format!("/storage/{}", volume.storage()), "Datastore.Audit")
                    .await? =>
        {
            return unseen();
        }
        storage => storage?,
    };
    let file = pve
        .read(volume::Snippet {
            storage: &storage,
            filename,
            head: content::LARGEST,
            is_optional: true,
        })
        .await;
    match file {
        Ok(Some(file)) => {
            let listing = format!("{} {}", file.size, file.ctime);
            Ok(found(
                inputs::of_snippet(Some(&file.sha256), &listing),
                Some(file.size),
                Some(file.head),
            ))
        }
        Ok(None) => Ok(None),
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        Err(_) if !pve.may(&storage.acl(), "Datastore.Allocate").await? => unseen(),
        Err(_) => match listed(pve, &storage, volid).await? {
            Some(Volume { size, ctime, .. }) => {
                let listing = format!("{} {ctime}", size.unwrap_or_default());
                Ok(found(inputs::of_snippet(None, &listing), size, None))
            }
            None => Ok(None),
        },
    }
}

/// The snippet as the storage lists it.
async fn listed(pve: &Pve<'_>, storage: &Storage, volid: &str) -> Result<Option<Volume>> {
    let recent = Volumes::files(storage, "snippets").max_age(LISTING_KEEPS);
    for volume in pve.read(recent).await?.known() {
        if volume.volid == volid {
            return Ok(Some(volume.clone()));
        }
    }
    Ok(pve.volume(&storage.node, volid).await?.found())
}
