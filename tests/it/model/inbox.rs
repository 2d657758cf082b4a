//! The input folder, and what people do to the files in it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::expected::Row;
use crate::support::{Scratch, set_modified};

const LOG: &str = "app.log";
const GENERATIONS: usize = 3;

/// A file, under whatever name it has now. Its place in [`Inbox::files`] is its identity.
#[derive(Debug, Clone)]
pub struct File {
    /// `None` once it is archived.
    pub name: Option<String>,
    pub rows: Vec<Row>,
    has_extra: bool,
    is_log: bool,
    was_renamed: bool,
    /// Nothing could tell that a file which is corrected, renamed and compressed is the same one.
    was_corrected: bool,
}

impl File {
    fn text(&self) -> String {
        let header = if self.has_extra { "id,d,p,x\n" } else { "id,d,p\n" };
        let lines = self.rows.iter().map(|row| self.line(row));
        lines.fold(self.format(header), |text, line| text + &line)
    }

    fn line(&self, row: &Row) -> String {
        self.format(&row.line())
    }

    /// Some deliveries are tab-separated, so their dialects are settled only by later rows.
    fn format(&self, line: &str) -> String {
        let has_tabs = !self.is_log && self.rows[0].id % 3 == 0;
        if has_tabs { line.replace(',', "\t") } else { line.into() }
    }

    fn is_plain(&self) -> bool {
        self.name.as_ref().is_some_and(|name| !name.ends_with(".gz"))
    }
}

pub struct Inbox {
    folder: Scratch,
    pub files: Vec<File>,
    /// Counts rows, names and writes. Each write has a second of its own, long ago.
    counter: u32,
}

impl Inbox {
    pub fn new() -> Self {
        let folder = Scratch::new();
        ["in", "archive"].iter().for_each(|name| fs::create_dir(folder.path(name)).unwrap());
        Self { folder, files: Vec::new(), counter: 0 }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path("in").join(name)
    }

    fn path_of(&self, file: usize) -> PathBuf {
        self.path(self.files[file].name.as_ref().unwrap())
    }

    fn next(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    pub fn new_row(&mut self, rng: &mut Rng) -> Row {
        Row { id: self.next().into(), day: rng.u8(..3), halves: 2 * rng.i64(0..50), extra: None }
    }

    fn stamp(&mut self, path: &Path) {
        let time = Duration::from_secs(1_700_000_000 + u64::from(self.next()));
        set_modified(path, SystemTime::UNIX_EPOCH + time);
    }

    fn write(&mut self, path: &Path, content: impl AsRef<[u8]>) {
        fs::write(path, content).unwrap();
        self.stamp(path);
    }

    pub fn pick(&self, rng: &mut Rng, is_wanted: impl Fn(&File) -> bool) -> Option<usize> {
        rng.choice(
            (0..self.files.len())
                .filter(|index| is_wanted(&self.files[*index]))
                .collect::<Vec<_>>(),
        )
    }

    /// A delivered file that is still there.
    pub fn pick_delivery(&self, rng: &mut Rng) -> Option<usize> {
        self.pick(rng, |file| !file.is_log && file.name.is_some())
    }

    fn add(&mut self, name: String, rows: Vec<Row>) {
        let (has_extra, is_log) = (rows.iter().any(|row| row.extra.is_some()), name == LOG);
        let file = File {
            name: Some(name),
            rows,
            has_extra,
            is_log,
            was_renamed: false,
            was_corrected: false,
        };
        let text = file.text();
        self.files.push(file);
        self.write(&self.path_of(self.files.len() - 1), text);
    }

    /// Delivers a file of one day. `adapt` may give its rows a new column or a fraction.
    pub fn deliver(&mut self, rng: &mut Rng, adapt: impl Fn(&mut Row)) {
        let day = rng.u8(..3);
        let mut rows: Vec<_> =
            (0..rng.usize(2..4)).map(|_| Row { day, ..self.new_row(rng) }).collect();
        rows.iter_mut().for_each(adapt);
        let name = format!("day_{}.csv", self.next());
        self.add(name, rows);
    }

    /// Delivers once more the rows of a file that has been archived.
    pub fn deliver_again(&mut self, rng: &mut Rng) {
        if let Some(file) = self.pick(rng, |file| !file.is_log && file.name.is_none()) {
            let name = format!("day_{}.csv", self.next());
            self.add(name, self.files[file].rows.clone());
        }
    }

    pub fn append(&mut self, rng: &mut Rng) {
        let is_open =
            |file: &File| file.is_plain() && (!file.is_log || file.name.as_deref() == Some(LOG));
        let Some(file) = self.pick(rng, is_open) else { return };
        self.append_to(file, rng);
    }

    fn append_to(&mut self, file: usize, rng: &mut Rng) {
        let mut row = self.new_row(rng);
        row.extra = self.files[file].has_extra.then_some(row.id);
        let path = self.path_of(file);
        fs::File::options()
            .append(true)
            .open(&path)
            .unwrap()
            .write_all(self.files[file].line(&row).as_bytes())
            .unwrap();
        self.files[file].rows.push(row);
        self.stamp(&path);
    }

    fn log(&self, name: &str) -> Option<usize> {
        self.files.iter().position(|file| file.name.as_deref() == Some(name))
    }

    pub fn has_lost_a_log(&self) -> bool {
        self.files.iter().any(|file| file.is_log && file.name.is_none())
    }

    /// Writes a line to the log, and rotates it in one of logrotate's styles.
    pub fn rotate(&mut self, rng: &mut Rng) {
        let Some(live) = self.log(LOG) else {
            let row = self.new_row(rng);
            return self.add(LOG.into(), vec![row]);
        };
        self.append_to(live, rng);
        for number in (1..=GENERATIONS).rev() {
            for suffix in ["", ".gz"] {
                let Some(file) = self.log(&format!("{LOG}.{number}{suffix}")) else { continue };
                if number == GENERATIONS {
                    fs::remove_file(self.path_of(file)).unwrap();
                    self.files[file].name = None;
                    continue;
                }
                self.rename_to(file, format!("{LOG}.{}{suffix}", number + 1));
                if suffix.is_empty() {
                    self.compress_file(file, true);
                }
            }
        }
        let first = format!("{LOG}.1");
        if rng.bool() {
            self.rename_to(live, first);
        } else {
            self.write(&self.path(&first), self.files[live].text());
            self.files[live].name = Some(first);
        }
        self.add(LOG.into(), Vec::new());
        if rng.u8(..3) == 0 {
            self.compress_file(live, true);
        }
    }

    fn rename_to(&mut self, file: usize, name: String) {
        fs::rename(self.path_of(file), self.path(&name)).unwrap();
        (self.files[file].name, self.files[file].was_renamed) = (Some(name), true);
    }

    pub fn rename(&mut self, rng: &mut Rng) {
        let Some(file) = self.pick_delivery(rng).filter(|file| !self.files[*file].was_corrected)
        else {
            return;
        };
        let suffix = if self.files[file].is_plain() { "" } else { ".gz" };
        let name = format!("moved_{}.csv{suffix}", self.next());
        self.rename_to(file, name);
    }

    fn compress_file(&mut self, file: usize, keeps_time: bool) {
        let (plain, name) =
            (self.path_of(file), format!("{}.gz", self.files[file].name.as_ref().unwrap()));
        let text = fs::read(&plain).unwrap();
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&text).unwrap();
        // A compression is known by its first bytes, whatever the suffix says.
        let packed = if file.is_multiple_of(2) {
            encoder.finish()
        } else {
            liblzma::encode_all(&text[..], 0)
        };
        self.write(&self.path(&name), packed.unwrap());
        if keeps_time {
            set_modified(&self.path(&name), fs::metadata(&plain).unwrap().modified().unwrap());
        }
        fs::remove_file(plain).unwrap();
        self.files[file].name = Some(name);
    }

    pub fn compress(&mut self, rng: &mut Rng) {
        if let Some(file) =
            self.pick(rng, |file| !file.is_log && file.is_plain() && !file.was_corrected)
        {
            self.compress_file(file, rng.bool());
        }
    }

    pub fn archive(&mut self, rng: &mut Rng) {
        let Some(file) = self.pick_delivery(rng) else { return };
        let archived = self.folder.path(&format!("archive/{file}"));
        fs::rename(self.path_of(file), archived).unwrap();
        self.files[file].name = None;
    }

    /// Changes a file's last row, in place or as an editor does. Returns the file.
    pub fn correct(&mut self, rng: &mut Rng) -> Option<usize> {
        let file = self.pick(rng, |file| !file.is_log && file.is_plain())?;
        // With its old text under a later name, it would look just like a rotated file.
        let first = self.files[file].rows.first();
        if self.files.iter().filter(|other| other.rows.first() == first).count() > 1 {
            return None;
        }
        self.files[file].rows.last_mut()?.halves += 200;
        self.files[file].was_corrected = true;
        let (path, text) = (self.path_of(file), self.files[file].text());
        if self.files[file].was_renamed || rng.bool() {
            self.write(&path, text);
        } else {
            self.write(&self.folder.path("edited"), text);
            fs::rename(self.folder.path("edited"), path).unwrap();
        }
        Some(file)
    }
}
