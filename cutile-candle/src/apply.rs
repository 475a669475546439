//! Runs an operation, and has candle's `backward` call its backward pass.

use crate::{
    graph::{self, Gradients},
    run::{Argument, Few, Written, run},
};
use candle_core::{Error, Result, Tensor};
use cutile_operations::{Backward, Operation, Source, Value};
use std::sync::{Arc, OnceLock};

/// The outputs of an operation that are not `#[saved]`, last first.
pub type Outputs = Few<Option<Tensor>>;

/// What the function for an operation returns one of its outputs as.
pub trait Returned {
    /// Takes the next output.
    fn next_of(outputs: &mut Outputs) -> Self;
}

impl Returned for Option<Tensor> {
    fn next_of(outputs: &mut Outputs) -> Self {
        outputs.pop().flatten()
    }
}

impl Returned for Tensor {
    fn next_of(outputs: &mut Outputs) -> Self {
        Option::next_of(outputs).expect("only an optional output can be absent")
    }
}

/// Runs `operation`. Its outputs depend, in candle's graph, on each input that is in one.
pub fn apply(operation: impl Operation, arguments: &[Argument]) -> Result<Outputs> {
    let signature = operation.signature();
    let written = run(&operation, arguments)?;
    let tracked = Vec::from_iter(
        (0..arguments.len()).filter(|&at| arguments[at].tensor().is_some_and(is_tracked)),
    );
    let outputs = if tracked.is_empty() {
        written.into_iter().map(|output| output.map(graph::constant)).collect()
    } else {
        let tape = Tape {
            operation: Box::new(operation),
            arguments: arguments.to_vec(),
            tracked,
            outputs: OnceLock::new(),
        };
        tape.record(written)?
    };
    let outputs = outputs.into_iter().zip(signature.outputs).rev();
    Ok(outputs.filter(|(_, output)| !output.is_saved).map(|(tensor, _)| tensor).collect())
}

/// As [`apply`], for an operation that returns one tensor.
pub(crate) fn apply_for_one(operation: impl Operation, arguments: &[Argument]) -> Result<Tensor> {
    apply(operation, arguments).map(|mut outputs| Tensor::next_of(&mut outputs))
}

/// Whether a gradient may have to reach it.
fn is_tracked(tensor: &Tensor) -> bool {
    tensor.track_op() && tensor.dtype().is_float()
}

/// What the backward pass of one call needs.
struct Tape {
    operation: Box<dyn Operation>,
    arguments: Vec<Argument>,
    /// The positions of the inputs that are in candle's graph.
    tracked: Vec<usize>,
    /// Detached, since the outputs themselves keep the tape alive.
    outputs: OnceLock<Few<Option<Tensor>>>,
}

impl Tape {
    fn tracked_inputs(&self) -> Vec<Tensor> {
        self.tracked
            .iter()
            .filter_map(|&position| self.arguments[position].tensor().cloned())
            .collect()
    }

    /// Makes tensors of the outputs.
    fn record(self, written: Few<Option<Written>>) -> Result<Few<Option<Tensor>>> {
        let declared = self.operation.signature().outputs;
        let mut tensors = Few::new();
        let mut linked = Few::new();
        for (output, declared) in written.into_iter().zip(declared) {
            let is_linked = !declared.is_saved
                && output.as_ref().is_some_and(|it| it.storage.dtype().is_float());
            let (linked_output, constant) = if is_linked { (output, None) } else { (None, output) };
            linked.push(linked_output);
            tensors.push(constant.map(graph::constant));
        }

        let tape = Arc::new(self);
        let rule = tape.clone();
        let linked = graph::link(&tape.tracked_inputs(), linked, move |gradients| {
            rule.backward(&gradients)
        })?;
        let tensors = Few::from_iter(
            tensors.into_iter().zip(linked).map(|(constant, linked)| constant.or(linked)),
        );
        tape.outputs
            .get_or_init(|| tensors.iter().map(|it| it.as_ref().map(Tensor::detach)).collect());
        Ok(tensors)
    }

    /// The gradients of the tracked inputs, from those of the outputs.
    fn backward(&self, of_outputs: &[Option<Tensor>]) -> Result<Gradients> {
        let backward = Backward::of(&*self.operation).map_err(Error::wrap)?;
        self.expect_every_gradient(backward.as_ref(), of_outputs)?;
        let Some(Backward { operation, sources, targets }) = backward else {
            return Ok(self.tracked.iter().map(|_| None).collect());
        };

        let arguments = sources.iter().map(|&source| self.argument(source, of_outputs));
        let mut written = run(&*operation, &arguments.collect::<Result<Few<_>>>()?)?;
        let gradient_of =
            |input: &usize| written[targets.iter().position(|target| target == input)?].take();
        let gradients = Few::from_iter(self.tracked.iter().map(gradient_of));

        // These depend on the inputs too. A gradient of a gradient must fail, and not leave that part out.
        let mut causes = self.tracked_inputs();
        causes.extend(of_outputs.iter().flatten().filter(|it| is_tracked(it)).cloned());
        let op = operation.signature().name;
        graph::link(&causes, gradients, move |_| Err(Error::BackwardNotSupported { op }))
    }

    /// Refuses to go on if a gradient would be lost.
    fn expect_every_gradient(
        &self,
        backward: Option<&Backward>,
        of_outputs: &[Option<Tensor>],
    ) -> Result<()> {
        let signature = self.operation.signature();
        for (&position, input) in self.tracked.iter().zip(self.tracked_inputs()) {
            let is_given = backward.is_some_and(|backward| backward.targets.contains(&position));
            // A tensor can be in a graph that no gradient passes through, as after `floor`.
            if !is_given && !input.sorted_nodes().is_empty() {
                return Err(Error::msg(signature.no_gradient_for(position)));
            }
        }
        let is_lost = |position: &usize| {
            of_outputs[*position].is_some()
                && backward.is_some_and(|backward| {
                    !backward.sources.contains(&Source::Gradient(*position))
                })
        };
        match (0..of_outputs.len()).find(is_lost) {
            Some(position) => Err(Error::msg(signature.no_gradient_through(position))),
            None => Ok(()),
        }
    }

    fn argument(&self, source: Source, of_outputs: &[Option<Tensor>]) -> Result<Argument> {
        let outputs = self.outputs.get().expect("they are set before anyone has an output");
        Ok(match source {
            Source::Argument(position) => self.arguments[position].clone(),
            Source::Output(position) => outputs[position].as_ref().into(),
            Source::Gradient(position) => match (&of_outputs[position], &outputs[position]) {
                (Some(gradient), _) => gradient.into(),
                // The loss does not depend on this output.
                (None, Some(output)) => Argument::Tensor(output.zeros_like()?),
                (None, None) => Argument::Other(Value::Absent),
            },
        })
    }
}
