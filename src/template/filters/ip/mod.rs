//! The common filters of ansible.utils' `ipaddr` family. What is not an address gives false.

mod address;
mod mac;

use minijinja::Value;

use self::address::{Address, count};
use super::Table;
use crate::template::args::{Arg, Args};
use crate::template::error::{Fault, Res, fail};
use crate::template::evaluation::shown;
use crate::template::{python, work};

/// What IANA lists as not reachable from everywhere.
const PRIVATE: &[&str] = &[
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "240.0.0.0/4",
    "::/127",
    "::ffff:0:0/96",
    "64:ff9b:1::/48",
    "100::/64",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "fc00::/7",
    "fe80::/10",
];

pub const FILTERS: Table = &[
    ("ipaddr", |value, args| each(value, args, None)),
    ("ipv4", |value, args| each(value, args, Some(4))),
    ("ipv6", |value, args| each(value, args, Some(6))),
    ("ipwrap", |value, args| {
        let wrap = |value: &Value| match Address::of(value).filter(|address| address.family() == 6)
        {
            Some(address) if address.host_mask() > 0 => {
                format!("[{}]/{}", address.bare(address.ip), address.prefix).into()
            }
            Some(address) => format!("[{}]", address.bare(address.ip)).into(),
            None => value.clone(),
        };
        args.none()?;
        Ok(if python::is_list(value) {
            python::list(python::items(value)?.iter().map(wrap).collect())
        } else {
            wrap(value)
        })
    }),
    ("ipmath", |value, args| {
        let address = required(value)?;
        let amount = whole(&args.bind(["amount"])?[0])?;
        let moved = address
            .ip
            .checked_add_signed(amount)
            .filter(|ip| *ip <= address.highest());
        moved
            .map(|ip| address.bare(ip))
            .ok_or_else(|| Fault::failed("the result is outside the address space"))
    }),
    ("nthhost", |value, args| {
        let index = whole(&args.bind(["query"])?[0])?;
        Ok(or_false(Address::of(value).and_then(|network| {
            Some(network.bare(network.nth(index)?))
        })))
    }),
    ("next_nth_usable", |value, args| {
        Ok(nth_usable(value, whole(&args.bind(["offset"])?[0])?))
    }),
    ("previous_nth_usable", |value, args| {
        Ok(nth_usable(
            value,
            whole(&args.bind(["offset"])?[0])?.saturating_neg(),
        ))
    }),
    ("network_in_network", |value, args| {
        Ok(required(value)?
            .holds(required(args.bind(["test"])?[0].required()?)?)
            .into())
    }),
    ("network_in_usable", |value, args| {
        let network = required(value)?;
        let inner = required(args.bind(["test"])?[0].required()?)?;
        let (low, high) = network.usable().unwrap_or((network.ip, network.ip));
        Ok((network.holds(inner) && low <= inner.first() && inner.last() <= high).into())
    }),
    ("ipsubnet", subnet),
    ("cidr_merge", |value, args| {
        let networks = args
            .none()
            .and(python::items(value))?
            .iter()
            .map(|item| Ok(required(item)?.net()))
            .collect::<Res<Vec<_>>>()?;
        let merged = ipnet::IpNet::aggregate(&networks.into_iter().flatten().collect());
        Ok(python::list(
            merged
                .iter()
                .map(|network| network.to_string().into())
                .collect(),
        ))
    }),
    ("hwaddr", mac::format),
    ("macaddr", mac::format),
    ("random_mac", mac::random),
];

pub fn family(value: &Value) -> Option<u8> {
    Address::of(value).map(Address::family)
}

fn required(value: &Value) -> Res<Address> {
    Address::of(value)
        .ok_or_else(|| Fault::failed(format!("{} is not an IP address or network", shown(value))))
}

fn whole(arg: &Arg) -> Res<i128> {
    python::text(arg.required()?)?
        .parse()
        .or_else(|_| arg.int().map(i128::from))
}

fn or_false(value: Option<Value>) -> Value {
    value.unwrap_or(false.into())
}

fn nth_usable(value: &Value, offset: i128) -> Value {
    or_false(Address::of(value).and_then(|address| {
        let (low, high) = address.usable()?;
        let moved = address
            .ip
            .checked_add_signed(offset)
            .filter(|ip| (low..=high).contains(ip));
        Some(moved.map_or(().into(), |ip| address.bare(ip)))
    }))
}

fn each(value: &Value, args: Args, family: Option<u8>) -> Res {
    let [query] = args.bind(["query"])?;
    let query = query
        .optional()?
        .map(python::text)
        .transpose()?
        .unwrap_or_default();
    let one = |value: &Value| {
        work::charge(8 * work::STEP)?;
        match Address::of(value)
            .filter(|address| family.is_none_or(|family| family == address.family()))
        {
            Some(address) => Ok(answer(address, &query)?.unwrap_or(().into())),
            None => Ok(false.into()),
        }
    };
    if !python::is_list(value) {
        return one(value);
    }
    let answers = python::items(value)?
        .iter()
        .map(one)
        .collect::<Res<Vec<_>>>()?;
    Ok(python::list(
        answers.into_iter().filter(Value::is_true).collect(),
    ))
}

/// Nothing where the query does not apply.
fn answer(it: Address, query: &str) -> Res<Option<Value>> {
    let itself = if it.has_prefix {
        it.cidr(it.ip)
    } else {
        it.bare(it.ip)
    };
    let when = |holds: bool| holds.then(|| itself.clone());
    let mask = it.host_mask();
    let usable = it.usable();
    // The first address of a network names the network, unless there is no room for that.
    let is_host = it.ip != it.first() || mask <= 1;
    let is_usable = |ip: &u128| usable.is_some_and(|(low, high)| (low..=high).contains(ip));
    let is_multicast = it.plain(it.ip).is_multicast();
    if matches!(
        query,
        "first_usable"
            | "last_usable"
            | "next_usable"
            | "previous_usable"
            | "range_usable"
            | "peer"
    ) && !it.has_prefix
    {
        return fail(format!("`{query}` needs an address with a prefix"));
    }
    Ok(match query {
        "" => Some(itself),
        "bool" => Some(true.into()),
        "address" | "ip" => (is_host || it.bits == 128).then(|| it.bare(it.ip)),
        "host" => is_host.then(|| it.cidr(it.ip)),
        "address/prefix" | "host/prefix" | "gateway" | "gw" | "hostnet" | "router" => {
            Some(if mask > 1 && !is_usable(&it.ip) {
                false.into()
            } else {
                it.cidr(it.ip)
            })
        }
        "ip/prefix" => is_host.then(|| it.cidr(it.ip)),
        "ip_netmask" => {
            is_host.then(|| format!("{} {}", it.bare(it.ip), it.bare(it.highest() ^ mask)).into())
        }
        "cidr" => Some(it.cidr(it.ip)),
        "net" => (mask > 0 && it.ip == it.first()).then(|| it.cidr(it.ip)),
        "network" | "network_id" => Some(it.bare(it.first())),
        "subnet" | "network/prefix" => Some(it.cidr(it.first())),
        "network_netmask" => {
            Some(format!("{} {}", it.bare(it.first()), it.bare(it.highest() ^ mask)).into())
        }
        "network_wildcard" => Some(format!("{} {}", it.bare(it.first()), it.bare(mask)).into()),
        "netmask" => Some(it.bare(it.highest() ^ mask)),
        "hostmask" | "wildcard" => Some(it.bare(mask)),
        "prefix" => Some(it.prefix.into()),
        "broadcast" => (mask > 1).then(|| it.bare(it.last())),
        "size" => mask.checked_add(1).map(count),
        "size_usable" => Some(count(usable.map_or(0, |(low, high)| high - low + 1))),
        "first_usable" => usable.map(|(low, _)| it.bare(low)),
        "last_usable" => usable.map(|(_, high)| it.bare(high)),
        "range_usable" => {
            usable.map(|(low, high)| format!("{}-{}", it.bare(low), it.bare(high)).into())
        }
        "next_usable" => it.ip.checked_add(1).filter(is_usable).map(|ip| it.bare(ip)),
        "previous_usable" => it.ip.checked_sub(1).filter(is_usable).map(|ip| it.bare(ip)),
        "peer" if matches!(mask, 1 | 3) && is_usable(&it.ip) => Some(it.bare(it.ip ^ mask)),
        "peer" => return fail("`peer` needs a host's address in a point-to-point network"),
        "int" if it.has_prefix => Some(format!("{}/{}", it.ip, it.prefix).into()),
        "int" => Some(count(it.ip)),
        "version" => Some(it.family().into()),
        "type" => Some(
            if mask > 0 && it.ip == it.first() {
                "network"
            } else {
                "address"
            }
            .into(),
        ),
        "private" => when(it.is_in(PRIVATE)),
        "public" => when(!it.is_in(PRIVATE) && !is_multicast),
        "multicast" => when(is_multicast),
        "unicast" => when(!is_multicast),
        "loopback" | "lo" => when(it.plain(it.ip).is_loopback()),
        "link-local" => when(it.is_in(&["169.254.0.0/16", "fe80::/10"])),
        "ipv4" | "v4" if it.bits == 32 => Some(itself),
        "ipv6" | "v6" if it.bits == 128 => Some(itself),
        "ipv4" | "v4" => Some(if it.ip >> 32 == 0xffff && it.prefix >= 96 {
            Address {
                bits: 32,
                prefix: it.prefix - 96,
                ..it
            }
            .cidr(it.ip)
        } else {
            false.into()
        }),
        "ipv6" | "v6" => Some(
            Address {
                bits: 128,
                prefix: it.prefix + 96,
                ..it
            }
            .cidr(0xffff << 32 | it.ip),
        ),
        "revdns" if it.bits == 32 => Some(
            format!(
                "{}.in-addr.arpa.",
                it.bare((it.ip as u32).swap_bytes().into())
            )
            .into(),
        ),
        "revdns" => Some(
            (format!("{:032x}", it.ip)
                .chars()
                .rev()
                .flat_map(|digit| [digit, '.'])
                .collect::<String>()
                + "ip6.arpa.")
                .into(),
        ),
        _ => Some(match (query.parse::<i128>(), Address::parse(query)) {
            (Ok(_), _) if mask == 0 => itself,
            (Ok(index), _) => or_false(it.nth(index).map(|ip| it.cidr(ip))),
            (_, Some(network)) => return Ok(when(network.holds(it))),
            _ => {
                return fail(format!(
                    "the query {} is not supported",
                    shown(&query.into())
                ));
            }
        }),
    })
}

fn subnet(value: &Value, args: Args) -> Res {
    let [query, index] = args.bind(["query", "index"])?;
    let Some(it) = Address::of(value) else {
        return Ok(false.into());
    };
    let query = query
        .optional()?
        .map(python::text)
        .transpose()?
        .unwrap_or_default();
    let index = index.optional()?.map(|_| whole(&index)).transpose()?;
    if query.is_empty() {
        return Ok(it.cidr(it.first()));
    }
    let Ok(prefix) = query.parse::<u8>() else {
        // Which of the outer network's subnets of this size it is, counted from 1.
        let outer = required(&query.as_ref().into())?;
        let position = it
            .first()
            .checked_sub(outer.first())
            .filter(|_| outer.holds(it));
        let position = position.and_then(|offset| {
            offset
                .checked_shr((it.bits - it.prefix).into())?
                .checked_add(1)
        });
        return position
            .map(|position| position.to_string().into())
            .ok_or_else(|| Fault::failed("it is not in that network"));
    };
    if prefix > it.bits {
        return Ok(false.into());
    }
    if it.host_mask() == 0 {
        // The networks around an address, from the widest down.
        let widths: Vec<u8> = (prefix..it.bits).collect();
        let index = index.map_or(0, |index| {
            if index < 0 {
                index + widths.len() as i128
            } else {
                index
            }
        });
        let around = usize::try_from(index)
            .ok()
            .and_then(|index| widths.get(index))
            .map(|&prefix| Address { prefix, ..it });
        return Ok(or_false(
            around.map(|network| network.cidr(network.first())),
        ));
    }
    let Some(total) = prefix
        .checked_sub(it.prefix)
        .and_then(|bits| 1i128.checked_shl(bits.into()))
        .filter(|total| *total > 0)
    else {
        return fail("the subnet's prefix must be at least as long as the network's");
    };
    let Some(index) = index else {
        return Ok(total.to_string().into());
    };
    let index = Some(if index < 0 { index + total } else { index })
        .filter(|index| (0..total).contains(index));
    let offset = index.map(|index| {
        (index as u128)
            .checked_shl((it.bits - prefix).into())
            .unwrap_or(0)
    });
    Ok(or_false(offset.map(|offset| {
        Address { prefix, ..it }.cidr(it.first() + offset)
    })))
}
