//! Hops, sessions, joins, ranks and sketches: on input that ends, live, and across crashes.

use crate::sandbox::{Sandbox, json_rows, parse_counts, wait_until};

fn counts_in(window: &str) -> String {
    format!("SELECT window_start AS w, count(*) AS n FROM {window} GROUP BY ALL")
}

#[test]
fn a_row_is_in_every_hop_that_covers_it() {
    let millis = [0, 699, 700, 1599, 1600, 2100, 9000, -1];
    let rows = millis.map(|it| format!("{{\"t\":{}}}\n", f64::from(it) / 1000.0)).concat();
    let sql = "SELECT epoch_ms(window_start) AS w, count(*) AS n
               FROM hop('a.log', t, INTERVAL '700 ms', INTERVAL '1600 ms') GROUP BY window_start";
    let line = |start: i32| {
        let covered = millis.iter().filter(|it| (start..start + 1600).contains(it)).count();
        (covered > 0).then(|| format!("{start},{covered}\n"))
    };
    let expected = String::from_iter((-9..20).filter_map(|nth| line(nth * 700)));
    assert_eq!(
        Sandbox::with("a.log", rows).run(sql, "--format csv").ok(),
        format!("w,n\n{expected}")
    );
}

#[test]
fn a_row_between_two_sessions_joins_them() {
    let sql = counts_in("session('a.log', t, INTERVAL '10 s')");
    for order in [[0, 18, 9], [9, 0, 18], [18, 9, 0]] {
        let sandbox = Sandbox::new();
        for t in order {
            sandbox.append("a.log", json_rows([t]));
            sandbox.run(&sql, "--catch-up --lateness 1h --output out.jsonl").ok();
        }
        sandbox.append("a.log", json_rows([28]));
        sandbox.run(&sql, "--state out.jsonl.state --output out.jsonl").ok();
        assert_eq!(sandbox.results(), [(0, 3), (28, 1)]);
        assert_eq!(parse_counts(&sandbox.run(&sql, "").ok()), sandbox.results());
    }
}

#[test]
fn hops_and_sessions_close_while_following() {
    let hop = ("hop('a.log', t, INTERVAL '5 s', INTERVAL '10 s')", vec![(-5, 2), (0, 3), (5, 1)]);
    for (window, expected) in [hop, ("session('a.log', t, INTERVAL '4 s')", vec![(1, 2), (7, 1)])] {
        let sandbox = Sandbox::with("a.log", json_rows([1, 2]));
        let _job = sandbox.start(&counts_in(window), "--follow --lateness 0s --output out.jsonl");
        sandbox.wait_for_rows(2);
        sandbox.append("a.log", json_rows([7, 30]));
        sandbox.wait_for_results(&expected);
    }
}

#[test]
fn kills_and_other_worker_counts_change_no_byte() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut row = |n: u32| {
        let (t, k, v) = (n / 8 + random.u32(..3), random.u32(..40), random.u32(..900));
        format!("{t},{k},{v}\n")
    };
    let parts = Vec::from_iter(
        (0..8).map(|part| String::from_iter((part * 500..(part + 1) * 500).map(&mut row))),
    );
    let table = String::from_iter((0..30).map(|k| format!("{k},zone-{}\n", k % 7)));
    let top = "QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY n DESC, zone) <= 3";
    for (window, rest) in [
        ("tumble('a.csv', t, INTERVAL '20 s')", top),
        ("hop('a.csv', t, INTERVAL '7 s', INTERVAL '45 s')", top),
        ("session('a.csv', t, INTERVAL '3 s')", "HAVING n > 1"),
    ] {
        let sql = format!(
            "SELECT window_start, zone, count(*) AS n, count(DISTINCT v) AS d, approx_count_distinct(v) AS a,
                    quantile(v, 0.9) AS q, stddev(v) AS s, arg_max(k, v) AS m, export(avg(v)) AS e
             FROM {window} LEFT JOIN 'zones.csv' AS z ON k = z.id GROUP BY ALL {rest}"
        );
        let sandbox = Sandbox::with("zones.csv", format!("id,zone\n{table}"));
        sandbox.write("a.csv", "t,k,v\n");
        for (nth, part) in (1..).zip(&parts) {
            sandbox.append("a.csv", part);
            let _killed = sandbox
                .start(&sql, &format!("--follow --output out.jsonl --workers {}", 1 + nth % 4));
            wait_until("a commit", || {
                sandbox.state()["rows"]["counted"].as_u64() >= Some(nth * 500)
            });
        }
        let written_live = sandbox.read("out.jsonl").lines().count();
        sandbox.run(&sql, "--state out.jsonl.state --output out.jsonl").ok();
        assert!(written_live > 50, "{window}: {written_live}");
        assert!(sandbox.read("out.jsonl") == sandbox.run(&sql, "--workers 1").ok(), "{window}");
    }
}

#[test]
fn merged_exports_equal_one_job_over_all_rows() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(2));
    for name in ["a", "b"] {
        let row = |_| format!("{{\"t\":{},\"v\":{}}}\n", random.u32(..30), random.u32(..9000));
        sandbox.write(&format!("{name}.log"), String::from_iter((0..20_000).map(row)));
    }
    for aggregate in [
        "quantile(v, 0.99)",
        "approx_count_distinct(v)",
        "count(DISTINCT v)",
        "avg(v)",
        "max(v)",
        "stddev(v)",
    ] {
        let sql = |column: &str, source: &str, time: &str| {
            format!(
                "SELECT window_start AS w, {column} AS x FROM tumble('{source}', {time}, INTERVAL '10 s') GROUP BY w"
            )
        };
        for (name, format) in [("a", "csv"), ("b", "jsonl")] {
            let export = sql(&format!("export({aggregate})"), &format!("{name}.log"), "t");
            sandbox.run(&export, &format!("--output part-{name}.{format}")).ok();
        }
        let merged = sandbox.run(&sql("merge(x)", "part-*", "w"), "").ok();
        assert_eq!(merged, sandbox.run(&sql(aggregate, "*.log", "t"), "").ok());
    }
}

#[test]
fn a_join_matches_numbers_with_text_and_refuses_a_repeated_key() {
    let sandbox = Sandbox::with("a.log", "{\"k\":7}\n{\"k\":8}\n{\"k\":null}\n");
    sandbox.write("names.csv", "id,name\n7,seven\n,none\n");
    let run = |join: &str| {
        let sql = format!("SELECT k, n.name FROM 'a.log' {join} 'names.csv' AS n ON k = n.id");
        sandbox.run(&sql, "--format csv")
    };
    assert_eq!(run("JOIN").ok(), "k,name\n7,seven\n");
    assert_eq!(run("LEFT JOIN").ok(), "k,name\n7,seven\n8,\n,\n");
    let by_column = "SELECT 0 AS name, count(*) AS n FROM 'a.log' LEFT JOIN 'names.csv' ON k = id GROUP BY name";
    assert_eq!(sandbox.run(by_column, "--format csv").ok(), "name,n\n0,1\n0,2\n");
    sandbox.write("empty.csv", "k,name\n");
    let with_no_rows =
        "SELECT count(e.name) AS n FROM 'a.log' LEFT JOIN 'empty.csv' AS e USING (k)";
    assert_eq!(sandbox.run(with_no_rows, "").ok(), "{\"n\":0}\n");
    sandbox.append("names.csv", "7,again\n");
    run("JOIN").ends(2, "names.csv: the key \"7\" is in two rows");
}

#[test]
fn order_and_limit_need_input_that_ends() {
    let sandbox = Sandbox::with("a.csv", "v\n9\n10\n\"\"\n-1\n");
    let sql = "SELECT v FROM 'a.csv' ORDER BY v DESC LIMIT 2";
    assert_eq!(sandbox.run(sql, "--format csv").ok(), "v\n10\n9\n");
    sandbox.run(sql, "--follow").ends(2, "input that ends");
}

#[test]
fn spellings_of_one_number_tie_in_order() {
    let sandbox = Sandbox::with("a.csv", "id,v\n1,1.50\n2,15e-1\n3,1.5\n4,01.5\n5,1\n");
    for key in ["v", "v + 0"] {
        let sql = format!("SELECT id FROM 'a.csv' ORDER BY {key}, id DESC");
        assert_eq!(sandbox.run(&sql, "--format csv").ok(), "id\n5\n4\n3\n2\n1\n");
    }
}

#[test]
fn a_pattern_that_could_cut_a_character_is_refused() {
    let sandbox = Sandbox::with("a.csv", "v\né\n");
    sandbox.run("SELECT regexp_extract(v, '(?-u:.)') FROM 'a.csv'", "").ends(2, "invalid UTF-8");
}

#[test]
fn a_window_too_large_to_merge_at_once_comes_in_order() {
    let keys = || (0..70_000).map(|key| format!("k{key:05}\n"));
    let sandbox = Sandbox::with("a.csv", format!("k\n{}", String::from_iter(keys().rev())));
    let lines = sandbox.run("SELECT k FROM 'a.csv' GROUP BY k", "--format csv --workers 3").ok();
    assert!(lines == format!("k\n{}", String::from_iter(keys())));
}

#[test]
fn the_first_rows_of_many_blocks_are_those_of_a_stable_sort() {
    let rows = Vec::from_iter((0..8_000).map(|id| (id, id * 7919 % 601, id % 3)));
    let lines = rows.iter().map(|(id, v, w)| format!("{id},{v},{w},{:>200}\n", "x"));
    let sandbox = Sandbox::with("a.csv", format!("id,v,w,padding\n{}", String::from_iter(lines)));
    let mut sorted = rows.clone();
    sorted.sort_by_key(|&(_, v, w)| (-v, w));
    for (clauses, expected) in [
        ("ORDER BY v DESC, w", &sorted[..]),
        ("ORDER BY v DESC, w LIMIT 9 OFFSET 7", &sorted[7..16]),
        ("LIMIT 3 OFFSET 2", &rows[2..5]),
        ("ORDER BY v LIMIT 0", &[]),
    ] {
        let expected = String::from_iter(expected.iter().map(|(id, ..)| format!("{id}\n")));
        for workers in [1, 3] {
            let sql = format!("SELECT id FROM 'a.csv' {clauses}");
            let ids = sandbox.run(&sql, &format!("--format csv --workers {workers}")).ok();
            assert!(ids == format!("id\n{expected}"), "{clauses}, on {workers}");
        }
    }
}

#[test]
fn json_and_csv_read_whatever_stands_between_their_rows() {
    for (name, text) in [
        ("a.csv", "t\r1\r2\r"),
        ("a.csv", "t,s\r1,\"x\ny\"\r2,z\r"),
        ("a.json", "[{\"t\":1,\"s\":\"},{\\\"\"},{\"t\":2}]"),
        (
            "a.json",
            "\u{feff}[\r\n  {\r\n    \"t\": 1\r\n  },\r\n  {\r\n    \"t\": 2\r\n  }\r\n]\r\n",
        ),
        ("a.json", "{\n  \"t\": 1\n}\n{\n  \"t\": 2\n}\n"),
    ] {
        let found = Sandbox::with(name, text).run(&crate::sandbox::counts(name), "").ok();
        assert_eq!(parse_counts(&found), [(0, 2)], "{text}");
    }
}

#[test]
fn days_are_the_calendars_when_clocks_change() {
    let sandbox = Sandbox::with("a.csv", "t\n2026-11-01 00:30\n2026-11-02 00:30\n");
    let run = |sql: &str| sandbox.run(sql, "--timezone America/New_York --format csv").ok();
    let sql =
        "SELECT hour(t + INTERVAL '1 day') AS a, hour(t + INTERVAL '24 hours') AS b FROM 'a.csv'";
    assert_eq!(run(sql), "a,b\n0,23\n0,0\n");
    let hop = counts_in("hop('a.csv', t, INTERVAL '6 h', INTERVAL '6 h')");
    assert_eq!(run(&hop), run(&counts_in("tumble('a.csv', t, INTERVAL '6 h')")));
}

#[test]
fn a_format_settles_what_could_be_a_spreadsheets_day() {
    let sandbox = Sandbox::with("a.csv", "t\n46082.37506\n");
    let found = sandbox.run(&crate::sandbox::counts("a.csv"), "--time-format %s%.f").ok();
    assert_eq!(parse_counts(&found), [(46_080, 1)]);
}
