//! What a task may change, told from its arguments alone, for when its plan cannot be worked out.

use pvbook_pve::{Vmid, text};

use super::{Kind, Spec, node_commands};
use crate::{Json, Map, Scope, UNKNOWN};

/// A task's arguments, of which some may not be known.
pub struct KnownArgs<'a> {
    spec: &'a Spec,
    args: &'a Map,
    host: Option<&'a str>,
}

impl KnownArgs<'_> {
    /// The argument as the task gives it, under any of its names.
    pub fn given(&self, name: &str) -> Option<&Json> {
        let is_meant = |key: &str| self.spec.param(key).is_some_and(|param| param.name == name);
        let (_, value) = self.args.iter().find(|(key, _)| is_meant(key))?;
        Some(value).filter(|value| !value.is_null())
    }

    /// The argument's value, if it is given and known. One that could not be rendered is still a template.
    pub fn text(&self, name: &str) -> Option<String> {
        text(self.given(name)?).filter(|value| Self::is_known(value))
    }

    /// Whether a text has no part that is still a template, or undetermined.
    pub fn is_known(text: &str) -> bool {
        !["{{", "{%", UNKNOWN].iter().any(|sign| text.contains(sign))
    }

    /// The guest that the task is about; every guest, if that is not known.
    pub fn guest(&self) -> Vec<Scope> {
        let mut scopes = Vec::new();
        for key in ["vmid", "newid"] {
            if let Some(vmid) = self.text(key).and_then(|id| id.parse::<Vmid>().ok()) {
                scopes.extend(Scope::whole_guest(vmid));
            }
        }
        let name = match ["name", "hostname"]
            .into_iter()
            .find(|key| self.given(key).is_some())
        {
            Some(key) => self.text(key),
            None => self.host.map(str::to_owned),
        };
        if let Some(name) = name {
            scopes.push(Scope::guest_name(Some(&name)));
        }
        if scopes.is_empty() {
            return Scope::whole_guest(None);
        }
        scopes
    }
}

impl Spec {
    /// Says what a task may change if it ends undetermined, or is passed over. Without this it is the task's guest for
    /// a module that takes a `vmid`, and the whole cluster for any other.
    pub const fn may_change(mut self, scopes: fn(&KnownArgs) -> Vec<Scope>) -> Self {
        self.may_change = Some(scopes);
        self
    }

    pub(crate) fn unknown_effect(&self, args: &Map, host: Option<&str>) -> Vec<Scope> {
        if self.read_only {
            return Vec::new();
        }
        let known = KnownArgs {
            spec: self,
            args,
            host,
        };
        match (self.may_change, self.kind) {
            (Some(scopes), _) => scopes(&known),
            (None, Kind::Pve) if self.param("vmid").is_some() => known.guest(),
            (None, Kind::Pve) => vec![Scope::everything()],
            (None, Kind::Host | Kind::Engine) => node_commands::changed_by(args),
        }
    }
}
