//! Which distribution it is, and what manages its packages and services.

use pvbook_converge::{Json, Map};
use serde_json::json;

use super::raw::{Collector, RawFacts, after, entries, pairs};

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
        files: "/etc/os-release /usr/lib/os-release /etc/debian_version /etc/centos-release",
        script: "",
        read: distribution,
    },
    Collector {
        names: &["lsb"],
        minimal: true,
        files: "/etc/lsb-release",
        script: "pv_field lsb; lsb_release -a </dev/null",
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

fn release_file(raw: &RawFacts) -> &'static str {
    if raw.file("/etc/os-release").is_some() {
        "/etc/os-release"
    } else {
        "/usr/lib/os-release"
    }
}

fn release<'a>(raw: &'a RawFacts, name: &str) -> Option<&'a str> {
    raw.setting(release_file(raw), name)
}

/// `7.9` from `CentOS Linux release 7.9.2009 (Core)`.
fn centos_version(raw: &RawFacts) -> Option<&str> {
    let version = after(raw.file("/etc/centos-release")?, "release")?;
    match version.match_indices('.').nth(1) {
        Some((end, _)) => version.get(..end),
        None => Some(version),
    }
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
    // On Debian and CentOS, os-release leaves out the point release.
    let point = raw
        .file("/etc/debian_version")
        .filter(|text| text.starts_with(|c: char| c.is_ascii_digit()));
    let point = point.filter(|_| name == "Debian");
    let precise = match id {
        "debian" => point,
        "centos" => centos_version(raw),
        _ => None,
    };
    let version = precise.or(release(raw, "VERSION_ID")).unwrap_or("NA");
    let bracketed =
        release(raw, "VERSION").and_then(|text| text.split_once('(')?.1.strip_suffix(')'));
    let is_stream = release(raw, "NAME") == Some("CentOS Stream");
    let codename = if is_stream {
        "Stream"
    } else if raw.text(release_file(raw)).contains("VERSION_CODENAME=") {
        // Fedora's is empty, and what it has in brackets is the edition.
        release(raw, "VERSION_CODENAME").unwrap_or_default()
    } else {
        bracketed.unwrap_or("NA")
    };
    let variety = if is_stream || matches!(id, "ol" | "amzn") {
        &name
    } else if family == "Suse" {
        "SUSE"
    } else {
        family
    };
    let mut facts = entries(json!({
        "distribution": name,
        "distribution_version": version,
        "distribution_major_version": major(version),
        "distribution_release": codename,
        "distribution_file_variety": variety,
        "os_family": family,
    }));
    if let Some(minor) = point.and_then(|point| point.split('.').nth(1)) {
        facts.insert("distribution_minor_version".into(), minor.into());
    }
    facts.into()
}

fn lsb(raw: &RawFacts) -> Json {
    let printed = raw.answer.get("lsb");
    let names = [
        ("id", "Distributor ID", "DISTRIB_ID"),
        ("description", "Description", "DISTRIB_DESCRIPTION"),
        ("release", "Release", "DISTRIB_RELEASE"),
        ("codename", "Codename", "DISTRIB_CODENAME"),
    ];
    let mut lsb = Map::new();
    for (fact, label, variable) in names {
        let from_tool = pairs(&printed).find(|(key, _)| *key == label);
        let from_tool = from_tool.map(|(_, value)| value.trim_matches('"'));
        let Some(value) = from_tool.or(raw.setting("/etc/lsb-release", variable)) else {
            continue;
        };
        lsb.insert(fact.into(), value.into());
        if fact == "release" {
            lsb.insert("major_release".into(), major(value).into());
        }
    }
    json!({"lsb": lsb})
}
