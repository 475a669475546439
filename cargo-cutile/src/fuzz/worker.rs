//! The process that uses the GPU for the fuzzer.
//!
//! A kernel that faults takes its process's CUDA context with it, and one that hangs ends only with
//! its process. So the fuzzer launches nothing itself. It starts this program again as a worker, whose
//! standard input is a socket: a [`Request`] comes in, and a [`Reply`] goes back.

use super::cpu::{Job, Outputs};
use anyhow::Result;
use cutile_runtime::cudarc::driver::{CudaContext, DriverError, result, sys};
use serde::{Deserialize, Serialize};
use std::{
    ffi::{CString, c_void},
    io::{self, BufReader, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process::ExitCode,
    ptr,
};

/// A kernel with a race may be right once, so each runs this many times.
const RUNS: usize = 2;

#[derive(Serialize, Deserialize)]
pub struct Request {
    #[serde(with = "serde_bytes")]
    pub cubin: Vec<u8>,
    pub symbol: CString,
    pub job: Job,
}

/// The outputs of each run, or the name of the driver's error. After an error the worker ends.
pub type Reply = Result<Vec<Outputs>, String>;

/// Serve the fuzzer
#[derive(clap::Args)]
pub struct Args {
    /// The number of the GPU
    ordinal: usize,
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(socket.write_all(&rmp_serde::to_vec(message)?)?)
}

/// Its first reply, with no outputs, says that it is ready.
pub fn run(args: Args) -> Result<ExitCode> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let name = |error: &DriverError| format!("{:?}", error.0);
    let context = CudaContext::new(args.ordinal);
    let mut reply: Reply = context.as_ref().map(|_| Vec::new()).map_err(name);
    let mut requests = BufReader::new(&socket);
    while send(&socket, &reply).is_ok() && reply.is_ok() {
        let Ok(request) = rmp_serde::from_read(&mut requests) else { break };
        // SAFETY: the context is current. This process holds nothing that a bad kernel could harm.
        reply = unsafe { launch(&request) }.map_err(|error| name(&error));
    }
    // Freeing a lost context gains nothing, and can hang.
    std::process::exit(0)
}

/// # Safety
/// A context is current, and the kernel may do anything to it.
unsafe fn launch(Request { cubin, symbol, job }: &Request) -> Result<Vec<Outputs>, DriverError> {
    // SAFETY: the caller's. Each copy is as long as its allocation, and each word outlives the launch.
    unsafe {
        let module = result::module::load_data(cubin.as_ptr().cast())?;
        let function = result::module::get_function(module, symbol.clone())?;
        let mut words = job.words.clone();
        let mut allocations = Vec::new();
        for buffer in &job.buffers {
            let address = result::malloc_sync(buffer.bytes.len())?;
            words[buffer.parameter] += address;
            allocations.push((address, buffer));
        }
        let mut parameters: Vec<*mut c_void> =
            words.iter_mut().map(|word| ptr::from_mut(word).cast()).collect();

        let mut runs = Vec::new();
        for _ in 0..RUNS {
            for &(address, buffer) in &allocations {
                result::memcpy_htod_sync(address, &buffer.bytes)?;
            }
            // The cubin carries its real thread count.
            let stream = result::stream::null();
            result::launch_kernel(
                function,
                job.grid.into(),
                (1, 1, 1),
                0,
                stream,
                &mut parameters,
            )?;
            sys::cuCtxSynchronize().result()?;
            let mut outputs = Outputs::new();
            for &(address, buffer) in allocations.iter().filter(|(_, buffer)| buffer.writable) {
                let mut bytes = vec![0; buffer.bytes.len()];
                result::memcpy_dtoh_sync(&mut bytes, address)?;
                outputs.push(bytes.into());
            }
            runs.push(outputs);
        }
        allocations.into_iter().try_for_each(|(address, _)| result::free_sync(address))?;
        result::module::unload(module)?;
        Ok(runs)
    }
}
