//! Reverse-mode derivatives of a stretch of code.
//!
//! The *forward* code computes outputs from inputs. Given a *cotangent* for each output, which is the
//! derivative of some loss by that output, its *pullback* computes the derivative of that loss by each
//! input. It goes through the forward code from its end. The *adjoint* of a value is the derivative by
//! that value, and each op has a rule that passes the adjoint of its result on to its operands:
//!
//! ```text
//! e = exp x                 d_e = d_y * w
//! y = e * w        =>       d_w = d_y * e
//!                           d_x = d_e * e
//! ```
//!
//! The forward code stays as it is, and the pullback reads its values. What a branch or a loop
//! computes is out of scope by then, so the pullback computes that again.
//!
//! Read the files in this order:
//!
//! | Files | What they hold |
//! |---|---|
//! | `marks.rs` | how the front end says that a value has another derivative than its ops |
//! | `activity.rs`, `jumps.rs` | what is done to the forward code first |
//! | `adjoint.rs`, `padding.rs` | how a lane that reaches no output comes to add exactly zero |
//! | `sweep.rs` | the walk, with the rule for each op in `lanewise.rs`, `moves.rs`, `folds.rs` or `declared.rs` |
//! | `recompute.rs`, `loops.rs` | the values inside branches and loops |

mod activity;
mod adjoint;
mod declared;
mod folds;
mod jumps;
mod lanewise;
mod loops;
mod marks;
mod moves;
mod padding;
mod recompute;
mod sweep;

pub use marks::{Mark, remove_marks};

use crate::{Block, Builder, Effect, Function, Inst, Loc, Opcode, Value};
use rustc_hash::FxHashSet;
use sweep::Sweep;

/// The most jumps of one loop. Each puts the code after it one level deeper in the pullback.
pub const MAX_JUMPS: usize = 64;

/// Code that a derivative cannot be taken of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoDerivative {
    /// What it does.
    pub obstacle: Obstacle,
    /// Where.
    pub loc: Loc,
}

/// The kinds of [`NoDerivative`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A store.
    Store,
    /// An atomic access.
    Atomic,
    /// A load that would have to be repeated, from memory that may have changed by then.
    ChangingLoad,
    /// A reduction or a scan with a combiner that no rule knows.
    Combiner,
    /// A float that is made from the bits of an active one.
    Bits,
    /// An `mmaf_scaled`.
    ScaledProduct,
    /// The result of another pullback.
    Gradient,
    /// A loop, or a function with early returns, has more than [`MAX_JUMPS`] jumps.
    ManyJumps,
    /// A function with a declared derivative reads an active value that is not among its inputs.
    Undeclared,
}

/// Forward code, in the form from which its pullback is built.
#[derive(Debug)]
pub struct Forward {
    /// A copy of the code, in which no branch jumps. It is not part of the function, but its outermost
    /// instructions define the same values as those that are.
    code: Block,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    /// The values that depend on an input.
    active: FxHashSet<Value>,
}

impl Forward {
    /// Prepares `insts`, which compute the floats `outputs` from the floats `inputs`. All else that
    /// they read is constant. They gain only notes.
    pub fn new(
        function: &mut Function,
        insts: &mut [Inst],
        inputs: &[Value],
        outputs: &[Value],
    ) -> Result<Self, NoDerivative> {
        for region in insts.iter_mut().flat_map(|inst| &mut inst.regions) {
            recompute::number_originals(function, region);
        }
        let mut code = Block { insts: insts.to_vec(), ..Block::default() };
        refuse_obstacles(&code)?;
        jumps::remove(function, &mut code);
        let active = activity::find(&code, inputs);
        Ok(Self { code, inputs: inputs.to_vec(), outputs: outputs.to_vec(), active })
    }

    /// Builds the pullback, which takes a cotangent of each output's type, and gives the derivative
    /// by each input in that input's type. Nothing writes the [spaces](crate::Notes::space) `read_only`.
    pub fn pull_back(
        &self,
        function: &mut Function,
        loc: Loc,
        cotangents: &[Value],
        read_only: &[u32],
    ) -> Result<(Vec<Inst>, Vec<Value>), NoDerivative> {
        let mut sweep = Sweep::new(Builder::new(function, loc), &self.active, read_only);
        for (&output, &cotangent) in self.outputs.iter().zip(cotangents) {
            sweep.seed(output, cotangent);
        }
        sweep.reverse(&self.code.insts);
        let gradients = self.inputs.iter().map(|&input| sweep.gradient(input)).collect();
        Ok((sweep.finish()?, gradients))
    }
}

/// Refuses what is an obstacle wherever it is. A value that went through memory, for one, would come
/// back without its derivative.
fn refuse_obstacles(code: &Block) -> Result<(), NoDerivative> {
    let mut first = None;
    code.walk(&mut |inst| {
        let obstacle = match inst.op.info().effect {
            _ if inst.attrs.order.is_some() => Obstacle::Atomic,
            Effect::Write if inst.op != Opcode::Print => Obstacle::Store,
            _ if inst.as_loop().is_some_and(|it| jumps::count(it.body) > MAX_JUMPS) => {
                Obstacle::ManyJumps
            }
            _ => return,
        };
        first.get_or_insert(NoDerivative { obstacle, loc: inst.loc });
    });
    first.map_or(Ok(()), Err)
}
