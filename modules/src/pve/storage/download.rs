//! Having a node fetch a URL onto a storage, and the checksum that it must have.

use percent_encoding::percent_decode_str;
use pvbook_converge::{Error, Json, Observer, Pve, Result, Step, Wait};
use pvbook_pve::{Request, Version};
use sha2::{Digest, Sha256};
use url::Url;

use crate::pve::storage_content::{Content, StorageContent, stored_name};

const SPARE: &str = "pvbook-spare-";

/// PVE's algorithms, with the hex digits of each.
const ALGORITHMS: [(&str, usize); 6] = [
    ("md5", 32),
    ("sha1", 40),
    ("sha224", 56),
    ("sha256", 64),
    ("sha384", 96),
    ("sha512", 128),
];

/// A compression that a node can undo, though only for `iso` content.
struct Packing {
    ending: &'static str,
    /// The value of PVE's `compression`.
    tool: &'static str,
    since: Version,
}

const PACKINGS: [Packing; 5] = [
    Packing {
        ending: "gz",
        tool: "gz",
        since: Version::new(8, 1),
    },
    Packing {
        ending: "lzo",
        tool: "lzo",
        since: Version::new(8, 1),
    },
    Packing {
        ending: "zst",
        tool: "zst",
        since: Version::new(8, 1),
    },
    // PVE has no word for xz, but Debian's zstd reads it.
    Packing {
        ending: "xz",
        tool: "zst",
        since: Version::new(8, 1),
    },
    Packing {
        ending: "bz2",
        tool: "bz2",
        since: Version::new(8, 3),
    },
];

#[derive(Debug, Clone)]
pub(super) struct Checksum {
    pub algorithm: &'static str,
    pub digits: String,
}

impl Checksum {
    /// `ALGORITHM:HEX`, or the digits alone, whose number tells the algorithm.
    pub fn parse(given: &str) -> Result<Self> {
        let given = given.trim().to_ascii_lowercase();
        let (named, digits) = given
            .split_once(':')
            .map_or((None, &*given), |(name, rest)| (Some(name), rest));
        let fits = |(name, length): &(&str, usize)| {
            named.is_none_or(|named| named == *name)
                && digits.len() == *length
                && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        let (algorithm, _) = ALGORITHMS.into_iter().find(fits).ok_or_else(|| {
            let known = ALGORITHMS
                .map(|(name, length)| format!("{name} ({length} digits)"))
                .join(", ");
            Error::invalid(format!("{given:?} is not a `checksum`"))
                .help(format!("give ALGORITHM:HEX, with one of {known}"))
        })?;
        Ok(Self {
            algorithm,
            digits: digits.to_owned(),
        })
    }

    pub fn fields(checksum: Option<&Self>) -> Vec<(&'static str, String)> {
        let fields = |sum: &Self| {
            [
                ("checksum-algorithm", sum.algorithm.into()),
                ("checksum", sum.digits.clone()),
            ]
        };
        checksum.into_iter().flat_map(fields).collect()
    }
}

#[derive(Debug, Clone)]
pub(super) struct Download {
    url: Url,
    pub checksum: Option<Checksum>,
    pub validate_certs: Option<bool>,
}

impl Download {
    pub fn parse(url: &str, checksum: Option<&str>, validate_certs: Option<bool>) -> Result<Self> {
        // The text is not quoted, as it may hold a password.
        let url = Url::parse(url.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Error::invalid("`url` must be a whole http:// or https:// address"))?;
        Ok(Self {
            url,
            checksum: checksum.map(Checksum::parse).transpose()?,
            validate_certs,
        })
    }

    /// PVE's task log repeats the URL. A login without a password is a token, and a long query a signature.
    pub fn hide_secrets(&self, observer: &Observer) {
        let long = [
            Some(self.url.username()).filter(|_| self.url.password().is_none()),
            self.url.query(),
        ];
        let long = long.into_iter().flatten().filter(|part| part.len() >= 16);
        long.chain(self.url.password())
            .for_each(|secret| observer.secret(secret));
    }

    fn served_name(&self) -> String {
        let last = self.url.path().rsplit('/').next().unwrap_or_default();
        stored_name(&percent_decode_str(last).decode_utf8_lossy())
    }

    /// How the file is compressed, unless it is an archive, which is used as it is.
    fn packing(&self) -> Option<&'static Packing> {
        let name = self.served_name();
        let (stem, ending) = name.rsplit_once('.')?;
        PACKINGS
            .iter()
            .find(|packing| packing.ending == ending && !stem.ends_with(".tar"))
    }

    pub fn is_compressed(&self) -> bool {
        self.packing().is_some()
    }

    /// The file's name once it is unpacked.
    pub fn file_name(&self) -> String {
        let name = self.served_name();
        name.rsplit_once('.')
            .filter(|_| self.is_compressed())
            .map_or(&*name, |(stem, _)| stem)
            .to_owned()
    }

    /// Refuses a compression that this cluster cannot undo on `storage_content`.
    pub async fn check_version(
        &self,
        pve: &Pve<'_>,
        storage_content: &StorageContent,
    ) -> Result<()> {
        let Some(Packing { ending, since, .. }) = self
            .packing()
            .filter(|_| storage_content.content == Content::Iso)
        else {
            return Ok(());
        };
        match pve.version().await? {
            version if version >= *since => Ok(()),
            version => Err(Error::setup(format!(
                "PVE unpacks a .{ending} download from {since}, and this cluster has {version}"
            ))
            .help("give the URL of an uncompressed file")),
        }
    }

    /// The URL without a login or a query, which may be a signature.
    pub fn shown(&self) -> String {
        format!(
            "{}{}",
            self.url.origin().ascii_serialization(),
            self.url.path()
        )
    }

    pub fn spare_name(&self, name: &str) -> String {
        let digits = self
            .checksum
            .as_ref()
            .map(|sum| sum.digits.as_str())
            .unwrap_or_default();
        spare_name(name, &format!("{} {digits}", self.shown()))
    }

    /// If the file is there, PVE fetches nothing and only holds it against the checksum.
    pub fn step(&self, verb: &str, storage_content: &StorageContent, name: &str) -> Step {
        let request = Request::post(storage_content.path("/download-url"))
            .param("url", &self.url)
            .param("content", storage_content.content.word())
            .param("filename", name);
        let trust = self
            .validate_certs
            .map(|validate| ("verify-certificates", u8::from(validate).to_string()));
        let packing = self
            .packing()
            .filter(|_| storage_content.content == Content::Iso);
        let unpack = packing.map(|packing| ("compression", packing.tool.to_owned()));
        let fields = Checksum::fields(self.checksum.as_ref())
            .into_iter()
            .chain(trust)
            .chain(unpack);
        let request = fields.fold(request, |request, (key, value)| request.param(key, value));
        let node = storage_content.storage.node.clone();
        let step = storage_content
            .step(verb, name, request, Some(0))
            .heavy(&node)
            .requires(storage_content.storage.acl(), "Datastore.AllocateTemplate")
            .requires_any(
                format!("/nodes/{node}"),
                &["Sys.AccessNetwork", "Sys.Modify"],
            )
            .raced_if("refusing to override existing file")
            .explain(move |text| explain(text, node.as_str()));
        // An unpacked file that has appeared meanwhile cannot have the checksum of the compressed one.
        if packing.is_some() {
            step.raced_if("', aborting")
        } else {
            step
        }
    }
}

/// The name under which a copy of its successor stands by while the file `name` is replaced. It is another for each
/// `edition`, so that a copy left by a run for another edition is never relied on.
pub(super) fn spare_name(name: &str, edition: &str) -> String {
    format!("{SPARE}{:.8}-{name}", hex::encode(Sha256::digest(edition)))
}

/// Whether `file` is a spare copy of any edition of the file `name`.
pub(super) fn is_spare(file: &str, name: &str) -> bool {
    let edition = file
        .strip_prefix(SPARE)
        .and_then(|rest| rest.strip_suffix(name)?.strip_suffix('-'));
    edition.is_some_and(|digits| {
        digits.len() == 8 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

fn explain(text: &str, node: &str) -> Option<String> {
    Some(if text.contains("checksum mismatch") {
        "compare `checksum` with the publisher's; the file behind a `latest` or `current` URL changes".into()
    } else if text.contains("failed to verify file") {
        "the file is not of the format that its name says; for a template, give `format`".into()
    } else if text.contains("download failed") {
        format!("node {node} fetches the URL itself: check the URL, and that node's DNS and proxy")
    } else {
        return None;
    })
}

/// The wait for a download of this file that an earlier run, or an unanswered request, began.
pub(crate) async fn under_way(
    pve: &Pve<'_>,
    storage_content: &StorageContent,
    name: &str,
) -> Result<Option<Wait>> {
    let path = format!("/nodes/{}/tasks", storage_content.storage.node);
    let tasks = pve
        .shared_now(&path, &[("source", "active"), ("limit", "10000")])
        .await?;
    let is =
        |task: &Json, key: &str, value: &str| task.get(key).and_then(Json::as_str) == Some(value);
    let running = tasks.as_array().into_iter().flatten().any(|task| {
        task.get("endtime").is_none() && is(task, "type", "download") && is(task, "id", name)
    });
    Ok(running.then(|| {
        Wait::new(format!(
            "the download of {} to end",
            storage_content.title(name)
        ))
        .on_task()
    }))
}
