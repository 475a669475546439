//! A kernel that `tileiras` fails on runs in a cautious form, on the grid that its hints gave.

use super::rig::{self, Rig, on_both_drivers};
use cutile_runtime::{Bundle, prelude::*};
use std::fs;

/// Its grid is the multiprocessors times `occupancy`, over `ctas`.
#[tile_kernel(occupancy = 4, ctas = 2)]
fn count_visits(visits: Dealt<i32, S![64]>) {
    for tile in visits {
        tile.store(tile.load() + 1);
    }
}

/// Far more tiles than blocks, and a part of one.
const ELEMENTS: usize = 64 * 5000 + 7;

fn visit_each_once(device: &Device) -> Result<Tensor<i32, 1>, Error> {
    let mut visits = device.zeros([ELEMENTS])?;
    count_visits(&mut visits).launch(device)?;
    Ok(visits)
}

/// Makes the watched compiler fail on every kernel that has the hint `occupancy`.
fn break_on_hints(rig: &Rig) {
    let script = fs::read_to_string(rig.path("tileiras")).unwrap();
    let broken = script.replace("exec ", "grep -qs occupancy kernel.tileirbc && exit 5\nexec ");
    fs::write(rig.path("tileiras"), broken).unwrap();
}

on_both_drivers! {
    fn it_runs_then_comes_from_the_cache_and_from_a_bundle(real) {
        let rig = Rig::new(!real);
        match rig::stage().as_deref() {
            None => {
                break_on_hints(&rig);
                let printed = rig.run("launch");
                assert_eq!(printed.matches("compiled without its hints").count(), 1, "{printed}");
                assert_eq!(fs::read_dir(rig.path("dumps")).unwrap().count(), 1);

                let starts = rig.starts();
                assert_eq!(rig.run("launch"), "");
                assert_eq!(rig.starts(), starts);

                assert!(!rig.run("write a bundle").contains("lacks a variant"));
                fs::remove_dir_all(rig.path("cache")).unwrap();
                fs::remove_file(rig.path("tileiras")).unwrap();
                assert_eq!(rig.run("launch from the bundle"), "");
                assert_eq!(rig.launches().len(), if real { 0 } else { 3 });
            }
            Some("write a bundle") => {
                let arch = Device::cuda(0)?.arch().unwrap().to_string();
                let bundle = Bundle::compile(&[&arch], |device| visit_each_once(device).map(drop))?;
                bundle.write(rig.path("kernels.bundle"))?;
            }
            Some(stage) => {
                if stage == "launch from the bundle" {
                    // SAFETY: this test compiled it.
                    unsafe { Bundle::read(rig.path("kernels.bundle"))?.install() };
                }
                let visits = visit_each_once(&Device::cuda(0)?)?.to_vec()?;
                assert!(visits.iter().all(|&count| count == i32::from(real)));
            }
        }
    }
}

/// The code, without the hints, is the same for any hints, and right on the grid of any.
#[test]
fn code_for_no_hints_is_right_on_the_grid_of_any_hints() -> Result<(), Error> {
    let device = tests::checked_cpu();
    let mut visits = device.zeros([1000])?;
    let mut body_with = |hints: Hints| -> Result<Vec<String>, Error> {
        let text = count_visits(&mut visits).hints(hints).ir()?;
        Ok(text.lines().skip(1).map(str::to_owned).collect())
    };
    assert_eq!(body_with(Hints::new())?, body_with(Hints::new().occupancy(1).ctas(1))?);
    for blocks in [1, 3, 16, 40] {
        count_visits(&mut visits).grid([blocks, 1, 1]).launch(&device)?;
    }
    assert_eq!(visits.to_vec()?, [4; 1000]);
    Ok(())
}
