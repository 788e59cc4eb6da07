//! The module contract and the executor that runs every module.
