use word_count::find_top_words;

fn format_top_words(text: &str, limit: usize) -> String {
    let entries: Vec<_> = find_top_words(text, limit)
        .iter()
        .map(|(word, count)| format!("{word}:{count}"))
        .collect();
    entries.join(" ")
}

#[test]
fn sorts_by_count_then_alphabetically() {
    assert_eq!(format_top_words("c b a b c d", 3), "b:2 c:2 a:1");
}

#[test]
fn ignores_case_and_punctuation() {
    assert_eq!(format_top_words("Été, été; ÉTÉ! x2-x2", 5), "été:3 x2:2");
}

#[test]
fn accepts_an_empty_text_and_a_zero_limit() {
    assert_eq!(format_top_words(" ... ", 3), "");
    assert_eq!(format_top_words("a b", 0), "");
}
