//! The sink as a DataFusion table.

mod command;
mod insert;
mod interruption;
mod select;
mod values;

use partwise::datafusion::prelude::{SessionConfig, SessionContext};

use crate::support::{Scratch, render};

/// A user's own session, with four partitions, and a folder to write in.
struct Sql {
    context: SessionContext,
    scratch: Scratch,
}

impl Sql {
    fn new() -> Self {
        let context =
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(4));
        partwise::table::register(&context);
        Self { context, scratch: Scratch::new() }
    }

    /// With a table `t` in the folder `out`.
    async fn with_table(columns: &str, clauses: &str) -> Self {
        let sql = Self::new();
        sql.create("t", columns, clauses).await.unwrap();
        sql
    }

    fn out(&self) -> std::path::PathBuf {
        self.scratch.path("out")
    }

    /// Declares one more table in the folder `out`.
    async fn create(&self, name: &str, columns: &str, clauses: &str) -> partwise::Result<()> {
        let out = self.out();
        let location = format!("LOCATION '{}'", out.display());
        let create = format!("CREATE EXTERNAL TABLE {name} {columns} STORED AS PARTWISE");
        self.try_run(&format!("{create} {location} {clauses}")).await.map(drop)
    }

    async fn try_run(&self, statement: &str) -> partwise::Result<Vec<String>> {
        Ok(render(&self.context.sql(statement).await?.collect().await?))
    }

    async fn run(&self, statement: &str) -> Vec<String> {
        self.try_run(statement).await.unwrap_or_else(|error| panic!("{statement}: {error}"))
    }

    async fn fails(&self, statement: &str, words: &str) {
        let error = self.try_run(statement).await.unwrap_err().to_string();
        assert!(error.contains(words), "{words:?} is not in: {error}");
    }
}
