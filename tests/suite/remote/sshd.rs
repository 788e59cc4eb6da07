//! A real OpenSSH server on a loopback port, with its own keys and configuration.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::eventually;

/// The password of every account of [`Sshd::with_accounts`].
pub const PASSWORD: &str = r#"canary 'p\w" $(x)"#;

/// Runs in a private mount namespace, so the machine's own accounts are never touched.
const ACCOUNTS: &str = r#"
set -e
cp -a /etc "$DIR/etc"
mount --bind "$DIR/etc" /etc
for scratch in /home /run /var/log /var/mail /var/lib/sudo; do
  [ ! -d "$scratch" ] || mount -t tmpfs -o mode=755 none "$scratch"
done
mkdir /run/sshd
add() { useradd -m -s "$2" -p "$HASH" "$1"; }
for name in asked trusted plain; do add "$name" /bin/sh; done
for shell in tcsh fish zsh; do add "$shell" "$(command -v "$shell" || echo /bin/false)"; done
mkdir -p /home/fish/.config/fish/conf.d
for file in tcsh/.cshrc zsh/.zshenv fish/.config/fish/config.fish; do
  printf '%s\n' 'echo noise' "sh -c 'printf more: >&2'" 'printf unfinished' >"/home/$file"
done
chown -R fish /home/fish
printf '%s\n' 'Defaults !fqdn, timestamp_timeout=0' 'root ALL=(ALL) ALL' 'asked ALL=(ALL) ALL' \
  'trusted,tcsh,fish,zsh ALL=(ALL) NOPASSWD: ALL' '@includedir /etc/sudoers.d' >/etc/sudoers
rm -f "$DIR"/etc/sudoers.d/*
echo "127.0.0.1 localhost $(uname -n)" >/etc/hosts
"#;

/// Stopped when dropped.
pub struct Sshd {
    directory: TempDir,
    server: Child,
}

impl Sshd {
    /// Lets the current user in by key, with a scratch `HOME`.
    pub fn start() -> Self {
        // As root, sshd wants the empty directory that its service would have made.
        let _ = fs::create_dir("/run/sshd");
        Self::launch(None)
    }

    /// Needs root. Has the users `asked` (sudo with a password), `trusted` (sudo without), `plain`
    /// (no sudo), and `tcsh`, `fish` and `zsh` (trusted, with that shell and noisy start-up files).
    /// `setup` is more shell text to run in the server's private mount namespace.
    pub fn with_accounts(setup: &str) -> Self {
        Self::launch(Some(&format!("{ACCOUNTS}\n{setup}")))
    }

    fn launch(sandbox: Option<&str>) -> Self {
        let directory = TempDir::new().unwrap();
        let root = directory.path().to_str().unwrap().to_owned();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(format!("{root}/home")).unwrap();
        for key in ["host_key", "key"] {
            let file = format!("{root}/{key}");
            let made = Command::new("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f", &file])
                .status();
            assert!(made.expect("ssh-keygen is not installed").success());
        }
        let host_key = fs::read_to_string(format!("{root}/host_key.pub")).unwrap();
        fs::write(format!("{root}/known_hosts"), format!("fixture {host_key}")).unwrap();
        let own_home = if sandbox.is_some() {
            String::new()
        } else {
            format!("SetEnv HOME={root}/home")
        };
        // Another process may take the port between our finding it free and sshd binding it.
        for _ in 0..5 {
            let port = TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap()
                .port();
            let server = format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {root}/host_key\nAuthorizedKeysFile {root}/key.pub\n\
                 PidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no\nKbdInteractiveAuthentication no\n\
                 PasswordAuthentication {}\nSubsystem sftp internal-sftp\n{own_home}\n",
                if sandbox.is_some() { "yes" } else { "no" }
            );
            fs::write(format!("{root}/sshd_config"), server).unwrap();
            // Every name leads to loopback, so no test can dial anything else. The key exchange is
            // the cheapest one.
            let client = format!(
                "HostName 127.0.0.1\nPort {port}\nHostKeyAlias fixture\nUserKnownHostsFile {root}/known_hosts\n\
                 GlobalKnownHostsFile /dev/null\nIdentityFile {root}/key\nIdentitiesOnly yes\n\
                 IdentityAgent none\nKexAlgorithms curve25519-sha256\n"
            );
            fs::write(format!("{root}/ssh_config"), client).unwrap();
            let run =
                r#"exec "$(PATH=$PATH:/usr/sbin command -v sshd)" -D -e -f "$DIR/sshd_config""#;
            let mut command = Command::new(if sandbox.is_some() { "unshare" } else { "sh" });
            if sandbox.is_some() {
                command
                    .args(["--mount", "--propagation", "private", "sh"])
                    .env("HASH", password_hash());
            }
            let log = fs::File::create(format!("{root}/log")).unwrap();
            command.arg("-c").arg(format!(
                "PATH=$PATH:/usr/sbin\n{}\n{run}",
                sandbox.unwrap_or_default()
            ));
            let mut server = command
                .env("DIR", &root)
                .stdin(Stdio::null())
                .stderr(log)
                .spawn()
                .unwrap();
            let log = || fs::read_to_string(format!("{root}/log")).unwrap();
            eventually("sshd", || {
                log().contains("Server listening") || server.try_wait().unwrap().is_some()
            });
            if log().contains("Server listening") {
                return Self { directory, server };
            }
            server.wait().unwrap();
            assert!(
                log().contains("Address already in use"),
                "sshd did not start: {}",
                log()
            );
            let _ = fs::remove_dir_all(format!("{root}/etc"));
        }
        panic!("sshd found no free port");
    }

    /// A file of the fixture: `ssh_config`, `known_hosts`, `key`, `home`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The variables that lead a host of any name to this server. JSON is also YAML.
    pub fn vars(&self) -> Value {
        json!({
            "ansible_host": "127.0.0.1",
            "ansible_ssh_args": format!("-F {}", self.path("ssh_config").display()),
            "ansible_ssh_timeout": 120,
        })
    }

    /// A YAML inventory in which each of `hosts` is this server.
    pub fn inventory(&self, hosts: &[&str]) -> String {
        let hosts: serde_json::Map<_, _> = hosts
            .iter()
            .map(|host| (host.to_string(), self.vars()))
            .collect();
        json!({"all": {"hosts": hosts}}).to_string()
    }

    /// How many connections have logged in.
    pub fn logins(&self) -> usize {
        fs::read_to_string(self.path("log"))
            .unwrap()
            .matches("Accepted ")
            .count()
    }

    /// Kills this server's processes for every open connection, as a pulled cable would end them.
    pub fn cut_links(&self) {
        let mut parents = vec![self.server.id()];
        let mut links = Vec::new();
        while let Some(parent) = parents.pop() {
            for child in children(parent) {
                let name = fs::read_to_string(format!("/proc/{child}/comm")).unwrap_or_default();
                if name.starts_with("sshd") {
                    parents.push(child);
                    links.push(child);
                }
            }
        }
        for link in links {
            let _ = kill_process(Pid::from_raw(link as i32).unwrap(), Signal::KILL);
        }
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.cut_links();
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

fn children(parent: u32) -> Vec<u32> {
    let is_child = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{parent}\n"))
    };
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(is_child).collect()
}

fn password_hash() -> String {
    bcrypt::hash(PASSWORD, 4).unwrap()
}
