//! The actions that shape a playbook and are no modules: imports, includes and `meta`.

use super::Meta;

pub struct Directive {
    pub name: &'static str,
    pub about: &'static str,
    /// Each argument with its meaning. The first may also be given as free-form text.
    pub arguments: &'static [(&'static str, &'static str)],
    pub example: &'static str,
}

const FILE: (&str, &str) = ("file", "The file of tasks.");
const APPLY: (&str, &str) = ("apply", "Keywords for the included tasks, as on a block.");
const ROLE: [(&str, &str); 9] = [
    ("name", "The role's name or path."),
    (
        "tasks_from",
        "The file in `tasks/` to read in place of `main`.",
    ),
    (
        "vars_from",
        "The file in `vars/` to read in place of `main`.",
    ),
    (
        "defaults_from",
        "The file in `defaults/` to read in place of `main`.",
    ),
    (
        "handlers_from",
        "The file in `handlers/` to read in place of `main`.",
    ),
    (
        "public",
        "Whether the rest of the play sees the role's variables. True for an import, false for an include.",
    ),
    (
        "allow_duplicates",
        "Whether the role runs even if it already has. True by default.",
    ),
    (
        "rolespec_validate",
        "Whether to check the role's argument specification. True by default.",
    ),
    APPLY,
];

pub static DIRECTIVES: [Directive; 5] = [
    Directive {
        name: "import_role",
        about: "Puts a role's tasks here while loading. Keywords apply to each of them.",
        arguments: ROLE.split_at(8).0,
        example: "- import_role:\n    name: common\n  tags: base\n",
    },
    Directive {
        name: "import_tasks",
        about: "Puts a file's tasks here while loading. Keywords apply to each of them.",
        arguments: &[FILE],
        example: "- import_tasks: setup.yml\n  become: true\n",
    },
    Directive {
        name: "include_role",
        about: "Runs a role that is chosen when a host gets here. It can loop.",
        arguments: &ROLE,
        example: "- include_role:\n    name: \"{{ item }}\"\n  loop: [common]\n",
    },
    Directive {
        name: "include_tasks",
        about: "Runs a file of tasks that is chosen when a host gets here. It can loop.",
        arguments: &[FILE, APPLY],
        example: "- include_tasks: \"{{ ansible_os_family }}.yml\"\n",
    },
    Directive {
        name: "meta",
        about: "Steers the run.",
        arguments: &[(
            "action",
            "`flush_handlers`, `end_host`, `end_role`, `end_batch`, `end_play`, `clear_facts`, \
             `clear_host_errors`, `refresh_inventory`, `reset_connection` or `noop`.",
        )],
        example: "- meta: flush_handlers\n",
    },
];

pub(super) const META_ACTIONS: [(&str, Meta); 10] = [
    ("clear_facts", Meta::ClearFacts),
    ("clear_host_errors", Meta::ClearHostErrors),
    ("end_batch", Meta::EndBatch),
    ("end_host", Meta::EndHost),
    ("end_play", Meta::EndPlay),
    ("end_role", Meta::EndRole),
    ("flush_handlers", Meta::FlushHandlers),
    ("noop", Meta::Noop),
    ("refresh_inventory", Meta::RefreshInventory),
    ("reset_connection", Meta::ResetConnection),
];

/// `name` without the prefix that Ansible's own actions may carry.
pub(super) fn unprefixed(name: &str) -> &str {
    name.strip_prefix("ansible.builtin.")
        .or_else(|| name.strip_prefix("ansible.legacy."))
        .unwrap_or(name)
}

pub(super) fn find(name: &str) -> Option<&'static Directive> {
    DIRECTIVES
        .iter()
        .find(|directive| directive.name == unprefixed(name))
}
