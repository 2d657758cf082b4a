//! Settles what a layout has left open, before the first rows that depend on it are read.

use std::borrow::Cow;

use super::{Certainty, directive, mark, quoting};
use crate::decode::values::number::DecimalMark;
use crate::decode::{InputFormat, InputOptions, Layout, count_lines};
use crate::{Error, Result};

/// Why some rows stop where they do.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// More can be had at once.
    More,
    /// No more has been written yet.
    Pause,
    /// It is as far as a reader looks ahead.
    Limit,
    /// The file ends.
    End,
}

/// What some rows say about one part of a dialect.
pub(super) enum Verdict<T> {
    /// They read the same either way.
    Unseen,
    Shown(T),
    /// They read differently, and do not tell which way is right.
    Doubtful {
        at: usize,
        error: Error,
    },
}

/// The outcome of [`Layout::settle`].
pub(crate) enum Settled {
    Unchanged,
    /// The layout for these rows and all later ones, and what the user should hear of it.
    Changed(Box<Layout>, Option<String>),
    /// The row that follows `lines` line ends reads in two ways. Later rows may tell which is right.
    Doubtful {
        lines: u64,
        error: Error,
    },
}

impl Layout {
    /// Looks at the rows that come next. The last may be unfinished, unless they reach the file's end.
    pub fn settle(&self, rows: &[u8], reach: Reach, options: &InputOptions) -> Result<Settled> {
        if self.format != InputFormat::Csv {
            return Ok(Settled::Unchanged);
        }
        let (mut layout, mut notice) = (Cow::Borrowed(self), None);
        let doubtful = |at, error| {
            Ok(Settled::Doubtful { lines: count_lines(&rows[..at], self.line_end()), error })
        };
        if let Some((0, columns)) = directive::change(rows, self) {
            let layout = layout.to_mut();
            (layout.columns, layout.other_mark) = (columns, Vec::new());
        }
        let rows = &rows[..layout.same_columns(rows)];
        let is_all = reach == Reach::End;
        let judge_escape = |layout: &Self| match layout.is_escape_open {
            true => quoting::judge_escape(rows, is_all, layout.dialect(), Some(layout.width())),
            false => Verdict::Unseen,
        };
        let mut escape_doubt = None;
        match judge_escape(&layout) {
            Verdict::Unseen => {}
            Verdict::Shown(escape) => {
                (layout.to_mut().escape, layout.to_mut().is_escape_open) = (escape, false)
            }
            Verdict::Doubtful { at, error } => escape_doubt = Some((at, error)),
        }
        if layout.quote_certainty != Certainty::Known {
            match quoting::judge_quote(rows, reach, &layout) {
                Verdict::Unseen => {}
                Verdict::Shown((quote, certainty)) => {
                    let layout = layout.to_mut();
                    (layout.quote, layout.quote_certainty) = (quote, certainty);
                    // Without quotes, an escape means more, and is never assumed.
                    if quote.is_none() && options.escape.is_none() {
                        (layout.escape, layout.is_escape_open, escape_doubt) = (None, false, None);
                    }
                }
                Verdict::Doubtful { at, error } => return doubtful(at, error),
            }
        }
        if let Some((at, error)) = escape_doubt {
            return doubtful(at, error);
        }
        if layout.decimal_mark == DecimalMark::Either {
            let whole = if is_all { rows.len() } else { layout.last_record_end(rows) };
            match mark::judge(&rows[..whole], reach, &layout, options)? {
                Verdict::Unseen => {}
                Verdict::Shown(choice) => {
                    let layout = layout.to_mut();
                    (layout.decimal_mark, layout.other_mark, notice) =
                        (choice.mark, choice.exceptions, choice.notice);
                }
                Verdict::Doubtful { at, error } => return doubtful(at, error),
            }
        }
        Ok(match layout {
            Cow::Owned(layout) if layout != *self => Settled::Changed(layout.into(), notice),
            _ => Settled::Unchanged,
        })
    }
}
