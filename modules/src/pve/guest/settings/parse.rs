//! Checking each setting as the task gives it, before anything is contacted.

use base64::Engine;
use pvbook_converge::{Error, GuestKind, Json, Result, closest};
use pvbook_pve::{Secret, boolean, number, sshkeys, tags, text};

use super::keys::{Form, Key};
use super::{Settings, Wanted, drives, parts, password};
use crate::pve::guest::common::Description;

/// Parts that a device cannot be without.
const REQUIRED_PARTS: [&str; 9] = [
    "macaddr", "file", "hwaddr", "name", "mp", "volume", "model", "size", "media",
];

/// Reads one entry of `delete`: a key, or a part of one as in `net0.tag`.
fn removal(kind: GuestKind, entry: &str) -> Result<(String, Option<String>)> {
    let Some((name, part)) = entry.split_once('.') else {
        key(kind, entry)?;
        if kind == GuestKind::Container && matches!(entry, "memory" | "rootfs" | "ostype" | "arch")
        {
            return Err(Error::invalid(format!(
                "a container cannot be without `{entry}`"
            )));
        }
        return Ok((entry.to_owned(), None));
    };
    let key = key(kind, name)?;
    // PVE gives a container's NIC its `type` back.
    let is_required = REQUIRED_PARTS.contains(&part) || (key.name, part) == ("net", "type");
    if is_required || !matches!(key.form, Form::Props | Form::Drive) {
        return Err(Error::invalid(format!(
            "`{entry}` cannot be deleted by itself"
        )));
    }
    Ok((name.to_owned(), Some(part.to_owned())))
}

pub(super) fn add(settings: &mut Settings, name: &str, value: &Json) -> Result<()> {
    let kind = settings.kind;
    if name == "delete" {
        let entries = words(name, value)?;
        for entry in entries
            .split([',', ';', ' ', '\n'])
            .filter(|entry| !entry.is_empty())
        {
            let removal = removal(kind, entry).map_err(|error| error.about(entry))?;
            settings.removals.push(removal);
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
        let problem = format!("`{name}` is no setting: PVE destroys its volume when it is deleted");
        let help = "`vm_disk` with `state: absent` destroys a VM's unused disk; \
                    naming the volume in a free slot attaches it";
        return Err(Error::invalid(problem).help(help));
    }
    Key::find(kind, name).ok_or_else(|| {
        let error = Error::invalid(format!("a {} has no setting `{name}`", kind.noun()));
        match closest(name, Key::names(kind)) {
            Some(meant) => error.help(format!("did you mean `{meant}`?")),
            None => error,
        }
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
        // PVE turns `smp` into `sockets` when it writes the config (qemu-server, `write_vm_config`).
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
            let size = text(value).and_then(|size| parts::mebibytes(&size));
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
            // PVE strips a pair of double quotes when it reads the config (qemu-server, `check_type`).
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
            password::check(given)?;
            return Ok(Wanted::Password(Secret::new(given)));
        }
        Form::Props => return Ok(Wanted::Props(parts::parse(kind, name, value)?)),
        Form::Drive => {
            let props = drives::parse(name, value)?;
            parts::check_spelling(kind, name, &props)?;
            return Ok(Wanted::Props(props));
        }
    };
    Ok(Wanted::Plain(plain))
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
