//! What all objects of a kind have in common.

use pvbook_cluster::objects::{ObjectList, field, items};
use pvbook_converge::{Error, Json, KnownArgs, Pve, Result, Scope, closest};
use pvbook_pve::Version;

use crate::pve::cluster::fields::check_comment;

/// An ACL path, in which `{id}` stands for the object, and privileges of which one is enough.
type Privileges = (&'static str, &'static [&'static str]);

/// Names of fields, as PVE spells them.
pub type Fields = &'static [&'static str];

/// A kind of object. Declare one as `Kind { noun, list, ..PLAIN }`, with what else sets it apart.
pub struct Kind {
    /// What messages call one.
    pub noun: &'static str,
    /// The path that lists them, and the field that holds the id.
    pub list: ObjectList<'static>,
    /// The first release that has them, unless all have.
    pub since: Option<Version>,
    /// Fields that came in a later release.
    pub newer: &'static [(&'static str, Version)],
    /// One is created by a POST to its own path, not to the list's.
    pub created_at_id: bool,
    /// The list shows only some of an object's fields, so the rest are read from its own path.
    pub listed_in_part: bool,
    /// PVE silently leaves an object out of the list for a login without this.
    pub sees: Option<Privileges>,
    /// What creating, updating or removing one takes.
    pub writes: Option<Privileges>,
    /// What a field means when PVE does not show it. Otherwise it means false, or nothing.
    pub defaults: &'static [(&'static str, &'static str)],
    /// The fields that PVE shows although nobody has set them, as a JSON object. It is given the other fields.
    pub added: fn(&Json) -> Json,
    /// How PVE gives back a field that it takes in another form. It is given the field's name and that form.
    pub reshaped: fn(&str, Json) -> Json,
    /// Fields that PVE shows and that may hold a credential. They are compared, and kept out of all output.
    pub private: Fields,
    /// Fields that PVE shows and that are no settings, such as the time of a job's next run. They are dropped.
    pub volatile: Fields,
    /// Fields without which an object cannot be created.
    pub required: Fields,
    /// Fields that cannot change once the object exists.
    pub fixed: Fields,
    /// Lists that PVE gives back in an order of its own. They are always shown sorted.
    pub sets: Fields,
    /// Property strings that PVE gives back as maps.
    pub maps: Fields,
    /// Lists that are sent as one parameter for each item. `delete` can be one.
    pub repeated: Fields,
    /// Those of them whose items have commas of their own, and so are compared item by item.
    pub itemised: Fields,
    /// The last character that PVE's file keeps whole. A later one may garble other objects' fields too.
    pub widest: char,
    /// Fields that take any character all the same.
    pub unicode: Fields,
    /// Fields that PVE percent-decodes when they arrive.
    pub encoded: Fields,
    /// Fields that every update must carry.
    pub resent: Fields,
    /// A field is unset by sending it empty, not by naming it in `delete`.
    pub unsets_by_empty: bool,
}

pub const PLAIN: Kind = Kind {
    noun: "object",
    list: ObjectList::new("", "id"),
    since: None,
    newer: &[],
    created_at_id: false,
    listed_in_part: false,
    sees: None,
    writes: None,
    defaults: &[],
    added: |_| Json::Null,
    reshaped: |_, value| value,
    private: &[],
    volatile: &[],
    required: &[],
    fixed: &[],
    sets: &[],
    maps: &[],
    repeated: &[],
    itemised: &[],
    widest: char::MAX,
    unicode: &[],
    encoded: &[],
    resent: &[],
    unsets_by_empty: false,
};

pub const ASCII: char = '\x7f';

impl Kind {
    /// For `Spec::may_change`: the object that the argument `name` gives, and what PVE changes along with it.
    pub fn may_change(&self, args: &KnownArgs) -> Vec<Scope> {
        may_change(self.list, args.text("name"), args)
    }

    /// The object with this id, if it is listed.
    pub async fn find(&self, pve: &Pve<'_>, id: &str) -> Result<Option<Json>> {
        let row = pve.object(self.list, id).await?;
        Ok(row.map(|row| self.with_sorted_sets(row)))
    }

    /// Checks a reference to an object of this kind, as far as the login can see.
    pub async fn must_exist(&self, pve: &Pve<'_>, id: &str) -> Result<()> {
        if self.find(pve, id).await?.is_some() || self.hidden(pve, id).await?.is_some() {
            return Ok(());
        }
        let rows = pve.cached_objects(self.list).await?;
        let ids: Vec<String> = rows.iter().map(|row| field(row, self.list.key)).collect();
        let help = match closest(id, ids.iter().map(String::as_str)) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "an earlier task can create it".to_owned(),
        };
        let error = Error::setup(format!("there is no {} `{id}`", self.noun));
        Err(error.about(id).help(help))
    }

    /// The error for an object that is not listed, if that may only mean that the login cannot see it.
    pub(super) async fn hidden(&self, pve: &Pve<'_>, id: &str) -> Result<Option<Error>> {
        let Some((path, privileges)) = self.sees else {
            return Ok(None);
        };
        let path = path.replace("{id}", id);
        for privilege in privileges {
            if pve.may(&path, privilege).await? {
                return Ok(None);
            }
        }
        let noun = self.noun;
        let message =
            format!("cannot tell whether {noun} `{id}` exists: this login may not see it");
        let help = format!("that takes {} on {path}", privileges.join(" or "));
        Ok(Some(Error::setup(message).about(id).help(help)))
    }

    pub(super) fn check_text(&self, key: &str, text: &str) -> Result<()> {
        if key == "comment" && self.unsets_by_empty {
            check_comment(text)?;
        }
        if !self.unicode.contains(&key)
            && let Some(wide) = text.chars().find(|c| *c > self.widest)
        {
            let noun = self.noun;
            let message = format!("PVE cannot store {wide:?} in the `{key}` of this {noun}");
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    pub(super) fn default_of(&self, key: &str) -> Option<&'static str> {
        let (_, default) = self.defaults.iter().find(|(name, _)| *name == key)?;
        Some(default)
    }

    pub(super) fn with_sorted_sets(&self, mut row: Json) -> Json {
        for key in self.sets {
            let mut sorted = items(&row, key);
            sorted.sort();
            sorted.dedup();
            if let Some(Json::String(text)) = row.get_mut(key) {
                *text = sorted.join(",");
            }
        }
        row
    }
}

/// What a task on the object `id` of a list may change, or on any of them if the id is not known.
pub fn may_change(list: ObjectList<'_>, id: Option<String>, args: &KnownArgs) -> Vec<Scope> {
    let may_remove =
        args.given("state").is_some() && args.text("state").is_none_or(|state| state == "absent");
    match id {
        Some(id) => list.object(&id).scopes_of_write(may_remove),
        None => list.scopes_of_any_write(may_remove),
    }
}
