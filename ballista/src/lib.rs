//! partwise's exactly-once file sink on an Apache DataFusion Ballista cluster.
//!
//! The client takes the job's log. Executors stage hidden parts in a store that all share, and
//! return committables as rows. The client commits those of the successful tasks once, and deletes
//! the rest.
//!
//! ```no_run
//! use partwise_ballista::{Cluster, Input, Output};
//!
//! # async fn example() -> partwise::Result<()> {
//! let cluster = Cluster::new("scheduler.example:50050")?;
//! let input = Input::new(["s3://lake/orders/"], [("schema", "zip STRING")])?;
//! let output = Output::new("s3://lake/totals", [("partition-by", "country")])?;
//! let sql = "SELECT country, zip, sum(amount) AS total FROM input GROUP BY country, zip";
//! let summary = cluster.run(&input, Some(sql), &output).await?;
//! println!("{} rows in {} parts", summary.rows, summary.parts);
//! # Ok(())
//! # }
//! ```
//!
//! [`Cluster::write`] takes any `DataFrame` instead. The scheduler and the executors must know
//! partwise's operators: use this crate's command, or start them with [`scheduler_config`] and
//! [`executor_config`].

mod cluster;
mod codec;
mod fault;
mod input;
mod names;
mod operator;
mod output;
mod query;
mod read;
mod servers;
mod stage;

pub use {datafusion, partwise};

pub use self::cluster::Cluster;
pub use self::input::Input;
pub use self::output::Output;
pub use self::servers::{executor_config, scheduler_config};

/// Options by the command's names, as they travel to the executors.
type Pairs = Vec<(String, String)>;

/// Gives each name its one spelling, by which the secret ones are then told from the others.
fn pairs(given: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Pairs {
    let format = |name: &str| name.to_lowercase().replace('_', "-");
    given.into_iter().map(|(name, value)| (format(name.as_ref()), value.as_ref().into())).collect()
}
