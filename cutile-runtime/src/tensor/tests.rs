use super::{Tensor, View};
use crate::{
    Device, Element, Error,
    device::testing::{iota, on_both_devices, refusal},
};
use half::bf16;
use std::{array, collections::HashSet, mem};

/// A small generator with a fixed sequence.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    /// Any strided view of this shape, if the draw fits in `base`.
    fn view<'a, T, const R: usize>(
        &mut self,
        base: &'a Tensor<T, 1>,
        shape: [usize; R],
    ) -> Option<View<'a, T, R>> {
        let strides = array::from_fn(|_| [0, 1, 1, 2, 3, 4, 8, 12, 16, 40][self.below(10)]);
        base.slice(self.below(24)..).ok()?.strided(shape, strides).ok()
    }
}

/// Where each element of `view` lies in `base`, in row-major order.
fn positions<T, const R: usize>(view: &Tensor<T, R>, base: &Tensor<T, 1>) -> Vec<usize> {
    let first = (view.address() - base.address()) as usize / size_of::<T>();
    view.shape().into_iter().zip(view.strides()).fold(vec![first], |outer, (extent, stride)| {
        outer.iter().flat_map(|start| (0..extent).map(move |i| start + i * stride)).collect()
    })
}

/// Copies and fills random layouts, and compares all of the buffer with plain Rust.
fn check_transfers<T: Element>(device: &Device, value: impl Fn(usize) -> T) -> Result<(), Error> {
    let mut random = Random(1);
    let mut checked = 0;
    let source = device.tensor([256], &Vec::from_iter((0..256).map(&value)))?;
    while checked < 150 {
        let shape: [usize; 3] = array::from_fn(|_| [1, 2, 3, 4, 8][random.below(5)]);
        let mut target = device.full([256], value(255))?;
        let (Some(from), Some(to)) = (random.view(&source, shape), random.view(&target, shape))
        else {
            continue;
        };
        if to.raw().overlaps_itself() {
            continue;
        }
        let reads = positions(&from, &source);
        let writes = positions(&to, &target);
        let strides = to.strides();
        let values = Vec::from_iter(reads.into_iter().map(&value));
        assert_eq!(from.to_vec()?, values);
        let mut to = target.slice_mut(writes[0]..)?.strided_mut(shape, strides)?;
        match checked % 3 {
            0 => to.fill(value(7))?,
            1 => to.copy_from(&from)?,
            _ => to.copy_from_slice(&values)?,
        }
        let mut expected = vec![value(255); 256];
        for (&position, &copied) in writes.iter().zip(&values) {
            expected[position] = if checked % 3 == 0 { value(7) } else { copied };
        }
        assert_eq!(
            target.to_vec()?,
            expected,
            "{shape:?} from {:?} to {strides:?}",
            from.strides()
        );
        checked += 1;
    }
    Ok(())
}

on_both_devices! {
    fn new_tensors_hold_their_values_and_are_aligned(device) {
        let x = device.tensor([2, 3], &[1u8, 2, 3, 4, 5, 6])?;
        assert_eq!((x.shape(), x.strides(), x.len(), x.address() % 256), ([2, 3], [3, 1], 6, 0));
        assert_eq!(x.to_vec()?, [1, 2, 3, 4, 5, 6]);
        assert_eq!(device.zeros::<f32, 1>([3])?.to_vec()?, [0.0; 3]);
        assert_eq!(device.full([3], true)?.to_vec()?, [true; 3]);
        assert_eq!(device.full([3], bf16::ONE)?.to_vec()?, [bf16::ONE; 3]);
        assert_eq!(device.full([], 0.1f64)?.to_vec()?, [0.1]);
    }

    fn empty_tensors_work(device) {
        let mut x = device.tensor::<f32, 2>([0, 5], &[])?;
        x.fill(1.0)?;
        x.copy_from(&device.zeros([0, 5])?)?;
        assert!(x.is_empty() && x.slice((.., 2..))?.transpose().contiguous()?.to_vec()?.is_empty());
        assert!(iota(device, [2, 3])?.slice((2.., 3..))?.reshape([4, 0])?.to_vec()?.is_empty());
    }

    fn elements_past_two_to_the_31_are_reached(device) {
        const LEN: usize = (1 << 31) + 1024;
        let mut x = device.zeros::<u8, 1>([LEN])?;
        x.slice_mut(LEN - 2..)?.fill(7)?;
        x.step_by_mut(0, LEN - 3)?.fill(5)?;
        assert_eq!(x.slice(LEN - 4..)?.to_vec()?, [0, 5, 7, 7]);
        assert_eq!(x.to_string(), "[5, 0, 0, ..., 5, 7, 7]");
    }

    fn too_much_memory_is_an_error_that_leaves_the_device_usable(device) {
        assert!(refusal(device.zeros::<f32, 2>([1 << 40, 1 << 40])).contains("is too large"));
        assert!(refusal(device.zeros::<f32, 3>([0, usize::MAX, 2])).contains("is too large"));
        assert!(matches!(device.zeros::<u8, 1>([1 << 60]), Err(Error::OutOfMemory { bytes, .. }) if bytes == 1 << 60));
        let one = device.full([1], 1u8)?;
        assert!(matches!(one.broadcast([1 << 60])?.to_vec(), Err(Error::OutOfMemory { .. })));
        assert_eq!(one.to_vec()?, [1]);
    }

    fn views_name_the_elements_that_numpy_would(device) {
        let x = iota(device, [3, 4])?;
        let chained = x.slice((1.., ..=2))?.transpose().step_by(0, 2)?;
        assert_eq!((chained.shape(), chained.to_vec()?), ([2, 2], vec![4, 8, 6, 10]));
        assert_eq!(x.select(1, 2)?.to_vec()?, [2, 6, 10]);
        assert_eq!(x.select(0, 2)?.select(0, 1)?.to_vec()?, [9]);
        assert_eq!(x.narrow(1, 2..)?.reshape([3, 1, 2])?.to_vec()?, [2, 3, 6, 7, 10, 11]);
        assert_eq!(x.slice([0..2, 1..2])?.broadcast([2, 2, 2])?.to_vec()?, [1, 1, 5, 5, 1, 1, 5, 5]);
        assert_eq!(x.strided([3, 2], [1, 1])?.to_vec()?, [0, 1, 1, 2, 2, 3]);
        let (left, right) = x.split(1, 3)?;
        assert_eq!((left.shape(), right.to_vec()?), ([3, 3], vec![3, 7, 11]));
        let cube = x.into_shape([2, 3, 2])?.into_permuted([2, 0, 1])?;
        assert_eq!((cube.shape(), cube.to_vec()?), ([2, 2, 3], vec![0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11]));
    }

    fn transfers_of_any_layout_touch_only_their_elements(device) {
        check_transfers(device, |i| i as u8)?;
        check_transfers(device, |i| i as u16 * 255)?;
        check_transfers(device, |i| i as f32 + 0.1)?;
        check_transfers(device, |i| i as f64 + 0.1)?;
    }

    fn reversing_seven_axes_reverses_the_bits_of_each_position(device) {
        let expected = Vec::from_iter((0..128u8).map(|i| i32::from(i.reverse_bits() >> 1)));
        assert_eq!(iota(device, [2; 7])?.permute([6, 5, 4, 3, 2, 1, 0])?.contiguous()?.to_vec()?, expected);
    }

    fn a_large_transpose_is_copied_whole(device) {
        let rows = 1500;
        let columns = 1001;
        let copy = iota(device, [rows, columns])?.transpose().contiguous()?.to_vec()?;
        assert!(copy.iter().enumerate().all(|(i, &value)| value as usize == i % rows * columns + i / rows));
    }

    fn a_copy_onto_its_own_source_reads_the_old_values(device) {
        let mut x = iota(device, [2, 2])?;
        let alias = mem::replace(x.transpose_mut().inner(), device.zeros([0, 0])?);
        x.copy_from(&alias)?;
        assert_eq!(x.to_vec()?, [0, 2, 1, 3]);
    }

    fn tensors_move_between_devices(device) {
        let there = iota(&Device::cpu(), [2, 3])?.transpose().to_device(device)?;
        let mut back = Device::cpu().zeros([2, 3])?;
        back.transpose_mut().copy_from(&there)?;
        assert_eq!((there.to_vec()?, back.to_vec()?), (vec![0, 3, 1, 4, 2, 5], vec![0, 1, 2, 3, 4, 5]));
    }

    fn pinned_copies_are_ordered_with_each_other_and_the_host(device) {
        let mut pinned = device.pinned::<i32>(4)?;
        let mut x = device.zeros([2, 2])?;
        assert_eq!(pinned.as_mut_slice()?, [0; 4]);
        pinned.as_mut_slice()?.copy_from_slice(&[1, 2, 3, 4]);
        device.upload(&mut x.transpose_mut(), &mut pinned)?;
        device.new_stream()?.download(&mut pinned, &iota(device, [2, 2])?.transpose())?;
        assert_eq!(pinned.as_mut_slice()?, [0, 2, 1, 3]);
        assert_eq!(x.to_vec()?, [1, 3, 2, 4]);
        device.upload(&mut x, &mut pinned)?;
        assert!(refusal(device.upload(&mut x.select_mut(0, 0)?, &mut pinned)).contains("the data has 4"));
        drop(pinned);
        assert_eq!(x.to_vec()?, [0, 2, 1, 3]);
    }
}

#[test]
fn bad_shapes_are_refused_with_their_numbers() -> Result<(), Error> {
    let device = Device::cpu();
    let mut x = iota(&device, [2, 3])?;
    let start = 2;
    let end = 1;
    for (message, expected) in [
        (refusal(device.tensor([2, 2], &[1])), "shape [2, 2] has 4 elements, but the data has 1"),
        (refusal(x.copy_to_slice(&mut [0; 7])), "has 6 elements, but the data has 7"),
        (refusal(x.copy_from(&device.zeros([3, 2])?)), "shape [3, 2] to one of shape [2, 3]"),
        (refusal(x.slice((.., 1..4))), "range 1..4 does not fit axis 1, of extent 3"),
        (refusal(x.narrow(0, start..end)), "range 2..1 does not fit axis 0"),
        (refusal(x.narrow(0, ..=usize::MAX)), "range 0..18446744073709551616 does not fit"),
        (refusal(x.split(2, 0)), "rank 2 has no axis 2"),
        (refusal(x.select(0, 2)), "index 2 does not fit axis 0"),
        (refusal(x.step_by(1, 0)), "the step along axis 1 is 0"),
        (refusal(x.permute([1, 1])), "[1, 1] is not a permutation"),
        (refusal(x.reshape([5])), "cannot reshape [2, 3] to [5]"),
        (refusal(x.transpose().reshape([6])), "call `contiguous` first"),
        (refusal(x.broadcast([3])), "cannot broadcast [2, 3] to [3]"),
        (refusal(x.broadcast([4, 3])), "cannot broadcast [2, 3] to [4, 3]"),
        (refusal(x.strided([2], [6])), "reaches past the 6 elements"),
        (refusal(x.strided([3], [usize::MAX])), "is too large"),
        (refusal(x.strided_mut([2, 2], [1, 1])?.fill(0)), "its elements overlap"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(x.to_vec()?, [0, 1, 2, 3, 4, 5]);
    Ok(())
}

#[test]
fn overlap_is_exact_for_small_layouts() -> Result<(), Error> {
    let mut random = Random(2);
    let base = iota(&Device::cpu(), [256])?;
    let mut outcomes = HashSet::new();
    for _ in 0..4000 {
        let [a, b]: [[usize; 3]; 2] = array::from_fn(|_| array::from_fn(|_| random.below(5)));
        let (Some(a), Some(b)) = (random.view(&base, a), random.view(&base, b)) else { continue };
        let [of_a, of_b] = [&a, &b].map(|view| HashSet::<usize>::from_iter(positions(view, &base)));
        let expected = (of_a.len() < a.len(), !of_a.is_disjoint(&of_b));
        assert_eq!(
            (a.raw().overlaps_itself(), a.raw().overlaps(&b.raw())),
            expected,
            "{a:?} {b:?}"
        );
        outcomes.insert(expected);
    }
    assert_eq!(outcomes.len(), 4);
    Ok(())
}

#[test]
fn interleaved_parts_of_a_large_buffer_do_not_overlap() -> Result<(), Error> {
    let x = Device::cpu().zeros::<u8, 2>([1 << 18, 256])?;
    let (left, right) = x.split(1, 100)?;
    assert!(
        !left.raw().overlaps(&right.transpose().raw())
            && !right.transpose().raw().overlaps_itself()
    );
    assert!(left.raw().overlaps(&x.slice((99_999.., 99..))?.raw()));
    let flat = x.reshape([1 << 26])?;
    assert!(!flat.step_by(0, 4)?.raw().overlaps(&flat.slice(1..)?.step_by(0, 6)?.raw()));
    Ok(())
}

#[test]
fn a_new_axis_of_one_element_is_as_aligned_as_the_rows() -> Result<(), Error> {
    let padded = Device::cpu().zeros::<f32, 2>([5, 8])?;
    let rows = padded.narrow(1, 0..7)?;
    assert_eq!(rows.reshape([1, 5, 1, 7])?.strides(), [40, 8, 7, 1]);
    assert_eq!(rows.transpose().reshape([1, 7, 5])?.strides(), [40, 1, 8]);
    Ok(())
}

#[test]
fn reshape_succeeds_exactly_when_strides_can_express_it() -> Result<(), Error> {
    let mut random = Random(3);
    let base = iota(&Device::cpu(), [256])?;
    let shapes = [[2, 3, 4], [4, 3, 2], [1, 6, 4], [12, 2, 1], [3, 1, 8], [1, 24, 1], [2, 2, 6]];
    let mut reshaped = 0;
    for _ in 0..3000 {
        let from = shapes[random.below(7)];
        let to = shapes[random.below(7)];
        let Some(view) = random.view(&base, from) else { continue };
        let wanted = positions(&view, &base);
        // The only candidate for each stride is the distance of one step from the first element.
        let strides =
            [to[1] * to[2], to[2], 1].map(|step| wanted.get(step).map_or(0, |at| at - wanted[0]));
        let candidate = base.slice(wanted[0]..)?.strided(to, strides);
        let possible = candidate.is_ok_and(|candidate| positions(&candidate, &base) == wanted);
        let found = view.reshape(to).ok().map(|view| positions(&view, &base));
        assert_eq!(found, possible.then_some(wanted), "{view:?} to {to:?}");
        reshaped += usize::from(possible && from != to);
    }
    assert!(reshaped > 100);
    Ok(())
}

#[test]
fn tensors_print_as_rows() -> Result<(), Error> {
    let device = Device::cpu();
    assert_eq!(format!("{:.1}", device.tensor([2], &[0.26f32, 10.0])?), "[0.3, 10.0]");
    assert_eq!(format!("{:?}", device.full([], true)?), "Tensor<bool> of shape [] on cpu: true");
    assert_eq!(iota(&device, [2, 1, 2])?.to_string(), "[[[0, 1]],\n\n [[2, 3]]]");
    assert_eq!(
        format!("{:?}", iota(&device, [100, 7])?.transpose()),
        "Tensor<i32> of shape [7, 100] and strides [1, 7] on cpu:
[[  0,   7,  14, ..., 679, 686, 693],
 [  1,   8,  15, ..., 680, 687, 694],
 [  2,   9,  16, ..., 681, 688, 695],
 ...,
 [  4,  11,  18, ..., 683, 690, 697],
 [  5,  12,  19, ..., 684, 691, 698],
 [  6,  13,  20, ..., 685, 692, 699]]"
    );
    Ok(())
}
