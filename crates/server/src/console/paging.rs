//! Pages and searches of the console's lists.

use serde_json::{Value, json};

use crate::http::Request;

/// A list is never sent whole, so a page costs the browser the same in any cluster.
pub struct Page<T> {
    pub(super) items: Vec<T>,
    from: usize,
    size: usize,
    total: usize,
}

impl<T> Page<T> {
    const MAX_SIZE: usize = 200;

    pub(super) fn of(all: Vec<T>, request: &Request) -> Self {
        Self::at("from", all, request)
    }

    /// For a second list in one answer. `param` names the query parameter that holds its first row.
    pub(super) fn at(param: &str, all: Vec<T>, request: &Request) -> Self {
        let number = |name: &str| request.query(name)?.parse::<usize>().ok();
        let (size, total) = (number("size").unwrap_or(50).clamp(1, Self::MAX_SIZE), all.len());
        let from = number(param).unwrap_or(0).min(total.saturating_sub(1) / size * size);
        Self { items: all.into_iter().skip(from).take(size).collect(), from, size, total }
    }

    pub(super) fn json(&self, row: impl FnMut(&T) -> Value) -> Value {
        let mut page = self.place();
        page["rows"] = self.items.iter().map(row).collect();
        page
    }

    /// Where the page lies in its list.
    pub(super) fn place(&self) -> Value {
        json!({"from": self.from, "size": self.size, "total": self.total})
    }
}

/// Returns a test of whether a text contains the user's search term, ignoring case.
pub fn search(request: &Request) -> impl Fn(&str) -> bool + use<> {
    let wanted = request.query("search").unwrap_or_default().trim().to_lowercase();
    move |text| wanted.is_empty() || text.to_lowercase().contains(&wanted)
}
