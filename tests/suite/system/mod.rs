//! Package and system modules.
