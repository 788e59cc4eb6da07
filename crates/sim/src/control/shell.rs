//! Acting as `root@pam`: through the API, or with the few commands that a recovery needs.

use serde_json::Value;

use super::Control;
use crate::Error;
use crate::api::call_as_root;

impl Control {
    /// Calls the API as `root@pam`, unlogged and unfaulted, and waits for the task if it starts one.
    pub fn api(&self, method: &str, path: &str, params: &[(&str, &str)]) -> Result<Value, Error> {
        let (method, path) = (method.to_owned(), path.to_owned());
        let params = params
            .iter()
            .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
            .collect();
        Ok(self.run(move |sim| {
            Box::pin(async move { call_as_root(sim, &method, &path, params).await })
        })?)
    }

    /// Runs commands on a node, separated by `&&`, `;` or lines, and stops at the first that fails.
    /// It knows `unlock|set|start|stop|destroy` of `qm` and `pct`, and `pvesm free`, without quoting.
    pub fn shell(&self, node: &str, script: &str) -> Result<(), Error> {
        let commands = script.split("&&").flat_map(|part| part.split([';', '\n']));
        commands
            .filter(|command| !command.trim().is_empty())
            .try_for_each(|command| self.command(node, command))
    }

    fn command(&self, node: &str, command: &str) -> Result<(), Error> {
        let unknown = || Error::Invalid(format!("the simulator cannot run `{}`", command.trim()));
        let words: Vec<&str> = command.split_whitespace().collect();
        let [program, verb, subject, options @ ..] = words.as_slice() else {
            return Err(unknown());
        };
        let mut params = Vec::new();
        let mut options = options.iter().peekable();
        while let Some(option) = options.next() {
            let name = option
                .strip_prefix('-')
                .ok_or_else(unknown)?
                .trim_start_matches('-');
            let mut value = || {
                options
                    .next_if(|next| !next.starts_with('-'))
                    .map_or("1", |value| value)
            };
            params.push(name.split_once('=').unwrap_or_else(|| (name, value())));
        }
        let vm = format!(
            "/nodes/{node}/{}/{subject}",
            if *program == "pct" { "lxc" } else { "qemu" }
        );
        let (method, path) = match (*program, *verb) {
            ("qm", "unlock") => {
                params.extend([("delete", "lock"), ("skiplock", "1")]);
                ("PUT", format!("{vm}/config"))
            }
            // No API call clears a container's lock.
            ("pct", "unlock") => {
                self.api("GET", &format!("{vm}/config"), &[])?;
                return self.edit_config(subject.parse().map_err(|_| unknown())?, "lock", None);
            }
            ("qm" | "pct", "set") => ("PUT", format!("{vm}/config")),
            ("qm" | "pct", "start" | "stop") => ("POST", format!("{vm}/status/{verb}")),
            ("qm" | "pct", "destroy") => ("DELETE", vm),
            ("pvesm", "free") => {
                let storage = subject.split(':').next().unwrap_or_default();
                (
                    "DELETE",
                    format!("/nodes/{node}/storage/{storage}/content/{subject}"),
                )
            }
            _ => return Err(unknown()),
        };
        self.api(method, &path, &params).map(drop)
    }
}
