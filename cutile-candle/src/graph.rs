//! Joins any number of inputs and outputs in candle's graph, whose own nodes have at most three inputs and one output.
//!
//! A small operation is one node. For a larger one, a chain of *links* gathers the inputs, and each output hangs from the
//! last link. A link's tensor is a token, whose value means nothing.
//!
//! ```text
//! a, b, c ── link ──┬── link ──┬── y
//!            d, e ──┘          └── z
//! ```
//!
//! `backward` reaches `y` and `z` first, and they leave their gradients for the last link. That one works out the gradients
//! of all the inputs, and leaves each link its share. They are left under the thread's name, since several threads may go
//! back through one graph at once.

use crate::run::{Few, Written};
use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, CustomOp2, CustomOp3, DType, Error, Layout, Result, Shape,
    Storage, Tensor, bail, op::BackpropOp,
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    thread::{self, ThreadId},
};

/// A gradient for each of some tensors, where there is one.
pub(crate) type Gradients = Few<Option<Tensor>>;

/// The most inputs that one of candle's nodes has.
const MOST_PARENTS: usize = 3;

/// A tensor that is in no graph.
pub(crate) fn constant(Written { storage, shape }: Written) -> Tensor {
    Tensor::from_storage(storage, shape, BackpropOp::none(), false)
}

/// Makes tensors of `outputs` that depend on `inputs`, of which there is at least one. `rule` takes the gradients of the
/// outputs, and gives those of the inputs.
pub(crate) fn link(
    inputs: &[Tensor],
    outputs: Few<Option<Written>>,
    rule: impl Fn(Gradients) -> Result<Gradients> + Send + Sync + 'static,
) -> Result<Few<Option<Tensor>>> {
    let count = outputs.len();
    let is_small = inputs.len() <= MOST_PARENTS && outputs.iter().flatten().count() <= 1;
    let rule = Arc::new(rule);
    let post = Arc::new(Post::default());
    let last_link = if is_small {
        None
    } else {
        let rule = rule.clone();
        let arrivals = post.clone();
        Some(chain(inputs, &post, move || rule(arrivals.take_arrivals(count)?))?)
    };

    let attach = |position: usize, output: Written| match &last_link {
        Some(token) => {
            let post = post.clone();
            let parent = token.clone();
            let pull = move |gradient: &Tensor| {
                Ok(Few::from_iter([Some(post.leave(position, gradient, &parent)?)]))
            };
            Node::attach(std::slice::from_ref(token), output, pull)
        }
        None => {
            let rule = rule.clone();
            let pull = move |gradient: &Tensor| {
                rule((0..count).map(|it| (it == position).then(|| gradient.clone())).collect())
            };
            Node::attach(inputs, output, pull)
        }
    };
    let outputs = outputs.into_iter().enumerate();
    outputs
        .map(|(position, output)| output.map(|output| attach(position, output)).transpose())
        .collect()
}

/// The token of the last link of a chain that gathers `inputs`. That link calls `all_gradients`.
fn chain(
    inputs: &[Tensor],
    post: &Arc<Post>,
    all_gradients: impl Fn() -> Result<Gradients> + Send + Sync + 'static,
) -> Result<Tensor> {
    let mut all_gradients = Some(all_gradients);
    let mut previous: Option<Tensor> = None;
    let mut start = 0;
    while start < inputs.len() {
        let has_previous = previous.is_some();
        let own = start..inputs.len().min(start + MOST_PARENTS - usize::from(has_previous));
        let parents =
            Vec::from_iter(previous.into_iter().chain(inputs[own.clone()].iter().cloned()));
        let all_gradients = all_gradients.take_if(|_| own.end == inputs.len());
        start = own.end;

        let post = post.clone();
        let pull = move |of_token: &Tensor| {
            if let Some(all_gradients) = &all_gradients {
                let gradients = all_gradients()?;
                lock(&post.shares).insert(thread::current().id(), gradients);
            }
            let mut shares = lock(&post.shares);
            let shares =
                shares.get_mut(&thread::current().id()).expect("the last link comes first");
            let for_previous = has_previous.then(|| Some(of_token.clone()));
            Ok(for_previous
                .into_iter()
                .chain(shares[own.clone()].iter_mut().map(Option::take))
                .collect())
        };
        previous = Some(Node::attach(&parents, token(&parents[0])?, pull)?);
    }
    Ok(previous.expect("there is an input"))
}

/// The contents of a token on the device of `beside`.
fn token(beside: &Tensor) -> Result<Written> {
    let zero = Tensor::zeros((), DType::F32, beside.device())?;
    let (storage, layout) = zero.storage_and_layout();
    Ok(Written { storage: storage.try_clone(layout)?, shape: layout.shape().clone() })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where the nodes of one operation leave gradients for each other.
#[derive(Default)]
struct Post {
    /// From the outputs, each with its position.
    arrivals: Mutex<HashMap<ThreadId, Vec<Arrival>>>,
    /// For the inputs.
    shares: Mutex<HashMap<ThreadId, Gradients>>,
}

type Arrival = (usize, Weak<Tensor>);

impl Post {
    /// Leaves the gradient of an output, and gives a gradient for the token `parent`.
    ///
    /// It is that gradient which keeps this one alive, in candle's store. So what a failed `backward` has left goes
    /// with its store, and no later one takes it for its own.
    fn leave(&self, position: usize, gradient: &Tensor, parent: &Tensor) -> Result<Tensor> {
        let gradient = Arc::new(gradient.clone());
        let arrival = (position, Arc::downgrade(&gradient));
        lock(&self.arrivals).entry(thread::current().id()).or_default().push(arrival);
        Node::attach(std::slice::from_ref(parent), token(parent)?, move |_| {
            let _kept_alive = &gradient;
            Err(Error::BackwardNotSupported { op: "a token" })
        })
    }

    /// The gradients that this `backward` has left for `count` outputs.
    fn take_arrivals(&self, count: usize) -> Result<Gradients> {
        let mut gradients = Gradients::from_elem(None, count);
        for (position, gradient) in
            lock(&self.arrivals).remove(&thread::current().id()).unwrap_or_default()
        {
            if let Some(gradient) = gradient.upgrade() {
                gradients[position] = Some(Tensor::clone(&gradient));
            }
        }
        if gradients.iter().all(Option::is_none) {
            bail!("this version of candle dropped a gradient before `cutile-candle` could use it");
        }
        Ok(gradients)
    }
}

type Pull = dyn Fn(&Tensor) -> Result<Gradients> + Send + Sync;

/// One of candle's custom operations, whose result has already been computed.
struct Node {
    result: Mutex<Option<Written>>,
    /// Takes the gradient of that result, and gives one for each parent.
    pull: Box<Pull>,
}

impl Node {
    fn attach(
        parents: &[Tensor],
        result: Written,
        pull: impl Fn(&Tensor) -> Result<Gradients> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let node = Self { result: Mutex::new(Some(result)), pull: Box::new(pull) };
        match parents {
            [a] => a.apply_op1(node),
            [a, b] => a.apply_op2(b, node),
            [a, b, c] => a.apply_op3(b, c, node),
            _ => unreachable!("a node has from one to three parents"),
        }
    }

    fn cpu_result(&self) -> Result<(CpuStorage, Shape)> {
        match lock(&self.result).take() {
            Some(Written { storage: Storage::Cpu(storage), shape }) => Ok((storage, shape)),
            _ => bail!("the result of a tile kernel is not on the CPU"),
        }
    }

    fn cuda_result(&self) -> Result<(CudaStorage, Shape)> {
        match lock(&self.result).take() {
            Some(Written { storage: Storage::Cuda(storage), shape }) => Ok((storage, shape)),
            _ => bail!("the result of a tile kernel is not on the GPU"),
        }
    }
}

/// Implements one of candle's traits for custom operations. It has a name here for each of its inputs.
macro_rules! custom_op {
    ($trait:ident, $($parent:ident),+ => $gradients:ty) => {
        #[allow(unused_variables, unused_parens)]
        impl $trait for Node {
            fn name(&self) -> &'static str {
                "tile kernel"
            }

            fn cpu_fwd(&self $(, $parent: &CpuStorage, _: &Layout)+) -> Result<(CpuStorage, Shape)> {
                self.cpu_result()
            }

            fn cuda_fwd(&self $(, $parent: &CudaStorage, _: &Layout)+) -> Result<(CudaStorage, Shape)> {
                self.cuda_result()
            }

            fn bwd(&self $(, $parent: &Tensor)+, _result: &Tensor, gradient: &Tensor) -> Result<$gradients> {
                let mut gradients = (self.pull)(gradient)?.into_iter();
                $(let $parent = gradients.next().flatten();)+
                Ok(($($parent),+))
            }
        }
    };
}
custom_op!(CustomOp1, a => Option<Tensor>);
custom_op!(CustomOp2, a, b => (Option<Tensor>, Option<Tensor>));
custom_op!(CustomOp3, a, b, c => (Option<Tensor>, Option<Tensor>, Option<Tensor>));
