//! What queries mean, and what is refused.

use std::process::Command;

use crate::sandbox::{BINARY, Ran, Sandbox, counts, json_rows, parse_counts};

#[test]
fn expressions_have_duckdbs_meaning() {
    let row = r#"{"n":7,"d":2.50,"f":1e-1,"s":"502","w":"Héllo","z":null,"b":true,"o":{"a b":{"c":[1]}},"t":"2026-01-01T01:00:00+01:00"}"#;
    let sandbox = Sandbox::with("a.jsonl", row);
    let cases = [
        ("n + d * 2 - 1", "11.00"),
        ("n / 2", "3.5"),
        ("-n // 2", "-3"),
        ("-n % 4", "-3"),
        ("f + 0.2", "0.30000000000000004"),
        ("0.1 + 0.2", "0.3"),
        ("s >= 500 AND s = '502' AND n = '7' AND n <> 'x'", "true"),
        ("s > '1000'", "false"),
        ("z > 1 OR n = 7", "true"),
        ("z > 1 AND n = 7", "null"),
        ("NOT (z > 1 AND n = 8)", "true"),
        ("(z > 1) IS NOT TRUE", "true"),
        ("n IN (1, 7.0) AND w NOT IN ('a', 'b') AND n IN (d, n)", "true"),
        ("n NOT IN (1, NULL)", "null"),
        ("d BETWEEN 2.5 AND 3", "true"),
        (
            "w LIKE 'H_l%' AND w ILIKE '%LLO' AND w NOT LIKE 'H.%' AND 'a%' LIKE 'a!%' ESCAPE '!'",
            "true",
        ),
        ("w LIKE '%él'", "false"),
        ("CASE WHEN n > 9 THEN w + 1 WHEN b THEN 2 END", "2"),
        ("CASE s WHEN '200' THEN 'fine' ELSE 'broken' END", r#""broken""#),
        ("coalesce(z, s, 0)", "502"),
        ("nullif(n, 7)", "null"),
        ("CAST(d AS INTEGER) || ':' || CAST(s AS DOUBLE)", r#""3:502.0""#),
        ("TRY_CAST(w AS INTEGER)", "null"),
        ("TRY_CAST(s AS TINYINT)", "null"),
        ("f::DECIMAL(4, 2)", "0.10"),
        ("upper(w) || length(w)", r#""HÉLLO5""#),
        ("round(d) + floor(-d) + ceil(f) + abs(-n) + round(1250, -2)", "1308.0"),
        ("round(2.3e0 / 8, 3)", "0.287"),
        (r#"o."a b".c"#, "[1]"),
        ("N", "7"),
        ("t::TIMESTAMP + INTERVAL '1 hour 30 minutes'", r#""2026-01-01T01:30:00Z""#),
        ("t < '2026-01-01 00:30:00'", "true"),
        (
            "strftime(t::TIMESTAMP + INTERVAL '78 ms', '%c.%g %f %%g %z')",
            r#""2026-01-01 00:00:00.078 078000 %g +00""#,
        ),
        (
            "time_bucket(INTERVAL '7 minutes', '2026-01-03 10:00'::TIMESTAMP)",
            r#""2026-01-03T09:58:00Z""#,
        ),
        (r"regexp_extract(w, '[\w-]+') || regexp_replace(w, '\W', '\\')", r#""HH\\llo""#),
        (r"regexp_replace(w, '(l)|(é)', '<\2\1\0>', 'g')", r#""H<éé><ll><ll>o""#),
        (r"regexp_replace(w, '\b(l)|(l)', '\1-')", r#""Hél-lo""#),
        ("left(w, 2) || substring(w, 2, 2) || right(w, -1) || right(s, 9)", r#""Hééléllo502""#),
        ("regexp_replace(w, 'H*', '-', 'g')", r#""-é-l-l-o-""#),
        ("upper('ßﬁé') || lower('İΟΣ')", r#""ẞﬁÉiοσ""#),
        ("2.5e0::DECIMAL(9, 0) * 10 + 2.5e0::INTEGER", "32"),
        ("TRY_CAST(1e300 AS HUGEINT)", "null"),
        ("filename", r#""a.jsonl""#),
    ];
    for (expr, value) in cases {
        let result = sandbox.run(&format!("SELECT {expr} AS x FROM 'a.jsonl'"), "").ok();
        assert_eq!(result, format!("{{\"x\":{value}}}\n"), "{expr}");
    }
}

#[test]
fn aggregates_skip_nulls_and_order_numerals_as_numbers() {
    let sandbox =
        Sandbox::with("a.csv", "t,k,v\n1,10,9\n2,10,10\n3,10,NA\n4,9,\n5,,0.5\n11,9,-1\n");
    let sql = "SELECT window_end AS e, K, count(*) AS n, sum(v) AS s, avg(v) AS a, min(v) AS lo, max(v) AS hi,
                      count(*) FILTER (WHERE v > 9) AS big, max(v) - min(v) AS spread
               FROM tumble('a.csv', t, INTERVAL 10 SECOND) GROUP BY window_start, k";
    let expected = "e,K,n,s,a,lo,hi,big,spread\n\
        1970-01-01T00:00:10Z,9,1,,,,,0,\n\
        1970-01-01T00:00:10Z,10,3,19,9.5,9,10,1,1\n\
        1970-01-01T00:00:10Z,,1,0.5,0.5,0.5,0.5,0,0.0\n\
        1970-01-01T00:00:20Z,9,1,-1,-1.0,-1,-1,0,0\n";
    assert_eq!(sandbox.run(sql, "--format csv").ok(), expected);
    let having = "SELECT k, count(*) AS n FROM 'a.csv' GROUP BY 1 HAVING n > 1 AND min(v) > 0";
    assert_eq!(sandbox.run(having, "--format csv").ok(), "k,n\n10,3\n");
    sandbox
        .run("SELECT count(v) FROM 'a.csv'", "")
        .ends(1, "a.csv:4: v: \"NA\" may or may not mean null: pass --null 'NA'");
    assert_eq!(sandbox.run("SELECT count(v) AS n FROM 'a.csv'", "--null NA").ok(), "{\"n\":4}\n");
}

#[test]
fn a_values_meaning_depends_only_on_itself() {
    let keys = [
        "\"007\"",
        "7.0",
        "9007199254740992",
        "9007199254740993",
        "18446744073709551615",
        "\"a\\u0062\"",
        "\"ab\"",
    ];
    let others: String = keys
        .iter()
        .map(|key| format!("{{\"\\u006b\":{key},\"v\":18446744073709551615}}\n"))
        .collect();
    let sandbox = Sandbox::with("a.jsonl", "{\"k\":7,\"v\":1}\n".repeat(25_000) + &others);
    let expected = "k,n,s\n7,25001,18446744073709576615\n007,1,18446744073709551615\n\
        9007199254740992,1,18446744073709551615\n9007199254740993,1,18446744073709551615\n\
        18446744073709551615,1,18446744073709551615\nab,2,36893488147419103230\n";
    let sql = "SELECT k, count(*) AS n, sum(v) AS s FROM 'a.jsonl' GROUP BY k";
    assert_eq!(sandbox.run(sql, "--format csv").ok(), expected);
}

#[test]
fn times_read_by_magnitude_and_round_down() {
    let sandbox = Sandbox::with(
        "a.jsonl",
        "{\"t\":1700000000.123}\n{\"t\":\"1700000000\"}\n{\"t\":1700000000123}\n{\"t\":-11}\n",
    );
    assert_eq!(
        parse_counts(&sandbox.run(&counts("a.jsonl"), "").ok()),
        [(-20, 1), (1_700_000_000, 3)]
    );
}

#[test]
fn days_follow_the_given_zone_and_never_the_machines() {
    let hours = |from: i64| (0..72).map(move |hour| from + hour * 3600);
    let sandbox =
        Sandbox::with("a.jsonl", json_rows(hours(1_362_805_200).chain(hours(1_383_364_800))));
    let sql = "SELECT window_start AS w, count(*) AS n FROM tumble('a.jsonl', t, INTERVAL '1 day') GROUP BY w";
    let days =
        sandbox.shell("TZ=Asia/Tokyo \"$@\"", sql, "--timezone America/New_York --format csv").ok();
    assert!(
        days.contains("2013-03-10T00:00:00-05:00,23\n")
            && days.contains("2013-11-03T00:00:00-04:00,25\n"),
        "{days}"
    );
}

#[test]
fn a_bad_query_is_underlined_and_harms_nothing() {
    let sandbox = Sandbox::with("a.csv", "t,host\n1,a\n");
    sandbox.write("out.jsonl", "precious");
    let from = "FROM tumble('a.csv', t, INTERVAL '1 s')";
    // The part to underline stands between the bars.
    let cases = [
        ("SELECT window_start, |hots| {} GROUP BY ALL", "the nearest name is \"host\""),
        (
            "SELECT window_start, |host|, count(*) {} GROUP BY window_start",
            "neither grouped nor aggregated",
        ),
        ("SELECT host, count(*) {} |GROUP| BY host", "add window_start"),
        ("SELECT |median|(t) {}", "the function median is not supported"),
        ("SELECT |DISTINCT| t {}", "DISTINCT is not supported"),
        ("SELECT t {} WHERE t > |)|", "expected an expression"),
        ("SELECT t {} WHERE t + |'x'| > 1", "is not a number"),
        ("SELECT t, |t| {}", "two columns are called t"),
        ("SELECT t FROM |logs|", "this is not a source"),
        ("SELECT t FROM |slide|('a.csv', t, 1, 2)", "slide(…) is not supported"),
        ("SELECT t FROM tumble('a.csv', t, INTERVAL |'1 fortnight'|)", "not a length of time"),
        ("SELECT t FROM tumble('a.csv', t, INTERVAL |'0 s'|)", "from a microsecond"),
    ];
    for (marked, message) in cases {
        let marked = marked.replace("{}", from);
        let [before, place, _] = marked.split('|').collect::<Vec<_>>()[..] else {
            panic!("{marked}")
        };
        let ran = sandbox.run(&marked.replace('|', ""), "--output out.jsonl");
        assert!(
            ran.stderr.contains(&format!(
                "    | {}{}\n",
                " ".repeat(before.len()),
                "^".repeat(place.len())
            )),
            "{}",
            ran.stderr
        );
        ran.ends(2, message);
    }
    let deep = [
        "(".repeat(900) + "1" + &")".repeat(900),
        "1+".repeat(1900) + "1",
        "1+".repeat(50_000) + "1",
    ];
    let doubling = (0..40).fold("t".to_owned(), |inner, _| format!("nullif({inner}, 1)"));
    for expr in deep.into_iter().chain([
        doubling,
        "sum(sum(t))".into(),
        "sum(DISTINCT t)".into(),
        "'open".into(),
        String::new(),
    ]) {
        sandbox
            .run(&format!("SELECT {expr} FROM 'a.csv'"), "--output out.jsonl")
            .ends(2, "error: ");
    }
    assert_eq!(sandbox.read("out.jsonl"), "precious");
}

#[test]
fn explain_says_where_each_part_runs() {
    let sql = "SELECT window_start, h, sum(b) FROM tumble('x/*', t, INTERVAL '1 minute') WHERE s < 500 GROUP BY ALL";
    let explain = |args: &[&str]| {
        Ran::from(Command::new(BINARY).args(["explain", sql]).args(args).output().unwrap()).ok()
    };
    let steps = "On every worker, for each chunk\n  decode t, h, b, s\n  time by t\n  filter (s < 500)\n  compute h, b\n  fold sum(b) by window, h\n";
    assert!(explain(&[]).contains(steps), "{}", explain(&[]));
    assert!(explain(&["--dot"]).contains("n2 [label=\"filter (s < 500)\"];\n  n1 -> n2;"));
}

#[test]
fn text_compares_as_the_number_or_the_time_that_it_is() {
    let rows = "a,b\n1.0,1\n2026-01-01T10:00:00+02:00,2026-01-01 08:00\nNA,2\nx,x\n2026/1/9,2026/1/10\n007,7\n";
    let sandbox = Sandbox::with("a.csv", rows);
    let sql =
        "SELECT a = b AS eq, a < b AS lt, a IN ('7', '2026-01-01 08:00:00') AS listed FROM 'a.csv'";
    let expected = "eq,lt,listed\ntrue,false,false\ntrue,false,true\n,,false\ntrue,false,false\nfalse,true,false\ntrue,false,false\n";
    assert_eq!(sandbox.run(sql, "--format csv").ok(), expected);

    sandbox.write(
        "b.csv",
        "t,d\n2026-01-01T00:00:00Z,12/31/2015\n2026-01-01T00:00:00.5Z,01/02/2016\n",
    );
    let sql = "SELECT min(t) AS a, max(t) AS b, max(d) AS c, count(*) FILTER (WHERE d >= '01/01/2016') AS n FROM 'b.csv'";
    let expected = "a,b,c,n\n2026-01-01T00:00:00Z,2026-01-01T00:00:00.5Z,01/02/2016,1\n";
    assert_eq!(sandbox.run(sql, "--format csv --time-format %m/%d/%Y").ok(), expected);
}
