//! A data file as a manifest describes it.

use std::collections::HashMap;

use arrow::array::Array;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Literal, PartitionSpecRef, Schema,
    TableMetadata, Transform,
};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::invalid;
use super::schema::{relative_path, terms};
use crate::partition::transform::{DATA, Term, datums};
use crate::partition::{escape, levels};
use crate::sink::publish::TableFile;
use crate::sink::publish::table::{LiveFile, NewFile, unsupported};
use crate::store::{join, split};
use crate::{Error, Result};

/// How many columns get bounds. It is Iceberg's default, and keeps a wide table's manifests small.
const INDEXED_COLUMNS: usize = 100;

/// The spec that a new file was written for: the table's, unless that has just been changed.
pub(super) fn spec_of(
    table: &TableMetadata,
    path: &str,
) -> Result<(PartitionSpecRef, Vec<Option<Term>>)> {
    for spec in [table.default_partition_spec()].into_iter().chain(table.partition_specs_iter()) {
        if let Ok(terms) = terms(spec, table.current_schema())
            && terms
                .iter()
                .flatten()
                .map(Term::label)
                .eq(levels(split(path).0).map(|(name, _)| name))
        {
            return Ok((spec.clone(), terms));
        }
    }
    Err(Error::conflict(format!("the table has no partitioning like that of {path}")))
}

pub(super) fn describe(
    NewFile { file, footer }: NewFile,
    table: &TableMetadata,
) -> Result<(PartitionSpecRef, DataFile)> {
    let ((spec, terms), mut partition) = (spec_of(table, &file.target)?, Vec::new());
    let mut texts = levels(split(&file.target).0).map(|(_, text)| text);
    for term in &terms {
        let value = term.as_ref().and_then(|term| Some(term.value(texts.next()?))).transpose()?;
        partition.push(value.flatten().map(Literal::Primitive));
    }

    let (groups, mut sizes) = (footer.0.metadata().row_groups(), HashMap::new());
    for chunk in groups.iter().flat_map(|group| group.columns()) {
        *sizes.entry(chunk.column_descr().self_type().get_basic_info().id()).or_default() +=
            chunk.compressed_size() as u64;
    }
    let (mut counts, mut nulls, mut lower, mut upper) =
        (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
    for column in footer.statistics().take(INDEXED_COLUMNS) {
        let column = column?;
        let id = footer
            .schema()
            .field_with_name(&column.name)?
            .metadata()
            .get(PARQUET_FIELD_ID_META_KEY);
        let Some(id) = id.and_then(|id| id.parse::<i32>().ok()) else { continue };
        counts.insert(id, file.rows);
        nulls.extend(column.null_count.map(|count| (id, count)));
        // An owner can keep a column's values out of the metadata.
        let modes = [
            format!("write.metadata.metrics.column.{}", column.name),
            "write.metadata.metrics.default".into(),
        ];
        let is_hidden = modes
            .iter()
            .find_map(|key| table.properties().get(key))
            .is_some_and(|mode| mode == "none" || mode == "counts");
        if !is_hidden && column.min.is_valid(0) && column.max.is_valid(0) {
            lower.insert(id, datums(&column.min)?(0)?);
            upper.insert(id, datums(&column.max)?(0)?);
        }
    }
    let offsets =
        groups.iter().filter_map(|group| Some(group.columns().first()?.byte_range().0 as i64));
    let described = DataFileBuilder::default()
        .content(DataContentType::Data)
        .file_path(join(table.location().trim_end_matches('/'), &file.target))
        .file_format(DataFileFormat::Parquet)
        .partition_spec_id(spec.spec_id())
        .partition(partition.into_iter().collect())
        .record_count(file.rows)
        .file_size_in_bytes(file.bytes)
        .column_sizes(sizes)
        .value_counts(counts)
        .null_value_counts(nulls)
        .lower_bounds(lower)
        .upper_bounds(upper)
        .split_offsets(Some(offsets.collect()))
        .build();
    Ok((spec, described.map_err(invalid)?))
}

/// Names the files of one version of a table, and knows which of them partwise can read.
pub(super) struct FileNamer<'a> {
    table: &'a TableMetadata,
    is_azure: bool,
    /// Whether the snapshot has files of deleted rows.
    has_deletes: bool,
    /// The ids of columns whose name in a file may not be, or may wrongly be, a name in the table.
    renamed: Vec<i32>,
    terms: HashMap<i32, Vec<Option<Term>>>,
    directories: HashMap<(i32, iceberg::spec::Struct), String>,
}

impl<'a> FileNamer<'a> {
    pub fn new(table: &'a TableMetadata, is_azure: bool, has_deletes: bool) -> Self {
        let current = table.current_schema();
        let is_renamed = |(id, name): &(&i32, &String)| match current.name_by_field_id(**id) {
            Some(now) => now != *name,
            None => current.field_by_name_case_insensitive(name).is_some(),
        };
        let names = table.schemas_iter().flat_map(|schema| schema.field_id_to_name_map());
        let renamed = names.filter(is_renamed).map(|(id, _)| *id).collect();
        let specs = table.partition_specs_iter();
        let terms =
            specs.filter_map(|spec| Some((spec.spec_id(), terms(spec, current).ok()?))).collect();
        Self { table, is_azure, has_deletes, renamed, terms, directories: HashMap::new() }
    }

    pub fn live(&mut self, spec_id: i32, file: &DataFile) -> LiveFile {
        let inside = relative_path(self.table.location(), file.file_path());
        let (path, terms) = (inside.unwrap_or(file.file_path()), self.terms.get(&spec_id));
        let directory =
            self.directories.entry((spec_id, file.partition().clone())).or_insert_with(|| {
                let values = terms.into_iter().flatten().zip(file.partition().iter());
                let level = |(term, value): (&Option<Term>, Option<&Literal>)| {
                    let (term, value) =
                        (term.as_ref()?, value.and_then(Literal::as_primitive_literal));
                    // No row of ours can have a value without a directory, and no filter prunes this one.
                    Some(
                        term.directory(value.as_ref(), self.is_azure)
                            .unwrap_or_else(|_| "other".into()),
                    )
                };
                values
                    .filter_map(level)
                    .fold(DATA.to_owned(), |directory, level| join(&directory, &level))
            });
        let name = if split(path).0 == directory {
            path.to_owned()
        } else {
            join(directory, &escape(path))
        };
        let has_directory = !directory.split('/').any(|level| level == "other");
        LiveFile {
            unreadable: self.why_unreadable(spec_id, file, inside.is_some()).map(unsupported),
            is_in_partition: spec_id == self.table.default_partition_spec_id() && has_directory,
            file: TableFile { name, path: path.into(), bytes: file.file_size_in_bytes() },
        }
    }

    fn why_unreadable(
        &self,
        spec_id: i32,
        file: &DataFile,
        is_inside: bool,
    ) -> Option<&'static str> {
        // Without statistics, it may have any column.
        let may_have =
            |id: &i32| file.column_sizes().is_empty() || file.column_sizes().contains_key(id);
        let fields =
            self.table.partition_spec_by_id(spec_id).into_iter().flat_map(|spec| spec.fields());
        let mut keys = fields
            .zip(file.partition().iter())
            .filter(|(field, value)| field.transform == Transform::Identity && value.is_some());
        let current: &Schema = self.table.current_schema();
        if self.has_deletes {
            Some("delete files")
        } else if !is_inside {
            Some("files outside its folder")
        } else if file.file_format() != DataFileFormat::Parquet || file.key_metadata().is_some() {
            Some("data files that are not plain Parquet")
        } else if self.renamed.iter().any(may_have) {
            Some("columns that were renamed, or dropped and added again")
        } else if keys.any(|(field, _)| {
            current.field_by_id(field.source_id).is_some() && !may_have(&field.source_id)
        }) {
            Some("imported files that lack their partition columns")
        } else {
            None
        }
    }
}
