//! Serves the console's static files, unchanged.

use crate::http::{Response, StatusCode};

macro_rules! files {
    ($($name:literal),*) => { &[$((concat!("/", $name), include_str!(concat!("web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "base.css",
    "pictures.css",
    "main.js",
    "dom.js",
    "parts.js",
    "nodes.js",
    "logs.js",
    "chart.js",
    "overview.js",
    "topics.js",
    "records.js",
    "partitions.js",
    "groups.js",
    "clients.js",
    "copies.js",
    "reports.js"
];

pub fn get(path: &str) -> Response {
    let path = if path == "/" { "/index.html" } else { path };
    let Some((_, contents)) = FILES.iter().find(|(name, _)| *name == path) else {
        return Response::text(StatusCode::NOT_FOUND, "there is no such page");
    };
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Response::new(StatusCode::OK, kind, *contents)
}
