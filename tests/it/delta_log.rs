//! A Delta reader of the tests' own. It replays every commit, and knows nothing of checkpoints.

use std::collections::BTreeSet;

use partwise::partition::unescape;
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

/// The data files that a reader sees, of a Delta table or else of plain directories.
pub fn visible(files: &Files) -> Files {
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
    let Some((folder, commits)) = commits(files) else { return Vec::new() };
    let paths = commits.iter().flatten().filter_map(|action| action["add"]["path"].as_str());
    let named = BTreeSet::from_iter(paths.map(|path| format!("{folder}{}", unescape(path))));
    files.keys().filter(|name| is_part(name) && !named.contains(*name)).collect()
}
