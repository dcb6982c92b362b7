//! `pyodide-mcp serve`.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;

use crate::broker::terminal::Launcher;
use crate::cli::{SandboxOptions, TransportOptions};
use crate::session::{Registry, Sandbox};
use crate::transport::{Listener, stdio};

/// How long clients have to take their last replies.
const FAREWELL: Duration = Duration::from_secs(2);
const TIDYING: Duration = Duration::from_secs(10);

pub async fn serve(options: SandboxOptions, transport: TransportOptions) -> anyhow::Result<ExitCode> {
    let terminated = super::termination()?;
    let listener = if transport.sse || transport.streamable { Some(Listener::bind(&transport).await?) } else { None };
    anyhow::ensure!(
        options.terminal.is_none() || listener.as_ref().is_none_or(Listener::needs_token),
        "--terminal over HTTP would give a shell to anyone who can connect; set a token with --token-file or MCP_AUTH_TOKEN"
    );
    crate::tools::check_environment()?;
    let on_stdio = transport.stdio || listener.is_none();
    if on_stdio && std::io::stdin().is_terminal() {
        tracing::info!("waiting for an MCP client on standard input; to run code yourself, use `pyodide-mcp run`");
    }
    // Each session takes two sockets, and the usual soft limit is 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(maximum.unwrap_or(u64::MAX).min(65_536)), maximum });

    let sandbox = Sandbox::new(options, transport.token_file.as_deref())?;
    let launcher =
        Launcher::new(&sandbox, transport.token_file.as_deref()).inspect_err(|_| sandbox.nursery.shut_down())?;
    tokio::spawn(sandbox.broker.clone().keep_templates());
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(TIDYING);
            crate::os::release_memory();
        }
    });
    sandbox.broker.network.close_port(listener.as_ref().and_then(Listener::port));
    sandbox.broker.inner.start_all();
    let registry = Registry::new(sandbox.clone(), launcher);

    let stop = CancellationToken::new();
    let over_stdio = async {
        if on_stdio {
            stdio::serve(registry.clone(), stop.cancelled()).await;
            stop.cancel();
        }
    };
    let over_http = async {
        let Some(listener) = listener else { return Ok(()) };
        listener.serve(registry.clone(), stop.clone()).await.inspect_err(|_| stop.cancel())
    };
    let shutdown = async {
        if stop.run_until_cancelled(terminated).await == Some(SignalKind::terminate()) {
            stop.run_until_cancelled(drain(&registry, Duration::from_secs(transport.drain_timeout.into()))).await;
        }
        // Running calls get a reply that says so.
        registry.close_all();
        stop.cancel();
        tokio::time::sleep(FAREWELL).await;
    };
    let outcome = tokio::select! {
        ((), outcome) = futures::future::join(over_stdio, over_http) => outcome,
        () = shutdown => Ok(()),
    };
    sandbox.nursery.shut_down();
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Refuses new calls, and waits for those in progress. Another signal cuts that short.
async fn drain(registry: &Registry, patience: Duration) {
    registry.calls.close();
    if let (false, Ok(signalled)) = (registry.calls.is_empty(), super::termination()) {
        tracing::info!("draining: waiting up to {patience:?} for {} call(s)", registry.calls.len());
        tokio::select! {
            () = registry.calls.wait() => {}
            () = tokio::time::sleep(patience) => {}
            _ = signalled => {}
        }
    }
}
