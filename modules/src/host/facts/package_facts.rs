use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::PACKAGE_MANAGER;
use crate::host::admin::{Answer, query};

pub(super) static SPEC: Spec = Spec::host::<PackageFacts>("package_facts")
    .read_only()
    .example(
        "- package_facts:\n- debug:\n    msg: \"{{ ansible_facts.packages.sudo[0].version }}\"\n",
    )
    .returns(&[(
        "ansible_facts",
        "`packages`: for each name, a list of its installed versions.",
    )]);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Manager {
    Auto,
    Apt,
    Rpm,
    Dnf,
    Dnf5,
    Yum,
    Zypper,
    Apk,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Strategy {
    #[default]
    First,
    All,
}

/// Lists the installed packages.
#[derive(Deserialize, JsonSchema)]
struct PackageFacts {
    /// Whose database to read. The default is the distribution's own.
    manager: Option<Vec<Manager>>,
    /// Stop at the first database that has packages, or read them all.
    #[serde(default)]
    strategy: Strategy,
}

const READERS: &str = r#"from_apt() { dpkg-query -W -f 'apt\t'"$(dpkg --print-architecture)"'\t${Package}\t${Version}\t${Architecture}\t${Section}\t${db:Status-Status}\n'; }
from_rpm() { rpm -qa --qf 'rpm\t%{NAME}\t%{VERSION}\t%{ARCH}\t%{RELEASE}\t%{EPOCH}\n'; }
from_apk() { apk info -v | awk '{ print "apk\t" $0 }'; }
case $pv_manager in apt|apk) own=$pv_manager;; *) own=rpm;; esac
"#;

fn package(line: &str) -> Option<Json> {
    Some(match line.split('\t').collect::<Vec<_>>()[..] {
        ["apt", .., "config-files" | "not-installed"] => return None,
        ["apt", native, name, version, arch, category, _] => {
            let name = if arch == native || arch == "all" {
                name.to_owned()
            } else {
                format!("{name}:{arch}")
            };
            json!({"name": name, "version": version, "arch": arch, "category": category, "source": "apt"})
        }
        ["rpm", name, version, arch, release, epoch] => json!({
            "name": name, "version": version, "release": release, "epoch": epoch.parse::<u32>().ok(),
            "arch": Some(arch).filter(|arch| *arch != "(none)"), "source": "rpm",
        }),
        ["apk", whole] => {
            let [release, version, name] = whole.rsplitn(3, '-').collect::<Vec<_>>()[..] else {
                return None;
            };
            json!({"name": name, "version": version, "release": release, "source": "apk"})
        }
        _ => return None,
    })
}

impl Module for PackageFacts {
    type Observed = Answer;

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        let readers = self
            .manager
            .as_deref()
            .unwrap_or(&[Manager::Auto])
            .iter()
            .map(|manager| match manager {
                Manager::Auto => " $own apt rpm apk",
                Manager::Apt => " apt",
                Manager::Apk => " apk",
                Manager::Rpm | Manager::Dnf | Manager::Dnf5 | Manager::Yum | Manager::Zypper => {
                    " rpm"
                }
            });
        let text = format!(
            "{PACKAGE_MANAGER}{READERS}pv_field packages; seen=\n\
             for m in{}; do\n\
             case $seen in *$m*) continue;; esac; seen=$seen$m\n\
             l=$(from_$m 2>/dev/null) && [ \"$l\" ] && printf '%s\\n' \"$l\" && {}\n\
             done",
            readers.collect::<String>(),
            if self.strategy == Strategy::First {
                "break"
            } else {
                "continue"
            }
        );
        query(observer, &text).await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let mut packages = Map::new();
        for package in answer.get("packages").lines().filter_map(package) {
            let name = package["name"].as_str().unwrap_or_default().to_owned();
            if let Json::Array(versions) = packages.entry(name).or_insert(json!([])) {
                versions.push(package);
            }
        }
        if packages.is_empty() {
            return Err(Error::failed(
                "found no database of packages to read: pvbook knows apt, rpm and apk",
            ));
        }
        Ok(Report::new()
            .with("ansible_facts", json!({"packages": packages}))
            .into())
    }
}
