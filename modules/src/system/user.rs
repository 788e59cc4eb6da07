use std::collections::BTreeSet;

use pvbook_converge::{Diff, Error, Look, Module, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::account::{
    self, Account, Group, LOCAL, LOOKUP, check_account_name, check_field, needs_shadow, rewrite_field,
};
use super::user_key::UserKey;
use crate::admin::{Answer, Work, ask, flags, option, script, transition, words};
use crate::arguments::{Presence, yes};

const NOT_LINUX: &str = "it has no meaning on Linux";

pub(super) static SPEC: Spec = Spec::host::<User>("user")
    .refuses(&[
        LOCAL,
        ("seuser", "run `semanage login` with the command module"),
        ("authorization", NOT_LINUX),
        ("hidden", NOT_LINUX),
        ("login_class", NOT_LINUX),
        ("profile", NOT_LINUX),
        ("role", NOT_LINUX),
    ])
    .example("- user:\n    name: deploy\n    shell: /bin/bash\n    groups: [sudo]\n    append: true\n")
    .returns(&[
        ("name", "The user."),
        ("uid", "Its number."),
        ("group", "The number of its primary group."),
        ("groups", "The groups that were asked for, joined by commas."),
        ("comment", "Its description."),
        ("home", "Its home directory."),
        ("shell", "Its shell."),
        ("ssh_key_file", "With `generate_ssh_key`: the private key's path."),
        ("ssh_public_key", "With `generate_ssh_key`: the public key."),
        ("ssh_fingerprint", "With `generate_ssh_key`: the key's fingerprint."),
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

struct Seen {
    answer: Answer,
    account: Option<Account>,
    /// An earlier round of this task made or removed the account.
    made_or_removed: bool,
    key_is_new: bool,
}

/// Commands, and what they change.
#[derive(Default)]
struct Edits {
    commands: Vec<String>,
    diffs: Vec<Diff>,
}

impl User {
    fn label(&self) -> String {
        format!("{} the user {}", if self.state.wanted() { "create" } else { "remove" }, self.name)
    }

    fn key(&self, what: &str) -> String {
        format!("user {} {what}", self.name)
    }

    fn listed_groups(&self) -> impl Iterator<Item = &str> {
        let names = self.groups.iter().flatten().flat_map(|item| item.split(','));
        names.map(str::trim).filter(|name| !name.is_empty())
    }

    fn find_group(&self, answer: &Answer, key: &str) -> Result<Group> {
        let listing = answer.get("named");
        let mut groups = listing.lines().filter_map(Group::parse);
        let found = groups.find(|group| group.name == key || key.parse() == Ok(group.gid));
        found.ok_or_else(|| answer.missing(format!("Group {key} does not exist")))
    }

    fn wanted_groups(&self, answer: &Answer) -> Result<BTreeSet<String>> {
        self.listed_groups().map(|key| Ok(self.find_group(answer, key)?.name)).collect()
    }

    fn create(&self, answer: &Answer) -> Result<Edits> {
        let (name, groups) = (quote(&self.name), self.wanted_groups(answer)?);
        let primary = self.group.as_ref().map(|key| self.find_group(answer, key)).transpose()?;
        let namesake = self.find_group(answer, &self.name).is_ok();
        let common = option("-u", self.uid)
            + &option("-s", self.shell.as_ref())
            + &option("-k", self.skeleton.as_ref().filter(|_| self.create_home));
        let settings = [
            self.umask.as_ref().filter(|_| self.create_home).map(|umask| format!("UMASK={umask}")),
            self.uid_min.map(|min| format!("UID_MIN={min}")),
            self.uid_max.map(|max| format!("UID_MAX={max}")),
        ];
        let settings: String = settings.into_iter().map(|setting| option("-K", setting)).collect();
        let mut edits = Edits::default();
        if let Some(home) = self.home.as_ref().filter(|_| self.create_home) {
            edits.commands.push(format!("mkdir -p \"$(dirname {})\"", quote(home)));
        }
        if answer.has("busybox") {
            if self.non_unique || !settings.is_empty() {
                return Err(needs_shadow("non_unique`, `umask`, `uid_min` or `uid_max"));
            }
            edits.commands.push(format!(
                "adduser -D{common}{}{}{}{} {name}",
                option("-G", primary.map(|group| group.name).or(namesake.then(|| self.name.clone()))),
                option("-g", self.comment.as_ref()),
                option("-h", self.home.as_ref()),
                flags(&[("-H", !self.create_home), ("-S", self.system)]),
            ));
        } else {
            edits.commands.push(format!(
                "useradd{common}{settings}{}{}{}{}{} {name}",
                flags(&[
                    ("-o", self.non_unique && self.uid.is_some()),
                    ("-N", namesake && primary.is_none()),
                    ("-m", self.create_home),
                    ("-M", !self.create_home),
                    ("-r", self.system),
                ]),
                option("-g", primary.map(|group| group.gid)),
                option("-G", Some(listed(&groups)).filter(|list| !list.is_empty())),
                option("-c", self.comment.as_ref()),
                option("-d", self.home.as_ref()),
            ));
        }
        edits.commands.extend(self.password.iter().map(|hash| self.set_password(hash)));
        // Refuses what BusyBox cannot do before the account is made, and not after.
        self.ageing(answer, &[], &mut Edits::default())?;
        edits.diffs.push(transition(format!("user {}", self.name), "absent", "present"));
        Ok(edits)
    }

    /// `printf` is part of the shell, so the hash is in no process's arguments.
    fn set_password(&self, hash: &str) -> String {
        let lock = if self.password_lock == Some(true) && !hash.starts_with('!') { "!" } else { "" };
        format!("printf '%s\\n' {} | chpasswd -e", quote(&format!("{}:{lock}{hash}", self.name)))
    }

    fn identity(&self, answer: &Answer, now: &Account, edits: &mut Edits) -> Result<()> {
        let gid = self.group.as_ref().map(|key| self.find_group(answer, key)).transpose()?;
        let mut options = String::new();
        for (what, flag, field, before, after) in [
            ("uid", "-u", None, now.uid.to_string(), self.uid.map(|uid| uid.to_string())),
            ("group", "-g", Some(4), now.gid.to_string(), gid.map(|group| group.gid.to_string())),
            ("comment", "-c", Some(5), now.comment.clone(), self.comment.clone()),
            ("home", "-d", Some(6).filter(|_| !self.move_home), now.home.clone(), self.home.clone()),
            ("shell", "-s", Some(7), now.shell.clone(), self.shell.clone()),
        ] {
            let Some(after) = after.filter(|after| *after != before) else { continue };
            if answer.has("busybox") {
                let field = field.ok_or_else(|| needs_shadow(what))?;
                edits.commands.push(rewrite_field("/etc/passwd", &quote(&self.name), field, &quote(&after)));
            } else {
                options += &option(flag, Some(&after));
                options += &flags(&[
                    ("-o", what == "uid" && self.non_unique),
                    ("-m", what == "home" && self.move_home),
                ]);
            }
            edits.diffs.push(transition(self.key(what), before, after));
        }
        if !options.is_empty() {
            edits.commands.push(format!("usermod{options} {}", quote(&self.name)));
        }
        Ok(())
    }

    fn membership(&self, answer: &Answer, edits: &mut Edits) -> Result<()> {
        let listing = answer.get("groups") + "\n" + &answer.get("named");
        let joined =
            listing.lines().filter_map(Group::parse).filter(|group| group.members.contains(&self.name));
        let before: BTreeSet<_> = joined.map(|group| group.name).collect();
        let mut after = self.wanted_groups(answer)?;
        if self.append || self.groups.is_none() {
            after.extend(before.iter().cloned());
        }
        if before == after {
            return Ok(());
        }
        let (name, added) = (quote(&self.name), &after - &before);
        if answer.has("busybox") {
            let each = |tool: &str, group: &String| format!("{tool} {name} {}", quote(group));
            edits.commands.extend(added.iter().map(|group| each("addgroup", group)));
            edits.commands.extend(before.difference(&after).map(|group| each("delgroup", group)));
        } else if self.append {
            edits.commands.push(format!("usermod -a -G {} {name}", quote(&listed(&added))));
        } else {
            edits.commands.push(format!("usermod -G {} {name}", quote(&listed(&after))));
        }
        edits.diffs.push(transition(self.key("groups"), listed(&before), listed(&after)));
        Ok(())
    }

    fn credentials(&self, answer: &Answer, edits: &mut Edits) -> Result<()> {
        let entry = answer.get("shadow");
        let shadow: Vec<_> = entry.split(':').collect();
        let Some(hash) = shadow.get(1) else {
            if self.password.is_none() && self.password_lock.is_none() && self.ages().next().is_none() {
                return Ok(());
            }
            return Err(Error::failed(format!("cannot read the shadow entry of {}", self.name))
                .help("passwords and expiry need `become: true`, and a local account"));
        };
        let (bare, locked) = (hash.trim_start_matches('!'), hash.starts_with('!'));
        let new = self.password.as_ref().filter(|new| {
            self.update_password == UpdatePassword::Always && new.trim_start_matches('!') != bare
        });
        if let Some(new) = new {
            edits.commands.push(self.set_password(new));
            edits.diffs.push(transition(self.key("password"), "(old)", "(new)"));
        // Unlocking an account that has no password would let anyone in.
        } else if self.password_lock == Some(!locked) && !(locked && bare.is_empty()) {
            let tool = match (answer.has("busybox"), locked) {
                (false, false) => "usermod -L",
                (false, true) => "usermod -U",
                (true, false) => "passwd -l",
                (true, true) => "passwd -u",
            };
            edits.commands.push(format!("{tool} {}", quote(&self.name)));
            edits.diffs.push(transition(self.key("password_lock"), locked, !locked));
        }
        self.ageing(answer, &shadow, edits)
    }

    /// Each limit that was given: its argument, flag of chage, field of the shadow entry, and days.
    fn ages(&self) -> impl Iterator<Item = (&'static str, &'static str, usize, i64)> {
        [
            ("password_expire_min", "-m", 3, self.password_expire_min),
            ("password_expire_max", "-M", 4, self.password_expire_max),
            ("password_expire_warn", "-W", 5, self.password_expire_warn),
            ("password_expire_account_disable", "-I", 6, self.password_expire_account_disable),
            ("expires", "-E", 7, self.expires.map(|seconds| (seconds / 86_400.0).floor() as i64)),
        ]
        .into_iter()
        .filter_map(|(what, flag, field, days)| Some((what, flag, field, days?.max(-1))))
    }

    fn ageing(&self, answer: &Answer, shadow: &[&str], edits: &mut Edits) -> Result<()> {
        for (what, flag, field, days) in self.ages() {
            let before = shadow.get(field).and_then(|days| days.parse().ok()).unwrap_or(-1);
            if before != days {
                if answer.has("busybox") {
                    return Err(needs_shadow(what));
                }
                edits.commands.push(format!("chage {flag} {days} {}", quote(&self.name)));
                edits.diffs.push(transition(self.key(what), before, days));
            }
        }
        Ok(())
    }

    fn make_home(&self, account: &Account) -> String {
        format!(
            "h={} s={} u={}\n\
             setting() {{ awk -v k=$1 '$1 == k {{ print $2 }}' /etc/login.defs 2>/dev/null; }}\n\
             m=; [ \"$u\" ] || {{ m=$(setting HOME_MODE); u=$(setting UMASK); }}\n\
             mkdir -p \"$(dirname \"$h\")\" && mkdir -m 700 \"$h\" || exit\n\
             [ ! -d \"$s\" ] || cp -RP \"$s/.\" \"$h\" || exit\n\
             chmod \"${{m:-$(printf %o $((0777 & ~0${{u:-22}})))}}\" \"$h\" && chown -hR {}:{} \"$h\"",
            quote(&account.home),
            quote(self.skeleton.as_deref().unwrap_or("/etc/skel")),
            quote(self.umask.as_deref().unwrap_or_default()),
            account.uid,
            account.gid,
        )
    }

    fn report(&self, seen: &Seen) -> Report {
        let mut report = Report::new().with("name", self.name.as_str()).with("state", self.state.name());
        if !self.state.wanted() {
            let acts = seen.made_or_removed || seen.account.is_some();
            return if acts { report.with("force", self.force).with("remove", self.remove) } else { report };
        }
        report = if seen.made_or_removed || seen.account.is_none() {
            report.with("system", self.system).with("create_home", self.create_home)
        } else {
            report.with("append", self.append).with("move_home", self.move_home)
        };
        if let Some(hash) = &self.password {
            report = report.with("password", "NOT_LOGGING_PASSWORD");
            if !hash.is_empty() && !hash.starts_with(['$', '!', '*']) {
                report = report.warn("`password` does not look like a hash: use the password_hash filter");
            }
        }
        if let Some(groups) = &self.groups {
            report = report.with("groups", groups.join(","));
        }
        let Some(account) = &seen.account else { return report };
        let report = report
            .with("uid", account.uid)
            .with("group", account.gid)
            .with("comment", account.comment.as_str())
            .with("home", account.home.as_str())
            .with("shell", account.shell.as_str());
        self.key.describe(report, &seen.answer)
    }
}

fn listed(groups: &BTreeSet<String>) -> String {
    groups.iter().map(String::as_str).collect::<Vec<_>>().join(",")
}

impl Module for User {
    type Seen = Seen;

    fn check(&self) -> Result<()> {
        check_account_name("name", &self.name)?;
        self.group.iter().try_for_each(|group| check_account_name("group", group))?;
        self.listed_groups().try_for_each(|group| check_account_name("groups", group))?;
        for (argument, value) in [
            ("comment", &self.comment),
            ("home", &self.home),
            ("shell", &self.shell),
            ("password", &self.password),
        ] {
            value.iter().try_for_each(|value| check_field(argument, value))?;
        }
        if [&self.home, &self.skeleton].into_iter().flatten().any(|path| !path.starts_with('/')) {
            return Err(Error::invalid("`home` and `skeleton` must be absolute paths"));
        }
        if self.umask.as_ref().is_some_and(|umask| !umask.bytes().all(|digit| matches!(digit, b'0'..=b'7'))) {
            return Err(Error::invalid("`umask` must be an octal number, such as '0027'"));
        }
        if self.append && self.groups.is_none() {
            return Err(Error::invalid("`append` needs `groups`"));
        }
        Ok(())
    }

    async fn observe(&self, look: &Look) -> Result<Seen> {
        let named = self.listed_groups().chain(self.group.as_deref()).chain([self.name.as_str()]);
        let mut text = format!(
            "{LOOKUP}n={}; a=$(pv_entry passwd \"$n\"); pv_field account \"$a\"\n\
             h=${{a%:*}}; h=${{h##*:}}; [ -e \"$h\" ] || [ -L \"$h\" ] || pv_field homeless\n\
             pv_field named; for g in{}; do pv_entry group \"$g\"; done\n",
            quote(&self.name),
            words(named),
        );
        if self.groups.is_some() {
            text += "pv_field groups; cat /etc/group\n";
        }
        if self.password.is_some() || self.password_lock.is_some() || self.ages().next().is_some() {
            text += "pv_field shadow; pv_entry shadow \"$n\"\n";
        }
        let answer = ask(look, &(text + &self.key.probe())).await?;
        Ok(Seen {
            account: Account::parse(&answer.get("account"), &self.name),
            answer,
            made_or_removed: look.done(&self.label()).is_some(),
            key_is_new: look.done(UserKey::LABEL).is_some(),
        })
    }

    fn plan(&self, seen: Seen) -> Result<Plan> {
        let (answer, name, report) = (&seen.answer, &self.name, self.report(&seen));
        let mut work = Work::default();
        match (self.state, &seen.account) {
            (Presence::Absent, None) => {}
            (Presence::Absent, Some(_)) => {
                let tool = if answer.has("busybox") {
                    format!("deluser{}", flags(&[("--remove-home", self.remove)]))
                } else {
                    format!("userdel{}", flags(&[("-f", self.force), ("-r", self.remove)]))
                };
                let step = account::step(answer, self.label(), &[tool + &words([name])]);
                work.add(step, [transition(format!("user {name}"), "present", "absent")]);
            }
            (Presence::Present, None) => {
                let edits = self.create(answer)?;
                work.add(account::step(answer, self.label(), &edits.commands), edits.diffs);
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
                } else if self.create_home && answer.has("homeless") && account.home.starts_with('/') {
                    let step = answer.step(
                        "accounts",
                        format!("make {}", account.home),
                        script(&self.make_home(account)),
                    );
                    work.add(step, [transition(&account.home, "absent", "directory")]);
                } else if !seen.key_is_new {
                    self.key.generate(answer, account, self.force, &mut work)?;
                }
            }
        }
        Ok(work.round(report))
    }
}
