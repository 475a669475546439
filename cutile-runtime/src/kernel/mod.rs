//! From a call of a `#[tile_kernel]` function to work on a device.
//!
//! The call gives a [`Launch`], which holds the arguments. Its kernel, with one set of generic
//! arguments, is an `Instance`, lowered once. The arguments decide a `Plan`: the grid, and a `Key`
//! that names one specialization. Each key is compiled and loaded once for each context.

mod access;
mod arguments;
mod build;
mod bundle;
mod coverage;
mod definition;
mod dry_run;
mod error;
mod eval;
mod facts;
mod handles;
mod hints;
mod inspect;
mod instance;
mod key;
mod launch;
mod list;
mod once;
mod parallel;
mod parameter;
mod plan;
mod plan_cache;
mod rounding;
mod target;
mod tune;
mod varying;

pub use arguments::Arguments;
pub use bundle::{Bundle, BundleError};
pub use definition::Definition;
pub use error::LaunchError;
pub use eval::{Helper, HelperArg, HelperResult};
pub use facts::tensor_facts;
pub use hints::Hints;
pub use instance::Instances;
pub use launch::{Launch, launch};
pub use parameter::{AsInput, AsOutput, Host, TensorOf, pass};
pub use tune::{Comparison, Trial, Tuner, Tuning};
