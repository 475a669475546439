//! Compares a backward pass with finite differences of its forward pass.
//!
//! It makes up a weight for each output, and so a loss that depends on all of them. Those weights are
//! the cotangent that the backward pass gets. Each element of each input is then moved both ways:
//!
//! ```text
//! loss(x) = Σ weight[j] * forward(x)[j]
//! backward(x, weight)[i]  ≈  (loss(x + h at i) - loss(x - h at i)) / 2h
//! ```

use crate::{Error, Float};
use cutile_ir::{Elem, Rounding, numeric};

/// A test of a backward pass against finite differences of its forward pass.
///
/// The two passes are closures on the host, so they can launch any kernels, on any device. The forward
/// pass runs at least twice for each element of the inputs, so keep those small. `f64` gives the
/// sharpest test.
///
/// ```
/// use cutile_runtime::{GradientCheck, prelude::*};
///
/// #[tile_kernel]
/// fn cube(y: Out<f64, S![4]>, x: &Tensor<f64, 1>) {
///     y.store(x.load_like(&y).powi(3));
/// }
///
/// #[tile_kernel]
/// fn cube_backward(dx: Out<f64, S![4]>, x: &Tensor<f64, 1>, dy: &Tensor<f64, 1>) {
///     dx.store(3.0 * x.load_like(&dx).powi(2) * dy.load_like(&dx));
/// }
///
/// let device = Device::auto()?;
/// GradientCheck::new().run(
///     [&[0.5, -1.0, 2.0]],
///     |[x]| {
///         let mut y = device.zeros([3])?;
///         cube(&mut y, &device.tensor([3], x)?).launch(&device)?;
///         y.to_vec()
///     },
///     |[x], dy| {
///         let mut dx = device.zeros([3])?;
///         cube_backward(&mut dx, &device.tensor([3], x)?, &device.tensor([3], dy)?).launch(&device)?;
///         Ok([dx.to_vec()?])
///     },
/// )?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct GradientCheck {
    step: Option<f64>,
    tolerance: Option<f64>,
}

/// A forward pass on `f64`s that the element type holds exactly.
type ForwardPass<'a> = &'a mut dyn FnMut(&[Vec<f64>]) -> Result<Vec<f64>, Error>;

const NAME: &str = "GradientCheck::run";

impl GradientCheck {
    /// A check whose step and tolerance suit the element type.
    pub fn new() -> Self {
        Self::default()
    }

    /// How far an element is moved, relative to the greater of its magnitude and 1. The default is
    /// 10⁻⁶ for `f64`, 2⁻⁸ for `f32`, and 2⁻³ for `f16` and `bf16`.
    #[must_use]
    pub fn step(self, step: f64) -> Self {
        Self { step: Some(step), ..self }
    }

    /// How far a gradient may be from its estimate, relative to the greatest estimate for its input,
    /// or to 1 if that is less. The default is 10⁻⁶ for `f64`, 10⁻² for `f32`, and 10⁻¹ for `f16` and `bf16`.
    #[must_use]
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// Checks the gradient of every element of `inputs`, or gives [`Error::WrongGradient`].
    ///
    /// `forward` gives the elements of all outputs in one list. `backward` takes the inputs and the
    /// derivative of a loss by each of those elements, and gives the gradient of each input.
    pub fn run<T: Float, const N: usize>(
        &self,
        inputs: [&[T]; N],
        mut forward: impl FnMut([&[T]; N]) -> Result<Vec<T>, Error>,
        backward: impl FnOnce([&[T]; N], &[T]) -> Result<[Vec<T>; N], Error>,
    ) -> Result<(), Error> {
        let weights = narrowed::<T>(&weights(forward(inputs)?.len()));
        let gradients = backward(inputs, &weights)?.map(|gradient| widened(&gradient));
        let mut on_f64 = |moved: &[Vec<f64>]| {
            let moved: [Vec<T>; N] = std::array::from_fn(|input| narrowed(&moved[input]));
            Ok(widened(&forward(moved.each_ref().map(Vec::as_slice))?))
        };
        let mut loss = Loss { elem: T::ELEM, weights: widened(&weights), forward: &mut on_f64 };
        self.compare(&mut loss, &mut inputs.map(widened), &gradients)
    }

    fn compare(
        &self,
        loss: &mut Loss<'_>,
        inputs: &mut [Vec<f64>],
        gradients: &[Vec<f64>],
    ) -> Result<(), Error> {
        let (step, tolerance) = match loss.elem {
            Elem::F64 => (1e-6, 1e-6),
            Elem::F32 => (1.0 / 256.0, 1e-2),
            _ => (1.0 / 8.0, 1e-1),
        };
        let step = self.step.unwrap_or(step);
        let tolerance = self.tolerance.unwrap_or(tolerance);
        if ![step, tolerance].iter().all(|number| number.is_finite() && *number > 0.0) {
            return Err(Error::invalid_argument(
                NAME,
                "the step and the tolerance must be positive",
            ));
        }

        for (input, gradient) in gradients.iter().enumerate() {
            if gradient.len() != inputs[input].len() {
                let problem =
                    format!("the gradient of input {input} must have that input's length");
                return Err(Error::invalid_argument(NAME, problem));
            }
            let mut estimates = Vec::new();
            for element in 0..gradient.len() {
                estimates.push(loss.slope(inputs, input, element, step)?);
            }
            let magnitudes = estimates.iter().map(|it| it.abs()).filter(|it| it.is_finite());
            let allowed = tolerance * magnitudes.fold(1.0, f64::max);
            for (element, (&found, expected)) in gradient.iter().zip(estimates).enumerate() {
                // A NaN on either side fails.
                let agrees = (found - expected).abs() <= allowed;
                if !agrees {
                    return Err(Error::WrongGradient { input, element, found, expected });
                }
            }
        }
        Ok(())
    }
}

/// The weighted sum of a forward pass's outputs.
struct Loss<'a> {
    elem: Elem,
    weights: Vec<f64>,
    forward: ForwardPass<'a>,
}

impl Loss<'_> {
    /// The central difference by one element of one input.
    fn slope(
        &mut self,
        inputs: &mut [Vec<f64>],
        input: usize,
        element: usize,
        step: f64,
    ) -> Result<f64, Error> {
        let middle = inputs[input][element];
        let distance = step * middle.abs().max(1.0);
        let [low, high] = [middle - distance, middle + distance].map(|end| {
            numeric::float_value(
                self.elem,
                numeric::float_bits(self.elem, end, Rounding::NearestEven),
            )
        });
        inputs[input][element] = low;
        let below = (self.forward)(inputs)?;
        inputs[input][element] = high;
        let above = (self.forward)(inputs)?;
        inputs[input][element] = middle;
        if [below.len(), above.len()] != [self.weights.len(); 2] {
            return Err(Error::invalid_argument(
                NAME,
                "`forward` must always give as many elements",
            ));
        }

        // The outputs that did not move drop out exactly, however large they are.
        let changed =
            below.iter().zip(&above).zip(&self.weights).filter(|((low, high), _)| low != high);
        let rise: f64 = changed.map(|((low, high), weight)| (high - low) * weight).sum();
        Ok(rise / (high - low))
    }
}

/// Numbers of both signs, with magnitudes from 0.5 to 1.5, that follow no short pattern.
fn weights(count: usize) -> Vec<f64> {
    let weight = |position: usize| {
        let scrambled = ((position + 1) as f64).powi(2) * std::f64::consts::SQRT_2;
        let centred = scrambled.fract() * 2.0 - 1.0;
        centred + 0.5f64.copysign(centred)
    };
    (0..count).map(weight).collect()
}

fn widened<T: Float>(numbers: &[T]) -> Vec<f64> {
    numbers.iter().map(|number| numeric::float_value(T::ELEM, number.to_lane())).collect()
}

fn narrowed<T: Float>(numbers: &[f64]) -> Vec<T> {
    let rounded =
        |&number| T::from_lane(numeric::float_bits(T::ELEM, number, Rounding::NearestEven));
    numbers.iter().map(rounded).collect()
}
