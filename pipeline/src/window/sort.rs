//! Sorts by long keys, comparing only integers where it can.

use std::ops::Range;

use crate::format::same;

/// How many times ties are sorted by their next word, before whole keys are compared.
const LEVELS_MAX: usize = 4;
/// So few are quicker to compare.
const FEW: usize = 8;

/// Sorts the ids in the low halves of `items` by their keys. Equal keys go by their ids. The high halves
/// are its own, and `integers` sorts the whole.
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
    if items.iter().all(|item| key(*item as u64).len() == shared) {
        return items.sort_by_key(|&item| item as u64);
    }
    for item in &mut *items {
        let id = *item as u64;
        *item = u128::from(word_at(key(id), shared)) << 64 | u128::from(id);
    }
    integers(items);
    for tied in items.chunk_by_mut(|a, b| a >> 64 == b >> 64).filter(|tied| tied.len() > 1) {
        sort_within(levels - 1, tied, integers, key);
    }
}

/// Cuts `runs` of ids, each in order of key, into those before some key and the rest. `None` if they are no
/// more than `len_max`, or if no key was found to part them.
pub(super) fn halves<'a>(
    runs: &[Range<u64>],
    len_max: u64,
    key: &impl Fn(u64) -> &'a [u8],
) -> Option<[Vec<Range<u64>>; 2]> {
    let len = |run: &Range<u64>| run.end - run.start;
    (runs.len() > 1 && runs.iter().map(len).sum::<u64>() > len_max).then_some(())?;
    let mut middles = Vec::from_iter(runs.iter().map(|run| key(run.start + len(run) / 2)));
    let pivot = *middles.select_nth_unstable(runs.len() / 2).1;
    let mut halves = [Vec::new(), Vec::new()];
    for run in runs {
        let mut cut = run.clone();
        while !cut.is_empty() {
            let middle = cut.start + len(&cut) / 2;
            cut = if key(middle) < pivot { middle + 1..cut.end } else { cut.start..middle };
        }
        for (half, part) in halves.iter_mut().zip([run.start..cut.start, cut.start..run.end]) {
            half.extend((!part.is_empty()).then_some(part));
        }
    }
    (!halves[0].is_empty()).then_some(halves)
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
    let word = match key[..end].last_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes),
        None => key[..end].iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    word.unbounded_shl(8 * (start + 8 - end) as u32)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn halves_have_every_id_once_and_no_key_in_common(mut runs in prop::collection::vec(prop::collection::vec("[a-d]{2}", 1..20), 2..6)) {
            runs.iter_mut().for_each(|run| run.sort());
            let (keys, mut end) = (runs.concat(), 0);
            let ranges = Vec::from_iter(runs.iter().map(|run| { end += run.len() as u64; end - run.len() as u64..end }));
            let key = |id: u64| keys[id as usize].as_bytes();
            prop_assert!(halves(&ranges, end, &key).is_none());
            let Some(halves) = halves(&ranges, 1, &key) else {
                let least = keys.iter().min().unwrap();
                prop_assert!(runs.iter().any(|run| run[run.len() / 2] == *least));
                return Ok(());
            };
            let [before, after] = halves.map(|half| Vec::from_iter(half.into_iter().flatten()));
            prop_assert!(before.iter().map(|&id| key(id)).max().unwrap() < after.iter().map(|&id| key(id)).min().unwrap());
            let mut ids = [before, after].concat();
            ids.sort();
            prop_assert!(ids.into_iter().eq(0..end));
        }

        #[test]
        fn it_equals_a_stable_sort(keys in prop::collection::vec("([ab]a{7})?(\0|b|a{9}|b{9}){0,7}", 0..400)) {
            let mut items = Vec::from_iter(0..keys.len() as u128);
            let mut expected = Vec::from_iter(0..keys.len());
            sort(&mut items, <[_]>::sort_unstable, &|id| keys[id as usize].as_bytes());
            expected.sort_by_key(|&id| &keys[id]);
            prop_assert_eq!(Vec::from_iter(items.iter().map(|&it| it as u64 as usize)), expected);
        }
    }
}
