//! The CPU device runs each block to its end, so a wait for a later block is a fault there.

use cutile_runtime::{CpuOptions, prelude::*};

const WAIT_LINE: u32 = line!() + 6;

/// Each block but the `first` waits for the flag of the block that is `step` away, and sets its own.
#[tile_kernel]
fn relay(flags: Atomic<i32, 1>, first: usize, step: isize, work: u32) {
    let [block, _, _] = block_index();
    while block != first && flags.load([(block as isize + step) as usize]) == 0 {}
    // Long enough that a block which waits for this one is examined many times.
    let mut left = work;
    while left > 0 {
        left -= 1;
    }
    flags.store([block], 1 + left as i32);
}

fn devices() -> [Device; 2] {
    [1, 2].map(|threads| Device::cpu_with(CpuOptions::new().threads(threads).check_races(false)))
}

#[test]
fn a_wait_for_a_block_that_cannot_start_is_a_fault() -> Result<(), Error> {
    for device in devices() {
        // A launch takes more threads once it knows that its blocks are slow.
        relay(&mut device.zeros([8])?, 0, -1, 100_000).grid([8, 1, 1]).launch(&device)?;
        let mut flags = device.zeros([8])?;
        let error = relay(&mut flags, 7, 1, 100_000).grid([8, 1, 1]).launch(&device).unwrap_err();
        let fault = error.fault().unwrap();
        assert!(fault.message().contains("would wait forever"), "{fault}");
        assert!(fault.to_string().contains(&format!("{}:{WAIT_LINE}", file!())), "{fault}");
        assert_eq!(fault.block(), Some([0; 3]));
    }
    Ok(())
}

#[test]
fn a_long_wait_for_a_running_block_is_no_fault() -> Result<(), Error> {
    for device in devices() {
        for _ in 0..2 {
            let mut flags = device.zeros([4])?;
            relay(&mut flags, 0, -1, 500_000).grid([4, 1, 1]).launch(&device)?;
            assert_eq!(flags.to_vec()?, [1; 4]);
        }
    }
    Ok(())
}
