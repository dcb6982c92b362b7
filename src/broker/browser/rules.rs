//! Which calls of Playwright's protocol a guest may make, and with which parameters. message_filter.rs calls [`check`]
//! for each. These are pure functions, and each error is worded for the script's author.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::{Map, Value};
use url::{ParseError, Url};

pub type Parameters = Map<String, Value>;

/// By type and then by method, the allowed parameters' names, separated by white space.
static ALLOWED: LazyLock<HashMap<String, HashMap<String, String>>> =
    LazyLock::new(|| toml::from_str(include_str!("protocol.toml")).expect("protocol.toml is well formed"));

/// The permissions that a page may be granted. All others open the host's camera, microphone, sensors, MIDI devices or
/// fonts.
const PERMISSIONS: &[&str] = &[
    "background-sync",
    "clipboard-read",
    "clipboard-write",
    "geolocation",
    "local-network-access",
    "notifications",
    "screen-wake-lock",
    "storage-access",
];

/// Checks a call, and makes the URL of a navigation absolute, so that the browser opens the very one checked.
pub fn check(kind: &str, method: &str, parameters: &mut Parameters, base_url: Option<&Url>) -> Result<(), String> {
    let allowed = ALLOWED.get(kind).and_then(|methods| methods.get(method));
    let allowed = allowed.ok_or_else(|| unavailable(&format!("{kind}.{method:.100}"), method))?;
    parameters.retain(|_, value| !value.is_null());
    if let Some(name) = parameters.keys().find(|name| !allowed.split_whitespace().any(|known| known == *name)) {
        return Err(unavailable(&format!("the option {name:.100}"), name));
    }

    let text = |name| parameters.get(name).and_then(Value::as_str);
    if let Some(url) = text("baseURL").filter(|url| !url.is_empty()) {
        web_url(url)?;
    }
    // The driver opens each origin in a page to fill its storage.
    for entry in items(parameters.get("storageState").map(|state| &state["origins"])) {
        web_url(entry["origin"].as_str().unwrap_or_default())?;
    }
    let is_harmless = |name: &Value| name.as_str().is_some_and(|name| PERMISSIONS.contains(&name));
    if let Some(name) = items(parameters.get("permissions")).find(|name| !is_harmless(name)) {
        return Err(format!("the permission {name} cannot be granted here; these can: {}", PERMISSIONS.join(", ")));
    }
    match (kind, method) {
        ("Frame", "goto") => {
            let url = destination(text("url").unwrap_or_default(), base_url)?;
            parameters.insert("url".into(), url.as_str().into());
        }
        ("APIRequestContext", "fetch") => check_url_reference(text("url").unwrap_or_default())?,
        ("Route", "continue") => drop(text("url").map(web_url).transpose()?),
        ("Route", "fulfill") => {
            let is_location = |name: &str| name.trim().eq_ignore_ascii_case("location");
            let headers = items(parameters.get("headers"));
            for header in headers.filter(|header| header["name"].as_str().is_some_and(is_location)) {
                check_url_reference(header["value"].as_str().unwrap_or_default())?;
            }
        }
        ("BrowserContext", "createTempFiles") => {
            let names = items(parameters.get("items")).filter_map(|item| item["name"].as_str());
            let is_plain = |name: &str| name.split('/').all(|part| !matches!(part, "" | "." | ".."));
            if let Some(name) = names.chain(text("rootDirName")).find(|name| !is_plain(name)) {
                return Err(format!("{name:.200} is not a plain name for an upload"));
            }
        }
        _ => {}
    }
    Ok(())
}

/// Returns the items of a JSON array, and none for any other value, which the driver itself refuses.
fn items(list: Option<&Value>) -> impl Iterator<Item = &Value> {
    list.and_then(Value::as_array).into_iter().flatten()
}

fn unavailable(what: &str, name: &str) -> String {
    let advice = match name {
        "proxy" => ": all traffic follows the server's network policy, and its HTTPS_PROXY",
        "launchPersistentContext" => ": use launch(), and keep a login with storage_state",
        "connect" | "connectOverCDP" => ": use launch()",
        "localPaths" | "localDirectory" | "saveAs" | "pathAfterFinished" => ": the host's files are out of reach",
        _ => "",
    };
    format!("{what} is not available in this sandbox{advice}")
}

fn not_a_web_url(url: &str) -> String {
    format!(
        "{url:.200} is not an http or https URL, and the sandbox's browser opens no other; \
         show a file of your own with page.set_content(text)"
    )
}

fn web_url(text: &str) -> Result<Url, String> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| not_a_web_url(text))
}

/// Fails unless `text` is an http or https URL, or a relative URL.
fn check_url_reference(text: &str) -> Result<(), String> {
    if Url::parse(text) == Err(ParseError::RelativeUrlWithoutBase) { Ok(()) } else { web_url(text).map(drop) }
}

/// Returns the absolute URL that `goto(text)` opens, if the browser may open it.
fn destination(text: &str, base_url: Option<&Url>) -> Result<Url, String> {
    let url = match Url::options().base_url(base_url).parse(text) {
        Ok(url) if url.scheme() != "localhost" => url,
        // Playwright lets these two go without a scheme.
        _ if text.starts_with("localhost") || text.starts_with("127.0.0.1") => web_url(&format!("http://{text}"))?,
        _ => return Err(format!("Cannot navigate to invalid URL {text:.200}")),
    };
    match (url.scheme(), url.path()) {
        ("http" | "https" | "data", _) | ("about", "blank") => Ok(url),
        _ => Err(not_a_web_url(text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_web_can_be_opened_in_any_spelling() {
        let base = Url::parse("http://example.test/a/").unwrap();
        let closed = [
            "file:///x",
            "FiLe:/x",
            "file:x",
            " \x01file:///x",
            "fi\tle:///x",
            "f\nile:///x",
            "view-source:http://example.test",
            "chrome://version",
            "about:version",
            "devtools://devtools",
            "filesystem:file:///x",
            "javascript:1",
        ];
        for text in closed {
            assert!(destination(text, None).is_err() && destination(text, Some(&base)).is_err(), "{text}");
            assert!(check_url_reference(text).is_err(), "{text}");
        }
        assert!(destination("/x", None).is_err());
        for (text, opened) in [
            ("/x", "http://example.test/x"),
            ("", "http://example.test/a/"),
            ("localhost:81/x", "http://localhost:81/x"),
            ("about:blank", "about:blank"),
            ("data:text/html,<p>a b", "data:text/html,<p>a b"),
        ] {
            assert_eq!(destination(text, Some(&base)).unwrap().as_str(), opened);
        }
    }
}
