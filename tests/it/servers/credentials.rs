//! Where S3 credentials come from, and that they go nowhere else.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::target::Target;
use super::{Run, SERVERS, assert_hidden, command, succeeds};
use crate::support::Scratch;

/// Starts a small job with the loopback endpoint, but with no keys in its environment.
fn without_keys(scratch: &Scratch, output: &str, variables: &[(&str, &str)]) -> Run {
    scratch.write("in.csv", "id\n1\n");
    let mut command = command(scratch, &["run", "in.csv", "-o", output]);
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    Run::of(scratch, command.envs(variables.iter().copied()))
}

/// A server that answers each request with this status, and a body made from the request.
fn mock(status: &'static str, body: fn(&str) -> String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let body = body(&lines.take_while(|l| !l.is_empty()).collect::<Vec<_>>().join(" "));
            let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length");
            let _ = write!(stream, "{head}: {}\r\n\r\n{body}", body.len());
        }
    });
    url
}

#[test]
fn with_no_credentials_it_says_so_and_where_they_go() {
    let words = ["found no credentials", "AWS_PROFILE"];
    without_keys(&Scratch::new(), "s3://test/out", &[]).exits(2, &words);

    let no_role = mock("404 Not Found", |_| String::new());
    let instance = [
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", no_role.as_str()),
        ("AWS_EC2_METADATA_DISABLED", "false"),
    ];
    without_keys(&Scratch::new(), "s3://test/out", &instance).exits(2, &words);
}

#[test]
fn a_store_that_echoes_the_request_does_not_reveal_the_token() {
    let echo = mock("403 Forbidden", |request| {
        format!("<Error><Code>SignatureDoesNotMatch</Code><Request>{request}</Request></Error>")
    });
    let scratch = Scratch::new();
    let variables = [
        ("AWS_ENDPOINT_URL", echo.as_str()),
        ("AWS_ACCESS_KEY_ID", "key"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2-secret"),
        ("AWS_SESSION_TOKEN", "hunter2-token"),
    ];
    let outcome = without_keys(&scratch, "s3://test/out", &variables).exits(2, &["credentials"]);
    assert_hidden("hunter2", &[&outcome], &scratch.path(""));
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_profile_gives_keys_or_a_program_that_prints_them() {
    let _servers = SERVERS.read();
    let scratch = Scratch::new();
    let keys = "aws_access_key_id = testkey\r\naws_secret_access_key = testsecret\r\n";
    scratch.write(".aws/credentials", format!("[default]\r\n{keys}"));
    scratch.write(".aws/config", "[profile vault]\ncredential_process = cat printed.json\n");
    let printed = r#"{"Version": 1, "AccessKeyId": "testkey", "SecretAccessKey": "testsecret"}"#;
    scratch.write("printed.json", printed);
    for variables in [&[][..], &[("AWS_PROFILE", "vault")]] {
        let output = Target::minio();
        without_keys(&scratch, &output.url, variables).exits(0, &[]);
        assert_eq!(output.rows(), ["1"]);
    }
}

#[test]
#[ignore = "needs tests/services/run"]
fn mistakes_are_explained_and_the_secret_is_never_shown_or_stored() {
    let _servers = SERVERS.read();
    let (output, scratch) = (Target::minio(), Scratch::new());
    scratch.write("in.csv", "id\n1\n");
    let run = |url: &str, secret: &str| {
        let secret = format!("secret_access_key={secret}");
        let keys = ["--store-option", "access_key_id=testkey", "--store-option", &secret];
        Run::start(&scratch, &[&["run", "in.csv", "-o", url][..], &keys].concat())
    };
    let outcomes = [
        run(&output.url, "not-testsecret").exits(2, &["403", "credentials"]),
        run("s3://absent/out", "testsecret").exits(2, &["NoSuchBucket"]),
        run("s3://testkey:testsecret@test/out", "testsecret").exits(2, &["--store-option"]),
        run(&output.url, "testsecret").exits(0, &[]),
        succeeds(&scratch, &["status", &output.url, "--json"]),
        succeeds(&scratch, &["ddl", &output.url]),
    ];
    assert_hidden("testsecret", &outcomes.each_ref(), &output.copy());
}
