//! The plan is true: it says what the run then does, or says that it cannot know.
//!
//! `random` checks that on random clusters and playbooks, for every PVE module. `situations` checks it on playbooks
//! that were written by hand. docs/testing.md says how to run one seed or one module.

mod addresses;
mod community;
mod compare;
mod counts;
mod draft;
mod generators;
mod guests;
mod host_order;
mod lifecycle;
mod network;
mod objects;
mod prune;
mod random;
mod real_runs;
mod scenario;
mod shared_work;
mod shrink;
mod situations;
mod trial;
mod volumes;
