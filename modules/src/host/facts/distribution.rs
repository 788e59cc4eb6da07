//! Which distribution it is, and what manages its packages and services.

use pvbook_converge::Json;
use serde_json::json;

use super::raw::{Collector, RawFacts, entries};

/// Sets `$pv_manager`. The distribution's own comes first, as Debian can have dnf, and Fedora apt.
pub(crate) const PACKAGE_MANAGER: &str = r#"pv_manager=unknown
if [ -e /etc/alpine-release ]; then m=apk; elif [ -e /etc/redhat-release ]; then m='dnf5 dnf yum'; else m=; fi
for m in $m apt-get dnf5 dnf yum apk zypper pacman; do pv_has $m && pv_manager=${m%-get} && break; done
"#;

/// Sets `$pv_init`. As in Ansible, it is also systemd in a chroot or under a bare shell, if that is what would boot.
pub(crate) const SERVICE_MANAGER: &str = r#"pv_systemd_is_offline() {
  case $(cat /proc/1/comm):$(readlink /sbin/init) in systemd:*|:*/systemd|init:*/systemd|*sh:*/systemd) ;; *) false;; esac
} 2>/dev/null
if [ -d /run/systemd/system ]; then pv_init=systemd
elif pv_has rc-service; then pv_init=openrc
elif pv_has systemctl && pv_systemd_is_offline; then pv_init=systemd
elif [ -d /etc/init.d ]; then pv_init=sysvinit
else pv_init=service; fi
"#;

pub(super) const COLLECTORS: &[Collector] = &[
    Collector {
        names: &[
            "distribution",
            "distribution_major_version",
            "distribution_release",
            "distribution_version",
            "os_family",
        ],
        minimal: true,
        files: "/etc/os-release /usr/lib/os-release /etc/debian_version",
        script: "",
        read: distribution,
    },
    Collector {
        names: &["lsb"],
        minimal: true,
        files: "/etc/os-release /usr/lib/os-release /etc/lsb-release",
        script: "! pv_has lsb_release || pv_field lsb",
        read: lsb,
    },
    Collector {
        names: &["pkg_mgr"],
        minimal: true,
        files: "",
        script: "pv_field pkg_mgr \"$pv_manager\"",
        read: |raw| json!({"pkg_mgr": raw.answer.get("pkg_mgr")}),
    },
    Collector {
        names: &["service_mgr"],
        minimal: true,
        files: "",
        script: "pv_field service_mgr \"$pv_init\"",
        read: |raw| json!({"service_mgr": raw.answer.get("service_mgr")}),
    },
];

/// An os-release `ID`, with Ansible's names for the distribution and its family.
const NAMES: &[(&str, &str, &str)] = &[
    ("debian", "Debian", "Debian"),
    ("raspbian", "Debian", "Debian"),
    ("ubuntu", "Ubuntu", "Debian"),
    ("linuxmint", "Linux Mint", "Debian"),
    ("rhel", "RedHat", "RedHat"),
    ("centos", "CentOS", "RedHat"),
    ("rocky", "Rocky", "RedHat"),
    ("almalinux", "AlmaLinux", "RedHat"),
    ("ol", "OracleLinux", "RedHat"),
    ("fedora", "Fedora", "RedHat"),
    ("amzn", "Amazon", "RedHat"),
    ("alpine", "Alpine", "Alpine"),
    ("arch", "Archlinux", "Archlinux"),
    ("sles", "SLES", "Suse"),
    ("opensuse-leap", "openSUSE Leap", "Suse"),
    ("opensuse-tumbleweed", "openSUSE Tumbleweed", "Suse"),
];

fn release<'a>(raw: &'a RawFacts, name: &str) -> Option<&'a str> {
    let path = if raw.file("/etc/os-release").is_some() {
        "/etc/os-release"
    } else {
        "/usr/lib/os-release"
    };
    raw.setting(path, name)
}

fn capitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(letters)
        .collect()
}

fn major(version: &str) -> &str {
    version.split('.').next().unwrap_or(version)
}

fn distribution(raw: &RawFacts) -> Json {
    let id = release(raw, "ID").unwrap_or("OtherLinux");
    let known = |id: &str| NAMES.iter().find(|(known, ..)| *known == id);
    let name = known(id).map_or_else(|| capitalised(id), |(_, name, _)| (*name).to_owned());
    let relatives = release(raw, "ID_LIKE").unwrap_or_default().split(' ');
    let family = std::iter::once(id)
        .chain(relatives)
        .find_map(known)
        .map_or(&*name, |(.., family)| family);
    // Debian's os-release leaves out the point release.
    let point = raw
        .file("/etc/debian_version")
        .filter(|text| text.starts_with(|c: char| c.is_ascii_digit()));
    let point = point.filter(|_| name == "Debian");
    let version = point.or(release(raw, "VERSION_ID")).unwrap_or("NA");
    let bracketed =
        release(raw, "VERSION").and_then(|text| text.split_once('(')?.1.strip_suffix(')'));
    let codename = if release(raw, "NAME") == Some("CentOS Stream") {
        "Stream"
    } else {
        release(raw, "VERSION_CODENAME")
            .or(bracketed)
            .unwrap_or("NA")
    };
    let mut facts = entries(json!({
        "distribution": name,
        "distribution_version": version,
        "distribution_major_version": major(version),
        "distribution_release": codename,
        "os_family": family,
    }));
    if let Some(minor) = point.and_then(|point| point.split('.').nth(1)) {
        facts.insert("distribution_minor_version".into(), minor.into());
    }
    facts.into()
}

fn lsb(raw: &RawFacts) -> Json {
    let tool = raw.answer.has("lsb");
    let field = |name, fallback| {
        raw.setting("/etc/lsb-release", name)
            .or(release(raw, fallback).filter(|_| tool))
    };
    let Some(id) = field("DISTRIB_ID", "ID") else {
        return json!({"lsb": {}});
    };
    let version = field("DISTRIB_RELEASE", "VERSION_ID").unwrap_or("n/a");
    json!({"lsb": {
        "id": capitalised(id),
        "release": version,
        "major_release": major(version),
        "codename": field("DISTRIB_CODENAME", "VERSION_CODENAME").unwrap_or("n/a"),
        "description": field("DISTRIB_DESCRIPTION", "PRETTY_NAME").unwrap_or_default(),
    }})
}
