//! `hostvars` and `vars`: maps that ask the scope for one entry at a time.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object};

use super::error::{Among, Fault, Res};
use super::evaluation::{self, ScopeId, shown};

#[derive(Debug)]
pub struct HostVars;

#[derive(Debug)]
pub struct ScopeVars(pub ScopeId);

pub fn is_lazy(value: &Value) -> bool {
    value.downcast_object_ref::<HostVars>().is_some()
        || value.downcast_object_ref::<ScopeVars>().is_some()
}

/// Follows `key` and then `rest` into one of these maps.
pub fn descend(map: &Value, key: &Value, rest: &[Value]) -> Res {
    let evaluation = evaluation::current()?;
    let name = key.as_str().unwrap_or_default();
    if let Some(ScopeVars(scope)) = map.downcast_object_ref() {
        // The name may have been computed from a secret.
        if evaluation.read_secret.get() && evaluation.var(*scope, name)?.is_none() {
            return Err(Fault::undefined(format!(
                "there is no variable {}",
                shown(key)
            )));
        }
        return evaluation.resolve(*scope, name, rest);
    }
    match evaluation.host(name)? {
        Some(scope) => super::python::descend(&Value::from_object(ScopeVars(scope)), rest),
        None => Err(
            Fault::undefined(format!("`hostvars` has no host {}", shown(key)))
                .seeking(key.clone(), Among::Keys(map.clone())),
        ),
    }
}

pub fn contains(map: &Value, key: &Value) -> Res<bool> {
    let evaluation = evaluation::current()?;
    let name = key.as_str().unwrap_or_default();
    match map.downcast_object_ref() {
        Some(ScopeVars(scope)) => Ok(evaluation.var(*scope, name)?.is_some()),
        None => Ok(evaluation.host(name)?.is_some()),
    }
}

impl Object for HostVars {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        descend(&Value::from_dyn_object(self.clone()), key, &[]).ok()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let scope = evaluation::current().and_then(|evaluation| evaluation.scope(0));
        Enumerator::Values(
            scope
                .iter()
                .flat_map(|scope| scope.host_names())
                .map(Value::from)
                .collect(),
        )
    }
}

impl Object for ScopeVars {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        descend(&Value::from_dyn_object(self.clone()), key, &[]).ok()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(
            evaluation::current()
                .map(|evaluation| evaluation.names(self.0))
                .unwrap_or_default(),
        )
    }
}
