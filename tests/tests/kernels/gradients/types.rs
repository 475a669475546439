//! What `vjp` takes and gives, and what the code of a pullback is like.

use cutile_runtime::{CpuOptions, prelude::*};

#[tile_struct]
struct Layer<D: Shape> {
    weights: [Tile<f32, D>; 2],
    bias: f32,
}

#[tile_fn]
fn apply<D: Shape>(layer: Layer<D>, x: Tile<f32, D>, gain: Option<f32>) -> (Tile<f32, D>, f32) {
    let y = layer.weights[0] * layer.weights[1] * x + layer.bias;
    (if let Some(gain) = gain { y * gain } else { y }, layer.bias * layer.bias)
}

type Pair = Tile<f32, S![2]>;

#[tile_fn]
fn through_a_struct(x: Pair) -> ([Pair; 3], [f32; 3]) {
    let layer = Layer { weights: [x + 1.0, Tile::splat(2.0)], bias: 3.0 };
    let (_, pullback) = vjp(apply, (layer, x, Some(10.0)));
    let (d_layer, dx, d_gain) = pullback((Tile::splat(1.0), 1.0));
    let (_, alone) = vjp(|layer| layer.bias * 4.0, Layer { weights: [x, x], bias: 0.0 });
    (
        [d_layer.weights[0], d_layer.weights[1], dx],
        [d_layer.bias, d_gain.unwrap_or(0.0), alone(1.0).bias],
    )
}

/// One pullback, called in a loop and in a branch, while what its function captured changes.
#[tile_fn]
fn called_often(x: f32, rounds: u32) -> f32 {
    let mut total = 2.0;
    let (_, pullback) = vjp(|x| x * x * total, x);
    for round in 0..rounds {
        total += if round > 0 { pullback(1.0) } else { pullback(10.0) };
    }
    total
}

#[tile_kernel]
fn product_backward<T: Float + Mma>(
    da: Out<T, S![64, 32]>,
    db: Out<T, S![32, 64]>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 2>,
    dy: &Tensor<f32, 2>,
) {
    let (_, pullback) = vjp(|a, b| a.matmul(b), (a.load_like(&da), b.load_like(&db)));
    let (for_a, for_b) = pullback(dy.tiles::<S![64, 64]>().load([0, 0]));
    da.store(for_a);
    db.store(for_b);
}

/// The derivative by a matrix that is cast to `T` for its product.
#[tile_fn]
fn through_a_cast<T: Mma>(a: Tile<f32, S![16, 16]>, dy: f32) -> f32 {
    let (_, pullback) = vjp(|a| a.cast::<T>().matmul(a.cast::<T>()), a);
    pullback(Tile::splat(dy)).at([3, 5])
}

/// 4,096 terms, of which a sum in `bf16` would lose most.
#[tile_fn]
fn slope_of_many(x: bf16) -> bf16 {
    vjp(|x| Tile::<bf16, S![4096]>::splat(x).abs(), x).1(Tile::splat(1.0))
}

#[tile_kernel]
fn scaled_tanh_backward(d_gate: Out<f32, S![64]>, gate: &Tensor<f32, 1>, dy: &Tensor<f32, 1>) {
    let (_, pullback) = vjp(|gate| gate.tanh() * gate.sum::<0>(), gate.load_like(&d_gate));
    d_gate.store(pullback(dy.load_like(&d_gate)));
}

#[tile_kernel]
fn sum_backward(slope: Out<f32, S![1]>, x: &Tensor<f32, 1>, scale: f32) {
    let tiles = x.tiles::<S![64]>();
    let total = |scale: f32| {
        let mut sums = Tile::<f32, S![64]>::zeros();
        for k in 0..tiles.count(0) {
            sums += (tiles.load([k]) * scale).sin();
        }
        sums.sum::<0>()
    };
    slope.store(Tile::splat(vjp(total, scale).1(Tile::splat(1.0))));
}

#[tile_fn]
fn noisy(x: f32) -> f32 {
    let mut y = x;
    for round in 0..x as u32 {
        println!("round {round}");
        y = with_pullback(
            |y| y * y,
            y,
            |_, dy| {
                println!("back through {y:.0}");
                2.0 * y * dy
            },
        );
    }
    y
}

tests::on_both_devices! {
    fn structs_tuples_arrays_and_options_have_gradients(device) {
        let (tiles, numbers) = device.eval(through_a_struct, vec![1.0, 2.0])?;
        assert_eq!(tiles, [[20.0, 40.0], [20.0, 60.0], [40.0, 60.0]]);
        assert_eq!(numbers, [26.0, 22.0, 4.0]);
    }

    fn a_pullback_can_be_called_many_times(device) {
        assert_eq!(device.eval(called_often, (3.0, 3))?, 2.0 + 120.0 + 12.0 + 12.0);
    }

    fn a_product_of_halves_has_the_transposed_products(device) {
        let whole = |count: usize, period: usize| Vec::from_iter((0..count).map(|i| (i % period) as f32 - 2.0));
        let [a, b, dy] = [whole(50 * 30, 5), whole(30 * 60, 7), whole(50 * 60, 4)];
        let halves = |values: &[f32]| Vec::from_iter(values.iter().copied().map(f16::from_f32));
        let mut da = device.zeros([50, 30])?;
        let mut db = device.zeros([30, 60])?;
        let [left, right] = [device.tensor([50, 30], &halves(&a))?, device.tensor([30, 60], &halves(&b))?];
        product_backward(&mut da, &mut db, &left, &right, &device.tensor([50, 60], &dy)?).launch(device)?;

        let of_a = (0..50 * 30).map(|at| (0..60).map(|j| dy[at / 30 * 60 + j] * b[at % 30 * 60 + j]).sum());
        let of_b = (0..30 * 60).map(|at| (0..50).map(|i| a[i * 30 + at / 60] * dy[i * 60 + at % 60]).sum());
        assert_eq!(da.to_vec()?, halves(&Vec::from_iter(of_a)));
        assert_eq!(db.to_vec()?, halves(&Vec::from_iter(of_b)));
    }

    fn a_small_cotangent_survives_a_product_of_narrow_floats(device) {
        let tiny = 2f32.powi(-30);
        assert_eq!(device.eval(through_a_cast::<f8e4m3>, (vec![0.5; 256], tiny))?, 16.0 * tiny);
        assert_eq!(device.eval(through_a_cast::<tf32>, (vec![0.5; 256], tiny))?, 16.0 * tiny);
    }

    fn the_gradient_of_a_narrow_float_is_summed_in_f32(device) {
        assert_eq!(device.eval(slope_of_many, bf16::ONE)?, bf16::from_f32(4096.0));
    }
}

#[test]
fn the_derivative_of_a_product_multiplies_in_the_type_of_its_factors() -> Result<(), Error> {
    let device = Device::cpu();
    let [a, mut da] = [device.zeros::<bf16, 2>([64, 32])?, device.zeros([64, 32])?];
    let [b, mut db] = [device.zeros([32, 64])?, device.zeros([32, 64])?];
    let dy = device.zeros([64, 64])?;
    let ir = product_backward(&mut da, &mut db, &a, &b, &dy).ir()?;
    assert_eq!(ir.matches("mmaf").count(), 2, "{ir}");
    assert!(ir.contains("tile<64x64xbf16>"), "the cotangent is not rounded: {ir}");
    product_backward(&mut da, &mut db, &a, &b, &dy).compile_for("sm_90")?;
    Ok(())
}

#[test]
fn whole_tiles_need_no_masks_and_the_pullback_is_fused() -> Result<(), Error> {
    let device = Device::cpu();
    let x = device.zeros([64])?;
    let ir = scaled_tanh_backward(&mut device.zeros([64])?, &x, &x).ir()?;
    assert!(!ir.contains("select") && !ir.contains("xi1>"), "{ir}");
    assert!(ir.contains("fma"), "{ir}");
    Ok(())
}

#[test]
fn a_pullback_can_be_built_for_a_debugger() -> Result<(), Error> {
    let device = Device::cpu();
    let mut slope = device.zeros([1])?;
    sum_backward(&mut slope, &device.zeros([200])?, 1.0).debug().compile_for("sm_90")?;
    Ok(())
}

#[test]
fn a_loop_that_only_sums_is_not_replayed() -> Result<(), Error> {
    let device = Device::cpu();
    let ir = sum_backward(&mut device.zeros([1])?, &device.zeros([256])?, 1.0).ir()?;
    assert_eq!(ir.matches("load_view").count(), 1, "{ir}");
    Ok(())
}

#[test]
fn code_that_is_computed_again_does_not_print_again() -> Result<(), Error> {
    let (sender, printed) = std::sync::mpsc::channel();
    let options = CpuOptions::new().on_print(move |text| sender.send(text.to_owned()).unwrap());
    let slope = tile_closure!(|x: f32| vjp(noisy, x).1(1.0));
    assert_eq!(Device::cpu_with(options).eval(slope, 2.0)?, 32.0);
    let expected = "round 0\nround 1\nback through 4\nback through 2\n";
    assert_eq!(printed.try_iter().collect::<String>(), expected);
    Ok(())
}

#[test]
fn a_fault_in_the_pullback_is_on_the_forward_line() {
    let slope = tile_closure!(|x: f32| {
        let (_, pullback) = vjp(|x| x.sqrt(), x); // the forward line
        pullback(0.0)
    });
    let device = Device::cpu_with(CpuOptions::new().check_nan(true));
    let message = device.eval(slope, 0.0).unwrap_err().to_string();
    assert!(message.contains("// the forward line"), "{message}");
}
