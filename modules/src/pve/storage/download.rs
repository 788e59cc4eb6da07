//! Having a node fetch a URL onto a storage, and the checksum that it must have.

use std::fmt;

use percent_encoding::percent_decode_str;
use pvbook_cluster::sha256;
use pvbook_cluster::volume::Volume;
use pvbook_converge::{AtArgument, Error, Observer, Pve, Result, Step, Wait};
use pvbook_pve::{Request, Version};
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
        let (named, digits) = match given.split_once(':') {
            Some((algorithm, digits)) => (Some(algorithm), digits),
            None => (None, given.as_str()),
        };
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
                .at("checksum")
        })?;
        Ok(Self {
            algorithm,
            digits: digits.to_owned(),
        })
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm, self.digits)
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
        let url = url.ok_or_else(|| {
            Error::invalid("`url` must be a whole http:// or https:// address").at("url")
        })?;
        Ok(Self {
            url,
            checksum: checksum.map(Checksum::parse).transpose()?,
            validate_certs,
        })
    }

    /// PVE's task log repeats the URL. A login without a password is a token, and a long query a signature.
    pub fn hide_secrets(&self, observer: &Observer) {
        const SHORTEST_TOKEN: usize = 16;
        match self.url.password() {
            Some(password) => observer.secret(password),
            None if self.url.username().len() >= SHORTEST_TOKEN => {
                observer.secret(self.url.username())
            }
            None => {}
        }
        if let Some(query) = self.url.query()
            && query.len() >= SHORTEST_TOKEN
        {
            observer.secret(query);
        }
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
        match name.rsplit_once('.') {
            Some((stem, _)) if self.is_compressed() => stem.to_owned(),
            _ => name,
        }
    }

    /// The compression that the node undoes for a file of this content type.
    fn unpacking(&self, content: Content) -> Option<&'static Packing> {
        if content == Content::Iso {
            self.packing()
        } else {
            None
        }
    }

    /// Refuses a compression that this cluster cannot undo on `storage_content`.
    pub async fn check_version(
        &self,
        pve: &Pve<'_>,
        storage_content: &StorageContent,
    ) -> Result<()> {
        let Some(Packing { ending, since, .. }) = self.unpacking(storage_content.content) else {
            return Ok(());
        };
        let version = pve.version().await?;
        if version >= *since {
            return Ok(());
        }
        let problem = format!(
            "PVE unpacks a .{ending} download from {since}, and this cluster has {version}"
        );
        Err(Error::setup(problem).help("give the URL of an uncompressed file")).at("url")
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

    /// If the file is there, PVE fetches nothing and only holds it against the checksum (pve-common,
    /// `download_file_from_url`). `size` is known only then.
    pub fn step(
        &self,
        verb: &str,
        storage_content: &StorageContent,
        name: &str,
        size: Option<u64>,
    ) -> Step {
        let mut request = Request::post(storage_content.path("/download-url"))
            .param("url", &self.url)
            .param("content", storage_content.content.word())
            .param("filename", name);
        if let Some(Checksum { algorithm, digits }) = &self.checksum {
            request = request
                .param("checksum-algorithm", algorithm)
                .param("checksum", digits);
        }
        if let Some(validate) = self.validate_certs {
            request = request.param("verify-certificates", u8::from(validate));
        }
        let mut file = Volume {
            size,
            ..Volume::default()
        };
        let packing = self.unpacking(storage_content.content);
        match packing {
            Some(packing) => request = request.param("compression", packing.tool),
            None => file.checksum = self.checksum.as_ref().map(Checksum::to_string),
        }
        let node = storage_content.storage.node.clone();
        let step = storage_content
            .write(verb, name, request, file)
            .heavy(&node)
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
    format!("{SPARE}{:.8}-{name}", sha256(edition.as_bytes()))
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
    if !pve
        .is_downloading(&storage_content.storage.node, name)
        .await?
    {
        return Ok(None);
    }
    let what = format!("the download of {} to end", storage_content.title(name));
    Ok(Some(Wait::new(what).on_task()))
}
