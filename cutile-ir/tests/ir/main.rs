//! Tests of the verifier, the text form, bytecode, the anonymizer and the reducer. NVIDIA's
//! `tileirdisasm` and `tileiras` are the judges of what our bytes mean.

mod builder;
mod cases;
mod tools;
mod write;
