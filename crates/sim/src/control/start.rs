//! Builds a cluster and starts serving it on a thread of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{Address, Command, Control, Handle};
use crate::error::Outcome;
use crate::http::{self, Certificates};
use crate::runtime::Sim;
use crate::world::{Files, World};
use crate::{Cluster, Error, Fault, Layout, Version, cluster, state_file};

/// What to simulate, and where.
#[derive(Clone, Debug)]
pub struct Options {
    pub cluster: Cluster,
    /// Overrides the version in the cluster file or the state file.
    pub version: Option<Version>,
    /// Multiplies every simulated duration.
    pub time_scale: f64,
    /// Fixes MACs, UUIDs and the choices of fault rules.
    pub seed: u64,
    /// Port 0 picks a free one.
    pub listen: SocketAddr,
    /// Gives the other nodes free ports of their own.
    pub listener_per_node: bool,
    /// Where file storages are kept. By default, a temporary directory.
    pub root: Option<PathBuf>,
    pub layout: Layout,
    /// Replaces `cluster` if it exists, and is written by [`Handle::stop`].
    pub state_file: Option<PathBuf>,
    /// Rules besides those in the cluster file.
    pub faults: Vec<Fault>,
    /// Keeps the request log.
    pub record: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cluster: Cluster::default(),
            version: None,
            time_scale: 1.0,
            seed: 0,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            listener_per_node: false,
            root: None,
            layout: Layout::default(),
            state_file: None,
            faults: Vec::new(),
            record: true,
        }
    }
}

/// The way in: see [`Simulator::start`].
pub struct Simulator;

impl Simulator {
    /// Starts a simulated cluster, and returns once it accepts connections.
    pub fn start(options: Options) -> Result<Handle, Error> {
        if !(options.time_scale.is_finite() && options.time_scale >= 0.0) {
            let scale = options.time_scale;
            return Err(Error::Invalid(format!(
                "the time scale is {scale}; it must be 0 or more, such as 0.1"
            )));
        }
        let (root, scratch) = make_root(options.root.as_ref())?;
        let files = Files {
            root,
            layout: options.layout,
        };
        let state_file = options.state_file.clone();
        let (commands, inbox) = unbounded_channel();
        let (ready, started) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("simulator".into())
            .spawn(move || run(&options, files, inbox, &ready))
            .map_err(Error::io("start the simulator's thread"))?;
        let address = started
            .recv()
            .map_err(|_| Error::Invalid("the simulator crashed while starting".into()))??;
        Ok(Handle {
            control: Control { commands },
            address,
            state_file,
            thread: Some(thread),
            _scratch: scratch,
        })
    }
}

fn make_root(root: Option<&PathBuf>) -> Result<(PathBuf, Option<tempfile::TempDir>), Error> {
    if let Some(root) = root {
        let made = std::fs::create_dir_all(root).and_then(|()| std::path::absolute(root));
        return Ok((
            made.map_err(Error::io(format!(
                "use {} as the simulator's root",
                root.display()
            )))?,
            None,
        ));
    }
    let scratch = tempfile::Builder::new().prefix("pvbook-sim-").tempdir();
    let scratch = scratch.map_err(Error::io("make a temporary directory for the simulator"))?;
    Ok((scratch.path().to_owned(), Some(scratch)))
}

fn run(
    options: &Options,
    files: Files,
    mut inbox: UnboundedReceiver<Command>,
    ready: &mpsc::Sender<Result<Address, Error>>,
) {
    let runtime = match tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()
    {
        Ok(runtime) => runtime,
        Err(cause) => return drop(ready.send(Err(Error::io("start the simulator")(cause)))),
    };
    let tasks = tokio::task::LocalSet::new();
    tasks.block_on(&runtime, async {
        let (sim, address) = match open(options, files) {
            Ok(opened) => opened,
            Err(error) => return drop(ready.send(Err(error))),
        };
        // The listeners begin to listen on their first turn.
        tokio::task::yield_now().await;
        let _ = ready.send(Ok(address));
        while let Some(Command::Run(work)) = inbox.recv().await {
            tokio::task::spawn_local(work(Rc::clone(&sim)));
        }
    });
    // Before the runtime, which waits for hooks: one may be waiting for an answer from here.
    drop((inbox, tasks));
}

fn make_world(options: &Options, files: &Files) -> Result<World, Error> {
    let prepare = |world: &World| {
        files.prepare(world).map_err(Error::io(format!(
            "make the storage directories in {}",
            files.root.display()
        )))
    };
    if let Some(saved) = options
        .state_file
        .as_deref()
        .map(state_file::load)
        .transpose()?
        .flatten()
    {
        let mut world = saved.world;
        world.version = options.version.unwrap_or(world.version);
        // Not the seed alone, which would hand out the last run's MACs again.
        world.runs += 1;
        for guest in world.guests.values_mut() {
            world.objects.add_replication_jobs(guest);
        }
        world.random = fastrand::Rng::with_seed(options.seed ^ world.runs.rotate_right(16));
        prepare(&world)?;
        saved
            .files
            .iter()
            .try_for_each(|file| file.restore(&world, files))?;
        return Ok(world);
    }
    let invalid = |failure| {
        Error::Invalid(format!(
            "cannot simulate this cluster: {}",
            Error::from(failure)
        ))
    };
    let version = options.version.unwrap_or(options.cluster.pve_version);
    let mut world = cluster::build(&options.cluster, version, options.seed).map_err(invalid)?;
    prepare(&world)?;
    write_files(&options.cluster, &world, files).map_err(invalid)?;
    let running: Vec<u32> = world
        .guests
        .values()
        .filter(|guest| guest.running)
        .map(|guest| guest.vmid)
        .collect();
    running
        .into_iter()
        .try_for_each(|vmid| world.boot_long_ago(files, vmid))
        .map_err(invalid)?;
    Ok(world)
}

fn write_files(cluster: &Cluster, world: &World, files: &Files) -> Outcome {
    for file in &cluster.files {
        let storage = world.storage_holding(&file.volid)?;
        file.node
            .iter()
            .try_for_each(|node| world.node(node).map(drop))?;
        let wanted = |node: &&String| {
            file.node
                .as_ref()
                .map_or(storage.is_on(node), |only| only == *node)
        };
        for node in world.nodes.keys().filter(wanted) {
            files.write(world, node, &file.volid, file.content.as_bytes())?;
        }
    }
    Ok(())
}

fn open(options: &Options, files: Files) -> Result<(Rc<Sim>, Address), Error> {
    let mut world = make_world(options, &files)?;
    world.report_everything();
    let secret = world
        .access
        .token(&world.access.login)
        .and_then(|token| token.secret.as_deref());
    let token = format!("{}={}", world.access.login, secret.unwrap_or_default());
    let mut nodes: Vec<String> = world.nodes.keys().cloned().collect();
    if !options.listener_per_node {
        // The only way in should not be a node that is down from the start.
        nodes.sort_by_key(|node| !world.is_online(node));
    }
    let listening = if options.listener_per_node {
        nodes.len()
    } else {
        1
    };
    let Certificates {
        ca_pem,
        mut fingerprints,
        acceptors,
    } = Certificates::new(&nodes, listening, options.listen.ip()).map_err(|cause| {
        Error::Invalid(format!("cannot make the simulator's certificates: {cause}"))
    })?;
    let sim = Sim::new(
        world,
        files.clone(),
        options,
        nodes.iter().cloned().zip(fingerprints.clone()).collect(),
    );
    fingerprints.truncate(listening);

    let mut urls = Vec::new();
    for (node, tls) in nodes.iter().zip(acceptors) {
        let wanted = if urls.is_empty() {
            options.listen
        } else {
            (options.listen.ip(), 0).into()
        };
        let bound = http::bind(wanted).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(Error::io(format!("listen on {wanted}")))?;
        urls.push(format!("https://{address}"));
        let serving = http::serve(Rc::clone(&sim), node.clone(), socket, tls);
        tokio::task::spawn_local(async move {
            if let Err(cause) = serving.await {
                tracing::error!(%address, %cause, "simulator: cannot listen");
            }
        });
    }
    let version = sim.version;
    Ok((
        sim,
        Address {
            urls,
            fingerprints,
            ca_pem,
            token,
            version,
            nodes,
            files,
        },
    ))
}
