//! Joins with fixed tables, which are read whole when a query is compiled.

use std::sync::Arc;

use foldhash::HashMap;
use sqlparser::ast::{self, BinaryOperator, JoinConstraint, JoinOperator, Spanned};
use sqlparser::tokenizer::Span;
use tidemill_core::value::{self, Cell, Column, Scalar};
use xxhash_rust::xxh3::Xxh3;

use super::QueryError;
use super::bind::Binder;
use super::expr::Expr;
use super::render::Plain;
use crate::JobError;
use crate::format::{Chunk, Decoded, Decoder, Field, ReadOptions, commas};
use crate::job::{Control, MissingName};
use crate::source::{Feed, FileSource, Source, Timing};
use crate::time::TimeZone;

const TABLE_BYTES_MAX: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Join {
    pub(super) path: String,
    pub(super) keeps_unmatched: bool,
    /// What each of the table's key columns must equal.
    pub(super) keys: Vec<(Expr, Field)>,
    /// The fields of the query that the table fills, each from its column.
    pub(super) fills: Vec<(usize, Field)>,
}

/// A table, as the compiler knows it.
pub(super) struct Joined {
    pub(super) join: Join,
    pub(super) alias: Option<String>,
    pub(super) names: Vec<String>,
}

impl Joined {
    pub(super) fn has(&self, name: &ast::Ident) -> bool {
        self.names.iter().any(|known| known.trim().eq_ignore_ascii_case(name.value.trim()))
    }

    pub(super) fn is_called(&self, name: &ast::Ident) -> bool {
        self.alias.as_ref().is_some_and(|alias| alias.eq_ignore_ascii_case(&name.value))
    }

    /// The column that `side` of a condition names, and whether it says that it is this table's.
    fn column(&self, side: &ast::Expr) -> Option<(bool, Field)> {
        match side {
            ast::Expr::Identifier(name) if self.has(name) => {
                Some((false, name.value.as_str().into()))
            }
            ast::Expr::CompoundIdentifier(path) if self.is_called(&path[0]) => {
                Some((true, Field(path[1..].iter().map(|it| it.value.clone()).collect())))
            }
            _ => None,
        }
    }
}

pub(super) type Header<'a> = &'a mut (dyn FnMut(&str) -> Result<Vec<String>, String> + Send);

/// `fallback` is for parts that have no span of their own.
pub(super) fn bind(
    join: &ast::Join,
    binder: &mut Binder,
    header: Header<'_>,
    fallback: Span,
) -> Result<(), QueryError> {
    let help = "write [LEFT] JOIN 'table.csv' AS t ON key = t.key";
    let (keeps_unmatched, constraint) = match &join.join_operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) if !join.global => (false, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) if !join.global => (true, on),
        _ => return Err(QueryError::unsupported(fallback, "this kind of JOIN").help(help)),
    };
    let Some((path, alias)) = super::select::quoted_table(&join.relation) else {
        return Err(QueryError::new(fallback, "only a quoted path can be joined").help(help));
    };
    let names = header(&path).map_err(|why| QueryError::new(fallback, why))?;
    let stem =
        std::path::Path::new(&path).file_prefix().map(|stem| stem.to_string_lossy().into_owned());
    let mut table = Joined {
        join: Join { path, keeps_unmatched, keys: Vec::new(), fills: Vec::new() },
        alias: alias.or(stem),
        names,
    };
    let mut tests = match constraint {
        JoinConstraint::On(test) => vec![test.clone()],
        JoinConstraint::Using(names) => {
            for name in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
                let ours = binder.bind(&ast::Expr::Identifier(name.clone()))?;
                table.join.keys.push((ours, name.value.as_str().into()));
            }
            Vec::new()
        }
        _ => return Err(QueryError::unsupported(fallback, "a JOIN without ON").help(help)),
    };
    while let Some(test) = tests.pop() {
        let unusable = QueryError::new(
            test.span(),
            format!("this must compare a column of {} by =", table.join.path),
        )
        .help(help);
        match test {
            ast::Expr::Nested(inner) => tests.push(*inner),
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                tests.extend([*right, *left])
            }
            ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                let sides = [(&left, &right), (&right, &left)]
                    .map(|(ours, theirs)| Some((table.column(ours)?, theirs)));
                let ((_, column), other) = sides
                    .into_iter()
                    .flatten()
                    .max_by_key(|((is_sure, _), _)| *is_sure)
                    .ok_or(unusable)?;
                table.join.keys.push((
                    super::select::row_level(binder, super::expr::Kind::Any, other, "ON")?,
                    column,
                ));
            }
            _ => return Err(unusable),
        }
    }
    binder.tables.push(table);
    Ok(())
}

/// Shows each chunk of a file to `take`, for as long as that wants more.
fn read(
    path: &str,
    fields: &[Field],
    options: &ReadOptions,
    mut take: impl FnMut(&Chunk) -> Result<bool, JobError>,
) -> Result<(), JobError> {
    if FileSource::is_pipe(path) {
        return Err(JobError::Failed("a pipe cannot be joined".to_owned()));
    }
    let options = ReadOptions { encoding: options.encoding.clone(), ..ReadOptions::default() };
    let mut source =
        FileSource::new(path, fields.to_vec(), options, Timing::default()).one_at_a_time();
    let mut feed = source.feed();
    source.start(None, &Control::default())?;
    while source.admit(4 << 20)? {
        let progress = source.progress();
        if progress.bytes_total.unwrap_or(progress.bytes_read) > TABLE_BYTES_MAX {
            return Err(JobError::Failed(format!("{path} is over the limit of 1 GiB for a table")));
        }
        while let Some((_, chunk)) = feed.next()? {
            if !take(&chunk)? {
                return Ok(());
            }
        }
        source.settle(&[])?;
    }
    Ok(())
}

/// The names in a table's header, or in the rows at its start.
pub(super) fn header(path: &str, options: &ReadOptions) -> Result<Vec<String>, JobError> {
    // It offers names while it looks for one that no row has.
    let mut decoder = Decoder::new(vec!["\0".into()], Vec::new());
    read(path, &[], options, |chunk| {
        decoder.decode(chunk);
        Ok(false)
    })?;
    Ok(decoder.offered().iter().cloned().collect())
}

/// A table's rows by their keys.
pub(super) struct Lookup {
    rows: HashMap<Box<[u8]>, u32>,
    /// One for each of the join's fills. Row 0 is all null.
    pub(super) columns: Vec<Column>,
    /// Whether it has decimal commas beside semicolons.
    pub(super) has_commas: bool,
    /// Of the table's rows, as they are written.
    pub(super) digest: u128,
}

/// Values match if they are written alike, so 7 matches "7" and not "007". `None` if one is null.
#[inline]
fn key<'a>(
    columns: &'a [Arc<Column>],
    row: usize,
    plain: &mut Plain,
    out: &'a mut Vec<u8>,
) -> Option<&'a [u8]> {
    out.clear();
    for column in columns {
        out.extend((!std::ptr::eq(column, &columns[0])).then_some(0xff));
        match column.get(row) {
            Scalar::Null | Scalar::Fault(..) => return None,
            Scalar::Text(text) if columns.len() == 1 => return Some(text),
            Scalar::Number(number) => plain.write(Scalar::Number(number.normalized()), out),
            value => plain.write(value, out),
        }
    }
    Some(out)
}

impl Lookup {
    pub(super) fn load(
        Join { path, keys, fills, .. }: &Join,
        are_numbers: &[bool],
        options: &ReadOptions,
        zone: &TimeZone,
    ) -> Result<Lookup, JobError> {
        let fields = Vec::from_iter(
            keys.iter().map(|it| &it.1).chain(fills.iter().map(|it| &it.1)).cloned(),
        );
        let are_numbers =
            keys.iter().map(|_| false).chain(fills.iter().map(|it| are_numbers[it.0]));
        let (mut decoder, mut plain) = (
            Decoder::new(fields.clone(), options.nulls.clone()).with_numbers(are_numbers),
            Plain::new(zone.clone()),
        );
        let (mut rows, mut cells, mut texts, mut bytes) =
            (HashMap::default(), vec![vec![Cell::Null]; fills.len()], Vec::new(), Vec::new());
        let (unusable, mut has_rows) =
            (|why: &str| JobError::Failed(format!("{path}: {why}")), false);
        let (mut digest, mut has_commas) = (Xxh3::new(), false);
        read(path, &fields, options, |chunk| {
            digest.update(chunk.bytes());
            has_commas = has_commas || commas::are_in(chunk);
            let Decoded { batch, malformed } = decoder.decode(chunk);
            malformed.first().map_or(Ok(()), |(_, why)| Err(unusable(why)))?;
            let (key_columns, filling) = batch.columns().split_at(keys.len());
            has_rows |= batch.rows() > 0;
            for row in 0..batch.rows() {
                let (Some(key), number) =
                    (key(key_columns, row, &mut plain, &mut bytes), rows.len() as u32 + 1)
                else {
                    continue;
                };
                if rows.insert(Box::from(key), number).is_some() {
                    return Err(unusable(&format!(
                        "the key {} is in two rows, and a lookup needs one",
                        crate::format::quoted(key)
                    )));
                }
                // In one shared buffer, no text is copied when rows are taken.
                for (cells, column) in cells.iter_mut().zip(filling) {
                    let mut share = |span| {
                        texts.extend_from_slice(column.buffers().bytes(span));
                        value::Span::shared(texts.len() - span.range().len()..texts.len())
                    };
                    cells.push(match column.cells()[row] {
                        Cell::Text(span) => Cell::Text(share(span)),
                        Cell::Json(span) => Cell::Json(share(span)),
                        Cell::Wide(scale, span) => Cell::Wide(scale, share(span)),
                        cell => cell,
                    });
                }
            }
            Ok(true)
        })?;
        if let Some((field, _)) =
            fields.iter().zip(decoder.found()).find(|(_, found)| has_rows && !**found)
        {
            let MissingName { name, nearest } = MissingName::among(
                &field.to_string(),
                decoder.offered().iter().map(String::as_str),
            );
            return Err(unusable(&format!(
                "no row has {name:?}; the nearest name is {:?}",
                nearest.unwrap_or_default()
            )));
        }
        texts.extend([0; crate::format::PADDING]);
        let texts = Arc::new(texts);
        Ok(Lookup {
            digest: digest.digest128(),
            has_commas,
            rows,
            columns: cells.into_iter().map(|cells| Column::over(texts.clone(), cells)).collect(),
        })
    }

    /// The table's row for each of `keys`' rows, or 0.
    pub(super) fn find(&self, keys: &[Arc<Column>], plain: &mut Plain) -> Vec<u32> {
        let mut bytes = Vec::new();
        let find =
            |row| key(keys, row, plain, &mut bytes).and_then(|key| self.rows.get(key)).copied();
        (0..keys[0].len()).map(find).map(Option::unwrap_or_default).collect()
    }
}
