//! `pyodide-mcp fetch`: downloads packages and their dependencies into the cache, and makes images (interpreters as
//! data) that have them imported.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::broker::Downloads;
use crate::cli::app::App;
use crate::config::Config;
use crate::wire::{PackageRequest, ResolvedWheel};

pub async fn fetch(config: &Config, packages: Vec<String>) -> anyhow::Result<ExitCode> {
    let app = App::start(config)?;
    app.cache.scratch().context("cannot write to the cache; choose another with --cache-dir")?;
    let downloads = Downloads::default();
    let resolve = async {
        let mut resolution = app
            .pool
            .installer
            .resolve(PackageRequest { requirements: packages.clone(), ..PackageRequest::default() }, &downloads)
            .await?;
        add_optional_packages(&app, &mut resolution.wheels, &downloads).await?;
        anyhow::Ok(resolution)
    };
    let resolution = tokio::select! {
        resolution = resolve => resolution,
        never = draw_progress(&downloads) => never,
    };

    let resolution = resolution?;
    ensure!(
        resolution.urls.is_empty(),
        "{} is a URL, and only packages of the index are cached",
        resolution.urls.join(", ")
    );
    for wheel in resolution.wheels {
        writeln!(std::io::stdout(), "{} {}", wheel.name, wheel.version)?;
    }
    let spinner = ProgressBar::new_spinner().with_message("importing them, to make images");
    spinner.enable_steady_tick(Duration::from_millis(100));
    app.pool.builder.make_images(&packages).await;
    spinner.finish_and_clear();
    Ok(ExitCode::SUCCESS)
}

/// Adds the packages that `wheels` may load as they run, and the packages that the added ones may load in turn.
async fn add_optional_packages(
    app: &App,
    wheels: &mut Vec<ResolvedWheel>,
    downloads: &Downloads,
) -> anyhow::Result<()> {
    let (mut tried, mut next) = (HashSet::new(), 0);
    while let Some(wheel) = wheels.get(next) {
        next += 1;
        for package in app.broker.packages.optional_packages(wheel, downloads).await? {
            if wheels.iter().any(|wheel| wheel.name == package) || !tried.insert(package.clone()) {
                continue;
            }
            let installed = wheels.iter().map(|wheel| (wheel.name.clone(), wheel.version.clone())).collect();
            // One at a time, so that a package which cannot be had keeps out no other.
            let wanted = PackageRequest { requirements: vec![package.clone()], installed, ..PackageRequest::default() };
            match app.pool.installer.resolve(wanted, downloads).await {
                Ok(resolution) => wheels.extend(resolution.wheels),
                Err(error) => tracing::warn!("left out {package}, which these packages may load: {error:#}"),
            }
        }
    }
    Ok(())
}

/// Draws a progress bar for each running download. Never returns.
async fn draw_progress<T>(downloads: &Downloads) -> T {
    let style = ProgressStyle::with_template("{bar:30} {bytes:>10} / {total_bytes:<10} {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let (screen, mut bars) = (MultiProgress::new(), HashMap::new());
    loop {
        let running = downloads.lock().clone();
        bars.retain(|name, _| running.contains_key(name));
        for (name, (done, total)) in running {
            let new_bar = || screen.add(ProgressBar::no_length().with_style(style.clone()).with_message(name.clone()));
            let bar: &ProgressBar = bars.entry(name.clone()).or_insert_with(new_bar);
            bar.set_length(total.unwrap_or(done));
            bar.set_position(done);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
