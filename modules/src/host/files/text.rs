//! File contents as text, and text as Python would give it.

use pvbook_converge::Json;

/// A byte that is not UTF-8 stands in text as this private-use code point plus the byte.
const ESCAPES: u32 = 0x10_FF00;

/// Text that [`encode`] turns back into exactly `bytes`.
pub(super) fn decode(bytes: &[u8]) -> String {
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

pub(super) fn encode(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match u32::from(character).checked_sub(ESCAPES) {
            Some(byte) => bytes.push(byte as u8),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

/// JSON spaced and escaped as Python writes it, so that a file made by Ansible is left unchanged.
pub(crate) fn python_json(value: &Json) -> String {
    match value {
        Json::Array(items) => format!(
            "[{}]",
            items.iter().map(python_json).collect::<Vec<_>>().join(", ")
        ),
        Json::Object(map) => {
            let pair = |(key, value): (&String, _)| {
                format!(
                    "{}: {}",
                    python_json(&key.as_str().into()),
                    python_json(value)
                )
            };
            format!(
                "{{{}}}",
                map.iter().map(pair).collect::<Vec<_>>().join(", ")
            )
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
