//! `ct_create`: a container from a system archive.

use pvbook_converge::{
    AtArgument, Blame, Error, Guest, GuestKind, Module, Observer, Plan, Pve, Report, Result, Spec,
    closest,
};
use pvbook_pve::{NodeName, Version, Vmid, VolumeId};
use schemars::JsonSchema;
use serde::Deserialize;

use super::login::{self, Login};
use crate::pve::guest::clone::join_pool;
use crate::pve::guest::common::{CreationTarget, GuestSelector, Marker, Search, seek};
use crate::pve::guest::creation::{self, Creation, Observed};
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
pub(crate) struct CtCreate {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The archive, as `STORAGE:vztmpl/FILE`. It must be on the container's node.
    pub ostemplate: String,
    /// The storage for volumes that are given only a size. Without `rootfs`, the root volume has 4G there.
    pub storage: Option<String>,
    /// Map its root to an ordinary user of the host; true by default. It cannot be changed later.
    pub unprivileged: Option<bool>,
    /// Its root password, of at least 5 characters.
    #[schemars(extend("writeOnly" = true))]
    pub password: Option<String>,
    /// Its root's public keys. They replace those that an earlier run gave it; keys that were added otherwise stay.
    #[schemars(extend("x-aliases" = ["sshkeys", "ssh-public-keys"]))]
    pub ssh_public_keys: Option<Keys>,
    /// A pool for the container to join.
    pub pool: Option<String>,
    /// A name that the container may still have. It is then renamed to `name`.
    pub rename_from: Option<String>,
    /// Let the container have become a template since it was made.
    #[serde(default)]
    pub allow_template: bool,
    #[serde(flatten)]
    pub settings: CtSettings,
    /// Only `ct` gives this: the volumes of a new container. For one that exists, `ct` has later stages for the volumes
    /// and the login, which are then left alone here.
    #[serde(skip)]
    pub first_volumes: Option<Settings>,
}

/// A key's comment or options may hold a comma, so text is never split as a list would be.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Keys {
    Text(String),
    List(Vec<String>),
}

impl CtCreate {
    fn login(&self) -> Result<Login<'_>> {
        let text = match &self.ssh_public_keys {
            Some(Keys::Text(text)) => Some(text.clone()),
            Some(Keys::List(list)) => Some(list.join("\n")),
            None => None,
        };
        let keys = text.map(|text| public_keys("ssh_public_keys", &text));
        let keys = keys.transpose().at("ssh_public_keys")?;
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
                .at("ostemplate")
            })
    }

    /// PVE itself would find out only after it has made the volumes.
    async fn check_archive(&self, pve: &Pve<'_>, node: &NodeName) -> Result<()> {
        let archive = self.archive()?;
        let file = archive.name().trim_start_matches("vztmpl/");
        let storage_content = StorageContent::open(pve, node, archive.storage(), Content::Vztmpl)
            .await
            .at("ostemplate")?;
        if storage_content.find(pve, file).await?.is_some() {
            return Ok(());
        }
        let names = storage_content.names(pve, storage_content.files()).await?;
        let mut help = "`storage_file` downloads or uploads one".to_owned();
        if let Some(meant) = closest(file, names.iter().map(String::as_str)) {
            help = format!("did you mean `{}`? {help}", storage_content.volid(meant));
        }
        let problem = format!("node {node} has no archive {archive}");
        Err(Error::setup(problem).help(help).at("ostemplate"))
    }

    async fn creation(&self, search: &Search<'_>, vmid: Vmid, name: &str) -> Result<Creation> {
        let (pve, pool) = (&search.pve, self.pool.as_deref());
        creation::note_absent(search.observer)?;
        let mut settings = self.settings.clone();
        if let Some(volumes) = &self.first_volumes {
            settings.0 = settings.0.over(volumes.clone());
        }
        let settings = settings.for_creation(self.storage.as_deref())?;
        let settings = creation::first_settings(search, vmid, pool, settings).await?;
        let has_archive = async |node: &NodeName| self.check_archive(pve, node).await;
        let node = creation::node(search, name, &settings, has_archive).await?;
        let problems = Vec::from_iter(self.check_archive(pve, &node).await.err());
        let mut guest = Guest::new(GuestKind::Container, vmid, node);
        let privileged = self.unprivileged == Some(false);
        if !privileged {
            guest.set("unprivileged", Some("1".to_owned()));
        }
        let creation = Creation::of(search, guest, name, &settings, pool, problems).await?;
        let mut creation = creation.with_first_claim(search).await?;
        let login = self.login()?;
        login.record(vmid, creation.description_mut());
        origin::record(
            creation.description_mut(),
            origin::ARCHIVE,
            &self.ostemplate,
        );
        // The default changed in 9.0, so `unprivileged` is always sent.
        let request = creation.request.param("ostemplate", &self.ostemplate);
        creation.request = login.add_to(request.param("unprivileged", u8::from(!privileged)));
        creation.archive = Some(self.ostemplate.clone());
        creation.needs_sys_modify = privileged && pve.version().await? >= Version::new(9, 0);
        Ok(creation)
    }

    /// An error about a volume's storage belongs to `storage`, if the volume has it from there.
    fn blame_storage(&self, mut error: Error) -> Error {
        for problem in error.clone().split() {
            let Blame { path, part } = problem.blame();
            if let [slot, key] = path.as_slice()
                && key == "storage"
                && self.storage.is_some()
                && *part == self.storage
            {
                error = error.renaming_argument(slot, "storage");
            }
        }
        error
    }

    async fn existing(&self, search: &Search<'_>, guest: Guest, name: String) -> Result<Observed> {
        let Search { observer, pve, .. } = search;
        let is_unprivileged = guest.get("unprivileged") == Some("1");
        if self
            .unprivileged
            .is_some_and(|wanted| wanted != is_unprivileged)
        {
            let is = if is_unprivileged {
                "unprivileged"
            } else {
                "privileged"
            };
            return Err(
                Error::failed(format!("{guest} is {is}, which PVE cannot change"))
                    .help("leave out `unprivileged`, or destroy the container and make it anew")
                    .at("unprivileged"),
            );
        }
        // PVE drops `lock: create` before it has set up the system inside, and fills in these two at the very end.
        let unfinished = guest.get("memory").is_none() || guest.get("swap").is_none();
        if (unfinished || observer.anything_uncertain())
            && let Some(wait) = pve.wait_for_running_task(&guest).await?
        {
            return Err(wait.into());
        }
        let (node, pool) = (self.guest.node.as_deref(), self.pool.as_deref());
        let mut login = self.login()?;
        if self.first_volumes.is_some() {
            login = Login::default();
            if !creation::is_made_by_this_task(observer)
                && let Some(plan) = join_pool(pve, &guest, pool).await?
            {
                return Ok(Observed::Unsettled(Box::new(plan)));
            }
        }
        let mut warnings = creation::differences(search, &guest, node, pool).await?;
        if let Some(warning) = origin::other_archive(&guest, &self.ostemplate)? {
            warnings.push(warning);
        }
        let settings = self.settings.on_storage(self.storage.as_deref())?;
        with_login(observer, guest, name, &settings, &login, warnings).await
    }

    /// What is due for the login alone, in a container that exists.
    pub async fn plan_login(&self, observer: &Observer, guest: &GuestSelector) -> Result<Plan> {
        let (pve, guest) = guest.existing(observer, GuestKind::Container).await?;
        let login = self.login()?;
        if login.unrecorded(&guest)?.is_empty() {
            return Ok(Report::new().into());
        }
        // A plan cannot look into a container that only the run will start.
        if pve.power(&guest).await?.running {
            pve.answerable(&guest)?;
        }
        let (name, unchanged) = (guest.name().to_owned(), Settings::default());
        let observed = with_login(observer, guest, name, &unchanged, &login, Vec::new()).await?;
        observed.plan()
    }
}

/// What a container needs in order to have this login, name and settings.
async fn with_login(
    observer: &Observer,
    guest: Guest,
    name: String,
    settings: &Settings,
    login: &Login<'_>,
    mut warnings: Vec<String>,
) -> Result<Observed> {
    let pve = &observer.pve()?;
    let login_state = match login.observe(observer, pve, &guest).await? {
        login::State::Due(change) => {
            return Ok(Observed::Unsettled(Box::new((*change).into())));
        }
        state => state,
    };
    let vmid = guest.vmid;
    let records_login = matches!(login_state, login::State::Unrecorded);
    let writes = records_login || guest.name() != name;
    let context = Context::observe(observer, pve, guest, settings, writes).await?;
    let mut update = Update::new(context, settings);
    update.name = Some(name);
    let mut undone = None;
    match login_state {
        login::State::Unrecorded => {
            update
                .description
                .marker
                .get_or_insert_with(|| Marker::new(vmid));
            login.record(vmid, &mut update.description);
        }
        login::State::Unapplied(warning) => undone = Some(warning),
        login::State::Unverified(warning) => warnings.push(warning),
        login::State::Recorded | login::State::Due(_) => {}
    }
    Ok(Observed::Present {
        update: Box::new(update),
        warnings,
        undone,
    })
}

impl Module for CtCreate {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let mut checks = vec![
            self.guest.check_name(),
            self.archive().map(drop),
            self.login().map(drop),
        ];
        if self
            .password
            .as_ref()
            .is_some_and(|password| password.chars().count() < 5)
        {
            checks.push(Err(Error::invalid(
                "`password` takes at least 5 characters",
            )
            .at("password")));
        }
        Error::all(checks.into_iter().filter_map(Result::err))
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut search = self.guest.search(observer, GuestKind::Container).await?;
        search.former_name.clone_from(&self.rename_from);
        search.allow_template = self.allow_template;
        let (name, target) = seek(&search, None).await?;
        let observed = match target {
            CreationTarget::Absent(vmid) => {
                let creation = self.creation(&search, vmid, &name).await;
                creation.map(|creation| Observed::Absent(Box::new(creation)))
            }
            CreationTarget::Unsettled(plan) => Ok(Observed::Unsettled(plan)),
            CreationTarget::Present(guest) => self.existing(&search, *guest, name).await,
        };
        observed.map_err(|error| self.blame_storage(error))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        observed.plan()
    }
}
