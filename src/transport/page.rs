//! The console: the page at `/`, put together from console/.

use axum::Router;
use axum::body::Bytes;
use axum::http::header;
use axum::response::Html;
use axum::routing::get;
use base64::prelude::*;
use sha2::{Digest, Sha256};

const PAGE: &str = include_str!("../../console/index.html");
const STYLE: &str = include_str!("../../console/style.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("../../console/connection.js"),
    include_str!("../../console/configs.js"),
    include_str!("../../console/page.js"),
);

/// `transports` are `sse`, `streamable` or both.
pub fn routes(transports: &[&str], needs_token: bool) -> Router {
    let page = PAGE
        .replace("{transports}", &transports.join(" "))
        .replace("{access}", if needs_token { "token" } else { "open" })
        .replace("{style}", STYLE)
        .replace("{script}", SCRIPT);
    // A browser reads CRLF, which a checkout may have, as LF.
    let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(text.replace('\r', ""))));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'"
    );
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::CACHE_CONTROL, "no-cache".into()),
    ];
    Router::new().route("/", get((headers, Html(Bytes::from(page)))))
}
