//! Launches in a process that has forked, or that does not wait for its children.

use super::{increment, rig};
use cutile_runtime::prelude::*;
use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// Whether `work` gives `true` in a forked child, within a minute.
fn holds_in_a_fork(work: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: no other thread of this process is at work, and the child never returns.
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
