//! Finding what to clone.

use pvbook_cluster::guest::snapshots::SnapshotToClone;
use pvbook_converge::{AtArgument, Error, Guest, GuestKind, Pve, Result, Wait};
use pvbook_pve::{NodeName, Vmid};

use crate::pve::guest::common::Description;
use crate::pve::guest::drive::Drive;

/// The guest that `template` names, preferring the copy on `node`.
pub(super) async fn find(
    pve: &Pve<'_>,
    kind: GuestKind,
    template: &str,
    node: Option<&NodeName>,
) -> Result<Guest> {
    if let Ok(vmid) = template.parse::<Vmid>() {
        return match pve.source(vmid).await? {
            Some(guest) if guest.kind == kind => Ok(guest),
            Some(guest) => Err(Error::setup(format!(
                "`template` names {guest}, which is not a {}",
                kind.noun()
            ))),
            None => Err(Error::setup(format!("there is no template {vmid}"))
                .help("a guest is seen only with VM.Audit on it")),
        };
    }
    let (mut templates, plain): (Vec<_>, Vec<_>) = pve
        .all_named(kind, template.trim())
        .await?
        .into_iter()
        .partition(Guest::is_template);
    if templates.iter().any(|guest| Some(&guest.node) == node) {
        templates.retain(|guest| Some(&guest.node) == node);
    }
    if templates.len() > 1 {
        let list = templates
            .iter()
            .map(|guest| format!("{} on {}", guest.vmid, guest.node))
            .collect::<Vec<_>>();
        return Err(Error::setup(format!(
            "several templates are named `{template}`: {}",
            list.join(", ")
        ))
        .help("give the id of the one to use, or a `node` that holds exactly one"));
    }
    if let Some(found) = templates.pop() {
        return Ok(found);
    }
    let missing = format!("there is no template named `{template}`");
    if let Some(down) = pve.nodes().await?.iter().find(|node| !node.online) {
        return Err(Error::unreachable(format!(
            "{missing} on the nodes that are up; {} is offline",
            down.name
        )));
    }
    Err(
        Error::setup(missing).help(match (plain.first(), pve.similar_name(template)) {
            (Some(guest), _) => {
                format!(
                    "{guest} is not a template; to clone it all the same, give `template: {}`",
                    guest.vmid
                )
            }
            (None, Some(similar)) => format!("did you mean `{similar}`?"),
            (None, None) => "a template is seen only with VM.Audit on it".to_owned(),
        }),
    )
}

/// The source as PVE will copy it. It waits while the source is locked, as a container is for as long as another
/// clone of it runs.
pub(super) async fn prepare(
    pve: &Pve<'_>,
    mut source: Guest,
    snapshot: Option<&str>,
) -> Result<Guest> {
    if let Some(lock) = source.lock() {
        if source.kind == GuestKind::Vm {
            return Err(Wait::new(format!("the `{lock}` lock on {source} to go")).into());
        }
        if let Some(wait) = pve.blocking_lock(&source).await? {
            return Err(wait.into());
        }
    }
    if let Some(snapshot) = snapshot {
        source = at_snapshot(pve, source, snapshot).await?;
    }
    if source.kind == GuestKind::Container {
        check_container(pve, &source, snapshot.is_some())
            .await
            .at("template")?;
    }
    Ok(source)
}

/// Refuses a container that PVE cannot copy.
async fn check_container(pve: &Pve<'_>, source: &Guest, from_snapshot: bool) -> Result<()> {
    if let Some(bound) = Drive::all(source)?
        .iter()
        .find(|mount| mount.storage().is_none())
    {
        return Err(Error::setup(format!(
            "cannot clone {source}: {} is the host path {}",
            bound.slot,
            bound.volume()
        ))
        .help("remove it from the source, and give it to each clone as a setting"));
    }
    if !from_snapshot && !source.is_template() && pve.power(source).await?.running {
        return Err(Error::failed(format!(
            "{source} is running, so it can be cloned only from a snapshot"
        ))
        .help("stop it, or take one with `ct_snapshot` and give it as `snapshot`"));
    }
    Ok(())
}

/// The source as it was at a snapshot.
async fn at_snapshot(pve: &Pve<'_>, mut source: Guest, snapshot: &str) -> Result<Guest> {
    let Some(config) = pve.read(SnapshotToClone(&source, snapshot)).await? else {
        let error = Error::setup(format!("{source} has no snapshot `{snapshot}`"));
        return Err(error.at("snapshot"));
    };
    let is_template = source.is_template();
    let marker = Description::of(&source)?.marker;
    source.config = config;
    if is_template {
        source.set("template", Some("1".to_owned()));
    }
    // A snapshot has a description of its own, and only the live one says which SSH keys the disks may hold.
    if marker.is_some() {
        let description = Description {
            marker,
            ..Description::of(&source)?
        };
        source
            .config
            .insert("description".into(), description.encode()?);
    }
    source.pending.clear();
    Ok(source)
}

/// The `memory` of what `template` names, or of one of its copies.
pub(super) async fn memory(
    pve: &Pve<'_>,
    kind: GuestKind,
    template: &str,
) -> Result<Option<String>> {
    let source = match template.parse::<Vmid>() {
        Ok(vmid) => pve.source(vmid).await?,
        Err(_) => pve
            .all_named(kind, template.trim())
            .await?
            .into_iter()
            .find(Guest::is_template),
    };
    Ok(source.and_then(|source| source.get("memory").map(str::to_owned)))
}
