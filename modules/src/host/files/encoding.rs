//! Character encodings, under the names that Python gives them.

use pvbook_converge::{Error, Result};

use super::text;

pub(super) const BYTE_ORDER_MARK: char = '\u{FEFF}';

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
    // encoding_rs follows the web's standard, which reads the next two as Windows-1252.
    Ascii,
    Latin1,
    Other(&'static encoding_rs::Encoding),
}

/// A name without the case and the punctuation in which its spellings differ.
fn simplified(name: &str) -> String {
    name.to_lowercase().replace(['-', '_', ' '], "")
}

impl Encoding {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match simplified(name).as_str() {
            "utf8" | "utf8sig" => Self::Utf8,
            "utf16" | "utf16le" => Self::Utf16Le,
            "utf16be" => Self::Utf16Be,
            "ascii" | "usascii" => Self::Ascii,
            "latin1" | "iso88591" | "l1" => Self::Latin1,
            "latin9" => Self::Other(encoding_rs::ISO_8859_15),
            simple => {
                let labels = [name, &name.replace('_', "-"), simple].map(str::to_owned);
                let known = labels
                    .iter()
                    .find_map(|label| encoding_rs::Encoding::for_label(label.as_bytes()));
                let writable = known.filter(|encoding| encoding.output_encoding() == *encoding);
                Self::Other(writable.ok_or_else(|| {
                    Error::unsupported(format!("the encoding `{name}` is not supported"))
                        .help("use one such as utf-8, utf-16, latin-1, iso-8859-15 or windows-1252")
                })?)
            }
        })
    }

    /// Whether a file in the encoding of this name begins with a byte-order mark.
    pub fn name_implies_mark(name: &str) -> bool {
        matches!(simplified(name).as_str(), "utf16" | "utf8sig")
    }

    /// The encoding that a byte-order mark declares.
    pub fn declared_by(bytes: &[u8]) -> Option<Self> {
        let (declared, _) = encoding_rs::Encoding::for_bom(bytes)?;
        Some(match declared.name() {
            "UTF-16LE" => Self::Utf16Le,
            "UTF-16BE" => Self::Utf16Be,
            _ => Self::Utf8,
        })
    }

    /// The text, if [`Encoding::encode`] turns it back into exactly `bytes`.
    pub fn decode(self, bytes: &[u8]) -> Option<String> {
        let encoding = match self {
            Self::Utf8 => return Some(text::decode(bytes)),
            Self::Ascii if !bytes.is_ascii() => return None,
            Self::Ascii | Self::Latin1 => {
                return Some(encoding_rs::mem::decode_latin1(bytes).into_owned());
            }
            Self::Utf16Le => encoding_rs::UTF_16LE,
            Self::Utf16Be => encoding_rs::UTF_16BE,
            Self::Other(encoding) => encoding,
        };
        let text = encoding
            .decode_without_bom_handling_and_without_replacement(bytes)?
            .into_owned();
        self.encode(&text)
            .is_ok_and(|again| again == bytes)
            .then_some(text)
    }

    pub fn encode(self, text: &str) -> Result<Vec<u8>> {
        // The character is not shown, as the text may be a secret.
        self.try_encode(text).ok_or_else(|| {
            let line = text
                .lines()
                .take_while(|line| self.try_encode(line).is_some())
                .count()
                + 1;
            Error::failed(format!(
                "line {line} has a character that the file's encoding lacks"
            ))
        })
    }

    fn try_encode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Utf8 => Some(text::encode(text)),
            Self::Utf16Le => Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            Self::Utf16Be => Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            Self::Ascii => text.is_ascii().then(|| text.into()),
            Self::Latin1 => text
                .chars()
                .map(|character| u8::try_from(character).ok())
                .collect(),
            Self::Other(encoding) => {
                let (bytes, _, lacks_a_character) = encoding.encode(text);
                (!lacks_a_character).then(|| bytes.into_owned())
            }
        }
    }
}
