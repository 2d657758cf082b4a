//! The decode layer.
