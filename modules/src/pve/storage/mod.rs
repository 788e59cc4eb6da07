//! Modules for what guests are made from: files on a storage, and templates from cloud images.

pub(crate) mod download;
pub(crate) mod file;
pub(crate) mod template;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[&template::SPEC, &file::SPEC];
