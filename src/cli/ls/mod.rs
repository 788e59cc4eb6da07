//! `pvbook ls`: a table of the cluster's guests. It only reads.

mod filters;
mod read;
mod row;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use pvbook_cluster::guest::fleet::{FleetName, Roster};
use pvbook_pve::{Client, Connection};

use super::hosts::{Hosts, WholeInventoryFlags};
use super::load::rendered;
use super::simulation::{SimFlags, Simulation};
use super::{Exit, Failure, block_on, settings};
use crate::config::Settings;
use crate::inventory::{Reach, listing::Cluster};
use crate::{playbook, report, run};
use filters::Filters;
use read::Reader;
use row::Row;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filters: Filters,
    /// `json` prints one line for each guest
    #[arg(long, value_enum, default_value = "text")]
    output: Output,
    /// How long to spend on asking guests for addresses that their settings do not give; 0 asks none
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    agent_timeout: u32,
    #[command(flatten)]
    inventory: WholeInventoryFlags,
    /// Variables that beat the inventory's: key=value, YAML, JSON or @FILE
    #[arg(short, long, value_name = "VARS")]
    extra_vars: Vec<String>,
    #[command(flatten)]
    sim: SimFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

/// A cluster to list.
struct Site {
    connection: Connection,
    /// The fleets that the inventory has only on other clusters. A fleet of such a name here is somebody else's.
    fleets_elsewhere: BTreeSet<FleetName>,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let settings = settings()?;
    let simulation = args.sim.start()?;
    let reach = simulation.as_ref().map_or(Reach::Real, Simulation::reach);
    let listed = block_on(list(args, &settings, reach));
    if let Some(simulation) = simulation {
        simulation.stop()?;
    }
    listed.map(|()| Exit::Done)
}

async fn list(args: &Args, settings: &Settings, reach: Reach) -> Result<(), Failure> {
    let (sites, roster) = load(args, settings, reach).await?;
    let mut clusters = Vec::new();
    let mut failures = Vec::new();
    for site in &sites {
        let client = Client::new(&site.connection)?;
        match Cluster::read_all(&client, false).await {
            Ok(cluster) => clusters.push((site, client, cluster)),
            Err(error) => failures.push(format!("cannot list the guests: {error}")),
        }
    }
    if failures.is_empty() {
        let clusters: Vec<_> = clusters.iter().map(|(_, _, cluster)| cluster).collect();
        args.filters.check_names(&clusters)?;
    }

    let mut rows = Vec::new();
    for (site, client, cluster) in &clusters {
        let reader = Reader::new(site, client, cluster, &roster, &args.filters);
        let agent_timeout = Duration::from_secs(args.agent_timeout.into());
        let found = reader.rows(agent_timeout).await;
        add_new(&mut rows, found);
    }
    if !clusters.is_empty() {
        print(rows, args.output);
    }
    if failures.is_empty() {
        Ok(())
    } else {
        Err(Failure::several(failures))
    }
}

async fn load(
    args: &Args,
    settings: &Settings,
    reach: Reach,
) -> Result<(Vec<Site>, Roster), Failure> {
    let inventory = args.inventory.load(settings, reach.clone()).await;
    report::source_warnings();
    let inventory = inventory?;
    let extra_vars = playbook::extra_vars(&args.extra_vars).map_err(rendered)?;
    let hosts = Hosts::new(inventory, extra_vars.clone());
    let sites = match reach {
        Reach::Simulated(connection) => vec![Site {
            connection,
            fleets_elsewhere: BTreeSet::new(),
        }],
        Reach::Real | Reach::Offline => sites(&hosts)?,
    };
    let roster = run::roster_of(hosts.into_inventory(), Arc::new(extra_vars));
    Ok((sites, roster.map_err(rendered)?))
}

fn sites(hosts: &Hosts) -> Result<Vec<Site>, Failure> {
    let connections = hosts.connections().map_err(rendered)?;
    let mut fleets = HashMap::new();
    if connections.len() > 1 {
        fleets = hosts.connections_of_fleets().map_err(rendered)?;
    }
    let site = |connection: Connection| {
        let is_here =
            |other: &Connection| other.urls.iter().any(|url| connection.urls.contains(url));
        let elsewhere = fleets
            .iter()
            .filter(|(_, theirs)| !theirs.iter().any(is_here));
        Site {
            fleets_elsewhere: elsewhere.map(|(fleet, _)| fleet.clone()).collect(),
            connection,
        }
    };
    Ok(connections.into_iter().map(site).collect())
}

/// Two connections may lead to one cluster, whose guests are then listed once.
fn add_new<'a>(rows: &mut Vec<Row<'a>>, found: Vec<Row<'a>>) {
    let known: HashMap<_, _> = rows.iter().map(Row::identity).zip(0..).collect();
    for row in found {
        let same = known.get(&row.identity());
        match same.and_then(|index: &usize| rows.get_mut(*index)) {
            Some(same) => same.ownership = same.ownership.max(row.ownership),
            None => rows.push(row),
        }
    }
}

fn print(rows: Vec<Row>, output: Output) {
    if output == Output::Json {
        return rows.iter().map(Row::to_json).for_each(report::json_line);
    }
    let mut headings = row::HEADINGS.to_vec();
    let mut cells: Vec<Vec<String>> = rows.iter().map(Row::cells).collect();
    if rows
        .windows(2)
        .any(|pair| matches!(pair, [one, other] if one.cluster != other.cluster))
    {
        headings.push("CLUSTER");
        for (cells, row) in cells.iter_mut().zip(rows) {
            cells.push(row.cluster);
        }
    }
    report::table(&headings, &cells);
}
