//! What the modules for Debian's tools share: dpkg's database, its locks, and apt's lists.

use std::time::Duration;

use pvbook_converge::{Diff, Step, Wait};
use pvbook_remote::Script;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::host::admin::{Answer, script};

/// Longer than Ansible's minute, as cloud-init upgrades a new VM for longer than that.
pub(super) fn lock_seconds() -> u32 {
    300
}

/// Reports a lock that another process holds, without taking it. On btrfs and overlays the device in
/// `/proc/locks` is not the one that `stat` gives, so the holder's open files settle it.
pub(super) const LOCKS: &str = r#"for f in dpkg/lock-frontend dpkg/lock apt/lists/lock; do
  f=/var/lib/$f; i=$(stat -c %i $f 2>/dev/null) || continue
  for p in $(awk -v i="$i" '$2 == "POSIX" && $6 ~ ":" i "$" { print $5 }' /proc/locks); do
    for d in /proc/$p/fd/*; do [ ! "$d" -ef $f ] || pv_field locked $f; done
  done
done
"#;

pub(super) fn lock_wait(answer: &Answer, seconds: u32) -> Option<Wait> {
    if !answer.has("locked") || answer.check_mode {
        return None;
    }
    let wait = Wait::new(format!("the lock {}, which another process holds", answer.get("locked")))
        .at_most(Duration::from_secs(seconds.into()))
        .help("cloud-init or unattended-upgrades may be at work; apt's `lock_timeout` sets how long to wait");
    Some(wait)
}

/// A step that runs `text` as [`waiting_for_lock`] does.
pub(super) fn step(answer: &Answer, label: impl Into<String>, seconds: u32, text: &str) -> Step {
    answer.step("packages", label, waiting_for_lock(seconds, text))
}

/// A script in which `pv_retry_if_locked COMMAND` repeats a command that finds a lock taken after all.
pub(super) fn waiting_for_lock(seconds: u32, text: &str) -> Script {
    let text = format!(
        "export DEBIAN_FRONTEND=noninteractive DEBIAN_PRIORITY=critical\n\
         pv_retry_if_locked() {{\n\
         pv_left={seconds}\n\
         while :; do\n\
         {{ pv_said=$(\"$@\" 2>&1 >&4 4>&- </dev/null); pv_rc=$?; }} 4>&1\n\
         case $pv_rc:$pv_left:$pv_said in\n\
         0:*|$pv_rc:0:*) break;;\n\
         *'Could not get lock'*|*'locked by another process'*) pv_left=$((pv_left - 1)); sleep 1;;\n\
         *) break;;\n\
         esac\n\
         done\n\
         [ -z \"$pv_said\" ] || printf '%s\\n' \"$pv_said\" >&2; return $pv_rc\n\
         }}\n{text}"
    );
    script(&text)
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Retries {
    /// How often to try updating the package lists. The default is 5.
    update_cache_retries: Option<u32>,
    /// The most seconds between two tries. The default is 12.
    update_cache_retry_max_delay: Option<u32>,
}

impl Retries {
    /// Defines `pv_update`. Without Error-Mode, apt takes an unreachable mirror for a success.
    pub fn function(&self) -> String {
        format!(
            "pv_update() {{\n\
             pv_try=1 pv_delay=1\n\
             until pv_retry_if_locked apt-get update -q -o APT::Update::Error-Mode=any; do\n\
             [ $pv_try -lt {} ] || return 1\n\
             [ $pv_delay -le {most} ] || pv_delay={most}\n\
             sleep $pv_delay; pv_try=$((pv_try + 1)) pv_delay=$((pv_delay * 2))\n\
             done\n\
             }}\n",
            self.update_cache_retries.unwrap_or(5),
            most = self.update_cache_retry_max_delay.unwrap_or(12),
        )
    }
}

pub(super) const DATABASE: &str = r#"pv_need dpkg-query 'this module is for Debian and its kin'
pv_field architecture; dpkg --print-architecture; pv_field database
dpkg-query -W -f '${Package}\t${Architecture}\t${Version}\t${db:Status-Status}\t${Provides}\n' || exit
"#;

/// Reports that dpkg's journal has entries, which is how apt tells that dpkg was interrupted
/// (`debSystem::CheckUpdates`). It also has them while dpkg runs.
pub(super) const JOURNAL: &str =
    "set -- /var/lib/dpkg/updates/[0-9]*; [ ! -e \"$1\" ] || pv_field journal\n";

/// A diff for each package that dpkg has begun to install and not finished.
pub(super) fn unfinished(answer: &Answer) -> Vec<Diff> {
    let mut diffs = Vec::new();
    for package in Package::all(answer) {
        if !matches!(
            package.status.as_str(),
            "installed" | "not-installed" | "config-files"
        ) {
            diffs.push(Diff::value(
                package.name,
                Some(package.status),
                Some("finished".into()),
            ));
        }
    }
    diffs
}

/// A package that dpkg knows.
pub(super) struct Package {
    /// With `:architecture` if that is a foreign one.
    pub name: String,
    pub version: String,
    status: String,
    provides: Vec<String>,
}

impl Package {
    pub fn all(answer: &Answer) -> Vec<Self> {
        let native = answer.get("architecture");
        let parse = |line: &str| {
            let [name, architecture, version, status, provides] =
                line.split('\t').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let foreign = architecture != native && architecture != "all";
            Some(Self {
                name: if foreign {
                    format!("{name}:{architecture}")
                } else {
                    name.to_owned()
                },
                version: version.to_owned(),
                status: status.to_owned(),
                provides: provides
                    .split(", ")
                    .filter_map(|one| one.split(' ').next())
                    .map(str::to_owned)
                    .collect(),
            })
        };
        answer.get("database").lines().filter_map(parse).collect()
    }

    pub fn is_installed(&self) -> bool {
        matches!(
            self.status.as_str(),
            "installed" | "triggers-pending" | "triggers-awaited"
        )
    }

    /// Whether removing it, or purging it, has anything to take away.
    pub fn is_removable(&self, purge: bool) -> bool {
        self.status != "not-installed" && (purge || self.status != "config-files")
    }

    pub fn provides(&self, name: &str) -> bool {
        self.is_installed() && self.provides.iter().any(|provided| provided == name)
    }
}

/// The changes that `apt-get --simulate` printed.
pub(super) fn transaction(output: &str) -> Vec<Diff> {
    let mut diffs: Vec<Diff> = Vec::new();
    for line in output.lines() {
        let mut words = line.split(' ').peekable();
        let (Some(verb), Some(name)) = (words.next(), words.next()) else {
            continue;
        };
        let old = words
            .next_if(|word| word.starts_with('['))
            .map(|word| word.trim_matches(['[', ']']).to_owned());
        let new = words
            .next()
            .and_then(|word| word.strip_prefix('('))
            .map(str::to_owned);
        diffs.push(match verb {
            "Inst" => Diff::value(name, old, new),
            "Remv" | "Purg" => Diff::value(name, old.or(Some("configuration files".into())), None),
            "Conf" if diffs.iter().all(|diff| diff.key != name) => {
                Diff::value(name, Some("unconfigured".into()), new)
            }
            "Del" => Diff::value(format!("the download of {name}"), Some("kept".into()), None),
            _ => continue,
        });
    }
    diffs
}
