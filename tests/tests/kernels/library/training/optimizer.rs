use crate::library::{expect, input};
use cutile_kernels::{self as kernels, AdamState, AdamW};
use cutile_runtime::prelude::*;

/// One weight and its running means, by the algorithm of Loshchilov and Hutter.
fn reference_step([w, m, v]: &mut [f64; 3], g: f64, step: i32) {
    *w -= 0.1 * 0.2 * *w;
    *m = 0.8 * *m + 0.2 * g;
    *v = 0.95 * *v + 0.05 * g * g;
    *w -=
        0.1 * (*m / (1.0 - 0.8f64.powi(step))) / ((*v / (1.0 - 0.95f64.powi(step))).sqrt() + 1e-3);
}

tests::on_both_devices! {
    fn a_list_longer_than_one_launch_follows_the_algorithm(device) {
        let lengths = Vec::from_iter((0..35).map(|i| [5, 0, 2048, 4500, 1][i % 5]));
        let mut weights = Vec::new();
        let mut expected = Vec::new();
        for (seed, &length) in (0..).zip(&lengths) {
            let (tensor, values) = input::<f32, 1>(device, [length], seed)?;
            weights.push(tensor);
            expected.extend(values.into_iter().map(|w| [w, 0.0, 0.0]));
        }
        let mut state = AdamState::new(device, &weights)?;
        let settings = AdamW::new(0.1).betas(0.8, 0.95).epsilon(1e-3).weight_decay(0.2);
        for step in 1..=3 {
            let seeds = (100 * step as u64..).zip(&lengths);
            let made = seeds.map(|(seed, &length)| input::<f16, 1>(device, [length], seed));
            let (gradients, values): (Vec<_>, Vec<_>) = made.collect::<Result<_, _>>()?;
            kernels::adamw(device, (&mut weights, &mut state), &gradients, settings)?;
            expected.iter_mut().zip(values.concat()).for_each(|(state, g)| reference_step(state, g, step));
        }
        let mut expected = expected.iter().map(|[w, ..]| *w);
        for weight in &weights {
            expect(weight, expected.by_ref().take(weight.len()))?;
        }
    }

    fn steps_too_small_for_bf16_add_up_until_the_weight_is_replaced(device) {
        let mut weights = [device.full([3], bf16::ONE)?];
        let gradients = [device.full([3], bf16::ONE)?];
        let mut state = AdamState::new(device, &weights)?;
        // With a constant gradient, each step is the learning rate. That is an eighth of a `bf16`'s last place.
        let settings = AdamW::new(1.0 / 2048.0).weight_decay(0.0);
        for _ in 0..32 {
            kernels::adamw(device, (&mut weights, &mut state), &gradients, settings)?;
        }
        assert_eq!(weights[0].to_vec()?, [bf16::from_f32(1.0 - 1.0 / 64.0); 3]);

        weights[0].fill(bf16::from_f32(5.0))?;
        kernels::adamw(device, (&mut weights, &mut state), &gradients, settings)?;
        assert_eq!(weights[0].to_vec()?, [bf16::from_f32(5.0); 3]);
    }
}
