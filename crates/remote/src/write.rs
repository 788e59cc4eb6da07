//! The one way that a file is put on a target.

use sha2::{Digest, Sha256};

use crate::quote::printf;
use crate::wire::INLINE_LIMIT;
use crate::{Content, Script, quote, quote_path};

/// How [`Script::write_file`] leaves the file. What is not given stays as the old file had it, or
/// for a new file follows the user and the umask.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attributes {
    pub owner: Option<String>,
    pub group: Option<String>,
    /// As `chmod` takes it.
    pub mode: Option<String>,
    /// Nobody asked for `mode`, so a file system that has modes of its own, as /etc/pve does, may refuse it.
    pub mode_is_optional: bool,
    /// Not everyone may read the finished file.
    pub private: bool,
    /// Options for `chcon`, as shell words. They have no effect where SELinux is off.
    pub context: Option<String>,
    /// Make missing parent directories.
    pub parents: bool,
    /// Keep the old file under this path.
    pub backup: Option<String>,
    /// Shell text that must succeed before the file is replaced. The new file is `"$pv_new"`.
    pub validate: Option<String>,
    /// Overwrite in place where a rename is impossible, as on a bind-mounted `/etc/hosts`.
    pub unsafe_writes: bool,
}

const PREPARE: &str = r#"
if [ -d "$pv_dest" ]; then printf '%s is a directory\n' "$pv_dest" >&2; exit 1; fi
if [ ! -d "$pv_dir" ]; then printf 'Destination directory %s does not exist\n' "$pv_dir" >&2; exit 1; fi
pv_cannot() { printf 'cannot write in %s\n' "$pv_dir" >&2; exit 1; }
pv_new=$pv_part pv_old=
[ ! -e "$pv_dest" ] || pv_old=1
trap 'rm -rf "$pv_part"' EXIT
trap 'exit 1' HUP INT TERM PIPE
"#;

/// Has the new file made in a directory that nobody else can enter. Its own mode is not enough: it has
/// the old file's on its way to the one that was asked for, and a default ACL overrides the umask.
/// In /etc/pve, `mkdir -m` makes the directory and then fails, as pmxcfs allows no other mode than its
/// own (`cfs_fuse_chmod` in pve-cluster).
const HIDE: &str = r#"mkdir -m 700 "$pv_part" 2>/dev/null || [ -O "$pv_part" ] || pv_cannot
pv_new=$pv_part/${pv_dest##*/}
"#;

const VERIFY: &str = r#"
if command -v sha256sum >/dev/null; then pv_got=$(sha256sum <"$pv_new"); else pv_got=$(shasum -a 256 <"$pv_new"); fi
if [ "${pv_got%% *}" != "$pv_sha256" ]; then
  printf '%s was left as it was: %s of %s bytes arrived, and their checksum is wrong\n' \
    "$pv_dest" $(wc -c <"$pv_new") "$pv_size" >&2
  exit 1
fi
"#;

/// Runs `pv_check`. If that fails, its stdout becomes the script's, and the complaint has its stderr and its stdout.
const VALIDATE: &str = r#"pv_said=$( { pv_out=$(pv_check </dev/null; echo ".$?"); printf 'pv_stdout=%s' "$pv_out"; } 2>&1)
case $pv_said in *.0) ;; *)
  pv_out=${pv_said#*pv_stdout=}; printf %s "${pv_out%.*}"
  printf 'failed to validate: rc:%s error:%s%s' "${pv_out##*.}" "${pv_said%%pv_stdout=*}" "${pv_out%.*}" >&2; exit 1;;
esac
"#;

// GNU's cp carries over the owner, mode, ACL and extended attributes in one process; before 8.17
// it also empties the file. Failures are tolerated because nobody asked for these attributes: some
// file systems (CIFS, /etc/pve) have none, and only root may give a file away.
const INHERIT: &str = r#"
if [ "$pv_old" ]; then
  pv_full=; [ ! -s "$pv_new" ] || pv_full=1
  if ! { [ -f "$pv_dest" ] && cp --attributes-only --preserve=mode,ownership,xattr "$pv_dest" "$pv_new"; }; then
    pv_was=$(stat -L -c '%u:%g %a' "$pv_dest" || stat -L -f '%u:%g %Lp' "$pv_dest")
    pv_ids=${pv_was% *}
    { [ -O "$pv_dest" ] && [ -G "$pv_dest" ] && [ -G "$pv_new" ]; } ||
      chown "$pv_ids" "$pv_new" || chgrp "${pv_ids#*:}" "$pv_new"
    command -v getfattr && getfattr -d -m - -e hex "$pv_dest" | while IFS='=' read -r pv_key pv_value; do
      case $pv_key in ''|'#'*) ;; *) setfattr -n "$pv_key" -v "$pv_value" "$pv_new";; esac
    done
    command -v setfacl && getfacl -c "$pv_dest" | setfacl --set-file=- "$pv_new"
    chmod "${pv_was#* }" "$pv_new"
  fi >/dev/null 2>&1
  if [ "$pv_full" ] && [ ! -s "$pv_new" ]; then
    printf '%s was left as it was: cp --attributes-only empties files here, so upgrade coreutils\n' "$pv_dest" >&2
    exit 1
  fi
  [ -z "$pv_selinux" ] || chcon --reference="$pv_dest" "$pv_new" 2>/dev/null
fi
"#;

impl Attributes {
    fn sets_access(&self) -> bool {
        self.owner.is_some() || self.group.is_some() || self.mode.is_some()
    }

    /// Makes `$pv_new` from the output of `feed`, open to nobody whom the final file shuts out.
    fn receive(&self, feed: &str) -> String {
        let private = "(umask 077; set -C; pv_feed >\"$pv_new\") || pv_cannot";
        let make = if self.private {
            format!("{HIDE}{private}")
        } else if self.sets_access() {
            format!("if [ \"$pv_old\" ]; then {HIDE}fi\n{private}")
        } else {
            format!(
                "if [ \"$pv_old\" ]; then {private}; else set -C; pv_feed >\"$pv_new\" || pv_cannot; set +C; fi"
            )
        };
        format!("pv_feed() {{ {feed}; }}\n{make}\n")
    }

    /// Gives `$pv_new` the owner, group and mode that were asked for.
    fn access(&self) -> String {
        // A symbolic mode is relative to the mode that the file would otherwise have, and a change
        // of owner clears that mode's set-id bits.
        let is_absolute = self
            .mode
            .as_ref()
            .is_some_and(|mode| mode.bytes().all(|b| b.is_ascii_digit()));
        let needs_base = self.sets_access() && !is_absolute;
        let mut text = String::new();
        if needs_base {
            text.push_str(
                "pv_mode==rw\n[ -z \"$pv_old\" ] || \
                 pv_mode=$(stat -c %a \"$pv_new\" 2>/dev/null || stat -f %Lp \"$pv_new\")\n",
            );
        }
        for (program, name) in [("chown", &self.owner), ("chgrp", &self.group)] {
            if let Some(name) = name {
                text.push_str(&format!(
                    "{program} -- {} \"$pv_new\" || exit\n",
                    quote(name)
                ));
            }
        }
        if needs_base {
            text.push_str("chmod \"$pv_mode\" \"$pv_new\" 2>/dev/null\n");
        }
        if let Some(mode) = &self.mode {
            let otherwise = if self.mode_is_optional {
                "2>/dev/null || :"
            } else {
                "|| exit"
            };
            text.push_str(&format!(
                "chmod -- {} \"$pv_new\" {otherwise}\n",
                quote(mode)
            ));
        }
        text
    }

    fn relabel(&self, word: &str) -> String {
        let chcon = |options| format!("[ -z \"$pv_selinux\" ] || chcon {options} {word} || exit\n");
        self.context.as_ref().map(chcon).unwrap_or_default()
    }
}

impl Script {
    /// Writes `content` under a temporary name beside `path`, checks that all of it arrived intact,
    /// and renames it. Whatever goes wrong, the old file stays whole and the temporary one goes.
    pub fn write_file(path: &str, content: impl Into<Content>, attributes: &Attributes) -> Self {
        match content.into() {
            // The shell writes a small file itself, which saves three processes.
            Content::Bytes(bytes) if bytes.len() <= INLINE_LIMIT => {
                let sha256 = hex::encode(Sha256::digest(&bytes));
                let script = Self::place(path, &printf(&bytes), VERIFY, attributes);
                script
                    .preceded_by(&format!("pv_size={} pv_sha256={sha256}", bytes.len()))
                    .brief()
            }
            content => Self {
                stdin: Some(content),
                measured: true,
                ..Self::place(path, "cat", VERIFY, attributes)
            },
        }
    }

    /// As [`Script::write_file`], from a file on the target. `source` is a shell word.
    pub fn copy_file(source: &str, path: &str, attributes: &Attributes) -> Self {
        Self::place(path, "cat \"$pv_source\"", "", attributes)
            .preceded_by(&format!("pv_source={source}"))
    }

    fn place(path: &str, feed: &str, verify: &str, attributes: &Attributes) -> Self {
        let mut text = format!(
            "pv_dest={}\n\
             case $pv_dest in */*) pv_dir=${{pv_dest%/*}}/;; *) pv_dir=./;; esac\n\
             pv_part=$pv_dir.pvbook-{:016x}.tmp\n",
            quote_path(path),
            fastrand::u64(..)
        );
        if attributes.parents {
            text.push_str("[ -d \"$pv_dir\" ] || mkdir -p \"$pv_dir\" || exit\n");
        }
        let settle = attributes.access() + &attributes.relabel("\"$pv_new\"");
        text.extend([PREPARE, &attributes.receive(feed), verify, INHERIT, &settle]);
        if let Some(check) = &attributes.validate {
            text.push_str(&format!("pv_check() ({check}\n)\n{VALIDATE}"));
        }
        if let Some(backup) = &attributes.backup {
            let backup = quote_path(backup);
            text.push_str(&format!(
                "[ ! -e \"$pv_dest\" ] || cp -p \"$pv_dest\" {backup} || exit\n"
            ));
        }
        let otherwise = if attributes.unsafe_writes {
            // The mode is set before the content arrives, and again because a write clears the set-id bits.
            format!(
                "pv_whole=$pv_new pv_new=$pv_dest\n{settle}cat \"$pv_whole\" >\"$pv_dest\" || exit\n{settle}"
            )
        } else {
            "exit 1\n".to_owned()
        };
        // The policy labels a new file by its final name.
        text.push_str(&format!(
            "if mv -f \"$pv_new\" \"$pv_dest\"; then [ -d \"$pv_part\" ] || trap - EXIT; else {otherwise}fi\n\
             if [ -z \"$pv_old\" ] && [ \"$pv_selinux\" ]; then restorecon -F \"$pv_dest\" 2>/dev/null || :\n{}fi",
            attributes.relabel("\"$pv_dest\"")
        ));
        Self {
            self_contained: attributes.validate.is_none(),
            ..Self::new(text)
        }
    }
}
