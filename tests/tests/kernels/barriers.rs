//! Ordered accesses in the branches of loops, between which `tileiras` by itself emits no barrier.
//! A race may go unnoticed in a run, so the PTX is read too.

use cutile_runtime::prelude::*;
use tests::on_both_devices;

const LEN: usize = 256;

type Line = Tile<i32, S![LEN]>;

/// Stores `turn` times its position to each element of `y`.
#[tile_fn]
fn fill(y: &Atomic<i32, 1>, turn: i32) {
    y.store([Tile::<usize, S![LEN]>::iota()], Line::iota() * turn);
}

/// Each thread loads what another has stored.
#[tile_fn]
fn load_reversed(y: &Atomic<i32, 1>) -> Line {
    y.load([LEN - 1 - Tile::<usize, S![LEN]>::iota()])
}

#[tile_kernel]
fn in_a_branch(sums: Out<i32, S![LEN]>, y: Atomic<i32, 1>, turns: &Tensor<i32, 1>) {
    let mut so_far = Line::zeros();
    for i in 0..turns.len() {
        let turn = turns.at([i]);
        if turn > 0 {
            fill(&y, turn);
            so_far += load_reversed(&y);
        }
    }
    sums.store(so_far);
}

#[tile_kernel]
fn in_two_like_branches(sums: Out<i32, S![LEN]>, y: Atomic<i32, 1>, turns: &Tensor<i32, 1>) {
    let mut so_far = Line::zeros();
    for i in 0..turns.len() {
        let turn = turns.at([i]);
        if turn > 0 {
            fill(&y, turn);
        }
        if turn > 0 {
            so_far += load_reversed(&y);
        }
    }
    sums.store(so_far);
}

#[tile_kernel]
fn after_a_continue(sums: Out<i32, S![LEN]>, y: Atomic<i32, 1>, turns: &Tensor<i32, 1>) {
    let mut so_far = Line::zeros();
    for i in 0..turns.len() {
        let turn = turns.at([i]);
        if turn <= 0 {
            continue;
        }
        fill(&y, turn);
        so_far += load_reversed(&y);
    }
    sums.store(so_far);
}

/// The only branch here is that of the check.
#[tile_kernel]
fn after_a_check(sums: Out<i32, S![LEN]>, y: Atomic<i32, 1>, turns: &Tensor<i32, 1>) {
    let mut so_far = Line::zeros();
    for i in 0..turns.len() {
        let turn = turns.at([i]);
        assert!(turn > 0);
        fill(&y, turn);
        so_far += load_reversed(&y);
    }
    sums.store(so_far);
}

/// Calls `visit` with the name of each kernel and a launch of it. Returns their sums.
fn for_each_kernel(
    device: &Device,
    mut visit: impl FnMut(&str, Launch<'_>) -> Result<(), Error>,
) -> Result<Vec<Vec<i32>>, Error> {
    let with_gaps = device.tensor([5], &[1, 0, 20, 300, -1])?;
    let positive = device.tensor([3], &[1, 20, 300])?;
    let mut outputs = Vec::new();
    for name in ["in_a_branch", "in_two_like_branches", "after_a_continue", "after_a_check"] {
        let mut sums = device.zeros([LEN])?;
        let mut y = device.zeros([LEN])?;
        let launch = match name {
            "in_a_branch" => in_a_branch(&mut sums, &mut y, &with_gaps),
            "in_two_like_branches" => in_two_like_branches(&mut sums, &mut y, &with_gaps),
            "after_a_continue" => after_a_continue(&mut sums, &mut y, &with_gaps),
            _ => after_a_check(&mut sums, &mut y, &positive),
        };
        visit(name, launch)?;
        outputs.push(sums.to_vec()?);
    }
    Ok(outputs)
}

on_both_devices! {
    fn a_load_sees_the_store_before_it(device) {
        let expected = Vec::from_iter((0..LEN as i32).rev().map(|x| x * 321));
        let outputs = for_each_kernel(device, |_, launch| launch.launch(device))?;
        assert_eq!(outputs, vec![expected; 4]);
    }
}

/// The PTX in `cubin`, as `L` for each atomic load of a tensor, `S` for each atomic store, and `|`
/// for each barrier.
fn accesses_and_barriers(cubin: &[u8]) -> String {
    let letter = |line: &str| match line {
        _ if line.contains("ld.relaxed.gpu") => Some('L'),
        _ if line.contains("st.relaxed.gpu") => Some('S'),
        _ if line.starts_with("bar") => Some('|'),
        _ => None,
    };
    String::from_utf8_lossy(cubin).split('\0').filter_map(letter).collect()
}

#[test]
fn the_ptx_has_a_barrier_between_each_store_and_load() -> Result<(), Error> {
    let mut racing = Vec::new();
    for arch in ["sm_80", "sm_90", "sm_100", "sm_120"] {
        for_each_kernel(&Device::cpu(), |name, launch| {
            let code = accesses_and_barriers(launch.compile_for(arch)?.cubin());
            assert!(code.contains('L') && code.contains('S'), "{name} for {arch}: {code}");
            if code.contains("SL") || code.contains("LS") {
                racing.push(format!("{name} for {arch}: {code}"));
            }
            Ok(())
        })?;
    }
    assert!(racing.is_empty(), "{racing:#?}");
    Ok(())
}
