//! All integration tests, in one binary because each binary links DataFusion.

#[cfg(all(feature = "cli", feature = "delta"))]
mod delta;
#[cfg(feature = "cli")]
mod docs;
#[cfg(feature = "cli")]
mod fixtures;
#[cfg(all(feature = "cli", feature = "iceberg"))]
mod iceberg;
#[cfg(feature = "cli")]
mod input;
#[cfg(feature = "cli")]
mod job;
mod logs;
#[cfg(feature = "cli")]
mod maintenance;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod model;
#[cfg(all(feature = "cli", feature = "kafka", feature = "cloud", feature = "hdfs"))]
mod servers;
mod sink;
mod support;
#[cfg(feature = "cli")]
mod table;
