//! What VMs are made from: files on a storage, templates, cloud-init ISOs, and nothing at all.

pub(crate) mod convert;
pub(crate) mod create;
pub(crate) mod download;
pub(crate) mod file;
pub(crate) mod making;
pub(crate) mod seed;
pub(crate) mod shelf;
mod template;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] =
    &[&create::SPEC, &template::SPEC, &convert::SPEC, &file::SPEC, &seed::SPEC];
