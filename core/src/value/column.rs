//! A column of scalars, each with its own type, whose text can stay in the buffer it was read to.

use std::ops::Range;
use std::sync::Arc;

use super::{Fault, Number, Scalar};

/// Where a cell's bytes lie: in its column's shared buffer, or in bytes that the column owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(u64);

impl Span {
    /// One word, so that a cell stays in registers: the start, 31 bits of length, and this flag.
    const OWNED: u64 = 1 << 63;

    /// A range of the shared buffer, which must be under 2 GiB.
    #[inline]
    pub fn shared(range: Range<usize>) -> Span {
        Span(range.start as u64 | ((range.end - range.start) as u64) << 32)
    }

    /// The range within whichever buffer holds the bytes.
    #[inline]
    pub fn range(self) -> Range<usize> {
        let start = self.0 as u32 as usize;
        start..start + ((self.0 & !Span::OWNED) >> 32) as usize
    }
}

/// How a [`Scalar`] is stored: sixteen bytes, no pointer. Hot loops match on this directly.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Cell {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// A scale and a count of units, as in [`Number::Exact`].
    Exact(u8, i64),
    /// The same, with units that take sixteen bytes.
    Wide(u8, Span),
    /// A float.
    Float(f64),
    /// Microseconds since 1970-01-01T00:00:00Z.
    Timestamp(i64),
    /// Text.
    Text(Span),
    /// A list or map that was left as JSON.
    Json(Span),
    /// A fault and its message.
    Fault(Fault, Span),
}

/// The cells of one field across the rows of a batch.
#[derive(Clone, Debug, Default)]
pub struct Column {
    cells: Vec<Cell>,
    shared: Arc<Vec<u8>>,
    owned: Vec<u8>,
    faults: bool,
}

/// The bytes behind a [`Column`].
#[derive(Clone, Copy, Debug)]
pub struct Buffers<'a> {
    shared: &'a [u8],
    owned: &'a [u8],
}

impl<'a> Buffers<'a> {
    /// The whole buffer in which `span` lies, for readers that load more bytes than it has.
    #[inline]
    pub fn around(self, span: Span) -> &'a [u8] {
        if span.0 & Span::OWNED != 0 { self.owned } else { self.shared }
    }

    /// The bytes of `span`.
    #[inline]
    pub fn bytes(self, span: Span) -> &'a [u8] {
        &self.around(span)[span.range()]
    }
}

impl Column {
    /// A column of `cells` that are no faults, and whose spans point into `shared`.
    pub fn over(shared: Arc<Vec<u8>>, cells: Vec<Cell>) -> Column {
        Column { cells, shared, owned: Vec::new(), faults: false }
    }

    /// `scalar`, `len` times.
    pub fn repeat(scalar: Scalar<'_>, len: usize) -> Column {
        let mut column = Column::default();
        column.cells = vec![column.store(scalar); len];
        column
    }

    /// A column whose cell in each row is `make(row, column)`, which may [`store`](Self::store).
    #[inline]
    pub fn build(len: usize, mut make: impl FnMut(usize, &mut Column) -> Cell) -> Column {
        let mut column = Column::default();
        column.cells = (0..len).map(|row| make(row, &mut column)).collect();
        column
    }

    /// As [`build`](Self::build), but each cell of `input` is first offered to `quick`. That loop
    /// is small and calls nothing, so it is several times faster for the cells that it takes.
    #[inline]
    pub fn derive(
        input: &Column,
        mut quick: impl FnMut(usize, Cell) -> Option<Cell>,
        mut make: impl FnMut(usize, &mut Column) -> Cell,
    ) -> Column {
        let (mut column, mut rest) = (Column::default(), Vec::new());
        let derive = |(row, &cell): (usize, &Cell)| {
            quick(row, cell).unwrap_or_else(|| {
                std::hint::cold_path();
                rest.push(row);
                Cell::Null
            })
        };
        let mut cells: Vec<Cell> = input.cells.iter().enumerate().map(derive).collect();
        rest.into_iter().for_each(|row| cells[row] = make(row, &mut column));
        column.cells = cells;
        column
    }

    /// The number of cells.
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Whether there are no cells.
    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// False if no cell is a fault.
    pub fn may_have_faults(&self) -> bool {
        self.faults
    }

    /// The cells as stored.
    #[inline]
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// The cells, to be set to spans of the shared buffer or to what [`store`](Self::store) gave.
    #[inline]
    pub fn cells_mut(&mut self) -> &mut [Cell] {
        &mut self.cells
    }

    /// The buffers that its spans point into. Taken once before a loop, they stay in registers.
    #[inline]
    pub fn buffers(&self) -> Buffers<'_> {
        Buffers { shared: &self.shared, owned: &self.owned }
    }

    #[inline]
    fn bytes(&self, span: Span) -> &[u8] {
        self.buffers().bytes(span)
    }

    /// The scalar in `row`, which must exist.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Scalar<'_> {
        match self.cells[row] {
            Cell::Null => Scalar::Null,
            Cell::Bool(flag) => Scalar::Bool(flag),
            Cell::Exact(scale, units) => Scalar::Number(Number::exact(units.into(), scale)),
            Cell::Wide(scale, span) => {
                let bytes = self.bytes(span).try_into().expect("a wide cell has sixteen bytes");
                Scalar::Number(Number::exact(i128::from_le_bytes(bytes), scale))
            }
            Cell::Float(float) => Scalar::Number(Number::Float(float)),
            Cell::Timestamp(micros) => Scalar::Timestamp(micros),
            Cell::Text(span) => Scalar::Text(self.bytes(span)),
            Cell::Json(span) => Scalar::Json(self.bytes(span)),
            Cell::Fault(fault, span) => Scalar::Fault(fault, self.bytes(span)),
        }
    }

    /// The scalars, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Scalar<'_>> {
        (0..self.len()).map(|row| self.get(row))
    }

    /// Makes a cell for this column, copying any bytes that `scalar` borrows.
    #[inline(always)]
    pub fn store(&mut self, scalar: Scalar<'_>) -> Cell {
        match scalar {
            Scalar::Null => Cell::Null,
            Scalar::Bool(flag) => Cell::Bool(flag),
            Scalar::Number(Number::Exact { units, scale }) => match i64::try_from(units) {
                Ok(units) => Cell::Exact(scale, units),
                Err(_) => Cell::Wide(scale, self.own(&units.to_le_bytes())),
            },
            Scalar::Number(Number::Float(float)) => Cell::Float(float),
            Scalar::Timestamp(micros) => Cell::Timestamp(micros),
            Scalar::Text(text) => Cell::Text(self.own(text)),
            Scalar::Json(text) => Cell::Json(self.own(text)),
            Scalar::Fault(fault, message) => {
                self.faults = true;
                Cell::Fault(fault, self.own(message))
            }
        }
    }

    fn own(&mut self, bytes: &[u8]) -> Span {
        let start = self.owned.len();
        self.owned.extend_from_slice(bytes);
        assert!(i32::try_from(self.owned.len()).is_ok(), "a column holds under 2 GiB of text");
        Span(Span::shared(start..self.owned.len()).0 | Span::OWNED)
    }

    /// Appends `scalar`.
    #[inline]
    pub fn push(&mut self, scalar: Scalar<'_>) {
        let cell = self.store(scalar);
        self.cells.push(cell);
    }

    /// Keeps the first `len` cells.
    pub fn truncate(&mut self, len: usize) {
        self.cells.truncate(len);
    }

    /// The cells of `rows`, in that order.
    pub fn take(&self, rows: &[u32]) -> Column {
        Column {
            cells: rows.iter().map(|&row| self.cells[row as usize]).collect(),
            shared: self.shared.clone(),
            owned: self.owned.clone(),
            faults: self.faults,
        }
    }
}

impl<'a> FromIterator<Scalar<'a>> for Column {
    fn from_iter<I: IntoIterator<Item = Scalar<'a>>>(scalars: I) -> Self {
        let mut column = Column::default();
        column.cells = scalars.into_iter().map(|scalar| column.store(scalar)).collect();
        column
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scalar_comes_back_as_stored() {
        let scalars = [
            Scalar::Null,
            Scalar::Bool(true),
            Scalar::Number(Number::exact(-15, 1)),
            Scalar::Number(u64::MAX.into()),
            Scalar::Number(0.5.into()),
            Scalar::Timestamp(-1),
            Scalar::Text("é".as_bytes()),
            Scalar::Json(b"[1]"),
            Scalar::Fault(Fault::Invalid, b"why"),
        ];
        let column = Column::from_iter(scalars);
        assert!(column.iter().eq(scalars));
        assert!(column.take(&[6, 3]).iter().eq([scalars[6], scalars[3]]));
        assert_eq!(size_of::<Cell>(), 16);
    }
}
