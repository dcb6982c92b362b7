//! The stdio transport: one MCP client on standard input and output, one message a line. `cli/commands/serve.rs` runs
//! it. This file reads and writes the lines, and `pipe.rs` handles the messages.

use std::io::{BufRead, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::ErrorCode;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::inbound;
use super::pipe::{Outgoing, Pipe};
use crate::session::{ConnectionId, Owner, Workspace};
use crate::tools::Toolbox;
use crate::transport::{MAX_REQUEST_BYTES, REQUEST_TOO_LARGE};

/// Serves until the client has gone, or has closed the server's input and had its replies. If `stop` completes first,
/// the pending replies are still passed on. `input_ended` is cancelled when the client closes the input.
pub async fn serve(
    toolbox: Arc<Toolbox>,
    workspace: Option<Workspace>,
    input_ended: &CancellationToken,
    stop: impl Future<Output = ()>,
) {
    let registry = toolbox.registry.clone();
    let (pipe, outgoing) = Pipe::open(toolbox, Owner::Local, ConnectionId::Stdio, workspace, None);
    // Blocking threads do the I/O, because these descriptors may be files or terminals, and are shared with the client.
    let (sender, mut lines) = mpsc::channel(4);
    std::thread::spawn(move || read_lines(&sender));
    let (written, writer) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        write_lines(outgoing);
        let _ = written.send(());
    });

    let conversation = async {
        while let Some(line) = lines.recv().await {
            pipe.wait_for_room().await;
            let outcome = match line {
                Ok(line) => pipe.receive(&line, None).await,
                Err(reply) => Err(reply),
            };
            if let Err(reply) = outcome {
                pipe.send(&reply);
            }
        }
        input_ended.cancel();
        registry.save_without_delay();
        pipe.drained().await;
    };
    tokio::select! {
        () = conversation => {}
        () = stop => drop(tokio::time::timeout(Duration::from_secs(1), pipe.drained()).await),
        () = client_gone() => return,
    }
    drop(pipe);
    let _ = tokio::time::timeout(Duration::from_secs(5), writer).await;
}

/// Sends each line of stdin to `lines`, or an error reply in place of a line that is too long.
fn read_lines(lines: &mpsc::Sender<Result<Vec<u8>, Value>>) {
    let mut input = std::io::stdin().lock();
    loop {
        let mut line = Vec::new();
        let Ok(1..) = input.by_ref().take(MAX_REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line) else { return };
        let outcome = if line.len() > MAX_REQUEST_BYTES && !line.ends_with(b"\n") {
            Err(inbound::error(&skip_oversized(line, &mut input), ErrorCode::INVALID_REQUEST, REQUEST_TOO_LARGE))
        } else if line.trim_ascii().is_empty() {
            continue;
        } else {
            Ok(line)
        };
        if lines.blocking_send(outcome).is_err() {
            return;
        }
    }
}

/// Reads the rest of a line that is too long, without keeping it. Returns the request's id, which may come last.
fn skip_oversized(start: Vec<u8>, input: &mut impl BufRead) -> Value {
    let mut line = std::io::BufReader::new(start.as_slice().chain(RestOfLine { input, ended: false }));
    let id = inbound::id_of(serde_json::from_reader(&mut line));
    let _ = std::io::copy(&mut line, &mut std::io::sink());
    id
}

/// A reader that ends after the next line break of `input`.
struct RestOfLine<'a, R> {
    input: &'a mut R,
    ended: bool,
}

impl<R: BufRead> Read for RestOfLine<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.ended {
            return Ok(0);
        }
        let mut piece = Vec::new();
        let len = self.input.take(buffer.len() as u64).read_until(b'\n', &mut piece)?;
        self.ended = piece.ends_with(b"\n");
        buffer[..len].copy_from_slice(&piece);
        Ok(len)
    }
}

fn write_lines(mut lines: Outgoing) {
    let mut output = std::io::stdout().lock();
    while let Some(line) = lines.blocking_recv() {
        if output.write_all((line + "\n").as_bytes()).is_err() {
            return;
        }
    }
}

/// Completes once nobody reads the server's output. Some clients leave without closing the server's input.
async fn client_gone() {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let output = rustix::stdio::stdout();
        let mut state = [PollFd::new(&output, PollFlags::OUT)];
        let _ = poll(&mut state, Some(&Timespec::default()));
        if state[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) {
            return;
        }
    }
}
