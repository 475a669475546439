//! Compiling before the first launch.

use super::{
    add, increment, iota, pick, refused,
    rig::{self, on_both_drivers},
};
use cutile_runtime::prelude::*;
use std::fs;

tests::on_both_devices! {
    fn a_warm_up_changes_nothing_and_refuses_what_a_launch_would(device) {
        let mut x = device.zeros([4])?;
        let source = iota(device, [4])?;
        device.warm_up(|device| {
            x.fill(5)?;
            x.copy_from(&source)?;
            increment::<4>(&mut x).launch(device)
        })?;
        refused(device.warm_up(|device| pick(&mut x, &source, 1).launch(device)), &["was not launched"]);
        refused(device.warm_up(|_| x.to_vec().map(drop)), &["reading a tensor", "in a warm-up"]);
        refused(device.warm_up(|device| device.warm_up(|_| Ok(()))), &["outside the closure"]);
        let graph = device.capture(|device| increment::<4>(&mut x).launch(device))?;
        refused(device.warm_up(|device| graph.launch(device)), &["replaying a graph"]);
        increment::<4>(&mut x).launch(device)?;
        assert_eq!(x.to_vec()?, [1; 4]);
    }
}

on_both_drivers! {
    fn after_a_warm_up_nothing_compiles(real) {
        rig::in_a_child(!real, |rig| {
            let device = Device::cuda(0)?;
            let mut x = device.zeros([64])?;
            let y = iota(&device, [4, 8])?;
            let mut z = device.zeros([4, 8])?;
            let mut step = |device: &Device| {
                increment::<64>(&mut x).launch(device)?;
                increment::<64>(&mut x).launch(device)?;
                increment::<4>(&mut x).launch(device)?;
                add(&mut z, &y, &y).launch(device)
            };
            device.warm_up(&mut step)?;
            assert_eq!((rig.compiles(), rig.launches().len()), (3, 0));
            fs::remove_file(rig.path("tileiras")).unwrap();
            step(&device)?;
            assert_eq!(x.to_vec()?, [3 * i32::from(real); 64]);

            let missing = device.warm_up(|device| increment::<8>(&mut x).launch(device));
            refused(missing, &["`tileiras`, was not found"]);
            Ok(())
        });
    }
}
