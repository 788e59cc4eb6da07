use std::collections::HashMap;

use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::Script;
use schemars::JsonSchema;
use serde::Deserialize;

use super::encoding::Encoding;
use super::entry::Kind;
use super::path::{base_name, tidy};
use super::stat::Algorithm;
use super::tree::{Listed, listed, stat_command};
use super::{Fields, Mode, Pattern, Probe, TextFile, expand_path};
use crate::arguments::yes;

pub(super) static SPEC: Spec = Spec::host::<Find>("find")
    .read_only()
    .example("- find:\n    paths: /var/log\n    patterns: '*.gz'\n    age: 4w\n  register: old\n")
    .returns(&[
        ("files", "The matches, each described as by `stat`."),
        ("matched", "How many matched."),
        ("examined", "How many entries were looked at."),
        (
            "skipped_paths",
            "The paths that could not be searched, each with the reason.",
        ),
    ]);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FileType {
    Any,
    Directory,
    #[default]
    File,
    Link,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Stamp {
    Atime,
    Ctime,
    #[default]
    Mtime,
}

/// Lists the files on the target that meet all the given criteria.
#[derive(Deserialize, JsonSchema)]
struct Find {
    /// The directories to search.
    #[schemars(extend("x-aliases" = ["name", "path"]))]
    paths: Vec<String>,
    /// Globs, one of which the name must match.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["pattern"]))]
    patterns: Vec<String>,
    /// Globs that the name must not match.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["exclude"]))]
    excludes: Vec<String>,
    /// `patterns` and `excludes` are regular expressions, matched from the start of the name.
    #[serde(default)]
    use_regex: bool,
    /// A regular expression that some line of the file must start with.
    contains: Option<String>,
    /// Search for `contains` anywhere in the whole file.
    #[serde(default)]
    read_whole_file: bool,
    /// The encoding in which `contains` reads files, `utf-8` by default.
    encoding: Option<String>,
    /// The kind of entry, `file` by default.
    #[serde(default)]
    file_type: FileType,
    /// Search subdirectories too.
    #[serde(default)]
    recurse: bool,
    /// With `recurse`, the most levels to descend.
    depth: Option<u32>,
    /// Include names that start with a dot.
    #[serde(default)]
    hidden: bool,
    /// Descend through symbolic links.
    #[serde(default)]
    follow: bool,
    /// At least this old, or if negative at most: a number with `s`, `m`, `h`, `d` or `w`.
    age: Option<String>,
    /// The time that `age` goes by, `mtime` by default.
    #[serde(default)]
    age_stamp: Stamp,
    /// At least this large, or if negative at most: a number with `b`, `k`, `m`, `g` or `t`.
    size: Option<String>,
    /// The permissions to match.
    mode: Option<Mode>,
    /// `mode` must match exactly; otherwise any of its bits will do.
    #[serde(default = "yes")]
    exact_mode: bool,
    /// Give each file's checksum.
    #[serde(default)]
    get_checksum: bool,
    /// The checksum's algorithm, `sha1` by default.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["checksum", "checksum_algo"]))]
    checksum_algorithm: Algorithm,
    /// Stop after this many matches.
    limit: Option<std::num::NonZeroUsize>,
}

/// Prints those of its arguments that are directories which cannot be listed.
const PRINT_CLOSED: &str = r#"for p; do [ -r "$p" ] && [ -x "$p" ] || printf "%s\0" "$p"; done"#;

/// Python decodes a file in pieces of this size, so Ansible finds a line that comes a piece before a wrong byte.
const PIECE: usize = 8192;

struct Observed {
    files: Vec<Json>,
    examined: usize,
    skipped: Map,
}

/// A signed amount with one of `units`.
fn amount(what: &str, text: Option<&str>, units: &[(char, f64)]) -> Result<Option<f64>> {
    let Some(text) = text.map(str::to_lowercase) else {
        return Ok(None);
    };
    let unit = units
        .iter()
        .find_map(|(letter, factor)| Some((text.strip_suffix(*letter)?, *factor)));
    let (number, factor) = unit.unwrap_or((&text, 1.0));
    let number: i64 = number.parse().map_err(|_| {
        let letters: Vec<_> = units.iter().map(|(letter, _)| letter.to_string()).collect();
        Error::invalid(format!("failed to process {what} `{text}`")).help(format!(
            "write a whole number and then one of {}, with no space",
            letters.join(", ")
        ))
    })?;
    Ok(Some(number as f64 * factor))
}

fn any_matches(patterns: &[Pattern], name: &str) -> Result<bool> {
    for pattern in patterns {
        if pattern.matches_start(name)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A negative bound means "at most", and any other "at least".
fn within(value: f64, bound: Option<f64>) -> bool {
    bound.is_none_or(|bound| {
        if bound < 0.0 {
            value <= -bound
        } else {
            value >= bound
        }
    })
}

/// The paths that [`Find::listing`] could not search, each with the reason.
fn skipped_paths(fields: &Fields) -> Map {
    let mut skipped = Map::new();
    let mut add = |path: &str, reason: &str| {
        skipped.insert(path.to_owned(), format!("'{path}' {reason}").into());
    };
    let texts = |name| fields.all(name).map(String::from_utf8_lossy);
    for root in texts("skipped") {
        add(&root, "is not a directory");
    }
    for (root, closed) in texts("partial").zip(texts("closed")) {
        if closed.is_empty() {
            add(&root, "could not all be read");
        }
        for directory in closed.split_terminator('\0') {
            add(directory, "cannot be read: Permission denied");
        }
    }
    skipped
}

/// Notes that `contains` could not read the file `path`. As in Ansible, the key is the directory that was searched.
fn note_undecodable(skipped: &mut Map, listing: &Fields, path: &str) {
    let mut roots = listing.all("root").map(String::from_utf8_lossy);
    let root = roots.find(|root| std::path::Path::new(path).starts_with(&**root));
    let reason = format!("'{path}' is in another encoding; no such file is searched");
    skipped
        .entry(root.as_deref().unwrap_or(path))
        .or_insert(reason.into());
}

/// Puts a listing from `find` in Ansible's order: a directory's files, its subdirectories, and then what those hold.
fn in_walk_order(items: Vec<Listed>) -> Vec<Listed> {
    let mut directory_ranks = HashMap::new();
    let mut ranked = Vec::with_capacity(items.len());
    for item in items {
        let slash = item.path.iter().rposition(|byte| *byte == b'/');
        let directory = item.path.iter().take(slash.unwrap_or_default());
        let next_rank = directory_ranks.len();
        let rank = *directory_ranks
            .entry(directory.copied().collect::<Vec<_>>())
            .or_insert(next_rank);
        ranked.push((rank, item));
    }
    ranked.sort_by_key(|(rank, item)| (*rank, item.entry.is_directory()));
    ranked.into_iter().map(|(_, item)| item).collect()
}

/// The regular expression that matches the names that `glob` does.
fn glob_expression(glob: &str) -> String {
    let mut expression = String::from("(?s)");
    let mut characters = glob.chars();
    while let Some(character) = characters.next() {
        let class = characters
            .as_str()
            .split_once(']')
            .filter(|(class, _)| !matches!(*class, "" | "!"));
        match (character, class) {
            ('*', _) => expression.push_str(".*"),
            ('?', _) => expression.push('.'),
            ('[', Some((class, rest))) => {
                let (not, class) = class
                    .strip_prefix('!')
                    .map_or(("", class), |class| ("^", class));
                expression.push_str(&format!(
                    "[{not}{}]",
                    class.replace('\\', r"\\").replace('^', r"\^")
                ));
                characters = rest.chars();
            }
            _ => expression.push_str(&regex::escape(&character.to_string())),
        }
    }
    expression + r"\Z"
}

impl Find {
    fn age(&self) -> Result<Option<f64>> {
        let units = [
            ('s', 1.0),
            ('m', 60.0),
            ('h', 3600.0),
            ('d', 86_400.0),
            ('w', 604_800.0),
        ];
        amount("age", self.age.as_deref(), &units)
    }

    fn size(&self) -> Result<Option<f64>> {
        let units: Vec<_> = "bkmgt"
            .chars()
            .zip(0..)
            .map(|(unit, power)| (unit, 1024_f64.powi(power)))
            .collect();
        amount("size", self.size.as_deref(), &units)
    }

    fn compile(&self, sources: &[String]) -> Result<Vec<Pattern>> {
        let compile = |source: &String| {
            if self.use_regex {
                Pattern::whole(source, "")
            } else {
                Pattern::whole(&glob_expression(source), "")
            }
        };
        sources.iter().map(compile).collect()
    }

    /// Applies every criterion that a listing can settle.
    fn filter_listing(&self, items: Vec<Listed>, now: f64) -> Result<Vec<Listed>> {
        let patterns = self.compile(&self.patterns)?;
        let excludes = self.compile(&self.excludes)?;
        let age = self.age()?;
        let size = self.size()?;
        let mode = self
            .mode
            .as_ref()
            .filter(|mode| !matches!(mode, Mode::Text(text) if text.is_empty()))
            .map(|mode| mode.resolve(0, false, 0))
            .transpose()?;
        let mut kept = Vec::new();
        for item in items {
            let path = item.path_text();
            let entry = &item.entry;
            let name = base_name(&path);
            let time = match self.age_stamp {
                Stamp::Atime => entry.accessed.seconds,
                Stamp::Ctime => entry.changed.seconds,
                Stamp::Mtime => entry.modified.seconds,
            };
            let kind = match self.file_type {
                FileType::Any => None,
                FileType::Directory => Some(Kind::Directory),
                FileType::File => Some(Kind::File),
                FileType::Link => Some(Kind::Link),
            };
            if kind.is_none_or(|kind| kind == entry.kind())
                && (self.hidden || !name.starts_with('.'))
                && within((now - time).max(0.0), age)
                && (entry.kind() != Kind::File || within(entry.size as f64, size))
                && mode.is_none_or(|mode| {
                    if self.exact_mode {
                        entry.mode() == mode
                    } else {
                        entry.mode() & mode != 0
                    }
                })
                && (patterns.is_empty() || any_matches(&patterns, name)?)
                && !any_matches(&excludes, name)?
            {
                kept.push(item);
            }
        }
        Ok(kept)
    }

    /// The text in which to look for `source`, and whether that is the whole of `content`.
    fn searchable_text(&self, content: &[u8], source: &str) -> Result<(String, bool)> {
        let name = self.encoding.as_deref().unwrap_or("utf-8");
        let encoding = Encoding::declared_by(content).unwrap_or(Encoding::named(name)?);
        let mut readable = content;
        if encoding == Encoding::Utf8
            && let Err(error) = str::from_utf8(content)
        {
            let pieces = content.iter().take(error.valid_up_to() / PIECE * PIECE);
            let last_break = pieces.copied().rposition(|byte| byte == b'\n');
            readable = last_break
                .and_then(|end| content.get(..=end))
                .unwrap_or_default();
        }
        Ok(match TextFile::read_as(readable, name, &[source]) {
            Ok(file) => (file.text(), readable.len() == content.len()),
            Err(_) => (String::new(), false),
        })
    }

    async fn containing(
        &self,
        observer: &Observer,
        items: Vec<Listed>,
        source: &str,
        listing: &Fields,
        skipped: &mut Map,
    ) -> Result<Vec<Listed>> {
        let pattern = if self.read_whole_file {
            Pattern::whole(source, "")?
        } else {
            Pattern::line(source)?
        };
        let is_found_in = |text: &str| {
            if self.read_whole_file {
                return pattern.is_match(text);
            }
            for line in text.split_inclusive('\n') {
                if pattern.matches_start(line)? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        let mut kept = Vec::new();
        let mut items = items.into_iter().peekable();
        while items.peek().is_some() {
            // A few files at a time, so that a large tree is never in memory at once.
            let batch: Vec<_> = items.by_ref().take(32).collect();
            let probes: Vec<_> = batch
                .iter()
                .map(|item| Probe::exact(&item.path_text()).content())
                .collect();
            for (item, file) in batch.into_iter().zip(Probe::all(observer, &probes).await?) {
                let content = file.content.unwrap_or_default();
                let (text, is_whole) = self.searchable_text(&content, source)?;
                if (is_whole || !self.read_whole_file) && is_found_in(&text)? {
                    kept.push(item);
                } else if !is_whole {
                    note_undecodable(skipped, listing, &file.path);
                }
            }
        }
        Ok(kept)
    }

    fn listing(&self) -> Script {
        let depth = if self.recurse {
            self.depth.filter(|depth| *depth > 0)
        } else {
            Some(1)
        };
        let links = if self.follow { "-L" } else { "-H" };
        // Ansible reads the directories of the last level too, and counts their entries as examined.
        let count_deeper = match depth.map(|depth| depth.saturating_add(1)) {
            Some(level) if self.recurse => format!(
                "pv_field deeper; find {links} \"$d\" -mindepth {level} -maxdepth {level} -print0 2>/dev/null | tr -cd '\\000' | wc -c"
            ),
            _ => String::new(),
        };
        let depth = depth
            .map(|depth| format!(" -maxdepth {depth}"))
            .unwrap_or_default();
        let stat = stat_command("item", false);
        let roots: Vec<_> = self.paths.iter().map(|path| expand_path(path)).collect();
        Script::new(format!(
            "pv_field now; date +%s\n\
             for d in {}; do\n\
             [ -d \"$d\" ] || {{ pv_field skipped \"$d\"; continue; }}\n\
             pv_field root \"$d\"; {count_deeper}\n\
             find {links} \"$d\" -mindepth 1{depth} -exec {stat} {{}} + 2>/dev/null && continue\n\
             pv_field closed; find {links} \"$d\"{depth} -type d -exec /bin/sh -c '{PRINT_CLOSED}' - {{}} + 2>/dev/null\n\
             pv_field partial \"$d\"\n\
             done",
            roots.join(" ")
        ))
    }
}

impl Module for Find {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if let Some(source) = &self.contains {
            Pattern::line(source)?;
        }
        if let Some(name) = &self.encoding {
            Encoding::named(name)?;
        }
        self.filter_listing(Vec::new(), 0.0).map(drop)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let fields = Fields::read(observer, self.listing()).await?;
        let items = in_walk_order(listed(&fields, "item")?);
        let mut skipped = Map::new();
        let mut examined = items.len();
        for count in fields.all("deeper").map(String::from_utf8_lossy) {
            examined += count.trim().parse::<usize>().unwrap_or_default();
        }
        let now: f64 = fields
            .line("now")
            .and_then(|now| now.parse().ok())
            .unwrap_or_default();
        let mut items = self.filter_listing(items, now)?;
        if let Some(source) = &self.contains
            && self.file_type == FileType::File
        {
            items = self
                .containing(observer, items, source, &fields, &mut skipped)
                .await?;
        }
        items.truncate(self.limit.map_or(usize::MAX, usize::from));
        let probe = |item: &Listed| {
            Probe::exact(&item.path_text()).checksum(self.checksum_algorithm.name())
        };
        let probes = if self.get_checksum {
            items.iter().map(probe).collect()
        } else {
            Vec::new()
        };
        let mut checksums = Probe::all(observer, &probes)
            .await?
            .into_iter()
            .map(|file| file.checksum);
        let describe = |item: Listed| {
            let mut file = Map::from_iter([("path".to_owned(), tidy(&item.path_text()).into())]);
            file.extend(item.entry.details());
            file.insert(
                "pw_name".into(),
                item.entry.owner.unwrap_or_default().into(),
            );
            file.insert(
                "gr_name".into(),
                item.entry.group.unwrap_or_default().into(),
            );
            if let Some(Some(checksum)) = checksums.next() {
                file.insert("checksum".into(), checksum.into());
            }
            Json::Object(file)
        };
        skipped.extend(skipped_paths(&fields));
        Ok(Observed {
            files: items.into_iter().map(describe).collect(),
            examined,
            skipped,
        })
    }

    fn plan(
        &self,
        Observed {
            files,
            examined,
            skipped,
        }: Observed,
    ) -> Result<Plan> {
        let message = match self.limit {
            Some(limit) if files.len() == limit.get() => "Limit of matches reached",
            _ if skipped.is_empty() => "All paths examined",
            _ => "Not all paths examined, check warnings for details",
        };
        let report =
            Report::new().warn_all(skipped.values().filter_map(Json::as_str).map(str::to_owned));
        let report = report
            .with("matched", files.len())
            .with("files", files)
            .with("examined", examined);
        Ok(report
            .with("msg", message)
            .with("skipped_paths", skipped)
            .into())
    }
}
