//! A host's variables outside any play, for commands that only need to know how to connect.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::{HostId, Inventory, MAGIC};
use crate::source::Diagnostic;
use crate::template::{self, Abort, Scope, Templar, Var, Vars};

#[derive(Clone)]
pub struct HostScope {
    pub inventory: Rc<Inventory>,
    pub host: HostId,
    /// These beat the inventory's.
    pub extra_vars: Rc<Vars>,
}

impl HostScope {
    /// Calls `read` with a lookup of rendered variables. One that fails to render is an error, not "unset".
    pub fn with_lookup<T>(
        &self,
        templar: &Templar,
        read: impl FnOnce(&dyn Fn(&str) -> Option<serde_json::Value>) -> T,
    ) -> Result<T, Diagnostic> {
        self.inventory.check_vars(&[self.host])?;
        let scope: Rc<dyn Scope> = Rc::new(self.clone());
        let failure = RefCell::new(None);
        let result = read(&|name| match templar.variable(name, &scope) {
            Ok(value) => value
                .filter(|value| !template::is_omit(value))
                .as_ref()
                .map(template::to_json),
            Err(error) => {
                failure.borrow_mut().get_or_insert(Diagnostic::from(error));
                None
            }
        });
        match failure.into_inner() {
            Some(error) => Err(error),
            None => Ok(result),
        }
    }
}

impl Scope for HostScope {
    fn get(&self, name: &str) -> Result<Option<Var>, Abort> {
        let above = self
            .inventory
            .magic(self.host, name)
            .map(Var::Data)
            .or_else(|| self.extra_vars.as_ref().get(name).cloned());
        match above {
            Some(value) => Ok(Some(value)),
            None => self
                .inventory
                .variable(self.host, name)
                .map_err(|error| Abort(Rc::new(error))),
        }
    }

    fn names(&self) -> Vec<Arc<str>> {
        let layers = self.inventory.layers(self.host).unwrap_or_default();
        let own = layers
            .iter()
            .flat_map(|layer| layer.keys())
            .chain(self.extra_vars.keys())
            .cloned();
        own.chain(MAGIC.map(Arc::from)).collect()
    }

    fn host(&self, name: &str) -> Result<Option<Rc<dyn Scope>>, Abort> {
        Ok(self.inventory.find(name).map(|host| {
            Rc::new(Self {
                host,
                ..self.clone()
            }) as Rc<dyn Scope>
        }))
    }

    fn host_names(&self) -> Vec<Arc<str>> {
        self.inventory
            .hosts()
            .into_iter()
            .map(|host| Arc::clone(self.inventory.name(host)))
            .collect()
    }
}
