//! Numbers distinct values in the order in which they first appear.
//!
//! Routing groups rows with these codes, and Parquet stores them.

use std::hash::Hash;

use foldhash::fast::RandomState;
use hashbrown::HashMap;

/// A code for each row seen so far.
#[derive(Debug, Default)]
pub(crate) struct Codes {
    /// Each row's code.
    pub rows: Vec<u32>,
    /// For each code, the first row that has it.
    pub firsts: Vec<u32>,
}

impl Codes {
    #[inline(always)]
    fn next<K: Hash + Eq>(&mut self, known: &mut HashMap<K, u32, RandomState>, key: K) {
        let code = match known.get(&key) {
            Some(code) => *code,
            None => self.add(known, key),
        };
        self.rows.push(code);
    }

    #[inline(never)]
    fn add<K: Hash + Eq>(&mut self, known: &mut HashMap<K, u32, RandomState>, key: K) -> u32 {
        let code = self.firsts.len() as u32;
        self.firsts.push(self.rows.len() as u32);
        known.insert(key, code);
        code
    }
}

/// Codes for values of a fixed width.
#[derive(Debug)]
pub(crate) struct Dictionary<K> {
    known: HashMap<K, u32, RandomState>,
    pub codes: Codes,
}

impl<K: Hash + Eq> Dictionary<K> {
    pub fn new(rows: usize) -> Self {
        let codes = Codes { rows: Vec::with_capacity(rows), firsts: Vec::new() };
        Self { known: HashMap::with_capacity_and_hasher(rows.min(256), Default::default()), codes }
    }

    pub fn extend(&mut self, keys: impl Iterator<Item = K>) {
        keys.for_each(|key| self.codes.next(&mut self.known, key));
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
    long: HashMap<&'a [u8], u32, RandomState>,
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
        Self { data, short: Dictionary::new(rows), long: HashMap::default() }
    }

    /// Adds the strings between neighbouring `offsets`.
    pub fn extend(&mut self, offsets: &[i32]) {
        let Dictionary { known, codes } = &mut self.short;
        for pair in offsets.windows(2) {
            let (start, end) = (pair[0] as usize, pair[1] as usize);
            match SHORT_MASKS.get(end - start) {
                Some(mask) => {
                    let text = u128::from_le_bytes(padded(&self.data[start..])) & mask;
                    codes.next(known, text | ((end - start) as u128) << 120);
                }
                None => codes.next(&mut self.long, &self.data[start..end]),
            }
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
        let expected = Dictionary::of(values.iter());
        assert_eq!(dictionary.codes().rows, expected.rows);
        assert_eq!(dictionary.codes().firsts, expected.firsts);
    }
}
