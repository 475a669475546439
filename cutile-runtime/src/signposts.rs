//! A kernel's methods, called on the host's tensor, give an error that names the missing attribute.

use crate::Tensor;
use cutile_lang::__private::OutsideKernel;

#[doc(hidden)]
impl<T, const R: usize> Tensor<T, R> {
    pub fn load_like<O: OutsideKernel>(&self, _: O) -> O::Output {
        O::result()
    }

    pub fn tiles<S: OutsideKernel>(&self) -> S::Output {
        S::result()
    }
}
