//! How the time and memory of lowering grow with a kernel's size: `cargo bench -p tests --bench lowering`.
//!
//! Each figure covers tracing, verifying, every pass and printing the IR, on a thread with the
//! default stack. It fails if ten times the ops cost more than twenty times as much.

use cutile_runtime::prelude::*;
use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A kernel is lowered once for each `RUN`.
#[tile_kernel]
fn sized<const FORM: u8, const STEPS: usize, const RUN: u8>(out: Band<i32, S![1], 0>, mut x: i32) {
    'rounds: for round in 0..x {
        for _ in (0..STEPS).unroll() {
            match FORM {
                0 => x = (x * x + round ^ x >> 3) * 5 - (x & round | 9) + x.min(round),
                1 => match x & 7 {
                    0 => continue 'rounds,
                    1 => return,
                    _ => x = if x > round { x * 3 } else { x + 1 },
                },
                _ => {
                    let tile = out.tile(x as usize);
                    x += tile.load().item();
                    if x < round {
                        tile.store(Tile::splat(x));
                    }
                }
            }
        }
    }
    out.tile(0).store(Tile::splat(x));
}

struct Cost {
    ops: usize,
    seconds: f64,
    bytes: usize,
}

fn once<const FORM: u8, const STEPS: usize, const RUN: u8>() -> Cost {
    let work = || {
        let mut out = Device::cpu().zeros([8]).expect("eight numbers");
        let (before, start) = (LIVE.load(Relaxed), Instant::now());
        PEAK.store(before, Relaxed);
        let ir = sized::<FORM, STEPS, RUN>(&mut out, 5).ir().expect("a valid kernel");
        let (seconds, bytes) = (start.elapsed().as_secs_f64(), PEAK.load(Relaxed) - before);
        Cost {
            ops: ir.lines().filter(|line| !line.trim_start().starts_with('}')).count(),
            seconds,
            bytes,
        }
    };
    std::thread::spawn(work).join().expect("lowering ends")
}

fn best<const FORM: u8, const STEPS: usize>() -> Cost {
    let runs = [once::<FORM, STEPS, 0>(), once::<FORM, STEPS, 1>(), once::<FORM, STEPS, 2>()];
    runs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).expect("three runs")
}

fn main() {
    for (form, small, large) in [
        ("straight line", best::<0, 90>(), best::<0, 900>()),
        ("branches and jumps", best::<1, 56>(), best::<1, 560>()),
        ("checked loads and stores", best::<2, 50>(), best::<2, 500>()),
    ] {
        for Cost { ops, seconds, bytes } in [&small, &large] {
            println!("{form:26}{ops:6} ops{:9.2} ms{:9.2} MB", seconds * 1e3, *bytes as f64 / 1e6);
        }
        assert!(large.seconds < 20.0 * small.seconds, "time grows faster than the ops");
        assert!(large.bytes < 20 * small.bytes, "memory grows faster than the ops");
    }
}
