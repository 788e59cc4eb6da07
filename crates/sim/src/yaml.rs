//! Reading YAML: the cluster file, and the cloud-init data that a simulated guest is given.

use serde::de::DeserializeOwned;
use serde_saphyr::{DuplicateKeyPolicy, UserMessageFormatter};

use crate::Error;

pub(crate) fn read<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let options = serde_saphyr::options! {
        // The twin of a large cluster is beyond the default limits.
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        // As in cloud-init, a map's last entry wins. A struct's field still cannot be given twice.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        // `guests:` with nothing under it is an empty list.
        null_as_string: true,
        // The lines around a mistake may hold a password.
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| Error::Invalid(error.render_with_formatter(&UserMessageFormatter)))
}
