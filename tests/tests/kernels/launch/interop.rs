//! What other libraries may count on.

use super::{increment, refused, rig};
use cutile_runtime::{
    cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut, result::ctx},
    dlpack::{DLManagedTensor, DLManagedTensorVersioned},
    prelude::*,
};
use std::{sync::Arc, thread};

#[test]
fn the_deleter_of_an_export_leaves_the_consumer_on_its_gpu() {
    rig::in_a_child(true, |_| {
        let ours = Device::cuda(0)?;
        let theirs = Device::cuda(1)?;
        let exported = ours.zeros::<f32, 1>([4])?.to_dlpack::<DLManagedTensorVersioned>(&ours)?;
        let context = theirs.cuda_stream()?.context();
        context.bind_to_thread().unwrap();
        // SAFETY: the struct is fresh, and this is the one call of its deleter.
        unsafe { exported.as_ref().deleter.unwrap()(exported.as_ptr()) };
        assert_eq!(ctx::get_current(), Ok(Some(context.cu_ctx())));
        Ok(())
    });
}

#[test]
fn a_tensor_of_another_context_of_one_gpu_is_refused_as_such() {
    rig::in_a_child(true, |_| {
        let context = CudaContext::new_non_primary(0, 0).unwrap();
        let theirs = Device::from_cuda_stream(&context.new_stream().unwrap())?;
        let mut x = Device::cuda(0)?.zeros([4])?;
        let launched = increment::<4>(&mut x).launch(&theirs);
        let filled = theirs.fill(&mut x, 1);
        for (result, what) in [(launched, "`increment`'s argument `x`"), (filled, "to fill")] {
            let error = refused(result, &[what, "belongs to another context of cuda:0"]);
            assert!(matches!(error, Error::WrongDevice { .. }), "{error}");
        }
        Ok(())
    });
}

#[tile_kernel]
fn doubled(y: Out<f32, S![4]>, x: &Tensor<f32, 1>) {
    y.store(2.0 * x.load_like(&y));
}

#[test]
fn borrowed_dlpack_tensors_are_written_in_place_and_may_not_alias() -> Result<(), Error> {
    let device = Device::cpu();
    let mut owners = [device.zeros([5])?, device.full([5], 3.0f32)?];
    let [y, x] =
        owners.each_mut().map(|owner| owner.to_dlpack::<DLManagedTensor>(&device).unwrap());
    // SAFETY: the structs are never deleted, and the CPU device has finished when a launch returns.
    let [mut y, alias, x] = [y, y, x].map(|managed| unsafe {
        Tensor::<f32, 1>::from_dltensor(&device, &managed.as_ref().dl_tensor).unwrap()
    });
    doubled(&mut y, &x).launch(&device)?;
    refused(doubled(&mut y, &alias).launch(&device), &["shares memory with `x`"]);
    assert_eq!(owners[0].to_vec()?, [6.0; 5]);
    Ok(())
}

#[test]
fn a_replay_is_refused_while_another_thread_could_race_with_it() {
    rig::in_a_child(true, |_| {
        let device = Device::cuda(0)?;
        let stream = device.cuda_stream()?;
        let mut x = device.zeros([4])?;
        let mut y = device.zeros([4])?;
        let graph = device.capture(|device| doubled(&mut y, &x).launch(device))?;
        let elsewhere =
            || thread::scope(|scope| scope.spawn(|| graph.launch(&device)).join().unwrap());

        let read = x.as_cuda()?;
        drop(read.device_ptr(stream));
        elsewhere()?;
        drop(read);

        let mut written = x.as_cuda_mut()?;
        elsewhere()?;
        drop(written.device_ptr_mut(stream));
        refused(elsewhere(), &["another thread has lent", "`as_cuda_mut`"]);
        graph.launch(&device)?;
        drop(written);
        elsewhere()?;

        let result = y.as_cuda()?;
        drop(result.device_ptr(stream));
        refused(elsewhere(), &["another thread has lent"]);
        // The loan is still in scope, but its borrow has ended.
        y.fill(0.0)
    });
}

#[test]
fn a_context_that_its_owner_dropped_goes_when_the_next_one_comes() {
    rig::in_a_child(true, |_| {
        let launch_in = |context: &Arc<CudaContext>| {
            let device = Device::from_cuda_stream(&context.new_stream().unwrap())?;
            increment::<4>(&mut device.zeros([4])?).launch(&device)
        };
        let held = CudaContext::new_non_primary(0, 0).unwrap();
        launch_in(&held)?;
        let mut dropped = Vec::new();
        for _ in 0..3 {
            let context = CudaContext::new_non_primary(0, 0).unwrap();
            launch_in(&context)?;
            dropped.push(Arc::downgrade(&context));
        }
        assert!(dropped.iter().map(|context| context.strong_count()).eq([0, 0, 1]));
        // We still have it too, with its kernel.
        assert_eq!(Arc::strong_count(&held), 2);
        launch_in(&held)
    });
}
