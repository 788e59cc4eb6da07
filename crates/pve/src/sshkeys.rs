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
        assert_eq!(encode(&keys), "ssh-ed25519%20AA%2B%2F%3D%20%C3%A9%40b%0Assh-rsa%20BB");
        assert_eq!(decode(&encode(&keys)), keys);
    }
}
