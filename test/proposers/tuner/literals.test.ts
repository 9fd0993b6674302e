import { execFileSync } from "node:child_process";
import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { findLiterals, relocateLiterals, replaceLiterals } from "../../../src/proposers/tuner/literals.js";

type Language = Parameters<typeof findLiterals>[1];

const findValues = (code: string, language: Language) =>
  findLiterals(code, language).map(({ value }) => value);
const replaceValues = (code: string, language: Language, values: number[]) =>
  replaceLiterals(code, findLiterals(code, language), values);

describe("finding literals", () => {
  it.each<[Language, string, number[]]>([
    ["python", "x1 = f(1_000, .5, 2., 1e-3, -4) - 5  # 6", [1000, 0.5, 2, 0.001, -4, 5]],
    ["python", `a = "1 \\" 2" + '3' + r'\\'4' + """5\n"6" """ + '''7\n''' + "#" * 8`, [8]],
    ["python", `a = f"{d["key 1"]:.2f} {{3" + f'{x:4}' + f"""5\n""" * 6`, [6]],
    ["python", "größe2 = é3 + 0xFF + 0b11 + 2j + 99999999999999999999 + 7 // 2", [7, 2]],
    // biome-ignore lint/suspicious/noTemplateCurlyInString: it is source text
    ["javascript", "v2 = /1{2}/.test('3') ? `4${-5}6` : 7 / 8 / 10n; // 9\n/* 10 */", [-5, 7, 8]],
    ["javascript", "o = { 1: 2, 3: c ? 4 : 5 }; i++ -6", [2, 4, 5, 6]],
    ["typescript", "type A = 1 | -2; interface B { n: 3 } let c: [4] = f<5>(6 as 7), d = e < 8;", [6, 8]],
    ["typescript", "const broken: = 1;", []],
    [
      "rust",
      "/* 1 /* 2 */ 3 */ fn f<'a>(x: &'a T2) { x.0.1 + 4.max(5) + '6' + r#\"7 \" 8\"# + 9_000u32 } // 1",
      [4, 5, 9000],
    ],
    [
      "rust",
      "#[repr(align(8))] const A: f64 = -1e-3 + 2f64 + 0xFF; for i in 3..=4 { match i { 5 => 6. } }",
      [-0.001, 2, 3, 4, 6],
    ],
    ["rust", "#[cfg(test)]\nmod tests { fn t() { assert_eq!(f(1), 2); } }\nconst B: u8 = 3;", [3]],
    [
      "c",
      "#include <a1.h>\n#if V > 2\n#define N 64\n#endif\nx = 1.5f + 10UL + 017 + '\\'' + .5; /* 3 */ case 4:",
      [64, 1.5, 10, 0.5],
    ],
    ["cpp", 's = R"x(1 )" 2)x"; n = 1\'000\'000; t = 10ms; v3 = 0x1p-3 + 0.25;', [1000000, 0.25]],
    ["go", "s := `1\n2` + \"3\" // 4\nr, c, n := '5', 6i, 1_0 + 0o7", [10]],
    ["java", 's = """\n1 " 2\n"""; long n = 3L; float f = 4f; double d = 5e2d; int h = 0b1;', [3, 4, 500]],
    ["text", 'rate: -0.5 # 9\nv1.2.3 2024-01-02 12:30 utf8 "of 4" 007 {"n":3}. Use 5.', [-0.5, 3, 5]],
  ])("in %s: %s", (language, code, values) => {
    expect(findValues(code, language)).toEqual(values);
  });

  it("keeps inside EVOLVE-BLOCK markers when there are any", () => {
    const block = (body: string) => `# EVOLVE-BLOCK-START\n${body}\n# EVOLVE-BLOCK-END\n`;
    expect(findValues(`a = 1\n${block("b = 2")}c = 3\n${block("d = 4")}e = 5`, "python")).toEqual([2, 4]);
  });
});

describe("relocating literals", () => {
  it("relocates numbers that have changed their length and sign", () => {
    const [previousCode, code] = ["f(2., 10, x1, -0.5)  # 3", "f(2., 7, x1, 1.0e-7)  # 3"];
    expect(relocateLiterals(previousCode, findLiterals(previousCode, "python"), code)).toEqual(
      findLiterals(code, "python"),
    );
  });

  it.each<Language>(["python", "javascript", "typescript"])(
    "equals a new tokenization of %s, or returns undefined",
    async (language) => {
      const gap = fc.constantFrom(
        ..."+ - -- * ** ( ) [ ] { , : . ? = < x e _ # // ' return as".split(" "),
        " ",
        " ",
        ", ",
        "\n",
      );
      const number = fc.constantFrom(..."1 -1 20 -0 0.5 -0.5 2. .5 1.0e-7 1e3 1_0 07 0x1".split(" "));
      const parts = fc.array(fc.tuple(fc.array(gap, { maxLength: 2 }), number, number), { maxLength: 3 });
      let relocatedCount = 0;
      for (const text of await fc.sample(parts, { seed: 1, numRuns: 10_000 })) {
        const [previousCode, code] = [1, 2].map((side) =>
          text.map((part) => part[0].join("") + part[side]).join(""),
        );
        const literals = findLiterals(previousCode, language);
        const found = relocateLiterals(previousCode, literals, code);
        if (!found?.length || previousCode === code) continue;
        expect(found, `${previousCode} → ${code}`).toEqual(findLiterals(code, language));
        relocatedCount++;
      }
      expect(relocatedCount).toBeGreaterThan(50);
    },
  );
});

describe("rewriting", () => {
  it.each<[string, number[], string]>([
    ["f(2.5, 1e3, 0.5, 1_000)", [2, 1e-7, 1e21, 1000], "f(2.0, 1.0e-7, 1.0e+21, 1_000)"],
    ["a - 1", [-1], "a - -1"],
    ["a-1", [-1], "a-(-1)"],
    ["a - -1", [3], "a - 3"],
    ["x ** 2", [-2], "x ** -2"],
    ["-2 ** 2", [-3, 2], "-(-3) ** 2"],
    ["return-1", [1], "return 1"],
  ])("%s with %j is %s", (code, values, expected) => {
    expect(replaceValues(code, "python", values)).toBe(expected);
  });

  it.each<[Language, string, number[], string]>([
    ["rust", "2f64.powi(3) + 1_0_u8", [-2.5, 4, 11], "(-2.5f64).powi(4) + 11_u8"],
    ["c", "a-1.5f + 10UL", [-2, 12], "a-(-2.0f) + 12UL"],
    ["go", "if x<1.5 {", [-1], "if x<(-1.0) {"],
    ["java", "f(4f, -3L)", [4.5, 7], "f(4.5f, 7L)"],
  ])("keeps the type in %s: %s", (language, code, values, expected) => {
    expect(replaceValues(code, language, values)).toBe(expected);
  });

  it.each<[Language, string, number[]]>([
    ["rust", "f(200u8)", [0, 255]],
    ["rust", "const A: i16 = 5;", [-32768, 32767]],
    ["rust", "let n: usize = 5;", [0, 2 ** 31 - 1]],
    ["c", "static uint8_t a = 5;", [0, 255]],
    ["c", "unsigned int a = 5;", [0, 2 ** 32 - 1]],
    ["go", "var a byte = 5", [0, 255]],
    ["java", "byte a = 5;", [-128, 127]],
  ])("bounds an integer by its type in %s: %s", (language, code, range) => {
    expect(findLiterals(code, language)[0].range).toEqual(range);
  });

  /** Expressions with a § for each number, and two sets of numbers to put there. */
  function generateCases(operators: string[], wrappers: string[]) {
    const { expression } = fc.letrec<{ expression: string }>((tie) => ({
      expression: fc.oneof(
        { maxDepth: 3 },
        fc.constantFrom("§", "§", "x"),
        fc
          .tuple(
            tie("expression"),
            fc.constantFrom(...operators),
            fc.constantFrom("", " "),
            tie("expression"),
          )
          .map(([left, operator, space, right]) => [left, operator, right].join(space)),
        fc
          .tuple(fc.constantFrom(...wrappers), tie("expression"))
          .map(([wrapper, inner]) => wrapper.replace("_", inner)),
      ),
    }));
    const numbers = fc.array(fc.constantFrom(-2, -1, 1, 2), { minLength: 16, maxLength: 16 });
    return fc.sample(fc.tuple(expression, numbers, numbers), { seed: 1, numRuns: 1000 });
  }

  /** Returns the template rewritten twice, and an equivalent with parentheses around every number. */
  function createEquivalentPrograms(
    language: Language,
    [template, first, second]: [string, number[], number[]],
  ) {
    const code = template.replaceAll("§", "7.0");
    const signs = findValues(code, language).map(Math.sign);
    const applySigns = (numbers: number[]) => signs.map((sign, index) => sign * numbers[index]!);
    const tuned = replaceValues(
      replaceValues(code, language, applySigns(first)),
      language,
      applySigns(second),
    );
    expect(findValues(tuned, language)).toEqual(applySigns(second));
    let index = 0;
    return [tuned, template.replaceAll("§", () => `(${second[index++]}.0)`)];
  }

  it("means the intended numbers to JavaScript, whatever their signs", async () => {
    const run = (code: string) => new Function("x", `return ${code}`)(3);
    for (const testCase of await generateCases(
      ["+", "-", "*", "/", "**", "<"],
      ["(-(_))", "(_)", "[_].at()", "(§.valueOf() + _)"],
    )) {
      const [tuned, bracketed] = createEquivalentPrograms("javascript", testCase);
      expect(run(tuned!), tuned).toBe(run(bracketed!));
    }
  });

  it("means the intended numbers to Python, whatever their signs", async () => {
    const cases = await generateCases(
      ["+", "-", "*", "//", "**", " and "],
      ["(-_)", "(_)", "abs(_)", "(§.real + _)"],
    );
    const script = `
import json, sys
def run(code):
    try: return repr(eval(code, {"x": 3}))
    except (ArithmeticError, TypeError) as error: return type(error).__name__
print(json.dumps([pair for pair in json.load(sys.stdin) if run(pair[0]) != run(pair[1])]))`;
    const input = JSON.stringify(cases.map((testCase) => createEquivalentPrograms("python", testCase)));
    expect(JSON.parse(execFileSync("python3", ["-c", script], { input, encoding: "utf8" }))).toEqual([]);
  });
});
