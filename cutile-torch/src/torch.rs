//! The objects of the module `torch` that we use, looked up once.

use crate::exchange::Exchange;
use cutile_operations::{Leading, Pattern, runtime::DType};
use pyo3::{
    exceptions::PyTypeError,
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyTuple},
};

/// The element types that both libraries have, the commonest first.
const TYPES: [(&str, DType); 16] = [
    ("bfloat16", DType::Bf16),
    ("float32", DType::F32),
    ("float16", DType::F16),
    ("int64", DType::I64),
    ("int32", DType::I32),
    ("float64", DType::F64),
    ("bool", DType::Bool),
    ("int8", DType::I8),
    ("int16", DType::I16),
    ("uint8", DType::U8),
    ("uint16", DType::U16),
    ("uint32", DType::U32),
    ("uint64", DType::U64),
    ("float8_e4m3fn", DType::F8E4M3),
    ("float8_e5m2", DType::F8E5M2),
    ("float8_e8m0fnu", DType::F8E8M0),
];

pub(crate) struct Torch {
    pub exchange: &'static Exchange,
    pub tensor: Py<PyAny>,
    pub parameter: Py<PyAny>,
    pub is_grad_enabled: Py<PyAny>,
    pub out_of_memory: Py<PyAny>,
    empty_like: Py<PyAny>,
    /// In the order of [`TYPES`].
    dtypes: Vec<Py<PyAny>>,
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let torch = py.import("torch")?;
            let get = |name| torch.getattr(name).map(Bound::unbind);
            Ok(Self {
                exchange: Exchange::of(&torch.getattr("Tensor")?)?,
                tensor: get("Tensor")?,
                parameter: torch.getattr("nn")?.getattr("Parameter")?.unbind(),
                is_grad_enabled: get("is_grad_enabled")?,
                out_of_memory: get("OutOfMemoryError")?,
                empty_like: get("empty_like")?,
                dtypes: TYPES.iter().map(|(name, _)| get(name)).collect::<PyResult<_>>()?,
            })
        })
    }

    /// The element type of `tensor`, or else its `dtype`, which we lack.
    pub fn dtype_of<'py>(
        &self,
        tensor: &Bound<'py, PyAny>,
    ) -> PyResult<Result<DType, Bound<'py, PyAny>>> {
        let dtype = tensor.getattr(intern!(tensor.py(), "dtype"))?;
        Ok(self.dtypes.iter().position(|known| dtype.is(known)).map(|at| TYPES[at].1).ok_or(dtype))
    }

    /// The keyword arguments that ask for elements of `dtype`, beside a tensor that has `beside`.
    fn asking_for<'py>(
        &self,
        py: Python<'py>,
        dtype: DType,
        beside: DType,
    ) -> PyResult<Option<Bound<'py, PyDict>>> {
        // PyTorch parses a call with no keywords sooner.
        if dtype == beside {
            return Ok(None);
        }
        let position = TYPES.iter().position(|(_, ours)| *ours == dtype);
        let position = position.ok_or_else(|| {
            PyTypeError::new_err(format!("PyTorch has no type for an output of `{dtype}`"))
        })?;
        let keywords = PyDict::new(py);
        keywords.set_item(intern!(py, "dtype"), &self.dtypes[position])?;
        Ok(Some(keywords))
    }

    /// A new tensor with the shape of `model`, and with its axes in the same order in memory.
    pub fn empty_like<'py>(
        &self,
        (model, its_type): Typed<'_, 'py>,
        dtype: DType,
    ) -> PyResult<Bound<'py, PyAny>> {
        let keywords = self.asking_for(model.py(), dtype, its_type)?;
        self.empty_like.bind(model.py()).call((model,), keywords.as_ref())
    }

    /// A new contiguous tensor on the device of `beside`.
    pub fn empty<'py>(
        &self,
        (beside, its_type): Typed<'_, 'py>,
        dtype: DType,
        shape: Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let keywords = self.asking_for(beside.py(), dtype, its_type)?;
        beside.call_method(intern!(beside.py(), "new_empty"), (shape,), keywords.as_ref())
    }
}

/// A tensor, and its element type.
pub(crate) type Typed<'a, 'py> = (&'a Bound<'py, PyAny>, DType);

/// The position of the input whose order of axes an output takes, if it takes one. Any other output is contiguous, as one
/// with leading axes must be, for the operation to see them as one.
pub(crate) fn layout_model(output: &Pattern) -> Option<usize> {
    output.like.filter(|_| output.leading == Leading::None)
}
