//! Reads requests, and refuses those that pveproxy refuses before any handler sees them.

use std::io;

use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Response, body, in_time};
use crate::Version;

const MAX_HEADERS: usize = 64;
const MAX_HEADER_BYTES: usize = 8 * 1024;
const MAX_HEAD_BYTES: usize = 512 * 1024;
/// The simulator's own limit: it holds an upload in memory.
const MAX_UPLOAD_BYTES: usize = 2 << 30;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// A request's first line and headers.
#[derive(Default)]
pub(crate) struct Head {
    pub method: String,
    pub target: String,
    pub keep_alive: bool,
    headers: Vec<(String, String)>,
}

impl Head {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }
}

/// A request that is fit to be authenticated and routed.
#[derive(Default)]
pub(crate) struct Incoming {
    pub head: Head,
    /// Decoded, so `%2F` separates segments like any other slash.
    pub path: String,
    pub params: Vec<(String, String)>,
    pub upload: Option<Vec<u8>>,
}

pub(super) struct Reader {
    pub stream: Box<dyn Stream>,
    buffer: Vec<u8>,
}

impl Reader {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
        }
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.buffer.reserve(16 * 1024);
        match in_time(self.stream.read_buf(&mut self.buffer)).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Reads a head. An oversized one is an error, which closes the connection with no reply.
    pub async fn head(&mut self) -> io::Result<Result<Head, Response>> {
        loop {
            let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS - 1];
            let mut parsed = httparse::Request::new(&mut slots);
            match parsed.parse(&self.buffer) {
                Ok(httparse::Status::Complete(length)) => {
                    let target = parsed.path.unwrap_or_default().to_owned();
                    if length - target.len() > MAX_HEADER_BYTES {
                        return Err(io::Error::other("http header too large"));
                    }
                    let pair = |h: &httparse::Header| {
                        (h.name.to_owned(), String::from_utf8_lossy(h.value).into())
                    };
                    let mut head = Head {
                        method: parsed.method.unwrap_or_default().to_owned(),
                        target,
                        keep_alive: parsed.version == Some(1),
                        headers: parsed.headers.iter().map(pair).collect(),
                    };
                    head.keep_alive &= !head
                        .header("Connection")
                        .is_some_and(|v| v.eq_ignore_ascii_case("close"));
                    self.buffer.drain(..length);
                    return Ok(Ok(head));
                }
                Ok(httparse::Status::Partial) if self.buffer.len() < MAX_HEAD_BYTES => {}
                Ok(_) | Err(httparse::Error::TooManyHeaders) => {
                    return Err(io::Error::other("http header too large"));
                }
                Err(httparse::Error::Version) => {
                    return Ok(Err(Response::bare(
                        506,
                        "http protocol version not supported",
                    )));
                }
                Err(_) => return Ok(Err(Response::bare(400, "bad request"))),
            }
            self.fill().await?;
        }
    }

    pub async fn request(&mut self, version: Version) -> io::Result<Result<Incoming, Response>> {
        let head = match self.head().await? {
            Ok(head) => head,
            Err(response) => return Ok(Err(response)),
        };
        let refuse = |(status, text): (u16, String)| Response::refusal(status, &text, version);
        let length = match body_length(&head, version) {
            Ok(length) => length,
            Err(refusal) => return Ok(Err(refuse(refusal))),
        };
        while self.buffer.len() < length {
            self.fill().await?;
        }
        let rest = self.buffer.split_off(length);
        let bytes = std::mem::replace(&mut self.buffer, rest);
        Ok(decode(head, bytes, version).map_err(refuse))
    }

    /// Closes, then reads what the peer still sends: unread data would reset the connection and
    /// could take the reply with it.
    pub async fn close(mut self) -> io::Result<()> {
        self.stream.shutdown().await?;
        loop {
            self.buffer.clear();
            self.fill().await?;
        }
    }
}

fn content_type(head: &Head) -> &str {
    head.header("Content-Type")
        .unwrap_or_default()
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
}

fn body_length(head: &Head, version: Version) -> Result<usize, (u16, String)> {
    let method = head.method.as_str();
    if !matches!(method, "GET" | "POST" | "PUT" | "DELETE") {
        return Err((501, format!("method '{method}' not available")));
    }
    if head.header("Transfer-Encoding").is_some() {
        return Err((501, "chunked transfer encoding not supported".into()));
    }
    let length = head
        .header("Content-Length")
        .map_or(Ok(0), str::parse)
        .map_err(|_| (400, "bad request".into()))?;
    let limit = match content_type(head) {
        _ if length == 0 => 0,
        _ if matches!(method, "GET" | "DELETE") => {
            return Err((501, format!("Unexpected content for method '{method}'")));
        }
        "multipart/form-data" => MAX_UPLOAD_BYTES,
        "" | "application/x-www-form-urlencoded" | "application/json"
            if version >= Version(8, 4) =>
        {
            512 * 1024
        }
        "" | "application/x-www-form-urlencoded" | "application/json" => 64 * 1024,
        other => {
            return Err((
                506,
                format!("upload 'Content-Type '{other}' not implemented"),
            ));
        }
    };
    if length > limit {
        Err((501, "for data too large".into()))
    } else {
        Ok(length)
    }
}

fn decode(head: Head, bytes: Vec<u8>, version: Version) -> Result<Incoming, (u16, String)> {
    let broken = |text: String| (if version >= Version(8, 4) { 500 } else { 501 }, text);
    let (path, query) = head.target.split_once('?').unwrap_or((&head.target, ""));
    let (mut params, upload) = match content_type(&head) {
        _ if matches!(head.method.as_str(), "GET" | "DELETE") => (Vec::new(), None),
        "application/json" => (body::json(&bytes, version).map_err(broken)?, None),
        "multipart/form-data" => {
            let (fields, file) =
                body::multipart(head.header("Content-Type").unwrap_or_default(), bytes)
                    .map_err(broken)?;
            (fields, Some(file))
        }
        _ => (body::form(&String::from_utf8_lossy(&bytes)), None),
    };
    let query = body::form(query);
    params.retain(|(key, _)| !query.iter().any(|(name, _)| name == key));
    params.extend(query);
    let path = percent_decode_str(path).decode_utf8_lossy().into_owned();
    Ok(Incoming {
        head,
        path,
        params,
        upload,
    })
}
