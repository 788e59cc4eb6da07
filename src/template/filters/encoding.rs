//! Base64, URLs, UUIDs and Vault text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use minijinja::Value;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Table, string};
use crate::secrets::Origin;
use crate::template::args::Args;
use crate::template::error::{Fault, Res, fail};
use crate::template::{evaluation, provenance, python, work};
use crate::vault::{self, Key};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'_')
    .remove(b'.')
    .remove(b'-')
    .remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
/// Ansible's namespace for `to_uuid`.
const UUID_NAMESPACE: &str = "361E6D51-FAEC-444A-9079-341386DA8E2E";
/// What deriving a vault key costs, in units of work.
const VAULT_COST: usize = 50_000;

pub const FILTERS: Table = &[
    ("b64encode", |value, args| {
        let [encoding, url_safe] = args.bind(["encoding", "urlsafe"])?;
        let text = STANDARD.encode(if is_utf16(encoding.str_or("utf-8")?)? {
            python::text(value)?
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        } else {
            bytes(value)?
        });
        Ok(if url_safe.flag(false)? {
            text.replace('+', "-").replace('/', "_")
        } else {
            text
        }
        .into())
    }),
    ("b64decode", |value, args| {
        let [encoding, url_safe] = args.bind(["encoding", "urlsafe"])?;
        let mut text = python::text(value)?.into_owned();
        if url_safe.flag(false)? {
            text = text.replace('-', "+").replace('_', "/");
        }
        text.retain(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
        let decoded = STANDARD
            .decode(text)
            .map_err(|_| Fault::failed("it is not Base64, or its padding is wrong"))?;
        if is_utf16(encoding.str_or("utf-8")?)? {
            let units: Vec<u16> = decoded
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u16::from_le_bytes)
                .collect();
            return Ok(String::from_utf16_lossy(&units).into());
        }
        Ok(String::from_utf8(decoded)
            .map_or_else(|binary| Value::from_bytes(binary.into_bytes()), Value::from))
    }),
    ("urlencode", |value, args| {
        if !python::is_map(value) && !python::is_list(value) {
            return Ok(
                utf8_percent_encode(&args.none().and(python::text(value))?, IN_PATH)
                    .to_string()
                    .into(),
            );
        }
        let part = |part: &Value| {
            let text = python::text(part)?;
            work::charge_bytes(3 * text.len()).map(|()| {
                utf8_percent_encode(&text, IN_QUERY)
                    .to_string()
                    .replace("%20", "+")
            })
        };
        let pairs = args
            .none()
            .and(python::entries(Args::positional(vec![value.clone()])))?;
        let pairs = pairs
            .iter()
            .map(|(key, value)| Ok(format!("{}={}", part(key)?, part(value)?)));
        Ok(pairs.collect::<Res<Vec<_>>>()?.join("&").into())
    }),
    ("urldecode", |value, args| {
        Ok(
            percent_decode_str(&args.none().and(string(value))?.replace('+', " "))
                .decode_utf8_lossy()
                .as_ref()
                .into(),
        )
    }),
    ("urlsplit", url_split),
    ("to_uuid", |value, args| {
        let namespace = uuid::Uuid::parse_str(args.bind(["namespace"])?[0].str_or(UUID_NAMESPACE)?);
        let namespace = namespace.map_err(|_| Fault::failed("`namespace` must be a UUID"))?;
        Ok(uuid::Uuid::new_v5(&namespace, &bytes(value)?)
            .to_string()
            .into())
    }),
    ("vault", |value, args| {
        let [secret, salt, id] = args.bind(["secret", "salt", "vault_id"])?;
        work::charge(VAULT_COST)?;
        let id = Some(id.str_or("filter_default")?).filter(|id| *id != "default");
        let salt = salt.optional_str()?.map(str::as_bytes);
        let sealed = vault::format::seal(
            string(value)?.as_bytes(),
            secret.str()?.as_bytes(),
            id,
            salt,
        );
        sealed
            .map(Value::from)
            .or_else(|error| fail(error.to_string()))
    }),
    ("unvault", |value, args| {
        let [secret, id] = args.bind(["secret", "vault_id"])?;
        let text = string(value)?.as_bytes();
        let keys = [Key::new(id.optional_str()?, secret.str()?.as_bytes())];
        if !vault::is_encrypted(text) {
            return Ok(value.clone());
        }
        work::charge(VAULT_COST)?;
        evaluation::current()?.read_secret.set(true);
        let opened = vault::format::Envelope::parse(text).and_then(|envelope| envelope.open(&keys));
        let plain = String::from_utf8_lossy(&opened.or_else(|error| fail(error.to_string()))?.0)
            .into_owned();
        crate::secrets::register(&plain);
        provenance::note(&plain, Origin::Vault);
        Ok(plain.into())
    }),
];

pub fn bytes(value: &Value) -> Res<Vec<u8>> {
    match value.as_bytes() {
        Some(bytes) => Ok(bytes.into()),
        None => Ok(python::text(value)?.as_bytes().into()),
    }
}

fn is_utf16(encoding: &str) -> Res<bool> {
    match encoding.to_lowercase().replace(['-', '_'], "").as_str() {
        "utf8" => Ok(false),
        "utf16le" => Ok(true),
        _ => fail("`encoding` must be utf-8 or utf-16-le"),
    }
}

/// Cuts the text up as it stands. A URL parser would normalise it and drop a default port.
fn url_split(value: &Value, args: Args) -> Res {
    let [wanted] = args.bind(["query"])?;
    let url = string(value)?;
    let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_scheme = |(scheme, _): &(&str, &str)| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let (scheme, rest) = rest.split_once(':').filter(is_scheme).unwrap_or(("", rest));
    let (location, path) = rest.strip_prefix("//").map_or(("", rest), |rest| {
        rest.split_at(rest.find('/').unwrap_or(rest.len()))
    });
    let (login, address) = location
        .rsplit_once('@')
        .map_or((None, location), |(login, address)| (Some(login), address));
    let (host, port) = match address
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
    {
        Some((host, rest)) => (host, rest.trim_start_matches(':')),
        None => address.split_once(':').unwrap_or((address, "")),
    };
    let port = Some(port)
        .filter(|port| !port.is_empty())
        .map(str::parse::<u16>)
        .transpose();
    let parts: [(&str, Value); 9] = [
        ("fragment", fragment.into()),
        (
            "hostname",
            Some(host.to_lowercase())
                .filter(|host| !host.is_empty())
                .into(),
        ),
        ("netloc", location.into()),
        (
            "password",
            login
                .and_then(|login| Some(login.split_once(':')?.1))
                .into(),
        ),
        ("path", path.into()),
        (
            "port",
            port.map_err(|_| Fault::failed("the URL's port is not a number up to 65535"))?
                .into(),
        ),
        ("query", query.into()),
        ("scheme", scheme.to_lowercase().into()),
        (
            "username",
            login.and_then(|login| login.split(':').next()).into(),
        ),
    ];
    match wanted.str_or("")? {
        "" => Ok(Value::from_pairs(parts)),
        wanted => match parts.into_iter().find(|(name, _)| *name == wanted) {
            Some((_, part)) => Ok(part),
            None => fail("a URL has no such part"),
        },
    }
}
