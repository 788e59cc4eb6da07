//! The file that describes a live inventory.

use std::rc::Rc;
use std::sync::Arc;

use pvbook_pve::Connection;
use serde_json::{Map, Value};

use crate::inventory::Options;
use crate::inventory::constructed::{self, Rules};
use crate::inventory::plugin::{check_keys, expression, flag, option, text};
use crate::secrets;
use crate::source::{self, Diagnostic};
use crate::template::{self, Scope, Var, Vars};
use crate::yaml::Node;

const SHARED_KEYS: [&str; 9] = [
    "filters",
    "want_facts",
    "want_post_filter_facts",
    "qemu_extended_statuses",
    "exclude_nodes",
    "exclude_qemu",
    "exclude_lxc",
    "group_prefix",
    "facts_prefix",
];
const COMMUNITY_KEYS: [&str; 8] = [
    "url",
    "user",
    "password",
    "token_id",
    "token_secret",
    "validate_certs",
    "pve_fingerprint",
    "want_proxmox_nodes_ansible_host",
];
const CACHE_KEYS: [&str; 5] = [
    "cache",
    "cache_plugin",
    "cache_timeout",
    "cache_connection",
    "cache_prefix",
];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::inventory) enum Dialect {
    Own,
    Community,
}

/// When each guest's configuration is fetched, which costs several requests a guest.
#[derive(PartialEq)]
pub(super) enum Facts {
    Never,
    BeforeFilters,
    AfterFilters,
}

pub(super) struct Config {
    pub dialect: Dialect,
    pub rules: Rules,
    pub filters: Vec<Node>,
    pub facts: Facts,
    pub extended_statuses: bool,
    pub with_nodes: bool,
    pub node_addresses: bool,
    pub kinds: Vec<&'static str>,
    group_prefix: String,
    facts_prefix: String,
}

impl Config {
    pub fn read(dialect: Dialect, root: &Node, options: &Options) -> Result<Self, Diagnostic> {
        let (prefix, keys): (_, [&[&str]; 2]) = match dialect {
            Dialect::Own => ("pve_", [&Connection::VARIABLES, &[]]),
            Dialect::Community => ("proxmox_", [&COMMUNITY_KEYS, &CACHE_KEYS]),
        };
        check_keys(root, &[&constructed::KEYS, &SHARED_KEYS, &keys.concat()])?;
        let at = |name: &str| root.get(name).unwrap_or(root).span();
        if flag(root, "cache", false)? {
            source::warn(
                Diagnostic::new("there is no inventory cache: the cluster is read afresh")
                    .at(at("cache")),
            );
        }
        let facts = match (
            flag(root, "want_facts", false)?,
            flag(root, "want_post_filter_facts", false)?,
        ) {
            (true, _) => Facts::BeforeFilters,
            (false, true) => Facts::AfterFilters,
            (false, false) => Facts::Never,
        };
        let extended_statuses = flag(root, "qemu_extended_statuses", false)?;
        if extended_statuses && facts == Facts::Never {
            let needs = "`qemu_extended_statuses` needs `want_facts: true`";
            return Err(Diagnostic::new(needs).at(at("qemu_extended_statuses")));
        }
        let with_nodes = !flag(root, "exclude_nodes", false)?;
        let kinds = [
            ("lxc", flag(root, "exclude_lxc", false)?),
            ("qemu", flag(root, "exclude_qemu", false)?),
        ];
        let filters = root
            .get("filters")
            .map(Node::one_or_many)
            .unwrap_or_default();
        Ok(Self {
            dialect,
            rules: Rules::read(root, options)?,
            filters: filters.iter().map(expression).collect::<Result<_, _>>()?,
            facts,
            extended_statuses,
            with_nodes,
            node_addresses: with_nodes
                && flag(
                    root,
                    "want_proxmox_nodes_ansible_host",
                    dialect == Dialect::Own,
                )?,
            kinds: kinds
                .into_iter()
                .filter(|(_, excluded)| !excluded)
                .map(|(kind, _)| kind)
                .collect(),
            group_prefix: text(root, "group_prefix")?.unwrap_or(prefix).to_owned(),
            facts_prefix: text(root, "facts_prefix")?.unwrap_or(prefix).to_owned(),
        })
    }

    pub fn group(&self, name: &str) -> String {
        prefixed(&self.group_prefix, name)
    }

    pub fn fact(&self, name: &str) -> Arc<str> {
        prefixed(&self.facts_prefix, name).into()
    }

    /// The connection, and the part of it that the file gives, as `pve_*` variables.
    pub fn connection(&self, root: &Node) -> Result<(Connection, Vars), Diagnostic> {
        let mut given = Map::new();
        for name in Connection::VARIABLES {
            if let Some(value) = self.rendered(root, name)? {
                given.insert(name.to_owned(), value);
            }
        }
        if self.dialect == Dialect::Community {
            given.extend(self.community_login(root)?);
        }
        let connection =
            Connection::from_lookup(&|name| given.get(name).cloned()).map_err(|error| {
                Diagnostic::new(format!("cannot use {}", root.span().path().display()))
                    .cause(error.to_string())
            })?;
        secrets::register(connection.credentials.secret().expose());
        let vars = given
            .iter()
            .map(|(name, value)| (name.as_str().into(), Var::Data(template::from_json(value))));
        Ok((connection, vars.collect()))
    }

    fn rendered(&self, root: &Node, name: &str) -> Result<Option<Value>, Diagnostic> {
        let Some(node) = option(root, name) else {
            return Ok(None);
        };
        // A password is what was typed, even if YAML would read it as a number.
        if let Some(typed) = node.text()
            && node.is_literal()
            && name.ends_with("password")
        {
            return Ok(Some(typed.into()));
        }
        let scope: Rc<dyn Scope> = Rc::new(Vars::new());
        let value = self.rules.templar.render(node, &scope)?;
        Ok(Some(template::to_json(&value)))
    }

    /// The plugin's options and `PROXMOX_*` variables, under our names. As there, a password beats a token.
    fn community_login(&self, root: &Node) -> Result<Map<String, Value>, Diagnostic> {
        let setting = |name: &str| -> Result<Option<String>, Diagnostic> {
            let written = self
                .rendered(root, name)?
                .as_ref()
                .and_then(pvbook_pve::text);
            let value =
                written.or_else(|| std::env::var(format!("PROXMOX_{}", name.to_uppercase())).ok());
            Ok(value.filter(|value| !value.is_empty()))
        };
        let mut login = vec![
            ("pve_url", setting("url")?),
            ("pve_validate_certs", setting("validate_certs")?),
        ];
        match (
            setting("user")?,
            setting("password")?,
            setting("token_id")?.zip(setting("token_secret")?),
        ) {
            (Some(user), None, Some((id, secret))) => {
                login.push((
                    "pve_token",
                    Some(format!("{}!{}={}", user.trim(), id.trim(), secret.trim())),
                ));
            }
            (user, password, _) => login.extend([("pve_user", user), ("pve_password", password)]),
        }
        Ok(login
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.into())))
            .collect())
    }
}

fn prefixed(prefix: &str, name: &str) -> String {
    let whole = format!("{prefix}{}", name.to_lowercase()).replace(' ', "");
    whole.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
