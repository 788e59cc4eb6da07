//! Changing a guest's config as the collection does.

use pvbook_converge::{Blame, Error, Guest, Json, Map, Plan, Result};
use pvbook_pve::Request;
use pvbook_pve::props::{Props, is_property_string};

use crate::pve::community::Adapter;
use crate::pve::guest::settings::{Context, Settings, Update};

/// The parts that say which device it is. They stay when a task gives a whole value without them.
const IDENTITY: &[&str] = &[
    "file", "volume", "size", "format", "media", "model", "macaddr", "hwaddr", "uuid",
];

/// The keys to which PVE adds parts of its own, such as a machine's version.
const COMPLETED_BY_PVE: &[&str] = &["efidisk0", "tpmstate0", "machine"];

impl Adapter<'_> {
    /// What `vm_config` would do to a VM that has been found.
    pub(crate) async fn configure(&self, guest: Guest, settings: Map) -> Result<Plan> {
        let update = self
            .update(guest, &Settings::parse(settings)?, None)
            .await?;
        update.plan(|report| report)
    }

    /// Removes these keys from a VM's config. A disk is only detached.
    pub(crate) async fn delete_settings(&self, guest: &Guest, keys: &[&str]) -> Result<Plan> {
        let settings = Map::from_iter([("delete".into(), keys.into())]);
        self.configure(guest.clone(), settings).await
    }

    /// The write that makes the settings hold. `name` renames the VM.
    pub(crate) async fn update(
        &self,
        guest: Guest,
        settings: &Settings,
        name: Option<&str>,
    ) -> Result<Update> {
        let name = name.filter(|name| *name != guest.name()).map(str::to_owned);
        let context =
            Context::observe(self.observer, &self.pve, guest, settings, name.is_some()).await?;
        let mut update = Update::new(context, settings);
        update.name = name;
        Ok(update)
    }
}

/// A write to the guest that PVE refuses if the config has changed since it was read.
pub(crate) fn with_digest(request: Request, guest: &Guest) -> Request {
    match &guest.digest {
        Some(digest) => request.param("digest", digest),
        None => request,
    }
}

/// pvbook merges a property string into what is there, where the collection replaces it. This adds the deletions
/// that make up the difference.
pub(crate) fn replacing_whole_values(guest: &Guest, mut settings: Map) -> Result<Map> {
    let mut deleted = Vec::new();
    for (key, value) in &settings {
        if !is_property_string(key) || COMPLETED_BY_PVE.contains(&key.as_str()) {
            continue;
        }
        let Some(old) = guest.get(key) else {
            continue;
        };
        let old = Props::parse(key, old)?;
        let new = Props::from_json(key, value)?;
        for (part, _) in old.iter() {
            // PVE always gives a container's NIC its `type` back.
            let stays = IDENTITY.contains(&part) || (part == "type" && key.starts_with("net"));
            if !stays && new.get(part).is_none() {
                deleted.push(Json::from(format!("{key}.{part}")));
            }
        }
    }
    if let Some(Json::Array(given)) = settings.get("delete") {
        deleted.extend(given.iter().cloned());
    }
    if !deleted.is_empty() {
        settings.insert("delete".into(), deleted.into());
    }
    Ok(settings)
}

/// Whether a drive's text begins with a number of GiB, and so names no storage.
pub(crate) fn is_bare_size(drive: &str) -> bool {
    let (volume, _options) = drive.split_once(',').unwrap_or((drive, ""));
    volume.parse::<f64>().is_ok()
}

/// Changes what each of the problems in `error` blames.
fn for_each_problem(error: Error, blame: impl Fn(Error) -> Error) -> Error {
    let problems = error.clone().split().into_iter().map(blame);
    Error::all(problems).err().unwrap_or(error)
}

/// A drive that names no storage is put on the task's `storage`. An error about that name blames this argument.
pub(crate) fn blame_storage(error: Error, storage: Option<&str>) -> Error {
    for_each_problem(error, |problem| {
        let Blame { path, part } = problem.blame().clone();
        match path.first() {
            Some(drive) if storage.is_some() && part.as_deref() == storage => {
                problem.renaming_argument(drive, "storage")
            }
            _ => problem,
        }
    })
}

/// For a module whose arguments are the parts of one device: has an error about a part of `slot` blame the argument
/// of that part, and one about the device as a whole blame the argument `whole`.
pub(crate) fn blame_device_part(error: Error, slot: &str, whole: &str) -> Error {
    for_each_problem(error, |problem| {
        let argument = match problem.blame().path.get(1).map(String::as_str) {
            Some("macaddr") => "mac",
            Some("import-from") => "import_from",
            Some(part) => part,
            None => whole,
        };
        let argument = argument.to_owned();
        problem.renaming_argument(slot, &argument)
    })
}
