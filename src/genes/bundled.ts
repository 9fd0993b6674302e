import type { Gene, GeneCategory } from "../contract/genes.js";

/** Each is inserted into prompts, so each is short. A gene without signals always matches. */
export const BUNDLED_GENES: Gene[] = [
  defineGene("repair", "fix-the-cause", "error", [
    "Find the assumption that the failure proves wrong.",
    "Correct it where it is made. Don't catch the error or hide it.",
  ]),
  defineGene("repair", "fit-the-time", "timeout", [
    "Find the work that grows fastest with the input.",
    "Give every loop a bound, and keep the best answer so far for when it is reached.",
  ]),
  defineGene("repair", "fit-the-memory", "out_of_memory", [
    "Find the largest structure that is held at once.",
    "Work through it in pieces, and keep only what a later step reads.",
  ]),
  defineGene("repair", "meet-the-constraint", "constraint_violated", [
    "Work out which limit is broken, and by how much.",
    "Meet it by construction and with a margin, even at some cost in score.",
  ]),
  defineGene("repair", "answer-in-form", "bad_reply", [
    "Make one small change, so that the answer is short and complete.",
    "Follow the form of answer exactly, and copy quoted lines as they are.",
  ]),
  defineGene("repair", "break-the-repeat", "duplicate", [
    "Pick a part that no earlier attempt has touched.",
    "Change what it does, not only how it is written.",
  ]),
  defineGene("repair", "guard-the-edges", "", [
    "Think through empty, tiny, huge and tied inputs.",
    "Fix the one that is handled worst, and leave the usual case alone.",
  ]),

  defineGene("optimize", "best-next-step", "", [
    "Decide what limits the score most.",
    "Make the one change that you expect to help with that, and keep the rest.",
  ]),
  defineGene("optimize", "lift-the-worst-case", "", [
    "Find the kind of case on which this version loses most.",
    "Treat that kind better, by a rule that holds for unseen cases too.",
  ]),
  defineGene("optimize", "tune-the-constants", "", [
    "Pick the constant that the result depends on most.",
    "Move it boldly, or derive it from the input.",
  ]),
  defineGene("optimize", "cut-the-waste", "", [
    "Find work that is repeated, or that adds nothing to the result.",
    "Drop it, and spend the saving where it raises the score.",
  ]),

  defineGene("innovate", "change-the-method", "", [
    "Name the family of methods that this version belongs to.",
    "Use the strongest method that you know from another family.",
  ]),
  defineGene("innovate", "change-the-representation", "", [
    "Describe the problem with other variables or another structure.",
    "Build on the description in which good answers are easiest to reach.",
  ]),
  defineGene("innovate", "drop-an-assumption", "", [
    "Find a choice that this version makes and the task does not demand.",
    "Make the opposite choice, and follow it through.",
  ]),
  defineGene("innovate", "build-then-refine", "", [
    "Build several quite different first answers.",
    "Refine each in a second stage, and keep the best.",
  ]),
];

function defineGene(category: GeneCategory, id: string, signal: string, strategy: string[]): Gene {
  return { id, category, signals_match: signal ? [signal] : [], strategy };
}
