//! Points in a device's stream, to wait for, await and time.

use super::{
    Device, Launches, Stream,
    calls::{Status, Symbol},
    lock,
    stream::Mark,
    waiter,
};
use crate::Error;
use cudarc::driver::sys::CUevent;
use std::{
    fmt,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

/// The end of the work that a device had queued when [`Device::event`] was called.
///
/// It is a [`Future`] that works on any executor: `device.event()?.await?`.
///
/// ```
/// # use cutile_runtime::{Device, Error};
/// let device = Device::auto()?;
/// let mut x = device.zeros([1 << 20])?;
/// let start = device.event()?;
/// x.fill(1.0f32)?;
/// let end = device.event()?;
/// println!("the fill took {:?}", end.elapsed_since(&start)?);
/// assert!(end.is_done()?);
/// # Ok::<(), Error>(())
/// ```
pub struct Event {
    point: Point,
    /// The task to wake, while the waiter thread is watching for it.
    waker: Option<Arc<Mutex<Option<Waker>>>>,
}

#[derive(Clone)]
enum Point {
    Cpu(Instant),
    /// With the launches before it, whose failed checks a wait reports.
    Gpu(Arc<Mark>, Launches),
}

impl Device {
    /// Marks the end of the work queued on this stream so far.
    pub fn event(&self) -> Result<Event, Error> {
        self.refuse_capture("recording an event")?;
        let point = match self.stream() {
            Some(stream) => {
                let (mark, launches) = stream.mark_launches(Stream::timed_mark)?;
                Point::Gpu(mark, launches)
            }
            None => Point::Cpu(Instant::now()),
        };
        Ok(Event { point, waker: None })
    }

    /// Holds back later work on this stream until `event`, which may be another device's.
    ///
    /// Work that shares a tensor is ordered without this.
    pub fn wait_for(&self, event: &Event) -> Result<(), Error> {
        self.refuse_capture("waiting for an event")?;
        match (self.stream(), &event.point) {
            (Some(stream), Point::Gpu(mark, _)) => stream.wait(mark),
            _ => event.synchronize(),
        }
    }
}

impl Event {
    /// Whether the work before it has finished. Once it has, this reports a failed check as a wait does.
    pub fn is_done(&self) -> Result<bool, Error> {
        match &self.point {
            Point::Cpu(_) => Ok(true),
            Point::Gpu(mark, launches) if mark.is_reached()? => launches.report().map(|()| true),
            Point::Gpu(..) => Ok(false),
        }
    }

    /// Blocks until the work before it has finished, and reports a check that failed in that, as
    /// [`Device::synchronize`] does.
    pub fn synchronize(&self) -> Result<(), Error> {
        match &self.point {
            Point::Cpu(_) => Ok(()),
            Point::Gpu(mark, launches) => mark.synchronize().and_then(|()| launches.report()),
        }
    }

    /// Waits for both events, and gives the time that passed on the device from `start` to this
    /// one: zero if `start` came later. Both must be of one GPU, or of the CPU.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration, Error> {
        match (&start.point, &self.point) {
            (Point::Cpu(start), Point::Cpu(end)) => Ok(end.saturating_duration_since(*start)),
            (Point::Gpu(from, _), Point::Gpu(to, _)) if from.context.id == to.context.id => {
                start.synchronize()?;
                self.synchronize()?;
                let milliseconds = milliseconds_between(from, to)?;
                Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
            }
            _ => Err(Error::UnrelatedEvents),
        }
    }
}

/// The time between two timed marks of the current context, which have been reached.
fn milliseconds_between(start: &Mark, end: &Mark) -> Result<f32, Error> {
    // Not every version of `cudarc`'s bindings declares it.
    type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> Status;
    static ELAPSED: Symbol = Symbol::new("cuEventElapsedTime_v2");
    let mut milliseconds = 0.0;
    // SAFETY: that is the function's type, and both events are alive.
    let status = unsafe {
        ELAPSED.get::<Elapsed>().map(|elapsed| elapsed(&mut milliseconds, start.raw(), end.raw()))
    };
    end.context.check("cuEventElapsedTime", status.unwrap_or(Status::NOT_FOUND))?;
    Ok(milliseconds)
}

impl Future for Event {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Point::Gpu(mark, launches) = &this.point else { return Poll::Ready(Ok(())) };
        if mark.is_reached()? {
            return Poll::Ready(launches.report());
        }
        let slot = this.waker.get_or_insert_default().clone();
        let watched = lock(&slot).replace(task.waker().clone()).is_some();
        if !watched {
            waiter::after(mark.clone(), move || {
                let waker = lock(&slot).take();
                waker.into_iter().for_each(Waker::wake);
            });
        }
        Poll::Pending
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        Self { point: self.point.clone(), waker: None }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Printing it is no wait, and must not use up a fault.
        let done = if let Point::Gpu(mark, _) = &self.point { mark.is_reached() } else { Ok(true) };
        f.debug_struct("Event").field("done", &done).finish()
    }
}
