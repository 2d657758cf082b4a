//! The sink layer.
