//! Sorts by long keys, comparing only integers where it can.

use crate::format::same;

/// How many times ties are sorted by their next word, before whole keys are compared.
const LEVELS_MAX: usize = 4;
/// So few are quicker to compare.
const FEW: usize = 8;

/// Sorts the ids in the low halves of `items` by their keys, which have at least eight bytes. Equal keys
/// go by their ids. The high halves are its own, and `integers` sorts the whole.
pub(super) fn sort<'a>(
    items: &mut [u128],
    integers: fn(&mut [u128]),
    key: &impl Fn(u64) -> &'a [u8],
) {
    sort_within(LEVELS_MAX, items, integers, key);
}

fn sort_within<'a>(
    levels: usize,
    items: &mut [u128],
    integers: fn(&mut [u128]),
    key: &impl Fn(u64) -> &'a [u8],
) {
    if levels == 0 || items.len() <= FEW {
        return items.sort_by_key(|&item| (key(item as u64), item as u64));
    }
    let shared = shared_len(items.iter().map(|item| key(*item as u64)));
    for item in &mut *items {
        let id = *item as u64;
        *item = u128::from(word_at(key(id), shared)) << 64 | u128::from(id);
    }
    integers(items);
    for tied in items.chunk_by_mut(|a, b| a >> 64 == b >> 64).filter(|tied| tied.len() > 1) {
        sort_within(levels - 1, tied, integers, key);
    }
}

/// How many bytes all `keys` start with.
fn shared_len<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> usize {
    let first = keys.next().unwrap_or_default();
    keys.fold(first.len(), |len, key| {
        match key.get(..len).is_some_and(|start| same(start, &first[..len])) {
            true => len,
            false => key.iter().zip(first).take_while(|(a, b)| a == b).count(),
        }
    })
}

/// The eight bytes from `start`, with zeros past the key's end.
#[inline(always)]
fn word_at(key: &[u8], start: usize) -> u64 {
    let end = key.len().min(start + 8);
    let word = key[..end].last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
    word.unbounded_shl(8 * (start + 8 - end) as u32)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_equals_a_stable_sort(keys in prop::collection::vec("[ab]a{7}(\0|b|a{9}|b{9}){0,7}", 0..400)) {
            let mut items = Vec::from_iter(0..keys.len() as u128);
            let mut expected = Vec::from_iter(0..keys.len());
            sort(&mut items, <[_]>::sort_unstable, &|id| keys[id as usize].as_bytes());
            expected.sort_by_key(|&id| &keys[id]);
            prop_assert_eq!(Vec::from_iter(items.iter().map(|&it| it as u64 as usize)), expected);
        }
    }
}
