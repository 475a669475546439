//! Hides from `tileiras` what the first side of a branch yields, where that is a tile of `i1`.
//!
//! It replaces `if c { true } else { false }` by `c`, and the reverse by `!c`. It does so for tiles too,
//! though `c` is a scalar, and then fails on the types. Since it folds constants first, any mask may
//! turn out to be one.
//!
//! ```text
//! if c { yield all } else { yield none }    =>    if c { yield xori all, zeros } else { yield none }
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, opaque, yields::replace_yielded};
use crate::{Elem, Function, Opcode};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "yielded-mask",
    fault: "fails to compile a branch whose sides give constant tiles of `true` and of `false`",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    function.rewrite_op(Opcode::If, |b, mut branch| {
        replace_yielded(b, &mut branch.regions[0], |b, _, value| {
            let shape = b.shape(value);
            if b.lane(value) != Elem::I1.into() || shape.is_empty() {
                return value;
            }
            let zeros = opaque::zeros(b, Elem::I1, &shape);
            b.xor(value, zeros)
        });
        b.push(branch);
    });
    Ok(())
}
