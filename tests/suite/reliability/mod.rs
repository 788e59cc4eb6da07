//! Faults, kills and reruns.
