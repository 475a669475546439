//! `compare`, with a CPU that miscompiles on purpose in the part of the GPU.

use super::{
    Subject,
    compare::{Comparison, Gpu},
    copied::Copied,
};
use crate::{Launch, device::Work, prelude::*};
use cutile_ir::{Function, Opcode};
use cutile_lang::__private::Role;
use cutile_toolchain::inspection::Outcome;

/// What `compare` says of `launch`, if the GPU runs what `plain` makes of its code, and what `logged`
/// makes of the code that records variables.
fn compare(launch: Launch<'_>, plain: fn(&mut Function), logged: fn(&mut Function)) -> Outcome {
    let device = Device::cpu();
    let (instance, key, grid) = launch.planned_for(&device);
    let subject = Subject { instance, key };
    let uses = launch.arguments.tensors.iter().zip(&instance.tensors);
    let tensors =
        &Vec::from_iter(uses.map(|(tensor, param)| (tensor.storage, param.role != Role::Input)));
    let kernel = instance.ready(&subject.key, &device, None).unwrap();
    let work = Work { kernel, grid, args: &launch.arguments.slots, tensors };

    let comparison =
        Comparison::new(&subject, Copied::of(&device, work, &instance.tensors).unwrap());
    let mut code = comparison.plain_code().unwrap();
    plain(&mut code.function);
    let kernel = comparison.load(code, &device).unwrap();
    // SAFETY: the CPU checks every access.
    let on_gpu = unsafe { comparison.before.run(&device, &kernel, None) }.unwrap();
    comparison.judge(&on_gpu, &Gpu { device, miscompile: logged }).unwrap()
}

#[track_caller]
fn assert_differs(outcome: Outcome, parts: &[&str]) {
    let Outcome::Differs(text) = outcome else { panic!("{outcome:?}") };
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

fn right(_: &mut Function) {}

fn forget_abs(function: &mut Function) {
    function.rewrite_op(Opcode::AbsF, |b, inst| b.define(inst.result(), inst.operands[0]));
}

/// Moves each absolute value by one step of rounding.
fn round_otherwise(function: &mut Function) {
    function.rewrite_op(Opcode::AbsF, |b, inst| {
        let exact = b.copy(&inst)[0];
        let factor = b.splat((1.0 + f32::EPSILON).to_bits().into(), b.ty(exact).clone());
        let moved = b.mul(exact, factor);
        b.define(inst.result(), moved);
    });
}

#[tile_fn]
fn size_of_row(row: Tile<f32, S![1, 4]>) -> Tile<f32, S![4]> {
    let sizes = row.abs();
    sizes.reshape()
}

#[tile_kernel]
fn add_sizes(y: Out<f32, S![4]>, x: &Tensor<f32, 2>) {
    let [column] = y.index();
    let mut total = y.load();
    for k in 0..x.shape()[0] {
        let row = x.tiles::<S![1, 4]>().load([k, column]);
        total += size_of_row(row);
    }
    y.store(total);
}

/// Compares a launch on a transposed view in which only `x[20][22]` is negative.
fn compare_sizes(plain: fn(&mut Function), logged: fn(&mut Function)) -> Outcome {
    let device = Device::cpu();
    let mut values = vec![1.0; 30 * 50];
    values[22 * 50 + 20] = -3.0;
    let x = device.tensor([30, 50], &values).unwrap();
    let mut y = device.full([30], 100.0).unwrap();
    let outcome = compare(add_sizes(&mut y, &x.transpose()), plain, logged);
    assert_eq!(y.to_vec().unwrap(), [100.0; 30], "only copies are written");
    outcome
}

#[test]
fn a_difference_is_traced_to_its_block_turn_line_and_lane() {
    let parts = [
        "`y[22]` is 146.0 on the GPU, and 152.0 on the CPU",
        "in block [5, 0, 0]: lane [0, 2] of `sizes` is -3.0 on the GPU, and 3.0 on the CPU, in turn 21 of 50",
        "let sizes = row.abs();",
        "in `size_of_row`, called from",
    ];
    assert_differs(compare_sizes(forget_abs, forget_abs), &parts);
}

#[test]
fn a_difference_that_recording_hides_is_said_to_be_hidden() {
    assert_differs(compare_sizes(forget_abs, right), &["`y[22]`", "hides the difference"]);
}

#[test]
fn rounding_is_no_difference() {
    assert_eq!(compare_sizes(right, right), Outcome::Agrees);
    assert_eq!(compare_sizes(round_otherwise, round_otherwise), Outcome::Agrees);
}

#[tile_kernel]
fn take_tickets(tickets: Out<f32, S![1]>, next: Atomic<i32, 1>) {
    let ticket = next.fetch_add([0], 1);
    tickets.store(Tile::zeros() - (-(ticket as f32)).abs());
}

#[test]
fn a_result_that_depends_on_the_order_of_blocks_is_not_compared() {
    let device = Device::cpu();
    let mut tickets = device.zeros([32]).unwrap();
    let mut next = device.zeros([1]).unwrap();
    let reason = "`tickets` depends on the order in which its blocks run";
    let outcome = compare(take_tickets(&mut tickets, &mut next), forget_abs, forget_abs);
    assert_eq!(outcome, Outcome::Skipped(reason.into()));
}
