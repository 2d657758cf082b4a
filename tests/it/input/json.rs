//! JSON that is not one tidy object on each line.

use super::{append, fails, output, reads, rename, run, with_old_file};

#[test]
fn arrays_indented_objects_and_objects_in_a_row_are_read() {
    let files = [
        "[{\"a\":1},{\"a\":2}]\n",
        "[\n  {\n    \"a\": 1\n  },\n  {\n    \"a\": 2\n  }\n]\n",
        "{\n  \"a\": 1\n}\n{\n  \"a\": 2\n}\n",
        "{\"a\":1}{\"a\":2}\n",
    ];
    for (name, text) in ["a.json", "a"].iter().flat_map(|name| files.map(|text| (name, text))) {
        reads(name, text, &[], "a Int64", &["1", "2"]);
    }
    reads(
        "a.json",
        "{\"a\":1}\n{\"a\":2}{\"a\":3,\"b\":4}\n",
        &[],
        "a Int64, b Int64",
        &["1|NULL", "2|NULL", "3|4"],
    );
}

#[test]
fn a_broken_object_costs_one_row_and_a_cut_array_is_an_error() {
    let scratch = with_old_file("a.json", "{\"a\":1}{\"a\":{\"b\":2}{\"a\":3}");
    run(&scratch, &["--on-bad-row", "reject"]);
    assert_eq!(output(&scratch), ["1", "3"]);
    let scratch = with_old_file("a.json", "[{\"a\":1},{\"a\":2}");
    fails(&scratch, &["--on-bad-row", "reject"], &["a.json", "never closed"]);
}

#[test]
fn objects_in_a_row_are_read_once_after_growth_and_a_move() {
    let scratch = with_old_file("a.json", "{\"a\":1}{\"a\":2}");
    run(&scratch, &[]);
    append(&scratch, "in/a.json", "{\"a\":3}\n");
    std::fs::copy(scratch.path("in/a.json"), scratch.path("copy")).unwrap();
    std::fs::remove_file(scratch.path("in/a.json")).unwrap();
    rename(&scratch, "copy", "in/a.json.1");
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["1", "2", "3"]);
}

#[test]
fn a_string_is_never_null_by_default() {
    let text = "{\"v\":1}\n{\"v\":\"N/A\"}\n";
    reads("a.json", text, &[], "v Utf8", &["1", "N/A"]);
    reads("a.json", text, &["--null", "N/A"], "v Int64", &["1", "NULL"]);
    reads("a.json", "{\"v\":1}\n{\"v\":null}\n", &[], "v Int64", &["1", "NULL"]);
    reads("a.json", "{\"v\":1}\n{\"v\":\"NaN\"}\n", &[], "v Float64", &["1.0", "NaN"]);
}

#[test]
fn letter_case_inside_objects_is_explained_and_followed() {
    let scratch = with_old_file("a.json", "{\"o\":{\"t\":1,\"T\":2}}");
    fails(&scratch, &[], &["line 1", "letter case", "STRING"]);
    run(&scratch, &["--schema", "o STRING"]);
    let trail = "{\"Records\":[{\"eventTime\":1,\"userIdentity\":{\"userName\":\"a\"}}]}\n";
    let sql = "SELECT r.eventTime AS t, r.userIdentity.userName FROM (SELECT unnest(Records) AS r FROM input)";
    reads("a.json", trail, &["--sql", sql], "t Int64, userName Utf8", &["1|a"]);
}
