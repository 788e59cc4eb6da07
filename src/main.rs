//! The `pvbook` binary.

fn main() {}
