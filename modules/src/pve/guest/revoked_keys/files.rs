//! Finding the `authorized_keys` files that cloud-init has written to (cloud-init: config/cc_ssh.py, ssh_util.py).

use std::collections::BTreeSet;

use pvbook_converge::{Error, Result};

use super::access::Access;
use super::record;
use crate::pve::guest::common::Description;

/// A file, and the revoked keys in it.
pub(super) struct Holder {
    pub path: String,
    pub keys: BTreeSet<String>,
}

struct Layout {
    passwd: String,
    /// sshd's `AuthorizedKeysFile` patterns, and the file that cloud-init falls back to.
    patterns: BTreeSet<String>,
}

impl Layout {
    async fn read(access: &Access<'_>) -> Result<Self> {
        let passwd = access.read("/etc/passwd").await?;
        if passwd.is_empty() {
            return Err(Error::failed("it has no /etc/passwd"));
        }
        let mut patterns = BTreeSet::from([".ssh/authorized_keys".to_owned()]);
        for line in access.read("/etc/ssh/sshd_config").await?.lines() {
            let mut words = line.split_whitespace();
            if words
                .next()
                .is_some_and(|keyword| keyword.eq_ignore_ascii_case("AuthorizedKeysFile"))
            {
                patterns.extend(words.map(str::to_owned));
            }
        }
        Ok(Self { passwd, patterns })
    }

    fn paths_of(&self, user: &str) -> BTreeSet<String> {
        let entry = self
            .passwd
            .lines()
            .find(|line| line.split(':').next() == Some(user));
        let Some(home) = entry.and_then(|entry| entry.split(':').nth(5)) else {
            return BTreeSet::new();
        };
        let path = |pattern: &String| {
            let path = pattern
                .replace("%h", home)
                .replace("%u", user)
                .replace("%%", "%");
            if path.starts_with('/') {
                path
            } else {
                format!("{}/{path}", home.trim_end_matches('/'))
            }
        };
        self.patterns.iter().map(path).collect()
    }
}

/// The account that cloud-init makes when `ciuser` is unset.
async fn default_user(access: &Access<'_>) -> Result<Option<String>> {
    let settings = access
        .observer
        .parse_yaml(&access.read("/etc/cloud/cloud.cfg").await?)?;
    Ok(settings
        .pointer("/system_info/default_user/name")
        .and_then(|name| name.as_str())
        .map(str::to_owned))
}

/// cloud-init gives root every key too, behind a command that prints `Please login as the user \"NAME\"`.
fn user_named_by_roots_copy(line: &str) -> Option<String> {
    let (_, rest) = line.split_once(r#"login as the user \""#)?;
    rest.split('\\').next().map(str::to_owned)
}

/// The fingerprints of the keys in the snippets that cloud-init last ran with. A key that has moved from `sshkeys`
/// to a snippet is not revoked, and cloud-init would not add it a second time.
pub(super) async fn keys_from_snippets(access: &Access<'_>) -> Result<BTreeSet<String>> {
    let guest = access.guest;
    let mut keys = BTreeSet::new();
    for part in ["user", "vendor"] {
        // `sshkeys` overrides the keys of vendor data.
        let overridden =
            !record::has_snippet(guest, "user") && !record::configured_keys(guest).is_empty();
        if overridden || !record::has_snippet(guest, part) {
            continue;
        }
        let text = access
            .read(&format!("/var/lib/cloud/instance/{part}-data.txt"))
            .await?;
        for line in text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
        {
            let words = line.split([' ', '\t', '"', '\'', ',', ']']);
            keys.extend(words.filter_map(record::key_in).map(record::fingerprint));
        }
    }
    Ok(keys)
}

/// The files that still hold one of the `revoked` fingerprints. Other accounts are not looked at: the same key
/// there is not cloud-init's doing.
pub(super) async fn holders(
    access: &Access<'_>,
    description: &Description,
    revoked: &BTreeSet<String>,
) -> Result<Vec<Holder>> {
    let layout = Layout::read(access).await?;
    let mut users = BTreeSet::from_iter(access.guest.get("ciuser").map(str::to_owned));
    for account in record::accounts(description) {
        let user = match account {
            Some(name) => Some(name),
            None => default_user(access).await?,
        };
        if let Some(user) = user {
            users.insert(user);
        }
    }
    let examine = async |path: String, users: &mut BTreeSet<String>| -> Result<Holder> {
        let mut keys = BTreeSet::new();
        for line in access.read(&path).await?.lines() {
            if let Some(key) =
                record::key_in(line).filter(|key| revoked.contains(&record::fingerprint(key)))
            {
                keys.insert(key.to_owned());
                users.extend(user_named_by_roots_copy(line));
            }
        }
        Ok(Holder { path, keys })
    };
    let mut holders = Vec::new();
    for path in layout.paths_of("root") {
        holders.push(examine(path, &mut users).await?);
    }
    users.remove("root");
    for path in users.iter().flat_map(|user| layout.paths_of(user)) {
        holders.push(examine(path, &mut BTreeSet::new()).await?);
    }
    holders.retain(|holder| !holder.keys.is_empty());
    // Root's copy names an account, so it goes last.
    holders.reverse();
    Ok(holders)
}
