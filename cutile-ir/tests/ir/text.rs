//! The text form.

use crate::{cases, kernels};
use cutile_ir::*;
use std::collections::HashSet;

#[test]
fn a_kernel_prints_with_its_values_in_order() {
    let mut function = kernels::pipeline("kernel", 1);
    function.hints.push(EntryHints { occupancy: Some(2), ..EntryHints::default() });
    assert_eq!(function.to_string(), include_str!("pipeline.txt"));
}

#[test]
fn no_two_cases_print_alike() {
    let mut seen = HashSet::new();
    for case in cases::valid() {
        let text = Function { name: String::new(), ..case.function }.to_string();
        assert!(seen.insert(text), "{}", case.line);
    }
}

#[test]
fn names_and_messages_are_escaped() {
    let mut function = cases::parse("assert text=\x1b[2J : i1 ->").remove(0).function;
    function.name = "a\nb".into();
    let expected = "entry @\"a\\nb\"(%0: tile<i1>) {\n  assert %0 \"\\u{1b}[2J\"\n  return\n}\n";
    assert_eq!(function.to_string(), expected);
}
