//! Each client's config: for this server, and for one that the client starts itself.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::Console;
use crate::clients::{CLIENTS, Client, Remote};
use crate::transport::auth::guard::PublicUrl;

pub async fn list(State(console): State<Arc<Console>>, Extension(PublicUrl(url)): Extension<PublicUrl>) -> Json<Value> {
    let setting = &console.setting;
    let remote = Remote { url: &url, is_streamable: setting.has_streamable, needs_token: setting.needs_token };
    let entry = |client: &Client, way: &str, advice: String, text: String| {
        let label = format!("{} ({way})", client.title);
        json!({"label": label, "advice": advice, "text": text})
    };
    let mut entries = Vec::new();
    for client in CLIENTS {
        if let Some(text) = client.config_to_reach(&remote) {
            let token = if setting.needs_token { ", with your token in place of YOUR_TOKEN" } else { "" };
            entries.push(entry(client, "this server", format!("Add this to {}{token}.", client.file_anywhere()), text));
        }
        // This machine's paths are of no use to those who come from elsewhere, and none of their business.
        let (advice, text) = match setting.is_private {
            true => (format!("Add this to {}.", client.file(&setting.launch)), client.config_to_start(&setting.launch)),
            false => ("Run this on your own machine.".into(), format!("pyodide-mcp config {}\n", client.name)),
        };
        entries.push(entry(client, "starts its own server", advice, text));
    }
    Json(entries.into())
}
