//! One module for each command: its arguments, and `run`.

pub mod addr2line;
pub mod cache;
pub mod compare;
pub mod disasm;
pub mod doctor;
pub mod explain;
pub mod fuzz;
pub mod gdb;
pub mod new;
pub mod reduce;
pub mod replay;
pub mod setup;
pub mod symbols;
pub mod trace;
