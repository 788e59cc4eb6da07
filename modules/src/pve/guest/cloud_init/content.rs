//! Checking a snippet's content before cloud-init gets the chance to ignore it.

use pvbook_converge::{Error, Json, Map, Observer, Result};

/// PVE reads no more of a snippet than this.
pub(crate) const LARGEST: usize = 1 << 20;
/// How cloud-init tells user and vendor data apart from noise. The last two are MIME and gzip.
const HEADERS: &[&[u8]] = &[
    b"#cloud-config",
    b"#!",
    b"#include",
    b"#cloud-boothook",
    b"#part-handler",
    b"## template:",
    b"Content-Type:",
    b"MIME-Version:",
    b"\x1f\x8b",
];
const CLOUD_CONFIG_KEYS: &[&str] = &[
    "users",
    "packages",
    "runcmd",
    "bootcmd",
    "write_files",
    "package_update",
    "ssh_authorized_keys",
];

pub(crate) fn has_header(content: &[u8]) -> bool {
    let content = content.trim_ascii_start();
    HEADERS.iter().any(|header| {
        content
            .get(..header.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(header))
    })
}

/// Whether it is user data for a program that reads cloud-init's drive but has a format of its own: Ignition, Talos,
/// or a script for Cloudbase-init.
pub(crate) fn is_for_another_program(content: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(content) else {
        return false;
    };
    let is_ignition = serde_json::from_str::<Json>(text).is_ok_and(|config| is_ignition(&config));
    let has_line = |start| text.lines().any(|line| line.starts_with(start));
    let is_talos = has_line("machine:") && has_line("version:");
    let is_windows_script = ["#ps1", "rem cmd", "<powershell>", "<script>"]
        .iter()
        .any(|start| text.starts_with(start));
    is_ignition || is_talos || is_windows_script
}

fn is_ignition(config: &Json) -> bool {
    config.pointer("/ignition/version").is_some()
}

/// The settings, if it is plain cloud-config.
pub(crate) fn cloud_config(observer: &Observer, content: &[u8]) -> Option<Map> {
    let text = std::str::from_utf8(content).ok()?;
    if text.trim_start().lines().next()?.trim_end() != "#cloud-config" {
        return None;
    }
    match observer.parse_yaml(text) {
        Ok(Json::Object(settings)) => Some(settings),
        _ => None,
    }
}

pub(crate) fn is_cloud_config_without_header(observer: &Observer, content: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(content) else {
        return false;
    };
    if has_header(content) || is_for_another_program(content) {
        return false;
    }
    let has_keys = |value: Json| CLOUD_CONFIG_KEYS.iter().any(|key| value.get(key).is_some());
    text.lines()
        .any(|line| line.trim_start_matches('\u{feff}').trim() == "#cloud-config")
        || observer.parse_yaml(text).is_ok_and(has_keys)
}

/// Takes off a byte order mark, which hides the header, and the CRLF that breaks a script. Other files, and so
/// binary and MIME ones, keep their bytes.
pub(crate) fn clean(content: Vec<u8>) -> Vec<u8> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&content);
    if malformed {
        content
    } else if text.starts_with('#') && has_header(text.as_bytes()) {
        // Among line feeds, a lone CR is data.
        text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n")
            .into_bytes()
    } else {
        text.into_owned().into_bytes()
    }
}

/// Refuses cloud-config that cloud-init could not read. Returns a warning for what only looks wrong.
pub(crate) fn check(observer: &Observer, what: &str, content: &[u8]) -> Result<Option<String>> {
    if content.len() > LARGEST {
        return Err(Error::invalid(format!(
            "{what} has {} bytes, and PVE reads at most 1 MiB of a snippet",
            content.len()
        )));
    }
    if content.starts_with(b"#\0") || content.starts_with(b"\0#") {
        return Err(Error::invalid(format!(
            "{what} looks like UTF-16, which cloud-init would ignore"
        ))
        .help("save it as UTF-8"));
    }
    let text = std::str::from_utf8(content);
    let first_line = content
        .trim_ascii_start()
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default();
    if first_line.trim_ascii_end() == b"#cloud-config" {
        let text = text.map_err(|_| {
            Error::invalid(format!("{what} is cloud-config but not UTF-8")).help("save it as UTF-8")
        })?;
        return match observer.parse_yaml(text) {
            Ok(Json::Object(_) | Json::Null) => Ok(None),
            Ok(_) => Err(Error::invalid(format!(
                "{what} is cloud-config, which must be a map of settings"
            ))),
            Err(error) => Err(Error::invalid(format!(
                "{what} is cloud-config but not valid YAML: {error}"
            ))),
        };
    }
    Ok(is_cloud_config_without_header(observer, content).then(|| {
        format!("{what} lacks the first line `#cloud-config`, without which cloud-init ignores it")
    }))
}
