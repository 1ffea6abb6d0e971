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
        let number = |name| request.query(name)?.parse::<usize>().ok();
        let (size, total) = (number("size").unwrap_or(50).clamp(1, Self::MAX_SIZE), all.len());
        let from = number("from").unwrap_or(0).min(total.saturating_sub(1) / size * size);
        Self { items: all.into_iter().skip(from).take(size).collect(), from, size, total }
    }

    pub(super) fn json(&self, row: impl FnMut(&T) -> Value) -> Value {
        let rows = Value::from_iter(self.items.iter().map(row));
        json!({"from": self.from, "size": self.size, "total": self.total, "rows": rows})
    }
}

/// Returns a test of whether a text contains the user's search term, ignoring case.
pub fn search(request: &Request) -> impl Fn(&str) -> bool + use<> {
    let wanted = request.query("search").unwrap_or_default().trim().to_lowercase();
    move |text| wanted.is_empty() || text.to_lowercase().contains(&wanted)
}
