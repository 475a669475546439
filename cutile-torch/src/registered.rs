//! An operation as `glue.py` sees it.

use crate::{failure::exception, fake, run, torch::Torch};
use cutile_operations::{Backward, Form, Kind, Operation, Signature, Source, Value};
use pyo3::{
    exceptions::PyTypeError,
    intern,
    prelude::*,
    types::{PyBool, PyFloat, PyInt, PyTuple},
};
use smallvec::SmallVec;

pub(crate) type Few<T> = SmallVec<[T; 4]>;

/// Each output of a call, or `None` for an optional one that is absent.
pub(crate) type Outputs<'py> = Few<Option<Bound<'py, PyAny>>>;

#[pyclass(frozen, name = "Operation", module = "cutile_torch")]
pub(crate) struct Registered {
    pub operation: Box<dyn Operation>,
    /// The operation's own, under the name that the module gives it.
    pub signature: Signature,
    #[pyo3(get)]
    backward: Option<Py<Registered>>,
    /// For each parameter of the backward pass: a kind of [`Source`], and its position.
    #[pyo3(get)]
    sources: Vec<(&'static str, usize)>,
    /// As [`Backward::targets`].
    #[pyo3(get)]
    targets: Vec<usize>,
}

impl Registered {
    /// `name` may be a raw identifier.
    pub fn new(
        py: Python<'_>,
        name: &'static str,
        operation: Box<dyn Operation>,
    ) -> PyResult<Self> {
        let name = name.strip_prefix("r#").unwrap_or(name);
        let backward = Backward::of(&*operation).map_err(|error| exception(py, error))?;
        let mut registered = Self::without_gradient(name, operation);
        let Some(Backward { operation, sources, targets }) = backward else {
            return Ok(registered);
        };

        // A module is never unloaded, and errors need a name that lasts.
        let name = format!("{name}_backward").leak();
        registered.backward = Some(Py::new(py, Self::without_gradient(name, operation))?);
        registered.targets = targets;
        registered.sources = Vec::from_iter(sources.into_iter().map(|source| match source {
            Source::Argument(position) => ("argument", position),
            Source::Output(position) => ("output", position),
            Source::Gradient(position) => ("gradient", position),
        }));
        Ok(registered)
    }

    fn without_gradient(name: &'static str, operation: Box<dyn Operation>) -> Self {
        let signature = Signature { name, ..*operation.signature() };
        Self { operation, signature, backward: None, sources: Vec::new(), targets: Vec::new() }
    }

    /// One argument for each parameter. PyTorch leaves out the last ones if they are `None`.
    pub fn padded<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Few<Bound<'py, PyAny>>> {
        let Signature { name, parameters, .. } = self.signature;
        let mut padded = Few::from_iter(arguments);
        if padded.len() > parameters.len() {
            let message =
                format!("`{name}` takes {} arguments, not {}", parameters.len(), padded.len());
            return Err(PyTypeError::new_err(message));
        }
        padded.resize_with(parameters.len(), || arguments.py().None().into_bound(arguments.py()));
        Ok(padded)
    }

    /// Whether the dispatcher would do nothing with these arguments but pass them on.
    fn are_plain(
        &self,
        torch: &Torch,
        py: Python<'_>,
        arguments: &[Bound<'_, PyAny>],
    ) -> PyResult<bool> {
        let mut requires_grad = false;
        for (parameter, argument) in self.signature.parameters.iter().zip(arguments) {
            let is_plain = match &parameter.kind {
                Kind::Tensor(form) if argument.is_none() => form.is_optional,
                Kind::Tensor(_) => {
                    let class = argument.get_type();
                    if !class.is(&torch.tensor) && !class.is(&torch.parameter) {
                        return Ok(false);
                    }
                    requires_grad |= argument.getattr(intern!(py, "requires_grad"))?.is_truthy()?;
                    // Such a view's memory holds the negatives of its values.
                    !argument.call_method0(intern!(py, "is_neg"))?.is_truthy()?
                }
                Kind::Float => {
                    argument.is_instance_of::<PyFloat>() || argument.is_instance_of::<PyInt>()
                }
                Kind::Integer(..) => argument.is_instance_of::<PyInt>(),
                Kind::Bool => argument.is_instance_of::<PyBool>(),
            };
            if !is_plain {
                return Ok(false);
            }
        }
        Ok(!(requires_grad && torch.is_grad_enabled.bind(py).call0()?.is_truthy()?))
    }
}

/// The value of an argument that is no tensor.
pub(crate) fn plain_value(kind: &Kind, argument: &Bound<'_, PyAny>) -> PyResult<Value> {
    Ok(match kind {
        Kind::Tensor(_) => Value::Absent,
        Kind::Float => Value::Float(argument.extract()?),
        Kind::Integer(..) => Value::Integer(argument.extract()?),
        Kind::Bool => Value::Bool(argument.extract()?),
    })
}

/// One output as it is, and several as a tuple.
fn returned<'py>(py: Python<'py>, mut outputs: Outputs<'py>) -> PyResult<Bound<'py, PyAny>> {
    match outputs.len() {
        1 => Ok(outputs.pop().flatten().expect("an operation has a required output")),
        _ => Ok(PyTuple::new(py, outputs)?.into_any()),
    }
}

fn tensor_type(form: &Form) -> &'static str {
    if form.is_optional { "Tensor?" } else { "Tensor" }
}

#[pymethods]
impl Registered {
    #[getter]
    fn name(&self) -> &'static str {
        self.signature.name
    }

    #[getter]
    fn doc(&self) -> &'static str {
        self.signature.doc
    }

    /// The parameters and the outputs in PyTorch's notation, as in `(Tensor x, float factor) -> (Tensor)`.
    #[getter]
    fn schema(&self) -> String {
        let Signature { parameters, outputs, .. } = self.signature;
        let is_required =
            |it: &cutile_operations::Parameter| it.form().is_none_or(|form| !form.is_optional);
        let last_required = parameters.iter().rposition(is_required);
        let parameters = parameters.iter().enumerate().map(|(position, parameter)| {
            let ty = match &parameter.kind {
                Kind::Tensor(form) => tensor_type(form),
                Kind::Float => "float",
                Kind::Integer(..) => "SymInt",
                Kind::Bool => "bool",
            };
            let default = if Some(position) > last_required { "=None" } else { "" };
            format!("{ty} {}{default}", parameter.name)
        });
        let outputs = outputs.iter().map(|output| tensor_type(&output.form));
        format!(
            "({}) -> ({})",
            Vec::from_iter(parameters).join(", "),
            Vec::from_iter(outputs).join(", ")
        )
    }

    /// Whether each output is `#[saved]`.
    #[getter]
    fn saved(&self) -> Vec<bool> {
        self.signature.outputs.iter().map(|output| output.is_saved).collect()
    }

    fn no_gradient_for(&self, position: usize) -> String {
        self.signature.no_gradient_for(position)
    }

    fn no_gradient_through(&self, position: usize) -> String {
        self.signature.no_gradient_through(position)
    }

    /// Runs the operation, and gives all of its outputs.
    #[pyo3(signature = (*arguments))]
    fn run<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        let call = run::Call::new(py, self, self.padded(arguments)?)?;
        returned(py, call.run(None)?)
    }

    /// Gives tensors with the types and the shapes of all the outputs.
    #[pyo3(signature = (*arguments))]
    fn fake<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        returned(py, fake::outputs(py, &self.signature, &self.padded(arguments)?)?)
    }

    /// Runs the operation, and gives the outputs that are not saved, if the arguments need nothing of PyTorch's dispatcher.
    /// Otherwise it gives `None`.
    fn shortcut<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = arguments.py();
        let arguments = self.padded(arguments)?;
        if !self.are_plain(Torch::get(py)?, py, &arguments)? {
            return Ok(None);
        }
        // A tensor with no memory, such as one on the device `meta`, cannot be described. The dispatcher knows what to
        // do with it, or else comes to the same error.
        let Ok(call) = run::Call::new(py, self, arguments) else { return Ok(None) };
        let outputs = call.run(None)?.into_iter().zip(self.signature.outputs);
        returned(
            py,
            outputs.filter(|(_, output)| !output.is_saved).map(|(tensor, _)| tensor).collect(),
        )
        .map(Some)
    }
}
