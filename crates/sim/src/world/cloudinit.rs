//! Builds cloud-init images. Every `citype` is built as NoCloud.

use std::net::Ipv4Addr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::property::{self, Nic};
use super::{Config, Files, World, split_file_volid};
use crate::Version;
use crate::error::{Outcome, die};

pub(crate) const DRIVE_SIZE: u64 = 4 << 20;

/// The cloud-init keys, apart from `ipconfigN`.
pub(crate) const KEYS: [&str; 8] = [
    "cicustom",
    "cipassword",
    "citype",
    "ciuser",
    "ciupgrade",
    "nameserver",
    "searchdomain",
    "sshkeys",
];

/// Where each node's resolver settings are kept once they have been changed.
pub(crate) const DNS_FILE: &str = "resolv.conf";

/// The contents of a cloud-init drive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloudInitImage {
    pub instance_id: String,
    pub user_data: String,
    pub network_data: String,
    pub vendor_data: String,
    pub meta_data: String,
}

pub(crate) fn is_key(key: &str) -> bool {
    KEYS.contains(&key) || property::slot(key, "ipconfig").is_some()
}

/// Whether Proxmox VE stores this password as it is. It does not know `$y$` or `$2b$`.
pub(crate) fn is_hash(password: &str) -> bool {
    let rest = ["$1$", "$5$", "$6$", "$2a$", "$2y$"]
        .iter()
        .find_map(|scheme| password.strip_prefix(scheme));
    rest.and_then(|rest| rest.rsplit_once('$'))
        .is_some_and(|(salt, hash)| !salt.is_empty() && !hash.is_empty())
}

/// SHA-256 crypt with a new salt.
pub(crate) fn hash_password(password: &str, random: &mut fastrand::Rng) -> String {
    const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let salt: String = (0..8).map(|_| random.alphanumeric()).collect();
    let digest = sha_crypt::sha256_crypt(
        password.as_bytes(),
        salt.as_bytes(),
        sha_crypt::Params::RECOMMENDED,
    );
    let byte = |index: usize| usize::from(digest[index]);
    // The scheme writes its digest in groups of three bytes, each ten apart, then the last two.
    let groups = (0..10).map(|n| n * 21).map(|n| {
        (
            byte(n % 30) << 16 | byte((n + 10) % 30) << 8 | byte((n + 20) % 30),
            4,
        )
    });
    let sextets = groups
        .chain([(byte(31) << 8 | byte(30), 3)])
        .flat_map(|(bits, n)| (0..n).map(move |i| bits >> (6 * i)));
    format!(
        "$5${salt}${}",
        sextets
            .map(|bits| char::from(ALPHABET[bits & 63]))
            .collect::<String>()
    )
}

pub(crate) fn user_data(config: &Config, vmid: u32, version: Version) -> String {
    let name = config
        .get("name")
        .map_or_else(|| format!("VM{vmid}"), String::from);
    let (hostname, fqdn) = match (name.split_once('.'), config.get("searchdomain")) {
        (Some((host, _)), _) => (host, name.clone()),
        (None, Some(domain)) => (name.as_str(), format!("{name}.{domain}")),
        (None, None) => (name.as_str(), name.clone()),
    };
    let mut text =
        format!("#cloud-config\nhostname: {hostname}\nmanage_etc_hosts: true\nfqdn: {fqdn}\n");
    let as_root = config.get("ciuser") == Some("root");
    text.extend(config.get("ciuser").map(|user| format!("user: {user}\n")));
    text.extend(as_root.then_some("disable_root: False\n"));
    text.extend(
        config
            .get("cipassword")
            .map(|password| format!("password: {password}\n")),
    );
    if let Some(keys) = config.get("sshkeys") {
        text += "ssh_authorized_keys:\n";
        let keys = percent_decode_str(keys).decode_utf8_lossy();
        text.extend(
            keys.split('\n')
                .filter(|key| !key.trim().is_empty())
                .map(|key| format!("  - {key}\n")),
        );
    }
    text += "chpasswd:\n  expire: False\n";
    text.extend((!as_root).then_some("users:\n  - default\n"));
    let upgrade = version < Version(8, 0) || config.get("ciupgrade") != Some("0");
    text.extend(upgrade.then_some("package_upgrade: true\n"));
    text
}

fn subnets(ipconfig: &Config) -> Vec<String> {
    let gateway = |key| {
        ipconfig
            .get(key)
            .map(|gateway| format!("  gateway: '{gateway}'"))
    };
    let mut lines = Vec::new();
    // A gateway beside a dynamic address passes the API, and then voids the whole setting.
    let dynamic = |key| {
        ipconfig
            .get(key)
            .is_some_and(|address| !address.contains('/'))
    };
    if (ipconfig.has("gw") && dynamic("ip")) || (ipconfig.has("gw6") && dynamic("ip6")) {
        return lines;
    }
    match ipconfig.get("ip").map(|ip| ip.split_once('/')) {
        Some(Some((address, prefix))) => {
            let host_bits = 32u32.saturating_sub(prefix.parse().unwrap_or(32));
            let mask = Ipv4Addr::from(u32::MAX.checked_shl(host_bits).unwrap_or(0));
            lines.extend([
                "- type: static".into(),
                format!("  address: '{address}'"),
                format!("  netmask: '{mask}'"),
            ]);
            lines.extend(gateway("gw"));
        }
        Some(None) => lines.push("- type: dhcp4".into()),
        None if !ipconfig.has("ip6") => {
            lines.extend(["- type: dhcp4".into(), "- type: dhcp6".into()])
        }
        None => {}
    }
    match ipconfig.get("ip6") {
        Some("dhcp") => lines.push("- type: dhcp6".into()),
        Some("auto") => lines.push("- type: ipv6_slaac".into()),
        Some(address) => {
            lines.extend(["- type: static6".into(), format!("  address: '{address}'")]);
            lines.extend(gateway("gw6"));
        }
        None => {}
    }
    lines
}

pub(crate) fn network_data(config: &Config, node_dns: &Config) -> String {
    let mut lines = Vec::new();
    for (key, nic) in config {
        let Some(index) = property::slot(key, "net") else {
            continue;
        };
        let Some(ipconfig) = config.get(&format!("ipconfig{index}")) else {
            continue;
        };
        let mac = Nic::parse(nic).mac.to_lowercase();
        lines.extend([
            "- type: physical".into(),
            format!("  name: eth{index}"),
            format!("  mac_address: '{mac}'"),
        ]);
        lines.push("  subnets:".into());
        lines.extend(
            subnets(&property::parse(ipconfig, ""))
                .iter()
                .map(|line| format!("  {line}")),
        );
    }
    lines.push("- type: nameserver".into());
    let servers = ["dns1", "dns2", "dns3"]
        .map(|key| node_dns.get(key).unwrap_or_default())
        .join(" ");
    let search = node_dns.get("search").unwrap_or_default();
    for (heading, key, fallback) in [
        ("address", "nameserver", servers.as_str()),
        ("search", "searchdomain", search),
    ] {
        lines.push(format!("  {heading}:"));
        // Split on white space only, so a list with commas reaches the guest as one broken entry.
        lines.extend(
            config
                .get(key)
                .unwrap_or(fallback)
                .split_whitespace()
                .map(|item| format!("  - '{item}'")),
        );
    }
    lines
        .iter()
        .fold("version: 1\nconfig:\n".to_owned(), |text, line| {
            text + "    " + line + "\n"
        })
}

pub(crate) fn meta_data(user_data: &str, network_data: &str) -> String {
    format!(
        "instance-id: {}\n",
        hex::encode(Sha1::digest([user_data, network_data].concat()))
    )
}

impl World {
    /// The node's resolver settings, which a guest gets when it names none.
    pub(crate) fn node_dns(&self, node: &str) -> Config {
        let usual = || {
            [("dns1", "192.0.2.53"), ("search", "example.com")]
                .into_iter()
                .collect()
        };
        self.objects
            .get(DNS_FILE, node)
            .cloned()
            .unwrap_or_else(usual)
    }

    fn read_snippet(
        &self,
        files: &Files,
        node: &str,
        volid: Option<&str>,
    ) -> Outcome<Option<String>> {
        let Some(volid) = volid else { return Ok(None) };
        if split_file_volid(volid).is_some_and(|(_, content, _)| content != "snippets") {
            return die(format!("{volid} is not in the snippets directory"));
        }
        let path = files.existing(self, node, volid)?;
        match Files::read(&path)? {
            bytes if bytes.len() > 1 << 20 => {
                die(format!("file '{}' too long - aborting", path.display()))
            }
            bytes => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        }
    }

    /// Rebuilds the VM's cloud-init drive from its current configuration. Without a drive, does nothing.
    pub fn rebuild_cloudinit(&mut self, files: &Files, vmid: u32) -> Outcome {
        let guest = self.guest(vmid)?;
        let (config, node) = (&guest.config, guest.node.clone());
        let Some((_, drive)) = config.cloudinit_drive() else {
            return Ok(());
        };
        let custom = property::parse(config.get("cicustom").unwrap_or_default(), "");
        let read = |part| self.read_snippet(files, &node, custom.get(part));
        let network_data =
            read("network")?.unwrap_or_else(|| network_data(config, &self.node_dns(&node)));
        let user_data = read("user")?.unwrap_or_else(|| user_data(config, vmid, self.version));
        let meta_data = read("meta")?.unwrap_or_else(|| meta_data(&user_data, &network_data));
        let vendor_data = read("vendor")?.unwrap_or_default();
        if user_data.len() + network_data.len() + meta_data.len() + vendor_data.len() > 3 << 20 {
            return die("Cloud-Init sum of snippets too big (> 3 MiB)");
        }
        let instance_id = meta_data
            .lines()
            .find_map(|line| line.strip_prefix("instance-id:"));
        let instance_id = instance_id.map_or("nocloud", str::trim).to_owned();
        if self.volume(&node, &drive.file).is_none() {
            self.adopt_volume(&node, &drive.file, DRIVE_SIZE)?;
        }
        if let Some(volume) = self.volume_mut(&node, &drive.file) {
            volume.cloud_init = Some(CloudInitImage {
                instance_id,
                user_data,
                network_data,
                vendor_data,
                meta_data,
            });
        }
        self.guest_mut(vmid)?.cloudinit_before.clear();
        Ok(())
    }
}
