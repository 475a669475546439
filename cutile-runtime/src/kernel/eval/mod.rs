//! Runs one helper on a device, so that it can be tested without a kernel around it.
//!
//! The kernel is written here, once for all helpers. It has one block, and a tensor of one axis for
//! each tile that goes in or comes out:
//!
//! ```text
//! fn scale(t: Tile<f32, S![2, 4]>, by: f32) -> Tile<f32, S![2, 4]>
//!
//! fn eval(t: &Tensor<f32, 1>, by: f32, result: &mut Tensor<f32, 1>) {
//!     result.store(scale(t.load().reshape(), by).reshape());
//! }
//! ```

mod values;

pub use values::{HelperArg, HelperResult};

use super::{Definition, Instances, launch};
use crate::{Device, Error, symbol::GenericArg};
use cutile_lang::__private::{Signature, Source, function, returned};

/// A `#[tile_fn]` or a `tile_closure!` that [`Device::eval`] can run. `Params` is the tuple of its
/// parameters' types, of which it has up to eight.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a helper that the host can run",
    note = "`eval` takes a `#[tile_fn]` or a `tile_closure!` of numbers, tiles and input tensors, and tuples and arrays of those",
    note = "to test any other helper, wrap it in a `tile_closure!` that builds its arguments"
)]
pub trait Helper<Params: HelperArg>: Copy + 'static {
    /// What the host passes: the argument itself if there is one, and otherwise a tuple of them.
    type Arguments;
    /// The helper's result, in a kernel.
    type Output: HelperResult;
    #[doc(hidden)]
    fn as_tuple(arguments: Self::Arguments) -> Params::Host;
    #[doc(hidden)]
    fn call_with(self, arguments: Params) -> Self::Output;
}

/// Each row has the parameters, and then the host's arguments as a type and as a pattern.
macro_rules! helpers {
    (@rows $(($($param:ident $name:ident)*) $arguments:ty, $pattern:tt;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<Function, $($param: HelperArg,)* R: HelperResult> Helper<($($param,)*)> for Function
        where
            Function: Fn($($param),*) -> R + Copy + 'static,
        {
            type Arguments = $arguments;
            type Output = R;
            #[allow(clippy::unused_unit, reason = "for a helper without parameters")]
            fn as_tuple($pattern: $arguments) -> ($($param::Host,)*) {
                ($($name,)*)
            }
            fn call_with(self, ($($name,)*): ($($param,)*)) -> R {
                // This refuses a plain function, as a kernel's own calls do.
                let result = function(CALL_SITE, self)($($name),*);
                returned(CALL_SITE);
                result
            }
        }
    )*};
    ($(($($param:ident $name:ident)*))*) => {
        helpers!(@rows $(($($param $name)*) ($($param::Host,)*), ($($name,)*);)*);
    };
}
helpers!(@rows (A a) A::Host, a;);
helpers! {
    ()
    (A a B b)
    (A a B b C c)
    (A a B b C c D d)
    (A a B b C c D d E e)
    (A a B b C c D d E e F f)
    (A a B b C c D d E e F f G g)
    (A a B b C c D d E e F f G g H h)
}

/// The number of the kernel's one call.
const CALL_SITE: u32 = 1;

static SOURCE: Source =
    Source { name: "eval", file: file!(), directory: "", line: line!(), column: 1, lines: None };
static INSTANCES: Instances = Instances::new();

/// The kernel around `H`. Its name is the one that `#[tile_kernel]` gives such a function.
fn __define<H: Helper<P>, P: HelperArg>() -> Definition {
    let helper = GenericArg::Type(std::any::type_name::<H>());
    Definition::new(&SOURCE, vec![helper], |signature: &mut Signature| {
        // SAFETY: only `eval` leads here, and it was given an `H`.
        let helper = unsafe { signature.function::<H>() };
        let inputs = P::declare(signature);
        let outputs = H::Output::declare(signature);
        signature.begin();
        helper.call_with(P::load(inputs)).store(outputs);
    })
}

impl Device {
    /// Runs a helper in one block on this device, waits, and gives its result. This is for tests.
    ///
    /// A tile goes in and comes out as a `Vec` of its lanes, in row-major order. Several arguments
    /// are passed as a tuple. All are run-time values, as a kernel's own arguments are.
    ///
    /// ```
    /// # use cutile_runtime::prelude::*;
    /// #[tile_fn]
    /// fn leaky<D: Shape>(t: Tile<f32, D>, slope: f32) -> Tile<f32, D> {
    ///     (t < 0.0).select(t * slope, t)
    /// }
    ///
    /// assert_eq!(Device::cpu().eval(leaky::<S![2]>, (vec![-4.0, 3.0], 0.5))?, [-2.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn eval<P: HelperArg, H: Helper<P>>(
        &self,
        helper: H,
        arguments: H::Arguments,
    ) -> Result<<H::Output as HelperResult>::Host, Error> {
        // It has no bytes: its type says it all.
        let _ = helper;
        let inputs = P::upload(H::as_tuple(arguments), self)?;
        let outputs = H::Output::allocate(self)?;
        let kernel = launch(&INSTANCES, __define::<H, P>, |arguments| {
            P::pass(&inputs, arguments);
            H::Output::pass(&outputs, arguments);
        });
        kernel.grid([1, 1, 1]).launch(self)?;
        // A helper with no result can still fail a check.
        self.synchronize()?;
        H::Output::download(&outputs)
    }
}
