//! What launches cost in memory.

use super::{
    add, increment, iota, pick,
    rig::{self, on_both_drivers},
};
use crate::main_job::gemm;
use cutile_kernels::{self as kernels, Attention, Fusion};
use cutile_runtime::prelude::*;
use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    fs,
    sync::{
        Barrier,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

fn count(layout: Layout) -> Layout {
    ALLOCATIONS.set(ALLOCATIONS.get() + 1);
    LIVE_BYTES.fetch_add(layout.size(), Relaxed);
    layout
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's.
        unsafe { System.alloc(count(layout)) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's.
        unsafe { System.alloc_zeroed(count(layout)) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's.
        unsafe { System.dealloc(address, layout) }
    }
}

/// How often `work` allocates.
pub fn allocations(work: impl FnOnce() -> Result<(), Error>) -> Result<usize, Error> {
    let before = ALLOCATIONS.get();
    work()?;
    Ok(ALLOCATIONS.get() - before)
}

/// 8 tensors in 64 words, and a check that only the GPU can decide.
#[tile_kernel]
#[allow(clippy::too_many_arguments)]
fn widest(
    out: Out<i32, S![1, 1, 1]>,
    a: &Tensor<i32, 3>,
    b: &Tensor<i32, 3>,
    c: &Tensor<i32, 3>,
    d: &Tensor<i32, 4>,
    e: &Tensor<i32, 4>,
    f: &Tensor<i32, 4>,
    g: &Tensor<i32, 4>,
) {
    let sum = a.at([0; 3]) + b.at([0; 3]) + c.at([0; 3]) + d.at([0; 4]) + e.at([0; 4]);
    assert!(f.at([0; 4]) == g.at([0; 4]));
    out.store(Tile::splat(sum));
}

/// More words than a launch holds inline.
#[tile_kernel]
fn wider(out: Out<i32, S![1]>, inputs: [&Tensor<i32, 4>; 8]) {
    let mut sum = 0;
    for input in inputs {
        sum += input.at([0; 4]);
    }
    out.store(Tile::splat(sum));
}

on_both_drivers! {
    fn a_launch_with_many_arguments_is_planned_only_once(real) {
        rig::in_a_child(!real, |_| {
            let device = Device::cuda(0)?;
            let x = device.full([1; 4], 2)?;
            let mut sum = device.zeros([1])?;
            let mut launch = || wider(&mut sum, [&x; 8]).launch(&device);
            launch()?;
            // One for each list that has outgrown its place. Planning would take dozens.
            let count = allocations(launch)?;
            assert!(count <= 4, "{count}");
            assert!(!real || sum.to_vec()? == [16]);
            Ok(())
        });
    }

    fn a_warm_launch_does_not_allocate(real) {
        rig::in_a_child(!real, |_| {
            let device = Device::cuda(0)?;
            let x = iota(&device, [4096])?;
            let mut out = device.zeros([4])?;
            let a = device.zeros([64, 64])?;
            let mut c = device.zeros([64, 64])?;
            let p = device.full([1; 3], 1)?;
            let q = device.full([1; 4], 2)?;
            let mut sum = device.zeros([1; 3])?;
            let mut round = |tile| {
                pick(&mut out, &x, tile).launch(&device)?;
                widest(&mut sum, &p, &p, &p, &q, &q, &q, &q).launch(&device)?;
                gemm::<32, 32, 32>(&mut c, &a, &a).launch(&device)
            };
            assert!(allocations(|| round(0))? > 0);
            assert_eq!(allocations(|| (0..1000).try_for_each(&mut round))?, 0);
            assert!(!real || sum.to_vec()? == [7]);
            Ok(())
        });
    }

    fn the_library_makes_no_tensor_for_an_absent_argument(real) {
        rig::in_a_child(!real, |rig| {
            let device = Device::cuda(0)?;
            // One wave of tiles of 128 × 192, whose kernel has a bias.
            let [m, n] = [64 * device.multiprocessors(), 368];
            let a = device.zeros::<bf16, 2>([m, 1024])?;
            let b = device.zeros([1024, n])?;
            let mut c = device.zeros::<bf16, 2>([m, n])?;
            let with_gaps = device.zeros::<f32, 2>([2, 12_008])?;
            let rows = with_gaps.narrow(1, ..12_000)?;
            let targets = device.zeros([2])?;
            let mut y = device.zeros([2, 12_000])?;
            let mut loss = device.zeros([2])?;
            let mut round = || {
                kernels::matmul(&device, &mut c, &a, &b)?;
                kernels::matmul_fused(&device, &mut c, &a, &b, Fusion::new().scale(2.0))?;
                kernels::softmax(&device, &mut y, &rows)?;
                kernels::cross_entropy(&device, &mut loss, &rows, &targets)
            };
            round()?;
            assert!(real || rig.launches()[0].contains("uneven_gemm"));
            assert_eq!(allocations(round)?, 0);
            let empty = || allocations(|| device.zeros::<f32, 1>([0]).map(drop));
            let tensor = empty().and(empty())?;
            assert!(tensor > 0);

            // Decoding makes only the three tensors of its partial results.
            let q = device.zeros::<bf16, 3>([1, 2, 64])?;
            let mut out = device.zeros([1, 2, 64])?;
            let cache = device.zeros([1, 1, 4096, 64])?;
            let lengths = device.full([1], 100)?;
            let mut decode = |options| {
                allocations(|| {
                    kernels::decode_attention(&device, &mut out, &q, &cache, &cache, options)
                })
            };
            let whole = Attention::new();
            let ragged = Attention::new().lengths(&lengths);
            decode(whole).and(decode(ragged))?;
            assert_eq!([decode(whole)?, decode(ragged)?], [3 * tensor; 2]);
            Ok(())
        });
    }
}

/// The bytes in use: on Rust's heap, in the whole process, and on the GPU.
fn memory(device: &Device) -> [usize; 3] {
    let pages = fs::read_to_string("/proc/self/statm").unwrap();
    let resident = pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096;
    let on_gpu = device.cuda_stream().map_or(0, |stream| {
        let (free, total) = stream.context().mem_get_info().unwrap();
        total - free
    });
    [LIVE_BYTES.load(Relaxed), resident, on_gpu]
}

/// Makes four launches a round, with a fresh tensor in each, and checks the results.
fn mixed(device: &Device, shared: &Tensor<i32, 2>, rounds: usize) -> Result<(), Error> {
    let mut count = device.zeros([100])?;
    let mut picked = device.zeros([4])?;
    let mut sum = device.zeros([8, 8])?;
    let flat = shared.reshape([64])?;
    for round in 0..rounds {
        let mut next = device.zeros([8, 8])?;
        add(&mut next, &sum, shared).launch(device)?;
        sum = next;
        increment::<64>(&mut count).launch(device)?;
        increment::<4>(&mut count.slice_mut(..4 + 4 * (round % 2))?).launch(device)?;
        pick(&mut picked, &flat, round % 16).launch(device)?;
    }
    let rounds = rounds as i32;
    let last = (rounds - 1) % 16;
    assert!(sum.to_vec()?.into_iter().eq((0..64).map(|x| x * rounds)));
    assert!(picked.to_vec()?.into_iter().eq(4 * last..4 * last + 4));
    let extra = |at: usize| [rounds, rounds / 2].get(at / 4).copied().unwrap_or(0);
    assert!(count.to_vec()?.into_iter().eq((0..100).map(|at| rounds + extra(at))));
    Ok(())
}

fn sixteen_threads(device: Device, launches: usize) -> Result<(), Error> {
    const THREADS: usize = 16;
    const PHASES: usize = 5;
    // The CPU device starts its pool once a launch has been slow, which on a busy machine could be in
    // any phase. The first of these is timed, and the second starts the pool.
    for _ in 0..2 {
        increment::<64>(&mut device.zeros([1 << 20])?).launch(&device)?;
    }
    let shared = iota(&device, [8, 8])?;
    let pause = Barrier::new(THREADS + 1);
    let rounds = launches / (4 * THREADS * PHASES);
    let work = |own_stream: bool| {
        let device = if own_stream { device.new_stream().unwrap() } else { device.clone() };
        [(); PHASES].map(|()| {
            // The others would wait for ever for a thread that had stopped.
            let phase = std::panic::AssertUnwindSafe(|| mixed(&device, &shared, rounds).unwrap());
            let passed = std::panic::catch_unwind(phase).is_ok();
            (pause.wait(), pause.wait(), passed).2
        })
    };
    let used = thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|n| scope.spawn(move || work(n % 2 == 0))));
        let used = [(); PHASES].map(|()| (pause.wait(), memory(&device), pause.wait()).1);
        assert!(threads.into_iter().all(|thread| thread.join().unwrap() == [true; PHASES]));
        used
    });
    // The heap's allowance is far less than one small allocation for each launch.
    for (kind, allowance) in [2 * launches, 32 << 20, 64 << 20].into_iter().enumerate() {
        assert!(used[PHASES - 1][kind] <= used[0][kind] + allowance, "{used:?}");
    }
    Ok(())
}

mod sixteen_threads_get_right_results_in_flat_memory {
    use super::*;

    #[test]
    fn cpu() {
        rig::in_a_child(false, |_| sixteen_threads(Device::cpu(), 16_000));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn gpu() {
        rig::in_a_child(false, |_| sixteen_threads(Device::cuda(0)?, 1_000_000));
    }
}
