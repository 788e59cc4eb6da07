//! What cloud-init does to a guest's SSH files once for each instance-id (cloud-init: config/cc_ssh.py).

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use sha1::{Digest, Sha1};

use super::Guest;
use crate::yaml;

pub(crate) const DEFAULT_USER: &str = "debian";
pub(crate) const IMAGE_PASSWD: &str = "root:x:0:0:root:/root:/bin/bash\n";
const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key.pub";

impl Guest {
    /// A file on its disk, as text. It is empty if there is none.
    pub fn file(&self, path: &str) -> String {
        self.files
            .get(path)
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
            .unwrap_or_default()
    }

    /// Makes new host keys and the user's account, and adds the authorized keys. It removes no key and no account.
    pub(super) fn set_up_ssh(&mut self) {
        let Some(image) = self.received() else { return };
        let read = |text: &str| yaml::read::<Value>(text).unwrap_or_default();
        let (user_data, vendor_data) = (read(&image.user_data), read(&image.vendor_data));
        let setting = |name: &str| {
            user_data
                .get(name)
                .or(vendor_data.get(name))
                .cloned()
                .unwrap_or_default()
        };
        let seed = Sha1::digest(format!(
            "{} {} {}",
            self.vmid,
            self.boots.len(),
            image.instance_id
        ));

        if setting("ssh_deletekeys") != false || !self.files.contains_key(HOST_KEY) {
            let mut key = b"\0\0\0\x0bssh-ed25519\0\0\0\x20".to_vec();
            key.extend(seed.iter().cycle().take(32));
            let made = format!("ssh-ed25519 {} root@guest\n", STANDARD.encode(key));
            self.files.insert(
                HOST_KEY.into(),
                self.behaviour.host_key.clone().unwrap_or(made).into(),
            );
        }

        let user = setting("user").as_str().unwrap_or(DEFAULT_USER).to_owned();
        let listed = setting("ssh_authorized_keys");
        let keys: Vec<&str> = listed
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect();
        if user != "root" {
            let passwd = self
                .files
                .entry("/etc/passwd".into())
                .or_insert_with(|| IMAGE_PASSWD.into());
            let entry = format!("{user}:x:1000:1000::/home/{user}:/bin/bash\n");
            if !String::from_utf8_lossy(passwd).contains(&format!("\n{entry}")) {
                passwd.extend(entry.bytes());
            }
            self.authorize(&format!("/home/{user}"), &keys, "");
        }
        let refusal = format!(
            r#"no-port-forwarding,command="echo 'Please login as the user \"{user}\" rather than the user \"root\".';exit 142" "#
        );
        self.authorize(
            "/root",
            &keys,
            if setting("disable_root") == false {
                ""
            } else {
                &refusal
            },
        );
    }

    /// A key that is there already is rewritten.
    fn authorize(&mut self, home: &str, keys: &[&str], options: &str) {
        let path = format!("{home}/.ssh/authorized_keys");
        let mut lines: Vec<String> = self.file(&path).lines().map(str::to_owned).collect();
        for key in keys {
            let Some(base64) = key.split_whitespace().find(|word| word.starts_with("AAAA")) else {
                continue;
            };
            lines.retain(|line| !line.contains(base64));
            lines.push(format!("{options}{key}"));
        }
        self.files.insert(
            path,
            lines
                .iter()
                .flat_map(|line| [line, "\n"])
                .collect::<String>()
                .into(),
        );
    }
}
