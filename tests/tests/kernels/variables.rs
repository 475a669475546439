//! The macros announce each variable, for debuggers and traces. That must not make rustc refuse a body.
//! What is then shown is tested through `cargo cutile trace`.
#![deny(warnings)]

use cutile_runtime::prelude::*;
use std::mem;

#[derive(Clone, Copy)]
enum Mode {
    Double,
}

#[tile_fn]
fn scaled(x: i32, mode: Option<Mode>) -> i32 {
    match mode {
        Some(Mode::Double) => 2 * x,
        None => x,
    }
}

/// It is not `Copy`, so these methods take it away.
#[tile_struct]
struct Pair {
    left: i32,
    right: i32,
}

#[tile_fn]
impl Pair {
    fn reverse(self) -> Self {
        Self { left: self.right, right: self.left }
    }

    fn take(self) -> i32 {
        self.left - self.right
    }

    fn left_mut(&mut self) -> &mut i32 {
        &mut self.left
    }
}

#[tile_kernel]
fn awkward(y: Out<i32, S![1]>, x: i32) {
    // The types of these are decided later, and are none that a debugger could show.
    let none = None;
    let modes = (None, [None; 2]);
    let apply = |mode| scaled(x, mode);
    let unscaled = scaled(x, none) + scaled(x, modes.0) + scaled(x, modes.1[0]);
    let doubled = apply(Some(Mode::Double));

    // One field is assigned while another is borrowed.
    let mut pair = Pair { left: 1, right: 2 };
    let right = &mut pair.right;
    pair.left = 10;
    *right += mem::replace(&mut pair.left, 20);
    *pair.left_mut() += 1;
    pair = pair.reverse();
    let difference = pair.take();

    #[cfg(any())]
    let absent = 1;
    #[expect(unused_variables)]
    let expected = 1;
    #[allow(unused_variables)]
    let allowed = 1;
    let r#type = 100;
    let None = none else { return };
    y.store(Tile::zeros() + (unscaled + doubled + difference + r#type));
}

#[test]
fn bodies_compile_whatever_they_do_with_their_variables() {
    let device = Device::cpu();
    let mut y = device.zeros([1]).unwrap();
    awkward(&mut y, 3).launch(&device).unwrap();
    assert_eq!(y.to_vec().unwrap(), [9 + 6 + (12 - 21) + 100]);
}
