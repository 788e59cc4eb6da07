use pvbook_converge::{Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::entry::{Kind, fields};
use super::flags::flag_names;
use super::{File, Probe};
use crate::arguments::yes;

pub(super) static SPEC: Spec = Spec::host::<Stat>("stat")
    .read_only()
    .example("- stat:\n    path: /var/run/reboot-required\n  register: reboot\n")
    .returns(&[(
        "stat",
        "`exists`, and if so `isdir`, `isreg`, `islnk`, `mode`, `size`, `mtime`, `checksum` and more.",
    )]);

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Algorithm {
    Md5,
    #[default]
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

impl Algorithm {
    pub const NAMES: [&str; 6] = ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// Describes a path on the target.
#[derive(Deserialize, JsonSchema)]
struct Stat {
    /// The path.
    #[schemars(extend("x-aliases" = ["dest", "name"]))]
    path: String,
    /// Describe what a symbolic link leads to.
    #[serde(default)]
    follow: bool,
    /// Give a file's checksum.
    #[serde(default = "yes")]
    get_checksum: bool,
    /// The checksum's algorithm, `sha1` by default.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["checksum", "checksum_algo"]))]
    checksum_algorithm: Algorithm,
    /// Give `mimetype` and `charset`, if the target has `file`.
    #[serde(default = "yes")]
    #[schemars(extend("x-aliases" = ["mime", "mime_type", "mime-type"]))]
    get_mime: bool,
    /// Give the file system's attributes, if the target has `lsattr`.
    #[serde(default = "yes")]
    #[schemars(extend("x-aliases" = ["attr", "attributes"]))]
    get_attributes: bool,
}

const RIGHTS: &str = r#"[ ! -r "$f" ] || pv_field readable; [ ! -w "$f" ] || pv_field writeable
[ ! -x "$f" ] || pv_field executable
if [ -L "$f" ]; then pv_field source; readlink -m -- "$f" 2>/dev/null || readlink -f -- "$f"; fi"#;

impl Module for Stat {
    type Observed = File;

    async fn observe(&self, observer: &Observer) -> Result<File> {
        let mut probe = Probe::new(&self.path).follow(self.follow).also(RIGHTS);
        if self.get_checksum {
            probe = probe.checksum(self.checksum_algorithm.name());
        }
        for (wanted, name, command) in [
            (self.get_mime, "mime", "file -b --mime-type --mime-encoding"),
            (self.get_attributes, "attributes", "lsattr -vd"),
        ] {
            if wanted {
                probe = probe.also(&format!(
                    "if [ -e \"$f\" ]; then pv_field {name}; {command} \"$f\" 2>/dev/null; fi"
                ));
            }
        }
        probe.on(observer).await
    }

    fn plan(&self, file: File) -> Result<Plan> {
        let Some(entry) = &file.entry else {
            return Ok(Report::new().with("stat", json!({"exists": false})).into());
        };
        let mut stat = fields([("exists", true.into()), ("path", file.path.as_str().into())]);
        stat.extend(entry.details());
        stat.extend(fields([
            ("blocks", entry.blocks.into()),
            ("block_size", entry.block_size.into()),
            ("device_type", entry.device_type.into()),
            ("pw_name", entry.owner.clone().into()),
            ("gr_name", entry.group.clone().into()),
            ("checksum", file.checksum.clone().into()),
        ]));
        stat.retain(|_, value| !value.is_null());
        stat.extend(fields(
            ["readable", "writeable", "executable"]
                .map(|right| (right, file.fields.has(right).into())),
        ));
        if let Some((_, text)) = &file.link
            && entry.kind() == Kind::Link
        {
            stat.extend(fields([
                ("lnk_source", file.fields.line("source").into()),
                ("lnk_target", text.as_str().into()),
            ]));
        }
        if self.get_mime {
            let line = file.fields.line("mime").unwrap_or_default();
            let (mimetype, charset) = line
                .split_once("; charset=")
                .unwrap_or(("unknown", "unknown"));
            stat.extend(fields([
                ("mimetype", mimetype.into()),
                ("charset", charset.into()),
            ]));
        }
        if self.get_attributes {
            let line = file.fields.line("attributes").unwrap_or_default();
            let mut words = line.split_whitespace();
            let version = words.next();
            let flags = words.next().unwrap_or_default().replace('-', "");
            stat.extend(fields([
                ("version", version.into()),
                ("attributes", flag_names(&flags)),
                ("attr_flags", flags.into()),
            ]));
        }
        Ok(Report::new().with("stat", stat).into())
    }
}
