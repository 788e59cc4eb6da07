//! Looking at the snippets that a VM's `cicustom` names, on its own node or on one that it is to move to.

use std::time::Duration;

use pvbook_converge::{Error, ErrorKind, Guest, Json, NodeFile, Observer, Pve, Result, Storage};
use pvbook_pve::{NodeName, VolumeId, number, segment};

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
                "cannot see {}, so edits to it go unnoticed: that takes SSH to {}, or Datastore.Allocate on its storage",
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
                "{} replaces PVE's user data and sets no `hostname`, so the guest does not get the name of {guest}",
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
        let node = &guest.node;
        Error::failed(format!(
            "{guest} uses the snippet {volid}, which is not on its node {node}; unless the storage is shared, a copy on another node does not count"
        ))
        .help("run `snippet_upload` for this host first")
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

async fn find(pve: &Pve<'_>, guest: &Guest, volid: &str) -> Result<Option<Snippet>> {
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
    let file = match foreseen(pve, &storage, filename) {
        Some(file) => Ok(Some(file)),
        None => {
            let path = path(pve, &storage, filename).await?;
            pve.node_file_if_reachable(&guest.node, &path, content::LARGEST)
                .await
        }
    };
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
            Some((size, time)) => Ok(found(
                inputs::of_snippet(None, &format!("{size} {time}")),
                Some(size),
                None,
            )),
            None => Ok(None),
        },
    }
}

/// The snippet's size and time in the storage's listing.
async fn listed(pve: &Pve<'_>, storage: &Storage, volid: &str) -> Result<Option<(u64, u64)>> {
    let path = format!(
        "/nodes/{}/storage/{}/content",
        storage.node,
        segment(&storage.id)
    );
    let params = [("content", "snippets")];
    let find = |listing: &Json| {
        let entry = listing
            .as_array()?
            .iter()
            .find(|entry| entry["volid"] == volid)?;
        Some((
            number(&entry["size"])?,
            number(&entry["ctime"]).unwrap_or_default(),
        ))
    };
    match find(&*pve.shared_within(LISTING_KEEPS, &path, &params).await?) {
        Some(found) => Ok(Some(found)),
        None => Ok(find(&*pve.shared_now(&path, &params).await?)),
    }
}

pub(crate) fn fact(storage: &Storage, filename: &str) -> String {
    format!("snippet {filename} in {}", storage.place())
}

/// What the forecast says of a snippet that would have been written.
pub(crate) fn foreseen(pve: &Pve<'_>, storage: &Storage, filename: &str) -> Option<NodeFile> {
    let fact = pve.fact(&fact(storage, filename))?;
    let text = |key| {
        fact.get(key)
            .and_then(Json::as_str)
            .unwrap_or_default()
            .to_owned()
    };
    Some(NodeFile {
        size: fact.get("size")?.as_u64()?,
        ctime: 0,
        mode: u32::try_from(fact.get("mode")?.as_u64()?).ok()?,
        sha256: text("sha256"),
        head: text("text").into_bytes(),
    })
}

pub(crate) async fn path(pve: &Pve<'_>, storage: &Storage, filename: &str) -> Result<String> {
    Ok(format!(
        "{}/{filename}",
        pve.storage_directory(storage, "snippets", "snippets")
            .await?
    ))
}
