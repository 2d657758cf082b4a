//! One run over untidy files.

use super::{fails, gzip, output, reads, run, types, with_file};
use crate::support::{Scratch, parts, public_data, read_parquet, render};

#[test]
fn no_value_changes_to_fit_a_type() {
    reads("a.csv", "code\n0042\n1300\n", &[], "code Utf8", &["0042", "1300"]);
    let big = "18446744073709551617";
    reads("a.csv", format!("n\n1\n{big}\n"), &[], "n Decimal128(38, 0)", &["1", big]);
    let exact = ["0.5", "9007199254740993.0"];
    reads("a.csv", "n\n9007199254740993\n0.5\n", &[], "n Decimal128(38, 1)", &exact);
    let scratch = with_file("a.csv", "n\n4.567\n");
    fails(&scratch, &["--schema", "n DECIMAL(6,2)"], &["a.csv line 2", "\"n\"", "4.567"]);
}

#[test]
fn only_columns_of_numbers_decide_the_decimal_mark() {
    let remarks = "kg\tnote\n1.250\tok\n2.500\t3,4\n7.125\tsee above\n";
    reads(
        "a.tsv",
        remarks,
        &[],
        "kg Float64, note Utf8",
        &["1.25|ok", "2.5|3,4", "7.125|see above"],
    );
    let lists = "kg\tsizes\n1.250\t3,4\n";
    let scratch = with_file("a.tsv", lists);
    assert!(run(&scratch, &[]).stderr.contains("--schema 'sizes STRING'"));
    assert_eq!(output(&scratch), ["1250|3.4"]);
    reads("a.tsv", lists, &["--schema", "sizes STRING"], "kg Float64, sizes Utf8", &["1.25|3,4"]);
}

#[test]
fn words_for_null_are_null_only_among_numbers() {
    let rows = ["1|NA", "NULL|DE", "NULL|NULL!", "NULL|\\N"];
    reads("a.csv", "n,s\n1,NA\nNA,DE\nNULL,NULL!\n\\N,\\N\n", &[], "n Int64, s Utf8", &rows);
    reads("a.csv", "n,s\n1,\"\"\n2,\n", &[], "n Int64, s Utf8", &["1|", "2|NULL"]);
    reads(
        "a.csv",
        "n,s\n-1,-1\n2,x\n",
        &["--null", "-1"],
        "n Int64, s Utf8",
        &["2|x", "NULL|NULL"],
    );
}

#[test]
fn a_column_of_numbers_that_is_read_as_text_says_why() {
    for (text, cause) in
        [("n\nkg\n1\n", "\"kg\" (in/a.csv line 2)"), ("n\n1\n(2)\n", "\"(2)\" (in/a.csv line 3)")]
    {
        let said = run(&with_file("a.csv", text), &[]).stderr;
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn dates_are_never_guessed() {
    reads("a.csv", "d\n03/04/2026\n25/04/2026\n", &[], "d Date32", &["2026-04-03", "2026-04-25"]);
    let scratch = with_file("a.csv", "d\n03/04/2026\n05/04/2026\n");
    fails(&scratch, &[], &["line 2", "--date-format"]);
    run(&scratch, &["--date-format", "%m/%d/%Y"]);
    assert_eq!(output(&scratch), ["2026-03-04", "2026-05-04"]);
}

#[test]
fn untidy_files_read_as_the_clean_one() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files: [Vec<u8>; 12] = [
        "\u{feff}s,x,b\r\n\r\né,12.50,TRUE\r\n  \r\nb,1200,false".into(),
        "s,x,b\ré,12.50,true\rb,1200,false\r".into(),
        "Sales, 2026\n\ns,x,b\né,12.50,true\nb,1200,false\n,,\n".into(),
        "Sales,,\ns,x,b\né,12.50,true\nb,1200,false\n".into(),
        "s;x;b\né;12,50;true\nb;1.200;false\n".into(),
        "sep=|\ns|x|b\né|12.50|true\nb|1200|false\n".into(),
        "s, x, b\n\"é\", 12.50, true\nb, \"1,200\", false\n".into(),
        "s ,x ,b ,\né,1.25E1,true,\nb,1200,false,\n".into(),
        "\"s\",\"x\",\"b\"\n\"é\",\"12.50\",\"true\"\n\"b\",\"1200\",\"false\"\n".into(),
        utf16("\u{feff}s\tx\tb\r\né\t12.50\ttrue\r\nb\t1200\tfalse\r\n"),
        [gzip("s,x,b\né,12."), gzip("50,true\nb,1200,false\n")].concat(),
        zstd::encode_all("s,x,b\né,12.50,true\nb,1200,false\n".as_bytes(), 1).unwrap(),
    ];
    for file in files {
        reads(
            "a.csv",
            file,
            &[],
            "s Utf8, x Float64, b Boolean",
            &["b|1200.0|false", "é|12.5|true"],
        );
    }
}

#[test]
fn other_encodings_are_named_not_guessed() {
    for (bytes, name, text) in
        [(&b"K\xf6ln"[..], "latin1", "Köln"), (b"\xc0\xee\xc0\xd7", "gbk", "李雷")]
    {
        let scratch = with_file("a.csv", [b"n,s\n1,", bytes, b"\n"].concat());
        fails(&scratch, &[], &["a.csv line 2", "--encoding"]);
        run(&scratch, &["--encoding", name]);
        assert_eq!(output(&scratch), [format!("1|{text}")]);
    }
}

#[test]
fn a_stray_quote_merges_no_rows() {
    let rows = ["1|5\" pipe", "2|6\" pipe"];
    reads("a.csv", "n,s\n1,5\" pipe\n2,6\" pipe\n", &[], "n Int64, s Utf8", &rows);
}

#[test]
fn quoted_line_ends_read_alike_on_any_number_of_threads() {
    let row = |n| format!("{n},\"a\n2,b{}\"\n", "x".repeat(200));
    let text: String = (0..100_000).map(row).collect();
    let scratch = with_file("a.csv", format!("n,s\n{text}"));
    for threads in ["1", "8"] {
        let query = "SELECT count(*), sum(n), max(_line) FROM input WHERE s LIKE 'a_2,b%'";
        let printed =
            scratch.succeeds(&["run", "in", "-o", "-", "--threads", threads, "--sql", query]);
        assert_eq!(printed.stdout.lines().nth(1), Some("100000,4999950000,200000"));
    }
}

#[test]
fn columns_match_by_name_and_new_ones_follow_the_policy() {
    let scratch = with_file("a.csv", "x,y\n1,2\n");
    scratch.write("in/b.csv", "Y,X\n4,3\n");
    scratch.write("in/c.csv", "");
    scratch.write("in/d.csv", "x,y\n");
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["1|2", "3|4"]);
    scratch.write("in/e.jsonl", "{\"z\":7,\"y\":6,\"x\":5}\n");
    fails(&scratch, &["--on-new-column", "fail"], &["e.jsonl line 1", "\"z\"", "--on-new-column"]);
    run(&scratch, &["--on-new-column", "ignore"]);
    scratch.write("in/f.csv", "x,w\n8,9\n");
    assert!(run(&scratch, &[]).stderr.contains("new column \"w\""));
    assert_eq!(output(&scratch), ["1|2", "3|4", "5|6", "8|NULL|9"]);
}

#[test]
fn a_bounded_job_widens_by_itself_until_it_has_published() {
    let padding = "x".repeat(200);
    let early: String = (0..30_000).map(|n| format!("{n},,{padding}\n")).collect();
    let scratch = with_file("a.csv", format!("n,late,s\n{early}2.6,7,y\n"));
    run(&scratch, &[]);
    assert_eq!(types(&scratch), "n Float64, late Int64, s Utf8");
    let rows = output(&scratch);
    assert!(rows.len() == 30_001 && rows.contains(&"2.6|7|y".into()));
    scratch.write("in/b.csv", "n,late,s\n1,1,a\n1,2.6,a\n");
    fails(&scratch, &[], &["b.csv line 3", "\"late\"", "2.6"]);
}

#[test]
fn bad_rows_name_their_place_and_can_be_fed_back() {
    for bad in ["2", "2,b,c", "2,\"b"] {
        let scratch = with_file("a.csv", format!("n,s\n1,a\n{bad}\n3,\"c\"\n4,d\n"));
        fails(&scratch, &[], &["a.csv line 3"]);
        assert!(output(&scratch).is_empty());
        run(&scratch, &["--on-bad-row", "reject"]);
        assert_eq!(output(&scratch), ["1|a", "3|c", "4|d"]);
    }
    let scratch = with_file("a.csv", b"n;s\n1;a\n2.5;b\n3;K\xf6ln\n");
    run(&scratch, &["--schema", "n INT", "--on-bad-row", "reject"]);
    let query = "SELECT *, _file, _line FROM input";
    let rejected = "out/_partwise/default/rejected";
    let again =
        scratch.succeeds(&["run", rejected, "-o", "-", "--encoding", "latin1", "--sql", query]);
    assert_eq!(again.stdout, "n,s,_file,_line\n2.5,b,in/a.csv,3\n3.0,Köln,in/a.csv,4\n");
}

#[test]
fn a_truncated_gzip_file_is_an_error() {
    let whole = gzip("n\n1\n2\n3\n");
    fails(&with_file("a.csv.gz", &whole[..whole.len() - 6]), &[], &["a.csv.gz", "truncated"]);
}

#[test]
fn json_keeps_nested_values_and_mixed_ones_as_text() {
    let lines = r#"{"id":1,"at":"2026-04-25T01:02:03+02:00","o":{"l":[1,2.5]},"m":1}
        {"m":{"a":"\u00e9"},"o":{"s":"\u00e9\n"},"ID":2}"#;
    let scratch = with_file("a.jsonl", lines);
    run(&scratch, &[]);
    let first = "1|2026-04-24T23:02:03Z|{l: [1.0, 2.5], s: NULL}|1";
    assert_eq!(output(&scratch), [first, "2|NULL|{l: NULL, s: é\n}|{\"a\":\"\\u00e9\"}"]);
}

#[test]
fn parquet_and_text_are_inputs_too() {
    reads("a.txt", "a,\"b\r\n\n007", &[], "line Utf8", &["", "007", "a,\"b"]);
    let scratch = Scratch::new();
    scratch.write("a.csv", "n,s\n1,a\n");
    scratch.write("b.csv", "S,n\nb,2.5\n");
    for name in ["a", "b"] {
        scratch.succeeds(&["run", &format!("{name}.csv"), "-o", &format!("in/{name}")]);
    }
    run(&scratch, &[]);
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["1.0|a", "2.5|b"]);
}

#[test]
fn a_parquet_value_that_does_not_fit_is_a_bad_row() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "id,n\n1,1\n2,2.5\n3,\n4,4.5\n5,0\n6,6\n");
    scratch.succeeds(&["run", "a.csv", "-o", "in"]);
    let flags = ["--schema", "n INT", "--sql", "SELECT id, 6 / n AS m FROM input"];
    fails(&scratch, &flags, &[".parquet line 2", "\"n\"", "--on-bad-row reject"]);
    run(&scratch, &[&flags[..], &["--on-bad-row", "reject"]].concat());
    assert_eq!(output(&scratch), ["1|6", "3|NULL", "6|1"]);
    let query = "SELECT _line, id, n FROM input";
    let again = ["run", "out/_partwise/default/rejected", "-o", "-", "--sql", query];
    assert_eq!(scratch.succeeds(&again).stdout, "_line,id,n\n2,2,2.5\n4,4,4.5\n5,5,0.0\n");
}

#[test]
fn globs_take_whole_folders_but_no_hidden_or_half_copied_files() {
    let scratch = Scratch::new();
    let names =
        ["d1/a.csv", "d1/x/b.csv", "d1/_c.csv", "d1/.x/d.csv", "d1/e.tmp", "d1.csv", "d2/f.csv"];
    for (n, name) in names.iter().enumerate() {
        scratch.write(&format!("in/{name}"), format!("n\n{n}\n"));
    }
    assert_eq!(scratch.succeeds(&["run", "in/*1*/", "-o", "-"]).stdout, "n\n0\n1\n");
    scratch.fails(&["run", "in/*3*", "-o", "out"], 1, &["no file matches"]);
}

#[test]
fn csv_spectrum_reads_as_expected() {
    let Some(folder) = public_data("csv-spectrum") else { return };
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|suffix| suffix == "csv")) {
        let scratch = with_file("a.csv", std::fs::read(&file).unwrap());
        run(&scratch, &[]);
        let batches = read_parquet(&scratch.path("out").join(&parts(&scratch.path("out"))[0]));
        let expected = std::fs::read(file.with_extension("json")).unwrap();
        let expected: Vec<serde_json::Value> = serde_json::from_slice(&expected).unwrap();
        let fields = batches[0].schema_ref().fields();
        let cells = |row: &serde_json::Value| {
            let cells = fields.iter().map(|field| row[field.name()].as_str().unwrap());
            cells.collect::<Vec<_>>().join("|")
        };
        let expected: Vec<_> = expected.iter().map(cells).collect();
        // In `empty.csv`, a quoted empty field among numbers is null.
        let found: Vec<_> = render(&batches).iter().map(|row| row.replace("NULL", "")).collect();
        assert_eq!(found, expected, "{}", file.display());
    }
}
