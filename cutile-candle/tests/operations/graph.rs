//! Operations of several nodes, when `backward` runs more than once.

use crate::{assert_close, assert_refused, trials, variable};
use candle_core::{Result, Tensor, Var};
use std::thread;

/// The gradient of `z` by `a` is -1, and that of `y` is `b`.
fn blend(a: &Var, b: &Var) -> Result<(Tensor, Tensor)> {
    trials::blend(a, b, b, b, b, b)
}

#[test]
fn threads_go_back_through_one_graph_at_once() -> Result<()> {
    let a = variable(5, 0)?;
    let b = variable(5, 1)?;
    let (y, z) = blend(&a, &b)?;
    let minus_ones = a.ones_like()?.neg()?;
    cutile_candle::device(a.device())?.synchronize().unwrap();
    thread::scope(|scope| {
        for (output, expected) in [(&y, b.as_tensor()), (&z, &minus_ones)] {
            let a = &a;
            scope.spawn(move || {
                for _ in 0..50 {
                    assert_close(output.backward().unwrap().get(a).unwrap(), expected, 0.0);
                }
            });
        }
    });
    Ok(())
}

#[test]
fn a_backward_that_failed_leaves_nothing_for_the_next() -> Result<()> {
    let a = variable(5, 0)?;
    let b = variable(5, 1)?;
    let (y, z) = blend(&a, &b)?;
    // The right side is gone through first, so `y` has its gradient by the time that the left fails.
    let with_no_gradient = trials::refuses_odd_rows(&z.broadcast_left(2)?)?.sum(0)?;
    assert_refused((with_no_gradient + &y)?.backward(), "has no gradient");
    assert_close(z.backward()?.get(&a).unwrap(), &a.ones_like()?.neg()?, 0.0);
    Ok(())
}
