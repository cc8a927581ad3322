//! What people write: rows, times and queries.

use tidemill_core::value::Cell;
use tidemill_pipeline::Query;
use tidemill_pipeline::format::{Chunk, Decoder, Field, Layout, ReadOptions};
use tidemill_pipeline::job::{Control, Fold, Notes};
use tidemill_pipeline::query::QueryOptions;
use tidemill_pipeline::source::{Feed, FileSource, Source, Timing};
use tidemill_pipeline::time::{TimeReader, TimeZone};
use tidemill_pipeline::window::{Aggregation, Groups, Lines};

use crate::Seeds;

fn seeds<const N: usize>(texts: [&str; N]) -> Seeds {
    texts.map(Into::into).into()
}

/// Each record and its cells, or nothing for one that is set aside.
fn decode(layout: &Layout, text: &[u8]) -> Vec<(Vec<u8>, Option<String>)> {
    let fields = ["a", "n", "n.b", "Long name"].map(|path| Field(path.split('.').map(Into::into).collect()));
    let decoded = Decoder::new(fields.into(), Vec::new()).decode(&Chunk::new("f", 1, layout.clone(), text));
    let (records, columns) = decoded.batch.columns().split_last().unwrap();
    let good = records.cells().iter().enumerate().map(|(row, record)| {
        let Cell::Text(record) = record else { panic!("a record is text") };
        (record.range(), Some(format!("{:?}", Vec::from_iter(columns.iter().map(|it| it.get(row))))))
    });
    let mut all = Vec::from_iter(good.chain(decoded.malformed.into_iter().map(|(at, _)| (at, None))));
    all.sort_by_key(|(at, _)| at.start);
    all.into_iter().map(|(at, cells)| (text[at].to_vec(), cells)).collect()
}

/// A decoder's first line always goes to jiter, so lines must mean together what they mean alone.
pub fn shapes(text: &[u8]) {
    let alone = text.split(|&it| it == b'\n').flat_map(|line| decode(&Layout::Json, line));
    assert_eq!(decode(&Layout::Json, text), Vec::from_iter(alone));
}

pub fn json_seeds() -> Seeds {
    let lines = [
        r#"{"a":"text","n":{"b":-12.5,"c":[1,{}]},"long NAME":null}"#,
        r#"{"n":1e3,"x":true,"a":"\u00e9\n\ud83c\udf0a"}"#,
        r#"{ "a" : 12345678901234567890 , "A" : {"b":0} }"#,
    ];
    lines.iter().map(|line| format!("{line}\n").repeat(3).into()).chain([lines.join("\n").repeat(9).into()]).collect()
}

/// The end of a block falls inside `text`, and must change neither records nor lines.
pub fn csv(text: &[u8]) {
    const HEADER: &str = "a,n,z\n";
    let Some((&inside, text)) = text.split_first() else { return };
    let filler = format!("1,2,3\n1,2,{}\n", "x".repeat((256 << 10) - 11 - usize::from(inside)));
    let rows = [filler.as_bytes(), text].concat();
    std::fs::write("in.csv", [HEADER.as_bytes(), &rows].concat()).unwrap();
    let mut source = FileSource::new("in.csv", vec!["a".into()], ReadOptions::default(), Timing::default());
    let (mut feed, mut found, mut at) = (source.feed(), Vec::new(), 0);
    source.start(None, &Control::default()).unwrap();
    let layout = Layout::Delimited { delimiter: b',', names: ["a", "n", "z"].map(Into::into).into() };
    while source.admit(1).unwrap() {
        while let Some((_, chunk)) = feed.next().unwrap() {
            let lines = rows[filler.len().min(at)..at].iter().filter(|&&it| it == b'\n').count();
            assert!(at < filler.len() || chunk.line == 4 + lines as u64);
            at += chunk.bytes().len();
            found.extend(chunk.records().map(|record| chunk.bytes()[record].to_vec()));
        }
        source.settle(&[]).unwrap();
    }
    let whole = Chunk::new("f", 1, layout.clone(), text);
    assert!(found[2..].iter().eq(whole.records().map(|record| &text[record])));
    let alone = found[2..].iter().flat_map(|record| decode(&layout, record));
    assert_eq!(decode(&layout, text), Vec::from_iter(alone));
}

pub fn csv_seeds() -> Seeds {
    seeds(["\x051,\"two\nlines\",3\r\n\"a\"\"b\", c ,\n4,\"open\n5,6,7", "\x20\"a\",\"b\",\"c\"\n,,\n1,2,3,4\n5\" disk,x,y\n"])
}

/// The quick reader agrees with the general one. What follows a line feed is a format.
pub fn times(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |&it| it == b'\n');
    let (text, format) = (parts.next().unwrap(), parts.next().map(|it| String::from_utf8_lossy(it).into_owned()));
    for zone in [TimeZone::UTC, TimeZone::get("America/New_York").unwrap()] {
        let reader = TimeReader::new(zone, format.clone());
        let (quick, general) = (reader.common()(text), reader.text(text));
        assert!(quick.is_none() || quick == general.clone().ok(), "{quick:?} is not {general:?}");
    }
}

pub fn time_seeds() -> Seeds {
    seeds([
        "2026-01-31T23:59:00.123456789+01:00",
        "2013-11-03 01:30",
        "2026/01/31",
        "31/Jan/2026:23:59:00 +0100",
        "Sat, 31 Jan 2026 23:59:00 GMT",
        "1700000000.123",
        "01/02/1965\n%d/%m/%Y",
    ])
}

const ROWS: &str = r#"{"t":1700000000,"a":"text é","n":-9223372036854775808,"x":1.5e300}
{"t":"9999-12-29T00:00:00Z","a":"2026-01-01","n":0,"x":[1]}
{"t":"0001-01-01","a":"","n":18446744073709551615,"x":0.000000000000000001}
{"t":-1,"a":null,"n":"7","x":true}"#;

/// A query is refused with a message, or runs on some awkward rows.
pub fn queries(bytes: &[u8]) {
    let Ok(sql) = str::from_utf8(bytes) else { return };
    // A join reads its table at once, and only this folder's are the fuzzer's to read.
    if sql.to_lowercase().contains("join") && (sql.contains(['/', '\\']) || sql.contains("'-'")) {
        return;
    }
    let options = QueryOptions { timezone: Some("America/New_York".to_owned()), ..Default::default() };
    match Query::compile(sql, options) {
        Err(error) => assert!(!error.to_string().is_empty()),
        Ok(query) => {
            assert!(!query.plan().to_dot().is_empty());
            let mut logic = query.logic();
            let (mut groups, mut notes) = (Groups::new(logic.saws()), Notes::default());
            notes.watermark = i64::MIN;
            if logic.fold(Chunk::new("f", 1, Layout::Json, ROWS.as_bytes()), &mut groups, &mut notes).is_ok()
                && !groups.is_empty()
            {
                let order = Vec::from_iter(0..groups.len() as u32);
                let _ = logic.write(&mut groups, &order, &mut Lines::default());
            }
        }
    }
}

pub fn query_seeds() -> Seeds {
    std::fs::write("k.csv", "n,name\n7,seven\n").unwrap();
    seeds([
        crate::state::QUERY,
        "SELECT a || 'x', n + 1, n * x, n // 2, n % 3, -n, round(x, 2), abs(n), CAST(n AS DECIMAL(9, 2)) FROM 'f' WHERE a LIKE 't%' OR n BETWEEN 1 AND 9",
        "SELECT substr(a, n, 2), left(a, n), repeat(a, 2), split_part(a, ' ', n), regexp_extract(a, '(\\w+)', 1), regexp_replace(a, 'e', '\\0') FROM 'f' ORDER BY 1 DESC LIMIT 2",
        "SELECT date_trunc('week', t), t::TIMESTAMP + INTERVAL '1 month', strftime(t, '%Y %j'), strptime(a, '%Y-%m-%d'), date_diff('day', t, a), extract(hour FROM t) FROM 'f'",
        "SELECT window_end, name, count(*) FILTER (WHERE n IN (0, 7)) FROM hop('f', t, INTERVAL '1 day', INTERVAL '1 week') LEFT JOIN 'k.csv' USING (n) GROUP BY ALL HAVING sum(x) > 0",
        "SELECT window_start, a, export(avg(x)), merge(a) FROM session(topic('e', 2), t, INTERVAL '1 h') GROUP BY 1, 2 QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY a) <= 1",
        "SELECT CASE WHEN x IS NULL THEN pow(n, x) ELSE coalesce(TRY_CAST(a AS INTEGER), greatest(n, ln(x))) END FROM tumble('f', t, INTERVAL '3 months')",
    ])
}
