//! Compares arguments with a signature, and works out the outputs that they call for.

use crate::{
    Axes, Elements, Extent, Form, Kind, Leading, Operator, Pattern, Signature, Strided, Value,
};
use cutile_runtime::{DType, Error};
use std::fmt::Display;

impl Signature {
    /// The error for the argument at `position`. `problem` continues a sentence that starts with its name.
    #[cold]
    pub fn refuse(&self, position: usize, problem: impl Display) -> Error {
        let name = self.parameters[position].name;
        Error::invalid_argument(self.name, format!("`{name}` {problem}"))
    }

    /// The error for an input that is on another device than [the first](Self::first_input).
    pub fn refuse_device(&self, position: usize, found: &str, expected: &str) -> Error {
        let first = self.parameters[self.first_input()].name;
        self.refuse(position, format_args!("is on {found}, but `{first}` is on {expected}"))
    }

    /// Refuses the first argument that does not suit its parameter. There must be one for each.
    pub fn check(&self, arguments: &[Value]) -> Result<(), Error> {
        self.check_all_but_extents(arguments)?;
        for (position, (parameter, argument)) in self.parameters.iter().zip(arguments).enumerate() {
            let Some((form, tensor)) = parameter.form().zip(argument.tensor()) else { continue };
            let expected = self.shape(parameter.name, &form.pattern, &tensor.shape, arguments)?;
            if expected != tensor.shape {
                let found = &tensor.shape;
                let problem = format_args!("has the shape {found:?}, but must have {expected:?}");
                return Err(self.refuse(position, problem));
            }
        }
        Ok(())
    }

    /// As much of [`check`](Self::check) as can be done while a compiler has only symbols for the extents.
    pub fn check_all_but_extents(&self, arguments: &[Value]) -> Result<(), Error> {
        assert_eq!(arguments.len(), self.parameters.len());
        for (position, (parameter, argument)) in self.parameters.iter().zip(arguments).enumerate() {
            let refuse = |problem: &dyn Display| Err(self.refuse(position, problem));
            match (&parameter.kind, argument) {
                (Kind::Tensor(form), Value::Tensor(tensor)) => {
                    self.check_elements(position, form, tensor.dtype, arguments)?;
                    self.check_rank(position, &form.pattern, tensor.shape.len())?;
                }
                (Kind::Tensor(form), Value::Absent) if form.is_optional => {}
                (Kind::Integer(least, most), Value::Integer(value)) => {
                    if !(least..=most).contains(&value) {
                        return refuse(&format_args!(
                            "is {value}, but must be from {least} to {most}"
                        ));
                    }
                }
                (Kind::Float, Value::Float(_)) | (Kind::Bool, Value::Bool(_)) => {}
                (Kind::Tensor(_), _) => return refuse(&"must be a tensor"),
                (Kind::Integer(..), _) => return refuse(&"must be an integer"),
                (Kind::Float, _) => return refuse(&"must be a float"),
                (Kind::Bool, _) => return refuse(&"must be true or false"),
            }
        }
        Ok(())
    }

    fn check_elements(
        &self,
        position: usize,
        form: &Form,
        found: DType,
        arguments: &[Value],
    ) -> Result<(), Error> {
        let expected = match form.elements {
            Elements::Fixed(dtype) if dtype() == found => return Ok(()),
            Elements::Fixed(dtype) => format!("`{}`", dtype()),
            Elements::Chosen { by, among } => match arguments[by].tensor() {
                Some(chooser) if chooser.dtype != found => {
                    format!("`{}`, as `{}` does", chooser.dtype, self.parameters[by].name)
                }
                _ if among.iter().any(|dtype| dtype() == found) => return Ok(()),
                _ => {
                    Vec::from_iter(among.iter().map(|dtype| format!("`{}`", dtype()))).join(" or ")
                }
            },
        };
        Err(self.refuse(position, format_args!("holds `{found}`, but must hold {expected}")))
    }

    fn check_rank(&self, position: usize, pattern: &Pattern, found: usize) -> Result<(), Error> {
        let fixed = pattern.axes.len();
        let bound = match pattern.leading {
            Leading::None if found != fixed => "",
            Leading::Of(_) if found < fixed => "at least ",
            _ => return Ok(()),
        };
        Err(self
            .refuse(position, format_args!("has rank {found}, but must have {bound}rank {fixed}")))
    }

    /// Whether the input at `position` must be made contiguous, since no stride steps through its leading axes.
    pub fn needs_copy(&self, position: usize, input: &Strided) -> bool {
        input.merged(self.leading_axes(position, input.shape.len())).is_none()
    }

    /// The element type of the output at `position`, or `None` if it is absent.
    pub fn output_type(&self, position: usize, arguments: &[Value]) -> Option<DType> {
        let Form { elements, pattern, .. } = &self.outputs[position].form;
        if let Some(model) = pattern.like {
            arguments[model].tensor()?;
        }
        match *elements {
            Elements::Fixed(dtype) => Some(dtype()),
            Elements::Chosen { by, .. } => Some(arguments[by].tensor()?.dtype),
        }
    }

    /// The element type and the shape of the output at `position`, for arguments that have been checked.
    pub fn output(
        &self,
        position: usize,
        arguments: &[Value],
    ) -> Result<Option<(DType, Axes)>, Error> {
        let Some(dtype) = self.output_type(position, arguments) else { return Ok(None) };
        let output = &self.outputs[position];
        let shape = self.shape(output.name, &output.form.pattern, &[], arguments)?;
        let bytes =
            shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
        if bytes.is_none_or(|bytes| bytes > isize::MAX as usize) {
            let problem = format!("`{}` would be too large, with the shape {shape:?}", output.name);
            return Err(Error::invalid_argument(self.name, problem));
        }
        Ok(Some((dtype, shape)))
    }

    /// The shape that `pattern` asks of the tensor `name`. An extent that it leaves open is taken from `own`.
    fn shape(
        &self,
        name: &str,
        pattern: &Pattern,
        own: &[usize],
        arguments: &[Value],
    ) -> Result<Axes, Error> {
        let mut shape = Axes::new();
        if let Leading::Of(model) = pattern.leading {
            let axes = arguments[model].tensor().map_or(&[][..], |model| &model.shape);
            shape.extend_from_slice(&axes[..self.leading_axes(model, axes.len())]);
        }
        for (axis, extent) in pattern.axes.iter().enumerate() {
            let value = match extent {
                Extent::Any => Some(own[own.len() - pattern.axes.len() + axis]),
                _ => evaluate(extent, arguments),
            };
            shape.push(value.ok_or_else(|| {
                let problem = format!(
                    "an extent of `{name}` would be negative, too large, or divided by zero"
                );
                Error::invalid_argument(self.name, problem)
            })?);
        }
        Ok(shape)
    }
}

fn evaluate(extent: &Extent, arguments: &[Value]) -> Option<usize> {
    match *extent {
        Extent::Any => None,
        Extent::Number(number) => Some(number),
        Extent::Axis { of, from_end } => {
            arguments[of].tensor()?.shape.iter().nth_back(from_end).copied()
        }
        Extent::Argument(position) => crate::Plain::from_value(&arguments[position]),
        Extent::Computed(operator, left, right) => {
            let compute = match operator {
                Operator::Add => usize::checked_add,
                Operator::Subtract => usize::checked_sub,
                Operator::Multiply => usize::checked_mul,
                Operator::Divide => usize::checked_div,
            };
            compute(evaluate(left, arguments)?, evaluate(right, arguments)?)
        }
    }
}
