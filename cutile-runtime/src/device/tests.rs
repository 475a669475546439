use super::testing::{Bump, iota, on_both_devices, refusal};
use crate::{Device, Error, Event, FaultKind, Graph, Pinned, Tensor, View, ViewMut};
use std::{
    env, mem,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    process::Command,
    sync::Arc,
    task::{Context, Poll, Wake},
    thread,
    time::{Duration, Instant},
};

/// Large enough that a GPU is still filling it when the host has moved on.
const SLOW: usize = 1 << 22;

#[test]
fn handles_cross_threads_and_errors_are_small() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Tensor<f32, 2>, View<'_, u8, 1>, ViewMut<'_, u8, 1>)>();
    shareable::<(Event, Graph, Pinned<f32>, Error)>();
    assert!(size_of::<Error>() <= 56);
}

#[test]
fn a_gpu_that_is_not_there_is_an_error() {
    let error = Device::cuda(4096).unwrap_err();
    assert!(
        matches!(error, Error::NoGpu { .. } | Error::NoSuchGpu { ordinal: 4096, .. }),
        "{error}"
    );
    assert_eq!(format!("{error:?}"), error.to_string());
}

on_both_devices! {
    fn a_failed_check_is_named_once_and_leaves_the_device_usable(device) {
        let bump = Bump::load(device)?;
        let mut x = device.full([1], -1)?;
        let awaited = bump.launch(device, &mut x).and_then(|()| block_on(device.event()?));
        expect_bump_fault(&awaited.unwrap_err());
        assert_eq!(x.to_vec()?, [-1]);
        x.fill(4)?;
        bump.launch(device, &mut x)?;
        assert_eq!(x.to_vec()?, [5]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_broken_driver_is_an_error_and_not_the_cpu() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["libcuda.so", "libcuda.so.1"] {
        std::fs::write(folder.path().join(name), "damaged").unwrap();
    }
    let broken = |child: &mut Command| {
        _ = child.env("LD_LIBRARY_PATH", folder.path()).env_remove("CUTILE_DEVICE")
    };
    if !passes_in_a_child(broken) {
        let error = Device::auto().unwrap_err();
        assert!(matches!(error, Error::BrokenDriver { .. }), "{error}");
        assert!(error.to_string().contains("`libcuda.so.1` does not load"), "{error}");
    }
}

/// Runs the calling test in a process of its own, where this gives `false`.
fn passes_in_a_child(prepare: impl FnOnce(&mut Command)) -> bool {
    const CHILD: &str = "CUTILE_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        return false;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "--include-ignored", thread::current().name().unwrap()]).env(CHILD, "1");
    prepare(&mut child);
    let output = child.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}");
    true
}

fn expect_bump_fault(error: &Error) {
    let fault = error.fault().unwrap_or_else(|| panic!("not a fault: {error}"));
    assert_eq!(fault.kind(), FaultKind::FailedCheck);
    assert_eq!((fault.kernel(), fault.message()), (Some("bump"), Bump::MESSAGE));
    assert_eq!((fault.location(), fault.is_context_lost()), (Some(Bump::LOCATION), false));
    assert_eq!(fault.block(), Some([0; 3]));
    let text = error.to_string();
    assert!(text.starts_with("kernel `bump` failed: the count is negative"), "{text}");
    assert!(text.contains("--> bump.rs:7:5") && !text.contains("context is lost"), "{text}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_keeps_its_tensors_graphs_and_events_apart_from_the_cpu() -> Result<(), Error> {
    let gpu = Device::cuda(0)?;
    let cpu = Device::cpu();
    assert_eq!(gpu.context_id(), Device::cuda(0)?.new_stream()?.context_id());
    assert!(gpu.to_string().starts_with("cuda:0 (") && gpu.multiprocessors() > 0);
    let mut x = iota(&cpu, [2])?;
    assert!(refusal(gpu.fill(&mut x, 1)).starts_with("the tensor to fill belongs to cpu"));
    assert!(refusal(cpu.capture(|_| Ok(()))?.launch(&gpu)).starts_with("the graph belongs to cpu"));
    assert!(refusal(gpu.capture(|_| x.fill(1))).starts_with("work on another device cannot"));
    assert!(matches!(gpu.event()?.elapsed_since(&cpu.event()?), Err(Error::UnrelatedEvents)));
    Ok(())
}

fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

on_both_devices! {
    fn work_outlives_what_the_caller_drops_or_forgets(device) {
        let other = device.new_stream()?;
        let mut y = other.zeros::<i32, 1>([SLOW])?;
        let x = device.full([SLOW], 3)?;
        other.copy(&mut y, &x)?;
        Bump::load(device)?.launch(&other, &mut y)?;
        other.copy(&mut y.slice_mut(1..)?, &x.slice(1..)?)?;
        drop((x, other));
        mem::forget(device.full([SLOW], 9)?);
        let y = y.to_vec()?;
        assert!(y[0] == 4 && y[1..].iter().all(|&value| value == 3));
    }

    fn streams_that_share_a_tensor_keep_their_order(device) {
        let bump = Bump::load(device)?;
        let streams = [device.new_stream()?, device.new_stream()?];
        let mut x = device.zeros::<i32, 1>([SLOW])?;
        let mut seen = [streams[0].zeros([SLOW])?, streams[1].zeros([SLOW])?];
        for round in 0..6 {
            streams[round % 2].fill(&mut x, 10 * round as i32)?;
            // Long runs on one stream, which end its sharing, alternate with short ones.
            let bumps = [1, 1, 100][round % 3];
            (0..bumps).try_for_each(|_| bump.launch(&streams[1 - round % 2], &mut x))?;
            streams[0].copy(&mut seen[0], &x)?;
            streams[1].copy(&mut seen[1], &x)?;
            device.fill(&mut x, -1)?;
            for seen in &seen {
                let ends = seen.step_by(0, SLOW - 1)?.to_vec()?;
                assert_eq!(ends, [10 * round as i32 + bumps, 10 * round as i32]);
            }
        }
    }

    fn a_write_waits_for_readers_on_many_streams(device) {
        let mut x = iota(device, [1000])?;
        let copy = |_| x.to_device(&device.new_stream()?);
        let copies = (0..150).map(copy).collect::<Result<Vec<_>, _>>()?;
        x.fill(0)?;
        for copy in copies {
            assert_eq!(copy.to_vec()?, Vec::from_iter(0..1000));
        }
    }

    fn threads_write_parts_of_one_tensor_on_their_own_streams(device) {
        let bump = Bump::load(device)?;
        let mut x = device.zeros::<i32, 1>([2])?;
        let (left, right) = x.split_mut(0, 1)?;
        thread::scope(|scope| {
            for (mut part, bumps) in [(left, 300), (right, 200)] {
                let bump = &bump;
                let stream = device.new_stream().unwrap();
                scope.spawn(move || (0..bumps).for_each(|_| bump.launch(&stream, &mut part).unwrap()));
            }
        });
        assert_eq!(x.to_vec()?, [300, 200]);
    }

    fn events_are_awaited_and_timed(device) {
        let mut x = device.zeros::<i32, 1>([SLOW])?;
        let other = device.new_stream()?;
        let before = Instant::now();
        let start = device.event()?;
        (0..8).try_for_each(|value| x.fill(value))?;
        let end = device.event()?;
        other.wait_for(&end)?;
        block_on(other.event()?)?;
        assert!(start.is_done()? && end.is_done()?);
        let elapsed = end.elapsed_since(&start)?;
        assert!(Duration::ZERO < elapsed && elapsed <= before.elapsed(), "{elapsed:?}");
        assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
    }

    fn a_captured_increment_replayed_three_times_gives_three(device) {
        let mut x = device.zeros::<i32, 1>([1])?;
        // The kernel is compiled, loaded and dropped inside the capture.
        let graph = device.capture(|device| Bump::load(device)?.launch(device, &mut x))?;
        assert_eq!(x.to_vec()?, [0]);
        for stream in [device.clone(), device.new_stream()?, device.new_stream()?] {
            graph.launch(&stream)?;
        }
        drop(graph);
        assert_eq!(x.to_vec()?, [3]);
    }

    fn each_replay_starts_from_the_first_values_of_its_temporaries(device) {
        let bump = Bump::load(device)?;
        let mut out = device.zeros::<i32, 2>([2, 3])?;
        let graph = device.capture(|device| {
            let temporaries = [device.zeros([2])?, device.full([2], 5)?, device.tensor([2], &[8, 9])?];
            for (column, mut temporary) in temporaries.into_iter().enumerate() {
                bump.launch(device, &mut temporary)?;
                out.select_mut(1, column)?.copy_from(&temporary)?;
            }
            Ok(())
        })?;
        for _ in 0..2 {
            out.fill(-1)?;
            let _reuse = device.full([2], 77)?;
            graph.launch(device)?;
            assert_eq!(out.to_vec()?, [1, 6, 9, 0, 5, 9]);
        }
    }

    fn a_capture_takes_in_graphs_and_threads_given_its_device(device) {
        let bump = Bump::load(device)?;
        let mut x = device.zeros::<i32, 1>([1])?;
        let once = device.capture(|_| bump.launch(device, &mut x))?;
        let mut bystander = iota(device, [1])?;
        let mut escaped = None;
        let thrice = device.capture(|capturing| {
            escaped = Some(capturing.clone());
            once.launch(capturing)?;
            thread::scope(|scope| {
                scope.spawn(|| bump.launch(capturing, &mut x).unwrap());
                scope.spawn(|| bump.launch(device, &mut bystander).unwrap());
            });
            once.launch(capturing)
        })?;
        assert_eq!((x.to_vec()?, bystander.to_vec()?), (vec![0], vec![1]));
        thrice.launch(&escaped.unwrap())?;
        assert_eq!((x.to_vec()?, bystander.to_vec()?), (vec![3], vec![1]));
    }

    fn what_cannot_be_captured_is_named_and_ends_the_capture(device) {
        let mut x = iota(device, [2])?;
        let mut pinned = device.pinned(2)?;
        let refused = |work: &mut dyn FnMut(&Device) -> Result<(), Error>| match device.capture(work) {
            Err(Error::NotCapturable { operation }) => operation,
            other => panic!("{other:?}"),
        };
        assert_eq!(refused(&mut |_| x.fill(7).and(x.to_vec().map(drop))), "reading a tensor");
        assert_eq!(refused(&mut Device::synchronize), "waiting for the device");
        assert_eq!(refused(&mut |device| device.event().map(drop)), "recording an event");
        assert_eq!(refused(&mut |device| device.capture(|_| Ok(())).map(drop)), "another capture");
        assert!(refused(&mut |device| device.upload(&mut x, &mut pinned)).contains("pinned"));
        assert!(catch_unwind(AssertUnwindSafe(|| device.capture(|_| panic!("on purpose")))).is_err());
        assert!(!device.is_capturing());
        device.capture(|_| Ok(()))?.launch(device)?;
        assert_eq!(x.to_vec()?, [0, 1]);
    }
}

#[test]
fn an_alias_taken_from_a_view_does_not_race_on_the_cpu() -> Result<(), Error> {
    let device = Device::cpu();
    let bump = Bump::load(&device)?;
    let mut x = device.zeros::<i32, 1>([1])?;
    let mut alias = mem::replace(x.view_mut().inner(), device.zeros([1])?);
    thread::scope(|scope| {
        for tensor in [&mut x, &mut alias] {
            scope.spawn(|| (0..2000).for_each(|_| bump.launch(&device, tensor).unwrap()));
        }
    });
    assert_eq!(x.to_vec()?, [4000]);
    Ok(())
}
