//! What a module is.

use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Observer, Plan, Result};

/// A module, implemented by its argument struct.
///
/// The struct's doc comments are the module's manual. Unknown arguments are refused, and loose values (`"yes"`,
/// `"5"`, `"a,b"`) are converted to the field's type, before it is deserialised. On a field,
/// `#[schemars(extend("x-aliases" = ["dest"]))]` gives other names and `#[schemars(extend("writeOnly" = true))]`
/// marks a secret. Serde's own `alias` does not reach the schema, so do not use it.
pub trait Module: DeserializeOwned + JsonSchema + 'static {
    /// All that `plan` needs to know.
    type Observed;

    /// Checks the arguments against each other, offline.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Reads the present state. It is called again after every change and every wait.
    fn observe(&self, observer: &Observer) -> impl Future<Output = Result<Self::Observed>>;

    /// Decides what to do, with no I/O.
    fn plan(&self, observed: Self::Observed) -> Result<Plan>;
}

/// A module whose type is not known to the executor.
pub(crate) trait AnyModule {
    fn next<'a>(&'a self, observer: &'a Observer) -> LocalBoxFuture<'a, Result<Plan>>;
}

impl<M: Module> AnyModule for M {
    fn next<'a>(&'a self, observer: &'a Observer) -> LocalBoxFuture<'a, Result<Plan>> {
        Box::pin(async move { self.plan(self.observe(observer).await?) })
    }
}
