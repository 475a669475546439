//! Operations on the memory that a framework lends, as `cutile-candle` and `cutile-torch` run them on a GPU.
//!
//! The mock driver's memory is the host's, and its kernels do nothing. So an output shows what was queued before them.

use super::{
    driver::{capture_globally, mock_allocations, mock_awaited},
    refused, rig,
};
use cutile_operations::{Operation, Strided, Value, operation, prelude::*};
use cutile_runtime::{__private::ForeignBlock, DType};
use std::{cell::Cell, sync::Arc};

const STALE: f32 = 55.0;

#[tile_kernel]
fn double(y: Out<f32, S![4]>, x: &Tensor<f32, 1>) {
    y.store(x.load_like(&y) * 2.0);
}

#[tile_kernel]
fn checked(y: Out<f32, S![4]>, x: &Tensor<f32, 1>) {
    assert!(x.at([0]) > 0.0);
    y.store(x.load_like(&y));
}

#[tile_kernel]
fn accumulate(y: Out<f32, S![4]>, x: &Tensor<f32, 1>) {
    assert!(x.at([0]) > 0.0);
    y.store(y.load() + x.load_like(&y));
}

type Body = fn(&Device, &mut TensorMut<f32, 1>, &Tensor<f32, 1>) -> Result<(), Error>;

#[operation]
fn any<
    F: Fn(&Device, &mut TensorMut<f32, 1>, &Tensor<f32, 1>) -> Result<(), Error>
        + Copy
        + Send
        + Sync
        + 'static,
>(
    device: &Device,
    #[like(x)] y: &mut TensorMut<f32, 1>,
    x: &Tensor<f32, 1>,
    body: F,
) -> Result<(), Error> {
    body(device, y, x)
}

/// A framework whose memory is the host's. Each of its blocks holds a clone of `blocks`.
#[derive(Default)]
struct Framework {
    blocks: Arc<()>,
    allocated: Cell<usize>,
}

impl Framework {
    /// What a new output of four elements holds after `body`.
    fn call(&self, device: &Device, body: Body) -> Result<[f32; 4], Error> {
        #[repr(align(256))]
        struct Block(#[expect(dead_code, reason = "the driver writes it")] [u8; 256]);

        let allocator = |bytes| {
            self.allocated.set(self.allocated.get() + 1);
            let mut block = (bytes <= 256).then(|| Box::new(Block([0; 256])))?;
            let address = (&raw mut *block).expose_provenance() as u64;
            Some(ForeignBlock { address, owner: Box::new((block, self.blocks.clone())) })
        };
        let mut memory = [[1.0; 4], [STALE; 4]];
        let [x, y] = memory.each_mut().map(|it| Strided {
            dtype: DType::F32,
            shape: [4][..].into(),
            strides: [1][..].into(),
            address: it.as_mut_ptr().expose_provenance() as u64,
        });
        let operation = any { body };
        let arguments = [Value::Tensor(x)];
        operation.signature().check(&arguments)?;
        // SAFETY: the mock driver's work is over when it has been queued.
        unsafe { cutile_operations::run(&operation, device, &arguments, &[Some(y)], &allocator) }?;
        Ok(memory[1])
    }
}

fn on_the_mock(test: impl FnOnce(&Framework, &Device) -> Result<(), Error>) {
    rig::in_a_child(true, |_| test(&Framework::default(), &Device::cuda(0)?));
}

#[test]
fn an_output_is_filled_only_if_a_kernel_may_leave_some_of_it() {
    on_the_mock(|framework, device| {
        let cases = || {
            assert_eq!(
                framework.call(device, |device, y, x| double(y, x).launch(device))?,
                [STALE; 4]
            );
            assert!(
                framework
                    .call(device, |device, y, x| checked(y, x).launch(device))?
                    .iter()
                    .all(|it| it.is_nan())
            );
            assert_eq!(
                framework.call(device, |device, y, x| accumulate(y, x).launch(device))?,
                [0.0; 4]
            );
            assert_eq!(
                framework.call(device, |_, y, _| y.slice_mut(..1)?.fill(3.0))?,
                [3.0, 0.0, 0.0, 0.0]
            );
            assert_eq!(framework.call(device, |_, _, _| Ok(()))?, [0.0; 4]);
            Ok(())
        };
        cases()?;
        capture_globally(device, cases)?;
        device.warm_up(|device| {
            assert_eq!(
                framework.call(device, |device, y, x| double(y, x).launch(device))?,
                [0.0; 4]
            );
            Ok(())
        })
    });
}

#[test]
fn scratch_memory_is_the_frameworks_during_the_call_alone() {
    on_the_mock(|framework, device| {
        framework.call(device, |device, y, x| {
            let mut scratch = device.empty([4])?;
            double(&mut scratch, x).launch(device)?;
            assert_eq!(mock_allocations(), 0);
            // The framework knows nothing of this stream.
            let _ours = device.new_stream()?.zeros::<f32, 1>([4])?;
            assert_eq!(mock_allocations(), 1);
            double(y, &scratch).launch(device)
        })?;
        assert_eq!([framework.allocated.get(), Arc::strong_count(&framework.blocks)], [1, 1]);

        refused(
            framework.call(device, |device, _, _| device.zeros::<u8, 1>([257]).map(drop)),
            &["out of memory"],
        );
        let _ours = device.zeros::<f32, 1>([4])?;
        assert_eq!([framework.allocated.get(), mock_allocations() as usize], [2, 1]);
        Ok(())
    });
}

#[test]
fn the_frameworks_stream_waits_for_work_on_another() {
    on_the_mock(|framework, device| {
        let own = device.cuda_stream()?.cu_stream().addr();
        framework.call(device, |device, y, x| double(y, x).launch(&device.new_stream()?))?;
        assert!(mock_awaited().is_some_and(|awaited| awaited != own));
        Ok(())
    });
}

#[test]
fn no_graph_keeps_a_lent_tensor() {
    let capture: Body =
        |device, y, x| device.capture(|device| double(y, x).launch(device)).map(drop);
    refused(
        Framework::default().call(&Device::cpu(), capture),
        &["a framework's tensor cannot be captured"],
    );
}
