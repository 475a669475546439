//! Shares a stream and memory with `cudarc`, and hands a tensor to cuBLAS. It needs a GPU, and
//! `libcublas` where the loader finds it.

use cudarc::{
    cublas::{self, CudaBlas, Gemm, GemmConfig, sys::cublasOperation_t::CUBLAS_OP_N},
    driver::CudaContext,
};
use cutile_runtime::prelude::*;
use std::error;

const N: usize = 100;

#[tile_kernel]
pub(crate) fn add_identity(x: Out<f32, S![32, 32]>) {
    let [i, j] = x.index();
    let rows = Tile::<usize, S![32, 1]>::iota() + i * 32;
    let columns = Tile::<usize, S![1, 32]>::iota() + j * 32;
    x.store(x.load() + (rows == columns).select(1.0, 0.0));
}

fn main() -> Result<(), Box<dyn error::Error>> {
    // cudarc panics when a library is missing, so ask first.
    Device::cuda(0).map_err(|error| error.to_string())?;
    // SAFETY: loading cuBLAS has no preconditions.
    if !unsafe { cublas::sys::is_culib_present() } {
        return Err("cuBLAS was not found: add its folder to LD_LIBRARY_PATH".into());
    }

    // A stream and a buffer of the program's own, taken over without a copy.
    let stream = CudaContext::new(0)?.new_stream()?;
    let ones = stream.clone_htod(&vec![1.0f32; N * N])?;
    let device = Device::from_cuda_stream(&stream)?;
    let mut a = Tensor::from_cuda_slice(ones)?.into_shape([N, N])?;
    add_identity(&mut a).launch(&device)?;

    // cuBLAS reads that and writes a tensor of ours, and our kernel follows it on the stream.
    let mut square = device.zeros::<f32, 2>([N, N])?;
    let n = N as i32;
    let transa = CUBLAS_OP_N;
    let transb = CUBLAS_OP_N;
    let config =
        GemmConfig { transa, transb, m: n, n, k: n, alpha: 1.0, lda: n, ldb: n, beta: 0.0, ldc: n };
    let blas = CudaBlas::new(stream.clone())?;
    // SAFETY: all three matrices are N by N.
    unsafe { blas.gemm(config, &a.as_cuda()?, &a.as_cuda()?, &mut square.as_cuda_mut()?) }?;
    add_identity(&mut square).launch(&device)?;

    // With J all ones, (J + I)² + I = (N + 2) J + 2 I.
    let matrix = |all: f32, diagonal: f32| {
        Vec::from_iter((0..N * N).map(|at| if at / N == at % N { all + diagonal } else { all }))
    };
    assert_eq!(square.to_vec()?, matrix(N as f32 + 2.0, 2.0));
    let buffer = a.into_cuda_slice().map_err(|_| "the buffer is still in use")?;
    assert_eq!(stream.clone_dtoh(&buffer)?, matrix(1.0, 1.0));
    println!("our kernel, cuBLAS and our kernel again on {device}: right");
    Ok(())
}
