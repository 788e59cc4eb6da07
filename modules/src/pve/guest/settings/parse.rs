//! Checking each setting as the task gives it, before anything is contacted.

use base64::Engine;
use pvbook_converge::{Error, GuestKind, Json, Result, closest};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, Secret, VolumeId, boolean, number, sshkeys, tags, text};

use super::keys::{Form, Key};
use super::{Settings, Wanted, container, drives, password};
use crate::pve::guest::common::Description;

pub(super) fn add(settings: &mut Settings, name: &str, value: &Json) -> Result<()> {
    let kind = settings.kind;
    if name == "delete" {
        for entry in words(name, value)?
            .split([',', ';', ' ', '\n'])
            .filter(|entry| !entry.is_empty())
        {
            let (name, part) = entry
                .split_once('.')
                .map_or((entry, None), |(name, part)| (name, Some(part)));
            let key = key(kind, name)?;
            // PVE gives a container's NIC its `type` back.
            let removable = matches!(key.form, Form::Props | Form::Drive)
                && (key.name, part) != ("net", Some("type"))
                && !matches!(
                    part,
                    Some(
                        "macaddr"
                            | "file"
                            | "hwaddr"
                            | "name"
                            | "mp"
                            | "volume"
                            | "model"
                            | "size"
                            | "media"
                    )
                );
            if part.is_some() && !removable {
                return Err(Error::invalid(format!(
                    "`{entry}` cannot be deleted by itself"
                )));
            }
            if kind == GuestKind::Container
                && matches!(entry, "memory" | "rootfs" | "ostype" | "arch")
            {
                return Err(Error::invalid(format!(
                    "a container cannot be without `{entry}`"
                )));
            }
            settings
                .removals
                .push((name.to_owned(), part.map(str::to_owned)));
        }
        return Ok(());
    }
    let key = key(kind, name)?;
    match read(kind, key, name, value)? {
        // PVE stores no empty value: an empty list of tags or keys means none.
        Wanted::Plain(text) if text.is_empty() => settings.removals.push((name.to_owned(), None)),
        Wanted::Props(props) if props.is_empty() && value.is_object() => {}
        Wanted::Props(props) if props.is_empty() => {
            return Err(Error::invalid(format!("`{name}` is empty")).help(format!(
                "use `default(omit)` to leave it as it is, or `delete: {name}` to remove it"
            )));
        }
        wanted => drop(settings.values.insert(name.to_owned(), (key, wanted))),
    }
    Ok(())
}

fn key(kind: GuestKind, name: &str) -> Result<&'static Key> {
    if name.starts_with("unused") || name == "vmstate" {
        return Err(Error::invalid(format!("`{name}` is no setting: PVE destroys its volume when it is deleted"))
            .help("`vm_disk` with `state: absent` destroys a VM's unused disk; naming the volume in a free slot attaches it"));
    }
    Key::find(kind, name).ok_or_else(|| {
        let error = Error::invalid(format!("a {} has no setting `{name}`", kind.noun()));
        closest(name, Key::names(kind))
            .into_iter()
            .fold(error, |error, key| {
                error.help(format!("did you mean `{key}`?"))
            })
    })
}

/// Text, or a list joined by line feeds.
fn words(name: &str, value: &Json) -> Result<String> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    let items = items.iter().map(text).collect::<Option<Vec<_>>>();
    items
        .map(|items| items.join("\n"))
        .ok_or_else(|| Error::invalid(format!("`{name}` takes text or a list of texts")))
}

fn read(kind: GuestKind, key: &Key, name: &str, value: &Json) -> Result<Wanted> {
    let expected = |what: &str| Error::invalid(format!("`{name}` takes {what}, not {value}"));
    let plain = match key.form {
        Form::Flag => {
            u8::from(value.as_bool().ok_or_else(|| expected("true or false"))?).to_string()
        }
        // See `write_vm_config` in qemu-server.
        Form::Count(_) if name == "smp" => {
            return Err(Error::invalid(
                "PVE never stores `smp`: it ignores it, or sets `sockets` and drops `cores`",
            )
            .help("give `sockets` and `cores`"));
        }
        Form::Count(least) => {
            let count = number(value).filter(|count| *count >= least);
            count
                .ok_or_else(|| expected(&format!("a whole number of at least {least}")))?
                .to_string()
        }
        Form::Mebibytes => {
            let size = text(value).and_then(|size| mebibytes(&size));
            size.ok_or_else(|| expected("MiB, or a size such as 1G"))?
                .to_string()
        }
        Form::Number => value
            .as_f64()
            .filter(|n| *n >= 0.0)
            .ok_or_else(|| expected("a number"))?
            .to_string(),
        Form::Text if name == "description" => {
            Description::plain(value.as_str().ok_or_else(|| expected("text"))?)
        }
        Form::Text => {
            let line = value
                .as_str()
                .map(str::trim)
                .filter(|line| !line.contains(char::is_control));
            let line = line.ok_or_else(|| expected("one line of text"))?;
            // See `check_type` in qemu-server.
            if kind == GuestKind::Vm
                && line.len() > 1
                && line.starts_with('"')
                && line.ends_with('"')
            {
                return Err(Error::invalid(format!(
                    "`{name}` begins and ends with a double quote, and PVE would strip both"
                ))
                .help("leave them out, or use single quotes"));
            }
            line.to_owned()
        }
        Form::Choice(choices) => {
            let choice = value
                .as_str()
                .map(str::trim)
                .filter(|word| choices.contains(word));
            choice
                .ok_or_else(|| expected(&format!("one of {}", choices.join(", "))))?
                .to_owned()
        }
        Form::Words(_) if name == "hotplug" && value.as_str().and_then(boolean).is_some() => {
            u8::from(value.as_str().and_then(boolean) == Some(true)).to_string()
        }
        // Without the key, PVE hot-plugs NICs, disks and USB devices.
        Form::Words(_) if name == "hotplug" && value.as_array().is_some_and(Vec::is_empty) => {
            "0".to_owned()
        }
        Form::Words(between) => tags::split(&words(name, value)?)
            .collect::<Vec<_>>()
            .join(between),
        Form::Tags => tags::encode(&words(name, value)?)?,
        Form::SshKeys => sshkeys::encode(&cloud_init_keys(name, &words(name, value)?)?),
        Form::Password => {
            let given = value
                .as_str()
                .ok_or_else(|| Error::invalid("`cipassword` takes text"))?;
            return password::check(given).map(|()| Wanted::Password(Secret::new(given)));
        }
        Form::Props => {
            return props(kind, name, value)
                .and_then(|props| spelt(kind, name, props))
                .map(Wanted::Props);
        }
        Form::Drive => {
            return drives::parse(name, value)
                .and_then(|props| spelt(kind, name, props))
                .map(Wanted::Props);
        }
    };
    Ok(Wanted::Plain(plain))
}

fn mebibytes(size: &str) -> Option<u64> {
    // Rounded down, a size in KiB could become the 0 that turns the thing off.
    let with_unit = || {
        size.parse::<DiskSize>()
            .ok()
            .map(DiskSize::bytes)
            .filter(|bytes| !(1..1 << 20).contains(bytes))
    };
    size.trim()
        .trim_end_matches(".0")
        .parse()
        .ok()
        .or_else(|| with_unit().map(|bytes| bytes >> 20))
}

fn props(kind: GuestKind, name: &str, value: &Json) -> Result<Props> {
    let memory = |given: &str| {
        mebibytes(given).filter(|mib| *mib >= 16).ok_or_else(|| {
            Error::invalid(format!(
                "`memory` takes MiB from 16 up, or a size such as 4G, not {given:?}"
            ))
        })
    };
    // A decimal comma would be taken for the end of a part.
    let has_comma = |given: &&str| name == "memory" && given.contains(',') && !given.contains('=');
    value.as_str().filter(has_comma).map(memory).transpose()?;
    let mut props = Props::from_json(name, value)?;
    if let Some(given) = props.get("current").filter(|_| name == "memory") {
        props.set("current", &memory(given)?.to_string())?;
    }
    for (part, value) in props.iter() {
        let family = match (
            kind,
            name.trim_end_matches(|c: char| c.is_ascii_digit()),
            part,
        ) {
            (GuestKind::Container, "net", "ip" | "ip6") if value == "manual" => continue,
            // A container's NIC holds the addresses that a VM has in `ipconfig`.
            (GuestKind::Container, "net", "ip" | "ip6" | "gw" | "gw6") => "ipconfig",
            (_, family, _) => family,
        };
        let problem = match (family, part) {
            ("cicustom", "user" | "network" | "meta" | "vendor") => {
                let snippet = value
                    .parse::<VolumeId>()
                    .is_ok_and(|volume| volume.name().starts_with("snippets/"));
                (!snippet).then_some("takes a snippet, as in local:snippets/vendor.yml")
            }
            ("cicustom", _) => Some("is not one of user, network, meta and vendor"),
            ("ipconfig", "ip") => (value != "dhcp" && value.parse::<ipnet::Ipv4Net>().is_err())
                .then_some("takes dhcp or an address with its prefix length, as in 192.0.2.10/24"),
            ("ipconfig", "ip6") => (!matches!(value, "dhcp" | "auto")
                && value.parse::<ipnet::Ipv6Net>().is_err())
            .then_some(
                "takes dhcp, auto or an address with its prefix length, as in 2001:db8::10/64",
            ),
            // PVE accepts the pair, and then gives the NIC no address at all.
            ("ipconfig", "gw") if props.get("ip") == Some("dhcp") => Some("cannot go with ip=dhcp"),
            ("ipconfig", "gw6") if matches!(props.get("ip6"), Some("dhcp" | "auto")) => {
                Some("needs a static ip6")
            }
            ("ipconfig", "gw") => value
                .parse::<std::net::Ipv4Addr>()
                .is_err()
                .then_some("takes an IPv4 address"),
            ("ipconfig", "gw6") => value
                .parse::<std::net::Ipv6Addr>()
                .is_err()
                .then_some("takes an IPv6 address"),
            ("ipconfig", _) => Some("is not one of ip, gw, ip6 and gw6"),
            ("boot", "legacy") if props.get("order").is_some() => {
                Some("is dropped by PVE beside `order`")
            }
            ("net", "tag") => (!value
                .parse()
                .is_ok_and(|tag: u16| (1..=4094).contains(&tag)))
            .then_some("takes a VLAN id from 1 to 4094"),
            ("net", "macaddr" | "model") if kind == GuestKind::Container => {
                Some("is a VM's; a container's NIC has a `name` and a `hwaddr`")
            }
            ("net", "macaddr" | "hwaddr") => (value
                .split(':')
                .map(|pair| hex::decode(pair).map(|byte| byte.len()))
                .ne([Ok(1); 6]))
            .then_some("takes a MAC address; in YAML, put it in quotes"),
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(Error::invalid(format!(
                "`{name}`: {part}={value}: `{part}` {problem}"
            )));
        }
    }
    Ok(props)
}

/// Refuses a part that is nearly a known one. Any other is left to PVE, as a later release may have added it.
fn spelt(kind: GuestKind, name: &str, props: Props) -> Result<Props> {
    let known = match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
        family if kind == GuestKind::Container => container::parts(family),
        "net" => "bridge firewall link_down macaddr model mtu queues rate tag trunks",
        "agent" => "enabled freeze-fs freeze-fs-on-backup fstrim_cloned_disks guest-fsfreeze type",
        "ide" | "sata" | "scsi" | "virtio" => {
            "backup cache discard file format import-from iothread media replicate serial shared size storage"
        }
        _ => "",
    };
    let known = || known.split_whitespace();
    for (part, _) in props
        .iter()
        .filter(|(part, _)| !known().any(|word| word == *part))
    {
        if let Some(meant) = closest(part, known()) {
            return Err(Error::invalid(format!("`{name}` has no part `{part}`"))
                .help(format!("did you mean `{meant}`?")));
        }
    }
    Ok(props)
}

/// The keys in a form that survives PVE's user data.
fn cloud_init_keys(name: &str, given: &str) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    for (index, key) in public_keys(name, given)?.iter().enumerate() {
        keys.push(sshkeys::as_yaml_text(key).ok_or_else(|| {
            Error::invalid(format!(
                "key {} of `{name}` would break the YAML that PVE writes it into",
                index + 1
            ))
            .help("its options cannot hold `: ` or ` #`, nor its comment a control character")
        })?);
    }
    Ok(keys)
}

/// A key's text is never quoted in an error, in case it is the private half.
pub(crate) fn public_keys(name: &str, given: &str) -> Result<Vec<String>> {
    if given.contains("PRIVATE KEY") {
        return Err(Error::invalid(format!("`{name}` holds a private key"))
            .help("give the public one, from the .pub file"));
    }
    if given.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        return Err(Error::invalid(format!("`{name}` is not UTF-8 text"))
            .help("save the key file as UTF-8"));
    }
    if given.contains("BEGIN SSH2 PUBLIC KEY") {
        return Err(Error::invalid(format!(
            "`{name}` holds a key in the format that PuTTY exports"
        ))
        .help("convert it with `ssh-keygen -i -f FILE`"));
    }
    let keys = sshkeys::lines(given);
    for (index, key) in keys.iter().enumerate() {
        let is_blob = |word: &str| {
            word.starts_with("AAAA") && base64::prelude::BASE64_STANDARD.decode(word).is_ok()
        };
        if !key.split_whitespace().skip(1).any(is_blob) {
            return Err(Error::invalid(format!(
                "key {} of `{name}` is not an OpenSSH public key",
                index + 1
            ))
            .help(
                "give each key on one line, as `TYPE AAAA... COMMENT`: not a path, and not percent-encoded",
            ));
        }
    }
    Ok(keys)
}
