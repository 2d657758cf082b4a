//! Logs under the real `logrotate`, in each of its styles.

use std::fs;
use std::process::Command;

use partwise::checkpoint::State;
use partwise::source::Source;

use super::streams::Follower;
use super::{output, with_file};
use crate::support::Scratch;

const STYLES: [&str; 12] = [
    "create",
    "create\ncompress",
    "create\ncompress\ndelaycompress",
    "nocreate\ncompress\ndelaycompress",
    "copytruncate",
    "copytruncate\ncompress",
    "copytruncate\ncompress\ndelaycompress",
    "copy\ncompress\ndelaycompress",
    "renamecopy\ncompress",
    "create\ncompress\ndelaycompress\nextension .log",
    "create\ncompress\ndelaycompress\ndateext\ndateformat -%Y%m%d-%s",
    "create\ncompress\ndelaycompress\nolddir old\ncreateolddir",
];

/// A log that gets one numbered line at a time.
struct Log {
    scratch: Scratch,
    lines: Vec<String>,
    is_dated: bool,
}

impl Log {
    fn new(style: &str) -> Self {
        let scratch = with_file("app.log", "");
        let settings =
            format!("{} {{\nrotate 3\n{style}\n}}\n", scratch.path("in/app.log").display());
        scratch.write("logrotate.conf", settings);
        Self { scratch, lines: Vec::new(), is_dated: style.contains("dateext") }
    }

    fn write(&mut self) {
        use std::io::Write;
        // A file's time tells its generation, and the system's clock for files ticks slowly.
        std::thread::sleep(std::time::Duration::from_millis(12));
        self.lines.push((self.lines.len() + 10).to_string());
        let file =
            fs::File::options().create(true).append(true).open(self.scratch.path("in/app.log"));
        let line = format!("{{\"n\":{}}}\n", self.lines[self.lines.len() - 1]);
        file.unwrap().write_all(line.as_bytes()).unwrap();
    }

    fn rotate(&self) {
        // Two rotations in one second would get one name.
        std::thread::sleep(std::time::Duration::from_millis(if self.is_dated { 1000 } else { 12 }));
        let mut logrotate = Command::new("logrotate");
        logrotate.args(["--force", "--state", "logrotate.state", "logrotate.conf"]);
        let done =
            logrotate.current_dir(self.scratch.path("")).output().expect("install logrotate");
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    }
}

#[test]
#[ignore = "needs logrotate"]
fn each_line_is_read_once_however_runs_and_rotations_alternate() {
    for style in STYLES {
        // With the log alone as the input, a generation in another folder cannot be found.
        let inputs = if style.contains("olddir") { &["in"][..] } else { &["in", "in/app.log"] };
        for input in inputs {
            let mut log = Log::new(style);
            // `w` writes a line, `o` rotates, and `R` runs the job.
            for step in "wRwowRwowRowowRwoRwowRR".chars() {
                match step {
                    'w' => log.write(),
                    'o' => log.rotate(),
                    _ if !log.scratch.path(input).exists() => {}
                    _ => {
                        log.scratch.succeeds(&["run", input, "-o", "out"]);
                        assert_eq!(output(&log.scratch), log.lines, "{style:?} on {input}");
                    }
                }
            }
        }
    }
}

#[test]
#[ignore = "needs logrotate"]
fn a_followed_log_gives_each_line_once() {
    for style in STYLES {
        let mut log = Log::new(style);
        log.write();
        let mut follower = Follower::open(&log.scratch, &State::new());
        follower.gives(&["10"]);
        for _ in 0..4 {
            log.write();
            log.rotate();
            log.write();
            let last: Vec<&str> =
                log.lines[log.lines.len() - 2..].iter().map(|line| &**line).collect();
            follower.gives(&last);
        }
        Follower::open(&log.scratch, &follower.source.position().unwrap()).gives(&[]);
    }
}
