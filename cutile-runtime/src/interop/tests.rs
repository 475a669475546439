use super::dlpack::{
    DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor,
};
use crate::{
    Device, Error, Tensor, View,
    device::testing::{Bump, iota, on_both_devices, refusal},
};
use cudarc::driver::CudaContext;
use std::{
    ptr,
    sync::mpsc::{self, Sender},
    time::Duration,
};

/// Stands for another library, which has described an `i32` matrix of shape [2, 3].
struct Producer {
    shape: [i64; 2],
    strides: [i64; 2],
    deleted: Sender<()>,
}

impl Producer {
    fn describe(&mut self, device: &Device, address: u64) -> DLManagedTensorVersioned {
        unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
            // SAFETY: the producer outlives the wait for this message.
            let deleted = unsafe { &*(*managed).manager_ctx.cast::<Sender<()>>() }.clone();
            deleted.send(()).unwrap();
        }
        DLManagedTensorVersioned {
            version: DLPackVersion { major: 1, minor: 3 },
            manager_ctx: (&raw mut self.deleted).cast(),
            deleter: Some(delete),
            flags: 0,
            dl_tensor: DLTensor {
                data: address as *mut _,
                device: DLDevice { device_type: if device.is_cpu() { 1 } else { 2 }, device_id: 0 },
                ndim: 2,
                dtype: DLDataType { code: 0, bits: 32, lanes: 1 },
                shape: self.shape.as_mut_ptr(),
                strides: self.strides.as_mut_ptr(),
                byte_offset: 4,
            },
        }
    }
}

on_both_devices! {
    fn an_imported_tensor_shares_memory_and_is_deleted_once_after_its_work(device) {
        let memory = iota(device, [7])?;
        let (deleted, deletions) = mpsc::channel();
        let mut producer = Producer { shape: [2, 3], strides: [1, 2], deleted };
        let mut managed = producer.describe(device, memory.address());
        // SAFETY: the struct describes `memory`, which is left alone until the deletion.
        let mut x = unsafe { Tensor::<i32, 2>::from_dlpack(device, &raw mut managed) }?;
        assert_eq!(x.to_vec()?, [1, 3, 5, 2, 4, 6]);
        device.new_stream()?.fill(&mut x.select_mut(0, 1)?, 9)?;
        assert!(deletions.try_recv().is_err());
        drop(x);
        deletions.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!(memory.to_vec()?, [0, 1, 9, 3, 9, 5, 9]);
        assert!(deletions.try_recv().is_err());
    }

    fn an_exported_tensor_outlives_ours(device) {
        let mut x = iota(device, [2, 3])?;
        let consumer = device.new_stream()?;
        let legacy = x.slice_mut((.., 1..))?.to_dlpack::<DLManagedTensor>(&consumer)?;
        let versioned = x.transpose_mut().to_dlpack::<DLManagedTensorVersioned>(&consumer)?;
        let address = x.address();
        drop(x);
        let _reuse = device.full([6], -1)?;
        // SAFETY: both structs are fresh, and given away once.
        unsafe {
            let described = legacy.as_ref().dl_tensor;
            assert_eq!((described.data as u64, described.byte_offset), (address + 4, 0));
            assert_eq!(described.dtype, DLDataType { code: 0, bits: 32, lanes: 1 });
            assert_eq!((*described.shape.cast::<[i64; 2]>(), *described.strides.cast::<[i64; 2]>()), ([2, 2], [3, 1]));
            assert_eq!(Tensor::<i32, 2>::from_dlpack(&consumer, legacy.as_ptr())?.to_vec()?, [1, 2, 4, 5]);
            assert_eq!(View::<i32, 2>::from_dlpack(&consumer, versioned.as_ptr())?.to_vec()?, [0, 3, 1, 4, 2, 5]);
        }
    }

    fn any_nonzero_byte_reads_as_true(device) {
        let bytes = device.tensor([3], &[0u8, 1, 200])?;
        // SAFETY: `bytes` outlives the read.
        let flags = unsafe { Tensor::<bool, 1>::from_raw_parts(device, bytes.address(), [3], [1]) }?;
        assert_eq!(Vec::from_iter(flags.to_vec()?.into_iter().map(u8::from)), [0, 1, 1]);
    }
}

#[test]
fn a_refused_dlpack_tensor_stays_with_its_owner() -> Result<(), Error> {
    let device = Device::cpu();
    let memory = iota(&device, [7])?;
    let (deleted, deletions) = mpsc::channel();
    let mut producer = Producer { shape: [2, 3], strides: [3, 1], deleted };
    let backwards = [-3i64, 1];
    let mut import = |change: &dyn Fn(&mut DLManagedTensorVersioned)| {
        let mut managed = producer.describe(&device, memory.address());
        managed.dl_tensor.strides = ptr::null_mut();
        change(&mut managed);
        // SAFETY: the struct is valid, and the tensor is dropped before it.
        unsafe { Tensor::<i32, 2>::from_dlpack(&device, &raw mut managed) }?.to_vec()
    };
    for (message, expected) in [
        (refusal(import(&|managed| managed.version.major = 2)), "has version 2.3"),
        (refusal(import(&|managed| managed.flags = 1)), "is read-only"),
        (
            refusal(import(&|managed| (managed.flags, managed.dl_tensor.dtype.bits) = (4, 4))),
            "pads each value",
        ),
        (
            refusal(import(&|managed| managed.dl_tensor.strides = backwards.as_ptr().cast_mut())),
            "stride, -3, on axis 0",
        ),
        (refusal(import(&|managed| managed.dl_tensor.ndim = -1)), "of rank 2, found rank -1"),
        (
            refusal(import(&|managed| managed.dl_tensor.dtype.code = 2)),
            "of `i32`, found type code 2",
        ),
        (refusal(import(&|managed| managed.dl_tensor.device.device_type = 2)), "belongs to cuda:0"),
        (refusal(import(&|managed| managed.dl_tensor.byte_offset = 2)), "not aligned"),
        (refusal(import(&|managed| managed.dl_tensor.shape = ptr::null_mut())), "is null"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
    assert!(deletions.try_recv().is_err());
    assert_eq!(import(&|_| ())?, [1, 2, 3, 4, 5, 6]);
    assert_eq!(deletions.try_iter().count(), 1);
    Ok(())
}

#[test]
fn dlpack_structs_have_the_layout_of_the_c_header() {
    use std::mem::offset_of;
    assert_eq!((size_of::<DLTensor>(), offset_of!(DLTensor, dtype)), (48, 20));
    assert_eq!((size_of::<DLManagedTensor>(), offset_of!(DLManagedTensor, deleter)), (64, 56));
    assert_eq!(offset_of!(DLManagedTensorVersioned, dl_tensor), 32);
}

#[test]
fn the_cpu_has_nothing_for_cudarc() -> Result<(), Error> {
    let x = iota(&Device::cpu(), [2])?;
    assert!(
        refusal(x.as_cuda()).contains("no CUDA")
            && refusal(x.device().cuda_stream()).contains("no CUDA")
    );
    assert_eq!(x.into_cuda_slice().unwrap_err().to_vec()?, [0, 1]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_runs_on_a_cudarc_buffer_and_stream() -> Result<(), Box<dyn std::error::Error>> {
    let ours = Device::cuda(0)?;
    let context = CudaContext::new(0)?;
    for stream in [context.new_stream()?, context.default_stream(), context.per_thread_stream()] {
        let mut x = Tensor::from_cuda_slice(stream.clone_htod(&[1, 2, 3])?)?;
        let bump = Bump::load(&ours)?;
        let address = x.address();
        bump.launch(&Device::from_cuda_stream(&stream)?, &mut x)?;
        // SAFETY: the stream is of the primary context, and `context` keeps that alive.
        bump.launch(&unsafe { Device::from_raw_stream(0, stream.cu_stream().cast()) }?, &mut x)?;
        bump.launch(&ours, &mut x)?;
        let slice = x.into_cuda_slice().unwrap();
        assert_eq!(context.new_stream()?.clone_dtoh(&slice)?, [4, 2, 3]);
        let mut x = Tensor::from_cuda_slice(slice)?;
        assert_eq!(x.address(), address);
        bump.launch(&ours, &mut x)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn cudarc_reads_and_writes_our_tensors_on_any_stream() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::cuda(0)?.new_stream()?;
    let sibling = device.new_stream()?;
    let own = device.cuda_stream()?;
    for stream in [own, sibling.cuda_stream()?, &own.context().new_stream()?] {
        let x = iota(&device, [2, 2])?;
        let mut y = device.full([2, 2], 7)?;
        stream.memcpy_dtod(&x.transpose().as_cuda()?, &mut y.as_cuda_mut()?)?;
        assert!(refusal(x.narrow(1, 1..)?.as_cuda()).contains("call `contiguous` first"));
        drop(x);
        assert_eq!(y.to_vec()?, [0, 1, 2, 3]);
    }
    Ok(())
}

#[test]
#[cfg(feature = "ndarray")]
fn ndarray_arrays_of_any_layout_convert() -> Result<(), Error> {
    let array = ndarray::array![[1, 2, 3], [4, 5, 6]];
    let x = Device::cpu().tensor_from_ndarray(array.slice(ndarray::s![.., ..;-2]))?;
    assert_eq!(x.transpose().to_ndarray()?, ndarray::array![[3, 6], [1, 4]]);
    Ok(())
}
