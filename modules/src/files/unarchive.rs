use std::collections::HashMap;

use pvbook_converge::{Change, Diff, Error, Json, Look, Module, Plan, Report, Result, Spec, Step};
use pvbook_remote::{Content, Script, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use super::entry::Kind;
use super::tree::{Batch, Listed, abridged, listed, stat_command};
use super::{Access, Fields, File, Probe, expand_path, local_content};
use crate::arguments::yes;
use crate::command::http::Client;

pub(super) static SPEC: Spec = Spec::host::<Unarchive>("unarchive")
    .refuses(&[
        ("keep_newer", "leave those files out with `exclude`"),
        ("io_buffer_size", "the target's tar or unzip does the reading; remove it"),
        ("attributes", "run chattr with the command module"),
    ])
    .example("- unarchive:\n    src: https://example.com/app.tar.gz\n    remote_src: true\n    dest: /opt\n    creates: /opt/app\n")
    .returns(&[("dest", "The directory."), ("files", "The archive's entries, with `list_files`.")]);

/// Unpacks a tar or zip archive, if the directory differs from it. To tell, the archive is first
/// unpacked in a scratch directory; `creates` saves that.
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
    fields: Fields,
}

/// Lists the scratch copy, then the same names in the destination.
const COMPARE: &str = r#"
cd "$pv_tmp/x" && find . -mindepth 1 -print0 >../all && find . -type f -print0 >../files && find . -type l -print0 >../links || exit
digest() {
  [ ! -s "$pv_tmp/files" ] || xargs -0 sh -c 'for f; do shift; [ ! -f "$f" ] || set -- "$@" "$f"; done; sha1sum "$@" </dev/null' - <"$pv_tmp/files"
  [ ! -s "$pv_tmp/links" ] || xargs -0 -n 1 readlink <"$pv_tmp/links"
}
pv_field wanted_sums; digest
# The scratch directory loses its odd mode if the archive has an entry for `.` itself.
[ "$(stat -c %a .)" = 713 ] || pv_field top
[ ! -s ../all ] || xargs -0 STAT_WANTED <../all || exit
cd "$pv_into" 2>/dev/null || exit 0
pv_field found_sums; digest 2>/dev/null
[ ! -s "$pv_tmp/all" ] || xargs -0 STAT_FOUND <"$pv_tmp/all" 2>/dev/null
true"#;

impl Unarchive {
    fn is_remote(&self) -> bool {
        self.remote_src.or(self.copy.map(|copy| !copy)).unwrap_or(false)
    }

    /// Shell text that gets hold of the archive and unpacks it into `into`, a shell word.
    fn unpack(&self, dest: &File, into: &str) -> Result<String> {
        // The scratch copy may hold directories that their owner cannot write.
        let scratch = "pv_tmp=$(mktemp -d \"${TMPDIR:-/var/tmp}/pvbook-XXXXXX\") || exit\n";
        let tidy = "trap 'cd /; chmod -R u+rwX \"$pv_tmp\"; rm -rf \"$pv_tmp\"' EXIT; trap 'exit 1' HUP INT TERM PIPE\n";
        let acquire = if !self.is_remote() {
            format!("{scratch}{tidy}a=$pv_tmp/archive; cat >\"$a\" || exit\n")
        } else if self.src.contains("://") {
            let client = Client::plain(&self.src, self.validate_certs)?;
            client.check()?;
            format!(
                "{}{tidy}[ \"$pv_ok\" ] || {{ echo Failure downloading {}: $pv_code; cat \"$pv_tmp/error\"; exit 1; }} >&2\na=$pv_body\n",
                client.request(10).script(true, None),
                quote(&client.shown_url())
            )
        } else {
            let exists = "[ -f \"$a\" ] || { printf \"Source '%s' does not exist\" \"$a\" >&2; exit 1; }";
            format!("a={}; {exists}\n{scratch}{tidy}", expand_path(&self.src))
        };
        let words = |list: &[String], prefix: &str| {
            list.iter().map(|word| format!(" {prefix}{}", quote(word))).collect::<String>()
        };
        let (extra, include) = (words(&self.extra_opts, ""), words(&self.include, ""));
        let zip_exclude =
            if self.exclude.is_empty() { String::new() } else { format!(" -x{}", words(&self.exclude, "")) };
        let tar_exclude = words(&self.exclude, "--exclude=");
        Ok(format!(
            "pv_into={}; case $pv_into in /*) ;; *) pv_into=$PWD/$pv_into;; esac\n{acquire}mkdir -m 713 \"$pv_tmp/x\"\n\
             m=$(head -c 4 \"$a\" | od -An -tx1 | tr -d ' ')\n\
             case $m in 1f8b*) z=-z;; 425a68*) z=-j;; fd377a58) z=-J;; *) z=;; esac\n\
             if [ \"$m\" = 504b0304 ]; then\n\
             pv_field zip; unzip -q -o{extra} \"$a\"{include}{zip_exclude} -d {into} >&2\n\
             else tar -x $z -C {into}{extra}{tar_exclude} -f \"$a\"{include} >&2; fi </dev/null || exit\n",
            dest.word()
        ))
    }

    /// Whether unpacking would change what is there, apart from what the task's own access sets.
    fn differs(&self, wanted: &Listed, found: Option<&Listed>) -> bool {
        let (wanted, Some(Listed { entry: found, .. })) = (&wanted.entry, found) else { return true };
        // As /bin is on most systems now, a link may stand in for a directory.
        if wanted.is_directory() && found.kind() == Kind::Link {
            return false;
        }
        let is_plain = wanted.kind() == Kind::File;
        wanted.kind() != found.kind()
            || (is_plain && wanted.size != found.size)
            || (self.access.mode.is_none() && (wanted.mode() ^ found.mode()) & 0o777 != 0)
            || (is_plain && self.access.owner.is_none() && wanted.uid != found.uid)
    }
}

impl Module for Unarchive {
    /// Nothing, if `creates` exists.
    type Seen = Option<Comparison>;

    fn check(&self) -> Result<()> {
        if self.copy.is_some() && self.remote_src.is_some() {
            return Err(Error::invalid("copy and remote_src exclude each other"));
        }
        if !self.include.is_empty() && !self.exclude.is_empty() {
            return Err(Error::invalid("include and exclude exclude each other"));
        }
        // The comparison is safe only while everything lands in the scratch directory.
        let escapes = |word: &&String| {
            ["-C", "-d", "-P", "-:", "--dir", "--abs", "--to-c"].iter().any(|o| word.starts_with(o))
        };
        if let Some(option) = self.extra_opts.iter().find(escapes) {
            return Err(Error::invalid(format!(
                "extra_opts cannot have `{option}`: only dest says where files go"
            )));
        }
        self.access.check()
    }

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        let mut probe = Probe::new(&self.dest).follow(true);
        if let Some(creates) = self.creates.as_deref().filter(|path| !path.is_empty()) {
            probe = probe.also(&format!("[ ! -e {} ] || pv_field created", expand_path(creates)));
        }
        let dest = probe.on(look).await?;
        if dest.fields.has("created") {
            return Ok(None);
        }
        if !dest.is_directory() {
            return Err(Error::failed(format!("dest '{}' must be an existing dir", dest.path)));
        }
        let upload = match self.is_remote() {
            true => None,
            false => Some(local_content(look, &look.find_file("files", &self.src)?, self.decrypt)?),
        };
        let compare = COMPARE.replace("STAT_WANTED", &stat_command("wanted", false));
        let text = self.unpack(&dest, "\"$pv_tmp/x\"")?
            + &compare.replace("STAT_FOUND", &stat_command("found", false));
        let fields = Fields::read(look, Script::new(text).input(upload.clone())).await;
        let fields = fields.map_err(|error| error.context("cannot unpack the archive"))?;
        Ok(Some(Comparison { dest, upload, fields }))
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        let Some(Comparison { dest, upload, fields }) = seen else {
            let message = format!("skipped, since {} exists", self.creates.as_deref().unwrap_or_default());
            return Ok(Report::new().with("skipped", true).with("msg", message).into());
        };
        let (mut wanted, found) = (listed(&fields, "wanted")?, listed(&fields, "found")?);
        wanted.sort_by(|a, b| a.path.cmp(&b.path));
        let found: HashMap<&[u8], &Listed> = found.iter().map(|item| (item.path.as_slice(), item)).collect();
        let name = |item: &Listed| item.path_text().replacen("./", "", 1);
        let mut diffs: Vec<_> = (wanted.iter())
            .filter(|item| self.differs(item, found.get(&*item.path).copied()))
            .map(|item| {
                Diff::value(
                    name(item),
                    found.get(&*item.path).map(|_| "differs".into()),
                    Some("unpacked".into()),
                )
            })
            .collect();
        if diffs.is_empty() && fields.text("wanted_sums") != fields.text("found_sums") {
            diffs.push(Diff::value(&dest.path, Some("contents differ".into()), Some("unpacked".into())));
        }
        let unpacks = !diffs.is_empty();

        let mut batch = Batch::default();
        for item in &wanted {
            let path = [dest.real.as_bytes(), item.path.get(1..).unwrap_or_default()].concat();
            let old = found.get(&*item.path);
            // What unpacking leaves of an existing entry's owner and mode depends on the tool.
            for state in [Some(item).filter(|_| unpacks), old.copied()].into_iter().flatten() {
                batch.adjust(
                    &self.access,
                    &Listed { path: path.clone(), entry: state.entry.clone() },
                    dest.umask,
                    false,
                )?;
            }
        }
        // An entry that stands for the destination itself is given the task's access, as in Ansible.
        let has_top = fields.has("top") || self.extra_opts.iter().any(|option| option.starts_with("--strip"));
        let mut top = if has_top { dest.adjust(&self.access)? } else { None };
        if has_top && unpacks {
            let again = self.access.for_new(Kind::Directory, dest.umask)?.script(&dest.word());
            top = Some(dest.change("set the owner and mode of", again, Vec::new()));
        }
        let mut report = Report::new().with("dest", dest.path.as_str()).with("src", self.src.as_str());
        report = report
            .with("handler", if fields.has("zip") { "ZipArchive" } else { "TgzArchive" })
            .with_all(dest.summary());
        if self.list_files {
            let listing = |item: &Listed| name(item) + if item.entry.is_directory() { "/" } else { "" };
            report = report.with("files", wanted.iter().map(listing).collect::<Json>());
        }
        if !unpacks && batch.is_empty() && top.is_none() {
            return Ok(report.into());
        }
        let mut change = Change::new(report);
        let (steps, adjusted) = batch.finish();
        if unpacks {
            let (script, _) = Fields::prepare(Script::new(self.unpack(&dest, "\"$pv_into\"")?).input(upload));
            change = change.step(Step::script("unpack the archive", script.self_contained()));
        }
        let change = steps.into_iter().fold(change, Change::step);
        let change = change.diffs(if unpacks { abridged(diffs) } else { adjusted });
        Ok(dest.then(change, top.unwrap_or_else(|| dest.change("look at", String::new(), Vec::new()))))
    }
}
