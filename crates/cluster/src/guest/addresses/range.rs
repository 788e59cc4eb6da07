//! A range in place of an address, as in `192.0.2.100-192.0.2.199/24`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AddressRange {
    first: IpAddr,
    last: IpAddr,
    subnet: IpNet,
}

impl FromStr for AddressRange {
    /// It completes a sentence whose subject is the setting.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let malformed = "takes a range as two whole addresses and one prefix length, as in 192.0.2.100-192.0.2.199/24";
        let (first, last) = text.split_once('-').ok_or(malformed)?;
        let first: IpAddr = first.trim().parse().map_err(|_| malformed)?;
        let end: IpNet = last.trim().parse().map_err(|_| malformed)?;
        let (last, subnet) = (end.addr(), end.trunc());
        if first.is_ipv4() != last.is_ipv4() {
            return Err("has a range from an address of one IP version to one of the other");
        }
        if first > last {
            return Err("has a range that ends before it begins");
        }
        if !subnet.contains(&first) {
            return Err("has a range that does not fit into one subnet of its prefix length");
        }
        let range = Self {
            first,
            last,
            subnet,
        };
        match range.addresses_from(first).next() {
            Some(_) => Ok(range),
            None => Err("has a range with only the subnet's own or its broadcast address"),
        }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.with_prefix(self.last))
    }
}

impl AddressRange {
    /// Whether one of the parts of a property string, or a lone value, is a range.
    pub fn occurs_in(text: &str) -> bool {
        let mut values = text.split([',', '=']);
        values.any(|value| value.parse::<Self>().is_ok())
    }

    pub fn is_ipv4(&self) -> bool {
        self.first.is_ipv4()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    /// An address of the range, as a setting has it.
    pub fn with_prefix(&self, address: IpAddr) -> String {
        format!("{address}/{}", self.subnet.prefix_len())
    }

    pub fn first(&self) -> IpAddr {
        self.first
    }

    /// The addresses that a guest can have, from `start` upwards.
    pub(super) fn addresses_from(self, start: IpAddr) -> impl Iterator<Item = IpAddr> {
        std::iter::successors(Some(start), |address| successor(*address))
            .take_while(move |address| *address <= self.last)
            .filter(move |address| !self.is_reserved(*address))
    }

    /// A subnet's first address is its own, and under IPv4 its last is for broadcasts. A link of two has neither.
    fn is_reserved(&self, address: IpAddr) -> bool {
        let subnet = self.subnet;
        let is_broadcast = address.is_ipv4() && address == subnet.broadcast();
        subnet.max_prefix_len() - subnet.prefix_len() > 1
            && (address == subnet.network() || is_broadcast)
    }
}

fn successor(address: IpAddr) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits().checked_add(1)?).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits().checked_add(1)?).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(text: &str) -> Vec<String> {
        let range: AddressRange = text.parse().unwrap();
        let all = range.addresses_from(range.first);
        all.map(|address| address.to_string()).collect()
    }

    #[test]
    fn a_range_leaves_out_the_addresses_of_the_subnet_itself() {
        assert_eq!(
            addresses("192.0.2.0-192.0.2.3/30"),
            ["192.0.2.1", "192.0.2.2"]
        );
        assert_eq!(
            addresses("192.0.2.0-192.0.2.1/31"),
            ["192.0.2.0", "192.0.2.1"]
        );
        assert_eq!(
            addresses("2001:db8::-2001:db8::3/126"),
            ["2001:db8::1", "2001:db8::2", "2001:db8::3"]
        );
    }

    #[test]
    fn a_range_may_cross_an_octet_or_end_at_the_last_address_of_all() {
        assert_eq!(
            addresses("198.18.0.255 - 198.18.1.0/23"),
            ["198.18.0.255", "198.18.1.0"]
        );
        assert_eq!(
            addresses("255.255.255.255-255.255.255.255/32"),
            ["255.255.255.255"]
        );
    }
}
