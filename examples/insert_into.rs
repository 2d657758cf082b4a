//! Writes a partitioned table from DataFusion, with SQL and with a `DataFrame`, and reads it back.
//!
//! Run it with `cargo run --example insert_into -- out/sales`.

use partwise::datafusion::dataframe::DataFrameWriteOptions;
use partwise::datafusion::prelude::{SessionContext, dataframe};

#[tokio::main]
async fn main() -> partwise::Result<()> {
    let output = std::env::args().nth(1).unwrap_or_else(|| "out/sales".into());
    let context = SessionContext::new();
    partwise::table::register(&context);

    let create = format!(
        "CREATE EXTERNAL TABLE sales (country STRING, item STRING, amount BIGINT)
         STORED AS PARTWISE PARTITIONED BY (country) LOCATION '{}' OPTIONS (compression 'zstd')",
        output.replace('\'', "''")
    );
    context.sql(&create).await?;

    // A statement writes when it is collected. It publishes all its rows, or none.
    let replace = "INSERT OVERWRITE sales VALUES ('de', 'tea', 5), ('fr', 'jam', 7)";
    context.sql(replace).await?.collect().await?;

    let more = dataframe!("country" => ["de"], "item" => ["rye"], "amount" => [4_i64])?;
    let more = context.read_batches(more.collect().await?)?;
    more.write_table("sales", DataFrameWriteOptions::new()).await?;

    let totals =
        "SELECT country, sum(amount) AS total FROM sales GROUP BY country ORDER BY country";
    Ok(context.sql(totals).await?.show().await?)
}
