//! Runs a case's kernel, or a form of it, on the CPU executor.

use super::case::Launch;
use anyhow::Result;
use cutile_cpu::{Options, Program, Region};
use cutile_ir::{Function, passes::record};

/// The memory and the arguments of one launch. Either device runs it.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Job {
    pub grid: [u32; 3],
    /// A word for each parameter. A buffer's address is added to the one that points into it.
    pub words: Vec<u64>,
    pub buffers: Vec<Buffer>,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Buffer {
    /// The position of the parameter that points into it.
    pub parameter: usize,
    pub writable: bool,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// What a launch left in each writable buffer.
pub type Outputs = Vec<serde_bytes::ByteBuf>;

impl Job {
    pub fn new(launch: &Launch) -> Self {
        let buffers = launch.placed_tensors().map(|(parameter, tensor)| Buffer {
            parameter,
            writable: tensor.input.is_none(),
            bytes: tensor.buffer(),
        });
        Self { grid: launch.grid, words: launch.words(), buffers: buffers.collect() }
    }

    /// This job for a form of its kernel that has more parameters: the address of a few words that
    /// are zero, and perhaps a zero. A check that fails on a GPU is then a fault.
    pub fn for_kernel(&self, function: &Function) -> Self {
        let mut job = self.clone();
        if function.body.args.len() > job.words.len() {
            job.buffers.push(Buffer {
                parameter: job.words.len(),
                writable: true,
                bytes: vec![0; size_of::<u64>() * record::WORDS],
            });
            job.words.resize(function.body.args.len(), 0);
        }
        job
    }
}

/// A piece of memory that is aligned as a GPU's allocations are.
#[derive(Clone, Copy)]
#[repr(align(256))]
struct Page([u8; 256]);

/// Runs `function`. With a `shuffle`, in an order that a GPU might choose.
pub fn run(function: &Function, job: &Job, shuffle: Option<u64>) -> Result<Outputs> {
    let Job { grid, mut words, buffers } = job.for_kernel(function);
    let page = |bytes: &[u8]| {
        let mut page = Page([0; 256]);
        page.0[..bytes.len()].copy_from_slice(bytes);
        page
    };
    let mut memory: Vec<Vec<Page>> = buffers
        .iter()
        .map(|buffer| buffer.bytes.chunks(size_of::<Page>()).map(page).collect())
        .collect();
    let mut regions = Vec::new();
    for (buffer, pages) in buffers.iter().zip(&mut memory) {
        let address = pages.as_mut_ptr() as u64;
        words[buffer.parameter] += address;
        regions.push(Region { address, len: buffer.bytes.len() as u64, writable: buffer.writable });
    }

    let mut options = Options::new().threads(1).check_races(true).on_print(|_| {});
    if let Some(seed) = shuffle {
        options = options.shuffle(seed);
    }
    // SAFETY: each region lies in initialized pages of `memory`, which nothing else uses meanwhile.
    unsafe { Program::new(function)?.run(grid, &words, &regions, &options) }?;

    let written = buffers.iter().zip(&memory).filter(|(buffer, _)| buffer.writable);
    let bytes = |(buffer, pages): (&Buffer, &Vec<Page>)| {
        let mut bytes = pages.iter().map(|page| page.0).collect::<Vec<_>>().into_flattened();
        bytes.truncate(buffer.bytes.len());
        bytes.into()
    };
    Ok(written.map(bytes).collect())
}

/// How the outputs `found` differ from the `right` ones, if they do.
pub fn difference(launch: &Launch, right: &Outputs, found: &Outputs) -> Option<String> {
    let outputs = launch.placed_tensors().filter(|(_, tensor)| tensor.input.is_none());
    outputs.zip(right.iter().zip(found)).find_map(|((parameter, tensor), (right, found))| {
        Some(format!(
            "in the tensor at parameter {parameter}, {}",
            tensor.difference(right, found)?
        ))
    })
}
