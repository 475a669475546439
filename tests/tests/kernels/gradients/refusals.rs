//! What has no derivative is an error on its line.

use cutile_runtime::prelude::*;

type Line = Tile<f32, S![4]>;

#[tile_kernel]
fn differentiate(y: Out<f32, S![4]>, total: Atomic<f32, 1>, case: [Option<u8>; 10]) {
    let case = super::number_of(case);
    let function = |x: Line| match case {
        0 => {
            y.store(x); // case 0
            y.load()
        }
        1 => total.fetch_add([Tile::<usize, S![4]>::iota()], x), // case 1
        2 => x.scan::<0>(0.0, |a, b| a + b),                     // case 2
        3 => (x, x).scan::<0>((1.0, 0.0), |(a, b), (c, d)| (a * c, b * c + d)).1, // case 3
        4 => Tile::from_bits(x.to_bits() & 0x7FFF_FFFF),         // case 4
        5 => x.pack::<S![16]>().unpack(),                        // case 5
        6 => x.to_bits().cast(),                                 // case 6
        7 => vjp(|x| x.sigmoid(), x).1(Tile::splat(1.0)),        // case 7
        8 => with_pullback(|a| a * x, x, |_, dy| dy),            // case 8
        9 if x.at([0]) > 0.0 => y.load() * x,                    // case 9
        10 => vjp(|n| x * n as f32, 3).0,                        // case 10
        11 => *stop_gradient(&x),                                // case 11
        _ => x,
    };
    let (_, pullback) = vjp(function, y.load());
    y.store(pullback(Tile::splat(1.0)));
}

#[test]
fn each_obstacle_is_named_on_its_line() -> Result<(), Error> {
    let device = Device::cpu();
    let mut y = device.zeros([4])?;
    let mut total = device.zeros([4])?;
    let obstacles = [
        "a store",
        "an atomic access",
        "a reduction or scan with a closure",
        "a reduction or scan with a closure",
        "a float that depends on the bits",
        "a float that depends on the bits",
        "a float that depends on the bits",
        "the result of a pullback",
        "a value that the function of `with_pullback` captures",
        "a load from an output",
        "an argument or a result that is not made of",
        "passing a reference",
    ];
    for (case, obstacle) in (0..).zip(obstacles) {
        let kernel = differentiate(&mut y, &mut total, super::bits_of(case));
        let Err(Error::Lower(error)) = kernel.launch(&device) else { panic!("case {case} ran") };
        assert!(error.to_string().starts_with(obstacle), "{error}");
        let (_, line, _) = error.location().unwrap();
        let source = include_str!("refusals.rs").lines().nth(line as usize - 1).unwrap();
        assert!(source.ends_with(&format!("// case {case}")), "{error}");
    }
    Ok(())
}

/// The same ops, where no derivative has to pass through them.
#[tile_fn]
fn harmless(x: Line) -> Line {
    let running = stop_gradient(x).scan::<0>(0.0, |a, b| a + b);
    let is_odd = (x.to_bits() & 1) == 1;
    let _unused = x.reduce::<0>(0.0, |a, b| a + b);
    let magnitude =
        with_pullback(|x| Tile::from_bits(x.to_bits() & 0x7FFF_FFFF), x, |_, dy| dy * x.signum());
    is_odd.select(x, running * magnitude)
}

#[test]
fn an_obstacle_does_no_harm_off_the_path_of_the_derivative() -> Result<(), Error> {
    let slope = tile_closure!(|x: Line| vjp(harmless, x).1(Tile::splat(1.0)));
    assert_eq!(Device::cpu().eval(slope, vec![1.0, -2.0, 4.0, 8.0])?, [1.0, 1.0, 3.0, 11.0]);
    Ok(())
}

fn on_the_host(x: Line) -> Line {
    x
}

#[test]
fn host_code_is_not_differentiated() {
    let slope = tile_closure!(|x: Line| vjp(on_the_host, x).1(x));
    let message = Device::cpu().eval(slope, vec![0.0; 4]).unwrap_err().to_string();
    assert!(message.contains("on_the_host` is host code"), "{message}");
}

/// Squares `x` up to `N` times, with a jump before each.
#[tile_fn]
fn unrolled<const N: usize>(mut x: f32) -> f32 {
    for _ in (0..N).unroll() {
        if x > 10.0 {
            break;
        }
        x *= x;
    }
    x
}

#[test]
fn too_many_jumps_are_a_limit() -> Result<(), Error> {
    let device = Device::cpu();
    assert_eq!(device.eval(tile_closure!(|x: f32| vjp(unrolled::<63>, x).1(1.0)), 2.0)?, 32.0);
    let outcome = device.eval(tile_closure!(|x: f32| vjp(unrolled::<4000>, x).1(1.0)), 2.0);
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("the limit of 64 jumps"), "{message}");
    Ok(())
}
