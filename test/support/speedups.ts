import { readFileSync } from "node:fs";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../../src/util/paths.js";

const RUST_EDITS = [
  [
    "let mut counts: Vec<(String, usize)> = Vec::new();\n    for word in split_words(text) {\n        match counts.iter_mut().find(|(known, _)| *known == word) {\n            Some((_, count)) => *count += 1,\n            None => counts.push((word, 1)),\n        }\n    }",
    "let mut table = std::collections::HashMap::new();\n    for word in split_words(text) { *table.entry(word).or_insert(0) += 1; }\n    let mut counts: Vec<(String, usize)> = table.into_iter().collect();",
  ],
];
const CPP_EDITS = [
  ["const double dy =", "if (std::abs(dx) > radius) continue;\n      const double dy ="],
  ["auto j = 0uz; j < points.size();", "auto j = 0uz; j < i;"],
  ["count / 2", "count"],
];
const PYTHON_EDITS = [
  [
    "if compute_edit_distance(word, entry) <=",
    "if len(set(word) - set(entry)) <= max_distance and compute_edit_distance(word, entry) <=",
  ],
];

/** For each example, a file and edits whose gain is far above the timing noise of a loaded machine. */
export const SPEEDUPS = {
  "rust-word-count": ["src/count.rs", RUST_EDITS],
  "cpp-close-pairs": ["src/close_pairs.cpp", CPP_EDITS],
  "python-spelling": ["spelling/__init__.py", PYTHON_EDITS],
};

/** Returns the faster source of `example`, and a model's response with it. */
export function createSpeedup(example) {
  const [path, edits] = SPEEDUPS[example];
  const source = edits.reduce(
    (text, [before, after]) => text.replace(before, after),
    readFileSync(join(PACKAGE_ROOT, "examples", example, path), "utf8"),
  );
  return { source, response: `Do less work.\n\n${path}\n\`\`\`\n${source}\`\`\`` };
}
