//! Permits for steps. A step gets all that it claims at once or nothing, so waiting steps cannot deadlock.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Claim {
    pub key: String,
    pub limit: usize,
    /// For "waiting for ...".
    pub what: String,
    pub setting: Option<&'static str>,
}

#[derive(Clone, Default)]
pub(crate) struct Permits(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    held: HashMap<String, usize>,
    narrowed_until: HashMap<String, Instant>,
    /// Highest priority first, then in order of arrival.
    queue: Vec<Waiter>,
}

struct Waiter {
    claims: Vec<Claim>,
    priority: u64,
    wake: oneshot::Sender<Grant>,
}

/// Held permits; dropping it returns them.
pub(crate) struct Grant {
    permits: Permits,
    claims: Vec<Claim>,
}

impl State {
    fn obstacle<'a>(&self, claims: &'a [Claim]) -> Option<&'a Claim> {
        claims.iter().find(|claim| {
            let narrowed = self
                .narrowed_until
                .get(&claim.key)
                .is_some_and(|until| *until > Instant::now());
            self.held
                .get(&claim.key)
                .is_some_and(|held| narrowed || *held >= claim.limit)
        })
    }

    fn hold(&mut self, claims: &[Claim]) {
        for claim in claims {
            *self.held.entry(claim.key.clone()).or_default() += 1;
        }
    }
}

impl Permits {
    /// The permits now, or the claim that is in the way and a future for them.
    pub fn request(
        &self,
        claims: Vec<Claim>,
        priority: u64,
    ) -> Result<Grant, (Claim, oneshot::Receiver<Grant>)> {
        let mut state = self.0.borrow_mut();
        let Some(obstacle) = state.obstacle(&claims).cloned() else {
            state.hold(&claims);
            return Ok(Grant {
                permits: self.clone(),
                claims,
            });
        };
        let (wake, granted) = oneshot::channel();
        let place = state
            .queue
            .partition_point(|waiter| waiter.priority >= priority);
        state.queue.insert(
            place,
            Waiter {
                claims,
                priority,
                wake,
            },
        );
        Err((obstacle, granted))
    }

    /// Lets only one step at a time hold `key` for a while.
    pub fn narrow(&self, key: &str, period: Duration) {
        self.0
            .borrow_mut()
            .narrowed_until
            .insert(key.to_owned(), Instant::now() + period);
    }

    fn give_back(&self, claims: &[Claim]) {
        let mut served = Vec::new();
        {
            let mut state = self.0.borrow_mut();
            for claim in claims {
                match state.held.get_mut(&claim.key) {
                    Some(held) if *held > 1 => *held -= 1,
                    _ => drop(state.held.remove(&claim.key)),
                }
            }
            for waiter in std::mem::take(&mut state.queue) {
                if waiter.wake.is_closed() {
                    continue;
                }
                if state.obstacle(&waiter.claims).is_some() {
                    state.queue.push(waiter);
                } else {
                    state.hold(&waiter.claims);
                    served.push(waiter);
                }
            }
        }
        // Outside the borrow: a grant that nobody receives is dropped, which comes back here.
        for waiter in served {
            drop(waiter.wake.send(Grant {
                permits: self.clone(),
                claims: waiter.claims,
            }));
        }
    }
}

impl Grant {
    pub fn covers(&self, claims: &[Claim]) -> bool {
        self.claims == claims
    }

    /// Returns one permit early.
    pub fn release(&mut self, key: &str) {
        let released = self
            .claims
            .extract_if(.., |claim| claim.key == key)
            .collect::<Vec<_>>();
        self.permits.give_back(&released);
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.permits.give_back(&self.claims);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(key: usize) -> Claim {
        Claim {
            key: key.to_string(),
            limit: key % 3 + 1,
            what: String::new(),
            setting: None,
        }
    }

    #[test]
    fn random_claims_and_releases_keep_every_limit_and_serve_everyone() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let permits = Permits::default();
            let (mut holding, mut waiting) = (Vec::<Grant>::new(), Vec::new());
            let mut to_come = 40;
            while to_come > 0 || !holding.is_empty() {
                if to_come > 0 && (holding.is_empty() || random.u8(..3) > 0) {
                    to_come -= 1;
                    let claims = (0..6).filter(|_| random.u8(..3) == 0).map(claim).collect();
                    match permits.request(claims, random.u64(..3)) {
                        Ok(grant) => holding.push(grant),
                        // One in eight gives up, as an interrupted task does.
                        Err((_, granted)) => {
                            waiting.extend((random.u8(..8) > 0).then_some(granted))
                        }
                    }
                } else {
                    holding.swap_remove(random.usize(..holding.len()));
                }
                waiting.retain_mut(|granted| {
                    granted.try_recv().map(|grant| holding.push(grant)).is_err()
                });
                for claim in (0..6).map(claim) {
                    let holders = holding
                        .iter()
                        .filter(|grant| grant.claims.contains(&claim))
                        .count();
                    assert!(
                        holders <= claim.limit,
                        "seed {seed}: {holders} hold {claim:?}"
                    );
                }
            }
            assert!(waiting.is_empty(), "seed {seed}: a claim was never served");
        }
    }

    #[test]
    fn the_higher_priority_is_served_first() {
        let permits = Permits::default();
        let first = permits.request(vec![claim(0)], 0).ok().unwrap();
        let (_, mut low) = permits.request(vec![claim(0)], 1).err().unwrap();
        let (_, mut high) = permits.request(vec![claim(0)], 2).err().unwrap();
        drop(first);
        assert!(low.try_recv().is_err());
        assert!(high.try_recv().is_ok());
    }

    #[test]
    fn a_narrowed_limit_admits_one() {
        let permits = Permits::default();
        permits.narrow("2", Duration::from_secs(3600));
        let _first = permits.request(vec![claim(2)], 0).ok().unwrap();
        assert!(permits.request(vec![claim(2)], 0).is_err());
    }
}
