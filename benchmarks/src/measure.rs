//! Inputs and timing, by the method of `peers.py`.

use crate::{Outcome, check, pool::Pool};
use cutile_runtime::prelude::*;
use std::time::Duration;

/// Before each burst.
const REST: Duration = Duration::from_millis(200);

/// Seconds for one run. A busy GPU meets its power limit within about 100 ms, and then slows down.
#[derive(Clone, Copy)]
pub struct Seconds {
    /// Before that.
    pub burst: f64,
    /// After it.
    pub sustained: f64,
}

/// Uniform in `0.0..1.0`, from a hash of each lane.
#[tile_fn]
fn uniform<S: Shape>(key: Tile<u64, S>) -> Tile<f32, S> {
    let mixed = (key ^ (key >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((mixed >> 40) as f32 + 0.5) / 16_777_216.0
}

#[tile_kernel]
fn fill_normal<T: Float>(out: Out<T, S![1024]>, seed: u64, deviation: f32) {
    let key = (Tile::<u64, S![1024]>::iota() + out.index()[0] as u64 * 1024) * 2 + (seed << 40);
    let normal =
        (-2.0 * uniform(key).ln()).sqrt() * (uniform(key + 1) * std::f32::consts::TAU).cos();
    out.store((normal * deviation).cast());
}

/// A GPU, and a buffer larger than its L2 cache.
pub struct Bench {
    pub device: Device,
    flush: Tensor<u32, 1>,
    seed: u64,
    pool: Pool,
    /// The bytes that the last checked run allocated on the GPU, beyond its arguments.
    pub extra_memory: u64,
}

impl Bench {
    pub fn new(device: Device) -> Outcome<Self> {
        let flush = device.zeros([64 << 20])?;
        let pool = Pool::of(&device)?;
        Ok(Self { device, flush, seed: 0, pool, extra_memory: 0 })
    }

    /// Fresh normal values, as `torch.randn` gives: a GPU's power draw, and so its clock, depends on the data.
    pub fn random<T: Float, const R: usize>(
        &mut self,
        shape: [usize; R],
    ) -> Result<Tensor<T, R>, Error> {
        self.scaled(shape, 1.0)
    }

    pub fn scaled<T: Float, const R: usize>(
        &mut self,
        shape: [usize; R],
        deviation: f32,
    ) -> Result<Tensor<T, R>, Error> {
        let mut line = self.device.zeros([shape.iter().product()])?;
        self.seed += 1;
        fill_normal::<T>(&mut line, self.seed, deviation).launch(&self.device)?;
        line.into_shape(shape)
    }

    /// The [time](Self::seconds) of `run`, once the rows of its output have been found to be `expected`.
    pub fn checked_seconds<T: Float + Into<f64>>(
        &mut self,
        shape: [usize; 2],
        run: &mut impl FnMut(&Device, &mut Tensor<T, 2>) -> Result<(), Error>,
        expected: impl Fn(usize) -> Outcome<Vec<f64>>,
    ) -> Outcome<Seconds> {
        let mut out = self.device.full(shape, T::NAN)?;
        self.extra_memory = self.pool.peak(|| run(&self.device, &mut out))?;
        check::rows(&out, expected)?;
        Ok(self.seconds(|device| run(device, &mut out))?)
    }

    /// Medians, with the cache flushed before each run: the least of three over 20 ms from rest, and one
    /// over 100 ms after 200 ms of work.
    pub fn seconds(
        &mut self,
        mut run: impl FnMut(&Device) -> Result<(), Error>,
    ) -> Result<Seconds, Error> {
        run(&self.device)?;
        let start = self.device.event()?;
        self.time(5, &mut run)?;
        let each = self.device.event()?.elapsed_since(&start)?.as_secs_f64() / 5.0;
        let mut median = |skipped: f64, counted: f64| {
            let skipped = (skipped / each) as usize;
            let mut times =
                self.time(skipped + 1 + (counted / each) as usize, &mut run)?.split_off(skipped);
            times.sort();
            Ok::<_, Error>(times[times.len() / 2].as_secs_f64())
        };
        let mut burst = f64::INFINITY;
        for _ in 0..3 {
            std::thread::sleep(REST);
            burst = burst.min(median(0.005, 0.02)?);
        }
        Ok(Seconds { burst, sustained: median(0.2, 0.1)? })
    }

    /// The time of each of `count` runs, with the cache flushed before it.
    pub fn time(
        &mut self,
        count: usize,
        run: &mut impl FnMut(&Device) -> Result<(), Error>,
    ) -> Result<Vec<Duration>, Error> {
        let mut events = Vec::new();
        for _ in 0..count {
            self.flush.fill(0)?;
            let start = self.device.event()?;
            run(&self.device)?;
            events.push((start, self.device.event()?));
        }
        events.iter().map(|(start, end)| end.elapsed_since(start)).collect()
    }
}
