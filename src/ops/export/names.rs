//! File names for keys, splits and fields, which may hold any text.

use std::collections::HashSet;

/// File systems allow 255 bytes; this leaves room for a number and an extension.
const MAX_LEN: usize = 200;

/// Gives out names that stay inside their folder, and differ even where letter case does not count.
#[derive(Default)]
pub(super) struct Names {
    taken: HashSet<(usize, String)>,
}

impl Names {
    /// A name like `text` that no other in folder number `folder` has.
    pub fn claim(&mut self, folder: usize, text: &str) -> String {
        let mut name = safe(text);
        while !self.taken.insert((folder, name.to_lowercase())) {
            name = format!("{name}~{}", self.taken.len());
        }
        name
    }
}

/// `text` with `_` for all that a path, a pattern or a terminal would take for more than a letter.
pub(super) fn safe(text: &str) -> String {
    let mut name = String::new();
    for (at, c) in text.char_indices().take_while(|(at, _)| *at < MAX_LEN) {
        let is_inner = at > 0 && at + c.len_utf8() < text.len().min(MAX_LEN);
        let is_safe = c.is_alphanumeric() || "-_+,=@#()[]".contains(c) || (is_inner && ". ".contains(c));
        name.push(if is_safe { c } else { '_' });
    }
    if name.is_empty() { "_".into() } else { name }
}
