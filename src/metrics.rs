//! What a running job reports: to a person, and to Prometheus.

use std::fmt::{self, Write};
use std::time::Duration;

use chrono::DateTime;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::clock::Micros;

/// A job's figures at one moment. Counts are those of this process.
///
/// It prints as what a stream holds and what it waits for.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// Rows of the input, bad ones included.
    pub rows_read: u64,
    /// Bytes of the input.
    pub bytes_read: u64,
    /// How many there are to read, if that is known.
    pub bytes_total: Option<u64>,
    /// What is known to be unread: bytes of files, or records of topics.
    pub lag: Option<u64>,
    /// Whether a stream has read all that there is.
    pub is_caught_up: bool,
    /// Records that held no row, such as tombstones.
    pub records_skipped: u64,
    /// Bad and late rows.
    pub rows_rejected: u64,
    /// Those of them that came after their window had closed.
    pub rows_late: u64,
    /// Rows of the result.
    pub rows_written: u64,
    /// Rows of the result that readers cannot see yet.
    pub rows_held: u64,
    /// When the first of them are due to be visible.
    pub visible_in: Option<Duration>,
    /// Rows in finished parts.
    pub rows_published: u64,
    /// Bytes of finished parts.
    pub bytes_published: u64,
    /// Finished parts.
    pub parts_published: u64,
    /// Completed checkpoints, those with nothing to commit included.
    pub checkpoints: u64,
    /// The time since the last one, or since the start.
    pub checkpoint_age: Duration,
    /// How long the last one took.
    pub checkpoint_duration: Duration,
    /// Restarts after transient errors.
    pub restarts: u64,
    /// Windows that have rows and have not been written.
    pub open_windows: u64,
    /// The event time before which no more rows are expected.
    pub watermark: Option<Micros>,
}

impl Report {
    /// The figures in Prometheus's text format, labelled with the job's name.
    pub fn to_prometheus(&self, job: &str) -> String {
        let count = |value: u64| Some(value as f64);
        let seconds = |value: Duration| Some(value.as_secs_f64());
        let figures = [
            ("rows_read_total", "Rows of the input", count(self.rows_read)),
            ("bytes_read_total", "Bytes of the input", count(self.bytes_read)),
            ("records_skipped_total", "Records that held no row", count(self.records_skipped)),
            ("rows_rejected_total", "Bad and late rows", count(self.rows_rejected)),
            ("rows_late_total", "Rows whose window had closed", count(self.rows_late)),
            ("rows_written_total", "Rows of the result", count(self.rows_written)),
            ("rows_published_total", "Rows in finished parts", count(self.rows_published)),
            ("bytes_published_total", "Bytes of finished parts", count(self.bytes_published)),
            ("parts_published_total", "Finished parts", count(self.parts_published)),
            ("checkpoints_total", "Completed checkpoints", count(self.checkpoints)),
            ("restarts_total", "Restarts after transient errors", count(self.restarts)),
            ("rows_held", "Rows of the result that are not visible yet", count(self.rows_held)),
            ("open_windows", "Windows that have not been written", count(self.open_windows)),
            (
                "checkpoint_age_seconds",
                "Time since the last checkpoint",
                seconds(self.checkpoint_age),
            ),
            ("checkpoint_duration_seconds", "Time that it took", seconds(self.checkpoint_duration)),
            (
                "watermark_seconds",
                "The watermark, since 1970",
                self.watermark.map(|w| w as f64 / 1e6),
            ),
            ("lag", "Unread bytes of files or records of topics", self.lag.and_then(count)),
        ];
        // Prometheus sets `job` itself.
        let label = job.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let mut text = String::new();
        for (name, help, value) in figures {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = writeln!(text, "# HELP partwise_{name} {help}.\n# TYPE partwise_{name} {kind}");
            if let Some(value) = value {
                let _ = writeln!(text, "partwise_{name}{{name=\"{label}\"}} {value}");
            }
        }
        text
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} read, {} published", counted(self.rows_read, "row"), self.rows_published)?;
        if self.rows_held > 0 {
            write!(f, "; {}", counted(self.rows_held, "row"))?;
            match self.visible_in {
                Some(wait) => write!(f, ", visible in {} s", wait.as_secs_f64().ceil())?,
                None => write!(f, " held")?,
            }
        }
        if self.open_windows > 0 || self.watermark.is_some() {
            write!(f, "; {}", describe_windows(self.open_windows, self.watermark))?;
        }
        if self.rows_rejected > 0 {
            write!(f, "; {} rejected ({} late)", self.rows_rejected, self.rows_late)?;
        }
        if self.is_caught_up {
            write!(f, "; waiting for input")?;
        }
        Ok(())
    }
}

/// `1 row`, `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `3 windows open, watermark 2027-01-02 10:04:55 UTC`.
pub fn describe_windows(open: u64, watermark: Option<Micros>) -> String {
    let open = (open > 0).then(|| format!("{} open", counted(open, "window")));
    let watermark = watermark.and_then(DateTime::from_timestamp_micros);
    let watermark = watermark.map(|time| format!("watermark {}", time.format("%F %T UTC")));
    open.into_iter().chain(watermark).collect::<Vec<_>>().join(", ")
}

/// Answers every HTTP request on `listener` with what `text` gives, until the future is dropped.
pub async fn serve(listener: TcpListener, text: impl Fn() -> String + Clone + Send + 'static) {
    const MAX_CLIENTS: usize = 64;
    let mut clients = tokio::task::JoinSet::new();
    loop {
        while clients.try_join_next().is_some() {}
        if clients.len() >= MAX_CLIENTS {
            clients.join_next().await;
        }
        match listener.accept().await {
            Ok((client, _)) => {
                clients.spawn(tokio::time::timeout(
                    Duration::from_secs(10),
                    answer(client, text.clone()),
                ));
            }
            // Such as too many open files, which may pass.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer(mut client: TcpStream, text: impl Fn() -> String) -> std::io::Result<()> {
    // Closing with the request unread would reset the connection.
    let mut lines = BufReader::new((&mut client).take(64 * 1024)).lines();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let body = text();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8";
    let response =
        format!("{head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len());
    client.write_all(response.as_bytes()).await?;
    client.shutdown().await
}
