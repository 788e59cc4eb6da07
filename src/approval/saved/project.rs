//! Paths as a saved plan holds them, so that it can be applied in another checkout.

use std::path::{Component, Path, PathBuf};

use crate::paths;

#[derive(Clone)]
pub struct Project {
    here: PathBuf,
    /// What moves with the checkout: the Git work tree, or else the current directory. It is widened to hold whatever
    /// the command line reaches with `..`.
    root: PathBuf,
}

impl Project {
    pub fn around<'a>(given: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let here = paths::absolute(Path::new("."));
        let work_tree = here.ancestors().find(|dir| dir.join(".git").exists());
        let mut root = work_tree.unwrap_or(&here).to_owned();
        for path in given {
            let ups = path
                .components()
                .take_while(|part| *part == Component::ParentDir);
            if let Some(above) = here.ancestors().nth(ups.count())
                && root.starts_with(above)
            {
                root = above.to_owned();
            }
        }
        Self { here, root }
    }

    pub fn holds(&self, path: &Path) -> bool {
        paths::absolute(path).starts_with(&self.root)
    }

    /// From the current directory if it is in the project, else from the home directory if it is in that.
    pub fn name(&self, path: &Path) -> String {
        let whole = paths::absolute(path);
        let mut name = PathBuf::new();
        if whole.starts_with(&self.root) {
            for above in self.here.ancestors() {
                if let Ok(below) = whole.strip_prefix(above) {
                    name.extend(below);
                    break;
                }
                name.push("..");
            }
        } else if let Some(below) = std::env::home_dir().and_then(|home| {
            let below = whole.strip_prefix(home).ok()?;
            Some(below.to_owned())
        }) {
            name = Path::new("~").join(below);
        } else {
            name = whole;
        }
        if name.as_os_str().is_empty() {
            name.push(".");
        }
        name.to_string_lossy().into_owned()
    }

    /// The path that [`Project::name`] has named.
    pub fn path(name: &str) -> PathBuf {
        paths::expand_user(name).into()
    }

    /// Tells a task from the others in any checkout. `location` is `file:line`.
    pub(super) fn task(&self, module: &str, location: Option<&str>) -> String {
        match location.and_then(|location| location.rsplit_once(':')) {
            Some((file, line)) => format!("{module} at {}:{line}", self.name(Path::new(file))),
            None => module.to_owned(),
        }
    }
}
