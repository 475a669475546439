//! Each report of the CPU device, from a kernel that has the fault and then does not.

use super::source::line_of;
use cutile_runtime::{__private, CpuOptions, InOut, Ordering, Scope, prelude::*};

/// Asserts that the report has `words`, and names the marked lines: the first as its own, the rest
/// as callers or as a second place.
#[track_caller]
fn reports(outcome: Result<(), Error>, words: &str, markers: &[&str]) {
    let Err(Error::Fault(fault)) = outcome else { panic!("expected a fault, found {outcome:?}") };
    let (report, line) = (fault.to_string(), |marker| line_of(include_str!("checker.rs"), marker));
    assert!(report.contains(words) && report.contains("in block ["), "{report}");
    assert_eq!(
        fault.location().map(|at| (at.0, at.1)),
        Some((file!(), line(markers[0]))),
        "{report}"
    );
    assert!(report.contains(&format!("// {}", markers[0])), "{report}");
    let mut rest = &report[..];
    for marker in markers {
        let place = format!("{}:{}:", file!(), line(marker));
        rest = rest.split_once(&place).unwrap_or_else(|| panic!("no {place} in {report}")).1;
    }
}

type Four<T> = Tile<T, S![4]>;

#[tile_fn]
fn share(total: i32, parts: Four<i32>) -> Four<i32> {
    assert!(parts <= 100, "too many parts"); // assert
    total / parts // divide
}

#[tile_fn]
fn shares(total: i32, parts: Four<i32>) -> Four<i32> {
    share(total, parts) // inner call
}

#[tile_kernel]
fn sharing(out: Out<i32, S![4]>, total: i32, parts: &Tensor<i32, 1>) {
    out.store(shares(total, parts.load_like(&out))); // outer call
}

#[test]
fn asserts_and_divisions() -> Result<(), Error> {
    let device = Device::cpu();
    let run = |total, last| {
        let parts = device.tensor([6], &[1, 2, 3, 4, 5, last])?;
        sharing(&mut device.zeros([6])?, total, &parts).launch(&device)
    };
    let calls = |first| [first, "inner call", "outer call"];
    reports(run(60, 101), "too many parts, in block [1, 0, 0], lane [1]", &calls("assert"));
    reports(run(60, 0), "divide by zero, in block [1, 0, 0], lane [1]", &calls("divide"));
    reports(run(i32::MIN, -1), "divide with overflow", &calls("divide"));
    run(60, 6)
}

#[tile_fn]
fn move_word(from: &Tensor<i32, 1>, to: &mut Tensor<i32, 1>, [read, write]: [i64; 2]) {
    // SAFETY: none, for the offsets that the test plants.
    unsafe {
        let word = from.as_ptr().cast::<u8>().offset(read).cast::<i32>().read(true, 0); // read
        to.as_ptr().offset(write).write(word, true); // write
    }
}

#[tile_kernel]
fn moving(to: &mut Tensor<i32, 1>, from: &Tensor<i32, 1>, offsets: [i64; 2]) {
    move_word(from, to, offsets); // move
}

#[test]
fn bad_addresses() -> Result<(), Error> {
    let device = Device::cpu();
    let (mut to, from) = (device.zeros([4])?, device.tensor([4], &[1, 2, 3, 4])?);
    let into_input = (from.address() as i64 - to.address() as i64) / 4;
    let mut run = |offsets| moving(&mut to, &from, offsets).grid([1, 1, 1]).launch(&device);
    reports(run([16, 0]), "out-of-bounds read of 4 bytes", &["read", "move"]);
    reports(run([0, -1]), "out-of-bounds write of 4 bytes", &["write", "move"]);
    reports(run([2, 0]), "misaligned read", &["read", "move"]);
    reports(run([0, into_input]), "may only read", &["write", "move"]);
    run([12, 3])?;
    assert_eq!((to.to_vec()?, from.to_vec()?), (vec![0, 0, 0, 4], vec![1, 2, 3, 4]));
    Ok(())
}

#[tile_kernel]
fn scattering(y: &mut Tensor<i32, 1>, to: &Tensor<i32, 1>) {
    let to = to.tiles::<S![8]>();
    // SAFETY: none, for the positions that the test plants.
    unsafe { y.scatter([to.load([0])], Tile::iota(), to.mask([0])) }; // scatter
}

#[test]
fn two_lanes_that_store_to_one_element() -> Result<(), Error> {
    let device = Device::cpu();
    let mut y = device.zeros([5])?;
    let mut run = |to: &[i32]| {
        scattering(&mut y, &device.tensor([to.len()], to)?).grid([1, 1, 1]).launch(&device)
    };
    reports(run(&[3, 1, 2, 4, 2]), "two lanes of one store write to", &["scatter"]);
    reports(run(&[0, 0]), "lane [1]", &["scatter"]);
    run(&[3, 1, 2, 9, 9, 0])?;
    assert_eq!(y.to_vec()?, [5, 1, 2, 0, 0]);
    Ok(())
}

#[tile_kernel]
fn promising<const N: usize>(out: Out<usize, S![1]>) {
    // SAFETY: none, for the number that the test plants.
    out.store(Tile::splat(unsafe { N.assume_multiple_of(16) }));
}

#[test]
fn a_broken_promise_about_a_constant() -> Result<(), Error> {
    let (device, mut out) = (Device::cpu(), Device::cpu().zeros([1])?);
    let message = promising::<5>(&mut out).launch(&device).unwrap_err().to_string();
    assert!(message.contains("5 breaks the assumption that it is a multiple of 16"), "{message}");
    promising::<32>(&mut out).launch(&device)?;
    assert_eq!(out.to_vec()?, [32]);
    Ok(())
}

#[tile_kernel]
fn indexing(out: Out<i32, S![4, 1]>, x: &Tensor<i32, 2>, indices: &Tensor<usize, 1>) {
    let (tiles, index) = (x.tiles::<S![4, 1]>(), |which: usize| indices.at([which]));
    let checked = tiles.load([index(0), 0]); // checked
    // SAFETY: none, for the index that the test plants.
    let unchecked = unsafe { tiles.load_unchecked([index(1), 0]) }; // unchecked
    let element = x.at([index(2), 0]); // element
    let lane = checked.at([index(3), 0]); // lane
    let rows = tiles.load_rows(Tile::splat(index(4)), 0); // rows
    // SAFETY: none, for the number that the test plants.
    let even = unsafe { index(5).assume_multiple_of(2) }; // assume
    out.store(checked + unchecked + rows + element + lane + even as i32);
}

#[test]
fn bad_indices_and_broken_promises() -> Result<(), Error> {
    let device = Device::cpu();
    let (mut out, x) = (device.zeros([4, 1])?, device.full([5, 1], 1)?);
    let good = [1, 1, 4, 3, 4, 2];
    let faults = [
        ("tile index out of bounds along axis 0 of `x`", "checked"),
        ("tile index 2 is out of bounds: axis 0 has 2 tiles", "unchecked"),
        ("index out of bounds along axis 0 of `x`", "element"),
        ("index out of bounds for the tile", "lane"),
        ("row out of bounds along axis 0 of `x`", "rows"),
        ("3 breaks the assumption", "assume"),
    ];
    for (which, (words, marker)) in faults.into_iter().enumerate() {
        let mut indices = good;
        indices[which] += 1;
        let indices = device.tensor([6], &indices)?;
        reports(indexing(&mut out, &x, &indices).launch(&device), words, &[marker]);
    }
    indexing(&mut out, &x, &device.tensor([6], &good)?).launch(&device)?;
    assert_eq!(out.to_vec()?, [6, 4, 4, 4]);
    Ok(())
}

#[tile_fn]
fn without_padding(x: &Tensor<f32, 1>) -> Four<f32> {
    // SAFETY: none, where the output is longer than `x`.
    unsafe { x.tiles::<S![4]>().unpadded() }.load([0]) // undefined
}

#[tile_kernel]
fn doubling(out: Out<f32, S![4]>, x: &Tensor<f32, 1>) {
    let tile = without_padding(x); // load
    out.store(tile * 2.0); // store
}

#[test]
fn a_store_of_undefined_lanes() -> Result<(), Error> {
    let device = Device::cpu();
    let x = device.full([3], 1.0)?;
    let run = |len| doubling(&mut device.zeros([len])?, &x).launch(&device);
    reports(run(4), "never defined, in block [0, 0, 0], lane [3]", &["store", "undefined", "load"]);
    run(3)
}

#[tile_fn]
fn mark(out: &mut Tensor<i32, 1>, at: usize) {
    // SAFETY: none, where two blocks get one `at`.
    unsafe { out.store([at], Four::splat(1)) }; // racing store
}

#[tile_kernel]
fn racing(out: &mut Tensor<i32, 1>, pitch: usize, peek: bool) {
    let [block, _, _] = block_index();
    let seen = if peek { out.at([0]) } else { 0 }; // racing load
    mark(out, block * pitch + seen as usize); // mark
}

#[tile_kernel]
fn racing_lanes<const KIND: usize>(out: &mut Tensor<i32, 1>, count: Atomic<i32, 1>, pitch: usize) {
    let at = block_index()[0] * pitch;
    let lanes = Four::<usize>::iota() + 4 * at;
    // SAFETY: none, where `pitch` is zero.
    unsafe {
        if KIND == 0 {
            out.scatter([lanes], Four::splat(1), true); // racing scatter
        } else if KIND == 1 {
            out.as_ptr().offsets(lanes).write(Four::splat(1), true); // racing pointer
        } else {
            count.scope(Scope::Block).fetch_add([at], 1); // racing atomic
        }
    }
}

#[test]
fn races_are_found_by_default() -> Result<(), Error> {
    let device = Device::cpu();
    let run = |device: &Device, pitch, peek| {
        racing(&mut device.zeros([12])?, pitch, peek).grid([2, 1, 1]).launch(device)
    };
    let words = "the other write is in block [0, 0, 0]";
    reports(run(&device, 0, false), words, &["racing store", "mark", "racing store", "mark"]);
    reports(run(&device, 1, true), words, &["racing load", "racing store", "mark"]);
    run(&device, 1, false)?;
    run(&Device::cpu_with(CpuOptions::new().check_races(false).threads(1)), 0, false)?;

    let (mut out, mut count) = (device.zeros([8])?, device.zeros([2])?);
    for (kind, marker) in
        ["racing scatter", "racing pointer", "racing atomic"].into_iter().enumerate()
    {
        let mut run = |pitch| {
            let launch = match kind {
                0 => racing_lanes::<0>(&mut out, &mut count, pitch),
                1 => racing_lanes::<1>(&mut out, &mut count, pitch),
                _ => racing_lanes::<2>(&mut out, &mut count, pitch),
            };
            launch.grid([2, 1, 1]).launch(&device)
        };
        reports(run(0), "data race", &[marker, marker]);
        run(1)?;
    }
    Ok(())
}

#[tile_kernel]
fn handing_over<const ORDERED: bool>(data: &mut Tensor<i32, 1>, turn: Atomic<i32, 1>) {
    let turn = if ORDERED { turn.ordering(Ordering::AcqRel) } else { turn };
    while turn.load([0]) != block_index()[0] as i32 {}
    let so_far = data.tiles::<S![4]>().load([0]); // taken
    // SAFETY: none, unless the turn is passed in order.
    unsafe { data.store([0], so_far + 1) }; // given
    turn.fetch_add([0], 1);
}

#[test]
fn relaxed_atomics_order_nothing() -> Result<(), Error> {
    let device = Device::cpu();
    let (mut data, grid) = (device.zeros([4])?, [3, 1, 1]);
    handing_over::<true>(&mut data, &mut device.zeros([1])?).grid(grid).launch(&device)?;
    assert_eq!(data.to_vec()?, [3; 4]);
    let relaxed =
        handing_over::<false>(&mut data, &mut device.zeros([1])?).grid(grid).launch(&device);
    reports(relaxed, "data race", &["taken", "given"]);
    Ok(())
}

#[tile_fn]
fn safe_accesses(out: Out<i32, S![4]>, x: &mut Tensor<i32, 1>, count: Atomic<i32, 1>) {
    out.store(x.gather([x.load_like(&out)]) + count.fetch_add([0], 1));
    count.store([1], 2);
}

/// The race check would put the blocks on one thread.
#[test]
fn safe_kernels_are_spared_the_race_check() {
    use __private::{Source, TensorKind};
    static SOURCE: Source =
        Source { name: "safe", file: file!(), directory: "", line: 1, column: 1, lines: None };
    let lowered = __private::lower(&SOURCE, |signature| {
        let (out, x) = (Out::declare(signature, "out"), InOut::declare(signature, "x"));
        let count = Atomic::declare(signature, "count");
        signature.begin();
        safe_accesses(out, x, count);
    });
    assert!(!lowered.unwrap().function.may_race);
}

#[tile_fn]
fn arithmetic<T: Signed>(x: Four<T>, [a, b, c]: [T; 3]) -> Four<T> {
    let sum = x + a; // add
    let difference = sum - b; // subtract
    let product = difference * c; // multiply
    -product // negate
}

#[tile_kernel]
fn computing<T: Signed>(x: Out<T, S![4]>, operands: [T; 3]) {
    x.store(arithmetic(x.load(), operands)); // compute
}

#[tile_kernel]
fn stepping_back(out: Out<usize, S![1]>, by: u8) {
    out.store(Tile::splat(out.index()[0] - by as usize)); // index
}

#[test]
fn overflow_on_request() -> Result<(), Error> {
    let strict = Device::cpu_with(CpuOptions::new().check_overflow(true));
    let run = |device: &Device, operands| {
        computing::<i8>(&mut device.full([4], 100)?, operands).launch(device)
    };
    reports(run(&strict, [28, 0, 1]), "`100_i8 + 28_i8`", &["add", "compute"]);
    reports(run(&strict, [0, -28, 1]), "`100_i8 - -28_i8`", &["subtract", "compute"]);
    reports(run(&strict, [0, 0, 2]), "`100_i8 * 2_i8`", &["multiply", "compute"]);
    reports(run(&strict, [0, 102, 64]), "-128_i8", &["negate", "compute"]);
    run(&strict, [27, 0, -1])?;
    run(&Device::cpu(), [28, 1, 3])?;

    // This subtraction is done in 32 bits.
    let run = |by| stepping_back(&mut strict.zeros([3])?, by).launch(&strict);
    reports(run(1), "overflows", &["index"]);
    run(0)
}

#[tile_kernel]
fn wrapping_on_purpose<T: Integer>(out: Out<T, S![4]>, x: &Tensor<T, 1>) {
    let (a, b) = (x.load_like(&out), x.gather([3 - Four::<i32>::iota()]));
    let wrapped = a.wrapping_add(b) ^ a.wrapping_sub(b) ^ a.wrapping_mul(b) ^ a.wrapping_neg();
    let held =
        a.saturating_add(b) ^ a.saturating_sub(b) ^ a.abs_diff(b).cast::<T>() ^ a.wrapping_abs();
    let counts = a.count_ones() ^ a.leading_zeros() ^ a.trailing_zeros() ^ a.maximum(1).ilog2();
    let bits = a.rotate_left(counts) ^ a.wrapping_shl(counts) ^ a.is_power_of_two() as T;
    let divided = a.div_euclid(7) ^ a.rem_euclid(7) ^ a.div_ceil(7) ^ a.mul_high(b);
    out.store(wrapped ^ held ^ bits ^ divided ^ (a as f32 * 3.0) as T);
}

#[tile_kernel]
fn counting_loops(out: Band<u32, S![4], 0>, top: u8) {
    let mut count = 0u32;
    for k in (0..out.count()).rev() {
        for _ in (250..=top).step_by(4) {
            count += 1;
        }
        for _ in (0..=top).rev().step_by(100) {
            count += 1;
        }
        out.tile(k).store(Tile::splat(count));
    }
}

#[test]
fn the_overflow_check_is_quiet_on_what_is_meant_to_wrap() -> Result<(), Error> {
    let strict = Device::cpu_with(CpuOptions::new().check_overflow(true));
    let x = strict.tensor([4], &[i32::MIN, i32::MAX, -1, i32::MIN])?;
    wrapping_on_purpose::<i32>(&mut strict.zeros([4])?, &x).launch(&strict)?;
    let x = strict.tensor([4], &[u64::MAX, 0, 1, 1 << 63])?;
    wrapping_on_purpose::<u64>(&mut strict.zeros([4])?, &x).launch(&strict)?;
    let mut out = strict.zeros([5])?;
    counting_loops(&mut out, u8::MAX).launch(&strict)?;
    assert_eq!(out.to_vec()?, [10, 10, 10, 10, 5]);
    Ok(())
}

/// These have masked negative indices, partial tiles, and every order of tiles.
#[test]
fn the_overflow_check_is_quiet_on_our_index_arithmetic() -> Result<(), Error> {
    let strict = Device::cpu_with(CpuOptions::new().check_overflow(true));
    use super::{mma, outputs, shapes, views};
    [views::CHECKS, outputs::CHECKS, shapes::CHECKS, &mma::CHECKS[..1]]
        .concat()
        .iter()
        .try_for_each(|check| check(&strict))
}

#[test]
fn the_first_nan_on_request() -> Result<(), Error> {
    let strict = Device::cpu_with(CpuOptions::new().check_nan(true));
    let run = |device: &Device, operands| {
        computing::<f32>(&mut device.full([4], 1.0)?, operands).launch(device)
    };
    let infinite = [f32::INFINITY, f32::INFINITY, 1.0];
    reports(run(&strict, infinite), "`subf` made a NaN from inf and inf", &["subtract", "compute"]);
    run(&strict, [f32::NAN, 1.0, 1.0])?;
    run(&strict, [f32::INFINITY, 1.0, 1.0])?;
    run(&Device::cpu(), infinite)
}

#[tile_kernel]
fn rounding_infinities(out: Out<f32, S![4]>) {
    let x = out.load();
    out.store(
        x.round() + x.round_ties_even() + x.erf() + x.erfc() + x.max::<0>() + (x as i8) as f32,
    );
}

#[test]
fn the_nan_check_is_quiet_where_the_result_has_none() -> Result<(), Error> {
    let strict = Device::cpu_with(CpuOptions::new().check_nan(true));
    rounding_infinities(&mut strict.tensor([4], &[f32::INFINITY, 0.0, f32::MAX, 2.5])?)
        .launch(&strict)
}
