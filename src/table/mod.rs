//! The sink as a DataFusion table.
//!
//! [`register`] teaches a session `STORED AS PARTWISE`. [`SinkTable`] is the same table, made from
//! Rust, and [`SourceTable`] is partwise's reader of CSV and JSON as a table of its own.
//!
//! ```
//! use partwise::datafusion::prelude::SessionContext;
//!
//! # #[tokio::main]
//! # async fn main() -> partwise::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let output = folder.path().display();
//! let context = SessionContext::new();
//! partwise::table::register(&context);
//! let create = format!(
//!     "CREATE EXTERNAL TABLE sales (amount BIGINT, country STRING)
//!      STORED AS PARTWISE PARTITIONED BY (country) LOCATION '{output}'"
//! );
//! context.sql(&create).await?;
//! context.sql("INSERT INTO sales VALUES (5, 'de'), (7, 'fr')").await?.collect().await?;
//! assert_eq!(context.sql("SELECT * FROM sales WHERE country = 'fr'").await?.count().await?, 1);
//! # Ok(())
//! # }
//! ```

mod factory;
mod insert;
mod layout;
mod listing;
mod own_scans;
mod predicate;
mod provider;
mod rows;
mod scan;
mod script;
mod write;

pub use factory::register;
pub use provider::SinkTable;
pub use script::run_sql;

pub use crate::query::SourceTable;

pub use crate::query::event_time;
