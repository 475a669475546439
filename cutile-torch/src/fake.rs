//! The outputs of an operation whose inputs have no memory, as under `torch.compile` or on the device `meta`.
//!
//! An extent may then be a symbol, so all arithmetic on extents is Python's. Whether they agree is tested at run time.

use crate::{
    failure::exception,
    registered::{Few, Outputs},
    run::{expect_one_device, input_type},
    torch::{Torch, layout_model},
};
use cutile_operations::{
    Axes, Extent, Kind, Leading, Operator, Pattern, Signature, Strided, Value,
};
use pyo3::{prelude::*, types::PyTuple};

pub(crate) fn outputs<'py>(
    py: Python<'py>,
    signature: &Signature,
    arguments: &[Bound<'py, PyAny>],
) -> PyResult<Outputs<'py>> {
    let torch = Torch::get(py)?;
    let values = (0..arguments.len())
        .map(|position| outline(torch, signature, position, &arguments[position]));
    let values = values.collect::<PyResult<Few<_>>>()?;
    signature.check_all_but_extents(&values).map_err(|error| exception(py, error))?;
    // One input on `meta` is enough to come here, and the outputs would be on the first one's device, and never written.
    expect_one_device(signature, arguments)?;

    let typed = |position: usize| {
        (&arguments[position], values[position].tensor().expect("it is present").dtype)
    };
    let mut outputs = Outputs::new();
    for (position, output) in signature.outputs.iter().enumerate() {
        let pattern = &output.form.pattern;
        outputs.push(match (signature.output_type(position, &values), layout_model(pattern)) {
            (None, _) => None,
            (Some(dtype), Some(model)) => Some(torch.empty_like(typed(model), dtype)?),
            (Some(dtype), None) => {
                let shape = shape(py, signature, pattern, arguments)?;
                Some(torch.empty(typed(signature.first_input()), dtype, shape)?)
            }
        });
    }
    Ok(outputs)
}

/// A value with the argument's type and rank, and nothing else of it.
fn outline(
    torch: &Torch,
    signature: &Signature,
    position: usize,
    argument: &Bound<'_, PyAny>,
) -> PyResult<Value> {
    Ok(match signature.parameters[position].kind {
        Kind::Tensor(_) if argument.is_none() => Value::Absent,
        Kind::Tensor(_) => {
            let dtype = input_type(torch, signature, position, argument)?;
            let zeros = Axes::from_elem(0, argument.getattr("ndim")?.extract()?);
            Value::Tensor(Strided { dtype, shape: zeros.clone(), strides: zeros, address: 0 })
        }
        Kind::Float => Value::Float(0.0),
        Kind::Integer(..) => Value::Integer(0),
        Kind::Bool => Value::Bool(false),
    })
}

fn shape<'py>(
    py: Python<'py>,
    signature: &Signature,
    pattern: &Pattern,
    arguments: &[Bound<'py, PyAny>],
) -> PyResult<Bound<'py, PyTuple>> {
    let mut extents = Vec::new();
    if let Leading::Of(model) = pattern.leading {
        extents = extents_of(&arguments[model])?;
        extents.truncate(signature.leading_axes(model, extents.len()));
    }
    for extent in pattern.axes {
        extents.push(evaluate(py, extent, arguments)?);
    }
    PyTuple::new(py, extents)
}

fn extents_of<'py>(tensor: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    tensor.getattr("shape")?.try_iter()?.collect()
}

fn evaluate<'py>(
    py: Python<'py>,
    extent: &Extent,
    arguments: &[Bound<'py, PyAny>],
) -> PyResult<Bound<'py, PyAny>> {
    match *extent {
        Extent::Any => unreachable!("the attribute demands each extent of an output"),
        Extent::Number(number) => Ok(number.into_pyobject(py)?.into_any()),
        Extent::Axis { of, from_end } => Ok(extents_of(&arguments[of])?
            .into_iter()
            .nth_back(from_end)
            .expect("its rank has been checked")),
        Extent::Argument(position) => Ok(arguments[position].clone()),
        Extent::Computed(operator, left, right) => {
            let left = evaluate(py, left, arguments)?;
            let right = evaluate(py, right, arguments)?;
            match operator {
                Operator::Add => left.add(right),
                Operator::Subtract => left.sub(right),
                Operator::Multiply => left.mul(right),
                Operator::Divide => left.floor_div(right),
            }
        }
    }
}
