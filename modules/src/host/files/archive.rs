//! What unpacking an archive would make.
//!
//! GNU's tar and Info-ZIP's unzip can tell that without writing anything: they list the members and
//! stream their contents into a checksum. With any other tool, or where a listing leaves doubt, the
//! archive is unpacked in a scratch directory.

use std::collections::HashSet;

use pvbook_converge::Result;

use super::Fields;
use super::entry::{Entry, Kind};
use super::tree::{Listed, listed, stat_command};

/// An owner or a group that the archive does not decide.
pub(super) const UNKNOWN_ID: u64 = u64::MAX;

/// Expects a function `pv_tar` that extracts with more options. Root's tar gives a member the user of
/// its owner's name, or its owner's number if the target has no such user; so for groups.
pub(super) const LIST_TAR: &str = r#"
list() { LC_ALL=C pv_tar -O -vv --index-file="$pv_tmp/index" --show-transformed-names --quoting-style=c "$@"; }
pv_field sum; { list || : >"$pv_tmp/failed"; } | sha1sum
[ ! -e "$pv_tmp/failed" ] || exit
pv_field tar_listing; cat "$pv_tmp/index"
if [ "$(id -u)" = 0 ]; then
  ids=$(cut -d ' ' -f 2 "$pv_tmp/index" | sort -u | while IFS=/ read -r u g; do
    printf '%s/%s %s/%s\n' "$u" "$g" "$(id -u -- "$u")" "$(getent group -- "$g" | cut -d : -f 3)"
  done 2>/dev/null)
  pv_field ids "$ids"
  if printf '%s\n' "$ids" | grep -qE ' /|/$'; then
    list --numeric-owner >/dev/null || exit
    pv_field numeric_ids; cut -d ' ' -f 2 "$pv_tmp/index"
  fi
fi"#;

/// Expects a function `pv_unzip` that takes options.
pub(super) const LIST_ZIP: &str = r#"
pv_field sum; { pv_unzip -p || : >"$pv_tmp/failed"; } | sha1sum
[ ! -e "$pv_tmp/failed" ] || exit
pv_field zip_listing; pv_unzip -Z -T --h-t"#;

/// Describes what was unpacked into `$pv_tmp/x`, a directory that was made with mode 713.
pub(super) fn list_scratch_copy() -> String {
    format!(
        r#"
cd "$pv_tmp/x" || exit
# The directory loses its odd mode if the archive has an entry for `.` itself.
[ "$(stat -c %a .)" = 713 ] || pv_field top
find . -mindepth 1 -exec {} {{}} + || exit
pv_field sum; find . -type f -exec cat {{}} + | sha1sum
pv_field link_texts; find . -type l -exec readlink {{}} \;"#,
        stat_command("unpacked", false)
    )
}

/// Who unpacks the archive.
pub(super) struct Extractor {
    pub uid: u64,
    pub umask: u32,
    /// Members get the archive's owners and groups.
    pub restores_owners: bool,
}

#[derive(Default)]
pub(super) struct Contents {
    /// Each path begins with `./`.
    pub members: Vec<Listed>,
    /// The members' names as a listing gave them, in the archive's order. Empty for a scratch copy.
    pub names: Vec<String>,
    /// The members whose mode the archive does not decide.
    pub any_mode: HashSet<Vec<u8>>,
    /// The files whose contents, one after another, have the SHA-1 `sum`.
    pub files: Vec<Vec<u8>>,
    pub sum: String,
    /// The symbolic links, and their texts with a line for each.
    pub links: Vec<Vec<u8>>,
    pub link_texts: Vec<u8>,
    /// The archive has an entry for the destination itself.
    pub has_top: bool,
}

/// The bits of permissions as `ls -l` writes them.
fn permissions(letters: &str) -> Option<u32> {
    let mut bits = 0;
    for (place, letter) in letters.get(1..10)?.chars().enumerate() {
        if letter.is_ascii_lowercase() {
            bits |= 0o400 >> place;
        }
        if "sStT".contains(letter) {
            bits |= 0o4000 >> (place / 3);
        }
    }
    Some(bits)
}

/// Reads the first string in C's quotes, and gives what follows it.
fn unquote(text: &str) -> Option<(Vec<u8>, &str)> {
    let mut characters = text.split_once('"')?.1.chars();
    let mut bytes = Vec::new();
    loop {
        let byte = match characters.next()? {
            '"' => return Some((bytes, characters.as_str())),
            '\\' => match characters.next()? {
                digit @ '0'..='3' => u8::from_str_radix(
                    &String::from_iter([digit, characters.next()?, characters.next()?]),
                    8,
                )
                .ok()?,
                'n' => b'\n',
                't' => b'\t',
                plain @ ('"' | '\\' | '?') => u8::try_from(plain).ok()?,
                _ => return None,
            },
            plain => u8::try_from(plain).ok()?,
        };
        bytes.push(byte);
    }
}

fn id_pair(text: &str) -> (Option<u64>, Option<u64>) {
    let (user, group) = text.split_once('/').unwrap_or_default();
    (user.parse().ok(), group.parse().ok())
}

impl Contents {
    /// `None` if the fields hold a listing that does not settle what unpacking would make.
    pub fn read(fields: &Fields, extractor: &Extractor) -> Result<Option<Self>> {
        let mut contents = Self {
            sum: fields.text("sum").unwrap_or_default(),
            ..Self::default()
        };
        let understood = if let Some(listing) = fields.text("tar_listing") {
            contents.read_tar(&listing, fields, extractor)
        } else if let Some(listing) = fields.text("zip_listing") {
            contents.read_zip(&listing, extractor)
        } else {
            contents.read_scratch_copy(fields, extractor)?;
            return Ok(Some(contents));
        };
        if understood.is_none() || contents.add_parents(extractor).is_none() {
            return Ok(None);
        }
        Ok(Some(contents))
    }

    fn read_scratch_copy(&mut self, fields: &Fields, extractor: &Extractor) -> Result<()> {
        self.has_top = fields.has("top");
        self.link_texts = fields.all("link_texts").next().unwrap_or_default().to_vec();
        for mut member in listed(fields, "unpacked")? {
            match member.entry.kind() {
                Kind::File => self.files.push(member.path.clone()),
                Kind::Link => self.links.push(member.path.clone()),
                Kind::Directory | Kind::Other => {}
            }
            if !extractor.restores_owners {
                member.entry.gid = UNKNOWN_ID;
                member.entry.group = None;
            }
            self.members.push(member);
        }
        Ok(())
    }

    /// Adds a member, and gives its path.
    fn add(&mut self, name: &[u8], entry: Entry) -> Option<Vec<u8>> {
        let mut listed_name = String::from_utf8_lossy(name).trim_matches('/').to_owned();
        if entry.is_directory() {
            listed_name.push('/');
        }
        self.names.push(listed_name);
        let mut path = b".".to_vec();
        for part in name.split(|byte| *byte == b'/') {
            match part {
                b"" | b"." => {}
                b".." => return None,
                _ => path.extend([b"/", part].concat()),
            }
        }
        if path == b"." {
            self.has_top = true;
        } else {
            self.members.push(Listed {
                path: path.clone(),
                entry,
            });
        }
        Some(path)
    }

    /// A line reads `-rw-r--r-- root/root 2 2024-01-31 23:59 "name"`, and a link's adds what it leads to.
    fn read_tar(&mut self, listing: &str, fields: &Fields, extractor: &Extractor) -> Option<()> {
        let ids = fields.text("ids").unwrap_or_default();
        let numeric_ids = fields.text("numeric_ids").unwrap_or_default();
        let mut numeric_ids = numeric_ids.lines();
        for line in listing.lines() {
            let mut words = line.split_whitespace();
            let letters = words.next()?;
            let owners = words.next()?;
            let size = words.next()?.parse().ok()?;
            let (name, rest) = unquote(line)?;
            let kind = match letters.chars().next()? {
                '-' | 'h' => Kind::File,
                'd' => Kind::Directory,
                'l' => Kind::Link,
                _ => return None,
            };
            let allowed = if extractor.uid == 0 {
                0o7777
            } else {
                0o777 & !extractor.umask
            };
            let mut entry = Entry::new(kind, permissions(letters)? & allowed);
            entry.size = size;
            entry.uid = extractor.uid;
            entry.gid = UNKNOWN_ID;
            if extractor.restores_owners {
                let by_name = id_pair(
                    ids.lines()
                        .find_map(|line| line.strip_prefix(owners)?.strip_prefix(' '))?,
                );
                let by_number = id_pair(numeric_ids.next().unwrap_or_default());
                entry.uid = by_name.0.or(by_number.0)?;
                entry.gid = by_name.1.or(by_number.1)?;
            }
            let path = self.add(&name, entry)?;
            if letters.starts_with('-') {
                self.files.push(path);
            } else if kind == Kind::Link {
                self.links.push(path);
                self.link_texts.extend(unquote(rest)?.0);
                self.link_texts.push(b'\n');
            }
        }
        Some(())
    }

    /// A line reads `-rw-r--r-- 3.0 unx 2 tx stor 20240131.235900 name`.
    fn read_zip(&mut self, listing: &str, extractor: &Extractor) -> Option<()> {
        for line in listing.lines() {
            let words: Vec<_> = line.split_whitespace().take(7).collect();
            let [letters, _, system, size, _, _, time] = words[..] else {
                return None;
            };
            let name = line.split_once(time)?.1.strip_prefix(' ')?;
            // unzip lists some characters in one way and writes them in another.
            if !name.is_ascii() || name.contains(['^', '?', '\\', '#', ';']) {
                return None;
            }
            let kind = if name.ends_with('/') {
                Kind::Directory
            } else {
                Kind::File
            };
            let bits = match (system, kind) {
                (_, Kind::File) if !letters.starts_with('-') => return None,
                ("unx", _) => permissions(letters)? & 0o777,
                (_, Kind::Directory) => 0o777 & !extractor.umask,
                _ => 0o666 & !extractor.umask,
            };
            let mut entry = Entry::new(kind, bits);
            entry.size = size.parse().ok()?;
            entry.uid = extractor.uid;
            entry.gid = UNKNOWN_ID;
            let path = self.add(name.as_bytes(), entry)?;
            // unzip leaves the mode of a directory that is there already.
            if system != "unx" || kind == Kind::Directory {
                self.any_mode.insert(path.clone());
            }
            if kind == Kind::File {
                self.files.push(path);
            }
        }
        Some(())
    }

    /// Adds the directories that the archive only implies. `None` if it has a name twice, as the sum then
    /// covers content that unpacking overwrites.
    fn add_parents(&mut self, extractor: &Extractor) -> Option<()> {
        let paths: Vec<_> = self
            .members
            .iter()
            .map(|member| member.path.clone())
            .collect();
        let mut known: HashSet<&[u8]> = paths.iter().map(Vec::as_slice).collect();
        if known.len() != paths.len() {
            return None;
        }
        for path in &paths {
            for (end, _) in path
                .iter()
                .enumerate()
                .skip(2)
                .filter(|(_, byte)| **byte == b'/')
            {
                if known.insert(&path[..end]) {
                    let mut entry = Entry::new(Kind::Directory, 0o777 & !extractor.umask);
                    entry.uid = extractor.uid;
                    entry.gid = UNKNOWN_ID;
                    self.members.push(Listed {
                        path: path[..end].to_vec(),
                        entry,
                    });
                    self.any_mode.insert(path[..end].to_vec());
                }
            }
        }
        Some(())
    }
}
