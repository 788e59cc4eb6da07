//! The multipart body of a storage upload, in the one shape that PVE's parser accepts: known fields in a
//! fixed order, the file last, and a length instead of chunks.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::Body;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::ReaderStream;

use crate::Invalid;

/// The parameters that travel in the body, in order. Any other goes in the query string.
pub(crate) const FIELDS: [&str; 3] = ["content", "checksum-algorithm", "checksum"];

const CHUNK: usize = 256 * 1024;

/// What to upload.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    File(PathBuf),
    Bytes(Bytes),
}

impl From<PathBuf> for Source {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

impl From<Vec<u8>> for Source {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Upload {
    pub source: Source,
    pub filename: String,
}

pub(crate) struct Multipart {
    pub content_type: String,
    pub length: u64,
    /// How many bytes have been handed to the connection.
    pub sent: Arc<AtomicU64>,
    pub body: Body,
}

impl Upload {
    pub async fn multipart(&self, params: &[(String, String)]) -> Result<Multipart, Invalid> {
        let name = &self.filename;
        if name.is_empty() || name.contains(|c: char| "\"\\/".contains(c) || c.is_control()) {
            return Err(Invalid(format!(
                "{name:?} cannot be the name of an uploaded file"
            )));
        }
        let (size, content) = self.source.open().await?;
        let boundary = format!("pvbook{:032x}", fastrand::u128(..));
        let part =
            |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let mut head = String::new();
        for (key, value) in FIELDS
            .iter()
            .filter_map(|field| params.iter().find(|(key, _)| key == field))
        {
            head += &format!("{}\r\n\r\n{value}\r\n", part(key));
        }
        head += &format!("{}; filename=\"{name}\"\r\n", part("filename"));
        head += "Content-Type: application/octet-stream\r\n\r\n";
        let tail = format!("\r\n--{boundary}--\r\n");

        let length = size + (head.len() + tail.len()) as u64;
        let sent = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&sent);
        let chunks = stream::iter([Ok(Bytes::from(head))])
            .chain(ReaderStream::with_capacity(content.take(size), CHUNK))
            .chain(stream::iter([Ok(Bytes::from(tail))]))
            .inspect(move |chunk: &io::Result<Bytes>| {
                counter.fetch_add(
                    chunk.as_ref().map_or(0, Bytes::len) as u64,
                    Ordering::Relaxed,
                );
            });
        let content_type = format!("multipart/form-data; boundary={boundary}");
        Ok(Multipart {
            content_type,
            length,
            sent,
            body: Body::wrap_stream(chunks),
        })
    }
}

impl Source {
    async fn open(&self) -> Result<(u64, Box<dyn AsyncRead + Send + Unpin>), Invalid> {
        match self {
            Self::Bytes(bytes) => {
                Ok((bytes.len() as u64, Box::new(io::Cursor::new(bytes.clone()))))
            }
            Self::File(path) => {
                let unreadable =
                    |cause: io::Error| Invalid(format!("cannot read {}: {cause}", path.display()));
                let metadata = tokio::fs::metadata(path).await.map_err(unreadable)?;
                if !metadata.is_file() {
                    return Err(Invalid(format!("{} is not a regular file", path.display())));
                }
                Ok((
                    metadata.len(),
                    Box::new(tokio::fs::File::open(path).await.map_err(unreadable)?),
                ))
            }
        }
    }
}
