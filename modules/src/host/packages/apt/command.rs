//! The apt-get commands of a task, and their dry runs.

use pvbook_converge::{Diff, Observer, Result};

use super::{Apt, State};
use crate::host::admin::{flags, option, query, words};
use crate::host::files::expand_path;
use crate::host::files::http::{Client, Response};
use crate::host::packages::dpkg::transaction;
use crate::host::packages::listed;

/// Takes away a `policy-rc.d` of ours, which a power cut can leave, and puts the system's own back.
const RESTORE_POLICY: &str = r#"p=/usr/sbin/policy-rc.d
pv_restore() {
  if [ -e $p.pvbook ]; then mv -f $p.pvbook $p; elif grep -qsx '# Temporary, by pvbook' $p; then rm -f $p; fi
}
pv_restore
"#;

impl Apt {
    fn dpkg_options(&self) -> impl Iterator<Item = String> {
        let names = self
            .dpkg_options
            .as_deref()
            .unwrap_or("force-confdef,force-confold")
            .split(',');
        names
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(|name| format!("--{name}"))
    }

    pub(super) fn release_option(&self) -> String {
        let release = self.default_release.as_ref();
        option(
            "-o",
            release.map(|name| format!("APT::Default-Release={name}")),
        )
    }

    /// Without Pattern-Only, an unknown name with a dot in it is taken for a regular expression.
    fn apt_get(&self) -> String {
        let parts = [
            "apt-get -q -y -o APT::Cmd::Pattern-Only=true".to_owned(),
            self.dpkg_options()
                .map(|flag| option("-o", Some(format!("Dpkg::Options::={flag}"))))
                .collect(),
            option(
                "-o",
                self.install_recommends
                    .map(|on| format!("APT::Install-Recommends={on}")),
            ),
            self.release_option(),
            flags(&[
                ("--allow-downgrades", self.allow_downgrade || self.force),
                (
                    "--allow-unauthenticated",
                    self.allow_unauthenticated || self.force,
                ),
                (
                    "--allow-change-held-packages",
                    self.allow_change_held_packages || self.force,
                ),
            ]),
        ];
        parts.concat()
    }

    fn removal_flags(&self) -> String {
        flags(&[
            ("--auto-remove", self.autoremove),
            ("--purge", self.purge),
            ("--no-remove", self.fail_on_autoremove),
        ])
    }

    /// Shell text that leaves the package files in `"$pv_tmp"`, under names that apt takes for files.
    fn fetch_deb(&self) -> Result<String> {
        let Some(deb) = &self.deb else {
            return Ok(String::new());
        };
        if deb.contains("://") {
            let fetch = Client::plain(deb, true)?.request(30).script(true, None);
            return Ok(format!(
                "{fetch}[ -z \"$pv_ok\" ] || mv \"$pv_body\" \"$pv_tmp/package.deb\"\n"
            ));
        }
        let mut text = "pv_tmp=$(mktemp -d) || exit; trap 'rm -rf \"$pv_tmp\"' EXIT; trap 'exit 1' HUP INT TERM PIPE\n".to_owned();
        for (index, path) in deb.split(',').enumerate() {
            // An empty file stands for one whose folder is missing, so that it is not just left out.
            text += &format!(
                "l=$pv_tmp/{index}.deb; ln -s \"$(readlink -f {})\" \"$l\" || : >\"$l\"\n",
                expand_path(path)
            );
        }
        Ok(text)
    }

    /// The arguments of each apt-get that the task may need.
    pub(super) fn candidates(&self, pending: &[String]) -> Result<Vec<String>> {
        let names = words(pending);
        let removal = self.removal_flags();
        let mut commands = Vec::new();
        if let Some(upgrade) = self.upgrade()? {
            commands.push(format!("{upgrade}{removal}"));
        } else if self.deb.is_some() {
            commands.push(format!("install{removal} \"$pv_tmp\"/*.deb"));
        } else if self.state == State::Fixed {
            commands.push(format!("install --fix-broken{removal}{names}"));
        } else if !pending.is_empty() {
            let verb = match self.state {
                State::Absent => "remove",
                State::BuildDep => "build-dep",
                _ if self.only_upgrade => "install --only-upgrade",
                _ => "install",
            };
            commands.push(format!("{verb}{removal}{names}"));
        } else if self.autoremove && listed(&self.name).next().is_none() {
            commands.push(format!("autoremove{}", flags(&[("--purge", self.purge)])));
        }
        if self.autoclean {
            commands.push("autoclean".to_owned());
        }
        Ok(commands)
    }

    /// What apt-get would change, and what it printed.
    pub(super) async fn dry_run(
        &self,
        observer: &Observer,
        arguments: &str,
        unfinished: &[Diff],
    ) -> Result<(Vec<Diff>, String)> {
        let mut text = self.fetch_deb()?;
        if self.deb.is_some() {
            text += "for l in \"$pv_tmp\"/*.deb; do dpkg-deb -W \"$l\" >/dev/null || { pv_field bad; exit 0; }; done\n";
        }
        text += &format!(
            "pv_field output; {} --simulate {arguments} 2>&1; pv_field status $?",
            self.apt_get()
        );
        let answer = query(observer, &text).await?;
        let output = answer.get("output");
        if let Some(deb) = &self.deb
            && answer.has("bad")
        {
            let response = Response::read(&answer.fields);
            let why = if response.is_success() {
                "it is missing, or is not a package"
            } else {
                &response.message
            };
            return Err(answer.missing(format!("cannot install {deb}: {why}")));
        }
        if answer.get("status") == "0" {
            // Given a `.deb` file, apt may plan to reinstall the same version. Only a broken package needs that.
            let is_broken = |name: &str| unfinished.iter().any(|diff| diff.key == name);
            let mut diffs = transaction(&output);
            diffs.retain(|diff| diff.before != diff.after || is_broken(&diff.key));
            return Ok((diffs, output));
        }
        if let Some(name) = output
            .lines()
            .find_map(|line| line.strip_prefix("E: Unable to locate package "))
        {
            let error = answer.missing(format!("No package matching '{name}' is available"));
            return Err(error.help("check the name; on a new machine, set `update_cache: true`"));
        }
        let said = output
            .lines()
            .filter(|line| !line.ends_with("..."))
            .collect::<Vec<_>>()
            .join("\n");
        let (errors, rest): (Vec<_>, Vec<_>) =
            output.lines().partition(|line| line.starts_with("E: "));
        Err(answer
            .missing(format!("apt-get cannot {arguments}:\n{said}"))
            .with("rc", answer.get("status").parse::<i32>().ok())
            .with("stdout", rest.join("\n"))
            .with("stderr", errors.join("\n")))
    }

    /// Shell text that runs `commands` under the task's `policy_rc_d`.
    fn under_policy(&self, commands: &str) -> String {
        let policy = self.policy_rc_d.map(|status| {
            format!(
                "[ ! -e $p ] || [ -e $p.pvbook ] || mv $p $p.pvbook || exit\n\
                 trap pv_restore EXIT; trap 'exit 1' HUP INT TERM PIPE\n\
                 printf '#!/bin/sh\\n# Temporary, by pvbook\\nexit {status}\\n' >$p && chmod 755 $p || exit\n"
            )
        });
        format!(
            "(\n{RESTORE_POLICY}{}{commands}\n)",
            policy.unwrap_or_default()
        )
    }

    /// Shell text that completes what an interrupted dpkg began. Only apt can fetch a package again that
    /// was half unpacked, or what an unpacked one still lacks.
    pub(super) fn finish_interrupted(&self) -> String {
        let options = words(self.dpkg_options());
        // Removing a package, or installing its file again, is how a system is repaired that apt cannot repair.
        let tolerance = if self.state == State::Absent || self.deb.is_some() {
            " || :"
        } else {
            ""
        };
        self.under_policy(&format!(
            "pv_retry_if_locked dpkg{options} --configure -a\n\
             half=$(dpkg-query -W -f '${{db:Status-Abbrev}} ${{binary:Package}}\\n' | sed -n 's/^iH. //p')\n\
             pv_retry_if_locked {} install --fix-broken --no-remove --reinstall $half{tolerance}",
            self.apt_get()
        ))
    }

    pub(super) fn command(&self, arguments: &str) -> Result<String> {
        let fetch = self.fetch_deb()?;
        let fetch = if fetch.is_empty() {
            fetch
        } else {
            format!("pv_field() {{ :; }}\n{{\n{fetch}}} >/dev/null\n")
        };
        Ok(fetch
            + &self.under_policy(&format!(
                "pv_retry_if_locked {} {arguments}",
                self.apt_get()
            )))
    }
}
