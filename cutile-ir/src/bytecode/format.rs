//! The numbers and names that the writer and the reader agree on.

/// What every file begins with.
pub const MAGIC: &[u8; 8] = b"\x7fTileIR\0";
/// Fills the gap before an aligned part.
pub const FILLER: u8 = 0xcb;
/// An extent or stride that is given at run time.
pub const DYNAMIC: i64 = i64::MIN;

/// The numbers of sections.
pub mod section {
    pub const END: u8 = 0;
    pub const STRINGS: u8 = 1;
    pub const FUNCTIONS: u8 = 2;
    pub const DEBUG: u8 = 3;
    pub const CONSTANTS: u8 = 4;
    pub const TYPES: u8 = 5;
    pub const GLOBALS: u8 = 6;
    /// Names the front end. Nothing depends on it.
    pub const PRODUCER: u8 = 7;
    /// Set in a section's number when an alignment follows its length.
    pub const ALIGNED: u8 = 0x80;
}

/// The bits of a function's flags.
pub mod function {
    pub const PRIVATE: u8 = 1;
    pub const ENTRY: u8 = 2;
    /// Before 13.5. From then on an entry always has hints.
    pub const HINTS: u8 = 4;
}

/// The tags of types other than numbers, which have [`Elem::code`](crate::Elem::code).
pub mod ty {
    pub const POINTER: u64 = 12;
    pub const TILE: u64 = 13;
    pub const TENSOR: u64 = 14;
    pub const PARTITION: u64 = 15;
    pub const FUNCTION: u64 = 16;
    pub const TOKEN: u64 = 17;
    pub const GATHER_SCATTER: u64 = 20;
    pub const STRIDED: u64 = 21;
}

/// The tags of attributes that say what they are.
pub mod attr {
    pub const INTEGER: u8 = 1;
    pub const FLOAT: u8 = 2;
    pub const BOOL: u8 = 3;
    pub const ARRAY: u8 = 6;
    pub const DIV_BY: u8 = 8;
    pub const SAME_ELEMENTS: u8 = 9;
    pub const DICTIONARY: u8 = 10;
    pub const HINTS: u8 = 11;
    pub const BOUNDED: u8 = 12;
}

/// The tags of debug records. Records are numbered from 1, and 0 is the unknown location.
pub mod debug {
    pub const UNKNOWN: u8 = 0;
    pub const COMPILE_UNIT: u8 = 1;
    pub const FILE: u8 = 2;
    pub const LEXICAL_BLOCK: u8 = 3;
    pub const LOCATION: u8 = 4;
    pub const SUBPROGRAM: u8 = 5;
    pub const CALL_SITE: u8 = 6;
}

/// The keys of hints.
pub mod hint {
    pub const ANY_ARCH: &str = "default";
    pub const ALLOW_TMA: &str = "allow_tma";
    pub const LATENCY: &str = "latency";
    pub const CTAS: &str = "num_cta_in_cga";
    pub const OCCUPANCY: &str = "occupancy";
    pub const WORKER_WARPS: &str = "num_worker_warps_per_cta";
}
