//! One host's way through one node: into includes, and out of blocks by their rescue and always sections.

use std::collections::VecDeque;
use std::rc::Rc;

use super::fragment::{Fragment, Op, Step};

/// A fragment at one place in the play. All the hosts that come there share it.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub instance: usize,
    pub fragment: Rc<Fragment>,
    pub tag: Option<usize>,
    pub is_scope: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Section {
    Body,
    Rescue,
    Always,
}

/// A block that is open.
#[derive(Debug)]
struct OpenBlock {
    rescue: Option<usize>,
    always: usize,
    section: Section,
    /// A failure goes on outwards once the always section has run.
    failing: bool,
}

#[derive(Debug)]
struct Frame {
    entry: Entry,
    /// The next op to look at.
    next: usize,
    open_blocks: Vec<OpenBlock>,
    /// The further parts of the same include.
    queue: VecDeque<Entry>,
}

#[derive(Debug)]
pub(super) struct Cursor {
    frames: Vec<Frame>,
}

pub(super) enum Stop {
    At {
        instance: usize,
        index: usize,
        step: Step,
    },
    End {
        failed: bool,
    },
}

impl Cursor {
    pub fn new(entry: Entry) -> Self {
        Self {
            frames: vec![Frame {
                entry,
                next: 0,
                open_blocks: Vec::new(),
                queue: VecDeque::new(),
            }],
        }
    }

    /// Has the cursor walk these, in order, before it goes on.
    pub fn enter(&mut self, mut queue: VecDeque<Entry>) {
        if let Some(entry) = queue.pop_front() {
            self.frames.push(Frame {
                entry,
                next: 0,
                open_blocks: Vec::new(),
                queue,
            });
        }
    }

    /// Drops the rest of the innermost scope, always sections included.
    pub fn leave_scope(&mut self) {
        if let Some(scope) = self.frames.iter().rposition(|frame| frame.entry.is_scope) {
            self.frames.truncate(scope);
        }
    }

    /// Moves to the next step, given whether the last one failed.
    pub fn advance(&mut self, mut failed: bool) -> Stop {
        while let Some(frame) = self.frames.last_mut() {
            if failed {
                failed = !frame.catch();
                if failed {
                    self.frames.pop();
                }
                continue;
            }
            let index = frame.next;
            frame.next += 1;
            match frame.entry.fragment.0.get(index) {
                Some(&Op::Step(step)) => {
                    return Stop::At {
                        instance: frame.entry.instance,
                        index,
                        step,
                    };
                }
                Some(&Op::Open { rescue, always }) => {
                    frame.open_blocks.push(OpenBlock {
                        rescue,
                        always,
                        section: Section::Body,
                        failing: false,
                    });
                }
                Some(Op::Always) => {
                    if let Some(block) = frame.open_blocks.last_mut() {
                        block.section = Section::Always;
                        frame.next = block.always;
                    }
                }
                Some(Op::Close) => {
                    failed = frame.open_blocks.pop().is_some_and(|block| block.failing)
                }
                None => match frame.queue.pop_front() {
                    Some(entry) => {
                        frame.entry = entry;
                        frame.next = 0;
                    }
                    None => {
                        self.frames.pop();
                    }
                },
            }
        }
        Stop::End { failed }
    }

    /// Lets the host go on after the always sections that a failure has sent it to.
    pub fn clear_failure(&mut self) {
        for block in self
            .frames
            .iter_mut()
            .flat_map(|frame| &mut frame.open_blocks)
        {
            block.failing = false;
        }
    }

    fn open_blocks(&self) -> impl Iterator<Item = &OpenBlock> {
        self.frames.iter().flat_map(|frame| &frame.open_blocks)
    }

    pub fn would_rescue(&self) -> bool {
        self.open_blocks()
            .any(|block| block.section == Section::Body && block.rescue.is_some())
    }

    pub fn is_in_always(&self) -> bool {
        self.open_blocks()
            .any(|block| block.section == Section::Always)
    }

    pub fn tag(&self) -> Option<usize> {
        self.frames.last().and_then(|frame| frame.entry.tag)
    }
}

impl Frame {
    /// Jumps to the section that handles a failure here, if there is one.
    fn catch(&mut self) -> bool {
        while let Some(block) = self.open_blocks.last_mut() {
            match (block.section, block.rescue) {
                (Section::Body, Some(rescue)) => {
                    block.section = Section::Rescue;
                    self.next = rescue;
                }
                (Section::Body | Section::Rescue, _) => {
                    block.section = Section::Always;
                    block.failing = true;
                    self.next = block.always;
                }
                (Section::Always, _) => {
                    self.open_blocks.pop();
                    continue;
                }
            }
            return true;
        }
        false
    }
}
