//! Runs an operation on candle's tensors, with no regard for gradients.

use crate::storage::{Place, our_type, their_type};
use candle_core::{
    Device, DeviceLocation, Error, Layout, Result, Shape, Storage, StorageRef, Tensor,
};
use cutile_operations::{Operation, Plain, Signature, Strided, Value, runtime};
use smallvec::SmallVec;

/// One argument of an operation.
#[derive(Clone)]
pub enum Argument {
    /// An input.
    Tensor(Tensor),
    /// A number, or the lack of an optional input.
    Other(Value),
}

impl Argument {
    /// A number or a `bool`.
    pub fn plain(value: impl Plain) -> Self {
        Self::Other(value.to_value())
    }

    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl From<&Tensor> for Argument {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl From<Option<&Tensor>> for Argument {
    fn from(tensor: Option<&Tensor>) -> Self {
        tensor.map_or(Self::Other(Value::Absent), Self::from)
    }
}

/// The contents of an output, which is not yet a tensor.
pub(crate) struct Written {
    pub storage: Storage,
    pub shape: Shape,
}

pub(crate) type Few<T> = SmallVec<[T; 4]>;

/// Gives each output, or `None` for an optional one that is absent.
pub(crate) fn run(
    operation: &dyn Operation,
    arguments: &[Argument],
) -> Result<Few<Option<Written>>> {
    let signature = operation.signature();
    let place = Place::of(common_device(signature, arguments).map_err(Error::wrap)?)?;

    // candle's locks keep writers away from the inputs, until their work has been queued.
    let mut locks = Few::<StorageRef<'_>>::new();
    let mut values = Few::new();
    for argument in arguments {
        values.push(match argument {
            Argument::Tensor(tensor) => {
                let (storage, layout) = tensor.storage_and_layout();
                let described = place.describe(&storage, layout)?;
                locks.push(storage);
                Value::Tensor(described)
            }
            Argument::Other(value) => value.clone(),
        });
    }
    signature.check(&values).map_err(Error::wrap)?;

    let needs_copy = |position: usize| {
        values[position].tensor().is_some_and(|it| signature.needs_copy(position, it))
    };
    if (0..values.len()).any(needs_copy) {
        drop(locks);
        let laid_out = arguments.iter().enumerate().map(|(position, argument)| match argument {
            Argument::Tensor(tensor) if needs_copy(position) => {
                tensor.detach().contiguous().map(Argument::Tensor)
            }
            _ => Ok(argument.clone()),
        });
        return run(operation, &laid_out.collect::<Result<Few<_>>>()?);
    }

    let mut written = Few::new();
    let mut outputs = Few::new();
    for position in 0..signature.outputs.len() {
        let (contents, described) = allocate_output(&place, signature, position, &values)?.unzip();
        written.push(contents);
        outputs.push(described);
    }

    let device = place.device()?;
    let allocator = |bytes| place.allocate_scratch(bytes);
    // SAFETY: the arguments have passed both tests, and the outputs are new, contiguous, and dropped after a failure.
    // All are of this device, and `cudarc` frees them, and the scratch memory, in the order of its stream.
    let result =
        unsafe { cutile_operations::run(operation, &device, &values, &outputs, &allocator) };
    let outputs = written.iter_mut().flatten().map(|output| &mut output.storage);
    place.note_uses(locks.iter().map(|lock| &**lock), outputs)?;
    result.map_err(Error::wrap)?;
    Ok(written)
}

/// The device of all the inputs, whose element types must be ones that we have.
fn common_device<'a>(
    signature: &Signature,
    arguments: &'a [Argument],
) -> std::result::Result<&'a Device, runtime::Error> {
    let first = signature.first_input();
    let device = arguments[first]
        .tensor()
        .ok_or_else(|| signature.refuse(first, "must be a tensor"))?
        .device();
    for (position, argument) in arguments.iter().enumerate() {
        let Some(tensor) = argument.tensor() else { continue };
        if our_type(tensor.dtype()).is_none() {
            let dtype = tensor.dtype().as_str();
            return Err(signature
                .refuse(position, format_args!("holds `{dtype}`, which no operation takes")));
        }
        if !tensor.device().same_device(device) {
            let expected = name(device);
            let found = match name(tensor.device()) {
                same if same == expected => format!("another `Device` for {same}"),
                other => other,
            };
            return Err(signature.refuse_device(position, &found, &expected));
        }
    }
    Ok(device)
}

fn name(device: &Device) -> String {
    match device.location() {
        DeviceLocation::Cpu => "cpu".into(),
        DeviceLocation::Cuda { gpu_id } => format!("cuda:{gpu_id}"),
        DeviceLocation::Metal { gpu_id } => format!("metal:{gpu_id}"),
    }
}

fn allocate_output(
    place: &Place<'_>,
    signature: &Signature,
    position: usize,
    values: &[Value],
) -> Result<Option<(Written, Strided)>> {
    let Some((dtype, extents)) = signature.output(position, values).map_err(Error::wrap)? else {
        return Ok(None);
    };
    let Some(candle_type) = their_type(dtype) else {
        let name = signature.outputs[position].name;
        candle_core::bail!(
            "the output `{name}` of `{}` holds `{dtype}`, which candle lacks",
            signature.name
        )
    };
    let shape = Shape::from_dims(&extents);
    let (storage, address) = place.allocate(candle_type, shape.elem_count())?;
    let strides = Layout::contiguous(&shape).stride().into();
    Ok(Some((Written { storage, shape }, Strided { dtype, shape: extents, strides, address })))
}
