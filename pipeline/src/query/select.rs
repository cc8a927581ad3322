//! Turns a `SELECT` statement into a [`Program`]. Whatever is not understood is refused.

use sqlparser::ast::{self, Spanned};
use sqlparser::dialect::DuckDbDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};

use super::bind::{Binder, constant_text};
use super::expr::{Expr, Kind, Program};
use super::grouping::Grouper;
use super::lookup::{self, Header};
use super::ranking::Ranking;
use super::{Input, QueryError, interval, readings, source};
use crate::time::{Panes, TimeReader, TimeZone, WindowSize, Windowing};

const QUERY_BYTES_MAX: usize = 256 << 10;
/// Operators chain without nesting, and the parser's trees are as deep as a chain is long.
const OPERATORS_MAX: usize = 2000;

/// The program, and where each of its fields is first named.
pub(super) fn compile(
    sql: &str,
    times: TimeReader,
    functions: &[String],
    header: Header<'_>,
) -> Result<(Program, Vec<Span>), QueryError> {
    let (query, tokens) = parse(sql)?;
    let select = plain_select(&query, &tokens)?;
    let mut binder = Binder {
        fields: Vec::new(),
        windowed: false,
        alias: None,
        outputs: Vec::new(),
        times,
        functions: functions.to_vec(),
        tables: Vec::new(),
        depth: 0,
    };
    let (source, window) = from(select, &mut binder, &tokens)?;
    for join in select.from.iter().flat_map(|table| &table.joins) {
        lookup::bind(join, &mut binder, header, keyword(&tokens, "JOIN"))?;
    }

    let mut outputs = Vec::<(String, Expr)>::new();
    for item in &select.projection {
        let (name, expr) = match item {
            ast::SelectItem::ExprWithAlias { expr, alias } => (alias.value.clone(), expr),
            ast::SelectItem::UnnamedExpr(expr) => (default_name(expr), expr),
            _ => {
                return Err(QueryError::unsupported(item.span(), format!("`{item}`"))
                    .help("name the columns"));
            }
        };
        if outputs.iter().any(|(taken, _)| *taken == name) {
            return Err(QueryError::new(item.span(), format!("two columns are called {name}"))
                .help("rename one with AS"));
        }
        outputs.push((name, binder.bind(expr)?));
    }
    if outputs.is_empty() {
        return Err(QueryError::new(select.select_token.0.span, "nothing is selected"));
    }
    let filter = select
        .selection
        .as_ref()
        .map(|test| row_level(&mut binder, Kind::Bool, test, "WHERE"))
        .transpose()?;
    let windowing = window.as_ref().map(|(_, windowing)| *windowing);
    let mut ranking =
        Ranking::bind(&query, select, &mut binder, &outputs, keyword(&tokens, "LIMIT"))?;
    let group_by = keyword(&tokens, "GROUP");
    let grouping =
        Grouper::of(select, &mut binder, &mut outputs, &mut ranking.keys, windowing, group_by)?;
    let (fields, spans) = binder.fields.into_iter().unzip();
    let joins = binder.tables.into_iter().map(|table| table.join).collect();
    let are_numbers = Vec::new();
    let mut program =
        Program { source, fields, are_numbers, window, joins, filter, grouping, outputs, ranking };
    readings::settle(&mut program);
    check_windows(&program, &tokens).map(|()| (program, spans))
}

/// A row is in several hopping windows, and its session is known only when that closes.
fn check_windows(program: &Program, tokens: &[TokenWithSpan]) -> Result<(), QueryError> {
    let Some((_, windowing @ (Windowing::Hop { .. } | Windowing::Session(_)))) = program.window
    else {
        return Ok(());
    };
    let name = if matches!(windowing, Windowing::Hop { .. }) { "hop" } else { "session" };
    let keys = program.joins.iter().flat_map(|join| &join.keys).map(|(key, _)| key);
    let why = if program.grouping.is_none() {
        "needs GROUP BY"
    } else if super::steps::computed(program)
        .chain(&program.filter)
        .chain(keys)
        .any(Expr::has_window)
    {
        "gives window_start and window_end to groups, and not to rows: use them in SELECT or HAVING"
    } else if name == "session" && program.ranking.selection.per_window.is_some() {
        "has no windows that keys share, so it cannot have QUALIFY"
    } else {
        return Ok(());
    };
    Err(QueryError::new(keyword(tokens, name), format!("{name} {why}")))
}

pub(super) fn row_level(
    binder: &mut Binder,
    kind: Kind,
    expr: &ast::Expr,
    clause: &str,
) -> Result<Expr, QueryError> {
    let bound = binder.bind_as(kind, expr)?;
    if bound.has_aggregate() {
        return Err(QueryError::new(expr.span(), format!("{clause} cannot hold an aggregate")));
    }
    Ok(bound)
}

fn default_name(expr: &ast::Expr) -> String {
    match expr {
        ast::Expr::Identifier(name) => name.value.clone(),
        ast::Expr::CompoundIdentifier(path) => {
            path.last().map(|name| name.value.clone()).unwrap_or_default()
        }
        _ => expr.to_string(),
    }
}

fn parse(sql: &str) -> Result<(ast::Query, Vec<TokenWithSpan>), QueryError> {
    if sql.len() > QUERY_BYTES_MAX {
        return Err(QueryError::new(Span::empty(), "the query is over the limit of 256 KiB"));
    }
    let tokenized = Tokenizer::new(&DuckDbDialect, sql).tokenize_with_location();
    let mut tokens = tokenized.map_err(|error| QueryError::syntax(&error.to_string(), sql))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let is_operand = |token: &Token| {
        matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if let Some(excess) = tokens.iter().filter(|token| !is_operand(&token.token)).nth(OPERATORS_MAX)
    {
        return Err(QueryError::new(
            excess.span,
            format!("the query has over {OPERATORS_MAX} names and operators"),
        ));
    }
    let parsed =
        Parser::new(&DuckDbDialect).with_tokens_with_locations(tokens.clone()).parse_statements();
    let mut statements = parsed.map_err(|error| match error {
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            QueryError::syntax(&message, sql)
        }
        ParserError::RecursionLimitExceeded => {
            QueryError::new(keyword(&tokens, ""), "the query nests too deeply")
        }
    })?;
    match (statements.pop(), statements.is_empty()) {
        (Some(ast::Statement::Query(query)), true) => Ok((*query, tokens)),
        _ => Err(QueryError::new(keyword(&tokens, ""), "a query is one SELECT statement")),
    }
}

/// Where `word` is, or else where the query starts.
fn keyword(tokens: &[TokenWithSpan], word: &str) -> Span {
    let is_word = |token: &&TokenWithSpan| matches!(&token.token, Token::Word(w) if w.quote_style.is_none() && w.value.eq_ignore_ascii_case(word));
    tokens.iter().rfind(is_word).or(tokens.first()).map_or(Span::empty(), |token| token.span)
}

/// The query's `SELECT`, if it has no clause that would have to be ignored.
fn plain_select<'a>(
    query: &'a ast::Query,
    tokens: &[TokenWithSpan],
) -> Result<&'a ast::Select, QueryError> {
    let refuse = |clause: &str| {
        QueryError::unsupported(keyword(tokens, clause.split(' ').next().unwrap_or(clause)), clause)
    };
    // No `..`: a clause that the parser learns must fail to compile here.
    let ast::Query {
        with,
        body,
        order_by: _,
        limit_clause: _,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    let select = match &**body {
        ast::SetExpr::Select(select) => select,
        ast::SetExpr::SetOperation { op, .. } => return Err(refuse(&op.to_string())),
        _ => return Err(QueryError::new(keyword(tokens, ""), "a query is one SELECT statement")),
    };
    let ast::Select {
        distinct,
        select_modifiers,
        top,
        exclude,
        into,
        lateral_views,
        prewhere,
        connect_by,
        cluster_by,
        distribute_by,
        sort_by,
        named_window,
        qualify: _,
        value_table_mode,
        optimizer_hints: _,
        select_token: _,
        top_before_distinct: _,
        projection: _,
        from,
        selection: _,
        group_by: _,
        having: _,
        window_before_qualify: _,
        flavor: _,
    } = &**select;
    let clauses = [
        ("WITH", with.is_some()),
        ("FETCH", fetch.is_some()),
        ("FOR", !locks.is_empty() || for_clause.is_some()),
        ("SETTINGS", settings.is_some()),
        ("FORMAT", format_clause.is_some()),
        ("|>", !pipe_operators.is_empty()),
        ("DISTINCT", distinct.as_ref().is_some_and(|distinct| *distinct != ast::Distinct::All)),
        ("SELECT with a modifier", select_modifiers.is_some() || value_table_mode.is_some()),
        ("TOP", top.is_some()),
        ("EXCLUDE", exclude.is_some()),
        ("INTO", into.is_some()),
        ("LATERAL", !lateral_views.is_empty()),
        ("PREWHERE", prewhere.is_some()),
        ("CONNECT BY", !connect_by.is_empty()),
        ("CLUSTER BY", !cluster_by.is_empty()),
        ("DISTRIBUTE BY", !distribute_by.is_empty()),
        ("SORT BY", !sort_by.is_empty()),
        ("WINDOW", !named_window.is_empty()),
        ("FROM with several sources", from.len() > 1),
    ];
    clauses
        .into_iter()
        .find(|(_, present)| *present)
        .map_or(Ok(select), |(clause, _)| Err(refuse(clause)))
}

type Window = Option<(Expr, Windowing)>;

/// The path and the alias of a table that has no more than those.
pub(super) fn quoted_table(relation: &ast::TableFactor) -> Option<(String, Option<String>)> {
    let ast::TableFactor::Table { name, alias, .. } = relation else { return None };
    let bare = format!("{name} {}", alias.as_ref().map(ToString::to_string).unwrap_or_default());
    let is_bare = relation.to_string() == bare.trim_end()
        && alias.iter().all(|alias| alias.columns.is_empty());
    let path = name
        .0
        .first()?
        .as_ident()
        .filter(|path| is_bare && name.0.len() == 1 && path.quote_style == Some('\''))?;
    Some((path.value.clone(), alias.as_ref().map(|alias| alias.name.value.clone())))
}

fn from(
    select: &ast::Select,
    binder: &mut Binder,
    tokens: &[TokenWithSpan],
) -> Result<(Input, Window), QueryError> {
    let help = "write FROM 'logs/*.jsonl', or FROM tumble('logs/*.jsonl', ts, INTERVAL '1 minute')";
    let relation = select.from.first().map(|table| &table.relation);
    // A quoted path has no span of its own.
    let span = relation
        .map(Spanned::span)
        .filter(|span| *span != Span::empty())
        .unwrap_or(keyword(tokens, "FROM"));
    let wrong = || QueryError::new(span, "this is not a source").help(help);
    let Some(relation @ ast::TableFactor::Table { name, alias, args, .. }) = relation else {
        return Err(if relation.is_some() {
            wrong()
        } else {
            QueryError::new(keyword(tokens, ""), "the query has no FROM").help(help)
        });
    };
    // Printing it back finds every modifier that a table can have, without naming them all.
    let arguments = args.as_ref().map(|args| {
        format!("({})", args.args.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    });
    let bare = format!(
        "{name}{} {}",
        arguments.unwrap_or_default(),
        alias.as_ref().map(ToString::to_string).unwrap_or_default()
    );
    if relation.to_string() != bare.trim_end()
        || alias.as_ref().is_some_and(|alias| !alias.columns.is_empty())
    {
        return Err(QueryError::unsupported(span, format!("`{relation}`")));
    }
    let [ast::ObjectNamePart::Identifier(name)] = &name.0[..] else { return Err(wrong()) };
    let Some(args) = args else {
        binder.alias = alias.as_ref().map(|alias| alias.name.value.clone());
        return if name.quote_style == Some('\'') {
            Ok((Input::Files(name.value.clone()), None))
        } else {
            Err(wrong())
        };
    };
    let exprs = args.args.iter().map(|arg| match arg {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    if name.value.eq_ignore_ascii_case("topic") {
        binder.alias = alias.as_ref().map(|alias| alias.name.value.clone());
        return Ok((source::topics(&Vec::from_iter(exprs), name.span)?, None));
    }
    let (function, exprs) = (name.value.to_lowercase(), Vec::from_iter(exprs));
    let takes = |what| {
        Err(QueryError::new(name.span, format!("{function} takes a source, a time and {what}"))
            .help(help))
    };
    let (source, time, windowing, size) = match (function.as_str(), &exprs[..]) {
        ("tumble", &[Some(source), Some(time), Some(size)]) => {
            (source, time, Windowing::Tumble(interval::read(size)?), size)
        }
        ("hop", &[Some(source), Some(time), Some(slide), Some(size)]) => {
            let windowing =
                Windowing::Hop { slide: interval::read(slide)?, size: interval::read(size)? };
            (source, time, windowing, size)
        }
        ("session", &[Some(source), Some(time), Some(gap)]) => match interval::read(gap)? {
            WindowSize::Micros(micros) => (source, time, Windowing::Session(micros), gap),
            WindowSize::Months(_) => {
                return Err(QueryError::unsupported(gap.span(), "a gap in months"));
            }
        },
        ("tumble", _) => return takes("a size"),
        ("hop", _) => return takes("two lengths: the slide and the size"),
        ("session", _) => return takes("a gap"),
        _ => {
            return Err(QueryError::unsupported(name.span, format!("{}(…)", name.value)).help(help));
        }
    };
    let input = source::within_window(source)?;
    if constant_text(time).is_some() {
        return Err(QueryError::new(time.span(), "this is text, not a column")
            .help("write a name bare or in double quotes"));
    }
    let window = (row_level(binder, Kind::Time, time, "a window's time")?, windowing);
    Panes::new(windowing, TimeZone::UTC).map_err(|why| QueryError::new(size.span(), why))?;
    (binder.windowed, binder.alias) = (true, alias.as_ref().map(|alias| alias.name.value.clone()));
    Ok((input, Some(window)))
}
