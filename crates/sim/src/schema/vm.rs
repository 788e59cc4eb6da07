//! The keys of a VM's configuration, and the formats of its property strings.

use super::{
    Kind, Param, Properties, boolean, formats, formatted, int, list, number, one_of, param,
    pattern, props, text,
};
use crate::Version;
use crate::world::property::NIC_MODELS;

const VOLUME: &[Param] = &[
    formatted("file", formats::drive_file)
        .default_key()
        .required(),
    param("volume", Kind::Alias("file")),
];

const DISK: &[Param] = &[
    formatted("size", formats::disk_size),
    formatted("import-from", formats::drive_file),
];

const FORMAT: Param = one_of("format", "raw|qcow|qed|qcow2|vmdk|cloop");

const DRIVE: &[Param] = &[
    FORMAT,
    one_of("media", "cdrom|disk"),
    one_of("aio", "native|threads|io_uring"),
    one_of("cache", "none|writethrough|writeback|unsafe|directsync"),
    one_of("discard", "ignore|on"),
    one_of("rerror", "ignore|report|stop"),
    one_of("werror", "enospc|ignore|report|stop"),
    boolean("backup|replicate|shared|snapshot|detect_zeroes"),
    formatted("serial", formats::urlencoded).max_length(60),
    int("bps|bps_rd|bps_wr|iops|iops_rd|iops_wr|iops_max|iops_rd_max|iops_wr_max"),
    int("bps_max_length|bps_rd_max_length|bps_wr_max_length|bps_rd_length|bps_wr_length").min(1),
    int("iops_max_length|iops_rd_max_length|iops_wr_max_length|iops_rd_length|iops_wr_length")
        .min(1),
    number("mbps|mbps_rd|mbps_wr|mbps_max|mbps_rd_max|mbps_wr_max"),
    int("cyls|heads|secs").before(9, 0),
    one_of("trans", "none|lba|auto").before(9, 0),
];

const EMULATED: &[Param] = &[boolean("ssd"), pattern("wwn", "0x[0-9a-fA-F]{16}")];
const PARAVIRTUAL: &[Param] = &[boolean("iothread|ro")];
const SCSI_ONLY: &[Param] = &[
    int("queues").min(2),
    boolean("scsiblock"),
    text("vendor|product").since(8, 2),
];

const IDE: Properties = &[
    VOLUME,
    DISK,
    DRIVE,
    EMULATED,
    &[formatted("model", formats::urlencoded)],
];
const SATA: Properties = &[VOLUME, DISK, DRIVE, EMULATED];
const SCSI: Properties = &[VOLUME, DISK, DRIVE, EMULATED, PARAVIRTUAL, SCSI_ONLY];
const VIRTIO: Properties = &[VOLUME, DISK, DRIVE, PARAVIRTUAL];
const EFI: Properties = &[
    VOLUME,
    DISK,
    &[
        FORMAT,
        one_of("efitype", "2m|4m"),
        boolean("pre-enrolled-keys"),
        text("ms-cert").since(9, 1),
    ],
];
const TPM: Properties = &[
    VOLUME,
    DISK,
    &[one_of("version", "v1.2|v2.0"), FORMAT.since(9, 1)],
];

const NET: Properties = &[&[
    one_of("model", NIC_MODELS).default_key().required(),
    param(NIC_MODELS, Kind::NicModel),
    formatted("macaddr", formats::mac),
    formatted("bridge", formats::bridge),
    boolean("firewall|link_down"),
    int("mtu").range(1, 65520),
    int("queues").range(0, 64),
    number("rate").min(0),
    int("tag").range(1, 4094),
    pattern("trunks", "[0-9]+(-[0-9]+)?(;[0-9]+(-[0-9]+)?)*"),
]];

const IPCONFIG: Properties = &[&[
    formatted("ip", formats::ipv4_config),
    formatted("gw", formats::ipv4).requires("ip"),
    formatted("ip6", formats::ipv6_config),
    formatted("gw6", formats::ipv6).requires("ip6"),
]];

const HOSTPCI: Properties = &[&[
    pattern("host", r"(([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?)(;([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?)*")
        .default_key(),
    formatted("mapping", formats::config_id).since(8, 0),
    boolean("pcie|rombar|x-vga|legacy-igd"),
    text("romfile|mdev"),
    pattern("vendor-id|device-id|sub-vendor-id|sub-device-id", "0x[0-9a-fA-F]{4}"),
    one_of("driver", "vfio|keep").since(9, 0),
]];

const AGENT: Properties = &[&[
    boolean("enabled").default_key().required(),
    boolean("fstrim_cloned_disks|freeze-fs-on-backup"),
    boolean("freeze-fs|guest-fsfreeze").since(9, 1),
    one_of("type", "virtio|isa"),
]];

const CPU: Properties = &[&[
    text("cputype").default_key(),
    pattern("flags", "[+-][a-zA-Z0-9_.-]+(;[+-][a-zA-Z0-9_.-]+)*"),
    boolean("hidden"),
    text("hv-vendor-id|phys-bits|reported-model"),
    int("guest-phys-bits|level").since(9, 0),
]];

const MACHINE_TYPES: &str = r"pc|pc(-i440fx)?-[0-9]+(\.[0-9]+)+(\+pve[0-9]+)?(\.pxe)?|q35|pc-q35-[0-9]+(\.[0-9]+)+(\+pve[0-9]+)?(\.pxe)?|virt(-[0-9]+(\.[0-9]+)+)?(\+pve[0-9]+)?";

const MACHINE: Properties = &[&[
    pattern("type", MACHINE_TYPES).default_key(),
    one_of("viommu", "intel|virtio"),
    boolean("enable-s3|enable-s4").since(8, 4),
    number("aw-bits").since(9, 0),
]];

const VGA: Properties = &[&[
    one_of(
        "type",
        "cirrus|qxl|qxl2|qxl3|qxl4|none|serial0|serial1|serial2|serial3|std|virtio|virtio-gl|vmware",
    )
    .default_key(),
    int("memory").range(4, 512),
    one_of("clipboard", "vnc").since(8, 1),
]];

const SMBIOS: Properties = &[&[
    pattern("uuid", "[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}"),
    pattern(
        "version|serial|manufacturer|product|sku|family",
        "[A-Za-z0-9+/]+={0,2}",
    ),
    boolean("base64"),
]];

const NUMA: Properties = &[&[
    text("cpus").required(),
    text("hostnodes"),
    number("memory"),
    one_of("policy", "preferred|bind|interleave"),
]];
const RNG: Properties = &[&[
    one_of("source", "/dev/urandom|/dev/random|/dev/hwrng")
        .default_key()
        .required(),
    int("max_bytes|period"),
]];
const USB: Properties = &[&[
    text("host").default_key(),
    text("mapping").since(8, 0),
    boolean("usb3"),
]];
const VIRTIOFS: Properties = &[&[
    formatted("dirid", formats::config_id)
        .default_key()
        .required(),
    one_of("cache", "auto|always|metadata|never"),
    boolean("direct-io|expose-acl|expose-xattr"),
]];
const WATCHDOG: Properties = &[&[
    one_of("model", "i6300esb|ib700").default_key(),
    one_of("action", "reset|shutdown|poweroff|pause|debug|none"),
]];
const AUDIO: Properties = &[&[
    one_of("device", "ich9-intel-hda|intel-hda|AC97").required(),
    one_of("driver", "spice|none"),
]];
const BOOT: Properties = &[&[
    pattern("legacy", "[acdn]{1,4}").default_key(),
    list("order", formats::boot_device),
]];

const KEYBOARDS: &str = "de|de-ch|da|en-gb|en-us|es|fi|fr|fr-be|fr-ca|fr-ch|hu|is|it|ja|lt|mk|nl|no|pl|pt|pt-br|sv|sl|tr";

/// Everything that create and update accept as a setting.
pub(crate) const SETTINGS: &[Param] = &[
    formatted("name", formats::dns_name),
    text("description").max_length(8192),
    list("tags", formats::tag),
    int("memory").min(16).before(8, 1),
    props(
        "memory",
        &[&[int("current").min(16).default_key().required()]],
    )
    .since(8, 1),
    int("cores|sockets|smp|vcpus").min(1),
    props("net", NET).slots(32),
    props("ipconfig", IPCONFIG).slots(32),
    props("ide", IDE).slots(4),
    props("sata", SATA).slots(6),
    props("scsi", SCSI).slots(31),
    props("virtio", VIRTIO).slots(16),
    props("unused", &[VOLUME]).slots(256),
    props("efidisk0", EFI),
    props("tpmstate0", TPM),
    props("cdrom", IDE),
    props("agent", AGENT),
    props("boot", BOOT),
    props("cpu", CPU),
    props(
        "cicustom",
        &[&[formatted("user|network|meta|vendor", formats::volume_id)]],
    ),
    text("ciuser|cipassword|searchdomain|args|affinity"),
    one_of("citype", "configdrive2|nocloud|opennebula"),
    boolean("ciupgrade").since(8, 0),
    list("nameserver", formats::address),
    formatted("sshkeys", formats::urlencoded),
    boolean(
        "acpi|autostart|freeze|keephugepages|kvm|localtime|numa|onboot|protection|reboot|tablet|tdf|template",
    ),
    boolean("allow-ksm").since(9, 1),
    text("amd-sev").since(8, 3),
    text("intel-tdx").since(9, 1),
    one_of("arch", "x86_64|aarch64"),
    props("audio0", AUDIO),
    int("balloon|migrate_speed").min(0),
    one_of("bios", "seabios|ovmf"),
    pattern("bootdisk", "(ide|sata|scsi|virtio)[0-9]+"),
    number("cpulimit").range(0, 128),
    int("cpuunits").range(1, 262_144),
    formatted("hookscript", formats::volume_id),
    props("hostpci", HOSTPCI).slots(16),
    formatted("hotplug", formats::hotplug),
    one_of("hugepages", "any|2|1024"),
    props("ivshmem", &[&[int("size").min(1).required(), text("name")]]),
    one_of("keyboard", KEYBOARDS),
    one_of(
        "lock",
        "backup|clone|create|migrate|rollback|snapshot|snapshot-delete|suspending|suspended",
    ),
    pattern("machine", MACHINE_TYPES).before(8, 2),
    props("machine", MACHINE).since(8, 2),
    number("migrate_downtime").min(0),
    props("numa", NUMA).slots(8),
    one_of(
        "ostype",
        "other|wxp|w2k|w2k3|w2k8|wvista|win7|win8|win10|win11|l24|l26|solaris",
    ),
    pattern("parallel", "/dev/parport[0-9]+|/dev/usb/lp[0-9]+").slots(3),
    props("rng0", RNG),
    one_of(
        "scsihw",
        "lsi|lsi53c810|virtio-scsi-pci|virtio-scsi-single|megasas|pvscsi",
    ),
    pattern("serial", "/dev/.+|socket").slots(4),
    int("shares").range(0, 50_000),
    props("smbios1", SMBIOS),
    props(
        "spice_enhancements",
        &[&[
            boolean("foldersharing"),
            one_of("videostreaming", "off|all|filter"),
        ]],
    ),
    pattern(
        "startdate",
        "now|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}(T[0-9]{1,2}:[0-9]{1,2}:[0-9]{1,2})?",
    ),
    formatted("startup", formats::startup),
    props("usb", USB).slots(14),
    props("vga", VGA),
    props("virtiofs", VIRTIOFS).slots(10).since(8, 4),
    pattern(
        "vmgenid",
        "[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}|[01]",
    ),
    formatted("vmstatestorage", formats::storage_id),
    props("watchdog", WATCHDOG),
];

pub(crate) fn setting(key: &str, version: Version) -> Option<&'static Param> {
    SETTINGS
        .iter()
        .find(|param| param.is_named(key) && param.exists_in(version))
}

/// The parts of a setting that is a property string and has passed validation.
pub(crate) fn parts(key: &str, value: &str, version: Version) -> crate::Config {
    match setting(key, version).map(|param| param.kind) {
        Some(Kind::Props(properties)) => {
            super::parse_properties(properties, key, value, version).unwrap_or_default()
        }
        _ => crate::Config::default(),
    }
}
