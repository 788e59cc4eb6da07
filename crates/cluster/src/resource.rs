//! The one way to read the cluster: what PVE has, with the effects of earlier steps applied.

use std::fmt::Display;

use crate::{Doubt, Effect, Error, Pve, Result, Scope};

/// The resource cannot say what an effect does to it.
#[derive(Debug)]
pub struct NotModelled;

/// Something in the cluster that can be read. The type is its key, and its `Display` completes "earlier tasks would
/// change ...".
pub trait Resource: Display {
    type Value;

    /// What the value depends on. Only effects within these scopes reach the methods below.
    fn scopes(&self) -> Vec<Scope>;

    /// Reads the value from PVE, as it really is.
    fn fetch(&self, pve: &Pve<'_>) -> impl Future<Output = Result<Self::Value>>;

    /// The value after an effect that decides it whatever it was before, as a guest's creation decides its
    /// snapshots. PVE is then not asked. `earlier` reads the cluster as it was just before the effect.
    fn replaced_by(
        &self,
        _effect: &Effect,
        _earlier: &Pve<'_>,
    ) -> impl Future<Output = Result<Option<Self::Value>>> {
        async { Ok(None) }
    }

    /// Brings the value up to date with any other effect. End a `match` with `_ => Err(NotModelled)`, so that an
    /// effect which nobody thought of makes the task undetermined, and not wrong.
    fn apply(&self, _value: &mut Self::Value, _effect: &Effect) -> Result<(), NotModelled> {
        Err(NotModelled)
    }
}

impl Pve<'_> {
    /// The resource as it is, or in a plan as it would be by now.
    pub async fn read<R: Resource>(&self, resource: R) -> Result<R::Value> {
        // Boxed, because one resource may be read in order to work out another.
        Box::pin(self.read_with_effects(&resource)).await
    }

    async fn read_with_effects<R: Resource>(&self, resource: &R) -> Result<R::Value> {
        let scopes = resource.scopes();
        for scope in &scopes {
            self.depends_on(scope, resource);
        }
        let mut replacement = None;
        let mut later_effects = Vec::new();
        for (position, effect) in self.effects_within(&scopes).into_iter().rev() {
            replacement = resource
                .replaced_by(&effect, &self.before(position))
                .await?;
            if replacement.is_some() {
                break;
            }
            later_effects.push(effect);
        }
        let mut value = match replacement {
            Some(value) => value,
            None => match resource.fetch(self).await {
                Ok(value) => value,
                // PVE's refusal may only mean that it does not yet have what an earlier step would make.
                Err(error) if !later_effects.is_empty() && error.is_about_missing_object() => {
                    return Err(self.not_modelled(resource));
                }
                Err(error) => return Err(error),
            },
        };
        for effect in later_effects.iter().rev() {
            if resource.apply(&mut value, effect).is_err() {
                return Err(self.not_modelled(resource));
            }
        }
        Ok(value)
    }

    /// The error for a read whose answer earlier steps would change in a way that the model cannot follow. The task
    /// is undetermined even if its module goes on without the answer.
    pub(crate) fn not_modelled(&self, what: &dyn Display) -> Error {
        let doubt = Doubt::NotModelled {
            what: what.to_string(),
        };
        let error = Error::undetermined(doubt.to_string());
        self.task.doubt(doubt);
        error
    }
}
