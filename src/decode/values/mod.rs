//! From the cells of any text format to Arrow arrays.

pub(super) mod build;
pub(super) mod cells;
pub(super) mod fill;
pub(super) mod mismatch;
pub(super) mod number;
pub(super) mod simd;
pub(super) mod time;
