//! Arguments that do not agree are refused before anything runs.

use crate::library::refusals::{expect_refusal, floats, zeros};
use cutile_kernels::{self as kernels, AdamState, AdamW, Attention, LinearLoss};
use cutile_runtime::prelude::*;

/// Each line is a call on the CPU, and the rule that it breaks.
macro_rules! refused {
    ($($function:ident($($argument:expr),+) => $rule:expr;)*) => {$(
        expect_refusal(kernels::$function(&Device::cpu(), $($argument),+), stringify!($function), $rule);
    )*};
}

#[test]
fn shapes_that_do_not_agree_are_refused() {
    const FIVE: &str = "all five tensors must have the same shape";
    let line = || floats([3]);
    let matrix = || floats([2, 3]);
    let heads = || floats([1, 1, 2, 4]);
    let ids = zeros([2]);
    let loss = LinearLoss::new(1.0);
    refused! {
        map_backward(&mut line(), &line(), &floats([2]), tile_closure!(|x| x)) => "`dx`, `x` and `dy` must have the same shape";
        zip_map_backward((&mut line(), &mut floats([0])), &line(), &line(), &line(), tile_closure!(|a, b| a * b)) => FIVE;
        silu_mul_backward((&mut matrix(), &mut matrix()), &matrix(), &floats([2, 2]), &matrix()) => FIVE;
        softmax_backward(&mut matrix(), &matrix(), &floats([2, 2])) => "`dx`, `y` and `dy` must have the same shape";
        rms_norm_backward((&mut matrix(), &mut floats([2])), &matrix(), &line(), &matrix(), 0.1)
            => "`weight` and `d_weight` must have one element for each column";
        layer_norm_backward((&mut matrix(), &mut line(), &mut floats([2])), &matrix(), &line(), &matrix(), 0.1)
            => "`d_bias` must have one element for each column";
        rotary_backward(&mut floats([2, 1, 5]), &floats([4, 2]), &floats([4, 2]), &ids) => "the size of a head must be even";
        rotary_backward(&mut floats([2, 1, 6]), &floats([4, 2]), &floats([4, 2]), &ids)
            => "`cos` and `sin` must have half as many columns as a head has";
        embedding_backward(&mut floats([5, 4]), &ids, &matrix()) => "`dy` must have one row of `d_table` for each id";
        dropout(&mut line(), &line(), f32::NAN, 0) => "the probability must be from 0 to 1";
        cross_entropy_with_gradient((&mut floats([2]), &mut floats([2, 0])), &ids, 1.0) => "there must be at least one class";
        linear_cross_entropy((&mut floats([2]), &mut matrix(), &mut matrix()), &matrix(), &matrix(), &ids, loss.rows_at_once(0))
            => "`rows_at_once` must be at least 1";
        linear_cross_entropy((&mut floats([2]), &mut matrix(), &mut floats([2, 4])), &matrix(), &floats([2, 4]), &ids, loss)
            => "`x` and `weight` must have as many columns";
        attention_backward((&mut heads(), &mut floats([1, 1, 3, 4]), &mut heads()), (&heads(), &heads(), &heads()), &heads(), &heads(), Attention::new())
            => "`dk` and `dv` must have the shape of `k`";
    }
}

#[test]
fn an_optimizer_refuses_other_weights_and_bad_settings() {
    let mut state = AdamState::new(&Device::cpu(), &[floats([3])]).unwrap();
    let settings = AdamW::new(0.1);
    refused! {
        adamw((&mut [floats([3])], &mut state), &[floats([2])], settings) => "each weight must have one gradient, of its own length";
        adamw((&mut [floats([2])], &mut state), &[floats([2])], settings)
            => "the state was made for weights of another type, or of other lengths";
        adamw((&mut [floats([3])], &mut state), &[floats([3])], settings.betas(0.9, 1.0)) => "each beta must be at least 0, and less than 1";
        adamw((&mut [floats([3])], &mut state), &[floats([3])], AdamW::new(f64::NAN))
            => "the learning rate, epsilon and weight decay must be finite, and not negative";
    }
    assert_eq!(state.steps, 0);
}
