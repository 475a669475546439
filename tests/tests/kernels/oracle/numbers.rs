//! Operators, casts, literals and the methods of numbers.

const LIMIT: i32 = 100;
const TABLE: [u32; 4] = [3, 1, 4, 1];
const PAIR: (i32, f32) = (7, 0.25);

bodies! {
    mod operators;
    fn add_sub_mul_i32(a: i32, b: i32) -> [i32; 4] { [a + b, a - b, a * b, -a] }
    fn add_sub_mul_u8(a: u8, b: u8) -> [u8; 3] { [a + b, a - b, a * b] }
    fn add_sub_mul_i16(a: i16, b: i16) -> [i16; 4] { [a + b, a - b, a * b, -a] }
    fn add_sub_mul_u64(a: u64, b: u64) -> [u64; 3] { [a + b, a - b, a * b] }
    fn divide_i32(a: i32, b: i32) -> i32 { a / b }
    fn remainder_i32(a: i32, b: i32) -> i32 { a % b }
    fn divide_i8(a: i8, b: i8) -> (i8, i8) { (a / b, a % b) }
    fn divide_u16(a: u16, b: u16) -> (u16, u16) { (a / b, a % b) }
    fn divide_i64(a: i64, b: i64) -> (i64, i64) { (a / b, a % b) }
    fn divide_usize(a: usize, b: usize) -> (usize, usize) { (a / b, a % b) }
    fn divide_by_constants(a: i32, b: u32) -> ([i32; 4], [u32; 2]) { ([a / 7, a % -3, a / 8, a / -1], [b / 10, b % 16]) }
    fn unused_division_still_panics(a: i32, b: i32) -> i32 { let _ = a / b; a }
    fn bitwise(a: i32, b: i32) -> [i32; 4] { [a & b, a | b, a ^ b, !a] }
    fn bitwise_bools(a: bool, b: bool) -> [bool; 6] { [a & b, a | b, a ^ b, !a, a < b, a >= b] }
    fn shifts_signed(a: i32, n: u32) -> (i32, i32) { (a << n, a >> n) }
    fn shifts_by_other_types(a: u8, n: i64, m: i8) -> (u8, u8, u64) { (a << n, a >> m, (n as u64) >> m) }
    fn shifts_of_literals(n: u32) -> (i32, u64) { (1 << n, 1 << n) }
    fn compare_signed(a: i8, b: i8) -> [bool; 6] { [a < b, a <= b, a > b, a >= b, a == b, a != b] }
    fn compare_unsigned(a: u64, b: u64) -> [bool; 6] { [a < b, a <= b, a > b, a >= b, a == b, a != b] }
    fn compare_floats(a: f32, b: f32) -> [bool; 7] { [a < b, a <= b, a > b, a >= b, a == b, a != b, !(a < b)] }
    fn compare_tuples(a: i32, b: i32, c: f32) -> [bool; 3] { [(a, b) < (b, a), (c, a) >= (c, b), [a, b] != [b, a]] }
    fn compound(a: i32, b: i32) -> i32 {
        let mut x = a;
        x += b; x *= 3; x -= 7; x ^= b; x <<= 2; x |= 5; x >>= 1; x &= !8; x /= 3; x %= 1000;
        x
    }
    fn precedence(a: i32, b: i32, c: i32) -> i32 { a + b * c - (a - b) * -c & a | b ^ c << 2 + 1 }
    fn operands_by_reference(a: i32, b: i32) -> (i32, bool) { let (p, q) = (&a, &b); (p + q * 2 - *p + (a & q), p < q) }
    fn left_operand_is_read_first(a: i32) -> i32 { let mut x = a; x + { x = 5; x } * x }
    fn right_of_compound_is_read_first(a: i32) -> i32 { let mut x = a; x += { x *= 2; 1 }; x }
    fn float_arithmetic(a: f32, b: f32) -> [f32; 6] { [a + b, a - b, a * b, a / b, -a, a * b + a] }
    fn double_arithmetic(a: f64, b: f64) -> [f64; 6] { [a + b, a - b, a * b, a / b, -a, a - b * a] }
    fn float_remainder(a: i16, b: i16) -> f32 { (a as f32 / 4.0) % (b as f32 / 8.0) }
    fn float_identities_do_not_fold(a: f32) -> [f32; 5] { [a + 0.0, a * 0.0, a - a, 0.0 - a, a / a] }
}

bodies! {
    mod casts;
    helpers {
        fn twice_plus_one<T: Generic>(x: T) -> T { x.affine() }
        trait Generic: Copy { fn affine(self) -> Self; }
        impl Generic for u8 { fn affine(self) -> Self { 2 * self + 1 } }
        impl Generic for f64 { fn affine(self) -> Self { 2.0 * self + 1.0 } }
    }
    fn narrowing(a: i64) -> ((i8, u8), (i16, u16), (i32, u32)) { ((a as i8, a as u8), (a as i16, a as u16), (a as i32, a as u32)) }
    fn widening_signed(a: i8) -> (u16, u32, u64) { (a as u16, a as u32, a as u64) }
    fn widening_unsigned(a: u32, b: u8) -> (i64, isize, i16) { (a as i64, a as isize, b as i16) }
    fn chains_of_casts(a: i32) -> (usize, i64) { (a as u8 as i8 as usize, a as u32 as usize as i16 as i64) }
    fn bool_to_integer(a: bool) -> (i8, u64, i32) { (a as i8, a as u64, -(a as i32)) }
    fn f32_to_small(a: f32) -> ((i8, u8), (i16, u16)) { ((a as i8, a as u8), (a as i16, a as u16)) }
    fn f32_to_large(a: f32) -> ((i32, u32), (i64, u64)) { ((a as i32, a as u32), (a as i64, a as u64)) }
    fn f64_to_integers(a: f64) -> ((i32, u32), (i64, usize), u8) { ((a as i32, a as u32), (a as i64, a as usize), a as u8) }
    fn integers_to_f32(a: i64, b: u32) -> [f32; 4] { [a as f32, a as u64 as f32, b as f32, b as i8 as f32] }
    fn integers_to_f64(a: i64, b: u32) -> [f64; 3] { [a as f64, a as u64 as f64, b as f64] }
    fn between_floats(a: f64, b: f32) -> (f32, f64) { (a as f32, b as f64) }
    fn float_bits(a: u32) -> (f32, u64) { (f32::from_bits(a >> 2), (a as f64).to_bits()) }
    fn from_and_into(a: u8, b: bool) -> (i64, f32, u32) { (i64::from(a), a.into(), u32::from(b)) }
    fn constant_casts() -> ((i32, u8), (f32, u32), i8) { ((3e10 as i32, -1.5 as u8), (16777217 as f32, -1i8 as u32), 200u8 as i8) }
    fn literals_fall_back_to_i32(n: u32) -> i64 { let x = 1; ((x << (n & 31)) + 2147483647) as i64 }
    fn literals_fall_back_to_f64() -> f32 { let x = 0.1; let y = 16777216.0; (x + y - y) as f32 }
    fn literals_take_a_later_type(a: u8) -> u8 { let x = 200; let y = x + 100; y / 2 + a }
    fn literal_forms() -> ([i64; 5], u8, f32) { ([0xff, 0o17, 0b101, 1_000, -9223372036854775808], b'a', 1e-3) }
    fn literals_under_a_cast() -> (u64, u64, i64) { (3_000_000_000 as u64, !0xffff_ffff as u64, -{ 3_000_000_000 } as i64) }
    fn literals_on_either_side(a: f32, b: u16) -> (f32, u16, bool) { (2.0 * a + a / 4.0 - 1.0, 100 - b * 3, 7 < b) }
    fn constants(a: i32) -> (i32, u32, f32) { const LOCAL: i32 = LIMIT * 2; (a % LOCAL + LIMIT + PAIR.0, TABLE[a as usize % 4], PAIR.1) }
    fn associated_constants(a: i32) -> (i32, u32, f32) { (i32::MAX - a, u64::BITS, f32::EPSILON + core::f32::consts::PI) }
    fn inline_constant(a: usize) -> usize { a + const { 3usize.pow(4) } + TABLE.len() }
    fn inline_constants_take_their_type_from_their_use(a: u8, b: f32) -> (u8, f32, [u64; 2]) {
        let chosen = const { if LIMIT > 50 { 6 } else { 2 } };
        (a + chosen, b * const { 1.0 / 3.0 }, [const { 2 + 3 } as u64, const { 1 << TABLE.len() }])
    }
    fn traits_on_numbers(a: u8, b: f64) -> (u8, f64) { (twice_plus_one(a), twice_plus_one(b)) }
}

bodies! {
    mod methods;
    fn min_max(a: i32, b: i32) -> (i32, i32, u32) { (a.min(b), i32::max(a, b), (a as u32).max(b as u32)) }
    fn clamp(a: i16, b: i16, c: i16) -> i16 { a.clamp(b, c) }
    fn abs(a: i32, b: i8) -> (i32, u8, i32) { (a.abs(), b.unsigned_abs(), a.signum()) }
    fn abs_diff(a: i64, b: i64) -> u64 { a.abs_diff(b) }
    fn div_ceil(a: u32, b: u32) -> (u32, u32) { (a.div_ceil(b), a.div_ceil(16)) }
    fn multiples(a: usize, b: usize) -> (bool, usize) { (a.is_multiple_of(b), a.next_multiple_of(b % 9 + 1)) }
    fn euclid(a: i32, b: i32) -> (i32, i32) { (a.div_euclid(b), a.rem_euclid(b)) }
    fn wrapping(a: i8, b: i8) -> [i8; 5] { [a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), a.wrapping_neg(), a.wrapping_abs()] }
    fn saturating_signed(a: i32, b: i32) -> (i32, i32) { (a.saturating_add(b), a.saturating_sub(b)) }
    fn saturating_unsigned(a: u8, b: u8) -> (u8, u8) { (a.saturating_add(b), a.saturating_sub(b)) }
    fn pow(a: i32, n: u32) -> (i32, i32) { (a.pow(n), a.pow(3)) }
    fn count_bits(a: u64, b: i8) -> [u32; 6] { [a.count_ones(), a.leading_zeros(), a.trailing_zeros(), b.count_zeros(), b.leading_zeros(), b.trailing_zeros()] }
    fn rotate(a: i16, n: u32) -> [i16; 4] { [a.rotate_left(n), a.rotate_right(n), a.wrapping_shl(n), a.wrapping_shr(n)] }
    fn powers_of_two(a: u32) -> (bool, u32) { (a.is_power_of_two(), (a >> 1).next_power_of_two()) }
    fn ilog2(a: i32) -> u32 { a.ilog2() }
    fn signs(a: i64) -> (bool, bool) { (a.is_negative(), a.is_positive()) }
    // Rust leaves the order of the two zeros open, so the sum makes them one.
    fn float_min_max(a: f32, b: f32) -> (f32, f32) { (a.min(b) + 0.0, a.max(b) + 0.0) }
    fn float_clamp(a: f32, b: f32, c: f32) -> f32 { a.clamp(b, c) + 0.0 }
    fn rounding(a: f32) -> [f32; 6] { [a.floor(), a.ceil(), a.trunc(), a.round(), a.round_ties_even(), a.fract()] }
    fn rounding_doubles(a: f64) -> [f64; 3] { [a.trunc(), a.round(), a.round_ties_even()] }
    fn float_signs(a: f32, b: i32) -> [f32; 3] { [a.abs(), a.signum(), a.copysign(b as f32)] }
    fn float_classes(a: f64) -> [bool; 4] { [a.is_nan(), a.is_finite(), a.is_infinite(), !a.is_nan() && a.is_sign_negative()] }
    fn exact_functions(a: f32, b: f32, c: f32) -> [f32; 3] { [a.sqrt(), a.mul_add(b, c), a.recip()] }
    fn float_euclid(a: i16, b: i8) -> (f32, f32) { ((a as f32).rem_euclid(b as f32), (a as f32).div_euclid(b as f32)) }
    fn range_contains(a: i32, b: i32) -> (bool, bool) { ((0..b).contains(&a), (-2..=2).contains(&a)) }
}
