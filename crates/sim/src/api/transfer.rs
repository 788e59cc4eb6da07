//! Putting files on a storage: `upload`, `download-url` and appliances. None takes snippets.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::call::{Call, Context};
use super::route::{Permission, Table};
use crate::Version;
use crate::error::{Failure, Outcome, die, reject};
use crate::runtime::Job;
use crate::schema::{boolean, formats, formatted, one_of, pattern, text};
use crate::world::Files;

/// The start of a qcow2 header, up to the disk's size.
const QCOW2: &[u8; 24] = b"QFI\xfb\0\0\0\x03\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10";
const STAND_IN: &str = "simulated download of ";

pub(super) fn routes(table: &mut Table) {
    let contents = if table.version >= Version(8, 3) {
        "iso|vztmpl|import"
    } else {
        "iso|vztmpl"
    };
    let file = [
        one_of("content", contents).required(),
        text("filename").required().max_length(255),
        text("checksum").requires("checksum-algorithm"),
        one_of("checksum-algorithm", "md5|sha1|sha224|sha256|sha384|sha512").requires("checksum"),
    ];
    table
        .add("POST /nodes/{node}/storage/{storage}/upload", upload)
        .needs("/storage/{storage}", &["Datastore.AllocateTemplate"])
        .on_entry_node()
        .params(&file)
        .params(&[text("tmpfilename")]);
    table
        .add(
            "POST /nodes/{node}/storage/{storage}/download-url",
            download,
        )
        .permission(Permission::Custom(may_download))
        .params(&file)
        .params(&[
            pattern("url", "https?://.*").required(),
            boolean("verify-certificates"),
            text("compression").since(8, 1),
        ]);
    table
        .add("POST /nodes/{node}/aplinfo", appliance)
        .needs("/storage/{storage}", &["Datastore.AllocateTemplate"])
        .params(&[
            formatted("storage", formats::storage_id).required(),
            text("template").required().max_length(255),
        ]);
}

fn may_download(call: &Context) -> Outcome {
    call.require(
        &format!("/storage/{}", call.text("storage")),
        &["Datastore.AllocateTemplate"],
    )?;
    let administers = call.allows("/", &["Sys.Audit"]) && call.allows("/", &["Sys.Modify"]);
    if administers
        || call.allows(
            &format!("/nodes/{}", call.text("node")),
            &["Sys.AccessNetwork"],
        )
    {
        return Ok(());
    }
    Err(Failure::forbidden(""))
}

/// The size of the disk in an image file.
pub(super) fn virtual_size(image: &[u8]) -> u64 {
    let declared = image
        .get(24..32)
        .filter(|_| image.starts_with(b"QFI\xfb"))
        .and_then(|size| size.try_into().ok());
    declared.map_or(image.len() as u64, u64::from_be_bytes)
}

/// The cleaned file name, and the volume that it will become.
fn destination(call: &Context) -> Outcome<(String, String)> {
    let (storage, content) = (call.text("storage"), call.text("content"));
    let world = call.sim.world();
    world.node(call.text("node"))?;
    let spec = world.storage_on(call.text("node"), storage)?;
    if !spec.has_files() {
        return die(format!(
            "can't upload to storage type '{}'",
            format!("{:?}", spec.kind).to_lowercase()
        ));
    }
    let name = call
        .text("filename")
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or_default();
    let name = name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c),
        "_",
    );
    let extensions: &[&str] = match content {
        "iso" => &[".iso", ".img"],
        "vztmpl" => &[".tar.gz", ".tar.xz", ".tar.zst"],
        _ if call.sim.since(8, 4) => &[".ova", ".qcow2", ".raw", ".vmdk"],
        _ => &[".ova"],
    };
    if !extensions
        .iter()
        .any(|extension| name.to_lowercase().ends_with(extension))
    {
        return reject(
            "filename",
            if content == "import" {
                "invalid filename or wrong extension"
            } else {
                "wrong file extension"
            },
        );
    }
    if !spec.holds(content) {
        return die(format!(
            "storage '{storage}' does not support '{content}' content"
        ));
    }
    let volid = format!("{storage}:{content}/{name}");
    Ok((name, volid))
}

fn verify(call: &Context, job: &Job, bytes: &[u8]) -> Outcome {
    let Some(expected) = call.get("checksum") else {
        return Ok(());
    };
    // A stand-in cannot have the real file's checksum, so it carries the one that it was fetched with.
    let tail = bytes
        .get(32..)
        .filter(|tail| tail.starts_with(STAND_IN.as_bytes()))
        .map(String::from_utf8_lossy);
    let got = match (
        tail.as_ref().and_then(|tail| tail.lines().nth(1)),
        call.text("checksum-algorithm"),
    ) {
        (Some(claimed), _) => claimed.to_owned(),
        (_, "md5") => hex::encode(Md5::digest(bytes)),
        (_, "sha1") => hex::encode(Sha1::digest(bytes)),
        (_, "sha224") => hex::encode(Sha224::digest(bytes)),
        (_, "sha384") => hex::encode(Sha384::digest(bytes)),
        (_, "sha512") => hex::encode(Sha512::digest(bytes)),
        _ => hex::encode(Sha256::digest(bytes)),
    };
    if !got.eq_ignore_ascii_case(expected) {
        return die(format!(
            "checksum mismatch: got '{got}' != expect '{expected}'"
        ));
    }
    job.log("calculating checksum...OK, checksum verified");
    Ok(())
}

async fn upload(call: Call) -> Outcome<String> {
    let (_, volid) = destination(&call)?;
    if call.upload.is_none() {
        return die("missing temporary file name");
    }
    call.fork("imgcopy", "", async move |call, job| {
        let (bytes, node) = (
            call.upload.as_deref().unwrap_or_default(),
            call.text("node"),
        );
        job.log("starting file import from: /var/tmp/pveupload-0");
        verify(&call, &job, bytes)?;
        job.log(format!(
            "target node: {node}\nfile size is: {}",
            bytes.len()
        ));
        job.work(call.sim.durations.allocate).await?;
        if !call.sim.world().is_online(node) {
            return die(format!(
                "import failed: ssh: connect to host {node} port 22: No route to host"
            ));
        }
        call.sim
            .files
            .write(&call.sim.world(), node, &volid, bytes)?;
        job.log("finished file import successfully");
        Ok(())
    })
}

/// Whether a stand-in is still compressed after the request's `compression`. Its URL's ending tells what it is.
fn stays_packed(call: &Context) -> Outcome<bool> {
    let path = call.text("url").split('?').next().unwrap_or_default();
    let ending = path.rsplit('.').next().unwrap_or_default();
    match (call.get("compression"), ending) {
        (None, _) => Ok(matches!(ending, "gz" | "lzo" | "zst" | "bz2" | "xz")),
        // Debian's zstd also reads gzip and xz.
        (Some("zst"), "gz" | "xz") => Ok(false),
        (Some(compression), _) if compression == ending => Ok(false),
        (Some(compression), _) => die(format!("command '{compression}' failed: exit code 1")),
    }
}

fn check_compression(call: &Context) -> Outcome {
    match (call.get("compression"), call.text("content")) {
        (None, _) | (Some("gz" | "lzo" | "zst"), "iso") => Ok(()),
        (Some("bz2"), "iso") if call.sim.since(8, 3) => Ok(()),
        (Some(_), "iso") => die("no decompression method found"),
        (Some(_), content) => die(format!("decompression not supported for {content}")),
    }
}

/// What the URL serves: its entry in the cluster file, or else a stand-in that imports as a 3 GiB disk.
fn fetch(call: &Context) -> Outcome<Vec<u8>> {
    let url = call.text("url");
    match call.sim.world().downloads.get(url) {
        Some(download) => match &download.error {
            Some(error) => die(format!("download failed: ERROR {error}")),
            None => Ok(download.content.clone().into_bytes()),
        },
        None => {
            let note = format!("{STAND_IN}{url}\n{}", call.text("checksum"));
            let header = if stays_packed(call)? { &[0; 24] } else { QCOW2 };
            Ok([header, &(3u64 << 30).to_be_bytes()[..], note.as_bytes()].concat())
        }
    }
}

async fn download(call: Call) -> Outcome<String> {
    let (name, volid) = destination(&call)?;
    call.fork("download", name, async move |call, job| {
        check_compression(&call)?;
        let (url, path) = (
            call.text("url"),
            call.sim
                .files
                .locate(&call.sim.world(), &call.node, &volid)?,
        );
        if path.exists() && call.get("checksum").is_none() {
            return die(format!(
                "refusing to override existing file '{}'",
                path.display()
            ));
        }
        if path.exists() {
            // The checksum is the compressed file's, so it never fits what was unpacked.
            let kept = if call.get("compression").is_some() {
                Vec::new()
            } else {
                Files::read(&path)?
            };
            return verify(&call, &job, &kept)
                .or_else(|wrong| die(format!("{}, aborting", wrong.one_line())));
        }
        job.log(format!("downloading {url} to {}", path.display()));
        let bytes = fetch(&call)?;
        job.work(call.sim.durations.download).await?;
        verify(&call, &job, &bytes)?;
        call.sim
            .files
            .write(&call.sim.world(), &call.node, &volid, &bytes)?;
        job.log(format!(
            "download of '{url}' to '{}' finished",
            path.display()
        ));
        Ok(())
    })
}

/// The index is taken to list every name of the form `PACKAGE_VERSION_ARCH.tar.*`.
async fn appliance(call: Call) -> Outcome<String> {
    let (storage, name) = (call.text("storage"), call.text("template").to_owned());
    let plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    let stem = [".tar.gz", ".tar.xz", ".tar.zst"]
        .iter()
        .find_map(|ending| name.strip_suffix(ending));
    if !plain || stem.is_none_or(|stem| stem.split('_').count() != 3) {
        return reject("template", "no such template");
    }
    if !call
        .sim
        .world()
        .storage_on(&call.node, storage)?
        .holds("vztmpl")
    {
        return die(format!("storage '{storage}' does not support templates"));
    }
    let volid = format!("{storage}:vztmpl/{name}");
    call.fork("download", name, async move |call, job| {
        job.work(call.sim.durations.download).await?;
        let content = format!("simulated appliance {}", call.text("template"));
        call.sim
            .files
            .write(&call.sim.world(), &call.node, &volid, content.as_bytes())?;
        Ok(())
    })
}
