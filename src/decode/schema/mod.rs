//! An input's columns: those that the user declares, and those that are inferred.

pub(super) mod column;
pub(super) mod declared;
pub(super) mod folders;
pub(super) mod infer;
pub(super) mod size;
pub(super) mod table;
