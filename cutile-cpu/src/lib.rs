//! Runs Tile IR on the CPU and reports undefined behaviour.
