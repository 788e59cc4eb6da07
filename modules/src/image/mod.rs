//! What VMs are made from: files on a storage, templates, cloud-init ISOs, and nothing at all.

pub(crate) mod create;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[&create::SPEC];
