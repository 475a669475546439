//! Tuples, arrays, structs and references.

use std::ops::{Add, AddAssign, Mul, Neg};

bodies! {
    mod arrays;
    fn tuple_fields(a: i32, b: f32) -> (i32, f32) { let mut t = (a, (b, 1u8)); for _ in 0..3 { if t.0 > 0 { t.1.0 *= 2.0; } t.0 -= t.1.1 as i32; } (t.0, t.1.0) }
    fn destructuring_let(a: i32, b: i32) -> i32 { let ((x, _), [y, .., z], &w) = ((a, b), [b, 1, 2, a], &b); x + y * z - w }
    fn destructuring_assignment(a: i32, b: i32) -> [i32; 3] { let (mut x, mut y, mut z) = (a, b, 0); if a > b { (x, y) = (y, x); [z, _] = [x + 1, 0]; (y, ..) = (y * 2, 1, 2); } [x, y, z] }
    fn read_at(i: usize, a: i32) -> i32 { [a, 2, 3, a * 2, 5][i] }
    fn write_at(i: usize, a: i32) -> [i32; 4] { let mut v = [1; 4]; v[i] = a; v }
    fn constant_index_past_the_end(a: i32) -> i32 { let v = [a; 2]; let i = 2; if a == 1 { v[i] } else { v[i - 1] } }
    fn histogram(a: u64) -> [u8; 4] { let mut h = [0; 4]; for i in 0..32 { h[(a >> 2 * i) as usize & 3] += 1; } h }
    fn matrix(i: usize, j: usize) -> [[u8; 3]; 2] { let mut m = [[1, 2, 3], [4, 5, 6]]; m[i % 2][j % 4] *= m[j % 2][i % 3]; m[1][i % 3] += 1; m }
    fn array_of_tuples(i: usize, a: f32) -> (i32, f32) { let mut v = [(1, a), (2, 0.5)]; v[i & 1].0 += 5; v[i >> 1 & 1] }
    fn index_within_an_index(i: usize) -> [usize; 3] { let mut v = [2, 0, 1]; v[v[i % 3]] = v[v[v[0]]] + 5; v }
    fn value_before_index(a: usize) -> ([usize; 4], usize) { let (mut v, mut i) = ([0; 4], a % 2); v[{ i += 1; i }] = { i += 1; i * 10 }; (v, i) }
    fn swap_by_assignment(i: usize, j: usize) -> [i32; 4] { let mut v = [1, 2, 3, 4]; (v[i % 4], v[j % 4]) = (v[j % 4], v[i % 4] + 10); v }
    fn insertion_sort(a: u32) -> [u8; 4] {
        let mut v = [a as u8, (a >> 8) as u8, (a >> 16) as u8, (a >> 24) as u8];
        for i in 1..v.len() { let mut j = i; while j > 0 && v[j - 1] > v[j] { let t = v[j]; v[j] = v[j - 1]; v[j - 1] = t; j -= 1; } }
        v
    }
    fn binary_search(a: u8) -> usize { let v = [1, 3, 4, 9, 27, 200]; let (mut lo, mut hi) = (0, v.len()); while lo < hi { let mid = (lo + hi) / 2; if v[mid] < a { lo = mid + 1 } else { hi = mid } } lo }
    fn iterate(a: i32, b: i32) -> i32 { let v = [a, b, 3]; let mut s = 0; for x in v { s = s * 3 + x; } for &x in v.iter().rev() { s ^= x; } for x in &v[1..] { s += x; } s }
    fn enumerate_and_zip(a: i32, b: i32) -> i32 { let mut s = 0; for (i, (x, y)) in [a, b].into_iter().zip([5, 7]).enumerate() { if x > y { s += x * i as i32; } } s }
    fn iterate_mutably(a: i32, b: i32) -> [i32; 3] { let mut v = [a, b, 3]; for x in &mut v { if *x > 2 { *x -= 1; } } for (i, x) in v.iter_mut().enumerate() { *x += i as i32; } v }
    fn map_fold_sum(a: i32, b: i32) -> (i32, i32) { let v = [a, b, 3].map(|x| if x < 0 { -x } else { x * 2 }); (v.into_iter().fold(1, |p, x| p * x), v.into_iter().sum()) }
    fn copies_are_apart(a: i32) -> ([i32; 2], [i32; 2]) { let mut v = [a, 1]; let w = v; if a > 0 { v[1] = 9; v.reverse(); } (v, w) }
    fn mutable_reference(a: i32) -> i32 { let mut x = a; let r = &mut x; if a > 0 { *r += 1; } for i in 0..3 { *r *= i + 1; } x }
    fn references_to_parts(a: i32) -> (i32, i32) { let mut t = (a, 1); let (p, q) = &mut t; if a > 0 { *p += 1; } else { *q = *p; } let (ref mut r, _) = t; while *r & 3 != 0 { *r += 1; } t }
    fn mem_functions(a: i32, b: i32) -> [i32; 3] { let (mut x, mut y, mut z) = (a, b, 0); if a < b { std::mem::swap(&mut x, &mut y); } else { z = std::mem::replace(&mut x, 5) + std::mem::take(&mut y); } [x, y, z] }
    fn index_arithmetic(a: u16, b: u8) -> usize { let (i, j) = (a as usize, b as usize); (i * 256 + j) / 7 + (j - i) / 3 + (i << 15) % (j + 1) + (i * i * j).min(j - 9) }
}

bodies! {
    mod structs;
    structs {
        #[derive(Clone, Copy, Default)]
        struct V { x: i32, y: i32 }
        #[derive(Clone, Copy)]
        struct Stats { count: u32, best: (f32, usize), last: [V; 2] }
        struct Lcg(u32);
        struct Both<A> { left: A, right: A }
    }
    helpers {
        impl V {
            const SCALE: i32 = 3;
            fn new(x: i32, y: i32) -> Self { Self { x, y } }
            fn dot(&self, other: &V) -> i32 { self.x * other.x + self.y * other.y }
            fn order(&mut self) { if self.x <= self.y { return; } (self.x, self.y) = (self.y, self.x); }
            fn scaled(mut self, n: u8) -> Self { for _ in 0..n % 4 { self.x *= Self::SCALE; } self }
            fn bump(&mut self, by: i32) -> &mut Self { self.x += by; self }
            fn pair(self) -> (i32, i32) { (self.x, self.y) }
        }
        impl Add for V { type Output = V; fn add(self, o: V) -> V { V::new(self.x + o.x, self.y + o.y) } }
        impl Mul<i32> for V { type Output = V; fn mul(self, k: i32) -> V { V::new(self.x * k, self.y * k) } }
        impl Neg for V { type Output = V; fn neg(self) -> V { self * -1 } }
        impl AddAssign for V { fn add_assign(&mut self, o: V) { if o.x != 0 { *self = *self + o; } } }
        impl From<i32> for V { fn from(x: i32) -> V { V { x, y: 1 } } }
        impl Lcg {
            fn next(&mut self) -> u32 { self.0 = self.0 * 1664525 + 1013904223; self.0 >> 24 }
            fn below(&mut self, n: u32) -> u32 { loop { let x = self.next(); if x < n { return x; } } }
        }
        trait Area {
            fn area(&self) -> i32;
            fn capped(&self, cap: i32) -> i32 { if self.area() > cap { return cap; } self.area() }
        }
        impl Area for V { fn area(&self) -> i32 { self.x * self.y } }
        impl Area for i32 { fn area(&self) -> i32 { *self * *self } fn capped(&self, _: i32) -> i32 { 1 } }
        fn total(a: &impl Area, b: &dyn Area) -> i32 { a.capped(50) + b.capped(9) }
    }
    fn field_assignment(a: i32, b: i32) -> (i32, i32) { let mut p = V { x: a, y: b }; if a > b { p.x = 0; } else { p.y += p.x; } p.pair() }
    fn whole_assignment(a: i32) -> (i32, i32) { let mut p = V::default(); for i in 0..a & 3 { p = V { x: p.y + i, ..p }; p.y += 2; } p.pair() }
    fn struct_from_a_branch(a: i32) -> i32 { let V { x, y: other } = if a > 0 { V::new(a, 1) } else { V::from(a) * 2 }; x - other }
    fn struct_destructuring_assignment(a: i32) -> (i32, i32) { let (mut x, mut z) = (0, 0); if a > 1 { V { x, y: z } = V::new(a, 4); } (x, z) }
    fn nested_fields(a: f32, b: f32) -> (u32, (f32, usize), i32) {
        let mut s = Stats { count: 0, best: (f32::NEG_INFINITY, 9), last: [V::default(); 2] };
        let v = [a, b, 1.0];
        for i in 0..3 { if v[i] > s.best.0 { s.best = (v[i], i); s.count += 1; s.last[i % 2].x += 1; } }
        (s.count, s.best, s.last[0].x)
    }
    fn shared_methods(a: i32, b: i32) -> i32 { let p = V::new(a, b); if a > 0 { p.dot(&p) } else { V::dot(&p, &V::new(1, 2)) } }
    fn mutating_method(a: i32, b: i32) -> (i32, i32) { let mut p = V::new(a, b); if a != 1 { p.order(); } p.pair() }
    fn method_takes_mut_self(a: i32, n: u8) -> (i32, i32) { let p = V::new(a, 1); (p.scaled(n).x, p.x) }
    fn chained_methods(a: i32) -> (i32, i32) { let mut p = V::new(a, 4); for i in 0..2 { p.bump(i).bump(2).order(); } p.pair() }
    fn operators(a: i32, b: i32) -> (i32, i32) { let mut p = V::new(a, b); for i in 0..3 { p += -(p * i) + V::new(b, 1); } p.pair() }
    fn struct_that_is_not_copy(a: u32) -> (u32, u32) { let mut g = Lcg(a); let mut s = 0; while g.next() > 60 { s += g.below(128); } (s, g.0) }
    fn generic_struct(a: u8) -> (u8, u8) { let mut b = Both { left: a, right: 1 }; while b.left > b.right { b.left /= 2; b.right += 1; } (b.left, b.right) }
    fn traits(a: i32, b: i32) -> i32 { total(&V::new(a, b), &b) + total(&a, &V::new(b, 2)) }
    fn array_of_structs(i: usize, a: i32) -> (i32, i32) { let mut v = [V::new(1, 2), V::new(a, 4)]; v[i % 2] += V::new(a, 1); v[i / 2 % 2].pair() }
    fn compound_assignment_to_a_struct_finds_its_place_first(a: i32) -> (i32, i32) { let (mut v, mut i) = ([V::new(1, 2); 2], 0); v[i] += { i += 1; V::new(a, 1) }; (v[0].x, v[1].x) }
    fn compound_assignment_to_a_number_takes_its_value_first(a: i32) -> [i32; 2] { let (mut v, mut i) = ([1, 2], 0); v[i] += { i += 1; a }; v }
    fn compound_assignment_with_calls_on_both_sides(a: u32) -> (i32, i32) { let (mut v, mut g) = ([V::new(1, 2); 2], Lcg(a)); v[g.next() as usize % 2] += V::new(g.next() as i32, 1); (v[0].x, v[1].x) }
    fn methods_on_mutable_items(a: i32) -> (i32, i32) { let mut v = [V::new(a, 2), V::new(5, a)]; for p in &mut v { if a > 0 { p.order(); } } (v[0].x, v[1].x) }
    fn reference_to_a_field(a: i32) -> (i32, i32) { let mut p = V::new(a, 2); for i in 0..3 { let y = &mut p.y; if a > i { *y *= 3; } } p.pair() }
    fn mutable_alias_of_a_struct(a: i32) -> (i32, i32) { let mut p = V::new(a, 2); let q = p.bump(1); if a > 0 { q.y = 7; } p.pair() }
}

bodies! {
    mod generic_compound_assignment;
    helpers {
        fn add_then_step<T: Number + std::ops::AddAssign>(mut v: [T; 2], x: T) -> [T; 2] { let mut i = 0; v[i] += { i += 1; x }; v }
        fn count_then_step<T: Copy>(_: T, x: i32) -> [i32; 2] { let (mut v, mut i) = ([1, 2], 0); v[i] += { i += 1; x }; v }
    }
    fn a_type_parameter_finds_its_place_first(a: i32) -> [i32; 2] { add_then_step([1, 2], a) }
    fn a_number_beside_a_type_parameter_takes_its_value_first(a: i32) -> [i32; 2] { count_then_step(a, a) }
    fn inferred_numbers_take_their_value_first(a: u8) -> [u8; 2] { let (mut v, mut i) = ([1, 2], 0); v[i] *= { i += 1; 5 }; v[0] += a; v }
    fn a_reference_finds_its_place_first(a: i32) -> [i32; 2] { let (mut v, mut i) = ([1, 2], 0); let r = &a; v[i] += { i += 1; r }; v }
}
