//! The memory pool: trimming it, and opening it to other GPUs.

use super::{
    driver::mock_offer_pools,
    refused,
    rig::{self, on_both_drivers},
};
use cutile_runtime::{cudarc::driver::sys, prelude::*};

on_both_drivers! {
    fn trimming_gives_back_only_what_no_tensor_uses(real) {
        rig::in_a_child(!real, |_| {
            if !real {
                mock_offer_pools();
            }
            let device = Device::cuda(0)?;
            let kept = device.full([4], 7)?;
            drop(device.zeros::<u8, 1>([if real { 1 << 30 } else { 1 }])?);
            device.synchronize()?;
            let before = device.pooled_bytes()?;
            device.trim_pool()?;
            assert!((1..=before / 2).contains(&device.pooled_bytes()?), "from {before}");
            assert_eq!(kept.to_vec()?, [7; 4]);
            Ok(())
        });
    }
}

#[test]
fn a_peer_is_given_both_kinds_of_memory_in_one_direction() {
    rig::in_a_child(true, |_| {
        mock_offer_pools();
        let [owner, peer] = [Device::cuda(0)?, Device::cuda(1)?];
        // SAFETY: `driver.c` defines them with these types.
        let opened =
            unsafe { sys::culib().get::<extern "C" fn(i32, i32) -> i32>(b"mockOpened").unwrap() };
        // SAFETY: as above.
        let cut_path = unsafe { sys::culib().get::<extern "C" fn()>(b"mockCutPath").unwrap() };

        owner.share_memory_with(&owner.new_stream()?)?;
        for _ in 0..2 {
            owner.share_memory_with(&peer)?;
        }
        assert_eq!([opened(0, 1), opened(1, 0), opened(0, 0)], [0b11, 0, 0]);

        cut_path();
        refused(peer.share_memory_with(&owner), &["cuda:0 cannot reach the memory of cuda:1"]);
        refused(owner.share_memory_with(&Device::cpu()), &["the CPU device has no CUDA"]);
        Ok(())
    });
}
