//! In a plan, the effects of the writes that were held back.

use std::collections::BTreeSet;

use pvbook_pve::Vmid;

use crate::guest::addresses::ForeseenAddresses;
use crate::mentions::Mentions;
use crate::scope::ScopeMap;
use crate::{Doubt, Effect, Pve, Scope};

#[derive(Default)]
pub(crate) struct Forecast {
    /// Oldest first.
    pub effects: Vec<Effect>,
    /// For each scope, the positions of its effects.
    positions: ScopeMap<Vec<usize>>,
    /// The ids of the guests that effects destroy. A later effect may give one to a new guest.
    pub destroyed: BTreeSet<Vmid>,
    unknowns: Unknowns,
    /// The settings that the first `searched_effects` effects give guests. Most plans never search them.
    mentions: Mentions,
    searched_effects: usize,
    pub addresses: ForeseenAddresses,
}

/// The scopes in which something has changed that nobody can name, each with the latest module that did it.
#[derive(Default)]
pub struct Unknowns(ScopeMap<&'static str>);

impl Unknowns {
    pub fn add(&mut self, scopes: Vec<Scope>, module: &'static str) {
        for scope in scopes {
            self.0.insert(scope, module);
        }
    }

    fn cause(&self, scope: &Scope) -> Option<&'static str> {
        self.0.overlapping(scope).map(|(_, module)| *module).next()
    }
}

impl Forecast {
    pub fn record(&mut self, effect: Effect, module: &'static str) {
        match effect {
            Effect::Unknown(scopes) => self.unknowns.add(scopes, module),
            effect => {
                if let Effect::DestroyGuest(guest) = &effect {
                    self.destroyed.insert(guest.vmid);
                }
                for scope in effect.scopes() {
                    self.positions.entry(scope).push(self.effects.len());
                }
                self.effects.push(effect);
            }
        }
    }
}

impl Pve<'_> {
    /// The effects that earlier steps would have had within `scopes`, oldest first and each with its position in
    /// the forecast. A real run has none.
    pub(crate) fn effects_within(&self, scopes: &[Scope]) -> Vec<(usize, Effect)> {
        if !self.task.is_forecast {
            return Vec::new();
        }
        let forecast = self.cluster().forecast.borrow();
        let mut positions: Vec<usize> = Vec::new();
        for scope in scopes {
            for (_, found) in forecast.positions.overlapping(scope) {
                positions.extend(found);
            }
        }
        positions.retain(|position| *position < self.horizon);
        positions.sort_unstable();
        positions.dedup();
        let effect_at = |position| Some((position, forecast.effects.get(position).cloned()?));
        positions.into_iter().filter_map(effect_at).collect()
    }

    /// Every guest to which an earlier step would have given a setting with `text` in it, and perhaps some more.
    pub(crate) fn foreseen_with(&self, text: &str) -> BTreeSet<Vmid> {
        if !self.task.is_forecast {
            return BTreeSet::new();
        }
        let forecast = &mut *self.cluster().forecast.borrow_mut();
        let recent = forecast.effects.iter().skip(forecast.searched_effects);
        for guest in recent.filter_map(Effect::guest_after) {
            forecast.mentions.add(guest.vmid, guest.setting_values());
        }
        forecast.searched_effects = forecast.effects.len();
        forecast.mentions.candidates(text)
    }

    /// Says that the task's result depends on `scope`. If an unknown effect has touched that, the task is in doubt.
    pub(crate) fn depends_on(&self, scope: &Scope, what: &dyn std::fmt::Display) {
        // What a task with `check_mode` has left out never happens, so a real task's failure is a real one.
        if !self.task.is_forecast && !self.caller.is_simulated() {
            return;
        }
        let mut cause = self.caller.unknowns().borrow().cause(scope);
        if cause.is_none() && self.task.is_forecast {
            cause = self.cluster().forecast.borrow().unknowns.cause(scope);
        }
        if let Some(module) = cause {
            self.task.doubt(Doubt::UnknownEffect {
                module,
                what: what.to_string(),
            });
        }
    }
}
