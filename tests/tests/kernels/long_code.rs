//! Code of the size that a generator writes: long chains, many variables and large tables.
//!
//! Each body is written once, and becomes both a helper and the plain Rust that checks it.

use cutile_runtime::{Fits, prelude::*};

/// Defines `name::helper` and `name::plain`.
macro_rules! both {
    ($name:ident($x:ident) $($body:tt)*) => {
        mod $name {
            #[super::tile_fn]
            pub fn helper($x: i32) -> i32 { $($body)* }
            #[allow(unused_parens, clippy::all)]
            pub fn plain($x: i32) -> i32 { $($body)* }
        }
    };
}

/// Calls `$define!` with 2^n copies of `$items`, where n is the number of `*`s.
macro_rules! doubled {
    ($define:ident [] $($items:tt)*) => { $define!($($items)*); };
    ($define:ident [* $($stars:tt)*] $($items:tt)*) => { doubled!($define [$($stars)*] $($items)* $($items)*); };
}

/// Calls `$define!` with the numbers from 0 to 255.
macro_rules! bytes {
    ($define:ident) => { $define!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23
        24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47
        48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64 65 66 67 68 69 70 71
        72 73 74 75 76 77 78 79 80 81 82 83 84 85 86 87 88 89 90 91 92 93 94 95
        96 97 98 99 100 101 102 103 104 105 106 107 108 109 110 111 112 113 114 115 116 117 118 119
        120 121 122 123 124 125 126 127 128 129 130 131 132 133 134 135 136 137 138 139 140 141 142 143
        144 145 146 147 148 149 150 151 152 153 154 155 156 157 158 159 160 161 162 163 164 165 166 167
        168 169 170 171 172 173 174 175 176 177 178 179 180 181 182 183 184 185 186 187 188 189 190 191
        192 193 194 195 196 197 198 199 200 201 202 203 204 205 206 207 208 209 210 211 212 213 214 215
        216 217 218 219 220 221 222 223 224 225 226 227 228 229 230 231 232 233 234 235 236 237 238 239
        240 241 242 243 244 245 246 247 248 249 250 251 252 253 254 255
    ); };
}

macro_rules! operators {
    ($($n:tt)*) => {
        // 2,048 terms. Their order matters, since `-` does not associate.
        both!(sum(x) let y = x * 3; 1 $(- x $n y)*);
    };
}
doubled!(operators [* * * * * * * * * *] +);

macro_rules! tables {
    ($($n:tt)*) => {
        both!(integers(x) [$($n),*][x as usize * 7 % 2560]);
    };
}
doubled!(tables [* * * * * * * * *] 3 1 4 15 926);

macro_rules! chains {
    ($($n:literal)*) => {
        both!(arms(x) match x { $($n => x * $n + 1,)* _ => -1 });
        both!(conditions(x) ($(x != 2 * $n &&)* x > 0) as i32);
        both!(choices(x) match x - 20 { $($n)|* | -3 | 300..=310 => 1, _ => 0 });
        both!(let_chain(x) if let Some(y) = Some(x) && y > 20 { y } else { 0 $(^ $n)* });
        both!(inner_item(x)
            const fn first_free() -> i32 {
                let mut i = 0;
                loop {
                    $(if i == $n { i += 1 } else)* { break }
                }
                i
            }
            x + const { first_free() }
        );
        both!(jumps(x)
            let mut total = 0;
            for i in x - 3..x + 3 {
                if i < 0 { continue } $(else if i == $n { total += $n })* else if i == 257 { break }
                total += 1;
            }
            total
        );
    };
}
bytes!(chains);

macro_rules! variables {
    ($($name:ident)*) => {
        both!(variables(x)
            let mut last = x;
            $(last += 1; let mut $name = last;)*
            for i in 0..x % 5 {
                $($name += i; last = (last + $name) % 1000;)*
                if last % 3 == 0 { break }
            }
            last $(^ $name)*
        );
    };
}
variables! {
    a0 a1 a2 a3 a4 a5 a6 a7 a8 a9 b0 b1 b2 b3 b4 b5 b6 b7 b8 b9
    c0 c1 c2 c3 c4 c5 c6 c7 c8 c9 d0 d1 d2 d3 d4 d5 d6 d7 d8 d9
    e0 e1 e2 e3 e4 e5 e6 e7 e8 e9 f0 f1 f2 f3 f4 f5 f6 f7 f8 f9
    g0 g1 g2 g3 g4 g5 g6 g7 g8 g9 h0 h1 h2 h3 h4 h5 h6 h7 h8 h9
    i0 i1 i2 i3 i4 i5 i6 i7 i8 i9 j0 j1 j2 j3 j4 j5 j6 j7 j8 j9
    k0 k1 k2 k3 k4 k5 k6 k7 k8 k9 l0 l1 l2 l3 l4 l5 l6 l7 l8 l9
    m0 m1 m2 m3 m4 m5 m6 m7 m8 m9 n0 n1 n2 n3 n4 n5 n6 n7 n8 n9
}

both!(typed_tables(x)
    let i = x as usize % 17;
    let floats = [0.1, -2.5, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 1.5, 1e3, 2.0, 3.5, 4.5, 5.5, 6.5, 0.7];
    let small = [250u8, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 255];
    let wide: [i64; 17] = [0, -1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, -5_000_000_000];
    (floats[i] * 10f32) as i32 + small[i].wrapping_add(9) as i32 + (wide[i] / 1000 + wide[i] % 7) as i32
);

both!(nested_choices(x)
    match (x % 32, x % 2) {
        ((((0 | 1) | (2 | 3)) | ((4 | 5) | (6 | 7))) | (((8 | 9) | (10 | 11)) | (13 | 15 | 17 | 19 | 31)), 1) => 1,
        ((2 | (4 | 20..=24)), _) => 2,
        _ => 3,
    }
);

#[tile_fn]
fn too_great(i: usize) -> u8 {
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 256][i]
}

#[tile_kernel]
fn with_many_arms(y: Out<i32, S![1]>) {
    y.store(Tile::splat(arms::helper(y.load().item())));
}

#[tile_fn]
fn shifted(rows: Tile<u32, S![4, 1]>, amounts: Tile<u8, S![1, 8]>) -> [Tile<u32, S![4, 8]>; 2] {
    [rows >> amounts, shifted_left(rows.broadcast(), amounts)]
}

/// An amount that fits a tile leaves its shape as it is, in generic code too.
#[tile_fn]
fn shifted_left<D: Shape, A: Fits<Tile<u32, D>, Element = u8>>(
    t: Tile<u32, D>,
    by: A,
) -> Tile<u32, D> {
    t << by
}

/// Asserts that a helper agrees with its plain twin.
macro_rules! check {
    ($device:ident, $($name:ident)*) => {$(
        for x in [0, 1, 3, 16, 17, 19, 20, 22, 63, 64, 65, 130, 254, 255, 256, 275, 276, 325, 510, 512] {
            let found = $device.eval($name::helper, x)?;
            assert_eq!(found, $name::plain(x), "{}({x})", stringify!($name));
        }
    )*};
}

tests::on_both_devices! {
    fn long_chains_of_operators_keep_their_order(device) {
        check!(device, sum conditions);
    }

    fn long_chains_of_branches_do_not_nest(device) {
        check!(device, arms let_chain inner_item jumps);
    }

    fn a_loop_assigns_140_variables(device) {
        check!(device, variables);
    }

    fn long_arrays_of_literals_keep_their_values_and_types(device) {
        check!(device, integers typed_tables);
        let refusal = device.eval(too_great, 0).unwrap_err().to_string();
        assert!(refusal.contains("256 does not fit in `u8`") && refusal.contains("14, 15, 256]"), "{refusal}");
    }

    fn or_patterns_nest_and_have_many_cases(device) {
        check!(device, choices nested_choices);
    }

    fn both_sides_of_a_shift_broadcast(device) {
        let rows = [1, 0xF0, 0x8000_0001, 12345];
        let amounts = [0, 1, 2, 3, 4, 8, 16, 31];
        let table = |shift: fn(u32, u8) -> u32| {
            Vec::from_iter(rows.into_iter().flat_map(|row| amounts.map(|by| shift(row, by))))
        };
        let expected = [table(|row, by| row >> by), table(|row, by| row << by)];
        assert_eq!(device.eval(shifted, (rows.into(), amounts.into()))?, expected);
    }
}

#[test]
fn tileiras_takes_a_match_of_256_arms() -> Result<(), Error> {
    let compiled = with_many_arms(&mut Device::cpu().zeros([1])?).compile_for("sm_90")?;
    assert!(compiled.cubin().starts_with(b"\x7fELF"));
    Ok(())
}
