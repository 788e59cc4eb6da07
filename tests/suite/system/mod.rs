//! Facts, packages and system modules. Each file in `cases/` is a list of tasks that pvbook and real Ansible
//! both run, each in a throwaway root of its own.

mod arguments;
mod facts;
mod k3s;
mod root;

macro_rules! cases {
    ($($test:ident: $file:literal, $compare:literal;)*) => {$(
        #[test]
        #[ignore = "needs root, Ansible and the system's tools"]
        fn $test() {
            root::check($file, $compare);
        }
    )*};
}

// Ansible, and the tools that are written in Python, take most of the time. The `full_` tests are long forms.
cases! {
    accounts: "accounts", true;
    alpine: "alpine", false;
    apt: "apt", true;
    apt_sources: "apt_sources", false;
    cron: "cron", true;
    debian: "debian", false;
    dhparam: "dhparam", true;
    disks: "disks", false;
    git: "git", true;
    keypairs: "keypairs", true;
    mount: "mount", true;
    pam: "pam", true;
    red_hat: "red_hat", true;
    services: "services", false;
    settings: "settings", false;
    ssh_keys: "ssh_keys", true;
    full_apt_sources: "apt_sources", true;
    full_debian: "debian", true;
    full_disks: "disks", true;
    full_dnf: "dnf", true;
    full_firewalld: "firewalld", true;
    full_lvm: "lvm", true;
    full_pip: "pip", true;
    full_services: "services", true;
    full_settings: "settings", true;
    full_ufw: "ufw", true;
}
