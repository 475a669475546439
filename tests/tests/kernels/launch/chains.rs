//! Random chains of launches give the same bits on a GPU with dependent launch as without.

use super::rig::{self, Rig};
use cutile_runtime::{
    Settings,
    cudarc::driver::{result, sys},
    prelude::*,
};
use fastrand::Rng;
use std::{ffi::CString, fs, ptr};

const CHAINS: u64 = 2000;
const STEPS: usize = 24;
/// The tensors that a chain's steps choose from. Few make for many conflicts.
const TENSORS: usize = 6;
const ROWS: usize = 16;
const COLUMNS: usize = 1024;
const LEN: usize = ROWS * COLUMNS;

/// Takes a few nanoseconds for each round. A producer that stores late exposes a load that comes early.
#[tile_fn]
fn scramble<S: Shape>(tile: Tile<u32, S>, rounds: usize) -> Tile<u32, S> {
    let mut tile = tile;
    for _ in 0..rounds {
        tile = (tile ^ (tile >> 15)).wrapping_mul(0x2c1b_3c6d).wrapping_add(1);
    }
    tile
}

/// A block reads tiles that other blocks wrote. It keeps the checks of their indices.
#[tile_kernel]
fn mix<const B: usize>(z: Out<u32, S![B]>, x: &Tensor<u32, 1>, y: &Tensor<u32, 1>, rounds: usize) {
    let [i] = z.index();
    let x = x.tiles::<S![B]>().load([i ^ 1]);
    let y = y.tiles::<S![B]>().load([i ^ 2]);
    z.store(scramble(x ^ (y >> 1), rounds));
}

/// Its first load is of its own output.
#[tile_kernel]
fn update(z: Out<u32, S![256]>, x: &Tensor<u32, 1>, rounds: usize) {
    z.store(scramble(z.load() ^ x.load_like(&z), rounds));
}

/// The sums are of floats, so they show a change of order too.
#[tile_fn]
fn dot<const K: usize>(rows: Tile<u32, S![2, K]>, vector: Tile<u32, S![K]>) -> Tile<f32, S![2]> {
    (rows.cast::<f32>() * vector.cast::<f32>()).sum::<1>().reshape()
}

/// The matrix comes last in the source, and first in the code.
#[tile_kernel]
fn product(z: Out<u32, S![2]>, matrix: &Tensor<u32, 2>, vector: &Tensor<u32, 1>, rounds: usize) {
    let vector = vector.tiles::<S![COLUMNS]>().load([0]);
    let rows = matrix.tiles::<S![2, COLUMNS]>().load([z.index()[0], 0]);
    z.store(scramble(dot(rows, vector).bitcast::<u32>(), rounds));
}

/// It waits inside its loop, if one tile spans a row of the matrix.
#[tile_kernel]
fn product_in_a_loop(
    z: Out<u32, S![2]>,
    matrix: &Tensor<u32, 2>,
    vector: &Tensor<u32, 1>,
    rounds: usize,
) {
    let before = z.load();
    let matrix = matrix.tiles::<S![2, 256]>();
    let mut sums = Tile::<f32, S![2]>::zeros();
    for k in 0..matrix.count(1) {
        let vector = vector.tiles::<S![256]>().load([k]);
        sums += dot(matrix.load([z.index()[0], k]), vector);
    }
    z.store(scramble(before ^ sums.bitcast::<u32>(), rounds));
}

/// The place of its second load depends on its first.
#[tile_kernel]
fn look_up(z: Out<u32, S![256]>, table: &Tensor<u32, 1>, at: &Tensor<u32, 1>, rounds: usize) {
    let tile = at.at([z.index()[0]]) as usize % (LEN / 256);
    z.store(scramble(table.tiles::<S![256]>().load([tile]), rounds));
}

/// With an even number of rounds, every block leaves before it has touched memory.
#[tile_kernel]
fn maybe_leave(z: Out<u32, S![256]>, x: &Tensor<u32, 1>, rounds: usize) {
    if rounds % 2 == 0 {
        return;
    }
    z.store(x.load_like(&z) ^ 1);
}

#[tile_kernel]
fn count(z: Atomic<u32, 1>, x: &Tensor<u32, 1>, rounds: usize) {
    let x = x.tiles::<S![1]>().load([block_index()[0]]);
    z.fetch_add([0], scramble(x, rounds).item());
}

/// It takes no part in dependent launch.
#[tile_kernel]
fn through_tma(z: Out<u32, S![256]>, x: &Tensor<u32, 1>, rounds: usize) {
    z.store(scramble(x.tiles::<S![256]>().tma(true).load([z.index()[0]]), rounds));
}

#[tile_kernel]
fn digest(sum: Out<u32, S![1]>, x: &Tensor<u32, 1>) {
    let tiles = x.tiles::<S![COLUMNS]>();
    let mut lanes = Tile::<u32, S![COLUMNS]>::iota();
    for k in 0..tiles.count(0) {
        lanes = scramble(lanes ^ tiles.load([k]), 2);
    }
    sum.store((lanes >> 10).sum::<0>());
}

/// Queues one step that `random` chooses. `other` is another stream.
fn step(
    device: &Device,
    other: &Device,
    tensors: &mut [Tensor<u32, 1>],
    random: &mut Rng,
) -> Result<(), Error> {
    random.shuffle(tensors);
    let [z, x, y, ..] = tensors else { unreachable!("there are more than three") };
    let rounds = if random.bool() { random.usize(1..4) } else { random.usize(1000..4000) };
    let matrix = x.reshape([ROWS, COLUMNS])?;
    match random.usize(..20) {
        0..3 => mix::<256>(z, x, y, rounds).launch(device),
        // These blocks do not all fit on the GPU at once.
        3 => mix::<2>(z, x, y, rounds / 8).launch(device),
        4..6 => update(z, x, rounds).launch(device),
        6..9 => product(&mut z.slice_mut(..ROWS)?, &matrix, y, rounds).launch(device),
        9..12 => {
            let matrix = matrix.narrow(1, ..[0, 256, COLUMNS][random.usize(..3)])?;
            product_in_a_loop(&mut z.slice_mut(..ROWS)?, &matrix, y, rounds).launch(device)
        }
        12 => look_up(z, x, y, rounds).launch(device),
        13..15 => maybe_leave(z, x, rounds).launch(device),
        15 => count(z, x, rounds).grid([8, 1, 1]).launch(device),
        16 => through_tma(z, x, rounds).launch(device),
        17 => match random.usize(..3) {
            0 => device.fill(&mut z.slice_mut(..LEN / 2)?, random.u32(..)),
            1 => device.copy(z, &*x),
            _ => update(z, x, rounds).launch(other),
        },
        // The old tensor is freed while launches may be using it, and the next such step gets its memory.
        _ => {
            let mut fresh = device.empty([LEN])?;
            mix::<256>(&mut fresh, z, x, rounds).launch(device)?;
            *z = fresh;
            Ok(())
        }
    }
}

/// Runs each chain directly, and then twice as a graph. Gives a digest of each tensor after either.
fn digests(device: &Device, chains: u64) -> Result<Vec<u32>, Error> {
    let other = device.new_stream()?;
    let mut random = Rng::with_seed(0);
    let fresh = |_| device.tensor([LEN], &Vec::from_iter((0..LEN).map(|_| random.u32(..))));
    let mut tensors: Vec<_> = (0..TENSORS).map(fresh).collect::<Result<_, _>>()?;
    let mut idle = device.zeros([256])?;
    let mut sums = device.zeros([TENSORS])?;
    let mut digests = Vec::new();
    for seed in 0..chains {
        for is_graph in [false, true] {
            let mut random = Rng::with_seed(seed);
            let mut chain = |device: &Device| {
                (0..STEPS).try_for_each(|_| step(device, &other, &mut tensors, &mut random))
            };
            if is_graph {
                let graph = device.capture(chain)?;
                graph.launch(device)?;
                graph.launch(device)?;
            } else {
                // The host gets ahead of the GPU, so that the launches are there to overlap.
                update(&mut idle, &device.zeros([256])?, 30_000).launch(device)?;
                chain(device)?;
            }
            for (position, tensor) in tensors.iter().enumerate() {
                digest(&mut sums.slice_mut(position..position + 1)?, tensor).launch(device)?;
            }
            digests.extend(sums.to_vec()?);
        }
    }
    Ok(digests)
}

#[test]
#[ignore = "needs a GPU"]
fn random_chains_give_the_same_bits_with_dependent_launch_as_without() -> Result<(), Error> {
    let rig = Rig::new(false);
    if let Some(stage) = rig::stage() {
        let mut settings = Settings::from_env()?;
        settings.dependent_launch = stage == "with";
        settings.make_current();
        let lines = digests(&Device::cuda(0)?, CHAINS)?.into_iter().map(|sum| format!("{sum}\n"));
        fs::write(rig.path(&stage), String::from_iter(lines)).unwrap();
        return Ok(());
    }
    let [with, without] = ["with", "without"].map(|stage| {
        rig.run(stage);
        fs::read_to_string(rig.path(stage)).unwrap()
    });
    assert_eq!(with.lines().count(), 2 * TENSORS * CHAINS as usize);
    if let Some(line) = with.lines().zip(without.lines()).position(|(a, b)| a != b) {
        let way = ["directly", "in a graph"][line / TENSORS % 2];
        panic!("the chain with seed {} differs {way}", line / TENSORS / 2);
    }
    Ok(())
}

/// Launches the cubin of [`update`] as the runtime would, but with any control word.
fn update_by_hand(
    device: &Device,
    function: sys::CUfunction,
    [z, x]: [&Tensor<u32, 1>; 2],
    rounds: u64,
    control: u64,
) -> Result<(), Error> {
    let mut words = [z.address(), 256, 1, x.address(), 256, 1, rounds, control];
    let mut arguments = words.each_mut().map(|word| ptr::from_mut(word).cast());
    // SAFETY: these are the arguments that it was compiled for, and all zeros is a valid attribute.
    unsafe {
        let mut attribute: sys::CUlaunchAttribute = std::mem::zeroed();
        attribute.id =
            sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attribute.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: 1,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: 1,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: device.cuda_stream()?.cu_stream(),
            attrs: &mut attribute,
            numAttrs: 1,
        };
        sys::cuLaunchKernelEx(&config, function, arguments.as_mut_ptr(), ptr::null_mut())
    }
    .result()
    .unwrap();
    Ok(())
}

/// This shows that the test above can fail: its kernels do overlap, and a late wait does read old values.
#[test]
#[ignore = "needs a GPU with dependent launch"]
fn a_wait_that_comes_too_late_reads_what_was_there_before() -> Result<(), Error> {
    let device = Device::cuda(0)?.new_stream()?;
    let zeros = || device.zeros::<u32, 1>([256]);
    let compiled =
        update(&mut zeros()?, &zeros()?, 0).compile_for(&device.arch().unwrap().to_string())?;
    // SAFETY: the cubin is whole, and the allocations above made the context current.
    let function = unsafe {
        let module = result::module::load_data(compiled.cubin().as_ptr().cast()).unwrap();
        result::module::get_function(module, CString::new(compiled.symbol()).unwrap()).unwrap()
    };
    // Each releases the next kernel. The first waits before it loads its output, and the second after.
    for (control, is_in_time) in [(0b0101, true), (0b0011, false)] {
        let [z, x] = [zeros()?, zeros()?];
        update_by_hand(&device, function, [&z, &x], 20_000_000, 0b0101)?;
        // This stores what it has loaded.
        update_by_hand(&device, function, [&z, &x], 0, control)?;
        assert_eq!(z.to_vec()? != [0; 256], is_in_time);
    }
    Ok(())
}
