//! The `sshkeys` setting, which PVE wants percent-encoded inside the already encoded request.

use percent_encoding::percent_decode_str;

/// The keys in a text: one a line, whatever the line ends, without blank lines, comments or a BOM.
pub fn lines(text: &str) -> Vec<String> {
    text.split(['\n', '\r'])
        .map(|line| line.trim_start_matches('\u{feff}').trim())
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(str::to_owned)
        .collect()
}

/// The key as a line that YAML reads as text, or `None` if it cannot be made one.
///
/// PVE writes each key into the user data unquoted (qemu-server, `cloudinit_userdata`), where a colon before a space
/// or at the end makes a map of it. Such a colon is left out of a comment. In the key's options it has a meaning, as
/// has a ` #`, at which YAML would cut the line short.
pub fn as_yaml_text(key: &str) -> Option<String> {
    let blob = key
        .split_whitespace()
        .find(|word| word.starts_with("AAAA"))?;
    let (options_and_type, comment) = key.split_once(blob)?;
    let breaks_yaml = [": ", ":\t", " #", "\t#"]
        .iter()
        .any(|mark| options_and_type.contains(mark));
    if breaks_yaml || key.contains(|c: char| c.is_control() && c != '\t') {
        return None;
    }
    let mut line = format!("{options_and_type}{blob}");
    for piece in comment.split_inclusive([' ', '\t']) {
        let word = piece.trim_end_matches([' ', '\t']);
        line.push_str(word.trim_end_matches(':'));
        line.push_str(piece.strip_prefix(word)?);
    }
    Some(line.trim_end().to_owned())
}

/// The value to send for these keys.
pub fn encode(keys: &[String]) -> String {
    crate::request::escape(&keys.join("\n"))
}

/// The keys in a value that PVE returned.
pub fn decode(value: &str) -> Vec<String> {
    lines(&percent_decode_str(value).decode_utf8_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_survive_encoding_whatever_the_file_looked_like() {
        let keys = lines("\u{feff}ssh-ed25519 AA+/= é@b \r\n\r\n# old\nssh-rsa BB\n");
        assert_eq!(
            encode(&keys),
            "ssh-ed25519%20AA%2B%2F%3D%20%C3%A9%40b%0Assh-rsa%20BB"
        );
        assert_eq!(decode(&encode(&keys)), keys);
    }
}
