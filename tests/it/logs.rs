//! Readers of the tests' own, for the logs of Delta and Iceberg. They know nothing of checkpoints.

use std::collections::BTreeSet;

use partwise::partition::unescape;
use partwise::sink::TableFormat;
use serde_json::Value;

use crate::support::{Files, is_part};

/// The actions of each commit in order, and the table's folder. `None` if these files are no table.
pub fn commits(files: &Files) -> Option<(&str, Vec<Vec<Value>>)> {
    let (mut folder, mut commits) = (None, Vec::new());
    for (name, bytes) in files {
        if let Some((table, name)) = name.split_once("_delta_log/")
            && name.ends_with(".json")
        {
            assert_eq!(name, format!("{:020}.json", commits.len()), "a commit is missing");
            let actions = serde_json::Deserializer::from_slice(bytes).into_iter();
            commits.push(actions.map(Result::unwrap).collect());
            folder = Some(table);
        }
    }
    Some((folder?, commits))
}

/// The folder and the newest metadata of an Iceberg table.
pub fn iceberg_metadata(files: &Files) -> Option<(&str, Value)> {
    let versions = files.iter().filter_map(|(name, content)| {
        let (folder, version) = name.strip_suffix(".metadata.json")?.split_once("metadata/v")?;
        Some((version.parse::<u64>().ok()?, folder, content))
    });
    let (_, folder, content) = versions.max_by_key(|(version, ..)| *version)?;
    Some((folder, serde_json::from_slice(content).unwrap()))
}

pub fn has_table(files: &Files) -> bool {
    commits(files).is_some() || iceberg_metadata(files).is_some()
}

/// The list, the manifests and the data files of an Iceberg table's current snapshot, or of all of them.
#[cfg(feature = "iceberg")]
fn iceberg_files(files: &Files, is_current: bool) -> Option<Vec<String>> {
    use ::iceberg::spec::{FormatVersion, Manifest, ManifestList};
    let (folder, table) = iceberg_metadata(files)?;
    let name =
        |path: &str| format!("{folder}{}", &path[table["location"].as_str().unwrap().len() + 1..]);
    let content = |name: &String| files.get(name).unwrap_or_else(|| panic!("{name} is missing"));
    let (mut names, mut manifests) = (Vec::new(), BTreeSet::new());
    for snapshot in table["snapshots"].as_array().into_iter().flatten() {
        if !is_current || snapshot["snapshot-id"] == table["current-snapshot-id"] {
            let list = name(snapshot["manifest-list"].as_str().unwrap());
            let parsed =
                ManifestList::parse_with_version(content(&list), FormatVersion::V2).unwrap();
            manifests.extend(parsed.entries().iter().map(|manifest| name(&manifest.manifest_path)));
            names.push(list);
        }
    }
    for manifest in manifests {
        let parsed = Manifest::parse_avro(content(&manifest)).unwrap();
        names.extend(
            parsed
                .entries()
                .iter()
                .filter(|entry| entry.is_alive())
                .map(|entry| name(entry.file_path())),
        );
        names.push(manifest);
    }
    Some(names)
}

/// The data files that a reader sees, of a table or else of plain directories.
pub fn visible(files: &Files) -> Files {
    #[cfg(feature = "iceberg")]
    if let Some(mut names) = iceberg_files(files, true) {
        names.retain(|name| name.ends_with(".parquet"));
        let live = Files::from_iter(names.iter().map(|name| (name.clone(), files[name].clone())));
        assert_eq!(live.len(), names.len(), "a file is in the table twice");
        return live;
    }
    let Some((folder, commits)) = commits(files) else {
        return files.clone().into_iter().filter(|(name, _)| is_part(name)).collect();
    };
    let mut live = BTreeSet::new();
    for action in commits.iter().flatten() {
        if let Some(path) = action["add"]["path"].as_str() {
            assert!(live.insert(path), "{path} is added twice");
        } else if let Some(path) = action["remove"]["path"].as_str() {
            assert!(live.remove(path), "{path} is removed, but is not in the table");
        }
    }
    let file = |path: &str| {
        let name = format!("{folder}{}", unescape(path));
        let content = files.get(&name).unwrap_or_else(|| panic!("{name} is missing")).clone();
        (name, content)
    };
    live.into_iter().map(file).collect()
}

/// The data files in a table's folder that no commit has ever named.
pub fn orphans(files: &Files) -> Vec<&String> {
    #[cfg(feature = "iceberg")]
    if let Some(named) = iceberg_files(files, false) {
        let is_orphan =
            |name: &&String| is_part(name) && name.ends_with(".parquet") && !named.contains(name);
        return files.keys().filter(is_orphan).collect();
    }
    let Some((folder, commits)) = commits(files) else { return Vec::new() };
    let paths = commits.iter().flatten().filter_map(|action| action["add"]["path"].as_str());
    let named = BTreeSet::from_iter(paths.map(|path| format!("{folder}{}", unescape(path))));
    files.keys().filter(|name| is_part(name) && !named.contains(*name)).collect()
}

/// The values of `--table-format` in this build.
pub fn formats() -> Vec<TableFormat> {
    let all = [
        (TableFormat::Hive, true),
        (TableFormat::Delta, cfg!(feature = "delta")),
        (TableFormat::Iceberg, cfg!(feature = "iceberg")),
    ];
    all.into_iter().filter(|(_, is_built)| *is_built).map(|(format, _)| format).collect()
}
