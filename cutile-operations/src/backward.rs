//! Matches the parameters of a backward pass with those of its operation, by their names.
//!
//! ```text
//! fn scale(y: output, x, factor)
//! fn scale_backward(d_x: output, d_y, factor)
//! ```
//!
//! A parameter of the backward pass is an argument or an output of the operation, or with `d_` the gradient of an
//! output. An output of the backward pass, with `d_`, is the gradient of an input.

use crate::{Operation, Signature};
use cutile_runtime::Error;

/// Where an argument of a backward pass comes from. Each holds a position in the operation's signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// One of its arguments.
    Argument(usize),
    /// One of its outputs.
    Output(usize),
    /// The gradient of one of its outputs.
    Gradient(usize),
}

/// The backward pass of an operation, and how to call it.
pub struct Backward {
    /// The backward pass.
    pub operation: Box<dyn Operation>,
    /// One for each of its parameters.
    pub sources: Vec<Source>,
    /// For each of its outputs, the position of the argument whose gradient that is.
    pub targets: Vec<usize>,
}

impl Backward {
    /// That of `forward`, if it has one. It is an error if a name matches nothing.
    pub fn of(forward: &dyn Operation) -> Result<Option<Self>, Error> {
        let Some(operation) = forward.backward() else { return Ok(None) };
        let forward = forward.signature();
        let backward = operation.signature();
        let unmatched = |name, rule| {
            let problem =
                format!("its `{name}` matches nothing of `{}`\nhelp: {rule}", forward.name);
            Error::invalid_argument(backward.name, problem)
        };

        let mut sources = Vec::new();
        for parameter in backward.parameters {
            let rule = "a backward pass takes the parameters and the outputs of its operation, by their names, \
                        and the gradient of an output `y` as `d_y`";
            sources.push(
                source(forward, parameter.name).ok_or_else(|| unmatched(parameter.name, rule))?,
            );
        }
        let mut targets = Vec::new();
        for output in backward.outputs {
            let input = output.name.strip_prefix("d_").and_then(|name| {
                forward.parameters.iter().position(|it| it.name == name && it.form().is_some())
            });
            let rule = "a backward pass gives the gradient of an input `x` as `d_x`";
            targets.push(input.ok_or_else(|| unmatched(output.name, rule))?);
        }
        Ok(Some(Self { operation, sources, targets }))
    }
}

fn source(forward: &Signature, name: &str) -> Option<Source> {
    let output = |name| forward.outputs.iter().position(|output| output.name == name);
    let argument = forward.parameters.iter().position(|parameter| parameter.name == name);
    let gradient = || output(name.strip_prefix("d_")?).filter(|&it| !forward.outputs[it].is_saved);
    argument
        .map(Source::Argument)
        .or_else(|| output(name).map(Source::Output))
        .or_else(|| gradient().map(Source::Gradient))
}

impl Signature {
    /// Why no gradient can reach the argument at `position`.
    pub fn no_gradient_for(&self, position: usize) -> String {
        let input = self.parameters[position].name;
        format!(
            "`{}` has no gradient for `{input}`\n\
             help: detach `{input}`, or give the operation a `backward` with an output `d_{input}`",
            self.name
        )
    }

    /// Why no gradient can pass through the output at `position`.
    pub fn no_gradient_through(&self, position: usize) -> String {
        let output = self.outputs[position].name;
        format!(
            "`{}` has no gradient through `{output}`\n\
             help: detach `{output}`, or give the operation a `backward` with a parameter `d_{output}`",
            self.name
        )
    }
}
