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
    let stats = all
        .entry(args.per_host.then(|| call.reporter.host.clone()))
        .or_default();
    for (name, mut value) in args
        .data
        .into_iter()
        .filter(|_| !call.reporter.secrets.no_log.get())
    {
        call.reporter.secrets.mask_json(&mut value);
        match stats.get_mut(&name).filter(|_| aggregate) {
            Some(total) => add_to(total, value),
            None => drop(stats.insert(name, value)),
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
            let whole = total
                .as_i64()
                .zip(more.as_i64())
                .and_then(|(a, b)| a.checked_add(b))
                .map(Json::from);
            *total = whole
                .or_else(|| Some((total.as_f64()? + more.as_f64()?).into()))
                .unwrap_or(more);
        }
    }
}
