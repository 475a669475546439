//! Tests of the verifier, the text form, bytecode, the anonymizer and the reducer. NVIDIA's
//! `tileirdisasm` and `tileiras` are the judges of what our bytes mean.

mod anonymize;
mod builder;
mod building;
mod cases;
mod files;
mod kernels;
mod legalize;
mod parse;
mod random;
mod read;
mod reduce;
mod support;
mod text;
mod tools;
mod verify;
mod write;
