//! Random choices. With a seed they are Python's own (MT19937), so that a cron minute or MAC address
//! seeded by the host's name stays what Ansible made it.

use minijinja::Value;
use sha2::Digest;

use super::{as_int, text};
use crate::template::error::{Fault, Res};
use crate::template::work;

const WORDS: usize = 624;

pub enum Random {
    System,
    Seeded {
        state: Box<[u32; WORDS]>,
        next: usize,
    },
}

impl Random {
    pub fn new(seed: Option<&Value>) -> Res<Self> {
        let Some(seed) = seed else {
            return Ok(Self::System);
        };
        work::charge(200)?;
        let mut bytes = match as_int(seed) {
            Some(whole) => whole.unsigned_abs().to_be_bytes().to_vec(),
            None => {
                let seed = text(seed)?;
                work::charge(seed.len())?;
                [seed.as_bytes(), &sha2::Sha512::digest(seed.as_bytes())].concat()
            }
        };
        bytes.drain(
            ..bytes
                .iter()
                .position(|byte| *byte != 0)
                .unwrap_or(bytes.len() - 1),
        );
        let word = |chunk: &[u8]| {
            chunk
                .iter()
                .fold(0, |word, byte| word << 8 | u32::from(*byte))
        };
        Ok(Self::Seeded {
            state: seeded(&bytes.rchunks(4).map(word).collect::<Vec<_>>()),
            next: WORDS,
        })
    }

    fn word(&mut self) -> Res<u32> {
        work::charge(8)?;
        let Self::Seeded { state, next } = self else {
            return getrandom::u32()
                .map_err(|error| Fault::failed(format!("cannot get random bytes: {error}")));
        };
        if *next == WORDS {
            for at in 0..WORDS {
                let joined = state[at] & 0x8000_0000 | state[(at + 1) % WORDS] & 0x7fff_ffff;
                state[at] = state[(at + 397) % WORDS] ^ joined >> 1 ^ ((joined & 1) * 0x9908_b0df);
            }
            *next = 0;
        }
        let mut word = state[*next];
        *next += 1;
        word ^= word >> 11;
        word ^= word << 7 & 0x9d2c_5680;
        word ^= word << 15 & 0xefc6_0000;
        Ok(word ^ word >> 18)
    }

    /// A number from 0 up to but not including `limit`.
    pub fn below(&mut self, limit: u64) -> Res<u64> {
        if limit == 0 {
            return Err(Fault::failed("there is nothing to choose from"));
        }
        let bits = limit.ilog2() + 1;
        loop {
            let mut drawn = u64::from(self.word()? >> 32u32.saturating_sub(bits));
            if bits > 32 {
                drawn |= u64::from(self.word()? >> (64 - bits)) << 32;
            }
            if drawn < limit {
                return Ok(drawn);
            }
        }
    }

    pub fn choose<T: Clone>(&mut self, items: &[T]) -> Res<T> {
        let index = self.below(items.len() as u64)? as usize;
        items
            .get(index)
            .cloned()
            .ok_or_else(|| Fault::failed("there is nothing to choose from"))
    }

    pub fn text(&mut self, alphabet: &str, length: usize) -> Res<String> {
        let alphabet: Vec<char> = alphabet.chars().collect();
        (0..length).map(|_| self.choose(&alphabet)).collect()
    }
}

fn seeded(key: &[u32]) -> Box<[u32; WORDS]> {
    let spread = |word: u32, factor: u32| (word ^ word >> 30).wrapping_mul(factor);
    let mut state = Box::new([19_650_218; WORDS]);
    for at in 1..WORDS {
        state[at] = spread(state[at - 1], 1_812_433_253).wrapping_add(at as u32);
    }
    let mut at = 1;
    let mut stir = |factor: u32, offset: &dyn Fn(u32) -> u32| {
        state[at] = (state[at] ^ spread(state[at - 1], factor)).wrapping_add(offset(at as u32));
        at += 1;
        if at == WORDS {
            state[0] = state[WORDS - 1];
            at = 1;
        }
    };
    for (index, word) in key.iter().enumerate().cycle().take(WORDS.max(key.len())) {
        stir(1_664_525, &|_| word.wrapping_add(index as u32));
    }
    for _ in 1..WORDS {
        stir(1_566_083_941, &u32::wrapping_neg);
    }
    state[0] = 0x8000_0000;
    state
}
