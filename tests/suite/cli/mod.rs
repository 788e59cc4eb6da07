//! The command line, settings and reports.

mod usage;
