//! The converter: from folders of images, videos and tables to a store.

pub(crate) mod annotate;
pub(crate) mod decode;
pub(crate) mod table;
