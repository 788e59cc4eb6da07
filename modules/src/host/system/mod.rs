//! Modules for a target's accounts, services and settings, built on [`crate::host::admin`].

mod account;
mod alternatives;
mod authorized_key;
mod cron;
mod group;
mod hostname;
mod known_hosts;
mod modprobe;
mod mount;
mod service;
mod sysctl;
mod systemd;
mod timezone;
mod ufw;
mod user;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[
    &alternatives::SPEC,
    &authorized_key::SPEC,
    &cron::SPEC,
    &group::SPEC,
    &hostname::SPEC,
    &known_hosts::SPEC,
    &modprobe::SPEC,
    &mount::SPEC,
    &service::SPEC,
    &sysctl::SPEC,
    &systemd::SPEC,
    &timezone::SPEC,
    &ufw::SPEC,
    &user::SPEC,
];
