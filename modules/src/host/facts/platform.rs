//! The small facts: kernel, names, user, time, environment and the target's own.

use pvbook_converge::{Json, Map};
use serde_json::json;

use super::raw::{Collector, RawFacts, entries};
use crate::host::files::normalized;

const fn minimal(
    names: &'static [&'static str],
    files: &'static str,
    script: &'static str,
    read: fn(&RawFacts) -> Json,
) -> Collector {
    Collector {
        names,
        minimal: true,
        files,
        script,
        read,
    }
}

pub(super) const COLLECTORS: &[Collector] = &[
    minimal(
        &[
            "platform",
            "architecture",
            "kernel",
            "kernel_version",
            "machine",
            "machine_id",
            "system",
        ],
        "/etc/machine-id /var/lib/dbus/machine-id /proc/sys/kernel/version",
        // `ahosts` orders a name's addresses as programs get them, where `hosts` always prefers IPv6.
        r#"set -- $(uname -snrm); pv_field uname "$*"; pv_field bits; getconf LONG_BIT
        set -- $(pv_timed getent ahosts "$2" || [ $? != 1 ] || pv_timed getent hosts "$2"); pv_field names; [ -z "$1" ] || pv_timed getent hosts "$1""#,
        platform,
    ),
    minimal(
        &[
            "user",
            "user_dir",
            "user_gecos",
            "user_gid",
            "user_id",
            "user_shell",
            "user_uid",
            "real_user_id",
            "effective_user_id",
            "effective_group_ids",
        ],
        "/proc/self/status",
        r#"u=$(id -u); pv_field account; getent passwd "$u" || grep "^[^:]*:[^:]*:$u:" /etc/passwd"#,
        user,
    ),
    minimal(
        &["date_time"],
        "",
        "pv_field date; date '+%s|%N|%Y|%m|%d|%H|%M|%S|%A|%w|%W|%Z|%z'",
        date_time,
    ),
    minimal(&["env"], "", "", environment),
    minimal(&["dns"], "/etc/resolv.conf", "", dns),
    minimal(&["cmdline"], "/proc/cmdline", "", command_line),
    minimal(
        &["fips"],
        "/proc/sys/crypto/fips_enabled",
        "",
        |raw| json!({"fips": raw.text("/proc/sys/crypto/fips_enabled") == "1"}),
    ),
    minimal(
        &["apparmor"],
        "",
        "[ ! -e /sys/kernel/security/apparmor ] || pv_field apparmor",
        |raw| json!({"apparmor": {"status": if raw.answer.has("apparmor") { "enabled" } else { "disabled" }}}),
    ),
    minimal(
        &["selinux"],
        "/sys/fs/selinux/enforce /sys/fs/selinux/policyvers /etc/selinux/config",
        "",
        selinux,
    ),
    minimal(
        &[
            "ssh_pub_keys",
            "ssh_host_pub_keys",
            "ssh_host_key_dsa_public",
            "ssh_host_key_ecdsa_public",
            "ssh_host_key_ed25519_public",
            "ssh_host_key_rsa_public",
        ],
        "/etc/ssh/ssh_host_*_key.pub",
        "",
        host_keys,
    ),
    minimal(
        &["local"],
        "",
        r#"for f in "$pv_facts"/*.fact; do
          [ -f "$f" ] || continue
          if [ -x "$f" ]; then t=$("$f" </dev/null); else t=$(cat "$f"); fi
          pv_field local "$?/${f##*/}/$t"
        done"#,
        |raw| json!({"local": local_facts(raw).0}),
    ),
];

fn platform(raw: &RawFacts) -> Json {
    let uname = raw.answer.get("uname");
    let word = |index| uname.split(' ').nth(index).unwrap_or_default();
    let node = word(1);
    let machine = word(3);
    let names = raw.answer.get("names");
    let mut names = names
        .lines()
        .take(1)
        .flat_map(|line| line.split_whitespace().skip(1));
    let fqdn = names
        .clone()
        .find(|name| name.contains('.'))
        .or(names.next())
        .unwrap_or(node);
    let architecture = if matches!(machine, "i486" | "i586" | "i686") {
        "i386"
    } else {
        machine
    };
    let mut bits = raw.answer.get("bits");
    if bits.is_empty() {
        bits.push_str(if machine.contains("64") { "64" } else { "32" });
    }
    let mut facts = entries(json!({
        "system": word(0),
        "nodename": node,
        "hostname": node.split('.').next(),
        "fqdn": fqdn,
        "domain": fqdn.split_once('.').map_or("", |(_, domain)| domain),
        "kernel": word(2),
        "kernel_version": raw.text("/proc/sys/kernel/version"),
        "machine": machine,
        "architecture": architecture,
        "userspace_bits": bits,
    }));
    if matches!(architecture, "x86_64" | "i386") {
        facts.insert(
            "userspace_architecture".into(),
            if bits == "64" { "x86_64" } else { "i386" }.into(),
        );
    }
    if let Some(id) = raw
        .file("/var/lib/dbus/machine-id")
        .or(raw.file("/etc/machine-id"))
    {
        facts.insert("machine_id".into(), id.into());
    }
    facts.into()
}

fn user(raw: &RawFacts) -> Json {
    let account = raw.answer.get("account");
    let field = |index| {
        account
            .lines()
            .next()
            .and_then(|line| line.split(':').nth(index))
    };
    let number = |text: Option<&str>| text.and_then(|text| text.parse::<u64>().ok());
    let id = |kind, index| {
        let line = raw
            .text("/proc/self/status")
            .lines()
            .find_map(|line| line.strip_prefix(kind));
        number(line.and_then(|line| line.split_whitespace().nth(index)))
    };
    json!({
        "user_id": field(0),
        "user_uid": number(field(2)),
        "user_gid": number(field(3)),
        "user_gecos": field(4),
        "user_dir": field(5),
        "user_shell": field(6),
        "real_user_id": id("Uid:", 0),
        "effective_user_id": id("Uid:", 1),
        "real_group_id": id("Gid:", 0),
        "effective_group_id": id("Gid:", 1),
    })
}

fn date_time(raw: &RawFacts) -> Json {
    let date = raw.answer.get("date");
    let parts: Vec<_> = date.split('|').collect();
    let [
        epoch,
        nanos,
        year,
        month,
        day,
        hour,
        minute,
        second,
        weekday,
        number,
        week,
        zone,
        offset,
    ] = parts[..]
    else {
        return json!({});
    };
    // BusyBox may be built without %N.
    let micros = nanos
        .get(..6)
        .filter(|digits| digits.parse::<u32>().is_ok())
        .unwrap_or("000000");
    let instant = epoch
        .parse()
        .ok()
        .and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    let utc = instant
        .map(|instant| instant.strftime("%Y-%m-%dT%H:%M:%S").to_string())
        .unwrap_or_default();
    let basic = format!("{year}{month}{day}T{hour}{minute}{second}");
    json!({"date_time": {
        "year": year, "month": month, "day": day, "hour": hour, "minute": minute, "second": second,
        "weekday": weekday, "weekday_number": number, "weeknumber": week,
        "epoch": epoch, "epoch_int": epoch,
        "date": format!("{year}-{month}-{day}"),
        "time": format!("{hour}:{minute}:{second}"),
        "iso8601": format!("{utc}Z"),
        "iso8601_micro": format!("{utc}.{micros}Z"),
        "iso8601_basic": format!("{basic}{micros}"),
        "iso8601_basic_short": basic,
        "tz": zone, "tz_dst": zone, "tz_offset": offset,
    }})
}

fn environment(raw: &RawFacts) -> Json {
    let text = raw.answer.get("env");
    json!({"env": text.split('\0').filter_map(|pair| pair.split_once('=')).collect::<Json>()})
}

fn dns(raw: &RawFacts) -> Json {
    let mut dns = Map::new();
    for line in raw.text("/etc/resolv.conf").lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("nameserver") => {
                if let Json::Array(servers) = dns.entry("nameservers").or_insert(json!([])) {
                    servers.extend(words.map(Json::from));
                }
            }
            Some("domain") => {
                dns.insert("domain".into(), words.next().into());
            }
            Some(list @ ("search" | "sortlist")) => {
                dns.insert(list.into(), words.collect());
            }
            Some("options") => {
                dns.insert(
                    "options".into(),
                    words.map(|word| pair(word, ':')).collect(),
                );
            }
            _ => {}
        }
    }
    json!({"dns": dns})
}

/// A word without a value is a flag.
fn pair(word: &str, separator: char) -> (&str, Json) {
    word.split_once(separator)
        .map_or((word, true.into()), |(name, value)| (name, value.into()))
}

fn command_line(raw: &RawFacts) -> Json {
    let pairs = || {
        raw.text("/proc/cmdline")
            .split_whitespace()
            .map(|word| pair(word, '='))
    };
    let mut all = Map::new();
    for (name, value) in pairs() {
        match all.get_mut(name) {
            Some(Json::Array(values)) => values.push(value),
            Some(first) if value.is_string() => *first = json!([first.take(), value]),
            _ => {
                all.insert(name.to_owned(), value);
            }
        }
    }
    json!({"cmdline": pairs().collect::<Json>(), "proc_cmdline": all})
}

fn selinux(raw: &RawFacts) -> Json {
    let Some(enforce) = raw.file("/sys/fs/selinux/enforce") else {
        return json!({"selinux": {"status": "disabled"}});
    };
    json!({"selinux": {
        "status": "enabled",
        "mode": if enforce == "1" { "enforcing" } else { "permissive" },
        "config_mode": raw.setting("/etc/selinux/config", "SELINUX").unwrap_or("unknown"),
        "type": raw.setting("/etc/selinux/config", "SELINUXTYPE").unwrap_or("unknown"),
        "policyvers": raw.number("/sys/fs/selinux/policyvers"),
    }})
}

fn host_keys(raw: &RawFacts) -> Json {
    let mut facts = Map::new();
    for kind in raw.between("/etc/ssh/ssh_host_", "_key.pub") {
        let mut words = raw
            .text(&format!("/etc/ssh/ssh_host_{kind}_key.pub"))
            .split_whitespace();
        facts.insert(
            format!("ssh_host_key_{kind}_public_keytype"),
            words.next().into(),
        );
        facts.insert(format!("ssh_host_key_{kind}_public"), words.next().into());
    }
    facts.into()
}

/// `ansible_local`, and a warning for each file that gave nothing.
pub(super) fn local_facts(raw: &RawFacts) -> (Map, Vec<String>) {
    let mut facts = Map::new();
    let mut warnings = Vec::new();
    for field in raw.answer.fields.all("local").map(String::from_utf8_lossy) {
        let [status, file, text] = field.splitn(3, '/').collect::<Vec<_>>()[..] else {
            continue;
        };
        let text = &normalized(text.as_bytes());
        let value = match status {
            "0" => serde_json::from_str(text)
                .ok()
                .or_else(|| ini(text))
                .ok_or("is neither JSON nor INI".into()),
            _ => Err(format!("ended with status {status}")),
        };
        let value = value.unwrap_or_else(|problem: String| {
            warnings.push(format!("the local fact {file} {problem}"));
            warnings.last().cloned().into()
        });
        facts.insert(file.strip_suffix(".fact").unwrap_or(file).to_owned(), value);
    }
    (facts, warnings)
}

fn ini(text: &str) -> Option<Json> {
    let mut sections = Map::new();
    let mut current = None;
    for line in text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
    {
        if let Some(name) = line
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            sections.entry(name).or_insert(json!({}));
            current = Some(name);
        } else {
            let (key, value) = line.split_once(['=', ':'])?;
            sections
                .get_mut(current?)?
                .as_object_mut()?
                .insert(key.trim().to_lowercase(), value.trim().into());
        }
    }
    Some(sections.into())
}
