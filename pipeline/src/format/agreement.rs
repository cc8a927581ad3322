//! The fast paths against the general rules, on lines that are nearly right.

use proptest::prelude::*;
use tidemill_core::value::Scalar;

use super::{Chunk, Decoder, Field, Layout, framing};

/// Each record's text, with its cells or with nothing if it was set aside, in order.
fn decode(decoder: &mut Decoder, layout: &Layout, text: &[u8]) -> Vec<(Vec<u8>, Option<String>)> {
    let chunk = Chunk::new("test", 1, layout.clone(), text);
    let decoded = decoder.decode(&chunk);
    let (records, fields) = decoded.batch.columns().split_last().unwrap();
    let good = records.cells().iter().enumerate().map(|(row, record)| {
        let tidemill_core::value::Cell::Text(record) = record else { panic!("a record is text") };
        let cells: Vec<Scalar<'_>> = fields.iter().map(|column| column.get(row)).collect();
        (record.range(), Some(format!("{cells:?}")))
    });
    let mut all: Vec<_> =
        good.chain(decoded.malformed.into_iter().map(|(at, _)| (at, None))).collect();
    all.sort_by_key(|(at, _)| at.start);
    all.into_iter().map(|(at, cells)| (text[at].to_vec(), cells)).collect()
}

fn json_lines() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let value = prop_oneof![
        4 => r#""[a-zé ]{0,40}""#,
        4 => r"-?(0|[1-9][0-9]{0,9})(\.[0-9]{1,9})?",
        1 => r"-?[0-9]{0,24}\.?[0-9]{0,24}([eE][+-]?[0-9]{0,3})?",
        1 => r#""(a|\\n|\\"|\\\\|\\u0062|\\ud800|\\udf0a|\\/|\\x|\t){0,3}""#,
        1 => r#""(a{25}|\\n|\\"|\\\\|\\ud83c\\udf0a){0,14}""#,
        1 => r#""a{50,64}(\\n|\\"|\\/|\\|\t|a){0,8}""#,
        1 => r#"null|true|false|nul|\[\]|\[1,\{"b":2\}\]|\{\}|\{"b":3\}|\{"B":4,"b":\[\]\}| 1|"#,
    ];
    let key = prop::sample::select(vec![
        "a",
        "A",
        "n",
        "a:",
        "a key that is long",
        r"\u0061",
        "a key that is longer than sixteen bytes",
    ]);
    let layout = prop::collection::vec((key, any::<bool>()), 0..5);
    let damage = prop::option::weighted(
        0.15,
        (any::<prop::sample::Index>(), prop::sample::select(&b"\"\\,:{}0 e.\r\0\xff"[..])),
    );
    let line = (any::<prop::sample::Index>(), prop::collection::vec(value, 5), damage);
    (prop::collection::vec(layout, 1..9), prop::collection::vec(line, 1..80)).prop_map(
        |(layouts, lines)| {
            let lines = lines.into_iter().map(|(layout, values, damage)| {
                let members =
                    layout.get(&layouts).iter().zip(values).map(|((key, nested), value)| {
                        match nested {
                            true => format!("\"{key}\": {{\"b\":{value}}}"),
                            false => format!("\"{key}\":{value}"),
                        }
                    });
                let mut line =
                    format!("{{{}}}", members.collect::<Vec<_>>().join(",")).into_bytes();
                damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut line) = byte);
                line
            });
            lines.collect()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..crate::seeded() })]

    #[test]
    fn shapes_agree_with_jiter(lines in json_lines(), wanted in prop::sample::subsequence(vec!["a", "A", "n", "n.b", "a.b", "a key that is longer than sixteen bytes"], 0..4)) {
        let fields: Vec<Field> = wanted.iter().map(|path| Field(path.split('.').map(Into::into).collect())).collect();
        let decoder = || Decoder::new(fields.clone(), Vec::new());
        // A decoder's first line always goes to jiter.
        let alone: Vec<_> = lines.iter().flat_map(|line| decode(&mut decoder(), &Layout::Json, line)).collect();
        prop_assert_eq!(decode(&mut decoder(), &Layout::Json, &lines.join(&b'\n')), alone);
    }

    #[test]
    fn the_separator_pass_agrees_with_the_rules(
        lines in prop::collection::vec(prop::collection::vec(r#"[a-c]{0,30}|a{50,140}|"[a, ]{0,30}"|[a ]{0,3}|[a", \t\r\n]{0,4}|"a""b"|"a\nb""#, 2..5), 1..60),
        end in "\r?\n",
    ) {
        let text = lines.iter().map(|cells| cells.join(",")).collect::<Vec<_>>().join(&end).into_bytes();
        let layout = Layout::Delimited { delimiter: b',', names: ["x", "y", "z"].map(Into::into).into() };
        let (mut rest, mut expected) = (&text[..], Vec::new());
        while let Some(len) = framing::record_len(rest, &layout, true) {
            let record = rest.split_off(..len).unwrap();
            let record = record.trim_suffix(b"\n");
            let cells: Result<Vec<String>, _> = framing::cells(record, b',').map(|cell| cell.map(|c| c.unescaped(record))).collect();
            if !cells.as_ref().is_ok_and(|cells| cells.concat().is_empty()) {
                let cells = cells.ok().filter(|cells| cells.len() >= 3 && cells[3..].concat().is_empty());
                let scalar = |cell: &String| format!("{:?}", if cell.is_empty() { Scalar::Null } else { Scalar::Text(cell.as_bytes()) });
                expected.push((record.to_vec(), cells.map(|cells| format!("[{0}, {1}, {0}]", scalar(&cells[2]), scalar(&cells[0])))));
            }
        }
        let mut decoder = Decoder::new(vec!["z".into(), "x".into(), "Z".into()], Vec::new());
        prop_assert_eq!(decode(&mut decoder, &layout, &text), expected);
    }
}
