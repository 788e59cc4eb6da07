//! The commands that make an account, and that change its fields, groups and home.

use std::collections::BTreeSet;

use pvbook_converge::{Diff, Result};
use pvbook_remote::quote;

use super::User;
use crate::host::admin::{Answer, flags, option, transition};
use crate::host::system::account::{Account, Group, needs_shadow, rewrite_field};

/// Commands, and what they change.
#[derive(Default)]
pub(super) struct Edits {
    pub commands: Vec<String>,
    pub diffs: Vec<Diff>,
}

/// `home` or `shell` as the target has expanded it, if the task gives it.
fn wanted_path(answer: &Answer, argument: &str) -> Option<String> {
    answer.fields.line(&format!("wanted_{argument}"))
}

impl User {
    fn find_group(&self, answer: &Answer, key: &str) -> Result<Group> {
        let listing = answer.get("named");
        let mut groups = listing.lines().filter_map(Group::parse);
        let found = groups.find(|group| group.name == key || key.parse() == Ok(group.gid));
        found.ok_or_else(|| answer.missing(format!("Group {key} does not exist")))
    }

    fn wanted_groups(&self, answer: &Answer) -> Result<BTreeSet<String>> {
        self.listed_groups()
            .map(|key| Ok(self.find_group(answer, key)?.name))
            .collect()
    }

    pub(super) fn create(&self, answer: &Answer) -> Result<Edits> {
        let name = quote(&self.name);
        let groups = self.wanted_groups(answer)?;
        let primary = self
            .group
            .as_ref()
            .map(|key| self.find_group(answer, key))
            .transpose()?;
        let has_group_of_same_name = self.find_group(answer, &self.name).is_ok();
        let common = option("-u", self.uid)
            + &option("-s", wanted_path(answer, "shell"))
            + &option("-k", self.skeleton.as_ref().filter(|_| self.create_home));
        let settings = [
            self.umask
                .as_ref()
                .filter(|_| self.create_home)
                .map(|umask| format!("UMASK={umask}")),
            self.uid_min.map(|min| format!("UID_MIN={min}")),
            self.uid_max.map(|max| format!("UID_MAX={max}")),
        ];
        let settings: String = settings
            .into_iter()
            .map(|setting| option("-K", setting))
            .collect();
        let mut edits = Edits::default();
        let home = wanted_path(answer, "home");
        if let Some(home) = &home
            && self.create_home
        {
            edits
                .commands
                .push(format!("mkdir -p \"$(dirname {})\"", quote(home)));
        }
        if answer.has("busybox") {
            if self.non_unique || !settings.is_empty() {
                return Err(needs_shadow("non_unique`, `umask`, `uid_min` or `uid_max"));
            }
            let primary_name = match primary {
                Some(group) => Some(group.name),
                None if has_group_of_same_name => Some(self.name.clone()),
                None => None,
            };
            edits.commands.push(format!(
                "adduser -D{common}{}{}{}{} {name}",
                option("-G", primary_name),
                option("-g", self.comment.as_ref()),
                option("-h", home),
                flags(&[("-H", !self.create_home), ("-S", self.system)]),
            ));
        } else {
            // Where login.defs sets HOME_MODE, useradd ignores UMASK. Before shadow 4.8.1 it refuses HOME_MODE.
            let home_mode = self
                .home_mode()
                .map(|mode| {
                    format!(
                        " $(grep -qs ^HOME_MODE /etc/login.defs && echo -K HOME_MODE=0{mode:o})"
                    )
                })
                .unwrap_or_default();
            edits.commands.push(format!(
                "useradd{common}{settings}{home_mode}{}{}{}{}{} {name}",
                flags(&[
                    ("-o", self.non_unique && self.uid.is_some()),
                    ("-N", has_group_of_same_name && primary.is_none()),
                    ("-m", self.create_home),
                    ("-M", !self.create_home),
                    ("-r", self.system),
                ]),
                option("-g", primary.map(|group| group.gid)),
                option("-G", Some(listed(&groups)).filter(|list| !list.is_empty())),
                option("-c", self.comment.as_ref()),
                option("-d", home),
            ));
        }
        if let Some(hash) = &self.password {
            edits.commands.push(self.set_password(hash));
        }
        // Refuses what BusyBox cannot do before the account is made, and not after.
        self.ageing(answer, &[""; 9], &mut Edits::default())?;
        edits.diffs.push(transition(
            format!("user {}", self.name),
            "absent",
            "present",
        ));
        Ok(edits)
    }

    pub(super) fn identity(&self, answer: &Answer, now: &Account, edits: &mut Edits) -> Result<()> {
        let gid = self
            .group
            .as_ref()
            .map(|key| self.find_group(answer, key))
            .transpose()?;
        let mut options = String::new();
        for (what, flag, field, before, after) in [
            (
                "uid",
                "-u",
                None,
                now.uid.to_string(),
                self.uid.map(|uid| uid.to_string()),
            ),
            (
                "group",
                "-g",
                Some(4),
                now.gid.to_string(),
                gid.map(|group| group.gid.to_string()),
            ),
            (
                "comment",
                "-c",
                Some(5),
                now.comment.clone(),
                self.comment.clone(),
            ),
            (
                "home",
                "-d",
                if self.move_home { None } else { Some(6) },
                now.home.clone(),
                wanted_path(answer, "home"),
            ),
            (
                "shell",
                "-s",
                Some(7),
                now.shell.clone(),
                wanted_path(answer, "shell"),
            ),
        ] {
            let Some(after) = after.filter(|after| *after != before) else {
                continue;
            };
            if answer.has("busybox") {
                let field = field.ok_or_else(|| needs_shadow(what))?;
                edits.commands.push(rewrite_field(
                    "/etc/passwd",
                    &quote(&self.name),
                    field,
                    &quote(&after),
                ));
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
            edits
                .commands
                .push(format!("usermod{options} {}", quote(&self.name)));
        }
        Ok(())
    }

    pub(super) fn membership(&self, answer: &Answer, edits: &mut Edits) -> Result<()> {
        let listing = answer.get("groups") + "\n" + &answer.get("named");
        let joined = listing
            .lines()
            .filter_map(Group::parse)
            .filter(|group| group.members.contains(&self.name));
        let before: BTreeSet<_> = joined.map(|group| group.name).collect();
        let mut after = self.wanted_groups(answer)?;
        if self.append || self.groups.is_none() {
            after.extend(before.iter().cloned());
        }
        if before == after {
            return Ok(());
        }
        let name = quote(&self.name);
        let added = &after - &before;
        if answer.has("busybox") {
            let each = |tool: &str, group: &String| format!("{tool} {name} {}", quote(group));
            edits
                .commands
                .extend(added.iter().map(|group| each("addgroup", group)));
            edits.commands.extend(
                before
                    .difference(&after)
                    .map(|group| each("delgroup", group)),
            );
        } else if self.append {
            edits
                .commands
                .push(format!("usermod -a -G {} {name}", quote(&listed(&added))));
        } else {
            edits
                .commands
                .push(format!("usermod -G {} {name}", quote(&listed(&after))));
        }
        edits.diffs.push(transition(
            self.key("groups"),
            listed(&before),
            listed(&after),
        ));
        Ok(())
    }

    pub(super) fn make_home(&self, account: &Account) -> String {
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
}

fn listed(groups: &BTreeSet<String>) -> String {
    groups
        .iter()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(",")
}
