//! Vault formats 1.1 and 1.2: a header line, then hex of three hex lines (salt, HMAC, AES-256-CTR text).

use aes::cipher::{KeyIvInit, StreamCipher};
use hmac::{KeyInit, Mac};
use sha2::Sha256;

use super::{Error, Key};

const MAGIC: &str = "$ANSIBLE_VAULT";
const BLOCK: usize = 16;

/// Enough of a file to tell whether it is a vault.
const HEAD: usize = 1024;

pub fn is_encrypted(bytes: &[u8]) -> bool {
    let (head, ..) = encoding_rs::UTF_8.decode(bytes.get(..HEAD).unwrap_or(bytes));
    head.trim_ascii_start().starts_with(MAGIC)
}

pub struct Envelope {
    /// The vault id of format 1.2. It is a hint: every password is tried.
    pub id: Option<String>,
    salt: Vec<u8>,
    mac: Vec<u8>,
    body: Vec<u8>,
}

impl Envelope {
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        let bad = |why: &str| Error::Malformed(why.into());
        let (text, ..) = encoding_rs::UTF_8.decode(text);
        let text = text.trim_ascii_start();
        let (header, rest) = text.split_once(['\n', '\r']).unwrap_or((text, ""));
        let id = match header
            .split(';')
            .map(str::trim)
            .collect::<Vec<_>>()
            .as_slice()
        {
            [MAGIC, "1.1" | "1.2", "AES256"] => None,
            [MAGIC, "1.1" | "1.2", "AES256", id] => Some(id.to_string()),
            [MAGIC, _, cipher, ..] if cipher.starts_with("AES256 ") => {
                return Err(bad(
                    "its lines were joined; write `!vault |` so that YAML keeps them",
                ));
            }
            [MAGIC, ..] => return Err(bad("only formats 1.1 and 1.2 with AES256 are supported")),
            _ => return Err(bad("it does not start with $ANSIBLE_VAULT")),
        };
        let damaged = || bad("its body is cut short or is not hexadecimal");
        let lines =
            hex::decode(rest.split_whitespace().collect::<String>()).map_err(|_| damaged())?;
        let mut parts = lines.splitn(3, |byte| *byte == b'\n');
        let mut next = || {
            parts
                .next()
                .and_then(|part| hex::decode(part).ok())
                .ok_or_else(damaged)
        };
        Ok(Self {
            id,
            salt: next()?,
            mac: next()?,
            body: next()?,
        })
    }

    /// Gives the plain text and the key that opened it.
    pub fn open<'k>(&self, keys: &'k [Key]) -> Result<(Vec<u8>, &'k Key), Error> {
        if keys.is_empty() {
            return Err(Error::NoPassword);
        }
        let mut likely_first: Vec<&Key> = keys.iter().flat_map(Key::spellings).collect();
        likely_first.sort_by_key(|key| key.id != self.id);
        for key in likely_first {
            let (mut cipher, mut mac) = derive(key.password(), &self.salt)?;
            mac.update(&self.body);
            if mac.verify_slice(&self.mac).is_err() {
                continue;
            }
            let mut plain = self.body.clone();
            cipher.apply_keystream(&mut plain);
            let padding = usize::from(plain.last().copied().unwrap_or(0));
            if !(1..=BLOCK.min(plain.len())).contains(&padding) {
                return Err(Error::Malformed("its padding is wrong".into()));
            }
            plain.truncate(plain.len() - padding);
            return Ok((plain, key));
        }
        let tried = keys.iter().map(Key::name).collect::<Vec<_>>().join(", ");
        Err(Error::WrongPassword(match &self.id {
            Some(id) => format!("it was encrypted for the id `{id}`; tried {tried}"),
            None => format!("tried {tried}"),
        }))
    }
}

/// Encrypts in format 1.2 if there is an id, else 1.1. The salt is random unless given.
pub fn seal(
    plain: &[u8],
    password: &[u8],
    id: Option<&str>,
    salt: Option<&[u8]>,
) -> Result<String, Error> {
    let mut random = [0; 32];
    getrandom::fill(&mut random)
        .map_err(|e| Error::Other(format!("cannot get random bytes: {e}")))?;
    let salt = salt.unwrap_or(&random);
    let (mut cipher, mut mac) = derive(password, salt)?;
    let padding = BLOCK - plain.len() % BLOCK;
    let mut body = plain.to_vec();
    body.resize(plain.len() + padding, padding as u8);
    cipher.apply_keystream(&mut body);
    mac.update(&body);
    let lines = [
        hex::encode(salt),
        hex::encode(mac.finalize().into_bytes()),
        hex::encode(body),
    ];

    let mut text = match id {
        Some(id) if id.contains([';', '\n']) => {
            return Err(Error::Other(format!(
                "the vault id {id:?} may not hold `;` or a line break"
            )));
        }
        Some(id) => format!("{MAGIC};1.2;AES256;{id}\n"),
        None => format!("{MAGIC};1.1;AES256\n"),
    };
    for line in lines.join("\n").as_bytes().chunks(40) {
        text.push_str(&hex::encode(line));
        text.push('\n');
    }
    Ok(text)
}

fn derive(
    password: &[u8],
    salt: &[u8],
) -> Result<(ctr::Ctr128BE<aes::Aes256>, hmac::Hmac<Sha256>), Error> {
    let keys = pbkdf2::pbkdf2_hmac_array::<Sha256, 80>(password, salt, 10_000);
    let cipher = ctr::Ctr128BE::new_from_slices(&keys[..32], &keys[64..]).ok();
    let mac = hmac::Hmac::new_from_slice(&keys[32..64]).ok();
    cipher
        .zip(mac)
        .ok_or_else(|| Error::Other("cannot derive the vault's keys".into()))
}
