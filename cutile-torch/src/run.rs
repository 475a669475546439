//! Runs an operation on PyTorch's tensors.

use crate::{
    exchange::{self, CPU, CUDA},
    failure::{catch_panic, exception},
    registered::{Few, Outputs, Registered, plain_value},
    torch::{Torch, layout_model},
};
use cutile_operations::{
    Axes, Signature, Strided, Value,
    runtime::{__private::KeptContext, DType, Device, dlpack::DLDevice},
};
use pyo3::{exceptions::PyValueError, intern, prelude::*, types::PyTuple};

/// An operation with arguments that suit it.
pub(crate) struct Call<'a, 'py> {
    py: Python<'py>,
    torch: &'static Torch,
    registered: &'a Registered,
    /// The caller's, or contiguous copies of them.
    arguments: Few<Bound<'py, PyAny>>,
    values: Few<Value>,
    place: DLDevice,
}

impl<'a, 'py> Call<'a, 'py> {
    pub fn new(
        py: Python<'py>,
        registered: &'a Registered,
        mut arguments: Few<Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        let torch = Torch::get(py)?;
        let signature = &registered.signature;
        let mut values = Few::new();
        let mut places = Few::new();
        for (position, (parameter, argument)) in
            signature.parameters.iter().zip(&arguments).enumerate()
        {
            if parameter.form().is_none() || argument.is_none() {
                values.push(plain_value(&parameter.kind, argument)?);
                continue;
            }
            let (tensor, place) =
                describe(torch, argument, input_type(torch, signature, position, argument)?)?;
            values.push(Value::Tensor(tensor));
            places.push(place);
        }
        signature.check(&values).map_err(|error| exception(py, error))?;
        let place = common_place(signature, &arguments, &places)?;

        for (position, value) in values.iter_mut().enumerate() {
            if let Value::Tensor(tensor) = value
                && signature.needs_copy(position, tensor)
            {
                arguments[position] =
                    arguments[position].call_method0(intern!(py, "contiguous"))?;
                *tensor = describe(torch, &arguments[position], tensor.dtype)?.0;
            }
        }
        Ok(Self { py, torch, registered, arguments, values, place })
    }

    /// Runs it on PyTorch's current stream. Tensors on the CPU can have a `stand_in` for a device, to compile a bundle.
    pub fn run(&self, stand_in: Option<&Device>) -> PyResult<Outputs<'py>> {
        let Self { py, torch, place, .. } = *self;
        let Registered { operation, signature, .. } = self.registered;
        let mut tensors = Outputs::new();
        let mut outputs = Few::new();
        for position in 0..signature.outputs.len() {
            let (tensor, described) = self.allocate_output(position)?.unzip();
            tensors.push(tensor);
            outputs.push(described);
        }

        let (device, _context) = match place.device_type {
            CUDA => current_device(py, torch, place.device_id)?,
            _ => (stand_in.cloned().unwrap_or_else(Device::cpu), None),
        };
        let exchange = torch.exchange;
        let values = &self.values;
        // Compiling takes seconds, and so can the CPU device.
        let outcome = py.detach(|| {
            let allocator = |bytes| exchange.allocate(place, bytes);
            // SAFETY: `new` has tested the arguments, and the outputs are new, dense, and dropped after a failure. All are of
            // this device. PyTorch reuses their memory, and the scratch memory, only in the order of its current stream.
            let run = || unsafe {
                cutile_operations::run(&**operation, &device, values, &outputs, &allocator)
            };
            catch_panic(signature.name, run)
        });
        outcome?.map_err(|error| exception(py, error))?;
        Ok(tensors)
    }

    fn allocate_output(&self, position: usize) -> PyResult<Option<(Bound<'py, PyAny>, Strided)>> {
        let signature = &self.registered.signature;
        let output =
            signature.output(position, &self.values).map_err(|error| exception(self.py, error))?;
        let Some((dtype, shape)) = output else { return Ok(None) };

        let pattern = &signature.outputs[position].form.pattern;
        let beside = pattern.like.unwrap_or_else(|| signature.first_input());
        let input = self.values[beside].tensor().expect("an output is absent if its model is");
        let typed = (&self.arguments[beside], input.dtype);
        // `empty_like` is the quicker call, and beside a contiguous tensor gives the same.
        let tensor = if layout_model(pattern).is_some()
            || (pattern.like.is_some() && is_contiguous(input))
        {
            self.torch.empty_like(typed, dtype)?
        } else {
            self.torch.empty(typed, dtype, PyTuple::new(self.py, &shape)?)?
        };
        let (described, _) = describe(self.torch, &tensor, dtype)?;
        Ok(Some((tensor, described)))
    }
}

fn is_contiguous(tensor: &Strided) -> bool {
    let mut inner = 1;
    tensor.shape.iter().zip(&tensor.strides).rev().all(|(&extent, &stride)| {
        let is_dense = extent == 1 || stride == inner;
        inner *= extent;
        is_dense
    })
}

/// The element type of the argument at `position`, which must be a tensor.
pub(crate) fn input_type(
    torch: &Torch,
    signature: &Signature,
    position: usize,
    argument: &Bound<'_, PyAny>,
) -> PyResult<DType> {
    let refuse = |problem: &str| exception(argument.py(), signature.refuse(position, problem));
    if !argument.is_instance(torch.tensor.bind(argument.py()))? {
        return Err(refuse("must be a tensor"));
    }
    torch
        .dtype_of(argument)?
        .map_err(|dtype| refuse(&format!("holds `{dtype}`, which no operation takes")))
}

/// Where `tensor` lies. It is a tensor of `dtype`, as [`input_type`] or PyTorch has said.
fn describe(
    torch: &Torch,
    tensor: &Bound<'_, PyAny>,
    dtype: DType,
) -> PyResult<(Strided, DLDevice)> {
    // SAFETY: it is a tensor.
    let described = unsafe { torch.exchange.describe(tensor) }?;
    let read = |numbers: *mut i64| {
        // SAFETY: PyTorch gives a number for each axis, and none is negative.
        let number = |axis| unsafe { *numbers.add(axis) } as usize;
        Axes::from_iter((0..described.ndim as usize).map(number))
    };
    let shape = read(described.shape);
    if described.data.is_null() && !shape.contains(&0) {
        return Err(PyValueError::new_err("a tensor has no memory"));
    }
    let address = exchange::address_of(&described);
    Ok((Strided { dtype, shape, strides: read(described.strides), address }, described.device))
}

/// Refuses inputs that are not all on one device.
pub(crate) fn expect_one_device(
    signature: &Signature,
    arguments: &[Bound<'_, PyAny>],
) -> PyResult<()> {
    let expected = arguments[signature.first_input()].getattr("device")?;
    for (position, (parameter, argument)) in signature.parameters.iter().zip(arguments).enumerate()
    {
        if parameter.form().is_none() || argument.is_none() {
            continue;
        }
        let found = argument.getattr("device")?;
        if found.ne(&expected)? {
            let refusal =
                signature.refuse_device(position, &found.to_string(), &expected.to_string());
            return Err(exception(argument.py(), refusal));
        }
    }
    Ok(())
}

/// The device that all of the inputs' `places` are.
fn common_place(
    signature: &Signature,
    arguments: &[Bound<'_, PyAny>],
    places: &[DLDevice],
) -> PyResult<DLDevice> {
    let place = places[0];
    if places.iter().all(|other| *other == place) && [CPU, CUDA].contains(&place.device_type) {
        return Ok(place);
    }
    expect_one_device(signature, arguments)?;
    let first = signature.first_input();
    let problem =
        format!("is on {}, but must be on CUDA or the CPU", arguments[first].getattr("device")?);
    Err(exception(arguments[first].py(), signature.refuse(first, problem)))
}

/// PyTorch's current stream on a GPU, and what puts its current GPU back.
fn current_device(
    py: Python<'_>,
    torch: &Torch,
    ordinal: i32,
) -> PyResult<(Device, Option<KeptContext>)> {
    let stream = torch.exchange.current_stream(py, ordinal)?;
    let context = KeptContext::of_this_thread();
    // SAFETY: PyTorch's streams are of the primary context, and it never destroys them.
    let device = unsafe { Device::from_raw_stream(ordinal as usize, stream) };
    Ok((device.map_err(|error| exception(py, error))?, context))
}

/// Waits for the current stream of a GPU, and raises a check that has failed on it.
#[pyfunction]
pub(crate) fn wait(py: Python<'_>, ordinal: i32) -> PyResult<()> {
    let (device, _context) = current_device(py, Torch::get(py)?, ordinal)?;
    py.detach(|| device.synchronize()).map_err(|error| exception(py, error))
}
