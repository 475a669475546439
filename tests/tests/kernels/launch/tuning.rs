//! The autotuner.

use super::{
    increment, iota,
    load::allocations,
    pick, refused,
    rig::{self, Rig},
};
use cutile_runtime::{Bundle, Comparison, Settings, Tuning, prelude::*};
use std::{fs, time::Duration};

/// Counts to `steps` in every block, which takes time, and adds that to the tile.
#[tile_kernel]
fn count_up(x: Out<i32, S![64]>, total: Atomic<i32, 1>, steps: i32) {
    for _ in 0..steps {
        total.fetch_add([0], 1);
    }
    x.store(x.load() + steps);
}

#[tile_kernel]
fn increment_zeros(x: Out<i32, S![4]>) {
    assert!(x.load().max::<0>().item() == 0, "not the first run");
    x.store(x.load() + 1);
}

#[tile_kernel]
fn increment_whole_tiles<const B: usize>(x: Out<i32, S![B]>) {
    assert!(x.shape()[0] % B == 0, "a partial tile");
    x.store(x.load() + 1);
}

tests::on_both_devices! {
    fn tuning_in_place_gives_the_result_of_one_launch(device) {
        rig::in_a_child(false, |_| {
            let mut whole = iota(device, [300])?;
            let mut total = device.zeros([1])?;
            let mut x = whole.slice_mut(1..257)?.step_by_mut(0, 2)?;
            let tuning = autotune!(device, for STEPS in [3000, 1, 2000] {
                count_up(&mut x, &mut total, STEPS as i32).hints(Hints::new().occupancy(STEPS / 1000 + 1))
            }, Comparison::new().ignore(&["x", "total"]))?;
            assert_eq!((tuning.winner(), total.to_vec()?), (Some(1), vec![2]), "{tuning}");
            let expected = (0..300).map(|at| at + i32::from(at < 257 && at % 2 == 1));
            assert!(whole.to_vec()?.into_iter().eq(expected));

            // Every timed run starts from the values that the output has now.
            let mut x = device.zeros([4])?;
            autotune!(device, [increment_zeros(&mut x)])?;
            assert_eq!(x.to_vec()?, [1; 4]);
            Ok(())
        });
    }

    fn a_candidate_that_fails_is_skipped_and_reported(device) {
        rig::in_a_child(false, |_| {
            let source = iota(device, [4])?;
            let mut x = device.zeros([4])?;
            let tuning = autotune!(device, [increment::<3>(&mut x), pick(&mut x, &source, 1), increment::<4>(&mut x)])?;
            assert_eq!((tuning.winner(), x.to_vec()?), (Some(2), vec![1; 4]));
            let [odd, past, fine] = tuning.trials() else { panic!("{tuning}") };
            assert!(odd.label() == "increment<3>" && odd.failure().unwrap().contains("power of two"));
            assert!(past.time().is_none() && past.failure().unwrap().contains("`pick` failed"));
            assert!(fine.time().is_some() && fine.failure().is_none());

            refused(autotune!(device, for B in [3, 5] { increment::<B>(&mut x) }), &["shape is [3]"]);
            refused(autotune!(device, [increment::<4>(&mut x.slice_mut(..9)?)]), &["range 0..9"]);
            assert_eq!(x.to_vec()?, [1; 4]);
            Ok(())
        });
    }
}

#[test]
fn a_candidate_that_faults_on_the_cpu_is_skipped() {
    rig::in_a_child(false, |_| {
        let device = Device::cpu();
        let mut x = device.full([4], 1)?;
        let tuning = autotune!(&device, [increment_zeros(&mut x), increment::<4>(&mut x)])?;
        assert!(tuning.trials()[0].failure().unwrap().contains("not the first run"), "{tuning}");
        assert_eq!(x.to_vec()?, [2; 4]);
        Ok(())
    });
}

/// On the mock driver each block takes a microsecond, so the largest tile is the fastest.
fn tuned(device: &Device, x: &mut Tensor<i32, 1>) -> Result<&'static Tuning, Error> {
    autotune!(device, [increment::<4>(x), increment_whole_tiles::<64>(x), increment::<16>(x)])
}

#[test]
fn the_winner_is_kept_by_gpu_and_bucket_across_processes() -> Result<(), Error> {
    let rig = Rig::new(true);
    let Some(stage) = rig::stage() else {
        rig.run("cold");
        let starts = rig.starts();
        rig.run("warm");
        let mut keys = Vec::new();
        for file in fs::read_dir(rig.path("cache/tuning-v1")).unwrap().flatten() {
            let record = fs::read_to_string(file.path()).unwrap();
            fs::write(file.path(), record.replace("nanoseconds ", "nanoseconds 9")).unwrap();
            // The line between these has the versions of the compiler and of the library.
            keys.push(Vec::from_iter(record.lines().skip(1).step_by(2).take(2)).join("; "));
        }
        keys.sort();
        // Records are found by this text, so any other would lose those that are stored.
        let expected = [
            "device Mock 0, sm_90, 4 multiprocessors; bucket [1301]",
            "device Mock 0, sm_90, 4 multiprocessors; bucket [1701]",
            "device Mock 1, sm_100, 4 multiprocessors; bucket [1301]",
        ];
        assert_eq!(keys, expected);
        rig.run("damaged");
        assert_eq!(rig.starts(), starts);
        return Ok(());
    };
    let device = Device::cuda(0)?;
    let other = Device::cuda(1)?;
    let warm = stage == "warm";
    let launches = |device: &Device, len: usize| {
        let before = rig.launches().len();
        let tuning = tuned(device, &mut device.zeros([len]).unwrap()).unwrap();
        (tuning, rig.launches().split_off(before))
    };
    for (device, len) in [(&device, 256), (&device, 1024), (&other, 256)] {
        let (tuning, ran) = launches(device, len);
        // A stored winner is not timed, but each candidate runs once to be compared.
        assert_eq!(
            (tuning.winner(), tuning.is_from_cache(), ran.len() == 3 + 1),
            (Some(1), warm, warm)
        );
        assert_eq!(launches(device, len).1.len(), 1);
        let times = tuning.trials().iter().map(|trial| trial.time().unwrap().as_secs_f64() * 1e6);
        assert!(
            times.map(|time| time.round() as usize).eq([len / 4, len / 64, len / 16]),
            "{tuning}"
        );
    }
    // These are in the bucket of 256. The winner refuses the second, so the next best runs.
    for (len, kernel) in [(192, "increment_whole_tilesILi64E"), (208, "incrementILi16E")] {
        assert!(launches(&device, len).1.last().unwrap().contains(kernel));
        let (_, ran) = launches(&device, len);
        assert!(ran.len() == 1 && ran[0].contains(kernel), "{ran:?}");
    }
    let mut x = device.zeros([256])?;
    assert_eq!(allocations(|| tuned(&device, &mut x).map(drop))?, 0);
    Ok(())
}

#[test]
fn a_candidate_that_takes_too_long_to_compile_is_skipped() -> Result<(), Error> {
    let rig = Rig::new(true);
    if rig::stage().is_none() {
        let stderr = rig.run("child");
        assert!(stderr.contains("skipped `increment<64>`: `tileiras` timed out"), "{stderr}");
        return Ok(());
    }
    let device = Device::cuda(0)?;
    let mut x = device.zeros([64])?;
    increment::<4>(&mut x).prepare(&device)?;
    let mut settings = Settings::from_env()?;
    settings.compiler_timeout = Duration::from_millis(1);
    settings.make_current();
    assert_eq!(
        autotune!(
            &device,
            for B in [64, 4] {
                increment::<B>(&mut x)
            }
        )?
        .winner(),
        Some(1)
    );
    Ok(())
}

#[test]
fn a_warm_up_compiles_the_candidates_and_a_graph_takes_the_winner() {
    rig::in_a_child(true, |rig| {
        let device = Device::cuda(0)?;
        let mut x = device.zeros([256])?;
        device.warm_up(|device| tuned(device, &mut x).map(drop))?;
        assert_eq!((rig.compiles(), rig.launches().len()), (3, 0));
        tuned(&device, &mut x)?;
        assert_eq!(rig.compiles(), 3);

        let cpu = Device::cpu();
        let mut x = cpu.zeros([256])?;
        refused(cpu.capture(|cpu| tuned(cpu, &mut x).map(drop)), &["autotuning for a new shape"]);
        tuned(&cpu, &mut x)?;
        cpu.capture(|cpu| tuned(cpu, &mut x).map(drop))?.launch(&cpu)?;
        assert_eq!(x.to_vec()?, [2; 256]);
        Ok(())
    });
}

#[tile_kernel]
fn spoil(x: Out<i32, S![4]>) {
    x.store(x.load() + 7);
    assert!(x.load() < 7, "it fails as it runs");
}

#[tile_kernel]
fn increment_partial_tiles<const B: usize>(x: Out<i32, S![B]>) {
    assert!(x.shape()[0] % B != 0, "no partial tile");
    x.store(x.load() + 1);
}

#[test]
fn a_candidate_that_refused_the_first_shape_of_a_bucket_still_takes_another() {
    rig::in_a_child(false, |_| {
        let device = Device::cpu();
        for len in [102, 101] {
            let mut x = device.zeros([len])?;
            autotune!(
                &device,
                [
                    increment_whole_tiles::<2>(&mut x),
                    spoil(&mut x),
                    increment_partial_tiles::<2>(&mut x)
                ]
            )?;
            assert_eq!(x.to_vec()?, vec![1; len]);
        }
        Ok(())
    });
}

#[test]
fn a_warm_up_or_a_bundle_needs_one_candidate_that_compiles() {
    rig::in_a_child(true, |_| {
        let work = |device: &Device, second: usize| {
            let mut x = device.zeros([8])?;
            let warps = |warps| Hints::new().worker_warps(warps);
            increment::<8>(&mut x).launch(device)?;
            autotune!(
                device,
                for AT in [0, 1] {
                    increment::<4>(&mut x).hints(warps([3, second][AT]))
                }
            )
            .map(drop)
        };
        let device = Device::cuda(0)?;
        refused(device.warm_up(|device| work(device, 5)), &["worker_warps"]);
        refused(Bundle::compile(&["sm_90"], |device| work(device, 5)), &["worker_warps"]);
        device.warm_up(|device| work(device, 4))?;
        assert_eq!(Bundle::compile(&["sm_90"], |device| work(device, 4))?.kernels().len(), 2);
        Ok(())
    });
}
