//! Running ssh-keygen on a target.

use pvbook_remote::quote;

/// A command that the rest of ssh-keygen's arguments follow. `option` is the one that would give it a passphrase:
/// `-N` for a new key, and `-P` for one that is there.
pub(super) fn keygen(option: &str, passphrase: Option<&str>) -> String {
    match passphrase.filter(|phrase| !phrase.is_empty()) {
        // With no terminal, ssh-keygen reads the passphrase from its input, where `ps` cannot see it.
        Some(phrase) => format!(
            "printf '%s\\n' {0} {0} | SSH_ASKPASS_REQUIRE=never setsid ssh-keygen",
            quote(phrase)
        ),
        None => format!("ssh-keygen {option} ''"),
    }
}

/// Shell text that makes the key `$k` and its public half. `before_move` may change the two files, as `"$t/key"`.
///
/// They are made in a private directory, and brought to the file system of `$k` before they take the old key's name,
/// so that the old key survives a failure.
pub(super) fn generate(passphrase: Option<&str>, arguments: &str, before_move: &str) -> String {
    format!(
        "t=$(mktemp -d) || exit; trap 'rm -rf \"$t\" \"$k.pvbook\" \"$k.pub.pvbook\"' EXIT\n\
         trap 'exit 1' HUP INT TERM PIPE\n\
         {} -q{arguments} -f \"$t/key\" && {before_move} &&\n\
         mv -fT \"$t/key\" \"$k.pvbook\" && mv -fT \"$t/key.pub\" \"$k.pub.pvbook\" &&\n\
         mv -fT \"$k.pvbook\" \"$k\" && mv -fT \"$k.pub.pvbook\" \"$k.pub\" || exit\n\
         ! pv_has restorecon || restorecon \"$k\" \"$k.pub\" || :\n",
        keygen("-N", passphrase)
    )
}

/// What `ssh-keygen -l` prints of a key.
pub(super) struct Summary<'a> {
    pub bits: &'a str,
    pub fingerprint: &'a str,
    pub comment: &'a str,
    /// In upper case.
    pub kind: &'a str,
}

impl<'a> Summary<'a> {
    /// The line is `BITS FINGERPRINT COMMENT (TYPE)`.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (bits, rest) = line.split_once(' ')?;
        let (fingerprint, rest) = rest.split_once(' ')?;
        let (comment, kind) = rest.strip_suffix(')')?.rsplit_once('(')?;
        Some(Self {
            bits,
            fingerprint,
            comment: comment.trim_end(),
            kind,
        })
    }
}
