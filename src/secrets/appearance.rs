//! Recognises passwords and private keys by how they are written, whatever they came from.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::MASK;
use super::names::{Name, classify};

const KEYWORDS: &[&str] = &[
    "true", "false", "yes", "no", "on", "off", "none", "null", "files", "compat",
];
/// A `key` that is shorter than this is a name.
const SHORTEST_KEY: usize = 16;

/// Ways to write a secret without a name before it. The one group of each is the secret.
const FORMS: &[&str] = &[
    // The password in a URL, and the secret of a PVE token.
    r"://[^\s/:@]*:([^\s/]+)@",
    r"\w@[\w.-]+![\w.-]+=([\w-]+)",
    // Password hashes, as in /etc/shadow and htpasswd files.
    r#"(\$(?:1|2[abxy]|5|6|7|y|gy|apr1|argon2\w+)\$[^\s:'"]{8,})"#,
    r"\{S?SHA\w*\}(\S+)",
    r"\bBearer +([\w.~+/=-]{8,})",
    // Programs that take a password after a one-letter option.
    r#"\b(?:mysql|mariadb)[\w-]*\s(?:.*\s)?-p('[^']*'|"[^"]*"|\S+)"#,
    r#"\b(?:sshpass|docker login)\s(?:.*?\s)??-p\s*('[^']*'|"[^"]*"|\S+)"#,
    r#"\bredis-cli\s(?:.*\s)?-a\s+('[^']*'|"[^"]*"|\S+)"#,
    r#"\bcurl\s(?:.*\s)?(?:-u\s*|--user[ =])[^\s:]+:(\S+)"#,
    r#"\b(?:echo|printf)\s+(.+?)\s*\|\s*(?:sudo\s+)?(?:chpasswd|passwd|smbpasswd|.*--password-stdin)\b"#,
    r#"\bchpasswd\s*<<<\s*(.+)"#,
    r#"\b(?:IDENTIFIED(?: WITH \w+)? BY|PASSWORD)\s+'([^']+)'"#,
    r"^\s*(?:machine|default)\s.*\bpassword\s+(\S+)",
    // A private key on one line, and PEM text in Base64.
    r"PRIVATE KEY-----(.+)",
    r"\b(LS0tLS1CRUdJTi[\w+/=]+)",
    r"\b(AGE-SECRET-KEY-\w+)",
];

static PATTERNS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    RegexBuilder::new(&FORMS.join("|"))
        .unicode(false)
        .case_insensitive(true)
        .build()
        .ok()
});

/// Whether `value` is a secret, going by the name of the variable, field or option that holds it.
pub fn is_named_secret(name: &str, value: &str) -> bool {
    let value = value
        .trim()
        .trim_end_matches([';', ','])
        .trim_matches(['"', '\'']);
    match classify(name) {
        Name::Secret => !is_harmless(value),
        Name::Key => {
            let is_encoded = value
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+/=_-".contains(c));
            let has_digit = value.contains(|c: char| c.is_ascii_digit());
            value.len() >= SHORTEST_KEY && is_encoded && has_digit && !is_harmless(value)
        }
        Name::Other => false,
    }
}

/// A keyword, or something that only says where the secret is.
fn is_harmless(value: &str) -> bool {
    let is_path = [
        "/etc/", "/run/", "/var/", "/home/", "/root/", "/opt/", "/srv/", "/usr/", "~/", "./",
    ]
    .iter()
    .any(|start| value.starts_with(start));
    let is_reference =
        value.starts_with("{{") || value.starts_with("${") || value == pvbook_converge::UNKNOWN;
    let first_word = value
        .split_whitespace()
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let is_keyword = KEYWORDS.contains(&first_word.as_str())
        && (value.len() == first_word.len() || first_word == "files");
    is_path || is_reference || is_keyword || !value.contains(char::is_alphanumeric)
}

/// The lines of `text`, with what looks like a secret masked.
pub(super) fn mask_lines(text: &str) -> Vec<Cow<'_, str>> {
    let lines: Vec<&str> = text.split('\n').collect();
    let mut shown = Vec::with_capacity(lines.len());
    let mut in_private_key = false;
    // The indentation of a YAML key whose whole value is secret.
    let mut secret_block = None;
    for (index, line) in lines.iter().enumerate() {
        let content = line.trim();
        in_private_key &= !content.contains("-----END");
        secret_block = secret_block.filter(|depth| content.is_empty() || is_inside(line, *depth));
        if in_private_key || secret_block.is_some() {
            shown.push(mask_whole(line));
            continue;
        }
        in_private_key = content.contains("-----BEGIN") && !content.contains("-----END") && {
            content.contains("PRIVATE KEY") || content.contains("Static key")
        };
        let (key, value) = content
            .trim_start_matches(['-', ' '])
            .split_once(':')
            .unwrap_or_default();
        let is_private_content = key == "content" && has_private_permissions(&lines, index);
        let opens_block = value.trim().trim_end_matches(['-', '+']).len() <= 1
            && !value.contains(char::is_alphanumeric);
        if is_private_content
            || (opens_block && !key.contains(' ') && classify(key) == Name::Secret)
        {
            secret_block = Some(indentation(line));
        }
        if is_private_content && !opens_block {
            shown.push(
                format!(
                    "{} {MASK}",
                    line.trim_end().strip_suffix(value).unwrap_or_default()
                )
                .into(),
            );
        } else {
            shown.push(mask_line(line));
        }
    }
    shown
}

/// A list's dash counts as indentation, because its items may stand level with their key.
pub(super) fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t', '-']).len()
}

fn is_inside(line: &str, depth: usize) -> bool {
    let spaces = line.len() - line.trim_start().len();
    spaces >= depth && indentation(line) > depth
}

/// Whether the entry of cloud-init's `write_files` that line `index` belongs to is not for everyone to read.
fn has_private_permissions(lines: &[&str], index: usize) -> bool {
    let depth = indentation(lines[index]);
    let in_entry =
        |line: &&str| line.trim().is_empty() || line.len() - line.trim_start().len() >= depth;
    let first = lines[..=index]
        .iter()
        .rposition(|line| !in_entry(line))
        .unwrap_or(0);
    let others = lines[first + 1..].iter().take_while(|line| in_entry(line));
    std::iter::once(&lines[first]).chain(others).any(|line| {
        let mode = line[indentation(line)..]
            .strip_prefix("permissions:")
            .unwrap_or_default();
        let mode = mode
            .split('#')
            .next()
            .unwrap_or_default()
            .trim()
            .trim_matches(['"', '\'']);
        u32::from_str_radix(mode.trim_start_matches("0o"), 8).is_ok_and(|mode| mode & 0o004 == 0)
    })
}

/// Leaves only the indentation, unless the line is structure such as `users:` or `expire: false`.
fn mask_whole(line: &str) -> Cow<'_, str> {
    let (indent, content) = line.split_at(indentation(line));
    let is_word = |key: &str| key.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    match content.trim_end().split_once(':') {
        _ if content.trim().is_empty() => line.into(),
        Some((key, "" | " |" | " true" | " false")) if is_word(key) => line.into(),
        _ => format!("{indent}{MASK}").into(),
    }
}

pub fn looks_secret(line: &str) -> bool {
    mask_line(line) != line
}

fn mask_line(line: &str) -> Cow<'_, str> {
    let mut secrets = Vec::new();
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let mut start = 0;
    for part in line.split_inclusive(|c| !is_in_name(c)) {
        let name = part.trim_end_matches(|c| !is_in_name(c));
        if name.len() > 1 && classify(name) != Name::Other {
            let value = value_of(line, start..start + name.len());
            secrets.extend(value.filter(|value| is_named_secret(name, &line[value.clone()])));
        }
        start += part.len();
    }
    for found in PATTERNS
        .iter()
        .flat_map(|patterns| patterns.captures_iter(line.as_bytes()))
    {
        secrets.extend(found.iter().skip(1).flatten().map(|secret| secret.range()));
    }
    secrets.retain(|secret| {
        line.get(secret.clone())
            .is_some_and(|text| !is_harmless(text))
    });
    if secrets.is_empty() {
        return line.into();
    }
    secrets.sort_by_key(|secret| secret.start);
    let mut masked = String::new();
    let mut done = 0;
    for secret in secrets {
        if secret.start >= done {
            masked.extend([&line[done..secret.start], MASK]);
        }
        done = done.max(secret.end);
    }
    (masked + &line[done..]).into()
}

/// Where the value is that the line gives to the word at `name`, if it gives it one.
fn value_of(line: &str, name: Range<usize>) -> Option<Range<usize>> {
    let before = &line[..name.start];
    let line = line.trim_end();
    let after = line.get(name.end..)?;
    let is_first = matches!(
        before.trim_matches([' ', '\t', '-', '#', ';', '$', '"', '\'']),
        "" | "export"
    );
    let is_quoted = after.starts_with(['"', '\'']);
    let rest = after.trim_start_matches(['"', '\'', ']']).trim_start();
    let operator = ["=>", ":=", "=", ":", ">", ","]
        .into_iter()
        .find(|operator| rest.starts_with(operator));
    let value = rest[operator.unwrap_or_default().len()..].trim_start();
    let word = value.split_whitespace().next()?;
    let length = match operator {
        // A path such as /etc/passwd names no option.
        _ if before.ends_with('/') && operator != Some("=") => return None,
        Some(">") if before.ends_with('<') => value.find("</").unwrap_or(value.len()),
        Some(">") => return None,
        // `define('DB_PASSWORD', 'x')`, or an option and its value in a list.
        Some(",")
            if is_quoted
                && (before.trim_end_matches(['"', '\'']).ends_with('(')
                    || line[name.clone()].starts_with("--")) =>
        {
            quoted_length(value).unwrap_or(word.len())
        }
        Some(",") => return None,
        Some(_) if is_first && !is_quoted => value.len(),
        Some(":") if is_quoted || before.trim_end().ends_with(['{', ',', '"', '\'']) => {
            quoted_length(value).unwrap_or(value.len())
        }
        // In a sentence, a colon also comes before an explanation.
        Some(":")
            if word != value
                && word
                    .chars()
                    .all(|c| c.is_alphabetic() || c.is_ascii_punctuation()) =>
        {
            return None;
        }
        Some(_) => quoted_length(value).unwrap_or(word.len()),
        None if is_quoted || !after.starts_with([' ', '\t']) => return None,
        None if line[name].starts_with("--") && !word.starts_with('-') => {
            quoted_length(value).unwrap_or(word.len())
        }
        // `requirepass x`, as opposed to a sentence or one of PAM's `password` rules.
        None if before.trim().is_empty() => match quoted_length(value) {
            Some(length) => length,
            None if word == value => word.len(),
            None => return None,
        },
        None => return None,
    };
    let start = line.len() - value.len();
    Some(start..start + length)
}

/// The length of the quoted text that `value` starts with, quotes included.
fn quoted_length(value: &str) -> Option<usize> {
    let quote = value.chars().next().filter(|c| matches!(c, '"' | '\''))?;
    let mut chars = value.char_indices().skip(1).peekable();
    while let Some((at, c)) = chars.next() {
        if c == '\\' || (c == quote && chars.peek().is_some_and(|(_, next)| *next == quote)) {
            chars.next();
        } else if c == quote {
            return Some(at + 1);
        }
    }
    Some(value.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> String {
        mask_lines(text).join("\n")
    }

    #[test]
    fn passwords_and_keys_are_masked_however_they_are_written() {
        for text in [
            "password=two canary words",
            "  db_password: canary",
            "export API_TOKEN='a canary'",
            r#"{"user": "app", "clientSecret": "a\" canary", "port": 80}"#,
            "- { name: root, password: canary, type: text }",
            "<Password>a canary</Password>",
            "define('DB_PASSWORD', 'canary');",
            "$config['smtp_pass'] = 'canary';",
            "requirepass canary",
            "PrivateKey = canary=",
            "key = AQDcanary0123456789abcdef==",
            "//nas/share /mnt cifs user=a,password=canary 0 0",
            "0 3 * * * PGPASSWORD=canary pg_dump",
            "0 3 * * * mysqldump -u root -pcanary app",
            "backup --password canary --all",
            "- [join, '--token', 'canary']",
            "curl -s -u admin:canary https://example.com",
            "curl -H 'Authorization: Basic canary' https://example.com",
            "sshpass -p canary ssh -p 22 host",
            "echo 'root:canary' | chpasswd",
            "CREATE USER app IDENTIFIED BY 'canary';",
            "url = postgres://app:canary@db/app",
            "https://example.com/hook?token=canary",
            "machine example.com login app password canary",
            "app:$6$salt$canary:19000",
            "The root password: canary",
            "chpasswd:\n  list: |\n    root:canary\n",
            "passwords:\n- canary\n",
            "a: |\n  -----BEGIN OPENSSH PRIVATE KEY-----\n  canary\n  -----END OPENSSH PRIVATE KEY-----",
            r#""-----BEGIN PRIVATE KEY-----\ncanary\n-----END PRIVATE KEY-----""#,
            "write_files:\n  - content: |\n      canary\n    permissions: '0600'\n",
            "write_files:\n- path: /a\n  permissions: 0640\n  content: canary\n",
            "é password=canaryé\r\n",
        ] {
            assert!(
                !masked(text).contains("canary") && masked(text).contains(MASK),
                "{}",
                masked(text)
            );
        }
    }

    #[test]
    fn settings_that_only_mention_passwords_stay_readable() {
        for text in [
            "PasswordAuthentication no\nPermitRootLogin prohibit-password",
            "lock_passwd: false\nssh_pwauth: true\nchpasswd:\n  expire: false\npackages:\n  - nginx",
            "sudo: ALL=(ALL) NOPASSWD:ALL",
            "password requisite pam_pwquality.so retry=3",
            "passwd: files systemd",
            "proxy_pass http://app:8080;\nssl_certificate_key /etc/ssl/app1/key.pem;",
            "password_file = secrets.txt\nprivate_key: /etc/app/key",
            "ssh_authorized_keys:\n  - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me@example.com",
            "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----",
            "cannot read /etc/passwd: denied",
            "wrong password: try again",
            "key: value\nbypass=always\nmysql -u root -p app",
            "write_files:\n  - content: open\n  - path: /a\n    permissions: '0600'\n",
        ] {
            assert_eq!(masked(text), text);
        }
    }
}
