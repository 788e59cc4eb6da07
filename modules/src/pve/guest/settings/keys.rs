//! PVE's keys for a guest: the form of each value, who may set it, and what it is for.

use pvbook_converge::{GuestKind, Json};
use serde_json::json;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Form {
    Flag,
    /// A whole number, at least this.
    Count(u64),
    /// MiB, or a size with its unit.
    Mebibytes,
    Number,
    Text,
    Choice(&'static [&'static str]),
    /// A property string.
    Props,
    Drive,
    /// Words, joined by this.
    Words(&'static str),
    Tags,
    SshKeys,
    Password,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Right {
    Cpu,
    Memory,
    Hardware,
    Options,
    Disk,
    Network,
    CloudInit,
    Power,
    Root,
}

#[derive(Debug)]
pub(super) struct Key {
    pub name: &'static str,
    /// For a numbered family such as `net0`, how many there can be.
    pub slots: u16,
    pub form: Form,
    pub right: Right,
    about: &'static str,
}

const fn one(name: &'static str, form: Form, right: Right, about: &'static str) -> Key {
    Key {
        name,
        slots: 0,
        form,
        right,
        about,
    }
}

const fn many(
    name: &'static str,
    slots: u16,
    form: Form,
    right: Right,
    about: &'static str,
) -> Key {
    Key {
        name,
        slots,
        form,
        right,
        about,
    }
}

use Form::{
    Choice, Count, Drive, Flag, Mebibytes, Number, Password, Props, SshKeys, Tags, Text, Words,
};
use Right::{CloudInit, Cpu, Disk, Hardware, Memory, Network, Options, Power, Root};

#[rustfmt::skip]
static KEYS: &[Key] = &[
    one("cores", Count(1), Cpu, "Cores in each socket."),
    one("sockets", Count(1), Cpu, "CPU sockets."),
    one("vcpus", Count(1), Cpu, "How many of the CPUs are plugged in."),
    one("cpu", Props, Cpu, "The CPU model and its flags."),
    one("cpulimit", Number, Cpu, "The most host CPUs' worth of time to use; 0 is no limit."),
    one("cpuunits", Count(1), Cpu, "Its weight in the host's CPU scheduler, up to 10000."),
    one("numa", Flag, Cpu, "Show the guest a NUMA topology."),
    many("numa", 8, Props, Cpu, "One NUMA node."),
    one("smp", Count(1), Cpu, "Refused, as PVE never stores it; give `sockets` and `cores`."),
    one("affinity", Text, Root, "The host cores to run on. Only root@pam may set it."),
    one("memory", Props, Memory, "Memory in MiB, or with a unit: `4G`."),
    one("balloon", Mebibytes, Memory, "The least memory when ballooning, in MiB or with a unit; 0 removes the balloon device."),
    one("shares", Count(0), Memory, "Its weight when memory is ballooned."),
    one("allow-ksm", Flag, Memory, "Let the host merge identical memory pages (PVE 9)."),
    one("hugepages", Choice(&["any", "2", "1024"]), Root, "Huge page size in MiB. Only root@pam may set it."),
    one("keephugepages", Flag, Root, "Keep huge pages after shutdown. Only root@pam may set it."),
    many("scsi", 31, Drive, Disk, "A SCSI drive. `storage` and `size`, or `STORAGE:GIB`, allocate one if the slot is empty."),
    many("virtio", 16, Drive, Disk, "A VirtIO disk, given as for `scsi`."),
    many("sata", 6, Drive, Disk, "A SATA drive, given as for `scsi`."),
    many("ide", 4, Drive, Disk, "An IDE drive, given as for `scsi`; an ISO is `STORAGE:iso/NAME`."),
    one("efidisk0", Drive, Disk, "The disk for OVMF's variables. Give a new one `efitype: 4m`: PVE's default is the old 2m, without Secure Boot."),
    one("tpmstate0", Drive, Disk, "The disk for the TPM's state."),
    many("virtiofs", 10, Props, Disk, "A mapped host directory (PVE 8.4)."),
    one("boot", Props, Disk, "The boot order, as `order: [scsi0, net0]`."),
    one("bootdisk", Text, Disk, "The older way to name the boot disk; prefer `boot`."),
    one("vmstatestorage", Text, Disk, "Where saved memory goes."),
    one("scsihw", Choice(&["lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"]), Hardware, "The SCSI controller."),
    many("net", 32, Props, Network, "A NIC. Its MAC address is kept unless `macaddr` is given; a new one is `virtio` by default."),
    many("ipconfig", 32, Props, CloudInit, "Cloud-init's addresses for the NIC of that number: `ip`, `gw`, `ip6`, `gw6`."),
    one("ciuser", Text, CloudInit, "The user that cloud-init sets up."),
    one("cipassword", Password, CloudInit, "That user's password, plain or as a `$5$` or `$6$` hash."),
    one("sshkeys", SshKeys, CloudInit, "That user's public keys, as plain text or a list."),
    one("nameserver", Words(" "), CloudInit, "DNS servers for cloud-init."),
    one("searchdomain", Words(" "), CloudInit, "DNS search domains for cloud-init."),
    one("cicustom", Props, CloudInit, "Snippets that replace cloud-init's `user`, `network`, `meta` or `vendor` data."),
    one("citype", Choice(&["nocloud", "configdrive2", "opennebula"]), CloudInit, "The format of the cloud-init drive."),
    one("ciupgrade", Flag, CloudInit, "Upgrade packages at first boot (PVE 8)."),
    one("description", Text, Options, "Notes. pvbook's marker line is kept beside them."),
    one("tags", Tags, Options, "All of its tags, as text or a list."),
    one("onboot", Flag, Options, "Start it when its node boots."),
    one("startup", Props, Options, "Its place in the node's start order: `order`, `up`, `down`."),
    one("protection", Flag, Options, "Forbid destroying it or its disks."),
    one("agent", Props, Options, "Whether PVE talks to the QEMU guest agent, and its options."),
    one("ostype", Choice(&["other", "wxp", "w2k", "w2k3", "w2k8", "wvista", "win7", "win8", "win10", "win11", "l24", "l26", "solaris"]), Options, "The guest's system."),
    one("bios", Choice(&["seabios", "ovmf"]), Options, "The firmware."),
    one("autostart", Flag, Options, "Stored by PVE, which does not act on it."),
    one("keyboard", Text, Options, "The console's keyboard layout."),
    one("localtime", Flag, Options, "Run its clock on local time."),
    one("startdate", Text, Options, "The date that its clock starts at."),
    one("tdf", Flag, Options, "Correct time drift."),
    one("reboot", Flag, Options, "Let the guest reboot; if off, a reboot ends it."),
    one("migrate_downtime", Number, Options, "The longest pause in seconds during a migration."),
    one("migrate_speed", Count(0), Options, "The most MB/s for a migration; 0 is no limit."),
    one("freeze", Flag, Power, "Start it paused."),
    one("machine", Props, Hardware, "The machine type, such as `q35`. A Windows VM keeps the version that PVE has pinned."),
    one("acpi", Flag, Hardware, "ACPI."),
    one("kvm", Flag, Hardware, "Hardware virtualisation."),
    one("hotplug", Words(","), Hardware, "What may change while it runs: `network`, `disk`, `usb`, `cpu`, `memory`, `cloudinit`."),
    one("tablet", Flag, Hardware, "A USB tablet as the pointer."),
    one("vga", Props, Hardware, "The display."),
    one("audio0", Props, Hardware, "The sound device."),
    one("rng0", Props, Hardware, "The random number device."),
    one("watchdog", Props, Hardware, "The watchdog device."),
    one("smbios1", Props, Hardware, "SMBIOS fields."),
    many("serial", 4, Text, Hardware, "A serial port: `socket`, or a host device for root@pam."),
    many("usb", 15, Props, Hardware, "A USB device: a `mapping`, or a `host` address for root@pam."),
    many("hostpci", 16, Props, Hardware, "A PCI device: a `mapping`, or a `host` address for root@pam."),
    many("parallel", 3, Text, Root, "A host parallel port. Only root@pam may set it."),
    one("arch", Choice(&["x86_64", "aarch64"]), Root, "The CPU architecture. Only root@pam may set it."),
    one("args", Text, Root, "Extra QEMU arguments. Only root@pam may set them."),
    one("hookscript", Text, Root, "A snippet to run at start and stop. Only root@pam may set it."),
    one("vmgenid", Text, Root, "Its generation id: a UUID, 1 for any, or 0 for none. Only root@pam may set it."),
    one("ivshmem", Props, Root, "Memory shared with the host. Only root@pam may set it."),
    one("spice_enhancements", Props, Root, "SPICE options. Only root@pam may set them."),
    one("amd-sev", Props, Root, "AMD memory encryption. Only root@pam may set it."),
    one("intel-tdx", Props, Root, "Intel memory encryption. Only root@pam may set it."),
];

#[rustfmt::skip]
static CONTAINER_KEYS: &[Key] = &[
    one("cores", Count(1), Cpu, "How many cores it may use; all by default."),
    one("cpulimit", Number, Cpu, "The most host CPUs' worth of time to use; 0 is no limit."),
    one("cpuunits", Count(1), Cpu, "Its weight in the host's CPU scheduler, up to 10000."),
    one("memory", Props, Memory, "Memory in MiB, or with a unit: `4G`."),
    one("swap", Mebibytes, Memory, "Swap in MiB, or with a unit: `1G`."),
    one("rootfs", Drive, Disk, "The root volume: `storage` and `size`, or `STORAGE:GIB`, and its options."),
    many("mp", 256, Drive, Disk, "A mount point at the path `mp`, given as for `rootfs`. Only root@pam may mount a host path."),
    many("net", 32, Props, Network, "A NIC: `bridge`, `ip`, `gw`, `ip6`, `gw6`, `tag` and so on. Its MAC address is kept unless `hwaddr` is given; a new `netN` is named `ethN` by default."),
    one("nameserver", Words(" "), Network, "DNS servers; by default the node's."),
    one("searchdomain", Words(" "), Network, "DNS search domains; by default the node's."),
    one("description", Text, Options, "Notes. pvbook's marker line is kept beside them."),
    one("tags", Tags, Options, "All of its tags, as text or a list."),
    one("onboot", Flag, Options, "Start it when its node boots."),
    one("startup", Props, Options, "Its place in the node's start order: `order`, `up`, `down`."),
    one("protection", Flag, Options, "Forbid destroying it or its volumes."),
    one("features", Props, Options, "`nesting`, `keyctl`, `fuse`, `mknod`, `mount`. Only root@pam may change any but an unprivileged container's `nesting`."),
    one("ostype", Choice(&["debian", "devuan", "ubuntu", "centos", "fedora", "opensuse", "archlinux", "alpine", "gentoo", "nixos", "unmanaged"]), Options, "The system that PVE sets up inside it; detected by default."),
    one("arch", Choice(&["amd64", "i386", "arm64", "armhf", "riscv32", "riscv64"]), Options, "Its architecture; detected by default."),
    one("timezone", Text, Options, "A zone such as `Europe/Vienna`, or `host`."),
    one("console", Flag, Options, "Attach /dev/console."),
    one("cmode", Choice(&["shell", "console", "tty"]), Options, "What its console opens."),
    one("tty", Count(0), Options, "How many terminals it has, up to 6."),
    one("debug", Flag, Options, "Log its start in detail."),
    one("entrypoint", Text, Options, "The command to run as init (PVE 9.1)."),
    many("dev", 256, Props, Root, "A host device (PVE 8.1). Only root@pam may set it."),
    one("hookscript", Text, Root, "A snippet to run at start and stop. Only root@pam may set it."),
];

impl Key {
    fn all(kind: GuestKind) -> &'static [Self] {
        if kind == GuestKind::Vm {
            KEYS
        } else {
            CONTAINER_KEYS
        }
    }

    pub fn find(kind: GuestKind, name: &str) -> Option<&'static Self> {
        Self::all(kind)
            .iter()
            .find(|key| match name.strip_prefix(key.name) {
                Some(text) if key.slots > 0 => text
                    .parse::<u16>()
                    .is_ok_and(|index| index < key.slots && index.to_string() == text),
                rest => rest == Some(""),
            })
    }

    pub fn names(kind: GuestKind) -> impl Iterator<Item = &'static str> {
        Self::all(kind).iter().map(|key| key.name)
    }

    /// The JSON Schema of an object that holds any of the keys.
    pub fn schema(kind: GuestKind) -> Json {
        let entries = |numbered: bool| {
            let keys = Self::all(kind)
                .iter()
                .filter(|key| (key.slots > 0) == numbered);
            let name = |key: &Key| {
                if numbered {
                    format!(r"^{}\d+$", key.name)
                } else {
                    key.name.to_owned()
                }
            };
            Json::Object(keys.map(|key| (name(key), key.value_schema())).collect())
        };
        json!({ "type": "object", "properties": entries(false), "patternProperties": entries(true) })
    }

    fn value_schema(&self) -> Json {
        let about = self.about;
        match self.form {
            Flag => json!({ "description": about, "type": "boolean" }),
            Mebibytes => json!({ "description": about, "type": ["integer", "string"] }),
            Count(least) => json!({ "description": about, "type": "integer", "minimum": least }),
            Number => json!({ "description": about, "type": "number" }),
            Text => json!({ "description": about, "type": "string" }),
            Choice(words) => json!({ "description": about, "type": "string", "enum": words }),
            Props if self.name == "agent" => {
                json!({ "description": about, "type": ["boolean", "string", "object"] })
            }
            Props if self.name == "memory" => {
                json!({ "description": about, "type": ["integer", "string", "object"] })
            }
            Drive if matches!(self.name, "rootfs" | "mp") => {
                json!({ "description": about, "type": ["number", "string", "object"] })
            }
            Props | Drive => json!({ "description": about, "type": ["string", "object"] }),
            Words(_) | Tags | SshKeys => {
                json!({ "description": about, "type": ["string", "array"] })
            }
            Password => json!({ "description": about, "type": "string", "writeOnly": true }),
        }
    }
}
