//! Turning any text into exactly one shell word.

/// One POSIX shell word that stands for exactly `text`.
pub fn quote(text: &str) -> String {
    // `=` is left out because it would make a first word an assignment.
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:@%+,".contains(&byte);
    if !text.is_empty() && text.bytes().all(plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Like [`quote`], but a leading `~` or `~user` means that home directory on the target, and the
/// word never starts with `-`, so no program takes it for an option.
pub fn quote_path(path: &str) -> String {
    if let Some(rest) = path.strip_prefix('~') {
        let (user, below) = rest.split_once('/').unwrap_or((rest, ""));
        if user
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
            && !user.starts_with('-')
        {
            return match below {
                "" if !rest.ends_with('/') => format!("~{user}"),
                "" => format!("~{user}/"),
                _ => format!("~{user}/{}", quote(below)),
            };
        }
    }
    if path.starts_with('-') {
        quote(&format!("./{path}"))
    } else {
        quote(path)
    }
}

/// A command that prints exactly `bytes`. `printf` is built into every shell that we support, so
/// the bytes appear in no process's arguments.
pub(crate) fn printf(bytes: &[u8]) -> String {
    let mut command = String::with_capacity(bytes.len() + 16);
    command.push_str("printf '");
    for (index, &byte) in bytes.iter().enumerate() {
        let special = matches!(byte, b'%' | b'\\' | b'\'') || (index == 0 && byte == b'-');
        if (b' '..=b'~').contains(&byte) && !special {
            command.push(char::from(byte));
        } else {
            command.push('\\');
            command.extend(
                [byte >> 6, (byte >> 3) & 7, byte & 7].map(|digit| char::from(b'0' + digit)),
            );
        }
    }
    command.push('\'');
    command
}
