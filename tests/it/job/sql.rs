//! Queries: names, overflow, bad rows, and what needs the whole input.

use partwise::arrow::datatypes::{DataType, TimeUnit};

use super::rejects;
use crate::support::{Scratch, parts, read_parquet, rows};

const ORDERS: &str = "Id,Country,Amount,Placed\n1,DE,5,2026-03-01 08:59:00\n2,FR,7,2026-03-02 09:00:00\n3,DE,1,2026-03-02 10:00:00\n";

fn with(input: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in.csv", input);
    scratch
}

fn printing<'a>(sql: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["run", "in.csv", "-o", "-", "--sql", sql], more].concat()
}

fn writing<'a>(sql: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["run", "in.csv", "-o", "out", "--mode", "overwrite", "--sql", sql], more].concat()
}

#[track_caller]
fn answers(input: &str, cases: &[(&str, &str)]) {
    let scratch = with(input);
    for (sql, expected) in cases {
        assert_eq!(
            scratch.succeeds(&printing(sql, &[])).stdout.trim_end().replace('\n', " / "),
            *expected,
            "{sql}"
        );
    }
}

#[test]
fn unquoted_names_match_in_any_letter_case() {
    answers(
        ORDERS,
        &[
            ("SELECT id, COUNTRY FROM input WHERE input.amount > 5", "Id,Country / 2,FR"),
            (
                "SELECT country, sum(amount) AS amount FROM input GROUP BY country ORDER BY amount",
                "Country,amount / DE,6 / FR,7",
            ),
            (
                "WITH country AS (SELECT id AS amount FROM input) SELECT max(country.AMOUNT) AS \"Top\" FROM country ORDER BY top",
                "Top / 3",
            ),
            ("SELECT * EXCLUDE (placed, country) FROM input LIMIT 1", "Id,Amount / 1,5"),
        ],
    );
    answers(
        "Count,Größe\n1,2\n",
        &[("SELECT count(count) AS n, max(GRÖßE) AS most FROM input", "n,most / 1,2")],
    );
    with(ORDERS).fails(&printing("SELECT \"id\" FROM input", &[]), 2, &["Id"]);
}

#[test]
fn expressions_get_names_that_hive_accepts() {
    answers(
        ORDERS,
        &[
            (
                "SELECT count(*), sum(amount), sum(Amount) + 1, 2 FROM input",
                "count,sum_amount,sum_amount_1,column_4 / 3,13,14,2",
            ),
            (
                "SELECT CAST(id AS TEXT), -amount, -amount FROM input LIMIT 1",
                "Id,amount_2,amount_3 / 1,-5,-5",
            ),
            ("SELECT * FROM (SELECT upper(country) FROM input) LIMIT 1", "upper_country / DE"),
        ],
    );
}

#[test]
fn a_star_leaves_out_where_a_row_came_from() {
    answers(
        "n\n7\n\n8\n",
        &[
            ("SELECT * FROM input", "n / 7 / 8"),
            ("SELECT * FROM input WHERE _line > 2", "n / 8"),
            (
                "SELECT i.*, _LINE, _file LIKE '%in.csv' AS mine FROM input i",
                "n,_line,mine / 7,2,true / 8,4,true",
            ),
        ],
    );
}

#[test]
fn integers_never_wrap_around() {
    let scratch = with("k,n\na,9223372036854775807\na,1\n");
    for (sql, place) in [
        ("SELECT n + 1 FROM input", "line 2"),
        ("SELECT n * 2 FROM input", "line 2"),
        ("SELECT -n - 2 FROM input", "line 2"),
        ("SELECT max(n * 2) FROM input", "line 2"),
        ("SELECT sum(n) OVER (ROWS UNBOUNDED PRECEDING) FROM input", "line 3"),
        ("SELECT sum(n) FROM input", "sum"),
        ("SELECT sum(DISTINCT n) FROM input GROUP BY k", "sum"),
        ("SELECT sum(n) OVER (PARTITION BY k) FROM input", "sum"),
    ] {
        scratch.fails(&writing(sql, &[]), 1, &["verflow", place]);
    }
    scratch.fails(
        &writing("SELECT sum(n) FROM input GROUP BY window_start", &["--window", "1d"]),
        1,
        &["overflow"],
    );
    assert_eq!(parts(&scratch.path("out")), [""; 0]);
    answers(
        "n\n9223372036854775807\n1\n-2\n",
        &[("SELECT sum(n) FROM input", "sum_n / 9223372036854775806")],
    );
}

#[test]
fn computed_times_and_row_numbers_are_stored_as_spark_reads_them() {
    let scratch = with(ORDERS);
    scratch.succeeds(&writing("SELECT CAST(placed AS TIMESTAMP), now(), to_timestamp_seconds(id), row_number() OVER () FROM input", &[]));
    let schema =
        read_parquet(&scratch.path("out").join(&parts(&scratch.path("out"))[0]))[0].schema();
    let types: Vec<_> = schema.fields().iter().map(|field| field.data_type()).collect();
    assert!(
        types[..3].iter().all(|t| matches!(t, DataType::Timestamp(TimeUnit::Microsecond, _))),
        "{types:?}"
    );
    assert_eq!(types[3], &DataType::Int64);
}

#[test]
fn the_first_bad_row_is_named_with_any_number_of_threads() {
    let value = |row: usize| if row % 50_000 == 49_999 { "x".into() } else { row.to_string() };
    let scratch = with(
        &(0..200_000)
            .fold("t,n\n".to_owned(), |text, row| text + "padding padding," + &value(row) + "\n"),
    );
    for (threads, sql) in [
        ("1", "SELECT CAST(n AS INT) FROM input"),
        ("8", "SELECT CAST(n AS INT) FROM input"),
        ("8", "SELECT sum(CAST(n AS INT)) FROM input"),
    ] {
        let args = writing(sql, &["--threads", threads, "--schema", "n STRING"]);
        scratch.fails(
            &args,
            1,
            &["in.csv line 50001", "'x'", "nothing was published", "--on-bad-row reject"],
        );
    }
}

#[test]
fn bad_rows_of_every_kind_are_rejected_once_with_their_places() {
    let long = "x".repeat(300);
    let scratch = with(&format!(
        "k,n,ts\na,1,2026-03-01\na,2\na,0,2026-03-01\nb,5,\nskip,0,\n{long},1,2026-03-01\nb,2,2026-03-02\n"
    ));
    let flags = [
        "--on-bad-row",
        "reject",
        "--partition-by",
        "k",
        "--partition-by-time",
        "day",
        "--event-time",
        "ts",
    ];
    let args = [
        &["run", "in.csv", "-o", "out", "--sql", "SELECT k, 10 / n FROM input WHERE k <> 'skip'"],
        &flags[..],
    ]
    .concat();
    assert!(scratch.succeeds(&args).stderr.contains("rejected 4 rows"));
    scratch.succeeds(&args);
    let kept = rows(&scratch.path("out"));
    assert!(
        kept.len() == 2
            && kept[0].contains("dt=2026-03-01")
            && kept[0].ends_with("/10")
            && kept[1].ends_with("/5"),
        "{kept:?}"
    );
    let rejects = rejects(&scratch.path("out"));
    assert_eq!(
        rejects.iter().map(|reject| reject["line"].as_u64().unwrap()).collect::<Vec<_>>(),
        [3, 4, 5, 7]
    );
    assert_eq!(rejects[1]["raw"], "a,0,2026-03-01");
    assert_eq!(rejects[2]["reason"], "the event time is null");
}

#[test]
fn a_wider_value_starts_a_bounded_job_again_until_the_type_is_published() {
    let whole: String = (0..400_000).map(|n| format!("{n}\n")).collect();
    let scratch = with(&format!("n\n{whole}2.6\n"));
    let sql = "SELECT count(*) AS n, count(*) FILTER (WHERE n = 2.6) AS found FROM input";
    assert_eq!(scratch.succeeds(&printing(sql, &[])).stdout, "n,found\n400001,1\n");
    scratch.succeeds(&writing(sql, &["--on-bad-row", "reject"]));
    assert_eq!(rows(&scratch.path("out")), ["400001|1"]);

    let scratch = with("n\n1\n");
    scratch.succeeds(&["run", "in.csv", "-o", "out"]);
    scratch.write("in.csv", "n\n1\n2.6\n");
    scratch.fails(&["run", "in.csv", "-o", "out"], 1, &["in.csv line 3", "\"n\"", "2.6"]);
}

#[test]
fn sorts_joins_limits_and_subqueries_see_the_whole_input() {
    answers(
        ORDERS,
        &[
            ("SELECT id FROM input ORDER BY amount DESC LIMIT 2", "Id / 2 / 1"),
            ("SELECT DISTINCT country FROM input ORDER BY 1", "Country / DE / FR"),
            (
                "SELECT id FROM input WHERE amount > (SELECT avg(amount) FROM input) ORDER BY id",
                "Id / 1 / 2",
            ),
            (
                "SELECT a.id, b.id AS other FROM input a JOIN input b USING (country) WHERE a.id < b.id",
                "Id,other / 1,3",
            ),
            (
                "SELECT id FROM input WHERE id = 1 UNION ALL SELECT amount FROM input WHERE id = 2 ORDER BY 1",
                "Id / 1 / 7",
            ),
            (
                "SELECT id, sum(amount) OVER (PARTITION BY country ROWS UNBOUNDED PRECEDING) AS s FROM input ORDER BY id DESC",
                "Id,s / 3,6 / 2,7 / 1,5",
            ),
            ("SELECT count(*) FROM input WHERE id > 9", "count / 0"),
            ("SELECT id FROM input WHERE false", "Id"),
            ("SELECT 1 AS one", "one / 1"),
        ],
    );
}

#[test]
fn a_running_total_takes_both_zeros_for_one_key() {
    let sql = "SELECT sum(n) OVER (PARTITION BY CAST(k AS DOUBLE) * 0 ROWS UNBOUNDED PRECEDING) FROM input";
    answers("k,n\n1,1\n-1,2\n", &[(sql, "sum_n / 1 / 3")]);
}

#[test]
fn sorts_aggregates_and_joins_spill() {
    let line = |n: u64| format!("{},{:0100}\n", n * 7919 % 150_001, n);
    let scratch = with(&(1..=150_000).fold("n,text\n".to_owned(), |text, n| text + &line(n)));
    let small = ["--memory", "24MiB", "--threads", "2"];
    let sorted = scratch.succeeds(&printing("SELECT n, text FROM input ORDER BY n", &small)).stdout;
    assert!(
        sorted
            .lines()
            .skip(1)
            .map(|line| line.split(',').next().unwrap().parse::<u64>().unwrap())
            .eq(1..=150_000)
    );
    let sql = "SELECT count(*) AS n FROM (SELECT text, max(n) FROM input GROUP BY text)";
    assert_eq!(scratch.succeeds(&printing(sql, &small)).stdout, "n\n150000\n");
    let sql = "SELECT count(*) AS n FROM input a JOIN input b USING (text) WHERE a.n = b.n";
    assert_eq!(scratch.succeeds(&printing(sql, &small)).stdout, "n\n150000\n");
}

#[test]
fn time_partitions_follow_the_event_time_through_any_query() {
    let scratch = with(ORDERS);
    let by_row = ["dt=2026-03-01/1", "dt=2026-03-02/2", "dt=2026-03-02/3"];
    let by_day = ["dt=2026-03-01/5", "dt=2026-03-02/8"];
    for (sql, time, windows, expected) in [
        ("SELECT id FROM input", "placed", &[][..], &by_row[..]),
        (
            "SELECT id FROM input ORDER BY amount LIMIT 9",
            "PLACED + INTERVAL '1 hour'",
            &[],
            &by_row,
        ),
        (
            "SELECT sum(amount) FROM input GROUP BY window_start",
            "placed",
            &["--window", "1d"],
            &by_day,
        ),
        (
            "SELECT sum(amount) FROM input GROUP BY window_end ORDER BY 1",
            "placed",
            &["--window", "1d"],
            &by_day,
        ),
        (
            "SELECT CAST(placed AS DATE) AS day, count(*) FROM input GROUP BY 1",
            "day",
            &[],
            &["dt=2026-03-01/2026-03-01|1", "dt=2026-03-02/2026-03-02|2"],
        ),
    ] {
        scratch.succeeds(&writing(
            sql,
            &[&["--partition-by-time", "day", "--event-time", time], windows].concat(),
        ));
        assert_eq!(rows(&scratch.path("out")), expected, "{sql}");
    }
    scratch.fails(
        &writing("SELECT id FROM input", &["--window", "1d", "--event-time", "id"]),
        2,
        &["to_timestamp_millis(id)"],
    );
}

#[test]
fn a_stream_refuses_what_needs_the_whole_input_and_says_what_to_write() {
    let scratch = with(ORDERS);
    for (sql, words) in [
        ("SELECT country, count(*) FROM input GROUP BY 1", ["GROUP BY", "--window"]),
        ("SELECT * FROM input ORDER BY id", ["ORDER BY", "stream"]),
        ("SELECT * FROM input LIMIT 1", ["LIMIT", "stream"]),
        (
            "SELECT sum(id) OVER (PARTITION BY country) FROM input",
            ["OVER", "ROWS UNBOUNDED PRECEDING"],
        ),
        ("SELECT * FROM input WHERE id IN (SELECT amount FROM input)", ["subquery", "stream"]),
        ("DROP TABLE input", ["--sql", "SELECT"]),
    ] {
        scratch.fails(&writing(sql, &["--follow"]), 2, &words);
    }
    assert!(!scratch.path("out").exists());
}
