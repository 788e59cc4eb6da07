//! The write that gives an object what the task wants: its request, its effect and its diffs.

use pvbook_cluster::objects::{ObjectChange, field, wire};
use pvbook_converge::{Change, Diff, Effect, Error, Json, Plan, Pve, Result, Step};
use pvbook_pve::{Request, segment};

use super::{Observed, encryption_key};
use crate::arguments::Presence;
use crate::pve::cluster::fields::{is_empty, send, sorted_items};
use crate::pve::cluster::removal;

impl Observed {
    pub fn plan(self) -> Result<Plan> {
        self.plan_with(|step| step)
    }

    /// As [`Observed::plan`], for a module that has more to say of the step.
    pub fn plan_with(self, amend: impl FnOnce(Step) -> Step) -> Result<Plan> {
        self.plan_as(|_| self.effect(), amend)
    }

    /// As [`Observed::plan_with`], for a request whose effect is not just that on the object's row.
    pub fn plan_as(
        &self,
        effect: impl FnOnce(&Request) -> Effect,
        amend: impl FnOnce(Step) -> Step,
    ) -> Result<Plan> {
        let object = &self.object;
        let report = self.report.clone().with("object", self.after());
        let report = report.warn_all(self.unsent_secrets());
        for (key, value) in self.changes() {
            let checked = object.kind.check_text(key, &wire(value));
            checked.map_err(|error| object.blame(error, key))?;
        }
        // Each of the texts is one of PVE's ways to say that somebody else has just done the same.
        let (verb, request, races): (_, _, &[&str]) = if self.removes() {
            let races = &["does not exist", "no such", "No such", "not HA managed"];
            ("remove", object.delete.clone(), races)
        } else if self.creates() {
            (
                "create",
                self.creation()?,
                &["already exists", "already defined"],
            )
        } else if self.writes() || self.sends_secrets() {
            ("update", self.update()?, &[])
        } else {
            return Ok(report.into());
        };
        let effect = effect(&request);
        let mut step = Step::api(object.label(verb), request, effect)
            .exclusive(&object.id.list)
            .wait_before_resending();
        for text in races {
            step = step.raced_if(*text);
        }
        let step = amend(object.with_privileges(step));
        Ok(Change::new(report).step(step).diffs(self.diffs()).into())
    }

    /// Refuses a write to the firewall that may shut somebody out of a node.
    pub async fn check_lockout(&self, pve: &Pve<'_>) -> Result<()> {
        if !self.writes() {
            return Ok(());
        }
        pve.check_lockout(&[self.effect()]).await
    }

    fn effect(&self) -> Effect {
        let mut fields = self.changes_as_shown();
        if let Some(change) = &self.key_change {
            fields.insert(
                encryption_key::FIELD.to_owned(),
                change.shown.clone().into(),
            );
        }
        let change = if self.removes() {
            ObjectChange::Remove
        } else if self.creates() {
            ObjectChange::Create(fields)
        } else {
            ObjectChange::Update(fields)
        };
        Effect::object(self.object.id.clone(), change)
    }

    fn creation(&self) -> Result<Request> {
        let object = &self.object;
        if let Some(key) = object.required.iter().find(|key| self.sets(key).is_none()) {
            let message = format!(
                "{} does not exist, and creating it takes `{key}`",
                object.name
            );
            return Err(object.blame(Error::setup(message), key));
        }
        let mut request = object.create.clone();
        for (key, value) in self.changes() {
            request = self.with_field(request, key, value);
        }
        Ok(self.with_secrets(request))
    }

    fn update(&self) -> Result<Request> {
        let object = &self.object;
        let mut request = object.update.clone();
        let mut unset = Vec::new();
        for (key, value) in self.changes() {
            if object.fixed.contains(&key.as_str()) {
                return Err(self.cannot_change(key, value));
            }
            if is_empty(value) && !object.unsets_by_empty {
                unset.push(key.as_str());
            } else {
                request = self.with_field(request, key, value);
            }
        }
        for key in object.resent {
            if !self.changes_field(key)
                && let Some(value) = self.value(key)
            {
                request = self.with_field(request, key, value);
            }
        }
        if self
            .key_change
            .as_ref()
            .is_some_and(|change| change.shown.is_none())
        {
            unset.push(encryption_key::FIELD);
        }
        if !unset.is_empty() {
            request = self.with_field(request, "delete", &unset.into());
        }
        if let Some(digest) = self.value("digest") {
            request = request.param("digest", wire(digest));
        }
        Ok(self.with_secrets(request))
    }

    fn cannot_change(&self, key: &str, wanted: &Json) -> Error {
        let name = &self.object.name;
        let has = self.current.as_ref().map(|row| field(row, key));
        let (has, wanted) = (has.unwrap_or_default(), wire(wanted));
        let help = if self.value(encryption_key::FIELD).is_some() {
            "define a second storage under another name, and keep this one for its encryption key"
        } else {
            "remove it first with `state: absent`, or choose another name"
        };
        let error = Error::setup(format!(
            "{name} has {key} `{has}`, which cannot become `{wanted}`"
        ));
        self.object.blame(error.help(help), key)
    }

    fn with_field(&self, request: Request, key: &str, value: &Json) -> Request {
        if self.object.unsent.contains(&key) {
            return request;
        }
        if self.object.kind.encoded.contains(&key) {
            return request.param(key, segment(&wire(value)));
        }
        let is_repeated = self.object.repeated.iter().any(|name| name == key);
        let is_private = self.object.kind.private.contains(&key);
        if !is_private {
            return send(request, key, value, is_repeated);
        }
        let items = sorted_items(value).into_iter();
        items.fold(request, |request, item| request.secret_param(key, item))
    }

    fn with_secrets(&self, mut request: Request) -> Request {
        if self.sends_secrets() {
            for (key, value) in &self.object.secrets {
                request = request.secret_param(key, value);
            }
        }
        if let Some(change) = &self.key_change
            && change.shown.is_some()
        {
            request = request.secret_param(encryption_key::FIELD, &change.key);
        }
        request
    }

    fn sends_secrets(&self) -> bool {
        let object = &self.object;
        !object.secrets.is_empty()
            && object.state == Presence::Present
            && (self.creates() || object.update_secrets == Some(true))
    }

    /// PVE never shows a secret again, so a rotated one cannot be told from the old one.
    fn unsent_secrets(&self) -> Vec<String> {
        let object = &self.object;
        if object.state == Presence::Absent || self.creates() || object.update_secrets.is_some() {
            return Vec::new();
        }
        let (name, help) = (&object.name, object.secrets_help);
        let mut warnings = Vec::new();
        for (key, _) in &object.secrets {
            warnings.push(format!(
                "{name} keeps the `{key}` that it has, which PVE does not show and may differ from the task's; {help}"
            ));
        }
        warnings.dedup();
        warnings
    }

    fn diffs(&self) -> Vec<Diff> {
        let name = &self.object.name;
        let of_field =
            |key: &str, before, after| Diff::value(format!("{name}: {key}"), before, after);
        let mut diffs = Vec::new();
        if self.removes() {
            diffs.push(removal::loss(name));
        } else if self.creates() {
            diffs.push(Diff::value(name, None, Some("present".into())));
        }
        for (key, value) in self.changes() {
            let before = self.value(key).map(|old| self.in_diff(key, old, "(old)"));
            let after = (!is_empty(value)).then(|| self.in_diff(key, value, "(new)"));
            diffs.push(of_field(key, before, after));
        }
        for (key, value) in self.displaced() {
            diffs.push(of_field(key, Some(wire(value)), None));
        }
        if self.sends_secrets() {
            for (key, _) in &self.object.secrets {
                diffs.push(of_field(key, None, Some("(hidden)".into())));
            }
        }
        diffs.dedup();
        diffs.extend(self.side_effects.iter().cloned());
        diffs
    }

    fn in_diff(&self, key: &str, value: &Json, if_private: &str) -> String {
        let kind = self.object.kind;
        if kind.private.contains(&key) {
            if_private.to_owned()
        } else if kind.itemised.contains(&key) {
            sorted_items(value).join(" | ")
        } else {
            wire(value)
        }
    }
}
