//! The keys of vendor data that never take effect.
//!
//! Cloud-init merges vendor data beneath user data. Maps merge, and for anything else, lists included, the user
//! data's value wins (cloud-init, `ConfigMerger` in `helpers.py`).

use pvbook_converge::{Error, Guest, Json, Map, Observer};
use pvbook_pve::sshkeys;
use serde_json::json;

use super::content;

/// The cloud-config that PVE generates for the VM (qemu-server, `cloudinit_userdata`), its password masked.
fn generated(guest: &Guest) -> Map {
    let name = guest.name();
    let (hostname, fqdn) = match (name.split_once('.'), guest.get("searchdomain")) {
        (Some((hostname, _)), _) => (hostname, name.to_owned()),
        (None, Some(domain)) => (name, format!("{name}.{domain}")),
        (None, None) => (name, name.to_owned()),
    };
    let mut config = Map::new();
    let mut set = |key: &str, value: Json| config.insert(key.to_owned(), value);
    set("hostname", hostname.into());
    set("fqdn", fqdn.into());
    set("manage_etc_hosts", true.into());
    set("chpasswd", json!({ "expire": false }));
    for (setting, key) in [("ciuser", "user"), ("cipassword", "password")] {
        if let Some(value) = guest.get(setting) {
            set(key, value.into());
        }
    }
    if let Some(keys) = guest.get("sshkeys") {
        set("ssh_authorized_keys", sshkeys::decode(keys).into());
    }
    if guest.get("ciuser") == Some("root") {
        set("disable_root", false.into());
    } else {
        set("users", json!(["default"]));
    }
    if guest.get("ciupgrade") != Some("0") {
        set("package_upgrade", true.into());
    }
    config
}

fn overridden(user: &Map, vendor: &Map) -> Vec<String> {
    let mut keys = Vec::new();
    for (key, value) in vendor {
        match (user.get(key), value) {
            (Some(Json::Object(winner)), Json::Object(inner)) => {
                keys.extend(
                    overridden(winner, inner)
                        .iter()
                        .map(|inner| format!("{key}.{inner}")),
                );
            }
            (Some(winner), _) if winner != value => keys.push(key.clone()),
            _ => {}
        }
    }
    keys
}

/// The error for vendor data that PVE's own user data overrides. One's own user data is not judged, as overriding
/// vendor data is what it is for.
pub(crate) fn check(
    observer: &Observer,
    guest: &Guest,
    what: &str,
    vendor: &[u8],
) -> Option<Error> {
    let keys = overridden(&generated(guest), &content::cloud_config(observer, vendor)?);
    if keys.is_empty() {
        return None;
    }
    let error = Error::setup(format!(
        "{guest} would not get {} from {what}, as PVE's own user data overrides them",
        keys.join(", ")
    ));
    Some(error.help(
        "use `ciuser`, `cipassword`, `sshkeys` and `ciupgrade` instead, or give the file as user \
         data, which replaces PVE's",
    ))
}
