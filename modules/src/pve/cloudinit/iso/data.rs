//! The four files of a NoCloud seed, and the ISO's name, which stands for all of them.

use pvbook_cluster::sha256;
use pvbook_cluster::volume::{CloudInitDump, stand_in};
use pvbook_converge::{AtArgument, Error, Guest, Json, Map, Observer, Pve, Result, UNKNOWN};

use super::CloudinitIso;
use crate::pve::cloudinit::regen::vendor_edit::VendorWork;
use crate::pve::guest::cloud_init::inputs::{self, slow_hash};
use crate::pve::guest::cloud_init::{content, delivery, isos, vendor};
use crate::pve::guest::settings::password;

/// The task's own parts, checked.
pub(super) struct Given {
    user: Option<Vec<u8>>,
    network: Option<Vec<u8>>,
    vendor: Option<Vec<u8>>,
    meta: Map,
    warnings: Vec<String>,
}

pub(super) struct Seed {
    given: Given,
    /// `pvbook-ci-VMID-INSTANCE-ALL.iso`, with hashes of the instance-id and of all the inputs.
    pub file_name: String,
    instance: String,
    /// The task's `meta_data` sets the instance-id.
    pub has_own_id: bool,
    /// Why the guest would not get all of the VM's data.
    pub problems: Vec<Error>,
    pub warnings: Vec<String>,
}

/// JSON is YAML, and keeps `"yes"` and `"0644"` text.
fn yaml(header: &str, value: &Json) -> Vec<u8> {
    format!("{header}{value:#}\n").into_bytes()
}

fn bytes(name: &str, header: &str, value: Option<&Json>) -> Result<Option<Vec<u8>>> {
    match value {
        None => Ok(None),
        Some(Json::String(text)) => Ok(Some(content::clean(text.clone().into_bytes()))),
        Some(map @ Json::Object(_)) => Ok(Some(yaml(header, map))),
        Some(_) => Err(Error::invalid(format!("`{name}` takes text or a map")).at(name)),
    }
}

fn map(observer: &Observer, name: &str, bytes: &[u8]) -> Result<Map> {
    match observer.parse_yaml(&String::from_utf8_lossy(bytes)) {
        Ok(Json::Object(map)) => Ok(map),
        Ok(_) => Err(Error::invalid(format!("`{name}` must be a YAML map")).at(name)),
        Err(error) => Err(Error::invalid(format!("`{name}` is not valid YAML: {error}")).at(name)),
    }
}

/// The task's user data, if it is not for cloud-init and so takes no header.
fn for_another_program(task: &CloudinitIso) -> Result<Option<Vec<u8>>> {
    if task.raw
        && let Some(Json::String(text)) = &task.user_data
    {
        return Ok(Some(text.clone().into_bytes()));
    }
    let bytes = bytes("user_data", "", task.user_data.as_ref())?;
    let is_talos_map = task
        .user_data
        .as_ref()
        .is_some_and(|map| map.get("machine").and(map.get("version")).is_some());
    Ok(bytes.filter(|bytes| {
        task.raw
            || is_talos_map
            || (!content::has_header(bytes) && content::is_for_another_program(bytes))
    }))
}

impl CloudinitIso {
    /// The text of each part that the task gives, checked, under its name in `cicustom`.
    pub(crate) fn parts(&self, observer: &Observer) -> Result<Vec<(&'static str, String)>> {
        let given = Given::read(self, observer)?;
        let mut parts = Vec::new();
        for (part, data) in [
            ("user", given.user),
            ("network", given.network),
            ("vendor", given.vendor),
        ] {
            parts.extend(data.map(|data| (part, String::from_utf8_lossy(&data).into_owned())));
        }
        Ok(parts)
    }
}

/// The part of an ISO's name that stands for an instance-id from `meta_data`.
fn hash_of_own_id(observer: &Observer, guest: &Guest, id: &Json) -> Result<String> {
    slow_hash(observer, guest, &id.to_string())
}

/// Whether the ISO `name` was built with this instance-id in its `meta_data`.
pub(crate) fn has_instance_id(
    observer: &Observer,
    guest: &Guest,
    name: &str,
    id: &str,
) -> Result<bool> {
    let hash = hash_of_own_id(observer, guest, &id.into())?;
    Ok(name.starts_with(&format!("{}{hash}-", isos::prefix(guest.vmid))))
}

impl Given {
    pub fn read(task: &CloudinitIso, observer: &Observer) -> Result<Self> {
        let mut warnings = Vec::new();
        let mut config = |name: &str, value: Option<&Json>| {
            let is_user_data = name == "user_data";
            if is_user_data && let Some(bytes) = for_another_program(task)? {
                return Ok(Some(bytes));
            }
            let Some(bytes) = bytes(name, "#cloud-config\n", value)? else {
                return Ok(None);
            };
            if !content::has_header(&bytes) && !bytes.trim_ascii().is_empty() {
                let problem =
                    format!("cloud-init would ignore `{name}`: its first line is no header");
                let help = "begin it with `#cloud-config`, or `#!/bin/sh` for a script; for a file's content, \
                            use `lookup('file', ...)`; user data for another program takes `raw: true`";
                return Err(Error::invalid(problem).help(help).at(name));
            }
            warnings.extend(content::check(observer, &format!("`{name}`"), &bytes).at(name)?);
            Ok(Some(bytes))
        };
        let user = config("user_data", task.user_data.as_ref())?;
        let vendor = config("vendor_data", task.vendor_data.as_ref())?;
        let network = bytes("network_data", "", task.network_data.as_ref())?;
        if let Some(network) = &network {
            let network = map(observer, "network_data", network)?;
            if !["version", "network", "config"]
                .iter()
                .any(|key| network.contains_key(*key))
            {
                return Err(Error::invalid("`network_data` has no `version`")
                    .help("give `version: 1` or `version: 2`")
                    .at("network_data"));
            }
        }
        let meta = match bytes("meta_data", "", task.meta_data.as_ref())? {
            Some(meta) => map(observer, "meta_data", &meta)?,
            None => Map::new(),
        };
        Ok(Self {
            user,
            network,
            vendor,
            meta,
            warnings,
        })
    }
}

/// The settings of the VM and the keys of the vendor data that would not reach the guest.
fn problems(given: &Given, observer: &Observer, guest: &Guest) -> Vec<Error> {
    let mut problems = Vec::new();
    for (part, data) in [("user", &given.user), ("network", &given.network)] {
        let void = delivery::settings_in(guest, part);
        if data.is_some() && !void.is_empty() {
            let argument = format!("{part}_data");
            problems
                .push(delivery::voided(guest, &format!("`{argument}`"), part, &void).at(argument));
        }
    }
    if guest.get("cicustom").is_some() {
        let error = Error::setup(format!("the ISO of {guest} voids its cicustom"));
        problems.push(error.help(
            "give the snippets to this task, and remove the setting with `delete: cicustom`",
        ));
    }
    if given.user.is_none()
        && let Some(data) = &given.vendor
        && let Some(error) = vendor::check(observer, guest, "`vendor_data`", data)
    {
        problems.push(error.at("vendor_data"));
    }
    problems
}

impl Seed {
    /// PVE's own parts enter the name by the settings that they are made from, which a forecast knows too.
    pub async fn observe(
        mut given: Given,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
    ) -> Result<Self> {
        let generates = given.user.is_none() || given.network.is_none();
        let default = if inputs::is_windows(guest) {
            "configdrive2"
        } else {
            "nocloud"
        };
        let format = guest.get("citype").unwrap_or(default);
        if generates && format != "nocloud" {
            return Err(Error::failed(format!(
                "PVE writes the data of {guest} as {format}, which is not NoCloud"
            ))
            .help("set `citype: nocloud`, or give both `user_data` and `network_data`"));
        }
        // In a plan, a new NIC's MAC address is not known, and so neither is a hash of the network data.
        let mut is_unknown = given.network.is_none() && inputs::has_unknown_mac(guest);
        let user = match &given.user {
            Some(bytes) => sha256(bytes),
            None => {
                let stored = password::stored(pve, guest).await?;
                if let Some(stored) = &stored {
                    // A new password is stored with a random salt, unless it is a hash already or is for Windows
                    // (qemu-server, `update_vm_api`).
                    let awaits_salt = guest.has_foreseen_password()
                        && !password::is_hash(stored)
                        && !inputs::is_windows(guest);
                    is_unknown |= awaits_salt || stored.contains(UNKNOWN);
                }
                // A Windows guest's password is stored plain, and so is not in the fingerprint.
                format!(
                    "{} {stored:?}",
                    inputs::of_generated(guest, "user", stored.as_deref())
                )
            }
        };
        let network = given
            .network
            .as_deref()
            .map_or_else(|| inputs::of_generated(guest, "network", None), sha256);
        let id = slow_hash(observer, guest, &format!("{user} {network}"))?;
        let own_id = given
            .meta
            .get("instance-id")
            .map(|id| hash_of_own_id(observer, guest, id))
            .transpose()?;
        given
            .meta
            .entry("instance-id")
            .or_insert_with(|| format!("pvbook-{}-{id}", guest.vmid).into());
        if !guest.name().is_empty() {
            given
                .meta
                .entry("local-hostname")
                .or_insert_with(|| guest.name().into());
        }
        let vendor = given.vendor.as_deref().map(sha256).unwrap_or_default();
        let meta = Json::Object(given.meta.clone());
        let all = slow_hash(observer, guest, &format!("{id} {vendor} {meta}"))?;
        let shown = |hash: String| if is_unknown { stand_in(hash) } else { hash };
        let has_own_id = own_id.is_some();
        let instance_hash = own_id.unwrap_or_else(|| shown(id));
        let instance = format!("{}{instance_hash}-", isos::prefix(guest.vmid));
        let all = shown(all);
        let problems = problems(&given, observer, guest);
        let warnings = std::mem::take(&mut given.warnings);
        Ok(Self {
            given,
            file_name: format!("{instance}{all}.iso"),
            instance,
            has_own_id,
            problems,
            warnings,
        })
    }

    /// What the guest does with the ISO's other parts than user and network data. It reads the meta data at every boot.
    pub fn vendor_work(&self, observer: &Observer) -> VendorWork {
        let mut work = VendorWork::of(observer, self.given.vendor.as_deref().unwrap_or_default());
        work.every_boot += &Json::Object(self.given.meta.clone()).to_string();
        work
    }

    /// Whether the ISO `volid` has the same instance-id.
    pub fn is_instance_of(&self, volid: &str) -> bool {
        volid.contains(&self.instance)
    }

    pub async fn files(
        self,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
    ) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let Given {
            user,
            network,
            vendor,
            meta,
            ..
        } = self.given;
        let mut files = vec![("meta-data", yaml("", &meta.into()))];
        if let Some(vendor) = vendor {
            files.push(("vendor-data", vendor));
        }
        let has_addresses = guest.config.keys().any(|key| key.starts_with("ipconfig"));
        for (file, part, given) in [
            ("user-data", "user", user),
            ("network-config", "network", network),
        ] {
            match given {
                Some(bytes) => files.push((file, bytes)),
                // With no network data at all, cloud-init uses DHCP on the first NIC.
                None if observer.check_mode() || (part == "network" && !has_addresses) => {}
                None => files.push((file, generated(pve, guest, part).await?)),
            }
        }
        Ok(files)
    }
}

async fn generated(pve: &Pve<'_>, guest: &Guest, part: &str) -> Result<Vec<u8>> {
    let dump = pve.read(CloudInitDump(guest, part)).await?;
    if dump.is_empty() {
        return Err(Error::failed(format!(
            "PVE gives no {part} data for {guest}"
        )));
    }
    Ok(dump.into_bytes())
}
