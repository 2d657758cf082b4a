//! Tables whose readers take the files from a log of the table's own, and not from a listing.

use std::path::Path;

use super::Store;
use crate::Result;

/// A kind of table with a log.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LoggedFormat {
    /// What a message calls such a table.
    pub name: &'static str,
    /// Whether its files may hold rows that the table no longer has.
    pub deletes_rows: bool,
    /// The folder of its log, and the endings of the files there that prove it.
    log: &'static str,
    endings: &'static [&'static str],
}

const FORMATS: [LoggedFormat; 4] = [
    LoggedFormat {
        name: "a Delta Lake table",
        deletes_rows: true,
        log: "_delta_log",
        endings: &[".json", ".parquet"],
    },
    LoggedFormat {
        name: "an Iceberg table",
        deletes_rows: true,
        log: "metadata",
        endings: &[".metadata.json", ".metadata.json.gz"],
    },
    LoggedFormat {
        name: "a Hudi table",
        deletes_rows: true,
        log: ".hoodie",
        endings: &["hoodie.properties"],
    },
    LoggedFormat {
        name: "the output of a Spark stream",
        deletes_rows: false,
        log: "_spark_metadata",
        endings: &[""],
    },
];

impl LoggedFormat {
    /// Whether partwise can read and write such a table.
    pub fn is_known(&self) -> bool {
        FORMATS[..2].iter().any(|known| known.log == self.log)
    }

    fn is_proof(&self, file: &str) -> bool {
        self.endings.iter().any(|ending| file.ends_with(ending))
    }
}

/// Whether a folder of this name may be a part of a table above it.
pub(crate) fn may_be_inside(name: &str) -> bool {
    name.contains('=') || name == "data"
}

/// The table whose log this file belongs to: its path, with a last `/` unless that is empty.
pub(crate) fn proved_by(path: &str) -> Option<(&str, LoggedFormat)> {
    let (folder, file) = path.rsplit_once('/')?;
    let (table, log) = folder.split_at(folder.rfind('/').map_or(0, |slash| slash + 1));
    FORMATS
        .into_iter()
        .find(|format| format.log == log && format.is_proof(file))
        .map(|format| (table, format))
}

/// The kind of table that a folder on a disk is.
pub(crate) fn on_disk(folder: &Path) -> Option<LoggedFormat> {
    FORMATS.into_iter().find(|format| {
        let mut files = std::fs::read_dir(folder.join(format.log)).into_iter().flatten().flatten();
        files.any(|file| format.is_proof(&file.file_name().to_string_lossy()))
    })
}

/// The table that a folder is, or of which it is a partition.
pub(crate) async fn around(folder: &Store) -> Result<Option<(Store, LoggedFormat)>> {
    let (mut table, mut format) = (folder.clone(), format_of(folder).await?);
    while format.is_none()
        && let Some((parent, name)) = table.parent()
        && may_be_inside(name)
    {
        // The credentials need not reach above the folder.
        format = format_of(&parent).await.unwrap_or_default();
        table = parent;
    }
    Ok(format.map(|format| (table, format)))
}

async fn format_of(folder: &Store) -> Result<Option<LoggedFormat>> {
    if let Some(path) = folder.local_path() {
        return Ok(on_disk(path));
    }
    let mut checks = Vec::new();
    for format in FORMATS {
        checks.push(async move {
            let (files, _) = folder.list(format.log).await?;
            Ok::<_, crate::Error>(files.iter().any(|file| format.is_proof(file)).then_some(format))
        });
    }
    Ok(futures::future::try_join_all(checks).await?.into_iter().flatten().next())
}

/// Whether a folder has the metadata of an Iceberg table.
pub(crate) async fn has_iceberg_metadata(folder: &Store) -> Result<bool> {
    let iceberg = FORMATS[1];
    if !folder.has_files(iceberg.log).await? {
        return Ok(false);
    }
    // The hint spares a listing of thousands of manifests.
    Ok(folder.size("metadata/version-hint.text").await?.is_some()
        || folder.list(iceberg.log).await?.0.iter().any(|file| iceberg.is_proof(file)))
}
