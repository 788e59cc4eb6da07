//! `set_stats`.

use pvbook_converge::Json;

use super::merge::merge;
use crate::run::builtin_specs;
use crate::run::outcome::Outcome;
use crate::run::task::call::TaskCall;

pub fn set_stats(call: &TaskCall, args: builtin_specs::SetStats) -> Outcome {
    let aggregate = args.aggregate.unwrap_or(true);
    let result =
        serde_json::json!({"data": args.data, "per_host": args.per_host, "aggregate": aggregate});
    let mut all = call.engine().stats.borrow_mut();
    let owner = args.per_host.then(|| call.reporter.host.clone());
    let stats = all.entry(owner).or_default();
    if !call.reporter.secrets.no_log.get() {
        for (name, mut value) in args.data {
            call.reporter.secrets.mask_json(&mut value);
            if aggregate && let Some(total) = stats.get_mut(&name) {
                add_to(total, value);
            } else {
                stats.insert(name, value);
            }
        }
    }
    Outcome::of([("ansible_stats", result)])
}

fn add_to(total: &mut Json, more: Json) {
    match (total, more) {
        (Json::Array(total), Json::Array(more)) => total.extend(more),
        (Json::String(total), Json::String(more)) => total.push_str(&more),
        (Json::Object(total), Json::Object(more)) => merge(total, more),
        (total, more) => {
            if let (Some(a), Some(b)) = (total.as_i64(), more.as_i64())
                && let Some(sum) = a.checked_add(b)
            {
                *total = sum.into();
            } else if let (Some(a), Some(b)) = (total.as_f64(), more.as_f64()) {
                *total = (a + b).into();
            } else {
                *total = more;
            }
        }
    }
}
