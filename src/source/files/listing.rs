//! Finds the files that paths, folders, globs and URLs name.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use globset::{GlobBuilder, GlobMatcher};
use object_store::{ObjectStore, ObjectStoreExt};

use super::archive;
use super::file::{FoundFile, Location, Stamp, key_of, runtime};
use crate::options::Setting;
use crate::store::table_formats::{self, LoggedFormat};
use crate::store::{Store, canonical_url, local_path, resolve, without_password};
use crate::{Error, Result};

type Filter = Box<dyn Fn(&str) -> bool + Send + Sync>;
type Connection = (Arc<dyn ObjectStore>, object_store::path::Path);

/// The inputs of a job.
#[derive(Default)]
pub(super) struct Lister {
    pub inputs: Vec<String>,
    pub filters: Vec<Filter>,
    pub settings: Vec<Setting>,
    pub outputs: Vec<String>,
    /// The user's own clients, each with its scheme and bucket.
    pub own_stores: Vec<(String, Arc<dyn ObjectStore>)>,
    /// The client and the path of each URL.
    stores: parking_lot::Mutex<HashMap<String, Connection>>,
    /// The URLs that are known to be no part of a table with a log.
    plain_roots: parking_lot::Mutex<HashSet<String>>,
}

/// What must be there for an input not to be an error.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expect {
    Files,
    /// The folder that the files will come to. A store has no folders.
    Folder,
    Nothing,
}

/// Which files under a root are wanted.
enum FileFilter {
    All,
    Only(OsString),
    Glob {
        whole: GlobMatcher,
        /// What a folder must match at each depth, as far as that is known.
        levels: Vec<GlobMatcher>,
        folders_only: bool,
    },
}

/// A folder on a disk that may hold input.
#[derive(Clone)]
pub(super) struct Folder {
    /// As the user wrote it.
    given: PathBuf,
    pub canonical: PathBuf,
    /// From the root, with a last `/` unless it is empty.
    relative: String,
    choice: Arc<FileFilter>,
    /// The canonical form of each output.
    outputs: Arc<[PathBuf]>,
}

impl Folder {
    pub fn is_root(&self) -> bool {
        self.relative.is_empty()
    }

    /// How many folders under the root it is.
    fn depth(&self) -> usize {
        self.relative.matches('/').count()
    }
}

/// The files of such a table hold rows that were deleted, and rows that were never committed.
fn table_error(table: impl std::fmt::Display, format: LoggedFormat) -> Error {
    Error::bad_input(format!(
        "{table} is {}, and only its log tells which of its rows are live",
        format.name
    ))
    .with_help(if format.is_known() {
        "give the table's own folder as the only input"
    } else {
        "export its rows with the table's own tools, and give those files as the input"
    })
}

/// Fails if a folder is part of a table with a log. It looks at no folder that is `checked`.
fn refuse_tables(folder: &Folder, checked: &mut HashSet<PathBuf>) -> Result<()> {
    for (height, path) in folder.canonical.ancestors().enumerate() {
        if !checked.insert(path.into()) {
            break;
        }
        if let Some(format) = table_formats::on_disk(path).filter(|format| format.deletes_rows) {
            return Err(table_error(path.display(), format));
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if height >= folder.depth() && !table_formats::may_be_inside(&name) {
            break;
        }
    }
    Ok(())
}

pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || [".tmp", "._COPYING_", ".crdownload"].iter().any(|suffix| name.ends_with(suffix))
}

impl FileFilter {
    /// Splits an input into the part before any glob, and the rest.
    fn split(input: &str) -> Result<(&str, Self)> {
        let Some(first) = input.find(['*', '?', '[', '{']) else { return Ok((input, Self::All)) };
        let (root, pattern) =
            input.split_at(input[..first].rfind('/').map_or(0, |slash| slash + 1));
        let compile = |pattern: &str| {
            GlobBuilder::new(pattern)
                .literal_separator(true)
                .build()
                .map(|glob| glob.compile_matcher())
        };
        let (folders_only, pattern) = (pattern.ends_with('/'), pattern.trim_end_matches('/'));
        let whole =
            compile(pattern).map_err(|e| Error::bad_config(format!("{input}: {}", e.kind())))?;
        let levels = pattern.split('/').take_while(|level| !level.contains("**"));
        let levels = levels.map_while(|level| compile(level).ok()).collect();
        Ok((root, Self::Glob { whole, levels, folders_only }))
    }

    fn takes(&self, relative: &str, is_folder: bool) -> bool {
        match self {
            Self::Only(name) => !is_folder && name.to_string_lossy() == relative,
            _ if relative.split('/').any(is_hidden) => false,
            Self::All => true,
            Self::Glob { levels, .. } if is_folder => {
                relative.split('/').zip(levels).all(|(name, level)| level.is_match(name))
            }
            Self::Glob { whole, folders_only, .. } => {
                relative.match_indices('/').any(|(slash, _)| whole.is_match(&relative[..slash]))
                    || (!folders_only && whole.is_match(relative))
            }
        }
    }
}

/// Whether a file is an output's own. Its rejected rows are not: they are there to be read again.
fn is_output(path: &Path, outputs: &[PathBuf]) -> bool {
    path.extension() != Some(OsStr::new("rejected")) && outputs.iter().any(|o| path.starts_with(o))
}

impl Lister {
    /// The files of each input, in the order of their names. `visit` sees each local folder before
    /// it is read, so that it can be watched with no gap.
    pub fn list(&self, expect: Expect, visit: &mut dyn FnMut(&Folder)) -> Result<Vec<FoundFile>> {
        let outputs = self.outputs.iter().filter_map(|output| local_path(output));
        let outputs: Arc<[_]> = outputs.filter_map(|output| resolve(output).ok()).collect();
        let mut all = Vec::new();
        for input in &self.inputs {
            let mut has_folder = local_path(input).is_none();
            let mut visit = |folder: &Folder| {
                has_folder |= folder.canonical.is_dir();
                visit(folder);
            };
            let mut found = match local_path(input) {
                Some(path) => self.list_disk(path, outputs.clone(), &mut visit)?,
                None => self.list_store(input)?,
            };
            if found.is_empty()
                && (expect == Expect::Files || (expect == Expect::Folder && !has_folder))
            {
                return Err(Error::bad_input(format!("{input}: no file matches this input"))
                    .with_help(
                        "check the path; names that start with . or _ or end in .tmp are skipped, \
                     and so is all that is inside the output",
                    ));
            }
            found.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            all.append(&mut found);
        }
        let mut seen = HashSet::with_capacity(all.len());
        all.retain(|file| seen.insert(file.key.clone()));
        Ok(all)
    }

    pub fn is_remote(&self) -> bool {
        self.inputs.iter().any(|input| local_path(input).is_none())
    }

    fn list_disk(
        &self,
        path: &Path,
        outputs: Arc<[PathBuf]>,
        visit: &mut dyn FnMut(&Folder),
    ) -> Result<Vec<FoundFile>> {
        let text = path.to_string_lossy();
        let (root, choice) = match (std::fs::metadata(path), path.parent().zip(path.file_name())) {
            (Ok(found), _) if found.is_dir() => (path, FileFilter::All),
            (Ok(_), Some((parent, name))) => (parent, FileFilter::Only(name.into())),
            _ => FileFilter::split(&text).map(|(root, choice)| (Path::new(root), choice))?,
        };
        let Ok(canonical) = Path::new(".").join(root).canonicalize() else { return Ok(Vec::new()) };
        let (mut found, mut seen) = (Vec::new(), HashSet::from([canonical.clone()]));
        let mut checked = HashSet::new();
        let (given, relative, choice) = (root.into(), String::new(), choice.into());
        let mut folders = vec![Folder { given, canonical, relative, choice, outputs }];
        while let Some(folder) = folders.pop().filter(|_| !text.is_empty()) {
            visit(&folder);
            if let FileFilter::Only(name) = &*folder.choice {
                found.extend(self.file_in(&folder, name)?);
                continue;
            }
            let failed = |e| Error::bad_input(format!("{}: {e}", folder.given.display()));
            let entries = match std::fs::read_dir(&folder.canonical) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries.map_err(failed)?,
            };
            let before = found.len();
            for entry in entries {
                let entry = entry.map_err(failed)?;
                let (name, kind) = (entry.file_name(), entry.file_type().map_err(failed)?);
                if !(kind.is_dir() || (kind.is_symlink() && entry.path().is_dir())) {
                    found.extend(self.file_in(&folder, &name)?);
                    continue;
                }
                let relative = format!("{}{}", folder.relative, name.to_string_lossy());
                if folder.choice.takes(&relative, true)
                    && let Ok(canonical) = entry.path().canonicalize()
                    && !folder.outputs.contains(&canonical)
                    && seen.insert(canonical.clone())
                {
                    let (given, relative) = (folder.given.join(name), relative + "/");
                    folders.push(Folder { given, canonical, relative, ..folder.clone() });
                }
            }
            if found.len() > before {
                refuse_tables(&folder, &mut checked)?;
            }
        }
        Ok(found)
    }

    /// The file of that name, if it exists and is an input.
    pub fn file_in(&self, folder: &Folder, name: &OsStr) -> Result<Option<FoundFile>> {
        if !folder.choice.takes(&format!("{}{}", folder.relative, name.to_string_lossy()), false) {
            return Ok(None);
        }
        let (mut path, given) = (folder.canonical.join(name), folder.given.join(name));
        let name = given.to_string_lossy();
        let metadata = std::fs::symlink_metadata(&path).and_then(|metadata| {
            if !metadata.is_symlink() {
                return Ok(metadata);
            }
            path = path.canonicalize()?;
            std::fs::metadata(&path)
        });
        let metadata = match metadata {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => metadata.map_err(|e| Error::bad_input(format!("{name}: {e}")))?,
        };
        let is_wanted = metadata.is_file()
            && !is_output(&path, &folder.outputs)
            && self.filters.iter().all(|filter| filter(&name));
        Ok(is_wanted.then(|| FoundFile {
            name: name.into(),
            key: key_of(&path),
            stamp: Stamp::of(&metadata),
            location: Location::Disk(path),
            is_named: matches!(*folder.choice, FileFilter::Only(_)),
            depth: folder.depth(),
        }))
    }

    fn connect(&self, url: &str) -> Result<Connection> {
        let bucket = authority(url);
        if let Some((_, store)) = self.own_stores.iter().find(|(own, _)| authority(own) == bucket) {
            let path = url.splitn(4, '/').nth(3).unwrap_or_default();
            let path = object_store::path::Path::parse(path).map_err(object_store::Error::from)?;
            return Ok((store.clone(), path));
        }
        let mut stores = self.stores.lock();
        if !stores.contains_key(url) {
            stores.insert(url.into(), crate::store::connect(url, &self.settings)?);
        }
        Ok(stores[url].clone())
    }

    fn list_store(&self, input: &str) -> Result<Vec<FoundFile>> {
        let (root, choice) = FileFilter::split(input)?;
        let (store, prefix) = self.connect(root)?;
        let authority = authority(root);
        let objects = runtime()?.block_on(async {
            if matches!(choice, FileFilter::All)
                && !root.ends_with('/')
                && !prefix.as_ref().is_empty()
            {
                // A store may answer anything for a folder; a real fault shows in the listing too.
                if let Ok(object) = store.head(&prefix).await
                    && object.size > 0
                {
                    return Ok(vec![object]);
                }
            }
            let mut objects: Vec<_> = match store.list(Some(&prefix)).try_collect().await {
                Err(object_store::Error::NotFound { .. }) => Vec::new(),
                objects => objects.map_err(|e| Error::from(e).context(&authority))?,
            };
            let tables = objects
                .iter()
                .filter_map(|object| table_formats::proved_by(object.location.as_ref()));
            let tables = tables.filter(|(_, format)| format.deletes_rows);
            let tables: HashMap<_, _> =
                tables.map(|(table, format)| (table.to_owned(), format)).collect();
            objects.retain(|object| {
                let relative = object.location.as_ref().strip_prefix(prefix.as_ref());
                // An empty object has no rows, and may only be a console's marker for a folder.
                object.size > 0
                    && choice.takes(relative.unwrap_or_default().trim_start_matches('/'), false)
            });
            for (table, format) in tables {
                if objects.iter().any(|object| object.location.as_ref().starts_with(&table)) {
                    return Err(table_error(format_args!("{authority}/{table}"), format));
                }
            }
            let may_be_inside = prefix.filename().is_some_and(table_formats::may_be_inside);
            if may_be_inside && !objects.is_empty() && !self.plain_roots.lock().contains(root) {
                let around =
                    table_formats::around(&Store::at(root, store.clone(), prefix.clone())).await?;
                if let Some((table, format)) = around.filter(|(_, format)| format.deletes_rows) {
                    return Err(table_error(table, format));
                }
                self.plain_roots.lock().insert(root.into());
            }
            Ok::<_, Error>(objects)
        })?;
        let outputs = self.outputs.iter().filter(|output| local_path(output).is_none());
        let outputs: Vec<_> = outputs.map(|url| PathBuf::from(self.canonical(url))).collect();
        let is_wanted = |file: &FoundFile| {
            !is_output(Path::new(&file.key), &outputs) && self.filters.iter().all(|f| f(&file.name))
        };
        let canonical = self.canonical(&authority);
        let found = objects.into_iter().map(|object| {
            let depth = object.location.parts().count().saturating_sub(prefix.parts().count() + 1);
            FoundFile { depth, ..FoundFile::in_store(&store, &authority, &canonical, object) }
        });
        Ok(found.filter(is_wanted).collect())
    }

    /// The one spelling of a URL. A local path stays as it is.
    pub fn canonical(&self, location: &str) -> String {
        match local_path(location) {
            Some(_) => location.into(),
            None => canonical_url(location, &self.settings),
        }
    }

    /// The stamp of whatever has this key now.
    pub fn stamp_at(&self, key: &str) -> Result<Option<Stamp>> {
        if let Some((outer, _)) = key.split_once(archive::SEPARATOR)
            && let Some(file) = self.found_at(outer)?
        {
            // What is no archive any more has no members.
            let members = archive::members(&file).unwrap_or_default();
            return Ok(members.iter().find(|member| member.key == key).map(|member| member.stamp));
        }
        Ok(self.found_at(key)?.map(|found| found.stamp))
    }

    fn found_at(&self, key: &str) -> Result<Option<FoundFile>> {
        if local_path(key).is_some() {
            return Ok(FoundFile::at(Path::new(key)));
        }
        let authority = authority(key);
        let stores = self.stores.lock();
        let client =
            stores.iter().find(|(url, _)| self.canonical(&self::authority(url)) == authority);
        let store = client.map(|(_, (store, _))| store.clone());
        drop(stores);
        let store = store.map_or_else(|| self.connect(&authority).map(|found| found.0), Ok)?;
        let path = object_store::path::Path::parse(&key[authority.len()..])
            .map_err(object_store::Error::from)?;
        match runtime()?.block_on(store.head(&path)) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            object => Ok(Some(FoundFile::in_store(&store, &authority, &authority, object?))),
        }
    }
}

/// The scheme and the bucket or host.
fn authority(url: &str) -> String {
    without_password(url).splitn(4, '/').take(3).collect::<Vec<_>>().join("/")
}
