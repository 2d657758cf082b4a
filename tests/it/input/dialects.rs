//! CSV as Spark, databases, servers and vendors write it.

use super::{append, fails, gzip, output, reads, run, types, with_file};

#[test]
fn backslashes_escape_quotes_where_the_file_shows_it() {
    let spark = "id,t\n1,\"say \\\"hi\\\" now\"\n2,\"a\\\\b,\\\"\"\n3,c:\\d\n";
    reads("a.csv", spark, &[], "id Int64, t Utf8", &["1|say \"hi\" now", "2|a\\b,\"", "3|c:\\d"]);
    reads("a.csv", "id,t\n1,\"c:\\\"\n2,\"d\"\n", &[], "id Int64, t Utf8", &["1|c:\\", "2|d"]);
    let scratch = with_file("a.csv", "id,t\n1,x\n2,\"a\\\\b,c\"\n");
    fails(&scratch, &[], &["a.csv line 3", "--escape none"]);
    run(&scratch, &["--escape", "\\"]);
    assert_eq!(output(&scratch), ["1|x", "2|a\\b,c"]);
}

#[test]
fn an_escape_that_shows_late_or_on_a_later_run_is_found() {
    let scratch =
        with_file("a.csv", format!("id,t\n{}2,\"\\\"a\"\n", "1,\"x,y\"\n".repeat(200_000)));
    scratch.write("in/b.csv", "id,t\n3,b\n");
    run(&scratch, &[]);
    append(&scratch, "in/b.csv", "4,\"c\\\"\"\n");
    run(&scratch, &[]);
    assert_eq!(output(&scratch)[199_999..], ["1|x,y", "2|\"a", "3|b", "4|c\""]);
}

#[test]
fn a_quote_in_a_tab_separated_file_is_never_guessed() {
    let scratch = with_file("a.tsv", "id\ttitle\n1\t\"Lost\n2\tPlain\n3\tBig 12\"\n");
    fails(&scratch, &[], &["a.tsv line 2", "--quote none"]);
    run(&scratch, &["--quote", "none"]);
    assert_eq!(output(&scratch), ["1|\"Lost", "2|Plain", "3|Big 12\""]);
    let scratch = with_file("a.tsv", "id\tt\n1\tPlain\n");
    run(&scratch, &[]);
    append(&scratch, "in/a.tsv", "2\t\"Heroes\"\n");
    fails(&scratch, &[], &["a.tsv line 3", "--quote none"]);
    let columns = "id Int64, t Utf8";
    reads(
        "a.tsv",
        "id\tt\n1\t\"Lost\" again\n2\t\"b\"\n3\tc\n",
        &[],
        columns,
        &["1|\"Lost\" again", "2|\"b\"", "3|c"],
    );
    reads("a.tsv", "id\tt\n1\t\"a\nb\"\n2\tc\n", &[], columns, &["1|a\nb", "2|c"]);
}

#[test]
fn quotes_escapes_and_comments_can_be_given() {
    let columns = "id Int64, t Utf8";
    let text = "# it's new\nid,t\n'1','a,''b'\n# \"no\n2,\"c\n";
    reads("a.csv", text, &["--quote", "'", "--comment", "#"], columns, &["1|a,'b", "2|\"c"]);
    let dump = "id\tt\n1\ta\\tb\\\nc\\\\\n2\t\\N\n";
    let flags = ["--quote", "none", "--escape", "\\", "--null", "\\N"];
    reads("a.tsv", dump, &flags, columns, &["1|a\tb\nc\\", "2|NULL"]);
}

#[test]
fn short_rows_do_not_change_the_delimiter() {
    let scratch = with_file("a.csv", "id,tags,ok\n1,a;b\n2,c;d\n3,e;f\n");
    fails(&scratch, &[], &["a.csv line 2", "expected 3 fields"]);
    fails(&with_file("a.csv", "a,b;c\nd,e;f\n"), &[], &["--delimiter ','", "--delimiter ';'"]);
    reads("a.csv", "k,tags\nx,a;b\ny,c;d\n", &[], "k Utf8, tags Utf8", &["x|a;b", "y|c;d"]);
    fails(&with_file("a.csv", "tags\na;b\nc;d\n"), &[], &["line 2", "--skip-rows 1"]);
}

#[test]
fn a_first_line_of_data_is_not_taken_for_names() {
    let scratch = with_file("a.csv", "1,2026-01-01,,5\n2,2026-01-02,7,6\n");
    fails(&scratch, &[], &["a.csv line 1", "--no-header"]);
    run(&scratch, &["--no-header"]);
    assert_eq!(output(&scratch), ["1|2026-01-01|NULL|5", "2|2026-01-02|7|6"]);
    reads("a.csv", "1,2\n3,4\n", &["--header"], "1 Int64, 2 Int64", &["3|4"]);
    reads("a.csv", "k,2025,2026\na,3,4\n", &[], "k Utf8, 2025 Int64, 2026 Int64", &["a|3|4"]);
}

#[test]
fn a_pattern_of_digits_applies_only_to_declared_columns() {
    let columns = "id Int64, qty Int64, ts Timestamp(µs)";
    for (format, zeros) in
        [("%s", ""), ("epoch_s", ""), ("epoch_ms", "000"), ("epoch_us", "000000")]
    {
        let (text, flags) = (
            format!("id,qty,ts\n1,5,1767261600{zeros}\n"),
            ["--date-format", format, "--schema", "ts TIMESTAMP"],
        );
        reads("a.csv", text, &flags, columns, &["1|5|2026-01-01T10:00:00"]);
    }
    let scratch = with_file("a.csv", "ts\n1767261600000\n");
    fails(&scratch, &["--date-format", "%s", "--schema", "ts TIMESTAMP"], &["line 2", "epoch_ms"]);
    assert!(run(&scratch, &["--date-format", "%s"]).stderr.contains("applies to no column"));
}

#[test]
fn a_column_has_one_decimal_mark() {
    for count in [250, 200_000] {
        let scratch =
            with_file("a.tsv", format!("k\tx\n{}b\t1.234,5\n", "a\t1.234\n".repeat(count)));
        run(&scratch, &[]);
        assert_eq!(output(&scratch)[count - 1..], ["a|1234.0", "b|1234.5"]);
    }
    let scratch = with_file("a.csv", "k;x\na;1.234\n");
    fails(&scratch, &[], &["a.csv line 2", "--decimal-comma", "--decimal-point"]);
    run(&scratch, &["--decimal-point"]);
    assert_eq!(output(&scratch), ["a|1.234"]);
    let both = "v;x\n1.5;2,5\n1.250;1.250\n";
    reads("a.csv", both, &[], "v Float64, x Float64", &["1.25|1250.0", "1.5|2.5"]);
}

#[test]
fn a_log_names_its_fields_in_a_comment() {
    let log =
        "#Version: 1.0\n#Fields: date bytes\n2026-01-01\t5\n#Fields: bytes date\n6\t2026-01-02\n";
    for text in [log.into(), log.replace('\t', " ")] {
        reads("a.log", text, &[], "date Date32, bytes Int64", &["2026-01-01|5", "2026-01-02|6"]);
    }
    let scratch = with_file("a.log", "host GET /a 200\nhost GET /b 404\n");
    assert!(run(&scratch, &[]).stderr.contains("--delimiter space"));
}

#[test]
#[ignore = "slow without optimisation"]
fn a_wider_value_deep_in_a_compressed_file_widens_its_column() {
    // Its text is longer than a job looks ahead at first, and a hundred times the file.
    let padding = "x".repeat(4000);
    let rows = gzip(&format!("1,{padding}\n").repeat(1000)).repeat(70);
    let scratch = with_file("a.csv.gz", [gzip("n,s\n"), rows, gzip("2.5,y\n")].concat());
    run(&scratch, &["--sql", "SELECT n FROM input"]);
    assert_eq!((types(&scratch), output(&scratch).len()), ("n Float64".into(), 70_001));
}

#[test]
fn sql_takes_times_of_any_year() {
    let sql = "SELECT CAST(s AS TIMESTAMP) AS c, date_trunc('month', t) AS m, date_trunc('week', d) AS w \
               FROM input WHERE t <> TIMESTAMP '2026-01-01 00:00:00'";
    let text = "s,t,d\n9999-12-31 23:59:59,9999-12-31 23:59:59,9999-12-31\n0001-01-02 00:00:00,0001-02-03 04:05:06,0001-01-03\n";
    let scratch = with_file("a.csv", text);
    run(&scratch, &["--schema", "s STRING", "--sql", sql]);
    let rows = [
        "0001-01-02T00:00:00|0001-02-01T00:00:00|0001-01-01T00:00:00",
        "9999-12-31T23:59:59|9999-12-01T00:00:00|9999-12-27T00:00:00",
    ];
    assert_eq!(output(&scratch), rows);
    let scratch = with_file("a.csv", "n,s\n1767261600,2026-01-01 00:00:00.123456789\n");
    let sql = "SELECT CAST(n AS TIMESTAMP) AS n, CAST(s AS TIMESTAMP) AS s FROM input";
    fails(&scratch, &["--schema", "s STRING", "--sql", sql], &["TIMESTAMP(9)"]);
    let printed = scratch.succeeds(&["run", "in", "-o", "-", "--sql", sql]).stdout;
    assert!(printed.contains("10:00:00") && printed.contains("00:00:00.123456789"), "{printed}");
}
