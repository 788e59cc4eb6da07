//! Failures that a real run need not have, and that are therefore undetermined.

use super::rounds::Call;
use crate::{Error, ErrorKind, Json, Kind, Map, Spec};

/// What a task on a host mentions when it changes PVE without the API.
const TOOLS: &[&str] =
    &["qm", "qmrestore", "pct", "pvesh", "pvesm", "pveam", "pveum", "ha-manager", "vzdump"];
const PLACES: &[&str] = &["/etc/pve", "/var/lib/vz", "/mnt/pve"];

/// Whether a task on a host looks like one that changes the cluster.
pub(super) fn works_on_pve(spec: &Spec, args: &Map) -> bool {
    fn mentions(value: &Json) -> bool {
        match value {
            Json::String(text) => {
                let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '-');
                words.any(|word| TOOLS.contains(&word)) || PLACES.iter().any(|place| text.contains(place))
            }
            Json::Array(items) => items.iter().any(mentions),
            _ => false,
        }
    }
    spec.kind == Kind::Host && !spec.read_only && args.values().any(mentions)
}

impl Call<'_> {
    /// The error of a PVE task, as it is to be reported.
    pub(super) fn doubted(&self, error: Error) -> Error {
        let (look, status) = (self.look, error.pve().and_then(pvbook_pve::Error::status));
        let simulated = look.world.settings.simulation.is_some();
        if simulated && status == Some(501) && error.pve_said("not implemented") {
            return error.context("the simulator does not model this").of_kind(ErrorKind::Undetermined);
        }
        let about_state = matches!(error.kind(), ErrorKind::Failed | ErrorKind::Setup)
            && !matches!(status, Some(400..=403));
        match look.world.unforeseen.get() {
            Some(module) if about_state && (look.forecasting() || (simulated && !self.changed)) => error
                .context(format_args!("unless an earlier `{module}` task sees to it"))
                .of_kind(ErrorKind::Undetermined),
            _ => error,
        }
    }
}
