//! Patterns: which files belong to a field, and what their paths say about them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use super::decode::file_kind;
use crate::error::require;
use crate::{Error, Result};

/// The most captures and stars in one pattern.
const MAX_WILDCARDS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    Text(String),
    /// `{a,b}`.
    OneOf(Vec<String>),
    /// `{name}`.
    Capture(String),
    Star,
    /// A final dot and one of these in any letter case. With none listed, any that we know.
    Extension(Vec<String>),
}

/// A path with wildcards, such as `img/{split}/{video}/*.png`.
///
/// `{name}` captures part of a file or folder name; used twice, it must capture the same text.
/// Files that differ only in a `*` are one sequence. `{a,b}` is either text, and `{{` and `}}`
/// are braces. The extension matches in any letter case, and `.*` is any image, video or array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// The folders before the first wildcard.
    base: PathBuf,
    /// One entry for each name below the base. The last is the file's.
    levels: Vec<Vec<Token>>,
}

/// What a pattern's wildcards stood for in one path.
#[derive(Debug, Default)]
pub(super) struct Match<'a> {
    captures: Vec<(&'a str, &'a str)>,
    pub stars: Vec<&'a str>,
}

impl<'a> Match<'a> {
    pub fn capture(&self, name: &str) -> Option<&'a str> {
        self.captures.iter().find(|capture| capture.0 == name).map(|capture| capture.1)
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A pattern has to be quoted, so the shell has left its tilde alone.
        match (text.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => Self::below(&home, rest),
            _ => Self::below(Path::new(""), text),
        }
    }
}

impl Pattern {
    /// The pattern `text` inside `folder`, whose name is taken literally.
    pub fn below(folder: &Path, text: &str) -> Result<Self> {
        let refuse = |problem: &str| Error::Invalid(format!("the pattern {text}: {problem}"));
        let named = |part: &Component| *part != Component::CurDir;
        let mut pattern = Self { base: folder.components().filter(named).collect(), levels: Vec::new() };
        let mut parts = Path::new(text).components().filter(named).peekable();
        while let Some(part) = parts.next() {
            let tokens = tokens(&part.as_os_str().to_string_lossy()).map_err(refuse)?;
            match &tokens[..] {
                _ if parts.peek().is_none() => pattern.levels.push(with_extension(tokens)),
                [Token::Text(name)] if pattern.levels.is_empty() => pattern.base.push(name),
                _ => pattern.levels.push(tokens),
            }
        }
        require!(!pattern.levels.is_empty(), "a pattern must name files, as in 'images/{{name}}.png'");
        if pattern.tokens().filter(|token| token.is_wildcard()).count() > MAX_WILDCARDS {
            return Err(refuse(&format!("it has more than {MAX_WILDCARDS} wildcards")));
        }
        Ok(pattern)
    }

    fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.levels.iter().flatten()
    }

    /// The folders before the first wildcard. It is empty for the current folder.
    pub(super) fn base(&self) -> &Path {
        &self.base
    }

    /// The pattern without its base, which is the same wherever the data lies.
    pub(super) fn relative(&self) -> Self {
        Self { base: PathBuf::new(), levels: self.levels.clone() }
    }

    /// The names of the captures, each once, from left to right.
    pub(super) fn captures(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for token in self.tokens() {
            match token {
                Token::Capture(name) if !names.contains(&name.as_str()) => names.push(name.as_str()),
                _ => {}
            }
        }
        names
    }

    pub(super) fn has_star(&self) -> bool {
        self.tokens().any(|token| *token == Token::Star)
    }

    /// Whether it names one file.
    pub(super) fn is_literal(&self) -> bool {
        !self.tokens().any(Token::is_wildcard)
    }

    /// The same files, each a sample of its own: every `*` becomes a capture.
    pub(super) fn without_sequences(&self) -> Self {
        let taken = self.captures();
        let numbered = (2..).map(|n| format!("name{n}"));
        let mut free =
            ["name".to_owned()].into_iter().chain(numbered).filter(|name| !taken.contains(&&**name));
        let mut pattern = self.clone();
        for token in pattern.levels.iter_mut().flatten().filter(|token| **token == Token::Star) {
            *token = Token::Capture(free.next().expect("the names never end"));
        }
        pattern
    }

    /// How many names lead from the base to a file.
    pub(super) fn depth(&self) -> usize {
        self.levels.len()
    }

    /// The text that a folder `depth` levels below the base must equal, if the pattern spells it out.
    pub(super) fn fixed_folder(&self, depth: usize) -> Option<&str> {
        match &self.levels[..self.levels.len() - 1].get(depth - 1)?[..] {
            [Token::Text(name)] => Some(name),
            _ => None,
        }
    }

    /// Matches a path relative to the base. Wildcards take as much as they can, from left to right.
    pub(super) fn matches<'a>(&'a self, path: &'a str) -> Option<Match<'a>> {
        let names: Vec<_> = path.split(std::path::is_separator).collect();
        if names.len() != self.levels.len() {
            return None;
        }
        // A pattern that ends in a wildcard is not meant to take the notes and lists among the pictures.
        let open_ended = self.tokens().last().is_some_and(Token::is_wildcard);
        if open_ended && Path::new(path).extension().is_some() && file_kind(Path::new(path)).is_none() {
            return None;
        }
        let mut search = Search::default();
        search.fits(&self.levels[0], names[0], &self.levels[1..], &names[1..]).then_some(search.found)
    }

    /// Whether it matches a path that includes the base.
    pub(super) fn covers(&self, path: &Path) -> bool {
        path.strip_prefix(&self.base).is_ok_and(|below| self.matches(&below.to_string_lossy()).is_some())
    }
}

impl Token {
    fn is_wildcard(&self) -> bool {
        matches!(self, Self::Capture(_) | Self::Star)
    }
}

/// The state of matching one path.
#[derive(Default)]
struct Search<'a> {
    found: Match<'a>,
    /// Where a wildcard has failed: how many levels, tokens and bytes were left. Without this, backtracking
    /// is exponential.
    dead_ends: BTreeSet<[usize; 3]>,
    tries: usize,
}

impl<'a> Search<'a> {
    /// Only a pattern that repeats several captures can need more tries. It then counts as not matching.
    const MAX_TRIES: usize = 1 << 21;

    /// Whether `tokens` match `text`, and the levels below match the names below.
    fn fits(
        &mut self,
        tokens: &'a [Token],
        text: &'a str,
        levels: &'a [Vec<Token>],
        names: &[&'a str],
    ) -> bool {
        let Some((token, tokens)) = tokens.split_first() else {
            return text.is_empty()
                && (levels.is_empty() || self.fits(&levels[0], names[0], &levels[1..], &names[1..]));
        };
        let place = [levels.len(), tokens.len(), text.len()];
        self.tries += 1;
        if self.tries > Self::MAX_TRIES || (token.is_wildcard() && self.dead_ends.contains(&place)) {
            return false;
        }
        let after = |start: &str, search: &mut Self| {
            text.strip_prefix(start).is_some_and(|rest| search.fits(tokens, rest, levels, names))
        };
        let mut starts = text.char_indices().rev().map(|(at, c)| &text[..at + c.len_utf8()]);
        let fits = match token {
            Token::Text(start) => return after(start, self),
            Token::OneOf(choices) => return choices.iter().any(|choice| after(choice, self)),
            Token::Extension(listed) => {
                return text.strip_prefix('.').is_some_and(|extension| match listed[..] {
                    [] => {
                        !extension.contains('.') && file_kind(Path::new(&format!("a.{extension}"))).is_some()
                    }
                    _ => listed.iter().any(|wanted| wanted.eq_ignore_ascii_case(extension)),
                });
            }
            Token::Capture(name) => match self.found.capture(name) {
                Some(earlier) => after(earlier, self),
                None => {
                    let is_repeated =
                        tokens.iter().chain(levels.iter().flatten()).any(|later| later == token);
                    starts.any(|start| {
                        // What failed with one text of a repeated capture may fit with another.
                        if is_repeated {
                            self.dead_ends.clear();
                        }
                        self.found.captures.push((name, start));
                        after(start, self) || self.found.captures.pop().is_none()
                    })
                }
            },
            Token::Star => starts.chain([""]).any(|start| {
                self.found.stars.push(start);
                after(start, self) || self.found.stars.pop().is_none()
            }),
        };
        if !fits {
            self.dead_ends.insert(place);
        }
        fits
    }
}

/// Reads the pattern of one file or folder name.
fn tokens(mut text: &str) -> Result<Vec<Token>, &'static str> {
    let mut tokens: Vec<Token> = Vec::new();
    while let Some(c) = text.chars().next() {
        let (token, len) = match c {
            '{' | '}' if text[1..].starts_with(c) => (Token::Text(c.into()), 2),
            '}' => return Err("a } has no {; write }} for a brace in a name"),
            '{' => {
                let end = text.find('}').ok_or("a { is not closed; write {{ for a brace in a name")?;
                (braced(&text[1..end])?, end + 1)
            }
            '*' if text[1..].starts_with('*') => {
                return Err("** is not supported; name each level of folders, as in {label}/{name}.jpg");
            }
            '*' => (Token::Star, 1),
            _ => (Token::Text(c.into()), c.len_utf8()),
        };
        text = &text[len..];
        match (tokens.last_mut(), token) {
            (Some(Token::Text(before)), Token::Text(more)) => before.push_str(&more),
            (Some(before), token) if before.is_wildcard() && token.is_wildcard() => {
                return Err("two wildcards touch, so where the first ends is unclear; put text between them");
            }
            (_, token) => tokens.push(token),
        }
    }
    Ok(tokens)
}

fn braced(inside: &str) -> Result<Token, &'static str> {
    if inside.contains(',') {
        Ok(Token::OneOf(inside.split(',').map(str::to_owned).collect()))
    } else if !inside.is_empty() && inside.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) {
        Ok(Token::Capture(inside.to_owned()))
    } else {
        Err("a capture's name is made of letters, digits, _ and -, as in {video}")
    }
}

/// Sets apart the extension at the end of a file name's pattern.
fn with_extension(mut tokens: Vec<Token>) -> Vec<Token> {
    let (stem, listed, used) = match &tokens[..] {
        [.., Token::Text(text)] => match text.rsplit_once('.') {
            Some((stem, extension)) => (stem, vec![extension.to_owned()], 1),
            None => return tokens,
        },
        [.., Token::Text(text), last] => match (text.strip_suffix('.'), last) {
            (Some(stem), Token::OneOf(listed)) => (stem, listed.clone(), 2),
            (Some(stem), Token::Star) => (stem, Vec::new(), 2),
            _ => return tokens,
        },
        _ => return tokens,
    };
    let stem = (!stem.is_empty()).then(|| Token::Text(stem.to_owned()));
    tokens.truncate(tokens.len() - used);
    tokens.extend(stem.into_iter().chain([Token::Extension(listed)]));
    tokens
}

/// A name as a pattern that matches it.
pub(super) fn escape(name: &str) -> String {
    name.replace('{', "{{").replace('}', "}}")
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |token: &Token| match token {
            Token::Text(text) => escape(text),
            Token::OneOf(choices) => format!("{{{}}}", choices.join(",")),
            Token::Capture(name) => format!("{{{name}}}"),
            Token::Star => "*".into(),
            Token::Extension(listed) => match &listed[..] {
                [] => ".*".into(),
                [one] => format!(".{}", escape(one)),
                _ => format!(".{{{}}}", listed.join(",")),
            },
        };
        let levels: Vec<String> = self.levels.iter().map(|level| level.iter().map(spell).collect()).collect();
        Path::new(&escape(&self.base.to_string_lossy())).join(levels.join("/")).display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matched(pattern: &str, path: &str) -> Option<String> {
        let pattern: Pattern = pattern.parse().unwrap();
        let found = pattern.matches(path)?;
        let captures = found.captures.iter().map(|(name, text)| format!("{name}={text}"));
        Some(captures.chain(found.stars.iter().map(|star| format!("*={star}"))).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn wildcards_take_as_much_as_they_can_within_one_name() {
        assert_eq!(matched("{v}_*.png", "my_clip_007.png").unwrap(), "v=my_clip *=007");
        assert_eq!(matched("{id}.png", "a.b.PNG").unwrap(), "id=a.b");
        assert_eq!(matched("{id}.png", "a/b.png"), None);
        assert_eq!(matched("{id}.png", ".png"), None);
    }

    #[test]
    fn a_repeated_capture_must_repeat_its_text() {
        let pattern = "{split}/{id}_{split}.tif";
        assert_eq!(matched(pattern, "a_b/21_a_b.tif").unwrap(), "split=a_b id=21");
        assert_eq!(matched(pattern, "test/21_training.tif"), None);
    }

    #[test]
    fn many_wildcards_still_find_the_only_match() {
        let pattern = "*_".repeat(30) + "x.png";
        assert_eq!(matched(&pattern, &("a_".repeat(30) + "x.png")).unwrap(), ["*=a"; 30].join(" "));
        assert_eq!(matched(&pattern, &("a_".repeat(100) + "a.png")), None);
        assert_eq!(matched("{a}_*-{b}+{a}", "x_y_z-w+x").unwrap(), "a=x b=w *=y_z");
    }

    #[test]
    fn open_endings_take_only_files_that_can_be_decoded() {
        assert_eq!(matched("{id}.*", "a.b.JPG").unwrap(), "id=a.b");
        assert_eq!(matched("{id}.*", "a.txt"), None);
        assert_eq!(matched("{v}/*", "v/Thumbs.db"), None);
        assert_eq!(matched("{v}/*", "v/0001").unwrap(), "v=v *=0001");
    }

    #[test]
    fn a_printed_pattern_reads_back_the_same() {
        for text in ["/a/{{b}}/{v}/x{l,r}_*.{png,jpg}", "../{v}.*", "photo.png", "a/*/b/{é}"] {
            assert_eq!(text.parse::<Pattern>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for text in ["", "{a", "a}", "{}.png", "{a}{b}.png", "{a}*.png", "**/a.png", "{a b}.png"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
