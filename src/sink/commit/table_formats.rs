//! Outputs whose readers take the files from a log of the table's own, and not from a listing.

use crate::store::Store;
use crate::{Error, Result};

/// Each format's folder, the endings of the files in it that prove it, and its name.
const FORMATS: [(&str, &[&str], &str); 4] = [
    ("_delta_log", &[".json", ".parquet"], "a Delta Lake table"),
    ("metadata", &[".metadata.json", ".metadata.json.gz"], "an Iceberg table"),
    (".hoodie", &["hoodie.properties"], "a Hudi table"),
    ("_spark_metadata", &[""], "the output of a Spark stream"),
];

/// Refuses to write into such a table, or into one of its partitions.
pub(super) async fn refuse(output: &Store) -> Result<()> {
    let (mut table, mut format) = (output.clone(), format_of(output).await?);
    while format.is_none()
        && let Some((parent, name)) = table.parent()
        && (name.contains('=') || name == "data")
    {
        // The credentials need not reach above the output.
        format = format_of(&parent).await.unwrap_or_default();
        table = parent;
    }
    let Some(format) = format else { return Ok(()) };
    Err(Error::conflict(format!(
        "{table} is {format}: its readers would not see files that are only put there, and its \
         clean-up would delete them"
    ))
    .with_help("choose an output outside that table, and load that with the table's own tools"))
}

async fn format_of(folder: &Store) -> Result<Option<&'static str>> {
    let mut checks = Vec::new();
    for (name, endings, format) in FORMATS {
        checks.push(async move {
            if folder.local_path().is_some_and(|path| !path.join(name).is_dir()) {
                return Ok(None);
            }
            let (files, _) = folder.list(name).await?;
            let is_proof = |file: &String| endings.iter().any(|ending| file.ends_with(ending));
            Ok::<_, Error>(files.iter().any(is_proof).then_some(format))
        });
    }
    Ok(futures::future::try_join_all(checks).await?.into_iter().flatten().next())
}
