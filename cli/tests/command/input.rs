//! Files as people save them, and rows that cannot be used.

use crate::sandbox::{Sandbox, counts, gzip, json_rows, parse_counts};

fn sums(pattern: &str) -> String {
    format!(
        "SELECT k, sum(v) AS s FROM tumble('{pattern}', t, INTERVAL '10 s') GROUP BY window_start, k"
    )
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The line and the reason of each row in the file `rejects`.
fn rejects(sandbox: &Sandbox) -> Vec<(u64, String)> {
    let reject = |row: serde_json::Value| {
        (row["line"].as_u64().unwrap(), row["reason"].as_str().unwrap().to_owned())
    };
    sandbox.read("rejects").lines().map(|line| reject(line.parse().unwrap())).collect()
}

#[test]
fn every_saving_gives_the_clean_files_result() {
    let csv = "t,k,v\n1,é,1.5\n2,é,2\n";
    let json = "{\"t\":1,\"k\":\"é\",\"v\":1.5}\n{\"t\":2,\"k\":\"é\",\"v\":2}\n";
    let savings: [(&str, Vec<u8>, &str); 18] = [
        ("a.csv", csv.into(), ""),
        ("a.csv", format!("\u{feff}{}", csv.replace('\n', "\r\n").trim_end()).into(), ""),
        ("a.csv", "\n\nt,k,v\n\n1,é,1.5\n,,\n  \n2,é,2\n\n".into(), ""),
        ("a.csv", "Report, January\nk: all\n\n T , K , V \n 1 , é , 1.5 \n2, \"é\" ,2,\n".into(), ""),
        ("a.csv", "\"v\",\"x\",\"t\",\"k\"\r\n\"1.5\",\"a,\"\"\r\nb\",\"1\",\"é\"\r\n\"2\",\"\",\"2\",\"é\"\r\n".into(), ""),
        ("a.csv", "sep=;\nt;k;v\n1;é;1,5\n2;é;2\n".into(), ""),
        ("a.csv", "t,k,v,\n1,é,1.5,\n2,é,2\n".into(), ""),
        ("a.tsv", csv.replace(',', "\t").into(), ""),
        ("a.txt", utf16(&csv.replace(',', "\t")), ""),
        ("a.csv", b"t,k,v\n1,\xe9,1.5\n2,\xe9,2\n".into(), "--encoding windows-1252"),
        ("a.csv", csv.replace(',', "~").into(), "--delimiter ~"),
        ("a.log", csv.into(), "--input-format csv"),
        ("a.csv.2.gz", csv.as_bytes().chunks(9).flat_map(gzip).collect(), ""),
        ("a.jsonl", json.into(), ""),
        ("a.log-20260101", format!("\u{feff}\r\n {}", json.replace('\n', " \r\n\r\n").trim_end()).into(), ""),
        ("a.ndjson", utf16(json), ""),
        ("a.jsonl.zst", zstd::encode_all(json.as_bytes(), 1).unwrap(), ""),
        ("a[1]", json.into(), ""),
    ];
    for (name, bytes, options) in savings {
        let sandbox = Sandbox::with(name, &bytes);
        let results = [
            sandbox.run(&sums(name), options),
            sandbox.shell(&format!("cat '{name}' | \"$@\""), &sums("-"), options),
        ];
        for result in results {
            assert_eq!(
                (result.stdout.as_str(), result.status),
                ("{\"k\":\"é\",\"s\":3.5}\n", Some(0)),
                "{}: {}",
                bytes.escape_ascii(),
                result.stderr
            );
        }
    }
}

#[test]
fn each_file_has_its_own_header_and_format() {
    let sandbox = Sandbox::with("a.csv", "t,k,v\n1,x,1\n");
    sandbox.write("b.csv", "v;t;k\n2;2;x\n");
    sandbox.write("c.jsonl", "{\"k\":\"x\",\"t\":3,\"v\":4}");
    sandbox.write("d.csv", "t,k\n4,x\n");
    sandbox.write("e.csv", "");
    sandbox.write("twin.csv", "t,k,v\n1,x,1\n");
    assert_eq!(sandbox.run(&sums("*"), "").ok(), "{\"k\":\"x\",\"s\":8}\n");
}

#[test]
fn bad_rows_are_set_aside_and_the_next_is_unaffected() {
    let deep =
        format!("{{\"t\":1,\"k\":0,\"v\":1,\"x\":{}{}}}", "[".repeat(10_000), "]".repeat(10_000));
    let bad: [(&[u8], &str); 8] = [
        (br#"{"t":1,"k":0,"v":1e999}"#, "too large"),
        (b"{\"t\":1,\"k\":\"\xff\",\"v\":1}", "not UTF-8"),
        (deep.as_bytes(), "recursion limit"),
        (br#"{"t":1,"k":0,"v":1"#, "bad JSON"),
        (b"[1]", "not a JSON object"),
        (br#"{"k":0,"v":1}"#, "no time"),
        (br#"{"t":"soon","k":0,"v":1}"#, "t: \"soon\" is not a time"),
        (br#"{"t":1,"k":0,"v":"many"}"#, "v: \"many\" is not a number"),
    ];
    let good = b"{\"t\":1,\"k\":0,\"v\":1}\n";
    let lines: Vec<u8> =
        bad.iter().flat_map(|(line, _)| [good, *line, b"\n"].concat()).chain(*good).collect();
    let sandbox =
        Sandbox::with("a.jsonl", [&lines[..], b"{\"k\":1,\"v\":\"filtered out\"}"].concat());
    let sql = sums("a.jsonl").replace("GROUP", "WHERE k = 0 GROUP");
    let ran = sandbox.run(&sql, "");
    assert!(
        ran.stderr.contains("set aside: a.jsonl:2: ")
            && ran.stderr.matches("set aside: ").count() == 5,
        "{}",
        ran.stderr
    );
    assert_eq!(
        ran.ends(3, "18 rows: 9 counted, 1 filtered out, 8 set aside"),
        "{\"k\":0,\"s\":9}\n"
    );

    sandbox.run(&sql, "--rejects rejects").ok();
    assert_eq!(rejects(&sandbox).len(), bad.len());
    for (index, ((line, reason), (_, expected))) in
        rejects(&sandbox).into_iter().zip(bad).enumerate()
    {
        assert!(line == 2 * index as u64 + 2 && reason.contains(expected), "{line}: {reason}");
    }
    assert!(sandbox.read("rejects").contains(r#""raw":"{\"t\":1,\"k\":\"\\xFF\",\"v\":1}""#));
}

#[test]
fn quoted_line_breaks_survive_chunk_boundaries() {
    let row = |n: usize| format!("1,\"x\",1,\"{}\"\n", "2,y,\"\"9\"\",z\n".repeat(n % 40));
    let sandbox = Sandbox::with(
        "a.csv",
        format!("t,k,v,note\n{}1,x,bad,\n", (0..6000).map(row).collect::<String>()),
    );
    for workers in 1..5 {
        let ran = sandbox.run(&sums("a.csv"), &format!("--workers {workers}"));
        assert_eq!(ran.ends(3, "a.csv:123002: v:"), "{\"k\":\"x\",\"s\":6000}\n");
    }
}

#[test]
fn an_unclosed_quote_or_an_overlong_line_costs_only_itself() {
    let good = format!("1,x,1,{}\n", "-".repeat(4000));
    let text = format!(
        "t,k,v,pad\n{good}1,\"x,1,\n{}1,x,1,{}\n{good}1,x\n",
        good.repeat(4400),
        "y".repeat(18 << 20)
    );
    let sandbox = Sandbox::with("a.csv", text);
    assert_eq!(sandbox.run(&sums("a.csv"), "--rejects rejects").ok(), "{\"k\":\"x\",\"s\":4402}\n");
    let expected = [
        (3, "a quote is never closed"),
        (4404, "the record is over the limit of 16 MiB"),
        (4406, "the row has 2 cells, and the header 4"),
    ];
    assert_eq!(rejects(&sandbox), expected.map(|(line, reason)| (line, reason.to_owned())));
}

#[test]
fn input_that_cannot_be_meant_fails_and_leaves_the_output_alone() {
    let sandbox = Sandbox::with("out.jsonl", "precious");
    let fails = |name: &str, bytes: &[u8], message: &str| {
        sandbox.write(name, bytes);
        sandbox.run(&counts(name), "--output out.jsonl").ends(1, message);
    };
    fails(
        "dates.csv",
        b"t\n01/02/1965\n",
        "dates.csv:2: t: \"01/02/1965\" could have the day or the month first: pass --time-format '%m/%d/%Y' or '%d/%m/%Y'",
    );
    fails("words.csv", b"t\nsoon\nlater\n", "every row was set aside");
    fails("cut.jsonl.gz", &gzip(json_rows(0..9000))[..9000], "cut.jsonl.gz: the file is cut short");
    fails("grouped.csv", b"t;x\n1.200;0,5\n", "could be thousands");
    fails("open.json", b"{\n \"t\":1,\n{\n \"t\":2\n}\n", "leaves a bracket or a quote open");
    fails("serial.csv", b"t\n46082.37506\n", "could be a spreadsheet's day number");
    fails("cut.json", b"[\n{\"t\":1},{\"t\":2}", "cut short");
    sandbox.run(&counts("none/*"), "--output out.jsonl").ends(1, "no file matches");
    assert_eq!(sandbox.read("out.jsonl"), "precious");
    assert_eq!(
        parse_counts(&sandbox.run(&counts("dates.csv"), "--time-format %m/%d/%Y").ok()),
        [(-157_680_000, 1)]
    );
}

#[test]
fn empty_input_succeeds() {
    let sandbox = Sandbox::with("a.csv", "t,k,v\n");
    assert_eq!(sandbox.run(&counts("a.csv"), "--format csv").ok(), "w,n\n");
    assert_eq!(sandbox.run(&counts("-"), "").ok(), "");
    assert_eq!(
        sandbox.run("SELECT count(*) AS n, sum(v) AS s FROM 'a.csv'", "").ok(),
        "{\"n\":0,\"s\":null}\n"
    );
}

#[test]
fn nothing_in_a_backlog_is_late() {
    let sandbox = Sandbox::new();
    for file in 0..4 {
        // One file is ten times as dense as the others, and all run a little backwards.
        let rows = if file == 0 { 300_000 } else { 30_000 };
        sandbox.write(
            &format!("{file}.jsonl"),
            json_rows((0..rows).map(|row| (row * 3000 / rows) ^ 3)),
        );
    }
    let expected: Vec<_> = (0..300).map(|window| (window * 10, 1300)).collect();
    for options in ["", "--disorder 5s"] {
        assert_eq!(parse_counts(&sandbox.run(&counts("*.jsonl"), options).ok()), expected);
    }
    sandbox.append("0.jsonl", json_rows([2]));
    assert_eq!(parse_counts(&sandbox.run(&counts("*.jsonl"), "").ok())[0], (0, 1301));
    let broken_promise =
        sandbox.run(&counts("*.jsonl"), "--disorder 5s").ends(3, "0.jsonl:300001: late");
    assert_eq!(parse_counts(&broken_promise), expected);
}

#[test]
fn a_stray_time_closes_nothing() {
    let times = (0..90_000).map(|row| if row % 1000 == 999 { 4_102_444_800 } else { row / 100 });
    let found = parse_counts(
        &Sandbox::with("a.jsonl", json_rows(times)).run(&counts("a.jsonl"), "--disorder 0s").ok(),
    );
    assert_eq!(
        found,
        (0..90).map(|window| (window * 10, 999)).chain([(4_102_444_800, 90)]).collect::<Vec<_>>()
    );
}

#[test]
fn thousands_of_files_need_few_handles() {
    let sandbox = Sandbox::new();
    (0..5000).for_each(|file| sandbox.write(&format!("{file}.jsonl"), json_rows([1, 2])));
    for options in ["", "--disorder 1s --state state"] {
        assert_eq!(
            parse_counts(&sandbox.shell("ulimit -n 256; \"$@\"", &counts("*.jsonl"), options).ok()),
            [(0, 10_000)]
        );
    }
}

#[test]
fn a_header_is_told_from_titles_and_from_data() {
    let counted = |text: &str, what: &str| {
        Sandbox::with("a.csv", text).run(&format!("SELECT count({what}) AS n FROM 'a.csv'"), "")
    };
    for text in [
        "Report,,\nk,v,w\na,1,1\nb,2,1",
        "Report, January\nk,v,w\na,1,1\nb,2,1",
        "name\nann\nSmith; J",
    ] {
        assert_eq!(counted(text, "*").ok(), "{\"n\":2}\n", "{text}");
    }
    counted("id,kind\n1,cpu\n2,mem\n3,cpu", "mem").ends(2, "no row has");
    counted("k,kind\na,cpu\nb,mem\nc,cpu", "mem").ends(2, "no row has");
    counted("a;b\n1.234;x\n1,5;y", "a + 1").ends(1, "could be thousands");
}

#[test]
fn rejects_are_kept_when_every_row_is_one() {
    let sandbox = Sandbox::with("a.csv", "t\nsoon\nlater\n");
    sandbox.run(&counts("a.csv"), "--rejects rejects").ends(1, "every row");
    assert_eq!(rejects(&sandbox).len(), 2);
}

#[test]
fn a_cell_that_is_read_as_a_number_keeps_its_spelling_elsewhere() {
    let sandbox = Sandbox::with("a.csv", "id,v\n007,1.50\n 8 ,\"2\"\n-9,.5\n010,\n");
    let run = |sql, options| sandbox.run(sql, &format!("--format csv {options}")).ok();
    assert_eq!(
        run("SELECT id, v + 1 AS v FROM 'a.csv' WHERE id > 0", "--workers 1"),
        "id,v\n007,2.50\n8,3\n010,\n"
    );
    let sums = "SELECT sum(id) AS id, sum(v) AS v FROM 'a.csv'";
    assert_eq!(
        [run(sums, "--workers 1"), run(sums, "--null 007")],
        ["id,v\n16,4.00\n", "id,v\n9,4.00\n"]
    );
}

#[test]
fn a_comma_beside_semicolons_is_a_point_only_where_a_number_is_wanted() {
    let sandbox = Sandbox::with("a.csv", "k;v;w\n1,2;10,5;1,50\nb;9,25;1.234,50\n");
    sandbox.write("grouped.csv", "v;w\n1.200;\n9,5;\n");
    sandbox.write("odd.csv", "v;w\n1,5E+03;\n100;\n,5;\n-1,5;\n");
    sandbox.write("rates.csv", "k;label;rate\n1,2;3,4;0,5\n");
    for (sql, expected) in [
        ("SELECT k, w FROM 'a.csv' WHERE k = '1,2'", "k,w\n\"1,2\",\"1,50\"\n"),
        (
            "SELECT sum(replace(replace(w, '.', ''), ',', '.')::DECIMAL(9, 2)) AS w FROM 'a.csv'",
            "w\n1236.00\n",
        ),
        ("SELECT sum(w) AS a, max(w) AS b FROM 'a.csv'", "a,b\n1236.00,1234.50\n"),
        ("SELECT max(replace(v, '.', '')) AS v FROM 'grouped.csv'", "v\n1200\n"),
        ("SELECT v FROM 'a.csv' WHERE v > '9,5'", "v\n\"10,5\"\n"),
        ("SELECT k FROM 'a.csv' GROUP BY k HAVING max(v) > '9,5' ORDER BY max(k)", "k\n\"1,2\"\n"),
        ("SELECT v FROM 'a.csv' GROUP BY v, k HAVING v > k", "v\n\"10,5\"\n"),
        (
            "SELECT trim(v) * count(*) AS x FROM 'a.csv' GROUP BY v ORDER BY trim(v)",
            "x\n9.25\n10.5\n",
        ),
        ("SELECT k FROM 'a.csv' GROUP BY k ORDER BY arg_max(v, w)", "k\nb\n\"1,2\"\n"),
        ("SELECT v FROM 'a.csv' WHERE v > 0 GROUP BY v", "v\n9.25\n10.5\n"),
        ("SELECT v FROM 'odd.csv' ORDER BY v", "v\n\"-1,5\"\n\",5\"\n100\n\"1,5E+03\"\n"),
        ("SELECT v FROM 'a.csv' WHERE v > 10", "v\n10.5\n"),
        ("SELECT v FROM 'a.csv' ORDER BY v", "v\n\"9,25\"\n\"10,5\"\n"),
        ("SELECT v FROM 'a.csv' GROUP BY v ORDER BY v DESC", "v\n\"10,5\"\n\"9,25\"\n"),
        ("SELECT v FROM 'a.csv' GROUP BY v HAVING v + count(*) > 11", "v\n10.5\n"),
        (
            "SELECT max(v) AS a, max(v || '') AS b FROM 'a.csv' WHERE v LIKE '%,%'",
            "a,b\n10.5,10.5\n",
        ),
        (
            "SELECT arg_max(v, k) * 2 AS a, sum(coalesce(v, k)) AS b FROM 'a.csv'",
            "a,b\n18.50,19.75\n",
        ),
        ("SELECT k FROM 'a.csv' WHERE v > '9.5' AND trim(v) > k AND k >= '1,2'", "k\n\"1,2\"\n"),
        (
            "SELECT rate * 2 AS a, rate || '' AS b FROM 'a.csv' JOIN 'rates.csv' USING (k)",
            "a,b\n1.0,\"0,5\"\n",
        ),
        (
            "SELECT label, v * rate AS x FROM 'a.csv' JOIN 'rates.csv' USING (k)",
            "label,x\n\"3,4\",5.25\n",
        ),
    ] {
        assert_eq!(sandbox.run(sql, "--format csv").ok(), expected, "{sql}");
    }
}

#[test]
fn a_comma_is_never_guessed_to_be_a_point() {
    let sandbox = Sandbox::with("a.csv", "v;w\n1.200;1\n9,5;2\n");
    for sql in [
        "SELECT v FROM 'a.csv' ORDER BY v",
        "SELECT v FROM 'a.csv' GROUP BY v ORDER BY v",
        "SELECT v FROM 'a.csv' ORDER BY trim(v)",
        "SELECT w FROM 'a.csv' GROUP BY w ORDER BY arg_max(v, w)",
    ] {
        sandbox.run(sql, "").ends(1, "could be thousands");
    }
    sandbox.write("b.csv", "w,x\n1,\"1,200\"\n3,950\n");
    for grouping in ["", "GROUP BY x"] {
        let sql = format!("SELECT x FROM 'b.csv' {grouping} ORDER BY x");
        assert_eq!(sandbox.run(&sql, "--format csv").ok(), "x\n950\n\"1,200\"\n");
    }
    for sql in [
        "SELECT try_cast(x AS DOUBLE) AS x FROM 'b.csv' WHERE w = 1 GROUP BY x",
        "SELECT try_cast(x AS DOUBLE) AS x FROM 'a.csv' JOIN 'b.csv' USING (w)",
    ] {
        assert_eq!(sandbox.run(sql, "").ok(), "{\"x\":null}\n", "{sql}");
    }
}

#[test]
fn a_repeated_member_replaces_all_that_was_in_the_first() {
    let sandbox =
        Sandbox::with("a.jsonl", "{\"o\":{\"b\":2},\"o\":1}\n{\"o\":1,\"o\":{\"b\":3}}\n");
    assert_eq!(sandbox.run("SELECT o.b FROM 'a.jsonl'", "").ok(), "{\"b\":null}\n{\"b\":3}\n");
}

#[test]
fn a_header_that_is_repeated_is_no_row() {
    for header in ["k,v\n", "\u{feff}k,v\r\n", "\"k\", v\n"] {
        let sandbox = Sandbox::with("a.csv", [header, "a,1\nk,2\n"].concat().repeat(2));
        let counted =
            sandbox.run("SELECT k, count(*) AS n FROM 'a.csv' GROUP BY k", "--format csv");
        assert_eq!(counted.ok(), "k,n\na,2\nk,2\n");
    }
}

#[test]
fn common_slips_are_named() {
    let sandbox = Sandbox::with("a.csv", "k,v\na,1\n");
    sandbox.run("q.sql", "--format csv").ends(2, "pass -f q.sql");
    sandbox.run("SELECT v FROM 'a.csv' WHERE k = \"a\"", "--format csv").ends(2, "single quotes");
    sandbox.run("SELECT v FROM '~/a.csv'", "--format csv").ends(1, "write the whole path");
}
