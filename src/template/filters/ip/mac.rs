//! MAC addresses.

use minijinja::Value;

use crate::template::args::Args;
use crate::template::error::{Res, fail};
use crate::template::filters::string;
use crate::template::python::random::Random;

fn parse(text: &str) -> Option<u64> {
    let groups: Vec<&str> = text.split([':', '-', '.']).collect();
    let width = Some(12 / groups.len()).filter(|width| width * groups.len() == 12 && *width > 1)?;
    let fits = |group: &&str| (if width > 4 { width } else { 1 }..=width).contains(&group.len());
    let digits: String = groups
        .iter()
        .map(|group| format!("{group:0>width$}"))
        .collect();
    if !groups.iter().all(fits) || digits.starts_with('+') {
        return None;
    }
    u64::from_str_radix(&digits, 16).ok()
}

pub fn format(value: &Value, args: Args) -> Res {
    let [query] = args.bind(["query"])?;
    let query = query.str_or("")?;
    let Some(mac) = value.as_str().and_then(parse) else {
        return match query {
            "" => Ok(().into()),
            "bool" => Ok(false.into()),
            _ => fail("it is not a MAC address"),
        };
    };
    let digits = format!("{mac:012x}");
    let grouped = |width: usize, separator: &str| {
        digits
            .as_bytes()
            .chunks(width)
            .map(String::from_utf8_lossy)
            .collect::<Vec<_>>()
            .join(separator)
    };
    Ok(match query {
        "" => value.clone(),
        "bool" => true.into(),
        "int" => mac.into(),
        "linux" => grouped(2, ":").into(),
        "bare" => digits.to_uppercase().into(),
        "cisco" => grouped(4, ".").into(),
        "eui48" | "win" => grouped(2, "-").to_uppercase().into(),
        "pgsql" | "postgresql" | "psql" => grouped(6, ":").into(),
        "unix" => mac
            .to_be_bytes()
            .iter()
            .skip(2)
            .map(|byte| format!("{byte:x}"))
            .collect::<Vec<_>>()
            .join(":")
            .into(),
        _ => return fail("the format must be linux, unix, bare, cisco, eui48, pgsql, int or bool"),
    })
}

/// With a seed, the address that community.general gives: its digits come from one draw in this range.
pub fn random(value: &Value, args: Args) -> Res {
    const DRAW: std::ops::RangeInclusive<u64> = 0x10_0000_0000..=0xff_ffff_ffff;
    let prefix = string(value)?.to_lowercase();
    let mut groups: Vec<String> = prefix
        .split(':')
        .filter(|group| !group.is_empty())
        .map(Into::into)
        .collect();
    if groups.len() > 5
        || groups
            .iter()
            .any(|group| group.len() != 2 || hex::decode(group).is_err())
    {
        return fail("the prefix must be one to five hexadecimal bytes, such as bc:24:11");
    }
    let drawn = DRAW.start()
        + Random::new(args.bind(["seed"])?[0].optional()?)?.below(DRAW.end() - DRAW.start() + 1)?;
    groups.extend(
        drawn
            .to_be_bytes()
            .iter()
            .skip(3)
            .take(6 - groups.len())
            .map(|byte| format!("{byte:02x}")),
    );
    Ok(groups.join(":").into())
}
