use indexmap::IndexMap;
use pvbook_converge::{Error, Json, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arguments::{Presence, refuse_arguments};
use crate::host::admin::{PlannedSteps, check_file_name, check_line};
use crate::host::files::{Access, File, Probe, REFUSED, WriteOptions};

pub(super) static SPEC: Spec = Spec::host::<YumRepository>("yum_repository")
    .refuses(REFUSED)
    .example("- yum_repository:\n    name: tools\n    description: Our tools\n    baseurl: https://packages.example.com/el$releasever\n    gpgcheck: true\n")
    .returns(&[("repo", "Its `name`."), ("state", "As given.")]);

/// Writes or removes a repository for dnf and yum. As in Ansible, a file that changes loses its comments.
#[derive(Deserialize, JsonSchema)]
struct YumRepository {
    /// Its id, which heads its section.
    name: String,
    /// Its name for people.
    description: Option<String>,
    /// The file's name without `.repo`. By default `name`.
    file: Option<String>,
    /// The folder of the file, by default `/etc/yum.repos.d`.
    reposdir: Option<String>,
    /// Whether it should be there. A file that is left empty is removed.
    #[serde(default)]
    state: Presence,
    #[serde(flatten)]
    settings: Settings,
    #[serde(flatten)]
    access: Access,
}

/// The arguments that go into the file under their own names.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Settings {
    /// For yum only.
    r#async: Option<bool>,
    /// The most bytes a second, of which `throttle` may be a share.
    bandwidth: Option<String>,
    /// Its URLs.
    baseurl: Option<Vec<String>>,
    /// The cost of using it, relative to other repositories.
    cost: Option<String>,
    /// Take part in the mirror's count of systems.
    countme: Option<bool>,
    /// For yum only.
    deltarpm_metadata_percentage: Option<String>,
    /// The largest delta that is used, in percent of the package.
    deltarpm_percentage: Option<String>,
    /// Whether it is used.
    enabled: Option<bool>,
    /// Whether its package groups are used.
    enablegroups: Option<bool>,
    /// Packages to leave out.
    #[schemars(extend("x-aliases" = ["excludepkgs"]))]
    exclude: Option<Vec<String>>,
    /// For yum only.
    failovermethod: Option<String>,
    /// For yum only.
    gpgcakey: Option<String>,
    /// Check the packages' signatures.
    gpgcheck: Option<bool>,
    /// The URLs of its signing keys.
    gpgkey: Option<Vec<String>>,
    /// For yum only.
    http_caching: Option<String>,
    /// A file of more settings.
    include: Option<String>,
    /// The only packages to use.
    includepkgs: Option<Vec<String>>,
    /// `4`, `6` or `whatever`.
    ip_resolve: Option<String>,
    /// For yum only.
    keepalive: Option<bool>,
    /// For yum only.
    keepcache: Option<String>,
    /// How long its metadata stays fresh.
    metadata_expire: Option<String>,
    /// For yum only.
    metadata_expire_filter: Option<String>,
    /// The URL of a metalink file.
    metalink: Option<String>,
    /// The URL of a list of mirrors.
    mirrorlist: Option<String>,
    /// For yum only.
    mirrorlist_expire: Option<String>,
    /// Keep modules from hiding its packages.
    module_hotfixes: Option<bool>,
    /// For basic authentication.
    #[schemars(extend("writeOnly" = true))]
    password: Option<String>,
    /// From 1 to 99. The lowest wins.
    priority: Option<String>,
    /// For yum only.
    protect: Option<bool>,
    /// The proxy's URL.
    proxy: Option<String>,
    /// The proxy's password.
    #[schemars(extend("writeOnly" = true))]
    proxy_password: Option<String>,
    /// The proxy's user.
    proxy_username: Option<String>,
    /// Check the metadata's signature.
    repo_gpgcheck: Option<bool>,
    /// How often a download is tried.
    retries: Option<String>,
    /// It is in Amazon S3.
    s3_enabled: Option<bool>,
    /// Go on without it if it cannot be reached.
    skip_if_unavailable: Option<bool>,
    /// For yum only.
    ssl_check_cert_permissions: Option<bool>,
    /// The file of the server's certificate authorities.
    #[schemars(extend("x-aliases" = ["ca_cert"]))]
    sslcacert: Option<String>,
    /// The file of the client's certificate.
    #[schemars(extend("x-aliases" = ["client_cert"]))]
    sslclientcert: Option<String>,
    /// The file of the client's key.
    #[schemars(extend("x-aliases" = ["client_key"]))]
    sslclientkey: Option<String>,
    /// Check the server's certificate.
    #[schemars(extend("x-aliases" = ["validate_certs"]))]
    sslverify: Option<bool>,
    /// A limit on the rate of downloads.
    throttle: Option<String>,
    /// Seconds to wait for a connection.
    timeout: Option<String>,
    /// For yum only.
    ui_repoid_vars: Option<String>,
    /// For basic authentication.
    username: Option<String>,
}

type Section = IndexMap<String, String>;

/// Reads the file as Python's configparser does: an indented line continues a value.
fn sections(file: &File) -> Result<IndexMap<String, Section>> {
    let mut sections: IndexMap<String, Section> = IndexMap::new();
    for (index, line) in file.lines()?.iter().enumerate() {
        let text = line.trim();
        if text.is_empty() || text.starts_with(['#', ';']) {
            continue;
        }
        let unreadable =
            || Error::failed(format!("cannot read line {} of {}", index + 1, file.path));
        let last_setting = sections
            .last_mut()
            .and_then(|(_, section)| section.last_mut());
        if let Some((_, value)) = last_setting.filter(|_| line.starts_with([' ', '\t'])) {
            *value += &format!("\n{text}");
        } else if let Some((name, _)) = text
            .strip_prefix('[')
            .and_then(|rest| rest.rsplit_once(']'))
        {
            if sections.insert(name.to_owned(), Section::new()).is_some() {
                return Err(unreadable().help("a section is there twice"));
            }
        } else {
            let (key, value) = text.split_once(['=', ':']).ok_or_else(unreadable)?;
            let (_, section) = sections.last_mut().ok_or_else(unreadable)?;
            section.insert(key.trim().to_lowercase(), value.trim().to_owned());
        }
    }
    Ok(sections)
}

fn file_text(sections: &IndexMap<String, Section>) -> String {
    let mut text = String::new();
    for (name, section) in sections {
        text += &format!("[{name}]\n");
        for (key, value) in section {
            text += &format!("{key} = {}\n", value.replace('\n', "\n\t"));
        }
        text.push('\n');
    }
    text
}

impl YumRepository {
    fn section(&self) -> Section {
        let mut section = Section::new();
        section.extend(
            self.description
                .clone()
                .map(|name| ("name".to_owned(), name)),
        );
        let settings = serde_json::json!(self.settings);
        for (key, value) in settings.as_object().into_iter().flatten() {
            let text = match value {
                Json::Bool(is_on) => u8::from(*is_on).to_string(),
                Json::String(text) => text.clone(),
                Json::Array(items) => {
                    let is_url = ["baseurl", "gpgkey"].contains(&key.as_str());
                    let items: Vec<_> = items.iter().filter_map(Json::as_str).collect();
                    items.join(if is_url { "\n" } else { " " })
                }
                _ => continue,
            };
            section.insert(key.clone(), text.trim().to_owned());
        }
        section.sort_keys();
        section
    }
}

impl Module for YumRepository {
    type Observed = (File, bool);

    fn check(&self) -> Result<()> {
        check_line("name", &self.name)?;
        match &self.file {
            Some(file) => check_file_name("file", file)?,
            None => check_file_name("name", &self.name)?,
        }
        self.access.check()?;
        let Settings {
            baseurl,
            metalink,
            mirrorlist,
            ..
        } = &self.settings;
        let has_source = baseurl.is_some() || metalink.is_some() || mirrorlist.is_some();
        refuse_arguments([
            (
                self.state.wanted() && !has_source,
                "baseurl",
                "a repository needs `baseurl`, `metalink` or `mirrorlist`",
            ),
            (
                self.state.wanted() && self.description.is_none(),
                "description",
                "a repository needs a `description`",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let folder = self.reposdir.as_deref().unwrap_or("/etc/yum.repos.d");
        let path = format!("{folder}/{}.repo", self.file.as_ref().unwrap_or(&self.name));
        let file = Probe::new(&path)
            .follow(true)
            .content()
            .on(observer)
            .await?;
        Ok((file, observer.check_mode()))
    }

    fn plan(&self, (file, is_check): Self::Observed) -> Result<Plan> {
        if !file.parent_exists && !is_check {
            return Err(
                Error::failed(format!("the folder of {} does not exist", file.path)).at("reposdir"),
            );
        }
        let before = sections(&file)?;
        let mut after = before.clone();
        after.shift_remove(&self.name);
        if self.state.wanted() {
            after.insert(self.name.clone(), self.section());
        }
        let mut work = PlannedSteps::default();
        // Maps are equal in any order.
        work.edit(if after == before {
            file.adjust(&self.access)?
        } else if after.is_empty() {
            file.remove()
        } else {
            file.edit(
                file_text(&after).as_bytes(),
                WriteOptions::new(&self.access),
            )?
        });
        let report = Report::new().with("repo", self.name.as_str());
        Ok(work.plan(report.with("state", self.state.name())))
    }
}
