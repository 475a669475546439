//! Tensors that the closure of a warm-up, a bundle or a graph makes, and that the program keeps.

use super::{increment, iota, pick, refused};
use cutile_runtime::{Bundle, prelude::*};

const LACKS: &str = "lacks its values";

/// What `make` gives inside a warm-up.
fn kept<T>(device: &Device, make: impl FnOnce(&Device) -> Result<T, Error>) -> Result<T, Error> {
    let mut made = None;
    device.warm_up(|device| make(device).map(|value| made = Some(value)))?;
    Ok(made.unwrap())
}

/// Four ones, which a kernel computes.
fn computed(device: &Device) -> Result<Tensor<i32, 1>, Error> {
    let mut table = device.zeros([4])?;
    increment::<4>(&mut table).launch(device)?;
    Ok(table)
}

#[tile_kernel]
fn set_if(x: Out<i32, S![4]>, wanted: bool) {
    if wanted {
        x.store(Tile::splat(7));
    }
}

#[tile_kernel]
fn set_first(x: Band<i32, S![2], 0>) {
    x.tile(0).store(Tile::splat(7));
}

#[tile_kernel]
fn set_band(x: Band<i32, S![2], 0>) {
    for k in 0..x.count() {
        x.tile(k).store(Tile::splat(7));
    }
}

/// Stores every `step`th tile below `end`, last first.
#[tile_kernel]
fn set_some(x: Band<i32, S![1], 0>, end: usize, step: usize) {
    for k in (0..end).step_by(step).rev() {
        x.tile(k).store(Tile::splat(7));
    }
}

#[tile_kernel]
fn set_first_repeatedly(x: Band<i32, S![2], 0>) {
    for _ in 0..x.count() {
        x.tile(0).store(Tile::splat(7));
    }
}

#[tile_kernel]
fn set_until(x: Band<i32, S![1], 0>, last: usize) {
    for k in 0..x.count() {
        x.tile(k).store(Tile::splat(7));
        if k == last {
            break;
        }
    }
}

#[tile_kernel]
fn set_but_for(x: Band<i32, S![1], 0>, skipped: usize) {
    for k in 0..x.count() {
        if k == skipped {
            continue;
        }
        x.tile(k).store(Tile::splat(7));
    }
}

#[tile_kernel]
fn set_rows(x: Band<i32, S![1, 1], 1>, first: usize) {
    for k in first..x.count() {
        x.tile(k).store(Tile::splat(7));
    }
}

#[tile_kernel]
fn set_one_dealt(x: Dealt<i32, S![2]>) {
    for out in x {
        out.store(Tile::splat(7));
        if out.index()[0] == 0 {
            break;
        }
    }
}

#[tile_kernel]
fn set_dealt(x: Dealt<i32, S![2]>) {
    for out in x {
        out.store(Tile::splat(7));
    }
}

#[tile_kernel]
fn increment_dealt(x: Dealt<i32, S![2]>) {
    for out in x {
        out.store(out.load() + 1);
    }
}

tests::on_both_devices! {
    fn a_tensor_made_in_a_warm_up_has_its_first_values(device) {
        let older = iota(device, [2, 2])?;
        let [given, full, copied, turned] = kept(device, |device| {
            let given = device.tensor([2, 2], &[5, 6, 7, 8])?;
            let copied = given.contiguous()?;
            Ok([given, device.full([2, 2], 3)?, copied, older.permute([1, 0])?.contiguous()?])
        })?;
        assert_eq!((given.to_vec()?, full.to_vec()?), (vec![5, 6, 7, 8], vec![3; 4]));
        assert_eq!((copied.to_vec()?, turned.to_vec()?), (vec![5, 6, 7, 8], vec![0, 2, 1, 3]));
    }

    fn one_whose_writes_were_left_out_cannot_be_read(device) {
        let mut older = device.zeros([4])?;
        let mut out = device.zeros([4])?;
        let tables = kept(device, |device| {
            let mut filled = device.zeros([4])?;
            let mut uploaded = device.zeros([4])?;
            let mut tuned = device.zeros([4])?;
            filled.fill(1)?;
            uploaded.copy_from_slice(&[1; 4])?;
            autotune!(device, for B in [2, 4] { increment::<B>(&mut tuned) })?;
            increment::<4>(&mut older).launch(device)?;
            Ok([computed(device)?, computed(device)?.contiguous()?, older.contiguous()?, filled, uploaded, tuned])
        })?;
        for mut table in tables {
            refused(pick(&mut out, &table, 0).launch(device), &["`pick`'s argument `x`", LACKS, "before the closure"]);
            refused(increment::<4>(&mut table).launch(device), &["`increment`'s argument `x`", LACKS]);
            refused(increment_dealt(&mut table).launch(device), &[LACKS]);
            refused(table.slice(1..)?.to_vec(), &[LACKS]);
            refused(out.copy_from(&table), &[LACKS]);
            refused(device.capture(|device| pick(&mut out, &table, 0).launch(device))?.launch(device), &[LACKS]);
        }
        assert_eq!(older.to_vec()?, [0; 4]);
    }

    fn a_workspace_is_whole_again_once_it_is_overwritten(device) {
        let source = device.full([4], 7)?;
        type Write<'a> = &'a dyn Fn(&mut Tensor<i32, 1>) -> Result<(), Error>;
        let whole: [Write<'_>; 11] = [
            &|x| x.fill(7),
            &|x| x.copy_from(&source),
            &|x| x.copy_from_slice(&[7; 4]),
            &|x| pick(x, &source, 0).launch(device),
            &|x| set_band(x).launch(device),
            &|x| set_some(x, 4, 1).launch(device),
            &|x| set_until(x, 3).launch(device),
            &|x| set_but_for(x, 4).launch(device),
            &|x| set_rows(&mut x.reshape_mut([2, 2])?, 0).launch(device),
            &|x| set_dealt(x).launch(device),
            &|x| device.capture(|device| pick(x, &source, 0).launch(device))?.launch(device),
        ];
        for write in whole {
            let mut workspace = kept(device, computed)?;
            write(&mut workspace)?;
            assert_eq!(workspace.to_vec()?, [7; 4]);
        }
        let partial: [Write<'_>; 11] = [
            &|x| x.slice_mut(1..)?.fill(7),
            &|x| set_band(&mut x.slice_mut(..2)?).launch(device),
            &|x| set_if(x, false).launch(device),
            &|x| set_first(x).launch(device),
            &|x| set_first_repeatedly(x).launch(device),
            &|x| set_some(x, 3, 1).launch(device),
            &|x| set_some(x, 4, 2).launch(device),
            &|x| set_until(x, 2).launch(device),
            &|x| set_but_for(x, 1).launch(device),
            &|x| set_rows(&mut x.reshape_mut([2, 2])?, 1).launch(device),
            &|x| set_one_dealt(x).grid([1, 1, 1]).launch(device),
        ];
        for write in partial {
            let mut table = kept(device, computed)?;
            write(&mut table)?;
            refused(table.to_vec(), &[LACKS]);
        }
    }

    fn what_a_graph_makes_can_be_read_once_it_has_run(device) {
        let mut made = None;
        let mut out = device.zeros([4])?;
        let first = device.capture(|device| {
            made = Some((computed(device)?, iota(device, [4])?.contiguous()?));
            Ok(())
        })?;
        let (table, copied) = made.unwrap();
        assert_eq!(copied.to_vec()?, [0, 1, 2, 3]);
        let second = device.capture(|device| pick(&mut out, &table, 0).launch(device))?;
        let both = device.capture(|device| first.launch(device).and_then(|()| second.launch(device)))?;
        refused(table.to_vec(), &[LACKS, "launch its graph first"]);
        refused(second.launch(device), &["a tensor that the graph reads", LACKS]);
        both.launch(device)?;
        second.launch(device)?;
        assert_eq!((table.to_vec()?, out.to_vec()?), (vec![1; 4], vec![1; 4]));
    }
}

#[test]
fn a_bundle_leaves_out_writes_as_a_warm_up_does() -> Result<(), Error> {
    let mut made = None;
    Bundle::compile(&["sm_90"], |device| {
        made = Some((computed(device)?, iota(device, [4])?.contiguous()?));
        Ok(())
    })?;
    let (table, copied) = made.unwrap();
    refused(table.to_vec(), &[LACKS]);
    assert_eq!(copied.to_vec()?, [0, 1, 2, 3]);
    Ok(())
}
