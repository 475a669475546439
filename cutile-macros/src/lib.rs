//! The attributes and derives of cutile-runtime.
