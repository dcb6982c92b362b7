//! Filters the messages between a guest and its Playwright driver (the Node.js process that controls Chromium).
//! connection.rs feeds in the messages of both sides, and sends on what the filter queues.
//!
//! A "call" here is a request in Playwright's protocol. The filter checks each call against rules.rs, enforces the
//! limits on browsers and pages, and sets the proxy. The driver gets only messages that are serialised here anew, so
//! the filter and the driver cannot read one message in two ways.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::Url;

use super::objects::DriverObjects;
use super::rules::{self, Parameters};
use super::socks::ConnectionFailure;
use crate::config::BrowserConfig;

const MAX_CALLS: usize = 20_000;
const MAX_ID_BYTES: usize = 100;
const MAX_NOTES: usize = 8;
const MAX_FAILURES: usize = 32;
/// Replaces the guest's own timeout for a launch, which could abandon a starting Chromium that no limit would count.
const LAUNCH_TIMEOUT_MS: u32 = 180_000;
const CLOSED: &str = "Target page, context or browser has been closed";
const CRASHED: &str = "Chromium ended unexpectedly, and its pages are closed; launch it again";

pub struct MessageFilter {
    /// The messages that are ready for the driver. The caller empties this queue and the next.
    pub to_driver: Vec<Bytes>,
    pub to_guest: Vec<Bytes>,
    objects: DriverObjects,
    /// The guest's unanswered calls, by id. The guest's ids are strings, and the filter's own are numbers.
    calls: HashMap<String, PendingCall>,
    last_own_id: u64,
    /// The server's parameters for `BrowserType.launch`.
    launch_parameters: Value,
    proxy: Value,
    config: Arc<BrowserConfig>,
    /// The server-wide limit on browsers.
    permits: Arc<Semaphore>,
    /// One permit for each of this driver's browsers, and at least one.
    held_permits: Vec<OwnedSemaphorePermit>,
    /// Browsers that the guest asked to close.
    closing: HashSet<String>,
    has_crashed: bool,
    /// The latest connections that failed, newest first, for explaining errors.
    failures: VecDeque<ConnectionFailure>,
    /// The notes that the guest has been sent.
    notes: HashSet<String>,
}

/// What an unanswered call does, as far as the limits are concerned.
enum PendingCall {
    /// The call makes an object of this type below this parent. The object counts against the limit meanwhile.
    Creating(&'static str, String),
    Other,
}

#[derive(Deserialize)]
struct ProtocolCall {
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

/// The fields that identify a message. Parsing only these skips the rest, however large or deep that is.
#[derive(Deserialize, Default)]
#[serde(default)]
struct MessageHeader {
    id: Value,
    guid: String,
    method: String,
    error: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Event<T> {
    params: T,
}

/// The object that a `__create__` or `__adopt__` event is about.
#[derive(Deserialize)]
struct EventObject {
    guid: String,
    #[serde(default, rename = "type")]
    kind: String,
}

impl MessageFilter {
    pub fn new(
        launch_parameters: Value,
        proxy_port: u16,
        config: Arc<BrowserConfig>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            to_driver: Vec::new(),
            to_guest: Vec::new(),
            objects: DriverObjects::new(),
            calls: HashMap::new(),
            last_own_id: 0,
            launch_parameters,
            // The driver makes Chromium send loopback traffic to this proxy too.
            proxy: json!({"server": format!("socks5://127.0.0.1:{proxy_port}")}),
            config,
            permits: permit.semaphore().clone(),
            held_permits: vec![permit],
            closing: HashSet::new(),
            has_crashed: false,
            failures: VecDeque::new(),
            notes: HashSet::new(),
        }
    }

    /// Whether any of the guest's calls is unanswered.
    pub fn is_waiting(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Handles a message from the guest. A refused call gets the reply that the driver would give to one that fails.
    pub fn on_guest_message(&mut self, text: &[u8]) {
        let call = serde_json::from_slice(text).map_err(|error| {
            format!("the call cannot be passed on: it is malformed, too deeply nested, or not valid Unicode ({error})")
        });
        let Err(message) = call.and_then(|call| self.admit(call)) else { return };
        if let Ok(MessageHeader { id: Value::String(id), .. }) = serde_json::from_slice(text) {
            let name = if [CLOSED, CRASHED].contains(&message.as_str()) { "TargetClosedError" } else { "Error" };
            let reply = json!({"id": id, "error": {"error": {"name": name, "message": message}}});
            self.to_guest.push(reply.to_string().into());
        }
    }

    /// Checks a call and queues it for the driver. An error is the reason to refuse the call.
    fn admit(&mut self, ProtocolCall { id, guid, method, params, mut metadata }: ProtocolCall) -> Result<(), String> {
        let mut parameters = params.unwrap_or_default();
        match method.as_str() {
            // Only tracing needs this message, and it has no reply.
            "__waitInfo__" => return Ok(()),
            "__abort__" => {
                let id = parameters.get("id").and_then(Value::as_str).unwrap_or_default();
                if let Some(PendingCall::Other) = self.calls.get(id) {
                    let params = json!({"id": id, "reason": "The operation was aborted"});
                    self.send(json!({"guid": "", "method": method, "params": params}));
                }
                return Ok(());
            }
            _ if id.is_empty() || id.len() > MAX_ID_BYTES || self.calls.contains_key(&id) => {
                return Err("each call needs a short id of its own".into());
            }
            _ if self.calls.len() >= MAX_CALLS => return Err(format!("at most {MAX_CALLS} calls may be unanswered")),
            _ => {}
        }
        let object = self.objects.get(&guid).ok_or(if self.has_crashed { CRASHED } else { CLOSED })?;
        rules::check(&object.kind, &method, &mut parameters, self.objects.base_url(&guid))?;

        let mut pending = PendingCall::Other;
        match (object.kind.as_str(), method.as_str()) {
            // The driver then sends only valid Unicode, as the JSON parser here requires.
            ("Root", "initialize") => drop(parameters.remove("supportsLoneSurrogates")),
            ("BrowserType", "launch") if object.name.as_deref() != Some("chromium") => {
                return Err("only Chromium is available in this sandbox: use playwright.chromium".into());
            }
            ("BrowserType", "launch") => {
                if self.count_with_pending("Browser") >= self.held_permits.len() {
                    self.held_permits
                        .push(self.permits.clone().try_acquire_owned().map_err(|_| too_many_browsers(&self.config))?);
                }
                (parameters, metadata.timeout) =
                    (self.replace_launch_parameters(parameters), Some(LAUNCH_TIMEOUT_MS.into()));
                pending = PendingCall::Creating("Browser", guid.clone());
            }
            ("Browser", "close") => drop(self.closing.insert(guid.clone())),
            ("Browser", "newContext") => {
                pending = self.check_page_limit("BrowserContext", "contexts", &guid)?;
                parameters.insert("proxy".into(), self.proxy.clone());
            }
            ("Playwright", "newRequest") => drop(parameters.insert("proxy".into(), self.proxy.clone())),
            ("BrowserContext", "newPage") => pending = self.check_page_limit("Page", "pages", &guid)?,
            _ => {}
        }
        let metadata = metadata.timeout.map_or(json!({}), |timeout| json!({"timeout": timeout}));
        self.send(json!({"id": id, "guid": guid, "method": method, "params": parameters, "metadata": metadata}));
        self.calls.insert(id, pending);
        Ok(())
    }

    /// Returns how many objects of a type exist or are being made.
    fn count_with_pending(&self, kind: &str) -> usize {
        let is_creating =
            |pending: &&PendingCall| matches!(pending, PendingCall::Creating(created_kind, _) if *created_kind == kind);
        self.objects.count(kind) + self.calls.values().filter(is_creating).count()
    }

    /// Fails if one more object of type `kind` would exceed `--max-pages`.
    fn check_page_limit(&self, kind: &'static str, plural: &str, parent: &str) -> Result<PendingCall, String> {
        match self.config.max_pages {
            max if self.count_with_pending(kind) < max => Ok(PendingCall::Creating(kind, parent.into())),
            max => Err(format!("at most {max} {plural} may be open at once (--max-pages); close one first")),
        }
    }

    /// Returns the server's launch parameters in place of the `asked` ones, and notes which options were ignored.
    fn replace_launch_parameters(&mut self, mut asked: Parameters) -> Parameters {
        let mut launch = self.launch_parameters.as_object().cloned().unwrap_or_default();
        launch.extend(asked.remove_entry("slowMo"));
        // Asking for what happens anyway needs no note: headless is on, and every other switch is off.
        let is_default = |name: &str, value: &Value| value.as_bool() == Some(name == "headless");
        asked.retain(|name, value| !is_default(name, value) && !name.starts_with("handleSIG"));
        if !asked.is_empty() {
            let names = asked.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            self.note(format!("The server decides how its headless Chromium starts, so launch() ignored: {names}."));
        }
        launch
    }

    /// Handles a message from the driver. An error means that the driver must be stopped, and says why.
    pub fn on_driver_message(&mut self, mut text: Bytes) -> Result<(), String> {
        let malformed = |error| format!("Playwright's driver sent a malformed message ({error})");
        let MessageHeader { id, guid, method, error } = serde_json::from_slice(&text).map_err(malformed)?;
        let event_object =
            || serde_json::from_slice(&text).map(|event: Event<EventObject>| event.params).map_err(malformed);
        match (id, method.as_str()) {
            (Value::String(id), _) => {
                self.calls.remove(&id);
                if error.is_some() {
                    text = self.explain(&text).unwrap_or(text);
                }
                self.release_permits();
            }
            (Value::Number(_), _) => return Ok(()),
            (_, "__create__") => text = self.create(&guid, event_object()?, &text).map_err(malformed)?,
            (_, "__adopt__") => self.objects.adopt(&guid, &event_object()?.guid),
            (_, "__dispose__") => self.dispose(&guid),
            (_, "navigated") => check_navigation(&serde_json::from_slice(&text).map_err(malformed)?)?,
            _ => {}
        }
        self.to_guest.push(text);
        Ok(())
    }

    /// Records a new object. Returns the event to pass on, without the host's paths.
    fn create(
        &mut self,
        parent: &str,
        EventObject { guid, kind }: EventObject,
        text: &Bytes,
    ) -> serde_json::Result<Bytes> {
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

    /// Counts a new page against `--max-pages`, and closes the page if it is one too many.
    fn count_page(&mut self, context: &str, guid: &str, is_popup: bool) {
        // Which of several calls made the page cannot be told, so the count may fall short. Any surplus is closed.
        let is_creator =
            |pending: &&mut PendingCall| matches!(pending, PendingCall::Creating("Page", parent) if parent == context);
        if let Some(creator) = self.calls.values_mut().find(is_creator).filter(|_| !is_popup) {
            *creator = PendingCall::Other;
        }
        let max = self.config.max_pages;
        if self.objects.count("Page") > max {
            self.last_own_id += 1;
            self.send(json!({"id": self.last_own_id, "guid": guid, "method": "close", "params": {}, "metadata": {}}));
            self.note(format!("A pop-up was closed: at most {max} pages may be open at once (--max-pages)."));
        }
    }

    fn dispose(&mut self, guid: &str) {
        if self.objects.get(guid).is_some_and(|object| object.kind == "Browser") && !self.closing.remove(guid) {
            self.has_crashed = true;
            self.to_guest.push(json!({"note": format!("{CRASHED}.")}).to_string().into());
        }
        self.objects.dispose(guid);
        self.release_permits();
    }

    fn release_permits(&mut self) {
        if self.held_permits.len() > 1 {
            self.held_permits.truncate(self.count_with_pending("Browser").max(1));
        }
    }

    /// Records a connection that the SOCKS proxy refused or lost.
    pub fn on_connection_failure(&mut self, failure: ConnectionFailure) {
        if failure.refusal.code == crate::broker::network::FORBIDDEN {
            self.note(format!("The browser was refused a connection: {}.", failure.refusal.message));
        }
        self.failures.push_front(failure);
        self.failures.truncate(MAX_FAILURES);
    }

    /// Adds to an error reply the cause that the driver cannot know, and removes the driver's own stack.
    fn explain(&self, text: &[u8]) -> Option<Bytes> {
        let mut reply: Value = serde_json::from_slice(text).ok()?;
        let error = reply.pointer_mut("/error/error")?.as_object_mut()?;
        error.remove("stack");
        let message = error.get("message")?.as_str()?;
        let cause = if message.contains("ERR_SOCKS_CONNECTION_FAILED") || message.contains("Socks5 proxy rejected") {
            let named = self.failures.iter().find(|failure| message.contains(&failure.host));
            let failure = named.or(self.failures.front());
            failure.map(|ConnectionFailure { host, port, refusal }| format!("{host}:{port}: {}", refusal.message))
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

    /// Sends the guest a note for the tool's reply. A page can have hundreds of resources refused, so only the first
    /// few notes are sent.
    fn note(&mut self, text: String) {
        if self.notes.len() < MAX_NOTES && self.notes.insert(text.clone()) {
            self.to_guest.push(json!({"note": text}).to_string().into());
        }
    }
}

/// Returns the error for a browser that cannot start because of `--max-browsers`.
pub fn too_many_browsers(config: &BrowserConfig) -> String {
    format!(
        "this server runs at most {} browser(s) at once (--max-browsers); close one and stop its Playwright, \
         reset the session that holds it, or try again later",
        config.max_browsers
    )
}

/// Fails if a `navigated` event shows a `file:` URL. Chromium lets no web page navigate to a file, but should one get
/// there all the same, nothing more is passed on.
fn check_navigation(Event { params }: &Event<Value>) -> Result<(), String> {
    match params["url"].as_str() {
        Some(url) if url.starts_with("file:") && params["error"].is_null() => {
            Err("the browser was stopped because a page opened a file of the host".into())
        }
        _ => Ok(()),
    }
}
