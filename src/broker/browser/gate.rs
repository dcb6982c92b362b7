//! Stands between a guest and its driver. The driver gets only messages that are written here anew,
//! so the two cannot read one message in two ways.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::Url;

use super::no_free_slot;
use super::objects::Objects;
use super::rules::{self, Parameters};
use super::socks::Failure;
use crate::config::BrowserConfig;

const MAX_CALLS: usize = 20_000;
const MAX_ID: usize = 100;
const MAX_NOTES: usize = 8;
const MAX_FAILURES: usize = 32;
/// A guest's own time-out could abandon a Chromium that is starting, which no limit would then count.
const LAUNCH_PATIENCE_MS: u32 = 180_000;
const CLOSED: &str = "Target page, context or browser has been closed";
const CRASHED: &str = "Chromium ended unexpectedly, and its pages are closed; launch it again";

pub struct Gate {
    pub to_driver: Vec<Bytes>,
    pub to_guest: Vec<Bytes>,
    objects: Objects,
    /// The guest's unanswered calls, by id. Its ids are strings, and the gate's own are numbers.
    calls: HashMap<String, Purpose>,
    last_own_id: u64,
    launch: Value,
    proxy: Value,
    config: Arc<BrowserConfig>,
    slots: Arc<Semaphore>,
    held: Vec<OwnedSemaphorePermit>,
    /// Browsers that the guest asked to close.
    closing: HashSet<String>,
    has_crashed: bool,
    failures: VecDeque<Failure>,
    notes: HashSet<String>,
}

enum Purpose {
    /// Makes an object of this type below this parent. It counts against the limit meanwhile.
    Making(&'static str, String),
    Other,
}

#[derive(Deserialize)]
struct Call {
    #[serde(default)]
    id: String,
    guid: String,
    method: String,
    params: Option<Parameters>,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Deserialize, Default)]
struct Metadata {
    timeout: Option<f64>,
}

/// Reading only this much skips the rest, however large or deep that is.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Envelope {
    id: Value,
    guid: String,
    method: String,
    error: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Event<T> {
    params: T,
}

#[derive(Deserialize)]
struct Subject {
    guid: String,
    #[serde(default, rename = "type")]
    kind: String,
}

impl Gate {
    pub fn new(launch: Value, proxy_port: u16, config: Arc<BrowserConfig>, slot: OwnedSemaphorePermit) -> Self {
        Self {
            to_driver: Vec::new(),
            to_guest: Vec::new(),
            objects: Objects::new(),
            calls: HashMap::new(),
            last_own_id: 0,
            launch,
            // The driver makes Chromium send loopback traffic there too.
            proxy: json!({"server": format!("socks5://127.0.0.1:{proxy_port}")}),
            config,
            slots: slot.semaphore().clone(),
            held: vec![slot],
            closing: HashSet::new(),
            has_crashed: false,
            failures: VecDeque::new(),
            notes: HashSet::new(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.calls.is_empty()
    }

    /// A call that is refused gets the reply that the driver would give to one that fails.
    pub fn on_call(&mut self, text: &[u8]) {
        let call = serde_json::from_slice(text).map_err(|error| {
            format!("the call cannot be passed on: it is malformed, too deeply nested, or not valid Unicode ({error})")
        });
        let Err(message) = call.and_then(|call| self.admit(call)) else { return };
        if let Ok(Envelope { id: Value::String(id), .. }) = serde_json::from_slice(text) {
            let name = if [CLOSED, CRASHED].contains(&message.as_str()) { "TargetClosedError" } else { "Error" };
            let reply = json!({"id": id, "error": {"error": {"name": name, "message": message}}});
            self.to_guest.push(reply.to_string().into());
        }
    }

    fn admit(&mut self, Call { id, guid, method, params, mut metadata }: Call) -> Result<(), String> {
        let mut parameters = params.unwrap_or_default();
        match method.as_str() {
            // Only tracing needs it, and it has no reply.
            "__waitInfo__" => return Ok(()),
            "__abort__" => {
                let id = parameters.get("id").and_then(Value::as_str).unwrap_or_default();
                if let Some(Purpose::Other) = self.calls.get(id) {
                    let params = json!({"id": id, "reason": "The operation was aborted"});
                    self.send(json!({"guid": "", "method": method, "params": params}));
                }
                return Ok(());
            }
            _ if id.is_empty() || id.len() > MAX_ID || self.calls.contains_key(&id) => {
                return Err("each call needs a short id of its own".into());
            }
            _ if self.calls.len() >= MAX_CALLS => return Err(format!("at most {MAX_CALLS} calls may be unanswered")),
            _ => {}
        }
        let object = self.objects.get(&guid).ok_or(if self.has_crashed { CRASHED } else { CLOSED })?;
        rules::check(&object.kind, &method, &mut parameters, self.objects.base_url(&guid))?;

        let mut purpose = Purpose::Other;
        match (object.kind.as_str(), method.as_str()) {
            // The driver then sends only valid Unicode, as the JSON parser here requires.
            ("Root", "initialize") => drop(parameters.remove("supportsLoneSurrogates")),
            ("BrowserType", "launch") if object.name.as_deref() != Some("chromium") => {
                return Err("only Chromium is available in this sandbox: use playwright.chromium".into());
            }
            ("BrowserType", "launch") => {
                if self.expected("Browser") >= self.held.len() {
                    self.held.push(self.slots.clone().try_acquire_owned().map_err(|_| no_free_slot(&self.config))?);
                }
                (parameters, metadata.timeout) = (self.own_launch(parameters), Some(LAUNCH_PATIENCE_MS.into()));
                purpose = Purpose::Making("Browser", guid.clone());
            }
            ("Browser", "close") => drop(self.closing.insert(guid.clone())),
            ("Browser", "newContext") => {
                purpose = self.make_room("BrowserContext", "contexts", &guid)?;
                parameters.insert("proxy".into(), self.proxy.clone());
            }
            ("Playwright", "newRequest") => drop(parameters.insert("proxy".into(), self.proxy.clone())),
            ("BrowserContext", "newPage") => purpose = self.make_room("Page", "pages", &guid)?,
            _ => {}
        }
        let metadata = metadata.timeout.map_or(json!({}), |timeout| json!({"timeout": timeout}));
        self.send(json!({"id": id, "guid": guid, "method": method, "params": parameters, "metadata": metadata}));
        self.calls.insert(id, purpose);
        Ok(())
    }

    /// How many objects of a type exist or are being made.
    fn expected(&self, kind: &str) -> usize {
        let is_making = |purpose: &&Purpose| matches!(purpose, Purpose::Making(making, _) if *making == kind);
        self.objects.count(kind) + self.calls.values().filter(is_making).count()
    }

    fn make_room(&self, kind: &'static str, plural: &str, parent: &str) -> Result<Purpose, String> {
        match self.config.max_pages {
            most if self.expected(kind) < most => Ok(Purpose::Making(kind, parent.into())),
            most => Err(format!("at most {most} {plural} may be open at once (--max-pages); close one first")),
        }
    }

    fn own_launch(&mut self, mut asked: Parameters) -> Parameters {
        let mut launch = self.launch.as_object().cloned().unwrap_or_default();
        launch.extend(asked.remove_entry("slowMo"));
        // Asking for what happens anyway needs no note: headless is on, and every other switch is off.
        let is_so_anyway = |name: &str, value: &Value| value.as_bool() == Some(name == "headless");
        asked.retain(|name, value| !is_so_anyway(name, value) && !name.starts_with("handleSIG"));
        if !asked.is_empty() {
            let names = asked.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            self.note(format!("The server decides how its headless Chromium starts, so launch() ignored: {names}."));
        }
        launch
    }

    /// An error means that the driver must be stopped, and says why.
    pub fn on_message(&mut self, mut text: Bytes) -> Result<(), String> {
        let malformed = |error| format!("Playwright's driver sent a malformed message ({error})");
        let Envelope { id, guid, method, error } = serde_json::from_slice(&text).map_err(malformed)?;
        let subject = || serde_json::from_slice(&text).map(|event: Event<Subject>| event.params).map_err(malformed);
        match (id, method.as_str()) {
            (Value::String(id), _) => {
                self.calls.remove(&id);
                if error.is_some() {
                    text = self.explain(&text).unwrap_or(text);
                }
                self.release_slots();
            }
            (Value::Number(_), _) => return Ok(()),
            (_, "__create__") => text = self.create(&guid, subject()?, &text).map_err(malformed)?,
            (_, "__adopt__") => self.objects.adopt(&guid, &subject()?.guid),
            (_, "__dispose__") => self.dispose(&guid),
            (_, "navigated") => check_arrival(&serde_json::from_slice(&text).map_err(malformed)?)?,
            _ => {}
        }
        self.to_guest.push(text);
        Ok(())
    }

    fn create(&mut self, parent: &str, Subject { guid, kind }: Subject, text: &Bytes) -> serde_json::Result<Bytes> {
        let object = self.objects.create(Some(parent), &guid, &kind);
        if !matches!(kind.as_str(), "BrowserType" | "Browser" | "BrowserContext" | "Page" | "Artifact") {
            return Ok(text.clone());
        }
        let mut message: Value = serde_json::from_slice(text)?;
        let initializer = &mut message["params"]["initializer"];
        object.name = initializer["name"].as_str().map(String::from);
        object.base_url = initializer["options"]["baseURL"].as_str().and_then(|url| Url::parse(url).ok());
        for host_path in ["executablePath", "absolutePath"] {
            if let Some(path) = initializer.get_mut(host_path) {
                *path = "(on the server)".into();
            }
        }
        self.has_crashed &= kind != "Browser";
        if kind == "Page" {
            self.count_page(parent, &guid, !initializer["opener"].is_null());
        }
        Ok(message.to_string().into())
    }

    fn count_page(&mut self, context: &str, guid: &str, is_popup: bool) {
        // Which of several calls made it cannot be told, so the count may fall short. Any surplus is closed.
        let is_maker = |purpose: &&mut Purpose| matches!(purpose, Purpose::Making("Page", parent) if parent == context);
        if let Some(maker) = self.calls.values_mut().find(is_maker).filter(|_| !is_popup) {
            *maker = Purpose::Other;
        }
        let most = self.config.max_pages;
        if self.objects.count("Page") > most {
            self.last_own_id += 1;
            self.send(json!({"id": self.last_own_id, "guid": guid, "method": "close", "params": {}, "metadata": {}}));
            self.note(format!("A pop-up was closed: at most {most} pages may be open at once (--max-pages)."));
        }
    }

    fn dispose(&mut self, guid: &str) {
        if self.objects.get(guid).is_some_and(|object| object.kind == "Browser") && !self.closing.remove(guid) {
            self.has_crashed = true;
            self.to_guest.push(json!({"note": format!("{CRASHED}.")}).to_string().into());
        }
        self.objects.dispose(guid);
        self.release_slots();
    }

    fn release_slots(&mut self) {
        if self.held.len() > 1 {
            self.held.truncate(self.expected("Browser").max(1));
        }
    }

    pub fn on_failure(&mut self, failure: Failure) {
        if failure.refusal.code == crate::broker::network::FORBIDDEN {
            self.note(format!("The browser was refused a connection: {}.", failure.refusal.message));
        }
        self.failures.push_front(failure);
        self.failures.truncate(MAX_FAILURES);
    }

    /// Adds to an error what the driver cannot know, and takes out the driver's own stack.
    fn explain(&self, text: &[u8]) -> Option<Bytes> {
        let mut reply: Value = serde_json::from_slice(text).ok()?;
        let error = reply.pointer_mut("/error/error")?.as_object_mut()?;
        error.remove("stack");
        let message = error.get("message")?.as_str()?;
        let cause = if message.contains("ERR_SOCKS_CONNECTION_FAILED") || message.contains("Socks5 proxy rejected") {
            let named = self.failures.iter().find(|failure| message.contains(&failure.host));
            let failure = named.or(self.failures.front());
            failure.map(|Failure { host, port, refusal }| format!("{host}:{port}: {}", refusal.message))
        } else if message.contains("Chromium sandboxing failed") {
            Some("the host must allow user namespaces, or have Debian's chromium-sandbox; the sandbox stays on".into())
        } else {
            (self.has_crashed && error["name"] == "TargetClosedError").then(|| CRASHED.into())
        };
        if let Some(cause) = cause {
            error["message"] = format!("{message} ({cause})").into();
        }
        Some(reply.to_string().into())
    }

    fn send(&mut self, message: Value) {
        self.to_driver.push(message.to_string().into());
    }

    /// For the tool's reply. A page can have hundreds of resources refused, so only the first few are told.
    fn note(&mut self, text: String) {
        if self.notes.len() < MAX_NOTES && self.notes.insert(text.clone()) {
            self.to_guest.push(json!({"note": text}).to_string().into());
        }
    }
}

/// Chromium lets no web page navigate to a file. Should one get there all the same, nothing more is passed on.
fn check_arrival(Event { params }: &Event<Value>) -> Result<(), String> {
    match params["url"].as_str() {
        Some(url) if url.starts_with("file:") && params["error"].is_null() => {
            Err("the browser was stopped because a page opened a file of the host".into())
        }
        _ => Ok(()),
    }
}
