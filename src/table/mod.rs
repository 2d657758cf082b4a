//! The table layer.
