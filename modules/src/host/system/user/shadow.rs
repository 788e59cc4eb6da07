//! The commands that set an account's password, lock and expiry.

use pvbook_converge::{Error, Result};
use pvbook_remote::quote;

use super::edits::Edits;
use super::{UpdatePassword, User};
use crate::host::admin::{Answer, transition};
use crate::host::system::account::needs_shadow;

/// Reports the shadow entry of `$n`. A local account may have none, and then its hash is in `/etc/passwd`.
pub(super) const ENTRY: &str = r#"s=$(pv_entry shadow "$n")
[ "$s" ] || [ ! -r /etc/shadow ] || s=$(n=$n awk -F: '$1 == ENVIRON["n"] { print $1 ":" $2; exit }' /etc/passwd)
pv_field shadow "$s"
"#;

/// Whether `password` is a hash in a form of crypt(5), or a mark for no password.
pub(super) fn looks_hashed(password: &str) -> bool {
    let hash = password.trim_start_matches(['!', '*']);
    if hash.is_empty() {
        return true;
    }
    let ["", method, .., digest] = hash.split('$').collect::<Vec<_>>()[..] else {
        return false;
    };
    let is_whole = match method {
        "1" => digest.len() == 22,
        "5" | "y" => digest.len() == 43,
        "6" => digest.len() == 86,
        _ => true,
    };
    is_whole
        && digest
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "./=".contains(c))
}

impl User {
    /// Whether the task gives anything that the shadow entry holds.
    pub(super) fn needs_entry(&self) -> bool {
        self.password.is_some() || self.password_lock.is_some() || self.ages().next().is_some()
    }

    /// `printf` is part of the shell, so the hash is in no process's arguments.
    pub(super) fn set_password(&self, hash: &str) -> String {
        let lock = if self.password_lock == Some(true) && !hash.starts_with('!') {
            "!"
        } else {
            ""
        };
        format!(
            "printf '%s\\n' {} | chpasswd -e",
            quote(&format!("{}:{lock}{hash}", self.name))
        )
    }

    pub(super) fn credentials(&self, answer: &Answer, edits: &mut Edits) -> Result<()> {
        let entry = answer.get("shadow");
        let shadow: Vec<_> = entry.split(':').collect();
        let Some(hash) = shadow.get(1) else {
            if !self.needs_entry() {
                return Ok(());
            }
            return Err(
                Error::failed(format!("cannot read the shadow entry of {}", self.name))
                    .help("passwords and expiry need `become: true`, and a local account"),
            );
        };
        let bare = hash.trim_start_matches('!');
        let locked = hash.starts_with('!');
        let new = self.password.as_ref().filter(|new| {
            self.update_password == UpdatePassword::Always && new.trim_start_matches('!') != bare
        });
        // A `password` that begins with `!` asks for a lock, also where the hash behind it is the same.
        let locks_by_password = self.update_password == UpdatePassword::Always
            && self
                .password
                .as_ref()
                .is_some_and(|new| new.starts_with('!'));
        let wanted_lock = match self.password_lock {
            None if locks_by_password => Some(true),
            given => given,
        };
        if let Some(new) = new {
            edits.commands.push(self.set_password(new));
            edits
                .diffs
                .push(transition(self.key("password"), "(old)", "(new)"));
        // Unlocking an account that has no password would let anyone in.
        } else if wanted_lock == Some(!locked) && !(locked && bare.is_empty()) {
            let tool = match (answer.has("busybox"), locked) {
                (false, false) => "usermod -L",
                (false, true) => "usermod -U",
                (true, false) => "passwd -l",
                (true, true) => "passwd -u",
            };
            edits.commands.push(format!("{tool} {}", quote(&self.name)));
            edits
                .diffs
                .push(transition(self.key("password_lock"), locked, !locked));
        }
        self.ageing(answer, &shadow, edits)
    }

    /// Each limit that was given: its argument, flag of chage, field of the shadow entry, and days.
    fn ages(&self) -> impl Iterator<Item = (&'static str, &'static str, usize, i64)> {
        [
            ("password_expire_min", "-m", 3, self.password_expire_min),
            ("password_expire_max", "-M", 4, self.password_expire_max),
            ("password_expire_warn", "-W", 5, self.password_expire_warn),
            (
                "password_expire_account_disable",
                "-I",
                6,
                self.password_expire_account_disable,
            ),
            (
                "expires",
                "-E",
                7,
                self.expires
                    .map(|seconds| (seconds / 86_400.0).floor() as i64),
            ),
        ]
        .into_iter()
        .filter_map(|(what, flag, field, days)| Some((what, flag, field, days?.max(-1))))
    }

    pub(super) fn ageing(&self, answer: &Answer, shadow: &[&str], edits: &mut Edits) -> Result<()> {
        for (what, flag, field, days) in self.ages() {
            let stored = shadow.get(field);
            let before = stored.and_then(|days| days.parse().ok()).unwrap_or(-1);
            if before != days || stored.is_none() {
                if answer.has("busybox") {
                    return Err(needs_shadow(what));
                }
                let name = quote(&self.name);
                // Each makes the entry if there is none, and usermod gives it the limits of login.defs.
                if stored.is_none() && what == "expires" {
                    edits.commands.push(format!("usermod -e '' {name}"));
                }
                edits.commands.push(format!("chage {flag} {days} {name}"));
                edits.diffs.push(transition(self.key(what), before, days));
            }
        }
        Ok(())
    }
}
