//! The compiler's behaviour, with the real `tileiras` and with scripts that stand in for it.

pub(crate) mod rig;
pub(crate) mod sample;

mod cache;
mod dumps;
mod failures;
mod fallback;
mod finding;
mod messages;
mod real;
