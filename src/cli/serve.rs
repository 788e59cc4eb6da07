//! `pvbook sim serve`: the simulator on its own, for any client.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use pvbook_sim::{Fault, Layout, Options, Request, Simulator, Version};
use serde_json::json;

use super::{Exit, Failure, block_on, simulation};
use crate::report;
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    /// The address and port to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    /// The directory that holds the file storages [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// The Proxmox VE version to simulate
    #[arg(long, value_name = "VERSION")]
    pve_version: Option<Version>,
    /// Multiply simulated durations by X
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = simulation::time_scale)]
    time_scale: f64,
    /// Start from this cluster file, such as one from `pvbook sim capture`
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// The seed of the simulator's random choices
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Inject a fault, such as 596,method=POST,path=/clone,nth=2
    #[arg(long, value_name = "RULE")]
    fault: Vec<Fault>,
    /// Go on from this file if it exists, and save the cluster in it on Ctrl-C
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// On Ctrl-C, list the requests that were served in this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port_alone = text
        .trim_start_matches(':')
        .parse::<u16>()
        .ok()
        .map(|port| (Ipv4Addr::LOCALHOST, port).into());
    port_alone
        .or_else(|| text.to_socket_addrs().ok()?.next())
        .ok_or("expected PORT or ADDRESS:PORT")
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let defaults = Options::default();
    // Made first, so that a bad path costs no recording.
    let log = args
        .requests
        .as_deref()
        .map(|path| File::create(path).map_err(|cause| unwritable(path, &cause)));
    let log = log.transpose()?;
    let handle = Simulator::start(Options {
        cluster: simulation::cluster(args.cluster.as_deref())?,
        version: args.pve_version,
        time_scale: args.time_scale,
        seed: args.seed.unwrap_or(defaults.seed),
        listen: args.listen,
        root: args.root.as_deref().map(std::path::absolute).transpose()?,
        layout: Layout::Shared,
        state_file: args.state.clone(),
        faults: args.fault.clone(),
        record: log.is_some(),
        ..defaults
    })?;
    block_on(async {
        // Before the greeting, as whoever reads it may signal at once.
        let mut signals = Signals::listen()?;
        let greeting = json!({"url": handle.url(), "token": handle.token(), "fingerprint": handle.fingerprint()});
        report::out_verbatim(format!("{greeting}\n").as_bytes());
        signals.next().await;
        Ok(())
    })?;
    let requests = handle.requests();
    handle.stop()?;
    if let Some((file, path)) = log.zip(args.requests.as_deref()) {
        list(&requests, file).map_err(|cause| unwritable(path, &cause))?;
    }
    Ok(Exit::Done)
}

fn unwritable(path: &Path, cause: &io::Error) -> String {
    format!("cannot write {}: {cause}", path.display())
}

/// Parameters are left out, as any of them may be a secret.
fn list(requests: &[Request], file: File) -> io::Result<()> {
    let mut file = BufWriter::new(file);
    for Request {
        received,
        connection,
        method,
        path,
        status,
        ..
    } in requests
    {
        let seconds = received.as_secs_f64();
        let line = json!({"seconds": seconds, "connection": connection, "method": method, "path": path, "status": status});
        writeln!(file, "{line}")?;
    }
    file.flush()
}
