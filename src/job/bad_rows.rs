//! Finding the rows that make a batch fail, whatever the reason.

use super::OnBadRow;
use crate::query::Rows;
use crate::source::{BadRow, Chunk, reject_line};
use crate::{Error, ErrorKind, Result};

/// The faults of one chunk's rows, by their place in it.
pub(super) struct Faults {
    policy: OnBadRow,
    found: Vec<(usize, Error)>,
    pub late: Vec<usize>,
}

/// Rejected rows, ready for the sink.
#[derive(Default)]
pub(super) struct Rejects {
    pub lines: Vec<u8>,
    pub count: u64,
    pub late: u64,
}

impl Faults {
    pub fn new(policy: OnBadRow) -> Self {
        Self { policy, found: Vec::new(), late: Vec::new() }
    }

    /// Applies `step` to all rows at once if it can, and otherwise to halves, until the rows on which
    /// it fails stand alone. `step` must have no side effects.
    pub fn bisect<T>(&mut self, rows: Rows, step: impl Fn(Rows) -> Result<T>) -> Result<Vec<T>> {
        let (mut done, mut waiting, mut is_first) = (Vec::new(), vec![rows], true);
        while let Some(rows) = waiting.pop() {
            match step(rows.clone()) {
                Ok(result) => done.push(result),
                Err(error) if error.kind() != ErrorKind::BadInput => return Err(error),
                // What fails with no rows is no row's fault.
                Err(error) if rows.len() == 0 || (is_first && step(rows.slice(0, 0)).is_err()) => {
                    return Err(error);
                }
                Err(error) if rows.len() == 1 => {
                    self.found.push((rows.place(0), error));
                    if self.policy == OnBadRow::Fail {
                        break;
                    }
                }
                Err(_) => {
                    let half = rows.len() / 2;
                    waiting.extend([rows.slice(half, rows.len() - half), rows.slice(0, half)]);
                }
            }
            is_first = false;
        }
        Ok(done)
    }

    /// Applies the policy to these faults and to the rows that could not be decoded.
    pub fn settle(mut self, chunk: &dyn Chunk, mut bad: Vec<BadRow>) -> Result<Rejects> {
        self.found.sort_by_key(|fault| fault.0);
        self.found.dedup_by_key(|fault| fault.0);
        let is_fatal = self.policy == OnBadRow::Fail && bad.len() + self.found.len() > 0;
        if !is_fatal {
            self.late
                .retain(|place| self.found.binary_search_by_key(place, |fault| fault.0).is_err());
            let reason = Error::bad_input("late: its window had closed");
            self.found.extend(self.late.iter().map(|&place| (place, reason.clone())));
            self.found.sort_by_key(|fault| fault.0);
        }
        if !self.found.is_empty() {
            let (places, reasons): (Vec<_>, Vec<_>) = self.found.into_iter().unzip();
            let rows = chunk.locate(&places).into_iter().zip(reasons);
            bad.extend(rows.map(|(place, reason)| BadRow {
                place,
                column: None,
                reason: plain(reason),
            }));
        }
        bad.sort_by_key(|row| row.place.line);
        if is_fatal && !bad.is_empty() {
            return Err(with_way_out(bad.swap_remove(0).into_error()));
        }
        let mut lines = Vec::new();
        bad.iter().for_each(|row| reject_line(row, &mut lines));
        Ok(Rejects { lines, count: bad.len() as u64, late: self.late.len() as u64 })
    }

    /// The same for rows that a query made of many, which have no place in the input.
    pub fn settle_result(self, rows: &Rows) -> Result<Rejects> {
        let mut rejects = Rejects::default();
        for (row, reason) in self.found {
            let Some(mut place) = rows.batch.locate(&[row]).pop() else { continue };
            if self.policy == OnBadRow::Fail {
                let raw: String = String::from_utf8_lossy(&place.raw).chars().take(200).collect();
                return Err(with_way_out(plain(reason).context(format!("the query's row {raw}"))));
            }
            place.origin = "the query".into();
            reject_line(&BadRow { place, column: None, reason: plain(reason) }, &mut rejects.lines);
            rejects.count += 1;
        }
        Ok(rejects)
    }
}

fn with_way_out(error: Error) -> Error {
    let reject = "--on-bad-row reject sets such rows aside";
    let help = error.help().map_or(reject.into(), |help| format!("{help}; {reject}"));
    error.with_help(help)
}

/// Takes out the names of the libraries through which an error came.
fn plain(error: Error) -> Error {
    let noise = ["Arrow error: ", "Execution error: ", "Cast error: ", "Parser error: "];
    let message =
        noise.iter().fold(error.message().to_owned(), |text, word| text.replace(word, ""));
    let plain = Error::new(error.kind(), message);
    error.help().into_iter().fold(plain, Error::with_help)
}
