//! What the modules for packages, system settings and facts share. Each asks the target's own tools
//! with [`query`], and plans the commands that an administrator would type as [`PlannedSteps`].

mod check;
mod query;
mod words;
mod work;

pub(crate) use check::{check_file_name, check_line, check_name, check_word};
pub(crate) use query::{Answer, download, query, query_with_file, script};
pub(crate) use words::{flags, option, words};
pub(crate) use work::{NO_EFFECT, PlannedSteps, stdout_of, transition, with_output};
