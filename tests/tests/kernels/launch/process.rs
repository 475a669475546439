//! Launches in a process that has forked, or that does not wait for its children.

use super::{increment, rig};
use crate::escapes::posing_as;
use cutile_runtime::{CpuOptions, prelude::*};
use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Barrier,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

/// Whether `work` gives `true` in a forked child, within a minute.
fn holds_in_a_fork(work: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: no other thread is inside the C library, and the child never returns.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let held = catch_unwind(AssertUnwindSafe(work)).unwrap_or(false);
            libc::_exit(if held { 0 } else { 1 });
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    status == 0
}

#[test]
fn the_cpu_device_runs_in_a_forked_child_and_grandchild() {
    rig::in_a_child(false, |_| {
        // This is enough work for every thread.
        let counts = || {
            let device = Device::cpu();
            let mut x = device.zeros([1 << 22]).unwrap();
            (0..3).for_each(|_| increment::<256>(&mut x).launch(&device).unwrap());
            x.to_vec().unwrap().iter().all(|&count| count == 3)
        };
        assert!(counts());
        assert!(holds_in_a_fork(|| counts() && holds_in_a_fork(counts)));
        assert!(counts());
        Ok(())
    });
}

/// Lets a test fork while another thread is stopped in the middle of a launch.
struct Pause {
    taken: AtomicBool,
    barrier: Barrier,
}

static PAUSE: Pause = Pause { taken: AtomicBool::new(false), barrier: Barrier::new(2) };

impl Pause {
    /// Stops the first caller for as long as [`during`](Self::during) runs.
    fn stop_once(&self) {
        if !self.taken.swap(true, Ordering::SeqCst) {
            self.barrier.wait();
            self.barrier.wait();
        }
    }

    /// What `work` gives while `launch` is stopped on another thread.
    fn during(
        &self,
        launch: impl FnOnce() -> Result<(), Error> + Send,
        work: impl FnOnce() -> bool,
    ) -> bool {
        thread::scope(|scope| {
            scope.spawn(|| launch().unwrap());
            self.barrier.wait();
            let held = work();
            self.barrier.wait();
            held
        })
    }
}

#[track_caller]
fn pause() {
    posing_as!("pause", PAUSE.stop_once());
}

#[tile_kernel]
fn lowers_slowly(x: Out<i32, S![4]>) {
    pause();
    x.store(x.load() + 1);
}

#[test]
fn a_child_launches_a_kernel_that_was_being_lowered_when_it_was_forked() {
    rig::in_a_child(false, |_| {
        let device = Device::cpu();
        let launch = || {
            let mut x = device.zeros([4])?;
            lowers_slowly(&mut x).launch(&device)?;
            assert_eq!(x.to_vec()?, [1; 4]);
            Ok(())
        };
        assert!(PAUSE.during(launch, || holds_in_a_fork(|| launch().is_ok())));
        Ok(())
    });
}

#[tile_kernel]
fn prints(x: Out<i32, S![4]>) {
    println!("running");
    x.store(x.load() + 1);
}

#[test]
fn a_child_writes_memory_that_a_launch_was_using_when_it_was_forked() {
    rig::in_a_child(false, |_| {
        let device = Device::cpu_with(CpuOptions::new().on_print(|_| PAUSE.stop_once()));
        let mut x = device.zeros([8])?;
        let (mut left, mut right) = x.split_mut(0, 4)?;
        let in_the_child = || {
            increment::<4>(&mut right).launch(&device).unwrap();
            right.to_vec().unwrap() == [1; 4]
        };
        let launch = || prints(&mut left).launch(&device);
        assert!(PAUSE.during(launch, || holds_in_a_fork(in_the_child)));
        Ok(())
    });
}

#[test]
fn kernels_compile_and_failures_are_told_while_sigchld_is_ignored() {
    rig::in_a_child(false, |rig| {
        // SAFETY: this installs no handler.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
        let mut x = Device::cpu().zeros([64])?;
        assert!(increment::<64>(&mut x).compile_for("sm_90")?.cubin().starts_with(b"\x7fELF"));

        for (end, told) in [("exit 5", "status 5"), ("kill -SEGV $$", "SIGSEGV")] {
            let script = format!(
                "#!/bin/sh\ncase \"$*\" in *gpu-name*) echo last words; {end};; esac\n\
                 exec \"$REAL_TILEIRAS\" \"$@\"\n"
            );
            fs::write(rig.path("tileiras"), script).unwrap();
            super::refused(increment::<32>(&mut x).compile_for("sm_90"), &[told, "last words"]);
        }
        // SAFETY: as above.
        assert_eq!(unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) }, libc::SIG_IGN);
        Ok(())
    });
}
