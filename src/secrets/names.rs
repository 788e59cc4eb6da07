//! Tells from the name of a variable, key or option whether its value is a secret.

/// A name that ends like this, once its separators are dropped, is that of a secret.
const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "passwordhash",
    "secret",
    "secrets",
    "token",
    "tokens",
    "credential",
    "credentials",
    "authorization",
    "apikey",
    "accesskey",
    "authkey",
    "encryptionkey",
    "privatekey",
    "secretkey",
    "sharedkey",
    "secretkeybase",
    "requirepass",
    "masterauth",
    "rootpw",
    "bindpw",
];
/// These are also the ends of ordinary words, so they count only as the last word of a name.
const SECRET_LAST_WORDS: &[&str] = &["pass", "pw", "pwd", "psk", "private"];
/// Options that are named like secrets and take a keyword or an address. Of a PVE token, only the end is secret.
const NOT_SECRETS: &[&str] = &[
    "updatepassword",
    "proxypass",
    "fastcgipass",
    "uwsgipass",
    "grpcpass",
    "servertokens",
    "nopasswd",
    "pvetoken",
];
/// How a word ends that announces a secret.
const SECRET_WORDS: &[&str] = &[
    "password",
    "passwd",
    "pass",
    "passphrase",
    "token",
    "secret",
    "key",
    "private",
    "psk",
];

#[derive(PartialEq)]
pub(super) enum Name {
    Secret,
    /// It ends in `key`, as the names of public keys and of the keys of maps do too.
    Key,
    Other,
}

/// The strict test, for output that must stay readable: only the end of the name counts.
pub(super) fn classify(name: &str) -> Name {
    let name = name
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == '_')
        .to_ascii_lowercase();
    let last_word = name.rsplit(['_', '-', '.']).next().unwrap_or_default();
    let joined = name.replace(['_', '-', '.'], "");
    if NOT_SECRETS.contains(&joined.as_str()) {
        Name::Other
    } else if SECRET_LAST_WORDS.contains(&last_word)
        || SECRET_ENDINGS.iter().any(|end| joined.ends_with(end))
    {
        Name::Secret
    } else if joined.ends_with("key")
        && !["pub", "gpg", "host"]
            .iter()
            .any(|word| joined.contains(word))
    {
        Name::Key
    } else {
        Name::Other
    }
}

/// The cautious test, for where hiding too much costs little: the telling word may be anywhere in the text.
pub fn may_name_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    let joined = text.replace(['_', '-'], "");
    text.contains("pass")
        || text.contains("pwd")
        || SECRET_ENDINGS.iter().any(|word| joined.contains(word))
}

/// The test for the keys of a document that is secret as a whole, where any `key` counts too.
pub(super) fn announces_secret(key: &str) -> bool {
    let is_one = |word: &str| SECRET_WORDS.iter().any(|ending| word.ends_with(ending));
    // `list` is `chpasswd`'s.
    key == "list" || key.to_ascii_lowercase().split(['_', '-']).any(is_one)
}
