//! `GradientCheck` fails where it should.

use cutile_runtime::{GradientCheck, prelude::*};

/// Checks the gradient of `x * w`, after `spoil` has changed it.
fn check_product(check: GradientCheck, spoil: fn(&mut [Vec<f32>; 2])) -> Result<(), Error> {
    let times = |a: &[f32], b: &[f32]| Vec::from_iter(a.iter().zip(b).map(|(a, b)| a * b));
    check.run(
        [&[1.0, 2.0, 3.0], &[0.5, -1.0, 2.0]],
        |[x, w]| Ok(times(x, w)),
        |[x, w], dy| {
            let mut gradients = [times(dy, w), times(dy, x)];
            spoil(&mut gradients);
            Ok(gradients)
        },
    )
}

#[test]
fn a_wrong_gradient_is_found_and_named() {
    let check = GradientCheck::new();
    check_product(check, |_| {}).unwrap();
    let wrong = |spoil| match check_product(check, spoil) {
        Err(Error::WrongGradient { input, element, .. }) => (input, element),
        other => panic!("{other:?}"),
    };
    assert_eq!(wrong(|gradients| gradients[1][2] *= 1.05), (1, 2));
    assert_eq!(wrong(|gradients| gradients[0][1] = f32::NAN), (0, 1));
    assert_eq!(wrong(|gradients| gradients[0].fill(0.0)), (0, 0));
}

#[test]
fn bad_settings_and_lengths_are_refused() {
    let check = GradientCheck::new();
    for outcome in [
        check_product(check.step(0.0), |_| {}),
        check_product(check.tolerance(f64::NAN), |_| {}),
        check_product(check, |gradients| gradients[1].clear()),
    ] {
        assert!(matches!(outcome, Err(Error::InvalidArgument { .. })), "{outcome:?}");
    }
}
