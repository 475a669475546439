//! Compares sampled rows of a result with an `f64` reference.

use crate::Outcome;
use cutile_runtime::prelude::*;

/// Row `i` of a matrix.
pub fn row<T: Element + Into<f64>>(matrix: &Tensor<T, 2>, i: usize) -> Outcome<Vec<f64>> {
    all(&*matrix.narrow(0, i..=i)?)
}

/// Every element, in row-major order.
pub fn all<T: Element + Into<f64>, const R: usize>(tensor: &Tensor<T, R>) -> Outcome<Vec<f64>> {
    Ok(tensor.to_vec()?.into_iter().map(Into::into).collect())
}

/// Fails unless the first, the last and some other rows of `found` are what `expected` gives for them.
pub fn rows<T: Element + Into<f64>>(
    found: &Tensor<T, 2>,
    expected: impl Fn(usize) -> Outcome<Vec<f64>>,
) -> Outcome {
    let last = found.shape()[0] - 1;
    let tolerance = if size_of::<T>() == 2 { 1e-2 } else { 1e-4 };
    for i in [0, last / 3, last * 5 / 7, last] {
        let found = row(found, i)?;
        let expected = expected(i)?;
        let squares = found
            .iter()
            .zip(&expected)
            .map(|(found, expected)| (found - expected).powi(2))
            .sum::<f64>();
        let error = (squares / dot(&expected, &expected)).sqrt();
        if found.len() != expected.len() || error.is_nan() || error > tolerance {
            return Err(format!("row {i} is wrong, with a relative error of {error}").into());
        }
    }
    Ok(())
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn softmax(row: &[f64]) -> Vec<f64> {
    let total: f64 = row.iter().map(|x| x.exp()).sum();
    row.iter().map(|x| x.exp() / total).collect()
}

/// The attention of one query. `keys` and `values` have a row of its size for each token.
pub fn attend(query: &[f64], keys: &[f64], values: &[f64]) -> Vec<f64> {
    let size = query.len();
    let scores =
        Vec::from_iter(keys.chunks(size).map(|key| dot(query, key) / (size as f64).sqrt()));
    let weights = softmax(&scores);
    let column = |d: usize| Vec::from_iter(values.chunks(size).map(|value| value[d]));
    (0..size).map(|d| dot(&weights, &column(d))).collect()
}
