//! What a build reports while it runs.

/// The two long stages of a build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Reading the inputs' headers. Counts files.
    Headers,
    /// Decoding and writing. Counts bytes of pixels; with videos the total is an estimate.
    Decoding,
}

/// How far a stage has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The stage.
    pub stage: Stage,
    /// How much of it is done, counting what an interrupted build did before.
    pub done: u64,
    /// How much there is.
    pub total: u64,
}
