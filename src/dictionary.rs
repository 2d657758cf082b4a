//! Numbers distinct values in the order in which they first appear.
//!
//! Routing groups rows with these codes, and Parquet stores them.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;

/// A code for each row seen so far.
#[derive(Debug, Default)]
pub(crate) struct Codes {
    /// Each row's code.
    pub rows: Vec<u32>,
    /// For each code, the first row that has it.
    pub firsts: Vec<u32>,
}

/// A hash table that only grows, and is mostly empty, so that a known key costs one probe.
/// A general one takes twice as long, and this runs for most values of most columns.
#[derive(Debug)]
struct CodeTable<K> {
    hasher: RandomState,
    /// Indices in `entries`. The length is a power of two.
    slots: Vec<u32>,
    entries: Vec<(K, u32)>,
}

const EMPTY: u32 = u32::MAX;

impl<K: Hash + Eq + Copy> CodeTable<K> {
    fn new(rows: usize) -> Self {
        let slots = vec![EMPTY; rows.clamp(4, 2048).next_power_of_two()];
        Self { hasher: RandomState::default(), slots, entries: Vec::new() }
    }

    #[inline(always)]
    fn first_slot(&self, key: K) -> usize {
        self.hasher.hash_one(key) as usize & (self.slots.len() - 1)
    }

    /// The key's code. A new key takes the next one, and `row` is noted as its first.
    #[inline(always)]
    fn code(&mut self, key: K, row: usize, firsts: &mut Vec<u32>) -> u32 {
        let slot = self.first_slot(key);
        match self.entries.get(self.slots[slot] as usize) {
            Some((known, code)) if *known == key => *code,
            _ => self.probe(key, slot, row, firsts),
        }
    }

    #[inline(never)]
    fn probe(&mut self, key: K, mut slot: usize, row: usize, firsts: &mut Vec<u32>) -> u32 {
        while let Some((known, code)) = self.entries.get(self.slots[slot] as usize) {
            if *known == key {
                return *code;
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        self.slots[slot] = self.entries.len() as u32;
        self.entries.push((key, firsts.len() as u32));
        firsts.push(row as u32);
        if self.entries.len() * 4 > self.slots.len() {
            self.grow();
        }
        firsts.len() as u32 - 1
    }

    fn grow(&mut self) {
        self.slots = vec![EMPTY; self.slots.len() * 4];
        for (index, (key, _)) in self.entries.iter().enumerate() {
            let mut slot = self.first_slot(*key);
            while self.slots[slot] != EMPTY {
                slot = (slot + 1) & (self.slots.len() - 1);
            }
            self.slots[slot] = index as u32;
        }
    }
}

/// Codes for values of a fixed width.
#[derive(Debug)]
pub(crate) struct Dictionary<K> {
    table: CodeTable<K>,
    pub codes: Codes,
}

impl<K: Hash + Eq + Copy> Dictionary<K> {
    pub fn new(rows: usize) -> Self {
        let codes = Codes { rows: Vec::with_capacity(rows), firsts: Vec::new() };
        Self { table: CodeTable::new(rows), codes }
    }

    pub fn extend(&mut self, keys: impl Iterator<Item = K>) {
        let Self { table, codes: Codes { rows, firsts } } = self;
        let start = rows.len();
        rows.extend(keys.enumerate().map(|(at, key)| table.code(key, start + at, firsts)));
    }

    /// The codes of all of `keys`.
    pub fn of(keys: impl ExactSizeIterator<Item = K>) -> Codes {
        let mut dictionary = Self::new(keys.len());
        dictionary.extend(keys);
        dictionary.codes
    }
}

/// Codes for byte strings that lie end to end in one buffer.
#[derive(Debug)]
pub(crate) struct BytesDictionary<'a> {
    data: &'a [u8],
    offsets: &'a [i32],
    short: Short,
    long: CodeTable<&'a [u8]>,
    pub codes: Codes,
}

/// A short string and its length fit a few words, which hash and compare with no call.
#[derive(Debug)]
enum Short {
    One(CodeTable<Words<1>>),
    Two(CodeTable<Words<2>>),
    Four(CodeTable<Words<4>>),
}

#[derive(Debug, Clone, Copy, Eq)]
struct Words<const N: usize>([u64; N]);

impl<const N: usize> PartialEq for Words<N> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).fold(0, |differs, (a, b)| differs | (a ^ b)) == 0
    }
}

impl<const N: usize> Hash for Words<N> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|word| state.write_u64(*word));
    }
}

impl<const N: usize> Words<N> {
    /// The first `len` bytes, which are fewer than the words hold, and their number.
    #[inline(always)]
    fn new(bytes: &[u8], len: usize) -> Self {
        const ONES_THEN_ZEROS: &[u8] = [[0xff; 32], [0; 32]].as_flattened();
        let (bytes, mask) = (padded::<32>(bytes), &ONES_THEN_ZEROS[32 - len..][..32]);
        let word = |bytes: &[u8], index: usize| u64::from_le_bytes(padded(&bytes[8 * index..]));
        let mut words: [u64; N] = std::array::from_fn(|i| word(&bytes, i) & word(mask, i));
        words[N - 1] |= (len as u64) << 56;
        Self(words)
    }
}

impl<'a> BytesDictionary<'a> {
    /// An empty dictionary for the strings between neighbouring `offsets`.
    pub fn new(data: &'a [u8], offsets: &'a [i32]) -> Self {
        let rows = offsets.len() - 1;
        let sample = offsets.windows(2).take(256).map(|pair| pair[1] - pair[0]);
        let short = match sample.filter(|len| *len < 32).max().unwrap_or(31) {
            ..8 => Short::One(CodeTable::new(rows)),
            8..16 => Short::Two(CodeTable::new(rows)),
            _ => Short::Four(CodeTable::new(rows)),
        };
        let codes = Codes { rows: Vec::with_capacity(rows), firsts: Vec::new() };
        Self { data, offsets, short, long: CodeTable::new(rows.min(64)), codes }
    }

    /// Adds the next strings, up to the row `end`.
    pub fn extend(&mut self, end: usize) {
        let Self { data, offsets, short, long, codes } = self;
        let offsets = &offsets[codes.rows.len()..=end];
        match short {
            Short::One(short) => extend_codes(codes, data, offsets, short, long),
            Short::Two(short) => extend_codes(codes, data, offsets, short, long),
            Short::Four(short) => extend_codes(codes, data, offsets, short, long),
        }
    }
}

#[inline(never)]
fn extend_codes<'a, const N: usize>(
    Codes { rows, firsts }: &mut Codes,
    data: &'a [u8],
    offsets: &[i32],
    short: &mut CodeTable<Words<N>>,
    long: &mut CodeTable<&'a [u8]>,
) {
    let first_row = rows.len();
    rows.resize(first_row + offsets.len() - 1, 0);
    for ((code, pair), row) in rows[first_row..].iter_mut().zip(offsets.windows(2)).zip(first_row..)
    {
        let (start, end) = (pair[0] as usize, pair[1] as usize);
        *code = match end - start {
            len if len < 8 * N => short.code(Words::new(&data[start..], len), row, firsts),
            _ => long.code(&data[start..end], row, firsts),
        };
    }
}

/// The first `N` bytes, with zeros for those that are missing.
#[inline(always)]
pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    #[cold]
    fn pad<const N: usize>(bytes: &[u8]) -> [u8; N] {
        let mut head = [0; N];
        head[..bytes.len()].copy_from_slice(bytes);
        head
    }
    bytes.first_chunk().map_or_else(|| pad(bytes), |head| *head)
}

#[cfg(test)]
mod tests {
    use arrow::array::BinaryArray;

    use super::*;

    #[test]
    fn byte_strings_share_a_code_only_when_they_are_equal() {
        for longest in [7, 15, 31, 40] {
            let mut rng = fastrand::Rng::with_seed(1);
            // The first rows choose the keys' width, and later ones may be longer.
            let mut value = |row| {
                let len = rng.usize(..=if row < 500 { longest } else { 40 });
                (0..len).map(|_| u8::from(rng.u8(..19) == 0)).collect()
            };
            let values: Vec<Vec<u8>> = (0..3000).map(&mut value).collect();
            let array = BinaryArray::from_iter_values(&values);
            let mut dictionary = BytesDictionary::new(array.value_data(), array.value_offsets());
            dictionary.extend(1000);
            dictionary.extend(values.len());
            let (mut known, mut firsts) = (std::collections::HashMap::new(), Vec::new());
            for (row, value) in values.iter().enumerate() {
                let code = *known.entry(value).or_insert_with(|| {
                    firsts.push(row as u32);
                    firsts.len() as u32 - 1
                });
                assert_eq!(dictionary.codes.rows[row], code);
            }
            assert_eq!(dictionary.codes.firsts, firsts);
        }
    }
}
