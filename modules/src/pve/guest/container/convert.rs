//! `ct_to_template`

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Module, Observer, Plan, Report, Result, Spec,
    Step, Wait,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::attempts::PveTasks;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::convert::{check_convertible, subject};
use crate::pve::guest::{NAME, NODE, VMID};

const CONVERT: &str = "convert the container to a template";

pub(super) static SPEC: Spec = Spec::pve::<CtToTemplate>("ct_to_template")
    .returns(&[VMID, NAME, NODE])
    .example("\n- ct_to_template: { vmid: 9200, name: debian-base }\n");

/// Converts a stopped container to a template, which cannot be undone.
///
/// It takes the id, or the name of a container that pvbook made. One that runs or has snapshots is refused.
#[derive(Deserialize, JsonSchema)]
struct CtToTemplate {
    #[serde(flatten)]
    guest: GuestSelector,
}

impl Module for CtToTemplate {
    type Observed = Guest;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut search = self.guest.search(observer, GuestKind::Container).await?;
        let guest = subject(&mut search).await?;
        if guest.is_template() {
            return Ok(guest);
        }
        let pve = &search.pve;
        // PVE does the work in a task, but answers with no id for it.
        let attempts = PveTasks::observe(observer, pve, &guest, "vztemplate").await?;
        if let Some(why) = attempts.failure() {
            return Err(Error::failed(format!("cannot {CONVERT}: {why}")));
        }
        if let Some(wait) = pve
            .blocking_lock(&guest)
            .await?
            .or(pve.wait_for_running_task(&guest).await?)
        {
            return Err(wait.into());
        }
        if observer.done(CONVERT).is_some() {
            return Err(Wait::new(format!("{guest} to become a template")).into());
        }
        check_convertible(pve, &guest).await?;
        Ok(guest)
    }

    fn plan(&self, mut guest: Self::Observed) -> Result<Plan> {
        let report = Report::about(guest.subject());
        if guest.is_template() {
            return Ok(report.into());
        }
        guest.config.insert("template".into(), "1".into());
        let step = Step::api_without_effect(CONVERT, Request::post(guest.path("/template")))
            .on_guest_despite_lock(guest.vmid)
            .unfenced()
            .requires(guest.acl(), "VM.Allocate")
            .raced_if("convert a template to a template")
            .effect(Effect::update_guest(guest));
        Ok(Change::new(report)
            .step(step)
            .diff(Diff::value("template", None, Some("1".into())))
            .into())
    }
}
