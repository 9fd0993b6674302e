//! Finds the most frequent words of a text.

mod count;
mod split;

pub use count::find_top_words;
