use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, closest};
use schemars::JsonSchema;
use serde::Deserialize;

use super::raw::{Collector, RawFacts, entries};
use super::{PACKAGE_MANAGER, SERVICE_MANAGER, distribution, hardware, network, platform, python};
use crate::host::admin::{Answer, script};
use crate::host::files::{Fields, expand_path};

pub(super) static SPEC: Spec = Spec::host::<Setup>("setup")
    .aliases(&["gather_facts"])
    .read_only()
    .example("- setup:\n    gather_subset: ['!all', network]\n    filter: ansible_default_ipv4\n")
    .returns(&[(
        "ansible_facts",
        "The facts, which also become variables of the host.",
    )]);

/// Gathers facts about the target: its distribution, network, hardware, user and time.
#[derive(Deserialize, JsonSchema)]
struct Setup {
    /// Which parts to gather: `all` (the default), `min`, `network`, `hardware`, `virtual` or a fact's
    /// name. `!` leaves one out. `min` is gathered unless `!min` is given.
    gather_subset: Option<Vec<String>>,
    /// Return only the facts whose names match one of these shell patterns.
    #[serde(default)]
    filter: Vec<String>,
    /// Seconds to allow a step that can hang, such as measuring a network mount. The default is 10.
    gather_timeout: Option<u32>,
    /// The directory of `*.fact` files (JSON, INI, or programs that print either) for `ansible_local`.
    /// The default is `/etc/ansible/facts.d`.
    fact_path: Option<String>,
    /// Either value is met: all facts come in one round trip.
    #[serde(rename = "parallel")]
    _parallel: Option<bool>,
}

static COLLECTORS: &[&[Collector]] = &[
    distribution::COLLECTORS,
    platform::COLLECTORS,
    python::COLLECTORS,
    hardware::COLLECTORS,
    network::COLLECTORS,
];

/// Ansible's subsets that give nothing here. Leaving one out is fine; asking for it earns a warning.
const UNGATHERED: &[&str] = &[
    "caps",
    "facter",
    "fibre_channel_wwn",
    "iscsi",
    "nvme",
    "ohai",
    "system_capabilities",
    "system_capabilities_enforced",
    "systemd",
];

/// A subset, and another that Ansible gathers along with it.
const IMPLIED: &[(&str, &str)] = &[
    ("hardware", "platform"),
    ("network", "platform"),
    ("network", "distribution"),
    ("pkg_mgr", "distribution"),
    ("service_mgr", "platform"),
    ("service_mgr", "distribution"),
];

fn collectors() -> impl Iterator<Item = &'static Collector> {
    COLLECTORS.iter().copied().flatten()
}

impl Setup {
    fn subsets(&self) -> Vec<&str> {
        self.gather_subset.as_ref().map_or(vec!["all"], |list| {
            list.iter().map(|name| name.trim()).collect()
        })
    }

    fn chosen(&self) -> impl Iterator<Item = &'static Collector> {
        let mut names: Vec<_> = self
            .requested()
            .flat_map(|collector| collector.names.iter().copied())
            .collect();
        for (subset, implied) in IMPLIED {
            if names.contains(subset) {
                names.push(implied);
            }
        }
        collectors()
            .filter(move |collector| collector.names.iter().any(|name| names.contains(name)))
    }

    fn requested(&self) -> impl Iterator<Item = &'static Collector> {
        let subsets = self.subsets();
        let asked: Vec<_> = subsets
            .iter()
            .copied()
            .filter(|name| !name.starts_with('!'))
            .collect();
        let left_out: Vec<_> = subsets
            .iter()
            .filter_map(|name| name.strip_prefix('!'))
            .collect();
        collectors().filter(move |collector| {
            let named = |list: &[&str]| collector.names.iter().any(|name| list.contains(name));
            let by_default = if collector.minimal {
                !left_out.contains(&"min")
            } else {
                (asked.is_empty() || asked.contains(&"all")) && !left_out.contains(&"all")
            };
            named(&asked) || (by_default && !named(&left_out))
        })
    }

    fn patterns(&self) -> Result<Vec<glob::Pattern>> {
        let spellings = self
            .filter
            .iter()
            .flat_map(|pattern| [pattern.clone(), format!("ansible_{pattern}")]);
        let compile = |pattern: String| {
            glob::Pattern::new(&pattern)
                .map_err(|error| Error::invalid(format!("bad filter {pattern:?}: {error}")))
        };
        spellings.map(compile).collect()
    }
}

impl Module for Setup {
    type Observed = RawFacts;

    fn check(&self) -> Result<()> {
        let known = || {
            let names = collectors()
                .flat_map(|collector| collector.names)
                .chain(UNGATHERED);
            names.copied().chain(["all", "min"])
        };
        for name in self
            .subsets()
            .into_iter()
            .map(|name| name.trim_start_matches('!'))
        {
            if !known().any(|subset| subset == name) {
                let help = match closest(name, known()) {
                    Some(subset) => format!("did you mean `{subset}`?"),
                    None => "the main ones are all, min, network, hardware and virtual".to_owned(),
                };
                return Err(
                    Error::invalid(format!("there is no subset of facts called `{name}`"))
                        .help(help),
                );
            }
        }
        self.patterns().map(drop)
    }

    async fn observe(&self, observer: &Observer) -> Result<RawFacts> {
        // A file that was read twice would have its lines twice.
        let mut files: Vec<_> = self
            .chosen()
            .flat_map(|collector| collector.files.split_whitespace())
            .collect();
        files.sort_unstable();
        files.dedup();
        let text = format!(
            "exec 2>/dev/null; pv_facts={}; pv_python={}\n{PACKAGE_MANAGER}{SERVICE_MANAGER}\
             pv_timed() {{ if pv_has timeout; then timeout {} \"$@\"; else \"$@\"; fi; }}\n\
             pv_field files; grep -Hs '' /dev/null {}\n{}",
            expand_path(self.fact_path.as_deref().unwrap_or("/etc/ansible/facts.d")),
            python::python_interpreter(observer)?,
            self.gather_timeout.unwrap_or(10),
            files.join(" "),
            self.chosen()
                .flat_map(|collector| [collector.script, "\n"])
                .collect::<String>(),
        );
        // The environment is noted before anything is added to it.
        let script = script(&text)
            .preceded_by("pv_field env; cat /proc/self/environ 2>/dev/null")
            .followed_by("true");
        Ok(RawFacts::new(Answer::new(
            observer,
            Fields::read(observer, script).await?,
        )))
    }

    fn plan(&self, raw: RawFacts) -> Result<Plan> {
        let mut facts = Map::new();
        for (name, value) in self
            .chosen()
            .flat_map(|collector| entries((collector.read)(&raw)))
        {
            facts.insert(format!("ansible_{name}"), value);
        }
        facts.sort_keys();
        facts.insert("gather_subset".into(), self.subsets().into());
        facts.insert("module_setup".into(), true.into());
        let patterns = self.patterns()?;
        facts.retain(|name, _| {
            patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name))
        });
        let ungathered = self
            .subsets()
            .into_iter()
            .filter(|name| UNGATHERED.contains(name));
        Ok(Report::new()
            .with("ansible_facts", Json::Object(facts))
            .warn_all(ungathered.map(|name| format!("pvbook does not gather the `{name}` facts")))
            .warn_all(platform::local_facts(&raw).1)
            .into())
    }
}
