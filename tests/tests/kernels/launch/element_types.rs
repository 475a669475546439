//! Element types that are chosen at run time, and bytes that are seen as another type.

use super::{increment, refused};
use cutile_runtime::{AnyTensor, DType, dispatch, prelude::*};

#[tile_kernel]
fn widen<T: Element>(y: Out<f64, S![4]>, x: &Tensor<T, 1>) {
    y.store(x.load_like(&y).cast());
}

fn widened(x: &AnyTensor<1>) -> Result<Vec<f64>, Box<dyn std::error::Error>> {
    let mut y = x.device().zeros(x.shape())?;
    dispatch!(
        x.dtype(),
        for T in [bool, i16, u16, f16, bf16] {
            widen(&mut y, x.typed::<T>()?).launch(x.device())?;
            Ok(y.to_vec()?)
        }
    )
}

/// The words that `bytes` hold.
fn words(bytes: impl IntoIterator<Item = u8>) -> Vec<u32> {
    let bytes = Vec::from_iter(bytes);
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

tests::on_both_devices! {
    fn the_same_bytes_mean_what_their_type_says(device) {
        let bytes = [0x00, 0x3c, 0x00, 0xc0];
        let cases = [
            (DType::U16, vec![15360.0, 49152.0]),
            (DType::I16, vec![15360.0, -16384.0]),
            (DType::F16, vec![1.0, -2.0]),
            (DType::Bf16, vec![0.0078125, -2.0]),
            (DType::Bool, vec![0.0, 1.0, 0.0, 1.0]),
        ];
        for (dtype, expected) in cases {
            let x = AnyTensor::from_bytes(device, dtype, [4 / dtype.size()], &bytes)?;
            assert_eq!(widened(&x).unwrap(), expected, "{dtype}");
        }
        let flags = AnyTensor::from_bytes(device, DType::Bool, [2, 2], &bytes)?.into_typed::<bool>()?;
        assert_eq!(flags.to_vec()?, [false, true, false, true]);
        let lone = AnyTensor::from_bytes(device, DType::F32, [], &1.5f32.to_le_bytes())?;
        assert_eq!(lone.typed::<f32>()?.to_vec()?, [1.5]);
    }

    fn another_type_is_an_error_that_names_both(device) {
        let mut x = AnyTensor::from(device.tensor([1], &[5])?);
        increment::<4>(x.typed_mut()?).launch(device)?;
        assert_eq!(format!("{x:?}"), format!("Tensor<i32> of shape [1] on {device}: [6]"));
        let unlisted = widened(&x).unwrap_err().to_string();
        assert_eq!(unlisted, "the elements are `i32`, but must be `bool` or `i16` or `u16` or `f16` or `bf16`");
        refused(x.typed_mut::<f32>(), &["are `i32`, but must be `f32`"]);
        refused(x.into_typed::<u32>(), &["are `i32`, but must be `u32`"]);
        refused(AnyTensor::from_bytes(device, DType::F16, [3], &[0; 5]), &["take 6 bytes, not 5"]);
        refused(AnyTensor::from_bytes(device, DType::F16, [usize::MAX], &[]), &["too large"]);
    }

    fn each_element_type_has_a_dtype_of_its_own(device) {
        macro_rules! check {
            ($($ty:ident)*) => {$(
                let x = AnyTensor::zeros(device, DType::of::<$ty>(), [2])?;
                assert_eq!(x.dtype().to_string(), stringify!($ty));
                assert_eq!(x.typed::<$ty>()?.reinterpret::<u8>()?.to_vec()?, vec![0; 2 * x.dtype().size()]);
            )*};
        }
        check!(bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize f16 bf16 tf32 f32 f64 f8e4m3 f8e5m2 f8e8m0 f4e2m1);
    }

    fn each_part_of_a_matrix_is_its_words_or_is_refused(device) {
        for width in [12, 14] {
            let matrix = device.tensor([3, width], &Vec::from_iter(0..3 * width as u8))?;
            for rows in [0..1, 0..3, 2..3, 1..3] {
                for (start, end) in (0..width).flat_map(|start| (start + 1..=width).map(move |end| (start, end))) {
                    let part = matrix.slice((rows.clone(), start..end))?;
                    let fits = (end - start) % 4 == 0 && rows.clone().all(|i| (i * width + start) % 4 == 0);
                    if !fits {
                        refused(part.reinterpret::<u32>(), &["cannot view `u8`s", "as `u32`s"]);
                        continue;
                    }
                    let bytes = rows.clone().flat_map(|i| (start..end).map(move |j| (i * width + j) as u8));
                    let seen = part.reinterpret::<u32>()?;
                    assert_eq!(seen.shape(), [rows.len(), (end - start) / 4]);
                    assert_eq!(seen.to_vec()?, words(bytes.clone()));
                    assert_eq!(seen.reinterpret::<u8>()?.to_vec()?, Vec::from_iter(bytes));
                }
            }
        }
    }

    fn only_another_size_needs_a_contiguous_last_axis(device) {
        let x = device.tensor([2, 2], &[1, -1, 2, -2])?;
        assert_eq!(x.transpose().reinterpret::<u32>()?.to_vec()?, [1, 2, u32::MAX, u32::MAX - 1]);
        refused(x.transpose().reinterpret::<u8>(), &["a stride of 1"]);
        refused(device.zeros::<i32, 0>([])?.reinterpret::<u8>(), &["with no axis"]);
        assert_eq!(x.slice((2.., ..))?.reinterpret::<u8>()?.shape(), [0, 8]);
    }

    fn a_kernel_writes_through_another_type(device) {
        let mut x = device.tensor([8], &[0xffu8, 0, 0, 0, 0xff, 0xff, 0, 0])?;
        increment::<4>(&mut x.slice_mut(4..)?.reinterpret_mut()?).launch(device)?;
        assert_eq!(x.into_reinterpreted::<u16>()?.to_vec()?, [0xff, 0, 0, 1]);
    }
}
