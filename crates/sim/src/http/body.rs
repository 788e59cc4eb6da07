//! Decodes parameters from forms, JSON and uploads.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::Version;

type Pairs = Vec<(String, String)>;

/// A form or query string. `;` separates like `&`, and a value ends at a raw `=`.
pub(super) fn form(text: &str) -> Pairs {
    let decode = |part: &str| {
        percent_decode_str(&part.replace('+', " "))
            .decode_utf8_lossy()
            .into_owned()
    };
    let pair = |part: &str| {
        let mut pieces = part.split('=');
        (
            decode(pieces.next().unwrap_or_default()),
            decode(pieces.next().unwrap_or_default()),
        )
    };
    text.split(['&', ';'])
        .filter(|part| !part.is_empty())
        .map(pair)
        .collect()
}

pub(super) fn json(bytes: &[u8], version: Version) -> Result<Pairs, String> {
    let object: serde_json::Map<String, Value> = serde_json::from_slice(bytes)
        .map_err(|problem| format!("malformed JSON string, {problem}"))?;
    let mut pairs = Vec::new();
    for (key, value) in object {
        let items = if let Value::Array(items) = value {
            items
        } else {
            vec![value]
        };
        for item in items {
            let text = match item {
                Value::Null => continue,
                Value::String(text) => text,
                Value::Bool(flag) if version >= Version(8, 0) => u8::from(flag).to_string(),
                other => other.to_string(),
            };
            pairs.push((key.clone(), text));
        }
    }
    Ok(pairs)
}

/// An upload's fields and file. Fields are looked for in one fixed order, and any other is lost.
pub(super) fn multipart(
    content_type: &str,
    mut bytes: Vec<u8>,
) -> Result<(Pairs, Vec<u8>), String> {
    const FILE_PART: &str = "Content-Disposition: form-data; name=\"";
    let boundary = content_type
        .split_once("boundary=")
        .ok_or("upload without boundary")?
        .1
        .trim_matches('"');
    let delimiter = format!("--{boundary}\r\n");
    let mut expected = ["content", "checksum-algorithm", "checksum"].into_iter();
    let (mut fields, mut at) = (Vec::new(), 0);
    let find = |bytes: &[u8], from: usize, needle: &str| {
        let found = bytes
            .get(from..)?
            .windows(needle.len())
            .position(|window| window == needle.as_bytes());
        found.map(|offset| from + offset)
    };
    let text = |bytes: &[u8], from, to| {
        String::from_utf8_lossy(bytes.get(from..to).unwrap_or_default()).into_owned()
    };
    while let Some(start) = find(&bytes, at, &delimiter).map(|found| found + delimiter.len()) {
        let Some(blank) = find(&bytes, start, "\r\n\r\n") else {
            break;
        };
        at = blank + 4;
        let headers = text(&bytes, start, blank);
        let Some((name, rest)) = headers
            .strip_prefix(FILE_PART)
            .and_then(|rest| rest.split_once('"'))
        else {
            continue;
        };
        if let Some((file_name, _)) = rest
            .strip_prefix("; filename=\"")
            .and_then(|rest| rest.split_once('"'))
        {
            if name != "filename" {
                return Err(format!(
                    "wrong field name '{name}' for file upload, expected 'filename'"
                ));
            }
            fields.push(("filename".to_owned(), file_name.to_owned()));
            let closing = format!("\r\n--{boundary}--");
            let end = bytes
                .windows(closing.len())
                .rposition(|window| window == closing.as_bytes());
            bytes.truncate(end.filter(|end| *end >= at).ok_or("upload ended early")?);
            bytes.drain(..at);
            return Ok((fields, bytes));
        }
        if expected.clone().any(|field| field == name) {
            expected.find(|field| *field == name);
            fields.push((
                name.to_owned(),
                text(&bytes, at, find(&bytes, at, "\r\n").unwrap_or(at)),
            ));
        }
    }
    Err("upload without a file part".into())
}
