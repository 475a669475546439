//! Number formats written out from their definitions, sharing no code with the product.

use cutile_runtime::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Round {
    Even,
    Away,
    Zero,
    Down,
    Up,
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub name: &'static str,
    exponent: i32,
    mantissa: i32,
    pub max: f64,
}

fn two_to(power: i32) -> f64 {
    2f64.powi(power / 2) * 2f64.powi(power - power / 2)
}

impl Format {
    pub fn of<T: Element>() -> Self {
        Self::named(T::NAME).unwrap()
    }

    pub fn named(name: &'static str) -> Option<Self> {
        let (exponent, mantissa, max) = match name {
            "f64" => (11, 52, f64::MAX),
            "f32" => (8, 23, f32::MAX.into()),
            "tf32" => (8, 10, f32::from_bits(0x7f7f_e000).into()),
            "bf16" => (8, 7, bf16::MAX.into()),
            "f16" => (5, 10, 65504.0),
            "f8e5m2" => (5, 2, 57344.0),
            "f8e4m3" => (4, 3, 448.0),
            "f8e8m0" => (8, 0, two_to(127)),
            "f4e2m1" => (2, 1, 6.0),
            _ => return None,
        };
        Some(Self { name, exponent, mantissa, max })
    }

    fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - 1
    }

    /// The distance between neighbouring values around `x`.
    pub fn ulp(self, x: f64) -> f64 {
        let exponent = (x.abs().to_bits() >> 52) as i32 - 1023;
        two_to(exponent.max(self.mantissa.min(1) - self.bias()) - self.mantissa)
    }

    pub fn decode(self, bits: u64) -> f64 {
        let bits = if self.name == "tf32" { bits >> 13 } else { bits };
        let fraction = (bits & ((1 << self.mantissa) - 1)) as f64 * two_to(-self.mantissa);
        let exponent = (bits >> self.mantissa) as i32 & ((1 << self.exponent) - 1);
        let magnitude = match exponent {
            0 if self.mantissa > 0 => fraction * two_to(1 - self.bias()),
            _ => (1.0 + fraction) * two_to(exponent - self.bias()),
        };
        let magnitude = match magnitude > self.max {
            true if fraction == 0.0 && self.mantissa > 0 => f64::INFINITY,
            true => f64::NAN,
            false => magnitude,
        };
        if bits >> (self.exponent + self.mantissa) == 1 { -magnitude } else { magnitude }
    }

    /// The value that `x` rounds to. Formats of a byte or less saturate.
    pub fn round(self, x: f64, round: Round) -> f64 {
        let saturates = self.exponent + self.mantissa <= 8;
        if x.is_nan() || (x.is_infinite() && !saturates) {
            return x;
        }
        let x = if saturates { x.clamp(-self.max, self.max) } else { x };
        let units = x / self.ulp(x);
        let rounded = self.ulp(x)
            * match round {
                Round::Even => units.round_ties_even(),
                Round::Away => units.round(),
                Round::Zero => units.trunc(),
                Round::Down => units.floor(),
                Round::Up => units.ceil(),
            };
        let inward = round == Round::Zero || round == if x > 0.0 { Round::Down } else { Round::Up };
        match rounded.abs() > self.max {
            true => if inward { self.max } else { f64::INFINITY }.copysign(x),
            false => rounded,
        }
    }

    /// The bits of the value nearest to `x`, by bisection.
    pub fn encode(self, x: f64) -> u64 {
        let (width, shift) = (self.exponent + self.mantissa, 13 * u32::from(self.name == "tf32"));
        let wanted = self.round(x, Round::Even).abs();
        let mut bits = 0u64;
        for bit in (0..width).rev() {
            if wanted.is_nan() || self.decode((bits | 1 << bit) << shift) <= wanted {
                bits |= 1 << bit;
            }
        }
        (bits | u64::from(x.is_sign_negative()) << width) << shift
    }
}

/// The `T` for a small whole number, or for a float the nearest to any number.
pub fn make<T: Element>(x: f64) -> T {
    T::from_lane(Format::named(T::NAME).map_or(x as i64 as u64, |format| format.encode(x)))
}

pub fn make_all<T: Element>(values: &[f64]) -> Vec<T> {
    values.iter().map(|&x| make(x)).collect()
}

pub fn value<T: Element>(x: T) -> f64 {
    match Format::named(T::NAME) {
        Some(format) => format.decode(x.to_lane()),
        None => x.to_string().parse().unwrap_or(x.to_lane() as f64),
    }
}

pub fn values<T: Element, const R: usize>(tensor: &Tensor<T, R>) -> Vec<f64> {
    tensor.to_vec().unwrap().into_iter().map(value).collect()
}

/// Whether two floats are the same number, with the same sign, or both NaN.
pub fn identical(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

/// Seeded whole numbers from `range`.
pub fn whole_numbers(len: usize, range: std::ops::Range<i32>, seed: u64) -> Vec<f64> {
    let mut generator = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| generator.i32(range.clone()).into()).collect()
}

/// Bit patterns around each limit of an integer of `bits` bits.
pub fn integer_edges(bits: u32) -> Vec<u64> {
    let top = 1u64 << (bits - 1);
    let small = [0, 1, 2, 3, 7, bits.into(), 200, -1, -2, -7].map(|x: i64| x as u64);
    small.into_iter().chain([top - 1, top, top + 1, top >> 1]).collect()
}

#[test]
fn the_formats_agree_with_rust_and_half() {
    let mut generator = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let x = (generator.f64() - 0.5) * two_to(generator.i32(-160..140));
        let single = x as f32;
        assert_eq!(make::<f64>(x).to_bits(), x.to_bits());
        assert_eq!(make::<f32>(x).to_bits(), single.to_bits());
        assert_eq!(make::<f16>(single.into()).to_bits(), f16::from_f32(single).to_bits());
        assert_eq!(make::<bf16>(single.into()).to_bits(), bf16::from_f32(single).to_bits());
        assert!(identical(value(single), single.into()));
    }
}
