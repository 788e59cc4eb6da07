//! `add_host` and `group_by`.

use serde_json::json;

use crate::playbook::Args;
use crate::run::builtin_specs::{ADD_HOST, AddHost, GroupBy};
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::{Arguments, Evaluator, to_map};
use crate::run::render::stop::Stop;
use crate::run::task::call::TaskCall;
use crate::vars::hide_if_secret;

pub fn add_host(call: &TaskCall, args: &Args, eval: &Evaluator) -> Result<Outcome, Stop> {
    let (own, vars): (Arguments, Arguments) = call
        .reporter
        .secrets
        .collect_values(|| eval.arguments(args, &[]))?
        .into_iter()
        .partition(|(name, _)| ADD_HOST.param(name).is_some());
    let AddHost { name, groups } = ADD_HOST.parse(to_map(&own))?;
    let groups: Vec<String> = groups
        .iter()
        .map(|group| group.trim().to_owned())
        .filter(|group| !group.is_empty())
        .collect();
    for (name, value) in &vars {
        hide_if_secret(name, value);
    }
    let added = json!({"host_name": name, "groups": groups, "host_vars": to_map(&vars)});
    let vars = vars
        .into_iter()
        .map(|(name, value)| (name, call.to_var(value)))
        .collect();
    let (_, changed) = call
        .engine()
        .vars
        .inventory
        .borrow_mut()
        .add_host(&name, &groups, vars)?;
    call.engine().unfinished.borrow_mut().added_hosts = true;
    Ok(Outcome::of([
        ("changed", changed.into()),
        ("add_host", added),
    ]))
}

pub fn group_by(call: &TaskCall, args: GroupBy) -> Result<Outcome, Stop> {
    let group = args.key.replace(' ', "-");
    let parents = args.parents.unwrap_or_else(|| vec!["all".to_owned()]);
    let parents: Vec<String> = parents
        .iter()
        .map(|parent| parent.replace(' ', "-"))
        .collect();
    let changed = call
        .engine()
        .vars
        .inventory
        .borrow_mut()
        .add_to_group(call.host, &group, &parents)?;
    Ok(Outcome::of([
        ("changed", changed.into()),
        ("add_group", group.into()),
        ("parent_groups", parents.into()),
    ]))
}
