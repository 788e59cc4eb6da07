//! A playbook while it is being generated.
//!
//! Names come from small pools, and the draft keeps a rough idea of what its tasks have made so far. So a task
//! mostly uses what exists, and now and then what was removed or never made. That idea only steers the choices:
//! nothing is asserted from it, and it may be wrong.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use pvbook_sim::Version;
use serde_json::{Value, json};

use super::compare::ANY_HOST;
use super::generators::{self, Generator};
use super::scenario::{Playbook, Task};
use super::trial::Reach;

/// What a task can make for a later one to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Vm,
    Container,
    Template,
    Storage,
    Iso,
    Image,
    Archive,
    Snippet,
    Pool,
    BackupJob,
    User,
    Group,
    Role,
    Token,
    Zone,
    Vnet,
    HaGroup,
    HaRule,
    SecurityGroup,
    IpSet,
    Alias,
    /// This one and the next are named after their guest.
    Running,
    UnderHa,
    /// A disk, NIC, snapshot or the like, named `OWNER/NAME`. It goes when its owner does.
    Part,
}

/// How the tasks name their guests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// By their arguments, on localhost.
    Arguments,
    /// By the host of a play of one host.
    Hosts,
    /// By the hosts of a play for a group: what is drafted for `vm1` or `ct1` runs for its whole group.
    Groups,
}

#[derive(Clone, Copy)]
pub struct Guest {
    pub kind: Kind,
    pub name: &'static str,
}

impl Guest {
    /// `None` for a guest that takes the lowest free id.
    pub fn vmid(self) -> Option<u32> {
        match self.name {
            "vm1" => Some(101),
            "vm2" => Some(102),
            "vm3" => Some(103),
            "ct1" => Some(201),
            "ct2" => Some(202),
            _ => None,
        }
    }

    /// The module of this guest's kind, such as `ct_power` for `power`.
    pub fn module(self, verb: &str) -> String {
        let prefix = if self.kind == Kind::Vm { "vm" } else { "ct" };
        format!("{prefix}_{verb}")
    }

    pub fn part(self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }
}

/// A task's arguments, in which a null stands for one that is left out.
pub struct Call {
    /// `None` for a task that is about no host's guest.
    hosts: Option<&'static str>,
    args: Value,
}

impl From<Value> for Call {
    fn from(args: Value) -> Self {
        Self { hosts: None, args }
    }
}

/// A task whose result later tasks can read.
struct Registered {
    module: String,
    hosts: &'static str,
    variable: String,
}

pub struct Draft {
    pub version: Version,
    pub reach: Reach,
    pub style: Style,
    random: RefCell<Rng>,
    existing: RefCell<BTreeSet<(Kind, String)>>,
    last_named: RefCell<BTreeMap<Kind, &'static str>>,
    last_guest: Cell<Option<Guest>>,
    strategy: Cell<&'static str>,
    tasks: RefCell<Vec<Task>>,
    registered: RefCell<Vec<Registered>>,
}

impl Draft {
    /// The version is one that has the first subject, and the others too if there is such a one.
    pub fn new(seed: u64, subjects: &[&Generator]) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut versions = Version::ALL.to_vec();
        for subject in subjects {
            if versions.iter().any(|version| subject.suits(*version)) {
                versions.retain(|version| subject.suits(*version));
            }
        }
        let styles = [
            Style::Arguments,
            Style::Arguments,
            Style::Hosts,
            Style::Groups,
        ];
        let reaches = [Reach::Embedded, Reach::Embedded, Reach::Served];
        Self {
            version: random.choice(versions).unwrap(),
            reach: random.choice(reaches).unwrap(),
            style: random.choice(styles).unwrap(),
            random: RefCell::new(random),
            existing: RefCell::default(),
            last_named: RefCell::default(),
            last_guest: Cell::default(),
            strategy: Cell::new("linear"),
            tasks: RefCell::default(),
            registered: RefCell::default(),
        }
    }

    /// Tasks of the subject, of its family and of any module, each after those that make what it needs.
    pub fn playbook(&self, subject: &'static Generator) -> Playbook {
        self.strategy.set(self.pick(&["linear", "graph"]));
        self.registered.take();
        let family = generators::family_of(subject);
        let all = generators::all();
        let mut drawn = vec![subject; 2];
        for _ in 0..self.pick(&[3, 4, 5, 6, 8]) {
            let generator = if self.chance(50) {
                self.pick(&family)
            } else {
                self.pick(&all)
            };
            // A module that this version lacks can only fail, and one that only reads meets nothing after it.
            let is_dull = !generator.suits(self.version) || generator.spec().read_only;
            if !is_dull || self.chance(25) {
                drawn.push(generator);
            }
        }
        self.random.borrow_mut().shuffle(&mut drawn);
        for generator in drawn {
            self.add(generator.module, (generator.generate)(self));
        }
        // The last task reads what has become of a guest.
        if let Some(guest) = self.last_guest.take() {
            self.add(&guest.module("info"), self.on(guest, json!({})));
        }
        Playbook {
            strategy: self.strategy.get(),
            ignore_errors: self.chance(80),
            tasks: self.tasks.take(),
        }
    }

    pub fn add(&self, module: &str, call: impl Into<Call>) {
        let Call { hosts, mut args } = call.into();
        drop_nulls(&mut args);
        let mut body = json!({ module: args });
        let last_hosts = self.tasks.borrow().last().map(|task| task.hosts);
        let play_hosts = hosts.or(last_hosts).unwrap_or("localhost");
        if hosts.is_none() && matches!(play_hosts, "vms" | "cts") {
            // Under `graph`, hosts that each did this in their own time would race with each other's later tasks.
            if self.strategy.get() == "linear"
                && is_shareable(module, &body[module])
                && self.chance(30)
            {
                body["name"] = ANY_HOST.into();
            } else {
                body["run_once"] = true.into();
            }
        }
        if matches!(module, "vm_backup" | "ct_backup" | "vm_disk") {
            let mut registered = self.registered.borrow_mut();
            let variable = format!("result{}", registered.len());
            body["register"] = variable.clone().into();
            registered.push(Registered {
                module: module.to_owned(),
                hosts: play_hosts,
                variable,
            });
        }
        self.tasks.borrow_mut().push(Task {
            hosts: play_hosts,
            body,
        });
    }

    /// A template that reads a field of an earlier task of that module, if there is one.
    pub fn result_of(&self, module: &str, field: &str) -> Option<String> {
        let registered = self.registered.borrow();
        let earlier: Vec<_> = registered
            .iter()
            .filter(|task| task.module == module)
            .collect();
        let task = self.random.borrow_mut().choice(earlier)?;
        let host = match task.hosts {
            "vms" => "vm1",
            "cts" => "ct1",
            host => host,
        };
        Some(format!(
            "{{{{ hostvars.{host}.{}.{field} }}}}",
            task.variable
        ))
    }

    pub fn chance(&self, percent: u8) -> bool {
        self.random.borrow_mut().u8(..100) < percent
    }

    pub fn flag(&self) -> bool {
        self.chance(50)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        self.random.borrow_mut().choice(choices).unwrap().clone()
    }

    /// One of the choices in that share of the calls, and otherwise nothing.
    pub fn maybe<T: Clone>(&self, percent: u8, choices: &[T]) -> Option<T> {
        self.chance(percent).then(|| self.pick(choices))
    }

    pub fn node(&self) -> &'static str {
        self.pick(&["pve1", "pve1", "pve2", "pve2", "pve3"])
    }

    pub fn placement(&self) -> &'static str {
        if self.chance(25) { "auto" } else { self.node() }
    }

    pub fn since(&self, version: &str) -> bool {
        self.version >= version.parse().unwrap()
    }

    pub fn has(&self, kind: Kind, name: &str) -> bool {
        self.existing.borrow().contains(&(kind, name.to_owned()))
    }

    pub fn set(&self, kind: Kind, name: &str, exists: bool) {
        let mut existing = self.existing.borrow_mut();
        if exists {
            existing.insert((kind, name.to_owned()));
        } else if matches!(kind, Kind::Vm | Kind::Container) {
            existing.retain(|(_, other)| other.split('/').next() != Some(name));
        } else {
            existing.remove(&(kind, name.to_owned()));
        }
    }

    /// Whether the caller is to add a task that makes this. Now and then a missing thing is left missing.
    pub fn must_make(&self, kind: Kind, name: &str) -> bool {
        let makes = !self.has(kind, name) && self.chance(90);
        if makes {
            self.set(kind, name, true);
        }
        makes
    }

    /// Whether a task is to remove this, which is likely only if it exists. If not, the task makes or changes it.
    pub fn removes(&self, kind: Kind, name: &str) -> bool {
        let removes = self.chance(if self.has(kind, name) { 50 } else { 6 });
        self.set(kind, name, !removes);
        removes
    }

    /// A name of that kind, most often the one that was last used.
    pub fn name(&self, kind: Kind) -> &'static str {
        let last = self.last_named.borrow().get(&kind).copied();
        let name = match last {
            Some(last) if self.chance(70) => last,
            _ => self.pick(generators::names(kind, self.style)),
        };
        self.last_named.borrow_mut().insert(kind, name);
        name
    }

    /// Makes it likely that the next name of that kind is another one.
    pub fn avoid(&self, kind: Kind, name: &str) {
        let mut others = generators::names(kind, self.style).to_vec();
        others.retain(|other| *other != name);
        let other = self.pick(&others);
        self.last_named.borrow_mut().insert(kind, other);
    }

    /// A name of that kind, after a task that makes it if that is needed.
    pub fn need(&self, kind: Kind) -> &'static str {
        let name = self.name(kind);
        if self.must_make(kind, name) {
            generators::make(self, kind, name);
        }
        name
    }

    /// For an optional argument: mostly given if an earlier task named such a thing, even one that removed it.
    pub fn mention(&self, kind: Kind) -> Option<&'static str> {
        let last = self.last_named.borrow().get(&kind).copied();
        match last {
            Some(name) => self
                .chance(if self.has(kind, name) { 60 } else { 25 })
                .then_some(name),
            None => self.chance(12).then(|| self.need(kind)),
        }
    }

    /// A guest that exists and is no template, as a rule.
    pub fn guest(&self, kind: Kind) -> Guest {
        let guest = self.guest_or_template(kind);
        if self.has(Kind::Part, &guest.part("template")) && self.chance(80) {
            self.destroy(guest);
            self.set(kind, guest.name, true);
            generators::make(self, kind, guest.name);
        }
        guest
    }

    pub fn guest_or_template(&self, kind: Kind) -> Guest {
        Guest {
            kind,
            name: self.need(kind),
        }
    }

    fn destroy(&self, guest: Guest) {
        let args = json!({"stop": true, "detached_disks": true, "allow_template": true});
        self.add(&guest.module("destroy"), self.on(guest, args));
        self.set(guest.kind, guest.name, false);
    }

    pub fn any_guest(&self) -> Guest {
        self.guest(self.pick(&[Kind::Vm, Kind::Vm, Kind::Container]))
    }

    /// A guest for a task to make, which as a rule does not exist: it may just have been destroyed.
    pub fn new_guest(&self, kind: Kind) -> Guest {
        let guest = Guest {
            kind,
            name: self.name(kind),
        };
        if self.has(kind, guest.name) && self.chance(75) {
            self.destroy(guest);
        }
        self.set(kind, guest.name, true);
        guest
    }

    /// Adds a task that starts or stops the guest, as a rule, if that is needed.
    pub fn power(&self, guest: Guest, running: bool) {
        if self.has(Kind::Running, guest.name) != running && self.chance(90) {
            self.set(Kind::Running, guest.name, running);
            let state = if running { "started" } else { "stopped" };
            self.add(
                &guest.module("power"),
                self.on(guest, json!({"state": state})),
            );
        }
    }

    fn hosts_of(&self, guest: Guest) -> &'static str {
        match (self.style, guest.name) {
            (Style::Arguments, _) => "localhost",
            (Style::Groups, "vm1") => "vms",
            (Style::Groups, "ct1") => "cts",
            (_, name) => name,
        }
    }

    /// The call of one of pvbook's own modules for this guest.
    pub fn on(&self, guest: Guest, mut args: Value) -> Call {
        if self.style == Style::Arguments {
            args["name"] = guest.name.into();
            args["vmid"] = guest.vmid().into();
        }
        self.for_hosts_of(guest, args)
    }

    /// As `on`, for a task that makes the guest and so must say where.
    pub fn placed(&self, guest: Guest, mut args: Value) -> Call {
        if self.style == Style::Arguments {
            args["node"] = self.placement().into();
        }
        self.on(guest, args)
    }

    /// A call whose arguments name the guest themselves, with `name_of` or `vmid_of`.
    pub fn for_hosts_of(&self, guest: Guest, args: Value) -> Call {
        self.last_guest.set(Some(guest));
        Call {
            hosts: Some(self.hosts_of(guest)),
            args,
        }
    }

    /// A call that must not take the host's guest for its own.
    pub fn on_localhost(&self, args: Value) -> Call {
        Call {
            hosts: Some("localhost"),
            args,
        }
    }

    pub fn name_of(&self, guest: Guest) -> &'static str {
        match self.style {
            Style::Arguments => guest.name,
            _ => "{{ inventory_hostname }}",
        }
    }

    pub fn vmid_of(&self, guest: Guest) -> Value {
        match self.style {
            Style::Groups => "{{ pve_vmid | default(omit) }}".into(),
            _ => guest.vmid().into(),
        }
    }
}

/// Whether the task has an end state, so that of several hosts that ask for it at once, one does the work.
fn is_shareable(module: &str, args: &Value) -> bool {
    let every_run = ["force", "regenerate"].iter().any(|key| args[key] == true);
    module != "pve_api" && !every_run
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(map) = value {
        map.retain(|_, value| !value.is_null());
        map.values_mut().for_each(drop_nulls);
    }
}
