//! All that the command prints goes through here, so that file names and cells cannot steer the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};

/// Prints a line, or several, to standard output.
pub(super) fn say(text: impl Display) {
    print_to(io::stdout().lock(), text);
}

/// Prints a line, or several, to standard error.
pub(super) fn warn(text: impl Display) {
    print_to(io::stderr().lock(), text);
}

fn print_to(mut stream: impl Write, text: impl Display) {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if c.is_control() && c != '\n' {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    // A reader that has gone, as in `reelstore info | head`, is no reason to stop the work.
    let _ = writeln!(stream, "{shown}").and_then(|()| stream.flush());
}

/// A bar that counts up to `total` on standard error. It draws nothing unless that is a terminal.
pub(super) fn progress_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg} {elapsed}, {eta} left");
    ProgressBar::new(total).with_style(style.expect("the template is valid"))
}
