//! The keys of a container's configuration, and the formats of its property strings.

use super::{
    Param, Properties, boolean, formats, formatted, int, list, number, one_of, pattern, props, text,
};
use crate::Version;

const OPTION: &str = "(discard|lazytime|noatime|nodev|noexec|nosuid)(;(discard|lazytime|noatime|nodev|noexec|nosuid))*";

const MOUNT: &[Param] = &[
    text("volume").default_key().required(),
    formatted("size", formats::disk_size),
    boolean("acl|quota|replicate|ro|shared"),
    pattern("mountoptions", OPTION),
];

const MOUNT_POINT: Properties = &[
    MOUNT,
    &[
        text("mp").required(),
        boolean("backup"),
        boolean("keepattrs").since(9, 1),
    ],
];

const NET: Properties = &[&[
    pattern("name", r"[-_.\w]+").required(),
    pattern("bridge", r"[-_.\w]+"),
    formatted("hwaddr", formats::mac),
    formatted("ip", formats::ipv4_config),
    formatted("gw", formats::ipv4),
    formatted("ip6", formats::ipv6_config),
    formatted("gw6", formats::ipv6),
    boolean("firewall|link_down"),
    boolean("host-managed").since(9, 1),
    int("mtu").range(64, 65535),
    number("rate"),
    int("tag").range(1, 4094),
    pattern("trunks", "[0-9]+(;[0-9]+)*"),
    one_of("type", "veth"),
]];

const FEATURES: Properties = &[&[
    boolean("force_rw_sys|fuse|keyctl|mknod|nesting"),
    pattern("mount", "[a-zA-Z0-9_; ]+"),
]];

const DEVICE: Properties = &[&[
    text("path").default_key(),
    int("uid|gid").min(0),
    pattern("mode", "0[0-7]{3}"),
    boolean("deny-write"),
]];

pub(crate) const SETTINGS: &[Param] = &[
    one_of("arch", "amd64|i386|arm64|armhf|riscv32|riscv64"),
    one_of("cmode", "shell|console|tty"),
    boolean("console|debug|onboot|protection|template|unprivileged"),
    int("cores").range(1, 8192),
    number("cpulimit").range(0, 8192),
    int("cpuunits").range(0, 500_000),
    text("description").max_length(8192),
    props("dev", DEVICE).slots(256).since(8, 1),
    text("entrypoint|env").since(9, 1),
    props("features", FEATURES),
    formatted("hookscript", formats::volume_id),
    formatted("hostname", formats::dns_name).max_length(255),
    one_of(
        "lock",
        "backup|create|destroyed|disk|fstrim|migrate|mounted|rollback|snapshot|snapshot-delete",
    ),
    int("memory").min(16),
    props("mp", MOUNT_POINT).slots(256),
    list("nameserver", name_server),
    props("net", NET).slots(32),
    one_of(
        "ostype",
        "debian|devuan|ubuntu|centos|fedora|opensuse|archlinux|alpine|gentoo|nixos|unmanaged",
    ),
    props("rootfs", &[MOUNT]),
    list("searchdomain", formats::dns_name),
    formatted("startup", formats::startup),
    int("swap").min(0),
    list("tags", formats::tag),
    text("timezone"),
    int("tty").range(0, 6),
    props(
        "unused",
        &[&[formatted("volume", formats::volume_id)
            .default_key()
            .required()]],
    )
    .slots(256),
];

fn name_server(text: &str) -> Result<(), String> {
    let address = text.split_once('%').map_or(text, |(address, _)| address);
    let valid = address.parse::<std::net::IpAddr>().is_ok();
    if valid {
        Ok(())
    } else {
        Err("value does not look like a valid IP address".into())
    }
}

pub(crate) fn setting(key: &str, version: Version) -> Option<&'static Param> {
    SETTINGS
        .iter()
        .find(|param| param.is_named(key) && param.exists_in(version))
}
