//! The built-ins' arguments. Their doc comments are the manual.

use pvbook_converge::{Json, Map, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

/// Prints a message or the value of an expression.
#[derive(Deserialize, JsonSchema)]
pub struct Debug {
    /// What to print. `Hello world!` if neither this nor `var` is given.
    pub msg: Option<Json>,
    /// An expression to print with its value, written without `{{ }}`.
    pub var: Option<String>,
    /// Skips the task unless `-v` was given at least this often.
    #[serde(default)]
    pub verbosity: u8,
}

/// Fails unless every condition holds.
#[derive(Deserialize, JsonSchema)]
pub struct Assert {
    /// A condition or a list of them, written as for `when`.
    // Read from the task itself, unrendered.
    #[serde(rename = "that")]
    _that: Json,
    /// The message when one does not hold.
    #[schemars(extend("x-aliases" = ["msg"]))]
    pub fail_msg: Option<Json>,
    /// The message when all hold.
    pub success_msg: Option<Json>,
    /// Leaves the success message out of the terminal's output.
    #[serde(default)]
    pub quiet: bool,
}

/// Fails the host with a message.
#[derive(Deserialize, JsonSchema)]
pub struct Fail {
    /// Why.
    pub msg: Option<Json>,
}

/// Sets variables on the host for the rest of the run. Every other argument is a variable and its value.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("additionalProperties" = true))]
pub struct SetFact {
    /// Also puts the variables in `ansible_facts`. Nothing is kept between runs.
    #[serde(default)]
    pub cacheable: bool,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum HashBehaviour {
    Replace,
    Merge,
}

/// Reads variables from a YAML or JSON file, or from the files of a folder, for the rest of the run.
#[derive(Deserialize, JsonSchema)]
pub struct IncludeVars {
    /// The file. A relative name is also sought in `vars/`.
    pub file: Option<String>,
    /// The folder, whose files are read in order of name.
    pub dir: Option<String>,
    /// Puts all that is read under this one variable.
    pub name: Option<String>,
    /// With `dir`: how many levels to read; 0 is all.
    pub depth: Option<usize>,
    /// With `dir`: a regular expression that a file's name must match.
    pub files_matching: Option<String>,
    /// With `dir`: regular expressions for the ends of names to leave out.
    pub ignore_files: Option<Vec<String>>,
    /// With `dir`: the extensions to read; `yaml`, `yml` and `json` by default.
    pub extensions: Option<Vec<String>>,
    /// With `dir`: leaves out a file with another extension, where otherwise it is an error.
    pub ignore_unknown_extensions: Option<bool>,
    /// `merge` merges a map into the variable's present value.
    pub hash_behaviour: Option<HashBehaviour>,
}

/// Adds a host to the inventory for later plays. Every other argument is a variable of that host.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("additionalProperties" = true))]
pub struct AddHost {
    /// The host's name, with `:port` if it needs one.
    #[schemars(extend("x-aliases" = ["host", "hostname"]))]
    pub name: String,
    /// The groups to put it in.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["group", "groupname"]))]
    pub groups: Vec<String>,
}

/// Puts the host in a group, which is made if it does not exist.
#[derive(Deserialize, JsonSchema)]
pub struct GroupBy {
    /// The group's name. Spaces become dashes.
    pub key: String,
    /// The groups that it belongs to; `all` by default.
    pub parents: Option<Vec<String>>,
}

/// Holds every host for a time, or until the user answers. Without a terminal, a prompt warns and goes on.
#[derive(Deserialize, JsonSchema)]
pub struct Pause {
    /// How long, in whole minutes.
    pub minutes: Option<f64>,
    /// How long, in whole seconds, and at least one.
    pub seconds: Option<f64>,
    /// The text to show.
    pub prompt: Option<String>,
    /// `false` hides the answer as it is typed, and in all output.
    pub echo: Option<bool>,
}

/// Keeps figures of the playbook's own, which are shown when the run ends.
#[derive(Deserialize, JsonSchema)]
pub struct SetStats {
    /// The names and their values.
    pub data: Map,
    /// Keeps them for each host, not for the run.
    #[serde(default)]
    pub per_host: bool,
    /// Adds to an earlier value, which is the default, where `false` replaces it.
    pub aggregate: Option<bool>,
}

/// Checks variables against an argument specification, as a role's are checked before it runs.
#[derive(Deserialize, JsonSchema)]
pub struct ValidateArgumentSpec {
    /// The options, in the form of a role's `argument_specs`.
    pub argument_spec: Map,
    /// Values to check in place of the variables of those names.
    #[serde(default)]
    pub provided_arguments: Map,
    /// Returned as it is given.
    pub validate_args_context: Option<Json>,
}

pub static DEBUG: Spec =
    Spec::engine::<Debug>("debug").example("- debug:\n    var: inventory_hostname\n");

pub static ASSERT: Spec = Spec::engine::<Assert>("assert")
    .returns(&[("assertion", "The first condition that did not hold.")])
    .example(
        "- assert:\n    that: groups.all | length < 100\n    fail_msg: Too many hosts for one rollout\n",
    );

pub static FAIL: Spec = Spec::engine::<Fail>("fail")
    .example("- fail:\n    msg: This play is not for databases\n  when: \"'db' in group_names\"\n");

pub static SET_FACT: Spec = Spec::engine::<SetFact>("set_fact")
    .returns(&[("ansible_facts", "The variables that were set.")])
    .example("- set_fact:\n    fqdn: \"{{ inventory_hostname }}.example.com\"\n");

pub static INCLUDE_VARS: Spec = Spec::engine::<IncludeVars>("include_vars")
    .free_form("file")
    .returns(&[("ansible_included_var_files", "The files that were read.")])
    .example("- include_vars: \"{{ site }}.yml\"\n  when: site is defined\n");

pub static ADD_HOST: Spec = Spec::engine::<AddHost>("add_host")
    .example("- add_host:\n    name: web9\n    groups: web\n    ansible_host: 192.0.2.9\n");

pub static GROUP_BY: Spec = Spec::engine::<GroupBy>("group_by")
    .example("- group_by:\n    key: \"on_{{ pve_node | default('none') }}\"\n");

pub static PAUSE: Spec = Spec::engine::<Pause>("pause")
    .returns(&[
        ("user_input", "The answer."),
        ("delta", "The seconds that passed."),
    ])
    .example("- pause:\n    prompt: Press Enter to start the next batch\n");

pub static SET_STATS: Spec =
    Spec::engine::<SetStats>("set_stats").example("- set_stats:\n    data:\n      configured: 1\n");

pub static VALIDATE_ARGUMENT_SPEC: Spec =
    Spec::engine::<ValidateArgumentSpec>("validate_argument_spec")
        .returns(&[("argument_errors", "Each problem found.")])
        .example("- validate_argument_spec:\n    argument_spec:\n      disk_size: { type: str }\n");

/// Every module that the engine runs itself.
pub fn all() -> [&'static Spec; 10] {
    [
        &ADD_HOST,
        &ASSERT,
        &DEBUG,
        &FAIL,
        &GROUP_BY,
        &INCLUDE_VARS,
        &PAUSE,
        &SET_FACT,
        &SET_STATS,
        &VALIDATE_ARGUMENT_SPEC,
    ]
}
