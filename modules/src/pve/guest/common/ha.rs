//! What a guest's HA manager lets a task do now.

use std::time::Duration;

use pvbook_converge::{Error, Guest, Power, Result, Wait};

/// HA acts in rounds of 10 s, and a reboot's start follows as a task of its own.
pub(crate) const FOLLOW_UP: Duration = Duration::from_secs(300);

/// The wait for a state that PVE has accepted a request for and not yet reached.
pub(crate) fn follow_up(guest: &Guest, to: &str) -> Wait {
    Wait::new(format!("{guest} to {to}"))
        .at_most(FOLLOW_UP)
        .help("its task log, or `ha-manager status` for an HA guest, may say why")
}

/// Fails for a guest that HA has given up on.
pub(crate) fn check_ha(guest: &Guest, power: &Power) -> Result<()> {
    if power.ha_busy.as_deref() != Some("error") {
        return Ok(());
    }
    Err(Error::failed(format!("HA has {guest} in its error state, and neither starts, stops nor moves it"))
        .help("its task history shows what failed; mend that, then clear the state with `ha_resource: { state: disabled }`"))
}

/// The wait before a stop or a migration is asked for. The manager silently drops one that comes while it is busy
/// with the guest, which lasts for up to a round after the work itself has ended.
pub(crate) fn wait_for_ha_manager(guest: &Guest, power: &Power) -> Result<Option<Wait>> {
    check_ha(guest, power)?;
    Ok(power
        .ha_busy
        .as_ref()
        .map(|state| follow_up(guest, &format!("leave the HA state `{state}`"))))
}
