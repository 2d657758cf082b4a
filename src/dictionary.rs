//! Numbers distinct values in the order in which they first appear.
//!
//! Routing groups rows with these codes, and Parquet stores them.

use std::hash::{BuildHasher, Hash};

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
struct Table<K> {
    hasher: RandomState,
    /// Indices in `entries`. The length is a power of two.
    slots: Vec<u32>,
    entries: Vec<(K, u32)>,
}

const EMPTY: u32 = u32::MAX;

impl<K: Hash + Eq + Copy> Table<K> {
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
    table: Table<K>,
    pub codes: Codes,
}

impl<K: Hash + Eq + Copy> Dictionary<K> {
    pub fn new(rows: usize) -> Self {
        let codes = Codes { rows: Vec::with_capacity(rows), firsts: Vec::new() };
        Self { table: Table::new(rows), codes }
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
    /// A short string and its length fit one number, which hashes and compares with no call.
    short: Dictionary<u128>,
    long: Table<&'a [u8]>,
}

const SHORT_MASKS: [u128; 16] = {
    let mut masks = [0; 16];
    let mut len = 0;
    while len < 16 {
        masks[len] = (1 << (8 * len)) - 1;
        len += 1;
    }
    masks
};

impl<'a> BytesDictionary<'a> {
    pub fn new(data: &'a [u8], rows: usize) -> Self {
        Self { data, short: Dictionary::new(rows), long: Table::new(rows) }
    }

    /// Adds the strings between neighbouring `offsets`.
    pub fn extend(&mut self, offsets: &[i32]) {
        let Dictionary { table, codes: Codes { rows, firsts } } = &mut self.short;
        let (data, first_row) = (self.data, rows.len());
        rows.resize(first_row + offsets.len() - 1, 0);
        for ((row, code), pair) in
            rows.iter_mut().enumerate().skip(first_row).zip(offsets.windows(2))
        {
            let (start, end) = (pair[0] as usize, pair[1] as usize);
            *code = match SHORT_MASKS.get(end - start) {
                Some(mask) => {
                    let text = u128::from_le_bytes(padded(&data[start..])) & mask;
                    table.code(text | ((end - start) as u128) << 120, row, firsts)
                }
                None => self.long.code(&data[start..end], row, firsts),
            };
        }
    }

    pub fn codes(&self) -> &Codes {
        &self.short.codes
    }

    pub fn into_codes(self) -> Codes {
        self.short.codes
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
        let mut rng = fastrand::Rng::with_seed(1);
        let values: Vec<Vec<u8>> = (0..3000)
            .map(|_| (0..rng.usize(0..20)).map(|_| u8::from(rng.u8(..9) == 0)).collect())
            .collect();
        let array = BinaryArray::from_iter_values(&values);
        let mut dictionary = BytesDictionary::new(array.value_data(), values.len());
        dictionary.extend(array.value_offsets());
        let (mut known, mut firsts) = (std::collections::HashMap::new(), Vec::new());
        for (row, value) in values.iter().enumerate() {
            let code = *known.entry(value).or_insert_with(|| {
                firsts.push(row as u32);
                firsts.len() as u32 - 1
            });
            assert_eq!(dictionary.codes().rows[row], code);
        }
        assert_eq!(dictionary.codes().firsts, firsts);
    }
}
