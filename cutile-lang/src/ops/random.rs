//! Random numbers by Philox 4x32-10, from "Parallel Random Numbers: As Easy as 1, 2, 3" by Salmon,
//! Moraes, Dror and Shaw.
//!
//! Philox has no state. It scrambles a *counter* of four 32-bit words under a *key* of two, so each
//! lane can compute its own number:
//!
//! ```text
//! counter = [position.low, position.high, stream.low, stream.high]
//! key     = [seed.low, seed.high]
//! ten times:  counter = round(counter, key);  key += KEY_STEPS
//! ```

use crate::{
    Carry, Integer, Like, Scalar, Value,
    control::Restore,
    trace::{Binary, Part, Tracer, Ty, Val, trace},
    value::apply,
};
use cutile_ir::{Attrs, Opcode};

const ROUNDS: usize = 10;
const MULTIPLIERS: [i128; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [i128; 2] = [0x9E37_79B9, 0xBB67_AE85];
/// An `f32` holds every multiple of two to the minus this from 0 to 1.
const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS;

/// Random numbers in a kernel: `Random::new(seed).uniform(positions)`.
///
/// Each number is a function of the seed and of its *position*, an integer that you choose, such as
/// an element's index in its tensor. So it does not depend on the size of the tiles, or on the order
/// in which blocks run. The same position gives the same number again: for others, use other
/// positions, another [`stream`](Self::stream) or another seed.
///
/// The generator is Philox 4x32-10, which is not meant for cryptography.
#[derive(Clone, Copy)]
pub struct Random {
    seed: Scalar<u64>,
    stream: Scalar<u64>,
}

impl Random {
    /// The numbers of this seed, in stream 0.
    pub fn new(seed: Scalar<u64>) -> Self {
        Self { seed, stream: Scalar::default() }
    }

    /// The numbers of the same seed in another stream, which are independent of those in this one.
    #[must_use]
    pub fn stream(self, stream: Scalar<u64>) -> Self {
        Self { stream, ..self }
    }

    /// All 128 random bits of each position. They cost no more to compute than 32.
    #[track_caller]
    pub fn words<P: Value<Element: Integer>>(self, positions: P) -> [Like<P, u32>; 4] {
        trace(|t| self.philox(t, positions.val())).map(|word| Value::from_handle(word.handle))
    }

    /// 32 random bits for each position: the first of its [`words`](Self::words).
    #[track_caller]
    pub fn bits<P: Value<Element: Integer>>(self, positions: P) -> Like<P, u32> {
        self.words(positions)[0]
    }

    /// A number from 0 up to but not including 1, for each position: the highest 24 of its
    /// [`bits`](Self::bits), as a fraction.
    #[track_caller]
    pub fn uniform<P: Value<Element: Integer>>(self, positions: P) -> Like<P, f32> {
        apply(|t| {
            let [bits, ..] = self.philox(t, positions.val());
            fraction(t, bits)
        })
    }

    /// A normally distributed number with mean 0 and variance 1, for each position. It is made of the
    /// first two [`words`](Self::words), and its last digits may differ between devices.
    #[track_caller]
    pub fn normal<P: Value<Element: Integer>>(self, positions: P) -> Like<P, f32> {
        apply(|t| {
            let [first, second, ..] = self.philox(t, positions.val());
            box_muller(t, first, second)
        })
    }

    fn philox(self, t: &mut Tracer, positions: Val) -> [Val; 4] {
        philox(t, self.seed.val(), self.stream.val(), positions)
    }
}

impl Carry for Random {
    fn save(&self, state: &mut Vec<Val>) {
        self.seed.save(state);
        self.stream.save(state);
    }
    fn describe(&self) -> Part {
        let fields = vec![("seed", self.seed.describe()), ("stream", self.stream.describe())];
        Part::with_fields(self, fields)
    }
    fn restore(&mut self, state: &mut Restore<'_>) {
        self.seed.restore(state);
        self.stream.restore(state);
    }
    fn unset() -> Self {
        Self { seed: Carry::unset(), stream: Carry::unset() }
    }
}

/// The four words of each position. By the last round, each has the shape of `positions`.
pub(crate) fn philox(t: &mut Tracer, seed: Val, stream: Val, positions: Val) -> [Val; 4] {
    let [position_low, position_high] = halves(t, positions);
    let [stream_low, stream_high] = halves(t, stream);
    let mut counter = [position_low, position_high, stream_low, stream_high];
    let mut key = halves(t, seed);
    for _ in 0..ROUNDS {
        let [c0, c1, c2, c3] = counter;
        let [high0, low0] = wide_product(t, c0, MULTIPLIERS[0]);
        let [high2, low2] = wide_product(t, c2, MULTIPLIERS[1]);
        counter = [xor(t, [high2, c1, key[0]]), low2, xor(t, [high0, c3, key[1]]), low0];
        key = [0, 1].map(|word| t.by(Binary::Add, key[word], KEY_STEPS[word]));
    }
    counter
}

/// The low and the high word of an integer, taken `as u64`.
fn halves(t: &mut Tracer, number: Val) -> [Val; 2] {
    let wide = t.cast(number, Ty::of::<u64>());
    let high = t.by(Binary::Shr, wide, 32);
    [wide, high].map(|half| t.cast(half, Ty::U32))
}

/// The high and the low word of a product.
fn wide_product(t: &mut Tracer, word: Val, multiplier: i128) -> [Val; 2] {
    let high = t.map(Opcode::MulHiI, [word, word.ty.int(multiplier)], Attrs::default());
    [high, t.by(Binary::Mul, word, multiplier)]
}

fn xor(t: &mut Tracer, [a, b, c]: [Val; 3]) -> Val {
    let both = t.binary(Binary::Xor, a, b);
    t.binary(Binary::Xor, both, c)
}

/// The highest bits of `word`, as an `f32` in `0..1`. Nothing is rounded.
fn fraction(t: &mut Tracer, word: Val) -> Val {
    let highest = t.by(Binary::Shr, word, (u32::BITS - FRACTION_BITS).into());
    let whole = t.cast(highest, Ty::F32);
    t.binary(Binary::Mul, whole, whole.ty.float(1.0 / f64::from(1 << FRACTION_BITS)))
}

/// `sqrt(-2 ln(1 - u)) cos(2π v)`, for the fractions `u` and `v` of two words. `1 - u` is never zero.
fn box_muller(t: &mut Tracer, first: Val, second: Val) -> Val {
    let [u, v] = [first, second].map(|word| fraction(t, word));
    let positive = t.binary(Binary::Sub, u.ty.int(1), u);
    let logarithm = t.map(Opcode::Log, [positive], Attrs::default());
    let square = t.by(Binary::Mul, logarithm, -2);
    let radius = t.map(Opcode::Sqrt, [square], Attrs::default());
    let angle = t.binary(Binary::Mul, v, v.ty.float(std::f64::consts::TAU));
    let cosine = t.map(Opcode::Cos, [angle], Attrs::default());
    t.binary(Binary::Mul, radius, cosine)
}
