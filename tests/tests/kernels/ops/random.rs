//! `Random`, against the known answers that come with Random123 and against Philox in plain Rust.

use super::harness::compile;
use cutile_runtime::prelude::*;
use tests::assert_close;

/// A counter, a key, and what Philox 4x32-10 makes of them, from Random123's `kat_vectors`.
const KNOWN_ANSWERS: [([u32; 4], [u32; 2], [u32; 4]); 3] = [
    ([0; 4], [0; 2], [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]),
    ([u32::MAX; 4], [u32::MAX; 2], [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]),
    (
        [0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344],
        [0xa409_3822, 0x299f_31d0],
        [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1],
    ),
];

fn philox(seed: u64, position: u64) -> [u32; 4] {
    let mut words = [position as u32, (position >> 32) as u32, 0, 0];
    for round in 0..10u32 {
        let first = u64::from(words[0]) * 0xD251_1F53;
        let second = u64::from(words[2]) * 0xCD9E_8D57;
        words = [
            (second >> 32) as u32
                ^ words[1]
                ^ round.wrapping_mul(0x9E37_79B9).wrapping_add(seed as u32),
            second as u32,
            (first >> 32) as u32
                ^ words[3]
                ^ round.wrapping_mul(0xBB67_AE85).wrapping_add((seed >> 32) as u32),
            first as u32,
        ];
    }
    words
}

fn joined(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[tile_kernel]
fn all_words(y: Band<u32, S![1], 0>, seed: u64, stream: u64, position: u64) {
    for (at, word) in Random::new(seed).stream(stream).words(position).into_iter().enumerate() {
        y.tile(at).store(Tile::splat(word));
    }
}

#[tile_kernel]
fn draw<const B: usize>(
    bits: Out<u32, S![B]>,
    uniform: Out<f32, S![B]>,
    normal: Out<f32, S![B]>,
    seed: u64,
    first: u64,
) {
    let random = Random::new(seed);
    let positions = Tile::<u64, S![B]>::iota() + first + (bits.index()[0] * B) as u64;
    bits.store(random.bits(positions));
    uniform.store(random.uniform(positions));
    normal.store(random.normal(positions));
}

/// The seed goes round a loop, and the positions are `i32`s on two axes.
#[tile_kernel]
fn reseeded(y: Out<u32, S![4, 8]>, rounds: u32) {
    let mut random = Random::new(1);
    for _ in 0..rounds {
        random = Random::new(random.bits(0u8) as u64);
    }
    y.store(random.bits(Tile::<i32, S![4, 8]>::iota() - 2));
}

/// The bits, the uniform numbers and the normal ones.
type Drawn = (Vec<u32>, Vec<f32>, Vec<f32>);

fn drawn<const B: usize>(
    device: &Device,
    len: usize,
    seed: u64,
    first: u64,
) -> Result<Drawn, Error> {
    let mut bits = device.zeros([len])?;
    let mut uniform = device.zeros([len])?;
    let mut normal = device.zeros([len])?;
    run!(device, draw::<B>(&mut bits, &mut uniform, &mut normal, seed, first));
    Ok((bits.to_vec()?, uniform.to_vec()?, normal.to_vec()?))
}

checks! {
    fn the_published_answers(device) {
        for (counter, key, expected) in KNOWN_ANSWERS {
            let seed = joined(key[0], key[1]);
            let position = joined(counter[0], counter[1]);
            let mut y = device.zeros([4])?;
            run!(device, all_words(&mut y, seed, joined(counter[2], counter[3]), position));
            assert_eq!(y.to_vec()?, expected);
        }
    }

    fn a_value_depends_on_its_seed_and_position_alone(device) {
        let seed = 0x0123_4567_89ab_cdef;
        // The positions carry into the counter's second word.
        let first = u64::from(u32::MAX) - 100;
        let words: Vec<[u32; 4]> = (0..300).map(|at| philox(seed, first + at)).collect();
        let fraction = |word: u32| f64::from(word >> 8) / f64::from(1 << 24);
        let box_muller = |words: &[u32; 4]| {
            let radius = (-2.0 * (1.0 - fraction(words[0])).ln()).sqrt();
            radius * (std::f64::consts::TAU * fraction(words[1])).cos()
        };
        for (bits, uniform, normal) in [drawn::<16>(device, 300, seed, first)?, drawn::<256>(device, 300, seed, first)?] {
            assert_eq!(bits, Vec::from_iter(words.iter().map(|words| words[0])));
            assert_close(&uniform, &Vec::from_iter(bits.into_iter().map(fraction)), 0.0);
            assert_close(&normal, &Vec::from_iter(words.iter().map(box_muller)), 1e-5);
        }
    }

    fn the_distributions_are_the_stated_ones(device) {
        let len = 1 << 16;
        let (_, uniform, normal) = drawn::<256>(device, len, 7, 0)?;
        // With this many numbers, each share has a standard deviation below 0.002.
        let share_below = |xs: &[f32], x| xs.iter().filter(|&&found| found < x).count() as f64 / len as f64;
        assert_close(&[0.0, 0.1, 0.5, 0.9].map(|x| share_below(&uniform, x)), &[0.0, 0.1, 0.5, 0.9], 0.008);
        assert_eq!(share_below(&uniform, 1.0), 1.0);
        let shares = [-2.0, -1.0, 0.0, 1.0, 2.0].map(|x| share_below(&normal, x));
        assert_close(&shares, &[0.0228, 0.1587, 0.5, 0.8413, 0.9772], 0.008);
    }

    fn a_loop_can_change_the_generator(device) {
        let mut y = device.zeros([4, 8])?;
        run!(device, reseeded(&mut y, 3));
        let seed = (0..3).fold(1, |seed, _| philox(seed, 0)[0].into());
        assert_eq!(y.to_vec()?, Vec::from_iter((-2..30i32).map(|at| philox(seed, at as u64)[0])));
    }
}

#[test]
fn compiles_for_sm_120() {
    CHECKS.iter().for_each(|&check| compile(check, "sm_120"));
}
