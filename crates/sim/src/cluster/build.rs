//! Checks a cluster file and turns it into a world.

use std::collections::BTreeMap;

use super::{Cluster, GuestKind, GuestSpec, TokenSpec, VolumeSpec};
use crate::error::{Failure, Outcome, die};
use crate::schema::formats;
use crate::world::property::{self, Drive};
use crate::world::{Access, Guest, NewVolume, Node, Snapshot, World, cloudinit, unix_time};
use crate::{Config, Version};

/// The world at its start, with no guest booted yet: booting reads snippets, which are files.
pub(crate) fn build(cluster: &Cluster, version: Version, seed: u64) -> Outcome<World> {
    let mut world = World::new(cluster, version, Access::new(cluster, version)?, seed);
    add_nodes(&mut world, cluster)?;
    add_storages(&mut world, cluster)?;
    add_secrets(&mut world, cluster)?;
    let templates = cluster
        .templates
        .clone()
        .unwrap_or_else(|| default_template(cluster).into_iter().collect());
    for mut template in templates {
        template.config.set("template", "1");
        add_guest(&mut world, &template)?;
    }
    for guest in &cluster.guests {
        add_guest(&mut world, guest)?;
    }
    for volume in &cluster.volumes {
        add_volume(&mut world, volume)
            .map_err(|e| e.after(&format!("volume '{}': ", volume.volid)))?;
    }
    Ok(world)
}

fn add_nodes(world: &mut World, cluster: &Cluster) -> Outcome {
    if cluster.nodes.is_empty() {
        return die("`nodes` is empty; a cluster needs at least one");
    }
    for (index, spec) in cluster.nodes.iter().enumerate() {
        formats::node(&spec.name)
            .or_else(|problem| die(format!("node '{}': {problem}", spec.name)))?;
        let mut spec = spec.clone();
        spec.address
            .get_or_insert_with(|| format!("192.0.2.{}", 11 + index % 240));
        let name = spec.name.clone();
        if world.nodes.insert(name.clone(), Node::new(spec)).is_some() {
            return die(format!("node '{name}' is listed twice"));
        }
    }
    Ok(())
}

fn add_storages(world: &mut World, cluster: &Cluster) -> Outcome {
    for spec in &cluster.storages {
        let wrong = |problem: String| Failure::died(format!("storage '{}': {problem}", spec.name));
        formats::storage_id(&spec.name).map_err(wrong)?;
        for content in &spec.content {
            formats::content(content).map_err(wrong)?;
        }
        if let Some(node) = spec
            .nodes
            .iter()
            .chain(&spec.inactive_on)
            .find(|node| !world.nodes.contains_key(*node))
        {
            return Err(wrong(format!("there is no node '{node}'")));
        }
        let mut paths = spec.path.iter().chain(spec.content_dirs.values());
        if let Some(path) = paths.find(|path| path.split('/').any(|part| part == "..")) {
            return Err(wrong(format!("'{path}' may not contain '..'")));
        }
        let mut spec = spec.clone();
        if world.version < Version(8, 2) {
            spec.content.retain(|content| content != "import");
        }
        if let Some(twin) = world.storages.insert(spec.name.clone(), spec) {
            return die(format!("storage '{}' is listed twice", twin.name));
        }
    }
    Ok(())
}

fn add_secrets(world: &mut World, cluster: &Cluster) -> Outcome {
    // Not from the seed: a served simulator should not have secrets that anyone can work out.
    let mut random = fastrand::Rng::new();
    let root = world.access.users.entry("root@pam".into()).or_default();
    root.tokens.entry("sim".into()).or_insert(TokenSpec {
        privsep: false,
        ..TokenSpec::default()
    });
    for user in world.access.users.values_mut() {
        user.password
            .get_or_insert_with(|| property::uuid(&mut random));
        for token in user.tokens.values_mut() {
            token
                .secret
                .get_or_insert_with(|| property::uuid(&mut random));
        }
    }
    match world.access.token(&cluster.login) {
        Some(_) => Ok(()),
        None => die(format!(
            "`login` is '{}', which is not a USER@REALM!TOKEN under `users`",
            cluster.login
        )),
    }
}

fn default_template(cluster: &Cluster) -> Option<GuestSpec> {
    let node = cluster.nodes.first()?;
    let usable = || {
        cluster
            .storages
            .iter()
            .filter(|s| s.holds("images") && s.is_on(&node.name) && !s.disabled)
    };
    let storage = &usable()
        .find(|storage| storage.is_shared())
        .or_else(|| usable().next())?
        .name;
    if cluster.guests.iter().any(|guest| guest.vmid == 9000) {
        return None;
    }
    let mut config = Config::default();
    for (key, value) in [
        ("agent", "1"),
        ("boot", "order=scsi0"),
        ("cores", "1"),
        ("ide2", &format!("{storage}:cloudinit")),
        ("memory", "1024"),
        ("name", "debian-12"),
        (
            "net0",
            &format!(
                "virtio,bridge={}",
                node.bridges.first().map_or("vmbr0", String::as_str)
            ),
        ),
        ("ostype", "l26"),
        ("scsi0", &format!("{storage}:3")),
        ("scsihw", "virtio-scsi-single"),
    ] {
        config.set(key, value);
    }
    Some(GuestSpec {
        vmid: 9000,
        config,
        ..GuestSpec::default()
    })
}

fn node_or_first(world: &World, node: Option<&String>) -> Outcome<String> {
    match node.or(world.nodes.keys().next()) {
        Some(node) if world.nodes.contains_key(node) => Ok(node.clone()),
        node => die(format!(
            "there is no node '{}'",
            node.map_or("", String::as_str)
        )),
    }
}

fn add_volume(world: &mut World, spec: &VolumeSpec) -> Outcome {
    let node = node_or_first(world, spec.node.as_ref())?;
    let size = property::parse_size(spec.size.as_deref().unwrap_or("4M"));
    world.adopt_volume(
        &node,
        &spec.volid,
        size.ok_or_else(|| Failure::died("`size` is not a disk size"))?,
    )
}

/// Adds a guest and its volumes. One that is to run is marked as running, and still has to be booted.
pub(crate) fn add_guest(world: &mut World, spec: &GuestSpec) -> Outcome {
    let guest = make_guest(world, spec).map_err(|e| e.after(&format!("guest {}: ", spec.vmid)))?;
    world.insert_guest(guest);
    Ok(())
}

fn make_guest(world: &mut World, spec: &GuestSpec) -> Outcome<Guest> {
    if formats::vmid(&spec.vmid.to_string()).is_err() {
        return die("`vmid` must be from 100 to 999999999");
    }
    if world.guests.contains_key(&spec.vmid) {
        return die("that VMID is taken");
    }
    let node = node_or_first(world, spec.node.as_ref())?;
    let mut guest = Guest::new(spec.vmid, spec.kind, &node, spec.config.clone());
    if let Some(name) = &spec.name {
        guest.config.set(guest.name_key(), name);
    }
    for (key, value) in &guest.config.clone() {
        if property::is_drive(key)
            || property::slot(key, "unused").is_some()
            || property::is_mount(key)
        {
            let drive = make_drive(world, &guest, Drive::parse(value))
                .map_err(|e| e.after(&format!("{key}: ")))?;
            guest.config.set(key, drive.to_string());
        } else if spec.kind == GuestKind::Qemu && property::slot(key, "net").is_some() {
            guest.config.set(key, world.nic_with_mac(value, false));
        } else if property::slot(key, "net").is_some() {
            guest.config.set(key, world.veth_with_mac(value, false));
        } else if key == "cipassword" && !cloudinit::is_hash(value) {
            guest
                .config
                .set(key, cloudinit::hash_password(value, &mut world.random));
        }
    }
    if spec.kind == GuestKind::Qemu {
        world.add_identity(&mut guest.config);
    }
    for node in &spec.replicated_to {
        world.node(node)?;
    }
    if let Some(pool) = &spec.pool {
        world.pools.entry(pool.clone()).or_default();
    }
    let mut snapshots = BTreeMap::new();
    for name in &spec.snapshots {
        snapshots.insert(
            name.clone(),
            Snapshot::of(&guest.config, "", unix_time(), false),
        );
        guest.config.set("parent", name);
    }
    Ok(Guest {
        running: spec.running,
        pool: spec.pool.clone(),
        ha: spec.ha,
        replicated_to: spec.replicated_to.clone(),
        pending: spec.pending.clone(),
        behaviour: spec.behaviour.clone(),
        snapshots,
        ..guest
    })
}

fn make_drive(world: &mut World, guest: &Guest, mut drive: Drive) -> Outcome<Drive> {
    let Some((storage, name)) = drive
        .file
        .split_once(':')
        .filter(|_| !drive.file.starts_with('/'))
    else {
        return Ok(drive);
    };
    let storage = storage.to_owned();
    if name == "cloudinit" {
        drive.file =
            world.create_volume(&guest.node, &storage, &NewVolume::cloudinit(guest.vmid))?;
        drive.options.set("media", "cdrom");
    } else if let Some(size) = drive.requested_size() {
        let on_files = world.storage(&storage)?.has_files() && guest.kind == GuestKind::Qemu;
        let format = drive
            .options
            .remove("format")
            .or(on_files.then(|| "qcow2".to_owned()));
        let volume = NewVolume {
            format,
            for_container: guest.kind == GuestKind::Lxc,
            ..NewVolume::disk(guest.vmid, size)
        };
        drive.file = world.create_volume(&guest.node, &storage, &volume)?;
        if guest.is_template() {
            drive.file = world.make_base(&guest.node, &drive.file)?;
        }
        drive.set_size(size);
    } else if !drive.is_medium() && world.volume(&guest.node, &drive.file).is_none() {
        world.adopt_volume(
            &guest.node,
            &drive.file,
            drive.size().unwrap_or(cloudinit::DRIVE_SIZE),
        )?;
    }
    Ok(drive)
}
