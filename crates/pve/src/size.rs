//! Disk sizes, in PVE's powers of 1024.

use std::fmt;
use std::str::FromStr;

use crate::{Invalid, read_from_text, write_as_text};

/// Each unit's letter and its power of two, largest first.
const UNITS: [(char, u32); 4] = [('T', 40), ('G', 30), ('M', 20), ('K', 10)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DiskSize(u64);

impl DiskSize {
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    pub fn bytes(self) -> u64 {
        self.0
    }

    /// Reads a size that PVE wrote, where no unit means bytes.
    pub fn from_pve(text: &str) -> Result<Self, Invalid> {
        let (amount, unit) = split(text);
        let shift = if unit.is_empty() {
            Some(0)
        } else {
            shift_of(unit)
        };
        shift
            .and_then(|shift| scale(amount, shift))
            .map(Self)
            .ok_or_else(|| {
                Invalid(format!(
                    "{text:?} is not a size: write a number and K, M, G or T, as in 40G"
                ))
            })
    }
}

fn split(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (amount, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    (amount, unit.trim_start())
}

fn shift_of(unit: &str) -> Option<u32> {
    let unit = unit.to_ascii_uppercase();
    UNITS
        .iter()
        .find(|(letter, _)| matches!(unit.strip_prefix(*letter), Some("" | "B" | "I" | "IB")))
        .map(|u| u.1)
}

/// In whole numbers, as a float would lose bytes from 8 PiB up. A fraction of a byte is dropped, as by PVE.
fn scale(amount: &str, shift: u32) -> Option<u64> {
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, "0"));
    let divisor = 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    let part = fraction.parse::<u128>().ok()?.checked_mul(1 << shift)? / divisor;
    whole
        .parse::<u64>()
        .ok()?
        .checked_mul(1 << shift)?
        .checked_add(u64::try_from(part).ok()?)
}

impl FromStr for DiskSize {
    type Err = Invalid;

    /// Reads a size that a person wrote.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.starts_with('+') {
            return Err(Invalid(format!(
                "{text:?} is a relative size, which would grow the disk on every run: give the final size, \
                 as in 40G"
            )));
        }
        let size = Self::from_pve(text)?;
        if split(text).1.is_empty() {
            return Err(Invalid(format!(
                "the size {text} has no unit, and PVE would read it as bytes: add K, M, G or T, as in {text}G"
            )));
        }
        Ok(size)
    }
}

impl fmt::Display for DiskSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS
            .iter()
            .find(|(_, shift)| self.0 != 0 && self.0.trailing_zeros() >= *shift)
        {
            Some((letter, shift)) => write!(f, "{}{letter}", self.0 >> shift),
            None => write!(f, "{}", self.0),
        }
    }
}

read_from_text!(DiskSize, { "type": "string", "examples": ["40G"] });
write_as_text!(DiskSize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_unit_means_the_same() {
        for text in [
            "40G",
            "40g",
            "40GB",
            "40GiB",
            "40Gi",
            " 40 G ",
            "40960M",
            "40.0G",
            "0.0390625T",
        ] {
            assert_eq!(
                text.parse::<DiskSize>().unwrap().to_string(),
                "40G",
                "{text}"
            );
        }
        assert_eq!("1.5G".parse::<DiskSize>().unwrap().to_string(), "1536M");
    }

    #[test]
    fn a_bad_size_is_refused_with_the_reason() {
        for (text, reason) in [
            ("40", "no unit"),
            ("+5G", "relative"),
            ("-5G", "not a size"),
            ("1,5G", "not a size"),
            ("1.2.3G", "not a size"),
            ("G", "not a size"),
            ("40GG", "not a size"),
            ("99999999999T", "not a size"),
        ] {
            assert!(
                text.parse::<DiskSize>()
                    .unwrap_err()
                    .to_string()
                    .contains(reason),
                "{text}"
            );
        }
    }

    #[test]
    fn printing_and_reading_keep_every_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let size = DiskSize(random.u64(..) << random.u32(0..64));
            assert_eq!(DiskSize::from_pve(&size.to_string()), Ok(size));
        }
    }
}
