//! Enough of OpenPGP (RFC 9580) to tell public keys apart, so that a target needs no gpg.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvbook_converge::{Error, Result};
use sha1::{Digest, Sha1};

use crate::host::files::normalized;

const SECRET_KEY: u8 = 5;
const PUBLIC_KEY: u8 = 6;
const PUBLIC_SUBKEY: u8 = 14;
const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";

/// A primary key, with its subkeys, names and signatures.
#[derive(Clone)]
pub(super) struct Key {
    /// In upper-case hexadecimal, the primary key's first.
    pub fingerprints: Vec<String>,
    pub bytes: Vec<u8>,
}

impl Key {
    /// `id` is a fingerprint or its end.
    pub fn answers_to(&self, id: &str) -> bool {
        self.fingerprints
            .iter()
            .any(|fingerprint| fingerprint.ends_with(id))
    }
}

pub(super) fn is_armoured(bytes: &[u8]) -> bool {
    let text = normalized(bytes);
    text.starts_with(|first: char| first.is_ascii()) && text.contains(BEGIN)
}

fn unarmour(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for block in text.split(BEGIN).skip(1) {
        let lines = block.split_once("-----END")?.0.lines().map(str::trim);
        let data: String = lines
            .filter(|line| !line.contains(':') && !line.starts_with('='))
            .collect();
        bytes.extend(STANDARD.decode(data).ok()?);
    }
    Some(bytes)
}

/// The checksum of an armoured block (RFC 9580, section 6.1).
fn crc24(bytes: &[u8]) -> u32 {
    let mut sum: u32 = 0xB7_04CE;
    for byte in bytes {
        sum ^= u32::from(*byte) << 16;
        for _ in 0..8 {
            sum <<= 1;
            if sum & 0x100_0000 != 0 {
                sum ^= 0x186_4CFB;
            }
        }
    }
    sum
}

pub(super) fn armour(bytes: &[u8]) -> Vec<u8> {
    let lines: String = bytes
        .chunks(48)
        .map(|chunk| STANDARD.encode(chunk) + "\n")
        .collect();
    let sum = STANDARD.encode(&crc24(bytes).to_be_bytes()[1..]);
    format!("{BEGIN}\n\n{lines}={sum}\n-----END PGP PUBLIC KEY BLOCK-----\n").into_bytes()
}

/// The first packet's tag, the size of its header, and its whole size.
fn header(bytes: &[u8]) -> Option<(u8, usize, usize)> {
    let number = |from: usize, count: usize| {
        let mut value = 0;
        for byte in bytes.get(from..from + count)? {
            value = value << 8 | usize::from(*byte);
        }
        Some(value)
    };
    let (tag, header, body) = match (*bytes.first()?, *bytes.get(1)?) {
        (first @ 0xC0.., ..192) => (first & 63, 2, number(1, 1)?),
        (first @ 0xC0.., 192..224) => (first & 63, 3, number(1, 2)? - (192 << 8) + 192),
        (first @ 0xC0.., 255) => (first & 63, 6, number(2, 4)?),
        (first @ 0x80..0xC0, _) if first & 3 != 3 => {
            let count = 1 << (first & 3);
            (first >> 2 & 15, 1 + count, number(1, count)?)
        }
        _ => return None,
    };
    Some((tag, header, header.checked_add(body)?))
}

fn split(mut bytes: &[u8]) -> Option<Vec<Key>> {
    let mut keys = Vec::new();
    while !bytes.is_empty() {
        let (tag, start, end) = header(bytes).filter(|(tag, ..)| *tag != SECRET_KEY)?;
        let (packet, rest) = bytes.split_at_checked(end)?;
        if tag == PUBLIC_KEY {
            keys.push(Key {
                fingerprints: Vec::new(),
                bytes: Vec::new(),
            });
        }
        let key = keys.last_mut()?;
        let body = packet.get(start..)?;
        if matches!(tag, PUBLIC_KEY | PUBLIC_SUBKEY) {
            let version = *body.first()?;
            if version != 4 {
                return None;
            }
            let size = u16::try_from(body.len()).ok()?.to_be_bytes();
            let digest = Sha1::new()
                .chain_update([0x99])
                .chain_update(size)
                .chain_update(body)
                .finalize();
            key.fingerprints.push(hex::encode_upper(digest));
        }
        key.bytes.extend(packet);
        bytes = rest;
    }
    Some(keys)
}

/// The keys in a keyring, binary or armoured.
pub(super) fn keys(bytes: &[u8]) -> Result<Vec<Key>> {
    let found = if is_armoured(bytes) {
        unarmour(&normalized(bytes)).and_then(|bytes| split(&bytes))
    } else {
        split(bytes)
    };
    found.ok_or_else(|| Error::failed("it is not a list of version 4 OpenPGP public keys"))
}
