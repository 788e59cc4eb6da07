//! The request that restores a guest, and what it leads to.

use pvbook_cluster::guest::snapshots::SnapshotEffect;
use pvbook_converge::{Change, Diff, Effect, Guest, GuestKind, Impact, Report, Step};
use pvbook_pve::Request;

use super::contents::Contents;
use super::{Restore, label, stub};
use crate::pve::guest::common::claim_id;

pub(crate) struct Due {
    pub(super) contents: Contents,
    pub(super) target: Target,
    /// What is destroyed or replaced of a guest that is overwritten.
    pub(super) losses: Vec<Diff>,
}

/// What is restored into.
pub(super) enum Target {
    /// `automatic` is whether pvbook chose the id.
    Free {
        automatic: bool,
    },
    /// What a failed restore left, which holds nothing.
    Stub,
    Guest(Box<Guest>),
}

impl Restore {
    fn request(&self, due: &Due) -> Request {
        let Due {
            contents, target, ..
        } = due;
        let after = &contents.after;
        let path = format!("/nodes/{}/{}", after.node, after.kind.segment());
        let mut request = Request::post(path).param("vmid", after.vmid);
        request = match after.kind {
            GuestKind::Vm => request.param("archive", &self.archive),
            GuestKind::Container => request
                .param("ostemplate", &self.archive)
                .param("restore", 1),
        };
        if !after.name().is_empty() {
            request = request.param(after.kind.name_key(), after.name());
        }
        if let Some(storage) = &contents.storage {
            request = request.param("storage", storage);
        }
        if let Some(pool) = &self.pool
            && !matches!(target, Target::Guest(_))
        {
            request = request.param("pool", pool);
        }
        if contents.unique {
            request = request.param("unique", 1);
        }
        if !matches!(target, Target::Free { .. }) {
            request = request.param("force", 1);
        }
        if let Some(limit) = self.bwlimit {
            request = request.param("bwlimit", limit);
        }
        for own in &contents.overrides {
            request = request.param(&own.key, &own.value);
        }
        request
    }

    pub(super) fn change(&self, due: Due) -> Change {
        let request = self.request(&due);
        let Due {
            contents,
            target,
            losses,
        } = due;
        let after = &contents.after;
        let Guest { node, kind, .. } = after;
        let old = match &target {
            Target::Guest(old) => Some(&**old),
            Target::Free { .. } | Target::Stub => None,
        };
        let mut restored = after.clone();
        restored.mask_password();
        let effect = match target {
            Target::Free { .. } => Effect::create_guest(restored),
            Target::Stub | Target::Guest(_) => Effect::update_guest(restored),
        };
        let step = Step::api(label(*kind), request, effect).heavy(node);
        let step = claim_id(
            step,
            after,
            matches!(target, Target::Free { automatic: true }),
        );
        let mut step = contents
            .demands(step, old)
            .effect(Effect::Snapshot(after.vmid, SnapshotEffect::RemoveAll))
            .effect(Effect::restore_firewall(after.vmid));
        let diff = if old.is_some() {
            step = step
                .requires_any(after.acl(), &["VM.Backup", "VM.Allocate"])
                .replaces_host_keys();
            Diff::value("state", Some("current".into()), Some(self.archive.clone()))
                .impact(Impact::Destroys)
        } else {
            let acl = match &self.pool {
                Some(pool) => format!("/pool/{pool}"),
                None => after.acl(),
            };
            step = step
                .requires(acl, "VM.Allocate")
                .raced_if("already exists on node");
            if *kind == GuestKind::Vm {
                let advice = stub::advice(after);
                step = step.explain(move |text| text.contains("task").then(|| advice.clone()));
            }
            if let Some(pool) = &self.pool {
                step = step.effect(Effect::join_pool(after.vmid, pool));
            }
            let made = format!("{after} on {node}, from {}", self.archive);
            Diff::value(kind.noun().to_lowercase(), None, Some(made))
        };
        let report = Report::about(after.subject()).warn_all(contents.warnings.clone());
        Change::new(report)
            .step(step)
            .diff(diff)
            .diffs(losses)
            .diffs(contents.diffs())
    }
}
