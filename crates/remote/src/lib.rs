//! Running scripts locally and over SSH.
