//! This machine's end of a script's input and output, whichever way the script travels.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::wire::{self, Feed};
use crate::{Content, Error, Script};

pub(crate) fn local(action: &'static str, path: &Path, source: io::Error) -> Error {
    Error::LocalFile {
        action,
        path: path.to_owned(),
        source,
    }
}

pub(crate) async fn open_input(
    script: &Script,
) -> Result<(Feed<'_>, Box<dyn AsyncRead + Unpin + '_>), Error> {
    Ok(match &script.stdin {
        None => (Feed::Inline(&[]), Box::new(tokio::io::empty())),
        Some(Content::Bytes(bytes)) if bytes.len() <= wire::INLINE_LIMIT => {
            (Feed::Inline(bytes), Box::new(tokio::io::empty()))
        }
        Some(Content::Bytes(bytes)) => (Feed::Stream(bytes.len() as u64), Box::new(&bytes[..])),
        Some(Content::File(path)) => {
            let file = tokio::fs::File::open(path)
                .await
                .map_err(|error| local("read", path, error))?;
            let metadata = file
                .metadata()
                .await
                .map_err(|error| local("read", path, error))?;
            if !metadata.is_file() {
                return Err(local(
                    "read",
                    path,
                    io::Error::other("it is not a regular file"),
                ));
            }
            (Feed::Stream(metadata.len()), Box::new(file))
        }
    })
}

/// The size and SHA-256 of the script's input, if it wants them.
pub(crate) async fn measure(script: &Script) -> Result<Option<(u64, String)>, Error> {
    let path = match &script.stdin {
        Some(Content::Bytes(bytes)) if script.measured => {
            return Ok(Some((
                bytes.len() as u64,
                hex::encode(Sha256::digest(bytes)),
            )));
        }
        Some(Content::File(path)) if script.measured => path,
        _ => return Ok(None),
    };
    let (_, mut input) = open_input(script).await?;
    let mut size = 0;
    let mut hash = Sha256::new();
    let mut buffer = vec![0; 256 * 1024];
    loop {
        let count = input
            .read(&mut buffer)
            .await
            .map_err(|error| local("read", path, error))?;
        if count == 0 {
            return Ok(Some((size, hex::encode(hash.finalize()))));
        }
        size += count as u64;
        hash.update(&buffer[..count]);
    }
}

/// A local file that takes its name only once it is complete.
pub(crate) struct Download<'a> {
    pub file: tokio::fs::File,
    temporary: tempfile::TempPath,
    path: &'a Path,
}

impl<'a> Download<'a> {
    /// The file for the script's output, if that goes to one.
    pub fn of(script: &'a Script) -> Result<Option<Self>, Error> {
        let Some(path) = script.stdout_to.as_deref() else {
            return Ok(None);
        };
        let directory = path
            .parent()
            .filter(|parent| *parent != Path::new(""))
            .unwrap_or(Path::new("."));
        let mode = std::fs::metadata(path).map_or(0o666, |old| old.permissions().mode() & 0o777);
        let permissions = PermissionsExt::from_mode(if script.private_output {
            mode & 0o700
        } else {
            mode
        });
        let made = std::fs::create_dir_all(directory).and_then(|()| {
            tempfile::Builder::new()
                .prefix(".pvbook-")
                .permissions(permissions)
                .tempfile_in(directory)
        });
        let (file, temporary) = made
            .map_err(|error| local("write", path, error))?
            .into_parts();
        Ok(Some(Self {
            file: file.into(),
            temporary,
            path,
        }))
    }

    pub async fn finish(mut self) -> Result<(), Error> {
        self.file
            .flush()
            .await
            .map_err(|error| local("write", self.path, error))?;
        self.temporary
            .persist(self.path)
            .map_err(|failure| local("write", self.path, failure.error))
    }
}
