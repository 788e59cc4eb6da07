//! Digests and password hashes.

use base64::Engine;
use minijinja::Value;
use sha2::Digest;

use super::encoding::bytes;
use super::{Table, string};
use crate::template::args::Args;
use crate::template::error::{Fault, Res, fail};
use crate::template::python::random::Random;
use crate::template::work;

const CRYPT_ALPHABET: &str = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const MAX_ROUNDS: i64 = 1_000_000;
const MAX_BCRYPT_COST: i64 = 14;
const MAX_PASSWORD_BYTES: usize = 256;
/// Slow on purpose, so it has its own limit: this allows 200 in one template.
const CRYPT_COST: usize = 50_000;

pub const FILTERS: Table = &[
    ("hash", |value, args| {
        digest(value, args.bind(["hashtype"])?[0].str_or("sha1")?)
    }),
    ("checksum", |value, args| {
        args.none().and(digest(value, "sha1"))
    }),
    ("sha1", |value, args| args.none().and(digest(value, "sha1"))),
    ("md5", |value, args| args.none().and(digest(value, "md5"))),
    ("password_hash", password_hash),
];

fn digest(value: &Value, kind: &str) -> Res {
    let data = bytes(value)?;
    Ok(match kind.to_lowercase().as_str() {
        "md5" => hex::encode(md5::Md5::digest(data)),
        "sha1" => hex::encode(sha1::Sha1::digest(data)),
        "sha224" => hex::encode(sha2::Sha224::digest(data)),
        "sha256" => hex::encode(sha2::Sha256::digest(data)),
        "sha384" => hex::encode(sha2::Sha384::digest(data)),
        "sha512" => hex::encode(sha2::Sha512::digest(data)),
        _ => return fail("the type must be md5, sha1, sha224, sha256, sha384 or sha512"),
    }
    .into())
}

fn password_hash(value: &Value, args: Args) -> Res {
    let [scheme, salt, salt_size, rounds, ident] =
        args.bind(["hashtype", "salt", "salt_size", "rounds", "ident"])?;
    let scheme = scheme.str_or("sha512")?;
    let salt = match salt.optional_str()? {
        Some(salt) => salt.into(),
        None => random_salt(
            scheme,
            salt_size
                .optional()?
                .map(|_| salt_size.size_or(0))
                .transpose()?,
        )?,
    };
    crypt(
        string(value)?,
        scheme,
        &salt,
        rounds.optional_int()?,
        ident.optional_str()?,
    )
    .map(Value::from)
}

pub fn random_salt(scheme: &str, size: Option<usize>) -> Res<String> {
    Random::System.text(
        CRYPT_ALPHABET,
        size.unwrap_or(if matches!(scheme, "bcrypt" | "blowfish") {
            22
        } else {
            16
        }),
    )
}

/// The default rounds are passlib's, which Ansible uses.
pub fn crypt(
    password: &str,
    scheme: &str,
    salt: &str,
    rounds: Option<i64>,
    ident: Option<&str>,
) -> Res<String> {
    work::charge(CRYPT_COST)?;
    if !salt.chars().all(|c| CRYPT_ALPHABET.contains(c)) {
        return fail("a salt may only hold letters, digits, `.` and `/`");
    }
    if password.len() > MAX_PASSWORD_BYTES {
        return fail(format!(
            "a password may have at most {MAX_PASSWORD_BYTES} bytes"
        ));
    }
    match (scheme, ident) {
        ("sha512" | "sha512_crypt", None) => sha(password, salt, rounds.unwrap_or(656_000), true),
        ("sha256" | "sha256_crypt", None) => sha(password, salt, rounds.unwrap_or(535_000), false),
        ("bcrypt" | "blowfish", _) => {
            blowfish(password, salt, rounds.unwrap_or(12), ident.unwrap_or("2b"))
        }
        (_, None) => fail("the scheme must be sha512, sha256 or bcrypt"),
        (_, Some(_)) => fail("`ident` only goes with bcrypt"),
    }
}

fn sha(password: &str, salt: &str, rounds: i64, wide: bool) -> Res<String> {
    let params = match u32::try_from(rounds) {
        Ok(count) if rounds <= MAX_ROUNDS => sha_crypt::Params::new(count).ok(),
        _ => None,
    };
    let params = params
        .ok_or_else(|| Fault::failed(format!("`rounds` must be from 1000 to {MAX_ROUNDS}")))?;
    if salt.len() > 16 {
        return fail("the salt may have at most 16 characters");
    }
    let hash = if wide {
        sha_crypt::sha512_crypt(password.as_bytes(), salt.as_bytes(), params).to_vec()
    } else {
        sha_crypt::sha256_crypt(password.as_bytes(), salt.as_bytes(), params).to_vec()
    };
    // The format takes a byte from each third of the hash, in an order that rotates from group to group.
    let third = hash.len() / 3;
    let mut groups: Vec<Vec<u8>> = (0..third)
        .map(|at| {
            hash.iter()
                .skip(at)
                .step_by(third)
                .take(3)
                .copied()
                .collect()
        })
        .collect();
    for (at, group) in groups.iter_mut().enumerate() {
        if wide {
            group.rotate_left(at % 3)
        } else {
            group.rotate_right(at % 3)
        }
    }
    groups.push(hash.iter().skip(3 * third).rev().copied().collect());
    let letters = groups.iter().flat_map(|group| {
        let bits = group
            .iter()
            .fold(0, |bits, byte| bits << 8 | usize::from(*byte));
        (0..=group.len()).filter_map(move |at| CRYPT_ALPHABET.chars().nth(bits >> (6 * at) & 63))
    });
    let rounds = if rounds == 5000 {
        String::new()
    } else {
        format!("rounds={rounds}$")
    };
    Ok(format!(
        "${}${rounds}{salt}${}",
        if wide { 6 } else { 5 },
        letters.collect::<String>()
    ))
}

fn blowfish(password: &str, salt: &str, cost: i64, ident: &str) -> Res<String> {
    let version = match ident {
        "2a" => bcrypt::Version::TwoA,
        "2b" => bcrypt::Version::TwoB,
        "2y" => bcrypt::Version::TwoY,
        _ => return fail("`ident` must be 2a, 2b or 2y"),
    };
    if !(4..=MAX_BCRYPT_COST).contains(&cost) {
        return fail(format!(
            "bcrypt's `rounds` must be from 4 to {MAX_BCRYPT_COST}"
        ));
    }
    // Padding to a whole group lets the last character have stray bits, which every bcrypt ignores.
    let raw = bcrypt::BASE_64
        .decode(format!("{salt}.."))
        .ok()
        .filter(|_| salt.len() == 22);
    let raw = raw
        .and_then(|raw| raw.first_chunk().copied())
        .ok_or_else(|| Fault::failed("bcrypt's salt has 22 characters"))?;
    let hash = bcrypt::hash_with_salt(password, cost as u32, raw)
        .map_err(|_| Fault::failed("bcrypt refused the password"))?;
    Ok(hash.format_for_version(version))
}
