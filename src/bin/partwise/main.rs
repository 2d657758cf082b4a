//! The `partwise` command: flags, progress and exit codes.

mod flags;
mod inspect;
mod maintain;
mod progress;
mod run;
mod schema;

use std::io::{IsTerminal, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use partwise::{Error, ErrorKind, Result};

use self::flags::{Cli, Command, Sql};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    Error::name_flags();
    let command = Cli::parse().command;
    progress::show_notices();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if let Command::Run(run) = &command {
        runtime.worker_threads(run.sink.threads());
    }
    // An idle thread keeps its heap, and a checkpoint leaves dozens of them.
    runtime.thread_keep_alive(Duration::from_millis(20));
    // A job has up to two sets of blocking threads, and the sink needs more beside them.
    let result =
        runtime.max_blocking_threads(2048).enable_all().build().map_err(Error::from).and_then(
            |runtime| {
                let result = runtime.block_on(execute(command));
                // A thread may still be waiting for stdin.
                runtime.shutdown_background();
                result
            },
        );
    let Err(error) = result else { return ExitCode::SUCCESS };
    progress::say(format_args!("error: {error}"));
    ExitCode::from(match error.kind() {
        ErrorKind::BadConfig => 2,
        ErrorKind::Fenced => 3,
        _ => 1,
    })
}

async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(flags) => run::run(*flags).await,
        Command::Schema(flags) => schema::schema(*flags).await,
        Command::Sql(flags) => sql(flags).await,
        Command::Status(flags) => inspect::status(flags).await,
        Command::Ddl(flags) => inspect::ddl(flags).await,
        Command::Compact(flags) => maintain::compact(flags).await,
        Command::Drop(flags) => maintain::drop(flags).await,
        Command::Vacuum(flags) => maintain::vacuum(flags).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "partwise", &mut script);
            print(String::from_utf8_lossy(&script).trim_end())
        }
    }
}

async fn sql(Sql { statements, file }: Sql) -> Result<()> {
    let statements = match (statements, file) {
        (Some(statements), _) => statements,
        (None, Some(file)) if file.as_os_str() != "-" => {
            let bytes = std::fs::read(&file).map_err(|e| Error::from(e).context(file.display()))?;
            text(&bytes)?
        }
        _ if std::io::stdin().is_terminal() => {
            return Err(Error::bad_config("there is no SQL to run")
                .with_help("give it as an argument, with -f FILE or on stdin"));
        }
        _ => {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes)?;
            text(&bytes)?
        }
    };
    partwise::table::run_sql(&statements, &mut std::io::stdout(), std::io::stdout().is_terminal())
        .await
}

fn text(bytes: &[u8]) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into()),
        _ => Err(Error::bad_config("the SQL is not UTF-8").with_help("save it as UTF-8")),
    }
}

/// Writes a line of results. A reader that has had enough, like `head`, is no error.
fn print(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
