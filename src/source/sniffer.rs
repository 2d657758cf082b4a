//! Works out the layouts of an input's files.

use std::sync::Arc;

use crate::decode::{
    AtLine, Folders, Head, InputFormat, InputOptions, Layout, Notices, TableWidth, refuse_binary,
    sniff,
};
use crate::{Error, Result};

/// Works out layouts. It remembers the last, since files mostly start alike.
pub(super) struct Sniffer {
    pub options: Arc<InputOptions>,
    pub notices: Arc<Notices>,
    /// The table that the records are for.
    pub shape: TableWidth,
    last: Option<(Option<InputFormat>, Vec<u8>, Arc<Layout>)>,
}

impl Sniffer {
    pub fn new(options: Arc<InputOptions>, notices: Arc<Notices>) -> Self {
        Self { options, notices, shape: TableWidth::default(), last: None }
    }

    /// The layout of a file that starts with `bytes`, and the length of what comes before its first row.
    pub fn head(
        &mut self,
        (origin, folder_levels): (&str, usize),
        format: Option<InputFormat>,
        bytes: &[u8],
        is_all: bool,
    ) -> Result<Option<(Arc<Layout>, usize)>> {
        if let Some((last_format, head, layout)) = &self.last
            && (*last_format, layout.folder_levels) == (format, folder_levels)
            && bytes.starts_with(head)
        {
            return Ok(Some((layout.clone(), head.len())));
        }
        let place = |error: Error| match error.cause::<AtLine>() {
            Some(&AtLine(line)) => error.context(format_args!("{origin} line {line}")),
            None => error.context(origin),
        };
        if let Some(error) = refuse_binary(bytes).filter(|_| !self.options.is_own_part) {
            return Err(place(error));
        }
        let head = sniff(bytes, is_all, format, &self.options).map_err(place)?;
        let Some(Head { mut layout, length, width, notices }) = head else { return Ok(None) };
        notices.into_iter().for_each(|notice| self.notices.give_about(Some(origin), notice));
        let is_csv = layout.format == InputFormat::Csv;
        if is_csv && self.options.no_header && layout.columns.len() > width {
            // `--schema` names the fields, and may name the columns of the folders too.
            let folders = Folders::of(origin, folder_levels);
            if layout.columns.iter().filter(|name| !folders.has(name)).count() == width {
                layout.columns.retain(|name| !folders.has(name));
            }
        }
        let layout = Arc::new(Layout { folder_levels, ..layout });
        let tells_all = is_csv && bytes[..length].ends_with(b"\n") && !self.options.no_header;
        self.last = tells_all.then(|| (format, bytes[..length].to_vec(), layout.clone()));
        Ok(Some((layout, length)))
    }
}
