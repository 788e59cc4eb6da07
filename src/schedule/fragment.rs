//! The inside of a node or of an included file: steps and blocks, laid flat for a cursor to walk.

/// How the hosts that come to a step take it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Each as soon as it arrives.
    Free,
    /// A barrier: none starts before all have arrived, and none goes on before all have ended.
    Together,
    /// A barrier at which all of them are handed over as one job.
    Once,
    /// None starts before all have arrived. The step then becomes [`Pace::Gathered`].
    Gathering,
    /// All have arrived, and each goes on as soon as it has ended.
    Gathered,
}

#[derive(Debug, Clone, Copy)]
pub struct Step {
    /// The caller's number for what the step does.
    pub task: usize,
    pub pace: Pace,
}

#[derive(Debug, Clone)]
pub enum Item {
    Step(Step),
    Block {
        body: Vec<Item>,
        rescue: Vec<Item>,
        always: Vec<Item>,
    },
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Op {
    Step(Step),
    /// Opens a block; the numbers say where its sections start.
    Open {
        rescue: Option<usize>,
        always: usize,
    },
    /// Ends a body or a rescue section.
    Always,
    Close,
}

#[derive(Debug, Default)]
pub struct Fragment(pub(super) Vec<Op>);

impl Fragment {
    pub fn new(items: &[Item]) -> Self {
        let mut fragment = Self::default();
        fragment.append(items);
        fragment
    }

    fn append(&mut self, items: &[Item]) {
        for item in items {
            match item {
                Item::Step(step) => self.0.push(Op::Step(*step)),
                Item::Block {
                    body,
                    rescue,
                    always,
                } if rescue.is_empty() && always.is_empty() => self.append(body),
                Item::Block {
                    body,
                    rescue,
                    always,
                } => {
                    let open = self.0.len();
                    self.0.push(Op::Close);
                    self.append(body);
                    self.0.push(Op::Always);
                    let rescue_at = self.0.len();
                    self.append(rescue);
                    self.0.push(Op::Always);
                    self.0[open] = Op::Open {
                        rescue: (!rescue.is_empty()).then_some(rescue_at),
                        always: self.0.len(),
                    };
                    self.append(always);
                    self.0.push(Op::Close);
                }
            }
        }
    }
}

/// Where a step is in a play. A cursor only ever moves to a greater place.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub(super) rank: u32,
    pub node: usize,
    /// The step's index in its node; inside an include, then the part's number and the index in that, and so on.
    pub(super) path: Box<[usize]>,
}
