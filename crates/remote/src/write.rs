//! The one way that a file is put on a target.

use crate::{Content, Script, quote, quote_path};

/// How [`Script::write_file`] leaves the file. What is not given stays as the old file had it, or
/// for a new file follows the user and the umask.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attributes {
    pub owner: Option<String>,
    pub group: Option<String>,
    /// As `chmod` takes it.
    pub mode: Option<String>,
    /// Make missing parent directories.
    pub parents: bool,
    /// Keep the old file under this path.
    pub backup: Option<String>,
    /// Shell text that must succeed before the file is replaced. The new file is `"$pv_new"`.
    pub validate: Option<String>,
    /// Overwrite in place where a rename is impossible, as on a bind-mounted `/etc/hosts`.
    pub unsafe_writes: bool,
}

const RECEIVE: &str = r#"
if [ -d "$pv_dest" ]; then printf '%s is a directory\n' "$pv_dest" >&2; exit 1; fi
if [ ! -d "$pv_dir" ]; then printf 'Destination directory %s does not exist\n' "$pv_dir" >&2; exit 1; fi
trap 'rm -f "$pv_new"' EXIT
trap 'exit 1' HUP INT TERM PIPE
(umask 077; set -C; exec cat ${pv_source+"$pv_source"} >"$pv_new") || { printf 'cannot write in %s\n' "$pv_dir" >&2; exit 1; }
"#;

const VERIFY: &str = r#"
if command -v sha256sum >/dev/null; then pv_got=$(sha256sum <"$pv_new"); else pv_got=$(shasum -a 256 <"$pv_new"); fi
if [ "${pv_got%% *}" != "$pv_sha256" ]; then
  printf '%s was left as it was: %s of %s bytes arrived, and their checksum is wrong\n' \
    "$pv_dest" $(wc -c <"$pv_new") "$pv_size" >&2
  exit 1
fi
"#;

// Failures are tolerated here because nobody asked for these attributes: some file systems (CIFS,
// /etc/pve) have none, and only root may give a file away.
const INHERIT: &str = r#"
if [ -e "$pv_dest" ]; then
  pv_old=$(stat -L -c '%u:%g %a' "$pv_dest" 2>/dev/null || stat -L -f '%u:%g %Lp' "$pv_dest")
  { [ -O "$pv_dest" ] && [ -G "$pv_dest" ] && [ -G "$pv_new" ]; } ||
    chown "${pv_old% *}" "$pv_new" 2>/dev/null ||
    chgrp "$(pv_old=${pv_old% *}; echo "${pv_old#*:}")" "$pv_new" 2>/dev/null
  pv_mode=${pv_old#* }
  [ ! -e /sys/fs/selinux/enforce ] || chcon --reference="$pv_dest" "$pv_new" 2>/dev/null
else
  pv_mode==rw pv_old=
fi
"#;

impl Script {
    /// Writes `content` under a temporary name beside `path`, checks that all of it arrived intact,
    /// and renames it. Whatever goes wrong, the old file stays whole and the temporary one goes.
    pub fn write_file(path: &str, content: impl Into<Content>, attributes: &Attributes) -> Self {
        let script = Self::place(path, VERIFY, attributes);
        Self { stdin: Some(content.into()), measured: true, ..script }
    }

    /// As [`Script::write_file`], from a file on the target. `source` is a shell word.
    pub fn copy_file(source: &str, path: &str, attributes: &Attributes) -> Self {
        Self::place(path, "", attributes).preceded_by(&format!("pv_source={source}"))
    }

    fn place(path: &str, verify: &str, attributes: &Attributes) -> Self {
        let mut text = format!(
            "pv_dest={}\n\
             case $pv_dest in */*) pv_dir=${{pv_dest%/*}}/;; *) pv_dir=./;; esac\n\
             pv_new=$pv_dir.pvbook-{:016x}.tmp\n",
            quote_path(path),
            fastrand::u64(..)
        );
        if attributes.parents {
            text.push_str("[ -d \"$pv_dir\" ] || mkdir -p \"$pv_dir\" || exit\n");
        }
        text.push_str(RECEIVE);
        text.push_str(verify);
        text.push_str(INHERIT);
        for (program, name) in [("chown", &attributes.owner), ("chgrp", &attributes.group)] {
            if let Some(name) = name {
                text.push_str(&format!("{program} -- {} \"$pv_new\" || exit\n", quote(name)));
            }
        }
        // A symbolic mode is relative to the mode that the file would otherwise have.
        if !attributes.mode.as_ref().is_some_and(|mode| mode.bytes().all(|byte| byte.is_ascii_digit())) {
            text.push_str("chmod \"$pv_mode\" \"$pv_new\" 2>/dev/null\n");
        }
        if let Some(mode) = &attributes.mode {
            text.push_str(&format!("chmod -- {} \"$pv_new\" || exit\n", quote(mode)));
        }
        if let Some(check) = &attributes.validate {
            text.push_str(&format!(
                "pv_said=$( ({check}\n) 2>&1 </dev/null) || \
                 {{ printf 'failed to validate: rc:%s error:%s\\n' \"$?\" \"$pv_said\" >&2; exit 1; }}\n"
            ));
        }
        if let Some(backup) = &attributes.backup {
            let backup = quote_path(backup);
            text.push_str(&format!("[ ! -e \"$pv_dest\" ] || cp -p \"$pv_dest\" {backup} || exit\n"));
        }
        text.push_str("if mv -f \"$pv_new\" \"$pv_dest\"; then trap - EXIT; else ");
        text.push_str(if attributes.unsafe_writes {
            "cat \"$pv_new\" >\"$pv_dest\" || exit"
        } else {
            "exit 1"
        });
        text.push_str(
            "; fi\n\
             if [ -z \"$pv_old\" ] && [ -e /sys/fs/selinux/enforce ]; then restorecon \"$pv_dest\" 2>/dev/null || :; fi",
        );
        Self { self_contained: attributes.validate.is_none(), ..Self::new(text) }
    }
}
