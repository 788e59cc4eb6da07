//! `firewall_options`
//!
//! What it assumes of PVE is from pve-firewall: `API2/Firewall`, and the option tables in `Firewall.pm`.

use pvbook_cluster::firewall::VNET_FIREWALL_SINCE;
use pvbook_cluster::objects::scope_of;
use pvbook_cluster::sdn::VNETS;
use pvbook_converge::{
    AtArgument, Error, Json, KnownArgs, Map, Module, Observer, Plan, Pve, Report, Result, Scope,
    Spec,
};
use pvbook_pve::{Version, Vmid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::any_guest;
use super::fields::{Number, field};
use super::object::{Kind, Object, Observed, PLAIN};
use super::sdn::VNET;
use super::values::{Rule, Rules, check_belonging, check_values};
use crate::arguments::{refuse_arguments, word_of};
use crate::pve::guest::common::GuestSelector;

const CLUSTER_PATH: &str = "/cluster/firewall/options";
const RATE_LIMIT: &str = "log_ratelimit";

static OPTIONS: Kind = Kind {
    noun: "firewall",
    newer: &[
        ("nftables", Version::new(8, 2)),
        ("policy_forward", VNET_FIREWALL_SINCE),
        ("log_level_forward", VNET_FIREWALL_SINCE),
    ],
    ..PLAIN
};

const RULES: Rules = &[
    ("policy_in policy_out", Rule::OneOf("ACCEPT DROP REJECT")),
    ("policy_forward", Rule::OneOf("ACCEPT DROP")),
    (
        "log_level_in log_level_out log_level_forward smurf_log_level tcp_flags_log_level",
        Rule::OneOf("nolog emerg alert crit err warning notice info debug"),
    ),
    (
        RATE_LIMIT,
        Rule::Map(&[
            ("enable", Rule::Flag),
            (
                "rate",
                Rule::Pattern(
                    "[1-9][0-9]*/(second|minute|hour|day)",
                    "a rate such as `5/second`",
                ),
            ),
            ("burst", Rule::AtLeast(0)),
        ]),
    ),
    (
        "nf_conntrack_helpers",
        Rule::OneOf("amanda ftp irc netbios-ns pptp sane sip snmp tftp"),
    ),
    ("nf_conntrack_max", Rule::AtLeast(32768)),
    ("nf_conntrack_tcp_timeout_established", Rule::AtLeast(7875)),
    ("nf_conntrack_tcp_timeout_syn_recv", Rule::Between(30, 60)),
];

pub(super) static SPEC: Spec = Spec::pve::<Options>("firewall_options")
    .returns(&[("object", "The options that are set, under PVE's names.")])
    .may_change(may_change)
    .example(
        "
- firewall_ipset: { name: management, entries: [198.51.100.0/24] }
- firewall_options: { scope: cluster, enabled: true, policy_in: DROP }
- firewall_options: { scope: node, node: pve1, log_level_in: info }
- firewall_options: { scope: guest, enabled: true, ipfilter: true }
",
    );

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let of_guest = Scope::firewall(args.text("vmid").and_then(|id| id.parse().ok()));
    let of_node = match args.text("node") {
        Some(node) => scope_of(&node_path(&node)),
        None => scope_of("/nodes"),
    };
    let of_vnet = match args.text("vnet") {
        Some(vnet) => scope_of(&vnet_path(&vnet)),
        None => VNETS.scope(),
    };
    match args.text("scope").as_deref() {
        Some("cluster") => vec![scope_of(CLUSTER_PATH)],
        Some("node") => vec![of_node],
        Some("guest") => vec![of_guest],
        Some("vnet") => vec![of_vnet],
        _ => vec![scope_of(CLUSTER_PATH), of_node, of_guest, of_vnet],
    }
}

fn node_path(node: &str) -> String {
    format!("/nodes/{node}/firewall/options")
}

fn vnet_path(vnet: &str) -> String {
    format!("{}/firewall/options", VNETS.object(vnet).path())
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Level {
    Cluster,
    Node,
    Guest,
    Vnet,
}

impl Level {
    fn options(self) -> &'static str {
        match self {
            Self::Cluster => "enable policy_in policy_out policy_forward ebtables log_ratelimit",
            Self::Node => {
                "enable log_level_in log_level_out log_level_forward ndp nftables nosmurfs smurf_log_level tcpflags \
                 tcp_flags_log_level log_nf_conntrack nf_conntrack_allow_invalid nf_conntrack_helpers \
                 nf_conntrack_max nf_conntrack_tcp_timeout_established nf_conntrack_tcp_timeout_syn_recv \
                 protection_synflood protection_synflood_rate protection_synflood_burst"
            }
            Self::Guest => {
                "enable policy_in policy_out log_level_in log_level_out dhcp ndp radv macfilter ipfilter"
            }
            Self::Vnet => "enable policy_forward log_level_forward",
        }
    }
}

/// Turns the firewall of the cluster, a node, a guest or a vnet on or off, and sets its options.
///
/// Nothing is filtered until the cluster's is on. A change that may shut this machine or a node out of a node's API or
/// SSH is refused. A value that you give is stored even if it is PVE's default.
#[derive(Deserialize, JsonSchema)]
struct Options {
    /// Whose options they are. `node` takes `node`, `vnet` takes `vnet`, and `guest` is the host's guest.
    scope: Level,
    /// The guest's id. Defaults to the host's `pve_vmid`.
    vmid: Option<Vmid>,
    /// The guest's name. Defaults to the inventory name.
    name: Option<String>,
    /// The node.
    node: Option<String>,
    /// The vnet, which must have been applied. It needs PVE 8.3.
    vnet: Option<String>,
    /// Whether it is on. By default only a node's is. A guest's also needs `firewall` on each NIC.
    enabled: Option<bool>,
    /// Cluster and guest: `ACCEPT`, `DROP` or `REJECT`, for what comes in and matches no rule. PVE's default is `DROP`.
    policy_in: Option<String>,
    /// Cluster and guest: the same for what goes out. PVE's default is `ACCEPT`.
    policy_out: Option<String>,
    /// Cluster and vnet: `ACCEPT` or `DROP`, for what is forwarded. It needs PVE 8.3, and works only with `nftables`.
    policy_forward: Option<String>,
    /// Cluster: whether guests' traffic is filtered by MAC address and protocol too.
    ebtables: Option<bool>,
    /// Cluster: the limit on logging, as a map of `enable`, `rate` and `burst`.
    log_ratelimit: Option<Map>,
    /// Node and guest: the log level for what the input policy refuses, such as `info` or `nolog`.
    log_level_in: Option<String>,
    /// Node and guest: the same for the output policy.
    log_level_out: Option<String>,
    /// Node and vnet: the same for the forward policy. It needs PVE 8.3.
    log_level_forward: Option<String>,
    /// Node and guest: let IPv6 neighbour discovery through.
    ndp: Option<bool>,
    /// Guest: let DHCP through.
    dhcp: Option<bool>,
    /// Guest: let it send router advertisements.
    radv: Option<bool>,
    /// Guest: drop what it sends from another MAC address.
    macfilter: Option<bool>,
    /// Guest: drop what it sends from an address that is not in the NIC's `ipfilter-netN` set.
    ipfilter: Option<bool>,
    /// Node: filter with nftables. It needs PVE 8.2.
    nftables: Option<bool>,
    /// Node: drop packets from broadcast addresses.
    nosmurfs: Option<bool>,
    /// Node: the log level for those.
    smurf_log_level: Option<String>,
    /// Node: drop packets with impossible TCP flags.
    tcpflags: Option<bool>,
    /// Node: the log level for those.
    tcp_flags_log_level: Option<String>,
    /// Node: log connection tracking.
    log_nf_conntrack: Option<bool>,
    /// Node: forward packets that connection tracking finds invalid.
    nf_conntrack_allow_invalid: Option<bool>,
    /// Node: all protocols that get a tracking helper, such as `ftp`.
    nf_conntrack_helpers: Option<Vec<String>>,
    /// Node: the most connections to track.
    nf_conntrack_max: Option<Number>,
    /// Node: for how many seconds an idle connection is tracked.
    nf_conntrack_tcp_timeout_established: Option<Number>,
    /// Node: for how many seconds a half-open connection is tracked.
    nf_conntrack_tcp_timeout_syn_recv: Option<Number>,
    /// Node: limit the new connections from one address.
    protection_synflood: Option<bool>,
    /// Node: that limit, per second.
    protection_synflood_rate: Option<Number>,
    /// Node: how many may come at once.
    protection_synflood_burst: Option<Number>,
}

impl Options {
    fn fields(&self) -> Json {
        json!({
            "enable": self.enabled, "policy_in": self.policy_in, "policy_out": self.policy_out,
            "policy_forward": self.policy_forward, "ebtables": self.ebtables, RATE_LIMIT: self.log_ratelimit,
            "log_level_in": self.log_level_in, "log_level_out": self.log_level_out,
            "log_level_forward": self.log_level_forward, "ndp": self.ndp, "dhcp": self.dhcp, "radv": self.radv,
            "macfilter": self.macfilter, "ipfilter": self.ipfilter, "nftables": self.nftables,
            "nosmurfs": self.nosmurfs, "smurf_log_level": self.smurf_log_level, "tcpflags": self.tcpflags,
            "tcp_flags_log_level": self.tcp_flags_log_level, "log_nf_conntrack": self.log_nf_conntrack,
            "nf_conntrack_allow_invalid": self.nf_conntrack_allow_invalid,
            "nf_conntrack_helpers": self.nf_conntrack_helpers, "nf_conntrack_max": self.nf_conntrack_max,
            "nf_conntrack_tcp_timeout_established": self.nf_conntrack_tcp_timeout_established,
            "nf_conntrack_tcp_timeout_syn_recv": self.nf_conntrack_tcp_timeout_syn_recv,
            "protection_synflood": self.protection_synflood,
            "protection_synflood_rate": self.protection_synflood_rate,
            "protection_synflood_burst": self.protection_synflood_burst,
        })
    }

    fn page(&self, owner: &str, path: &str, privilege: (String, &'static str)) -> Object {
        let mut page = OPTIONS.page(&format!("firewall of {owner}"), path, self.fields());
        page.requires.push(privilege);
        page
    }

    async fn wanted(&self, observer: &Observer, pve: &Pve<'_>) -> Result<(Object, Report)> {
        if self.scope == Level::Guest {
            let selector = GuestSelector {
                vmid: self.vmid,
                name: self.name.clone(),
                node: None,
            };
            let (search, guest) = any_guest(&selector, observer).await?;
            let guest = guest.ok_or_else(|| search.absent())?;
            let privilege = (guest.acl(), "VM.Config.Network");
            let page = self.page(
                &guest.to_string(),
                &guest.path("/firewall/options"),
                privilege,
            );
            return Ok((page, Report::about(guest.subject())));
        }
        let page = if let Some(node) = &self.node {
            let node = pve.node(node).await.at("node")?.name;
            let privilege = (format!("/nodes/{node}"), "Sys.Modify");
            self.page(
                &format!("node {node}"),
                &node_path(node.as_str()),
                privilege,
            )
        } else if let Some(name) = &self.vnet {
            let checked = pve
                .require_version(VNET_FIREWALL_SINCE, "a vnet's firewall")
                .await;
            checked.at("scope")?;
            VNET.must_exist(pve, name).await.at("vnet")?;
            let zone = VNET.find(pve, name).await?.map(|vnet| field(&vnet, "zone"));
            let privilege = (
                format!("/sdn/zones/{}/{name}", zone.unwrap_or_default()),
                "SDN.Allocate",
            );
            self.page(&format!("vnet {name}"), &vnet_path(name), privilege)
        } else {
            self.page("the cluster", CLUSTER_PATH, ("/".to_owned(), "Sys.Modify"))
        };
        Ok((page, Report::new()))
    }
}

/// The web UI writes the limit's `enable` without its key.
fn name_every_key(options: &mut Json) {
    if let Some(Json::String(limit)) = options.get_mut(RATE_LIMIT) {
        let named = limit.split(',').map(|part| {
            let key = if part.contains('=') { "" } else { "enable=" };
            format!("{key}{part}")
        });
        *limit = named.collect::<Vec<_>>().join(",");
    }
}

impl Module for Options {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let Self {
            vmid, name, node, ..
        } = self;
        refuse_arguments([
            (
                (self.scope == Level::Node) != node.is_some(),
                if node.is_some() { "node" } else { "scope" },
                "`node` and `scope: node` go together",
            ),
            (
                (self.scope == Level::Vnet) != self.vnet.is_some(),
                if self.vnet.is_some() { "vnet" } else { "scope" },
                "`vnet` and `scope: vnet` go together",
            ),
            (
                self.scope != Level::Guest && (vmid.is_some() || name.is_some()),
                if vmid.is_some() { "vmid" } else { "name" },
                "`vmid` and `name` name a guest, and need `scope: guest`",
            ),
        ])?;
        let choice = format!("`scope: {}`", word_of(&self.scope));
        check_belonging(&self.fields(), self.scope.options(), &choice)?;
        check_values(&self.fields(), RULES)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let (page, report) = self.wanted(observer, &pve).await?;
        let mut current = match page.read_page(&pve).await {
            Err(error) if error.pve_said("invalid vnet") => {
                let error = Error::setup(format!("there is no {} until it is applied", page.name));
                return Err(error.help("let `sdn_apply` come first").at("vnet"));
            }
            current => current?,
        };
        name_every_key(&mut current);
        let mut observed = page.compare_with(observer, Some(current)).await?;
        // What an unset option means differs between PVE's two firewalls, and from what its schema says.
        observed.literal = true;
        observed.complete_map(RATE_LIMIT, "enable", 1);
        observed.report = report;
        observed.check_lockout(&pve).await?;
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
