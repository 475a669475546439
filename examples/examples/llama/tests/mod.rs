//! Tiny seeded models against a plain `f64` reference, and files that must be refused.

mod files;
#[cfg(feature = "llama-text")]
mod hub;
mod inference;
mod reference;
mod sample;
#[cfg(feature = "llama-text")]
mod text;

/// Asserts that `outcome` is an error whose message has each of `parts`.
#[track_caller]
fn assert_refused<T>(outcome: anyhow::Result<T>, parts: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error with {parts:?}") };
    let message = format!("{error:#}");
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}
