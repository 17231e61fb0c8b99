//! Recognises splits in the names of tables and folders, and tells when two spellings mean one split.

const WORDS: [(&str, &str); 8] = [
    ("train", "train"),
    ("training", "train"),
    ("val", "val"),
    ("valid", "valid"),
    ("validation", "validation"),
    ("dev", "dev"),
    ("test", "test"),
    ("testing", "test"),
];

/// Whether a folder's name says that it holds a split, as `train` and `Val2017` do.
pub(crate) fn is_split_name(name: &str) -> bool {
    let word = name.trim_end_matches(|c: char| c.is_ascii_digit());
    WORDS.iter().any(|(spelling, _)| spelling.eq_ignore_ascii_case(word))
}

/// The one split word in a name such as `corpus.dev`, `trainLabels`, `testlist01` or `instances_val2017`.
pub(super) fn word_in(name: &str) -> Option<&'static str> {
    let mut spaced = String::new();
    let mut after_lowercase = false;
    for c in name.chars() {
        if c.is_uppercase() && after_lowercase {
            spaced.push(' ');
        }
        after_lowercase = c.is_lowercase();
        spaced.push(if c.is_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
    }
    let mut found = spaced.split(' ').filter_map(|word| {
        let word = ["list", "set", "labels"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word);
        WORDS.iter().find(|(spelling, _)| *spelling == word).map(|(_, split)| *split)
    });
    let first = found.next()?;
    found.all(|other| other == first).then_some(first)
}

/// Which of `splits` a name stands for: the same text in any case, else the only one of its meaning.
pub(super) fn position(splits: &[&str], name: &str) -> Option<usize> {
    let same = splits.iter().position(|split| *split == name);
    same.or_else(|| splits.iter().position(|split| split.eq_ignore_ascii_case(name))).or_else(|| {
        // `test_a` is not `test_b`, so only a bare word stands for another spelling.
        let (_, word) = WORDS.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(name))?;
        let meaning = |word| if matches!(word, "train" | "test") { word } else { "val" };
        let mut alike = (0..splits.len()).filter(|&i| word_in(splits[i]).map(meaning) == Some(meaning(word)));
        alike.next().filter(|_| alike.next().is_none())
    })
}
