//! Modules for a target's accounts, services and settings, built on [`crate::host::admin`].

mod account;
mod alternatives;
mod authorized_key;
mod cron;
mod firewalld;
mod group;
mod hostname;
mod keygen;
mod known_hosts;
mod locale_gen;
mod modprobe;
mod mount;
mod openssh_keypair;
mod openssl_dhparam;
mod pam_limits;
mod pamd;
mod selinux;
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
    &firewalld::SPEC,
    &group::SPEC,
    &hostname::SPEC,
    &known_hosts::SPEC,
    &locale_gen::SPEC,
    &modprobe::SPEC,
    &mount::SPEC,
    &openssh_keypair::SPEC,
    &openssl_dhparam::SPEC,
    &pam_limits::SPEC,
    &pamd::SPEC,
    &selinux::SPEC,
    &service::SPEC,
    &sysctl::SPEC,
    &systemd::SPEC,
    &timezone::SPEC,
    &ufw::SPEC,
    &user::SPEC,
];
