//! Kernels that some release of `tileiras` fails on compile at the first attempt.

use crate::launch::rig::{self, Rig};
use cutile_ir::{Elem, Function, Inst, Opcode, Type, bytecode};
use cutile_runtime::{Settings, prelude::*};
use cutile_toolchain::CautiousForm;
use std::fs;

/// The form in which `launch` compiles, if `tileiras` fails on it as it is.
fn fallback(launch: Launch<'_>, arch: &str) -> Result<Option<CautiousForm>, Error> {
    Ok(launch.compile_for(arch)?.cautious_form())
}

/// Switches off the workarounds that `names` lists, between commas.
fn skip(names: &str) -> Result<(), Error> {
    let mut settings = Settings::from_env()?;
    settings.skip_workarounds = names.split(',').map(Into::into).collect();
    settings.make_current();
    Ok(())
}

/// Each row of `x` becomes twice the sum of the rows that `order` names, up to its own place there.
#[tile_kernel]
unsafe fn sum_rows_in_place<const N: usize>(x: &mut Tensor<f32, 2>, order: &Tensor<i32, 1>) {
    let rows = x.tiles::<S![32, N]>().load_rows(order.tiles::<S![32]>().load([0]), 0);
    let is_earlier = Tile::<i32, S![1, 32]>::iota() <= Tile::<i32, S![32, 1]>::iota();
    let weights = is_earlier.select(Tile::<f32, S![32, 32]>::splat(2.0), 0.0);
    // SAFETY: there is one block.
    unsafe { x.store([0, 0], weights.mma(rows, Tile::zeros())) };
}

fn summing_rows<'a, const N: usize>(
    x: &'a mut Tensor<f32, 2>,
    order: &'a Tensor<i32, 1>,
) -> Launch<'a> {
    // SAFETY: there is one block.
    unsafe { sum_rows_in_place::<N>(x, order) }.grid([1, 1, 1])
}

/// Stores the negated last tile of the top row over the first. To that it adds the products of the top
/// row's tiles and the third row's, and stores the sum in the second row.
#[tile_kernel]
unsafe fn store_then_multiply<const K: usize>(x: &mut Tensor<f32, 2>) {
    let squares = x.tiles::<S![32, 32]>();
    let mut sum = -squares.load([0, squares.count(1) - 1]);
    // SAFETY: there is one block.
    unsafe { x.store([0, 0], sum) };
    let strips = x.tiles::<S![32, K]>();
    for k in 0..strips.count(1) {
        let left = strips.load([0, k]).cast::<f16>();
        let right = strips.load([2, k]).cast::<f16>();
        sum = left.mma(right.transpose(), sum);
    }
    // SAFETY: as above.
    unsafe { x.store([1, 0], sum) };
}

fn multiplying<const K: usize>(x: &mut Tensor<f32, 2>, occupancy: usize) -> Launch<'_> {
    // SAFETY: there is one block.
    let launch = unsafe { store_then_multiply::<K>(x) };
    launch.grid([1, 1, 1]).hints(Hints::new().occupancy(occupancy))
}

tests::on_both_devices! {
    fn gathered_rows_are_multiplied_in_place(device) {
        let numbered = Vec::from_iter((0..32 * 32).map(|at| (at / 32) as f32));
        let mut x = device.tensor([32, 32], &numbered)?;
        let backward = device.tensor([32], &Vec::from_iter((0..32).rev()))?;
        summing_rows::<32>(&mut x, &backward).launch(device)?;
        let expected = (0..32 * 32).map(|at| (31 - at / 32..32).sum::<i32>() as f32 * 2.0);
        assert_eq!(x.to_vec()?, Vec::from_iter(expected));
    }

    fn a_loop_reads_what_was_stored_before_it(device) {
        // Each element is the number of its tile of 32 columns, counted from 1.
        let numbered = Vec::from_iter((0..96 * 128).map(|at| (at % 128 / 32 + 1) as f32));
        let mut x = device.tensor([96, 128], &numbered)?;
        multiplying::<64>(&mut x, 6).launch(device)?;
        let products = [-4, 2 * 2, 3 * 3, 4 * 4];
        let expected = -4 + 32 * products.iter().sum::<i32>();
        assert_eq!(x.slice((32..64, ..32))?.to_vec()?, [expected as f32; 32 * 32]);
    }
}

#[test]
fn a_store_may_wait_for_gathered_rows_that_feed_a_product() {
    rig::in_a_child(false, |_| {
        let mut x = Device::cpu().zeros([32, 64])?;
        let order = Device::cpu().zeros([32])?;
        assert_eq!(fallback(summing_rows::<16>(&mut x, &order), "sm_90")?, None);
        assert_eq!(fallback(summing_rows::<64>(&mut x, &order), "sm_90")?, None);

        // Either of these keeps TMA from the rows.
        skip("ordered-tma,slow-gather")?;
        let form = fallback(summing_rows::<64>(&mut x, &order), "sm_90")?;
        assert_eq!(form, Some(CautiousForm::NoTma));
        Ok(())
    });
}

#[test]
fn a_loop_may_wait_for_a_store_where_shared_memory_is_short() {
    rig::in_a_child(false, |_| {
        let mut x = Device::cpu().zeros([96, 128])?;
        assert_eq!(fallback(multiplying::<64>(&mut x, 6), "sm_120")?, None);
        assert_eq!(fallback(multiplying::<32>(&mut x, 8), "sm_121")?, None);

        skip("ordered-tma")?;
        assert_eq!(fallback(multiplying::<64>(&mut x, 6), "sm_120")?, Some(CautiousForm::NoHints));
        Ok(())
    });
}

/// Runs `test` in a process of its own, where `tileiras` passes itself off as `release`.
fn with_release(release: &str, test: impl FnOnce() -> Result<(), Error>) {
    let rig = Rig::new(false);
    if rig::stage().is_some() {
        return test().unwrap();
    }
    let answers =
        format!("case $1 in --version) echo V{release}; exit;; --list-versions) exit 1;; esac");
    let script = fs::read_to_string(rig.path("tileiras")).unwrap();
    fs::write(rig.path("tileiras"), script.replace("exec ", &format!("{answers}\nexec "))).unwrap();
    rig.run("child");
}

/// What `tileiras` is given.
fn written(launch: Launch<'_>) -> Result<Function, Error> {
    Ok(bytecode::read(&launch.bytecode_for("sm_90")?).unwrap().0.functions.remove(0))
}

#[tile_kernel]
fn saxpy<const B: usize>(y: Out<f32, S![B]>, a: f32, x: &Tensor<f32, 1>) {
    y.store(a * x.load_like(&y) + y.load());
}

#[test]
fn release_13_4_gets_no_promise_on_a_padded_view() {
    with_release("13.4.92", || {
        // Whole tiles, and ragged ones whose loads are split.
        for length in [1024, 1001] {
            let x = Device::cpu().zeros([length])?;
            let mut y = Device::cpu().zeros([length])?;
            let function = written(saxpy::<256>(&mut y, 2.0, &x))?;
            let is_promised =
                |inst: &Inst| inst.op == Opcode::LoadView && inst.attrs.in_bounds != 0;
            let is_padded = |inst: &Inst| {
                let view = function.ty(inst.view_access().unwrap().view);
                matches!(view, Type::View(view) if view.padding.is_some())
            };
            assert!(function.body.any(is_promised), "{function}");
            assert!(!function.body.any(|inst| is_promised(inst) && is_padded(inst)), "{function}");
            assert_eq!(fallback(saxpy::<256>(&mut y, 2.0, &x), "sm_90")?, None);
        }
        Ok(())
    });
}

#[tile_kernel]
fn centre(x: Out<f32, S![2, 1024]>) {
    let rows = x.load();
    x.store(rows - rows.sum::<1>());
}

#[test]
fn release_13_3_gets_no_broadcast_of_the_sums_of_several_rows() {
    with_release("13.3.36", || {
        let mut x = Device::cpu().zeros([37, 1000])?;
        let function = written(centre(&mut x))?;
        let spreads_several_numbers = |inst: &Inst| {
            let tile = || function.ty(inst.operands[0]).as_tile().unwrap();
            // The masks that choose each row's number come from no reduction.
            inst.op == Opcode::Broadcast && tile().elements() > 1 && tile().lane != Elem::I1.into()
        };
        assert!(function.body.any(|inst| inst.op == Opcode::Reduce), "{function}");
        assert!(!function.body.any(spreads_several_numbers), "{function}");
        assert_eq!(fallback(centre(&mut x), "sm_90")?, None);

        skip("spread-reduction")?;
        assert_ne!(written(centre(&mut x))?.to_string(), function.to_string());
        Ok(())
    });
}
