use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::refuse_arguments;
use crate::host::admin::{Answer, PlannedSteps, check_name, query_with_file, script, transition};
use crate::host::files::{Access, File, WriteOptions};

pub(super) static SPEC: Spec = Spec::host::<Timezone>("timezone")
    .collections(&["community.general", "ansible.builtin"])
    .example("- timezone:\n    name: Europe/Vienna\n")
    .returns(&[("name", "The zone, if one was given.")]);

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
enum Clock {
    #[serde(rename = "local")]
    Local,
    #[serde(rename = "UTC")]
    Utc,
}

/// Sets the time zone. Running services, cron among them, keep the old one until they restart.
#[derive(Deserialize, JsonSchema)]
struct Timezone {
    /// The zone, such as `Europe/Vienna`.
    name: Option<String>,
    /// What the hardware clock keeps. It needs systemd.
    #[schemars(extend("x-aliases" = ["rtc"]))]
    hwclock: Option<Clock>,
}

impl Module for Timezone {
    type Observed = (File, Answer);

    fn check(&self) -> Result<()> {
        if let Some(name) = &self.name {
            check_name("name", name)?;
        }
        let escapes = |name: &String| name.starts_with('/') || name.contains("..");
        refuse_arguments([
            (
                self.name.is_none() && self.hwclock.is_none(),
                "name",
                "timezone needs `name` or `hwclock`",
            ),
            (
                self.name.as_ref().is_some_and(escapes),
                "name",
                "`name` must be a zone such as Europe/Vienna, not a path",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let text = format!(
            "z=/usr/share/zoneinfo/{}\n\
             [ \"$(head -c 4 \"$z\" 2>/dev/null)\" != TZif ] || pv_field known\n\
             pv_field zone; [ ! -e /etc/localtime ] || readlink /etc/localtime\n\
             ! pv_has setup-timezone || pv_field alpine\n\
             [ -L /etc/localtime ] || [ \"$(cksum <\"$z\")\" != \"$(cksum </etc/localtime)\" ] || pv_field copied\n\
             ! grep -qs LOCAL /etc/adjtime || pv_field local\n\
             if [ -d /run/systemd/system ] && timedatectl status >/dev/null 2>&1; then pv_field systemd; fi",
            quote(self.name.as_deref().unwrap_or("UTC"))
        );
        query_with_file(observer, "/etc/timezone", &text).await
    }

    fn plan(&self, (file, answer): Self::Observed) -> Result<Plan> {
        let mut report = Report::new();
        let mut work = PlannedSteps::default();
        if let Some(name) = &self.name {
            if !answer.has("known") {
                return Err(answer
                    .missing(format!(
                        "the target has no time zone {name} in /usr/share/zoneinfo"
                    ))
                    .help("check the spelling, and that the tzdata package is installed"));
            }
            let link = answer.get("zone");
            let current = link
                .split_once("zoneinfo/")
                .map_or("unknown", |(_, zone)| zone);
            if current != name && !answer.has("copied") {
                let command = if answer.has("systemd") {
                    format!("timedatectl set-timezone {}", quote(name))
                } else if answer.has("alpine") {
                    // It copies the zone, which thus outlives the tzdata package.
                    format!("setup-timezone -z {}", quote(name))
                } else {
                    format!("ln -sfn /usr/share/zoneinfo/{} /etc/localtime", quote(name))
                };
                work.add(
                    answer.step("clock", "set the time zone", script(&command)),
                    [transition("timezone", current, name)],
                );
            }
            // Debian's tzdata would otherwise put the old zone back at its next upgrade.
            if file.exists() && file.lines()? != [name.as_str()] {
                work.edit(file.edit(
                    format!("{name}\n").as_bytes(),
                    WriteOptions::new(&Access::default()),
                )?);
            }
            report = report.with("name", name.as_str());
        }
        let local = answer.has("local");
        if self
            .hwclock
            .is_some_and(|clock| (clock == Clock::Local) != local)
        {
            if !answer.has("systemd") {
                return Err(Error::failed(
                    "`hwclock` needs a working timedatectl on the target",
                ));
            }
            let command = script(&format!("timedatectl set-local-rtc {}", u8::from(!local)));
            let [before, after] = [local, !local].map(|local| if local { "local" } else { "UTC" });
            work.add(
                answer.step("clock", "set the hardware clock", command),
                [transition("hwclock", before, after)],
            );
        }
        Ok(work.plan(report))
    }
}
