use std::collections::HashMap;

use pvbook_converge::{
    Change, Diff, Done, Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_remote::{Content, Output, Script, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::REFUSED;
use super::archive::{Contents, Extractor, LIST_TAR, LIST_ZIP, UNKNOWN_ID, list_scratch_copy};
use super::entry::{Entry, Kind, fields};
use super::tree::{BatchedCommands, Listed, abridged, listed, stat_command};
use super::{Access, Fields, File, Probe, expand_path, local_content};
use crate::arguments::yes;
use crate::host::files::http::Client;
use crate::host::files::receive;

pub(super) static SPEC: Spec = Spec::host::<Unarchive>("unarchive")
    .refuses(REFUSED)
    .example("- unarchive:\n    src: https://example.com/app.tar.gz\n    remote_src: true\n    dest: /opt\n    creates: /opt/app\n")
    .returns(&[("dest", "The directory."), ("files", "The archive's entries, with `list_files`.")]);

/// Unpacks a tar or zip archive, if the directory differs from it. To tell, the whole archive is
/// read; `creates` saves that.
#[derive(Deserialize, JsonSchema)]
struct Unarchive {
    /// The archive, looked for in `files/`; with `remote_src`, a path on the target or a URL.
    src: String,
    /// The directory to unpack into, which must exist.
    dest: String,
    /// `src` is not on the control machine.
    remote_src: Option<bool>,
    /// The opposite of `remote_src`.
    copy: Option<bool>,
    /// Do nothing if this path exists.
    creates: Option<String>,
    /// Unpack only these entries.
    #[serde(default)]
    include: Vec<String>,
    /// Leave out these entries.
    #[serde(default)]
    exclude: Vec<String>,
    /// More options for `tar` or `unzip`.
    #[serde(default)]
    extra_opts: Vec<String>,
    /// Leave alone a file that is no older than the archive's. For a tar archive, this needs GNU's tar.
    #[serde(default)]
    keep_newer: bool,
    /// Has no effect, as the target's `unzip` does the reading.
    #[serde(rename = "io_buffer_size")]
    _io_buffer_size: Option<u64>,
    /// Return the entries' names as `files`.
    #[serde(default)]
    list_files: bool,
    /// Decrypt an archive that is a vault.
    #[serde(default = "yes")]
    decrypt: bool,
    /// For a URL, check the server's certificate.
    #[serde(default = "yes")]
    validate_certs: bool,
    #[serde(flatten)]
    access: Access,
}

struct Comparison {
    dest: File,
    upload: Option<Content>,
    /// Ansible's name for the format.
    handler: &'static str,
    contents: Contents,
    /// What the destination has under the members' paths.
    found: HashMap<Vec<u8>, Entry>,
    /// What unpacking would change.
    diffs: Vec<Diff>,
}

const SCRATCH: &str = r#"pv_tmp=$(mktemp -d "${TMPDIR:-/var/tmp}/pvbook-XXXXXX") || exit"#;

/// A scratch copy may hold directories that their owner cannot write.
const TIDY: &str = r#"trap 'cd /; chmod -R u+rwX "$pv_tmp"; rm -rf "$pv_tmp"' EXIT; trap 'exit 1' HUP INT TERM PIPE"#;

/// Tells the format of the archive `$a`, and which tools there are.
const IDENTIFY: &str = r#"[ -s "$a" ] || { echo 'the archive has 0 bytes' >&2; exit 1; }
m=$(head -c 4 "$a" | od -An -tx1 | tr -d ' ') zip= gnu=
case $m in 1f8b*) z=-z; pv_field gzip;; 425a68*) z=-j;; fd377a58) z=-J;; 504b0304) zip=1; pv_field zip;; *) z=;; esac
# A zip archive may follow a program that unpacks it.
if [ -z "$z$zip" ] && unzip -l "$a" >/dev/null 2>&1 </dev/null && ! tar -tf "$a" >/dev/null 2>&1; then zip=1; pv_field zip; fi
case $(tar --version 2>&1) in *'GNU tar'*) gnu=1;; esac
pv_field uid; id -u"#;

/// Has the next run of a tool print what [`extract_results`] reads.
const SHOW_COMMAND: &str =
    r#"pv_show() { for w; do pv_field word "$w"; done; pv_field out; "$@"; }; pv_via=pv_show"#;

/// Options of tar whose effect its listing shows, or that [`Extractor`] allows for.
const LISTED_OPTIONS: &[&str] = &[
    "--strip",
    "--transform",
    "--xform",
    "--wildcards",
    "--no-anchored",
    "--exclude=",
    "--no-same-owner",
];

fn member_name(member: &Listed) -> String {
    member.path_text().replacen("./", "", 1)
}

/// The field `extract_results`, unless the script ended before it ran the tool.
fn extract_results(output: &Output) -> Map {
    let printed = Fields::parse(&output.stdout, Fields::mark());
    let Some(out) = printed.text("out") else {
        return Map::new();
    };
    let words: Vec<_> = printed.all("word").map(String::from_utf8_lossy).collect();
    let results = serde_json::json!({
        "cmd": words,
        "rc": output.status,
        "out": out,
        "err": String::from_utf8_lossy(&output.stderr),
    });
    fields([("extract_results", results)])
}

/// Runs `command` in the destination, with `paths` as its arguments.
async fn run_on_paths<'a>(
    observer: &Observer,
    dest: &File,
    command: &str,
    paths: impl IntoIterator<Item = &'a Vec<u8>>,
) -> Result<Fields> {
    let input: Vec<u8> = paths
        .into_iter()
        .flat_map(|path| path.iter().chain(b"\0"))
        .copied()
        .collect();
    if input.is_empty() {
        return Ok(Fields::default());
    }
    let text = format!(
        "cd -P {} || exit; pv_field output; xargs -0 {command}; true",
        dest.word()
    );
    Fields::read(observer, Script::new(text).stdin(input)).await
}

impl Unarchive {
    fn is_remote(&self) -> bool {
        self.remote_src
            .or(self.copy.map(|copy| !copy))
            .unwrap_or(false)
    }

    fn has_option(&self, names: &[&str]) -> bool {
        self.extra_opts
            .iter()
            .any(|option| names.contains(&option.as_str()))
    }

    /// The task asks the tool to leave alone the files that are there.
    fn keeps_old_files(&self) -> bool {
        self.has_option(&["--skip-old-files", "--keep-old-files", "-k", "-n"])
    }

    /// A script that gets hold of the archive and then runs `text`, in which `pv_tar` and `pv_unzip`
    /// run the tools on the members that the task selects.
    fn with_archive(&self, upload: Option<&Content>, text: &str) -> Result<Script> {
        let acquire = if let Some(content) = upload {
            receive(&format!("{SCRATCH}\n{TIDY}"), content.clone()).followed_by("a=$pv_upload")
        } else if self.src.contains("://") {
            let client = Client::plain(&self.src, self.validate_certs)?;
            client.check()?;
            Script::new(format!(
                "{}{TIDY}\n[ \"$pv_ok\" ] || {{ echo Failure downloading {}: $pv_code; cat \"$pv_tmp/error\"; exit 1; }} >&2\na=$pv_body",
                client.request(10).script(true, None),
                quote(&client.shown_url())
            ))
        } else {
            let exists =
                "[ -f \"$a\" ] || { printf \"Source '%s' does not exist\" \"$a\" >&2; exit 1; }";
            Script::new(format!(
                "a={}; {exists}\n{SCRATCH}\n{TIDY}",
                expand_path(&self.src)
            ))
        };
        let words = |list: &[String], prefix: &str| {
            list.iter()
                .map(|word| format!(" {prefix}{}", quote(word)))
                .collect::<String>()
        };
        let extra = words(&self.extra_opts, "");
        let include = words(&self.include, "");
        let zip_exclude = if self.exclude.is_empty() {
            String::new()
        } else {
            format!(" -x{}", words(&self.exclude, ""))
        };
        // To tar, a pattern that ends with a slash matches nothing.
        let trimmed = |pattern: &String| pattern.trim_end_matches('/').to_owned();
        let patterns: Vec<_> = self.exclude.iter().map(trimmed).collect();
        let tar_exclude = words(&patterns, "--exclude=");
        let (zip_newer, tar_newer) = if self.keep_newer {
            (" -u", " --keep-newer-files")
        } else {
            ("", "")
        };
        // Unless it is told not to, GNU's tar replaces a link to a directory, such as /bin, by a directory.
        Ok(acquire.followed_by(&format!(
            "{IDENTIFY}\npv_via=\n\
             pv_tar() {{ $pv_via tar -x $z \"$@\"{extra}{tar_exclude} -f \"$a\"{include} </dev/null; }}\n\
             pv_unzip() {{ $pv_via unzip \"$@\"{extra} \"$a\"{include}{zip_exclude} </dev/null; }}\n\
             pv_unpack() {{\n\
             if [ \"$zip\" ]; then pv_unzip -o{zip_newer} -d \"$1\"; else pv_tar{tar_newer} ${{gnu:+--keep-directory-symlink $2}} -C \"$1\"; fi\n\
             }}\n{text}"
        )))
    }

    /// Ansible's name for the archive's format, and what it holds.
    async fn contents(
        &self,
        observer: &Observer,
        dest: &File,
        upload: Option<&Content>,
    ) -> Result<(&'static str, Contents)> {
        let copy = format!(
            "mkdir -m 713 \"$pv_tmp/x\" && pv_unpack \"$pv_tmp/x\" >/dev/null || exit{}",
            list_scratch_copy()
        );
        let is_listed = |word: &String| {
            !word.starts_with('-') || LISTED_OPTIONS.iter().any(|option| word.starts_with(option))
        };
        // Only a scratch copy gives the members' exact times.
        let lists_tar = !self.keep_newer && self.extra_opts.iter().all(is_listed);
        let lists_zip = !self.keep_newer && self.extra_opts.is_empty();
        let listing = format!(
            "if {lists_tar} && [ \"$gnu\" ] && [ -z \"$zip\" ]; then {LIST_TAR}\n\
             elif {lists_zip} && [ \"$zip\" ] && unzip -Z -h \"$a\" >/dev/null 2>&1; then {LIST_ZIP}\n\
             else {copy}\nfi"
        );
        for text in [listing, copy] {
            let fields = Fields::read(observer, self.with_archive(upload, &text)?).await;
            let fields = fields.map_err(|error| error.context("cannot unpack the archive"))?;
            let uid = fields
                .line("uid")
                .and_then(|uid| uid.parse().ok())
                .unwrap_or(UNKNOWN_ID);
            let restores_owners =
                uid == 0 && !fields.has("zip") && !self.has_option(&["--no-same-owner", "-o"]);
            if let Some(contents) = Contents::read(
                &fields,
                &Extractor {
                    uid,
                    umask: dest.umask,
                    restores_owners,
                },
            )? {
                if contents.members.is_empty() && !contents.has_top && !fields.has("zip") {
                    return Err(Error::failed("the archive has nothing to unpack"));
                }
                let handler = match (fields.has("zip"), fields.has("gzip")) {
                    (true, _) => "ZipArchive",
                    (_, true) => "TgzArchive",
                    _ => "TarArchive",
                };
                return Ok((handler, contents));
            }
        }
        Err(Error::failed("cannot tell what the archive holds"))
    }

    /// Whether unpacking would change an entry, apart from its content and what the task's own access sets.
    fn differs(&self, wanted: &Entry, found: &Entry, any_mode: bool) -> bool {
        // As /bin is on most systems now, a link may stand in for a directory.
        if self.keeps_old_files() || (wanted.is_directory() && found.kind() == Kind::Link) {
            return false;
        }
        if self.keep_newer {
            // A link is given the time at which it is unpacked.
            return wanted.kind() == Kind::File && wanted.modified.seconds > found.modified.seconds;
        }
        let is_plain = wanted.kind() == Kind::File;
        // A directory inherits its parent's set-group-id bit, and a change of owner clears a file's.
        let keeps_set_id = is_plain && self.access.owner.is_none() && self.access.group.is_none();
        let bits = if keeps_set_id { 0o7777 } else { 0o777 };
        let compares_mode = self.access.mode.is_none() && !any_mode && wanted.kind() != Kind::Link;
        wanted.kind() != found.kind()
            // A hard link is listed with no size.
            || (is_plain && wanted.size != 0 && wanted.size != found.size)
            || (compares_mode && (wanted.mode() ^ found.mode()) & bits != 0)
            || (is_plain && self.access.owner.is_none() && wanted.uid != found.uid)
            || (is_plain && self.access.group.is_none() && ![UNKNOWN_ID, found.gid].contains(&wanted.gid))
    }

    async fn compare(
        &self,
        observer: &Observer,
        dest: File,
        upload: Option<Content>,
    ) -> Result<Comparison> {
        let (handler, mut contents) = self.contents(observer, &dest, upload.as_ref()).await?;
        contents.members.sort_by(|a, b| a.path.cmp(&b.path));
        let paths = contents.members.iter().map(|member| &member.path);
        let stats = run_on_paths(
            observer,
            &dest,
            &format!("{} 2>/dev/null", stat_command("found", false)),
            paths,
        )
        .await?;
        let found: HashMap<_, _> = listed(&stats, "found")?
            .into_iter()
            .map(|item| (item.path, item.entry))
            .collect();
        let mut diffs = Vec::new();
        for member in &contents.members {
            let old = found.get(&member.path);
            if old.is_none_or(|old| {
                self.differs(&member.entry, old, contents.any_mode.contains(&member.path))
            }) {
                diffs.push(Diff::value(
                    member_name(member),
                    old.map(|_| "differs".into()),
                    Some("unpacked".into()),
                ));
            }
        }
        if diffs.is_empty() && !self.keeps_old_files() && !self.keep_newer {
            let sum = run_on_paths(observer, &dest, "cat | sha1sum", &contents.files)
                .await?
                .text("output");
            let links = run_on_paths(observer, &dest, "-n 1 readlink", &contents.links)
                .await?
                .take("output");
            if sum.is_some_and(|sum| sum != contents.sum)
                || links.is_some_and(|links| links != contents.link_texts)
            {
                diffs.push(Diff::value(
                    &dest.path,
                    Some("contents differ".into()),
                    Some("unpacked".into()),
                ));
            }
        }
        Ok(Comparison {
            dest,
            upload,
            handler,
            contents,
            found,
            diffs,
        })
    }

    /// Shell text that unpacks into `dest`.
    fn unpack(&self, dest: &File) -> Result<String> {
        if let Some(mode) = &self.access.mode {
            let bits = mode.resolve(0, false, dest.umask)?;
            // The task's mode is set afterwards. Meanwhile the members must be no more open than it.
            if bits == mode.resolve(0o7777, true, dest.umask)? && bits & 0o7004 == 0 {
                let umask = !bits & 0o077;
                return Ok(format!(
                    "umask {umask:03o}; pv_unpack {} --no-same-permissions",
                    dest.word()
                ));
            }
        }
        Ok(format!("pv_unpack {}", dest.word()))
    }
}

impl Module for Unarchive {
    /// Nothing, if `creates` exists.
    type Observed = Option<Comparison>;

    fn check(&self) -> Result<()> {
        if self.copy.is_some() && self.remote_src.is_some() {
            return Err(Error::invalid("copy and remote_src exclude each other"));
        }
        if !self.include.is_empty() && !self.exclude.is_empty() {
            return Err(Error::invalid("include and exclude exclude each other"));
        }
        // The comparison is safe only while everything lands in the scratch directory.
        let escapes = |word: &&String| {
            ["-C", "-d", "-P", "-:", "--dir", "--abs", "--to-c"]
                .iter()
                .any(|o| word.starts_with(o))
        };
        if let Some(option) = self.extra_opts.iter().find(escapes) {
            return Err(Error::invalid(format!(
                "extra_opts cannot have `{option}`: only dest says where files go"
            )));
        }
        self.access.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut probe = Probe::new(&self.dest).follow(true);
        if let Some(creates) = self.creates.as_deref().filter(|path| !path.is_empty()) {
            probe = probe.also(&format!(
                "[ ! -e {} ] || pv_field created",
                expand_path(creates)
            ));
        }
        let dest = probe.on(observer).await?;
        if dest.fields.has("created") {
            return Ok(None);
        }
        if !dest.is_directory() {
            return Err(Error::failed(format!(
                "dest '{}' must be an existing dir",
                dest.path
            )));
        }
        let upload = if self.is_remote() {
            None
        } else {
            Some(local_content(
                observer,
                &observer.find_file("files", &self.src)?,
                self.decrypt,
            )?)
        };
        self.compare(observer, dest, upload).await.map(Some)
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let Some(Comparison {
            dest,
            upload,
            handler,
            contents,
            found,
            diffs,
        }) = observed
        else {
            let message = format!(
                "skipped, since {} exists",
                self.creates.as_deref().unwrap_or_default()
            );
            return Ok(Report::new()
                .with("skipped", true)
                .with("msg", message)
                .into());
        };
        let unpacks = !diffs.is_empty();

        let mut batch = BatchedCommands::default();
        for member in &contents.members {
            let path = [
                dest.real.as_bytes(),
                member.path.get(1..).unwrap_or_default(),
            ]
            .concat();
            // What unpacking leaves of an existing entry's owner and mode depends on the tool.
            let mut entries = Vec::new();
            if unpacks {
                entries.push(&member.entry);
            }
            if let Some(existing) = found.get(&member.path) {
                entries.push(existing);
            }
            for entry in entries {
                let item = Listed {
                    path: path.clone(),
                    entry: entry.clone(),
                };
                batch.adjust(&self.access, &item, dest.umask, false)?;
            }
        }
        // An entry that stands for the destination itself is given the task's access, as in Ansible.
        let has_top = contents.has_top
            || self
                .extra_opts
                .iter()
                .any(|option| option.starts_with("--strip"));
        let mut top = if has_top {
            dest.adjust(&self.access)?
        } else {
            None
        };
        if has_top && unpacks {
            let commands = self
                .access
                .for_new(Kind::Directory, dest.umask)?
                .script(&dest.word());
            top = Some(dest.change("set the owner and mode of", commands, Vec::new()));
        }
        let mut report = Report::new()
            .with("dest", dest.path.as_str())
            .with("src", self.src.as_str());
        report = report.with("handler", handler).with_all(dest.summary());
        if !dest.path.starts_with('/') {
            report = report.warn(format!(
                "dest `{}` is relative, so its place depends on the connection; give an absolute path",
                dest.path
            ));
        }
        if self.list_files {
            let listing = |item: &Listed| {
                member_name(item) + if item.entry.is_directory() { "/" } else { "" }
            };
            let names: Json = if contents.names.is_empty() {
                contents.members.iter().map(listing).collect()
            } else {
                contents.names.clone().into()
            };
            report = report.with("files", names);
        }
        if !unpacks && batch.is_empty() && top.is_none() {
            return Ok(report.into());
        }
        let mut change = Change::new(report);
        let (steps, adjusted) = batch.finish();
        if unpacks {
            let text = format!("{SHOW_COMMAND}\n{}", self.unpack(&dest)?);
            let (script, _) = Fields::prepare(self.with_archive(upload.as_ref(), &text)?);
            let step = Step::script("unpack the archive", script).describe_failure(extract_results);
            change = change.step(step);
        }
        for step in steps {
            change = change.step(step);
        }
        let change = change.diffs(if unpacks { abridged(diffs) } else { adjusted });
        let last_edit = top.unwrap_or_else(|| dest.empty_edit());
        let of_first_step = |done: &[Done]| {
            let output = done.first().and_then(|done| done.output.as_ref());
            output.map(extract_results).unwrap_or_default()
        };
        Ok(dest.end_change_with_fields(change, last_edit, of_first_step))
    }
}
