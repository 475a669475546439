use candle_core::{Device, Result, Tensor, Var};

#[test]
fn the_values_and_the_gradient_are_those_of_candles_own_operations() -> Result<()> {
    let x = Var::new(&[-3f32, -0.5, 0.0, 2.0], &Device::cuda_if_available(0)?)?;
    let ours = my_project::quick_gelu(&x)?;
    let theirs = x.div(&(x.affine(-1.702, 0.0)?.exp()? + 1.0)?)?;
    assert!(distance(&ours, &theirs)? < 1e-5);

    let gradient = |y: &Tensor| Result::Ok(y.backward()?.remove(&x).expect("`y` depends on `x`"));
    assert!(distance(&gradient(&ours)?, &gradient(&theirs)?)? < 1e-5);
    Ok(())
}

fn distance(a: &Tensor, b: &Tensor) -> Result<f32> {
    (a - b)?.abs()?.sum_all()?.to_scalar()
}
