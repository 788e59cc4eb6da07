//! What the tasks of a run share, from the longest-lived to the shortest.
//!
//! `engine` lasts for the run, `play` for a play and `batch` for one `serial` batch. The other files are their parts.
//! Nothing here runs a task.

pub mod batch;
pub mod engine;
pub mod handlers;
pub mod jobs;
pub mod limits;
pub mod play;
pub mod program;
pub mod reporter;
pub mod vars_files;
