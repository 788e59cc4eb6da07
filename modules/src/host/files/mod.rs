//! Modules for files on a target, and the parts that other families share.
//!
//! A [`Probe`] observes a path in one round trip and gives a [`File`]. [`File::edit`] plans the one
//! script that gives it the wanted content and [`Access`].

mod access;
mod archive;
mod assemble;
mod blockinfile;
mod checkout;
mod context;
mod copy;
mod copy_tree;
mod edit;
mod encoding;
mod entry;
mod fetch;
mod fields;
mod file;
mod find;
mod flags;
pub(crate) mod fstab;
mod get_url;
pub(crate) mod http;
mod ini_file;
mod install;
mod lineinfile;
mod lines;
mod link;
mod mode;
mod path;
mod pattern;
mod privacy;
mod probe;
mod replace;
mod result_diff;
mod script_io;
mod shell_words;
mod slurp;
mod stat;
mod tempfile;
mod template;
mod text;
mod text_file;
mod tree;
mod unarchive;

pub(crate) use access::{Access, REFUSED};
pub(crate) use edit::{Edit, Source, WriteOptions, finish};
pub(crate) use entry::{Entry, FORMAT};
pub(crate) use fields::Fields;
pub(crate) use install::local_content;
pub(crate) use mode::Mode;
pub(crate) use path::{base_name, expand, expand_path, join, without_final_slash};
pub(crate) use pattern::Pattern;
pub(crate) use probe::{File, Probe};
pub(crate) use result_diff::text_diff;
pub(crate) use script_io::{last_output, receive, with_streams};
pub(crate) use shell_words::split;
pub(crate) use template::template_as_copy;
pub(crate) use text::python_json;
pub(crate) use text_file::{TextFile, normalized, runnable};

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[
    &assemble::SPEC,
    &blockinfile::SPEC,
    &copy::SPEC,
    &fetch::SPEC,
    &file::SPEC,
    &find::SPEC,
    &get_url::SPEC,
    &ini_file::SPEC,
    &lineinfile::SPEC,
    &replace::SPEC,
    &slurp::SPEC,
    &stat::SPEC,
    &tempfile::SPEC,
    &template::SPEC,
    &unarchive::SPEC,
];
