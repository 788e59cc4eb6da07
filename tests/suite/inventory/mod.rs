//! Inventories, and the commands that look at a connection: `inventory`, `doctor` and `sim capture`.

mod files;
mod same_as_ansible;
