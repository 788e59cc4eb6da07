//! Turns what the user wrote into values for one host: keywords, loops, a module's arguments, the connection.
//!
//! It works from a view of the variables alone, and knows nothing of the play's progress. So the check before a play
//! and the task itself render in the same way.

pub mod arguments;
pub mod blame;
pub mod connection;
pub mod evaluator;
pub mod guest_arguments;
pub mod iteration;
pub mod loop_items;
pub mod stop;
pub mod unknown;
