//! What a matrix product does to its sums before it stores them.

use crate::{Epilogue, Identity};
use cutile_runtime::{AsTensor, prelude::*};

/// The options of [`matmul_fused`](crate::matmul_fused): a scale, then a bias, then an epilogue.
///
/// ```
/// # use cutile_runtime::prelude::*;
/// use cutile_kernels::{Fusion, Relu, matmul_fused};
///
/// # let device = Device::auto()?;
/// let a = device.full([2, 2], bf16::ONE)?;
/// let bias = device.tensor([2], &[-5.0f32, 1.0])?;
/// let mut c = device.zeros::<f32, 2>([2, 2])?;
/// matmul_fused(&device, &mut c, &a, &a, Fusion::new().scale(2.0).bias(&bias).epilogue(Relu))?;
/// assert_eq!(c.to_vec()?, [0.0, 5.0, 0.0, 5.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Fusion<'a, B: AnyFloat = f32, E = Identity> {
    pub(crate) scale: f32,
    pub(crate) bias: Option<&'a Tensor<B, 1>>,
    epilogue: E,
}

impl Fusion<'_> {
    /// The sums as they are.
    pub fn new() -> Self {
        Self { scale: 1.0, bias: None, epilogue: Identity }
    }
}

impl Default for Fusion<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, B: AnyFloat, E: Epilogue> Fusion<'a, B, E> {
    /// What each sum is multiplied by.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// What is then added: one element for each column, of any float type.
    pub fn bias<C: AnyFloat>(self, bias: &'a impl AsTensor<C, 1>) -> Fusion<'a, C, E> {
        Fusion { scale: self.scale, bias: Some(bias.as_tensor()), epilogue: self.epilogue }
    }

    /// The function that is applied last.
    pub fn epilogue<F: Epilogue>(self, epilogue: F) -> Fusion<'a, B, F> {
        Fusion { scale: self.scale, bias: self.bias, epilogue }
    }
}
