//! Works out from a file's name and first bytes how it is written, and where its rows start.

use std::cmp::Reverse;
use std::ops::Range;

use encoding_rs::Encoding;
use memchr::memchr;
use serde::{Deserialize, Serialize};

use tidemill_core::Number;

use super::{BYTE_ORDER_MARK, Field, framing};

/// How many records may stand above a header.
const TITLE_ROWS_MAX: usize = 100;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// A kind of input file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputFormat {
    /// One JSON object a line.
    Jsonl,
    /// Cells under a header, between commas, semicolons, tabs or bars.
    Csv,
    /// Cells under a header, between tabs.
    Tsv,
}

impl InputFormat {
    /// The format that a name's last known extension gives, whatever rotation has added to it.
    fn of(name: &str) -> Option<InputFormat> {
        let name = name.rsplit('/').next()?.to_ascii_lowercase();
        let (_, extensions) = name.split_once('.')?;
        extensions.rsplit(['.', '-', '_']).find_map(|extension| match extension {
            "jsonl" | "ndjson" | "json" | "log" => Some(InputFormat::Jsonl),
            "csv" | "tsv" => Some(InputFormat::Csv),
            _ => None,
        })
    }
}

/// For input that does not speak for itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadOptions {
    /// The format, whatever the name says.
    pub format: Option<InputFormat>,
    /// The byte between cells.
    pub delimiter: Option<u8>,
    /// The label of an encoding, such as `windows-1252`. A byte-order mark overrides it.
    pub encoding: Option<String>,
    /// Texts that mean null.
    pub nulls: Vec<String>,
}

/// How one file is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// One JSON object a line.
    Json,
    /// Cells under a header.
    Delimited {
        /// The byte between cells.
        delimiter: u8,
        /// The header's cells.
        names: Vec<String>,
    },
}

impl ReadOptions {
    pub(crate) fn encoding(&self) -> Result<Option<&'static Encoding>, String> {
        let find = |label: &String| {
            Encoding::for_label_no_replacement(label.as_bytes())
                .ok_or(format!("there is no encoding called {label:?}"))
        };
        self.encoding.as_ref().map(find).transpose()
    }
}

impl Layout {
    /// Whether there is a header, and it has `field`.
    pub fn has(&self, field: &Field) -> bool {
        matches!(self, Layout::Delimited { names, .. } if field.column_in(names).is_some())
    }

    /// The byte between cells, if there are cells.
    pub fn delimiter(&self) -> Option<u8> {
        match self {
            Layout::Json => None,
            Layout::Delimited { delimiter, .. } => Some(*delimiter),
        }
    }
}

/// What the start of a file tells.
#[derive(Debug)]
pub(crate) struct Head {
    pub(crate) layout: Layout,
    /// The first line of the first row, as far as it is there.
    pub(crate) first_row: Range<usize>,
}

impl Head {
    /// Reads `bytes`, which are the start of file `name`, or `all` that will be looked at.
    /// `None` if they hold no row yet.
    pub(crate) fn read(
        name: &str,
        bytes: &[u8],
        all: bool,
        fields: &[Field],
        options: &ReadOptions,
    ) -> Result<Option<Head>, &'static str> {
        if matches!(
            bytes,
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..]
                | [0xfd, b'7', b'z', b'X', b'Z', ..]
                | [b'P', b'K', 3, 4, ..]
                | [4, 0x22, 0x4d, 0x18, ..]
        ) {
            return Err("it is packed with bzip2, xz, zip or lz4, and only gzip and zstd are read");
        }
        let skip_blanks = |at: usize| {
            let blanks = bytes[at..].iter().take_while(|byte| byte.is_ascii_whitespace());
            at + bytes[at..at + blanks.count()]
                .iter()
                .rposition(|&b| b == b'\n')
                .map_or(0, |n| n + 1)
        };
        let start =
            skip_blanks(if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 });
        let text = bytes[start..].trim_ascii_start();
        let sniffed = match text.first() {
            None => return Ok(None),
            Some(b'{' | b'[') => InputFormat::Jsonl,
            Some(_) => InputFormat::Csv,
        };
        let named = options.delimiter.map(|_| InputFormat::Csv).or(InputFormat::of(name));
        let delimiters = match (options.format.or(named).unwrap_or(sniffed), options.delimiter) {
            (InputFormat::Jsonl, _) => Vec::new(),
            (_, Some(delimiter)) => vec![delimiter],
            (InputFormat::Tsv, _) => vec![b'\t'],
            (InputFormat::Csv, _) => DELIMITERS.to_vec(),
        };
        if memchr(b'\n', text).is_none() && text.trim_ascii_end().contains(&b'\r') {
            return Err("its lines end in a bare carriage return; save it with LF or CRLF");
        }
        let (layout, start) = if delimiters.is_empty() {
            (Layout::Json, start)
        } else {
            let Some((layout, len)) = header(&bytes[start..], all, &delimiters, fields) else {
                return Ok(None);
            };
            (layout, skip_blanks(start + len))
        };
        let line = memchr(b'\n', &bytes[start..]).map(|len| start + len + 1);
        let end = line.or(all.then_some(bytes.len())).filter(|&end| end > start);
        Ok(end.map(|end| Head { layout, first_row: start..end }))
    }
}

/// A row near the top of a file, as one delimiter would cut it.
struct Row {
    names: Vec<String>,
    /// How many of the wanted fields it names.
    held: usize,
    end: usize,
}

impl Row {
    fn filled(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count()
    }

    /// Whether this is a row of data that happens to spell one name, given the rows above it.
    fn is_data(&self, above: &[Row]) -> bool {
        let full =
            |row: &&Row| row.names.len() == self.names.len() && row.filled() == row.names.len();
        let has_number = self.names.iter().any(|cell| Number::parse(cell.as_bytes()).is_some());
        self.held == 1
            && self.names.len() > 1
            && above.iter().filter(full).count() > usize::from(!has_number)
    }
}

/// The first row that holds all of `fields`, or else the most of them, and where it ends. With no
/// name to go by, it is the first that is as wide as most rows are, and mostly filled.
fn header(text: &[u8], all: bool, delimiters: &[u8], fields: &[Field]) -> Option<(Layout, usize)> {
    let (mut best, mut looked_enough, mut limit) = (None::<(_, Layout, usize)>, all, usize::MAX);
    for &delimiter in delimiters {
        let wide = Layout::Delimited { delimiter, names: vec![String::new(); 4096] };
        let (mut rows, mut end) = (Vec::<Row>::new(), 0);
        while end < limit
            && let Some(len) = framing::record_len(&text[end..], &wide, all)
        {
            let record = &text[end..end + len];
            end += len;
            let cells = framing::cells(record, delimiter).map_while(Result::ok);
            let names: Vec<String> = cells.map(|cell| cell.unescaped(record)).collect();
            let held = fields.iter().filter(|field| field.column_in(&names).is_some()).count();
            let mut row = Row { names, held, end };
            row.held *= usize::from(!row.is_data(&rows));
            if row.held == fields.len().max(1) {
                (limit, looked_enough) = (end, true);
            }
            rows.extend((row.filled() > 0).then_some(row));
            if rows.len() > TITLE_ROWS_MAX {
                looked_enough = true;
                break;
            }
        }
        let as_wide =
            |row: &Row| rows.iter().filter(|other| other.names.len() == row.names.len()).count();
        for row in &rows {
            let usual = row.held == 0 && as_wide(row) * 2 > rows.len();
            let rank = (
                row.held,
                usual && row.names.len() > 1,
                usual && row.filled() * 2 > row.names.len(),
                Reverse(row.end),
                row.names.len(),
            );
            if best.as_ref().is_none_or(|(best, ..)| rank > *best) {
                best = Some((
                    rank,
                    Layout::Delimited { delimiter, names: row.names.clone() },
                    row.end,
                ));
            }
        }
    }
    best.filter(|_| looked_enough).map(|(_, layout, end)| (layout, end))
}
