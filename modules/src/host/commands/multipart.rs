//! The body of a `multipart/form-data` request.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvbook_converge::{Error, Json, Observer, Result};
use serde::Deserialize;

use crate::host::files::base_name;

/// MIME's limit for a line of base64.
const LINE_LENGTH: usize = 76;

const BINARY: &str = "application/octet-stream";

/// By a file name's ending. Any other is [`BINARY`].
const MEDIA_TYPES: &[(&str, &str)] = &[
    (".csv", "text/csv"),
    (".gif", "image/gif"),
    (".html", "text/html"),
    (".jpeg", "image/jpeg"),
    (".jpg", "image/jpeg"),
    (".json", "application/json"),
    (".pdf", "application/pdf"),
    (".png", "image/png"),
    (".svg", "image/svg+xml"),
    (".tar", "application/x-tar"),
    (".tar.gz", "application/x-tar"),
    (".tgz", "application/x-tar"),
    (".txt", "text/plain"),
    (".xml", "application/xml"),
    (".zip", "application/zip"),
];

#[derive(Clone, Copy, Default, Deserialize)]
enum TransferEncoding {
    #[default]
    #[serde(rename = "base64")]
    Base64,
    #[serde(rename = "7or8bit")]
    Plain,
}

#[derive(Default, Deserialize)]
struct Part {
    filename: Option<String>,
    content: Option<String>,
    mime_type: Option<String>,
    multipart_encoding: Option<TransferEncoding>,
}

impl Part {
    fn parse(value: &Json) -> Option<Self> {
        if let Json::String(text) = value {
            return Some(Self {
                content: Some(text.clone()),
                mime_type: Some("text/plain".into()),
                ..Self::default()
            });
        }
        let part = Self::deserialize(value).ok()?;
        (value.is_object() && (part.filename.is_some() || part.content.is_some())).then_some(part)
    }

    /// The file whose content is to be sent.
    fn file(&self) -> Option<&str> {
        let has_content = self.content.as_ref().is_some_and(|text| !text.is_empty());
        self.filename.as_deref().filter(|_| !has_content)
    }

    fn media_type(&self) -> &str {
        let name = self.filename.as_deref().unwrap_or_default().to_lowercase();
        let guessed = MEDIA_TYPES.iter().find(|(end, _)| name.ends_with(end));
        let guessed = guessed.map_or(BINARY, |(_, media_type)| media_type);
        self.mime_type.as_deref().unwrap_or(guessed)
    }

    /// The part's headers and content.
    fn encode(&self, observer: &Observer, name: &str) -> Result<Vec<u8>> {
        let mut head = String::new();
        let mut content = self.content.clone().unwrap_or_default().into_bytes();
        if let Some(file) = self.file() {
            content = observer.file_contents(&observer.find_file("files", file)?)?;
            let encoding = match self.multipart_encoding.unwrap_or_default() {
                TransferEncoding::Base64 => {
                    content = base64_lines(&content);
                    "base64"
                }
                TransferEncoding::Plain if content.is_ascii() => "7bit",
                TransferEncoding::Plain => "8bit",
            };
            head += &format!("Content-Transfer-Encoding: {encoding}\r\n");
        }
        // Ansible does this to any part, which damages one that is not text.
        if let Ok(text) = str::from_utf8(&content) {
            let unix_text = text.replace("\r\n", "\n").replace('\r', "\n");
            content = unix_text.replace('\n', "\r\n").into_bytes();
        }
        head += &format!("Content-Type: {}\r\n", self.media_type());
        head += &format!("Content-Disposition: form-data; name={}", quoted(name));
        if let Some(file) = &self.filename {
            head += &format!("; filename={}", quoted(base_name(file)));
        }
        Ok([head.as_bytes(), b"\r\n\r\n", &content].concat())
    }
}

fn base64_lines(content: &[u8]) -> Vec<u8> {
    let mut lines = Vec::new();
    for line in STANDARD.encode(content).as_bytes().chunks(LINE_LENGTH) {
        lines.extend(line);
        lines.extend(b"\r\n");
    }
    lines
}

/// A header's parameter, which no name can break out of.
fn quoted(text: &str) -> String {
    let escaped = text
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\r', "%0D")
        .replace('\n', "%0A");
    format!("\"{escaped}\"")
}

/// The parts of a form, in the order of their names.
pub(super) struct Form(Vec<(String, Part)>);

impl Form {
    pub fn parse(body: Option<&Json>) -> Result<Self> {
        let Some(Json::Object(fields)) = body else {
            return Err(Error::invalid("a multipart body is a map").at("body"));
        };
        let mut parts = Vec::new();
        for (name, value) in fields {
            let Some(part) = Part::parse(value) else {
                let problem =
                    format!("the part `{name}` is text, or a map with `filename` or `content`");
                return Err(Error::invalid(problem).at("body"));
            };
            parts.push((name.clone(), part));
        }
        parts.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(Self(parts))
    }

    pub fn has_files(&self) -> bool {
        self.0.iter().any(|(_, part)| part.file().is_some())
    }

    /// The content type and the body. Files are looked for in `files/`.
    pub fn encode(&self, observer: &Observer) -> Result<(String, Vec<u8>)> {
        let boundary = format!("{:032x}", fastrand::u128(..));
        let mut body = Vec::new();
        for (name, part) in &self.0 {
            body.extend(format!("--{boundary}\r\n").as_bytes());
            body.extend(part.encode(observer, name)?);
            body.extend(b"\r\n");
        }
        body.extend(format!("--{boundary}--\r\n").as_bytes());
        Ok((format!("multipart/form-data; boundary={boundary}"), body))
    }
}
