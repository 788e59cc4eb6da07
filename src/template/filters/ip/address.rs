//! An address with a prefix length, as a number, so that both families share their arithmetic.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use minijinja::Value;

use crate::template::python;

#[derive(Clone, Copy)]
pub struct Address {
    pub ip: u128,
    pub prefix: u8,
    /// 32 or 128.
    pub bits: u8,
    /// Whether a prefix was written.
    pub has_prefix: bool,
}

fn number(ip: IpAddr) -> (u128, u8) {
    match ip {
        IpAddr::V4(ip) => (ip.to_bits().into(), 32),
        IpAddr::V6(ip) => (ip.to_bits(), 128),
    }
}

impl Address {
    pub fn of(value: &Value) -> Option<Self> {
        if value.is_integer() {
            Self::parse(&value.to_string())
        } else {
            Self::parse(value.as_str()?)
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (host, length) = text
            .split_once('/')
            .map_or((text, None), |(host, length)| (host, Some(length)));
        let (ip, bits) = match host.parse::<u128>() {
            Ok(ip) => (ip, if ip >> 32 == 0 { 32 } else { 128 }),
            Err(_) => number(host.parse().ok()?),
        };
        let prefix = match length {
            Some(length) => length
                .parse()
                .ok()
                .or_else(|| ipnet::ip_mask_to_prefix(length.parse().ok()?).ok())?,
            None => bits,
        };
        if prefix > bits {
            return None;
        }
        Some(Self {
            ip,
            prefix,
            bits,
            has_prefix: length.is_some(),
        })
    }

    pub fn family(self) -> u8 {
        if self.bits == 32 { 4 } else { 6 }
    }

    pub fn highest(self) -> u128 {
        u128::MAX >> (128 - self.bits)
    }

    /// One less than the network's size.
    pub fn host_mask(self) -> u128 {
        self.highest().checked_shr(self.prefix.into()).unwrap_or(0)
    }

    pub fn first(self) -> u128 {
        self.ip & !self.host_mask()
    }

    pub fn last(self) -> u128 {
        self.ip | self.host_mask()
    }

    /// A /31 has no network or broadcast address to leave out.
    pub fn usable(self) -> Option<(u128, u128)> {
        match self.host_mask() {
            0 => None,
            1 => Some((self.first(), self.last())),
            _ => Some((self.first() + 1, self.last() - 1)),
        }
    }

    pub fn holds(self, other: Self) -> bool {
        self.bits == other.bits && self.first() <= other.first() && other.last() <= self.last()
    }

    pub fn is_in(self, networks: &[&str]) -> bool {
        networks
            .iter()
            .filter_map(|text| Self::parse(text))
            .any(|network| {
                network.holds(Self {
                    prefix: self.bits,
                    ..self
                })
            })
    }

    pub fn plain(self, ip: u128) -> IpAddr {
        if self.bits == 32 {
            Ipv4Addr::from_bits(ip as u32).into()
        } else {
            Ipv6Addr::from_bits(ip).into()
        }
    }

    pub fn bare(self, ip: u128) -> Value {
        self.plain(ip).to_string().into()
    }

    pub fn cidr(self, ip: u128) -> Value {
        Self { ip, ..self }.to_string().into()
    }

    pub fn net(self) -> Option<IpNet> {
        IpNet::new(self.plain(self.ip), self.prefix).ok()
    }

    /// The address at an index of the network. A negative one counts from the end.
    pub fn nth(self, index: i128) -> Option<u128> {
        let ip = if index < 0 {
            self.last().checked_add_signed(index + 1)
        } else {
            self.first().checked_add_signed(index)
        };
        ip.filter(|ip| (self.first()..=self.last()).contains(ip))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.plain(self.ip), self.prefix)
    }
}

pub fn count(number: u128) -> Value {
    i128::try_from(number).map_or_else(|_| number.into(), python::int)
}
