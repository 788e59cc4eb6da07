//! The `file` module's symbolic and hard links.

use pvbook_converge::{Diff, Error, Observer, Plan, Report, Result};
use pvbook_remote::quote;

use super::access::Adjustment;
use super::entry::{Entry, Kind};
use super::path::{base_name, exact, join, parent};
use super::result_diff::AttributeDiff;
use super::{File, Probe, expand};

/// What an entry (or with `None`, a new link) needs to have the task's owner, mode and times.
type AdjustEntry<'a> = &'a dyn Fn(&File, Option<&Entry>) -> Result<Adjustment>;

pub(super) struct Link {
    pub file: File,
    /// What the link leads to, or will.
    source: File,
    hard: bool,
}

/// Shell text that puts a link in the place of `file`. `link` is an `ln` command without its last argument.
pub(super) fn replace_with_link(file: &File, link: &str) -> String {
    let word = file.word();
    // Renaming over the old entry leaves no moment without one.
    let new = exact(&join(
        parent(&file.path),
        &format!(".pvbook-{:016x}.tmp", fastrand::u64(..)),
    ));
    match file.kind() {
        None => format!("{link} {word} || exit\n"),
        Some(Kind::Directory) => format!("rmdir {word} && {link} {word} || exit\n"),
        Some(_) => format!("{link} {new} && mv -fT {new} {word} || {{ rm -f {new}; exit 1; }}\n"),
    }
}

impl Link {
    pub async fn observe(
        observer: &Observer,
        path: &str,
        src: Option<&str>,
        hard: bool,
        follow: bool,
    ) -> Result<Self> {
        let mut own = Probe::new(path)
            .also("if [ -d \"$f\" ] && [ ! -L \"$f\" ]; then pv_field holds; ls -A \"$f\"; fi");
        if let Some(src) = src {
            own = own.also(&format!("pv_field src {}", expand(src)));
            if hard {
                own = own.or_inside(base_name(src));
            }
        }
        let source = match src {
            Some(src) if hard || src.starts_with(['/', '~', '$']) => src.to_owned(),
            Some(src) => join(parent(path), src),
            None => path.to_owned(),
        };
        // Without `follow`, a hard link to a symbolic link is another name for that link.
        let source = Probe::new(&source).follow(follow || !hard);
        let mut files = Probe::all(observer, &[own, source]).await?.into_iter();
        let (file, source) = files
            .next()
            .zip(files.next())
            .ok_or_else(|| Error::failed("the target said too little"))?;
        Ok(Self { file, source, hard })
    }

    /// Why the present entry may not be replaced, if it may not.
    fn refusal(&self, force: bool) -> Option<String> {
        let path = &self.file.path;
        let entry = self.file.entry.as_ref()?;
        match entry.kind() {
            Kind::Link => None,
            _ if !force && self.hard => Some(format!("Cannot link, {path} already exists")),
            _ if !force => Some(format!(
                "refusing to convert from {} to symlink for {path}",
                entry.state()
            )),
            Kind::Directory
                if self
                    .file
                    .fields
                    .text("holds")
                    .is_some_and(|names| !names.is_empty()) =>
            {
                Some(format!(
                    "the directory {path} is not empty, refusing to convert it"
                ))
            }
            _ if self
                .source
                .entry
                .as_ref()
                .is_some_and(|source| source.is_same_file(entry) && entry.links == 1) =>
            {
                Some(format!("refusing to replace {path} with a link to itself"))
            }
            _ => None,
        }
    }

    pub fn plan(
        &self,
        force: bool,
        follow: bool,
        needed_adjustment: AdjustEntry<'_>,
    ) -> Result<Plan> {
        let Self { file, source, hard } = self;
        let current = file.link.as_ref().map(|(_, text)| text.clone());
        let old_state = file.entry.as_ref().map_or("absent", Entry::state);
        let existing = if *hard {
            (old_state == "hard").then(|| file.path.clone())
        } else {
            current.clone()
        };
        let Some(src) = file.fields.text("src").or(existing) else {
            return Err(Error::failed("src is required for creating new links"));
        };
        let refuse = |message: String| {
            Err(file
                .refusal(message)
                .with("dest", file.path.as_str())
                .with("src", src.as_str()))
        };
        if !source.exists() && *hard {
            return refuse(format!("src does not exist: {}", source.path));
        }
        if !source.exists() && !force && file.fields.has("src") {
            let hint = "use \"force=yes\" if you really want to create the link";
            return refuse(format!("src file does not exist, {hint}: {}", source.path));
        }
        let is_right = match (&file.entry, &source.entry) {
            (Some(entry), Some(wanted)) if *hard => entry.is_same_file(wanted),
            _ => !*hard && current.as_ref() == Some(&src),
        };
        let mut text = String::new();
        let mut diffs = Vec::new();
        let new_state = if *hard { "hard" } else { "link" };
        let mut result_diff = AttributeDiff::of_path(&file.path, old_state, new_state);
        if !is_right {
            if let Some(current) = &current {
                result_diff.set("src", current.as_str(), src.as_str());
            }
            if let Some(refusal) = self.refusal(force) {
                return refuse(refusal);
            }
            let link = if *hard {
                format!("ln {}", source.word())
            } else {
                format!("ln -s -- {}", quote(&src))
            };
            text = replace_with_link(file, &link);
            let before = file
                .entry
                .as_ref()
                .map(|entry| current.map_or(entry.state().into(), |to| format!("link to {to}")));
            diffs.push(Diff::value(
                &file.path,
                before,
                Some(format!("link to {src}")),
            ));
        }
        let mut report = Report::new()
            .with("dest", file.path.as_str())
            .with("src", src);
        let (subject, adjustment) = if (follow || *hard) && source.exists() {
            (source, needed_adjustment(source, source.entry.as_ref())?)
        } else if follow {
            if !needed_adjustment(file, None)?.commands.is_empty() {
                report = report
                    .warn("the link leads nowhere, so no owner or time was set; use follow: false");
            }
            (file, Adjustment::default())
        } else {
            let kept_link = if is_right { file.entry.as_ref() } else { None };
            (file, needed_adjustment(file, kept_link)?)
        };
        text.push_str(&adjustment.script(&subject.word()));
        diffs.extend(adjustment.diffs);
        if file.registers_diff {
            result_diff.extend(adjustment.attributes);
            report = report.with("diff", result_diff.into_fields());
        }
        Ok(file.conclude(file.brief_edit("link", text, diffs), report))
    }
}
