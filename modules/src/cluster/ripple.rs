//! For a forecast: what PVE changes in its HA and access lists when a guest is started, stopped or destroyed.

use pvbook_converge::{Guest, Json, Look, Power, Result, Step};

use super::acl::ACL;
use super::fields::field;
use super::ha::{RESOURCE, RULE, rules_without, sid};

/// Lists by their API path, as they will be. One that the login may not read is left out, as no later task sees it.
#[derive(Default)]
pub(crate) struct Ripple(Vec<(&'static str, Json)>);

impl Ripple {
    /// PVE starts and stops an HA guest by changing the state that is requested for it.
    pub async fn of_power(look: &Look, guest: &Guest, power: &Power, running: bool) -> Result<Self> {
        let mut ripple = Self::default();
        if look.check_mode() && power.ha_managed {
            let request = |mut row: Json| {
                if field(&row, "sid") == sid(guest) {
                    row["state"] = if running { "started" } else { "stopped" }.into();
                }
                Some(row)
            };
            ripple.edit(look, RESOURCE.list, request).await?;
        }
        Ok(ripple)
    }

    pub async fn of_destroy(look: &Look, guest: &Guest) -> Result<Self> {
        let mut ripple = Self::default();
        if look.check_mode() {
            ripple.edit(look, RESOURCE.list, |row| (field(&row, "sid") != sid(guest)).then_some(row)).await?;
            if !ripple.0.is_empty() {
                let rules = rules_without(&look.pve()?, &sid(guest)).await;
                ripple.0.extend(rules.ok().map(|rules| (RULE.list, rules)));
            }
            ripple.edit(look, ACL, |row| (field(&row, "path") != guest.acl()).then_some(row)).await?;
        }
        Ok(ripple)
    }

    async fn edit(
        &mut self,
        look: &Look,
        list: &'static str,
        edit: impl Fn(Json) -> Option<Json>,
    ) -> Result<()> {
        if let Ok(before) = look.pve()?.shared_now(list, &[]).await {
            let rows = before.as_array().into_iter().flatten().filter(|row| row.is_object());
            let after = rows.cloned().filter_map(edit).collect::<Json>();
            self.0.extend((after != *before).then_some((list, after)));
        }
        Ok(())
    }

    pub fn follows(self, step: Step) -> Step {
        self.0.into_iter().fold(step, |step, (list, rows)| step.exclusive(list).predicts_fact(list, rows))
    }
}
