//! Reads tensors from a folder's `safetensors` files, one at a time and with all cores.

use crate::{config::read_json, matrix::Part, model::Weight};
use anyhow::{Context, Result, bail, ensure};
use cutile_runtime::{bf16, f16};
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};
use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    thread,
};

/// The weights, where they are in one file.
pub const WHOLE: &str = "model.safetensors";
/// The list of files, where they are in several.
pub const INDEX: &str = "model.safetensors.index.json";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The elements that a thread reads at once. They stay in its cache while it converts them.
const CHUNK: usize = 1 << 17;

/// The open weight files of a model.
pub struct Checkpoint {
    folder: PathBuf,
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    file: File,
    data_start: u64,
    tensors: Metadata,
}

/// Whether `name` stays inside the folder that it is joined to.
pub fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// The files that an index names.
pub fn shard_names(index: &Path) -> Result<BTreeSet<String>> {
    let json = read_json(index)?;
    let index = index.display();
    let map =
        json["weight_map"].as_object().with_context(|| format!("{index} has no `weight_map`"))?;
    let name = |file: &serde_json::Value| match file.as_str() {
        Some(name) if is_plain_name(name) => Ok(name.to_owned()),
        _ => bail!("{index} lists {file}, which is not the name of a file beside it"),
    };
    map.values().map(name).collect()
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let names = match folder.join(WHOLE).exists() || !folder.join(INDEX).exists() {
            true => BTreeSet::from([WHOLE.to_owned()]),
            false => shard_names(&folder.join(INDEX))?,
        };
        let open = |name| {
            let path = folder.join(name);
            Shard::open(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let shards = names.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { folder: folder.to_owned(), shards })
    }

    pub fn has(&self, name: &str) -> bool {
        self.shards.iter().any(|shard| shard.tensors.info(name).is_some())
    }

    /// The tensor that `part` names, which must have its shape.
    pub fn find<'a>(&'a self, part: &'a Part) -> Result<Stored<'a>> {
        let Part { name, shape } = part;
        let (shard, info) = (self.shards.iter())
            .find_map(|shard| Some((shard, shard.tensors.info(name)?)))
            .with_context(|| format!("the weights in {} lack `{name}`", self.folder.display()))?;
        let stored = Stored { name, shard, info };
        let found = &info.shape;
        ensure!(
            found == shape,
            "{}: its shape is {found:?}, but config.json implies {shape:?}",
            stored.failure()
        );
        Ok(stored)
    }
}

/// One tensor of a file.
pub struct Stored<'a> {
    name: &'a str,
    shard: &'a Shard,
    info: &'a TensorInfo,
}

impl Stored<'_> {
    fn failure(&self) -> String {
        format!("cannot use `{}` of {}", self.name, self.shard.path.display())
    }

    /// Its elements, at the start of `buffer`, which grows if it must.
    pub fn read<'b, T: Weight>(&self, buffer: &'b mut Vec<T>) -> Result<&'b [T]> {
        let len = self.info.shape.iter().product();
        buffer.resize(buffer.len().max(len), T::ZERO);
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let share = len.div_ceil(cores).next_multiple_of(CHUNK);
        thread::scope(|scope| {
            let shares = buffer[..len].chunks_mut(share).enumerate();
            let readers = Vec::from_iter(shares.map(|(number, values)| {
                scope.spawn(move || self.read_share(number * share, values))
            }));
            readers
                .into_iter()
                .try_for_each(|reader| reader.join().expect("reading does not panic"))
        })
        .with_context(|| self.failure())?;
        Ok(&buffer[..len])
    }

    /// Fills `values` with the elements from `first` on.
    fn read_share<T: Weight>(&self, first: usize, values: &mut [T]) -> Result<()> {
        match self.info.dtype {
            Dtype::F32 => self.convert(first, values, f32::from_le_bytes),
            Dtype::F16 => self.convert(first, values, |raw| f16::from_le_bytes(raw).to_f32()),
            Dtype::BF16 => self.convert(first, values, |raw| bf16::from_le_bytes(raw).to_f32()),
            other => bail!("its type is {other}, and only F32, F16 and BF16 are supported"),
        }
    }

    fn convert<T: Weight, const N: usize>(
        &self,
        first: usize,
        values: &mut [T],
        decode: impl Fn([u8; N]) -> f32,
    ) -> Result<()> {
        let data_start = self.shard.data_start + self.info.data_offsets.0 as u64;
        let mut raw = vec![[0; N]; CHUNK.min(values.len())];
        for (first, values) in (first..).step_by(CHUNK).zip(values.chunks_mut(CHUNK)) {
            let raw = &mut raw[..values.len()];
            self.shard
                .file
                .read_exact_at(raw.as_flattened_mut(), data_start + (first * N) as u64)?;
            // With no early exit, this compiles to vector instructions.
            let mut all_are_finite = true;
            for (value, &raw) in values.iter_mut().zip(&*raw) {
                all_are_finite &= decode(raw).is_finite();
                *value = T::round(decode(raw));
            }
            if !all_are_finite {
                let at = raw.iter().take_while(|&&raw| decode(raw).is_finite()).count();
                bail!("element {} is {}, so the file is damaged", first + at, decode(raw[at]));
            }
        }
        Ok(())
    }
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        ensure!(length >= 8, "it is cut short: it has {length} bytes");
        let mut prefix = [0; 8];
        file.read_exact(&mut prefix)?;
        ensure!(&prefix != b"version ", "it is a Git LFS pointer: run `git lfs pull`");
        let header_length = u64::from_le_bytes(prefix);
        ensure!(header_length <= MAX_HEADER_BYTES, "it is not a safetensors file");
        let data_start = 8 + header_length;
        ensure!(data_start <= length, "it is cut short: it ends inside its header");

        let mut header = vec![0; header_length as usize];
        file.read_exact(&mut header)?;
        let tensors: Metadata = serde_json::from_slice(&header).context("its header is damaged")?;
        let expected = data_start.saturating_add(tensors.data_len() as u64);
        ensure!(length >= expected, "it is cut short: it has {length} of {expected} bytes");
        ensure!(length == expected, "it has {length} bytes, but its header describes {expected}");
        Ok(Self { path: path.to_owned(), file, data_start, tensors })
    }
}
