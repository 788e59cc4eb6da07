//! Reading one of a shell's output streams up to a mark.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) enum Broken {
    /// The stream ended.
    Link,
    /// The local file could not be read or written.
    File(io::Error),
}

pub(crate) struct Stream<R> {
    reader: R,
    pending: Vec<u8>,
}

pub(crate) fn find(haystack: &[u8], needle: &str) -> Option<usize> {
    let needle = needle.as_bytes();
    haystack
        .windows(needle.len())
        .position(|window| window.first() == needle.first() && window == needle)
}

impl<R: AsyncRead + Unpin> Stream<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            pending: Vec::new(),
        }
    }

    /// What has been read and not yet taken.
    pub fn pending(&mut self) -> &mut Vec<u8> {
        &mut self.pending
    }

    /// Reads some more. Safe to cancel.
    pub async fn fill(&mut self) -> Result<(), Broken> {
        self.pending.reserve(32 * 1024);
        match self.reader.read_buf(&mut self.pending).await {
            Ok(1..) => Ok(()),
            Ok(0) | Err(_) => Err(Broken::Link),
        }
    }

    /// Copies everything before `mark` to `sink`, and returns the rest of the mark's line.
    pub async fn until(
        &mut self,
        mark: &str,
        sink: &mut (dyn AsyncWrite + Unpin + Send),
    ) -> Result<String, Broken> {
        loop {
            let found = find(&self.pending, mark);
            let clear = found.unwrap_or(self.pending.len().saturating_sub(mark.len()));
            sink.write_all(&self.pending[..clear])
                .await
                .map_err(Broken::File)?;
            self.pending.drain(..clear);
            if found.is_some()
                && let Some(end) = self.pending.iter().position(|&byte| byte == b'\n')
            {
                let rest = String::from_utf8_lossy(&self.pending[mark.len()..end]).into_owned();
                self.pending.drain(..=end);
                return Ok(rest);
            }
            self.fill().await?;
        }
    }

    pub async fn skip(&mut self, mark: &str) -> Result<String, Broken> {
        self.until(mark, &mut tokio::io::sink()).await
    }
}
