//! Takes structs and lists apart into their leaves, and the levels that put them together again.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::filter;
use arrow::datatypes::DataType;

use super::bits;
use crate::Result;
use crate::fit::used_items;

/// A slot for each value of a leaf, and for each null or empty list above it.
#[derive(Clone)]
pub(super) struct Levels {
    /// How many nodes of the path to the leaf are there.
    definitions: Vec<u32>,
    /// Which list of the path a slot goes on with, or 0 where it starts a row.
    repetitions: Vec<u32>,
    /// The definition of a slot that has a value.
    depth: u32,
    lists: u32,
}

/// The values of a column that are not null.
pub(super) fn present(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => filter(array, &BooleanArray::new(nulls.inner().clone(), None))?,
        None => array.clone(),
    })
}

/// Calls `leaf` with the values and the levels of each leaf in turn. All nodes must be nullable.
pub(super) fn for_each_leaf(
    column: &ArrayRef,
    leaf: &mut dyn FnMut(&ArrayRef, Levels) -> Result<()>,
) -> Result<()> {
    let zeros = vec![0; column.len()];
    Levels { definitions: zeros.clone(), repetitions: zeros, depth: 0, lists: 0 }.walk(column, leaf)
}

impl Levels {
    /// `array` has an entry for each slot that is defined this far.
    fn walk(
        mut self,
        array: &ArrayRef,
        leaf: &mut dyn FnMut(&ArrayRef, Levels) -> Result<()>,
    ) -> Result<()> {
        let depth = self.depth;
        match array.nulls() {
            Some(nulls) => {
                let defined = self.definitions.iter_mut().filter(|level| **level == depth);
                defined.zip(nulls).for_each(|(level, is_valid)| *level += u32::from(is_valid));
            }
            None => self.definitions.iter_mut().for_each(|l| *l += u32::from(*l == depth)),
        }
        self.depth += 1;
        let array = present(array)?;
        match array.data_type() {
            DataType::Struct(_) => {
                let children = array.as_struct().columns();
                children.iter().try_for_each(|child| self.clone().walk(child, leaf))
            }
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                let items = used_items(lists.offsets(), lists.values());
                self.of_items(lists.offsets().lengths(), items.len()).walk(&items, leaf)
            }
            _ => leaf(&array, self),
        }
    }

    /// Makes a slot of each item of the lists that are there.
    fn of_items(&self, mut lengths: impl Iterator<Item = usize>, items: usize) -> Self {
        let (depth, lists, most) = (self.depth + 1, self.lists + 1, self.len() + items);
        let (mut definitions, mut repetitions, mut at) = (vec![depth; most], vec![lists; most], 0);
        for (&definition, &repetition) in self.definitions.iter().zip(&self.repetitions) {
            let len = if definition == self.depth { lengths.next().unwrap_or(0) } else { 0 };
            (definitions[at], repetitions[at]) = (definition + len.min(1) as u32, repetition);
            at += len.max(1);
        }
        definitions.truncate(at);
        repetitions.truncate(at);
        Self { definitions, repetitions, depth, lists }
    }

    pub fn len(&self) -> usize {
        self.definitions.len()
    }

    /// The first slot from `slot` on that starts a row. Readers want pages to start at one.
    pub fn row_start(&self, slot: usize) -> usize {
        slot + self.repetitions[slot..].iter().take_while(|level| **level != 0).count()
    }

    /// Appends the levels of a page, and returns how many values it has.
    pub fn push(&self, out: &mut Vec<u8>, slots: Range<usize>) -> usize {
        let definitions = &self.definitions[slots.clone()];
        for (levels, most) in [(&self.repetitions[slots], self.lists), (definitions, self.depth)] {
            if most > 0 {
                let width = bits::width(most.into());
                bits::push_sized(out, |out| bits::push_hybrid(out, levels, width));
            }
        }
        definitions.iter().filter(|level| **level == self.depth).count()
    }
}
