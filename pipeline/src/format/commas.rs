//! Beside semicolons, `1,5` is how a spreadsheet saves 1.5.

use tidemill_core::value::{Fault, Scalar};

use super::decoder::Sheet;
use super::{Reading, framing, quoted};

/// Turns decimal commas into points, in the columns that are read as numbers. Near such a cell, `1.200` may
/// stand for 1200, unless its column has points that cannot be that.
pub(super) fn read_as_points(sheet: &mut Sheet<'_>, readings: &[Reading]) {
    let has_commas = std::cell::LazyCell::new(|| {
        let records = sheet.records.iter().map(|record| &sheet.buffer[record.clone()]);
        let mut cells = records.flat_map(|record| {
            framing::cells(record, b';').flatten().map(|cell| &record[cell.text])
        });
        cells.any(|cell| split_number(cell, b',').is_some())
    });
    let columns = sheet.columns.iter_mut().zip(readings);
    for (column, _) in columns.filter(|(_, it)| **it != Reading::Text) {
        let (mut doubtful, mut has_points) = (Vec::new(), false);
        for row in 0..column.len() {
            let Scalar::Text(text) = column.get(row) else { continue };
            match split_number(text, b'.') {
                Some(([b'1'..=b'9', rest @ ..], [_, _, _])) if rest.len() < 3 => doubtful.push(row),
                Some(_) => has_points = true,
                None if split_number(text, b',').is_some() => {
                    let text = String::from_utf8_lossy(text).replace(',', ".");
                    column.cells_mut()[row] = column.store(Scalar::Text(text.as_bytes()));
                }
                None => {}
            }
        }
        for row in doubtful.into_iter().filter(|_| !has_points && *has_commas) {
            let Scalar::Text(text) = column.get(row) else { continue };
            let why = format!(
                "{} beside decimal commas could be thousands: save the file without thousands separators",
                quoted(text)
            );
            column.cells_mut()[row] = column.store(Scalar::Fault(Fault::Ambiguous, why.as_bytes()));
        }
    }
}

/// The digits on either side of `mark`, if `text` is just those after any minus.
fn split_number(text: &[u8], mark: u8) -> Option<(&[u8], &[u8])> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) =
        unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let fraction =
        rest.strip_prefix(&[mark]).filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
    (!whole.is_empty() && !fraction.is_empty()).then_some((whole, fraction))
}
