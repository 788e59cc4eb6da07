//! What a step does, in terms that are the same in a plan and in the run.

use pvbook_cluster::firewall::{FirewallEffect, RuleChange};
use pvbook_cluster::grants::GrantEffect;
use pvbook_cluster::guest::snapshots::SnapshotEffect;
use pvbook_cluster::objects::ObjectChange;
use pvbook_cluster::pools::PoolEffect;
use pvbook_cluster::volume::{self, VolumeEffect};
use pvbook_pve::{Method, Request, Vmid};
use serde::{Deserialize, Serialize};

use crate::step::Write;
use crate::{Diff, Effect, Guest, Impact, PowerState, Step};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    CreateGuest,
    UpdateGuest,
    DestroyGuest,
    StartGuest,
    StopGuest,
    PauseGuest,
    /// A restore over a guest, or a rollback.
    OverwriteDisks,
    TakeSnapshot,
    DescribeSnapshot,
    RemoveSnapshot,
    RemoveAllSnapshots,
    WriteVolume,
    DestroyVolume,
    /// The removal of a volume that pvbook can make again, or that goes with its guest.
    RemoveVolume,
    LeaveBackupJobs,
    CreateObject,
    UpdateObject,
    RemoveObject,
    SetPool,
    AddStorageToPool,
    RemoveStorageFromPool,
    Grant,
    Revoke,
    AddRule,
    ReplaceRule,
    MoveRule,
    RemoveRule,
    ReplaceFirewall,
    ApplySdn,
    /// A request whose effect pvbook does not model.
    Request,
}

impl Action {
    /// Whether a guest or the data of a volume is gone afterwards.
    pub fn destroys(self) -> bool {
        matches!(
            self,
            Self::DestroyGuest | Self::DestroyVolume | Self::OverwriteDisks
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct GuestName {
    pub vmid: Vmid,
    /// `None` if the step knows the guest only by its id.
    pub name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Operation {
    pub action: Action,
    pub guest: Option<GuestName>,
    /// The volume, snapshot, pool, grant or API path that the action is on, or a destroyed guest's UUID.
    pub target: Option<String>,
}

impl Operation {
    fn on_guest(action: Action, vmid: Vmid) -> Self {
        Self {
            action,
            guest: Some(GuestName { vmid, name: None }),
            target: None,
        }
    }

    fn on(action: Action, target: impl Into<String>) -> Self {
        Self {
            action,
            guest: None,
            target: Some(target.into()),
        }
    }

    fn with_target(self, target: impl Into<String>) -> Self {
        Self {
            target: Some(target.into()),
            ..self
        }
    }
}

/// `diffs` are those of the change that the step is a part of. The guests' names are left for the caller to fill in.
pub(crate) fn operations(step: &Step, diffs: &[Diff]) -> Vec<Operation> {
    let losses: Vec<&Diff> = diffs
        .iter()
        .filter(|diff| diff.impact == Impact::Destroys)
        .collect();
    // The losses of these two are a guest's own parts and a snapshot, and not volumes in their own right.
    let explains_losses = step.effects.iter().any(|effect| {
        matches!(
            effect,
            Effect::DestroyGuest(_) | Effect::Snapshot(_, SnapshotEffect::Remove { .. })
        )
    });
    let loses_data = !losses.is_empty() && !explains_losses;
    let mut operations = Vec::new();
    for effect in &step.effects {
        match (effect, &step.write) {
            (Effect::Unknown(_), Write::Api(request)) => operations.extend(of_request(request)),
            _ => operations.push(of_effect(effect, loses_data)),
        }
    }
    operations.extend(step.precedes_destroy.as_deref().map(destroy_of));
    let updated = step.effects.iter().find_map(Effect::guest_after);
    if loses_data && let Some(guest) = updated {
        operations.extend(lost_disks(guest, &losses));
    }
    operations
}

fn of_effect(effect: &Effect, loses_data: bool) -> Operation {
    match effect {
        Effect::CreateGuest(guest) => Operation::on_guest(Action::CreateGuest, guest.vmid),
        Effect::UpdateGuest(guest) => Operation::on_guest(Action::UpdateGuest, guest.vmid),
        Effect::DestroyGuest(guest) => destroy_of(guest),
        Effect::SetPower { vmid, state, .. } => {
            let action = match state {
                PowerState::Running => Action::StartGuest,
                PowerState::Stopped => Action::StopGuest,
                PowerState::Paused => Action::PauseGuest,
            };
            Operation::on_guest(action, *vmid)
        }
        Effect::Snapshot(vmid, effect) => of_snapshot(*vmid, effect),
        Effect::Volume(effect) => of_volume(effect, loses_data),
        Effect::LeaveBackupJobs(vmid) => Operation::on_guest(Action::LeaveBackupJobs, *vmid),
        Effect::Object(effect) => {
            let action = match effect.change {
                ObjectChange::Create(_) => Action::CreateObject,
                ObjectChange::Update(_) => Action::UpdateObject,
                ObjectChange::Remove => Action::RemoveObject,
            };
            let object = &effect.object;
            let path = format!("{}/{}", object.list, object.path_id);
            Operation::on(action, without_node_of_guest(&path))
        }
        Effect::Pool(PoolEffect::Guest { vmid, pool }) => Operation {
            target: pool.clone(),
            ..Operation::on_guest(Action::SetPool, *vmid)
        },
        Effect::Pool(PoolEffect::Storage {
            pool,
            storage,
            is_member,
        }) => {
            let action = if *is_member {
                Action::AddStorageToPool
            } else {
                Action::RemoveStorageFromPool
            };
            Operation::on(action, format!("{storage} in {pool}"))
        }
        Effect::Grant(GrantEffect::Give(grant)) => Operation::on(Action::Grant, grant.to_string()),
        Effect::Grant(GrantEffect::Revoke(grant)) => {
            Operation::on(Action::Revoke, grant.to_string())
        }
        Effect::Firewall(effect) => of_firewall(effect),
        Effect::ApplySdn => Operation::on(Action::ApplySdn, "/cluster/sdn"),
        Effect::Unknown(_) => Operation::on(Action::Request, "a script on a node"),
    }
}

fn of_snapshot(vmid: Vmid, effect: &SnapshotEffect) -> Operation {
    let (action, name) = match effect {
        SnapshotEffect::Take { snapshot, .. } => (Action::TakeSnapshot, &snapshot.name),
        SnapshotEffect::Describe { name, .. } => (Action::DescribeSnapshot, name),
        SnapshotEffect::Remove { name } => (Action::RemoveSnapshot, name),
        SnapshotEffect::RemoveAll => return Operation::on_guest(Action::RemoveAllSnapshots, vmid),
    };
    Operation::on_guest(action, vmid).with_target(name)
}

fn of_volume(effect: &VolumeEffect, loses_data: bool) -> Operation {
    let action = if !effect.removes() {
        Action::WriteVolume
    } else if loses_data && !volume::is_cloud_init_data(effect.volid()) {
        Action::DestroyVolume
    } else {
        Action::RemoveVolume
    };
    match effect.sole_node() {
        Some(node) => Operation::on(action, format!("{} on {node}", effect.volid())),
        None => Operation::on(action, effect.volid()),
    }
}

fn of_firewall(effect: &FirewallEffect) -> Operation {
    match effect {
        FirewallEffect::Rule { list, change } => {
            let action = match change {
                RuleChange::Add(_) => Action::AddRule,
                RuleChange::Replace { .. } => Action::ReplaceRule,
                RuleChange::Move { .. } => Action::MoveRule,
                RuleChange::Remove { .. } => Action::RemoveRule,
            };
            Operation::on(action, without_node_of_guest(list))
        }
        FirewallEffect::Copy { vmid, .. } | FirewallEffect::Restore(vmid) => {
            Operation::on_guest(Action::ReplaceFirewall, *vmid)
        }
    }
}

/// A guest's disks have no effects of their own, so those that an update destroys are told by its diffs.
fn lost_disks(guest: &Guest, losses: &[&Diff]) -> Vec<Operation> {
    let mut operations = Vec::new();
    for before in losses.iter().filter_map(|diff| diff.before.as_deref()) {
        let volid = before.split(',').next().unwrap_or_default();
        if volid.contains(':') && volume::owner_of(volid).is_some() {
            operations
                .push(Operation::on_guest(Action::DestroyVolume, guest.vmid).with_target(volid));
        }
    }
    if operations.is_empty() {
        operations.push(Operation::on_guest(Action::OverwriteDisks, guest.vmid));
    }
    operations
}

/// A request that the user has spelt out, and what its path and parameters show it to destroy.
fn of_request(request: &Request) -> Vec<Operation> {
    let target = format!(
        "{} {}",
        request.method,
        without_node_of_guest(&request.path)
    );
    let mut operations = vec![Operation::on(Action::Request, &target)];
    operations.extend(destroyed_by(request).map(|action| Operation::on(action, target)));
    operations
}

/// The sources are `API2/Qemu.pm` in qemu-server, `API2/LXC.pm` in pve-container, and `API2/Storage` and `API2/Disks`
/// in pve-storage.
fn destroyed_by(request: &Request) -> Option<Action> {
    let values = |name: &'static str| {
        let params = request.params.iter();
        params.filter_map(move |(key, value)| (key == name).then_some(value.as_str()))
    };
    let is_set = |name| values(name).any(|value| crate::boolean(value) != Some(false));
    // PVE frees the volume of an `unusedN` key that is deleted, and with `force` that of any drive.
    let frees_disk = |name| {
        let mut lists = values(name);
        lists.any(|keys| keys.contains("unused") || is_set("force"))
    };
    let removes = request.method == Method::Delete;
    let segments: Vec<&str> = request.path.split('/').skip(1).collect();
    let ["nodes", _, rest @ ..] = segments.as_slice() else {
        return None;
    };
    match rest {
        ["qemu" | "lxc", _] if removes => Some(Action::DestroyGuest),
        ["qemu" | "lxc", _, "remote_migrate"] if is_set("delete") => Some(Action::DestroyGuest),
        ["qemu" | "lxc"] if is_set("force") => Some(Action::OverwriteDisks),
        ["qemu" | "lxc", _, "snapshot", _, "rollback"] => Some(Action::OverwriteDisks),
        ["qemu" | "lxc", _, "config"] if frees_disk("delete") => Some(Action::DestroyVolume),
        ["qemu", _, "unlink"] if frees_disk("idlist") => Some(Action::DestroyVolume),
        ["vzdump"] if values("prune-backups").any(|keep| !keep.contains("keep-all=1")) => {
            Some(Action::DestroyVolume)
        }
        ["storage", _, "content" | "prunebackups", ..]
        | ["disks", ..]
        | ["ceph", "pool" | "pools", _]
            if removes =>
        {
            Some(Action::DestroyVolume)
        }
        ["disks", "wipedisk"] => Some(Action::DestroyVolume),
        _ => None,
    }
}

/// A guest's firewall is the same on whichever node the guest is.
fn without_node_of_guest(path: &str) -> &str {
    let below_node = path
        .strip_prefix("/nodes/")
        .and_then(|rest| rest.get(rest.find('/')?..));
    match below_node {
        Some(rest) if rest.starts_with("/qemu/") || rest.starts_with("/lxc/") => rest,
        _ => path,
    }
}

fn destroy_of(guest: &Guest) -> Operation {
    Operation {
        target: guest.identity(),
        ..Operation::on_guest(Action::DestroyGuest, guest.vmid)
    }
}
