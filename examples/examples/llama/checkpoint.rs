//! Reads tensors from a folder's `safetensors` files, one at a time.

use crate::config::read_json;
use anyhow::{Context, Result, bail, ensure};
use cutile_runtime::{bf16, f16};
use safetensors::{Dtype, tensor::Metadata};
use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// The weights, where they are in one file.
pub const WHOLE: &str = "model.safetensors";
/// The list of files, where they are in several.
pub const INDEX: &str = "model.safetensors.index.json";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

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

    /// The elements of the tensor `name`, which must have `shape`.
    pub fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let (shard, info) = (self.shards.iter())
            .find_map(|shard| Some((shard, shard.tensors.info(name)?)))
            .with_context(|| format!("the weights in {} lack `{name}`", self.folder.display()))?;
        let read = || {
            let found = &info.shape;
            ensure!(found == shape, "its shape is {found:?}, but config.json implies {shape:?}");
            let (start, end) = info.data_offsets;
            let mut bytes = vec![0; end - start];
            shard.file.read_exact_at(&mut bytes, shard.data_start + start as u64)?;
            let values = match info.dtype {
                Dtype::F32 => convert(&bytes, f32::from_le_bytes),
                Dtype::F16 => convert(&bytes, |raw| f16::from_le_bytes(raw).to_f32()),
                Dtype::BF16 => convert(&bytes, |raw| bf16::from_le_bytes(raw).to_f32()),
                other => bail!("its type is {other}, and only F32, F16 and BF16 are supported"),
            };
            match values.iter().position(|value| !value.is_finite()) {
                Some(at) => bail!("element {at} is {}, so the file is damaged", values[at]),
                None => Ok(values),
            }
        };
        read().with_context(|| format!("cannot use `{name}` of {}", shard.path.display()))
    }
}

fn convert<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&raw| value(raw)).collect()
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
