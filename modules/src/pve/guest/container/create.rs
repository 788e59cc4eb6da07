//! `ct_create`: a container from a system archive, in one request that carries its settings and its marker.

use pvbook_converge::{
    Change, Diff, Error, Guest, GuestKind, Module, Observer, Plan, Pve, Report, Result, Spec,
    closest,
};
use pvbook_pve::{NodeName, Request, Version, Vmid, VolumeId};
use schemars::JsonSchema;
use serde::Deserialize;

use super::login::{self, Login};
use crate::pve::guest::common::claim::Claim;
use crate::pve::guest::common::{
    AUTO, CreationTarget, GuestSelector, Marker, Search, check_name, seek,
};
use crate::pve::guest::creation;
use crate::pve::guest::place;
use crate::pve::guest::settings::{Context, CtSettings, Settings, Update, origin, public_keys};
use crate::pve::storage_content::{Content, StorageContent};

pub(super) static SPEC: Spec = Spec::pve::<CtCreate>("ct_create")
    .refuses(super::REFUSED)
    .returns(super::RETURNS)
    .example(
        r#"
- ct_create:
    ostemplate: local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst
    vmid: 301
    name: cache1
    node: pve1
    rootfs: { storage: local-lvm, size: 8G }
    memory: 1024
    net0: { bridge: vmbr0, ip: dhcp }
    features: { nesting: true }
"#,
    );

/// Makes a container exist, unpacked from a system archive, with any of `ct_config`'s settings.
///
/// `ostemplate`, `node` and `pool` say how it is made: one that exists is never rebuilt or moved, and a difference
/// gets a warning. The settings are applied on every run. A changed `password` or `ssh_public_keys` is set inside the
/// running container, over SSH to its node; until that can be done, every run reports it as unfinished. Without a `vmid`
/// it gets the lowest free one, and is found again by its name and pvbook's marker. It is not started.
#[derive(Deserialize, JsonSchema)]
struct CtCreate {
    #[serde(flatten)]
    guest: GuestSelector,
    /// The archive, as `STORAGE:vztmpl/FILE`. It must be on the container's node.
    ostemplate: String,
    /// The storage for volumes that are given only a size. Without `rootfs`, the root volume has 4G there.
    storage: Option<String>,
    /// Map its root to an ordinary user of the host; true by default. It cannot be changed later.
    unprivileged: Option<bool>,
    /// Its root password, of at least 5 characters.
    #[schemars(extend("writeOnly" = true))]
    password: Option<String>,
    /// Its root's public keys. They replace those that an earlier run gave it; keys that were added otherwise stay.
    #[schemars(extend("x-aliases" = ["sshkeys", "ssh-public-keys"]))]
    ssh_public_keys: Option<Keys>,
    /// A pool for the container to join.
    pool: Option<String>,
    /// A name that the container may still have. It is then renamed to `name`.
    rename_from: Option<String>,
    /// Let the container have become a template since it was made.
    #[serde(default)]
    allow_template: bool,
    #[serde(flatten)]
    settings: CtSettings,
}

/// A key's comment or options may hold a comma, so text is never split as a list would be.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Keys {
    Text(String),
    List(Vec<String>),
}

enum Observed {
    Absent(Box<Creation>),
    Unsettled(Box<Plan>),
    /// The write to the config, if any is due, and warnings for the arguments that it cannot apply.
    Present(Box<Update>, Vec<String>),
    OtherLogin(Box<Change>),
}

struct Creation {
    guest: Guest,
    update: Update,
    automatic: bool,
    /// From 9.0 on, a privileged container takes a right of its own.
    needs_sys_modify: bool,
}

impl CtCreate {
    fn login(&self) -> Result<Login<'_>> {
        let keys = match &self.ssh_public_keys {
            Some(Keys::Text(text)) => Some(public_keys("ssh_public_keys", text)?),
            Some(Keys::List(list)) => Some(public_keys("ssh_public_keys", &list.join("\n"))?),
            None => None,
        };
        Ok(Login {
            keys,
            password: self.password.as_deref(),
        })
    }

    fn archive(&self) -> Result<VolumeId> {
        let archive = self.ostemplate.parse::<VolumeId>().ok();
        archive
            .filter(|archive| archive.name().starts_with("vztmpl/"))
            .ok_or_else(|| {
                Error::invalid(format!(
                    "`ostemplate` takes STORAGE:vztmpl/FILE, not {:?}",
                    self.ostemplate
                ))
                .help("to copy a container that is a template, use `ct_clone`")
            })
    }

    /// PVE itself would find out only after it has made the volumes.
    async fn check_archive(&self, pve: &Pve<'_>, node: &NodeName) -> Result<()> {
        let archive = self.archive()?;
        let file = archive.name().trim_start_matches("vztmpl/");
        let storage_content =
            StorageContent::open(pve, node, archive.storage(), Content::Vztmpl).await?;
        if storage_content.find(pve, file).await?.is_some() {
            return Ok(());
        }
        let names = storage_content.names(pve, storage_content.files()).await?;
        let guess = closest(file, names.iter().map(String::as_str));
        let guess = guess.map(|name| format!("did you mean `{}`? ", storage_content.volid(name)));
        Err(
            Error::setup(format!("node {node} has no archive {archive}")).help(format!(
                "{}`storage_file` downloads or uploads one",
                guess.unwrap_or_default()
            )),
        )
    }

    async fn node(&self, search: &Search<'_>, name: &str, settings: &Settings) -> Result<NodeName> {
        if search.selector.node.as_deref() != Some(AUTO) {
            return creation::node(search, name, settings).await;
        }
        let (mut holders, mut reasons) = (Vec::new(), Vec::new());
        for node in place::eligible(&search.pve, None, settings).await? {
            match self.check_archive(&search.pve, &node).await {
                Ok(()) => holders.push(node),
                Err(reason) => reasons.push((node, reason)),
            }
        }
        if holders.is_empty() {
            Error::on_nodes(reasons)?;
        }
        place::place_among(&search.pve, name, settings, None, &holders).await
    }

    async fn creation(&self, search: &Search<'_>, vmid: Vmid, name: &str) -> Result<Creation> {
        let Search {
            observer,
            pve,
            selector,
            ..
        } = search;
        pve.usable(vmid)?;
        observer.pin(creation::MADE_HERE, || Ok(true.into()))?;
        let settings = self.settings.for_creation(self.storage.as_deref())?;
        let settings =
            creation::first_settings(search, vmid, self.pool.as_deref(), settings).await?;
        let mut guest = Guest::new(
            GuestKind::Container,
            vmid,
            self.node(search, name, &settings).await?,
        );
        let privileged = self.unprivileged == Some(false);
        guest.config.insert("hostname".into(), name.to_owned());
        guest
            .config
            .extend((!privileged).then(|| ("unprivileged".to_owned(), "1".to_owned())));

        let mut problems = Vec::from_iter(check_name(name).err());
        problems.extend(self.check_archive(pve, &guest.node).await.err());
        if let Some(pool) = &self.pool {
            problems.extend(pve.pool(pool).await.err());
        }
        let context = Context::observe(observer, pve, guest.clone(), &settings, false).await;
        Error::all(problems.into_iter().chain(context.as_ref().err().cloned()))?;
        let mut update = Update::new(context?, &settings);
        let mut marker = Marker::made(vmid);
        self.login()?.record(vmid, &mut marker);
        (update.name, update.description.marker) = (Some(name.to_owned()), Some(marker));
        let claim = Claim::first(search, &update.foresee()?, self.pool.as_deref()).await?;
        update
            .description
            .set(Marker::CLAIM, claim.map(|claim| claim.word()));
        origin::record(&mut update.description, origin::ARCHIVE, &self.ostemplate);
        let needs_sys_modify = privileged && pve.version().await? >= Version::new(9, 0);
        Ok(Creation {
            guest,
            update,
            automatic: selector.vmid.is_none(),
            needs_sys_modify,
        })
    }

    async fn existing(&self, search: &Search<'_>, guest: Guest, name: String) -> Result<Observed> {
        let Search { observer, pve, .. } = search;
        if self
            .unprivileged
            .is_some_and(|wanted| wanted != (guest.get("unprivileged") == Some("1")))
        {
            let is = if self.unprivileged == Some(true) {
                "privileged"
            } else {
                "unprivileged"
            };
            return Err(
                Error::failed(format!("{guest} is {is}, which PVE cannot change"))
                    .help("leave out `unprivileged`, or destroy the container and make it anew"),
            );
        }
        // PVE drops `lock: create` before it has set up the system inside, and fills in these two at the very end.
        let unfinished = guest.get("memory").is_none() || guest.get("swap").is_none();
        if (unfinished || observer.anything_uncertain())
            && let Some(wait) = pve.wait_for_running_task(&guest).await?
        {
            return Err(wait.into());
        }
        let (settings, renames) = (
            self.settings.on_storage(self.storage.as_deref())?,
            guest.name() != name,
        );
        let (login, vmid) = (self.login()?, guest.vmid);
        let (records_login, warning) = match login.observe(observer, pve, &guest).await? {
            login::State::Due(change) => return Ok(Observed::OtherLogin(change)),
            login::State::Recorded => (false, None),
            login::State::Unrecorded => (true, None),
            login::State::Unapplied(warning) => (false, Some(warning)),
        };
        let mut warnings = creation::differences(
            search,
            &guest,
            self.guest.node.as_deref(),
            self.pool.as_deref(),
        )
        .await?;
        warnings.extend(origin::other_archive(&guest, &self.ostemplate)?);
        warnings.extend(warning);
        let context =
            Context::observe(observer, pve, guest, &settings, renames || records_login).await?;
        let mut update = Update::new(context, &settings);
        update.name = Some(name);
        if records_login {
            login.record(
                vmid,
                update
                    .description
                    .marker
                    .get_or_insert_with(|| Marker::new(vmid)),
            );
        }
        Ok(Observed::Present(Box::new(update), warnings))
    }

    fn create(
        &self,
        Creation {
            guest,
            update,
            automatic,
            needs_sys_modify,
        }: Creation,
    ) -> Result<Plan> {
        let Guest { vmid, node, .. } = &guest;
        // The default changed in 9.0, so `unprivileged` is always sent.
        let request = Request::post(format!("/nodes/{node}/lxc"))
            .param("vmid", vmid)
            .param("ostemplate", &self.ostemplate)
            .param("unprivileged", u8::from(self.unprivileged != Some(false)));
        let request = self
            .pool
            .iter()
            .fold(request, |request, pool| request.param("pool", pool));
        let mut request = self.password.iter().fold(request, |request, text| {
            request.secret_param("password", text)
        });
        let keys = self.login()?.keys.unwrap_or_default();
        if !keys.is_empty() {
            request = request.param("ssh-public-keys", keys.join("\n") + "\n");
        }
        let (step, diffs) = update.creation(format!("create {guest} on {node}"), request)?;
        let mut step = creation::claim(step, &guest, automatic, self.pool.as_deref());
        if needs_sys_modify {
            step = step.requires("/", "Sys.Modify");
        }
        let made = Diff::value(
            "container",
            None,
            Some(format!("{guest} on {node}, from {}", self.ostemplate)),
        );
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(made)
            .diffs(diffs)
            .into())
    }
}

impl Module for CtCreate {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let short = self
            .password
            .as_ref()
            .is_some_and(|password| password.chars().count() < 5);
        let problems = [
            self.guest
                .name
                .as_deref()
                .and_then(|name| check_name(name).err()),
            self.archive().err(),
            self.login().err(),
            short.then(|| Error::invalid("`password` takes at least 5 characters")),
        ];
        Error::all(problems.into_iter().flatten())
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut search = self.guest.search(observer, GuestKind::Container).await?;
        search.former_name.clone_from(&self.rename_from);
        search.allow_template = self.allow_template;
        let (name, sought) = seek(&search, None).await?;
        Ok(match sought {
            CreationTarget::Absent(vmid) => {
                Observed::Absent(Box::new(self.creation(&search, vmid, &name).await?))
            }
            CreationTarget::Unsettled(plan) => Observed::Unsettled(plan),
            CreationTarget::Present(guest) => self.existing(&search, *guest, name).await?,
        })
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        match observed {
            Observed::Absent(creation) => self.create(*creation),
            Observed::Unsettled(plan) => Ok(*plan),
            Observed::Present(update, warnings) => update.plan(|report| report.warn_all(warnings)),
            Observed::OtherLogin(change) => Ok((*change).into()),
        }
    }
}
