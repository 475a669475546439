//! The typed vocabulary of tile kernels, whose methods emit Tile IR.
