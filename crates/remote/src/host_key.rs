//! A machine's public SSH host key, learnt from somewhere other than `known_hosts`.

/// The key types that sshd makes host keys of.
const ALGORITHMS: [&str; 5] = [
    "ssh-ed25519",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "ssh-rsa",
];
/// An RSA key of 16384 bits, the most that OpenSSH takes, has about 2800 characters.
const LONGEST: usize = 4096;

/// The text comes from a guest and ends up in an option of `ssh`, so only a known type and Base64 are kept.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostKey {
    algorithm: &'static str,
    base64: String,
}

impl HostKey {
    /// The files in which sshd, `ssh-keygen -A` and cloud-init keep the public host keys.
    pub const FILES: [&str; 3] = [
        "/etc/ssh/ssh_host_ed25519_key.pub",
        "/etc/ssh/ssh_host_ecdsa_key.pub",
        "/etc/ssh/ssh_host_rsa_key.pub",
    ];

    /// Reads the line of a `.pub` file.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let named = words.next()?;
        let base64 = words.next()?;
        let algorithm = ALGORITHMS
            .into_iter()
            .find(|algorithm| *algorithm == named)?;
        let is_base64 = base64
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
        if !is_base64 || base64.len() > LONGEST {
            return None;
        }
        Some(Self {
            algorithm,
            base64: base64.to_owned(),
        })
    }
}

/// The arguments that have `ssh` accept these keys and no other, without reading or writing any file.
/// They must come before the user's, as `ssh` keeps the first value of an option.
pub(crate) fn accept_only(keys: &[HostKey]) -> Vec<String> {
    if keys.is_empty() {
        return Vec::new();
    }
    // The pattern `*` matches whichever name, port or `HostKeyAlias` is looked up.
    let mut command = String::from(r#"KnownHostsCommand=/usr/bin/env printf "* %%s %%s\n""#);
    for key in keys {
        command += &format!(" {} {}", key.algorithm, key.base64);
    }
    let options = [
        "StrictHostKeyChecking=yes",
        "UserKnownHostsFile=/dev/null",
        "GlobalKnownHostsFile=/dev/null",
        "UpdateHostKeys=no",
        "CheckHostIP=no",
        &command,
    ];
    options.iter().map(|option| format!("-o{option}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_type_and_base64_are_taken_from_a_guest() {
        assert!(HostKey::parse("ssh-ed25519 AAAAC3+/= root@web1\n").is_some());
        for line in [
            "",
            "ssh-ed25519",
            "@cert-authority * ssh-rsa AAAA",
            "ssh-rsa AA\"%h",
            "ssh-dss AAAA",
        ] {
            assert_eq!(HostKey::parse(line), None, "{line}");
        }
    }
}
