/// Returns the maximal runs of alphanumeric characters, in lowercase.
pub fn split_words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    for character in text.chars().chain([' ']) {
        if character.is_alphanumeric() {
            word = format!("{word}{}", character.to_lowercase());
        } else if !word.is_empty() {
            words.push(word.clone());
            word = String::new();
        }
    }
    words
}
