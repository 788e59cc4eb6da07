//! The `user` module. Each round makes the account, changes it, makes its home or generates its key.

mod edits;
mod key;
mod shadow;

use pvbook_converge::{Done, Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use self::edits::Edits;
use self::key::UserKey;
use super::account::{self, Account, LOOKUP, Numbering, check_account_name, check_field};
use crate::arguments::{Presence, yes};
use crate::host::admin::{
    Answer, PlannedSteps, flags, query, script, transition, with_output, words,
};
use crate::host::files::expand;

const NOT_LINUX: &str = "it has no meaning on Linux";

pub(super) static SPEC: Spec = Spec::host::<User>("user")
    .refuses(&[
        ("seuser", "run `semanage login` with the command module"),
        ("authorization", NOT_LINUX),
        ("hidden", NOT_LINUX),
        ("login_class", NOT_LINUX),
        ("profile", NOT_LINUX),
        ("role", NOT_LINUX),
    ])
    .example(
        "- user:\n    name: deploy\n    shell: /bin/bash\n    groups: [sudo]\n    append: true\n",
    )
    .returns(&[
        ("name", "The user."),
        ("uid", "Its number."),
        ("group", "The number of its primary group."),
        (
            "groups",
            "The groups that were asked for, joined by commas.",
        ),
        ("comment", "Its description."),
        ("home", "Its home directory."),
        ("shell", "Its shell."),
        (
            "ssh_key_file",
            "With `generate_ssh_key`: the private key's path.",
        ),
        ("ssh_public_key", "With `generate_ssh_key`: the public key."),
        (
            "ssh_fingerprint",
            "With `generate_ssh_key`: the key's fingerprint.",
        ),
    ]);

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum UpdatePassword {
    #[default]
    Always,
    OnCreate,
}

/// Makes, changes or removes a user account.
#[derive(Deserialize, JsonSchema)]
struct User {
    /// The user.
    #[schemars(extend("x-aliases" = ["user"]))]
    name: String,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
    /// Its number.
    uid: Option<u32>,
    /// Allow `uid` to be another user's too.
    #[serde(default)]
    non_unique: bool,
    /// Its primary group.
    group: Option<String>,
    /// Its other groups. It leaves any that are not listed, unless `append` is set.
    groups: Option<Vec<String>>,
    /// Only add to its groups.
    #[serde(default)]
    append: bool,
    /// Only `false` is supported.
    #[serde(default)]
    local: bool,
    /// Its description.
    comment: Option<String>,
    /// Its home directory.
    home: Option<String>,
    /// Its shell.
    shell: Option<String>,
    /// Make the home directory if it is missing.
    #[serde(default = "yes")]
    #[schemars(extend("x-aliases" = ["createhome"]))]
    create_home: bool,
    /// Move the old home directory when `home` changes.
    #[serde(default)]
    move_home: bool,
    /// The directory that a new home is filled from.
    skeleton: Option<String>,
    /// The umask that a new home is made with.
    umask: Option<String>,
    /// Give a new user a number from the system's range.
    #[serde(default)]
    system: bool,
    /// The lowest number to choose for a new user.
    uid_min: Option<u32>,
    /// The highest number to choose for a new user.
    uid_max: Option<u32>,
    /// The password's hash, as from the `password_hash` filter.
    #[schemars(extend("writeOnly" = true))]
    password: Option<String>,
    /// `on_create` leaves an existing user's password alone.
    #[serde(default)]
    update_password: UpdatePassword,
    /// Lock or unlock the password. Keys still let the user in.
    password_lock: Option<bool>,
    /// When the account expires, in seconds since 1970. A negative number means never.
    expires: Option<f64>,
    /// The most days between changes of password.
    password_expire_max: Option<i64>,
    /// The fewest days between changes of password.
    password_expire_min: Option<i64>,
    /// Days of warning before the password expires.
    password_expire_warn: Option<i64>,
    /// Days from the password's expiry until the account is disabled.
    password_expire_account_disable: Option<i64>,
    /// Remove the home directory and mail along with the user.
    #[serde(default)]
    remove: bool,
    /// Remove the user even if logged in; with `generate_ssh_key`, replace an existing key.
    #[serde(default)]
    force: bool,
    #[serde(flatten)]
    key: UserKey,
}

struct Observed {
    answer: Answer,
    account: Option<Account>,
    /// The step in an earlier round of this task that made or removed the account.
    made_or_removed: Option<Done>,
    key_is_new: bool,
}

impl User {
    fn label(&self) -> String {
        format!(
            "{} the user {}",
            if self.state.wanted() {
                "create"
            } else {
                "remove"
            },
            self.name
        )
    }

    fn key(&self, what: &str) -> String {
        format!("user {} {what}", self.name)
    }

    fn listed_groups(&self) -> impl Iterator<Item = &str> {
        let names = self
            .groups
            .iter()
            .flatten()
            .flat_map(|item| item.split(','));
        names.map(str::trim).filter(|name| !name.is_empty())
    }

    fn numbering(&self) -> Numbering {
        Numbering {
            kind: "uid",
            system: self.system,
            min: self.uid_min,
            max: self.uid_max,
        }
    }

    /// The mode that `umask` gives a new home.
    fn home_mode(&self) -> Option<u32> {
        let umask = u32::from_str_radix(self.umask.as_ref()?, 8).ok()?;
        self.create_home.then_some(0o777 & !umask)
    }

    /// A warning for each argument that the account does not match, and that the task leaves unapplied.
    fn unapplied_arguments(&self, answer: &Answer, account: &Account) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.uid.is_none() {
            warnings.extend(self.numbering().warning(answer, &self.name, account.uid));
        }
        if let Some(wanted) = self.home_mode()
            && let Ok(mode) = u32::from_str_radix(&answer.get("home_mode"), 8)
            && mode & 0o777 != wanted
        {
            warnings.push(format!(
                "{} keeps the mode {mode:04o}; `umask` is only for a new home",
                account.home
            ));
        }
        if !self.force {
            warnings.extend(self.key.difference(answer));
        }
        warnings
    }

    fn report(&self, observed: &Observed) -> Report {
        let mut report = Report::new()
            .with("name", self.name.as_str())
            .with("state", self.state.name());
        if let Some(done) = &observed.made_or_removed {
            report = with_output(report, std::slice::from_ref(done));
        }
        if self.append && self.groups.is_none() {
            report = report.warn("`append` has no effect without `groups`");
        }
        if !self.state.wanted() {
            let acts = observed.made_or_removed.is_some() || observed.account.is_some();
            return if acts {
                report.with("force", self.force).with("remove", self.remove)
            } else {
                report
            };
        }
        report = if observed.made_or_removed.is_some() || observed.account.is_none() {
            report
                .with("system", self.system)
                .with("create_home", self.create_home)
        } else {
            report
                .with("append", self.append)
                .with("move_home", self.move_home)
        };
        if let Some(hash) = &self.password {
            report = report.with("password", "NOT_LOGGING_PASSWORD");
            if !shadow::looks_hashed(hash) {
                report = report
                    .warn("`password` does not look like a hash: use the password_hash filter");
            }
        }
        if let Some(groups) = &self.groups {
            report = report.with("groups", groups.join(","));
        }
        let Some(account) = &observed.account else {
            return report;
        };
        let report = report
            .with("uid", account.uid)
            .with("group", account.gid)
            .with("comment", account.comment.as_str())
            .with("home", account.home.as_str())
            .with("shell", account.shell.as_str())
            .warn_all(self.unapplied_arguments(&observed.answer, account));
        self.key.describe(report, &observed.answer)
    }
}

impl Module for User {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        account::refuse_local(self.local)?;
        check_account_name("name", &self.name)?;
        if let Some(group) = &self.group {
            check_account_name("group", group)?;
        }
        for group in self.listed_groups() {
            check_account_name("groups", group)?;
        }
        for (argument, value) in [
            ("comment", &self.comment),
            ("home", &self.home),
            ("shell", &self.shell),
            ("password", &self.password),
        ] {
            if let Some(value) = value {
                check_field(argument, value)?;
            }
        }
        if [&self.home, &self.skeleton]
            .into_iter()
            .flatten()
            .any(|path| !path.starts_with(['/', '~', '$']))
        {
            return Err(Error::invalid("`home` and `skeleton` must be absolute paths").at("home"));
        }
        if self
            .umask
            .as_ref()
            .is_some_and(|umask| !umask.bytes().all(|digit| matches!(digit, b'0'..=b'7')))
        {
            return Err(
                Error::invalid("`umask` must be an octal number, such as '0027'").at("umask"),
            );
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let named = self
            .listed_groups()
            .chain(self.group.as_deref())
            .chain([self.name.as_str()]);
        let mut text = format!(
            "{LOOKUP}n={}; a=$(pv_entry passwd \"$n\"); pv_field account \"$a\"\n\
             h=${{a%:*}}; h=${{h##*:}}; [ -e \"$h\" ] || [ -L \"$h\" ] || pv_field home_is_missing\n\
             pv_field named; for g in{}; do pv_entry group \"$g\"; done\n",
            quote(&self.name),
            words(named),
        );
        for (field, path) in [("wanted_home", &self.home), ("wanted_shell", &self.shell)] {
            if let Some(path) = path {
                text += &format!("pv_field {field}; printf '%s\\n' {}\n", expand(path));
            }
        }
        if self.groups.is_some() {
            text += "pv_field groups; cat /etc/group\n";
        }
        if self.umask.is_some() {
            text += "pv_field home_mode; stat -L -c %a \"$h\" 2>/dev/null\n";
        }
        text += &self.numbering().probe();
        if self.needs_entry() {
            text += shadow::ENTRY;
        }
        let answer = query(observer, &(text + &self.key.probe())).await?;
        Ok(Observed {
            account: Account::parse(&answer.get("account"), &self.name),
            answer,
            made_or_removed: observer.done(&self.label()),
            key_is_new: observer.done(UserKey::LABEL).is_some(),
        })
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let answer = &observed.answer;
        let name = &self.name;
        let report = self.report(&observed);
        let mut work = PlannedSteps::default();
        match (self.state, &observed.account) {
            (Presence::Absent, None) => {}
            (Presence::Absent, Some(account)) => {
                let tool = if answer.has("busybox") {
                    format!("deluser{}", flags(&[("--remove-home", self.remove)]))
                } else {
                    format!(
                        "userdel{}",
                        flags(&[("-f", self.force), ("-r", self.remove)])
                    )
                };
                let step = account::step(answer, self.label(), &[tool + &words([name])]);
                let mut diffs = vec![transition(format!("user {name}"), "present", "absent")];
                if self.remove && !answer.has("home_is_missing") {
                    diffs.push(transition(
                        &account.home,
                        "home directory, with all that it holds",
                        "absent",
                    ));
                }
                if self.remove {
                    diffs.push(transition(format!("any mail of {name}"), "kept", "deleted"));
                }
                work.add(step, diffs);
            }
            (Presence::Present, None) => {
                let edits = self.create(answer)?;
                work.add(
                    account::step(answer, self.label(), &edits.commands),
                    edits.diffs,
                );
            }
            (Presence::Present, Some(account)) => {
                let mut edits = Edits::default();
                self.identity(answer, account, &mut edits)?;
                self.membership(answer, &mut edits)?;
                self.credentials(answer, &mut edits)?;
                if !edits.commands.is_empty() {
                    work.add(
                        account::step(answer, format!("change the user {name}"), &edits.commands),
                        edits.diffs,
                    );
                } else if self.create_home
                    && answer.has("home_is_missing")
                    && account.home.starts_with('/')
                {
                    let step = answer.step(
                        "accounts",
                        format!("make {}", account.home),
                        script(&self.make_home(account)),
                    );
                    work.add(step, [transition(&account.home, "absent", "directory")]);
                } else if !observed.key_is_new {
                    self.key.generate(answer, account, self.force, &mut work)?;
                }
            }
        }
        Ok(work.plan_and_observe_again(report))
    }
}
