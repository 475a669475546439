//! The kernels for training, against `f64` references at ragged shapes.

mod attention;
mod loss;
mod optimizer;
mod packed;
mod refusals;
mod rows;

#[allow(dead_code, reason = "its `main`")]
#[path = "../../../../../cutile-kernels/examples/train.rs"]
mod example;

tests::on_both_devices! {
    fn the_example_learns_which_byte_comes_next(device) {
        // Each byte of this text decides the next, so the loss can fall from ln(128) to nothing.
        let losses = example::train(device, &"abcdefg".repeat(3))?;
        assert!((losses[0] - 128f32.ln()).abs() < 0.2, "{losses:?}");
        assert!(losses[losses.len() - 1] < 0.01, "{losses:?}");
    }
}
