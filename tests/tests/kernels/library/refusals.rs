//! Arguments that do not agree are one kind of error, also where the output is empty.

use cutile_kernels::{self as kernels, Attention, Fusion};
use cutile_runtime::prelude::*;

pub(super) fn zeros<T: Element, const R: usize>(shape: [usize; R]) -> Tensor<T, R> {
    Device::cpu().zeros(shape).unwrap()
}

pub(super) fn floats<const R: usize>(shape: [usize; R]) -> Tensor<f32, R> {
    zeros(shape)
}

/// Each line is a call, with a shape in place of each `f32` tensor, and the rule that it breaks.
macro_rules! refused {
    ($($function:ident($out:expr $(, $input:expr)* $(; $($other:expr),+)?) => $rule:expr;)*) => {$(
        let outcome = kernels::$function(&Device::cpu(), &mut floats($out) $(, &floats($input))* $($(, $other)+)?);
        expect_refusal(outcome, stringify!($function), $rule);
    )*};
}

#[track_caller]
pub(super) fn expect_refusal(outcome: Result<(), Error>, name: &str, rule: &str) {
    match outcome {
        Err(Error::InvalidArgument { function, problem, .. }) => {
            assert_eq!((function, problem.lines().next()), (name, Some(rule)));
        }
        other => panic!("`{name}` gave {other:?}"),
    }
}

#[test]
fn the_error_names_the_function_the_rule_and_the_shapes() {
    let error = kernels::softmax(&Device::cpu(), &mut floats([2, 6]), &floats([2, 5])).unwrap_err();
    let expected = "`softmax` cannot take these arguments: `x` and `y` must have the same shape\n\
                    note: `y` is [2, 6], `x` is [2, 5]";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn rows_that_do_not_agree_are_refused() {
    const SAME: &str = "`x` and `y` must have the same shape";
    const ROWS: &str = "`y` must have one element for each row of `x`";
    const WEIGHT: &str = "`weight` must have one element for each column";
    const TARGETS: &str = "`loss` and `targets` must have one element for each row of `logits`";
    let (device, ids) = (Device::cpu(), zeros([2]));
    for n in [0, 3] {
        refused! {
            map([n], [4]; tile_closure!(|x| x)) => SAME;
            add([n], [n], [4]) => "`a`, `b` and `y` must have the same shape";
            zip_map([n], [4], [n]; tile_closure!(|a, b| a * b)) => "`a`, `b` and `y` must have the same shape";
            silu_mul([2, n], [2, n], [2, 4]) => "`gate`, `up` and `y` must have the same shape";
            transpose([2, n], [2, n]) => "`y` must have the shape of `x`, reversed";
            sum([n], [5, 3]) => ROWS;
            min([n], [5, 3]) => ROWS;
            max([n], [5, 3]) => ROWS;
            cumsum([n, 2], [4, 2]) => SAME;
            softmax([4, n], [4, 9000]) => SAME;
            cross_entropy([n], [2, 5]; &ids) => TARGETS;
            cross_entropy([n], [n, 5]; &ids) => TARGETS;
            rms_norm([n, 5], [2, 5], [5]; 0.0) => SAME;
            rms_norm([n, 5], [n, 5], [4]; 0.0) => WEIGHT;
            layer_norm([n, 5], [2, 5], [5], [5]; 0.0) => SAME;
            layer_norm([n, 5], [n, 5], [4], [5]; 0.0) => WEIGHT;
            layer_norm([n, 5], [n, 5], [5], [4]; 0.0) => "`bias` must have one element for each column";
            add_rms_norm([n, 5]; &mut floats([n, 5]), &floats([n, 5]), &floats([4]), 0.0) => WEIGHT;
            add_rms_norm([n, 5]; &mut floats([9, 5]), &floats([n, 5]), &floats([5]), 0.0) => "`x`, `residual` and `y` must have the same shape";
            embedding([2, n], [7, 4]; &ids) => "`y` must have one row of `table` for each id";
            rotary([2, n, 65], [7, 32], [7, 32]; &ids) => "the size of a head must be even";
            rotary([2, n, 8], [7, 4], [6, 4]; &ids) => "`cos` and `sin` must have the same shape";
            rotary([2, n, 8], [7, 8], [7, 8]; &ids) => "`cos` and `sin` must have half as many columns as a head has";
            rotary([n, 1, 8], [7, 4], [7, 4]; &ids) => "`positions` must have one element for each token";
        }
        expect_refusal(kernels::argmax(&device, &mut zeros([n]), &floats([5, 3])), "argmax", ROWS);
    }
    refused! {
        sum_along([2, 3], [2, 3, 4]; 3) => "`axis` must be below the rank of `x`";
        min_along([2, 3], [2, 3, 4]; 1) => "`y` must have the shape of `x` without `axis`";
    }
    let one = floats([1, 1]);
    let long = kernels::argmax(&device, &mut zeros([1]), &one.broadcast([1, 1 << 31]).unwrap());
    expect_refusal(long, "argmax", "a row is too long for an `i32` index");
}

#[test]
fn products_that_do_not_agree_are_refused() {
    const SHAPES: &str = "the shapes of `c`, `a` and `b` must be [m, n], [m, k] and [k, n]";
    for m in [0, 3] {
        refused! {
            matmul([m, 2], [m, 4], [5, 2]) => SHAPES;
            matmul([m, 2], [7, 4], [4, 2]) => SHAPES;
            matmul_fused([m, 2], [m, 4], [4, 6]; Fusion::new()) => SHAPES;
            matmul_fused([m, 2], [m, 4], [4, 2]; Fusion::new().bias(&floats([3]))) => "`bias` must have one element for each column of `c`";
            batched_matmul([2, m, 2], [2, m, 4], [1, 4, 2]) => "`c`, `a` and `b` must have the same number of matrices";
            batched_matmul([2, m, 2], [2, m, 4], [2, 5, 2]) => "their matrices must be [m, n], [m, k] and [k, n]";
        }
    }
}

#[test]
fn both_kinds_of_attention_refuse_alike() {
    let (plain, lengths) = (Attention::new(), zeros([5]));
    for b in [0, 2] {
        let (fits, keys) = ([b, 2, 8], [b, 2, 3, 8]);
        let mut cases = vec![
            (fits, [1, 2, 8], keys, keys, plain, "`q` and `out` must have the same shape"),
            (fits, fits, keys, [b, 2, 4, 8], plain, "`k` and `v` must have the same shape"),
            (fits, fits, [b, 2, 3, 4], [b, 2, 3, 4], plain, OTHER_KEYS),
            (fits, fits, [7, 2, 3, 8], [7, 2, 3, 8], plain, OTHER_KEYS),
            ([b, 5, 8], [b, 5, 8], keys, keys, plain, GROUPS),
            ([b, 1, 300], [b, 1, 300], [b, 1, 3, 300], [b, 1, 3, 300], plain, WIDE),
            (fits, fits, keys, keys, plain.lengths(&lengths), LENGTHS),
        ];
        for scale in [0.0, -1.0, f32::NAN, f32::INFINITY] {
            cases.push((fits, fits, keys, keys, plain.scale(scale), SCALE));
        }
        for (out, q, k, v, options, rule) in cases {
            let with_tokens = |[batches, heads, size]: [usize; 3]| [batches, heads, 1, size];
            refused! {
                attention(with_tokens(out), with_tokens(q), k, v; options) => rule;
                decode_attention(out, q, k, v; options) => rule;
            }
        }
        refused! {
            attention([b, 2, 4, 8], [b, 2, 4, 8], keys, keys; plain.causal(true)) => FEW_KEYS;
        }
    }
    let long = [0, 1, 1 << 30, 8];
    refused! {
        decode_attention([0, 1, 8], [0, 1, 8], long, long; plain) => "a sequence must have fewer than 2^30 tokens";
    }

    const OTHER_KEYS: &str = "`k` must have as many sequences as `q`, and heads of the same size";
    const GROUPS: &str = "the heads of `q` must be a multiple of those of `k`";
    const WIDE: &str = "a head may have at most 256 elements";
    const LENGTHS: &str = "`lengths` must have one element for each sequence";
    const SCALE: &str = "the scale must be positive and finite";
    const FEW_KEYS: &str = "causal attention needs at least as many keys as queries";
}
