//! From requirements to wheels. Plain names in the lock need only its table. For anything else a
//! clean worker runs micropip (python/_sandbox/packages/resolver.py), and the server does its downloads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use serde_json::json;
use url::Url;

use super::download::{Downloads, Failure, save};
use super::store::{Location, key};
use super::{MICROPIP, Packages, catalogue};
use crate::broker::{Answer, Broker, Refusal};
use crate::wire::{Choice, Resolution, ResolverRequest, Task, Wanted};

/// How long an answer of the index is taken to be current.
const FRESH: Duration = Duration::from_secs(600);
const MOST_REMEMBERED: usize = 256;
const MOST_REQUIREMENTS: usize = 200;
const PAGE_TYPES: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";

impl Broker {
    /// Chooses wheels, and leaves each of them open in the store.
    pub async fn resolve(self: &Arc<Self>, mut wanted: Wanted, downloads: &Downloads) -> anyhow::Result<Resolution> {
        ensure!(wanted.requirements.len() + wanted.imports.len() <= MOST_REQUIREMENTS, "too many requirements at once");
        let provider = |module: String| catalogue::provider(&module).or_else(|| self.templates.provider(&module));
        let providers = std::mem::take(&mut wanted.imports).into_iter().filter_map(provider);
        wanted.requirements.extend(providers.map(String::from));
        if !wanted.no_deps {
            let companions: Vec<_> =
                wanted.requirements.iter().flat_map(|text| catalogue::companions(&name_in(text))).collect();
            wanted.requirements.extend(companions.into_iter().cloned());
        }
        if let Some(resolution) = self.packages.resolve_in_lock(&wanted, downloads).await? {
            return Ok(resolution);
        }

        let question = serde_json::to_string(&wanted)?;
        let _turn = self.packages.resolvers.acquire().await?;
        if let Some((_, resolution)) =
            self.packages.resolved.lock().get(&question).filter(|(when, _)| when.elapsed() < FRESH)
        {
            return Ok(resolution.clone());
        }
        let index_url = self.packages.index.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
        let task = Task::Resolve {
            wanted,
            index_url: index_url.as_ref().map(|url| url.as_str().trim_end_matches('/').into()),
        };
        let mut resolver = self.worker().await?;
        (resolver.is_resolver, resolver.downloads) = (true, downloads.clone());
        let resolution: Resolution = serde_json::from_slice(&resolver.perform(task, Bytes::new()).await?)?;

        let mut resolved = self.packages.resolved.lock();
        if resolved.len() >= MOST_REMEMBERED {
            resolved.clear();
        }
        resolved.insert(question, (Instant::now(), resolution.clone()));
        Ok(resolution)
    }
}

/// The canonical name at the start of a requirement.
fn name_in(requirement: &str) -> String {
    catalogue::canonical(
        requirement.trim().split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next().unwrap_or_default(),
    )
}

impl Packages {
    /// None if the lock cannot settle it, or the package source cannot supply it.
    async fn resolve_in_lock(&self, wanted: &Wanted, downloads: &Downloads) -> anyhow::Result<Option<Resolution>> {
        let (mut pending, mut chosen) = (wanted.requirements.clone(), BTreeMap::new());
        while let Some(requirement) = pending.pop() {
            let name = catalogue::canonical(&requirement);
            if wanted.installed.contains_key(&name) || chosen.contains_key(&name) {
                continue;
            }
            let Some(package) = catalogue::locked(&name) else { return Ok(None) };
            pending.extend(package.depends.iter().filter(|_| !wanted.no_deps).cloned());
            chosen.insert(name, package);
        }
        let fetches = chosen.into_iter().map(async |(name, package)| {
            let sha256 =
                if name == MICROPIP { MICROPIP.into() } else { self.obtain_locked(package, downloads).await?.0 };
            Ok(Choice { name, version: package.version.clone(), sha256 })
        });
        let mut wheels = Vec::new();
        let mut complete = true;
        for fetched in futures::future::join_all(fetches).await {
            match fetched {
                Ok(choice) => wheels.push(choice),
                Err(Failure::Broken(error)) => return Err(error),
                Err(Failure::Missing(_) | Failure::Unreachable(_)) => complete = false,
            }
        }
        Ok(complete.then_some(Resolution { wheels, urls: Vec::new() }))
    }

    pub(in crate::broker) async fn serve_resolver(
        &self,
        request: ResolverRequest,
        downloads: &Downloads,
    ) -> Result<Answer, Refusal> {
        let parse = |url: &str| Url::parse(url).map_err(|_| Refusal::new("EINVAL", "the index gives a malformed URL"));
        let (sha256, wheel) = match request {
            ResolverRequest::Locked { name } => return Ok(Answer::value(json!(catalogue::locked(&name)))),
            ResolverRequest::Page { url } => return Ok(Answer::blob(self.page(&parse(&url)?, downloads).await?)),
            ResolverRequest::LockedWheel { name } => {
                let package = catalogue::locked(&name).ok_or(Refusal::new("ENOENT", "it is not in the lock"))?;
                self.obtain_locked(package, downloads).await?
            }
            ResolverRequest::Wheel { url, sha256 } => {
                let url = parse(&url)?;
                let name = url.path().rsplit('/').next().unwrap_or_default().to_owned();
                match self.store.obtain(&name, &Location::Web(url), sha256.as_deref(), downloads).await {
                    // This tells the resolver that trying another release costs nothing.
                    Err(Failure::Unreachable(reason)) if self.store.downloader.offline => {
                        return Err(Refusal::new("ENETDOWN", reason));
                    }
                    obtained => obtained?,
                }
            }
        };
        Ok(Answer { value: sha256.into(), blob: wheel.metadata()?.into() })
    }

    /// A page of the index. When the index cannot be reached, the last copy serves.
    async fn page(&self, url: &Url, downloads: &Downloads) -> Result<Vec<u8>, Failure> {
        let entry = format!("index/{}", key(url.as_str()));
        match self.store.downloader.get(url, PAGE_TYPES).await {
            Ok(response) => {
                let mut page = Vec::new();
                save(response, "the index", &mut page, downloads).await?;
                let _ = self.store.cache.write(&entry, &page);
                Ok(page)
            }
            Err(Failure::Unreachable(reason)) => self.store.cache.read(&entry).ok_or(Failure::Unreachable(reason)),
            Err(failure) => Err(failure),
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let code = match failure {
            Failure::Missing(_) => "ENOENT",
            Failure::Unreachable(_) => "EHOSTUNREACH",
            Failure::Broken(_) => "EIO",
        };
        Self::new(code, failure.to_string())
    }
}
