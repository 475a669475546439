//! Views, pointers and atomics.

use crate::builder::{Buffer, Kernel, atomic, run};
use cutile_cpu::{Options, Region};
use cutile_ir::{Elem::*, Opcode::*, *};

fn numbers(len: i32) -> Buffer {
    Buffer::of(&Vec::from_iter(1..=len))
}

#[test]
fn views_copy_ragged_tensors_of_any_layout() {
    let layouts = [[7, 1], [1, 5], [9, 1], [20, 2]];
    for (from, to) in layouts.into_iter().flat_map(|from| layouts.map(|to| (from, to))) {
        for tile in [[2, 4], [8, 8], [1, 1], [4, 1]] {
            let mut k = Kernel::new();
            let [source, target] = [from, to].map(|strides| {
                let base = k.pointer(I32);
                let tensor = k.tensor(base, &[5, 7], &strides);
                k.view(tensor, &tile, |view| view.padding = None)
            });
            let index = k.block_id();
            let loaded = k.load_view(source, &index[..2]);
            k.store_view(loaded, target, &index[..2]);
            let (grid, mut out) =
                ([5u32.div_ceil(tile[0]), 7u32.div_ceil(tile[1]), 1], Buffer::of(&[0; 100]));
            run(
                &k.program(),
                grid,
                &mut [&mut numbers(100), &mut out],
                &Options::new().check_races(true),
            )
            .unwrap();
            let mut expected = [0; 100];
            for (i, j) in (0..35).map(|at| (at / 7, at % 7)) {
                expected[(i * to[0] + j * to[1]) as usize] = (i * from[0] + j * from[1]) as i32 + 1;
            }
            assert_eq!(out.read::<i32>(), expected, "{from:?} to {to:?} by {tile:?}");
        }
    }
}

/// A tile of the 3×4 matrix of 1 to 12, and the view's index space.
fn tile_of(tile: &[u32], index: [&[i32]; 2], edit: impl Fn(&mut ViewType)) -> [Vec<i32>; 2] {
    [false, true].map(|measure| {
        let mut k = Kernel::new();
        let base = k.pointer(I32);
        let tensor = k.tensor(base, &[3, 4], &[4, 1]);
        let view = k.view(tensor, tile, &edit);
        let index = index
            .map(|it| if let [one] = it { k.int(*one) } else { k.ints(&[it.len() as u32], it) });
        let mut result = k.load_view(view, &index);
        if measure {
            let counts = k.inst(IndexSpaceShape, &[view], &vec![Type::scalar(I32); 2], |_| {});
            let parts = [0, 1].map(|axis| k.shaped(Reshape, &[counts[axis]], &[1]));
            result = k.shaped(Cat, &parts, &[2]);
        }
        k.eval_ints(result, &mut [&mut numbers(12)])
    })
}

#[test]
fn each_kind_of_view_finds_its_tiles() {
    assert_eq!(
        tile_of(&[2, 4], [&[1], &[0]], |_| {}),
        [vec![9, 10, 11, 12, 0, 0, 0, 0], vec![2, 1]]
    );
    let transposed = |view: &mut ViewType| view.axes.reverse();
    assert_eq!(tile_of(&[1, 4], [&[2], &[0]], transposed), [vec![3, 7, 11, 0], vec![4, 1]]);
    let strided = |view: &mut ViewType| view.kind = ViewKind::Strided([1, 3][..].into());
    assert_eq!(tile_of(&[2, 2], [&[1], &[1]], strided), [vec![8, 0, 12, 0], vec![3, 2]]);
    let rows = |view: &mut ViewType| view.kind = ViewKind::GatherScatter(0);
    assert_eq!(tile_of(&[4, 2], [&[2, -1, 0, 3], &[1]], rows)[0], [10, 11, 0, 0, 2, 3, 0, 0]);
    let columns = |view: &mut ViewType| view.kind = ViewKind::GatherScatter(1);
    assert_eq!(tile_of(&[2, 2], [&[1], &[3, 0]], columns)[0], [8, 5, 12, 9]);
}

#[test]
fn static_extents_mix_with_given_ones() {
    let mut k = Kernel::new();
    let ins = [k.pointer(I32), k.int(3), k.int(5)];
    let ty = TensorType { elem: I32, shape: vec![Some(2), None], strides: vec![None, Some(1)] };
    let tensor = k.op(MakeTensor, &ins, Attrs::default(), Type::Tensor(ty.into()));
    let extents = k.inst(TensorShape, &[tensor], &vec![Type::scalar(I32); 2], |_| {});
    let (view, zero) = (k.view(tensor, &[2, 4], |_| {}), k.int(0));
    let ins = [k.load_view(view, &[zero, zero]), k.splat(extents[1], &[2, 4])];
    let result = k.same(MulI, &ins);
    assert_eq!(k.eval_ints(result, &mut [&mut numbers(8)]), [3, 6, 9, 0, 18, 21, 24, 0]);
}

#[test]
fn float_views_pad_with_what_they_name() {
    for (&padding, value) in
        Padding::ALL.iter().zip([0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY])
    {
        let mut k = Kernel::new();
        let (base, zero) = (k.pointer(BF16), k.int(0));
        let tensor = k.tensor(base, &[1], &[1]);
        let view = k.view(tensor, &[2], |view| view.padding = Some(padding));
        let tile = k.load_view(view, &[zero]);
        let lanes = k.try_eval(tile, &mut [&mut Buffer::of(&[7u16])], &Options::new()).unwrap();
        let found = half::bf16::from_bits(lanes[1] as u16).to_f64();
        assert_eq!((lanes[0], format!("{found:?}")), (7, format!("{value:?}")));
    }
}

#[test]
fn four_bit_elements_share_bytes_low_half_first() {
    let mut k = Kernel::new();
    let (base, one) = (k.pointer(F4E2M1), k.int(1));
    let tensor = k.tensor(base, &[6], &[1]);
    let (fours, twos) = (k.view(tensor, &[4], |_| {}), k.view(tensor, &[2], |_| {}));
    let (loaded, stored) = (k.load_view(fours, &[one]), k.floats(F4E2M1, &[2], &[-6.0, 1.0]));
    k.store_view(stored, twos, &[one]);
    let widened = k.op(FToF, &[loaded], Attrs::default(), Type::tile(F32, &[4]));
    let mut buffer = Buffer::of(&[0x21u8, 0x43, 0x75]);
    let lanes = k.try_eval(widened, &mut [&mut buffer], &Options::new()).unwrap();
    assert_eq!(lanes, [3f32, 6.0, 0.0, 0.0].map(|lane| u64::from(lane.to_bits())));
    assert_eq!(buffer.read::<u8>(), [0x21, 0x2f, 0x75]);
}

#[test]
fn any_nonzero_byte_loads_as_true() {
    let mut k = Kernel::new();
    let (base, offsets) = (k.pointer(I1), k.iota(&[4]));
    let pointers = k.offset(base, offsets);
    let loaded = k.load(pointers, None).0;
    assert_eq!(k.eval_ints(loaded, &mut [&mut Buffer::of(&[0u8, 1, 2, 128])]), [0, 1, 1, 1]);
}

#[test]
fn masked_lanes_are_neither_read_nor_written() {
    let mut k = Kernel::new();
    let (base, offsets) = (k.pointer(I32), k.ints(&[8], &[3, 0, 1, 2, 4, -9, 1 << 30, 5]));
    let address = k.op(PtrToInt, &[base], Attrs::default(), Type::scalar(I64));
    let bytes = k.op(IntToPtr, &[address], Attrs::default(), Type::scalar(Lane::Ptr(I8)));
    let base = k.op(PtrToPtr, &[bytes], Attrs::default(), k.ty(base));
    let pointers = k.offset(base, offsets);
    let (mask, padding) = (k.constant(I1, &[8], &[1, 1, 0, 1, 1, 0, 0, 0]), k.ints(&[8], &[-1]));
    let (loaded, token) = k.access(LoadPtr, &[pointers], |inst| {
        (inst.mask, inst.padding) = (Some(mask), Some(padding))
    });
    let negated = k.same(NegI, &[loaded]);
    k.inst(StorePtr, &[pointers, negated], &[Type::Token], |inst| {
        (inst.mask, inst.token) = (Some(mask), Some(token))
    });
    let mut buffer = numbers(5);
    assert_eq!(k.eval_ints(loaded, &mut [&mut buffer]), [4, 1, -1, 3, 5, -1, -1, -1]);
    assert_eq!(buffer.read::<i32>(), [-1, 2, -3, -4, -5]);
}

#[test]
fn atomic_updates_combine_and_give_the_old_value() {
    use AtomicMode::*;
    let cases = [
        (And, 4),
        (Or, -2),
        (Xor, -6),
        (Add, 2),
        (Max, 6),
        (Min, -4),
        (UMax, -4),
        (UMin, 6),
        (Swap, -4),
    ];
    for (mode, expected) in cases {
        let mut k = Kernel::new();
        let ins = [k.pointer(I32), k.int(-4)];
        let old = k.access(AtomicRmw, &ins, atomic(MemoryOrder::Relaxed, Some(mode), None)).0;
        let mut cell = Buffer::of(&[6]);
        assert_eq!(
            (k.eval_ints(old, &mut [&mut cell]), cell.read::<i32>()),
            (vec![6], &[expected][..])
        );
    }

    let mut k = Kernel::new();
    let (base, offsets, mask) = (k.pointer(I32), k.iota(&[4]), k.constant(I1, &[4], &[1, 1, 0, 1]));
    let ins = [k.offset(base, offsets), k.ints(&[4], &[1, 7, 9, 4]), k.ints(&[4], &[0])];
    let (old, _) = k.access(AtomicCas, &ins, |inst| {
        atomic(MemoryOrder::AcqRel, None, None)(inst);
        inst.mask = Some(mask);
    });
    let mut cells = numbers(4);
    assert_eq!(k.eval_ints(old, &mut [&mut cells]), [1, 2, 9, 4]);
    assert_eq!(cells.read::<i32>(), [0, 2, 3, 0]);
}

#[test]
fn parallel_blocks_lose_no_atomic_update() {
    let mut k = Kernel::new();
    let (base, zero, ones) = (k.pointer(F32), k.int(0), k.floats(F32, &[4], &[1.0]));
    let tensor = k.tensor(base, &[3], &[1]);
    let view = k.view(tensor, &[4], |view| view.padding = None);
    k.inst(
        AtomicView,
        &[view, zero, ones],
        &[Type::Token],
        atomic(MemoryOrder::Relaxed, Some(AtomicMode::AddF), None),
    );
    let mut sums = Buffer::of(&[0f32; 4]);
    run(&k.program(), [200_000, 1, 1], &mut [&mut sums], &Options::new()).unwrap();
    assert_eq!(sums.read::<f32>(), [2e5, 2e5, 2e5, 0.0]);
}

#[cfg(target_pointer_width = "64")]
#[test]
fn offsets_pass_two_to_the_31() {
    let len = (1 << 31) + 1000;
    let mut k = Kernel::new();
    let (base, index, sevens) = (k.pointer(I8), k.int(1 << 21), k.constant(I8, &[1024], &[7]));
    let tensor = k.tensor(base, &[len], &[1]);
    let view = k.view(tensor, &[1024], |_| {});
    k.store_view(sevens, view, &[index]);
    // Zeroed pages take no memory until they are touched.
    let mut bytes = vec![0u8; len as usize];
    let region = Region { address: bytes.as_mut_ptr() as u64, len, writable: true };
    // SAFETY: the region is the vector, which nothing else uses.
    unsafe { k.program().run([1; 3], &[region.address], &[region], &Options::new()) }.unwrap();
    assert_eq!([bytes[(1 << 31) - 1], bytes[1 << 31], bytes[len as usize - 1]], [0, 7, 7]);
}
