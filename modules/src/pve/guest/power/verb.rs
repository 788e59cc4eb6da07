//! PVE's requests that change a guest's power, and what each does to the guest.

use pvbook_converge::{Effect, Guest, PowerState, Result, Step};
use pvbook_pve::Request;

use crate::pve::guest::common::{Description, Marker};
use crate::pve::guest::drive::apply_pending;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Start,
    /// Lets a paused VM run on.
    Resume,
    /// Asks the guest to shut itself down.
    Shutdown,
    /// Cuts the power.
    Stop,
    Reboot,
}

impl Verb {
    /// The last segment of the request's path.
    fn word(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Resume => "resume",
            Self::Shutdown => "shutdown",
            Self::Stop => "stop",
            Self::Reboot => "reboot",
        }
    }

    pub fn stops(self) -> bool {
        matches!(self, Self::Shutdown | Self::Stop)
    }

    pub fn label(self, guest: &Guest) -> String {
        let verb = match self {
            Self::Shutdown => "shut down",
            other => other.word(),
        };
        format!("{verb} the {}", guest.kind.noun())
    }

    pub fn request(self, guest: &Guest) -> Request {
        Request::post(guest.path(&format!("/status/{}", self.word())))
    }

    /// The step that sends `request`, which is [`Verb::request`] with any parameters.
    pub fn step(self, label: impl Into<String>, guest: &Guest, request: Request) -> Result<Step> {
        let power = Effect::power(guest, PowerState::running_if(!self.stops()));
        let step = Step::api(
            label,
            request,
            Effect::update_guest(self.applied_to(guest)?),
        )
        .effect(power)
        .requires(guest.acl(), "VM.PowerMgmt");
        let step = match self {
            Self::Start | Self::Resume => step.raced_if("already running"),
            // PVE stops a stopped VM without complaint, but refuses that for a container.
            Self::Shutdown | Self::Stop => step.raced_if(format!("CT {} not running", guest.vmid)),
            Self::Reboot => step,
        };
        Ok(if self.wakes(guest) {
            step.on_guest_despite_lock(guest.vmid)
        } else {
            step.on_guest(guest)
        })
    }

    /// A hibernated VM has the lock `suspended`, which only a start takes away.
    fn wakes(self, guest: &Guest) -> bool {
        self == Self::Start && guest.lock() == Some("suspended")
    }

    /// The guest's config afterwards. PVE applies all that was pending whenever the guest's process ends or begins.
    fn applied_to(self, guest: &Guest) -> Result<Guest> {
        let mut after = guest.clone();
        after.config.shift_remove("lock");
        if self == Self::Resume {
            return Ok(after);
        }
        // A VM that wakes goes on as it was, and PVE drops what it had saved for that (qemu-server, `vm_start_nolock`).
        if self.wakes(guest) {
            for key in [
                "vmstate",
                "runningmachine",
                "runningcpu",
                "running-nets-host-mtu",
            ] {
                after.config.shift_remove(key);
            }
            return Ok(after);
        }
        apply_pending(&mut after)?;
        let mut description = Description::of(guest)?;
        if description.field(Marker::STALE_PROCESS).is_some() {
            description.set(Marker::STALE_PROCESS, None);
            after
                .config
                .insert("description".into(), description.encode()?);
        }
        Ok(after)
    }
}
