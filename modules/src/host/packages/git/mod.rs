//! The `git` module.

mod login;

use pvbook_converge::{Change, Diff, Error, Module, Observer, Plan, Report, Result, Spec, Step};
use pvbook_remote::{Script, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use self::login::Login;
use crate::arguments::{unless_empty, yes};
use crate::host::admin::transition;
use crate::host::files::last_output;
use crate::host::files::{Fields, Mode, expand, expand_path};

const BY_HAND: &str = "run git with the command module";

pub(super) static SPEC: Spec = Spec::host::<Git>("git")
    .refuses(&[
        ("archive", BY_HAND),
        ("archive_prefix", BY_HAND),
        ("bare", BY_HAND),
        ("gpg_allowlist", BY_HAND),
        ("gpg_whitelist", BY_HAND),
        ("separate_git_dir", BY_HAND),
        ("track_submodules", BY_HAND),
        ("verify_commit", BY_HAND),
    ])
    .example(
        "- git:\n    repo: https://example.com/app.git\n    dest: /srv/app\n    version: v1.2.0\n",
    )
    .returns(&[
        ("before", "The commit that was checked out, if any."),
        ("after", "The commit that is."),
        (
            "remote_url_changed",
            "Whether the remote's URL was changed.",
        ),
    ]);

/// Keeps a git checkout on the target at a branch, tag or commit.
#[derive(Deserialize, JsonSchema)]
struct Git {
    /// The repository's address. A password in it is not saved in the checkout.
    #[schemars(extend("x-aliases" = ["name"]))]
    repo: String,
    /// The checkout's path. Needed unless `clone` is off.
    dest: Option<String>,
    /// A branch, a tag or a commit; by default the branch that is checked out, or else the remote's `HEAD`.
    version: Option<String>,
    /// The remote's name, `origin` by default.
    remote: Option<String>,
    /// One more refspec to fetch.
    #[serde(default, deserialize_with = "unless_empty")]
    refspec: Option<String>,
    /// A repository on the target to borrow objects from.
    #[serde(default, deserialize_with = "unless_empty")]
    reference: Option<String>,
    /// Discard changes to tracked files, unpushed commits of the branch, and untracked files that are in the way.
    #[serde(default)]
    force: bool,
    /// Fetch only this many commits of a branch or tag.
    depth: Option<u32>,
    /// Clone if there is no checkout.
    #[serde(default = "yes")]
    clone: bool,
    /// Update a checkout that is there.
    #[serde(default = "yes")]
    update: bool,
    /// Check out submodules too.
    #[serde(default = "yes")]
    recursive: bool,
    /// Clone only the one branch.
    #[serde(default)]
    single_branch: bool,
    /// Do not check the SSH server's key.
    #[serde(default)]
    accept_hostkey: bool,
    /// Trust an SSH server's key on first sight.
    #[serde(default)]
    accept_newhostkey: bool,
    /// An SSH key on the target.
    #[serde(default, deserialize_with = "unless_empty")]
    key_file: Option<String>,
    /// More options for `ssh`.
    ssh_opts: Option<String>,
    /// The `git` program.
    #[serde(default, deserialize_with = "unless_empty")]
    executable: Option<String>,
    /// The umask for new files.
    umask: Option<Mode>,
}

/// What `version` turned out to be.
enum Revision {
    Branch(String),
    Tag,
    Commit,
}

impl Git {
    fn version(&self) -> &str {
        self.version.as_deref().unwrap_or("HEAD")
    }

    fn remote(&self) -> &str {
        self.remote.as_deref().unwrap_or("origin")
    }

    /// Sets `$repo`, `$dest` and `$remote`, and defines `g` as git.
    fn preamble(&self) -> Result<String> {
        let mut ssh = format!(
            " -o BatchMode=yes {}",
            self.ssh_opts.as_deref().unwrap_or_default()
        );
        for (on, setting) in [
            (self.accept_hostkey, "no"),
            (self.accept_newhostkey, "accept-new"),
        ] {
            if on {
                ssh.push_str(&format!(" -o StrictHostKeyChecking={setting}"));
            }
        }
        if let Some(key) = &self.key_file {
            ssh.push_str(&format!(" -o IdentitiesOnly=yes -i {}", expand_path(key)));
        }
        let umask = self
            .umask
            .as_ref()
            .map(|mask| mask.resolve(0, false, 0))
            .transpose()?;
        let login = Login::in_url(&self.repo);
        let repo = login.as_ref().map_or(&self.repo, |login| &login.url);
        Ok(format!(
            "{}{}export GIT_TERMINAL_PROMPT=0 LC_ALL=C GIT_SSH_COMMAND=\"${{GIT_SSH_COMMAND:-${{GIT_SSH:-ssh}}}}\"{}\n\
             repo={} dest={} remote={}\n\
             case $repo in /*) repo=file://$repo;; esac\n\
             g() {{ {}{} \"$@\"; }}\n",
            login
                .as_ref()
                .map(Login::exports)
                .transpose()?
                .unwrap_or_default(),
            umask
                .map(|mask| format!("umask {mask:o}\n"))
                .unwrap_or_default(),
            quote(&ssh),
            if repo.starts_with('~') {
                expand(repo)
            } else {
                quote(repo)
            },
            expand_path(self.dest.as_deref().unwrap_or("/dev/null")),
            quote(self.remote()),
            expand_path(self.executable.as_deref().unwrap_or("git")),
            login.as_ref().map(Login::options).unwrap_or_default(),
        ))
    }

    /// The ref in the repository that `refspec` fetches under the name `version`.
    fn fetched_ref(&self) -> Option<String> {
        let refspec = self.refspec.as_deref()?.trim_start_matches('+');
        let (theirs, ours) = refspec.split_once(':').unwrap_or((refspec, "FETCH_HEAD"));
        for prefix in ["", "refs/", "refs/tags/", "refs/heads/", "refs/remotes/"] {
            let name = format!("{prefix}{}", self.version());
            if name == ours {
                return Some(theirs.to_owned());
            }
            if let Some((start, end)) = ours.split_once('*')
                && let Some(middle) = name
                    .strip_prefix(start)
                    .and_then(|rest| rest.strip_suffix(end))
            {
                return Some(theirs.replace('*', middle));
            }
        }
        None
    }

    /// A warning for each argument that shapes a new clone, and that the checkout does not match.
    fn unapplied_arguments(
        &self,
        observed: &Fields,
        revision: &Revision,
        fetches: bool,
    ) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut differs = |argument: &str, fact: &str| {
            warnings.push(format!(
                "the checkout {fact}; `{argument}` counts only for a new clone"
            ));
        };
        if self.single_branch
            && observed
                .text("fetches")
                .is_some_and(|refspecs| refspecs.contains('*'))
        {
            differs("single_branch", "follows every branch");
        }
        if self.reference.is_some() && observed.has("self_contained") {
            differs("reference", "borrows no objects");
        }
        let Some(depth) = self.depth.filter(|depth| *depth > 0) else {
            return warnings;
        };
        let commits = observed
            .line("commits")
            .and_then(|count| count.parse::<u32>().ok());
        if matches!(revision, Revision::Commit) {
            warnings.push("`depth` has no effect unless `version` is a branch or a tag".to_owned());
        } else if !fetches && commits.is_some_and(|commits| commits > depth) {
            warnings.push(
                "the checkout has more history than `depth`, which counts only when it fetches"
                    .into(),
            );
        }
        warnings
    }

    /// The commit that `version` names in `ls-remote`'s listing. `HEAD` is the `current` branch, if there is one.
    fn resolve(&self, listing: &str, current: Option<&str>) -> Result<(String, Revision)> {
        let version = self.version();
        let rows = || listing.lines().filter_map(|line| line.split_once('\t'));
        let commit = |name: &str| {
            rows()
                .find(|(id, row)| *row == name && !id.starts_with("ref:"))
                .map(|(id, _)| id.to_owned())
        };
        let default = rows()
            .filter(|(_, row)| *row == "HEAD")
            .find_map(|(id, _)| id.strip_prefix("ref: refs/heads/"));
        let branch = if version == "HEAD" {
            current.or(default).unwrap_or(version)
        } else {
            version
        };
        // An annotated tag has a second row, for the commit that it leads to.
        let peeled = |name: &str| commit(&format!("{name}^{{}}")).or(commit(name));
        let remote_branch = version
            .strip_prefix(&format!("{}/", self.remote()))
            .and_then(|name| commit(&format!("refs/heads/{name}")));
        if let Some(id) = commit(&format!("refs/heads/{branch}")) {
            Ok((id, Revision::Branch(branch.to_owned())))
        } else if let Some(id) = peeled(&format!("refs/tags/{version}")) {
            Ok((id, Revision::Tag))
        } else if version == "HEAD" && current.is_some() {
            let problem =
                format!("the checkout is on {branch}, a branch that the repository lacks");
            Err(Error::failed(problem).help("give a `version`"))
        } else if let Some(id) = peeled(version)
            .or_else(|| commit(&self.fetched_ref()?))
            .or(remote_branch)
        {
            Ok((id, Revision::Commit))
        } else if self.refspec.is_some()
            || (version.len() >= 4 && version.chars().all(|c| c.is_ascii_hexdigit()))
        {
            Ok((version.to_owned(), Revision::Commit))
        } else {
            Err(Error::failed(format!(
                "the repository has no branch or tag `{version}`"
            )))
        }
    }

    fn checkout(&self, exists: bool, commit: &str, revision: &Revision) -> Result<String> {
        let version = quote(self.version());
        let depth = self
            .depth
            .filter(|depth| *depth > 0 && !matches!(revision, Revision::Commit));
        let depth = depth
            .map(|depth| format!(" --depth {depth}"))
            .unwrap_or_default();
        let (name, fetch, switch) = match revision {
            Revision::Branch(branch) => {
                let branch = quote(branch);
                let tracking = format!("refs/remotes/\"$remote\"/{branch}");
                (
                    format!(" -b {branch}"),
                    format!("+refs/heads/{branch}:{tracking}"),
                    format!("-B {branch} {tracking}"),
                )
            }
            Revision::Tag => {
                let tag = format!("refs/tags/{version}");
                (
                    format!(" -b {version}"),
                    format!("+{tag}:{tag}"),
                    format!("--detach {tag}"),
                )
            }
            Revision::Commit => (
                String::new(),
                "\"+refs/heads/*:refs/remotes/$remote/*\"".into(),
                format!("--detach {}", quote(commit)),
            ),
        };
        let refspec = self.refspec.as_deref().map(quote).unwrap_or_default();
        let mut lines = Vec::new();
        if !exists {
            let single = if self.single_branch {
                " --single-branch"
            } else {
                ""
            };
            let reference = self
                .reference
                .as_ref()
                .map(|path| format!(" --reference {}", expand_path(path)));
            let reference = reference.unwrap_or_default();
            lines.push(format!(
                "g clone -q -o \"$remote\"{depth}{name}{single}{reference} -- \"$repo\" \"$dest\""
            ));
        }
        lines.push("cd -P \"$dest\"".into());
        if exists {
            lines.push(
                "g remote set-url \"$remote\" \"$repo\" 2>/dev/null || g remote add \"$remote\" \"$repo\""
                    .into(),
            );
        }
        if exists || self.refspec.is_some() {
            let tags = if depth.is_empty() { " --tags" } else { "" };
            lines.push(format!(
                "g fetch -q --force{depth}{tags} \"$remote\" {fetch} {refspec}"
            ));
        }
        // Without `--force`, git refuses to overwrite a file that it does not track.
        let force = if self.force { " --force" } else { "" };
        lines.push(format!("g checkout -q{force} {switch} --"));
        if self.recursive {
            lines.push(format!("[ ! -e .gitmodules ] || {{ g submodule -q sync && g submodule -q update --init --recursive{force}; }}"));
        }
        lines.push("g rev-parse HEAD".into());
        Ok(format!(
            "{}{} || exit",
            self.preamble()?,
            lines.join(" || exit\n")
        ))
    }
}

impl Module for Git {
    type Observed = Fields;

    fn check(&self) -> Result<()> {
        if self.dest.is_none() && self.clone {
            return Err(Error::invalid(
                "the destination directory must be specified unless clone=no",
            ));
        }
        if self.accept_hostkey && self.accept_newhostkey {
            return Err(Error::invalid(
                "accept_hostkey and accept_newhostkey exclude each other",
            ));
        }
        match [&self.version, &self.remote, &self.refspec]
            .into_iter()
            .flatten()
            .find(|text| text.starts_with('-'))
        {
            Some(text) => Err(Error::invalid(format!(
                "`{text}` would be taken for one of git's options"
            ))),
            None => self.preamble().map(drop),
        }
    }

    async fn observe(&self, observer: &Observer) -> Result<Fields> {
        let version = quote(self.version());
        let mut details = String::new();
        if self.recursive {
            // A submodule with `update = none` is never checked out.
            details += "[ ! -e \"$dest/.gitmodules\" ] ||\n\
                g config -f \"$dest/.gitmodules\" --get-regexp '\\.update$' '^none$' >/dev/null ||\n\
                ! g -C \"$dest\" submodule status --recursive | grep -q '^-' || pv_field incomplete\n";
        }
        if self.single_branch {
            details +=
                "pv_field fetches; g -C \"$dest\" config --get-all \"remote.$remote.fetch\"\n";
        }
        if self.reference.is_some() {
            details += "g -C \"$dest\" count-objects -v | grep -q ^alternate: || pv_field self_contained\n";
        }
        if self.depth.is_some() {
            details += "[ -e \"$dest/.git/shallow\" ] ||\n\
                { pv_field commits; g -C \"$dest\" rev-list --count --first-parent HEAD; }\n";
        }
        let text = format!(
            "{}if [ -e \"$dest/.git\" ]; then\n\
             pv_field changes; g -C \"$dest\" --no-optional-locks status --porcelain -uno || exit\n\
             pv_field head; g -C \"$dest\" rev-parse -q --verify HEAD\n\
             pv_field branch; g -C \"$dest\" symbolic-ref -q --short HEAD\n\
             pv_field unpushed; g -C \"$dest\" for-each-ref --format='%(refname:lstrip=2)' refs/heads | while read -r b; do\n\
             [ -z \"$(g -C \"$dest\" rev-list -1 \"refs/heads/$b\" --not --remotes --tags)\" ] || printf '%s\\n' \"$b\"; done\n\
             pv_field local; g -C \"$dest\" rev-parse -q --verify {version}'^{{commit}}'\n\
             url=$(g -C \"$dest\" config \"remote.$remote.url\"); url=${{url#file://}}; bare=${{repo#file://}}\n\
             [ \"${{url%/}}\" = \"${{bare%/}}\" ] || pv_field moved\n\
             {details}{}fi\n\
             pv_field listing; g ls-remote --symref -- \"$repo\"",
            self.preamble()?,
            if self.update { "" } else { "exit 0\n" }
        );
        Fields::read(observer, Script::new(text)).await
    }

    fn plan(&self, observed: Fields) -> Result<Plan> {
        let exists = observed.has("changes");
        let line = |name| observed.line(name).filter(|line| !line.is_empty());
        let before = line("head");
        let report = Report::new().with("before", before.clone());
        let Some(listing) = observed.text("listing") else {
            return Ok(report.with("after", before).into());
        };
        // A clone that was cut short is on a branch that has no commit.
        let current = line("branch").filter(|_| before.is_some());
        let (mut commit, revision) = self.resolve(&listing, current.as_deref())?;
        if !exists && !self.clone {
            return Ok(report.with("after", commit).changed(true).into());
        }
        if matches!(revision, Revision::Commit) && commit == self.version() {
            commit = line("local").unwrap_or(commit);
        }
        let modified = line("changes").is_some();
        let moved = observed.has("moved");
        if modified && !self.force {
            let dest = self.dest.as_deref().unwrap_or_default();
            return Ok(report
                .fail(format!(
                    "Local modifications exist in the destination: {dest} (force=no)."
                ))
                .into());
        }
        let mut report = report.with("after", commit.as_str());
        if exists {
            report = report.with("remote_url_changed", moved);
        }
        let on_branch =
            !matches!(&revision, Revision::Branch(name) if line("branch").as_ref() != Some(name));
        let is_current = before.as_ref() == Some(&commit)
            && on_branch
            && !modified
            && !moved
            && !observed.has("incomplete");
        report = report.warn_all(self.unapplied_arguments(&observed, &revision, !is_current));
        if is_current {
            return Ok(report.into());
        }
        // Checking out a branch moves it to the remote's commit.
        if let Revision::Branch(branch) = &revision
            && observed
                .text("unpushed")
                .unwrap_or_default()
                .lines()
                .any(|name| name == branch)
            && line("local").as_ref() != Some(&commit)
            && !self.force
        {
            return Err(Error::failed(format!(
                "the branch {branch} has commits that were never pushed"
            ))
            .help("push them, or set `force: true` to discard them"));
        }
        let step = Step::script(
            format!("check out {}", self.version()),
            Script::new(self.checkout(exists, &commit, &revision)?),
        );
        let dest = self.dest.as_deref().unwrap_or_default();
        let mut diffs = vec![Diff::value(dest, before, Some(commit))];
        if moved {
            diffs.push(transition(
                format!("{dest} remote URL"),
                "(old)",
                "`repo`, without any password",
            ));
        }
        if modified {
            report = report.with(
                "msg",
                format!("the changes to files in {dest} are discarded"),
            );
        }
        if observed.has("incomplete") {
            report = report.with("submodules_changed", true);
            diffs.push(transition(
                format!("{dest} submodules"),
                "missing",
                "checked out",
            ));
        }
        Ok(Plan::from(
            Change::new(report)
                .step(step)
                .diffs(diffs)
                .finish(|report, done| {
                    let output = last_output(done).stdout_text();
                    Ok(report.with("after", output.lines().last()))
                }),
        ))
    }
}
