//! Instructions that give a value another derivative than the ops that compute it.
//!
//! A *mark* is an `assume` with a [note](crate::Notes::mark) in place of a promise. Its results are its
//! first operands, unchanged. Marks are no valid Tile IR: they exist only while a kernel is lowered.
//!
//! A sigmoid is computed from `|x|`, whose derivative at zero would be taken as zero. So it is marked
//! with a *stand-in*, which is never computed, and which has the right derivative:
//!
//! ```text
//! s = ..                         the sigmoid of x
//! slope = mark s * (1 - s)       Like, with no stand-in: a constant
//! y = mark s, slope * x          Like
//! ```

use crate::{Function, Inst, Loc, Notes, Opcode, Value, attr::coded_enum};

coded_enum! {
    /// What a mark says of the derivative of its results.
    ///
    /// | Mark | Operands | The derivative |
    /// |---|---|---|
    /// | `Like` | a value, and perhaps a stand-in of its shape | is that of the stand-in, or zero |
    /// | `Declared` | a function's outputs, then its inputs | comes from the region, which takes a cotangent for each output, and yields one for each input |
    /// | `Combined` | what the user's own combiner gave | does not exist |
    /// | `Gradient` | what a pullback gave, then what its forward code took and gave | does not exist |
    Mark { Like = 0 "like", Declared = 1 "declared", Combined = 2 "combined", Gradient = 3 "gradient" }
}

impl Mark {
    /// This mark, without its results.
    pub fn inst(self, operands: &[Value], loc: Loc) -> Inst {
        let notes = Notes { mark: Some(self), ..Notes::default() };
        Inst { attrs: notes.into(), ..Inst::new(Opcode::Assume, operands, loc) }
    }
}

/// Makes all that reads a mark read the value that it marks.
pub fn remove_marks(function: &mut Function) {
    if function.body.any(|inst| inst.attrs.notes.mark.is_some()) {
        function.rewrite(|b, inst| match inst.attrs.notes.mark {
            Some(_) => b.define_all(&inst.results, &inst.operands),
            None => b.push(inst),
        });
    }
}
