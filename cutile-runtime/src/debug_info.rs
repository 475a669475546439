//! What a cubin says about its kernels: their names, resources and source lines.
//!
//! ```
//! use cutile_runtime::{debug_info::Cubin, prelude::*};
//!
//! #[tile_kernel]
//! fn double(x: Out<i32, S![64]>) {
//!     x.store(x.load() * 2);
//! }
//!
//! let compiled = double(&mut Device::cpu().zeros([64])?).compile_for("sm_90")?;
//! let cubin = Cubin::parse(compiled.cubin())?;
//! for frame in cubin.kernels()[0].frames_at(0x40) {
//!     println!("{}:{}", frame.file.display(), frame.line);
//! }
//! # Ok::<(), Error>(())
//! ```

pub use cutile_toolchain::debug_info::{Cubin, CubinError, KernelInfo, SourceFrame};
