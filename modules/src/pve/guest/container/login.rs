//! Root's password and SSH keys in a container that exists.
//!
//! PVE takes both only at creation and never shows them. So the marker has a hash of each, and when a task gives
//! another value it is set inside the container, with `pct exec` on its node.

use pvbook_cluster::sha256;
use pvbook_converge::{
    Change, Diff, Effect, ErrorKind, Guest, Observer, Pve, Report, Result, Step,
};
use pvbook_pve::{Request, Vmid, sshkeys};
use pvbook_remote::{Script, quote};

use crate::pve::guest::common::Description;
use crate::pve::guest::settings::password;

const KEYS: &str = "ssh_public_keys";
const PASSWORD: &str = "password";
const LABEL: &str = "set root's login";
/// PVE puts its keys between these two lines (pve-container: LXC/Setup/Base.pm, `ct_modify_file`).
const BEGIN: &str = "# --- BEGIN PVE ---";
const END: &str = "# --- END PVE ---";
/// Prints root's password hash on one line, and then its `authorized_keys`.
const EXAMINE: &str = r#"set -e; hash=$(grep '^root:' /etc/shadow | cut -d: -f2); echo "$hash"
file=~root/.ssh/authorized_keys; [ ! -e "$file" ] || cat "$file""#;

/// What the task gives. `None` leaves a part as it is.
#[derive(Default)]
pub(crate) struct Login<'a> {
    pub keys: Option<Vec<String>>,
    pub password: Option<&'a str>,
}

pub(super) enum State {
    Recorded,
    /// It holds in the container, and the marker has yet to say so.
    Unrecorded,
    Due(Box<Change>),
    /// The container has another login, and cannot be entered. This is the warning.
    Unapplied(String),
    /// The marker does not say which login it has, and it cannot be entered.
    Unverified(String),
}

impl Login<'_> {
    /// Each argument that is given, with what the marker holds for it.
    fn hashes(&self, vmid: Vmid) -> Vec<(&'static str, String)> {
        let mut hashes = Vec::new();
        if let Some(keys) = &self.keys {
            let mut keys = keys.clone();
            keys.sort();
            hashes.push((KEYS, format!("{:.12}", sha256(keys.join("\n").as_bytes()))));
        }
        if let Some(password) = self.password {
            // Anyone with `VM.Audit` reads the marker. So this hash is salted and slow, and so short that it
            // tells of a change but fits countless other passwords too.
            let salt = format!("pvbook{vmid}");
            let digest = sha_crypt::sha256_crypt(
                password.as_bytes(),
                salt.as_bytes(),
                sha_crypt::Params::RECOMMENDED,
            );
            hashes.push((PASSWORD, format!("{:.5}", hex::encode(digest))));
        }
        hashes
    }

    /// Adds the hashes to the description's marker.
    pub fn record(&self, vmid: Vmid, description: &mut Description) {
        for (argument, hash) in self.hashes(vmid) {
            description.set(&field(argument), Some(hash));
        }
    }

    /// Adds the login to the request that creates the container.
    pub(super) fn add_to(&self, mut request: Request) -> Request {
        if let Some(password) = self.password {
            request = request.secret_param("password", password);
        }
        match self.keys.as_deref() {
            None | Some([]) => request,
            Some(keys) => request.param("ssh-public-keys", keys.join("\n") + "\n"),
        }
    }

    /// Whether the marker has another value than the task gives. A part that it does not have is no difference.
    pub fn differs_from_record(&self, guest: &Guest) -> Result<bool> {
        let description = Description::of(guest)?;
        let differs = |(argument, hash): &(&str, String)| {
            description
                .field(&field(argument))
                .is_some_and(|recorded| recorded != hash)
        };
        Ok(self.hashes(guest.vmid).iter().any(differs))
    }

    /// The arguments whose value the marker does not have.
    pub(super) fn unrecorded(&self, guest: &Guest) -> Result<Vec<&'static str>> {
        let description = Description::of(guest)?;
        let mut arguments = Vec::new();
        for (argument, hash) in self.hashes(guest.vmid) {
            if description.field(&field(argument)) != Some(&hash) {
                arguments.push(argument);
            }
        }
        Ok(arguments)
    }

    pub(super) async fn observe(
        &self,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
    ) -> Result<State> {
        let description = Description::of(guest)?;
        let differing = self.unrecorded(guest)?;
        if differing.is_empty() {
            return Ok(State::Recorded);
        }
        if observer.done(LABEL).is_some() {
            return Ok(State::Unrecorded);
        }
        let unapplied = |why: &str| {
            let known = differing
                .iter()
                .all(|argument| description.field(&field(argument)).is_some());
            let arguments = differing.join("` and `");
            let way = format!("with `pct exec` over SSH to {}, but {why}", guest.node);
            // A container that has no hash in its marker may well have the task's login.
            if known {
                State::Unapplied(format!(
                    "{guest} does not have the task's `{arguments}`, and its old login still works; pvbook sets it {way}"
                ))
            } else {
                State::Unverified(format!(
                    "{guest} may not have the task's `{arguments}`; pvbook compares it once {way}"
                ))
            }
        };
        let power = pve.power(guest).await?;
        if !power.running || power.foreseen {
            return Ok(unapplied("the container is not running"));
        }
        let inside = match pve
            .read_on_node(&guest.node, &Script::new(pct_exec(guest, EXAMINE)))
            .await
        {
            Ok(output) if output.success() => output.stdout_text(),
            Ok(output) => return Ok(unapplied(&output.complaint())),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => return Ok(unapplied(error.message())),
        };
        let (stored_password, key_file) = inside.split_once('\n').unwrap_or((&inside, ""));

        let (mut script, mut diffs) = (String::from("set -e\n"), Vec::new());
        let present = keys_from_pve(key_file);
        if let Some(keys) = self.keys.as_ref().filter(|_| differing.contains(&KEYS))
            && *keys != present.clone().unwrap_or_default()
        {
            script += &replace_keys(keys, present.is_some());
            let shown = |keys: &[String]| Some(keys.join("\n")).filter(|text| !text.is_empty());
            diffs.push(Diff::value(
                KEYS,
                present.as_deref().and_then(shown),
                shown(keys),
            ));
        }
        if let Some(given) = self.password.filter(|_| differing.contains(&PASSWORD))
            && !password::matches(given, stored_password)
        {
            if given.contains(['\n', '\r']) {
                return Ok(unapplied("`chpasswd` takes no password with a line end"));
            }
            let flag = if password::is_hash(given) { "-e" } else { "" };
            script += &format!("printf 'root:%s\\n' {} | chpasswd {flag}\n", quote(given));
            diffs.push(Diff::value(
                PASSWORD,
                Some(password::MASK.into()),
                Some("a new one".into()),
            ));
        }
        if diffs.is_empty() {
            return Ok(State::Unrecorded);
        }
        // The script holds the password, so it travels on standard input and not among a process's arguments.
        let run = Script::new(pct_exec(guest, "script=$(cat); eval \"$script\"")).stdin(script);
        let step = Step::node_script(LABEL, &guest.node, run, Effect::update_guest(guest.clone()))
            // `pct exec` takes no notice of a lock.
            .on_guest_despite_lock(guest.vmid);
        Ok(State::Due(Box::new(
            Change::new(Report::about(guest.subject()))
                .step(step)
                .diffs(diffs),
        )))
    }
}

fn field(argument: &str) -> String {
    format!("root.{argument}")
}

fn pct_exec(guest: &Guest, script: &str) -> String {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    format!(
        "PATH=$PATH:/usr/sbin; pct exec {} -- sh -c {}",
        guest.vmid,
        quote(&script)
    )
}

/// The keys in PVE's section of the file, if it has one.
fn keys_from_pve(file: &str) -> Option<Vec<String>> {
    let (_, rest) = file.split_once(BEGIN)?;
    Some(sshkeys::lines(rest.split_once(END)?.0))
}

/// Keys outside PVE's section are someone else's, and stay.
fn replace_keys(keys: &[String], has_section: bool) -> String {
    let section = quote(&format!("{BEGIN}\n{}\n{END}", keys.join("\n"))).to_string();
    let others = if has_section {
        format!("sed '/^{BEGIN}/,/^{END}/d'")
    } else {
        "cat".to_owned()
    };
    format!(
        "umask 077; file=~root/.ssh/authorized_keys; mkdir -p ~root/.ssh; touch \"$file\"\n\
         {{ printf '%s\\n' {section}; {others} \"$file\"; }} >\"$file.pvbook\"\n\
         mv \"$file.pvbook\" \"$file\"\n"
    )
}
