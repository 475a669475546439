//! What the driver asks of us: clusters, other libraries' captures and streams, and its failures.

use super::{
    increment, refused,
    rig::{self, on_both_drivers},
};
use cutile_runtime::{
    cudarc::driver::{CudaContext, DevicePtr, sys},
    prelude::*,
};
use std::{
    ffi::{CStr, c_char},
    ptr, thread,
};

/// Makes the mock driver's `function` fail from now on.
pub(super) fn mock_fail(function: &CStr, status: u32) {
    // SAFETY: `driver.c` defines it with this type.
    unsafe {
        let fail = sys::culib().get::<extern "C" fn(*const c_char, u32)>(b"mockFail").unwrap();
        fail(function.as_ptr(), status);
    }
}

/// Has the mock driver take every kernel for one with clusters of this size.
fn mock_cluster(blocks: i32) {
    // SAFETY: `driver.c` defines it with this type.
    unsafe { sys::culib().get::<extern "C" fn(i32)>(b"mockCluster").unwrap()(blocks) }
}

/// The stream that the mock driver last waited for, since this was last called.
pub(super) fn mock_awaited() -> Option<usize> {
    // SAFETY: `driver.c` defines it with this type.
    let last = unsafe { sys::culib().get::<extern "C" fn() -> isize>(b"mockAwaited").unwrap()() };
    last.try_into().ok()
}

/// How often the mock driver has waited for a per-thread stream.
fn mock_per_thread_waits() -> i32 {
    // SAFETY: `driver.c` defines it with this type.
    unsafe { sys::culib().get::<extern "C" fn() -> i32>(b"mockPerThreadWaits").unwrap()() }
}

/// Has the mock driver offer memory pools to the contexts that are made from now on.
pub(super) fn mock_offer_pools() {
    // SAFETY: `driver.c` defines it with this type.
    unsafe { sys::culib().get::<extern "C" fn()>(b"mockOfferPools").unwrap()() }
}

/// How many allocations the mock driver has made and not freed.
pub(super) fn mock_allocations() -> i32 {
    // SAFETY: `driver.c` defines it with this type.
    unsafe { sys::culib().get::<extern "C" fn() -> i32>(b"mockAllocations").unwrap()() }
}

/// Large enough that a GPU is still at work on it when the host has moved on.
const SLOW: usize = 1 << 22;

#[tile_kernel]
fn product(c: Out<f32, S![256, 256]>, a: &Tensor<f16, 2>, b: &Tensor<f16, 2>) {
    let [i, j] = c.index();
    let rows = a.tiles::<S![256, 64]>();
    let columns = b.tiles::<S![64, 256]>();
    let mut sum = Tile::<f32, S![256, 256]>::zeros();
    for k in 0..rows.count(1) {
        sum = rows.load([i, k]).mma(columns.load([k, j]), sum);
    }
    c.store(sum);
}

/// It has a check that no launch can decide, so loading it allocates a word to report that in.
#[tile_kernel]
fn add_entry(x: Out<i32, S![1024]>, table: &Tensor<i32, 1>, at: &Tensor<usize, 1>) {
    x.store(x.load() + table.at([at.at([0])]));
}

/// Captures `work` on the stream of `device`, as `torch.cuda.graph` does.
pub(super) fn capture_globally(
    device: &Device,
    work: impl FnOnce() -> Result<(), Error>,
) -> Result<sys::CUgraph, Error> {
    let stream = device.cuda_stream()?.cu_stream();
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    let mut graph = ptr::null_mut();
    // SAFETY: the stream is alive.
    unsafe { sys::cuStreamBeginCapture_v2(stream, mode) }.result().unwrap();
    work()?;
    // SAFETY: as above.
    unsafe { sys::cuStreamEndCapture(stream, &mut graph) }.result().unwrap();
    Ok(graph)
}

fn replay(graph: sys::CUgraph, device: &Device) -> Result<(), Error> {
    let stream = device.cuda_stream()?.cu_stream();
    let mut executable = ptr::null_mut();
    // SAFETY: the graph's tensors are alive.
    unsafe {
        sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().unwrap();
        sys::cuGraphLaunch(executable, stream).result().unwrap();
    }
    Ok(())
}

on_both_drivers! {
    fn a_product_runs_in_clusters_of_every_size(real) {
        rig::in_a_child(!real, |_| {
            let device = Device::cuda(0)?;
            let a = device.full([512, 128], f16::from_f32(2.0))?;
            let b = device.full([128, 512], f16::from_f32(3.0))?;
            for ctas in if real { &[2, 4, 8, 16][..] } else { &[16] } {
                if !real {
                    mock_cluster(16);
                }
                let mut c = device.zeros([512, 512])?;
                product(&mut c, &a, &b).hints(Hints::new().ctas(*ctas)).launch(&device)?;
                assert!(!real || c.to_vec()?.iter().all(|&sum| sum == 768.0), "{ctas}");
            }
            Ok(())
        });
    }

    fn another_library_captures_launches_on_tensors_of_another_stream(real) {
        rig::in_a_child(!real, |_| {
            let warm = Device::cuda(0)?;
            let captured = warm.new_stream()?;
            let table = warm.tensor([2], &[0, 100])?;
            let at = warm.tensor([1], &[1])?;
            let mut fresh = warm.zeros([SLOW])?;
            let mut passed = warm.zeros([SLOW])?;
            // A tensor that keeps changing streams is ordered in another way.
            for device in [&captured, &warm, &captured, &warm] {
                increment::<1024>(&mut passed).launch(device)?;
            }
            increment::<1024>(&mut fresh).launch(&warm)?;

            let graph = capture_globally(&captured, || {
                increment::<1024>(&mut fresh).launch(&captured)?;
                assert!(real || mock_awaited() == Some(warm.cuda_stream()?.cu_stream().addr()));
                // This kernel is first loaded during the capture.
                add_entry(&mut passed, &table, &at).launch(&captured)
            })?;
            if real {
                assert!(fresh.to_vec()?.iter().all(|&value| value == 1));
                replay(graph, &captured)?;
                replay(graph, &captured)?;
                captured.synchronize()?;
            }
            increment::<1024>(&mut passed).launch(&warm)?;
            assert!(!real || fresh.to_vec()?.iter().all(|&value| value == 3));
            assert!(!real || passed.to_vec()?.iter().all(|&value| value == 205));
            Ok(())
        });
    }

    fn a_tensor_on_the_per_thread_stream_keeps_its_order_across_threads(real) {
        rig::in_a_child(!real, |_| {
            let stream = CudaContext::new(0).unwrap().per_thread_stream();
            let device = Device::from_cuda_stream(&stream)?;
            let mut x = Tensor::from_cuda_slice(stream.clone_htod(&vec![0; SLOW]).unwrap())?;
            let mut count = |times| (0..times).try_for_each(|_| increment::<1024>(&mut x).launch(&device));
            count(50)?;
            assert!(real || mock_awaited().is_none());
            // The thread returns with its work still queued, and waits for it as it ends.
            let waits = || if real { 0 } else { mock_per_thread_waits() };
            let before_its_end = thread::scope(|scope| scope.spawn(|| count(50).map(|()| waits())).join().unwrap())?;
            assert!(real || waits() == before_its_end + 1);
            // Only the default stream, whose handle is null, reaches another thread's work.
            assert!(real || mock_awaited() == Some(0));
            count(50)?;
            assert!(real || mock_awaited() == Some(0));
            increment::<1024>(&mut x).launch(&Device::cuda(0)?)?;
            let values = stream.clone_dtoh(&x.into_cuda_slice().unwrap()).unwrap();
            assert!(!real || values.iter().all(|&value| value == 151));
            Ok(())
        });
    }

    fn a_refused_buffer_is_given_back(real) {
        rig::in_a_child(!real, |_| {
            let stream = CudaContext::new(0).unwrap().default_stream();
            let bytes = stream.clone_htod(&[0u8, 7, 0, 0, 0]).unwrap();
            let address = bytes.device_ptr(&stream).0 + 1;
            // SAFETY: these are four bytes of `bytes`, and the slice is leaked below.
            let misaligned = unsafe { stream.upgrade_device_ptr::<i32>(address, 1) };
            let refusal = Tensor::from_cuda_slice(misaligned).unwrap_err();
            assert!(refusal.error().to_string().contains("not aligned"), "{refusal}");
            let slice = refusal.into_slice();
            assert_eq!(stream.clone_dtoh(&slice).unwrap(), [7]);
            assert_eq!(slice.leak(), address);
            Ok(())
        });
    }
}

/// Drops tensors of each history during a capture, which must end well and leave none allocated.
fn drop_tensors_during_a_capture() -> Result<(), Error> {
    let other = Device::cuda(0)?;
    let captured = other.new_stream()?;
    let own = captured.zeros::<i32, 1>([4])?;
    let adopted = captured.cuda_stream()?.alloc_zeros::<i32>(4).unwrap();
    let adopted = Tensor::from_cuda_slice(adopted)?;
    let mut handed_over = other.zeros::<i32, 1>([4])?;
    captured.fill(&mut handed_over, 1)?;
    let read_by_both = other.zeros::<i32, 1>([4])?;
    drop([read_by_both.to_device(&captured)?, read_by_both.to_device(&other)?]);
    assert_eq!(mock_allocations(), 4);

    capture_globally(&captured, || {
        let temporary = captured.zeros::<i32, 1>([4])?;
        drop([own, adopted, handed_over, read_by_both, temporary]);
        Ok(())
    })?;
    // PyTorch captures on a stream that it uses for nothing else.
    other.synchronize()?;
    assert_eq!(mock_allocations(), 0);
    Ok(())
}

#[test]
fn a_tensor_that_is_dropped_during_a_capture_is_freed() {
    rig::in_a_child(true, |_| drop_tensors_during_a_capture());
}

#[test]
fn a_tensor_that_is_dropped_during_a_capture_returns_to_its_pool() {
    rig::in_a_child(true, |_| {
        mock_offer_pools();
        drop_tensors_during_a_capture()
    });
}

#[test]
fn a_gpu_that_refuses_a_memory_pool_allocates_without_one() {
    rig::in_a_child(true, |_| {
        mock_offer_pools();
        mock_fail(c"cuMemPoolCreate", 2);
        assert_eq!(Device::cuda(0)?.tensor([3], &[1, 2, 3])?.to_vec()?, [1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_status_of_a_later_driver_is_reported_by_its_number() {
    rig::in_a_child(true, |_| {
        let work = || {
            let device = Device::cuda(0)?;
            increment::<4>(&mut device.zeros([4])?).launch(&device)
        };
        let calls =
            [c"cuDevicePrimaryCtxRetain", c"cuStreamCreate", c"cuMemAlloc_v2", c"cuLaunchKernel"];
        for call in calls {
            // The first is just past the last of `cudarc`'s enum, where Rust keeps `Ok`.
            for status in [1000, 54_321, u32::MAX] {
                mock_fail(call, status);
                let name = call.to_str().unwrap().trim_end_matches("_v2");
                let error = refused(work(), &[name, &format!("error {status}")]);
                assert!(matches!(error, Error::Driver { code, .. } if code == status));
            }
        }
        mock_fail(c"cuLaunchKernel", 912);
        refused(work(), &["lower the hint `ctas`"]);
        mock_fail(c"", 0);
        work()
    });
}
