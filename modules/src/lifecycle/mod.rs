//! lifecycle

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[];
