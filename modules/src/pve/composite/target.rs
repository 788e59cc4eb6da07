//! What `vm` and `ct` say and check about the guest that their task names.

use pvbook_cluster::objects::scopes_naming;
use pvbook_converge::{Error, GuestKind, KnownArgs, Observer, Result, Scope};

use super::lifecycle::State;
use crate::arguments::refuse_arguments;
use crate::pve::guest::common::GuestSelector;

pub(super) fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let mut scopes = args.guest();
    let may_destroy = args.given("state").is_some()
        && !matches!(args.text("state").as_deref(), Some("started" | "stopped"));
    if may_destroy || args.given("ha").is_some() {
        let vmid = args.text("vmid").and_then(|vmid| vmid.parse().ok());
        scopes.extend(scopes_naming(vmid));
    }
    scopes
}

/// Refuses `allow_template` and `rename_from` in a state that has no use for them.
pub(super) fn check_arguments(state: State, allow_template: bool, renames: bool) -> Result<()> {
    refuse_arguments([
        (
            state != State::Absent && allow_template,
            "allow_template",
            "`allow_template` goes with `state: absent`; `vm_config` or `ct_config` changes a template",
        ),
        (
            state == State::Absent && renames,
            "rename_from",
            "`state: absent` renames nothing; give the guest's present name as `name`",
        ),
    ])
}

/// For a task that does not say what to make its guest from.
pub(super) async fn check_exists(
    observer: &Observer,
    kind: GuestKind,
    guest: &GuestSelector,
    former_name: Option<&String>,
) -> Result<()> {
    let mut search = guest.search(observer, kind).await?;
    search.former_name = former_name.cloned();
    if search.optional().await?.is_some() {
        return Ok(());
    }
    let help = match kind {
        GuestKind::Vm => "give the `template` to make it from",
        GuestKind::Container => "give the `ostemplate` or the `template` to make it from",
    };
    Err(Error::setup(format!("{} does not exist", search.selector)).help(help))
}
