//! The job layer.
