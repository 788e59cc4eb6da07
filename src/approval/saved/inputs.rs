//! The playbooks, variables and inventory of a plan: taking their checksums, and telling what has changed since.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use pvbook_pve::Secret;

use super::checksum::{Checksum, Contents, token_check};
use super::file::Inputs;
use super::project::Project;
use super::search;
use crate::paths::absolute;
use crate::secrets;
use crate::source::read_log::{self, ReadAs, ReadLog};

/// Where a command's inputs come from.
pub struct Origin {
    pub project: Project,
    /// The saved plan, which is no input even if it lies among them.
    pub plan_file: PathBuf,
    pub playbooks: Vec<PathBuf>,
    pub inventories: Vec<PathBuf>,
    /// The values of the `-e` flags that the plan does not hold.
    pub withheld: Vec<String>,
}

impl Origin {
    pub fn new(plan_file: &Path, playbooks: Vec<PathBuf>, inventories: Vec<PathBuf>) -> Self {
        Self {
            project: Project::around(playbooks.iter().chain(&inventories)),
            plan_file: plan_file.to_owned(),
            playbooks,
            inventories,
            withheld: Vec::new(),
        }
    }

    fn inventory_names(&self) -> Vec<String> {
        let name = |source: &PathBuf| {
            if source.exists() {
                return self.project.name(source);
            }
            source.to_string_lossy().into_owned()
        };
        self.inventories.iter().map(name).collect()
    }

    fn is_plan_file(&self, path: &Path) -> bool {
        absolute(path) == absolute(&self.plan_file)
    }

    /// Each text that is in no file, by its name in the plan, and whether it is secret as a whole.
    fn texts(&self, log: &ReadLog) -> BTreeMap<String, (String, bool)> {
        let mut texts = BTreeMap::new();
        for ((program, arguments), output) in &log.outputs {
            let name = format!("the output of {} {arguments}", self.project.name(program));
            texts.insert(name, (output.clone(), false));
        }
        for (index, value) in self.withheld.iter().enumerate() {
            texts.insert(format!("withheld -e {}", index + 1), (value.clone(), true));
        }
        texts
    }
}

/// Whether a file of data is likely to be one secret as a whole.
fn is_password(path: &Path, text: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_one_line = text.trim().lines().count() == 1;
    is_one_line && (text.split_whitespace().count() == 1 || secrets::may_name_secret(&name))
}

impl Inputs {
    /// Call it after the plan, when all that it has read is known, and all that is secret in it.
    pub fn take(origin: &Origin, token: Option<&Secret>) -> Self {
        let project = &origin.project;
        let log = read_log::so_far();
        let mut pending = Vec::new();
        let mut sources = BTreeSet::new();
        for (path, read_as) in &log.files {
            if *read_as == ReadAs::Source {
                sources.insert(project.name(path));
            }
            // Such data is the machine's and not the project's, as a token in a CI job's own folder is.
            if *read_as == ReadAs::Source || project.holds(path) {
                pending.push(absolute(path));
            }
        }
        let dir_of = |playbook: &PathBuf| Some(absolute(playbook).parent()?.to_owned());
        let playbook_dirs = origin.playbooks.iter().filter_map(dir_of).collect();
        let inventories: Vec<_> = origin.inventories.iter().map(|one| absolute(one)).collect();
        let folders = search::folders(&playbook_dirs, &inventories, pending.iter());

        let mut inputs = Self {
            inventory: origin.inventory_names(),
            token_check: token.map(token_check),
            ..Self::default()
        };
        for folder in folders {
            inputs.folders.insert(project.name(&folder));
            pending.extend(search::files_in(&folder));
        }
        while let Some(path) = pending.pop() {
            let name = project.name(&path);
            if path.is_dir() {
                if inputs.folders.insert(name) {
                    pending.extend(search::files_in(&path));
                }
                continue;
            }
            if !path.is_file() || inputs.files.contains_key(&name) || origin.is_plan_file(&path) {
                continue;
            }
            // A file that cannot be read cannot be used by a run either.
            let Ok(contents) = Contents::of_file(&path) else {
                continue;
            };
            if let Contents::Text(text) = &contents {
                let dirs = playbook_dirs.iter().map(PathBuf::as_path);
                let named = search::named_in(text, dirs.chain(path.parent()));
                pending.extend(named.into_iter().filter(|path| project.holds(path)));
            }
            let checksum = match &contents {
                Contents::Text(text) if !sources.contains(&name) && is_password(&path, text) => {
                    Checksum::of_secret(text, token)
                }
                _ => Checksum::new(&contents, token),
            };
            inputs.files.insert(name, checksum);
        }
        for (name, (text, is_secret)) in origin.texts(&log) {
            let checksum = if is_secret {
                Checksum::of_secret(&text, token)
            } else {
                Checksum::new(&Contents::Text(text), token)
            };
            inputs.texts.insert(name, checksum);
        }
        inputs
    }

    /// What can be told before anything is loaded.
    pub fn changes_on_disk(&self, origin: &Origin) -> BTreeSet<String> {
        let mut changes = self.changed_files(None, |_| true);
        for folder in &self.folders {
            let files = search::files_in(&Project::path(folder));
            let readable = files
                .iter()
                .filter(|file| std::fs::File::open(file).is_ok());
            changes.extend(self.new_among(readable, origin));
        }
        let inventory = origin.inventory_names();
        if inventory != self.inventory {
            let (now, then) = (inventory.join(", "), self.inventory.join(", "));
            changes.insert(format!("the inventory is `{now}`, and was `{then}`"));
        }
        changes
    }

    /// Those of `files` that the plan does not know.
    pub fn new_among<'a>(
        &self,
        files: impl Iterator<Item = &'a PathBuf>,
        origin: &Origin,
    ) -> BTreeSet<String> {
        let files = files.filter(|file| file.is_file() && !origin.is_plan_file(file));
        files
            .map(|file| origin.project.name(file))
            .filter(|name| !self.files.contains_key(name))
            .map(|name| format!("{name} is new"))
            .collect()
    }

    /// What can be told only once the inventory is loaded and the token is known.
    pub fn later_changes(&self, origin: &Origin, token: Option<&Secret>) -> BTreeSet<String> {
        let log = read_log::so_far();
        let mut changes = self.changed_files(token, Checksum::has_secrets);
        let inventories: Vec<_> = origin.inventories.iter().map(|one| absolute(one)).collect();
        let is_inventory = |file: &&PathBuf| {
            let dir = absolute(file).parent().map(Path::to_owned);
            let is_below = |top: &PathBuf| dir.as_ref().is_some_and(|dir| dir.starts_with(top));
            inventories.iter().any(is_below)
        };
        changes.extend(self.new_among(log.files.keys().filter(is_inventory), origin));
        for (name, (text, _)) in origin.texts(&log) {
            let saved = self.texts.get(&name);
            if !saved.is_some_and(|saved| saved.fits(&Contents::Text(text), token)) {
                changes.insert(format!("{name} has changed"));
            }
        }
        changes
    }

    fn changed_files(
        &self,
        token: Option<&Secret>,
        is_wanted: impl Fn(&Checksum) -> bool,
    ) -> BTreeSet<String> {
        let mut changes = BTreeSet::new();
        for (name, saved) in self.files.iter().filter(|(_, saved)| is_wanted(saved)) {
            let change = match Contents::of_file(&Project::path(name)) {
                Ok(contents) if saved.fits(&contents, token) => continue,
                Ok(_) => "has changed".to_owned(),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => "is missing".into(),
                Err(error) => format!("cannot be read: {error}"),
            };
            changes.insert(format!("{name} {change}"));
        }
        changes
    }

    /// The inputs in which only a seal can show every change.
    pub fn with_secrets(&self) -> Vec<&str> {
        let all = self.files.iter().chain(&self.texts);
        all.filter(|(_, checksum)| checksum.has_secrets())
            .map(|(name, _)| name.as_str())
            .collect()
    }
}
