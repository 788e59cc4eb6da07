//! The limit on one evaluation's work. It is counted, not timed, so a busy machine changes nothing.
//!
//! Everything that loops, recurses or allocates on a template's behalf charges here first.

use std::cell::Cell;

use super::error::Res;
use crate::source::Diagnostic;

/// One unit is about one value visited.
const UNITS: usize = 10_000_000;
const BYTES_PER_UNIT: usize = 16;
/// What one operator, filter or loop pass costs.
pub const STEP: usize = 4;
/// Well under the 8 MiB of a main thread, leaving room for the parser and for libraries.
const STACK_BYTES: usize = 3 << 20;

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(0) };
    static STACK_TOP: Cell<Option<usize>> = const { Cell::new(None) };
}

fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Gives a fresh allowance until it is dropped, unless one is already in force.
pub struct Allowance(bool);

impl Allowance {
    pub fn begin() -> Self {
        let outermost = STACK_TOP.get().is_none();
        if outermost {
            LEFT.set(UNITS);
            STACK_TOP.set(Some(stack_position()));
        }
        Self(outermost)
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        if self.0 {
            STACK_TOP.set(None);
        }
    }
}

pub fn charge(units: usize) -> Res<()> {
    let Some(top) = STACK_TOP.get() else {
        return Ok(());
    };
    if top.abs_diff(stack_position()) > STACK_BYTES {
        return Err(Diagnostic::new("the template nests too deeply")
            .help("look for a macro, include or list that contains itself")
            .into());
    }
    let left = LEFT.get().checked_sub(units);
    LEFT.set(left.unwrap_or(0));
    match left {
        Some(_) => Ok(()),
        None => Err(Diagnostic::new("the template does too much work")
            .cause(format!(
                "the limit is {UNITS} units: about 2 million operations or 160 MB of text"
            ))
            .help("look for a runaway loop or range, or split the work over several tasks")
            .into()),
    }
}

pub fn charge_bytes(bytes: usize) -> Res<()> {
    charge(bytes / BYTES_PER_UNIT)
}
