//! The converter: from folders of images, videos and tables to a store.

pub(crate) mod decode;
