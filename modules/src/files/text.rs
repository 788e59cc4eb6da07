//! File contents as text, and text as Python would give it.

use pvbook_converge::{Error, Json, Result};

/// A byte that is not UTF-8 stands in text as this private-use code point plus the byte.
const ESCAPES: u32 = 0x10_FF00;

/// Text that [`encode`] turns back into exactly `bytes`.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let escape = |byte: &u8| char::from_u32(ESCAPES + u32::from(*byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if u32::from(character) < ESCAPES {
                text.push(character);
            } else {
                text.extend(character.to_string().as_bytes().iter().filter_map(escape));
            }
        }
        text.extend(chunk.invalid().iter().filter_map(escape));
    }
    text
}

pub(crate) fn encode(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match u32::from(character).checked_sub(ESCAPES) {
            Some(byte) => bytes.push(byte as u8),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

/// The lines of a file, each with its line break.
pub(crate) fn split_lines(bytes: &[u8]) -> Vec<String> {
    decode(bytes).split_inclusive('\n').map(str::to_owned).collect()
}

/// Inserts whole lines, completing the one before them if it had no line break.
pub(super) fn insert_lines(lines: &mut Vec<String>, at: usize, new: impl IntoIterator<Item = String>) {
    if let Some(previous) = lines[..at].last_mut().filter(|line| !line.ends_with('\n')) {
        previous.push('\n');
    }
    lines.splice(at..at, new);
}

/// `stdout_lines`: a carriage return alone also ends a line.
pub(crate) fn lines_of(text: &str) -> Json {
    text.replace("\r\n", "\n").split_terminator(['\n', '\r']).collect()
}

/// JSON spaced and escaped as Python writes it, so that a file made by Ansible is left unchanged.
pub(crate) fn python_json(value: &Json) -> String {
    match value {
        Json::Array(items) => format!("[{}]", items.iter().map(python_json).collect::<Vec<_>>().join(", ")),
        Json::Object(map) => {
            let pair = |(key, value): (&String, _)| {
                format!("{}: {}", python_json(&key.as_str().into()), python_json(value))
            };
            format!("{{{}}}", map.iter().map(pair).collect::<Vec<_>>().join(", "))
        }
        scalar => {
            let escape = |unit: u16| match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
                _ => format!("\\u{unit:04x}"),
            };
            scalar.to_string().encode_utf16().map(escape).collect()
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Utf8,
    Latin1,
}

impl Encoding {
    pub fn named(name: Option<&str>) -> Result<Self> {
        let name = name.unwrap_or("utf-8");
        match name.to_lowercase().replace(['-', '_'], "").as_str() {
            "utf8" => Ok(Self::Utf8),
            "latin1" | "iso88591" => Ok(Self::Latin1),
            _ => Err(Error::invalid(format!("the encoding `{name}` is not supported; use utf-8 or latin-1"))),
        }
    }

    pub fn encode(self, text: &str) -> Result<Vec<u8>> {
        let narrow =
            |c| u8::try_from(c).map_err(|_| Error::failed(format!("latin-1 has no character `{c}`")));
        match self {
            Self::Utf8 => Ok(text.into()),
            Self::Latin1 => text.chars().map(narrow).collect(),
        }
    }
}
