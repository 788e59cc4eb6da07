//! Where vault passwords come from: files, scripts and prompts.

use std::io::IsTerminal;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Error;

#[derive(Debug, Default, Clone, clap::Args)]
#[command(next_help_heading = "Vault")]
pub struct Passwords {
    /// A vault password's source: a file, an executable or `prompt`, with an optional id
    #[arg(long, value_name = "[ID@]SOURCE")]
    pub vault_id: Vec<String>,
    /// A file that holds a vault password, or an executable that prints it
    #[arg(long, alias = "vault-pass-file", value_name = "FILE")]
    pub vault_password_file: Vec<String>,
    /// Ask for a vault password
    #[arg(short = 'J', long, alias = "ask-vault-password")]
    pub ask_vault_pass: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Prompt {
    Once,
    /// For encrypting, where a typing mistake would lose the data.
    Twice,
}

/// One password. It has no `Debug`, so it cannot reach a log.
pub struct Key {
    pub id: Option<String>,
    password: Vec<u8>,
    /// The password with its file's byte-order mark. Ansible takes the mark as part of the password, so a vault that
    /// it made with the same file opens only with this one.
    with_mark: Option<Box<Key>>,
    /// The password's file, if that begins with a byte-order mark.
    pub marked_file: Option<String>,
}

impl Key {
    pub fn new(id: Option<&str>, password: &[u8]) -> Self {
        Self {
            id: id
                .filter(|id| !matches!(*id, "" | "default"))
                .map(Into::into),
            password: password.into(),
            with_mark: None,
            marked_file: None,
        }
    }

    /// The keys to try on a vault.
    pub fn spellings(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(self).chain(self.with_mark.as_deref())
    }

    pub fn name(&self) -> &str {
        self.id.as_deref().unwrap_or("default")
    }

    pub fn password(&self) -> &[u8] {
        &self.password
    }
}

impl Passwords {
    pub fn is_empty(&self) -> bool {
        self.vault_id.is_empty() && self.vault_password_file.is_empty() && !self.ask_vault_pass
    }

    pub fn read(&self, configured: &[String], prompt: Prompt) -> Result<Vec<Key>, Error> {
        let named =
            self.vault_id
                .iter()
                .chain(configured)
                .map(|entry| match entry.split_once('@') {
                    Some((id, source)) if !id.contains('/') => (Some(id), source),
                    _ => (None, entry.as_str()),
                });
        let files = self
            .vault_password_file
            .iter()
            .map(|file| (None, file.as_str()));
        let mut sources = Vec::new();
        let mut given: Vec<_> = named.chain(files).collect();
        if self.ask_vault_pass {
            given.push((None, "prompt"));
        }
        for source in given {
            if !sources.contains(&source) {
                sources.push(source);
            }
        }
        sources
            .into_iter()
            .map(|(id, source)| read_key(id, source, prompt))
            .collect()
    }
}

fn read_key(id: Option<&str>, source: &str, prompt: Prompt) -> Result<Key, Error> {
    let fail = |why: String| Error::Password {
        from: format!("`{source}`"),
        why,
    };
    let password = match source {
        "prompt" | "prompt_ask_vault_pass" => ask(id, prompt),
        _ => from_file(id, Path::new(&crate::paths::expand_user(source))),
    };
    let saved = password.map_err(fail)?;
    let mut key = Key::new(id, &saved);
    if let Some((encoding, _)) = encoding_rs::Encoding::for_bom(&saved)
        && let (text, false) = encoding.decode_with_bom_removal(&saved)
    {
        key = Key::new(id, text.trim_ascii().as_bytes());
        key.with_mark = Some(Box::new(Key::new(id, saved.trim_ascii())));
        key.marked_file = Some(source.to_owned());
    }
    if key.password.is_empty() {
        return Err(fail("it is empty".into()));
    }
    Ok(key)
}

fn ask(id: Option<&str>, prompt: Prompt) -> Result<Vec<u8>, String> {
    let label = id.map(|id| format!(" ({id})")).unwrap_or_default();
    let read = |what: &str| {
        rpassword::prompt_password(format!("{what}{label}: ")).or_else(|error| {
            if std::io::stdin().is_terminal() {
                return Err("nothing was typed".to_owned());
            }
            // Without a terminal, a piped password is taken, as Ansible takes it.
            let mut line = String::new();
            match std::io::stdin().read_line(&mut line) {
                Ok(1..) => Ok(line),
                _ => Err(format!(
                    "there is no terminal to ask on ({error}); use --vault-password-file"
                )),
            }
        })
    };
    let password = read("Vault password")?;
    if prompt == Prompt::Twice && read("Confirm the vault password")?.trim() != password.trim() {
        return Err("the two passwords differ".into());
    }
    Ok(password.as_bytes().trim_ascii().into())
}

fn from_file(id: Option<&str>, path: &Path) -> Result<Vec<u8>, String> {
    let metadata = std::fs::metadata(path).map_err(|e| e.to_string())?;
    if !metadata.is_file() || metadata.permissions().mode() & 0o111 == 0 {
        let bytes = std::fs::read(path).map_err(|e| e.to_string())?;
        // Trimming the bytes of UTF-16 could cut a character in two.
        let is_marked = encoding_rs::Encoding::for_bom(&bytes).is_some();
        return Ok(if is_marked {
            bytes
        } else {
            bytes.trim_ascii().into()
        });
    }
    // A bare name must not be looked up on PATH.
    let mut script = Command::new(Path::new(".").join(path));
    if path
        .file_stem()
        .is_some_and(|stem| stem.to_string_lossy().ends_with("-client"))
    {
        script.args(["--vault-id", id.unwrap_or("default")]);
    }
    let output = script.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output().map_err(|e| {
        format!(
            "it is executable, but running it failed: {e}; if it holds the password itself, `chmod -x` it"
        )
    })?;
    if !output.status.success() {
        return Err(format!("the script ended with {}", output.status));
    }
    let is_text = |byte: &u8| !matches!(byte, b'\r' | b'\n');
    let mut password: Vec<u8> = output
        .stdout
        .into_iter()
        .skip_while(|byte| !is_text(byte))
        .collect();
    password.truncate(
        password
            .iter()
            .rposition(is_text)
            .map_or(0, |last| last + 1),
    );
    Ok(password)
}
