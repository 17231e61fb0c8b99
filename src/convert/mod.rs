//! The converter: from folders of images, videos and tables to a store.
//!
//! [`Options`] say what to build. A [`Plan`] finds and pairs the files, reads their headers and settles
//! the fields; it can be printed, and run.
//!
//! ```no_run
//! use reelstore::convert::{Options, Plan};
//!
//! let options = Options {
//!     output: "davis.reel".into(),
//!     images: vec!["frames=JPEGImages/{video}/*.jpg".parse()?],
//!     masks: vec!["mask=Annotations/{video}/*.png".parse()?],
//!     ..Options::default()
//! };
//! let plan = Plan::new(options, |_| {})?;
//! println!("{plan}");
//! let built = plan.run(|progress| eprintln!("{} of {}", progress.done, progress.total))?;
//! println!("{built}");
//! # Ok::<(), reelstore::Error>(())
//! ```

pub(crate) mod annotate;
mod columns;
pub(crate) mod decode;
mod discover;
mod faults;
mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod infer;
mod inputs;
mod join;
mod losses;
mod options;
mod pattern;
pub(crate) mod pipeline;
mod pixels;
mod plan;
mod progress;
mod run;
mod schema;
mod sizing;
mod steps;
mod summary;
mod survey;
pub(crate) mod table;
mod walk;
pub(crate) mod wording;
mod work;

pub use options::{Channels, Each, Exif, Fit, Ignore, Named, OnError, Options, Part, Resize, Tile};
pub use pattern::Pattern;
pub use plan::Plan;
pub use progress::{Progress, Stage};
pub use run::Built;
