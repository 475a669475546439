//! Which launches start early, and where they wait, as the mock driver sees it.

use super::{
    driver::mock_fail,
    rig::{self, Rig},
};
use cutile_ir::{Opcode, bytecode};
use cutile_runtime::{Bundle, Settings, cudarc::driver::sys, prelude::*};

#[tile_kernel]
fn product(y: Out<f32, S![4]>, x: &Tensor<f32, 1>, matrix: &Tensor<f32, 2>) {
    let x = x.tiles::<S![256]>().load([0]);
    let rows = matrix.tiles::<S![4, 256]>().load([y.index()[0], 0]);
    let before = y.load();
    y.store(before + (rows * x).sum::<1>().reshape::<S![4]>());
}

/// The position of the control word among the parameters of [`product`].
const CONTROL: usize = 11;

#[tile_kernel]
fn through_tma(y: Out<f32, S![256]>, x: &Tensor<f32, 1>) {
    y.store(x.tiles::<S![256]>().tma(true).load([0]));
}

/// What a launch of [`product`] does.
#[derive(Debug, PartialEq)]
enum Start {
    /// It starts after all earlier work, and lets no other start early.
    Alone,
    /// It starts after all earlier work.
    First,
    LoadsNothing,
    LoadsTheMatrix,
    LoadsBoth,
}
use Start::*;

/// Runs `work`, and tells how its last launch started. That must be of a [`product`] with a control word.
fn start_of(work: impl FnOnce() -> Result<(), Error>) -> Start {
    // SAFETY: `driver.c` defines them with these types.
    let (watch, last) = unsafe {
        let watch = sys::culib().get::<extern "C" fn(i32)>(b"mockWatch").unwrap();
        (watch, sys::culib().get::<extern "C" fn(&mut u32) -> bool>(b"mockWasEarly").unwrap())
    };
    watch(CONTROL as i32);
    work().unwrap();
    watch(-1);
    let mut control = 0;
    match (last(&mut control), control) {
        (false, 0) => Alone,
        (false, 0b0001) => First,
        (true, 0b0101) => LoadsNothing,
        (true, 0b1001) => LoadsTheMatrix,
        (true, 0b0011) => LoadsBoth,
        other => panic!("{other:?}"),
    }
}

/// Square matrices, each of which also serves as a vector: its first row.
struct Matrices {
    device: Device,
    all: Vec<Tensor<f32, 2>>,
}

impl Matrices {
    fn new(device: Device, count: usize) -> Result<Self, Error> {
        let all = (0..count).map(|_| device.zeros([256, 256])).collect::<Result<_, _>>()?;
        Ok(Self { device, all })
    }

    /// `y = matrix × x`, by their positions.
    fn multiply(&mut self, y: usize, matrix: usize, x: usize) -> Result<(), Error> {
        let [y, matrix, x] = self.all.get_disjoint_mut([y, matrix, x]).unwrap();
        product(&mut y.select_mut(0, 0)?, &x.select(0, 0)?, &*matrix).launch(&self.device)
    }

    fn start(&mut self, y: usize, matrix: usize, x: usize) -> Start {
        start_of(|| self.multiply(y, matrix, x))
    }
}

#[test]
fn a_launch_loads_early_what_no_launch_of_its_chain_has_written() {
    rig::in_a_child(true, |rig| {
        let mut m = Matrices::new(Device::cuda(0)?, 6)?;
        assert_eq!(m.start(2, 0, 1), First);
        let compiles = rig.compiles();
        assert_eq!(m.start(3, 0, 2), LoadsTheMatrix);
        assert_eq!(m.start(4, 0, 1), LoadsBoth);
        // The launch that wrote this matrix is three back, and may still be running.
        assert_eq!(m.start(5, 2, 1), LoadsNothing);
        assert_eq!(m.start(1, 0, 2), LoadsTheMatrix);
        m.device.synchronize()?;
        assert_eq!(m.start(0, 2, 3), First);
        assert_eq!(m.start(1, 2, 3), LoadsBoth);
        assert_eq!(rig.compiles(), compiles);
        Ok(())
    });
}

#[test]
fn any_other_work_on_the_stream_ends_a_chain() {
    rig::in_a_child(true, |_| {
        let mut m = Matrices::new(Device::cuda(0)?, 5)?;
        let graph = m.device.clone().capture(|_| m.multiply(3, 0, 1))?;
        let other = m.device.new_stream()?;
        type Work<'a> = &'a dyn Fn(&mut Matrices) -> Result<(), Error>;
        let interruptions: [Work<'_>; _] = [
            &|m| m.all[4].fill(1.0),
            &|m| m.all[4].narrow_mut(1, ..3)?.fill(1.0),
            &|m| m.all[4].copy_from_slice(&[0.0; 256 * 256]),
            &|m| m.device.event().map(drop),
            // This may be the memory of a tensor that the chain has used.
            &|m| m.device.empty::<f32, 1>([4]).map(drop),
            &|m| graph.launch(&m.device),
            &|m| other.fill(&mut m.all[0], 1.0),
            &|m| {
                let [y, x] = m.all.get_disjoint_mut([4, 0]).unwrap();
                through_tma(&mut y.select_mut(0, 0)?, &x.select(0, 0)?).launch(&m.device)
            },
            &|m| {
                mock_fail(c"cuLaunchKernelEx", 1);
                assert!(m.multiply(3, 0, 1).is_err());
                mock_fail(c"", 0);
                Ok(())
            },
        ];
        m.multiply(2, 0, 1)?;
        for (number, interrupt) in interruptions.iter().enumerate() {
            assert_eq!(m.start(2, 0, 1), LoadsBoth, "{number}");
            interrupt(&mut m)?;
            assert_eq!(m.start(2, 0, 1), First, "{number}");
        }
        Ok(())
    });
}

#[test]
fn a_write_counts_for_every_tensor_over_the_same_memory() {
    rig::in_a_child(true, |_| {
        let mut m = Matrices::new(Device::cuda(0)?, 4)?;
        // SAFETY: the memory outlives it, and one stream has all the work on both.
        let alias = unsafe {
            Tensor::from_raw_parts(&m.device, m.all[2].address() + 16, [256, 256], [0, 1])?
        };
        m.all.push(alias);
        assert_eq!(m.start(2, 0, 1), First);
        assert_eq!(m.start(3, 0, 4), LoadsTheMatrix);
        Ok(())
    });
}

#[test]
fn a_chain_begins_again_before_it_has_written_more_than_it_can_keep() {
    rig::in_a_child(true, |_| {
        let mut m = Matrices::new(Device::cuda(0)?, 40)?;
        let firsts = (2..40).filter(|&y| m.start(y, 0, 1) == First);
        assert_eq!(Vec::from_iter(firsts), [2, 34]);
        Ok(())
    });
}

#[test]
fn a_launch_with_long_blocks_starts_after_its_predecessors() {
    rig::in_a_child(true, |_| {
        let mut m = Matrices::new(Device::cuda(0)?, 3)?;
        let long = m.device.zeros([1 << 20])?;
        m.multiply(2, 0, 1)?;
        let [y, matrix] = m.all.get_disjoint_mut([2, 0]).unwrap();
        let mut y = y.select_mut(0, 0)?.slice_mut(..4)?;
        assert_eq!(start_of(|| product(&mut y, &long, &*matrix).launch(&m.device)), First);
        Ok(())
    });
}

#[test]
fn on_a_stream_that_another_library_has_only_a_graphs_launches_overlap() {
    rig::in_a_child(true, |_| {
        let own = Device::cuda(0)?;
        let lent = own.new_stream()?;
        let adopted = Device::from_cuda_stream(&lent.cuda_stream()?.context().default_stream())?;
        let mut shown = Matrices::new(own, 4)?;
        shown.multiply(2, 0, 1)?;
        let _ = cutile_runtime::cudarc::driver::DeviceSlice::stream(&shown.all[0].as_cuda()?);
        for mut m in [shown, Matrices::new(lent, 4)?, Matrices::new(adopted, 4)?] {
            assert_eq!([m.start(2, 0, 1), m.start(3, 0, 2)], [Alone, Alone]);
            let device = m.device.clone();
            let both = |_: &Device| m.multiply(2, 0, 1).and_then(|()| m.multiply(3, 0, 2));
            assert_eq!(start_of(|| device.capture(both).map(drop)), LoadsTheMatrix);
        }
        Ok(())
    });
}

#[test]
fn a_graph_has_chains_of_its_own() {
    rig::in_a_child(true, |_| {
        let mut m = Matrices::new(Device::cuda(0)?, 4)?;
        let device = m.device.clone();
        m.multiply(2, 0, 1)?;
        // The mock driver sees a graph's launches when they are captured.
        assert_eq!(start_of(|| device.capture(|_| m.multiply(3, 0, 2)).map(drop)), First);
        let with_a_fill = |_: &Device| {
            m.multiply(2, 0, 1)?;
            m.all[0].fill(1.0)?;
            m.multiply(3, 0, 2)
        };
        assert_eq!(start_of(|| device.capture(with_a_fill).map(drop)), First);
        Ok(())
    });
}

fn set_dependent_launch(is_on: bool) -> Result<(), Error> {
    let mut settings = Settings::from_env()?;
    settings.dependent_launch = is_on;
    settings.make_current();
    Ok(())
}

/// Whether the code that `tileiras` gets for `launch` has a wait.
fn waits(launch: Launch<'_>, arch: &str) -> Result<bool, Error> {
    let (module, _) = bytecode::read(&launch.bytecode_for(arch)?).unwrap();
    Ok(module.functions[0].body.any(|inst| inst.op == Opcode::WaitForDependencies))
}

#[test]
fn only_a_kernel_that_can_gain_has_its_code_changed() {
    rig::in_a_child(true, |_| {
        let cpu = Device::cpu();
        let matrix = cpu.zeros([256, 256])?;
        let x = cpu.zeros([256])?;
        let y = &mut cpu.zeros([256])?;
        assert!(waits(product(y, &x, &matrix), "sm_90")?);
        assert!(waits(product(y, &x, &matrix), "sm_120")?);
        assert!(!waits(product(y, &x, &matrix), "sm_89")?);
        assert!(!waits(product(y, &x, &matrix).debug(), "sm_90")?);
        assert!(!waits(through_tma(y, &x), "sm_90")?);
        set_dependent_launch(false)?;
        assert!(!waits(product(y, &x, &matrix), "sm_90")?);
        Ok(())
    });
}

/// The PTX of `launch`, as `R` for the release, `|` for each wait, `L` for loads and `S` for stores.
fn waits_and_accesses(launch: Launch<'_>, arch: &str) -> Result<String, Error> {
    let letter = |line: &str| match line {
        _ if line.contains("griddepcontrol.launch_dependents") => Some('R'),
        _ if line.contains("griddepcontrol.wait") => Some('|'),
        // `ptxas` may move a load of memory that it takes for constant.
        _ if line.contains("ld.global.nc") => Some('!'),
        _ if line.contains("ld.global") => Some('L'),
        _ if line.contains("st.global") => Some('S'),
        _ => None,
    };
    let compiled = launch.compile_for(arch)?;
    let mut code =
        Vec::from_iter(String::from_utf8_lossy(compiled.cubin()).split('\0').filter_map(letter));
    code.dedup_by(|a, b| a == b && *a != '|');
    Ok(String::from_iter(code))
}

#[tile_kernel]
fn product_in_a_loop(y: Out<f32, S![4]>, x: &Tensor<f32, 1>, matrix: &Tensor<f32, 2>) {
    let x = x.tiles::<S![256]>();
    let mut sums = Tile::<f32, S![4, 256]>::zeros();
    for k in 0..x.count(0) {
        sums += x.load([k]) * matrix.tiles::<S![4, 256]>().load([y.index()[0], k]);
    }
    y.store(sums.sum::<1>().reshape());
}

/// `tileiras` reorders whatever no token orders, so this looks at what it has made of the waits.
#[test]
fn the_ptx_has_each_load_after_its_own_wait_and_before_the_next() -> Result<(), Error> {
    let cpu = Device::cpu();
    let y = &mut cpu.zeros([256])?;
    for arch in ["sm_90", "sm_100", "sm_120"] {
        for (columns, expected) in [(256, "R|L|L|S"), (1024, "R|LS")] {
            let x = cpu.zeros([columns])?;
            let matrix = cpu.zeros([256, columns])?;
            assert_eq!(waits_and_accesses(product(y, &x, &matrix), arch)?, "R|L|L|LS", "{arch}");
            assert_eq!(
                waits_and_accesses(product_in_a_loop(y, &x, &matrix), arch)?,
                expected,
                "{arch}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_bundle_serves_whatever_the_setting_was_and_is() -> Result<(), Error> {
    let rig = Rig::new(true);
    let Some(stage) = rig::stage() else {
        rig.run("on, then off");
        rig.run("off, then on");
        return Ok(());
    };
    let was_on = stage == "on, then off";
    set_dependent_launch(was_on)?;
    let work = |device: &Device| Matrices::new(device.clone(), 3)?.multiply(2, 0, 1);
    // SAFETY: it was just compiled.
    unsafe { Bundle::compile(&["sm_90"], work)?.install() };

    set_dependent_launch(!was_on)?;
    let mut m = Matrices::new(Device::cuda(0)?, 3)?;
    m.device.allow_compiling(false);
    m.multiply(2, 0, 1)?;
    // Neither may start early: one has no wait, and the other has been told not to.
    mock_fail(c"cuLaunchKernelEx", 1);
    m.multiply(2, 0, 1)?;
    assert!(!was_on || m.start(2, 0, 1) == Alone);
    Ok(())
}
