//! What only buckets do: copies in place of renames, folder markers, and rules for names.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use partwise::arrow::array::record_batch;
use partwise::object_store::aws::{AwsAuthorizer, AwsCredential};
use partwise::object_store::client::{HttpRequest, HttpRequestBody};
use partwise::sink::{FileSink, SinkOptions};

use super::proxy::{self, empty_answer};
use super::target::Target;
use super::{Run, SERVERS, block_on, command, succeeds, unique};
use crate::support::Scratch;

const MINIO: &str = "127.0.0.1:19000";
const AZURITE: &str = "127.0.0.1:19100";

/// A run whose requests to either cloud go to `proxy`.
fn through(proxy: &str, scratch: &Scratch, args: &[&str]) -> Run {
    let mut command = command(scratch, args);
    command.env("AWS_ENDPOINT_URL", format!("http://{proxy}"));
    Run::of(scratch, command.env("AZURE_STORAGE_ENDPOINT", format!("http://{proxy}/account")))
}

/// Makes an empty object in MinIO under any key. The stock client would drop a `/` at its end.
fn put_empty(key: &str) {
    use std::io::{Read, Write};
    let key = key.replace('=', "%3D");
    let credential =
        AwsCredential { key_id: "testkey".into(), secret_key: "testsecret".into(), token: None };
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.method_mut() = "PUT".parse().unwrap();
    *request.uri_mut() = format!("http://{MINIO}/test/{key}").parse().unwrap();
    AwsAuthorizer::new(&credential, "s3", "us-east-1").try_authorize(&mut request, None).unwrap();
    let mut server = std::net::TcpStream::connect(MINIO).unwrap();
    let headers = request
        .headers()
        .iter()
        .map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
    let headers: String = headers.filter(|header| !header.starts_with("host")).collect();
    write!(
        server,
        "PUT /test/{key} HTTP/1.1\r\nhost: {MINIO}\r\n{headers}content-length: 0\r\nconnection: close\r\n\r\n"
    )
    .unwrap();
    let mut answer = String::new();
    server.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_copy_that_s3_answers_with_200_and_does_not_make_loses_nothing() {
    let _servers = SERVERS.read();
    for (swallowed, code) in [(1, 0), (usize::MAX, 1)] {
        let (scratch, output, copies) = (Scratch::new(), Target::minio(), AtomicUsize::new(0));
        let proxy = proxy::http(MINIO, move |request| {
            let is_copy = request.has_header("x-amz-copy-source");
            if is_copy && copies.fetch_add(1, Ordering::SeqCst) < swallowed {
                return empty_answer("200 OK", "");
            }
            request.forward()
        });
        scratch.write("in/1.csv", "p\n10\n");
        let run = ["run", "in", "-o", &output.url, "--restart-attempts", "0"];
        through(&proxy, &scratch, &run).exits(code, &["has not made it"]);
        succeeds(&scratch, &run);
        assert_eq!(output.rows(), ["10"]);

        // A rewritten part is copied over one that may have just its size.
        let widen = [&run[..], &["--schema", "p DOUBLE", "--accept-change"]].concat();
        through(&proxy, &scratch, &widen).exits(code, &[]);
        succeeds(&scratch, &widen);
        assert_eq!(output.rows(), ["10.0"]);
        output.assert_is_tidy();
    }
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_copy_that_azure_has_only_begun_is_waited_for() {
    let _servers = SERVERS.read();
    let (scratch, output) = (Scratch::new(), Target::azurite());
    let proxy = proxy::http(AZURITE, |request| {
        if !request.has_header("x-ms-copy-source") {
            return request.forward();
        }
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(700));
            request.forward()
        });
        empty_answer("202 Accepted", "x-ms-copy-status: pending\r\n")
    });
    scratch.write("a.csv", "n\n1\n");
    through(&proxy, &scratch, &["run", "a.csv", "-o", &output.url]).exits(0, &[]);
    assert_eq!(output.rows(), ["1"]);
    output.assert_is_tidy();
}

#[test]
#[ignore = "needs tests/services/run"]
fn folder_markers_are_no_files() {
    let _servers = SERVERS.read();
    let (scratch, root) = (Scratch::new(), unique("markers"));
    let folder = Target::minio_at(&root);
    ["in/", "in/sub/", "in/empty/", "out/", "out/k=a/"]
        .iter()
        .for_each(|key| put_empty(&format!("{root}/{key}")));
    folder.write("in/sub/a.csv", "k,n\na,1\n");
    // MinIO lists a marker only while nothing lies under it, and S3 always does.
    let markers = ["in/", "in/sub/", "out/"].map(|key| format!("{root}/{key}"));
    let deletions = std::sync::Arc::new(parking_lot::Mutex::new(String::new()));
    let deleted = deletions.clone();
    let proxy = proxy::http(MINIO, move |request| {
        if request.head.starts_with("DELETE") || request.head.contains("?delete") {
            deleted.lock().push_str(&request.text());
        }
        let answer = request.forward();
        let prefix =
            request.head.split(['?', '&', ' ']).find_map(|part| part.strip_prefix("prefix="));
        let Some(prefix) = prefix.map(|prefix| prefix.replace("%2F", "/")) else { return answer };
        let listed = markers.iter().filter(|key| key.starts_with(&prefix)).map(|key| {
            format!("<Contents><Key>{key}</Key><Size>0</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>")
        });
        let answer = String::from_utf8(answer).unwrap();
        let (_, body) = answer.split_once("\r\n\r\n").unwrap();
        let truncated = "<IsTruncated>false</IsTruncated>";
        let body = body.replace(truncated, &format!("{truncated}{}", listed.collect::<String>()));
        format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
            body.len()
        )
        .into()
    });
    let (input, output) = (format!("{}/in", folder.url), format!("{}/out", folder.url));
    let overwrite = ["--mode", "overwrite"];
    for flags in [&[][..], &[], &overwrite, &[overwrite[0], overwrite[1], "--delete-other-files"]] {
        let run = ["run", &input, "-o", &output, "--partition-by", "k"];
        through(&proxy, &scratch, &[&run, flags].concat()).exits(0, &[]);
    }
    let select =
        format!("CREATE EXTERNAL TABLE t STORED AS PARTWISE LOCATION '{output}'; SELECT * FROM t");
    assert_eq!(through(&proxy, &scratch, &["sql", &select]).exits(0, &[]).stdout, "n,k\n1,a\n");
    let deletions = deletions.lock();
    assert!(deletions.contains("/out/k"), "{deletions}");
    assert!(
        !["/out<", "/out "].iter().any(|unrelated| deletions.contains(unrelated)),
        "{deletions}"
    );
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_name_that_the_store_would_refuse_or_change_is_dealt_with_before_the_commit() {
    let _servers = SERVERS.read();
    // The emulators take names that the real stores do not.
    let strict = |server| {
        proxy::http(server, |request| {
            let path = request.head.split([' ', '?']).nth(1).unwrap();
            let is_refused = path.len() > 1100 || path.contains("%C2%81") || path.contains("./");
            if is_refused { empty_answer("400 Bad Request", "") } else { request.forward() }
        })
    };
    let (scratch, long) = (Scratch::new(), "x".repeat(240));
    let deep = Target::minio_at(&format!("{}/{long}/{long}", unique("deep")));
    scratch.write("long.csv", format!("a,b,c,n\n{long},{long},{long},1\nx,y,z,2\n"));
    let run = ["run", "long.csv", "-o", &deep.url, "--partition-by", "a,b,c"];
    through(&strict(MINIO), &scratch, &run).exits(1, &["long.csv line 2", "1024"]);
    through(&strict(MINIO), &scratch, &[&run[..], &["--on-bad-row", "reject"]].concat())
        .exits(0, &[]);
    assert_eq!(deep.rows(), ["a=x/b=y/c=z/2"]);

    let azure = Target::azurite();
    scratch.write("odd.csv", "k,n\nAcme Inc.,1\na\u{81}b,2\n");
    let run = ["run", "odd.csv", "-o", &azure.url, "--partition-by", "k"];
    through(&strict(AZURITE), &scratch, &run).exits(1, &["odd.csv line 3", "U+0081"]);
    through(&strict(AZURITE), &scratch, &[&run[..], &["--on-bad-row", "reject"]].concat())
        .exits(0, &[]);
    assert_eq!(azure.rows(), ["k=Acme Inc%2E/1"]);
}

#[test]
#[ignore = "needs tests/services/run"]
fn the_spellings_of_a_store_are_one_location() {
    let _servers = SERVERS.read();
    let full_azure = "abfss://test@account.dfs.core.windows.net";
    for (folder, usual, other) in
        [(Target::minio(), "s3://", "s3a://"), (Target::azurite(), "az://test", full_azure)]
    {
        let (scratch, respelt) = (Scratch::new(), folder.url.replace(usual, other));
        folder.write("a.csv", "n\n1\n");
        for (input, output) in
            [(&folder.url, &respelt), (&respelt, &folder.url), (&folder.url, &respelt)]
        {
            succeeds(&scratch, &["run", input, "-o", &format!("{output}/out")]);
        }
        assert_eq!(folder.rows(), ["1", "n", "out/1"]);
    }
}

/// `PARTWISE_ROUNDS` sets how often.
#[test]
#[ignore = "needs tests/services/run"]
fn two_overwrites_at_once_leave_one_whole_set() {
    let _servers = SERVERS.read();
    let output = Target::minio();
    let store = output.store();
    let rounds = std::env::var("PARTWISE_ROUNDS").map_or(20, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..rounds {
        let overwrite = async |set: i64, delay| {
            tokio::time::sleep(Duration::from_millis(delay)).await;
            let options = SinkOptions::from_pairs([("partition-by", "k"), ("mode", "overwrite")])?;
            let rows = record_batch!(("k", Utf8, ["a", "b"]), ("set", Int64, [set, set]));
            FileSink::with_store(store.clone(), options)?
                .write_all(futures::stream::iter([rows]))
                .await
        };
        let (sets, delay) = ([2 * round, 2 * round + 1], random.u64(..80));
        let results =
            block_on(futures::future::join_all([overwrite(sets[0], 0), overwrite(sets[1], delay)]));
        let winners = sets.iter().zip(&results).filter(|(_, result)| result.is_ok());
        let mut wholes = winners.map(|(set, _)| [format!("k=a/{set}"), format!("k=b/{set}")]);
        let rows = output.rows();
        assert!(wholes.any(|whole| rows == whole), "round {round}: {rows:?} after {results:?}");
    }
}

#[test]
#[ignore = "needs tests/services/run"]
fn archives_folder_columns_and_tables_with_logs_are_known_in_a_bucket() {
    let _servers = SERVERS.read();
    let (scratch, folder) = (Scratch::new(), Target::minio_at(&unique("inputs")));
    let long = String::from_iter((0..100_000).map(|n| format!("{}\n", n * 7919 % 100_003)));
    let members: [(&str, &[u8]); 2] =
        [("x.csv", b"n\n1\n"), ("y.csv", &[b"n\n", long.as_bytes()].concat())];
    folder.write("in/k=a%2Fb/a.zip", crate::input::archives::zip(&members));
    folder.write("in/k=c/b.csv", "n\n2\n");
    let input = format!("{}/in", folder.url);
    for _ in 0..3 {
        succeeds(&scratch, &["run", &input, "-o", "out"]);
    }
    let count = "SELECT k, count(*) AS n FROM input GROUP BY k ORDER BY k";
    assert_eq!(
        succeeds(&scratch, &["run", "out", "-o", "-", "--sql", count]).stdout,
        "k,n\na/b,100001\nc,1\n"
    );
    folder.write("in/_delta_log/00000000000000000000.json", "{}\n");
    for input in [format!("{input}/k=c"), input] {
        Run::start(&scratch, &["run", &input, "-o", "other"]).exits(1, &["Delta"]);
    }
}
