//! Checking a snippet's content before cloud-init gets the chance to ignore it.

use pvbook_converge::{Error, Json, Look, Result};

/// PVE reads no more of a snippet than this.
pub(super) const LARGEST: usize = 1 << 20;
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
const CLOUD_CONFIG_KEYS: &[&str] =
    &["users", "packages", "runcmd", "bootcmd", "write_files", "package_update", "ssh_authorized_keys"];

pub(crate) fn has_header(content: &[u8]) -> bool {
    let content = content.trim_ascii_start();
    HEADERS
        .iter()
        .any(|header| content.get(..header.len()).is_some_and(|start| start.eq_ignore_ascii_case(header)))
}

/// Takes off a byte order mark, which hides the header, and the CRLF that breaks a script. Other files, and so
/// binary and MIME ones, keep their bytes.
pub(crate) fn clean(content: Vec<u8>) -> Vec<u8> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&content);
    if malformed {
        content
    } else if text.starts_with('#') && has_header(text.as_bytes()) {
        // Among line feeds, a lone CR is data.
        text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n").into_bytes()
    } else {
        text.into_owned().into_bytes()
    }
}

/// Refuses cloud-config that cloud-init could not read. Returns a warning for what only looks wrong.
pub(crate) fn check(look: &Look, what: &str, content: &[u8]) -> Result<Option<String>> {
    if content.len() > LARGEST {
        return Err(Error::invalid(format!(
            "{what} has {} bytes, and PVE reads at most 1 MiB of a snippet",
            content.len()
        )));
    }
    if content.starts_with(b"#\0") || content.starts_with(b"\0#") {
        return Err(Error::invalid(format!("{what} looks like UTF-16, which cloud-init would ignore"))
            .help("save it as UTF-8"));
    }
    let text = std::str::from_utf8(content);
    let first_line = content.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or_default();
    if first_line.trim_ascii_end() == b"#cloud-config" {
        let text = text.map_err(|_| {
            Error::invalid(format!("{what} is cloud-config but not UTF-8")).help("save it as UTF-8")
        })?;
        return match look.parse_yaml(text) {
            Ok(Json::Object(_) | Json::Null) => Ok(None),
            Ok(_) => Err(Error::invalid(format!("{what} is cloud-config, which must be a map of settings"))),
            Err(error) => Err(Error::invalid(format!("{what} is cloud-config but not valid YAML: {error}"))),
        };
    }
    let looks_like_it = text.ok().filter(|_| !has_header(content)).is_some_and(|text| {
        let has_keys = |value: Json| CLOUD_CONFIG_KEYS.iter().any(|key| value.get(key).is_some());
        text.lines().any(|line| line.trim() == "#cloud-config") || look.parse_yaml(text).is_ok_and(has_keys)
    });
    Ok(looks_like_it
        .then(|| format!("{what} lacks the first line `#cloud-config`, without which cloud-init ignores it")))
}
