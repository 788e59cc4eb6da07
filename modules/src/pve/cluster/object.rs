//! "Make this object have these fields", for anything that PVE lists, creates, updates and deletes by id.

use std::rc::Rc;

use pvbook_converge::{
    Change, Diff, Error, Intent, Json, Map, Observer, Plan, Pve, Report, Result, Step, closest,
};
use pvbook_pve::{Request, segment};

use super::encryption_key::{self, KeyChange};
use super::fields::{check_comment, field, is_empty, is_secret, rows, same, send, wire};
use super::{property_map, removal};
use crate::arguments::Presence;

pub(super) const RETURNS: &[(&str, &str)] = &[(
    "object",
    "Its fields under PVE's names, or null if it is absent.",
)];

/// An ACL path, in which `{id}` stands for the object, and privileges of which one is enough.
type Right = (&'static str, &'static [&'static str]);

/// What all objects of a kind have in common. Field names are PVE's, separated by spaces.
pub(super) struct Kind {
    pub noun: &'static str,
    /// The path that lists them.
    pub list: &'static str,
    pub query: &'static [(&'static str, &'static str)],
    /// The field that holds the id.
    pub key: &'static str,
    /// PVE silently leaves an object out of the list for a login without this.
    pub sees: Option<Right>,
    pub writes: Option<Right>,
    /// What an absent field means. Otherwise it means false, or nothing.
    pub defaults: &'static [(&'static str, &'static str)],
    /// Fields that cannot change once the object exists.
    pub fixed: &'static str,
    /// Lists that are sent as one parameter for each item.
    pub repeated: &'static str,
    /// The last character that PVE's file keeps whole. A later one may garble other objects' fields too.
    pub widest: char,
    /// Fields that take any character all the same.
    pub unicode: &'static str,
    /// Fields that PVE percent-decodes when they arrive.
    pub encoded: &'static str,
    /// Fields that every update must carry.
    pub resent: &'static str,
    /// A field is unset by sending it empty, not by naming it in `delete`.
    pub unsets_by_empty: bool,
}

pub(super) const PLAIN: Kind = Kind {
    noun: "object",
    list: "",
    query: &[],
    key: "id",
    sees: None,
    writes: None,
    defaults: &[],
    fixed: "",
    repeated: "",
    widest: char::MAX,
    unicode: "",
    encoded: "",
    resent: "",
    unsets_by_empty: false,
};

pub(super) const ASCII: char = '\x7f';

fn names(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|name| name == key)
}

impl Kind {
    pub fn object(&'static self, id: &str, state: Presence, fields: Json) -> Object {
        self.object_in(self.list.to_owned(), self.key, id, state, fields)
    }

    /// For a kind whose list depends on the task. A null field is one that the task leaves alone.
    pub fn object_in(
        &'static self,
        list: String,
        key: &str,
        id: &str,
        state: Presence,
        fields: Json,
    ) -> Object {
        let path = format!("{list}/{}", segment(id));
        let given = fields
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null());
        Object {
            kind: self,
            name: format!("{} {id}", self.noun),
            id: id.to_owned(),
            key: key.to_owned(),
            state,
            fields: given
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            create: Request::post(&list).param(key, id),
            update: Request::put(&path),
            delete: Request::delete(&path),
            list,
            required: "",
            fixed: self.fixed,
            repeated: self.repeated.to_owned(),
            secrets: Vec::new(),
            update_secrets: None,
            secrets_help: "`update_secrets: true` sends it, and `update_secrets: false` says that it is for creation only",
            resent: self.resent,
            unsets_by_empty: self.unsets_by_empty,
            displaced: Vec::new(),
            force: false,
            may_discard_key: false,
            has_written: false,
            requires: Vec::new(),
            facts: Vec::new(),
            implied: Map::new(),
        }
    }

    fn check_text(&self, key: &str, text: &str) -> Result<()> {
        if key == "comment" && self.unsets_by_empty {
            check_comment(text)?;
        }
        let wide = text
            .chars()
            .find(|c| *c > self.widest && !names(self.unicode, key));
        wide.map_or(Ok(()), |c| {
            Err(Error::invalid(format!(
                "PVE cannot store {c:?} in the `{key}` of this {}",
                self.noun
            )))
        })
    }

    async fn hidden(&self, pve: &Pve<'_>, id: &str) -> Result<Option<Error>> {
        let Some((path, privileges)) = self.sees else {
            return Ok(None);
        };
        let path = path.replace("{id}", id);
        for privilege in privileges {
            if pve.may(&path, privilege).await? {
                return Ok(None);
            }
        }
        let message = format!(
            "cannot tell whether {} `{id}` exists: this login may not see it",
            self.noun
        );
        Ok(Some(Error::setup(message).help(format!(
            "that takes {} on {path}",
            privileges.join(" or ")
        ))))
    }

    /// The object with this id, if it is listed.
    pub async fn find(&self, pve: &Pve<'_>, id: &str) -> Result<Option<Json>> {
        let listed = pve.shared_now(self.list, self.query).await?;
        Ok(rows(self.list, &listed)?
            .iter()
            .find(|row| field(row, self.key) == id)
            .cloned())
    }

    /// Checks a reference to an object of this kind, as far as the login can see.
    pub async fn must_exist(&self, pve: &Pve<'_>, id: &str) -> Result<()> {
        if self.find(pve, id).await?.is_some() || self.hidden(pve, id).await?.is_some() {
            return Ok(());
        }
        let listed = pve.shared(self.list, self.query).await?;
        let ids: Vec<_> = rows(self.list, &listed)?
            .iter()
            .map(|row| field(row, self.key))
            .collect();
        let guess = closest(id, ids.iter().map(String::as_str))
            .map(|name| format!("did you mean `{name}`?"));
        Err(Error::setup(format!("there is no {} `{id}`", self.noun))
            .help(guess.unwrap_or_else(|| "an earlier task can create it".to_owned())))
    }
}

/// One object as a task wants it.
pub(super) struct Object {
    kind: &'static Kind,
    /// Such as "pool web".
    pub name: String,
    pub id: String,
    key: String,
    pub list: String,
    state: Presence,
    pub fields: Map,
    /// The three writes, as yet without fields.
    pub create: Request,
    pub update: Request,
    pub delete: Request,
    /// Fields without which it cannot be created.
    pub required: &'static str,
    pub fixed: &'static str,
    pub repeated: String,
    /// Fields that PVE never shows again. They are sent on creation.
    pub secrets: Vec<(String, String)>,
    /// Whether the secrets are sent to an existing object too. If the task does not say, it gets a warning.
    pub update_secrets: Option<bool>,
    /// That warning's advice.
    pub secrets_help: &'static str,
    /// Fields that every update must carry.
    pub resent: &'static str,
    pub unsets_by_empty: bool,
    /// Fields that PVE unsets by itself when it takes this update.
    pub displaced: Vec<&'static str>,
    /// Remove it even if it is in use.
    pub force: bool,
    pub may_discard_key: bool,
    /// This task has created or updated it, or may have.
    pub has_written: bool,
    /// Privileges that the write needs beyond the kind's.
    pub requires: Vec<(String, &'static str)>,
    /// What else the write leads to, for the forecast.
    pub facts: Vec<(String, Json)>,
    /// Fields that PVE adds to a new object, for the forecast.
    pub implied: Map,
}

/// An object, and what the cluster has of it.
pub(super) struct Observed {
    pub object: Object,
    listed: Rc<Json>,
    pub current: Option<Json>,
    /// An absent field is not known to mean false.
    pub literal: bool,
    pub report: Report,
    /// What the write changes besides the task's fields.
    pub side_effects: Vec<Diff>,
    pub key_change: Option<KeyChange>,
}

impl Object {
    pub fn with_options(mut self, options: &Map) -> Self {
        let given = options.iter().filter(|(_, value)| !value.is_null());
        self.fields
            .extend(given.map(|(key, value)| (key.clone(), value.clone())));
        self
    }

    pub fn forced(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    pub fn label(&self, verb: &str) -> String {
        format!("{verb} {}", self.name)
    }

    /// The step, with the privileges that a write to this object takes.
    pub fn entitled(&self, mut step: Step) -> Step {
        if let Some((path, privileges)) = self.kind.writes {
            step = step.requires_any(path.replace("{id}", &self.id), privileges);
        }
        self.requires.iter().fold(step, |step, (path, privilege)| {
            step.requires(path, privilege)
        })
    }

    pub async fn observe(self, observer: &Observer) -> Result<Observed> {
        let listed = observer
            .pve()?
            .shared_now(&self.list, self.kind.query)
            .await?;
        self.observe_in(observer, listed).await
    }

    pub async fn observe_in(self, observer: &Observer, listed: Rc<Json>) -> Result<Observed> {
        let pve = observer.pve()?;
        let current = rows(&self.list, &listed)?
            .iter()
            .find(|row| field(row, &self.key) == self.id)
            .cloned();
        if current.is_none() {
            self.kind
                .hidden(&pve, &self.id)
                .await?
                .map_or(Ok(()), Err)?;
        }
        self.found(observer, listed, current).await
    }

    /// For an object that was read in some other way. `listed` is its list, or null.
    pub async fn found(
        mut self,
        observer: &Observer,
        listed: Rc<Json>,
        current: Option<Json>,
    ) -> Result<Observed> {
        let pve = observer.pve()?;
        let is_storage = self.update.path.starts_with("/storage/");
        let hidden = self
            .fields
            .keys()
            .filter(|key| is_secret(key) || (is_storage && *key == "master-pubkey"));
        for key in hidden.cloned().collect::<Vec<_>>() {
            let value = self.fields.shift_remove(&key).unwrap_or_default();
            // A key file is JSON, which a template may already have parsed.
            let text = if key == encryption_key::FIELD && value.is_object() {
                value.to_string()
            } else {
                wire(&value)
            };
            self.secrets.push((key, text));
        }
        self.secrets
            .iter()
            .for_each(|(_, secret)| observer.secret(secret));
        let key_at = self
            .secrets
            .iter()
            .position(|(name, _)| is_storage && name == encryption_key::FIELD);
        let wanted_key = key_at.map(|at| self.secrets.remove(at).1);
        let (create, update) = (self.label("create"), self.label("update"));
        let was_created = observer.done(&create).is_some() || observer.uncertain(&create);
        self.has_written =
            was_created || observer.done(&update).is_some() || observer.uncertain(&update);
        if was_created || (observer.done(&update).is_some() && self.update_secrets == Some(true)) {
            self.update_secrets = Some(false);
        }
        let wish = format!("{} {:?}", self.state == Presence::Present, self.fields);
        if let Some(host) = pve.disagreement(&format!("{} {}", self.list, self.id), &wish) {
            return Err(Error::invalid(format!("this host and {host} want {} to be different", self.name))
                .help(
                    "there is one for the whole cluster: give all hosts the same values, or use `run_once`",
                ));
        }
        let intent = match self.state {
            Presence::Present => Intent::Present(self.fields.keys().cloned().collect()),
            Presence::Absent => Intent::Absent,
        };
        pve.note_intent(&self.update.path, intent);
        for (name, wanted) in &mut self.fields {
            if let Json::Object(given) = wanted {
                *wanted = property_map::merged(
                    name,
                    given,
                    current.as_ref().and_then(|row| row.get(name)),
                );
            }
        }
        let (report, side_effects) = (Report::new(), Vec::new());
        let mut observed = Observed {
            object: self,
            listed,
            current,
            literal: false,
            report,
            side_effects,
            key_change: None,
        };
        if is_storage {
            encryption_key::settle(&mut observed, wanted_key)?;
        }
        if observed.removes() {
            removal::prepare(&pve, &mut observed).await?;
        }
        Ok(observed)
    }
}

impl Observed {
    pub fn creates(&self) -> bool {
        self.object.state == Presence::Present && self.current.is_none()
    }

    pub fn removes(&self) -> bool {
        self.object.state == Presence::Absent && self.current.is_some()
    }

    /// The value that the next write gives this field, if it gives it one.
    pub fn sets(&self, key: &str) -> Option<&Json> {
        self.changes()
            .find(|(changed, value)| *changed == key && !is_empty(value))
            .map(|(_, value)| value)
    }

    pub fn writes(&self) -> bool {
        self.creates()
            || self.removes()
            || self.changes().next().is_some()
            || self.key_change.is_some()
    }

    fn sends_secrets(&self) -> bool {
        let Object {
            secrets,
            update_secrets,
            state,
            ..
        } = &self.object;
        !secrets.is_empty()
            && *state == Presence::Present
            && (self.creates() || *update_secrets == Some(true))
    }

    /// PVE never shows a secret again, so a rotated one cannot be told from the old one.
    fn unsent_secrets(&self) -> Vec<String> {
        let Object {
            name,
            secrets,
            update_secrets,
            secrets_help,
            state,
            ..
        } = &self.object;
        if *state == Presence::Absent || self.creates() || update_secrets.is_some() {
            return Vec::new();
        }
        let warning = |(key, _): &(String, String)| {
            format!(
                "{name} keeps the `{key}` that it has, which PVE does not show and may differ from the task's; {secrets_help}"
            )
        };
        secrets.iter().map(warning).collect()
    }

    /// The fields that the object has and will lose although the task does not name them.
    fn displaced(&self) -> impl Iterator<Item = (&str, &Json)> {
        let unnamed = self
            .object
            .displaced
            .iter()
            .filter(|key| !self.changes().any(|(changed, _)| changed == **key));
        unnamed.filter_map(|key| Some((*key, self.value(key)?)))
    }

    pub fn predicts(&mut self, key: impl Into<String>, value: impl Into<Json>) {
        self.object.facts.push((key.into(), value.into()));
    }

    fn value(&self, key: &str) -> Option<&Json> {
        self.current
            .as_ref()?
            .get(key)
            .filter(|value| !is_empty(value))
    }

    fn changes(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.object.fields.iter().filter(|(key, wanted)| {
            let usual = self
                .object
                .kind
                .defaults
                .iter()
                .find(|(name, _)| name == key)
                .map(|(_, usual)| *usual);
            let usual = usual.or((wanted.is_boolean() && !self.literal).then_some("0"));
            let has = match (self.value(key), is_empty(wanted)) {
                (Some(current), true) => usual == Some(wire(current).as_str()),
                (Some(current), false) => same(wanted, current),
                (None, true) => true,
                (None, false) => self.current.is_some() && usual == Some(wire(wanted).as_str()),
            };
            self.object.state == Presence::Present && !has
        })
    }

    /// The object as it will be, without any secret that PVE has returned.
    pub fn after(&self) -> Option<Json> {
        let Object {
            key,
            id,
            implied,
            state,
            ..
        } = &self.object;
        let fresh = || {
            implied
                .clone()
                .into_iter()
                .chain([(key.clone(), id.as_str().into())])
                .collect()
        };
        let mut row: Map = self
            .current
            .as_ref()
            .and_then(Json::as_object)
            .cloned()
            .unwrap_or_else(fresh);
        row.retain(|name, _| name == key || !(name == "digest" || is_secret(name)));
        for (key, _) in self.displaced() {
            row.shift_remove(key);
        }
        for (key, value) in self.changes() {
            match value {
                value if is_empty(value) => row.shift_remove(key),
                Json::Array(_) if names(&self.object.repeated, key) => {
                    row.insert(key.clone(), value.clone())
                }
                Json::Bool(flag) => row.insert(key.clone(), u8::from(*flag).into()),
                Json::Number(_) => row.insert(key.clone(), value.clone()),
                value => row.insert(key.clone(), wire(value).into()),
            };
        }
        (*state == Presence::Present).then_some(row.into())
    }

    /// The object's row in its list after the write, in which a storage shows whether it has a key.
    fn foreseen_row(&self) -> Option<Json> {
        let mut row = self.after()?;
        let key = match &self.key_change {
            Some(change) => change.shown.clone().map(Json::from),
            None => self.value(encryption_key::FIELD).cloned(),
        };
        if let (Some(key), Some(fields)) = (key, row.as_object_mut()) {
            fields.insert(encryption_key::FIELD.to_owned(), key);
        }
        Some(row)
    }

    /// The next write, without its fence and predictions.
    pub fn request(&self) -> Result<Option<(&'static str, Request)>> {
        let object = &self.object;
        let add = |request: Request, (key, value): (&String, &Json)| match names(
            object.kind.encoded,
            key,
        ) {
            true => request.param(key, segment(&wire(value))),
            false => send(request, key, value, names(&object.repeated, key)),
        };
        let with_secrets = |mut request: Request| {
            for (key, value) in object.secrets.iter().filter(|_| self.sends_secrets()) {
                request = request.secret_param(key, value);
            }
            match self
                .key_change
                .as_ref()
                .filter(|change| change.shown.is_some())
            {
                Some(change) => request.secret_param(encryption_key::FIELD, &change.key),
                None => request,
            }
        };
        self.changes()
            .try_for_each(|(key, value)| object.kind.check_text(key, &wire(value)))?;
        if self.removes() {
            return Ok(Some(("remove", object.delete.clone())));
        }
        if self.creates() {
            if let Some(key) = object
                .required
                .split_whitespace()
                .find(|key| self.sets(key).is_none())
            {
                return Err(Error::setup(format!(
                    "{} does not exist, and creating it takes `{key}`",
                    object.name
                )));
            }
            return Ok(Some((
                "create",
                with_secrets(self.changes().fold(object.create.clone(), add)),
            )));
        }
        let Some(current) = self
            .current
            .as_ref()
            .filter(|_| self.writes() || self.sends_secrets())
        else {
            return Ok(None);
        };
        if let Some((key, wanted)) = self.changes().find(|(key, _)| names(object.fixed, key)) {
            let (has, wanted) = (field(current, key), wire(wanted));
            let has_key = self.value(encryption_key::FIELD).is_some();
            return Err(Error::setup(format!(
                "{} has {key} `{has}`, which cannot become `{wanted}`",
                object.name
            ))
            .help(if has_key {
                "define a second storage under another name, and keep this one for its encryption key"
            } else {
                "remove it first with `state: absent`, or choose another name"
            }));
        }
        let (unset, set): (Vec<_>, Vec<_>) = self
            .changes()
            .partition(|(_, value)| is_empty(value) && !object.unsets_by_empty);
        let kept = current
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| {
                names(object.resent, key)
                    && !is_empty(value)
                    && !self.changes().any(|(changed, _)| changed == *key)
            });
        let mut request = set.into_iter().chain(kept).fold(object.update.clone(), add);
        let mut unset: Vec<&str> = unset.iter().map(|(key, _)| key.as_str()).collect();
        if self
            .key_change
            .as_ref()
            .is_some_and(|change| change.shown.is_none())
        {
            unset.push(encryption_key::FIELD);
        }
        if !unset.is_empty() {
            request = request.param("delete", unset.join(","));
        }
        if let Some(digest) = self.value("digest") {
            request = request.param("digest", wire(digest));
        }
        Ok(Some(("update", with_secrets(request))))
    }

    pub fn diffs(&self) -> Vec<Diff> {
        let name = &self.object.name;
        if self.removes() {
            return std::iter::once(removal::loss(name))
                .chain(self.side_effects.clone())
                .collect();
        }
        let made = self
            .creates()
            .then(|| Diff::value(name, None, Some("present".into())));
        let fields = self.changes().map(|(key, value)| {
            let after = Some(wire(value)).filter(|_| !is_empty(value));
            Diff::value(format!("{name}: {key}"), self.value(key).map(wire), after)
        });
        let secrets = self.object.secrets.iter().filter(|_| self.sends_secrets());
        let secrets = secrets
            .map(|(key, _)| Diff::value(format!("{name}: {key}"), None, Some("(hidden)".into())));
        let displaced = self
            .displaced()
            .map(|(key, value)| Diff::value(format!("{name}: {key}"), Some(wire(value)), None));
        made.into_iter()
            .chain(fields)
            .chain(displaced)
            .chain(secrets)
            .chain(self.side_effects.clone())
            .collect()
    }

    pub fn step(&self) -> Result<Option<Step>> {
        let Some((verb, request)) = self.request()? else {
            return Ok(None);
        };
        let object = &self.object;
        let mut step = Step::api_without_effect(object.label(verb), request)
            .exclusive(&object.list)
            .wait_before_resending();
        let races: &[&str] = match verb {
            "create" => &["already exists", "already defined"],
            "remove" => &["does not exist", "no such", "No such", "not HA managed"],
            _ => &[],
        };
        step = races.iter().fold(step, |step, text| step.raced_if(*text));
        step = object.entitled(step);
        if let Some(listed) = self.listed.as_array() {
            let others = listed
                .iter()
                .filter(|row| field(row, &object.key) != object.id)
                .cloned();
            step = step.predicts_fact(
                &object.list,
                others.chain(self.foreseen_row()).collect::<Json>(),
            );
        }
        Ok(Some(
            object.facts.iter().fold(step, |step, (key, value)| {
                step.predicts_fact(key, value.clone())
            }),
        ))
    }

    pub fn plan(self) -> Result<Plan> {
        self.plan_with(|step| step)
    }

    pub fn plan_with(self, amend: impl FnOnce(Step) -> Step) -> Result<Plan> {
        let report = self
            .report
            .clone()
            .with("object", self.after())
            .warn_all(self.unsent_secrets());
        Ok(match self.step()? {
            Some(step) => Change::new(report)
                .step(amend(step))
                .diffs(self.diffs())
                .into(),
            None => report.into(),
        })
    }
}
