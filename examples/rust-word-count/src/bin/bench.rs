use word_count::find_top_words;

const VOCABULARY_SIZE: usize = 4_000;
const WORD_COUNT: usize = 60_000;

fn main() {
    let mut counts = vec![0; VOCABULARY_SIZE];
    let mut text = String::new();
    let mut state: u64 = 1;
    for _ in 0..WORD_COUNT {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        let index = (state >> 33) as usize % VOCABULARY_SIZE;
        counts[index] += 1;
        text.push_str(&format!("Word{index:04}, "));
    }
    let top_words = find_top_words(&text, 10);

    // A wrong answer fails the benchmark, however fast it is.
    let mut expected: Vec<_> = counts.into_iter().enumerate().collect();
    expected.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let expected: Vec<_> = expected[..10]
        .iter()
        .map(|&(index, count)| (format!("word{index:04}"), count))
        .collect();
    assert_eq!(top_words, expected);
}
