//! Runs an operation on memory that a framework lends it.

use crate::{Form, Leading, Operation, Signature, Strided, Value};
use cutile_runtime::{
    __private::{ForeignAllocator, Lent, poll_faults, with_allocator},
    DType, Device, Element, Error,
};

/// Queues `operation` on `device`. Any memory that it allocates there comes from `allocator`.
///
/// A check that has failed in earlier work on that stream is reported first, and then nothing runs.
///
/// # Safety
/// - The arguments have been [checked](Signature::check), and none [needs a copy](Signature::needs_copy).
/// - Each output is [as the signature says](Signature::output): a new allocation with no gaps, and contiguous if it
///   has leading axes. It is read only if this succeeds.
/// - All of the tensors are memory of `device`, and meet the terms of `Tensor::from_raw_parts` until its stream has
///   run what it is given here.
/// - Each block from `allocator` is memory of `device`, aligned to 256 bytes, and ours in the order of its stream.
pub unsafe fn run(
    operation: &dyn Operation,
    device: &Device,
    arguments: &[Value],
    outputs: &[Option<Strided>],
    allocator: &ForeignAllocator<'_>,
) -> Result<(), Error> {
    poll_faults(device)?;
    let call = Call { signature: operation.signature(), device, arguments, outputs };
    // SAFETY: the caller's.
    unsafe { with_allocator(device, allocator, || operation.run(&call)) }
}

/// The arguments of [`run`], for the code that the attribute writes.
#[doc(hidden)]
pub struct Call<'a> {
    signature: &'a Signature,
    device: &'a Device,
    arguments: &'a [Value],
    outputs: &'a [Option<Strided>],
}

impl Call<'_> {
    pub fn device(&self) -> &Device {
        self.device
    }

    pub fn dtype(&self, position: usize) -> DType {
        self.arguments[position].tensor().expect("a required input chooses each type").dtype
    }

    pub fn argument(&self, position: usize) -> &Value {
        &self.arguments[position]
    }

    pub fn input<T: Element, const R: usize>(
        &self,
        position: usize,
    ) -> Result<Option<Lent<T, R>>, Error> {
        let input =
            self.signature.parameters[position].form().zip(self.arguments[position].tensor());
        input.map(|(form, input)| self.borrow(form, input)).transpose()
    }

    pub fn output<T: Element, const R: usize>(
        &self,
        position: usize,
    ) -> Result<Option<Lent<T, R>>, Error> {
        let Some(output) = &self.outputs[position] else { return Ok(None) };
        let mut output = self.borrow(&self.signature.outputs[position].form, output)?;
        output.forget_values()?;
        Ok(Some(output))
    }

    fn borrow<T: Element, const R: usize>(
        &self,
        form: &Form,
        tensor: &Strided,
    ) -> Result<Lent<T, R>, Error> {
        assert_eq!(tensor.dtype, DType::of::<T>());
        let fixed = form.pattern.axes.len();
        let leading = tensor.shape.len() - fixed;
        let mut shape = [0; R];
        let mut strides = [0; R];
        shape[R - fixed..].copy_from_slice(&tensor.shape[leading..]);
        strides[R - fixed..].copy_from_slice(&tensor.strides[leading..]);
        if form.pattern.leading != Leading::None {
            (shape[0], strides[0]) = tensor.merged(leading).expect("it needs no copy");
        }
        // SAFETY: these are the same elements, and the caller of `run` promised the rest. The attribute's code
        // writes only outputs, and drops each loan before it returns.
        unsafe { Lent::new(self.device, tensor.address, shape, strides) }
    }
}
