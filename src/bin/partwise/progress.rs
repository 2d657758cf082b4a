//! Everything that goes to stderr: notices, the progress bar and a stream's status line.

use std::convert::Infallible;
use std::fmt::{self, Display};
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use partwise::job::JobHandle;
use partwise::metrics::counted;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// The bar that is on the terminal, around which other lines must go.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Writes a line to stderr. If that is closed, nobody is there to be told so.
pub fn say(line: impl Display) {
    let write = || _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
    match &*BAR.lock() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Prints what the library has to say. Other crates' logs are left out: they may hold secrets.
pub fn show_notices() {
    let _ =
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(NoticeWriter));
}

struct NoticeWriter;

impl<S: Subscriber> Layer<S> for NoticeWriter {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with("partwise") && *metadata.level() <= Level::INFO
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::from("notice:");
        event.record(
            &mut |field: &tracing::field::Field, value: &dyn fmt::Debug| match field.name() {
                "message" => text += &format!(" {value:?}"),
                name => text += &format!(" {name}={value:?}"),
            },
        );
        say(text);
    }
}

/// Shows how a job is getting on, until the future is dropped.
pub async fn show(job: JobHandle, is_bounded: bool, uses_stdout: bool) -> Infallible {
    let shares_terminal = uses_stdout && std::io::stdout().is_terminal();
    match std::io::stderr().is_terminal() {
        true if !shares_terminal => show_bar(job, is_bounded).await,
        false if !is_bounded => show_lines(job).await,
        _ => std::future::pending().await,
    }
}

struct BarGuard;

impl Drop for BarGuard {
    fn drop(&mut self) {
        if let Some(bar) = BAR.lock().take() {
            bar.finish_and_clear();
        }
    }
}

async fn show_bar(job: JobHandle, is_bounded: bool) -> Infallible {
    // A quick job shows nothing.
    tokio::time::sleep(Duration::from_millis(300)).await;
    let template = match is_bounded {
        true => "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {msg}, {eta} left",
        false => "{wide_msg}",
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = ProgressBar::no_length().with_style(style);
    *BAR.lock() = Some(bar.clone());
    let _shown = BarGuard;
    loop {
        let report = job.report();
        bar.set_length(report.bytes_total.unwrap_or(report.bytes_read));
        bar.set_position(report.bytes_read);
        bar.set_message(if is_bounded {
            counted(report.rows_read, "row")
        } else {
            report.to_string()
        });
        tokio::time::sleep(Duration::from_millis(if is_bounded { 100 } else { 500 })).await;
    }
}

/// A log gets a line when something has changed: soon at first, and then once a minute at most.
async fn show_lines(job: JobHandle) -> Infallible {
    let (mut last, mut due, mut gap) = (None, Instant::now(), Duration::from_secs(1));
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let report = job.report();
        let gist = Some((report.rows_read, report.rows_published, report.open_windows));
        if gist != last && Instant::now() >= due {
            say(&report);
            (last, due, gap) = (gist, Instant::now() + gap, (gap * 2).min(Duration::from_secs(60)));
        }
    }
}
