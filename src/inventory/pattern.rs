//! Host patterns: `web*:&prod:!web3`, `~db\d+`, `web[0:2]`, and `--limit`.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::{HostId, Inventory, names};
use crate::source::{self, Diagnostic};

impl Inventory {
    /// The hosts that a pattern names, within `--limit`, in Ansible's order.
    pub fn select(&self, pattern: &str) -> Result<Vec<HostId>, Diagnostic> {
        let mut hosts = self.select_unlimited(pattern)?;
        if let Some(limit) = &self.limit {
            let allowed: HashSet<HostId> = self.evaluate(limit)?.into_iter().collect();
            hosts.retain(|host| allowed.contains(host));
        }
        Ok(hosts)
    }

    pub fn select_unlimited(&self, pattern: &str) -> Result<Vec<HostId>, Diagnostic> {
        self.evaluate(&terms(pattern))
    }

    /// As [`Self::select_unlimited`], with no warning of a term that matches nothing.
    pub fn select_quietly(&self, pattern: &str) -> Result<Vec<HostId>, Diagnostic> {
        self.resolve(&terms(pattern), &mut Vec::new())
    }

    /// Narrows every later [`Self::select`]. A term `@FILE` stands for the patterns in that file, one a line.
    pub fn set_limit(&mut self, pattern: &str) -> Result<(), Diagnostic> {
        let mut limit = Vec::new();
        let written = if pattern.trim().starts_with('@') {
            split(pattern, ',')
        } else {
            terms(pattern)
        };
        for term in written {
            match term.strip_prefix('@') {
                Some(file) => {
                    let file = source::read(file)
                        .map_err(|error| error.context("cannot use the limit file"))?;
                    limit.extend(
                        split(file.text(), '\n')
                            .into_iter()
                            .filter(|line| !line.starts_with('#')),
                    );
                }
                None => limit.push(term),
            }
        }
        // To Ansible an empty limit means every host, which an unset shell variable should not bring about.
        if limit.is_empty() {
            return Err(Diagnostic::new(format!("the limit `{pattern}` is empty"))
                .help("leave it out to use every host"));
        }
        // With no hosts at all, the limit is for those that `add_host` will bring.
        let mut unmatched = Vec::new();
        let refused = self.resolve(&limit, &mut unmatched)?.is_empty()
            && self.host_count() > 1
            && !self.partial;
        for term in unmatched.iter().filter(|term| !refused || *term != pattern) {
            self.warn_of(term);
        }
        if refused {
            return Err(self.suggest(
                Diagnostic::new(format!("no host matches the limit `{pattern}`")),
                pattern,
            ));
        }
        self.limit = Some(limit);
        Ok(())
    }

    fn evaluate(&self, terms: &[String]) -> Result<Vec<HostId>, Diagnostic> {
        let mut unmatched = Vec::new();
        let hosts = self.resolve(terms, &mut unmatched);
        for term in &unmatched {
            self.warn_of(term);
        }
        hosts
    }

    fn warn_of(&self, term: &str) {
        source::warn(self.suggest(
            Diagnostic::new(format!("no host or group matches `{term}`")),
            term,
        ));
    }

    /// Unions come first, then intersections, then exclusions, however they were ordered.
    fn resolve(
        &self,
        terms: &[String],
        unmatched: &mut Vec<String>,
    ) -> Result<Vec<HostId>, Diagnostic> {
        let (filters, unions): (Vec<_>, Vec<_>) =
            terms.iter().partition(|term| term.starts_with(['&', '!']));
        let mut hosts = IndexSet::new();
        if unions.is_empty() && !filters.is_empty() {
            hosts.extend(self.hosts());
        }
        for term in unions {
            hosts.extend(match self.graph.host(term) {
                Some(host) => vec![host],
                None => self.term(term, unmatched)?,
            });
        }
        for term in filters {
            let (operator, rest) = term.split_at(1);
            let matched: HashSet<HostId> = self.term(rest.trim(), unmatched)?.into_iter().collect();
            hosts.retain(|host| matched.contains(host) == (operator == "&"));
        }
        Ok(hosts.into_iter().collect())
    }

    fn term(&self, term: &str, unmatched: &mut Vec<String>) -> Result<Vec<HostId>, Diagnostic> {
        if term.is_empty() {
            return Err(Diagnostic::new(
                "a `!` or `&` in a host pattern has nothing after it",
            ));
        }
        let Some((base, subscript)) = subscript(term) else {
            return self.matches(term, unmatched);
        };
        let hosts = self.matches(base, unmatched)?;
        let picked = match subscript {
            _ if hosts.is_empty() => return Ok(hosts),
            Subscript::Range(first, last) => {
                return Ok(hosts
                    .into_iter()
                    .take(last.saturating_add(1))
                    .skip(first)
                    .collect());
            }
            Subscript::At(at) => hosts.get(at),
            Subscript::FromEnd(back) => hosts.len().checked_sub(back).and_then(|at| hosts.get(at)),
        };
        let beyond = || {
            Diagnostic::new(format!("no host matches `{term}`")).cause(format!(
                "`{base}` has {} hosts, counted from 0",
                hosts.len()
            ))
        };
        Ok(vec![*picked.ok_or_else(beyond)?])
    }

    fn matches(&self, term: &str, unmatched: &mut Vec<String>) -> Result<Vec<HostId>, Diagnostic> {
        let graph = &self.graph;
        let (groups, named): (Vec<_>, Vec<_>) = match matcher(term)? {
            Some(matches) => (
                graph
                    .group_ids()
                    .filter(|group| matches(&graph[*group].name))
                    .collect(),
                graph
                    .host_ids()
                    .filter(|host| matches(&graph[*host].name))
                    .collect(),
            ),
            None => match graph.group(term) {
                Some(group) => (vec![group], Vec::new()),
                None => (Vec::new(), self.find(term).into_iter().collect()),
            },
        };
        if groups.is_empty() && named.is_empty() && !self.partial {
            unmatched.push(term.to_owned());
        }
        let hosts: IndexSet<HostId> = groups
            .into_iter()
            .flat_map(|group| graph.members(group))
            .chain(named)
            .collect();
        Ok(hosts.into_iter().collect())
    }

    /// Adds "did you mean" from the names of hosts and groups.
    pub fn suggest(&self, diagnostic: Diagnostic, typed: &str) -> Diagnostic {
        let groups = self.graph.group_ids().map(|group| &self.graph[group].name);
        diagnostic.suggest(
            typed,
            groups.chain(self.graph.host_ids().map(|host| self.name(host))),
        )
    }
}

fn split(text: &str, separator: char) -> Vec<String> {
    text.split(separator)
        .map(str::trim)
        .filter(|term| !term.is_empty())
        .map(str::to_owned)
        .collect()
}

/// Commas separate terms. Without any, so do colons and spaces, but not those in brackets or an IPv6 address.
fn terms(pattern: &str) -> Vec<String> {
    if pattern.contains(',') || names::is_ipv6(pattern.trim().trim_start_matches(['!', '&'])) {
        return split(pattern, ',');
    }
    let mut bracketed = false;
    let marked = pattern.chars().map(|c| {
        bracketed = c == '[' || (bracketed && c != ']');
        if !bracketed && (c == ':' || c.is_whitespace()) {
            ','
        } else {
            c
        }
    });
    split(&marked.collect::<String>(), ',')
}

enum Subscript {
    At(usize),
    FromEnd(usize),
    /// Both ends count.
    Range(usize, usize),
}

fn subscript(term: &str) -> Option<(&str, Subscript)> {
    let (base, inside) = term.strip_suffix(']')?.rsplit_once('[')?;
    if base.is_empty() || base.starts_with('~') {
        return None;
    }
    let subscript = match inside.split_once([':', '-']) {
        None => Subscript::At(inside.parse().ok()?),
        Some(("", back)) if inside.starts_with('-') => Subscript::FromEnd(back.parse().ok()?),
        Some((first, last)) => {
            let bound = |text: &str, open| {
                if text.is_empty() {
                    Some(open)
                } else {
                    text.parse().ok()
                }
            };
            Subscript::Range(bound(first, 0)?, bound(last, usize::MAX)?)
        }
    };
    Some((base, subscript))
}

type Matcher = Box<dyn Fn(&str) -> bool>;

/// `None` for a plain name.
fn matcher(term: &str) -> Result<Option<Matcher>, Diagnostic> {
    let invalid =
        |why: String| Diagnostic::new(format!("`{term}` is not a valid host pattern")).cause(why);
    if let Some(expression) = term.strip_prefix('~') {
        let regex =
            fancy_regex::Regex::new(expression).map_err(|error| invalid(error.to_string()))?;
        // As with Python's `re.match`, only the start is anchored.
        return Ok(Some(Box::new(
            move |name| matches!(regex.find(name), Ok(Some(found)) if found.start() == 0),
        )));
    }
    if !term.contains(['*', '?', '[']) {
        return Ok(None);
    }
    // `**` is special to the glob crate, and just `*` here.
    let mut chars: Vec<char> = term.chars().collect();
    chars.dedup_by(|one, other| *one == '*' && *other == '*');
    let glob = glob::Pattern::new(&String::from_iter(chars))
        .map_err(|error| invalid(error.msg.to_owned()))?;
    Ok(Some(Box::new(move |name| glob.matches(name))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::Vars;

    fn fleet() -> Inventory {
        let mut inventory = Inventory::default();
        for (host, group) in [
            ("w1", "web"),
            ("w2", "web"),
            ("w2", "db"),
            ("d1", "db"),
            ("é", "db"),
        ] {
            inventory
                .add_host(host, &[group.to_owned()], Vars::new())
                .unwrap();
        }
        inventory
    }

    #[test]
    fn any_pattern_gives_distinct_hosts_and_its_exclusion_the_rest() {
        let inventory = fleet();
        let pieces = [
            "web", "db", "w", "1", "0", "é", "*", "?", "[", "]", "-", ":", ",", "!", "&", "~", "(",
            " ", "\\",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        let mut complements = 0;
        for _ in 0..4000 {
            let pattern: String = (0..random.usize(1..6))
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            let Ok(hosts) = inventory.select(&pattern) else {
                continue;
            };
            assert_eq!(
                hosts.iter().collect::<HashSet<_>>().len(),
                hosts.len(),
                "{pattern}"
            );
            if !hosts.is_empty() && !pattern.contains([':', ',', ' ', '!', '&']) {
                let rest = inventory.select(&format!("all,!{pattern}")).unwrap();
                assert_eq!(hosts.len() + rest.len(), 4, "{pattern}");
                complements += 1;
            }
        }
        assert!(complements > 100, "{complements}");
    }
}
