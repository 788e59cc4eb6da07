//! What new vendor data does to a guest that has booted.
//!
//! Vendor data is no part of the instance-id (qemu-server, `nocloud_gen_metadata`). Under the same id cloud-init reads
//! it at every boot, but repeats only the modules whose frequency is `PER_ALWAYS`. So the marker keeps two hashes of
//! it: one of the work for a first boot, which an edit cannot bring about, and one of the work for every boot.

use pvbook_cluster::sha256;
use pvbook_converge::{Error, Guest, Json, Map, Observer, Pve, Result};

use crate::pve::guest::cloud_init::{content, delivery, inputs};
use crate::pve::guest::common::Description;

/// The keys that the `PER_ALWAYS` modules read (cloud-init, `config/cc_*.py`).
const EVERY_BOOT: &[&str] = &[
    "bootcmd",
    "chef",
    "create_hostname_file",
    "disable_ec2_metadata",
    "final_message",
    "fqdn",
    "growpart",
    "hostname",
    "manage_etc_hosts",
    "prefer_fqdn_over_hostname",
    "preserve_hostname",
    "resize_rootfs",
    "zypper",
];
/// This key asks for no work. It says what to leave alone when the instance-id next changes.
const FOR_THE_NEXT_INSTANCE: &str = "ssh_deletekeys";

/// What vendor data asks for, as text to compare. Each is empty if there is no such work.
#[derive(Default)]
pub(crate) struct VendorWork {
    pub first_boot: String,
    pub every_boot: String,
}

/// How that differs from the marker's record.
#[derive(Default)]
pub(crate) struct VendorEdit {
    /// It asks for new work that only a new instance does.
    pub needs_new_instance: bool,
    /// The guest would do something else at its next boot.
    pub needs_reboot: bool,
}

impl VendorWork {
    pub fn of(observer: &Observer, data: &[u8]) -> Self {
        let text = String::from_utf8_lossy(data);
        if let Some(mut config) = content::cloud_config(observer, data) {
            config.retain(|key, _| key != FOR_THE_NEXT_INSTANCE);
            let (every_boot, first_boot) = config
                .into_iter()
                .partition(|(key, _)| EVERY_BOOT.contains(&&**key));
            Self {
                first_boot: canonical(first_boot),
                every_boot: canonical(every_boot),
            }
        } else if text.starts_with("#!") {
            Self {
                first_boot: sha256(data),
                ..Self::default()
            }
        } else if text.starts_with("#cloud-boothook") {
            Self {
                every_boot: sha256(data),
                ..Self::default()
            }
        } else if text.trim().is_empty() || is_empty_cloud_config(observer, &text) {
            Self::default()
        } else {
            // An archive, an include or a template may hold either kind.
            Self {
                first_boot: sha256(data),
                every_boot: sha256(data),
            }
        }
    }

    /// The value for the marker. It matches only for the same `carrier`, such as the name of an ISO.
    pub fn fingerprint(&self, observer: &Observer, guest: &Guest, carrier: &str) -> Result<String> {
        let hash = |work: &str| match work {
            "" => Ok(String::new()),
            work => inputs::slow_hash(observer, guest, &format!("{carrier} {work}")),
        };
        Ok(format!(
            "{}:{}",
            hash(&self.first_boot)?,
            hash(&self.every_boot)?
        ))
    }

    /// Without a record, all of the work counts as new.
    pub fn compare(&self, observer: &Observer, guest: &Guest, carrier: &str) -> Result<VendorEdit> {
        let description = Description::of(guest)?;
        let recorded = description.field(inputs::VENDOR_WORK).unwrap_or_default();
        let (old_first_boot, old_every_boot) = recorded.split_once(':').unwrap_or_default();
        let fingerprint = self.fingerprint(observer, guest, carrier)?;
        let (first_boot, every_boot) = fingerprint.split_once(':').unwrap_or_default();
        Ok(VendorEdit {
            needs_new_instance: !first_boot.is_empty() && first_boot != old_first_boot,
            needs_reboot: every_boot != old_every_boot,
        })
    }
}

fn canonical(config: Map) -> String {
    if config.is_empty() {
        return String::new();
    }
    let mut config = Json::Object(config);
    config.sort_all_objects();
    config.to_string()
}

fn is_empty_cloud_config(observer: &Observer, text: &str) -> bool {
    text.lines().next() == Some("#cloud-config")
        && observer
            .parse_yaml(text)
            .is_ok_and(|config| config.is_null())
}

/// Refuses first-boot work that a running guest will not do. A stopped one may never have booted, which PVE does not
/// record, so for that this returns a warning. `meta` says where the task's user can set an instance-id.
pub(crate) async fn not_repeated(pve: &Pve<'_>, guest: &Guest, meta: &str) -> Result<String> {
    let problem = Error::setup(format!(
        "the new vendor data of {guest} keeps its instance-id, so a guest that has booted does \
         not do its first-boot work, such as `packages` and `runcmd`"
    ))
    .help(format!(
        "to have the guest redo its first boot, give it a new `instance-id` in {meta}; if the \
         edit is meant only for new VMs, set `keep_instance: true`"
    ));
    if pve.power(guest).await?.running {
        Err(problem)
    } else {
        Ok(delivery::as_warning(&problem))
    }
}
