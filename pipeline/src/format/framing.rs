//! Where records end. The reader that cuts chunks and the decoder share these rules, so a record
//! is the same wherever a chunk ends.
//!
//! A record is a line, unless it is delimited text with an odd number of quotes whose quoted cell
//! closes properly on a later line. A quote that never does costs its own line and no other.

use fearless_simd::{Level, Simd, dispatch};
use memchr::{memchr, memchr_iter, memchr2};

use super::scan::Digest;
use super::{Layout, RECORD_BYTES_MAX, scan};

/// What can be learnt of a block without knowing what came before it.
#[derive(Debug)]
pub(crate) struct Survey {
    /// Where its line feeds are.
    pub(crate) line_feeds: Vec<u32>,
    pub(crate) known: Known,
    /// Whether each line between the first of them and the last is a record.
    simple: bool,
}

/// What is known of some bytes, which spares looking again. By default, nothing is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Known {
    pub(crate) is_ascii: bool,
    pub(crate) has_no_quotes: bool,
}

impl Known {
    /// Of those bytes and a few `more`.
    pub(crate) fn with(self, more: &[u8]) -> Known {
        Known {
            is_ascii: self.is_ascii && more.is_ascii(),
            has_no_quotes: self.has_no_quotes && memchr(b'"', more).is_none(),
        }
    }
}

impl Survey {
    pub(crate) fn of(block: &[u8], layout: &Layout) -> Survey {
        dispatch!(Level::new(), simd => match layout.delimiter() {
            Some(_) => Survey::with::<true>(simd, block),
            None => Survey::with::<false>(simd, block),
        })
    }

    #[inline(always)]
    fn with<const DO_QUOTES_COUNT: bool>(simd: impl Simd, block: &[u8]) -> Survey {
        let (blocks, rest) = block.as_chunks::<64>();
        let (mut last, mut line_feeds, mut found, mut at) = ([[0; 64]], Vec::new(), 0, 0);
        last[0][..rest.len()].copy_from_slice(rest);
        // The block may start inside quotes. Its lines are records if all end on the same side of them.
        let (mut inside, mut sides) = (0, [0; 2]);
        let mut known = Known { is_ascii: true, has_no_quotes: DO_QUOTES_COUNT };
        for some in blocks.chunks(32).chain([&last[..]]) {
            line_feeds.resize(line_feeds.len().max(found + 64 * some.len()), 0);
            let (places, found_before) = (&mut line_feeds[..], found);
            let mut digest = Digest::new(simd);
            for bytes in some {
                found += scan::places(scan::any_of(simd, bytes, *b"\n"), at, &mut places[found..]);
                digest.add(simd, bytes);
                at += 64;
            }
            known.is_ascii &= digest.is_ascii();
            if !DO_QUOTES_COUNT || !digest.has_quote() {
                sides[usize::from(inside != 0)] |= u64::from(found > found_before);
                continue;
            }
            known.has_no_quotes = false;
            for bytes in some {
                let feeds = scan::any_of(simd, bytes, *b"\n");
                let quoted = scan::quoted(scan::any_of(simd, bytes, *b"\""), &mut inside);
                sides = [sides[0] | feeds & !quoted, sides[1] | feeds & quoted];
            }
        }
        line_feeds.truncate(found);
        Survey { line_feeds, known, simple: found > 0 && sides.contains(&0) }
    }

    /// How much of `text` is whole records, if it starts one and has the block from `carried` on.
    /// True if the block's line feeds are just where those records end.
    pub(crate) fn cut(&self, text: &[u8], carried: usize, layout: &Layout) -> (usize, bool) {
        let records = |text: &[u8]| {
            let next = move |&end: &usize| Some(end + record_len(&text[end..], layout, false)?);
            std::iter::successors(Some(0), next).enumerate().last().unwrap_or_default()
        };
        let line_end = |at: Option<&u32>| at.map_or(0, |&at| carried + at as usize + 1);
        let (first, last) = (line_end(self.line_feeds.first()), line_end(self.line_feeds.last()));
        match self.simple.then(|| records(&text[..first])) {
            Some((count, end)) if end == first => (last, count == 1),
            _ => (records(text).1, false),
        }
    }
}

/// The length of the first record of `text`, with its line feed. `None` if that takes more text,
/// which cannot be when `text` is `all` that there is and not empty.
pub(super) fn record_len(text: &[u8], layout: &Layout, all: bool) -> Option<usize> {
    let Some(line) = memchr(b'\n', text).map(|at| at + 1) else {
        return (all && !text.is_empty()).then_some(text.len());
    };
    let Layout::Delimited { delimiter, names } = layout else { return Some(line) };
    if memchr_iter(b'"', &text[..line]).count().is_multiple_of(2) {
        return Some(line);
    }
    let limited = &text[..text.len().min(RECORD_BYTES_MAX)];
    let complete = all && limited.len() == text.len();
    // Giving up past the header's width keeps a run of broken lines from taking quadratic time.
    match cells(limited, *delimiter).take(names.len() + 1).last()? {
        Ok(last) if limited.get(last.end) == Some(&b'\n') => Some(last.end + 1),
        Ok(last) if last.end == limited.len() && complete => Some(last.end),
        Ok(last) if last.end < limited.len() => Some(line),
        Err(BadQuote::Trailing) => Some(line),
        _ => (all || limited.len() < text.len()).then_some(line),
    }
}

/// One cell of delimited text.
pub(super) struct RawCell {
    /// Its text, without padding or outer quotes.
    pub(super) text: std::ops::Range<usize>,
    /// Whether the text holds doubled quotes.
    pub(super) escaped: bool,
    /// The position of the delimiter or line feed after it, or the end of the input.
    pub(super) end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum BadQuote {
    #[error("a quote is never closed")]
    Unclosed,
    #[error("text follows a closing quote")]
    Trailing,
}

/// Reads the cell that starts at `at`. A quote inside an unquoted cell is just a character.
pub(super) fn cell(text: &[u8], at: usize, delimiter: u8) -> Result<RawCell, BadQuote> {
    let is_padding = |byte: &&u8| matches!(byte, b' ' | b'\t' | b'\r') && **byte != delimiter;
    let skip_padding = |at: usize| at + text[at..].iter().take_while(is_padding).count();
    let start = skip_padding(at);
    if text.get(start) != Some(&b'"') {
        let end = memchr2(delimiter, b'\n', &text[start..]).map_or(text.len(), |len| start + len);
        let padding = text[start..end].iter().rev().take_while(is_padding).count();
        return Ok(RawCell { text: start..end - padding, escaped: false, end });
    }
    let (mut close, mut escaped) = (start + 1, false);
    loop {
        close += memchr(b'"', &text[close..]).ok_or(BadQuote::Unclosed)?;
        if text.get(close + 1) != Some(&b'"') {
            break;
        }
        (close, escaped) = (close + 2, true);
    }
    let end = skip_padding(close + 1);
    match text.get(end) {
        Some(&next) if next != delimiter && next != b'\n' => Err(BadQuote::Trailing),
        _ => Ok(RawCell { text: start + 1..close, escaped, end }),
    }
}

/// The cells of one record, up to the first bad one.
pub(super) fn cells(
    record: &[u8],
    delimiter: u8,
) -> impl Iterator<Item = Result<RawCell, BadQuote>> {
    std::iter::successors(Some(cell(record, 0, delimiter)), move |last| {
        let end = last.as_ref().ok()?.end;
        (record.get(end) == Some(&delimiter)).then(|| cell(record, end + 1, delimiter))
    })
}

impl RawCell {
    pub(super) fn unescaped(&self, record: &[u8]) -> String {
        let text = String::from_utf8_lossy(&record[self.text.clone()]);
        if self.escaped { text.replace("\"\"", "\"") } else { text.into_owned() }
    }
}

/// Whether `line` is a whole JSON object, so that it counts before its line feed is written.
pub(crate) fn is_complete_json(line: &[u8]) -> bool {
    let mut parser = jiter::Jiter::new(line);
    line.trim_ascii_end().ends_with(b"}") && parser.next_skip().is_ok() && parser.finish().is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn records<'a>(mut text: &'a [u8], layout: &Layout) -> Vec<&'a [u8]> {
        std::iter::from_fn(|| text.split_off(..record_len(text, layout, true)?)).collect()
    }

    fn two_columns() -> Layout {
        Layout::Delimited { delimiter: b',', names: vec![String::new(); 2] }
    }

    #[test]
    fn an_unclosed_quote_costs_one_line() {
        let found =
            records(b"1,\"two\nlines\"\n2,\"open\n3,5\" disk\n4,\"x\"\n5,\"", &two_columns());
        let expected = ["1,\"two\nlines\"\n", "2,\"open\n", "3,5\" disk\n", "4,\"x\"\n", "5,\""];
        assert_eq!(found, expected.map(str::as_bytes));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4600, ..crate::seeded() })]

        #[test]
        fn records_do_not_depend_on_blocks((text, size) in prop_oneof![
            8 => ("([a,\n\" ]|,\"|\"\n|a{30}){0,40}", 1..90usize),
            1 => ("([a,\n\" ]|,\"|\"\n|a{30}|a{700}\n){0,40}", 1..9000usize),
        ]) {
            let (text, layout) = (text.as_bytes(), two_columns());
            let (mut found, mut start, mut end) = (Vec::new(), 0, 0);
            for block in text.chunks(size) {
                end += block.len();
                let survey = Survey::of(block, &layout);
                prop_assert_eq!(survey.known.has_no_quotes, !block.contains(&b'"'));
                let (cut, _) = survey.cut(&text[start..end], end - start - block.len(), &layout);
                found.extend(records(&text[start..start + cut], &layout));
                start += cut;
            }
            found.extend(records(&text[start..], &layout));
            prop_assert_eq!(found, records(text, &layout));
        }
    }
}
