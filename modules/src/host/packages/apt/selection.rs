//! Which of the named packages apt-get has to see, judged from dpkg's database.

use pvbook_converge::{Observer, Result};
use pvbook_remote::quote;

use super::{Apt, State};
use crate::host::admin::{Answer, query, words};
use crate::host::packages::dpkg::{DATABASE, JOURNAL, LOCKS, Package};
use crate::host::packages::listed;

const LISTS: &str = r#"pv_field now; date +%s
pv_field updated; stat -c %Y /var/lib/apt/lists /var/lib/apt/periodic/update-success-stamp 2>/dev/null
pv_field lists; stat -L -c '%n %s %Y' /var/lib/apt/lists/*_* 2>/dev/null
"#;

/// A name, with `=` or `>=` and a version, or two empty strings.
pub(super) fn parts(spec: &str) -> (&str, &str, &str) {
    let cut = |sign| {
        spec.split_once(sign)
            .map(|(name, version)| (name, sign, version))
    };
    cut(">=").or(cut("=")).unwrap_or((spec, "", ""))
}

fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?', '['])
}

fn matches(pattern: &str, text: &str) -> bool {
    pattern == text
        || (is_pattern(pattern)
            && glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(text)))
}

impl Apt {
    pub(super) fn probe(&self) -> String {
        let mut text = format!(
            "{DATABASE}{JOURNAL}{LOCKS}{LISTS}pv_field automatic; cat /var/lib/apt/extended_states\n"
        );
        let release = self.release_option();
        for spec in listed(&self.name) {
            let (name, sign, version) = parts(spec);
            let stem = quote(name.split(['*', '?', '[']).next().unwrap_or(name));
            let name = quote(name);
            if sign == ">=" {
                text += &format!(
                    "ok() {{ dpkg --compare-versions \"$2\" ge {} && pv_field $1 {}; }} 2>/dev/null\n\
                     ok recent \"$(dpkg-query -W -f '${{Version}}' {name})\" ||\n\
                     ok obtainable \"$(apt-cache{release} policy {name} | sed -n 's/^  Candidate: \\([0-9]\\)/\\1/p')\"\n",
                    quote(version),
                    quote(spec)
                );
            }
            if self.state != State::Absent && is_pattern(parts(spec).0) {
                text += &format!("o=\"$o$(apt-cache pkgnames {stem})\n\"\n");
            }
        }
        format!("o=\n{text}pv_field offered \"$o\"")
    }

    /// The specs that apt-get has to see, and the named packages that are installed already.
    pub(super) fn partition_by_need(&self, answer: &Answer) -> Result<(Vec<String>, Vec<String>)> {
        let database = Package::all(answer);
        let offered = answer.get("offered");
        let native = format!(":{}", answer.get("architecture"));
        let mut pending = Vec::new();
        let mut already_installed = Vec::new();
        for spec in listed(&self.name) {
            let (pattern, sign, version) = parts(spec);
            let pattern = pattern.strip_suffix(&native).unwrap_or(pattern);
            let good = |package: &&Package| match sign {
                "=" => matches(version, &package.version),
                ">=" => answer
                    .fields
                    .all("recent")
                    .any(|recent| recent == spec.as_bytes()),
                _ => true,
            };
            if self.state == State::Absent {
                let found = database
                    .iter()
                    .filter(|package| matches(pattern, &package.name))
                    .filter(good);
                pending.extend(
                    found
                        .filter(|package| package.is_removable(self.purge))
                        .map(|package| package.name.clone()),
                );
                continue;
            }
            let names: Vec<_> = if is_pattern(pattern) {
                offered
                    .lines()
                    .filter(|name| matches(pattern, name))
                    .collect()
            } else {
                vec![pattern]
            };
            if names.is_empty() {
                return Err(answer.missing(format!("No package(s) matching '{pattern}' available")));
            }
            for name in names {
                let installed = database
                    .iter()
                    .find(|package| package.name == name && package.is_installed());
                let satisfied = installed.filter(good).is_some();
                if let Some(package) = installed {
                    already_installed.push(package.name.clone());
                }
                if self.only_upgrade && installed.is_none() {
                    // apt-get passes over it, unless there is no such package.
                    pending.push(name.to_owned());
                    continue;
                }
                // `name=1.*` asks for the newest version that matches.
                let follows_pattern = sign == "=" && is_pattern(version);
                if satisfied && self.state == State::Present && !follows_pattern {
                    continue;
                }
                if sign == ">="
                    && !satisfied
                    && !answer
                        .fields
                        .all("obtainable")
                        .any(|one| one == spec.as_bytes())
                {
                    return Err(
                        answer.missing(format!("no available installation candidate for {spec}"))
                    );
                }
                pending.push(if sign == "=" {
                    format!("{name}={version}")
                } else {
                    name.to_owned()
                });
            }
        }
        Ok((pending, already_installed))
    }
}

/// Leaves out each name that is no real package, and that an installed one provides.
pub(super) async fn drop_provided(
    observer: &Observer,
    answer: &Answer,
    pending: &mut Vec<String>,
) -> Result<()> {
    let database = if pending.is_empty() {
        Vec::new()
    } else {
        Package::all(answer)
    };
    let provided = |name: &String| database.iter().any(|package| package.provides(name));
    if pending.iter().any(provided) {
        let names = words(pending.iter().filter(|name| provided(name)));
        let real = query(observer, &format!("pv_field real; apt-cache show{names}"))
            .await?
            .get("real");
        pending.retain(|name| {
            !provided(name)
                || real
                    .lines()
                    .any(|line| line.strip_prefix("Package: ") == Some(name))
        });
    }
    Ok(())
}
